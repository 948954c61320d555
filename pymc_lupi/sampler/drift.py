"""Measure the mass that a run missed, by how long Markov chains drift away from its particles.

The tip of a funnel has almost no mass under the reference, so it gains its weight only in the last
sliver of the temperature. The few moves made there do not reach it, and the replicates agree on an
evidence that is too low. Long chains at β = 1 do reach it. If the run missed nothing, they are
stationary, and spend as much time at high ratios of posterior to reference as its particles do.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.inference.importance import normalise, resample
from pymc_lupi.sampler.bridge import Bridge, Tally
from pymc_lupi.sampler.job import Job
from pymc_lupi.sampler.moves import sweep
from pymc_lupi.sampler.pooling import Pool
from pymc_lupi.sampler.settings import SETTINGS
from pymc_lupi.sampler.tuning import initial_state, mix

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
