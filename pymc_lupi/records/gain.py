"""What a model gains over the baseline on rows that neither fit saw."""

from dataclasses import dataclass, field
from typing import Literal

from pymc_lupi.records.strict_json import JsonRecord

LOG_SCORE = "log_score"

Verdict = Literal["unreliable", "not_measured", "deploy_lupi", "deploy_never", "no_detectable_gain"]


@dataclass(frozen=True)
class PlainScore(JsonRecord):
    """The baseline and its rival in a familiar unit. Lower is better."""

    metric: Literal["error_rate", "rmse"]
    baseline: float
    model: float


@dataclass(frozen=True)
class Gain(JsonRecord):
    """A gain per row with its 95% interval; positive when the model beats the baseline."""

    value: float
    lower: float
    upper: float
    se: float
    metric: str
    """``"log_score"``, in nats per row, or the name of a bounded loss."""
    method: Literal["loo", "leave_group_out", "kfold", "holdout"]
    plain: PlainScore | None
    rows: int
    """How many rows were scored."""
    refitted: int
    """How many of them were scored by a refit and not by importance weights."""
    guaranteed: bool
    """Whether the interval is the finite-sample paired bound and not an approximation."""
    sampled_from: int | None = field(default=None, kw_only=True)
    """The number of training rows, if they were so many that ``rows`` are a random sample."""


@dataclass(frozen=True)
class Placebo(Gain):
    """The gain with permuted privileged information."""

    advantage: Gain
    """The real deployed model against the placebo's, row by row."""

    _derived = ("matches",)

    @property
    def matches(self) -> bool:
        """Whether the real gain fails to beat the placebo's."""
        return not self.advantage.lower > 0


def verdict_of(gain: Gain | None, placebo: Placebo | None) -> Verdict:
    """What unseen rows say of the model that was trained with privileged information."""
    if gain is None:
        return "not_measured"
    if gain.lower > 0 and not (placebo and placebo.matches):
        return "deploy_lupi"
    return "deploy_never" if gain.upper < 0 else "no_detectable_gain"
