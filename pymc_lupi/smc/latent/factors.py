"""Factor a batch of sparse precisions, each a band with a dense border, in linear time.

A precision is stored as one flat row: the band's columns from the diagonal down, then the border's
rows. A penalty on a vector's total, as in an ICAR prior, would fill the whole matrix. So it is kept
apart as a term VᵀV of low rank, which only shortens a few directions once the rest is whitened.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from pymc_lupi.smc import settings
from pymc_lupi.smc.bridge import Batch
from pymc_lupi.smc.latent.sparsity import Layout
from pymc_lupi.smc.triangular import solve_triangular


@dataclass
class BandedCholesky(Batch):
    """L = [[band, 0], [cross, corner]] for each member of the batch, which is the first axis."""

    band: NDArray
    cross: NDArray
    corner: NDArray
    damped: NDArray
    """Whether the precision had to be made positive definite."""
    layout: Layout
    directions: NDArray | None = None
    """Those that the term of low rank shortens, as orthonormal rows."""
    shortening: NDArray | None = None
    """The share of its length that each loses."""

    @property
    def diagonal(self) -> NDArray:
        """The diagonal of L."""
        corner = self.corner.diagonal(axis1=1, axis2=2)
        return np.concatenate([self.band[..., 0], corner], axis=1)[:, self.layout.from_band]

    @property
    def log_volume(self) -> NDArray:
        """The log Jacobian of ``spread``."""
        lost = 0 if self.shortening is None else np.log1p(-self.shortening).sum(axis=(1, 2))
        return lost - np.log(self.diagonal).sum(axis=1)

    def whiten(self, gradients: NDArray) -> NDArray:
        """L⁻¹ g, for an array of (batch, any number, variables)."""
        head, tail = np.split(gradients[..., self.layout.to_band], [self.band.shape[1]], axis=2)
        white = self._solve_band(head, "N")
        if tail.size:
            tail = solve_triangular(self.corner, (tail - white @ self.cross.mT).mT, lower=True)
            white = np.concatenate([white, tail.mT], axis=2)
        return self._shorten(white[..., self.layout.from_band])

    def spread(self, noise: NDArray) -> NDArray:
        """L⁻ᵀ z, which gives standard normal noise this precision."""
        noise = self._shorten(noise)[..., self.layout.to_band]
        head, tail = np.split(noise, [self.band.shape[1]], axis=2)
        if not tail.size:
            return self._solve_band(head, "T")[..., self.layout.from_band]
        tail = solve_triangular(self.corner.mT, tail.mT, lower=False).mT
        head = self._solve_band(head - tail @ self.cross, "T")
        return np.concatenate([head, tail], axis=2)[..., self.layout.from_band]

    def _shorten(self, white: NDArray) -> NDArray:
        if self.directions is None:
            return white
        return white - (white @ self.directions.mT * self.shortening) @ self.directions

    def _solve_band(self, rows: NDArray, transpose: str) -> NDArray:
        if self.band.shape[2] == 1:
            return rows / self.band.mT
        solved = np.empty(rows.shape)
        for at, band in enumerate(self.band):
            solved[at] = lapack.dtbtrs(band.T, rows[at].T, "L", transpose)[0].T
        return solved


def factorise(layout: Layout, entries: NDArray, totals: NDArray | None = None) -> BandedCholesky:
    """Factor each precision. If it is not positive definite, raise its diagonal until it is.

    ``totals`` holds the rows of V.
    """
    count, inner = len(entries), layout.size - layout.border
    precisions = np.zeros((count, layout.cells))
    precisions[:, layout.slot] = entries
    head, tail = np.split(precisions, [inner * (layout.band + 1)], axis=1)
    band = head.reshape(count, inner, layout.band + 1)
    border = tail.reshape(count, layout.border, layout.size)
    cross, corner = (np.zeros((count, layout.border, size)) for size in (inner, layout.border))
    factors = BandedCholesky(np.zeros(band.shape), cross, corner, np.ones(count, bool), layout)
    factors.band[..., 0] = corner[:, *np.diag_indices(layout.border)] = 1
    pending = np.isfinite(entries).all(axis=1)
    if not (layout.band or layout.border):
        factors.band[pending] = np.sqrt(np.abs(band[pending]).clip(min=1e-12))
        factors.damped = ~(pending & (precisions > 0).all(axis=1))
        pending[:] = False
    for at in np.flatnonzero(pending):
        for damping in settings.DAMPINGS:
            found = _factorise_one(band[at], border[at], damping)
            if found:
                factors.band[at], factors.damped[at] = found[0], damping > 0
                if layout.border:
                    cross[at], corner[at] = found[1:]
                break
    if totals is None:
        return factors
    white = np.nan_to_num(factors.whiten(np.broadcast_to(totals, (count, *totals.shape))))
    _, lengths, directions = np.linalg.svd(white, full_matrices=False)
    return replace(factors, directions=directions, shortening=1 - 1 / np.hypot(1, lengths[:, None]))


def _factorise_one(band: NDArray, border: NDArray, damping: float) -> tuple[NDArray, ...] | None:
    if damping:
        band = band.copy()
        band[:, 0] = (1 + damping) * np.abs(band[:, 0]).clip(min=1e-12)
    factor, failed = lapack.dpbtrf(band.T, lower=1)
    if failed or not border.size:
        return None if failed else (factor.T,)
    cross, corner = np.split(border, [len(band)], axis=1)
    cross = cross / factor if len(factor) == 1 else lapack.dtbtrs(factor, cross.T, "L")[0].T
    rest = corner - cross @ cross.T
    if damping:
        own = corner.diagonal()
        rest[np.diag_indices(len(own))] += (1 + damping) * np.abs(own).clip(min=1e-12) - own
    # LAPACK reads a transpose without copying it.
    rest, failed = lapack.dpotrf(rest.T, lower=0, overwrite_a=1)
    return None if failed else (factor.T, cross, rest.T)
