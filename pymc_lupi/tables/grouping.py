"""Which rows must be held out together, and whether a holdout's rows are fresh."""

import math
from dataclasses import replace

import numpy as np

from pymc_lupi.errors import LupiError
from pymc_lupi.results.record import Arrays
from pymc_lupi.tables.cells import MIN_ROWS
from pymc_lupi.tables.dataset import FEWEST_UNITS, Dataset
from pymc_lupi.tables.fingerprints import (
    as_columns,
    few_originals,
    label_copies,
    overlap_with_training,
)


def fresh_rows(
    rows: Arrays, training: Arrays, count: int, *, grouped: bool
) -> tuple[np.ndarray, list[str]]:
    """The positions of the rows to score, among ``count``, and the doubts about them."""
    index, warnings = np.arange(count), []
    shared, seen = overlap_with_training(rows, training)
    # Where rows also agree by chance, nothing says which ones to leave unscored.
    if shared > 0.5 or (shared > 0 and not seen.any()):
        raise LupiError(
            "The holdout is the training data, or partly so. Pass rows that neither model was "
            "fitted on, or leave holdout= out to score by leave-one-out."
        )
    if shared > 0:
        index = index[~seen]
        share = f"About {math.ceil(100 * shared - 1e-9)}%" if shared >= 0.01 else "Under 1%"
        warnings.append(
            f"{share} of the holdout's rows are training rows too, so they are not scored, and "
            "its interval is not guaranteed. Take them out."
        )
    copies = label_copies(as_columns([array[index] for array in rows.values()], len(index)))
    if copies is not None:
        index = index[np.unique(copies, return_index=True)[1]]
        warnings.append(
            f"In the holdout, {len(copies) - len(index)} rows are exact copies of others, so they "
            "are not scored, and its interval is not guaranteed. Take them out."
        )
    if len(index) < FEWEST_UNITS:
        raise LupiError(f"The holdout has {len(index)} rows; it needs {FEWEST_UNITS}.")
    if grouped:
        warnings.append(
            "The holdout's interval treats its rows as independent. If they come in groups too, "
            "it is too narrow: keep one row of each group, or leave holdout= out."
        )
    return index, warnings


def copies_warning(labels: np.ndarray) -> str:
    """For training rows among which identical ones share a label."""
    return (
        f"{len(labels) - labels.max() - 1} rows are exact copies of others, so each set of "
        "copies is treated as one group. If they come from oversampling or a join, remove them."
    )


def with_units(rows: Dataset) -> tuple[Dataset, list[str]]:
    """The rows with enough groups to leave out. Copies of a row become one, with a warning."""
    n, target, warnings = rows.n, rows.record.target.name, list[str]()
    labelled = as_columns([rows.x[:n], rows.x_star[:n], rows.y], n)
    distinct = few_originals(labelled)
    if distinct:
        raise LupiError(
            f"The {n} rows with a value of {target!r} are copies of only {distinct} distinct "
            f"rows, and at least {MIN_ROWS} are needed."
        )
    if rows.groups is None:
        groups, warnings = _repeats(rows) or _copies(labelled, len(rows.x))
        rows = replace(rows, groups=groups)
    if rows.groups is not None and rows.units.count < FEWEST_UNITS:
        raise LupiError(
            f"Only {rows.units.count} of the groups have a row with a value of {target!r}. "
            f"Whole groups are left out in turn, so at least {FEWEST_UNITS} are needed."
        )
    return rows, warnings


def _copies(labelled: np.ndarray, rows: int) -> tuple[np.ndarray | None, list[str]]:
    copies = label_copies(labelled)
    if copies is None:
        return None, []
    return np.r_[copies, len(copies) : rows], [copies_warning(copies)]


def _repeats(rows: Dataset) -> tuple[np.ndarray | None, list[str]] | None:
    """An unlabelled row that has a held-out row's features would teach that row's own PI."""
    n = rows.n
    for arrays in ([rows.x], [rows.x, rows.x_star]) if n < len(rows.x) else ():
        labels = label_copies(as_columns(arrays, len(rows.x)), scored=n)
        if labels is not None:
            return labels, [
                f"{len(labels) - labels.max() - 1:,} rows repeat the features of another, so each "
                "such set is treated as one group. If they are copies, as from appending the "
                "labelled rows to the whole table, remove them."
            ]
    return None
