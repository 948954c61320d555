"""Fit the reference to draws from the posterior, choosing its form on held-out draws.

The fit starts from one component, and tries more complex forms only while its importance weights
are uneven: straightened columns, slices across a funnel, and mixtures of growing size by
expectation maximisation. Each form is scored on a third of the draws, by an estimate of the log of
the mean weight under the posterior. That is the log evidence less the log efficiency of importance
sampling, so the lowest score wins. The winner is fitted again to all the draws.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.errors import LupiError
from pymc_lupi.smc import settings
from pymc_lupi.smc.bridge import Particles
from pymc_lupi.smc.importance import log_sum_exp
from pymc_lupi.smc.reference import (
    Component,
    StudentMixture,
    Warp,
    cholesky,
    fit_table,
    fit_warp,
    geometric_mean,
    radial,
    shrunk,
    winsorise,
)
from pymc_lupi.smc.target import Space


@dataclass(frozen=True)
class _Shape:
    """How to estimate a component's covariance: from gradients, if ``ridge`` is set."""

    shrink: bool = True
    ridge: float | None = None


@dataclass(frozen=True)
class _Candidate:
    reference: StudentMixture
    shape: _Shape
    df: float
    variance: float
    score: float  # An estimate of log(Z / efficiency), so lower is better.
    mismatch: float  # The variance of the log weights.

    @property
    def score_to_beat(self) -> float:
        return self.score - settings.LEAST_IMPROVEMENT


def fit_reference(
    space: Space, draws: Particles, rng: np.random.Generator, start: StudentMixture | None = None
) -> StudentMixture:
    """The reference for equally weighted draws, evaluated at β = 1.

    ``start`` is tried as well, so that a refit need not find each mode again.
    """
    # Copies of a particle are neighbours, so blocks keep them on one side of the split.
    held = np.arange(len(draws)) // 8 % 3 == 0
    whole = np.ones((1, (~held).sum()))
    best, view, warp = _best_fit(space, draws[~held], draws[held], whole), draws, None
    poor = best.mismatch > settings.CLOSE_ENOUGH / 2
    trial = fit_warp(draws.positions[:, space.continuous]) if poor else None
    if trial:
        straight = _straighten(space, draws, trial)
        candidate = _best_fit(space, straight[~held], straight[held], whole)
        # The warp has seen the held-out draws, so it must win by more than that is worth.
        if candidate.score < best.score_to_beat - 3 * trial.columns.size / len(draws):
            best, view, warp = candidate, straight, trial
    known = _shares(start, draws[~held]) if start and start.size > 1 else None
    best = _grow(space, view[~held], view[held], best, known, rng)
    reference = _maximise(space, view, _shares(best.reference, view), best.shape, best.reference)
    return reference.reshaped(best.df, best.variance, warp)


def _straighten(space: Space, draws: Particles, warp: Warp) -> Particles:
    """The draws with their density and gradient in the warp's coordinates."""
    real, positions = draws.positions[:, space.continuous], draws.positions.copy()
    positions[:, space.continuous], log_jacobian = warp.forward(real)
    stretch, bend = warp.slopes(real)
    gradient = None if draws.gradient is None else (draws.gradient - bend) / stretch
    log_base = draws.log_base - log_jacobian
    return replace(draws, positions=positions, log_base=log_base, gradient=gradient)


