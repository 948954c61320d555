"""The sampler's reference: a mixture of Student t laws, and the pieces that it is built from.

Each component is a multivariate Student t on the real columns, times independent categorical laws
on the labels. A tenth of its mass is in a wider and heavier copy, which keeps the importance
weights bounded in the tails (Hesterberg, 1995).

Skewed columns may be straightened first. Each side of a standardised column u becomes
((1 + |u|)^p − 1) / p with its own power p, as in Yeo and Johnson (2000). A power below 1 pulls in
a long tail.

A covariance can be estimated from gradients as well as positions. For a Gaussian, the geometric
mean of cov(x) and cov(∇ log p)⁻¹ is the exact covariance once there are more points than
dimensions, however the points were drawn. For several modes it is close to the shape of one of
them, which is what a local move needs.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, special

from pymc_lupi.smc import settings
from pymc_lupi.smc.importance import log_sum_exp
from pymc_lupi.smc.target import Space

type _Views = dict[Warp | None, tuple[NDArray, NDArray]]
"""For each warp in use, the straightened rows and their log Jacobians."""


@dataclass(frozen=True, eq=False)
class Warp:
    """An increasing map of each real column. Those not in ``columns`` are left as they are."""

    columns: NDArray
    centre: NDArray
    scale: NDArray
    below: NDArray
    above: NDArray

    def forward(self, real: NDArray) -> tuple[NDArray, NDArray]:
        """The straightened rows, and the log Jacobian of each."""
        unit, power = self._standardise(real)
        log_size = np.log1p(np.abs(unit))
        straight = real.copy()
        straight[:, self.columns] = np.sign(unit) * np.expm1(power * log_size) / power
        return straight, ((power - 1) * log_size).sum(axis=1) - np.log(self.scale).sum()

    def backward(self, straight: NDArray) -> NDArray:
        """The inverse of ``forward``."""
        value, real = straight[:, self.columns], straight.copy()
        power = np.where(value < 0, self.below, self.above)
        unit = np.sign(value) * np.expm1(np.log1p(power * np.abs(value)) / power)
        real[:, self.columns] = self.centre + self.scale * unit
        return real

    def slopes(self, real: NDArray) -> tuple[NDArray, NDArray]:
        """For every column, the derivatives of the map and of its log Jacobian."""
        unit, power = self._standardise(real)
        stretch, bend = np.ones_like(real), np.zeros_like(real)
        stretch[:, self.columns] = (1 + np.abs(unit)) ** (power - 1) / self.scale
        bend[:, self.columns] = (power - 1) * np.sign(unit) / (1 + np.abs(unit)) / self.scale
        return stretch, bend

    def _standardise(self, real: NDArray) -> tuple[NDArray, NDArray]:
        unit = (real[:, self.columns] - self.centre) / self.scale
        return unit, np.where(unit < 0, self.below, self.above)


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


@dataclass(frozen=True)
class StudentMixture:
    """A ``bridge.Reference``. Its components' weights sum to one."""

    space: Space
    components: tuple[Component, ...]

    @property
    def size(self) -> int:
        """The number of components."""
        return len(self.components)

    def blend(self, other: "StudentMixture", share: float) -> "StudentMixture":
        """The mixture with ``share`` of its mass given to another."""
        own = [replace(each, weight=each.weight * (1 - share)) for each in self.components]
        added = [replace(each, weight=each.weight * share) for each in other.components]
        return StudentMixture(self.space, (*own, *added))

    def reshaped(self, df: float, variance: float, warp: Warp | None) -> "StudentMixture":
        """The mixture with these tails and this warp, and its scales times ``variance``."""
        components = (
            replace(each, df=df, factor=each.factor * np.sqrt(variance), warp=warp)
            for each in self.components
        )
        return StudentMixture(self.space, tuple(components))

    def draw(self, count: int, rng: np.random.Generator) -> NDArray:
        """Independent positions."""
        space, positions = self.space, np.empty((count, self.space.dim))
        weights = np.array([each.weight for each in self.components])
        chosen = rng.choice(len(weights), count, p=weights / weights.sum())
        for at, each in enumerate(self.components):
            rows = np.flatnonzero(chosen == at)
            wide = rng.random(rows.size) < settings.WIDE_SHARE
            nu = np.where(wide, settings.WIDE_DF, each.df)
            stretch = np.sqrt(np.where(wide, settings.WIDE_VARIANCE, 1.0) * nu / rng.chisquare(nu))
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
        return rest + np.logaddexp(*radial(distance, self.space.real.size, self._df))

    def log_density(self, positions: NDArray) -> NDArray:
        """The normalised log density."""
        return log_sum_exp(self.by_component(positions), axis=0)

    def gradient(self, positions: NDArray) -> tuple[NDArray, NDArray]:
        """The log density, and its gradient in the continuous columns."""
        views = self._straightened(positions)
        distance, rest = self._distances(positions, views)
        real, nu = positions[:, self.space.real], self._df
        core, wide = (rest + part for part in radial(distance, real.shape[1], nu))
        total = log_sum_exp(np.logaddexp(core, wide), axis=0)
        core, wide = np.exp(core - total), np.exp(wide - total)
        dim, wide_df = real.shape[1], settings.WIDE_DF
        pull = core * (nu + dim) / (nu + distance)
        pull += wide * (wide_df + dim) / (wide_df * settings.WIDE_VARIANCE + distance)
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
        labels, shape = positions[:, self.space.labels], (self.size, len(positions))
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


