"""The result of :func:`~pymc_lupi.compare`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pymc_lupi.api.fit import Fit
from pymc_lupi.api.record_field import RecordField
from pymc_lupi.api.result import Result
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.turns import in_turn
from pymc_lupi.records.comparison import ComparisonRecord

if TYPE_CHECKING:
    import pandas as pd

    from pymc_lupi.comparing.pipeline import LiveComparison
    from pymc_lupi.inference.scores import RowScores


class Comparison(Result[ComparisonRecord]):
    """What privileged information could bring, what survives deployment, and whether to ship it.

    Print it for the verdict and the numbers. A part that could not be computed is None, and
    ``absent`` says why.
    """

    verdict = RecordField("``deploy_lupi``, ``deploy_never``, ``no_detectable_gain``, or why none.")
    reliable = RecordField("Whether both evidences can be trusted.")
    n = RecordField("The number of rows.")
    lam = RecordField("The posteriors' λ.")
    delta_z = RecordField("ΔZ, the always-PI log evidence minus the never-PI one.")
    delta_r = RecordField("Δ_r, by how much the always-PI posterior fits the rows better.")
    delta_kl = RecordField("Δ_KL, how much further it is from its prior; ΔZ = λΔ_r − Δ_KL.")
    conditional_gap = RecordField("ΔZ less the evidence of the PI, when the model observes the PI.")
    deployment = RecordField("The kind of map, what it drops, and where the priors disagree.")
    d_t = RecordField("D_T, the rise in empirical risk on deployment.")
    kappa_t = RecordField("κ_T, the KL divergence that deployment sheds, with its bracket.")
    margin = RecordField("The deployment margin ΔZ + κ_T − λD_T.")
    certificates = RecordField("Bounds on the true Gibbs risks.")
    gain = RecordField("The deployed model's gain over the baseline on unseen rows.")
    oracle_gain = RecordField("The always-PI model's gain, when it is given its PI.")
    placebo = RecordField("The gain with permuted PI.")
    prior_sensitivity = RecordField("ΔZ under narrower and wider priors.")
    learning_curve = RecordField("How many more ordinary rows would bring the same gain.")
    lupi = RecordField("The deployed draws, as a DataTree with no privileged information.")
    absent = RecordField("Why each missing part is missing, by its name.")
    notes = RecordField("Sentences that explain the numbers.")
    table = RecordField("What was inferred about the table that the pair came from.")

    def __init__(self, record: ComparisonRecord, live: LiveComparison | None = None) -> None:
        super().__init__(record)
        self._live = live

    @property
    def target(self) -> str:
        """The name of the predicted variable, or of a table's column."""
        return self.record.users_names[0]

    @property
    def privileged(self) -> tuple[str, ...]:
        """The containers and observed variables that hold PI, or a table's columns."""
        return self.record.users_names[1]

    @property
    def warnings(self) -> list[str]:
        """Sentences to act on."""
        return list(self.record.warnings)

    @property
    def never(self) -> Fit:
        """The never-PI model's fit."""
        return Fit._of(self._live.never) if self._live else Fit(self.record.never)

    @property
    def always(self) -> Fit:
        """The always-PI model's fit."""
        return Fit._of(self._live.always) if self._live else Fit(self.record.always)

    @property
    def row_scores(self) -> RowScores | None:
        """Each unseen row's score under each model. They are not saved."""
        return self._live.row_scores if self._live else None

    @in_turn()
    def predict(self, new_rows: Any, *, model: Any = None) -> pd.DataFrame:
        """Predict the target with the deployed model. Privileged columns are never read.

        Parameters
        ----------
        new_rows : DataFrame or dict
            Keyed by the names of the ordinary ``pm.Data`` containers. For a pair from a table or
            from ``lupi.models``, rows in the form that it was built from.
        model : pymc.Model or Pair, optional
            For a loaded result that did not come from a table: the never-PI model, or the pair.

        Returns
        -------
        DataFrame
            One column of probabilities for each class, or else ``mean`` with the ``lower`` and
            ``upper`` ends of a 95% interval for the outcome.
        """
        from pymc_lupi.methods.prediction import Forecaster, restore_forecaster

        record = self.record
        if record.lupi is None:
            raise LupiError(f"There is no deployed model. {record.absent.get('d_t', '')}".strip())
        if withheld := record.lupi.attrs.get("withheld"):
            raise LupiError(
                f"This result was saved with share=True, which left out {withheld}, so it cannot "
                "predict. Use a file that was saved without it."
            )
        if model is None and self._live and (deployment := self._live.problem.deployment):
            return Forecaster(deployment, self._live.problem.pair).predict(record, new_rows)
        if model is None and record.table:
            from pymc_lupi.methods.table_pair import restore_pair

            model = restore_pair(record.table)
        return restore_forecaster(record, model).predict(record, new_rows)
