"""The whole method: try each route in turn, until one gives a run.

A route is a function from a job to a run, or to None if it does not suit the target. Each locates
the posterior in its own way, freezes a sampler, and measures the evidence with it. To add a route,
write such a function and put it in ``ROUTES``.

Every size is counted in evaluations and every task has its own seed, so the result does not
depend on the clock or on where the tasks run.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.errors import LupiError
from pymc_lupi.results.evidence import RouteName, SamplerHealth
from pymc_lupi.results.record import Estimate
from pymc_lupi.smc import settings
from pymc_lupi.smc.bridge import Bridge, recentre
from pymc_lupi.smc.chains import draw_by_chains
from pymc_lupi.smc.climbing import locate_by_climbing
from pymc_lupi.smc.importance import resample
from pymc_lupi.smc.job import Effort, Host, Job, Run
from pymc_lupi.smc.latent.detection import Structure, structures
from pymc_lupi.smc.latent.modes import OtherModes
from pymc_lupi.smc.latent.route import measure_by_structure
from pymc_lupi.smc.locating import (
    Location,
    explore_from_prior,
    locate,
    locate_by_subsamples,
    locate_near,
)
from pymc_lupi.smc.measuring import Pool, add_replicates, conclude, measure
from pymc_lupi.smc.missed_mass import check
from pymc_lupi.smc.modes import climb, cover
from pymc_lupi.smc.planning import FrozenSampler, freeze, freeze_from_prior
from pymc_lupi.smc.reference_fit import fit_reference
from pymc_lupi.smc.target import Target, is_smooth

_TOO_COSTLY = (
    "No peak or latent structure describes this posterior well, and tempering the {:,} "
    "parameters from the prior would take about {:,.0f} evaluations, where the budget is {:,}. "
    "Raise budget=, or write the model with fewer variables or with its symmetries broken."
)
_OTHER_MODES = (
    "Some latent variables have a second mode that the run did not reach, so the evidence may be "
    "too low. Fix any sign or label that the data leave open, or use a lighter-tailed likelihood."
)


@dataclass(eq=False)
class RoutedJob(Job):
    """A job, with what its routes have found so far. No search is made twice."""

    other_modes: list[OtherModes] = field(default_factory=list)
    """Modes of the latent variables, which any later route must visit."""
    doubted: Run | None = None
    """An earlier route's run, if that was not good enough to keep."""

    @cached_property
    def by_subsamples(self) -> Location | None:
        """Where subsamples say that the posterior is, if they can tell."""
        return locate_by_subsamples(self)

    @cached_property
    def by_climbing(self) -> Location | None:
        """Where climbs say that a costly posterior is, if they can tell."""
        return locate_by_climbing(self)

    @cached_property
    def by_exploring(self) -> Location:
        """Where searches on all the rows find the posterior."""
        return locate(self)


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
    job = RoutedJob(target, effort, seed, host or Host(), trace, start)
    run = next(filter(None, (route(job) for route in ROUTES)))
    # The comparison fits dense matrices, which the latent route exists to avoid.
    if trace is None or not target.space.dim or run.health.latent > settings.MOST_DENSE_COLUMNS:
        return run
    missed = _missed_share(job, trace, run)
    if missed > settings.NOTABLE_SHARE:
        warning = (
            f"The trace that you passed missed about {missed:.0%} of the posterior, which "
            "exploration found. The evidence includes it; use fit.trace instead of yours."
        )
        run = replace(run, warnings=(*run.warnings, warning))
    return run


def exact_route(job: RoutedJob) -> Run | None:
    """With no free variables, the evidence is the likelihood."""
    if job.target.space.dim:
        return None
    positions = np.empty((1, 0))
    log_prior, log_likelihood = job.target.log_density(positions)
    log_z = Estimate(float(log_prior[0] + log_likelihood[0]), 0.0)
    health = SamplerHealth("exact", 1, 1, 1, 1.0, None, (), (), None)
    return Run.equally_weighted(positions, log_prior, log_likelihood, log_z, health)


