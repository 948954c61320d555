"""Laplace's method at every point of a grid of Gaussian priors, averaged by the evidences."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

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
