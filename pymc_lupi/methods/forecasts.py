"""Predictions from posterior draws, in NumPy. Arrays are shaped (rows, draws[, classes])."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
from scipy.optimize.elementwise import find_root

from pymc_lupi.records.rows import Arrays
from pymc_lupi.records.table import TargetColumn

type Score = tuple[np.ndarray, np.ndarray | float]
"""Each row's score under each draw, and the variance of a Gaussian error in it."""

SIMULATIONS = 8192
_CELLS = 500_000
_ENDS = np.array([0.025, 0.975])


def dot(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """``x @ weights`` for each draw of the weights."""
    return np.tensordot(x, weights, axes=(1, 1))


def linear(x: np.ndarray, draws: Arrays) -> Score:
    """The score of a linear model, which has no ``weights`` if there is no feature."""
    if not x.shape[1]:
        return np.repeat(draws["intercept"][None], len(x), axis=0), 0.0
    return draws["intercept"] + dot(x, draws["weights"]), 0.0


@dataclass(frozen=True, eq=False)
class DrawForecaster:
    """The average over the draws of a likelihood in ``models.outcomes``, with its ``sigma``."""

    target: TargetColumn
    draws: Arrays
    score: Callable[[np.ndarray, Arrays], Score]

    def predict(self, rows: Arrays, seed: int) -> Arrays:
        """Class probabilities, or the mean and a 95% interval. Only a count's is simulated."""
        blocks = (self.score(rows["x"][block], self.draws) for block in self._blocks(rows))
        if self.target.levels:
            return {"p": np.vstack([np.exp(_log_p(*block)).mean(axis=1) for block in blocks])}
        summary = _normal_summary if self.target.kind == "number" else _count_summary
        found = np.vstack([summary(*block, self.draws["sigma"], seed) for block in blocks])
        whole = self.target.kind == "count" and np.isfinite(found).all()
        lower, upper = found[:, 1:].T.astype(int if whole else float)
        return {"mean": found[:, 0], "lower": lower, "upper": upper}

    def log_score(self, rows: Arrays, seed: int) -> np.ndarray:
        """The log of each row's predictive density at its ``y``."""
        parts = []
        for block in self._blocks(rows):
            (score, variance), y = self.score(rows["x"][block], self.draws), rows["y"][block]
            if self.target.levels:
                logs = _log_p(score, variance)[np.arange(len(y)), :, y]
            elif self.target.kind == "count":
                logs = _count_log_density(y[:, None], score, variance, self.draws["sigma"])
            else:
                variance = variance + self.draws["sigma"] ** 2
                logs = -((y[:, None] - score) ** 2 / variance + np.log(2 * np.pi * variance)) / 2
            parts.append(special.logsumexp(logs, axis=1) - np.log(logs.shape[1]))
        return np.concatenate(parts)

    def _blocks(self, rows: Arrays) -> Iterator[slice]:
        draws = max(SIMULATIONS, *map(len, self.draws.values()))
        step = max(1, _CELLS // (draws * (len(self.target.levels) or 1)))
        return (slice(start, start + step) for start in range(0, len(rows["x"]) or 1, step))


def _log_p(score: np.ndarray, variance: np.ndarray | float) -> np.ndarray:
    logits = np.atleast_3d(score / np.sqrt(1 + np.pi * variance / 8))
    return special.log_softmax(np.insert(logits, 0, 0, axis=2), axis=2)


def _normal_summary(
    mean: np.ndarray, variance: np.ndarray | float, sigma: np.ndarray, seed: int
) -> np.ndarray:
    sd = np.broadcast_to(np.sqrt(sigma**2 + variance), mean.shape)

    def excess(value: np.ndarray, row: np.ndarray, level: np.ndarray) -> np.ndarray:
        return special.ndtr((value[..., None] - mean[row]) / sd[row]).mean(axis=-1) - level

    # A mixture's quantile lies among those of its components.
    own = mean + sd * special.ndtri(_ENDS)[:, None, None]
    bracket = (own - sd / 8).min(axis=2), (own + sd / 8).max(axis=2)
    cases = np.arange(len(mean)), _ENDS[:, None]
    ends = find_root(excess, bracket, args=cases, tolerances={"fatol": 1e-12}).x
    return np.column_stack([mean.mean(axis=1), *ends])


def _count_summary(
    score: np.ndarray, variance: np.ndarray | float, sigma: np.ndarray, seed: int
) -> np.ndarray:
    """Every row gets the same random numbers, so that its interval depends on it alone."""
    rng, sd = np.random.default_rng(seed), np.broadcast_to(np.sqrt(variance), score.shape)
    shape = (-(-SIMULATIONS // len(sigma)), len(sigma))
    noise, gamma = rng.normal(size=shape), rng.gamma(_alpha(sigma), 1 / _alpha(sigma), shape)
    ends = np.empty((len(score), 2))
    for row in range(len(score)):
        # NumPy draws no Poisson count with a much higher rate, so such an end is infinite.
        rate = np.minimum(gamma * np.exp(score[row] + sd[row] * noise), 1e18)
        counts = np.random.default_rng([seed, 1]).poisson(rate)
        ends[row] = np.quantile(counts, _ENDS, method="inverted_cdf")
    ends[ends > 9e17] = np.inf
    return np.column_stack([np.exp(score + variance / 2).mean(axis=1), ends])


def _alpha(sigma: np.ndarray) -> np.ndarray:
    return 1 / (sigma**2 + 1e-6)


def _count_log_density(
    y: np.ndarray, score: np.ndarray, variance: np.ndarray | float, sigma: np.ndarray
) -> np.ndarray:
    """A negative binomial's, with the score's error u integrated out by adaptive quadrature."""
    alpha, sd = _alpha(sigma), np.sqrt(variance)
    odds, constant = score - np.log(alpha), -special.betaln(alpha, y + 1) - np.log(y + alpha)

    def given(u: np.ndarray | float) -> np.ndarray:
        return constant + y * (odds + sd * u) - (y + alpha) * np.logaddexp(0, odds + sd * u)

    if not np.any(variance):
        return given(0.0)
    # The integrand's slope falls by 1 or more for each unit of u, which brackets its mode.
    reach = np.abs(_slope(0.0, odds, sd, y, alpha)) + 1
    u = find_root(_slope, (-reach, reach), args=(odds, sd, y, alpha), tolerances={"fatol": 0.1}).x
    p = special.expit(odds + sd * u)
    precision = 1 + variance * (y + alpha) * p * (1 - p)
    total = np.full(score.shape, -np.inf)
    for node, weight in zip(*special.roots_hermitenorm(16), strict=True):
        at = u + node / np.sqrt(precision)
        total = np.logaddexp(total, given(at) + (node**2 - at**2) / 2 + np.log(weight))
    return total - np.log(2 * np.pi * precision) / 2


def _slope(u: Any, odds: np.ndarray, sd: Any, y: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    return sd * (y - (y + alpha) * special.expit(odds + sd * u)) - u
