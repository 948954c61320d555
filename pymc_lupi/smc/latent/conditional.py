"""Laplace's approximation to the latent variables' law, for a batch of hyperparameters.

Given the hyperparameters, the latent variables are often nearly Gaussian, with a sparse precision.
Newton's method finds their mode, and the precision there gives the Gaussian. Variables that have
no neighbour in common are nudged together, so a precision takes only a few gradients.

This does not use ``smc.newton``, whose dense axes take two gradients for each variable and an
eigendecomposition. Here there may be 50,000 variables, for each of thousands of hyperparameters.
So the differences are one-sided and coloured, the factors are banded, and each member of the batch
leaves it as soon as it has settled.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pymc_lupi.execution.memory import chunks
from pymc_lupi.smc import settings
from pymc_lupi.smc.bridge import Batch, Bridge
from pymc_lupi.smc.latent.sparsity import BandedCholesky, Layout, factorise
from pymc_lupi.smc.newton import LOG_2PI

RESOLUTION = 1e-11
"""A conditional law narrower than this share of its mode is lost in rounding."""


@dataclass(frozen=True)
class Point(Batch):
    """The joint density at a batch of positions. It is −∞ wherever anything is not finite."""

    height: NDArray
    hyper_gradient: NDArray
    gradient: NDArray


@dataclass(frozen=True)
class Split:
    """A division of the columns into hyperparameters and latent variables.

    ``latent`` lists the latent columns, in the order in which the other modules hold them.
    ``sums`` names arrays of columns, each with an axis along which the model's own values are
    replaced by their running sums. That makes a non-centred random walk sparse. Its Jacobian is 1.
    """

    bridge: Bridge
    latent: NDArray
    sums: tuple[tuple[NDArray, int], ...] = ()

    @cached_property
    def hyper(self) -> NDArray:
        """The other columns."""
        return np.setdiff1d(np.arange(self.bridge.target.space.dim), self.latent)

    def join(self, hyper: NDArray, latent: NDArray) -> NDArray:
        """The target's positions."""
        positions = np.concatenate([hyper, latent], axis=1).take(self._places, axis=1)
        for columns, axis in self.sums:
            positions[:, columns] = np.diff(positions[:, columns], axis=1 + axis, prepend=0)
        return positions

    def part(self, positions: NDArray) -> tuple[NDArray, NDArray]:
        """The inverse of ``join``."""
        positions = positions.copy()
        for columns, axis in self.sums:
            positions[:, columns] = positions[:, columns].cumsum(axis=1 + axis)
        return positions[:, self.hyper], positions[:, self.latent]

    def evaluate(self, hyper: NDArray, latent: NDArray) -> Point:
        """The joint density and its gradients."""
        self.bridge.tally.evaluations += len(hyper)
        prior, likelihood, gradient = self.bridge.target.gradient(self.join(hyper, latent), 1.0)
        for columns, axis in self.sums:
            gradient[:, columns] = -np.diff(gradient[:, columns], axis=1 + axis, append=0)
        finite = np.isfinite(prior + likelihood + gradient.sum(axis=1))
        gradient[~finite] = 0
        height = np.where(finite, prior + likelihood, -np.inf)
        return Point(height, gradient[:, self.hyper], gradient.take(self.latent, axis=1))

    def summands(self, hyper: NDArray, latent: NDArray) -> NDArray:
        """The joint density term by term."""
        self.bridge.tally.evaluations += len(hyper)
        return self.bridge.target.summands(self.join(hyper, latent))

    def by_group(self, owners: sparse.csr_array, hyper: NDArray, latent: NDArray) -> NDArray:
        """The total of the summands that each group owns. There may be one for every row."""
        parts = chunks(len(hyper), owners.shape[1], 16)
        return np.concatenate([self.summands(hyper[x], latent[x]) @ owners.T for x in parts])

    @cached_property
    def _places(self) -> NDArray:
        return np.argsort(np.concatenate([self.hyper, self.latent]))


