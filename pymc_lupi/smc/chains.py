"""Posterior draws without an evidence, for a refit whose reference is too poor to weight.

A frozen tempered run crosses the whole bridge for each draw. Here a few particles cross it once,
and each then gives many draws as a Markov chain. The spread of the chains' means gives the
effective sample size, and the chains run until that is large enough.
"""

from itertools import islice

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.results.evidence import SamplerHealth
from pymc_lupi.results.record import Estimate
from pymc_lupi.smc import settings
from pymc_lupi.smc.bridge import Particles
from pymc_lupi.smc.job import Job, Run
from pymc_lupi.smc.moves import run_chains
from pymc_lupi.smc.planning import Pilot
from pymc_lupi.smc.tempering import schedule, temper


def draw_by_chains(job: Job, pilot: Pilot) -> Run | None:
    """A run whose ``log_z`` is NaN, or None if the chains do not forget where they began.

    Between separate modes they do not, and only a frozen run weighs those well.
    """
    target, rng = job.target, job.rng
    start = pilot.particles[: np.clip(4 * target.space.dim, settings.SCOUTS, 1024)]
    if start.possible.mean() < 0.5:
        return None
    job.foresee(settings.CHAIN_EVALUATIONS * job.effort.effective_draws)
    state, stages = temper(pilot.bridge, start, settings.REFIT_PACE, job.left / 4, rng)
    chains, kept = run_chains(state, rng, warm_up=1), list[Particles]()
    sweeps = settings.FIRST_CHAIN_SWEEPS
    while len(kept) < sweeps:
        kept += [each.particles for each in islice(chains, sweeps - len(kept))]
        series = np.array([np.column_stack([x.positions, x.log_density(1.0)]) for x in kept])
        ess = effective_draws(series)
        if not (job.left and ess > len(start) * (1 + sweeps * settings.CHAIN_ESS)):
            return None
        sweeps = int(np.ceil(sweeps * job.effort.effective_draws / ess))
    if are_drifting(series):
        return None
    draws = Particles.concatenate(kept)
    natural, log_prior = pilot.bridge.natural(draws)
    spent, steps = job.bridge.evaluations, schedule(stages)
    health = SamplerHealth("tempered", spent, len(draws), len(start), ess, None, (), (), steps)
    unknown = Estimate(np.nan, np.inf)
    return Run.equally_weighted(natural, log_prior, draws.log_likelihood, unknown, health)


def effective_draws(series: NDArray) -> float:
    """The least ESS in (sweeps, chains, columns), by the spread of the chains' means."""
    shares = series.var(axis=(0, 1)) / series.mean(axis=0).var(axis=0, ddof=1)
    return float(series.shape[1] * shares.min())


def are_drifting(series: NDArray) -> bool:
    """Whether all the chains move one way, which their spread does not show."""
    half = len(series) // 2
    change = series[half:].mean(axis=0) - series[:half].mean(axis=0)
    errors = change.std(axis=0) / np.sqrt(len(change))
    return bool(np.any(np.abs(change.mean(axis=0)) > settings.DRIFTING_ERRORS * errors))
