"""Find all of the posterior, and fit a reference to it.

``locate`` tempers crude chains from the prior, and climbs to any modes that they passed by. The
mass that only one search reached estimates the mass that none did (Good, 1953), so it adds chains
until that is small.

``locate_by_subsamples`` makes the same searches on a few of very many rows, which is much cheaper.
Newton's method then carries each mode to the whole data, whose posterior is nearly Gaussian there.

``locate_near`` searches for nothing, and starts from draws that are already known.
"""

from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.errors import LupiError
from pymc_lupi.results.evidence import TemperingPath
from pymc_lupi.smc import modes, settings
from pymc_lupi.smc.bridge import Bridge, Particles, recentre
from pymc_lupi.smc.importance import log_sum_exp, normalise, resample
from pymc_lupi.smc.job import Job, chain_size
from pymc_lupi.smc.levels import cover_levels
from pymc_lupi.smc.measuring import NOTHING_FINITE, WHAT_TO_TRY
from pymc_lupi.smc.moves import initial_state, mix, run_chains
from pymc_lupi.smc.newton import Peak, PosteriorSurface, find_peak, mixture_of
from pymc_lupi.smc.planning import Pilot, refine
from pymc_lupi.smc.reference import StudentMixture
from pymc_lupi.smc.reference_fit import fit_reference
from pymc_lupi.smc.target import Target, is_smooth
from pymc_lupi.smc.tempering import draw_possible, schedule, temper

MANY_MODES = (
    "The posterior has more modes than the search could count, so the evidence may be too low. "
    "Break the model's symmetry, for example with an ordered transform, or raise chains=."
)


@dataclass(frozen=True)
class Location:
    """The best reference's pilot, and the natural positions and the runs that led to it."""

    pilot: Pilot
    explored: NDArray
    schedules: tuple[TemperingPath, ...] = ()
    doubts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Exploration:
    """One chain's equally weighted draws, as natural positions."""

    positions: NDArray
    schedule: TemperingPath
    evaluations: int
    finished: bool  # False if the budget ran out on the way.


@dataclass(frozen=True)
class _Search:
    """A reference's pilot, and where the climbs ended that completed it."""

    pilot: Pilot
    peaks: NDArray
    incomplete: bool  # The last climbs still found new mass.


@dataclass(frozen=True)
class _Scouting:
    """The modes of one subsample."""

    positions: NDArray
    spread: NDArray
    schedule: TemperingPath
    evaluations: int
    """In evaluations of the whole data."""


def locate_near(
    job: Job, natural: NDArray, scouts: int | None = None, refits: int = settings.MOST_REFITS
) -> Location:
    """Start from draws of this posterior or a nearby one, and do not explore."""
    bridge, draws = _recentre_on(job, natural)
    bridge = bridge.starting_at(fit_reference(bridge.target.space, draws, job.rng))
    budget = job.left / settings.PILOT_SPEND
    pilot = refine(bridge, draws.positions, budget, job.rng, scouts, refits)
    return Location(pilot, bridge.target.to_natural(draws.positions)[0])


