"""Linear and generalised linear regressions whose prior scales are learned.

A block of k columns has weights N(0, s²/k), times the noise variance if the target is a number.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, special
from scipy.optimize import minimize
from scipy.special import digamma, gammaln, logsumexp, ndtr, softmax

type Derivatives = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]
"""A concave log likelihood at (grid, d) points: its values, gradients and negated Hessians."""

_MOST_STEPS, _SETTLED = 60, 1e-3
_NEGLIGIBLE = 10.0
"""Nats below the best grid point at which another is given up."""
_CELLS = 2_000_000


@dataclass(frozen=True, eq=False)
class Posterior:
    """The mean and covariance of a model's weights, and its log evidence."""

    mean: np.ndarray
    covariance: np.ndarray
    log_z: float
    shares: np.ndarray
    """The posterior probability of each point of the grid."""

    @classmethod
    def mixing(cls, means: np.ndarray, covariances: np.ndarray, log_z: np.ndarray) -> "Posterior":
        """The moments of a mixture, whose ``log_z`` include the grid's own prior."""
        shares = softmax(log_z)
        mean = shares @ means
        spread = ((means - mean).T * shares) @ (means - mean)
        within = np.tensordot(shares, covariances, axes=1)
        return cls(mean, within + spread, float(logsumexp(log_z)), shares)


def laplace(
    derivatives: Derivatives,
    variances: np.ndarray,
    log_prior: np.ndarray,
    start: np.ndarray,
    centre: np.ndarray | float = 0.0,
) -> Posterior:
    """The posterior under the priors N(centre, diag(variances[g])), by damped Newton steps."""
    count, size = variances.shape
    at = np.tile(start, (count, 1))
    modes, heights = at.copy(), np.full(count, -np.inf)
    log_z, precisions = heights.copy(), np.tile(np.eye(size), (count, 1, 1))
    constant, active = log_prior - np.log(variances).sum(axis=1) / 2, np.arange(count)
    for turn in range(_MOST_STEPS):
        with np.errstate(all="ignore"):  # A step too far gives no number, and is halved.
            value, slope, curvature = derivatives(at[active] if turn else start[None])
        pull = (at[active] - centre) / variances[active]
        height = value - ((at[active] - centre) * pull).sum(axis=1) / 2
        rose = height >= heights[active] - 1e-9
        up, down = active[rose], active[~rose]
        at[down] = (at[down] + modes[down]) / 2
        modes[up], heights[up] = at[up], height[rose]
        precisions[up] = (curvature + diagonal(1 / variances[active]))[rose]
        gradient = (slope - pull)[rose]
        step = np.linalg.solve(precisions[up], gradient[..., None])[..., 0]
        left = (step * gradient).sum(axis=1) / 2
        log_z[up] = heights[up] + constant[up] - np.linalg.slogdet(precisions[up])[1] / 2
        at[up] += step
        hopeful = log_z[up] + 3 * left > log_z.max() - _NEGLIGIBLE
        active = np.concatenate([up[(left > _SETTLED) & hopeful], down])
        if not active.size:
            break
    kept = log_z > log_z.max() - _NEGLIGIBLE
    precisions[kept] = np.linalg.inv(precisions[kept])
    return Posterior.mixing(at, precisions, np.where(kept, log_z, -np.inf))


def diagonal(values: np.ndarray) -> np.ndarray:
    """A diagonal matrix for each row."""
    return values[..., None] * np.eye(values.shape[-1])


