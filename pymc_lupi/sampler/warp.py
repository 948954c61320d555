"""Straighten skewed columns, so that an elliptical density can fit them.

Each side of a standardised column u becomes ((1 + |u|)^p − 1) / p with its own power p, as in
Yeo and Johnson (2000). A power below 1 pulls in a long tail.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.sampler.settings import SETTINGS

POWERS = np.array([0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 1.0, 1.25, 1.5, 1.8, 2.2])


@dataclass(frozen=True, eq=False)
class Warp:
    """An increasing map of each real column. Those not in ``columns`` are left as they are."""

    columns: NDArray
    centre: NDArray
    scale: NDArray
    below: NDArray
    above: NDArray

    def forward(self, real: NDArray) -> tuple[NDArray, NDArray]:
        """The straightened rows, and the log Jacobian of each."""
        unit, power = self._standardise(real)
        log_size = np.log1p(np.abs(unit))
        straight = real.copy()
        straight[:, self.columns] = np.sign(unit) * np.expm1(power * log_size) / power
        return straight, ((power - 1) * log_size).sum(axis=1) - np.log(self.scale).sum()

    def backward(self, straight: NDArray) -> NDArray:
        """The inverse of ``forward``."""
        value, real = straight[:, self.columns], straight.copy()
        power = np.where(value < 0, self.below, self.above)
        unit = np.sign(value) * np.expm1(np.log1p(power * np.abs(value)) / power)
        real[:, self.columns] = self.centre + self.scale * unit
        return real

    def slopes(self, real: NDArray) -> tuple[NDArray, NDArray]:
        """For every column, the derivatives of the map and of its log Jacobian."""
        unit, power = self._standardise(real)
        stretch, bend = np.ones_like(real), np.zeros_like(real)
        stretch[:, self.columns] = (1 + np.abs(unit)) ** (power - 1) / self.scale
        bend[:, self.columns] = (power - 1) * np.sign(unit) / (1 + np.abs(unit)) / self.scale
        return stretch, bend

    def _standardise(self, real: NDArray) -> tuple[NDArray, NDArray]:
        unit = (real[:, self.columns] - self.centre) / self.scale
        return unit, np.where(unit < 0, self.below, self.above)


def fit_warp(values: NDArray) -> Warp | None:
    """The powers that make each column most nearly Gaussian, or None if none needs any."""
    low, centre, high = np.quantile(values, [0.16, 0.5, 0.84], axis=0)
    scale = ((high - low) / 2).clip(min=1e-140)
    unit = (values - centre) / scale
    log_size, count = np.log1p(np.abs(unit)), len(values)
    # The two sides add up separately, so all pairs of powers cost one pass per power.
    sums = np.empty((2, 3, len(POWERS), values.shape[1]))
    for at, power in enumerate(POWERS):
        straight = np.expm1(power * log_size) / power
        for side, rows in enumerate((unit < 0, unit > 0)):
            own, log_jacobian = straight * rows, (power - 1) * (log_size * rows).sum(0)
            sums[side, :, at] = own.sum(0), np.square(own).sum(0), log_jacobian
    below, above = sums[0, :, :, None], sums[1, :, None]
    variance = (below[1] + above[1]) / count - np.square((above[0] - below[0]) / count)
    fit = np.nan_to_num(below[2] + above[2] - count / 2 * np.log(variance), nan=-np.inf)
    plain = np.flatnonzero(POWERS == 1)[0]
    skewed = fit.max(axis=(0, 1)) > fit[plain, plain] + SETTINGS.warp_gain
    columns = np.flatnonzero(skewed & (high > low))
    if not columns.size:
        return None
    best = fit.reshape(-1, values.shape[1]).argmax(axis=0)[columns]
    lower, upper = np.divmod(best, len(POWERS))
    return Warp(columns, centre[columns], scale[columns], POWERS[lower], POWERS[upper])