@dataclass
class Gaussians(Batch):
    """One approximation for each row of ``hyper``."""

    hyper: NDArray
    mode: NDArray
    factors: BandedCholesky
    height: NDArray
    """The joint log density at the mode."""
    hyper_gradient: NDArray
    settled: NDArray

    @property
    def width(self) -> NDArray:
        """About each variable's spread, given the others."""
        return 1 / self.factors.diagonal

    @property
    def log_volume(self) -> NDArray:
        """The log Jacobian of the map from whitened coordinates."""
        return -np.log(self.factors.diagonal).sum(axis=1)

    @property
    def sharpness(self) -> NDArray:
        """How narrow each law is. At 1, draws differ from the mode by little but rounding."""
        return RESOLUTION * (np.abs(self.mode) / self.width).max(axis=1)

    @property
    def log_marginal(self) -> NDArray:
        """Laplace's value for the log density of the hyperparameters alone."""
        value = self.height + self.log_volume + self.mode.shape[1] * LOG_2PI / 2
        return np.where(np.isfinite(value) & (self.sharpness < 1), value, -np.inf)

    def at(self, noise: NDArray) -> tuple[NDArray, NDArray]:
        """The hyperparameters and latent variables, in rows, for noise of (batch, any, size)."""
        latent = self.factors.spread(noise)
        latent += self.mode[:, None]
        return self.hyper.repeat(noise.shape[1], axis=0), latent.reshape(-1, noise.shape[2])


def approximate(
    split: Split,
    layout: Layout,
    hyper: NDArray,
    start: NDArray,
    width: NDArray | None,
    *,
    tolerance: float,
    steps: int,
) -> Gaussians:
    """Newton's method from ``start``, until a step's squared whitened length is in ``tolerance``.

    A Gaussian conditional takes one step. ``width`` is a guess at the variables' spreads.
    """
    count = len(hyper)
    mode = np.array(np.broadcast_to(start, (count, layout.size)))
    here, settled = split.evaluate(hyper, mode), np.zeros(count, bool)
    widths = np.array(np.broadcast_to(1e-2 if width is None else width, mode.shape))
    active, factors = np.arange(count), None
    for _ in range(steps):
        own, gradient = hyper[active], here.gradient[active]
        precisions = _precisions(split, layout, own, mode[active], gradient, widths[active])
        latest = factorise(layout, precisions)
        if factors is None:
            factors = latest
        else:
            factors[active] = latest
        widths[active] = 1 / latest.diagonal
        white = latest.whiten(gradient[:, None])
        moved = _advance(split, hyper, mode, here, active, latest.spread(white)[:, 0])
        before = np.square(white).sum(axis=(1, 2))
        after = np.square(latest.whiten(here.gradient[active, None])).sum(axis=(1, 2))
        close = ((before < tolerance) & (after < 0.1)) | (after < 1e-14 * before.clip(max=1e9))
        settled[active] = close & ~latest.damped
        active = active[moved & ~close]
        if not active.size:
            break
    assert factors is not None
    settled &= np.isfinite(here.height)
    return Gaussians(hyper, mode, factors, here.height, here.hyper_gradient, settled)


def _precisions(
    split: Split, layout: Layout, hyper: NDArray, mode: NDArray, gradient: NDArray, width: NDArray
) -> NDArray:
    """Differences of the gradient, one for each colour."""
    count, probes = len(mode), layout.probes
    nudge = (mode + np.maximum(settings.LATENT_NUDGE * width, 1e-9 * np.abs(mode))) - mode
    moved = mode[:, None] + nudge[:, None] * (layout.colours == np.arange(probes)[:, None])
    there = split.evaluate(hyper.repeat(probes, axis=0), moved.reshape(count * probes, -1))
    change = (gradient[:, None] - there.gradient.reshape(moved.shape)).reshape(count, -1)
    entries = change.take(layout.colours[layout.column] * layout.size + layout.row, axis=1)
    precisions = np.zeros((count, layout.cells))
    precisions[:, layout.slot] = entries / nudge.take(layout.column, axis=1)
    return precisions


def _advance(
    split: Split, hyper: NDArray, mode: NDArray, here: Point, active: NDArray, step: NDArray
) -> NDArray:
    """Take as much of each step as climbs, in place. Returns which of the active rows moved."""
    moved = np.zeros(len(active), bool)
    trying = np.flatnonzero(np.isfinite(here.height[active]))
    for attempt in range(settings.LATENT_BACKTRACKS):
        if not trying.size:
            break
        rows = active[trying]
        tried = mode[rows] + step[trying] * 0.5 ** (attempt * (attempt + 1) / 2)
        there, height = split.evaluate(hyper[rows], tried), here.height[rows]
        better = there.height >= height - 1e-12 * np.abs(height)
        mode[rows[better]], moved[trying[better]] = tried[better], True
        here[rows[better]] = there[better]
        trying = trying[~better]
    return moved
