"""Measure the mass that a run missed, by Markov chains and along funnels.

The tip of a funnel has almost no mass under the reference, so it gains its weight only in the last
sliver of the temperature. The few moves made there do not reach it, and the replicates agree on an
evidence that is too low. Long chains at β = 1 do reach it. If the run missed nothing, they are
stationary, and spend as much time at high ratios of posterior to reference as its particles do.

With more coefficients than rows, a noise scale can shrink to nothing while the posterior narrows to
the exact fits. Neither particles nor Markov chains get far into that funnel. So the scale is held
at each depth, a Gaussian is fitted to the other columns, and importance weights give the scale's
marginal density there. A poor Gaussian makes that too low, and so raises no false alarm.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.smc.bridge import Bridge, Tally
from pymc_lupi.smc.divergence import MOST_COLUMNS
from pymc_lupi.smc.importance import log_sum_exp, normalise, resample
from pymc_lupi.smc.job import Job
from pymc_lupi.smc.measuring import Pool
from pymc_lupi.smc.moves import initial_state, mix, sweep
from pymc_lupi.smc.reference import winsorise
from pymc_lupi.smc.settings import SETTINGS

_TAIL, _STILL = 0.05, 0.057


@dataclass(frozen=True)
class Drift:
    """Where chains ended, as natural positions, and a share of the posterior."""

    positions: NDArray
    share: float
    evaluations: int = 0


def measure_drift(job: Job, pool: Pool, explored: NDArray) -> Drift:
    """The share that the pool missed, by chains from its own draws and from ``explored`` ones."""
    bridge, rng, log_ratio = pool.plan.bridge, job.rng, pool.column("log_ratio")
    weights = normalise(pool.log_weights)
    cut = np.quantile(log_ratio, 1 - _TAIL, weights=weights, method="inverted_cdf")
    expected, count = weights[log_ratio > cut].sum(), SETTINGS.drift_chains
    own = pool.positions(resample(pool.log_weights, count, rng))
    budget = max(job.left / 8, job.budget / 32)
    found = [
        drift
        for starts in (own, rng.permutation(explored)[:count])
        for drift in job.run_tasks(partial(_follow, bridge, starts, cut, budget), 1, "Checking")
    ]
    missed = (max(each.share for each in found) - expected) / (1 - expected)
    return Drift(np.concatenate([each.positions for each in found]), max(float(missed), 0.0))


@np.errstate(all="ignore")
def _follow(
    bridge: Bridge, starts: NDArray, cut: float, budget: float, seed: np.random.SeedSequence
) -> Drift:
    """The share of the chains' second halves that lies above the cut."""
    rng, bridge = np.random.default_rng(seed), replace(bridge, tally=Tally())
    particles = bridge.evaluate(bridge.target.from_natural(starts)).without_impossible()
    if len(particles) < SETTINGS.fewest_draws:
        return Drift(starts, 0.0, bridge.evaluations)
    state, shares, kept = initial_state(bridge, particles, 1.0), list[float](), []
    for _ in range(4):
        state, _ = mix(state, rng)
    while not shares or (len(shares) < SETTINGS.drift_sweeps and bridge.evaluations < budget):
        state, _ = sweep(state, rng)
        if len(shares) % (SETTINGS.drift_sweeps // 6) == 0:
            kept.append(state.particles.positions)
        shares.append(float(np.mean(state.particles.log_ratio > cut)))
        if len(shares) == SETTINGS.drift_glance and np.mean(shares[len(shares) // 2 :]) < _STILL:
            break
    natural, _ = bridge.target.to_natural(np.concatenate([*kept[-2:], state.particles.positions]))
    return Drift(natural, float(np.mean(shares[len(shares) // 2 :])), bridge.evaluations)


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
