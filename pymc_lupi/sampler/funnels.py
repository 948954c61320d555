"""Measure the mass that a run missed where the likelihood sharpens.

With more coefficients than rows, a noise scale can shrink to nothing while the posterior narrows to
the exact fits. Neither particles nor Markov chains get far into that funnel. So the scale is held
at each depth, and a Gaussian is fitted to the other columns. Its evidence lower bound stands for
the scale's marginal density. Laplace's method would fail at a kink, as in a lasso.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.sampler.bridge import Bridge
from pymc_lupi.sampler.covariance import winsorise
from pymc_lupi.sampler.divergence import MOST_COLUMNS

_STRIDE, _STEPS = 0.5, 12
_FIRST_UPDATES, _UPDATES = 10, 3
_NEGLIGIBLE = 6.0
"""Nats below the bulk."""
_EDGES = np.array([0.01, 0.03, 0.1])
"""Shares of the draws, beyond which the two accounts of the mass are compared."""
_MOST_SCALES = 6


@dataclass(frozen=True)
class _Gaussian:
    """On the continuous columns but one. ``noise`` is whitened, and the same throughout."""

    mean: NDArray
    factor: NDArray
    others: NDArray
    noise: NDArray
    bound: float = -np.inf

    def held_at(self, column: int, value: float) -> "_Gaussian":
        mean = self.mean.copy()
        mean[column] = value
        return replace(self, mean=mean)

    def updated(self, bridge: Bridge, times: int) -> "_Gaussian":
        """Newton's method on the gradient and the curvature as averaged over the Gaussian."""
        mean, factor, noise = self.mean.copy(), self.factor, self.noise
        own = np.isin(bridge.target.space.continuous, self.others)
        for _ in range(times):
            points = mean[None].repeat(len(noise), axis=0)
            points[:, self.others] += noise @ factor.T
            found = bridge.evaluate(points, 1.0)
            bound = found.log_density(1.0).mean() + np.linalg.slogdet(factor)[1]
            slopes = (np.asarray(found.gradient)[:, own] @ factor).clip(-1e100, 1e100)
            if not np.isfinite(bound + slopes.sum()):
                return replace(self, bound=-np.inf)
            values, vectors = np.linalg.eigh(
                -(slopes.T @ noise + noise.T @ slopes) / 2 / len(noise)
            )
            root = vectors / np.sqrt(values.clip(min=0.5)) @ vectors.T
            factor = factor @ root
            mean[self.others] += factor @ root @ slopes.mean(axis=0)
        return replace(self, mean=mean, factor=factor, bound=float(bound))


def missed_in_funnels(bridge: Bridge, draws: NDArray, rng: np.random.Generator) -> float:
    """The share of the posterior that lies further along some scale than these draws say."""
    space, missed = bridge.target.space, 0.0
    size = space.continuous.size
    if not (1 < size <= MOST_COLUMNS and bridge.target.differentiable):
        return 0.0
    limit = 1.25 * bridge.evaluations  # A small part of what the run took, but one scale at least.
    for column in space.sharpening[: int(np.clip(3e6 / size**3, 1, _MOST_SCALES))]:
        if bridge.evaluations > limit:
            break
        middle = float(np.median(draws[:, column]))
        start = _start(bridge, draws, column, middle, rng)
        for sign in (-1, 1) if np.isfinite(start.bound) else ():
            own = sign * (draws[:, column] - middle)
            missed += _excess(own, _falls(bridge, start, column, sign))
    return missed / (1 + missed)


def _start(
    bridge: Bridge, draws: NDArray, column: int, middle: float, rng: np.random.Generator
) -> _Gaussian:
    """From one draw and not their mean, which may lie between modes."""
    others = np.setdiff1d(bridge.target.space.continuous, column)
    half = np.linalg.qr(rng.standard_normal((max(2 * others.size, 96), others.size)))[0]
    noise = np.sqrt(len(half)) * np.vstack([half, -half])
    nearest = draws[np.abs(draws[:, column] - middle).argmin()]
    narrow = np.diag(winsorise(draws[:, others]).std(axis=0) / 3)
    start = _Gaussian(nearest, narrow, others, noise).held_at(column, middle)
    return start.updated(bridge, _FIRST_UPDATES)


def _falls(bridge: Bridge, start: _Gaussian, column: int, sign: int) -> NDArray:
    """How far the log marginal density is below the start's, after each stride."""
    falls, fitted = np.r_[0.0, np.full(_STEPS, 1e4)], start
    for step in range(1, _STEPS + 1):
        fitted = fitted.held_at(column, start.mean[column] + sign * step * _STRIDE)
        fitted = fitted.updated(bridge, _UPDATES)
        falls[step] = np.clip(start.bound - fitted.bound, -50, 1e4)
        if falls[step] > _NEGLIGIBLE:
            break
    return falls


def _excess(offsets: NDArray, falls: NDArray) -> float:
    """The mass in the upper tail beyond the draws' own, as a ratio to theirs in all."""
    low, high, *edges = np.quantile(offsets, [0.35, 0.65, *1 - _EDGES])
    if not high > low:
        return 0.0
    strides, step = np.linspace(0, _STEPS, 2000, retstep=True)
    density = 0.3 / (high - low) * np.exp(-np.interp(strides, range(len(falls)), falls))
    beyond = (strides - step > np.array(edges)[:, None] / _STRIDE) @ density * step * _STRIDE
    return float((beyond - _EDGES).max(initial=0))
