"""Find which latent variables interact, and order them so that their precision is cheap to factor.

Two variables interact if moving one changes the other's gradient. Once that pattern is known, the
variables are ordered so that the precision is a narrow band with a dense border, which holds the
few variables that touch many. Its Cholesky factor has the same shape, and so takes linear time.
A missed entry makes the reference poorer, and never biases the evidence.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

from pymc_lupi.smc import settings
from pymc_lupi.smc.latent.template import Template

type Probe = Callable[[NDArray], NDArray]
"""For each mask of variables to move, a mask of those whose gradient then changes."""


@dataclass(frozen=True)
class Layout:
    """A precision as a band and a dense border, once its variables are taken in ``order``.

    Variables of one colour are moved together. Entry ``at`` is then the response of ``row[at]`` to
    the colour of ``column[at]``, and is stored at ``slot[at]``: see ``factors``.
    """

    order: NDArray
    band: int
    border: int
    colours: NDArray
    row: NDArray
    column: NDArray
    slot: NDArray
    groups: NDArray
    """For each of the first variables, its group. Given the others, groups are independent."""
    to_band: NDArray | slice
    from_band: NDArray | slice
    """Into the band's own order and back, where that keeps the groups from coming first."""
    constant: bool = False
    """Whether the latent variables leave the precision unchanged, and so are exactly Gaussian."""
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
        places = np.flatnonzero(self.row == self.column)
        return places[np.argsort(self.row[places])]

    @cached_property
    def ranks(self) -> NDArray:
        """Each variable's place within its group. Those outside the groups follow, one by one."""
        within = np.arange(len(self.groups)) - np.searchsorted(self.groups, self.groups)
        return np.r_[within, within.max() + 1 + np.arange(self.size - len(within))]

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
        # The band's order is breadth first, so colouring in it tells the two apart.
        outwards = order[::-1]
        colours = colour(pattern[outwards][:, outwards])[np.argsort(outwards)]
        apart = colours == np.bincount(colours).argmax()
        other = _banded(pattern, np.flatnonzero(apart), np.flatnonzero(~apart))
        if _flops(size, *other[1:]) < _flops(size, band, border):
            order, band, border = other
    if band > max(size / 4, settings.LARGEST_GROUP) and size <= settings.MOST_PROBES:
        # So little is saved that it is not worth trusting the entries which seemed to be zero.
        pattern, band = sparse.csr_array(np.ones((size, size), bool)), size - 1 - border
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
    leaves = ~np.isin(np.arange(size), high[high > low])
    if np.bincount(groups).max() <= settings.LARGEST_GROUP or leaves.mean() < 0.25:
        return Layout(
            order, band, border, colours, row, column, slot, groups, slice(None), slice(None)
        )
    # Those with no earlier neighbour are independent given the rest, as a map's own noise is.
    front = np.argsort(~leaves, kind="stable")
    back, groups = np.argsort(front), np.arange(leaves.sum())
    return Layout(
        order[front],
        band,
        border,
        colours[front],
        back[row],
        back[column],
        slot,
        groups,
        back,
        front,
    )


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
    inner = inner[np.argsort(pattern[inner][:, inner].sum(axis=1), kind="stable")]
    part = pattern[inner][:, inner]
    order = _cuthill_mckee(part)[::-1]
    row, column = part[order][:, order].nonzero()
    return np.concatenate([inner[order], border]), int((row - column).max()), len(border)


def _cuthill_mckee(pattern: sparse.csr_array) -> NDArray:
    """Breadth first from one end of each group, for nodes that are numbered by their degree.

    SciPy's starts at any node of least degree, and which one differs between processors.
    """
    size, groups = pattern.shape[0], csgraph.connected_components(pattern, directed=False)[1]
    starts = np.unique(groups, return_index=True)[1]
    for _ in range(3):
        rooted = sparse.vstack([pattern, _matrix(0 * starts, starts, (1, size))], format="csr")
        rooted.resize(size + 1, size + 1)
        order = csgraph.breadth_first_order(rooted.sorted_indices(), size)[0][1:]
        order = order[np.argsort(groups[order], kind="stable")]
        starts = order[np.bincount(groups).cumsum() - 1]
    return order


def _responses(probe: Probe, labels: NDArray, count: int) -> NDArray:
    chunks = np.array_split(np.arange(count), 1 + count * len(labels) // 2**20)
    found = [probe(labels == chunk[:, None]) for chunk in chunks if chunk.size]
    return np.concatenate([np.empty((0, len(labels)), bool), *found])


def _matrix(rows: NDArray, columns: NDArray, shape: tuple[int, int]) -> sparse.csr_array:
    inside = columns < shape[1]
    return sparse.csr_array((inside[inside], (rows[inside], columns[inside])), shape)


def _symmetric(matrix: sparse.sparray) -> sparse.csr_array:
    return sparse.csr_array(matrix + matrix.T + sparse.eye_array(matrix.shape[0], dtype=bool))
