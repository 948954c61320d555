"""The KL divergence that a map loses, from Gaussian fits to draws and to their images."""

import math

import numpy as np
from scipy import special

from pymc_lupi.records.estimate import Estimate

_BLOCKS = 8
_KNOTS = np.linspace(-2.5, 2.5, 9)

type Sample = tuple[np.ndarray, np.ndarray]
"""Draws from the posterior and from the prior, as (draws, columns)."""


def lost_divergence(before: Sample, after: Sample, *, straighten: bool) -> Estimate:
    """KL(posterior ‖ prior) of the draws less that of their images, with the jackknife's error.

    Both come from the same draws and the same kind of fit, so most of their errors cancel.
    To ``straighten`` is to make each column normal under the prior first, which changes no KL.
    """

    def without(block: int) -> float:
        kept = [np.arange(len(draws)) % _BLOCKS != block for draws in before]
        own, mapped = (
            _divergence(posterior[kept[0]], prior[kept[1]], straighten)
            for posterior, prior in (before, after)
        )
        return own - mapped

    whole, parts = without(-1), np.array([without(block) for block in range(_BLOCKS)])
    value = _BLOCKS * whole - (_BLOCKS - 1) * parts.mean()
    return Estimate(float(value), float(math.sqrt(_BLOCKS - 1) * parts.std()))


def _divergence(posterior: np.ndarray, prior: np.ndarray, straighten: bool) -> float:
    varies = np.ptp(prior, axis=0) > 0
    posterior, prior = posterior[:, varies], prior[:, varies]
    if not varies.any():
        return 0.0
    if straighten:
        knots = np.quantile(prior, special.ndtr(_KNOTS), axis=0)
        posterior, prior = (_normal_scores(draws, knots) for draws in (posterior, prior))
    centre, scale = prior.mean(axis=0), prior.std(axis=0)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(prior / scale, rowvar=False)))
    # A map may repeat a column, which adds no dimension.
    real = variances > 1e-10 * variances.max()
    white = (posterior - centre) / scale @ axes[:, real] / np.sqrt(variances[real])
    cov = np.atleast_2d(np.cov(white, rowvar=False))
    spread = np.trace(cov) - len(cov) - np.linalg.slogdet(cov)[1]
    return float(spread + (white.mean(axis=0) ** 2).sum()) / 2


def _normal_scores(draws: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Linear between the knots, and beyond them."""
    scores = np.empty_like(draws)
    for column, own in enumerate(knots.T):
        at = np.searchsorted(own[1:-1], draws[:, column])
        slopes = np.diff(_KNOTS) / np.diff(own)
        scores[:, column] = _KNOTS[at] + slopes[at] * (draws[:, column] - own[at])
    return scores
