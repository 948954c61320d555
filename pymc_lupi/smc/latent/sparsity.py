"""Find which latent variables interact, and factor their sparse precisions.

Two variables interact if moving one changes the other's gradient. Once that pattern is known, the
variables are ordered so that the precision is a narrow band with a dense border, which holds the
few variables that touch many. Its Cholesky factor has the same shape, and so takes linear time.
A missed entry makes the reference poorer, and never biases the evidence.

A precision is one flat row: the band's columns from the diagonal down, then the border's rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse import csgraph

from pymc_lupi.smc import settings
from pymc_lupi.smc.bridge import Batch
from pymc_lupi.smc.latent.template import Template
from pymc_lupi.smc.triangular import solve_triangular

type Probe = Callable[[NDArray], NDArray]
"""For each mask of variables to move, a mask of those whose gradient then changes."""


@dataclass(frozen=True)
class Layout:
    """A precision as a band and a dense border, once its variables are taken in ``order``.

    Variables of one colour are moved together. Entry ``at`` is then the response of ``row[at]`` to
    the colour of ``column[at]``, and is stored at ``slot[at]``: see the module.
    """

    order: NDArray
    band: int
    border: int
    colours: NDArray
    row: NDArray
    column: NDArray
    slot: NDArray
    groups: NDArray
    """For each variable outside the border, its group. Given the border, groups are independent."""
    template: Template | None = None
    """If set, it takes the place of the colours."""

    @property
    def size(self) -> int:
        """The number of variables."""
        return len(self.order)

    @property
    def probes(self) -> int:
        """The gradients that one precision takes."""
        return len(self.template.nudges) + 2 if self.template else int(self.colours.max()) + 1

    @cached_property
    def diagonal(self) -> NDArray:
        """For each variable, the place of its own entry."""
        return np.flatnonzero(self.row == self.column)

    @property
    def work(self) -> float:
        """That of filling and factoring one precision, in array elements."""
        return self.cells + _flops(self.size, self.band, self.border) * settings.FLOP_WORK

    @property
    def cells(self) -> int:
        """The numbers that one precision holds."""
        return (self.size - self.border) * (self.band + 1) + self.border * self.size


def find_pattern(probe: Probe, size: int) -> sparse.csr_array | None:
    """The precision's nonzero entries, or None if there are too many to find.

    Each variable's neighbours are narrowed down from one range to ever finer ones. Ranges that no
    variable touches together share a probe, so the probes grow as the logarithm of the size.
    """
    branches = settings.BRANCHES
    width = branches ** int(np.ceil(np.log(max(size, 2)) / np.log(branches)))
    touched, hubs = sparse.csr_array(np.ones((size, 1), bool)), np.zeros(size, bool)
    while width > 1:
        hubs |= touched.sum(axis=1) > settings.HUB_RANGES
        rows, ranges = (each[~hubs[touched.nonzero()[0]]] for each in touched.nonzero())
        touched = _matrix(rows, ranges, touched.shape)
        colours, width = colour(touched.T @ touched), width // branches
        count = branches * (colours.max() + 1)
        if count > settings.MOST_PATTERN_PROBES:
            return None
        own = np.arange(size) // width
        changed = _responses(probe, branches * colours[own // branches] + own % branches, count)
        at, branch = changed.reshape(-1, branches, size)[colours[ranges], :, rows].nonzero()
        touched = _matrix(rows[at], branches * ranges[at] + branch, (size, own[-1] + 1))
    if hubs.sum() > settings.MOST_BORDER:
        return None if hubs.mean() > 0.1 else _symmetric(touched)
    labels = np.where(hubs, hubs.cumsum() - 1, -1)
    at, rows = _responses(probe, labels, hubs.sum()).nonzero()
    return _symmetric(touched + _matrix(rows, np.flatnonzero(hubs)[at], (size, size)))


def lay_out(pattern: sparse.csr_array) -> Layout:
    """The order, among a few, whose Cholesky factor is cheapest."""
    size, degree = pattern.shape[0], pattern.sum(axis=1)
    ranked = np.argsort(degree, kind="stable")
    jumps = np.flatnonzero(degree[ranked[1:]] >= 1.5 * degree[ranked[:-1]]) + 1
    cuts = [size, *(cut for cut in jumps[::-1][:8] if size - cut <= min(settings.MOST_BORDER, cut))]
    options = [_banded(pattern, np.sort(ranked[:cut]), ranked[cut:]) for cut in cuts]
    order, band, border = min(options, key=lambda each: each[1] + each[2])
    if band > settings.WIDE_BAND:
        # One of two crossed effects is diagonal, and leaves only the other to be dense.
        colours = colour(pattern)
        apart = colours == np.bincount(colours).argmax()
        other = _banded(pattern, np.flatnonzero(apart), np.flatnonzero(~apart))
        if _flops(size, *other[1:]) < _flops(size, band, border):
            order, band, border = other
    pattern, inner = pattern[order][:, order], size - border
    # Each entry is read in the sparser of its two rows, so that a hub's neighbours share a colour.
    rank, (row, column) = np.argsort(ranked)[order], pattern.nonzero()
    row, column = (each[rank[row] <= rank[column]] for each in (row, column))
    colours = np.arange(size)
    if len(row) < size**2 / 4:
        colours = colour(_symmetric(_matrix(row, column, pattern.shape).T @ pattern))
    low, high = np.minimum(row, column).astype(int), np.maximum(row, column).astype(int)
    in_band, in_border = low * (band + 1) + high - low, (high - inner) * size + low
    slot = np.where(high < inner, in_band, inner * (band + 1) + in_border)
    groups = csgraph.connected_components(pattern[:inner, :inner], directed=False)[1]
    return Layout(order, band, border, colours, row, column, slot, groups)


def colour(conflicts: sparse.sparray) -> NDArray:
    """A greedy colouring, in which no two that conflict are alike."""
    conflicts = sparse.csr_array(conflicts)
    starts, others = conflicts.indptr.tolist(), conflicts.indices.tolist()
    colours = [-1] * conflicts.shape[0]
    for at in range(len(colours)):
        taken = {colours[other] for other in others[starts[at] : starts[at + 1]]}
        colours[at] = next(each for each in range(len(taken) + 1) if each not in taken)
    return np.array(colours)


def _flops(size: int, band: int, border: int) -> float:
    """Those of one factorisation. LAPACK is about half as quick on a band."""
    return (size - border) * (2 * band**2 + 2 * band * border + border**2) + border**3 / 3


def _banded(pattern: sparse.csr_array, inner: NDArray, border: NDArray) -> tuple[NDArray, int, int]:
    """The order, which keeps each group together, the band's width and the border's."""
    part = pattern[inner][:, inner]
    order = csgraph.reverse_cuthill_mckee(part, symmetric_mode=True)
    row, column = part[order][:, order].nonzero()
    return np.concatenate([inner[order], border]), int((row - column).max()), len(border)


def _responses(probe: Probe, labels: NDArray, count: int) -> NDArray:
    chunks = np.array_split(np.arange(count), 1 + count * len(labels) // 2**20)
    found = [probe(labels == chunk[:, None]) for chunk in chunks if chunk.size]
    return np.concatenate([np.empty((0, len(labels)), bool), *found])


def _matrix(rows: NDArray, columns: NDArray, shape: tuple[int, int]) -> sparse.csr_array:
    inside = columns < shape[1]
    return sparse.csr_array((inside[inside], (rows[inside], columns[inside])), shape)


def _symmetric(matrix: sparse.sparray) -> sparse.csr_array:
    return sparse.csr_array(matrix + matrix.T + sparse.eye_array(matrix.shape[0], dtype=bool))


@dataclass
class BandedCholesky(Batch):
    """L = [[band, 0], [cross, corner]] for each member of the batch, which is the first axis."""

    band: NDArray
    cross: NDArray
    corner: NDArray
    damped: NDArray
    """Whether the precision had to be made positive definite."""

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
        tail = solve_triangular(self.corner, (tail - head @ self.cross.mT).mT, lower=True).mT
        return np.concatenate([head, tail], axis=2)

    def spread(self, noise: NDArray) -> NDArray:
        """L⁻ᵀ z, which gives standard normal noise this precision."""
        head, tail = np.split(noise, [self.band.shape[1]], axis=2)
        if not tail.size:
            return self._solve_band(head, "T")
        tail = solve_triangular(self.corner.mT, tail.mT, lower=False).mT
        return np.concatenate([self._solve_band(head - tail @ self.cross, "T"), tail], axis=2)

    def _solve_band(self, rows: NDArray, transpose: str) -> NDArray:
        if self.band.shape[2] == 1:
            return rows / self.band.mT
        solved = np.empty(rows.shape)
        for at, band in enumerate(self.band):
            solved[at] = lapack.dtbtrs(band.T, rows[at].T, "L", transpose)[0].T
        return solved


def factorise(layout: Layout, entries: NDArray) -> BandedCholesky:
    """Factor each precision. If it is not positive definite, raise its diagonal until it is."""
    count, inner = len(entries), layout.size - layout.border
    precisions = np.zeros((count, layout.cells))
    precisions[:, layout.slot] = entries
    band, border = np.split(precisions, [inner * (layout.band + 1)], axis=1)
    band = band.reshape(count, inner, layout.band + 1)
    border = border.reshape(count, layout.border, layout.size)
    corner = np.tile(np.eye(layout.border), (count, 1, 1))
    factors = BandedCholesky(
        np.zeros(band.shape), 0 * border[..., :inner], corner, np.ones(count, bool)
    )
    factors.band[..., 0] = 1
    pending = np.isfinite(entries).all(axis=1)
    if not (layout.band or layout.border):
        factors.band[pending] = np.sqrt(np.abs(band[pending]).clip(min=1e-12))
        factors.damped = ~(pending & (precisions > 0).all(axis=1))
        return factors
    for at in np.flatnonzero(pending):
        for damping in settings.DAMPINGS:
            found = _factorise_one(band[at], border[at], damping)
            if found:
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
