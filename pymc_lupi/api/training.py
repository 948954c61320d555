"""The result of :func:`~pymc_lupi.train`."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd

from pymc_lupi.api.predictor import Predictor
from pymc_lupi.api.record_field import RecordField
from pymc_lupi.api.result import Result
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.turns import in_turn
from pymc_lupi.learners.pair import Pair
from pymc_lupi.records.predictor import PredictorRecord
from pymc_lupi.records.training import TrainingRecord
from pymc_lupi.tables.preparation import Prepared


class Training(Result[TrainingRecord]):
    """A predictor to ship, and what the privileged information (PI) bought.

    Print it for the verdict and the numbers. A part that could not be computed is None, and
    ``absent`` says why. Its file and its pickle hold no training row.
    """

    verdict = RecordField("``deploy_lupi``, ``deploy_never``, ``no_detectable_gain``, or why none.")
    n = RecordField("The number of rows with a target.")
    n_unlabelled = RecordField("The number of rows with only the PI.")
    method = RecordField("The name of the leading PI method, or None if none could use the PI.")
    members = RecordField("Each model in the stack: ``name``, ``uses_privileged`` and ``weight``.")
    gain = RecordField("The gain of the stack of every member over the baseline on unseen rows.")
    placebo = RecordField("The gain with shuffled PI.")
    performance = RecordField("AUC, Brier score and calibration, or RMSE and coverage.")
    worth = RecordField("The labelled ``rows`` that the baseline would need, with an interval.")
    certificates = RecordField("Bounds on the true risks of ``certified`` and of a baseline.")
    learning_curve = RecordField("Both predictors' scores when they are trained on fewer labels.")
    rows_to_detect = RecordField("How many unseen rows would show a gain that is not detectable.")
    delta_z = RecordField("The leading method's ΔZ, by a closed form or Laplace's method.")
    transfer_evidence = RecordField("The log Bayes factor for what the unlabelled rows taught.")
    absent = RecordField("Why each missing part is missing, by its name.")
    notes = RecordField("Sentences that say how the PI was used.")
    table = RecordField("What was inferred about the table.")

    def __init__(self, record: TrainingRecord, rows: Prepared | None = None) -> None:
        super().__init__(record)
        self._rows = rows

    @property
    def warnings(self) -> list[str]:
        """Sentences to act on."""
        return list(self.record.warnings)

    @cached_property
    def baseline(self) -> Predictor:
        """The stack that was trained without PI."""
        return Predictor(PredictorRecord.of_training(self.record, "baseline"))

    @cached_property
    def deployed(self) -> Predictor:
        """The leading PI method alone; the baseline if there is none. Ship ``recommended``."""
        return Predictor(PredictorRecord.of_training(self.record, "deployed"))

    @cached_property
    def recommended(self) -> Predictor:
        """The one to ship: the stack of every member, or after ``deploy_never`` the baseline."""
        return Predictor(PredictorRecord.of_training(self.record, "recommended"))

    @cached_property
    def certified(self) -> Predictor:
        """The predictor that the certificate is about: stacks of fewer rows, averaged."""
        return Predictor(PredictorRecord.certified(self.recommended.record, self.record))

    def predict(self, rows: Any, *, intervals: bool = False) -> pd.DataFrame:
        """Predict with the recommended predictor; see :meth:`Predictor.predict`."""
        return self.recommended.predict(rows, intervals=intervals)

    @cached_property
    def pair(self) -> Pair:
        """The leading PI method as two PyMC models, for :func:`compare`."""
        from pymc_lupi.methods.table_pair import table_pair

        if self.method is None:
            raise LupiError("No method could use the privileged information, so there is no pair.")
        if self._rows is None:
            raise LupiError(
                "A saved training holds no rows. Build its pair from the table, with "
                f"lupi.from_table(table, ..., method={self.method!r})."
            )
        with in_turn():
            record = replace(self._rows.record, method=self.method)
            return table_pair(replace(self._rows, record=record))
