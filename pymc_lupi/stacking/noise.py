"""The spread of a number or a count around a stack's mean.

Residuals of rows that a model was trained on are too small, so the noise is fitted to out-of-fold
residuals. Its log scale is a regression under tight priors, which stays nearly constant unless the
rows show a trend. A number's degrees of freedom are averaged over a few values by their evidences.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pymc_lupi.solvers import regression
from pymc_lupi.solvers.forecasts import Mixture
from pymc_lupi.solvers.linear_kernel import with_intercept
from pymc_lupi.solvers.regression import count_log_density, laplace, weighted_gram

NEARLY_NORMAL = 30.0
_DEGREES = np.array([3.0, 5.0, 10.0, NEARLY_NORMAL])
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


@dataclass(frozen=True, eq=False)
class Noise:
    """Student-t noise, or a negative binomial where ``degrees`` is 0.

    The log of the scale, or of the count's dispersion, is linear in the features, the mean, its
    distance from the centre, and the members' hints.
    """

    weights: np.ndarray
    degrees: float
    centre: float
    limits: np.ndarray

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
            theta, degrees = _fit_dispersion(y, level, weights, columns, variances), 0.0
        else:
            theta, degrees = _fit_student((y - mean) / at.stretch, weights, columns, variances)
        fitted = columns @ theta
        theta[0] -= offsets @ theta
        return cls(
            theta, degrees, centre, np.array([fitted.min() - _MARGIN, fitted.max() + _MARGIN])
        )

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
            at.mean[:, None], scale[:, None], self.degrees, counted=not self.degrees
        )


def degrees_of(residuals: np.ndarray) -> float:
    """Those of the Student-t law that suits the residuals."""
    ones = np.ones(len(residuals))
    return _fit_student(residuals, ones, ones[:, None], np.array([_LEVEL_VARIANCE]))[1]


def _fit_student(
    residuals: np.ndarray, weights: np.ndarray, columns: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, float]:
    """The weights of the log scale, and the degrees of freedom."""
    fits = [regression.fit_scale(residuals, weights, columns, variances, d) for d in _DEGREES]
    shares = special.softmax([fit.log_z for fit in fits])
    return shares @ [fit.mean for fit in fits], 1 / float(shares @ (1 / _DEGREES))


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
