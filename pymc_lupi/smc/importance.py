"""Importance weights: their effective size, their tail, resampling, and leaving rows out.

Draws from one density stand for another once each is weighted by the ratio of the two. That works
while the weights are even. Kish's effective size says how even they are, and the shape k of a
Pareto law fitted to the largest says whether rarer and heavier ones are still to come. Weighting
posterior draws by one over a row's likelihood gives the posterior without that row.

References
----------
Vehtari, Simpson, Gelman, Yao and Gabry (2024), "Pareto smoothed importance sampling".
Vehtari, Gelman and Gabry (2017), "Practical Bayesian model evaluation using leave-one-out
cross-validation and WAIC".
Zhang and Stephens (2009), "A new and efficient estimation method for the generalized Pareto
distribution".
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from pymc_lupi.smc import settings
from pymc_lupi.smc.draws import blocks


def log_sum_exp(values: NDArray, axis: int = -1) -> NDArray:
    """``scipy.special.logsumexp`` without its overhead, which matters in the inner loops."""
    axis %= values.ndim
    if values.size > 4096 and 1 < math.prod(values.shape[axis + 1 :]) < 32 < values.shape[axis]:
        # NumPy is slow when its innermost loop is short.
        values, axis = np.moveaxis(values, axis, -1).copy(), -1
    top = np.max(values, axis=axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0.0)
    shifted = values - top
    with np.errstate(divide="ignore"):
        return np.log(np.exp(shifted, out=shifted).sum(axis=axis)) + top.squeeze(axis)


def normalise(log_weights: NDArray) -> NDArray:
    """Weights that sum to one along the last axis; equal ones where all are zero."""
    top = log_weights.max(axis=-1, keepdims=True)
    weights = np.exp(np.where(np.isfinite(top), log_weights, 0.0) - np.nan_to_num(top, neginf=0.0))
    return weights / weights.sum(axis=-1, keepdims=True)


def effective_size(log_weights: NDArray) -> NDArray:
    """Kish's effective sample size along the last axis; 0 where the weights have no finite sum."""
    sizes = 1 / np.square(normalise(log_weights)).sum(axis=-1)
    return np.where(np.isfinite(log_weights.max(axis=-1)), sizes, 0.0)


def resample(log_weights: NDArray, count: int, rng: np.random.Generator) -> NDArray:
    """Systematic resampling. The indices come out sorted, so copies are neighbours."""
    edges = np.cumsum(normalise(log_weights))
    points = (rng.random() + np.arange(count)) / count
    return np.searchsorted(edges, points * edges[-1], side="right").clip(max=len(edges) - 1)


def resample_groups(log_weights: NDArray, rng: np.random.Generator) -> NDArray:
    """Resample within each row. The indices count through all the rows."""
    size = log_weights.shape[1]
    return np.concatenate(
        [at * size + resample(row, size, rng) for at, row in enumerate(log_weights)]
    )


def pareto_k(log_weights: NDArray) -> float | None:
    """The shape of the weights' upper tail, or None if the tail is too short or too flat to fit.

    This is Zhang and Stephens's estimate, shrunk towards 0.5 as in PSIS. ArviZ gives the same, but
    nothing else in a fit imports ``arviz_stats``, which takes about a second.
    """
    finite = np.sort(log_weights[np.isfinite(log_weights)])
    size = int(min(3 * np.sqrt(finite.size), finite.size / 5))
    if finite.size < 100 or np.ptp(finite[-size:]) < 1e-8:
        return None
    with np.errstate(all="ignore"):
        weights = np.exp(finite[-size - 1 :] - finite[-1])
        excess, grid = weights[1:] - weights[0], np.arange(30 + math.isqrt(size)) + 0.5
        rates = 1 / excess[-1] + (1 - np.sqrt(len(grid) / grid)) / (3 * excess[(size - 2) // 4])
        shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
        rate = softmax(size * (np.log(-rates / shapes) - shapes - 1)) @ rates
        shape = (np.log1p(-rate * excess).sum() + 5) / (size + 10)
    return float(shape) if np.isfinite(shape) else None


def leave_out_weights(log_likelihood: NDArray) -> tuple[NDArray, NDArray]:
    """Pareto-smoothed weights that remove each column from equally weighted draws.

    Returns the weights, which sum to one over the draws, and which columns they fail for.
    """
    draws, count = log_likelihood.shape
    weights, failed = np.empty((draws, count)), np.empty(count, dtype=bool)
    for block in blocks(count, draws):
        weights[:, block], failed[block] = _leave_out(np.asarray(log_likelihood[:, block], float))
    return weights, failed


def _leave_out(log_likelihood: NDArray) -> tuple[NDArray, NDArray]:
    draws = len(log_likelihood)
    weights, sizes = softmax(-log_likelihood, axis=0), effective_size(-log_likelihood.T)
    failed = np.zeros(len(sizes), dtype=bool)
    limit = min(1 - 1 / math.log10(draws), settings.MOST_PARETO_K)
    for column in np.flatnonzero((sizes > 0) & (sizes < settings.EVEN_WEIGHTS * draws)):
        smoothed, k = _smooth(log_likelihood[:, column])
        if smoothed is not None:
            weights[:, column], sizes[column] = np.exp(smoothed), effective_size(smoothed)
            failed[column] = k > limit or _has_leverage(log_likelihood[:, column], k)
    return weights, failed | (sizes < settings.FEWEST_LEFT_OUT_DRAWS)


def _has_leverage(log_likelihood: NDArray, k: float) -> bool:
    """Whether the row decides most of some parameter, as when it has a latent value of its own.

    The true k is then near 1, but its estimate falls below 0.7 for one such row in four, and the
    score is a nat too high. For a normal posterior k is the leverage h, and the cumulants of the
    log weight, κ₂ = h²/2 + b² and κ₃ = 3hκ₂ − h³/2, give a second opinion.
    """
    centred = log_likelihood.mean() - log_likelihood
    second, third = np.mean(centred**2), np.mean(centred**3)
    skewed = third > 3 * settings.MOST_LEVERAGE * second - settings.MOST_LEVERAGE**3 / 2
    return bool(second > settings.WIDE_LOG_WEIGHTS and (skewed or k > settings.MOST_LEVERAGE))


def _smooth(log_likelihood: NDArray) -> tuple[NDArray | None, float]:
    """ArviZ's smoothing, or nothing when ties in the tail (a zero-one loss) leave none to fit."""
    try:
        with np.errstate(all="ignore"):
            log_weights, k = _psis(log_likelihood)
    except ValueError:
        return None, 0.0
    tail = np.sort(log_likelihood)[: 3 * math.isqrt(len(log_likelihood))]
    if len(np.unique(tail)) < 5 or not np.isfinite(log_weights).any() or np.isnan(k):
        return None, 0.0
    return log_weights, float(k)


def _psis(log_likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from arviz_stats.base import array_stats  # It is slow to import, and `train` does not need it.

    return array_stats.psislw(log_likelihood)