def radial(distance: NDArray, dim: int, df: NDArray | float) -> tuple[NDArray, NDArray]:
    """The log densities of a standard component's two parts, at squared distances."""

    def student(share: float, nu: NDArray | float, variance: float) -> NDArray:
        constant = special.gammaln((nu + dim) / 2) - special.gammaln(nu / 2) + np.log(share)
        constant -= dim / 2 * np.log(nu * variance * np.pi)
        return constant - (nu + dim) / 2 * np.log1p(distance / (nu * variance))

    core = student(1 - settings.WIDE_SHARE, df, 1.0)
    wide = student(settings.WIDE_SHARE, settings.WIDE_DF, settings.WIDE_VARIANCE)
    return core, wide


def fit_warp(values: NDArray) -> Warp | None:
    """The powers that make each column most nearly Gaussian, or None if none needs any."""
    low, centre, high = np.quantile(values, [0.16, 0.5, 0.84], axis=0)
    scale = ((high - low) / 2).clip(min=1e-140)
    powers = np.array(settings.WARP_POWERS)
    unit = (values - centre) / scale
    log_size, count = np.log1p(np.abs(unit)), len(values)
    # The two sides add up separately, so all pairs of powers cost one pass per power.
    sums = np.empty((2, 3, len(powers), values.shape[1]))
    for at, power in enumerate(powers):
        straight = np.expm1(power * log_size) / power
        for side, rows in enumerate((unit < 0, unit > 0)):
            own, log_jacobian = straight * rows, (power - 1) * (log_size * rows).sum(0)
            sums[side, :, at] = own.sum(0), np.square(own).sum(0), log_jacobian
    below, above = sums[0, :, :, None], sums[1, :, None]
    variance = (below[1] + above[1]) / count - np.square((above[0] - below[0]) / count)
    fit = np.nan_to_num(below[2] + above[2] - count / 2 * np.log(variance), nan=-np.inf)
    plain = np.flatnonzero(powers == 1)[0]
    skewed = fit.max(axis=(0, 1)) > fit[plain, plain] + settings.WARP_GAIN
    columns = np.flatnonzero(skewed & (high > low))
    if not columns.size:
        return None
    best = fit.reshape(-1, values.shape[1]).argmax(axis=0)[columns]
    lower, upper = np.divmod(best, len(powers))
    return Warp(columns, centre[columns], scale[columns], powers[lower], powers[upper])


