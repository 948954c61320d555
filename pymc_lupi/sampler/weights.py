"""Importance weights: their effective size, their tail, and resampling by them."""

import numpy as np
from arviz_stats.base import array_stats
from numpy.typing import NDArray
from scipy import optimize


def log_sum_exp(values: NDArray, axis: int = -1) -> NDArray:
    """``scipy.special.logsumexp`` without its overhead, which matters in the inner loops."""
    top = np.max(values, axis=axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0.0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(values - top).sum(axis=axis)) + top.squeeze(axis)


def normalise(log_weights: NDArray) -> NDArray:
    """Weights that sum to one along the last axis; equal ones where all are zero."""
    top = log_weights.max(axis=-1, keepdims=True)
    weights = np.exp(np.where(np.isfinite(top), log_weights, 0.0) - np.nan_to_num(top, neginf=0.0))
    return weights / weights.sum(axis=-1, keepdims=True)


def effective_size(log_weights: NDArray) -> float:
    """Kish's effective sample size."""
    if not np.isfinite(log_weights).any():
        return 0.0
    return float(1 / np.square(normalise(log_weights)).sum())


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


def next_step(log_ratio: NDArray, longest: float, share: float) -> float:
    """The step in temperature at which ``share`` of the living particles stay effective."""
    log_ratio = log_ratio[np.isfinite(log_ratio)]
    log_ratio = log_ratio - log_ratio.max()

    def surplus(log_step: float) -> float:
        weights = np.exp(np.exp(log_step) * log_ratio)
        return float(weights.sum() ** 2 / (weights @ weights) - share * log_ratio.size)

    if surplus(np.log(longest)) >= 0:
        return longest
    # A wide prior can need a first step of 1e-12 or less, so search on a relative scale.
    shortest = np.log(1e-3) - np.log(-log_ratio.min())
    return float(np.exp(optimize.brentq(surplus, shortest, np.log(longest), xtol=0.02)))


def pareto_k(log_weights: NDArray) -> float | None:
    """The shape of the weights' upper tail, or None if the tail is too short or too flat to fit."""
    finite = log_weights[np.isfinite(log_weights)]
    if finite.size < 100 or np.ptp(np.sort(finite)[-int(3 * np.sqrt(finite.size)) :]) < 1e-8:
        return None
    with np.errstate(all="ignore"):
        shape = float(array_stats.psislw(finite.max() - finite)[1])
    return shape if np.isfinite(shape) else None
