"""Newton's method by differences of the gradient, for every dense problem in the sampler.

The sampler has gradients but no second derivatives. So it evaluates the gradient at a set of
offsets around a point, and regresses it on those offsets: the slope of that regression is the
Hessian. Offsets are measured along axes that are about as long as the density is wide, which makes
the problem well scaled. Each Newton step gives better axes for the next, and the last ones are a
factor of Laplace's covariance. Long offsets average over a kink, where short ones would fail.

``Frames.differences`` and ``newton_step`` are the whole method. ``find_peak`` repeats them until
they settle, and ``peak_near`` takes one step from where another search ended. ``divergence`` and
``missed_mass`` repeat them a few times with one column held fixed.
The latent variables have their own solver in ``latent.conditional``, which says why.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from pymc_lupi.smc import settings
from pymc_lupi.smc.bridge import Batch, Bridge, Particles
from pymc_lupi.smc.importance import normalise
from pymc_lupi.smc.reference import Component, StudentMixture, cholesky
from pymc_lupi.smc.target import Space

LOG_2PI = np.log(2 * np.pi)


@dataclass
class Frames(Batch):
    """Positions, each with a matrix whose columns are its axes in the continuous columns."""

    positions: NDArray
    axes: NDArray

    @classmethod
    def holding(
        cls, space: Space, columns: NDArray, positions: NDArray, spread: NDArray
    ) -> "Frames":
        """Frames as wide as ``spread``, each with no axis along one of these columns."""
        whole = np.diag(spread[space.continuous])
        axes = [whole[:, space.continuous != column] for column in columns]
        return cls(positions, np.array(axes))

    @property
    def log_volume(self) -> NDArray:
        """The log volume that each frame's axes span."""
        triangle = np.linalg.qr(np.nan_to_num(self.axes), mode="r")
        return np.log(np.abs(triangle.diagonal(axis1=1, axis2=2))).sum(axis=1)

    def around(self, space: Space, offsets: NDArray) -> NDArray:
        """The positions at these offsets along the axes, as (frames, offsets, columns)."""
        points = self.positions[:, None].repeat(offsets.shape[-2], axis=1)
        points[..., space.continuous] += offsets @ self.axes.mT
        return points

    def differences(self, bridge: Bridge, offsets: NDArray) -> tuple[Particles, NDArray, NDArray]:
        """The particles at these offsets, and their slopes and the curvature along the axes.

        The offsets' columns must sum to zero, be orthogonal and be equally long. The curvature is
        the negative Hessian.
        """
        points = np.concatenate(self.around(bridge.target.space, offsets))
        particles = bridge.evaluate(points, 1.0)
        gradients = np.asarray(particles.gradient).reshape(len(self), len(offsets), -1)
        slopes = np.nan_to_num(gradients @ self.axes).clip(-1e100, 1e100)
        hessian = offsets.T @ slopes / np.square(offsets[:, 0]).sum()
        return particles, slopes, -(hessian + hessian.mT) / 2


def star(size: int) -> NDArray:
    """The offsets of central differences: forwards and back along each axis, and then none."""
    return np.vstack([np.eye(size), -np.eye(size), np.zeros(size)])


def newton_step(
    axes: NDArray, slope: NDArray, curvature: NDArray, least: float
) -> tuple[NDArray, NDArray, NDArray]:
    """Axes along which the curvature is 1, Newton's step along those, and the old curvatures.

    A negative curvature counts by its size, so that the step always climbs, and as at least
    ``least``, so that the axes grow only so much at a time.
    """
    values, vectors = np.linalg.eigh(curvature)
    turn = vectors / np.sqrt(np.abs(values).clip(min=least))[..., None, :]
    return axes @ turn, np.einsum("...i,...ij", slope, turn), values


class Surface(Protocol):
    """A log density, with its derivatives by differences."""

    def heights(self, points: NDArray) -> NDArray:
        """The log density at points near the last one that was given to ``derivatives``."""

    def slope(self, point: NDArray, nudge: NDArray) -> tuple[float, NDArray]:
        """The height, and the slope in units of ``nudge``."""

    def derivatives(self, point: NDArray, nudge: NDArray) -> tuple[float, NDArray, NDArray]:
        """The height, and the slope and the curvature in units of ``nudge``."""


@dataclass(frozen=True)
class PosteriorSurface:
    """The ``Surface`` of a smooth target's own density."""

    bridge: Bridge

    def heights(self, points: NDArray) -> NDArray:
        """See ``Surface``."""
        return self.bridge.height(points)

    def slope(self, point: NDArray, nudge: NDArray) -> tuple[float, NDArray]:
        """See ``Surface``."""
        particles = self.bridge.evaluate(point[None], 1.0)
        return float(particles.log_density(1.0)[0]), np.ravel(particles.gradient * nudge)

    def derivatives(self, point: NDArray, nudge: NDArray) -> tuple[float, NDArray, NDArray]:
        """See ``Surface``."""
        frame = Frames(point[None], np.diag(nudge)[None])
        particles, (slopes,), (curvature,) = frame.differences(self.bridge, star(len(point)))
        if not particles.possible.all():
            curvature[:] = np.nan
        return float(particles.log_density(1.0)[-1]), slopes[-1], curvature


