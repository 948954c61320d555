"""Importance weights that take rows out of a posterior."""

import math

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import softmax

# Weights this even have no tail to smooth, and fitting one for each of many rows is slow.
_EVEN_SHARE = 0.8
# Pareto k cannot see the danger when a few draws already hold all the weight.
_LEAST_DRAWS = 25
_LEVERAGE = 0.55
# The variance of the log weights at a leverage of 0.77.
_WIDE = 0.3


def effective_size(weights: np.ndarray) -> np.ndarray:
    """The effective number of draws, along the first axis."""
    return weights.sum(axis=0) ** 2 / (weights**2).sum(axis=0)


def leave_out_weights(log_likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pareto-smoothed weights that remove each column from equally weighted draws.

    Returns the weights, which sum to one over the draws, and which columns they fail for.
    """
    draws = len(log_likelihood)
    weights = softmax(-log_likelihood, axis=0)
    failed = np.zeros(weights.shape[1], dtype=bool)
    limit = min(1 - 1 / math.log10(draws), 0.7)
    for column in np.flatnonzero(effective_size(weights) < _EVEN_SHARE * draws):
        smoothed, k = _smooth(log_likelihood[:, column])
        if smoothed is not None:
            weights[:, column] = smoothed
            failed[column] = k > limit or _has_leverage(log_likelihood[:, column], k)
    return weights, failed | ~(effective_size(weights) >= _LEAST_DRAWS)


def _has_leverage(log_likelihood: np.ndarray, k: float) -> bool:
    """Whether the row decides most of some parameter, as when it has a latent value of its own.

    The true k is then near 1, but its estimate falls below 0.7 for one such row in four, and the
    score is a nat too high. For a normal posterior k is the leverage h, and the cumulants of the
    log weight, κ₂ = h²/2 + b² and κ₃ = 3hκ₂ − h³/2, give a second opinion.
    """
    centred = log_likelihood.mean() - log_likelihood
    second, third = np.mean(centred**2), np.mean(centred**3)
    skewed = third > 3 * _LEVERAGE * second - _LEVERAGE**3 / 2
    return bool(second > _WIDE and (skewed or k > _LEVERAGE))


def _smooth(log_likelihood: np.ndarray) -> tuple[np.ndarray | None, float]:
    """ArviZ's smoothing, or nothing when ties in the tail (a zero-one loss) leave none to fit."""
    try:
        with np.errstate(all="ignore"):
            log_weights, k = array_stats.psislw(log_likelihood)
    except ValueError:
        return None, 0.0
    tail = np.sort(log_likelihood)[: 3 * math.isqrt(len(log_likelihood))]
    if len(np.unique(tail)) < 5 or not np.isfinite(log_weights).any() or np.isnan(k):
        return None, 0.0
    return np.exp(log_weights), float(k)