def _grow(
    space: Space,
    train: Particles,
    test: Particles,
    best: _Candidate,
    known: NDArray | None,
    rng: np.random.Generator,
) -> _Candidate:
    """Try the ``known`` split into components, and then ever larger mixtures while they help."""
    if known is not None:
        best = min(best, _best_fit(space, train, test, known), key=lambda each: each.score)
    misses, slices, most = 0, _slices(train), len(train) / (space.real.size + 6)
    for size in settings.SLICE_COUNTS:
        if size > most or best.mismatch < settings.CLOSE_ENOUGH:
            break
        shares = (slices * size // len(train) == np.arange(size)[:, None]).astype(float)
        candidate = _best_fit(space, train, test, shares)
        if candidate.score > best.score_to_beat:
            break
        best = candidate
    patience = 1 if space.real.size < settings.CHEAP_MIXTURE_COLUMNS else 0
    for size in settings.MIXTURE_SIZES:
        if size > most or best.mismatch < settings.CLOSE_ENOUGH or misses > patience:
            break
        shares = _expectation_maximisation(space, train, _k_means_start(space, train, size, rng))
        candidate = _best_fit(space, train, test, shares)
        misses += 1
        if candidate.score < best.score_to_beat:
            best, misses = candidate, 0
    return best


def _shares(reference: StudentMixture, draws: Particles) -> NDArray:
    """Each component's share of the density at each draw."""
    parts = reference.by_component(draws.positions)
    return np.nan_to_num(np.exp(parts - log_sum_exp(parts, axis=0)))


def _slices(draws: Particles) -> NDArray:
    """Each draw's rank in the column that the density follows most closely.

    That is the scale of a funnel or a curved ridge, which clustering does not find in many
    dimensions. A slice across it is nearly Gaussian.
    """
    columns, density = winsorise(draws.positions), winsorise(draws.log_density(1.0)[:, None])
    closeness = np.abs(density.T @ columns)[0] / np.linalg.norm(columns, axis=0).clip(min=1e-140)
    return np.argsort(np.argsort(draws.positions[:, np.nan_to_num(closeness).argmax()]))


def _k_means_start(space: Space, draws: Particles, size: int, rng: np.random.Generator) -> NDArray:
    """Give each draw to the nearest of some well-separated ones, as k-means++ does."""
    points = winsorise(draws.positions)
    spread = points.std(axis=0).clip(min=1e-140)
    points /= spread
    if draws.gradient is not None:
        # A column that is wide for its gradient is one along which modes lie apart.
        apart = spread[space.continuous] * winsorise(draws.gradient).std(axis=0)
        points[:, space.continuous] *= np.sqrt(apart.clip(1, 1e4))
    distances = [np.square(points - points[rng.integers(len(points))]).sum(axis=1)]
    nearest = distances[0]
    while len(distances) < size and nearest.sum() > 0:
        tries = points[rng.choice(len(points), 3, p=nearest / nearest.sum())]
        options = np.square(points - tries[:, None]).sum(axis=-1)
        distances.append(options[np.minimum(options, nearest).sum(axis=1).argmin()])
        nearest = np.minimum(nearest, distances[-1])
    return (np.argmin(distances, axis=0) == np.arange(len(distances))[:, None]).astype(float)


def _expectation_maximisation(space: Space, draws: Particles, shares: NDArray) -> NDArray:
    reference = None
    for _ in range(settings.EM_STEPS):
        reference = _maximise(space, draws, shares, _Shape(), reference)
        previous, shares = shares, _shares(reference, draws)
        if previous.shape == shares.shape and np.abs(previous - shares).sum() < 0.02 * len(draws):
            break
    return shares


def _maximise(
    space: Space, draws: Particles, shares: NDArray, shape: _Shape, previous: StudentMixture | None
) -> StudentMixture:
    """A component for each row of shares. Draws far out in the ``previous`` one count less."""
    real, labels = draws.positions[:, space.real], draws.positions[:, space.labels]
    dim = real.shape[1]
    damping = np.ones_like(shares)
    if previous is not None:
        damping = ((3 * dim + 12) / previous.distances(draws.positions)[0].clip(min=1)).clip(max=1)
    floor = np.square(1e-7 * winsorise(real).std(axis=0) + 1e-15 * np.abs(real[0])) + 1e-280
    floor[space.continuous.size :] += 0.02
    components = []
    for share, damped in zip(shares, shares * np.nan_to_num(damping), strict=True):
        rows = np.flatnonzero(damped > 1e-4)
        count = share.sum()
        if count < 3 or not rows.size:
            continue
        weights = damped[rows] / damped[rows].sum()
        gradient = None if draws.gradient is None else draws.gradient[rows]
        mean, covariance = _moments(real[rows], gradient, weights, count, shape)
        table = fit_table(labels[rows], space.levels, share[rows], pseudo_count=1.5)
        components.append(Component(count, mean, cholesky(covariance + np.diag(floor)), table))
    if not components:
        raise LupiError(
            "The sampler's draws ran off without limit, as they do when a density has no finite "
            "integral. Check that the prior is proper, with any Potentials that belong to it."
        )
    total = sum(each.weight for each in components)
    return StudentMixture(space, tuple(replace(x, weight=x.weight / total) for x in components))


def _moments(
    real: NDArray, gradient: NDArray | None, weights: NDArray, count: float, shape: _Shape
) -> tuple[NDArray, NDArray]:
    mean, root = weights @ real, np.sqrt(weights)[:, None]
    offsets = ((real - mean) * root).clip(-1e100, 1e100)
    if shape.ridge is None or gradient is None:
        covariance = offsets.T @ offsets
        return mean, shrunk(covariance, count) if shape.shrink else covariance
    slope = weights @ gradient
    covariance = geometric_mean(offsets, ((gradient - slope) * root).clip(-1e60, 1e60), shape.ridge)
    # The gradient averages to zero under the posterior, so what is left of it is sampling error.
    return mean + covariance @ slope, covariance


def _best_fit(space: Space, train: Particles, test: Particles, shares: NDArray) -> _Candidate:
    """The best way to turn these shares into a reference."""
    dim = space.real.size
    rough = _maximise(space, train, shares, _Shape(), None)
    for _ in range(2):
        rough = _maximise(space, train, _shares(rough, train), _Shape(), rough)
    shapes = [_Shape(), _Shape(shrink=False)]
    if train.gradient is not None and not space.counts.size:
        shapes += [_Shape(ridge=1e-7), _Shape(ridge=min(3 * dim / len(train), 1.0))]
    shares, candidates = _shares(rough, train), []
    for shape in shapes:
        reference = _maximise(space, train, shares, shape, rough)
        candidates.append(_best_tails(reference, shape, test[: settings.MOST_SCORED_DRAWS]))
    return min(candidates, key=lambda each: each.score)


def _best_tails(reference: StudentMixture, shape: _Shape, test: Particles) -> _Candidate:
    """The best tails and width. Draws and components are the last two axes throughout."""
    dim = reference.space.real.size
    grid = np.array(list(product(settings.DEGREES_OF_FREEDOM, settings.VARIANCES)))
    df = grid[:, 0, None, None]
    # In many dimensions a small change of width is already a large one.
    variance = grid[:, 1, None, None] ** min(1.0, 3 / np.sqrt(max(dim, 1))) * (df - 1) / df
    distance, rest = reference.distances(test.positions)
    # A draw owes nearly all its density to a few components.
    closest = np.argsort(rest + np.logaddexp(*radial(distance, dim, 8.0)), axis=0)[-3:]
    distance, rest = (np.take_along_axis(x, closest, axis=0) for x in (distance, rest))
    parts = rest - dim / 2 * np.log(variance) + np.logaddexp(*radial(distance / variance, dim, df))
    log_weights = test.log_density(1.0) - log_sum_exp(parts, axis=1)
    log_weights = np.nan_to_num(log_weights, nan=1e6).clip(-1e9, 1e9)
    # For lognormal weights, mean + variance/2 is the log of their mean. One stray draw must not
    # decide it, so the variance is that of weights clipped near their median.
    middle = np.median(log_weights, axis=1, keepdims=True)
    mismatch = (log_weights - middle).clip(-3, 5).var(axis=1)
    scores = log_weights.mean(axis=1) + mismatch / 2
    at = scores.argmin()
    return _Candidate(reference, shape, grid[at, 0], variance[at].item(), scores[at], mismatch[at])
