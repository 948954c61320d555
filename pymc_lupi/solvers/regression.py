"""Linear and generalised linear regressions in NumPy, with their evidences.

The columns come in blocks. A block of k columns has weights N(0, s²/k), times the noise variance if
the noise is normal, and s has a prior on a small grid. ``over_grid`` solves the model at every
combination of the blocks' scales, and mixes the results by their evidences. So the data choose how
far to shrink each block, and can switch one off.

A number with normal noise has a closed form. The log-concave likelihoods go through ``laplace``,
which climbs to the mode by Newton's method and takes the Gaussian that has the curvature there.
Student-t noise is not log-concave, so it has reweighted least squares of its own.

A row may have a weight, by which its log likelihood is multiplied.

Where one scale multiplies the whole prior, one eigendecomposition solves the ridge at every value
of it. That is ``RidgePath``, and ``left_out_errors`` gives such a ridge's leave-one-out errors.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, optimize, special

from pymc_lupi.solvers.linear_kernel import leverage, with_intercept

type Expansion = tuple[np.ndarray, np.ndarray, np.ndarray]
"""A log likelihood's values, slopes and negated curvatures, at each point of the grid."""
type ColumnBlock = tuple[np.ndarray, Scales]
type Solver = Callable[[np.ndarray, np.ndarray, np.ndarray], Posterior]
"""From a design, the grid's prior variances and its log prior, to the posterior."""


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
NOISE_SHAPE, NOISE_RATE = 0.5, 0.05
"""The inverse gamma prior of a standardised number's noise variance."""
INTERCEPT_SD = {"number": 10.0, "binary": 2.5, "count": 10.0}
DISPERSIONS = (0.02, 0.15, 0.6, 2.5, 10.0, 40.0)
"""The equally likely values of φ, where a count's variance is μ + φμ²."""
ROBUST_DEGREES = 4.0
STUDENT_INTERCEPT_SD, LOG_SCALE_SD = 2.5, 2.0
_SIGMAS, _VARIATIONS = np.geomspace(1e-4, 5, 1000), np.geomspace(0.03, 4, 12)
"""The grids of ``sigma`` in ``draw_glm``, for a number and for a count."""

_MOST_STEPS, _SETTLED = 60, 1e-3
_MOST_STUDENT_STEPS, _STUDENT_SETTLED = 100, 1e-2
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
        shares = special.softmax(log_z)
        mean = shares @ means
        spread = ((means - mean).T * shares) @ (means - mean)
        within = np.tensordot(shares, covariances, axes=1)
        return cls(mean, within + spread, float(special.logsumexp(log_z)), shares)

    def mapped(self, matrix: np.ndarray) -> "Posterior":
        """The posterior of ``matrix @ weights``. Unknowns past its columns are left out."""
        used = slice(matrix.shape[1])
        covariance = matrix @ self.covariance[used, used] @ matrix.T
        return replace(self, mean=matrix @ self.mean[used], covariance=covariance)

    def noise_variance(self, design: np.ndarray, y: np.ndarray, row_weights: np.ndarray) -> float:
        """The mean squared residual, averaged over the weights."""
        squares = (y - design @ self.mean) ** 2 + leverage(design, self.covariance)
        return float(np.average(squares, weights=row_weights)) + 1e-9


def fit_ridge(
    kind: str, blocks: Sequence[ColumnBlock], y: np.ndarray, row_weights: ArrayLike = 1.0
) -> Posterior:
    """The intercept and then each block's weights, for a number, a 0/1 target or a count."""
    solvers: dict[str, Callable[..., Posterior]] = {
        "number": _conjugate,
        "binary": _logistic,
        "count": _negative_binomial,
    }
    solver = partial(solvers[kind], y, np.broadcast_to(row_weights, len(y)))
    return over_grid(solver, blocks, INTERCEPT_SD[kind])


