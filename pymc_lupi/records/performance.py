"""How well each model predicts unseen rows, by the measures that most people know."""

import math
from dataclasses import dataclass

from pymc_lupi.records.gain import Gain
from pymc_lupi.records.strict_json import JsonRecord


@dataclass(frozen=True)
class CalibrationBin:
    """Rows of similar predicted probability."""

    predicted: float
    observed: float
    rows: int


@dataclass(frozen=True)
class Measures:
    """The first five are of classes, and the others of a number or a count."""

    auc: float | None = None
    brier: float | None = None
    error_rate: float | None = None
    log_score: float | None = None
    calibration: tuple[CalibrationBin, ...] = ()
    rmse: float | None = None
    coverage: float | None = None
    """The share of the outcomes that lie in their 95% interval."""


@dataclass(frozen=True)
class Performance(JsonRecord):
    """On the rows that the gain was measured on."""

    model: Measures | None
    """The deployed or the recommended one."""
    baseline: Measures
    trivial: Measures
    """The prediction that ignores the features: the training rows' shares, or their mean."""
    rows: int
    events: tuple[int, ...] = ()
    """How many of those rows each class has; in a weighted sample, by their weights."""
    log_gain: Gain | None = None
    """The gain in log score, where a holdout's verdict goes by a loss."""

    @property
    def worse_than_trivial(self) -> bool:
        """Whether the model loses to the trivial prediction by RMSE, Brier score or log score."""
        model, trivial = self.model, self.trivial
        if model is None:
            return False
        if model.log_score is not None and trivial.log_score is not None:
            return model.log_score < trivial.log_score or (model.brier or 0) > (trivial.brier or 0)
        return (model.rmse or 0) > (trivial.rmse or math.inf)
