"""Forecasts, which are the predicted distributions of some rows' outcomes.

Every model, whatever fitted it, is a ``Forecaster`` that gives a ``Forecast``. Predictions and log
scores are read from that here, once. The two forecasts with closed forms, ``Mixture`` and
``Probabilities``, can also be averaged exactly, as a certificate needs.

References
----------
Gneiting and Raftery (2007), "Strictly proper scoring rules, prediction, and estimation".
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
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
    weights: np.ndarray
    counted: bool

    @classmethod
    def even(
        cls, means: np.ndarray, scales: np.ndarray | float, degrees: float, *, counted: bool
    ) -> "Mixture":
        """Parts of equal weight and shape."""
        parts = np.ones(means.shape[1])
        means = means.clip(1e-12, _LARGEST_RATE) if counted else means
        scales = np.broadcast_to(scales, means.shape)
        return cls(means, scales, degrees * parts, parts / len(parts), counted)

    @property
    def mean(self) -> np.ndarray:
        """Each row's."""
        return self.means @ self.weights

    @property
    def sd(self) -> np.ndarray:
        """Each row's."""
        return np.sqrt((self._variances + (self.means - self.mean[:, None]) ** 2) @ self.weights)

    def rescaled(self, center: float, scale: float) -> "Mixture":
        """The law of ``center + scale * outcome``. A count has no other units."""
        return replace(self, means=center + scale * self.means, scales=scale * self.scales)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        """Each row's, at its outcome."""
        if self.counted:
            logs = stats.nbinom.logpmf(y[:, None], *self._trials(slice(None)))
        else:
            logs = stats.t.logpdf(y[:, None], self.degrees, self.means, self.scales)
        return special.logsumexp(logs + np.log(self.weights), axis=1)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count, rows) independent outcomes."""
        rows = np.arange(len(self.means))
        parts = rng.choice(len(self.weights), (count, len(rows)), p=self.weights)
        means, scales = self.means[rows, parts], self.scales[rows, parts]
        if self.counted:
            return rng.poisson(rng.gamma(1 / scales, scales * means).clip(max=_LARGEST_RATE))
        return means + scales * rng.standard_t(self.degrees.clip(max=1e9)[parts])

    def quantile(self, shares: Sequence[float]) -> np.ndarray:
        """A single law has a closed form, and a mixture's is the root of its CDF."""
        if len(self.weights) > 1:
            return np.array([self._root(share) for share in shares])
        levels = np.reshape(shares, (-1, 1, 1))
        if self.counted:
            return stats.nbinom.ppf(levels, *self._trials(slice(None)))[..., 0].astype(int)
        return (self.means + self.scales * special.stdtrit(self.degrees, levels))[..., 0]

    def _root(self, share: float) -> np.ndarray:
        """Cantelli's inequality brackets it."""
        mean, reach = self.mean, self.sd / np.sqrt(min(share, 1 - share))
        ends = (np.full(len(mean), -1.0) if self.counted else mean - reach, mean + reach + 1)
        root = find_root(
            lambda at, rows: self.cdf(at, rows) - share,
            ends,
            args=(np.arange(len(mean)),),
            tolerances={"fatol": 1e-9},
        ).x
        return np.ceil(root).clip(0, 2.0**62).astype(np.int64) if self.counted else root

    def cdf(self, at: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """A count's is joined up between the whole numbers, so that it has roots."""
        if self.counted:
            size, p = self._trials(rows)
            return special.betainc(size, at[:, None] + 1 + 1e-12, p) @ self.weights
        standard = (at[:, None] - self.means[rows]) / self.scales[rows]
        normal = np.isinf(self.degrees).all()
        shares = special.ndtr(standard) if normal else special.stdtr(self.degrees, standard)
        return shares @ self.weights

    def _trials(self, rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        return 1 / self.scales[rows], 1 / (1 + self.scales[rows] * self.means[rows])

    @property
    def _variances(self) -> np.ndarray:
        if self.counted:
            return self.means * (1 + self.scales * self.means)
        return self.scales**2 / (1 - 2 / self.degrees)


type ClosedForm = Mixture | Probabilities


def averaged(parts: Sequence[ClosedForm], weights: Sequence[float]) -> ClosedForm:
    """The mixture of several forecasts of the same rows."""
    mixtures = [part for part in parts if isinstance(part, Mixture)]
    if not mixtures:
        return Probabilities(np.tensordot(weights, np.array([part.mean for part in parts]), axes=1))
    return Mixture(
        np.hstack([each.means for each in mixtures]),
        np.hstack([each.scales for each in mixtures]),
        np.hstack([each.degrees for each in mixtures]),
        np.hstack([weight * each.weights for weight, each in zip(weights, mixtures, strict=True)]),
        mixtures[0].counted,
    )


def quantiles(outcomes: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """The quantiles of (draws, ...) outcomes, as outcomes themselves.

    It is ``np.quantile`` by the inverted CDF. Selecting one rank at a time, in a few columns that
    fit in the cache, is several times faster.
    """
    columns = outcomes.reshape(len(outcomes), -1)
    ranks = np.quantile(np.arange(len(outcomes)), shares, method="inverted_cdf")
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
