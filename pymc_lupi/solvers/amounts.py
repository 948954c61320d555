"""Amounts, such as costs: the choice of their transform, and forecasts in their own units."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from pymc_lupi.results.power import Power
from pymc_lupi.results.record import Arrays
from pymc_lupi.solvers.forecasts import Forecast, Forecaster, Mixture
from pymc_lupi.solvers.linear_kernel import spread_of

_EXPONENTS = (1.0, 0.75, 0.5, 0.25, 0.0)
_PENALTIES = np.array([1.0, 30.0, 1000.0])
_DEPTHS = (0.0, 0.25, 0.5, 1.0, 1.5, 2.0, 3.0)
_LOWEST_ZERO = -2 * np.pi / 3
"""A zero that lay further from the other amounts would drown them in a member's squared error.
It is no round number, so that no other amount is encoded alike."""
_MOST_ROWS, _FEWEST_ROWS = 2000, 5
_TINY = 1e-300


def _normal_nodes(reach: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The trapezoid rule, which minds a kink less than Gauss's does."""
    nodes = np.linspace(-reach, reach, count)
    return nodes, special.softmax(-(nodes**2) / 2)


_FINE, _COARSE = _normal_nodes(6.0, 37), _normal_nodes(3.5, 15)


class PowerChoice(NamedTuple):
    """A transform, the mean log score of the rows that judged it, and that of no transform."""

    power: Power
    score: float = 0.0
    plain: float = 0.0


def choose_power(x: np.ndarray, amounts: np.ndarray, *, stacked: bool) -> PowerChoice:
    """The transform under which a ridge best predicts left-out rows.

    A stack can bend, and gives zeros a chance of their own, so they do not judge. A pair of PyMC
    models has one normal law, and predicts 0 wherever that lies below the transform of 0.
    """
    candidates = list(_candidates(amounts, stacked))
    rows = np.flatnonzero(amounts > 0) if stacked else np.arange(len(amounts))
    rows = np.random.default_rng(0).permutation(rows)[:_MOST_ROWS]
    x, amounts = x[rows], amounts[rows]
    if len(np.unique(amounts)) < _FEWEST_ROWS:
        return PowerChoice(candidates[0])
    if stacked:
        x = np.c_[x, special.ndtri(stats.rankdata(x, axis=0) / (len(x) + 1))]
    axes, sizes, _ = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    kept = sizes**2 / (sizes**2 + _PENALTIES[:, None])
    slack = 1 - 1 / len(x) - kept @ axes.T**2
    scored = []
    for power in candidates:
        y = power.encoded(amounts)
        errors = (y - y.mean() - kept * (y @ axes) @ axes.T) / slack
        error = min(errors, key=np.linalg.norm)
        spread = float(np.sqrt(np.mean(error**2))) + 1e-6
        law = Mixture.even((y - error)[:, None], spread, np.inf, counted=False)
        score = Amounts.of(law, power).log_density(amounts).mean()
        scored.append((float(score), replace(power, spread=spread)))
    score, best = max(scored, key=lambda each: each[0])
    return PowerChoice(best, score, scored[0][0])


def _candidates(amounts: np.ndarray, stacked: bool) -> Iterator[Power]:
    """The first is a straight line. Powers of 2 give no row's amount away."""
    positive = amounts[amounts > 0] if amounts.any() else np.ones(1)
    shift, knee = (2 ** np.ceil(np.log2([positive.min() / 16, positive.max()]))).tolist()
    for exponent in _EXPONENTS:
        raw = Power(exponent, shift, knee)(positive)
        power = Power(exponent, shift, knee, float(raw.mean()), float(spread_of(raw)))
        lowest = float(power(0.0))
        if stacked or amounts.all():
            yield replace(power, zero=max(lowest, _LOWEST_ZERO) if stacked else lowest)
        else:
            yield from (replace(power, zero=lowest - depth) for depth in _DEPTHS)


