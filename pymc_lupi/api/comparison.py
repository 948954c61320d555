"""The result of :func:`~pymc_lupi.compare`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pymc_lupi.api.fit import Fit
from pymc_lupi.api.predictor import Predictor
from pymc_lupi.api.record_field import RecordField
from pymc_lupi.api.result import Result
from pymc_lupi.errors import LupiError
from pymc_lupi.learners.fitted import Fitted
from pymc_lupi.records.comparison import ComparisonRecord
from pymc_lupi.records.predictor import PredictorRecord

if TYPE_CHECKING:
    import pandas as pd

    from pymc_lupi.comparing.pipeline import LiveComparison
    from pymc_lupi.inference.scores import RowScores
    from pymc_lupi.records.predictor import Use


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
    certificates = RecordField("Bounds on the true risks.")
    gain = RecordField("The deployed model's gain over the baseline on unseen rows.")
    oracle_gain = RecordField("The always-PI model's gain, when it is given its PI.")
    placebo = RecordField("The gain with permuted PI.")
    performance = RecordField("AUC, Brier score and calibration, or RMSE and coverage.")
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
        return _side(self._live.never if self._live else Fitted(self.record.never))

    @property
    def always(self) -> Fit:
        """The always-PI model's fit."""
        return _side(self._live.always if self._live else Fitted(self.record.always))

    @property
    def row_scores(self) -> RowScores | None:
        """Each unseen row's score under each model, or NaN if it was not sampled. Not saved."""
        return self._live.row_scores if self._live else None

    @property
    def baseline(self) -> Predictor:
        """The never-PI model, ready to predict."""
        return self._predictor("baseline")

    @property
    def deployed(self) -> Predictor:
        """The model that was trained with PI and needs none. Without a map, this is an error."""
        if self.record.lupi is None:
            reason = self.record.absent.get("d_t", "")
            raise LupiError(f"There is no deployed model. {reason}".strip())
        return self._predictor("deployed")

    @property
    def recommended(self) -> Predictor:
        """The one to ship: ``deployed`` if the verdict is ``deploy_lupi``, else ``baseline``."""
        return self.deployed if self.verdict == "deploy_lupi" else self.baseline

    @property
    def certified(self) -> Predictor:
        """The predictor that ``certificates.lupi_upper`` is about, which ``subject`` describes."""
        record = PredictorRecord.certified(self.deployed.record, self.record)
        return Predictor(record, self._live.problem if self._live else None)

    def predict(self, new_rows: Any, *, model: Any = None, intervals: bool = False) -> pd.DataFrame:
        """Predict with the recommended model; see :meth:`Predictor.predict`."""
        return self.recommended.predict(new_rows, model=model, intervals=intervals)

    def loo(self) -> dict[str, Any]:
        """The scores behind the gain, as ``arviz.compare`` takes them.

        ``arviz.loo`` on the deployed draws would reweight them by the wrong likelihood.

        Returns
        -------
        dict
            An ``ELPDData`` for ``baseline``, and for ``deployed`` and ``oracle`` if they were
            scored. Where groups were left out, each group is one point. Where only a sample
            of the rows was scored, as ``gain.sampled_from`` says, the sums are for as many rows
            as it has, and each point is weighted about their mean.
        """
        from pymc_lupi.comparing.elpd import as_elpd

        if self._live is None:
            raise LupiError("The rows' scores are not saved, so loo() needs a fresh comparison.")
        return as_elpd(self.record, self._live.row_scores, self._live.plan)

    def _predictor(self, model: Use) -> Predictor:
        problem = self._live.problem if self._live else None
        return Predictor(PredictorRecord.of(self.record, model), problem)


def _side(fitted: Fitted) -> Fit:
    """A comparison's rows are known to hold PI, so unlike a lone fit it is saved without them."""
    fit = Fit(fitted.record, fitted.live)
    fit._shared_by_default = True
    return fit
