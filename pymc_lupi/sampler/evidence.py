"""The whole method: locate the posterior, freeze a sampler, measure, doubt.

Every size is counted in evaluations and every task has its own seed, so the result does not
depend on the clock or on where the tasks run.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.errors import LupiError
from pymc_lupi.records.estimate import Estimate
from pymc_lupi.records.fit import SamplerHealth
from pymc_lupi.sampler.coverage import missed_share
from pymc_lupi.sampler.job import NOTHING_FINITE, Effort, Job, Mapper
from pymc_lupi.sampler.locating import Located, locate, locate_near
from pymc_lupi.sampler.measuring import measure
from pymc_lupi.sampler.planning import OUTWEIGHING, freeze, outweighing_share
from pymc_lupi.sampler.pooling import UNRELIABLE_ERROR, Pool
from pymc_lupi.sampler.run import Run
from pymc_lupi.sampler.target import Target
from pymc_lupi.sampler.weights import resample

FEWEST_BLOCKS = 4
TRIAL_BLOCKS = 24
"""A first sampler that is still in doubt after this many blocks is replaced."""
MOST_BLOCKS = 256
MOST_NUMBERS = 20_000
"""Blocks times dimensions, which bounds the particles' memory at about 330 MB."""


def _in_turn(function: Callable[[Any], Any], items: Sequence[Any], label: str) -> list[Any]:
    return [function(item) for item in items]


@np.errstate(all="ignore")
def estimate_evidence(
    target: Target,
    effort: Effort,
    seed: int,
    mapper: Mapper = _in_turn,
    *,
    trace: NDArray | None = None,
    start: NDArray | None = None,
) -> Run:
    """Estimate the evidence, and draw from the posterior.

    ``trace`` holds the user's draws, which join the exploration's. ``start`` holds draws from a
    nearby posterior, which replace the exploration unless they turn out to be too far off.
    """
    if target.space.dim == 0:
        return _exact(target)
    if start is not None:
        job = Job(target, effort, seed, mapper)
        start = start[:: max(1, len(start) // max(1024, 8 * target.space.dim))]
        run = _finish(job, locate_near(job, target.space.spread_counts(start, job.rng)))
        if not run.doubts:
            return run
    job = Job(target, effort, seed, mapper)
    run = _finish(job, locate(job, trace))
    if trace is not None:
        missed = missed_share(
            job.path.target, trace, run.positions[run.resample(2000, job.rng)], job.rng
        )
        if missed > 0.05:
            warning = (
                f"The trace that you passed missed about {missed:.0%} of the posterior, which "
                "exploration found. The evidence includes it; use fit.trace instead of yours."
            )
            run = replace(run, warnings=(*run.warnings, warning))
    return run


def _finish(job: Job, located: Located) -> Run:
    """Measure. If that goes badly, learn from it and measure once more, with a gentle bridge."""
    explored = located.explored
    plan = freeze(job.path, located.pilot, job.left / 8, job.rng, careful=False)
    pool = _measure(job, Pool(plan), explored, job.left / 2, TRIAL_BLOCKS)
    hopeless = pool.log_z.mcse**2 * len(pool.blocks) > 0.02**2 * MOST_BLOCKS
    doubted = pool.doubts() or pool.unreached > OUTWEIGHING or hopeless
    retry = bool(doubted) and job.left > job.budget / 4 and np.isfinite(pool.log_z.value)
    if retry:
        # Flattened weights keep both the bulk and the heavy particles that it lacked.
        chosen = resample(pool.log_weights / 2, max(1024, len(explored)), job.rng)
        pilot = locate_near(job, np.concatenate([explored, pool.column("positions")[chosen]])).pilot
        pool = Pool(freeze(job.path, pilot, job.left / 8, job.rng, careful=True))
    pool = _measure(job, pool, explored, job.left, MOST_BLOCKS)
    if not np.isfinite(pool.log_z.value):
        raise LupiError(NOTHING_FINITE)
    run = pool.as_run(job.path.target.space, explored, job.path.evaluations, located.schedules)
    return replace(
        run,
        doubts=(*located.doubts, *run.doubts),
        warnings=(*_short_of_tolerance(job, pool.log_z.mcse), *run.warnings),
        unbiased=not retry,
    )


def _measure(job: Job, pool: Pool, explored: NDArray, budget: float, most: int) -> Pool:
    """Add replicates until the aim is met or the budget is spent."""
    target, plan, limit = job.path.target, pool.plan, job.path.evaluations + budget
    most = min(most, MOST_NUMBERS // target.space.dim + FEWEST_BLOCKS)
    blocks = list(pool.blocks)
    while (count := _blocks_wanted(job, Pool(plan, blocks), limit, most)) > 0:
        blocks = blocks + job.run_tasks(partial(measure, target, plan), count, "Measuring")
    if len(blocks) == len(pool.blocks):
        return pool
    job.path.reference = plan.reference
    known = target.from_natural(explored[:: 1 + len(explored) // 512])
    largest = np.array([block.largest_rise for block in blocks])
    return Pool(plan, blocks, outweighing_share(job.path, known, largest, job.rng))


def _blocks_wanted(job: Job, pool: Pool, limit: float, most: int) -> int:
    if not (done := len(pool.blocks)):
        return 2
    shortfall = max(
        FEWEST_BLOCKS / done,
        (pool.log_z.mcse / min(job.effort.tolerance, 0.7 * UNRELIABLE_ERROR)) ** 2,
        job.effort.effective_draws / max(pool.ess, 1),
        2 * pool.lopsided,
    )
    # An even number keeps two workers busy.
    wanted = np.ceil(done * (min(shortfall, 3) - 1) / 2) * 2
    affordable = (limit - job.path.evaluations) // pool.blocks[0].evaluations
    return int(min(wanted, affordable, most - done))


def _short_of_tolerance(job: Job, error: float) -> list[str]:
    if not job.effort.tolerance < error <= UNRELIABLE_ERROR:
        return []
    return [
        f"The run stopped with a Monte Carlo error of {error:.2g} nats, above the tolerance of "
        f"{job.effort.tolerance:g}, after {job.path.evaluations:,} of {job.budget:,} evaluations. "
        "Raise budget= or tolerance=."
    ]


def _exact(target: Target) -> Run:
    """With no free variables, the evidence is the likelihood."""
    positions = np.empty((1, 0))
    log_prior, log_likelihood = target.log_density(positions)
    return Run(
        positions=positions,
        log_weights=np.zeros(1),
        log_prior=log_prior,
        log_likelihood=log_likelihood,
        replicate=np.zeros(1, int),
        log_z=Estimate(float(log_prior[0] + log_likelihood[0]), 0.0),
        explored=positions,
        health=SamplerHealth("exact", 1, 1, 1, 1.0, None, (), (), None),
    )
