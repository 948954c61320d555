"""A placebo for privileged columns: keep what the ordinary columns explain, permute the rest.

Plain shuffling also destroys the link to the ordinary columns, and so calls redundant PI useful.
So each privileged column is predicted from the ordinary ones by a ridge, with or without their
squares, whose penalty is chosen by leave-one-out error. Only the residuals are permuted.

References
----------
Freedman and Lane (1983), "A nonstochastic interpretation of reported significance levels".
"""

from collections.abc import Sequence

import numpy as np

from pymc_lupi.results.record import Arrays
from pymc_lupi.solvers.linear_kernel import spread_of
from pymc_lupi.solvers.regression import left_out_errors
from pymc_lupi.tables.dataset import sum_by

_BLOCK = 8
_FEW_VALUES = 20
_PENALTIES = 10.0 ** np.arange(-5, 2.1, 0.5)


def permute_arrays(
    privileged: Arrays,
    ordinary: Sequence[np.ndarray],
    groupings: Sequence[np.ndarray],
    rng: np.random.Generator,
) -> Arrays:
    """Arrays with one entry for each row. One that is constant within groups moves among them."""
    if not privileged:
        return {}
    rows = len(next(iter(privileged.values())))
    left, found = dict(privileged), {}
    kept = np.hstack([np.empty((rows, 0)), *(_columns(array) for array in ordinary)])
    for codes in [*sorted(groupings, key=lambda codes: len(np.unique(codes))), np.arange(rows)]:
        _, first, codes, sizes = np.unique(codes, True, True, True)
        own = {n: a for n, a in left.items() if np.array_equal(a, a[first][codes], equal_nan=True)}
        if not own:
            continue
        tables = [_columns(left.pop(name))[first] for name in own]
        means = (sum_by(codes, kept.T, len(first)) / sizes).T
        together = permute_residuals(np.hstack(tables), means, rng)[codes]
        parts = np.split(together, np.cumsum([table.shape[1] for table in tables])[:-1], axis=1)
        for (name, array), part in zip(own.items(), parts, strict=True):
            found[name] = part.reshape(array.shape).astype(array.dtype)
    return found


def _columns(array: np.ndarray) -> np.ndarray:
    return np.asarray(array, float).reshape(len(array), -1)


def permute_residuals(
    privileged: np.ndarray, ordinary: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Permute the residuals of (rows, columns) of PI, with one permutation for all columns.

    A column that is positive, bounded, discrete or incomplete keeps its own values, which move
    among rows with similar fitted values. A copy of an ordinary column stays as it is.
    """
    known = {column.tobytes() for column in ordinary.astype(float).T}
    moving = np.array([column.tobytes() not in known for column in privileged.astype(float).T])
    values = privileged[:, moving].astype(float)
    fitted = _fitted_values(values, ordinary)
    free = np.array([_is_unbounded(column) for column in values.T], dtype=bool)
    similarity = (fitted / spread_of(_filled(values)))[:, ~free]
    donor = _swap_among_neighbours(similarity, rng)
    permuted = privileged.astype(float)
    permuted[:, moving] = np.where(free, fitted + (values - fitted)[donor], values[donor])
    return permuted


def _is_unbounded(column: np.ndarray) -> bool:
    """Whether fitted values plus other rows' residuals would be in the column's range."""
    if not np.isfinite(column).all() or np.all(column == np.round(column)):
        return False
    distinct = len(np.unique(column)) >= min(_FEW_VALUES, len(column))
    return bool(distinct and column.min() < 0 < column.max() and np.abs(column).max() > 1)


def _filled(columns: np.ndarray) -> np.ndarray:
    """Centred columns, with gaps at zero."""
    masked = np.ma.masked_invalid(columns)
    return np.ma.filled(masked - masked.mean(axis=0), 0.0)


def _fitted_values(values: np.ndarray, ordinary: np.ndarray) -> np.ndarray:
    """Centred ridge predictions, each made without its own row so that it holds none of its PI."""
    centred = _filled(values)
    rows = len(centred)
    best, least = np.zeros_like(centred), ((centred * rows / (rows - 1)) ** 2).sum(axis=0)
    linear = _standardised(ordinary)
    if not linear.size:
        return best
    for design in (linear, np.hstack([linear, _standardised(linear**2)])):
        basis, singular, _ = np.linalg.svd(design, full_matrices=False)
        axes = np.c_[np.full(rows, rows**-0.5), basis]  # The intercept has no penalty.
        for penalty in _PENALTIES * rows:
            kept = np.r_[1.0, singular**2 / (singular**2 + penalty)]
            errors = left_out_errors(axes, kept, centred.T)[0].T
            error = (errors**2).sum(axis=0)
            # The other rows' mean falls as this row's value rises, so it is taken out again.
            fitted = centred - errors + centred / (rows - 1)
            best, least = np.where(error < least, fitted, best), np.minimum(error, least)
    return best


def _standardised(columns: np.ndarray) -> np.ndarray:
    centred = _filled(columns.astype(float))
    spread = centred.std(axis=0)
    return centred[:, spread > 0] / spread[spread > 0]


def _swap_among_neighbours(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A permutation with no fixed row, which moves each row within a small block of near points."""
    donor = np.arange(len(points))
    blocks = [rng.permutation(len(points))]
    while blocks:
        block = blocks.pop()
        spread = points[block].std(axis=0)
        if len(block) < 2 * _BLOCK or not np.any(spread > 0):
            cycle = rng.permutation(block)
            donor[cycle] = np.roll(cycle, 1)
        else:
            order = np.argsort(points[block, np.argmax(spread)], kind="stable")
            blocks += np.array_split(block[order], 2)
    return donor
