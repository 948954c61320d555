"""The spread of a number or a count around a stack's mean.

Residuals of rows that a model was trained on are too small, so the noise is fitted to out-of-fold
residuals. Its log scale is a regression under tight priors, which stays nearly constant unless the
rows show a trend. A number's degrees of freedom are averaged over a few values by their evidences,
and it is skewed if the rows clearly are.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from pymc_lupi.solvers import regression
from pymc_lupi.solvers.forecasts import Mixture, skewed_log_density
from pymc_lupi.solvers.linear_kernel import with_intercept
from pymc_lupi.solvers.regression import (
    SWITCHABLE,
    Scales,
    count_log_density,
    fit_ridge,
    laplace,
    weighted_gram,
)

NEARLY_NORMAL = 30.0
_DEGREES = np.array([3.0, 5.0, 10.0, NEARLY_NORMAL])
_CLEAR_SKEW, _FEWEST_FOR_SKEW = 0.1, 50
_SKEWS = np.linspace(-0.8, 0.8, 17)
_SKEW_PRIOR = np.exp(-((_SKEWS / 0.3) ** 2) / 2) + 60 * (np.abs(_SKEWS) < 0.01)
"""Nine to one that there is none, since a skew that few rows show by chance is costly."""
_SHAPES = np.meshgrid(np.linspace(-0.5, 0.4, 19), _DEGREES, _SKEWS, indexing="ij", sparse=True)
"""The log of a factor on the scale, the degrees of freedom, and the skew."""
_ANY_SLOPE = Scales.even(3.0)
_TREND_VARIANCE, _HINT_VARIANCE, _LEVEL_VARIANCE = 0.04, 0.5, 25.0
_MARGIN = 0.5
"""How far a new row's log scale may lie beyond those of the training rows."""


@dataclass(frozen=True, eq=False)
class Centres:
    """Some rows, and what a stack's members say of them."""

    x: np.ndarray
    mean: np.ndarray
    hints: np.ndarray
    """(rows, members)."""
    stretch: np.ndarray
    """A number's standard deviation by the members' own account, which the noise multiplies."""

    def take(self, rows: np.ndarray) -> "Centres":
        """Some of the rows."""
        return Centres(*(each[rows] for each in vars(self).values()))


