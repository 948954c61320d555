"""Look for modes that tempering passed by, by climbing from many prior draws.

Tempering loses a narrow mode without a sign, and more particles do not help. Climbing finds it
if one start lands in its basin. Nothing can promise that.

Where nearly every climb ends on a peak of its own, as with an unknown frequency, there are more
basins than starts. The highest peak so far then means little until it has been found many times.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.smc.bridge import Bridge
from pymc_lupi.smc.importance import normalise
from pymc_lupi.smc.job import Job
from pymc_lupi.smc.reference import Component, Reference, cholesky, winsorise
from pymc_lupi.smc.settings import SETTINGS
from pymc_lupi.smc.target import Space, Target


@dataclass(frozen=True)
class Peaks:
    """Where the best climbs ended, highest first."""

    positions: NDArray
    heights: NDArray
    scale: NDArray
    evaluations: int


@np.errstate(all="ignore")
def climb(
    target: Target,
    finalists: int,
    seed: np.random.SeedSequence,
    starts: NDArray | None = None,
    scale: NDArray | None = None,
) -> Peaks:
    """L-BFGS on all starts at once, keeping the best quarter every other step.

    By default the starts are prior draws, and each column is scaled by their spread.
    """
    rng, bridge = np.random.default_rng(seed), Bridge(target, None)
    cost = target.cost + 10 * target.space.dim
    count = int(min(SETTINGS.climbs.at(cost), SETTINGS.costly_climbs.at(cost)))
    if starts is None:
        starts = target.from_natural(target.draw(max(count, 2 * finalists), rng))
    here = bridge.evaluate(starts[np.isfinite(starts).all(axis=1)], 1.0).without_impossible()
    if len(here) < 2:
        return Peaks(here.positions, here.log_density(1.0), np.ones(0), bridge.evaluations)
    if scale is None:
        scale = winsorise(here.positions).std(axis=0).clip(min=1e-140)
    # The first step is short: it only measures the curvature, and must not leave a small basin.
    gamma = 0.01 / np.linalg.norm(here.gradient * scale, axis=1).clip(min=1e-300)
    stride = np.ones(len(here))
    history: list[tuple[NDArray, ...]] = []
    for step in range(SETTINGS.climb_steps):
        slope = here.gradient * scale
        move = stride[:, None] * _direction(slope, history, gamma)
        move *= np.minimum(1, 3 * np.sqrt(len(scale)) / np.linalg.norm(move, axis=1))[:, None]
        there = bridge.evaluate(here.positions + np.nan_to_num(move) * scale, 1.0)
        change = slope - there.gradient * scale
        curvature, gain = _dot(move, change), there.log_density(1.0) - here.log_density(1.0)
        concave = (gain > 0) & (curvature > 0)
        inverse, growth = np.where(concave, 1 / curvature, 0.0), np.where(gain > 0, 8, 1)
        history = [*history[1 - SETTINGS.lbfgs_memory :], (move, change, inverse)]
        gamma = np.where(concave, curvature / _dot(change, change), gamma * growth)
        stride = np.where(gain > 0, np.minimum(1, 4 * stride), stride / 5)
        here = here.where(gain > 0, there)
        if step % 2 and len(here) > finalists:
            kept = np.argsort(-here.log_density(1.0))[: max(finalists, len(here) // 4)]
            here, gamma, stride = here[kept], gamma[kept], stride[kept]
            history = [tuple(each[kept] for each in entry) for entry in history]
        elif step > 5 and np.mean(np.abs(gain) < 1e-2) > 0.9:
            break
    best = here[np.argsort(-here.log_density(1.0))[:finalists]]
    return Peaks(best.positions, best.log_density(1.0), scale, bridge.evaluations)


def _dot(left: NDArray, right: NDArray) -> NDArray:
    return np.einsum("ij,ij->i", left, right)


def _direction(slope: NDArray, history: list[tuple[NDArray, ...]], gamma: NDArray) -> NDArray:
    """The two-loop recursion of L-BFGS, for ascent."""
    direction, alphas = slope, []
    for move, change, inverse in reversed(history):
        alphas.append(inverse * _dot(move, direction))
        direction = direction - alphas[-1][:, None] * change
    direction = gamma[:, None] * direction
    for (move, change, inverse), alpha in zip(history, reversed(alphas), strict=True):
        direction = direction + (alpha - inverse * _dot(change, direction))[:, None] * move
    return np.nan_to_num(direction)


def cover(
    bridge: Bridge[Reference], log_z: float, peaks: Peaks, rng: np.random.Generator
) -> tuple[Bridge, float]:
    """Add a component at each peak that the reference misses, and its mass to ``log_z``."""
    reference = bridge.reference
    for position, height in zip(peaks.positions, peaks.heights, strict=True):
        if height - reference.log_density(position[None])[0] < log_z + SETTINGS.missed_peak:
            continue
        if (peak := laplace(bridge, position, peaks.scale)) is None:
            continue
        log_volume = np.log(np.diag(peak.factor)).sum()
        log_mass = height + log_volume + len(position) / 2 * np.log(2 * np.pi)
        if log_mass - log_z > np.log(SETTINGS.negligible_mode):
            # Hard constraints may cut off most of the Gaussian.
            around = peak.mean + rng.standard_normal((32, len(position))) @ peak.factor.T
            log_mass += np.log(bridge.evaluate(around).possible.mean())
        if log_mass - log_z > np.log(SETTINGS.negligible_mode):
            log_z = float(np.logaddexp(log_z, log_mass))
            # Laplace's mass is a guess, so neither side may starve the other.
            share = float(np.clip(np.exp(log_mass - log_z), 0.005, 0.9))
            reference = reference.blend((peak,), share)
    return bridge.starting_at(reference), log_z


def laplace(bridge: Bridge, position: NDArray, scale: NDArray) -> Component | None:
    """The Gaussian with the peak's curvature, unless the climb had not reached a peak."""
    width = 1e-5 * scale
    bridge.count_factorisations(2)
    for _ in range(2):
        nudges = np.vstack([np.diag(width), -np.diag(width)])
        above, below = np.split(np.asarray(bridge.evaluate(position + nudges, 1.0).gradient), 2)
        precision = (below - above) * width / 2
        if not np.all(np.diag(precision) > 0):
            return None
        unit, width = width, 0.1 * width / np.sqrt(np.diag(precision))
    values, vectors = np.linalg.eigh((precision + precision.T) / 2)
    if not values.min() > 0:
        return None
    covariance = (vectors / values) @ vectors.T * unit * unit[:, None]
    slope = (above + below).mean(axis=0) / 2
    if not slope @ covariance @ slope < 1 + len(position):
        return None
    mean = position + covariance @ slope
    return Component(1.0, mean, cholesky(covariance), np.empty((0, 0)), df=10.0)