def over_grid(solver: Solver, blocks: Sequence[ColumnBlock], intercept_sd: float) -> Posterior:
    """Solve at every combination of the blocks' scales. Further unknowns follow the weights."""
    rows = len(blocks[0][0])
    blocks = [(np.ones((rows, 1)), Scales.even(intercept_sd)), *blocks]
    blocks = [(x, scales) for x, scales in blocks if x.shape[1]]
    choices = np.indices([len(scales.values) for _, scales in blocks]).reshape(len(blocks), -1)
    bases, parts, variances = [], [], []
    log_prior = np.zeros(choices.shape[1])
    for (x, scales), choice in zip(blocks, choices, strict=True):
        # The prior is the same in every direction, so only those that the rows span need solving.
        wide = x.shape[1] > rows > 0
        basis = linalg.qr(x.T, mode="economic")[0] if wide else np.eye(x.shape[1])
        bases.append(basis)
        parts.append(x @ basis if wide else x)
        variance = scales.values[choice].reshape(len(choice), -1) ** 2 / x.shape[1]
        variances.append(np.broadcast_to(variance, (len(choice), basis.shape[1])))
        log_prior += np.log(scales.probabilities[choice])
    design = np.hstack(parts)
    fit = solver(design, np.hstack(variances), log_prior)
    if design.shape[1] == sum(map(len, bases)):
        return fit
    # The directions that no row spans keep their prior.
    unseen = [
        fit.shares @ variance[:, 0] * (np.eye(len(basis)) - basis @ basis.T)
        for basis, variance in zip(bases, variances, strict=True)
    ]
    further = np.eye(len(fit.mean) - design.shape[1])
    fit = fit.mapped(linalg.block_diag(*bases, further))
    return replace(fit, covariance=fit.covariance + linalg.block_diag(*unseen, 0 * further))


def laplace(
    derivatives: Callable[[np.ndarray], Expansion],
    variances: np.ndarray,
    log_prior: np.ndarray,
    start: np.ndarray,
    centre: np.ndarray | float = 0.0,
) -> Posterior:
    """The posterior under the priors N(centre, diag(variances[g])), by damped Newton steps.

    All the grid points g climb at once. Each leaves when its mode is found, or when it can no
    longer come near the best evidence.
    """
    count, size = variances.shape
    at = np.tile(start, (count, 1))
    modes, heights = at.copy(), np.full(count, -np.inf)
    log_z, precisions = heights.copy(), np.tile(np.eye(size), (count, 1, 1))
    constant = log_prior - np.log(variances).sum(axis=1) / 2
    active = np.arange(count)
    for turn in range(_MOST_STEPS):
        with np.errstate(all="ignore"):  # A step too far gives no number, and is halved.
            value, slope, curvature = derivatives(at[active] if turn else start[None])
        pull = (at[active] - centre) / variances[active]
        height = value - ((at[active] - centre) * pull).sum(axis=1) / 2
        rose = height >= heights[active] - 1e-9
        up, down = active[rose], active[~rose]
        at[down] = (at[down] + modes[down]) / 2
        modes[up], heights[up] = at[up], height[rose]
        precisions[up] = (curvature + _diagonal(1 / variances[active]))[rose]
        gradient = (slope - pull)[rose]
        step = np.linalg.solve(precisions[up], gradient[..., None])[..., 0]
        left = (step * gradient).sum(axis=1) / 2  # The rise that the step promises.
        log_z[up] = heights[up] + constant[up] - np.linalg.slogdet(precisions[up])[1] / 2
        at[up] += step
        hopeful = log_z[up] + 3 * left > log_z.max() - _NEGLIGIBLE
        active = np.concatenate([up[(left > _SETTLED) & hopeful], down])
        if not active.size:
            break
    kept = log_z > log_z.max() - _NEGLIGIBLE
    precisions[kept] = np.linalg.inv(precisions[kept])
    return Posterior.mixing(at, precisions, np.where(kept, log_z, -np.inf))


def _diagonal(values: np.ndarray) -> np.ndarray:
    """A diagonal matrix for each row."""
    return values[..., None] * np.eye(values.shape[-1])


