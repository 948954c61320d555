"""The whole method: choose a route, locate the posterior, freeze a sampler, measure, doubt.

Every size is counted in evaluations and every task has its own seed, so the result does not
depend on the clock or on where the tasks run.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.results.evidence import SamplerHealth, TemperingPath
from pymc_lupi.results.record import Estimate
from pymc_lupi.smc.bridge import Bridge, recentre
from pymc_lupi.smc.chains import draw_by_chains
from pymc_lupi.smc.finishing import finish
from pymc_lupi.smc.job import Effort, Host, Job, Run
from pymc_lupi.smc.latent.detection import structures
from pymc_lupi.smc.latent.modes import OtherModes
from pymc_lupi.smc.latent.route import measure_by_structure
from pymc_lupi.smc.locating import Located, explore, locate, locate_near
from pymc_lupi.smc.measuring import conclude
from pymc_lupi.smc.modes import Climber
from pymc_lupi.smc.reference_fit import fit_reference
from pymc_lupi.smc.settings import SETTINGS
from pymc_lupi.smc.subsampling import locate_by_subsamples
from pymc_lupi.smc.target import Target, is_smooth

_OTHER_MODES = (
    "Some latent variables have a second mode that the run did not reach, so the evidence may be "
    "too low. Fix any sign or label that the data leave open, or use a lighter-tailed likelihood."
)


@np.errstate(all="ignore")
def estimate_evidence(
    target: Target,
    effort: Effort,
    seed: int,
    host: Host | None = None,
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
        run = _from_nearby(Job(target, effort, seed, host or Host()), start)
        if run and not run.doubts:
            return run
    job = Job(target, effort, seed, host or Host())
    run = _from_the_prior(job, trace)
    # The comparison fits dense matrices, which the latent route exists to avoid.
    if trace is None or run.health.latent > SETTINGS.most_compared_columns:
        return run
    missed = _missed_share(job.bridge, trace, run, job.rng)
    if missed > SETTINGS.notable_share:
        warning = (
            f"The trace that you passed missed about {missed:.0%} of the posterior, which "
            "exploration found. The evidence includes it; use fit.trace instead of yours."
        )
        run = replace(run, warnings=(*run.warnings, warning))
    return run


def _from_nearby(job: Job, start: NDArray) -> Run | None:
    """None if the reference loses a mode, which may be small there and large here."""
    target = job.bridge.target
    start = start[:: max(1, len(start) // max(1024, 8 * target.space.dim))]
    for structure in filter(lambda each: each.promising, structures(job.bridge, job.rng)):
        if pool := measure_by_structure(job, Climber(job), structure, start, [], nearby=True):
            return None if pool.unreached else conclude(job, pool)
    start, smooth = target.space.spread_counts(start, job.rng), is_smooth(target)
    scouts = max(SETTINGS.scouts, 8 * target.space.dim) if smooth else None
    hasty = smooth and job.effort.draws_only
    located = locate_near(job, start, scouts, 1 if hasty else SETTINGS.most_refits)
    bridge, drawn = located.pilot.bridge, located.pilot.particles
    known = bridge.evaluate(bridge.target.from_natural(located.explored))
    if known.log_ratio.max() > drawn.log_ratio.max() + SETTINGS.lost_mode:
        return None
    if hasty and located.pilot.ess < SETTINGS.usable_ess:
        return draw_by_chains(job, located.pilot) or finish(job, locate_near(job, start, scouts))
    return finish(job, located)


def _from_the_prior(job: Job, trace: NDArray | None) -> Run:
    """The latent route where it fits, and else the general one."""
    doubted, located, climber, rivals = None, None, Climber(job), list[OtherModes]()
    for structure in structures(job.bridge, job.rng):
        if structure.promising:
            known, schedules = _cross_check(job, trace)
        elif not (structure.has_effects or structure.gaussian):
            continue
        else:
            located = located or _locate(job, climber, trace)
            if located.pilot.ess >= SETTINGS.usable_ess:
                break
            known, schedules = located.explored, located.schedules
        if pool := measure_by_structure(job, climber, structure, known, rivals):
            doubted = conclude(job, pool, schedules)
            if not doubted.doubts or job.left < job.budget / 4:
                return doubted
            break
    run = finish(job, located or _locate(job, climber, trace))
    # An unbiased estimate is seldom far too high, whatever its tail, so the higher one stands.
    if doubted and run.log_z.minus(doubted.log_z).is_below(0):
        return doubted
    if rivals:
        draws = run.positions[run.resample(2000, job.rng)]
        run = _lacking(run, max(each.missed_by(draws) for each in rivals))
    return replace(run, unbiased=run.unbiased and not doubted)


def _lacking(run: Run, share: float) -> Run:
    """The run, given that it lacks modes that hold about this share of the posterior."""
    log_z = Estimate(run.log_z.value, float(np.hypot(run.log_z.mcse, share)))
    doubts = (_OTHER_MODES,) if share > SETTINGS.notable_unreached else ()
    return replace(run, log_z=log_z, doubts=(*run.doubts, *doubts))


def _locate(job: Job, climber: Climber, trace: NDArray | None) -> Located:
    return locate_by_subsamples(job, climber, trace) or locate(job, climber, trace)


def _cross_check(
    job: Job, trace: NDArray | None
) -> tuple[NDArray | None, tuple[TemperingPath, ...]]:
    """Posterior draws that owe nothing to the structure: the user's, and chains' if affordable."""
    target, chains = job.bridge.target, []
    if target.space.dim <= SETTINGS.checked_columns and target.cost < 3e4:
        count = max(job.effort.chains, 2)
        task = partial(explore, target, job.left / (SETTINGS.chain_spend * count))
        chains = job.run_tasks(task, count, "Exploring")
    groups = [each.positions for each in chains] + ([] if trace is None else [trace])
    return np.concatenate(groups) if groups else None, tuple(each.schedule for each in chains)


def _missed_share(bridge: Bridge, trace: NDArray, run: Run, rng: np.random.Generator) -> float:
    """The share of the run's draws that lie where a trace of natural positions has none."""
    target = recentre(bridge, trace, 1.0, rng).target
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