_SAME_HEIGHT = 0.05
_SAMPLE = 12


class Climber:
    """One job's searches. That of a rugged landscape is long, so it is made only once."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._rugged: Peaks | None = None

    @property
    def unsure(self) -> bool:
        """Whether a higher peak may well have been missed."""
        return self._rugged is not None and _sightings(self._rugged) < 3

    def find(self, target: Target, finalists: int) -> Peaks:
        """The best climbs' ends, in the target's coordinates."""
        job, bridge = self.job, Bridge(target, None, self.job.bridge.tally)
        if self._rugged is None:
            (peaks,) = job.run_tasks(partial(climb, target, finalists), 1, "Looking for modes")
            if (polished := _if_rugged(job, bridge, peaks)) is None:
                return peaks
            peaks = _until_repeated(job, target, replace(polished, evaluations=peaks.evaluations))
            self._rugged = replace(peaks, positions=target.to_natural(peaks.positions)[0])
        ends = bridge.evaluate(target.from_natural(self._rugged.positions))
        return replace(self._rugged, positions=ends.positions, heights=ends.log_density(1.0))


def _until_repeated(job: Job, target: Target, peaks: Peaks) -> Peaks:
    task, count = partial(climb, target, len(peaks.heights), scale=peaks.scale), 2
    limit = job.bridge.evaluations + min(SETTINGS.rugged_work / target.cost, job.left / 4)
    while _sightings(peaks) < SETTINGS.rugged_sightings:
        if (
            count := int(min(2 * count, 8, (limit - job.bridge.evaluations) // peaks.evaluations))
        ) < 1:
            break
        found = [peaks, *job.run_tasks(task, count, "Looking for modes")]
        heights = np.concatenate([each.heights for each in found])
        best = np.argsort(-heights)[: len(peaks.heights)]
        positions = np.concatenate([each.positions for each in found])[best]
        peaks = replace(peaks, positions=positions, heights=heights[best])
    return peaks


def distinct(bridge: Bridge, positions: NDArray) -> NDArray:
    """The highest of these in each basin. With no valley between two, one has yet to arrive."""
    ends = bridge.evaluate(positions).without_impossible()
    ends, tops = ends[np.argsort(-ends.log_density(1.0))], []
    while len(ends):
        tops.append(top := ends.positions[0])
        paths = top + np.array([0.3, 0.6, 0.85])[:, None, None] * (ends.positions - top)
        lowest = bridge.evaluate(np.concatenate(paths)).log_density(1.0).reshape(3, -1).min(axis=0)
        ends = ends[lowest < ends.log_density(1.0) - 0.5]
    return np.reshape(tops, (-1, positions.shape[1]))


def _sightings(peaks: Peaks) -> int:
    """Mirror images count as one peak."""
    return int(np.sum(peaks.heights > peaks.heights[0] - _SAME_HEIGHT))


def _if_rugged(job: Job, bridge: Bridge, peaks: Peaks) -> Peaks | None:
    """The climbs, finished on the scale of one basin, if they end on many different peaks.

    Climbs into a funnel also end apart, but not on peaks.
    """
    if len(peaks.heights) < _SAMPLE or _sightings(peaks) >= SETTINGS.rugged_sightings:
        return None
    if len(tops := distinct(bridge, peaks.positions[:_SAMPLE])) < _SAMPLE / 2:
        return None
    if (dim := len(peaks.scale)) > SETTINGS.rugged_columns:
        return None
    nudges = 1e-6 * np.diag(peaks.scale)
    around = np.concatenate(tops[:, None] + np.vstack([nudges, -nudges]))
    slopes = np.asarray(bridge.evaluate(around, 1.0).gradient).reshape(len(tops), 2, dim, dim)
    bends = np.abs(slopes[:, 1] - slopes[:, 0]).diagonal(axis1=1, axis2=2) / (2 * np.diag(nudges))
    scale = np.fmin(peaks.scale, 8 / np.sqrt(np.median(bends, axis=0)))
    task = partial(climb, bridge.target, len(peaks.heights), starts=peaks.positions, scale=scale)
    (peaks,) = job.run_tasks(task, 1, "Looking for modes")
    tops = distinct(bridge, peaks.positions[:_SAMPLE])
    varied = np.sum(np.diff(peaks.heights[:_SAMPLE]) < -_SAME_HEIGHT / 10) >= _SAMPLE / 3
    real = varied and sum(laplace(bridge, each, scale) is not None for each in tops[:5]) > 3
    return peaks if real else None


MOST_STEPS = 60
SETTLED = 0.01
"""The squared length, in standard deviations, of a step that is too short to take."""
_LENGTHS = (np.array([1.0, 2.5]), 0.3 ** np.arange(1.0, 4), 0.1 ** np.arange(2.5, 7))


class Surface(Protocol):
    """A log density, with its derivatives by differences."""

    def heights(self, points: NDArray) -> NDArray:
        """At points near the last one that was given to ``derivatives``."""

    def derivatives(self, point: NDArray, nudge: NDArray) -> tuple[float, NDArray, NDArray]:
        """The height, and the slope and the negative Hessian in units of ``nudge``."""


@dataclass(frozen=True, eq=False)
class Peak:
    """A mode, with a lower factor of Laplace's covariance."""

    position: NDArray
    height: float
    factor: NDArray

    @property
    def log_mass(self) -> float:
        """Laplace's guess."""
        log_volume = np.log(np.diag(self.factor)).sum()
        return float(self.height + log_volume + len(self.position) / 2 * np.log(2 * np.pi))

    def distance(self, points: NDArray) -> NDArray:
        """In standard deviations."""
        offsets = (points - self.position) @ np.linalg.inv(self.factor).T
        return np.linalg.norm(offsets, axis=-1)