def refit_route(job: RoutedJob) -> Run | None:
    """Start from the draws of a nearby posterior, and keep the run only if it is beyond doubt."""
    if job.start is None:
        return None
    most = max(int(settings.REFIT_STARTS.at(job.target.cost)), 8 * job.target.space.dim)
    start = job.start[:: max(1, len(job.start) // most)]
    # With a job of its own, a failure leaves the other routes their whole budget.
    run = _refit(Job(job.target, job.effort, job.seed, job.host), start)
    return run if run and not run.doubts else None


def latent_route(job: RoutedJob) -> Run | None:
    """Integrate out latent variables, if that is promising or no reference fits them well."""
    for structure in structures(job.bridge, job.rng):
        small = job.target.space.dim <= settings.CHECKED_COLUMNS
        slow = structure.work > settings.COSTLY_PRECISION
        if small and slow and job.by_climbing and job.by_climbing.pilot.ess > settings.GOOD_ESS:
            return None
        if _goes_first(job, structure):
            # Draws that owe nothing to the structure check it: the user's, and chains' if cheap.
            cheap = job.target.cost < settings.CHECKED_COST and not job.is_costly
            chains = explore_from_prior(job, job.chains) if cheap and small else []
            groups = [each.positions for each in chains]
            if job.trace is not None:
                groups.append(job.trace)
            known = np.concatenate(groups) if groups else None
            schedules = tuple(each.schedule for each in chains)
        elif structure.has_effects or structure.gaussian:
            location = job.by_subsamples or job.by_climbing
            if not (location or job.is_costly):
                location = job.by_exploring
            if location and location.pilot.ess >= settings.USABLE_ESS:
                return None
            known, schedules = (location.explored, location.schedules) if location else (None, ())
        else:
            continue
        pool = measure_by_structure(job, structure, known, job.other_modes)
        if pool is None:
            continue
        run = conclude(job, pool, "latent", schedules)
        if not run.doubts or job.left < job.budget / 4:
            return run
        job.doubted = run
        break
    return None


def subsample_route(job: RoutedJob) -> Run | None:
    """With many rows, search on a few of them, and measure on all."""
    if job.by_subsamples is None:
        return None
    return _after_latent_route(job, finish(job, job.by_subsamples, "subsample"))


def climbing_route(job: RoutedJob) -> Run | None:
    """Where exploring is costly, measure from the peaks, and keep the run if that went well."""
    if job.by_climbing is None:
        return None
    run = _after_latent_route(job, finish(job, job.by_climbing, "climbing"))
    if run.doubts and job.can_explore:
        job.doubted = run
        return None
    return run


def general_route(job: RoutedJob) -> Run:
    """Explore from the prior. This suits every target, so it comes last."""
    if job.doubted and not job.can_explore:
        return job.doubted
    # Any other exploration stops at its budget, but a large one's first step may exceed that.
    if not job.can_explore and job.target.space.continuous.size > settings.MOST_DENSE_COLUMNS:
        raise LupiError(_TOO_COSTLY.format(job.target.space.dim, 6 * job.exploring, job.budget))
    return _after_latent_route(job, finish(job, job.by_exploring, "general"))


ROUTES: list[Callable[[RoutedJob], Run | None]] = [
    exact_route,
    refit_route,
    latent_route,
    subsample_route,
    climbing_route,
    general_route,
]


def finish(job: Job, location: Location, route: RouteName) -> Run:
    """Freeze a sampler and measure. If that goes badly, learn from it and measure once more."""
    if location.doubts and (job.is_costly or job.left < job.budget * 2 / 3):
        # No measurement could make the run reliable, so it gets the shortest.
        sampler = FrozenSampler(location.pilot.bridge, cost=job.target.cost)
        pool = add_replicates(job, Pool(sampler), partial(measure, sampler), 0, 2)
        run = conclude(job, pool, route, location.schedules)
        return replace(run, doubts=(*location.doubts, *run.doubts))
    if location.pilot.ess < settings.USABLE_ESS:
        job.foresee(settings.TEMPERED_EVALUATIONS)
    sampler = freeze(location.pilot, job.left / settings.BRIDGE_SPEND, job.rng, careful=False)
    pool, explored = _measure(
        job, Pool(sampler), location.explored, job.left / 3, settings.TRIAL_BLOCKS
    )
    blocks = len(pool.log_weights) / (settings.BLOCK_SIZE * settings.REPLICATE.most)
    too_noisy = pool.log_z.mcse**2 * blocks > Effort.tolerance**2 * settings.MOST_BLOCKS
    missed = pool.missed > settings.NOTABLE_UNREACHED
    doubted = pool.doubts() or missed or too_noisy
    retry = doubted and job.left > job.budget / 4 and np.isfinite(pool.log_z.value)
    retry &= route != "climbing"
    if retry:
        stages = max((len(each.temperatures) for each in location.schedules), default=np.inf)
        # A subsample's schedule says nothing of how far the whole posterior is from the prior.
        near_prior = route == "general" and stages <= settings.SHORT_SCHEDULE
        mended = _with_unreached_modes(job, pool, explored)
        pool = Pool(mended or _second_sampler(job, pool, explored, near_prior))
    pool, _ = _measure(job, pool, explored, job.left * 0.85, settings.MOST_BLOCKS)
    run = conclude(job, pool, route, location.schedules)
    return replace(run, doubts=(*location.doubts, *run.doubts), unbiased=not retry)


def _goes_first(job: Job, structure: Structure) -> bool:
    """Whether to try the structure before any other way of finding the posterior."""
    large = structure.layout.size > max(structure.split.hyper.size, settings.SMALL_DENSE_BLOCK)
    return structure.promising or (large and job.is_costly)


def _measure(
    job: Job, pool: Pool, explored: NDArray, budget: float, most: int
) -> tuple[Pool, NDArray]:
    """Add replicates if the pool needs any, and then check what they missed."""
    grown = add_replicates(job, pool, partial(measure, pool.sampler), budget, most)
    return (pool, explored) if grown is pool else check(job, grown, explored)


def _with_unreached_modes(job: Job, pool: Pool, explored: NDArray) -> FrozenSampler | None:
    """The same importance step, if its reference only lacked the modes of some explored draws."""
    bridge = pool.sampler.bridge
    efficient = not pool.tempered and pool.ess > settings.GOOD_ESS * len(pool.log_weights)
    if not (efficient and pool.unreached > settings.NOTABLE_UNREACHED and is_smooth(job.target)):
        return None
    known = bridge.target.from_natural(explored)
    task = partial(climb, bridge.target, len(known), starts=known)
    (peaks,) = job.run_tasks(task, 1, "Looking for modes")
    # A peak is also missed if it outweighs every particle, as the unreached draws do.
    margin = min(pool.column("log_ratio").max() - pool.log_z.value, settings.MISSED_PEAK)
    covered, log_z = cover(bridge, pool.log_z.value, peaks, job.rng, margin)
    return replace(pool.sampler, bridge=covered) if log_z > pool.log_z.value else None


def _second_sampler(job: Job, pool: Pool, explored: NDArray, near_prior: bool) -> FrozenSampler:
    """From the prior if that is near; else from a reference that has seen what was missed."""
    job.foresee(settings.TEMPERED_EVALUATIONS)
    if near_prior:
        sampler = freeze_from_prior(job.bridge, job.left / settings.BRIDGE_SPEND, job.rng)
        if sampler:
            return sampler
    # Flattened weights keep both the bulk and the heavy particles that it lacked.
    chosen = resample(pool.log_weights / 2, max(1024, len(explored)), job.rng)
    pilot = locate_near(job, np.concatenate([explored, pool.positions(chosen)])).pilot
    return freeze(pilot, job.left / settings.BRIDGE_SPEND, job.rng, careful=True)


def _refit(job: Job, start: NDArray) -> Run | None:
    """None if the reference loses a mode, which may be small there and large here."""
    for structure in structures(job.bridge, job.rng):
        if not _goes_first(job, structure):
            continue
        pool = measure_by_structure(job, structure, start, [], nearby=True)
        if pool:
            return None if pool.unreached else conclude(job, pool, "latent")
    space, smooth = job.target.space, is_smooth(job.target)
    start = space.spread_counts(start, job.rng)
    scouts = max(settings.SCOUTS, 8 * space.dim) if smooth else None
    hasty = smooth and job.effort.draws_only
    location = locate_near(job, start, scouts, 1 if hasty else settings.MOST_REFITS)
    pilot = location.pilot
    known = pilot.bridge.evaluate(pilot.bridge.target.from_natural(location.explored))
    if known.log_ratio.max() > pilot.particles.log_ratio.max() + settings.LOST_MODE:
        return None
    if hasty and pilot.ess < settings.USABLE_ESS:
        run = draw_by_chains(job, pilot)
        if run:
            return run
        location = locate_near(job, start, scouts)
    return finish(job, location, "general")


def _after_latent_route(job: RoutedJob, run: Run) -> Run:
    """The run, in the light of what the latent route found before it gave way."""
    # An unbiased estimate is seldom far too high, whatever its tail, so the higher one stands.
    if job.doubted and run.log_z.minus(job.doubted.log_z).is_below(0):
        return job.doubted
    if job.other_modes:
        draws = run.draws(2000, job.rng)
        missed = max(each.missed_by(draws) for each in job.other_modes)
        run = replace(run, log_z=Estimate(run.log_z.value, float(np.hypot(run.log_z.mcse, missed))))
        if missed > settings.NOTABLE_UNREACHED:
            run = replace(run, doubts=(*run.doubts, _OTHER_MODES))
    return replace(run, unbiased=run.unbiased and not job.doubted)


def _missed_share(job: Job, trace: NDArray, run: Run) -> float:
    """The share of the run's draws that lie where a trace of natural positions has none."""
    rng = job.rng
    target = recentre(job.bridge, trace, 1.0, rng).target
    space, draws = target.space, run.draws(2000, rng)
    trace, draws = (target.from_natural(space.spread_counts(x, rng)) for x in (trace, draws))
    own = Bridge(target, None).evaluate(trace, 1.0).without_impossible()
    if len(own) < 2 * settings.FEWEST_DRAWS:
        return 0.0
    held = np.arange(len(own)) // 8 % 4 == 0
    reference = fit_reference(space, own[~held], rng)
    edge = reference.log_density(own.positions[held]).min() - 1
    return float(np.mean(reference.log_density(draws) < edge))