@dataclass(frozen=True, eq=False)
class Hurdle:
    """An amount's chance of being 0, and its transformed mean where it is not.

    The members' mean blends the two. Each is a regression on that mean, and on the features as far
    as the rows show a need.
    """

    odds: np.ndarray
    location: np.ndarray

    @classmethod
    def fit(
        cls, at: Centres, y: np.ndarray, weights: np.ndarray, zero: np.ndarray, paid: np.ndarray
    ) -> "Hurdle":
        """The masks are of the amounts of 0, and of the rows that show the others."""

        def line(family: str, own: Centres, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
            blocks = [(own.mean[:, None], _ANY_SLOPE), (own.x, SWITCHABLE)]
            return fit_ridge(family, blocks, y, weights).mean

        return cls(
            line("binary", at, 1.0 * zero, weights),
            line("number", at.take(paid), y[paid], weights[paid]),
        )

    def split(self, at: Centres) -> tuple[np.ndarray, Centres]:
        """The chances as (rows, 1), and the centres of the other amounts."""
        columns = with_intercept(at.mean, at.x)
        chances = special.expit((columns @ self.odds).clip(-20, 20))
        return chances[:, None], replace(at, mean=columns @ self.location)


@dataclass(frozen=True, eq=False)
class Noise:
    """Two-piece Student-t noise, or a negative binomial where ``degrees`` is 0.

    The log of the scale, or of the count's dispersion, is linear in the features, the mean, its
    distance from the centre, and the members' hints.
    """

    weights: np.ndarray
    degrees: float
    centre: float
    limits: np.ndarray
    skew: float = 0.0

    @classmethod
    def fit(cls, at: Centres, y: np.ndarray, weights: np.ndarray, *, count: bool) -> "Noise":
        """Each row counts as its weight."""
        x, mean, hints = at.x, at.mean, at.hints
        level = np.log(mean) if count else mean
        centre = float(level.mean())
        raw = _columns(x, level - centre, hints)
        offsets = np.r_[0, raw[:, 1:].mean(axis=0)]
        columns, trend = raw - offsets, _TREND_VARIANCE / max(level.var(), 0.01)
        own = [_TREND_VARIANCE / max(x.shape[1], 1)] * x.shape[1]
        variances = np.array(
            [_LEVEL_VARIANCE, *own, trend, trend, *[_HINT_VARIANCE] * hints.shape[1]]
        )
        if count:
            theta, degrees, skew = _fit_dispersion(y, level, weights, columns, variances), 0.0, 0.0
        else:
            residuals = (y - mean) / at.stretch
            theta, degrees, skew = _fit_student(residuals, weights, columns, variances)
        fitted = columns @ theta
        theta[0] -= offsets @ theta
        limits = np.array([fitted.min() - _MARGIN, fitted.max() + _MARGIN])
        return cls(theta, degrees, centre, limits, skew)

    @classmethod
    def stated(cls, shape: float, columns: int, *, counted: bool) -> "Noise":
        """A count's dispersion, or the members' own variance with that many degrees of freedom."""
        degrees = 0.0 if counted else shape
        level = np.log(shape) if counted else np.log(1 - 2 / degrees) / 2
        return cls(np.r_[level, np.zeros(columns + 2)], degrees, 0.0, np.full(2, level))

    def forecast(self, at: Centres) -> Mixture:
        """Each row's distribution."""
        level = at.mean if self.degrees else np.log(at.mean)
        learned = _columns(at.x, level - self.centre, at.hints) @ self.weights
        scale = np.exp(learned.clip(*self.limits)) * at.stretch
        return Mixture.even(
            at.mean[:, None], scale[:, None], self.degrees, self.skew, counted=not self.degrees
        )


def degrees_of(residuals: np.ndarray) -> float:
    """Those of the Student-t law that suits the residuals."""
    ones = np.ones(len(residuals))
    return _fit_student(residuals, ones, ones[:, None], np.array([_LEVEL_VARIANCE]))[1]


def _fit_student(
    residuals: np.ndarray, weights: np.ndarray, columns: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, float, float]:
    """The weights of the log scale, the degrees of freedom, and the skew."""
    fits = [regression.fit_scale(residuals, weights, columns, variances, d) for d in _DEGREES]
    shares = special.softmax([fit.log_z for fit in fits])
    theta = shares @ [fit.mean for fit in fits]
    level, degrees, skew = _fit_shape(residuals * np.exp(-columns @ theta), weights)
    if abs(skew) < _CLEAR_SKEW or weights.sum() < _FEWEST_FOR_SKEW:
        return theta, 1 / float(shares @ (1 / _DEGREES)), 0.0
    theta[0] += level

    # With its mean fixed, a skewed law's mode moves with its scale, which tells much of the scale.
    def derivatives(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        scales = np.exp(theta @ columns.T + np.reshape([0, 1e-6], (2, 1, 1)))
        value, nudged = skewed_log_density(residuals, scales, np.array(degrees), np.array(skew))
        slope = (nudged - value) / 1e-6
        return (
            value @ weights,
            weights * slope @ columns,
            weighted_gram(columns, weights * slope**2),
        )

    centre = np.r_[theta[0], np.zeros(len(theta) - 1)]
    theta = laplace(derivatives, variances[None], np.zeros(1), theta, centre=centre).mean
    level, degrees, skew = _fit_shape(residuals * np.exp(-columns @ theta), weights)
    theta[0] += level
    return theta, degrees, skew


def _fit_shape(residuals: np.ndarray, weights: np.ndarray) -> tuple[float, float, float]:
    """The log scale, the degrees of freedom and the skew. In bins, any number of rows is quick."""
    bins, places = np.unique(np.round(10 * np.arcsinh(residuals)), return_inverse=True)
    levels, degrees, skews = _SHAPES
    centres = np.sinh(bins / 10).reshape(-1, 1, 1, 1)
    logs = skewed_log_density(centres, np.exp(levels), degrees, skews)
    fit = np.tensordot(np.bincount(places, weights), logs, axes=1)
    shares = special.softmax(fit + np.log(_SKEW_PRIOR))
    level, heaviness, skew = (float((shares * each).sum()) for each in (levels, 1 / degrees, skews))
    return level, 1 / heaviness, skew


def _columns(x: np.ndarray, level: np.ndarray, hints: np.ndarray) -> np.ndarray:
    return with_intercept(x, level, np.abs(level), hints)


def _fit_dispersion(
    y: np.ndarray,
    log_mean: np.ndarray,
    weights: np.ndarray,
    columns: np.ndarray,
    variances: np.ndarray,
) -> np.ndarray:
    """The likelihood is not concave in the log dispersion, so its curvature is the scores' own."""
    mean = np.exp(log_mean)

    def derivatives(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        size = np.exp(-(theta @ columns.T).clip(-14, 14))
        slope = special.digamma(size) - special.digamma(y + size) + np.log1p(mean / size)
        slope = size * (slope + (y - mean) / (size + mean))
        value = count_log_density(y, log_mean, size) @ weights
        return value, (weights * slope) @ columns, weighted_gram(columns, weights * slope**2)

    start = np.zeros(len(variances))
    start[0] = np.log(max(((y - mean) ** 2 - mean).sum() / (mean @ mean), 1e-3))
    return laplace(derivatives, variances[None], np.zeros(1), start, centre=start).mean