def weighted_gram(design: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """``design.T @ diag(w) @ design`` for each row w of the weights."""
    step = max(1, _CELLS // design.size)
    blocks = (weights[start : start + step, None] for start in range(0, len(weights), step))
    return np.concatenate([(design.T * block) @ design for block in blocks])


# Normal noise


def _conjugate(
    y: np.ndarray,
    row_weights: np.ndarray,
    design: np.ndarray,
    variances: np.ndarray,
    log_prior: np.ndarray,
) -> Posterior:
    rows, roots = row_weights.sum(), np.sqrt(row_weights)
    design, y = design * roots[:, None], y * roots
    precisions, product = design.T @ design + _diagonal(1 / variances), design.T @ y
    covariances = np.linalg.inv(precisions)
    means = covariances @ product
    misfit = np.maximum(y @ y - means @ product, 0)
    volume = np.linalg.slogdet(precisions)[1] + np.log(variances).sum(axis=1)
    noise = (2 * NOISE_RATE + misfit) / max(2 * NOISE_SHAPE + rows - 2, 1)
    log_z = _conjugate_log_z(rows, misfit, volume) + log_prior
    return Posterior.mixing(means, covariances * noise[:, None, None], log_z)


def _conjugate_log_z(rows: float, misfit: np.ndarray, log_volume: np.ndarray) -> np.ndarray:
    """The evidence of a linear model, from its penalised sum of squares and log |I + VXᵀX|."""
    shape = NOISE_SHAPE + rows / 2
    constant = math.lgamma(shape) - math.lgamma(NOISE_SHAPE) + NOISE_SHAPE * math.log(NOISE_RATE)
    constant -= rows / 2 * math.log(2 * math.pi)
    return constant - shape * np.log(NOISE_RATE + misfit / 2) - log_volume / 2


class RidgePath:
    """The ridge under each prior N(0, v σ² I), in the eigenvectors of XᵀX.

    ``sums`` is AᵀA for A = [X, y], and ``ratios`` has the values of v.
    """

    def __init__(self, sums: np.ndarray, ratios: np.ndarray) -> None:
        spectrum, self.axes = np.linalg.eigh(sums[:-1, :-1])
        along = sums[-1, :-1] @ self.axes
        # How many times more precise than the prior the posterior is, along each axis.
        self.gain = 1 + ratios[:, None] * spectrum.clip(min=0)
        self.means = ratios[:, None] * along / self.gain
        self.misfit = np.maximum(sums[-1, -1] - self.means @ along, 0)
        self.log_volume = np.log(self.gain).sum(axis=1)


def ridge_from_sums(sums: np.ndarray, rows: float, scales: Scales) -> np.ndarray:
    """The mean weights of one block with no intercept, from AᵀA for A = [X, y]."""
    path = RidgePath(sums, scales.values**2 / max(len(sums) - 1, 1))
    log_z = _conjugate_log_z(rows, path.misfit, path.log_volume) + np.log(scales.probabilities)
    return path.axes @ (special.softmax(log_z) @ path.means)


def left_out_errors(
    axes: np.ndarray, kept: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's error under a ridge that was fitted without it, and one minus its leverage.

    The ridge keeps the share ``kept`` of y along each of the design's left singular ``axes``.
    ``y`` is one target, or a row for each of several.
    """
    slack = np.maximum(1 - axes**2 @ kept, 1e-12)
    return (y - (y @ axes * kept) @ axes.T) / slack, slack


# Generalised linear models


def _fit_glm(
    by_row: Callable[[np.ndarray], Expansion],
    level: float,
    row_weights: np.ndarray | float,
    design: np.ndarray,
    variances: np.ndarray,
    log_prior: np.ndarray,
    *,
    centred: bool = False,
) -> Posterior:
    """Laplace's method for a likelihood that ``by_row`` expands in each row's score.

    The intercept starts at ``level``, and its prior is about that level too if it is ``centred``.
    """

    def derivatives(weights: np.ndarray) -> Expansion:
        value, slope, curvature = (row_weights * each for each in by_row(weights @ design.T))
        return value.sum(axis=1), slope @ design, weighted_gram(design, curvature)

    start = np.zeros(design.shape[1])
    start[0] = level
    return laplace(derivatives, variances, log_prior, start, start if centred else 0.0)


def _logistic(y: np.ndarray, row_weights: np.ndarray, *grid: np.ndarray) -> Posterior:
    def by_row(score: np.ndarray) -> Expansion:
        p = special.expit(score)
        return y * score - np.logaddexp(0, score), y - p, p * (1 - p)

    return _fit_glm(by_row, special.logit(smoothed_rate(y, row_weights)), row_weights, *grid)


def smoothed_rate(outcomes: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
    """The mean along the last axis, with half an event added so that it is never 0 or 1."""
    return (outcomes @ row_weights + 0.5) / (row_weights.sum() + 1)


def _negative_binomial(y: np.ndarray, row_weights: np.ndarray, *grid: np.ndarray) -> Posterior:
    """The average over ``DISPERSIONS``."""
    fits = [_counts(y, 1 / dispersion, row_weights, *grid) for dispersion in DISPERSIONS]
    means, covariances, log_z, shares = map(np.array, zip(*map(astuple, fits), strict=True))
    mixed = Posterior.mixing(means, covariances, log_z - math.log(len(fits)))
    return replace(mixed, shares=mixed.shares @ shares)


def _counts(
    y: np.ndarray, size: float, row_weights: np.ndarray | float, *grid: np.ndarray
) -> Posterior:
    level = math.log((y.sum() + 0.5) / len(y))
    return _fit_glm(partial(_count_terms, y, size), level, row_weights, *grid)


def _count_terms(y: np.ndarray, size: float, score: np.ndarray) -> Expansion:
    p = special.expit(score - math.log(size))
    return count_log_density(y, score, size), y - (y + size) * p, (y + size) * p * (1 - p)


def count_log_density(y: np.ndarray, log_mean: np.ndarray, size: np.ndarray | float) -> np.ndarray:
    """The log density of a negative binomial, whose variance is μ + μ²/size."""
    odds = log_mean - np.log(size)
    constant = -special.betaln(size, y + 1) - np.log(y + size)
    return constant + y * odds - (y + size) * np.logaddexp(0, odds)


def _softmax(design: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> Expansion:
    """The multinomial likelihood. The first class scores 0, and ``truth`` marks the others."""
    score = weights.reshape(len(truth), -1) @ design.T
    total = np.logaddexp(0, special.logsumexp(score, axis=0))
    p = np.exp(score - total)
    blocks = [
        list(weighted_gram(design, own * (np.eye(len(p))[k][:, None] - p)))
        for k, own in enumerate(p)
    ]
    value = score[truth].sum() - total.sum()
    return np.array([value]), ((truth - p) @ design).reshape(1, -1), np.block(blocks)[None]


# Student-t noise


def log_density(residual: np.ndarray, log_scale: np.ndarray, degrees: float) -> np.ndarray:
    """The log density of Student-t noise."""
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

    def by_row(log_scale: np.ndarray) -> Expansion:
        share = 1 - 1 / (1 + (residual * np.exp(-log_scale)) ** 2 / degrees)
        value = log_density(residual, log_scale, degrees)
        return value, (degrees + 1) * share - 1, 2 * (degrees + 1) * share * (1 - share)

    level = math.log(np.average(np.abs(residual), weights=weights) + 1e-9)
    return _fit_glm(by_row, level, weights, columns, variances[None], np.zeros(1), centred=True)


def fit_robust(
    blocks: Sequence[ColumnBlock],
    y: np.ndarray,
    columns: np.ndarray | None = None,
    sds: ArrayLike = (),
    row_weights: ArrayLike = 1.0,
) -> Posterior:
    """A regression with t₄ noise, whose log scale may be linear in ``columns``.

    The unknowns are the intercept, the weights, the log scale, and its slope in each of those
    columns. The slopes have normal priors of scale ``sds``.
    """
    noise_design = np.ones((len(y), 1)) if columns is None else with_intercept(columns)
    row_weights = np.broadcast_to(row_weights, len(y))
    solver = partial(_robust, y, row_weights, noise_design, np.r_[LOG_SCALE_SD, sds] ** 2)
    return over_grid(solver, blocks, STUDENT_INTERCEPT_SD)


def _robust(
    y: np.ndarray,
    row_weights: np.ndarray,
    columns: np.ndarray,
    noise_variances: np.ndarray,
    design: np.ndarray,
    variances: np.ndarray,
    log_prior: np.ndarray,
) -> Posterior:
    """Alternate a weighted ridge with a scoring step in the log scale's weights, ``theta``.

    Each residual carries the variance of its fit, or many columns would drive the scale to 0.
    """
    nu, size = ROBUST_DEGREES, design.shape[1]
    counted = columns * row_weights[:, None]
    information = 2 * nu / (nu + 3) * counted.T @ columns + np.diag(1 / noise_variances)
    noise_covariance = np.linalg.inv(information)
    theta, trust = np.zeros((len(variances), columns.shape[1])), np.ones((1, len(y)))
    for _ in range(_MOST_STUDENT_STEPS):
        inverse = np.exp(-2 * theta @ columns.T)
        pull = inverse * trust * row_weights
        precisions = weighted_gram(design, pull) + _diagonal(1 / variances)
        covariances = np.linalg.inv(precisions)
        means = (covariances @ ((pull * y) @ design)[..., None])[..., 0]
        residual = y - means @ design.T
        unsure = np.array([leverage(design, c) for c in covariances])
        squares = (residual**2 + unsure) * inverse
        trust = (nu + 1) / (nu + squares)
        step = ((trust * squares - 1) @ counted - theta / noise_variances) @ noise_covariance
        theta += step.clip(-1, 1)
        if np.abs(step).max() < _STUDENT_SETTLED:
            break
    log_scale = theta @ columns.T
    curvature = weighted_gram(design, (nu + 1) / (nu + 3) * np.exp(-2 * log_scale) * row_weights)
    modes = np.hstack([means, theta])
    joint = np.zeros((*modes.shape, modes.shape[1]))
    joint[:, :size, :size] = np.linalg.inv(curvature + _diagonal(1 / variances))
    joint[:, size:, size:] = noise_covariance
    priors = np.hstack([variances, np.broadcast_to(noise_variances, theta.shape)])
    log_z = log_density(residual, log_scale, nu) @ row_weights + np.linalg.slogdet(joint)[1] / 2
    log_z -= (modes**2 / priors + np.log(priors)).sum(axis=1) / 2
    return Posterior.mixing(modes, joint, log_z + log_prior)


# Draws under fixed priors, for the snapshots of a certificate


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
        rows = np.c_[design * prior_sd, y]
        path = RidgePath(rows.T @ rows, _SIGMAS**-2)
        log_z = -(path.misfit / _SIGMAS**2 + path.log_volume) / 2 - len(y) * np.log(_SIGMAS)
        chosen = _choose(_SIGMAS, log_z, count, rng)
        errors = rng.normal(size=(count, len(prior_sd))) / np.sqrt(path.gain[chosen])
        return (path.means[chosen] + errors) @ path.axes.T * prior_sd, _SIGMAS[chosen]
    variances, log_prior = prior_sd[None] ** 2, np.zeros(1)
    if kind == "count":
        fits = [_counts(y, sigma**-2, 1.0, design, variances, log_prior) for sigma in _VARIATIONS]
        chosen = _choose(_VARIATIONS, np.array([fit.log_z for fit in fits]), count, rng)
        weights = np.empty((count, len(prior_sd)))
        for place in np.unique(chosen):
            weights[chosen == place] = _draw(fits[place], (chosen == place).sum(), rng)
        return weights, _VARIATIONS[chosen]
    variances = np.tile(variances, classes - 1)
    truth = y == np.arange(1, classes)[:, None]
    fit = laplace(partial(_softmax, design, truth), variances, log_prior, np.zeros(variances.size))
    weights = _draw(fit, count, rng)
    return (weights.reshape(count, classes - 1, -1).mT if classes > 2 else weights), None


def _choose(
    grid: np.ndarray, log_z: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Places on a geometric grid of a half-normal scale."""
    return rng.choice(len(grid), count, p=special.softmax(log_z - grid**2 / 2 + np.log(grid)))


def _draw(fit: Posterior, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.multivariate_normal(fit.mean, fit.covariance, count, "ignore", method="eigh")


# Maximum likelihood, to tell a count from a number


class QuickFit(NamedTuple):
    """Each row's fitted mean, the root mean squared error, and the log likelihood."""

    mean: np.ndarray
    rmse: float
    log_likelihood: float


def rounded_normal(x: np.ndarray, y: np.ndarray) -> QuickFit:
    """Least squares, scored by the mass within 1/2 of ``y``, so that it compares with a count's."""
    design = with_intercept(x)
    mean = design @ np.linalg.lstsq(design, y)[0]
    distance = np.abs(y - mean)
    rmse = float(np.sqrt((distance**2).mean())) or np.finfo(float).eps
    mass = special.ndtr((0.5 - distance) / rmse) - special.ndtr((-0.5 - distance) / rmse)
    return QuickFit(mean, rmse, float(np.log(np.maximum(mass, 1e-300)).sum()))


def negative_binomial(x: np.ndarray, y: np.ndarray) -> QuickFit:
    """A regression of counts with a log link, on standardised columns."""
    design = with_intercept(x)

    def log_means(point: np.ndarray) -> np.ndarray:
        return np.clip(design @ point[:-1], -50, 50)

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        """``point`` is the weights, and then the logarithm of the size."""
        score, size = log_means(point), np.exp(point[-1])
        value, slope, _ = _count_terms(y, size, score)
        by_size = special.digamma(y + size) - special.digamma(size) - np.log1p(np.exp(score) / size)
        return -value.mean(), -np.append(slope @ design, (size * by_size - slope).sum()) / len(y)

    start = np.zeros(design.shape[1] + 1)
    start[0] = np.log(y.mean())
    bounds = [(None, None)] * design.shape[1] + [(-10, 14)]
    best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds)
    mean = np.exp(log_means(best.x))
    return QuickFit(mean, float(np.sqrt(((y - mean) ** 2).mean())), -float(best.fun) * len(y))
