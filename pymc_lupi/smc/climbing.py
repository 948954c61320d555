"""Locate a costly posterior by climbing to its peaks, without tempering from the prior.

Tempering takes tens of thousands of gradients, whatever they cost. A posterior with a smooth peak
needs a few hundred to find it, and importance weights then show whether a reference there fits.
Only the climbs can see another mode, so they go on until each peak has been found several times.
"""

import numpy as np

from pymc_lupi.smc import modes, settings
from pymc_lupi.smc.adapting import adapt
from pymc_lupi.smc.job import Job
from pymc_lupi.smc.locating import MANY_MODES, Location
from pymc_lupi.smc.newton import (
    Peak,
    PosteriorSurface,
    find_peak,
    has_rising_tail,
    heavy_peaks,
    slabs,
)
from pymc_lupi.smc.planning import Pilot, refine
from pymc_lupi.smc.target import is_smooth

_RISING = (
    "The posterior does not die out far from its peak, so the evidence may be too low, or "
    "infinite. Narrow any very wide prior, and keep each scale away from 0."
)


def locate_by_climbing(job: Job) -> Location | None:
    """None if exploring is cheap, or if the peaks leave a doubt that exploring could settle."""
    target, space = job.target, job.target.space
    if not (job.is_costly and is_smooth(target) and space.dim <= settings.MOST_DENSE_COLUMNS):
        return None
    peaks, complete = _peaks(job)
    if not peaks:
        return None
    wide = slabs(job.bridge.height, peaks[0])
    doubts = [] if complete and wide is not None else [MANY_MODES]
    peaks += wide or []
    if has_rising_tail(job.bridge.height, peaks[0]):
        doubts.append(_RISING)
    if (doubts or len(peaks) > 1) and job.can_explore:
        return None
    adapted = adapt(job, peaks, job.bridge.height, job.trace)
    bridge = job.bridge.starting_at(adapted.reference)
    if adapted.ess >= settings.USABLE_ESS or (adapted.ess and doubts):
        pilot = Pilot(bridge, bridge.evaluate(adapted.draws[:1]), adapted.ess)
    elif adapted.ess and not job.can_explore:
        pilot = refine(bridge, adapted.draws, job.left / settings.PILOT_SPEND, job.rng)
    else:
        return None
    known = adapted.draws[::8] if job.trace is None else job.trace
    return Location(pilot, known, doubts=tuple(doubts))


def _peaks(job: Job) -> tuple[list[Peak], bool]:
    """The peaks that matter, heaviest first, and whether each was found often enough."""
    surface, visits, peaks = PosteriorSurface(job.bridge), list[Peak](), list[Peak]()
    given = [job.target.initial] if job.trace is None else list(job.rng.choice(job.trace, 4))
    for _ in range(settings.MOST_SEARCHES):
        ends = modes.search(job, job.target, int(settings.FINALISTS.at(job.target.cost)))
        failures = 0
        for start in [*ends.positions[:1], *given, *ends.positions[1:]]:
            known = list(dict.fromkeys(visits))
            if failures > 2 or (known and job.left < job.budget / 2):
                break
            peak = find_peak(surface, start, np.fmin(ends.scale, 1) / 10, known)
            failures += peak is None
            visits += [peak] if peak else []
        peaks, given = heavy_peaks(visits), []
        counts = [visits.count(each) for each in peaks]
        # Climbs that end on no peak have run into a funnel or a wall, which may hold mass.
        highest = max((each.height for each in visits), default=-np.inf)
        if failures > 2 or not peaks or np.any(ends.heights > highest + 1) or modes.is_unsure(job):
            break
        if min(counts) >= settings.FEWEST_VISITS and sum(counts) >= 2 * settings.FEWEST_VISITS:
            return peaks, True
        if job.left < job.budget * 2 / 3 or (len(peaks) > 1 and job.can_explore):
            break
    return peaks, False
