"""The general route's frozen run, and its one second try."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.smc.importance import resample
from pymc_lupi.smc.job import Effort, Job, Run
from pymc_lupi.smc.locating import Located, locate_near
from pymc_lupi.smc.measuring import Pool, add_replicates, conclude, measure
from pymc_lupi.smc.missed_mass import measure_drift, missed_in_funnels
from pymc_lupi.smc.planning import Plan, freeze, freeze_from_prior, unreached_share
from pymc_lupi.smc.settings import SETTINGS


def finish(job: Job, located: Located) -> Run:
    """Measure. If that goes badly, learn from it and measure once more, another way."""
    job.foresee(SETTINGS.tempered_evaluations * (located.pilot.ess < SETTINGS.usable_ess))
    plan = freeze(located.pilot, job.left / SETTINGS.bridge_spend, job.rng, careful=False)
    pool, explored = _measure(
        job, Pool(plan), located.explored, job.left / 3, SETTINGS.trial_blocks
    )
    blocks = len(pool.log_weights) / (SETTINGS.block_size * SETTINGS.replicate.most)
    too_noisy = pool.log_z.mcse**2 * blocks > Effort.tolerance**2 * SETTINGS.most_blocks
    missed = max(pool.unreached, pool.drift) > SETTINGS.notable_unreached
    doubted = pool.doubts() or missed or too_noisy
    retry = bool(doubted) and job.left > job.budget / 4 and np.isfinite(pool.log_z.value)
    if retry:
        pool = Pool(_second_plan(job, pool, explored, located))
    pool, _ = _measure(job, pool, explored, job.left * 0.85, SETTINGS.most_blocks)
    run = conclude(job, pool, located.schedules)
    health = replace(run.health, route="subsample") if located.subsampled else run.health
    return replace(run, health=health, doubts=(*located.doubts, *run.doubts), unbiased=not retry)


def _second_plan(job: Job, pool: Pool, explored: NDArray, located: Located) -> Plan:
    """From the prior if that is near; else from a reference that has seen what was missed."""
    job.foresee(SETTINGS.tempered_evaluations)
    stages = max((len(each.temperatures) for each in located.schedules), default=np.inf)
    near, budget = stages <= SETTINGS.short_schedule, job.left / SETTINGS.bridge_spend
    if near and not located.subsampled and (plan := freeze_from_prior(job.bridge, budget, job.rng)):
        return plan
    # Flattened weights keep both the bulk and the heavy particles that it lacked.
    chosen = resample(pool.log_weights / 2, max(1024, len(explored)), job.rng)
    pilot = locate_near(job, np.concatenate([explored, pool.positions(chosen)])).pilot
    return freeze(pilot, job.left / SETTINGS.bridge_spend, job.rng, careful=True)


def _measure(
    job: Job, pool: Pool, explored: NDArray, budget: float, most: int
) -> tuple[Pool, NDArray]:
    """The pool with more replicates and with what they missed, and draws that include that."""
    plan, grown = pool.plan, add_replicates(job, pool, partial(measure, pool.plan), budget, most)
    if grown is pool:
        return pool, explored
    target, log_ratio = plan.bridge.target, grown.column("log_ratio")
    known = target.from_natural(explored[:: 1 + len(explored) // 512])
    grown = replace(grown, unreached=unreached_share(plan.bridge, known, log_ratio.max(), job.rng))
    space = target.space
    strained = grown.tempered or grown.ess < SETTINGS.watched_ess * len(log_ratio)
    watched = strained or (space.sharpening.size and space.rows < space.dim)
    if job.effort.draws_only or not (watched and np.isfinite(grown.log_z.value)):
        return grown, explored
    missed = 0.0
    if space.sharpening.size:
        draws = target.from_natural(grown.positions(resample(grown.log_weights, 4096, job.rng)))
        missed = missed_in_funnels(plan.bridge, draws, grown.log_z.value, job.rng)
    funnel = space.effects or (space.bounded and space.dim >= SETTINGS.funnel_columns)
    if grown.tempered or (strained and funnel):
        drift = measure_drift(job, grown, explored)
        missed, explored = max(missed, drift.share), drift.positions
    return replace(grown, drift=missed), explored
