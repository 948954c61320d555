"""Predictions from posterior draws, in NumPy. Arrays are shaped (rows, draws[, classes])."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special
from scipy.optimize.elementwise import find_root

from pymc_lupi.results.record import Arrays
from pymc_lupi.results.table import TargetColumn
from pymc_lupi.smc.draws import count_draws, take
from pymc_lupi.solvers import regression
from pymc_lupi.solvers.forecasts import ClosedForm, Mixture, Probabilities, quantiles
from pymc_lupi.solvers.linear_kernel import LinearKernel, leverage, with_intercept
from pymc_lupi.solvers.regression import Scales

type Score = tuple[np.ndarray, np.ndarray | float]
"""Each row's score under each draw, and the variance of a Gaussian error in it."""
type Scoring = Callable[[np.ndarray, Arrays], Score]

OUTCOMES, _CELLS, _COUNT_BLOCK = 8000, 500_000, 256
_PI_DRAWS = 64


def dot(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """``x @ weights`` for each draw of the weights."""
    return np.tensordot(x, weights, axes=(1, 1))


def linear(x: np.ndarray, draws: Arrays) -> Score:
    """The score of a linear model, which has no ``weights`` if there is no feature."""
    if not x.shape[1]:
        return np.repeat(draws["intercept"][None], len(x), axis=0), 0.0
    return draws["intercept"] + dot(x, draws["weights"]), 0.0


def on_grids(draws: Arrays, unit: Any = 1.0, **grids: Scales) -> Arrays:
    """The draws, with the weights of each block of ``building.terms.shrunk`` among them."""
    found = dict(draws)
    for name, grid in grids.items():
        raw = draws.get(f"{name}_raw")
        if raw is not None:
            scale = unit * grid.values[draws[f"{name}_scale"].astype(int)]
            found[name] = (raw.T * scale).T / raw.shape[1] ** 0.5
    return found


@dataclass(frozen=True, eq=False)
class DrawForecaster:
    """The average over the draws of a likelihood in ``building.terms``, with its ``sigma``."""

    target: TargetColumn
    draws: Arrays
    score: Scoring
    sampled: Callable[[np.random.Generator], Scoring] | None = None
    """For a model that averages over the PI: the score with one draw of it for each draw."""
    degrees: float | None = None
    """Those of Student-t noise, for a number that has it."""

    @property
    def categorical(self) -> bool:
        return bool(self.target.levels)

    @property
    def block(self) -> int:
        if self.target.modelled == "count":
            return _COUNT_BLOCK
        cells = max(OUTCOMES, count_draws(self.draws)) * (len(self.target.levels) or 1)
        return max(1, _CELLS // cells)

    def forecast(self, rows: Arrays, seed: int) -> "DrawForecast":
        return DrawForecast(self, rows["x"], seed)


@dataclass(frozen=True, eq=False)
class DrawForecast:
    """The mean and the quantiles come from simulated outcomes, and the density is exact.

    The random numbers are those that the PyMC models get, so that both give one answer.
    """

    model: DrawForecaster
    x: np.ndarray
    seed: int

    @cached_property
    def _simulated(self) -> tuple[np.ndarray, np.ndarray | float, Any]:
        """The score, its variance and the noise's ``sigma``, for each simulated outcome."""
        model = self.model
        order = np.random.default_rng(self.seed).permutation(count_draws(model.draws))
        draws = take(model.draws, np.resize(order, OUTCOMES))
        rng = np.random.default_rng(self.seed + 1)
        score = model.sampled(rng) if model.sampled else model.score
        return *score(self.x, draws), draws.get("sigma")

    @cached_property
    def _expected(self) -> np.ndarray:
        score, variance, _ = self._simulated
        if self.model.categorical:
            return np.exp(_log_p(score, variance))
        return np.exp(score) if self.model.target.modelled == "count" else score

    @property
    def mean(self) -> np.ndarray:
        return self._expected.mean(axis=1)

    def quantile(self, shares: Sequence[float]) -> np.ndarray:
        model = self.model
        if model.categorical:
            return np.quantile(self._probabilities_by_draw(), shares, axis=1)
        _, variance, sigma = self._simulated
        rng = np.random.default_rng([self.seed + 1, 1] if model.sampled else self.seed + 1)
        if model.target.modelled == "count":
            ends = quantiles(_counts(self._expected, _alpha(sigma), rng).T, shares)
            return ends.astype(int) if np.isfinite(ends).all() else ends
        levels = rng.uniform(size=OUTCOMES)
        noise = special.stdtrit(model.degrees, levels) if model.degrees else special.ndtri(levels)
        return quantiles((self._expected + np.sqrt(sigma**2 + variance) * noise).T, shares)

    def _probabilities_by_draw(self) -> np.ndarray:
        """Each draw's, averaged over the PI. With more than two classes that takes simulation."""
        model, rng = self.model, np.random.default_rng(self.seed)
        draws, scores = take(model.draws, slice(OUTCOMES)), [model.score]
        if model.sampled and len(model.target.levels) > 2:
            scores = [model.sampled(rng) for _ in range(_PI_DRAWS)]
        total: Any = sum(np.exp(_log_p(*score(self.x, draws))) for score in scores)
        return total / len(scores)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        model = self.model
        if model.categorical and model.sampled:  # Its classes have no closed form.
            return Probabilities(self.mean).log_density(y)
        score, variance = model.score(self.x, model.draws)
        if model.categorical:
            logs = _log_p(score, variance)[np.arange(len(y)), :, y]
        elif model.target.modelled == "count":
            logs = _count_log_density(y[:, None], score, variance, model.draws["sigma"])
        elif model.degrees:
            log_scale = np.log(model.draws["sigma"])
            logs = regression.log_density(y[:, None] - score, log_scale, model.degrees)
        else:
            variance = variance + model.draws["sigma"] ** 2
            logs = -((y[:, None] - score) ** 2 / variance + np.log(2 * np.pi * variance)) / 2
        return special.logsumexp(logs, axis=1) - np.log(logs.shape[1])

    def closed_form(self) -> ClosedForm:
        """With one part for each draw, of which there must be few."""
        model, score = self.model, self.model.score
        if model.sampled and model.target.modelled != "number":
            score = model.sampled(np.random.default_rng(self.seed))
        mean, variance = score(self.x, model.draws)
        if model.categorical:
            return Probabilities(np.exp(_log_p(mean, variance)).mean(axis=1))
        sigma = model.draws["sigma"]
        if model.target.modelled == "count":
            return Mixture.even(np.exp(mean.clip(max=100)), 1 / _alpha(sigma), 0.0, counted=True)
        scales = np.sqrt(sigma**2 + variance)
        return Mixture.even(mean, scales, model.degrees or np.inf, counted=False)


def _log_p(score: np.ndarray, variance: np.ndarray | float) -> np.ndarray:
    logits = np.atleast_3d(score / np.sqrt(1 + np.pi * variance / 8))
    return special.log_softmax(np.insert(logits, 0, 0, axis=2), axis=2)


def _counts(mean: np.ndarray, alpha: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Negative binomial outcomes. NumPy draws none that is far past 1e14, so those are infinite."""
    filled = mean[np.arange(_COUNT_BLOCK) % len(mean)].clip(max=1e15).T
    counts = rng.negative_binomial(alpha[:, None], alpha[:, None] / (filled + alpha[:, None]))
    return np.where(counts > 1e14, np.inf, counts).T[: len(mean)]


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


def averaged(kernel: LinearKernel, x: np.ndarray, draws: Arrays, noise: Any = None) -> Score:
    """At the given standard errors of the kernel, or else with its variance."""
    design, weights = with_intercept(x), draws["privileged_weights"]
    score = linear(x, draws)[0] + dot(design @ kernel.coefficients, weights)
    stretch = 1 + leverage(design, kernel.uncertainty)
    # What each of the kernel's independent errors adds to each draw's score.
    loads = dot(np.linalg.cholesky(kernel.cov).T, weights)
    if noise is None:
        return score, np.outer(stretch, (loads**2).sum(axis=0))
    errors = np.einsum("dk,kd...->d...", noise[: len(weights)], loads)
    return score + np.multiply.outer(np.sqrt(stretch), errors), 0.0


def sampled(kernel: LinearKernel, rng: np.random.Generator) -> Scoring:
    """Every row gets the same random numbers, so that its prediction depends on it alone."""
    return partial(averaged, kernel, noise=rng.normal(size=(OUTCOMES, len(kernel.cov))))
