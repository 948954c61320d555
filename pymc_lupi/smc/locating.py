"""Find all of the posterior, and fit a reference to it."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.errors import LupiError
from pymc_lupi.results.evidence import TemperingPath
from pymc_lupi.smc import modes
from pymc_lupi.smc.bridge import Bridge, Particles, recentre
from pymc_lupi.smc.importance import log_sum_exp, normalise
from pymc_lupi.smc.job import Job
from pymc_lupi.smc.measuring import NOTHING_FINITE, WHAT_TO_TRY
from pymc_lupi.smc.modes import Climber
from pymc_lupi.smc.moves import mix
from pymc_lupi.smc.planning import Pilot, refine
from pymc_lupi.smc.reference import Reference
from pymc_lupi.smc.reference_fit import fit_reference
from pymc_lupi.smc.settings import SETTINGS
from pymc_lupi.smc.target import Target, is_smooth
from pymc_lupi.smc.tempering import draw_possible, schedule, temper

_MANY_MODES = (
    "The posterior has more modes than the search could count, so the evidence may be too low. "
    "Break the model's symmetry, for example with an ordered transform, or raise chains=."
)


@dataclass(frozen=True)
class Located:
    """The best reference's pilot, and the natural positions and the runs that led to it."""

    pilot: Pilot
    explored: NDArray
    schedules: tuple[TemperingPath, ...] = ()
    doubts: tuple[str, ...] = ()
    subsampled: bool = False


@dataclass(frozen=True)
class Exploration:
    """One chain's equally weighted draws, as natural positions."""

    positions: NDArray
    schedule: TemperingPath
    evaluations: int
    finished: bool  # False if the budget ran out on the way.


@dataclass(frozen=True)
class Search:
    """A reference's pilot, and where the climbs ended that completed it."""

    pilot: Pilot
    peaks: NDArray
    incomplete: bool  # The last climbs still found new mass.


def locate_near(
    job: Job, natural: NDArray, scouts: int | None = None, refits: int = SETTINGS.most_refits
) -> Located:
    """Start from draws of this posterior or a nearby one, and do not explore."""
    bridge, draws = _recentre_on(job, natural)
    bridge = bridge.starting_at(fit_reference(bridge.target.space, draws, job.rng))
    budget = job.left / SETTINGS.pilot_spend
    pilot = refine(bridge, draws.positions, budget, job.rng, scouts, refits)
    return Located(pilot, bridge.target.to_natural(draws.positions)[0])


