"""Add blocks of replicates until the aim is met or the budget is spent."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pymc_lupi.errors import LupiError
from pymc_lupi.inference import memory
from pymc_lupi.records.fit import Schedule
from pymc_lupi.sampler.job import Job
from pymc_lupi.sampler.measuring import Block
from pymc_lupi.sampler.pooling import NOTHING_FINITE, Pool
from pymc_lupi.sampler.run import Run
from pymc_lupi.sampler.settings import SETTINGS


def add_replicates(
    job: Job, pool: Pool, task: Callable[[np.random.SeedSequence], Block], budget: float, most: int
) -> Pool:
    """The pool with more blocks from ``task``, up to ``most``; the same pool if it needs none."""
    plan, limit = pool.plan, job.bridge.evaluations + budget
    cells = SETTINGS.block_size * plan.size * plan.bridge.target.space.dim
    most = most * int(SETTINGS.replicate.most) // plan.size
    most = min(most, memory.BUDGET // cells + SETTINGS.fewest_blocks)
    while (count := _blocks_wanted(job, pool, limit, most)) > 0:
        job.foresee(count * pool.blocks[0].evaluations if pool.blocks else 0)
        pool = Pool(plan, [*pool.blocks, *job.run_tasks(task, count, "Measuring")])
    return pool


def conclude(job: Job, pool: Pool, schedules: tuple[Schedule, ...] = ()) -> Run:
    """The pool as a run, which warns if it stopped short of the aim."""
    if not np.isfinite(pool.log_z.value):
        raise LupiError(NOTHING_FINITE)
    run = pool.as_run(schedules)
    if not job.effort.tolerance < (error := pool.log_z.mcse) <= SETTINGS.unreliable_error:
        return run
    warning = (
        f"The run stopped with a Monte Carlo error of {error:.2g} nats, above the tolerance of "
        f"{job.effort.tolerance:g}, after {job.bridge.evaluations:,} of {job.budget:,} "
        "evaluations. Raise budget= or tolerance=."
    )
    return replace(run, warnings=(warning, *run.warnings))


def _blocks_wanted(job: Job, pool: Pool, limit: float, most: int) -> int:
    if not (done := len(pool.blocks)):
        return 2
    # Costly particles are taken for the evidence's sake, and only some for the trace's.
    draws = job.effort.effective_draws
    draws = np.clip(SETTINGS.trace_work / max(pool.plan.cost, 1), draws / 4, draws)
    shortfall = max(
        0 if job.effort.draws_only else SETTINGS.fewest_blocks / done,
        (pool.log_z.mcse / min(job.effort.tolerance, 0.7 * SETTINGS.unreliable_error)) ** 2,
        draws / max(pool.ess, 1),
        2 * pool.degenerate,
    )
    # An even number keeps two workers busy.
    wanted = np.ceil(done * (min(shortfall, 3) - 1) / 2) * 2
    affordable = (limit - job.bridge.evaluations) // pool.blocks[0].evaluations
    return int(min(wanted, affordable, most - done))