@dataclass(frozen=True, eq=False)
class Amounts(Mixture):
    """Each part is 0 by some chance, and otherwise the inverse transform of a Student-t law."""

    zeros: np.ndarray
    """(rows, parts)."""
    powers: np.ndarray
    """(fields, parts): each part's transform."""

    @classmethod
    def of(cls, law: Mixture, power: Power, zeros: np.ndarray | float = 0.0) -> "Amounts":
        """From the law of the transformed amounts."""
        powers = np.outer(astuple(power), np.ones(len(law.weights)))
        own = {each.name: getattr(law, each.name) for each in fields(Mixture)}
        return cls(**own, zeros=np.broadcast_to(zeros, law.means.shape), powers=powers)

    @property
    def _power(self) -> Power:
        return Power(*self.powers)

    def _bracket(self, share: float) -> tuple[np.ndarray, np.ndarray]:
        own = self._quantiles(share)
        return own.min(axis=1), own.max(axis=1)

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        first = second = np.zeros(self.means.shape)
        for node, weight in zip(*_FINE, strict=True):
            amounts = self._power.inverse(super()._quantiles(special.ndtr(node)))
            first, second = first + weight * amounts, second + weight * amounts**2
        mean = (1 - self.zeros) * first
        return mean, np.maximum((1 - self.zeros) * second - mean**2, 0)

    def _log_densities(self, y: np.ndarray) -> np.ndarray:
        own = super()._log_densities(self._power(y)) + np.log(self._power.slope(y))
        own, none = own + np.log1p(-self.zeros), np.flatnonzero(y == 0)
        own[none] = np.log(self._cdfs(y[none], none) + _TINY)
        return own

    def _cdfs(self, at: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        zeros = self.zeros[rows]
        return (at >= 0) * (zeros + (1 - zeros) * super()._cdfs(self._power(at.clip(0)), rows))

    def _quantiles(self, share: Any) -> np.ndarray:
        if self.zeros.any():
            share = np.maximum((share - self.zeros) / (1 - self.zeros), 1e-12)
        return self._power.inverse(super()._quantiles(share)) * (share > 1e-12)

    def _draws(self, parts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        amounts = Power(*self.powers[:, parts]).inverse(super()._draws(parts, rng))
        return amounts * (rng.random(parts.shape) >= self.zeros[range(len(self.zeros)), parts])


@dataclass(frozen=True, eq=False)
class AmountForecaster:
    """A model of the transformed amount, which predicts the amount."""

    model: Forecaster[Any]
    power: Power
    categorical = False

    @property
    def block(self) -> int | None:
        return self.model.block

    def forecast(self, rows: Arrays, seed: int) -> Forecast:
        return _Decoded(self.model.forecast(rows, seed), self.power, rows.get("y"))


@dataclass(frozen=True, eq=False)
class _Decoded:
    """It needs only the quantiles and the density of the transformed amount, at ``encoded``."""

    inner: Forecast
    power: Power
    encoded: Any

    @property
    def mean(self) -> np.ndarray:
        return _COARSE[1] @ self.quantile(special.ndtr(_COARSE[0]).tolist())

    def quantile(self, shares: Sequence[float]) -> np.ndarray:
        return self.power.inverse(self.inner.quantile(shares))

    def log_density(self, y: Any) -> np.ndarray:
        amounts = self.power.decoded(self.encoded)
        scores = self.inner.log_density(self.encoded) + np.log(self.power.slope(amounts))
        if amounts.all():
            return scores
        # The chance of 0 is that of the normal law with the same lower half.
        low, middle = self.inner.quantile(special.ndtr([-1, 0]).tolist())
        none = special.log_ndtr((self.power(0.0) - middle) / (middle - low))
        return np.where(amounts > 0, scores, none)


def expected_amounts(power: Power, values: np.ndarray) -> np.ndarray:
    """(members, ...): their mean amounts, from their transformed means under a ridge's noise."""
    law = Mixture.even(values.mean(axis=0).reshape(-1, 1), power.spread, np.inf, counted=False)
    mean = Amounts.of(law, power).mean.reshape(values.shape[1:])
    return mean + (values - values.mean(axis=0)) / power.slope(mean)
