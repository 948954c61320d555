"""What the sampler needs to know of a model."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Space:
    """The kinds of column in a position, as indices.

    A *count* is an integer with a natural order. Its column holds a real number, and the density
    is that of the nearest integer, so that integrating over it gives the sum. A *label* is an
    integer in ``range(levels)``, and its column holds just that.
    """

    continuous: NDArray
    counts: NDArray
    labels: NDArray
    levels: NDArray
    hierarchical: NDArray
    """The continuous columns whose prior scale is itself unknown."""
    effects: tuple[NDArray, ...] = ()
    """The columns of each variable that looks like a random effect, in that variable's shape."""
    vectors: tuple[NDArray, ...] = ()
    """Those of the other variables that could be integrated out."""
    sharpening: NDArray = field(default_factory=lambda: np.empty(0, int))
    """The columns that can make the likelihood sharper, those of the smallest variable first."""
    bounded: bool = False
    """Whether some variable has limits, as a scale does."""
    improper: bool = False
    """Whether some columns have all their density in the likelihood."""
    rows: int = 0
    """In the likelihood's longest term."""

    @classmethod
    def continuous_only(cls, dim: int) -> "Space":
        """A space of real numbers with no hierarchy."""
        none = np.empty(0, int)
        return cls(np.arange(dim), none, none, none, none)

    @property
    def real(self) -> NDArray:
        """The columns that hold real numbers."""
        return np.concatenate([self.continuous, self.counts])

    @property
    def dim(self) -> int:
        """The length of a position."""
        return self.real.size + self.labels.size

    def spread_counts(self, positions: NDArray, rng: np.random.Generator) -> NDArray:
        """The positions with each count uniform on the interval that rounds to it."""
        positions = positions.copy()
        noise = rng.uniform(-0.5, 0.5, (len(positions), self.counts.size))
        positions[:, self.counts] = positions[:, self.counts].round() + noise
        return positions


class Differentiable(Protocol):
    """A prior and a likelihood on batches of positions. Values need not be finite."""

    @property
    def cost(self) -> float:
        """The work of one evaluation, in array elements. It sizes the runs without a clock."""

    def gradient(self, positions: NDArray, beta: Any) -> tuple[NDArray, NDArray, NDArray]:
        """The log prior and likelihood, and the gradient of prior + β likelihood."""


class Target(Differentiable, Protocol):
    """All of a model. Its gradient is in the continuous columns, and β may differ by position."""

    @property
    def space(self) -> Space:
        """The kinds of column."""

    @property
    def operations(self) -> int:
        """The steps of one evaluation. Each takes some of Python's time, whatever the batch."""

    @property
    def initial(self) -> NDArray:
        """A natural position at which the model's author would start."""

    @property
    def differentiable(self) -> bool:
        """Whether ``gradient`` works."""

    @property
    def draws_exactly(self) -> bool:
        """Whether ``draw`` follows the prior, or only lands near it."""

    def draw(self, count: int, rng: np.random.Generator) -> NDArray:
        """Natural positions from the prior."""

    def log_density(self, positions: NDArray) -> tuple[NDArray, NDArray]:
        """The log prior and the log likelihood."""

    def holding(self, columns: NDArray) -> Differentiable:
        """For runs of positions that agree in these columns, whose gradient is not wanted."""

    def summands(self, positions: NDArray) -> NDArray:
        """Each natural position's log density, in as many terms as it can be written in."""

    def subsampled(self, share: float, rng: np.random.Generator) -> "Target":
        """The target with a random share of the rows in each long term of its likelihood."""

    def relaxed(self) -> "Target | None":
        """The prior, with a steep penalty for breaking hard constraints, if it has any."""

    def recentred(self, sites: tuple[NDArray, NDArray] | None) -> "Target":
        """The target with its hierarchical columns standardised; in natural ones for None.

        ``sites`` holds, for each such column θ, the p and h of a Gaussian stand-in for the
        likelihood, exp(hθ − pθ²/2).
        """

    def to_natural(self, positions: NDArray) -> tuple[NDArray, NDArray]:
        """Natural positions, and the log Jacobian of the map to them."""

    def from_natural(self, positions: NDArray) -> NDArray:
        """The inverse of ``to_natural``."""


def is_smooth(target: Target) -> bool:
    """Whether every column has a gradient."""
    return target.differentiable and target.space.continuous.size == target.space.dim


def around_initial(target: Target, count: int, rng: np.random.Generator) -> NDArray:
    """Natural positions at many distances from the initial one, for when the prior is too wide."""
    positions, columns = np.tile(target.initial, (count, 1)), target.space.continuous
    distances = np.geomspace(0.01, 1, count)[:, None]
    positions[:, columns] += distances * rng.standard_normal((count, columns.size))
    return positions