def weighted_gram(design: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """``design.T @ diag(w) @ design`` for each row w of the weights."""
    step = max(1, _CELLS // design.size)
    blocks = (weights[start : start + step, None] for start in range(0, len(weights), step))
    return np.concatenate([(design.T * block) @ design for block in blocks])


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


ROBUST_DEGREES = 4.0
STUDENT_INTERCEPT_SD, LOG_SCALE_SD = 2.5, 2.0
_MOST_STUDENT_STEPS, _STUDENT_SETTLED = 100, 1e-2


def log_density(residual: np.ndarray, log_scale: np.ndarray, degrees: float) -> np.ndarray:
    """A Student-t's."""
    constant = -special.betaln(0.5, degrees / 2) - math.log(degrees) / 2
    squares = (residual * np.exp(-log_scale)) ** 2
    return constant - log_scale - (degrees + 1) / 2 * np.log1p(squares / degrees)


def fit_scale(
    residual: np.ndarray,
    weights: np.ndarray,
    columns: np.ndarray,
    variances: np.ndarray,
    degrees: float,
) -> Posterior:
    """The log scale's weights, given the residuals. The first column is the constant."""

    def derivatives(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        log_scale = theta @ columns.T
        share = 1 - 1 / (1 + (residual * np.exp(-log_scale)) ** 2 / degrees)
        slope = weights * ((degrees + 1) * share - 1)
        curvature = weighted_gram(columns, weights * 2 * (degrees + 1) * share * (1 - share))
        return log_density(residual, log_scale, degrees) @ weights, slope @ columns, curvature

    start = np.zeros(len(variances))
    start[0] = math.log(np.average(np.abs(residual), weights=weights) + 1e-9)
    return laplace(derivatives, variances[None], np.zeros(1), start, centre=start)


def fit_robust(
    blocks: Sequence[Block], y: np.ndarray, columns: np.ndarray, sds: np.ndarray
) -> Posterior:
    """A regression with t₄ noise: its weights, the log scale, and that of each noise column."""
    columns = np.column_stack([np.ones(len(y)), columns])
    return over_grid(
        partial(_robust, y, columns, np.r_[LOG_SCALE_SD, sds] ** 2), blocks, STUDENT_INTERCEPT_SD
    )


def _robust(
    y: np.ndarray,
    columns: np.ndarray,
    noise_variances: np.ndarray,
    design: np.ndarray,
    variances: np.ndarray,
    log_prior: np.ndarray,
) -> Posterior:
    """Each residual carries the variance of its fit, or many columns would drive the scale to 0."""
    nu, size = ROBUST_DEGREES, design.shape[1]
    information = 2 * nu / (nu + 3) * columns.T @ columns + np.diag(1 / noise_variances)
    noise_covariance = np.linalg.inv(information)
    theta, trust = np.zeros((len(variances), columns.shape[1])), np.ones((1, len(y)))
    for _ in range(_MOST_STUDENT_STEPS):
        inverse = np.exp(-2 * theta @ columns.T)
        covariances = np.linalg.inv(
            weighted_gram(design, inverse * trust) + diagonal(1 / variances)
        )
        means = (covariances @ ((inverse * trust * y) @ design)[..., None])[..., 0]
        residual = y - means @ design.T
        unsure = np.array([((design @ c) * design).sum(axis=1) for c in covariances])
        squares = (residual**2 + unsure) * inverse
        trust = (nu + 1) / (nu + squares)
        step = ((trust * squares - 1) @ columns - theta / noise_variances) @ noise_covariance
        theta += step.clip(-1, 1)
        if np.abs(step).max() < _STUDENT_SETTLED:
            break
    log_scale = theta @ columns.T
    curvature = weighted_gram(design, (nu + 1) / (nu + 3) * np.exp(-2 * log_scale))
    joint = np.zeros((len(variances), *[size + columns.shape[1]] * 2))
    joint[:, :size, :size] = np.linalg.inv(curvature + diagonal(1 / variances))
    joint[:, size:, size:] = noise_covariance
    modes = np.hstack([means, theta])
    priors = np.hstack([variances, np.broadcast_to(noise_variances, theta.shape)])
    log_z = log_density(residual, log_scale, nu).sum(axis=1) + np.linalg.slogdet(joint)[1] / 2
    log_z -= (modes**2 / priors + np.log(priors)).sum(axis=1) / 2
    return Posterior.mixing(modes, joint, log_z + log_prior)


_SIGMAS = np.geomspace(1e-4, 5, 1000)
_VARIATIONS = np.geomspace(0.03, 4, 12)


def draw_glm(
    kind: str,
    design: np.ndarray,
    y: np.ndarray,
    classes: int,
    prior_sd: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray | None]:
    """The weights as (draws, columns[, classes − 1]), and a number's or a count's ``sigma``.

    ``sigma`` has a standard half-normal prior. A number's draws are exact but for the grid of
    ``sigma``, and the others are by Laplace's method.
    """
    if kind == "number":
        return _normal(design * prior_sd, y, prior_sd, count, rng)
    if kind == "count":
        start = np.eye(1, len(prior_sd))[0] * np.log((y.sum() + 0.5) / len(y))
        fits = [
            _fit(partial(count_derivatives, design, y, sigma**-2), prior_sd, start)
            for sigma in _VARIATIONS
        ]
        chosen = _choose(_VARIATIONS, np.array([fit.log_z for fit in fits]), count, rng)
        weights = np.empty((count, len(prior_sd)))
        for place in np.unique(chosen):
            weights[chosen == place] = _draw(fits[place], (chosen == place).sum(), rng)
        return weights, _VARIATIONS[chosen]
    widths = np.tile(prior_sd, classes - 1)
    truth = y == np.arange(1, classes)[:, None]
    weights = _draw(_fit(partial(_softmax, design, truth), widths, 0 * widths), count, rng)
    return (weights.reshape(count, classes - 1, -1).mT if classes > 2 else weights), None


def _normal(
    scaled: np.ndarray, y: np.ndarray, prior_sd: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    squares, basis = np.linalg.eigh(scaled.T @ scaled)
    along, noise = y @ scaled @ basis, _SIGMAS[:, None] ** 2
    total = noise + squares.clip(min=0)
    misfit = (y @ y - (along**2 / total).sum(axis=1)).clip(min=0) / _SIGMAS**2
    volume = np.log(total / noise).sum(axis=1) + 2 * len(y) * np.log(_SIGMAS)
    chosen = _choose(_SIGMAS, -(misfit + volume) / 2, count, rng)
    errors = np.sqrt(noise / total)[chosen] * rng.normal(size=(count, len(along)))
    return (along / total[chosen] + errors) @ basis.T * prior_sd, _SIGMAS[chosen]


def _choose(
    grid: np.ndarray, log_z: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Places on a geometric grid of a half-normal scale."""
    return rng.choice(len(grid), count, p=special.softmax(log_z - grid**2 / 2 + np.log(grid)))


def _fit(derivatives: Derivatives, prior_sd: np.ndarray, start: np.ndarray) -> Posterior:
    return laplace(derivatives, prior_sd[None] ** 2, np.zeros(1), start)


def _draw(fit: Posterior, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.multivariate_normal(fit.mean, fit.covariance, count, "ignore", method="eigh")


def _softmax(
    design: np.ndarray, truth: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first class has the score 0, and ``truth`` marks the others."""
    score = weights.reshape(len(truth), -1) @ design.T
    total = np.logaddexp(0, special.logsumexp(score, axis=0))
    p = np.exp(score - total)
    blocks = [
        list(weighted_gram(design, own * (np.eye(len(p))[k][:, None] - p)))
        for k, own in enumerate(p)
    ]
    value = score[truth].sum() - total.sum()
    return np.array([value]), ((truth - p) @ design).reshape(1, -1), np.block(blocks)[None]


class QuickFit(NamedTuple):
    """Each row's fitted mean, the root mean squared error, and the log likelihood."""

    mean: np.ndarray
    rmse: float
    log_likelihood: float


def rounded_normal(x: np.ndarray, y: np.ndarray) -> QuickFit:
    """Least squares, scored by the mass within 1/2 of ``y``, so that it compares with a count's."""
    design = np.column_stack([np.ones(len(y)), x])
    mean = design @ np.linalg.lstsq(design, y)[0]
    distance = np.abs(y - mean)
    rmse = float(np.sqrt((distance**2).mean())) or np.finfo(float).eps
    mass = ndtr((0.5 - distance) / rmse) - ndtr((-0.5 - distance) / rmse)
    return QuickFit(mean, rmse, float(np.log(np.maximum(mass, 1e-300)).sum()))


def negative_binomial(x: np.ndarray, y: np.ndarray) -> QuickFit:
    """A regression of counts with a log link, on standardised columns."""
    design = np.column_stack([np.ones(len(y)), x])

    def means(weights: np.ndarray) -> np.ndarray:
        return np.exp(np.clip(design @ weights, -50, 50))

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        mean, size = means(point[:-1]), np.exp(point[-1])
        log_p = -np.log1p(mean / size)
        terms = gammaln(y + size) - gammaln(size) - gammaln(y + 1)
        terms += size * log_p + y * np.log(mean / (mean + size))
        surplus = (y - mean) / (mean + size)
        by_size = digamma(y + size) - digamma(size) + log_p - surplus
        return -terms.mean(), -size * np.append(surplus @ design, by_size.sum()) / len(y)

    start = np.zeros(design.shape[1] + 1)
    start[0] = np.log(y.mean())
    bounds = [(None, None)] * design.shape[1] + [(-10, 14)]
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds)
    mean = means(best.x[:-1])
    return QuickFit(mean, float(np.sqrt(((y - mean) ** 2).mean())), -float(best.fun) * len(y))
