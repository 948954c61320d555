"""How many more ordinary rows would bring a given gain."""

import math
from collections.abc import Sequence

import numpy as np

from pymc_lupi.records.checks import LearningCurve


def extrapolate(rows: Sequence[float], scores: Sequence[float], gain: float) -> LearningCurve:
    """Fit score = a − b / rows through the last point, and solve it for the gain.

    That is the curve of any regular model with a fixed number of parameters.
    """
    sizes, values = np.asarray(rows, dtype=float), np.asarray(scores, dtype=float)
    shortage = 1 / sizes - 1 / sizes[-1]
    slope = float(shortage @ (values[-1] - values) / (shortage @ shortage))
    headroom = max(slope / float(sizes[-1]), 0.0)
    extra: int | None = None
    if gain <= 0:
        extra = 0
    elif gain < headroom:
        extra = math.ceil(sizes[-1] * gain / (headroom - gain))
    return LearningCurve(tuple(sizes.tolist()), tuple(values.tolist()), headroom, extra)
