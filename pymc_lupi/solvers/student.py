"""Student-t noise whose log scale is linear in some columns: alone, or around a regression."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import special

from pymc_lupi.solvers.laplace import Posterior, diagonal, laplace, weighted_gram
from pymc_lupi.solvers.ridge import Block, over_grid

ROBUST_DEGREES = 4.0
INTERCEPT_SD, LOG_SCALE_SD = 2.5, 2.0
_MOST_STEPS, _SETTLED = 100, 1e-2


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
        partial(_robust, y, columns, np.r_[LOG_SCALE_SD, sds] ** 2), blocks, INTERCEPT_SD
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
    for _ in range(_MOST_STEPS):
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
        if np.abs(step).max() < _SETTLED:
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
