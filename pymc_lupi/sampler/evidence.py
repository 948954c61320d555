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
from pymc_lupi.inference.importance import resample
from pymc_lupi.records.estimate import Estimate
from pymc_lupi.records.fit import SamplerHealth
from pymc_lupi.sampler.bridge import Bridge
from pymc_lupi.sampler.job import Effort, Job, Mapper
from pymc_lupi.sampler.locating import Located, locate, locate_near
from pymc_lupi.sampler.measuring import measure
from pymc_lupi.sampler.planning import freeze, unreached_share
from pymc_lupi.sampler.pooling import NOTHING_FINITE, Pool
from pymc_lupi.sampler.reference_fit import fit_reference
from pymc_lupi.sampler.run import Run
from pymc_lupi.sampler.settings import SETTINGS
from pymc_lupi.sampler.target import Target, is_smooth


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
        scouts = max(SETTINGS.scouts, 8 * target.space.dim) if is_smooth(target) else None
        run = _finish(job, locate_near(job, target.space.spread_counts(start, job.rng), scouts))
        if not run.doubts:
            return run
    job = Job(target, effort, seed, mapper)
    return _finish(job, locate(job, trace), trace)


def _finish(job: Job, located: Located, trace: NDArray | None = None) -> Run:
    """Measure. If that goes badly, learn from it and measure once more, with gentler steps."""
    explored = located.explored
    plan = freeze(located.pilot, job.left / SETTINGS.bridge_spend, job.rng, careful=False)
    pool = _measure(job, Pool(plan), explored, job.left / 2, SETTINGS.trial_blocks)
    too_noisy = pool.log_z.mcse**2 * len(pool.blocks) > Effort.tolerance**2 * SETTINGS.most_blocks
    doubted = pool.doubts() or pool.unreached > SETTINGS.notable_unreached or too_noisy
    retry = bool(doubted) and job.left > job.budget / 4 and np.isfinite(pool.log_z.value)
    if retry:
        # Flattened weights keep both the bulk and the heavy particles that it lacked.
        chosen = resample(pool.log_weights / 2, max(1024, len(explored)), job.rng)
        pilot = locate_near(job, np.concatenate([explored, pool.column("positions")[chosen]])).pilot
        pool = Pool(freeze(pilot, job.left / SETTINGS.bridge_spend, job.rng, careful=True))
    pool = _measure(job, pool, explored, job.left, SETTINGS.most_blocks)
    if not np.isfinite(pool.log_z.value):
        raise LupiError(NOTHING_FINITE)
    run = pool.as_run(located.schedules)
    warnings = []
    if job.effort.tolerance < (error := pool.log_z.mcse) <= SETTINGS.unreliable_error:
        warnings.append(
            f"The run stopped with a Monte Carlo error of {error:.2g} nats, above the tolerance of "
            f"{job.effort.tolerance:g}, after {job.bridge.evaluations:,} of {job.budget:,} "
            "evaluations. Raise budget= or tolerance=."
        )
    warnings += run.warnings
    missed = 0.0 if trace is None else _missed_share(pool.plan.bridge.target, trace, run, job.rng)
    if missed > SETTINGS.notable_share:
        warnings.append(
            f"The trace that you passed missed about {missed:.0%} of the posterior, which "
            "exploration found. The evidence includes it; use fit.trace instead of yours."
        )
    doubts = (*located.doubts, *run.doubts)
    return replace(run, doubts=doubts, warnings=tuple(warnings), unbiased=not retry)


def _measure(job: Job, pool: Pool, explored: NDArray, budget: float, most: int) -> Pool:
    """Add replicates until the aim is met or the budget is spent."""
    plan, target, limit = pool.plan, pool.plan.bridge.target, job.bridge.evaluations + budget
    most = min(most, SETTINGS.most_block_columns // target.space.dim + SETTINGS.fewest_blocks)
    blocks = list(pool.blocks)
    while (count := _blocks_wanted(job, Pool(plan, blocks), limit, most)) > 0:
        blocks = blocks + job.run_tasks(partial(measure, plan), count, "Measuring")
    if len(blocks) == len(pool.blocks):
        return pool
    known = target.from_natural(explored[:: 1 + len(explored) // 512])
    largest = max(block.largest_log_ratio for block in blocks)
    return Pool(plan, blocks, unreached_share(plan.bridge, known, largest, job.rng))


def _blocks_wanted(job: Job, pool: Pool, limit: float, most: int) -> int:
    if not (done := len(pool.blocks)):
        return 2
    shortfall = max(
        SETTINGS.fewest_blocks / done,
        (pool.log_z.mcse / min(job.effort.tolerance, 0.7 * SETTINGS.unreliable_error)) ** 2,
        job.effort.effective_draws / max(pool.ess, 1),
        2 * pool.degenerate,
    )
    # An even number keeps two workers busy.
    wanted = np.ceil(done * (min(shortfall, 3) - 1) / 2) * 2
    affordable = (limit - job.bridge.evaluations) // pool.blocks[0].evaluations
    return int(min(wanted, affordable, most - done))


def _missed_share(target: Target, trace: NDArray, run: Run, rng: np.random.Generator) -> float:
    """The share of the run's draws that lie where a trace of natural positions has none."""
    space, draws = target.space, run.positions[run.resample(2000, rng)]
    trace, draws = (target.from_natural(space.spread_counts(x, rng)) for x in (trace, draws))
    own = Bridge(target, None).evaluate(trace, 1.0).without_impossible()
    if len(own) < 2 * SETTINGS.fewest_draws:
        return 0.0
    held = np.arange(len(own)) // 8 % 4 == 0
    reference = fit_reference(space, own[~held], rng)
    edge = reference.log_density(own.positions[held]).min() - 1
    return float(np.mean(reference.log_density(draws) < edge))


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
        health=SamplerHealth("exact", 1, 1, 1, 1.0, None, (), (), None),
    )
