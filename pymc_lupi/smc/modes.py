"""Look for modes that tempering passed by, by climbing from many prior draws.

Tempering loses a narrow mode without a sign, and more particles do not help. Climbing finds it
if one start lands in its basin. Nothing can promise that. A peak at which the reference is too low
gets a component of its own, from Laplace's approximation.

Where nearly every climb ends on a peak of its own, as with an unknown frequency, there are more
basins than starts. In such a rugged landscape, the highest peak so far means little until it has
been found many times.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.smc import settings
from pymc_lupi.smc.bridge import Bridge
from pymc_lupi.smc.job import Job, Peaks
from pymc_lupi.smc.newton import Frames, mixture_of, peak_near, star
from pymc_lupi.smc.reference import StudentMixture, winsorise
from pymc_lupi.smc.target import Target, around_initial


def search(job: Job, target: Target, finalists: int) -> Peaks:
    """The ends of the best climbs, in the target's coordinates.

    The search of a rugged landscape is long, so a job makes it only once.
    """
    bridge = replace(job.bridge, target=target)
    if job.rugged is None:
        task = partial(climb, target, finalists, budget=job.left / settings.CLIMB_SPEND)
        (peaks,) = job.run_tasks(task, 1, "Looking for modes")
        job.climbs += peaks.starts
        polished = _if_rugged(job, bridge, peaks)
        if polished is None:
            return peaks
        peaks = _until_repeated(job, target, replace(polished, evaluations=peaks.evaluations))
        job.rugged = replace(peaks, positions=target.to_natural(peaks.positions)[0])
    ends = target.from_natural(job.rugged.positions)
    return replace(job.rugged, positions=ends, heights=bridge.height(ends))


def is_unsure(job: Job) -> bool:
    """Whether the job's searches may well have missed a higher peak."""
    return job.rugged is not None and _sightings(job.rugged) < settings.FEWEST_SIGHTINGS


def cover(
    bridge: Bridge[StudentMixture],
    log_z: float,
    peaks: Peaks,
    rng: np.random.Generator,
    margin: float = settings.MISSED_PEAK,
) -> tuple[Bridge, float]:
    """Add a component at each peak that the reference misses, and its mass to ``log_z``.

    A peak is missed if the reference is over ``margin`` nats too low there.
    """
    reference = bridge.reference
    for position, height in zip(peaks.positions, peaks.heights, strict=True):
        if height - reference.log_density(position[None])[0] < log_z + margin:
            continue
        peak = peak_near(bridge, position, peaks.scale)
        negligible = log_z + np.log(settings.NEGLIGIBLE_MODE)
        if peak is None or peak.log_mass <= negligible:
            continue
        # Hard constraints may cut off most of the Gaussian.
        log_mass = peak.log_mass + np.log(bridge.evaluate(peak.draw(32, rng)).possible.mean())
        if log_mass > negligible:
            added = mixture_of(reference.space, [peak], settings.NEW_PEAK_DF)
            reference, log_z = with_mode(reference, log_z, added, log_mass)
    return bridge.starting_at(reference), log_z


def with_mode(
    reference: StudentMixture, log_z: float, mode: StudentMixture, log_mass: float
) -> tuple[StudentMixture, float]:
    """The reference with a mode that it missed, and the log of the mass that the two cover."""
    log_z = float(np.logaddexp(log_z, log_mass))
    # Laplace's mass is a guess, so neither side may starve the other.
    share = float(np.clip(np.exp(log_mass - log_z), *settings.NEW_PEAK_SHARES))
    return reference.blend(mode, share), log_z


