"""Cholesky factors of a batch of precisions, each a band with a dense border.

A precision is one flat row: the band's columns from the diagonal down, then the border's rows.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from pymc_lupi.sampler.latent.sparsity import Layout

_DAMPINGS = (0.0, 1e-3, 0.03, 1.0, 30.0, 1e3, 1e6)


@dataclass
class Factors:
    """L = [[band, 0], [cross, corner]] for each member of the batch, which is the first axis."""

    band: NDArray
    cross: NDArray
    corner: NDArray
    damped: NDArray
    """Whether the precision had to be made positive definite."""

    def __getitem__(self, index: NDArray | slice) -> "Factors":
        return Factors(*(each[index] for each in vars(self).values()))

    def __setitem__(self, index: NDArray, other: "Factors") -> None:
        for own, new in zip(vars(self).values(), vars(other).values(), strict=True):
            own[index] = new

    @property
    def diagonal(self) -> NDArray:
        """The diagonal of L."""
        return np.concatenate([self.band[..., 0], self.corner.diagonal(axis1=1, axis2=2)], axis=1)

    def whiten(self, gradients: NDArray) -> NDArray:
        """L⁻¹ g, for an array of (batch, any number, variables)."""
        head, tail = np.split(gradients, [self.band.shape[1]], axis=2)
        head = self._solve_band(head, "N")
        if not tail.size:
            return head
        tail = np.linalg.solve(self.corner, (tail - head @ self.cross.mT).mT).mT
        return np.concatenate([head, tail], axis=2)

    def spread(self, noise: NDArray) -> NDArray:
        """L⁻ᵀ z, which gives standard normal noise this precision."""
        head, tail = np.split(noise, [self.band.shape[1]], axis=2)
        if not tail.size:
            return self._solve_band(head, "T")
        tail = np.linalg.solve(self.corner.mT, tail.mT).mT
        return np.concatenate([self._solve_band(head - tail @ self.cross, "T"), tail], axis=2)

    def _solve_band(self, rows: NDArray, transpose: str) -> NDArray:
        if self.band.shape[2] == 1:
            return rows / self.band.mT
        solved = np.empty(rows.shape)
        for at, band in enumerate(self.band):
            solved[at] = lapack.dtbtrs(band.T, rows[at].T, "L", transpose)[0].T
        return solved


def factorise(layout: Layout, precisions: NDArray) -> Factors:
    """Where a precision is not positive definite, its diagonal is raised until it is."""
    count, inner = len(precisions), layout.size - layout.border
    band, border = np.split(precisions, [inner * (layout.band + 1)], axis=1)
    band = band.reshape(count, inner, layout.band + 1)
    border = border.reshape(count, layout.border, layout.size)
    corner = np.tile(np.eye(layout.border), (count, 1, 1))
    factors = Factors(np.zeros(band.shape), 0 * border[..., :inner], corner, np.ones(count, bool))
    factors.band[..., 0] = 1
    pending = np.isfinite(precisions).all(axis=1)
    if not layout.band + layout.border:
        factors.band[pending] = np.sqrt(np.abs(band[pending]).clip(min=1e-12))
        factors.damped = ~(pending & (precisions > 0).all(axis=1))
        return factors
    for at in np.flatnonzero(pending):
        for damping in _DAMPINGS:
            if found := _factorise_one(band[at], border[at], damping):
                factors.band[at], factors.damped[at] = found[0], damping > 0
                if layout.border:
                    factors.cross[at], factors.corner[at] = found[1:]
                break
    return factors


def _factorise_one(band: NDArray, border: NDArray, damping: float) -> tuple[NDArray, ...] | None:
    if damping:
        band = band.copy()
        band[:, 0] = (1 + damping) * np.abs(band[:, 0]).clip(min=1e-12)
    factor, failed = lapack.dpbtrf(band.T, lower=1)
    if failed or not border.size:
        return None if failed else (factor.T,)
    cross = lapack.dtbtrs(factor, border[:, : len(band)].T, "L")[0].T
    corner = border[:, len(band) :].copy()
    if damping:
        np.fill_diagonal(corner, (1 + damping) * np.abs(corner.diagonal()).clip(min=1e-12))
    corner, failed = lapack.dpotrf(corner - cross @ cross.T, lower=1)
    return None if failed else (factor.T, cross, corner)
