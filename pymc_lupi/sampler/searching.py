"""Climb from as many starts as the landscape needs.

Where nearly every climb ends on a peak of its own, as with an unknown frequency, there are more
basins than starts. The highest peak so far then means little until it has been found many times.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.sampler.bridge import Bridge
from pymc_lupi.sampler.job import Job
from pymc_lupi.sampler.modes import Peaks, climb, laplace
from pymc_lupi.sampler.settings import SETTINGS
from pymc_lupi.sampler.target import Target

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
