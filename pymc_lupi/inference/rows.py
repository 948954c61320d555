"""The training rows, as scoring sees them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pymc_lupi.inference.permutation import permute_arrays
from pymc_lupi.inference.units import Units
from pymc_lupi.records.rows import Arrays, Mask


@dataclass(frozen=True)
class Rows:
    """Which rows are left out together, and the arrays that a placebo needs."""

    units: Units
    privileged: Arrays = field(default_factory=dict)
    ordinary: Sequence[np.ndarray] = ()
    """What the placebo keeps the PI's link to. In both, each array has one entry per row."""
    permute: Callable[[np.random.Generator], Arrays] | None = None
    """Gives the placebo's PI, where permuting its residuals would not do."""

    @property
    def everything(self) -> Mask:
        """The mask that keeps every row."""
        return np.ones(len(self.units.labels), dtype=bool)

    def placebo(self, rng: np.random.Generator) -> "Rows":
        """The same rows, with PI that says nothing more than the ordinary inputs do."""
        return replace(self, privileged=self.privileged | (self.permute or self._permuted)(rng))

    def _permuted(self, rng: np.random.Generator) -> Arrays:
        return permute_arrays(self.privileged, self.ordinary, (), rng)
