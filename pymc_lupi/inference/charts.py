"""Coordinates (w, v) for the always-PI positions, in which a deployment map only drops v."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import linalg

# A singular value, as a share of the largest: below the first it is rounding, above the second not.
_ROUNDING, _REAL = 1e-6, 1e-5


class Chart(Protocol):
    """A one-to-one change of coordinates."""

    @property
    def dropped(self) -> np.ndarray:
        """The columns of v."""

    def points(self, positions: np.ndarray) -> np.ndarray:
        """The positions in these coordinates."""

    def positions(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of ``points``, and the log of its Jacobian."""


@dataclass(frozen=True)
class Shear:
    """w = β + Mv, for a map that is constant along some directions. With M = 0, a projection."""

    dropped: np.ndarray
    slopes: np.ndarray
    """M, as (dropped columns, all columns), with zeros in the dropped ones."""

    @classmethod
    def projection(cls, dropped: np.ndarray) -> "Shear":
        """The positions' own coordinates."""
        return cls(dropped, np.zeros((dropped.sum(), len(dropped))))

    @classmethod
    def along(cls, null: np.ndarray, scale: np.ndarray, preference: np.ndarray) -> "Shear":
        """For a map that is constant along the rows of ``null``, which are in units of ``scale``.

        Any columns that those directions move can serve as v, and ``preference`` weights them.
        """
        dropped = np.zeros(len(scale), dtype=bool)
        if not len(null):
            return cls.projection(dropped)
        dropped[linalg.qr(null * preference, mode="r", pivoting=True)[1][: len(null)]] = True
        directions = np.linalg.solve(null[:, dropped], null) * scale / scale[dropped, None]
        return cls(dropped, np.where(dropped, 0.0, -directions))

    def points(self, positions: np.ndarray) -> np.ndarray:
        """See :class:`Chart`."""
        return positions + self._shift(positions)

    def positions(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See :class:`Chart`."""
        return points - self._shift(points), np.zeros(len(points))

    def _shift(self, rows: np.ndarray) -> np.ndarray | float:
        return rows[:, self.dropped] @ self.slopes if self.slopes.any() else 0.0


@dataclass(frozen=True)
class WidenedShear:
    """A shear that also turns a noise scale σ into √(σ² + vᵀCv).

    For a given w, v lies in an ellipsoid. Measuring it in units of σ spreads that over all space.
    """

    shear: Shear
    log_sigma: int
    weights: np.ndarray
    """The columns that C is about, all of them dropped."""
    cov: np.ndarray

    @property
    def dropped(self) -> np.ndarray:
        """See :class:`Chart`."""
        return self.shear.dropped

    def points(self, positions: np.ndarray) -> np.ndarray:
        """See :class:`Chart`."""
        points = self.shear.points(positions)
        points[:, self.weights] *= np.exp(-points[:, [self.log_sigma]])
        points[:, self.log_sigma] += self._log_widening(points)
        return points

    def positions(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See :class:`Chart`."""
        sheared = points.copy()
        sheared[:, self.log_sigma] -= self._log_widening(points)
        sheared[:, self.weights] *= np.exp(sheared[:, [self.log_sigma]])
        return self.shear.positions(sheared)[0], len(self.cov) * sheared[:, self.log_sigma]

    def _log_widening(self, points: np.ndarray) -> np.ndarray:
        ratios = points[:, self.weights]
        return np.log1p(((ratios @ self.cov) * ratios).sum(axis=1)) / 2


def null_space(matrix: np.ndarray) -> np.ndarray | None:
    """The directions that a matrix sends to zero, as rows; None if rounding leaves that unclear."""
    _, singular, directions = np.linalg.svd(np.linalg.qr(matrix, mode="r"))
    rank = int((singular > _ROUNDING * singular[0]).sum())
    return None if (singular[:rank] < _REAL * singular[0]).any() else directions[rank:]


def spread_of(positions: np.ndarray) -> np.ndarray:
    """A unit for each column."""
    spread = positions.std(axis=0)
    return np.where(spread > 0, spread, 1.0)
