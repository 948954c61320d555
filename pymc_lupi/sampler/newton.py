"""Newton's method for one peak, and the Gaussian that fits there."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.inference.importance import normalise
from pymc_lupi.sampler.covariance import cholesky
from pymc_lupi.sampler.reference import Component, Reference
from pymc_lupi.sampler.target import Space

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
