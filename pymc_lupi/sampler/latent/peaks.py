"""Find the peaks of the hyperparameters' marginal density, as Laplace's method gives it."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.sampler.latent.conditional import Gaussians, approximate
from pymc_lupi.sampler.latent.detection import Structure
from pymc_lupi.sampler.newton import Peak, find_peak

FINENESS = 0.1
_PATIENCE = 2
_DEPTHS = (6, 8, 10)
_BENDS = 1e-3
"""A curvature of the log volume, relative to the whole, below which its cross terms are skipped."""


@dataclass(frozen=True, eq=False)
class Anchor:
    """A peak, with the latent variables' law there and the change of their mode around it."""

    peak: Peak
    central: Gaussians
    drift: NDArray
    """For each hyperparameter, the derivative of the latent mode."""


class Marginal:
    """A ``newton.Surface``. Each search for the latent mode starts from the last one found."""

    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        self.central: Gaussians | None = None
        self.failures = 0
        self.drift = np.zeros((structure.split.hyper.size, structure.layout.size))

    def heights(self, points: NDArray) -> NDArray:
        """Laplace's log marginal density."""
        return self._evaluate(points, tolerance=1e-2)[0]

    def derivatives(self, point: NDArray, nudge: NDArray) -> tuple[float, NDArray, NDArray]:
        """At the latent mode, the joint's gradient is that of the height.

        So only the log volume needs a point for each pair, and few hyperparameters change that.
        """
        self.central = central = self.approximate(point[None], tolerance=1e-7)
        height, moves = float(central.log_marginal[0]), np.diag(nudge)
        self.failures += not central.settled[0]
        if self.failures > _PATIENCE:  # As at a kink, where Newton's method never settles.
            height = -np.inf
        if not (np.isfinite(height) and point.size):
            return height, 0 * point, 0 * moves
        values, volumes, gradients, modes = (
            np.split(each, 2) for each in self._evaluate(point + np.vstack([moves, -moves]), 1e-7)
        )
        self.drift = (modes[0] - modes[1]) / (2 * nudge[:, None])
        precision = (gradients[1] - gradients[0]) * nudge / 4
        up, down = (each - central.log_volume for each in volumes)
        precision += precision.T - np.diag(up + down)
        bent = np.flatnonzero(np.abs(up + down) > _BENDS * np.abs(np.diag(precision)))
        if bent.size > 1:
            left, right = np.transpose(list(combinations(bent, 2)))
            both = self._evaluate(point + moves[left] + moves[right], 1e-7)[1] - central.log_volume
            precision[left, right] -= both - up[left] - up[right]
            precision[right, left] = precision[left, right]
        return height, (values[0] - values[1]) / 2, precision

    def approximate(self, points: NDArray, tolerance: float, steps: int = 40) -> Gaussians:
        """The latent variables' laws, for few enough points to hold at once."""
        split, layout, last = self.structure.split, self.structure.layout, self.central
        start, width = (last.mode, last.width) if last else (self.structure.start, None)
        return approximate(split, layout, points, start, width, tolerance=tolerance, steps=steps)

    def _evaluate(self, points: NDArray, tolerance: float) -> list[NDArray]:
        parts = []
        for batch in self.structure.batches(len(points)):
            each = self.approximate(points[batch], tolerance)
            parts.append((each.log_marginal, each.log_volume, each.hyper_gradient, each.mode))
        return [np.concatenate(column) for column in zip(*parts, strict=True)]


def climb_from(structure: Structure, point: NDArray, known: list[Anchor]) -> Anchor | None:
    """The anchor above these hyperparameters, which may be a known one."""
    surface, peaks = Marginal(structure), [each.peak for each in known]
    peak = find_peak(surface, point, np.full(point.size, 0.1), peaks, FINENESS)
    for each in known:
        if each.peak is peak:
            return each
    if peak is None or not (surface.central and surface.central.settled[0]):
        return None
    # Deep in a funnel, rounding makes ripples on a slope.
    around = peak.position + 2 * np.vstack([peak.factor.T, -peak.factor.T])
    if around.size and surface.heights(around).max() > peak.height:
        return None
    return Anchor(peak, surface.central, surface.drift)


def has_rising_tail(structure: Structure, anchor: Anchor) -> bool:
    """Whether the marginal density fails to fall far out along some hyperparameter.

    The evidence may then be infinite, as when a scale can shrink on ties. The general route checks.
    """
    peak, surface = anchor.peak, Marginal(structure)
    strides = np.diag(np.linalg.norm(peak.factor, axis=1).clip(min=1.5))
    surface.central, heights = anchor.central, []
    if not len(rays := np.vstack([strides, -strides])):
        return False
    for depth in _DEPTHS:
        points = peak.position + depth * rays
        ends = [surface.approximate(points[x], 1e-2, 8) for x in structure.batches(len(rays))]
        heights.append(np.concatenate([np.where(x.settled, x.log_marginal, np.nan) for x in ends]))
    level = np.diff(heights, axis=0) > -0.05
    # Between this peak and another one the density rises too, but from far below, and then falls.
    return bool(np.any(level.all(axis=0) & (heights[-1] > peak.height - 30)))