def locate(job: Job) -> Location:
    """Explore from the prior, with more chains for as long as they find different modes."""
    target, unseen = job.target, settings.UNSEEN_MASS
    given = [] if job.trace is None else [target.space.spread_counts(job.trace, job.rng)]
    chains, islands, count = [], [], job.chains
    while True:
        job.foresee(count * job.exploring)
        chains += explore_from_prior(job, count)
        groups = [each.positions for each in chains] + given
        bridge, draws = _recentre_on(job, np.concatenate(groups))
        if not is_smooth(target) and job.left > job.budget / 3:
            task = partial(explore, target, job.left / (2 * count), islands=settings.ISLANDS)
            for each in job.run_tasks(task, count // 2, "Looking for modes"):
                islands += _converged_islands(bridge, each.positions, draws)
        settled = Particles.concatenate([draws, *islands])
        search = _fit_and_climb(job, bridge, settled, draws)
        visits = [*map(bridge.target.from_natural, groups), *(x.positions for x in islands)]
        # The climbs go on until they find nothing new, so their peaks count as seen twice.
        once = _singleton_mass(search.pilot, [*visits, search.peaks, search.peaks])
        count = len(chains)
        spent = job.left < settings.EXPLORING_RESERVE * job.budget
        if once < unseen or count >= settings.MOST_CHAINS or spent:
            break
    doubts = [MANY_MODES] if search.incomplete or once > 2 * unseen else []
    if not all(each.finished for each in chains):
        doubts.append(f"The budget ran out before the posterior was found. {WHAT_TO_TRY}")
    explored = bridge.target.to_natural(settled.positions)[0]
    return Location(search.pilot, explored, tuple(each.schedule for each in chains), tuple(doubts))


def explore_from_prior(job: Job, count: int) -> list[Exploration]:
    """Run that many crude chains, on a part of the budget that remains."""
    task = partial(explore, job.target, job.left / (settings.CHAIN_SPEND * count))
    return job.run_tasks(task, count, "Exploring")


@np.errstate(all="ignore")
def explore(
    target: Target, budget: float, seed: np.random.SeedSequence, islands: int = 1
) -> Exploration:
    """Temper one crude chain from the prior, whole or as islands that each settle in a mode."""
    rng, bridge = np.random.default_rng(seed), Bridge(target, None)
    size, pace = islands * settings.ISLAND_SIZE, settings.ISLAND_PACE
    if islands == 1:
        size, pace = chain_size(target), settings.CHAIN_PACE
    state, stages = temper(bridge, draw_possible(bridge, size, rng), pace, budget, rng, islands)
    finished = bridge.evaluations <= budget or stages[-1].ess > settings.FINISHED_ESS
    state, _ = mix(state, rng)
    natural, _ = state.bridge.target.to_natural(state.particles.positions)
    return Exploration(natural, schedule(stages), bridge.evaluations, finished)


def _recentre_on(job: Job, natural: NDArray) -> tuple[Bridge, Particles]:
    """A bridge whose coordinates suit these posterior draws, and the draws in them."""
    bridge = recentre(job.bridge, natural, 1.0, job.rng)
    draws = bridge.evaluate(bridge.target.from_natural(natural), 1.0).without_impossible()
    if len(draws) < settings.FEWEST_DRAWS:
        raise LupiError(NOTHING_FINITE)
    return bridge, draws


def _converged_islands(bridge: Bridge, natural: NDArray, draws: Particles) -> list[Particles]:
    """The islands that reached a density like that of the chains' draws."""
    floor, size = np.quantile(draws.log_density(1.0), 0.02), settings.ISLAND_SIZE
    particles = bridge.evaluate(bridge.target.from_natural(natural), 1.0)
    islands = [particles[at : at + size] for at in range(0, len(particles), size)]
    return [x.without_impossible() for x in islands if np.median(x.log_density(1.0)) > floor]


def _singleton_mass(pilot: Pilot, searches: list[NDArray]) -> float:
    """The mass that exactly one search reached: Good and Turing's estimate of what none did."""
    reference = pilot.bridge.reference
    parts = [reference.by_component(each) for each in searches if len(each)]
    # Overlapping components share a draw, so that only a separate mode can be a singleton.
    sightings = np.sum([(each > each.max(axis=0) - 3).any(axis=1) for each in parts], axis=0)
    owner = np.nan_to_num(reference.by_component(pilot.particles.positions)).argmax(axis=0)
    mass = np.bincount(owner, normalise(pilot.particles.log_ratio), minlength=len(sightings))
    return float(mass[sightings == 1].sum())


def _fit_and_climb(job: Job, bridge: Bridge, settled: Particles, draws: Particles) -> _Search:
    """Fit a reference to the ``settled`` particles, and complete it by climbing."""
    reference = fit_reference(bridge.target.space, settled, job.rng)
    bridge.count_factorisations(settings.FIT_FACTORISATIONS * reference.size)
    log_z = float(np.median(draws.log_density(1.0) - reference.log_density(draws.positions)))
    first = _search_and_refine(job, bridge.starting_at(reference), log_z, settled.positions)
    pilot = first.pilot
    if not (0 < pilot.ess < settings.POOR_ESS and is_smooth(bridge.target)):
        return first
    # One blob over many modes overstates the mass that it covers, so that no peak looks missed.
    log_z = float(log_sum_exp(pilot.particles.log_ratio) - np.log(len(pilot.particles)))
    second = _search_and_refine(job, pilot.bridge, log_z, settled.positions)
    return max(first, second, key=lambda each: each.pilot.ess)


def _search_and_refine(
    job: Job, bridge: Bridge[StudentMixture], log_z: float, known: NDArray
) -> _Search:
    """Add the modes that climbing finds to a reference that covers exp(log_z), and refine it."""
    target, new = bridge.target, 0.0
    found = [np.empty((0, target.space.dim))]
    for earlier in range(settings.MOST_SEARCHES if is_smooth(target) else 0):
        least = 4 * bridge.reference.size if earlier else 0
        finalists = max(int(settings.FINALISTS.at(target.cost)), least)
        peaks = modes.search(job, target, finalists)
        bridge, covered = modes.cover(bridge, log_z, peaks, job.rng)
        new = -np.expm1(log_z - covered)  # The share of the mass that this search added.
        log_z = covered
        found.append(peaks.positions)
        too_many = bridge.reference.size > settings.MOST_COMPONENTS
        if new < settings.UNSEEN_MASS / 8 or too_many or not job.left:
            break
    bridge = cover_levels(bridge, log_z, known)
    pilot = refine(bridge, known, job.left / settings.PILOT_SPEND, job.rng)
    return _Search(pilot, np.concatenate(found), modes.is_unsure(job) or new > settings.UNSEEN_MASS)


def locate_by_subsamples(job: Job) -> Location | None:
    """None if there are too few rows to gain by it, or the modes do not describe the posterior."""
    target, space = job.target, job.target.space
    share = max(settings.SUBSAMPLE, settings.ROWS_PER_COLUMN * space.dim) / max(space.rows, 1)
    if share > settings.LARGEST_SUBSAMPLE or not is_smooth(target):
        return None
    if target.subsampled(share, job.rng).cost > 2 * settings.LARGEST_SUBSAMPLE * target.cost:
        return None
    peaks, scouts, count = list[Peak](), list[_Scouting](), job.chains
    for _ in range(settings.MOST_SEARCHES):
        task = partial(_scout, target, share, job.left / (settings.CHAIN_SPEND * count * share))
        latest = job.run_tasks(task, count, "Exploring a subsample")
        scouts += latest
        earlier = list(peaks)
        seen = [_carry(job, each, share, peaks) for each in latest]
        if not peaks or job.left < job.budget / 2:
            return None
        log_z = float(log_sum_exp(np.array([each.log_mass for each in peaks])))
        peaks = [x for x in peaks if x.log_mass > log_z + np.log(settings.NEGLIGIBLE_MODE)]
        # Where a peak was found only once, the next search may well find another.
        if all(sum(each in own for own in (earlier, *seen)) > 1 for each in peaks):
            break
    else:
        return None
    bridge = job.bridge.starting_at(mixture_of(space, peaks))
    given = np.empty((0, space.dim)) if job.trace is None else job.trace
    search = _search_and_refine(job, bridge, log_z, given)
    pilot = search.pilot
    if search.incomplete or pilot.ess < settings.USABLE_ESS:
        return None
    explored = pilot.particles.positions[resample(pilot.particles.log_ratio, 64, job.rng)]
    if pilot.ess < settings.GAUSSIAN_ESS:
        location = locate_near(job, _wander(job, pilot))
        pilot, explored = location.pilot, location.explored
    return Location(
        pilot, np.concatenate([explored, given]), tuple(each.schedule for each in scouts)
    )


def _wander(job: Job, pilot: Pilot) -> NDArray:
    """Draws of Markov chains. A parameter that few rows inform has tails that its peak hides."""
    starts = pilot.particles[resample(pilot.particles.log_ratio, settings.WANDERERS, job.rng)]
    chains = run_chains(initial_state(pilot.bridge, starts, 1.0), job.rng)
    rounds = settings.WANDERING_ROUNDS
    kept = [state.particles.positions for state in islice(chains, rounds // 3, rounds)]
    # Each chain's draws are neighbours, as copies of a particle are.
    return np.concatenate(np.stack(kept, axis=1))


@np.errstate(all="ignore")
def _scout(target: Target, share: float, budget: float, seed: np.random.SeedSequence) -> _Scouting:
    """The general route's searches, on a subsample of its own."""
    for_rows, for_chain, for_climbs = seed.spawn(3)
    few = target.subsampled(share, np.random.default_rng(for_rows))
    chain, bridge = explore(few, budget, for_chain), Bridge(few, None)
    found = [
        modes.climb(few, int(settings.FINALISTS.at(few.cost)), for_climbs, starts)
        for starts in (chain.positions[::4], None)
    ]
    positions = modes.distinct(bridge.height, np.concatenate([each.positions for each in found]))
    spent = chain.evaluations + bridge.evaluations + sum(each.evaluations for each in found)
    return _Scouting(positions, chain.positions.std(axis=0), chain.schedule, int(share * spent))


def _carry(job: Job, scouting: _Scouting, share: float, peaks: list[Peak]) -> list[Peak]:
    """The whole data's peaks above a subsample's. New ones are added to ``peaks``."""
    surface, dim, reached = PosteriorSurface(job.bridge), len(scouting.spread), []
    heights = surface.heights(scouting.positions) if len(scouting.positions) else np.empty(0)
    # A subsample's mode is lower on the whole data, by about χ² / (2 share).
    margin = (dim + 6 * np.sqrt(dim) + 12) / share
    width = scouting.spread.clip(min=1e-100) * np.sqrt(share)
    for at in np.argsort(-heights):
        if heights[at] < max((x.height for x in peaks), default=-np.inf) - margin:
            break
        if job.left < job.budget / 2:
            break
        peak = find_peak(surface, scouting.positions[at], width, peaks)
        if peak is None:
            continue
        reached.append(peak)
        if peak not in peaks:
            peaks.append(peak)
    return reached
