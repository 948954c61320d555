"""What a model gains over the baseline on rows that neither fit saw."""

from dataclasses import dataclass
from typing import Any, Literal

from pymc_lupi.records.estimate import json_number

LOG_SCORE = "log_score"


@dataclass(frozen=True)
class PlainScore:
    """The baseline and its rival in a familiar unit. Lower is better."""

    metric: Literal["error_rate", "rmse"]
    baseline: float
    model: float

    def to_dict(self) -> dict[str, Any]:
        """The scores as JSON."""
        return {
            "metric": self.metric,
            "baseline": json_number(self.baseline),
            "model": json_number(self.model),
        }


@dataclass(frozen=True)
class Gain:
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

    def to_dict(self) -> dict[str, Any]:
        """The gain as JSON."""
        return {
            "value": json_number(self.value),
            "lower": json_number(self.lower),
            "upper": json_number(self.upper),
            "se": json_number(self.se),
            "metric": self.metric,
            "method": self.method,
            "plain": self.plain and self.plain.to_dict(),
            "rows": self.rows,
            "refitted": self.refitted,
            "guaranteed": self.guaranteed,
        }


@dataclass(frozen=True)
class Placebo(Gain):
    """The gain with permuted privileged information."""

    advantage: Gain
    """The real deployed model against the placebo's, row by row."""

    @property
    def matches(self) -> bool:
        """Whether the real gain fails to beat the placebo's."""
        return not self.advantage.lower > 0

    def to_dict(self) -> dict[str, Any]:
        """The placebo as JSON."""
        return super().to_dict() | {"matches": self.matches, "advantage": self.advantage.to_dict()}