def locate(job: Job, climber: Climber, trace: NDArray | None) -> Located:
    """Explore from the prior, with more chains for as long as they find different modes."""
    target, unseen = job.bridge.target, SETTINGS.unseen_mass
    given = [] if trace is None else [target.space.spread_counts(trace, job.rng)]
    chains, islands, count = [], [], max(job.effort.chains, 2)
    while True:
        task = partial(explore, target, job.left / (SETTINGS.chain_spend * count))
        job.foresee(count * _chain_size(target) * (200 + 4 * target.space.dim))
        chains += job.run_tasks(task, count, "Exploring")
        groups = [each.positions for each in chains] + given
        bridge, draws = _recentre_on(job, np.concatenate(groups))
        if not is_smooth(target) and job.left > job.budget / 3:
            task = partial(explore, target, job.left / (2 * count), islands=SETTINGS.islands)
            for each in job.run_tasks(task, count // 2, "Looking for modes"):
                islands += _converged_islands(bridge, each.positions, draws)
        settled = Particles.concatenate([draws, *islands])
        search = _fit_and_climb(job, climber, bridge, settled, draws)
        visits = [*map(bridge.target.from_natural, groups), *(x.positions for x in islands)]
        # The climbs go on until they find nothing new, so their peaks count as seen twice.
        once, count = _singleton_mass(search.pilot, visits + 2 * [search.peaks]), len(chains)
        if once < unseen or count >= SETTINGS.most_chains or job.left < 0.6 * job.budget:
            break
    doubts = [_MANY_MODES] if search.incomplete or once > 2 * unseen else []
    if not all(each.finished for each in chains):
        doubts.append(f"The budget ran out before the posterior was found. {WHAT_TO_TRY}")
    explored = bridge.target.to_natural(settled.positions)[0]
    return Located(search.pilot, explored, tuple(each.schedule for each in chains), tuple(doubts))


@np.errstate(all="ignore")
def explore(
    target: Target, budget: float, seed: np.random.SeedSequence, islands: int = 1
) -> Exploration:
    """Temper one crude chain from the prior, whole or as islands that each settle in a mode."""
    rng, bridge = np.random.default_rng(seed), Bridge(target, None)
    size, pace = islands * SETTINGS.island_size, SETTINGS.island_pace
    if islands == 1:
        size, pace = _chain_size(target), SETTINGS.chain_pace
    state, stages = temper(bridge, draw_possible(bridge, size, rng), pace, budget, rng, islands)
    finished = bridge.evaluations <= budget or stages[-1].ess > 0.2
    state, _ = mix(replace(state, beta=1.0), rng)
    natural, _ = state.bridge.target.to_natural(state.particles.positions)
    return Exploration(natural, schedule(stages), bridge.evaluations, finished)


def _chain_size(target: Target) -> int:
    """Moves without a gradient need more particles."""
    wanted = SETTINGS.chain.at(target.cost) * (1 if is_smooth(target) else 2)
    return int(max(wanted, min(2 * target.space.dim, 512)))


def _recentre_on(job: Job, natural: NDArray) -> tuple[Bridge, Particles]:
    """A bridge whose coordinates suit these posterior draws, and the draws in them."""
    bridge = recentre(job.bridge, natural, 1.0, job.rng)
    draws = bridge.evaluate(bridge.target.from_natural(natural), 1.0).without_impossible()
    if len(draws) < SETTINGS.fewest_draws:
        raise LupiError(NOTHING_FINITE)
    return bridge, draws


def _converged_islands(bridge: Bridge, natural: NDArray, draws: Particles) -> list[Particles]:
    """The islands that reached a density like that of the chains' draws."""
    floor, size = np.quantile(draws.log_density(1.0), 0.02), SETTINGS.island_size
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


def _fit_and_climb(
    job: Job, climber: Climber, bridge: Bridge, settled: Particles, draws: Particles
) -> Search:
    reference = fit_reference(bridge.target.space, settled, job.rng)
    bridge.count_factorisations(SETTINGS.fit_factorisations * len(reference.components))
    log_z = float(np.median(draws.log_density(1.0) - reference.log_density(draws.positions)))
    first = search_and_refine(job, climber, bridge.starting_at(reference), log_z, settled.positions)
    if not (0 < (pilot := first.pilot).ess < SETTINGS.poor_ess and is_smooth(bridge.target)):
        return first
    # One blob over many modes overstates the mass that it covers, so that no peak looks missed.
    log_z = float(log_sum_exp(pilot.particles.log_ratio) - np.log(len(pilot.particles)))
    second = search_and_refine(job, climber, pilot.bridge, log_z, settled.positions)
    return max(first, second, key=lambda each: each.pilot.ess)


def search_and_refine(
    job: Job, climber: Climber, bridge: Bridge[Reference], log_z: float, known: NDArray
) -> Search:
    """Add the modes that climbing finds to a reference that covers exp(log_z), and refine it."""
    target, found, new = bridge.target, [np.empty((0, bridge.target.space.dim))], 0.0
    for search in range(SETTINGS.most_searches if is_smooth(target) else 0):
        least = 4 * len(bridge.reference.components) if search else 0
        finalists = max(int(SETTINGS.finalists.at(target.cost)), least)
        peaks = climber.find(target, finalists)
        bridge, covered = modes.cover(bridge, log_z, peaks, job.rng)
        log_z, new = covered, -np.expm1(log_z - covered)
        found.append(peaks.positions)
        too_many = len(bridge.reference.components) > SETTINGS.most_components
        if new < SETTINGS.unseen_mass / 8 or too_many or not job.left:
            break
    pilot = refine(bridge, known, job.left / SETTINGS.pilot_spend, job.rng)
    return Search(pilot, np.concatenate(found), climber.unsure or new > SETTINGS.unseen_mass)
