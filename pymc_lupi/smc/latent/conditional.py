"""Laplace's approximation to the latent variables' law, for a batch of hyperparameters.

Given the hyperparameters, the latent variables are often nearly Gaussian, with a sparse precision.
Newton's method finds their mode, and the precision there gives the Gaussian. Variables that have
no neighbour in common are nudged together, so a precision takes only a few gradients.

This does not use ``smc.newton``, whose dense axes take two gradients for each variable and an
eigendecomposition. Here there may be 50,000 variables, for each of thousands of hyperparameters.
So the differences are one-sided and coloured, the factors are banded, and each member of the batch
leaves it as soon as it has settled.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pymc_lupi.execution.memory import chunks
from pymc_lupi.smc import settings
from pymc_lupi.smc.bridge import Batch, Bridge
from pymc_lupi.smc.latent.factors import BandedCholesky, factorise
from pymc_lupi.smc.latent.sparsity import Layout
from pymc_lupi.smc.latent.template import Template
from pymc_lupi.smc.newton import LOG_2PI
from pymc_lupi.smc.target import Differentiable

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
    ``totals`` names arrays of columns whose sum the prior penalises, each with that precision.
    """

    bridge: Bridge
    latent: NDArray
    sums: tuple[tuple[NDArray, int], ...] = ()
    totals: tuple[tuple[NDArray, float], ...] = ()

    @cached_property
    def hyper(self) -> NDArray:
        """The other columns."""
        return np.setdiff1d(np.arange(self.bridge.target.space.dim), self.latent)

    @property
    def cost(self) -> float:
        """The work of one more gradient at the same hyperparameters."""
        return self._held.cost

    @cached_property
    def penalties(self) -> NDArray | None:
        """The rows of V, for the precision VᵀV that the totals add."""
        rows = [np.sqrt(each) * np.isin(self.latent, columns) for columns, each in self.totals]
        return np.array(rows) if rows else None

    def penalty_response(self, nudges: NDArray) -> NDArray | float:
        """That part's response to some nudges."""
        return 0.0 if self.penalties is None else nudges @ self.penalties.T @ self.penalties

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

    def evaluate(
        self, hyper: NDArray, latent: NDArray, beta: float = 1.0, *, whole: bool = False
    ) -> Point:
        """The joint density and its gradient. That in the hyperparameters needs ``whole``."""
        held = self.bridge.target if whole else self._held
        least = min(settings.OPERATION_WORK * self.bridge.target.operations, 32 * held.cost)
        self.bridge.charge(max(len(hyper) * held.cost, least))
        if held is not self.bridge.target:
            runs = 1 + np.any(hyper[1:] != hyper[:-1], axis=1).sum()
            self.bridge.charge(runs * settings.HELD_CALL_WORK)
        prior, likelihood, gradient = held.gradient(self.join(hyper, latent), beta)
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
    def _held(self) -> Differentiable:
        return self.bridge.target.holding(self.hyper)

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
    settled: NDArray

    @property
    def width(self) -> NDArray:
        """About each variable's spread, given the others."""
        return 1 / self.factors.diagonal

    @property
    def log_volume(self) -> NDArray:
        """The log Jacobian of the map from whitened coordinates."""
        return self.factors.log_volume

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
    near: BandedCholesky | None,
    *,
    tolerance: float,
    steps: int,
) -> Gaussians:
    """Newton's method from ``start``, until a step's squared whitened length is in ``tolerance``.

    A Gaussian conditional takes one step. ``near`` is one factor from nearby hyperparameters.
    """
    count = len(hyper)
    mode = np.array(np.broadcast_to(start, (count, layout.size)))
    here, settled = split.evaluate(hyper, mode), np.zeros(count, bool)
    widths = np.array(np.broadcast_to(1 / near.diagonal if near else 1e-2, mode.shape))
    active, factors = np.arange(count), None
    # A precision that takes many gradients is worth several steps, and so is the nearby one.
    reuse = min(int(layout.probes + layout.work / split.cost) // 8, settings.MOST_CHORD_STEPS)
    for _ in range(0 if layout.constant else reuse):
        if not (near and active.size):
            break
        white = near.whiten(here.gradient[None, active])
        far = np.square(white[0]).sum(axis=1) > tolerance / 10
        active, step = active[far], near.spread(white)[0, far]
        active = active[_advance(split, hyper, mode, here, active, step, attempts=1)]
    active = np.arange(count)
    for _ in range(steps):
        own, gradient = hyper[active], here.gradient[active]
        entries = measure_entries(split, layout, own, mode[active], gradient, widths[active])
        latest = factorise(layout, entries, split.penalties)
        split.bridge.charge(len(active) * layout.work)
        if factors is None:
            factors = latest
        else:
            factors[active] = latest
        widths[active] = 1 / latest.diagonal
        white, moved = latest.whiten(gradient[:, None]), np.zeros(len(active), bool)
        before = np.square(white).sum(axis=(1, 2))
        for again in range(1 + reuse // 2):
            step, attempts = latest.spread(white)[:, 0], 1 if again else settings.LATENT_BACKTRACKS
            moved |= _advance(split, hyper, mode, here, active, step, attempts)
            white = latest.whiten(here.gradient[active, None])
            after = np.square(white).sum(axis=(1, 2))
            if after.max() < min(tolerance, 0.01):
                break
        close = (before < tolerance) & (after < 0.1)
        close |= (after < min(tolerance, 0.1)) & layout.constant
        settled[active] = close & ~latest.damped
        active = active[moved & ~close]
        if not active.size:
            break
    assert factors is not None
    settled &= np.isfinite(here.height)
    return Gaussians(hyper, mode, factors, here.height, settled)


def measure_entries(
    split: Split, layout: Layout, hyper: NDArray, mode: NDArray, gradient: NDArray, width: NDArray
) -> NDArray:
    """The precisions' entries, by a difference of the gradient for each colour or by a template."""
    template = layout.template
    if template:
        prior = _prior_diagonal(split, hyper, mode, template.nudges[0])
        responses = _responses(split, hyper, mode, gradient, template.nudges[None])
        scales = template.scales(responses - prior[:, None] * template.nudges)
        entries = template.entries * scales.take(layout.row, axis=1)
        entries *= scales.take(layout.column, axis=1)
        entries[:, layout.diagonal] += prior
        return entries
    nudge = (mode + np.maximum(settings.LATENT_NUDGE * width, 1e-9 * np.abs(mode))) - mode
    nudges = nudge[:, None] * (layout.colours == np.arange(layout.probes)[:, None])
    change = _responses(split, hyper, mode, gradient, nudges).reshape(len(mode), -1)
    entries = change.take(layout.colours[layout.column] * layout.size + layout.row, axis=1)
    return entries / nudge.take(layout.column, axis=1)


def with_template(
    split: Split, layout: Layout, hyper: NDArray, mode: NDArray, rng: np.random.Generator
) -> Layout:
    """The layout with a template measured at this one position, if that also holds nearby."""
    layout, row, column = replace(layout, template=None), layout.row, layout.column
    width = np.full(mode.shape, 1e-2)

    def measured(layout: Layout, hyper: NDArray) -> NDArray:
        gradient = split.evaluate(hyper, mode).gradient
        return measure_entries(split, layout, hyper, mode, gradient, width)[0]

    whole = measured(layout, hyper)
    entries = whole.copy()
    width = np.abs(entries[None, layout.diagonal]).clip(min=1e-12) ** -0.5
    signs = rng.choice([-1.0, 1.0], (settings.TEMPLATE_NUDGES, layout.size))
    nudges = settings.LATENT_NUDGE * width * signs
    entries[layout.diagonal] -= _prior_diagonal(split, hyper, mode, nudges[0])[0]
    # Rounding decides the entries of a variable that the likelihood hardly reads.
    entries[layout.diagonal] = np.fmax(entries[layout.diagonal], 1e-8 / width[0] ** 2)
    half = sparse.csr_array((np.where(row == column, 0.5, 1) * entries, (row, column)))
    matrix = half + half.T
    dense = matrix.nnz > layout.size**2 / 8
    trial = replace(
        layout, template=Template(matrix.toarray() if dense else matrix, entries, nudges)
    )
    nearby = hyper + settings.TEMPLATE_TRIAL * rng.choice([-1, 1], hyper.shape)
    exact, guessed = measured(layout, nearby), measured(trial, nearby)
    diagonal = np.abs(exact[layout.diagonal])
    misfit, change = np.square([guessed - exact, whole - exact]) @ (
        1 / diagonal[row] / diagonal[column]
    )
    return trial if misfit < settings.TEMPLATE_MISFIT * (change + 0.01) else layout


def _responses(
    split: Split, hyper: NDArray, mode: NDArray, gradient: NDArray, nudges: NDArray
) -> NDArray:
    """How far each nudge lowers the gradient, as (batch, nudges, variables)."""
    moved = mode[:, None] + nudges
    there = split.evaluate(hyper.repeat(moved.shape[1], axis=0), moved.reshape(-1, mode.shape[1]))
    return gradient[:, None] - split.penalty_response(nudges) - there.gradient.reshape(moved.shape)


def _prior_diagonal(split: Split, hyper: NDArray, mode: NDArray, nudge: NDArray) -> NDArray:
    """The prior's precision, if that is diagonal."""
    points = np.hstack([mode, mode + nudge]).reshape(-1, len(nudge))
    gradients = split.evaluate(hyper.repeat(2, axis=0), points, beta=0.0).gradient
    return (gradients[::2] - gradients[1::2]) / nudge


def _advance(
    split: Split,
    hyper: NDArray,
    mode: NDArray,
    here: Point,
    active: NDArray,
    step: NDArray,
    attempts: int,
) -> NDArray:
    """Take as much of each step as climbs, in place. Returns which of the active rows moved."""
    moved = np.zeros(len(active), bool)
    trying = np.flatnonzero(np.isfinite(here.height[active]))
    for attempt in range(attempts):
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
