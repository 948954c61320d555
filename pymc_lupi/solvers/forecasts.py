"""Forecasts, which are the predicted distributions of some rows' outcomes.

Every model, whatever fitted it, is a ``Forecaster`` that gives a ``Forecast``. Predictions and log
scores are read from that here, once. The two forecasts with closed forms, ``Mixture`` and
``Probabilities``, can also be averaged exactly, as a certificate needs.

References
----------
Gneiting and Raftery (2007), "Strictly proper scoring rules, prediction, and estimation".
Mudholkar and Hutson (2000), "The epsilon-skew-normal distribution for analyzing near-normal data".
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy import special, stats
from scipy.optimize.elementwise import find_root

from pymc_lupi.errors import LupiError
from pymc_lupi.results.record import Arrays
from pymc_lupi.smc.draws import take

CENTRAL = (0.025, 0.975)
"""The shares at the ends of a 95% interval."""
# NumPy draws no count whose rate is far past this.
_LARGEST_RATE = 1e15
_COLUMNS = 24
_FEW_SHARES = 16


class Forecast(Protocol):
    """What a model says of some rows. Each array has the rows first, after any axis of shares."""

    @property
    def mean(self) -> np.ndarray:
        """The expected outcome, or for classes the probability of each."""

    def quantile(self, shares: Sequence[float]) -> np.ndarray:
        """Those of the outcome, or for classes those of each probability over the posterior."""

    def log_density(self, y: Any) -> np.ndarray:
        """At each row's outcome."""


class Forecaster[F: Forecast](Protocol):
    """A fitted model that reads no PI."""

    @property
    def categorical(self) -> bool:
        """Whether it predicts classes."""

    @property
    def block(self) -> int | None:
        """How many rows fit in memory at once; None if it divides the rows itself."""

    def forecast(self, rows: Arrays, seed: int) -> F:
        """A row's forecast does not depend on the other rows."""


def forecasts[F: Forecast](
    model: Forecaster[F], rows: Arrays, seed: int
) -> Iterator[tuple[F, Any]]:
    """The forecast of each block of rows, with the block's outcomes if the rows have a ``y``."""
    if model.block is None:
        yield model.forecast(rows, seed), None
        return
    for start in range(0, len(next(iter(rows.values()))), model.block):
        block = take(rows, slice(start, start + model.block))
        yield model.forecast(block, seed), block.get("y")


def predict(model: Forecaster[Any], rows: Arrays, seed: int, *, interval: bool) -> list[np.ndarray]:
    """The means, and after them the two ends of a 95% interval, if asked."""
    blocks = [
        [forecast.mean, *(forecast.quantile(CENTRAL) if interval else ())]
        for forecast, _ in forecasts(model, rows, seed)
    ]
    return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]


def log_score(model: Forecaster[Any], rows: Arrays, seed: int) -> np.ndarray:
    """The log predictive density of each row's outcome."""
    return np.concatenate([each.log_density(y) for each, y in forecasts(model, rows, seed)])


@dataclass(frozen=True, eq=False)
class Probabilities:
    """For each row, the probability of each class."""

    mean: np.ndarray
    """(rows, classes)."""
    doubt: Callable[[], np.ndarray] | None = None
    """Gives the standard deviations of their log odds."""

    def quantile(self, shares: Sequence[float]) -> np.ndarray:
        if self.doubt is None:
            raise LupiError(
                "The certified predictor's probabilities have no intervals. Use another."
            )
        shifts = np.multiply.outer(special.ndtri(shares), self.doubt())
        return special.expit(special.logit(self.mean) + shifts)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return np.log(self.mean[np.arange(len(y)), y.astype(int)])


