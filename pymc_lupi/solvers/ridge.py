"""Regressions whose prior scales are learned, by summing over a grid of them.

A block of k columns has weights N(0, s²/k), times the noise variance if the target is a number.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import linalg, special

from pymc_lupi.solvers.laplace import Posterior, diagonal, laplace, weighted_gram

NOISE_SHAPE, NOISE_RATE = 0.5, 0.05
"""The inverse gamma prior of a standardised number's noise variance."""
INTERCEPT_SD = {"number": 10.0, "binary": 2.5, "count": 10.0}
DISPERSIONS = (0.02, 0.15, 0.6, 2.5, 10.0, 40.0)
"""The equally likely values of φ, where a count's variance is μ + φμ²."""


@dataclass(frozen=True, eq=False)
class Scales:
    """A prior on s. Each value is one scale, or one for each column of the block."""

    values: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def even(cls, *values: object) -> "Scales":
        """Equally likely values."""
        return cls(np.array(values), np.full(len(values), 1 / len(values)))

    def switchable(self) -> "Scales":
        """The same, with half of the mass on a scale that turns the block off."""
        return Scales(np.r_[OFF, self.values], np.r_[0.5, self.probabilities / 2])


OFF = 0.01
_GRID = 2.0 ** np.arange(-3, 5)
HALF_CAUCHY = Scales(_GRID, _GRID / (1 + _GRID**2) / (_GRID / (1 + _GRID**2)).sum())
SWITCHABLE = HALF_CAUCHY.switchable()

type Block = tuple[np.ndarray, Scales]
type Solver = Callable[[np.ndarray, np.ndarray, np.ndarray], Posterior]
"""From a design, the grid's prior variances and its log prior, to the posterior."""


def fit_ridge(kind: str, blocks: Sequence[Block], y: np.ndarray) -> Posterior:
    """The intercept and then each block's weights, for a number, a 0/1 target or a count."""
    solver = {"number": _conjugate, "binary": _logistic, "count": _negative_binomial}[kind]
    return over_grid(partial(solver, y), blocks, INTERCEPT_SD[kind])


def over_grid(solver: Solver, blocks: Sequence[Block], intercept_sd: float) -> Posterior:
    """Solve at every combination of the blocks' scales. Further unknowns follow the weights."""
    rows = len(blocks[0][0])
    blocks = [(np.ones((rows, 1)), Scales.even(intercept_sd)), *blocks]
    blocks = [(x, scales) for x, scales in blocks if x.shape[1]]
    # The prior is the same in every direction, so only those that the rows span need solving.
    bases = [
        linalg.qr(x.T, mode="economic")[0] if x.shape[1] > rows > 0 else None for x, _ in blocks
    ]
    parts = [x if q is None else x @ q for (x, _), q in zip(blocks, bases, strict=True)]
    choices = np.array([*itertools.product(*(range(len(s.values)) for _, s in blocks))]).T
    variances, log_prior = [], np.zeros(choices.shape[1])
    for (x, scales), part, choice in zip(blocks, parts, choices, strict=True):
        chosen = scales.values[choice].reshape(len(choice), -1) ** 2 / x.shape[1]
        variances.append(np.broadcast_to(chosen, (len(choice), part.shape[1])))
        log_prior += np.log(scales.probabilities[choice])
    fit = solver(np.hstack(parts), np.hstack(variances), log_prior)
    if all(q is None for q in bases):
        return fit
    maps = [np.eye(x.shape[1]) if q is None else q for x, q in zip(parts, bases, strict=True)]
    unseen = [
        fit.shares @ v[:, 0] * (np.eye(len(q)) - q @ q.T)
        for q, v in zip(maps, variances, strict=True)
    ]
    further = np.eye(len(fit.mean) - sum(part.shape[1] for part in parts))
    back = linalg.block_diag(*maps, further)
    covariance = back @ fit.covariance @ back.T + linalg.block_diag(*unseen, 0 * further)
    return replace(fit, mean=back @ fit.mean, covariance=covariance)


def conjugate_log_z(rows: float, misfit: np.ndarray, log_volume: np.ndarray) -> np.ndarray:
    """The evidence of a linear model, from its penalised sum of squares and log |I + VXᵀX|."""
    shape = NOISE_SHAPE + rows / 2
    constant = math.lgamma(shape) - math.lgamma(NOISE_SHAPE) + NOISE_SHAPE * math.log(NOISE_RATE)
    constant -= rows / 2 * math.log(2 * math.pi)
    return constant - shape * np.log(NOISE_RATE + misfit / 2) - log_volume / 2


def _conjugate(
    y: np.ndarray, design: np.ndarray, variances: np.ndarray, log_prior: np.ndarray
) -> Posterior:
    precisions, product = design.T @ design + diagonal(1 / variances), design.T @ y
    covariances = np.linalg.inv(precisions)
    means = covariances @ product
    misfit = np.maximum(y @ y - means @ product, 0)
    volume = np.linalg.slogdet(precisions)[1] + np.log(variances).sum(axis=1)
    noise = (2 * NOISE_RATE + misfit) / max(2 * NOISE_SHAPE + len(y) - 2, 1)
    log_z = conjugate_log_z(len(y), misfit, volume) + log_prior
    return Posterior.mixing(means, covariances * noise[:, None, None], log_z)


def _logistic(
    y: np.ndarray, design: np.ndarray, variances: np.ndarray, log_prior: np.ndarray
) -> Posterior:
    def derivatives(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        score = weights @ design.T
        p = special.expit(score)
        value = score @ y - np.logaddexp(0, score).sum(axis=1)
        return value, (y - p) @ design, weighted_gram(design, p * (1 - p))

    start = np.zeros(design.shape[1])
    start[0] = special.logit((y.sum() + 0.5) / (len(y) + 1))
    return laplace(derivatives, variances, log_prior, start)


def _negative_binomial(
    y: np.ndarray, design: np.ndarray, variances: np.ndarray, log_prior: np.ndarray
) -> Posterior:
    derivatives = partial(count_derivatives, design, y)
    start = np.zeros(design.shape[1])
    start[0] = math.log((y.sum() + 0.5) / len(y))
    log_prior = log_prior - math.log(len(DISPERSIONS))
    fits = [laplace(partial(derivatives, 1 / d), variances, log_prior, start) for d in DISPERSIONS]
    moments = (
        np.array([getattr(f, name) for f in fits]) for name in ("mean", "covariance", "log_z")
    )
    mixed = Posterior.mixing(*moments)
    return replace(mixed, shares=mixed.shares @ np.array([fit.shares for fit in fits]))


def count_derivatives(
    design: np.ndarray, y: np.ndarray, size: float, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A negative binomial regression's log likelihood, as Laplace's method takes it."""
    score = weights @ design.T
    p = special.expit(score - math.log(size))
    value = count_log_density(y, score, size).sum(axis=1)
    curvature = weighted_gram(design, (y + size) * p * (1 - p))
    return value, (y - (y + size) * p) @ design, curvature


def count_log_density(y: np.ndarray, log_mean: np.ndarray, size: np.ndarray | float) -> np.ndarray:
    """A negative binomial's, whose variance is μ + μ²/size."""
    odds = log_mean - np.log(size)
    constant = -special.betaln(size, y + 1) - np.log(y + size)
    return constant + y * odds - (y + size) * np.logaddexp(0, odds)