@np.errstate(all="ignore")
def climb(
    target: Target,
    finalists: int,
    seed: np.random.SeedSequence,
    starts: NDArray | None = None,
    scale: NDArray | None = None,
    budget: float = np.inf,
) -> Peaks:
    """L-BFGS on all starts at once, keeping the best quarter every other step.

    By default the starts are prior draws, and each column is scaled by their spread. If the prior
    is vague, some points around the initial one join them.
    """
    rng, bridge = np.random.default_rng(seed), Bridge(target, None)
    cost = target.cost + 10 * target.space.dim
    count = int(min(settings.CLIMBS.at(cost), settings.COSTLY_CLIMBS.at(cost), budget / 4))
    if starts is None:
        starts = target.draw(max(count, 2 * finalists), rng)
        if not np.all(winsorise(starts).std(axis=0) < settings.VAGUE_SPREAD):
            starts = np.vstack([starts, around_initial(target, finalists // 3, rng)])
        starts = target.from_natural(starts)
    here = bridge.evaluate(starts[np.isfinite(starts).all(axis=1)], 1.0).without_impossible()
    if len(here) < 2:
        return Peaks(here.positions, here.log_density(1.0), np.ones(0), bridge.evaluations, 0)
    if scale is None:
        scale = winsorise(here.positions).std(axis=0).clip(min=1e-140)
    # The first step is short: it only measures the curvature, and must not leave a small basin.
    gamma = 0.01 / np.linalg.norm(here.gradient * scale, axis=1).clip(min=1e-300)
    stride = np.ones(len(here))
    history: list[tuple[NDArray, ...]] = []
    for step in range(settings.CLIMB_STEPS):
        slope = here.gradient * scale
        move = stride[:, None] * _direction(slope, history, gamma)
        move *= np.minimum(1, 3 * np.sqrt(len(scale)) / np.linalg.norm(move, axis=1))[:, None]
        there = bridge.evaluate(here.positions + np.nan_to_num(move) * scale, 1.0)
        change = slope - there.gradient * scale
        curvature = np.vecdot(move, change)
        gain = there.log_density(1.0) - here.log_density(1.0)
        concave = (gain > 0) & (curvature > 0)
        inverse = np.where(concave, 1 / curvature, 0.0)
        growth = np.where(gain > 0, 8, 1)
        history = [*history[1 - settings.LBFGS_MEMORY :], (move, change, inverse)]
        gamma = np.where(concave, curvature / np.vecdot(change, change), gamma * growth)
        stride = np.where(gain > 0, np.minimum(1, 4 * stride), stride / 5)
        here = here.where(gain > 0, there)
        if step % 2 and len(here) > finalists:
            kept = np.argsort(-here.log_density(1.0))[: max(finalists, len(here) // 4)]
            here, gamma, stride = here[kept], gamma[kept], stride[kept]
            history = [tuple(each[kept] for each in entry) for entry in history]
        elif step > 5 and (np.mean(np.abs(gain) < 1e-2) > 0.9 or bridge.evaluations > budget):
            break
    best = here[np.argsort(-here.log_density(1.0))[:finalists]]
    return Peaks(best.positions, best.log_density(1.0), scale, bridge.evaluations, len(starts))


def _direction(slope: NDArray, history: list[tuple[NDArray, ...]], gamma: NDArray) -> NDArray:
    """The two-loop recursion of L-BFGS, for ascent."""
    direction, alphas = slope, []
    for move, change, inverse in reversed(history):
        alphas.append(inverse * np.vecdot(move, direction))
        direction = direction - alphas[-1][:, None] * change
    direction = gamma[:, None] * direction
    for (move, change, inverse), alpha in zip(history, reversed(alphas), strict=True):
        direction = direction + (alpha - inverse * np.vecdot(change, direction))[:, None] * move
    return np.nan_to_num(direction)


def _until_repeated(job: Job, target: Target, peaks: Peaks) -> Peaks:
    """Climb again and again, until the highest peak has been found often enough."""
    task, count = partial(climb, target, len(peaks.heights), scale=peaks.scale), 2
    limit = job.bridge.evaluations + min(settings.RUGGED_WORK / target.cost, job.left / 4)
    while _sightings(peaks) < settings.RUGGED_SIGHTINGS:
        affordable = (limit - job.bridge.evaluations) // peaks.evaluations
        count = int(min(2 * count, 8, affordable))
        if count < 1:
            break
        found = [peaks, *job.run_tasks(task, count, "Looking for modes")]
        job.climbs += count * peaks.starts
        heights = np.concatenate([each.heights for each in found])
        best = np.argsort(-heights)[: len(peaks.heights)]
        positions = np.concatenate([each.positions for each in found])[best]
        peaks = replace(peaks, positions=positions, heights=heights[best])
    return peaks


def distinct(height: Callable[[NDArray], NDArray], positions: NDArray) -> NDArray:
    """The highest of these positions in each basin. Two share one if no valley lies between."""
    heights, tops = height(positions), []
    ends = np.argsort(-heights)[: np.isfinite(heights).sum()]
    while len(ends):
        top = positions[ends[0]]
        tops.append(top)
        paths = top + np.array([0.3, 0.6, 0.85])[:, None, None] * (positions[ends] - top)
        lowest = height(np.concatenate(paths)).reshape(3, -1).min(axis=0)
        ends = ends[1:][lowest[1:] < heights[ends[1:]] - settings.VALLEY_DEPTH]
    return np.reshape(tops, (-1, positions.shape[1]))


def _sightings(peaks: Peaks) -> int:
    """How many climbs reached the highest peak, or a mirror image of it."""
    return int(np.sum(peaks.heights > peaks.heights[0] - settings.SAME_HEIGHT))


def _if_rugged(job: Job, bridge: Bridge, peaks: Peaks) -> Peaks | None:
    """The climbs, finished on the scale of one basin, if they end on many different peaks.

    Climbs into a funnel also end apart, but not on peaks.
    """
    sample, dim = settings.RUGGED_SAMPLE, len(peaks.scale)
    if len(peaks.heights) < sample or _sightings(peaks) >= settings.RUGGED_SIGHTINGS:
        return None
    tops = distinct(bridge.height, peaks.positions[:sample])
    if len(tops) < sample / 2 or dim > settings.RUGGED_COLUMNS:
        return None
    nudge = 1e-6 * peaks.scale
    frames = Frames(tops, np.tile(np.diag(nudge), (len(tops), 1, 1)))
    bends = frames.differences(bridge, star(dim))[2].diagonal(axis1=1, axis2=2)
    scale = np.fmin(peaks.scale, 8 * nudge / np.sqrt(np.median(np.abs(bends), axis=0)))
    task = partial(climb, bridge.target, len(peaks.heights), starts=peaks.positions, scale=scale)
    (peaks,) = job.run_tasks(task, 1, "Looking for modes")
    tops = distinct(bridge.height, peaks.positions[:sample])
    drops = np.diff(peaks.heights[:sample]) < -settings.SAME_HEIGHT / 10
    if drops.sum() < sample / 3:
        return None
    on_peaks = sum(peak_near(bridge, each, scale) is not None for each in tops[:5])
    return peaks if on_peaks > 3 else None