@dataclass(frozen=True, eq=False)
class Peak:
    """A mode, with a lower factor of Laplace's covariance."""

    position: NDArray
    height: float
    factor: NDArray

    @property
    def log_mass(self) -> float:
        """Laplace's approximation to the log mass around the mode."""
        log_volume = np.log(np.diag(self.factor)).sum()
        return float(self.height + log_volume + len(self.position) / 2 * LOG_2PI)

    def distance(self, points: NDArray) -> NDArray:
        """How many standard deviations each point is from the mode."""
        offsets = (points - self.position) @ np.linalg.inv(self.factor).T
        return np.linalg.norm(offsets, axis=-1)

    def draw(self, count: int, rng: np.random.Generator) -> NDArray:
        """Draws from Laplace's Gaussian."""
        return self.position + rng.standard_normal((count, len(self.position))) @ self.factor.T


def find_peak(
    surface: Surface, point: NDArray, width: NDArray, known: list[Peak], *, costly: bool = False
) -> Peak | None:
    """The peak above a point, which may be a ``known`` one, or None if the climb does not settle.

    ``width`` guesses each column's spread given the others. The climb has settled when that guess
    is about right, and the next step is a small part of a standard deviation. L-BFGS goes first if
    the surface is ``costly``, and before each step if it has many columns.
    """
    fineness, tolerance = settings.NUDGE, settings.SETTLED_STEP
    many = len(point) > settings.FEW_NEWTON_COLUMNS
    axes = known[0].factor if known else np.diag(width)
    for attempt in range(settings.MOST_ASCENTS if many else settings.MOST_NEWTON_STEPS):
        if (many or (costly and point.size and not attempt)) and not _reached(known, point):
            point = _ascend(surface, point, axes, fineness * width, known)
        if _reached(known, point):
            return _reached(known, point)
        nudge = fineness * width
        height, slope, curvature = surface.derivatives(point, nudge)
        if not np.isfinite(height):
            return None
        if not (np.isfinite(curvature).all() and np.isfinite(slope).all()):
            width = width / 30
            continue
        scale = np.sqrt(np.abs(np.diag(curvature)).clip(min=1e-4 * fineness**2))
        width, correlation = nudge / scale, curvature / scale / scale[:, None]
        axes, step, values = newton_step(np.diag(width), slope / scale, correlation, 1e-12)
        width_was_right = np.all(np.abs(np.log(scale / fineness)) < np.log(3))
        length = step @ step if np.all(values > 0) else np.inf
        if length >= tolerance:
            # Where the surface curves upwards, the slope says nothing of how far the peak is.
            step = np.where(values > 0, step, np.copysign(np.abs(step).clip(min=0.5), step))
            higher = _line_search(surface, point, axes @ step, height)
            if higher is not None:
                point = higher
                continue
        # If nothing is higher within a standard deviation, the differences are no finer than that.
        if tolerance <= length < 1 or (length < tolerance and width_was_right):
            return Peak(point, height, cholesky(axes @ axes.T))
        if width_was_right:
            break
    return None


def _reached(known: list[Peak], point: NDArray) -> Peak | None:
    return next((peak for peak in known if peak.distance(point) < 1), None)


def _ascend(
    surface: Surface, point: NDArray, axes: NDArray, nudge: NDArray, known: list[Peak]
) -> NDArray:
    """L-BFGS along the axes, which is cheaper than Newton's method far from a peak."""
    depths = list[float]()

    def depth(offset: NDArray) -> tuple[float, NDArray]:
        height, slope = surface.slope(point + axes @ offset, nudge)
        if not np.isfinite(height + slope.sum()):
            # An infinite depth would end the search, where a large one shortens its step.
            return max(depths, default=0) + 100, np.zeros(len(point))
        depths.append(-height)
        return -height, -(slope / nudge) @ axes

    def stop(offset: NDArray) -> None:
        stalled = len(depths) > 8 and min(depths[:-4]) - min(depths) < settings.ASCENT_GAIN
        if stalled or _reached(known, point + axes @ offset):
            raise StopIteration

    options = {"maxfun": settings.ASCENT_STEPS, "maxcor": 40, "maxls": 8, "gtol": 0.02, "ftol": 0}
    start = np.zeros(len(point))
    end = optimize.minimize(
        depth, start, method="L-BFGS-B", jac=True, callback=stop, options=options
    )
    return point + axes @ end.x