@dataclass(frozen=True, eq=False)
class Mixture:
    """For each row, a mixture of Student-t laws, or of negative binomials if it is ``counted``."""

    means: np.ndarray
    """(rows, parts)."""
    scales: np.ndarray
    """(rows, parts). A count's is its dispersion φ, in the variance μ + φμ²."""
    degrees: np.ndarray
    """For each part; infinite for a normal law."""
    skews: np.ndarray
    """For each part. The scale is 1 + skew times as large above the mode, and 1 − skew below."""
    weights: np.ndarray
    counted: bool

    @classmethod
    def even(
        cls,
        means: np.ndarray,
        scales: np.ndarray | float,
        degrees: float,
        skew: float = 0.0,
        *,
        counted: bool,
    ) -> "Mixture":
        """Parts of equal weight and shape."""
        parts = np.ones(means.shape[1])
        means = means.clip(1e-12, _LARGEST_RATE) if counted else means
        scales = np.broadcast_to(scales, means.shape)
        return cls(means, scales, degrees * parts, skew * parts, parts / len(parts), counted)

    @property
    def mean(self) -> np.ndarray:
        """Each row's."""
        return self._moments[0] @ self.weights

    @property
    def sd(self) -> np.ndarray:
        """Each row's."""
        means, variances = self._moments
        return np.sqrt((variances + (means - self.mean[:, None]) ** 2) @ self.weights)

    def rescaled(self, center: float, scale: float) -> "Mixture":
        """The law of ``center + scale * outcome``. Only a number has other units."""
        return replace(self, means=center + scale * self.means, scales=scale * self.scales)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        """Each row's, at its outcome."""
        return special.logsumexp(self._log_densities(y[:, None]) + np.log(self.weights), axis=1)

    def cdf(self, at: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Each row's, or each of those rows'."""
        return self._cdfs(at[:, None], rows) @ self.weights

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count, rows) independent outcomes."""
        parts = rng.choice(len(self.weights), (count, len(self.means)), p=self.weights)
        return self._draws(parts, rng)

    def quantile(self, shares: Sequence[float]) -> np.ndarray:
        """(shares, rows)."""
        return np.array([*map(self._least_count if self.counted else self._root, shares)])

    def _root(self, share: float) -> np.ndarray:
        """A single law has a closed form, and a mixture's is the root of its CDF."""
        if len(self.weights) == 1:
            return self._quantiles(share)[:, 0]
        low, high = self._bracket(share)
        rows = np.flatnonzero(low < high)
        found = find_root(
            lambda at, rows: self.cdf(at, rows) - share,
            (low[rows], high[rows]),
            args=(rows,),
            tolerances={"fatol": 1e-9},
        )
        # There is no root where the lowest has that share already, as an amount of 0 may.
        low[rows[found.success]] = found.x[found.success]
        return low

    def _bracket(self, share: float) -> tuple[np.ndarray, np.ndarray]:
        """By Cantelli's inequality."""
        reach = self.sd / np.sqrt(min(share, 1 - share))
        return self.mean - reach, self.mean + reach + 1

    def _least_count(self, share: float) -> np.ndarray:
        """Stride out from a log-normal law's quantile, and then halve what is left."""
        mean, sd = self.mean, self.sd
        width = np.sqrt(np.log1p((sd / mean) ** 2))
        guess = mean * np.exp(width * special.ndtri(share) - width**2 / 2)
        ends = np.array([guess, -np.ones(len(sd)), self._bracket(share)[1]])
        (at, low, high), stride = ends.clip(max=2.0**61).astype(np.int64), 1
        while (rows := np.flatnonzero(high - low > 1)).size:
            tried = np.where((low < at) & (at < high), at, (low + high) // 2)[rows]
            enough = self.cdf(tried, rows) >= share
            high[rows[enough]], low[rows[~enough]] = tried[enough], tried[~enough]
            at[rows], stride = tried + np.where(enough, -stride, stride), min(2 * stride, 2**61)
        return high

    # These are of each part, as (rows, parts).

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance."""
        if self.counted:
            return self.means, self.means * (1 + self.scales * self.means)
        square = (1 + 3 * self.skews**2) / (1 - 2 / self.degrees)
        return self.means, self.scales**2 * (square - self._lean**2)

    def _log_densities(self, y: np.ndarray) -> np.ndarray:
        if self.counted:
            return stats.nbinom.logpmf(y, *self._trials(slice(None)))
        return skewed_log_density(y - self.means, self.scales, self.degrees, self.skews)

    def _cdfs(self, at: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        if self.counted:
            size, p = self._trials(rows)
            return special.betainc(size, np.floor(at) + 1 + 1e-12, p)
        past = (at - self.means[rows]) / self.scales[rows] + self._lean
        side, normal = 1 + self.skews * np.sign(past), np.isinf(self.degrees).all()
        shares = special.ndtr(past / side) if normal else special.stdtr(self.degrees, past / side)
        return side * shares - np.heaviside(past, 0.5) * self.skews

    def _quantiles(self, share: Any) -> np.ndarray:
        above = share > (1 - self.skews) / 2
        side = 1 + np.where(above, self.skews, -self.skews)
        past = side * special.stdtrit(self.degrees, (share + above * self.skews) / side)
        return self.means + self.scales * (past - self._lean)

    def _draws(self, parts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        rows = np.arange(len(self.means))
        means, scales, skews = self.means[rows, parts], self.scales[rows, parts], self.skews[parts]
        if self.counted:
            return rng.poisson(rng.gamma(1 / scales, scales * means).clip(max=_LARGEST_RATE))
        past = rng.standard_t(self.degrees.clip(max=1e9)[parts])
        if skews.any():
            past = np.abs(past) * (skews + np.sign(skews + rng.uniform(-1, 1, parts.shape)))
        return means + scales * (past - self._lean[parts])

    def _trials(self, rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        return 1 / self.scales[rows], 1 / (1 + self.scales[rows] * self.means[rows])

    @property
    def _lean(self) -> np.ndarray:
        return _lean(self.degrees, self.skews)


def skewed_log_density(
    residuals: np.ndarray, scales: np.ndarray, degrees: np.ndarray, skews: np.ndarray
) -> np.ndarray:
    """That of two-piece Student-t noise whose mean is 0."""
    past, degrees = residuals / scales + _lean(degrees, skews), degrees.clip(max=1e12)
    squares = (past / (1 + skews * np.sign(past))) ** 2
    constant = special.betaln(0.5, degrees / 2) + np.log(scales * np.sqrt(degrees))
    return -constant - (degrees + 1) / 2 * np.log1p(squares / degrees)


def _lean(degrees: np.ndarray, skews: np.ndarray) -> np.ndarray:
    """How many scales the mean lies above the mode."""
    degrees = degrees.clip(max=1e12)
    return 4 * skews * np.sqrt(degrees) / ((degrees - 1) * special.beta(0.5, degrees / 2))


type ClosedForm = Mixture | Probabilities


def averaged(parts: Sequence[ClosedForm], weights: Sequence[float]) -> ClosedForm:
    """The mixture of several forecasts of the same rows."""
    mixtures = [part for part in parts if isinstance(part, Mixture)]
    if not mixtures:
        return Probabilities(np.tensordot(weights, np.array([part.mean for part in parts]), axes=1))
    names = [each.name for each in fields(mixtures[0]) if each.name != "counted"]
    joined: Any = {name: np.hstack([getattr(each, name) for each in mixtures]) for name in names}
    joined["weights"] *= np.repeat(weights, [len(each.weights) for each in mixtures])
    return replace(mixtures[0], **joined)


def quantiles(outcomes: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """The quantiles of (draws, ...) outcomes, as outcomes themselves.

    It is ``np.quantile`` by the inverted CDF. For a few shares, selecting one rank at a time, in a
    few columns that fit in the cache, is several times faster.
    """
    columns = outcomes.reshape(len(outcomes), -1)
    ranks = np.quantile(np.arange(len(outcomes)), shares, method="inverted_cdf")
    if len(shares) > _FEW_SHARES:
        return np.sort(outcomes, axis=0)[ranks.astype(int)]
    ends = np.empty((len(shares), columns.shape[1]), outcomes.dtype)
    for start in range(0, columns.shape[1], _COLUMNS):
        block = columns[:, start : start + _COLUMNS].copy().T.copy()
        for end, rank in zip(ends, ranks, strict=True):
            block.partition(rank, axis=1)
            end[start : start + _COLUMNS] = block[:, rank]
    return ends.reshape(len(shares), *outcomes.shape[1:])


def window_crps(
    outcomes: np.ndarray, y: np.ndarray, window: tuple[float, float], *, independent: bool
) -> np.ndarray:
    """∫ₐᵇ (F(t) − 1{y ≤ t})² dt / (b − a), from (draws, ...) outcomes that are drawn from F.

    The square is the chance that two draws both lie across t from y. So with ``independent``
    draws the result is unbiased, and it is in [0, 1] itself: a bound on it needs no allowance for
    Monte Carlo error. Otherwise F is the draws' own distribution.
    """
    low, high = window
    count, y = len(outcomes), np.clip(y, low, high)
    ordered = outcomes.clip(low, high) - y
    # Sorting many pairs is far slower than comparing them.
    ordered = np.array([ordered.min(0), ordered.max(0)]) if count == 2 else np.sort(ordered, 0)
    spread = np.tensordot(2 * np.arange(count) + 1 - count, ordered, axes=1)
    score = np.abs(ordered).mean(axis=0) - spread / (count * (count - independent))
    return np.nan_to_num(score / (high - low), nan=1.0).clip(0, 1)