def mixture_of(space: Space, peaks: list[Peak]) -> Reference:
    """A Student t at each peak. Laplace's masses are guesses, so none is starved."""
    weights = normalise(np.array([each.log_mass for each in peaks])).clip(min=0.03 / len(peaks))
    df, table = max(12.0, 3.0 * space.dim), np.empty((0, 0))
    pairs = zip(weights / weights.sum(), peaks, strict=True)
    return Reference(space, tuple(Component(w, x.position, x.factor, table, df) for w, x in pairs))


def find_peak(
    surface: Surface, point: NDArray, width: NDArray, known: list[Peak], fineness: float
) -> Peak | None:
    """The peak above a point, which may be a ``known`` one, or None if the climb does not settle.

    ``width`` guesses each column's spread given the others, and a nudge is ``fineness`` of it.
    """
    for _ in range(MOST_STEPS):
        if near := [each for each in known if each.distance(point) < 1]:
            return near[0]
        nudge = fineness * width
        height, slope, precision = surface.derivatives(point, nudge)
        if not np.isfinite(height):
            return None
        if not (np.isfinite(precision).all() and np.isfinite(slope).all()):
            width = width / 30
            continue
        scale = np.sqrt(np.abs(np.diag(precision)).clip(min=1e-4 * fineness**2))
        values, vectors = np.linalg.eigh(precision / scale / scale[:, None])
        axes = (nudge / scale)[:, None] * vectors / np.sqrt(np.abs(values).clip(min=1e-12))
        white, width = slope / nudge @ axes, nudge / scale
        if white @ white < SETTLED and np.all(values > 0):
            if np.all(np.abs(np.log(scale / fineness)) < np.log(3)):
                return Peak(point, height, cholesky(axes @ axes.T))
            continue
        # Where the surface curves upwards, the slope says nothing of how far the peak is.
        white = np.where(values > 0, white, np.copysign(np.abs(white).clip(min=0.5), white))
        for lengths in _LENGTHS:
            tries = point + lengths[:, None] * (axes @ white)
            heights = np.nan_to_num(surface.heights(tries), nan=-np.inf)
            if heights.max() > height:
                point = tries[heights.argmax()]
                break
        else:
            if white @ white < 1 and np.all(values > 0):  # The differences are no finer than that.
                return Peak(point, height, cholesky(axes @ axes.T))
            if np.all(np.abs(np.log(scale / fineness)) < np.log(3)):
                return None
    return None
