"""Look for the modes that lie at other levels of a few discrete variables.

A label that chooses a scale, or one of several models, can be changed only together with the
continuous variables. Markov moves change one or the other, so a level that tempering has thinned
out is lost without a sign. Each label is therefore set to each of its levels in turn, and a
Gaussian is fitted to the continuous columns there by Newton's method.
"""

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.smc import settings
from pymc_lupi.smc.bridge import Bridge
from pymc_lupi.smc.modes import with_mode
from pymc_lupi.smc.newton import Frames, Peak, newton_step, star
from pymc_lupi.smc.reference import Component, StudentMixture, cholesky, fit_table, winsorise
from pymc_lupi.smc.target import Space

_LENGTHS = np.array([1.0, 0.4, 0.1, 0.0])


@np.errstate(all="ignore")
def cover_levels(bridge: Bridge[StudentMixture], log_z: float, known: NDArray) -> Bridge:
    """Add a component at each such mode that the reference misses. It covers exp(log_z)."""
    space, reference = bridge.target.space, bridge.reference
    few = 0 < space.levels.sum() <= settings.MOST_LEVELS and not space.counts.size
    small = 0 < space.continuous.size <= settings.MOST_LEVEL_COLUMNS
    if not (few and small and bridge.target.differentiable):
        return bridge
    frames = _settled(bridge.starting_at(None), _other_levels(space, known))
    for position, axes in zip(frames.positions, frames.axes, strict=True):
        if not np.isfinite(axes).all():
            continue
        height = bridge.height(position[None])[0]
        peak = Peak(position[space.continuous], height, cholesky(axes @ axes.T))
        missed = height - reference.log_density(position[None])[0] > log_z + settings.MISSED_PEAK
        if missed and peak.log_mass > log_z + np.log(settings.NEGLIGIBLE_MODE):
            table = fit_table(position[None, space.labels], space.levels, np.ones(1), 0.01)
            added = Component(1.0, peak.position, peak.factor, table, settings.NEW_PEAK_DF)
            mode = StudentMixture(space, (added,))
            reference, log_z = with_mode(reference, log_z, mode, peak.log_mass)
    return bridge.starting_at(reference)


def _other_levels(space: Space, known: NDArray) -> Frames:
    """Frames at the middle of the commonest labels' draws, each with one label changed."""
    owners = np.unique(known[:, space.labels], axis=0, return_inverse=True)[1]
    draws = known[owners == np.bincount(owners).argmax()]
    changed, levels = np.nonzero(np.arange(space.levels.max()) < space.levels[:, None])
    positions = np.tile(np.median(draws, axis=0), (len(levels), 1))
    positions[np.arange(len(levels)), space.labels[changed]] = levels
    spread = winsorise(known[:, space.continuous]).std(axis=0) / 3
    return Frames(positions, np.tile(np.diag(spread), (len(levels), 1, 1)))


def _settled(bridge: Bridge, frames: Frames) -> Frames:
    """Those that come to rest on a peak, with axes that are a factor of Laplace's covariance."""
    space = bridge.target.space
    for _ in range(settings.LEVEL_STEPS):
        _, slopes, curvature = frames.differences(
            bridge, settings.NUDGE * star(space.continuous.size)
        )
        axes, step, values = newton_step(frames.axes, slopes[:, -1], curvature, 0.1)
        length = np.linalg.norm(step, axis=1)
        # Far from its peak, a density is no parabola, so the best of several lengths is taken.
        tries = Frames(frames.positions, axes).around(space, _LENGTHS[:, None] * step[:, None])
        heights = bridge.height(np.concatenate(tries)).reshape(len(frames), -1)
        best = np.nan_to_num(heights, nan=-np.inf).argmax(axis=1)
        frames = Frames(tries[np.arange(len(frames)), best], axes)
    return frames[(length < 1) & (values.min(axis=1) > 0)]
