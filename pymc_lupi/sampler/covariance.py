"""Estimate a cloud's shape, from its positions and from its gradients.

For a Gaussian, the geometric mean of cov(x) and cov(∇ log p)⁻¹ is the exact covariance once
there are more points than dimensions, however the points were drawn. For several modes it is
close to the shape of one of them, which is what a local move needs.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg


def winsorise(values: NDArray) -> NDArray:
    """Centred columns, with outliers pulled in so that a heavy tail does not set the scale."""
    count = len(values)
    low, middle, high = np.sort(values, axis=0)[[count // 8, count // 2, -1 - count // 8]]
    limit = np.where(high > low, 3 * (high - low), 1e100).clip(max=1e100)
    clipped = (values - middle).clip(-limit, limit)
    return clipped - clipped.mean(axis=0)


def cholesky(covariance: NDArray) -> NDArray:
    """A lower factor, even when the scales differ hugely or the matrix is singular."""
    scale = np.sqrt(np.diag(covariance).clip(min=1e-280))
    correlation = covariance / scale / scale[:, None]
    for jitter in (1e-13, 1e-8, 1e-4):
        try:
            factor = np.linalg.cholesky(correlation + jitter * np.eye(len(scale)))
        except np.linalg.LinAlgError:
            continue
        return scale[:, None] * factor
    return np.diag(scale)


def shrunk(covariance: NDArray, count: float) -> NDArray:
    """The covariance with its correlations shrunk by as much as ``count`` points leave to noise."""
    scale = np.sqrt(np.diag(covariance).clip(min=1e-280))
    squares = np.square(covariance / scale / scale[:, None])[~np.eye(len(scale), dtype=bool)]
    share = min(1.0, np.square(1 - squares).sum() / max(count * squares.sum(), 1e-12))
    share = max(share, 0.5 if count < len(scale) else 0.0)
    return (1 - share) * covariance + share * np.diag(scale**2)


def geometric_mean(offsets: NDArray, gradients: NDArray, ridge: float) -> NDArray:
    """The geometric mean above, from centred rows scaled so that ``x.T @ x`` is a covariance.

    ``ridge`` pulls the result towards its diagonal.
    """
    spread = np.sqrt(np.square(offsets).sum(axis=0)).clip(min=1e-140)
    # Where the density has walls, its gradient understates how narrow it is.
    steepness = np.maximum(np.sqrt(np.square(gradients).sum(axis=0)), 0.25 / spread)
    scale = np.sqrt(spread / steepness)
    offsets, gradients = offsets / scale, gradients * scale
    diagonal = ridge * np.eye(len(scale))
    values, vectors = np.linalg.eigh(gradients.T @ gradients + diagonal)
    root = vectors * np.sqrt(values.clip(min=ridge))
    inner_values, inner_vectors = np.linalg.eigh(root.T @ (offsets.T @ offsets + diagonal) @ root)
    inner = inner_vectors * inner_values.clip(min=ridge**2) ** 0.25
    half = (root / values.clip(min=ridge)) @ inner
    return (half @ half.T) * scale * scale[:, None]


def refit_factor(previous: NDArray, positions: NDArray, gradients: NDArray | None) -> NDArray:
    """A lower factor of the cloud's covariance, which leans on the ``previous`` one."""
    count, dim = positions.shape
    if dim == 0:
        return previous
    whitened = solve_lower(previous, positions - np.median(positions, axis=0))
    offsets = winsorise(whitened) / np.sqrt(count)
    if not np.all(np.square(offsets).sum(axis=0) > 1e-24):
        return previous
    if gradients is None:
        covariance = shrunk(offsets.T @ offsets, count / 2)
    else:
        steep = winsorise(gradients.clip(-1e100, 1e100) @ previous) / np.sqrt(count)
        covariance = geometric_mean(offsets, steep, ridge=dim / count)
    return previous @ cholesky(covariance) if np.isfinite(covariance).all() else previous


def solve_lower(factor: NDArray, rows: NDArray) -> NDArray:
    """The rows in the coordinates where the factor's covariance is the identity."""
    return linalg.solve_triangular(factor, rows.T, lower=True, check_finite=False).T
