"""With many rows, search on a few of them, and carry each mode to the whole data."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.results.evidence import TemperingPath
from pymc_lupi.smc import modes
from pymc_lupi.smc.bridge import Bridge
from pymc_lupi.smc.importance import log_sum_exp, resample
from pymc_lupi.smc.job import Job
from pymc_lupi.smc.locating import Located, explore, locate_near, search_and_refine
from pymc_lupi.smc.modes import Climber, Peak, distinct, find_peak, mixture_of
from pymc_lupi.smc.moves import initial_state, mix
from pymc_lupi.smc.planning import Pilot
from pymc_lupi.smc.settings import SETTINGS
from pymc_lupi.smc.target import Target, is_smooth

_FINENESS = 0.1


@dataclass(frozen=True)
class _Scouting:
    """The modes of one subsample."""

    positions: NDArray
    spread: NDArray
    schedule: TemperingPath
    evaluations: int
    """In evaluations of the whole data."""


@dataclass(frozen=True)
class _Joint:
    """A ``newton.Surface``."""

    bridge: Bridge

    def heights(self, points: NDArray) -> NDArray:
        return self.bridge.evaluate(points).log_density(1.0)

    def derivatives(self, point: NDArray, nudge: NDArray) -> tuple[float, NDArray, NDArray]:
        moves = np.vstack([np.diag(nudge), -np.diag(nudge), 0 * nudge])
        around = self.bridge.evaluate(point + moves, 1.0)
        slopes = np.where(around.possible[:, None], around.gradient * nudge, np.nan)
        above, below = np.split(slopes[:-1], 2)
        return (
            float(around.log_density(1.0)[-1]),
            slopes[-1],
            (below - above + (below - above).T) / 4,
        )


def locate_by_subsamples(job: Job, climber: Climber, trace: NDArray | None) -> Located | None:
    """None if there are too few rows to gain by it, or the modes do not describe the posterior."""
    target, space = job.bridge.target, job.bridge.target.space
    share = max(SETTINGS.subsample, SETTINGS.rows_per_column * space.dim) / max(space.rows, 1)
    if share > SETTINGS.largest_subsample or not is_smooth(target):
        return None
    if target.subsampled(share, job.rng).cost > 2 * SETTINGS.largest_subsample * target.cost:
        return None
    peaks, scouts, count = list[Peak](), list[_Scouting](), max(job.effort.chains, 2)
    for _ in range(SETTINGS.most_searches):
        task = partial(_scout, target, share, job.left / (SETTINGS.chain_spend * count * share))
        scouts += (latest := job.run_tasks(task, count, "Exploring a subsample"))
        earlier = list(peaks)
        seen = [_carry(job, each, share, peaks) for each in latest]
        if not peaks or job.left < job.budget / 2:
            return None
        log_z = float(log_sum_exp(np.array([each.log_mass for each in peaks])))
        peaks = [x for x in peaks if x.log_mass > log_z + np.log(SETTINGS.negligible_mode)]
        # Where a peak was found only once, the next search may well find another.
        if all(sum(each in own for own in (earlier, *seen)) > 1 for each in peaks):
            break
    else:
        return None
    bridge = job.bridge.starting_at(mixture_of(space, peaks))
    search = search_and_refine(
        job, climber, bridge, log_z, np.empty((0, space.dim)) if trace is None else trace
    )
    if search.incomplete or (pilot := search.pilot).ess < SETTINGS.usable_ess:
        return None
    explored = pilot.particles.positions[resample(pilot.particles.log_ratio, 64, job.rng)]
    if pilot.ess < SETTINGS.gaussian_ess:
        located = locate_near(job, _wander(job, pilot))
        pilot, explored = located.pilot, located.explored
    explored = explored if trace is None else np.concatenate([explored, trace])
    return Located(pilot, explored, tuple(each.schedule for each in scouts), subsampled=True)


def _wander(job: Job, pilot: Pilot) -> NDArray:
    """Draws of Markov chains. A parameter that few rows inform has tails that its peak hides."""
    starts = pilot.particles[resample(pilot.particles.log_ratio, SETTINGS.wanderers, job.rng)]
    state, kept = initial_state(pilot.bridge, starts, 1.0), []
    for _ in range(SETTINGS.wandering_rounds):
        state, _ = mix(state, job.rng)
        kept.append(state.particles.positions)
    # Each chain's draws are neighbours, as copies of a particle are.
    return np.concatenate(np.stack(kept[len(kept) // 3 :], axis=1))


@np.errstate(all="ignore")
def _scout(target: Target, share: float, budget: float, seed: np.random.SeedSequence) -> _Scouting:
    """The general route's searches, on a subsample of its own."""
    for_rows, for_chain, for_climbs = seed.spawn(3)
    few = target.subsampled(share, np.random.default_rng(for_rows))
    chain, bridge = explore(few, budget, for_chain), Bridge(few, None)
    found = [
        modes.climb(few, int(SETTINGS.finalists.at(few.cost)), for_climbs, starts)
        for starts in (chain.positions[::4], None)
    ]
    positions = distinct(bridge, np.concatenate([each.positions for each in found]))
    spent = chain.evaluations + bridge.evaluations + sum(each.evaluations for each in found)
    return _Scouting(positions, chain.positions.std(axis=0), chain.schedule, int(share * spent))


def _carry(job: Job, scouting: _Scouting, share: float, peaks: list[Peak]) -> list[Peak]:
    """The whole data's peaks above a subsample's. New ones are added to ``peaks``."""
    surface, dim, reached = _Joint(job.bridge), len(scouting.spread), []
    heights = surface.heights(scouting.positions) if len(scouting.positions) else np.empty(0)
    # A subsample's mode is lower on the whole data, by about χ² / (2 share).
    margin = (dim + 6 * np.sqrt(dim) + 12) / share
    width = scouting.spread.clip(min=1e-100) * np.sqrt(share)
    for at in np.argsort(-heights):
        if heights[at] < max((x.height for x in peaks), default=-np.inf) - margin:
            break
        if job.left < job.budget / 2:
            break
        if peak := find_peak(surface, scouting.positions[at], width, peaks, _FINENESS):
            reached.append(peak)
            peaks += [] if peak in peaks else [peak]
    return reached
