"""Find all of the posterior, and fit a reference to it."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.records.fit import Schedule
from pymc_lupi.sampler import modes
from pymc_lupi.sampler.coverage import lone_share
from pymc_lupi.sampler.exploration import ISLAND, explore
from pymc_lupi.sampler.job import Job
from pymc_lupi.sampler.paths import Particles
from pymc_lupi.sampler.planning import Pilot, refine
from pymc_lupi.sampler.pooling import WHAT_TO_TRY
from pymc_lupi.sampler.reference import Reference
from pymc_lupi.sampler.reference_fit import fit_reference
from pymc_lupi.sampler.weights import log_sum_exp

ISLANDS = 32
FINALISTS = 48
MOST_SEARCHES = 6
MOST_COMPONENTS = 256
MOST_CHAINS = 16
POOR_ESS = 0.02
UNSEEN = 0.04
"""A share of the posterior that only one search found, above which more may be hiding."""

_MANY_MODES = (
    "The posterior has more modes than the search could count, so the evidence may be too low. "
    "Break the model's symmetry, for example with an ordered transform, or raise chains=."
)


@dataclass(frozen=True)
class Located:
    """The best reference, and the draws and runs that led to it."""

    pilot: Pilot
    explored: NDArray
    """Natural positions."""
    schedules: tuple[Schedule, ...] = ()
    doubts: tuple[str, ...] = ()


def locate_near(job: Job, natural: NDArray) -> Located:
    """Start from draws of this posterior or a nearby one, and do not explore."""
    draws = job.adopt(natural)
    reference = fit_reference(job.path.target.space, draws, job.rng)
    pilot = refine(job.path, reference, draws.positions, job.left / 3, job.rng)
    return Located(pilot, job.path.target.to_natural(draws.positions)[0])


def locate(job: Job, trace: NDArray | None) -> Located:
    """Explore from the prior, with more chains for as long as they find different modes."""
    natural, space = job.path.target, job.path.target.space
    given = [] if trace is None else [space.spread_counts(trace, job.rng)]
    chains, islands, count = [], [], max(job.effort.chains, 2)
    while True:
        task = partial(explore, natural, job.left / (3 * count))
        chains += job.run_tasks(task, count, "Exploring")
        groups = [each.positions for each in chains] + given
        draws = job.adopt(np.concatenate(groups))
        if not modes.can_climb(natural) and job.left > job.budget / 3:
            task = partial(explore, natural, job.left / (2 * count), islands=ISLANDS)
            for each in job.run_tasks(task, count // 2, "Looking for modes"):
                islands += _thriving(job, each.positions, draws)
        settled = Particles.concatenate([draws, *islands])
        pilot, peaks, hiding = _fit_and_climb(job, settled, draws)
        searches = [*map(job.path.target.from_natural, groups), *(x.positions for x in islands)]
        # The climbs go on until they find nothing new, so what they reach is not lone.
        lone, count = lone_share(pilot, [*searches, peaks, peaks]), len(chains)
        if lone < UNSEEN or count >= MOST_CHAINS or job.left < 0.6 * job.budget:
            break
    doubts = [_MANY_MODES] if hiding or lone > 2 * UNSEEN else []
    if not all(each.finished for each in chains):
        doubts.append(f"The budget ran out before the posterior was found. {WHAT_TO_TRY}")
    explored = job.path.target.to_natural(settled.positions)[0]
    return Located(pilot, explored, tuple(each.schedule for each in chains), tuple(doubts))


def _thriving(job: Job, natural: NDArray, draws: Particles) -> list[Particles]:
    """The islands that reached a density like that of the chains' draws."""
    floor = np.quantile(draws.log_density(1.0), 0.02)
    particles = job.evaluate(natural)
    islands = [particles[at : at + ISLAND] for at in range(0, len(particles), ISLAND)]
    return [
        each[np.isfinite(each.rise)] for each in islands if np.median(each.log_density(1.0)) > floor
    ]


def _fit_and_climb(job: Job, settled: Particles, draws: Particles) -> tuple[Pilot, NDArray, bool]:
    """The best reference's pilot, the peaks that climbing found, and whether more may hide."""

    def attempt(reference: Reference, log_z: float) -> tuple[Pilot, NDArray, bool]:
        reference, peaks, hiding = _climb(job, reference, log_z)
        return refine(job.path, reference, settled.positions, job.left / 3, job.rng), peaks, hiding

    reference = fit_reference(job.path.target.space, settled, job.rng)
    log_weights = draws.log_density(1.0) - reference.log_density(draws.positions)
    first = attempt(reference, float(np.median(log_weights)))
    pilot = first[0]
    if not (0 < pilot.ess < POOR_ESS and modes.can_climb(job.path.target)):
        return first
    # One blob over many modes overstates the mass that it covers, so that no peak looks missed.
    log_z = float(log_sum_exp(pilot.particles.rise) - np.log(len(pilot.particles)))
    return max(first, attempt(pilot.reference, log_z), key=lambda each: each[0].ess)


def _climb(job: Job, reference: Reference, log_z: float) -> tuple[Reference, NDArray, bool]:
    """Add the modes that climbing finds to a reference that covers a mass of exp(log_z)."""
    target = job.path.target
    found = [np.empty((0, target.space.dim))]
    if not modes.can_climb(target):
        return reference, found[0], False
    for search in range(MOST_SEARCHES):
        finalists = max(FINALISTS, 4 * len(reference.components) if search else 0)
        (peaks,) = job.run_tasks(partial(modes.climb, target, finalists), 1, "Looking for modes")
        reference, log_z, new = modes.cover(job.path, reference, log_z, peaks)
        found.append(peaks.positions)
        if new < UNSEEN / 8 or len(reference.components) > MOST_COMPONENTS or not job.left:
            break
    return reference, np.concatenate(found), new > UNSEEN