def winsorise(values: NDArray) -> NDArray:
    """Centred columns, with outliers pulled in so that a heavy tail does not set the scale."""
    count = len(values)
    low, middle, high = np.sort(values, axis=0)[[count // 8, count // 2, -1 - count // 8]]
    limit = np.where(high > low, 3 * (high - low), 1e100).clip(max=1e100)
    clipped = (values - middle).clip(-limit, limit)
    return clipped - clipped.mean(axis=0)


def cholesky(covariance: NDArray) -> NDArray:
    """A lower factor, even when the scales differ hugely or the matrix is singular."""
    scale = np.sqrt(np.diag(covariance).clip(min=1e-280))
    correlation = covariance / scale / scale[:, None]
    for jitter in (1e-13, 1e-8, 1e-4):
        try:
            factor = np.linalg.cholesky(correlation + jitter * np.eye(len(scale)))
        except np.linalg.LinAlgError:
            continue
        return scale[:, None] * factor
    return np.diag(scale)


def shrunk(covariance: NDArray, count: float) -> NDArray:
    """The covariance with its correlations shrunk by as much as ``count`` points leave to noise."""
    scale = np.sqrt(np.diag(covariance).clip(min=1e-280))
    squares = np.square(covariance / scale / scale[:, None])[~np.eye(len(scale), dtype=bool)]
    share = min(1.0, np.square(1 - squares).sum() / max(count * squares.sum(), 1e-12))
    share = max(share, 0.5 if count < len(scale) else 0.0)
    return (1 - share) * covariance + share * np.diag(scale**2)


def geometric_mean(offsets: NDArray, gradients: NDArray, ridge: float) -> NDArray:
    """A covariance from positions and gradients, centred and scaled so that ``x.T @ x`` is one.

    ``ridge`` pulls the result towards its diagonal.
    """
    spread = np.sqrt(np.square(offsets).sum(axis=0)).clip(min=1e-140)
    # Where the density has walls, its gradient understates how narrow it is.
    steepness = np.maximum(np.sqrt(np.square(gradients).sum(axis=0)), 0.25 / spread)
    scale = np.sqrt(spread / steepness)
    offsets, gradients = offsets / scale, gradients * scale
    diagonal = ridge * np.eye(len(scale))
    values, vectors = np.linalg.eigh(gradients.T @ gradients + diagonal)
    root = vectors * np.sqrt(values.clip(min=ridge))
    inner_values, inner_vectors = np.linalg.eigh(root.T @ (offsets.T @ offsets + diagonal) @ root)
    inner = inner_vectors * inner_values.clip(min=ridge**2) ** 0.25
    half = (root / values.clip(min=ridge)) @ inner
    return (half @ half.T) * scale * scale[:, None]


def refit_factor(previous: NDArray, positions: NDArray, gradients: NDArray | None) -> NDArray:
    """A lower factor of the cloud's covariance, which leans on the ``previous`` one."""
    count, dim = positions.shape
    if dim == 0:
        return previous
    whitened = solve_lower(previous, positions - np.median(positions, axis=0))
    offsets = winsorise(whitened) / np.sqrt(count)
    if not np.all(np.square(offsets).sum(axis=0) > 1e-24):
        return previous
    if gradients is None:
        covariance = shrunk(offsets.T @ offsets, count / 2)
    else:
        steep = winsorise(gradients.clip(-1e100, 1e100) @ previous) / np.sqrt(count)
        covariance = geometric_mean(offsets, steep, ridge=dim / count)
    return previous @ cholesky(covariance) if np.isfinite(covariance).all() else previous


def solve_lower(factor: NDArray, rows: NDArray) -> NDArray:
    """The rows in the coordinates where the factor's covariance is the identity."""
    return linalg.solve_triangular(factor, rows.T, lower=True, check_finite=False).T


def fit_table(labels: NDArray, levels: NDArray, weights: NDArray, pseudo_count: float) -> NDArray:
    """Each label's frequencies, with a little given to every value that it can take."""
    values = np.arange(levels.max(initial=0))
    allowed = values < levels[:, None]
    table = pseudo_count * allowed / levels[:, None]
    for value in values:
        table[:, value] += weights @ (labels == value)
    return table / table.sum(axis=1, keepdims=True)


def draw_labels(table: NDArray, count: int, rng: np.random.Generator) -> NDArray:
    """``count`` draws of every label."""
    edges = table.cumsum(axis=1)
    points = rng.random((count, len(table), 1)) * edges[:, -1:]
    return (points >= edges).sum(axis=-1)


def log_probability(table: NDArray, labels: NDArray) -> NDArray:
    """The log probability of each row of labels."""
    rows, values = np.arange(len(table)), labels.astype(int)
    return np.log(table.clip(min=1e-300))[rows, values].sum(axis=1)
