"""Choose coordinates in which a hierarchical posterior has no funnel."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.sampler.bridge import Bridge
from pymc_lupi.sampler.settings import SETTINGS


def recentre(bridge: Bridge, natural: NDArray, beta: float, rng: np.random.Generator) -> Bridge:
    """The bridge from the prior, in coordinates that suit these positions at this temperature.

    Each hierarchical column gets a Gaussian stand-in for its likelihood. The curvature comes
    from differences of the gradient along random signs (Hutchinson's estimator of a diagonal).
    """
    target, probes = bridge.target.recentred(None), SETTINGS.curvature_probes
    if (columns := target.space.hierarchical).size and target.differentiable:
        positions = natural[rng.choice(len(natural), probes)]
        values, nudged = positions[:, columns], positions.copy()
        width = np.median(np.abs(values - np.median(values, axis=0)), axis=0)
        nudge = 1e-2 * width.clip(min=1e-12) * rng.choice([-1.0, 1.0], values.shape)
        nudged[:, columns] += nudge
        # The likelihood's gradient is the tempered density's less the prior's.
        points, betas = np.vstack([positions, nudged] * 2), np.repeat([beta, 0.0], 2 * probes)
        bridge.tally.evaluations += len(points)
        among = np.searchsorted(target.space.continuous, columns)
        tempered, prior = np.split(target.gradient(points, betas)[2][:, among], 2)
        here, there = np.split(tempered - prior, 2)
        precision = _midmean((here - there) / nudge).clip(min=0.0)
        shift = _midmean(here + precision * values) * (precision > 0)
        target = target.recentred((precision, shift))
    return replace(bridge, target=target, reference=None)


def _midmean(samples: NDArray) -> NDArray:
    """Each column's mean without its outer quarters."""
    ordered = np.sort(np.nan_to_num(samples, posinf=0.0, neginf=0.0), axis=0)
    return ordered[len(ordered) // 4 : -(len(ordered) // 4)].mean(axis=0)