def heavy_peaks(visits: list[Peak]) -> list[Peak]:
    """The different peaks whose mass matters, heaviest first."""
    peaks = sorted(dict.fromkeys(visits), key=lambda each: -each.log_mass)
    margin = np.log(settings.NEGLIGIBLE_MODE) - 3
    return [each for each in peaks if each.log_mass > peaks[0].log_mass + margin]


def has_rising_tail(heights: Callable[[NDArray], NDArray], peak: Peak) -> bool:
    """Whether a log density fails to fall far out along some column.

    The evidence may then be infinite, as when a scale can shrink on ties. The general route checks.
    """
    strides = np.diag(np.linalg.norm(peak.factor, axis=1).clip(min=settings.RAY_STRIDE))
    rays, found = np.vstack([strides, -strides]), list[NDArray]()
    for depth in settings.TAIL_DEPTHS:
        if not len(rays):
            return False
        found.append(heights(peak.position + depth * rays))
        # Between this peak and another the density rises too, but from far below, and then falls.
        level = np.all(np.diff(found, axis=0) > -settings.LEVEL_TAIL, axis=0)
        rays, found = rays[level], [each[level] for each in found]
    return bool(np.any(found[-1] > peak.height - settings.DEEPEST_TAIL))


def slabs(heights: Callable[[NDArray], NDArray], peak: Peak) -> list[Peak] | None:
    """Wide Gaussians for the mass far out along single columns, as around a spike.

    No draw from the peak's own Gaussian gets there, so no weight would show that mass. None if
    several columns have so much that their combinations matter too.
    """
    covariance = peak.factor @ peak.factor.T
    # Each is one standard deviation in its column, with the other columns following.
    rays = covariance / np.sqrt(np.diag(covariance))[:, None]
    rays, found, shares = np.vstack([rays, -rays]), list[Peak](), np.zeros(2 * len(rays))
    alive = np.arange(len(rays))
    for depth in settings.SLAB_DEPTHS:
        if not alive.size:
            break
        points = peak.position + depth * rays[alive]
        falls = peak.height - heights(points)
        for at, point, fall in zip(alive, points, falls, strict=True):
            share = depth / 2 * np.exp(-fall)
            if share > settings.NOTABLE_SLAB:
                shares[at] += share
                stretch = np.outer(point - peak.position, point - peak.position) / 4
                found.append(Peak(point, peak.height - fall, cholesky(covariance + stretch)))
        alive = alive[falls < settings.DEEPEST_TAIL / 2]
    shares = shares.reshape(2, -1).sum(axis=0)
    combined = 1 - (1 + shares.sum()) / np.prod(1 + shares)
    return found if combined < settings.NOTABLE_SLAB else None


def peak_near(bridge: Bridge, point: NDArray, scale: NDArray) -> Peak | None:
    """The peak at which a climb ended, or None if it had not come within the bulk of one.

    ``scale`` may be far wider than the peak, so a first tiny nudge only finds its width.
    """
    bridge.count_factorisations(2)
    bridge = replace(bridge, reference=None)  # Its density is costly, and is not needed.
    nudge = 1e-5 * scale
    for _ in range(2):
        frame = Frames(point[None], np.diag(nudge)[None])
        particles, (slopes,), (curvature,) = frame.differences(bridge, star(len(point)))
        if not np.all(np.diag(curvature) > 0):
            return None
        nudge = settings.NUDGE * nudge / np.sqrt(np.diag(curvature))
    axes, step, values = newton_step(frame.axes[0], slopes[:-1].mean(axis=0), curvature, 0.0)
    if not (values.min() > 0 and step @ step < 1 + len(point)):
        return None
    return Peak(point + axes @ step, particles.log_density(1.0)[-1], cholesky(axes @ axes.T))


def _line_search(surface: Surface, point: NDArray, step: NDArray, height: float) -> NDArray | None:
    """A higher point along the step. Shorter steps are tried only if the longer ones fail."""
    for lengths in settings.STEP_LENGTHS:
        tries = point + np.outer(lengths, step)
        heights = np.nan_to_num(surface.heights(tries), nan=-np.inf)
        if heights.max() > height:
            return tries[heights.argmax()]
    return None


def mixture_of(space: Space, peaks: list[Peak], df: float | None = None) -> StudentMixture:
    """A Student t at each peak. Laplace's masses are guesses, so none is starved."""
    weights = normalise(np.array([each.log_mass for each in peaks]))
    weights = weights.clip(min=settings.LEAST_PEAK_SHARE / len(peaks))
    df = df or max(12.0, 3.0 * space.dim)
    components = (
        Component(weight, peak.position, peak.factor, np.empty((0, 0)), df)
        for weight, peak in zip(weights / weights.sum(), peaks, strict=True)
    )
    return StudentMixture(space, tuple(components))
