"""How many ordinary rows would bring a given gain.

A model's expected score approaches its limit as a − b / rows ** power. Scores from fits to parts of
the rows give b, and so the headroom that unlimited rows would add. A gain below the headroom is
worth the rows at which the baseline's curve would have risen by as much.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

from pymc_lupi.assessment.scores import ENDS, LEVEL
from pymc_lupi.results.assessment import Gain, LearningCurve, Worth
from pymc_lupi.tables.dataset import Units

NO_CURVE_IN_TIME = (
    "The rows are in time, where fewer rows are older ones too, so they give no curve."
)
_POWERS = (0.05, 0.1, 0.3, 1.0)
"""A regular model's curve has the power 1. A stack's can rise as the logarithm of the rows does,
since its trees and kernels keep learning."""
_FLATTENING = 3.0
"""With few rows for each feature, the measured part is far steeper than the rest. Only the
interval's upper end allows for this power."""
_SURE_TIMES = 2
"""The curve is measured over one doubling of the rows. It may steepen later, as flexible members
overtake the lines, so it cannot rule out that one more doubling would do."""
_MOST_TIMES = 10
_DETECTION = 0.8
"""The chance with which a study of the suggested size would detect the gain."""


def extrapolate(rows: Sequence[float], scores: Sequence[float], gain: float) -> LearningCurve:
    """Fit score = a − b / rows through the last point, and solve it for the gain.

    That is the curve of any regular model with a fixed number of parameters.
    """
    sizes, values = np.asarray(rows, dtype=float), np.asarray(scores, dtype=float)
    headroom = max(float(_headroom(sizes, values, 1.0)), 0.0)
    extra: int | None = None
    if gain <= 0:
        extra = 0
    elif gain < headroom:
        extra = math.ceil(sizes[-1] * gain / (headroom - gain))
    return LearningCurve(tuple(sizes.tolist()), tuple(values.tolist()), headroom, extra)


def worth(sizes: np.ndarray, scores: np.ndarray, units: Units, gain: Gain) -> Worth:
    """The rows with which the baseline would make up the gain, from its (sizes, rows) scores.

    The interval covers the error of the gain, that of the curve's slope, and the curve's shape.
    """
    n, shares = scores.shape[1], (np.arange(200) + 0.5) / 200
    z = stats.norm.ppf(shares) / stats.norm.ppf((1 + LEVEL) / 2)
    gains = gain.value + z * np.where(z < 0, gain.value - gain.lower, gain.upper - gain.value)
    ratios = []
    for power in (*_POWERS, _FLATTENING):
        by_row = _headroom(sizes, scores, power)
        by_row *= (sizes[-1] / n) ** power if gain.method == "holdout" else 1.0
        # Twice the rows' variance, as for a gain by folds. More rows never hurt on average.
        se = math.sqrt(2 * (units.total(by_row - by_row.mean()) ** 2).sum()) / n + 1e-12
        room = stats.truncnorm.ppf(shares, -by_row.mean() / se, np.inf, by_row.mean(), se)
        left = 1 - gains[:, None] / np.maximum(room, 1e-12)
        ratios.append(np.where(left > 0, np.maximum(left, 1e-9) ** (-1 / power), np.inf))
    middle, lower = np.quantile(ratios[:-1], [0.5, ENDS[0]], method="inverted_cdf")
    ends = middle, min(lower, _SURE_TIMES), np.quantile(ratios, ENDS[1], method="inverted_cdf")
    return Worth(*(round(n * float(ratio)) if ratio < _MOST_TIMES else None for ratio in ends))


def rows_to_detect(gain: Gain) -> int | None:
    """The fresh rows on which the gain would show, or else the gain at its interval's top."""
    size = gain.value if gain.value > 0 else gain.upper
    if gain.lower > 0 or size <= 0:
        return None
    variance = gain.se**2 * gain.rows
    return math.ceil(variance * (stats.norm.ppf([(1 + LEVEL) / 2, _DETECTION]).sum() / size) ** 2)


def _headroom(sizes: np.ndarray, scores: np.ndarray, power: float) -> np.ndarray:
    """What unlimited rows would add to the last score, if score = a − b / rows ** power."""
    shortage = (sizes[-1] / sizes) ** power - 1
    return shortage @ (scores[-1] - scores) / (shortage @ shortage)
