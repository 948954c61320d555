"""A density close to the posterior that is easy to draw from and exactly normalised.

It is a mixture. Each component is a multivariate Student t on the real columns, with a tenth of
its mass in a wider and heavier copy, times independent categorical laws on the labels. Skewed
columns may be straightened first.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pymc_lupi.inference.importance import log_sum_exp
from pymc_lupi.sampler.covariance import solve_lower
from pymc_lupi.sampler.labels import draw_labels, log_probability
from pymc_lupi.sampler.target import Space
from pymc_lupi.sampler.warp import Warp

WIDE_SHARE = 0.1
WIDE_DF = 2.5
WIDE_VARIANCE = 1.5

type _Views = dict[Warp | None, tuple[NDArray, NDArray]]


@dataclass(frozen=True)
class Component:
    """One component of the mixture."""

    weight: float
    mean: NDArray
    factor: NDArray
    """A lower factor of the scale matrix."""
    table: NDArray
    df: float = 8.0
    warp: Warp | None = None

    @cached_property
    def whitener(self) -> NDArray:
        """Offsets from the mean, times this, have the identity as their scale matrix."""
        return solve_lower(self.factor, np.eye(len(self.factor)))

    @cached_property
    def precision(self) -> NDArray:
        """The inverse of the scale matrix."""
        return self.whitener @ self.whitener.T

    @cached_property
    def log_scale(self) -> float:
        """The log of the weight over the factor's determinant."""
        return float(np.log(self.weight) - np.log(np.diag(self.factor)).sum())


def radial(distance: NDArray, dim: int, df: NDArray | float) -> tuple[NDArray, NDArray]:
    """The log densities of a standard component's two parts, at squared distances."""

    def student(share: float, nu: NDArray | float, variance: float) -> NDArray:
        constant = special.gammaln((nu + dim) / 2) - special.gammaln(nu / 2) + np.log(share)
        constant -= dim / 2 * np.log(nu * variance * np.pi)
        return constant - (nu + dim) / 2 * np.log1p(distance / (nu * variance))

    return student(1 - WIDE_SHARE, df, 1.0), student(WIDE_SHARE, WIDE_DF, WIDE_VARIANCE)


@dataclass(frozen=True)
class Reference:
    """The mixture. Its components' weights sum to one."""

    space: Space
    components: tuple[Component, ...]

    def blend(self, others: tuple[Component, ...], share: float) -> "Reference":
        """The mixture with ``share`` of its mass given to other components."""
        total = sum(each.weight for each in others)
        own = [replace(each, weight=each.weight * (1 - share)) for each in self.components]
        added = [replace(each, weight=each.weight * share / total) for each in others]
        return Reference(self.space, (*own, *added))

    def draw(self, count: int, rng: np.random.Generator) -> NDArray:
        """Independent positions."""
        space, positions = self.space, np.empty((count, self.space.dim))
        weights = np.array([each.weight for each in self.components])
        chosen = rng.choice(len(weights), count, p=weights / weights.sum())
        for at, each in enumerate(self.components):
            rows = np.flatnonzero(chosen == at)
            wide = rng.random(rows.size) < WIDE_SHARE
            nu = np.where(wide, WIDE_DF, each.df)
            stretch = np.sqrt(np.where(wide, WIDE_VARIANCE, 1.0) * nu / rng.chisquare(nu))
            noise = rng.standard_normal((rows.size, len(each.mean))) * stretch[:, None]
            real = each.mean + noise @ each.factor.T
            positions[rows[:, None], space.real] = each.warp.backward(real) if each.warp else real
            if space.labels.size:
                positions[rows[:, None], space.labels] = draw_labels(each.table, rows.size, rng)
        return positions

    def distances(self, positions: NDArray) -> tuple[NDArray, NDArray]:
        """By component and position: the squared distance, and the rest of the log density."""
        return self._distances(positions, self._straightened(positions))

    def by_component(self, positions: NDArray) -> NDArray:
        """Each component's part of the log density, components first."""
        distance, rest = self.distances(positions)
        return rest + np.logaddexp(*self._radial(distance))

    def log_density(self, positions: NDArray) -> NDArray:
        """The normalised log density."""
        return log_sum_exp(self.by_component(positions), axis=0)

    def gradient(self, positions: NDArray) -> tuple[NDArray, NDArray]:
        """The log density, and its gradient in the continuous columns."""
        views = self._straightened(positions)
        distance, rest = self._distances(positions, views)
        core, wide = (rest + part for part in self._radial(distance))
        total = log_sum_exp(np.logaddexp(core, wide), axis=0)
        core, wide = np.exp(core - total), np.exp(wide - total)
        real, nu = positions[:, self.space.real], self._df
        pull = core * (nu + real.shape[1]) / (nu + distance)
        pull += wide * (WIDE_DF + real.shape[1]) / (WIDE_DF * WIDE_VARIANCE + distance)
        slopes = {warp: warp.slopes(real) for warp in views if warp}
        gradient = np.zeros_like(real)
        for at, each in enumerate(self.components):
            own = -pull[at, :, None] * ((views[each.warp][0] - each.mean) @ each.precision)
            if each.warp:
                stretch, bend = slopes[each.warp]
                own = own * stretch + (core[at] + wide[at])[:, None] * bend
            gradient += own
        return total, gradient[:, : self.space.continuous.size]

    def _straightened(self, positions: NDArray) -> _Views:
        real = positions[:, self.space.real]
        warps = dict.fromkeys(each.warp for each in self.components)
        return {warp: warp.forward(real) if warp else (real, np.zeros(1)) for warp in warps}

    def _distances(self, positions: NDArray, views: _Views) -> tuple[NDArray, NDArray]:
        labels, shape = positions[:, self.space.labels], (len(self.components), len(positions))
        distance, rest = np.empty(shape), np.empty(shape)
        for at, each in enumerate(self.components):
            real, log_jacobian = views[each.warp]
            white = (real - each.mean) @ each.whitener
            distance[at] = np.einsum("ij,ij->i", white, white)
            rest[at] = each.log_scale + log_jacobian
            if labels.size:
                rest[at] += log_probability(each.table, labels)
        return distance, rest

    @property
    def _df(self) -> NDArray:
        return np.array([each.df for each in self.components])[:, None]

    def _radial(self, distance: NDArray) -> tuple[NDArray, NDArray]:
        return radial(distance, self.space.real.size, self._df)
