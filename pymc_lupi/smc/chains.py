"""Posterior draws without an evidence, for a refit whose reference is too poor to weight.

A frozen tempered run crosses the whole bridge for each draw. Here a few particles cross it once,
and each then gives many draws as a Markov chain.
"""

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.results.evidence import SamplerHealth
from pymc_lupi.results.record import Estimate
from pymc_lupi.smc.bridge import Particles
from pymc_lupi.smc.job import Job, Run
from pymc_lupi.smc.moves import mix, sweep
from pymc_lupi.smc.planning import Pilot
from pymc_lupi.smc.settings import SETTINGS
from pymc_lupi.smc.tempering import schedule, temper

_FIRST_SWEEPS = 8
_DRIFTING = 4.5
"""Standard errors between the means of the chains' halves."""


def draw_by_chains(job: Job, pilot: Pilot) -> Run | None:
    """A run whose ``log_z`` is NaN, or None if the chains do not forget where they began.

    Between separate modes they do not, and only a frozen run weighs those well.
    """
    target, rng = pilot.bridge.target, job.rng
    start = pilot.particles[: np.clip(4 * target.space.dim, SETTINGS.scouts, 1024)]
    if start.possible.mean() < 0.5:
        return None
    job.foresee(SETTINGS.chain_evaluations * job.effort.effective_draws)
    state, stages = temper(pilot.bridge, start, SETTINGS.refit_pace, job.left / 4, rng)
    state, kept, sweeps = mix(state, rng)[0], list[Particles](), _FIRST_SWEEPS
    while len(kept) < sweeps:
        while len(kept) < sweeps:
            state, _ = sweep(state, rng)
            kept.append(state.particles)
        series = np.array([np.column_stack([x.positions, x.log_density(1.0)]) for x in kept])
        ess = effective_draws(series)
        if not (job.left and ess > len(start) * (1 + sweeps * SETTINGS.chain_ess)):
            return None
        sweeps = np.ceil(sweeps * job.effort.effective_draws / ess)
    if are_drifting(series):
        return None
    draws = Particles.concatenate(kept)
    natural, log_jacobian = target.to_natural(draws.positions)
    count, evaluations = len(draws), job.bridge.evaluations
    return Run(
        positions=natural,
        log_weights=np.full(count, -np.log(count)),
        log_prior=draws.log_density(1.0) - draws.log_likelihood - log_jacobian,
        log_likelihood=draws.log_likelihood,
        replicate=np.arange(count) % len(start),
        log_z=Estimate(np.nan, np.inf),
        health=SamplerHealth(
            "tempered", evaluations, count, len(start), ess, None, (), (), schedule(stages)
        ),
    )


def effective_draws(series: NDArray) -> float:
    """The least ESS in (sweeps, chains, columns), by the spread of the chains' means."""
    shares = series.var(axis=(0, 1)) / series.mean(axis=0).var(axis=0, ddof=1)
    return float(series.shape[1] * shares.min())


def are_drifting(series: NDArray) -> bool:
    """Whether all the chains move one way, which their spread does not show."""
    half = len(series) // 2
    change = series[half:].mean(axis=0) - series[:half].mean(axis=0)
    errors = change.std(axis=0) / np.sqrt(len(change))
    return bool(np.any(np.abs(change.mean(axis=0)) > _DRIFTING * errors))
