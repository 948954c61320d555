"""Measure the mass that a run missed where the likelihood sharpens.

With more coefficients than rows, a noise scale can shrink to nothing while the posterior narrows to
the exact fits. Neither particles nor Markov chains get far into that funnel. So the scale is held
at each depth, a Gaussian is fitted to the other columns, and importance weights give the scale's
marginal density there. A poor Gaussian makes that too low, and so raises no false alarm.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.inference.importance import log_sum_exp
from pymc_lupi.sampler.bridge import Bridge
from pymc_lupi.sampler.covariance import winsorise
from pymc_lupi.sampler.divergence import MOST_COLUMNS

_STRIDE, _STEPS = 0.5, 12
_FIRST_UPDATES, _UPDATES = 8, 3
_DRAWS = 512
_NEGLIGIBLE = -7.0
"""A log marginal density."""
_EDGES = np.array([0.01, 0.03, 0.1])
"""Shares of the draws, beyond which the two accounts of the mass are compared."""
_MOST_SCALES = 6


@dataclass(frozen=True)
class _Gaussian:
    """On the continuous columns but one. ``noise`` is whitened, and the same in each update."""

    bridge: Bridge
    mean: NDArray
    factor: NDArray
    others: NDArray
    noise: NDArray

    def refitted(self, column: int, value: float, updates: int) -> "_Gaussian":
        """Newton's method on derivatives averaged over the Gaussian, which suits a kink."""
        fitted, noise = replace(self, mean=self.mean.copy()), self.noise
        fitted.mean[column] = value
        own = np.isin(self.bridge.target.space.continuous, self.others)
        for _ in range(updates):
            gradient = np.asarray(self.bridge.evaluate(fitted._at(noise), 1.0).gradient)
            slopes = np.nan_to_num(gradient[:, own] @ fitted.factor).clip(-1e100, 1e100)
            values, vectors = np.linalg.eigh(
                -(slopes.T @ noise + noise.T @ slopes) / 2 / len(noise)
            )
            root = vectors / np.sqrt(values.clip(min=0.5)) @ vectors.T
            fitted = replace(fitted, factor=fitted.factor @ root)
            fitted.mean[self.others] += fitted.factor @ root @ slopes.mean(axis=0)
        return fitted

    def log_mass(self, rng: np.random.Generator) -> float:
        """An unbiased estimate of the integral over the other columns."""
        noise = rng.standard_normal((_DRAWS, self.others.size))
        log_weights = self.bridge.evaluate(self._at(noise)).log_density(1.0)
        log_weights += (np.square(noise) + np.log(2 * np.pi)).sum(axis=1) / 2
        return float(log_sum_exp(log_weights) - np.log(_DRAWS) + np.linalg.slogdet(self.factor)[1])

    def _at(self, noise: NDArray) -> NDArray:
        points = self.mean[None].repeat(len(noise), axis=0)
        points[:, self.others] += noise @ self.factor.T
        return points


def missed_in_funnels(
    bridge: Bridge, draws: NDArray, log_z: float, rng: np.random.Generator
) -> float:
    """The share of the posterior that lies further along some scale than a run's draws say."""
    space, missed = bridge.target.space, 0.0
    size = space.continuous.size
    if not (1 < size <= MOST_COLUMNS and bridge.target.differentiable):
        return 0.0
    limit = 1.25 * bridge.evaluations  # A small part of what the run took, but one scale at least.
    for column in space.sharpening[: int(np.clip(3e6 / size**3, 1, _MOST_SCALES))]:
        if bridge.evaluations > limit:
            break
        start = _at_the_median(bridge, draws, column, rng)
        for sign in (-1, 1):
            offsets = sign * (draws[:, column] - start.mean[column])
            missed += _excess(offsets, _log_marginals(start, column, sign, log_z, rng))
    return missed / (1 + missed)


def _at_the_median(
    bridge: Bridge, draws: NDArray, column: int, rng: np.random.Generator
) -> _Gaussian:
    """From one draw and not their mean, which may lie between modes."""
    others = np.setdiff1d(bridge.target.space.continuous, column)
    half = np.linalg.qr(rng.standard_normal((max(2 * others.size, 96), others.size)))[0]
    noise = np.sqrt(len(half)) * np.vstack([half, -half])
    middle = draws[np.argsort(draws[:, column])[len(draws) // 2]]
    narrow = np.diag(winsorise(draws[:, others]).std(axis=0) / 3)
    start = _Gaussian(bridge, middle, narrow, others, noise)
    return start.refitted(column, middle[column], _FIRST_UPDATES)


def _log_marginals(
    fitted: _Gaussian, column: int, sign: int, log_z: float, rng: np.random.Generator
) -> NDArray:
    """At the start, and after each stride."""
    found = np.full(_STEPS + 1, -1e4)
    for step in range(_STEPS + 1):
        if step:
            fitted = fitted.refitted(column, fitted.mean[column] + sign * _STRIDE, _UPDATES)
        found[step] = np.fmin(np.fmax(fitted.log_mass(rng) - log_z, -1e4), 50)
        if found[step] < _NEGLIGIBLE:
            break
    return found


def _excess(offsets: NDArray, log_marginals: NDArray) -> float:
    """The mass in the upper tail beyond the draws' own, as a ratio to theirs in all."""
    edges = np.quantile(offsets, 1 - _EDGES)[:, None] / _STRIDE
    strides, step = np.linspace(0, _STEPS, 2000, retstep=True)
    density = np.exp(np.interp(strides, range(_STEPS + 1), log_marginals))
    beyond = (strides - step > edges) @ density * step * _STRIDE
    return float((beyond - _EDGES).max(initial=0))
