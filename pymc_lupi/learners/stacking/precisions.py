"""A regression whose rows have known precisions: the columns that set its noise, and its fit."""

from dataclasses import dataclass

import numpy as np

from pymc_lupi.solvers.laplace import Posterior
from pymc_lupi.solvers.ridge import HALF_CAUCHY, OFF, Scales
from pymc_lupi.solvers.student import fit_robust

SHIFT_SCALES = Scales.even(OFF, 0.5)
"""The prior scales of the precision's effect on the mean."""
SLOPE_SD, BEND_SD = 0.5, 0.1
"""Those of its linear and its quadratic effect on the noise's log scale."""


def wide(values: np.ndarray) -> np.ndarray:
    """Which columns are positive and range as widely as standard errors or sample sizes do."""
    known = np.ma.masked_invalid(values)
    least, most = known.min(axis=0).filled(0), known.max(axis=0).filled(0)
    return (least > 1e-9 * most) & (most > 2 * least) & (known.count(axis=0) >= 10)


@dataclass(frozen=True, eq=False)
class NoiseColumns:
    """The standardised logarithms of the wide columns, or else all the columns as they are.

    On that scale a variance, a standard error and a sample size are one and the same.
    """

    zeros: np.ndarray | float
    logged: np.ndarray
    centre: np.ndarray | float = 0.0
    spread: np.ndarray | float = 1.0

    @classmethod
    def learn(cls, z: np.ndarray, zeros: np.ndarray | float) -> "NoiseColumns":
        """``zeros`` is the code of the value 0 in each column."""
        raw = cls(zeros, wide(z - zeros))
        u = np.ma.masked_invalid(raw._raw(z))
        return cls(zeros, raw.logged, u.mean(axis=0).filled(0), u.std(axis=0).filled(1).clip(1e-9))

    def __call__(self, z: np.ndarray) -> np.ndarray:
        """A gap gets the average."""
        return np.nan_to_num((self._raw(z) - self.centre) / self.spread)

    def _raw(self, z: np.ndarray) -> np.ndarray:
        values = (z - self.zeros)[:, self.logged]
        return np.log(np.where(values > 0, values, np.nan)) if self.logged.any() else z


def fit_weighted(x: np.ndarray, u: np.ndarray, y: np.ndarray) -> Posterior:
    """The intercept, the weights of x and of u, the log scale, and its slopes and bends in u."""
    sds = np.repeat([SLOPE_SD, BEND_SD], u.shape[1]) / np.sqrt(u.shape[1])
    return fit_robust([(x, HALF_CAUCHY), (u, SHIFT_SCALES)], y, np.c_[u, u**2 - 1], sds)
