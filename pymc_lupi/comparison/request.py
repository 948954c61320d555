"""What a comparison is asked to do, apart from the pair and the sampling options."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

from pymc_lupi.assessment.progressive import Progression
from pymc_lupi.bounds import check_epsilon
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.options import prior_widths


@dataclass(frozen=True, eq=False)
class Request:
    """The arguments of :func:`~pymc_lupi.compare` with the same names."""

    epsilon: float = 0.025
    holdout: Any = None
    groups: Any = None
    placebo: bool = False
    prior_scales: Any = None
    learning_curve: bool = False
    never_trace: Any = None
    always_trace: Any = None
    cross_check: bool = False
    certify: bool = True
    prior_split: float = 0.0
    progression: Progression | None = None
    """How a table's pair is certified."""
    brief: bool = False
    """Give only ΔZ and the gains, as a screening needs."""

    def __post_init__(self) -> None:
        check_epsilon(self.epsilon)
        if not (isinstance(self.prior_split, Real) and 0 <= float(self.prior_split) < 1):
            raise LupiError(
                "prior_split= is the share of the rows that shape the prior: it must be at least 0 "
                f"and below 1, not {self.prior_split!r}. Try 0.5."
            )
        prior_widths(self.prior_scales)

    @property
    def scales(self) -> tuple[float, ...]:
        """The prior widths to try."""
        return prior_widths(self.prior_scales)
