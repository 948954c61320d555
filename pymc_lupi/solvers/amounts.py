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
from pymc_lupi.solvers.linear_kernel import spread_of, with_intercept
from pymc_lupi.solvers.regression import laplace, weighted_gram

_EXPONENTS = (1.0, 0.75, 0.5, 0.25, 0.0)
_PENALTIES = np.array([1.0, 30.0, 1000.0])
_DEPTHS = (0.0, 0.25, 0.5, 1.0, 1.5, 2.0, 3.0)
_LOWEST_ZERO = -2 * np.pi / 3
"""A zero that lay further from the other amounts would drown them in a member's squared error.
It is no round number, so that no other amount is encoded alike."""
_MOST_ROWS, _FEWEST_ROWS = 2000, 5
_MOST_BIAS, _MOST_ERROR, _CLEAR_SQUARES = 0.1, 1.25, 9.0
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
    fitted, scores, misses = [], [], []
    for power in candidates:
        y = power.encoded(amounts)
        errors = (y - y.mean() - kept * (y @ axes) @ axes.T) / slack
        error = min(errors, key=np.linalg.norm)
        spread = float(np.sqrt(np.mean(error**2))) + 1e-6
        law = Mixture.even((y - error)[:, None], spread, np.inf, counted=False)
        forecast = Amounts.of(law, power)
        scores.append(float(forecast.log_density(amounts).mean()))
        misses.append((forecast.mean - amounts) / amounts.mean())
        fitted.append(replace(power, spread=spread))
    # A density can fit well and have a mean that is far off, as when the amounts have two modes.
    biases, sizes = np.abs(np.mean(misses, axis=1)), np.linalg.norm(misses, axis=1)
    faults = np.maximum(
        biases / (_MOST_BIAS + 2 * sizes.min() / len(x)), sizes / (_MOST_ERROR * sizes.min())
    )
    best = np.argmax(np.where(faults <= max(faults.min(), 1), scores, -np.inf))
    return PowerChoice(fitted[best], scores[best], scores[0])


def calibration(means: np.ndarray, amounts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The intercept and the slope, on the log scale, that turn a law's means into the amounts'.

    The mean of a transformed law hangs on its tail, which a log score hardly sees. So it is checked
    by a quasi-Poisson regression on unseen rows, and is left alone unless it is off.
    """
    unit = np.average(amounts, weights=weights)
    if not unit:
        return np.array([0.0, 1.0])
    logs, y = np.log(means / unit + _TINY).clip(-20), amounts / unit
    centre = np.average(logs, weights=weights * np.exp(logs))
    design, level = (
        with_intercept(logs - centre),
        -np.log(np.average(np.exp(logs), weights=weights)),
    )
    weights = weights / max(np.average((y - np.exp(logs + level)) ** 2, weights=weights), 1e-12)

    def derivatives(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        score = logs + theta @ design.T
        mean = np.exp(score)
        slope = weights * (y - mean) @ design
        return (y * score - mean) @ weights, slope, weighted_gram(design, weights * mean)

    fit = laplace(derivatives, np.array([[100.0, 0.25]]), np.zeros(1), np.array([level, 0.0]))
    clear = fit.mean @ np.linalg.solve(fit.covariance, fit.mean) > _CLEAR_SQUARES
    shift, tilt = fit.mean * (clear or abs(level) > _MOST_BIAS)
    return np.array([shift - tilt * (centre + np.log(unit)), 1 + tilt])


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
    calibrations: np.ndarray
    """(2, parts): see :func:`calibration`."""

    @classmethod
    def of(
        cls, law: Mixture, power: Power, zeros: np.ndarray | float = 0.0, line: Any = (0.0, 1.0)
    ) -> "Amounts":
        """From the law of the transformed amounts, and the ``line`` that calibrates its mean."""
        own = {each.name: getattr(law, each.name) for each in fields(Mixture)}
        powers, lines = (np.outer(each, law.weights**0) for each in (astuple(power), line))
        zeros = np.broadcast_to(zeros, law.means.shape)
        return cls(**own, zeros=zeros, powers=powers, calibrations=lines)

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
        shift, slope = self.calibrations
        variance = np.maximum((1 - self.zeros) * second - mean**2, 0)
        return np.exp(shift) * mean ** slope.clip(min=0), variance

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
