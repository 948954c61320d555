"""Choose coordinates in which a hierarchical posterior has no funnel."""

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.sampler.paths import Path
from pymc_lupi.sampler.target import Target

PROBES = 32


def recentre(path: Path, natural: NDArray, beta: float, rng: np.random.Generator) -> Target:
    """The path's target in coordinates that suit these positions at this temperature.

    Each hierarchical column gets a Gaussian stand-in for its likelihood. The curvature comes
    from differences of the gradient along random signs (Hutchinson's estimator of a diagonal).
    """
    target = path.target.recentred(None)
    columns = target.space.hierarchical
    if not (columns.size and target.differentiable):
        return target
    among = np.searchsorted(target.space.continuous, columns)
    positions = natural[rng.choice(len(natural), PROBES)]

    values = positions[:, columns]
    width = np.median(np.abs(values - np.median(values, axis=0)), axis=0)
    nudge = 1e-2 * width.clip(min=1e-12) * rng.choice([-1.0, 1.0], values.shape)
    nudged = positions.copy()
    nudged[:, columns] += nudge
    # The likelihood's gradient is the tempered density's less the prior's.
    points, betas = np.vstack([positions, nudged] * 2), np.repeat([beta, 0.0], 2 * PROBES)
    path.evaluations += len(points)
    here, there = np.split(
        np.subtract(*np.split(target.gradient(points, betas)[2][:, among], 2)), 2
    )
    precision = _typical((here - there) / nudge).clip(min=0.0)
    return target.recentred((precision, _typical(here + precision * values) * (precision > 0)))


def _typical(samples: NDArray) -> NDArray:
    """Each column's mean without its outer quarters."""
    ordered = np.sort(np.nan_to_num(samples, posinf=0.0, neginf=0.0), axis=0)
    return ordered[len(ordered) // 4 : -(len(ordered) // 4)].mean(axis=0)
