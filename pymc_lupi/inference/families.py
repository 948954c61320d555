"""Quick maximum-likelihood regressions, to see which family suits a target."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import digamma, gammaln, ndtr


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
