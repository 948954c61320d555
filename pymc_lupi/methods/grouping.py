"""Which of a table's rows must be held out together."""

from dataclasses import replace

import numpy as np

from pymc_lupi.comparing.holdout import FEWEST_UNITS, copies_warning
from pymc_lupi.errors import LupiError
from pymc_lupi.inference.fingerprints import as_columns, few_originals, label_copies
from pymc_lupi.tables.limits import MIN_ROWS
from pymc_lupi.tables.preparation import Prepared


def with_units(rows: Prepared) -> tuple[Prepared, list[str]]:
    """The rows with enough groups to leave out. Copies of a row become one, with a warning."""
    n, target, warnings = len(rows.y), rows.record.target.name, list[str]()
    labelled = as_columns([rows.x[:n], rows.x_star[:n], rows.y], n)
    if distinct := few_originals(labelled):
        raise LupiError(
            f"The {n} rows with a value of {target!r} are copies of only {distinct} distinct "
            f"rows, and at least {MIN_ROWS} are needed."
        )
    if rows.groups is None:
        groups, warnings = _repeats(rows) or _copies(labelled, len(rows.x))
        rows = replace(rows, groups=groups)
    if rows.groups is not None and (count := len(set(rows.groups[:n]))) < FEWEST_UNITS:
        raise LupiError(
            f"Only {count} of the groups have a row with a value of {target!r}. "
            f"Whole groups are left out in turn, so at least {FEWEST_UNITS} are needed."
        )
    return rows, warnings


def _copies(labelled: np.ndarray, rows: int) -> tuple[np.ndarray | None, list[str]]:
    if (copies := label_copies(labelled)) is None:
        return None, []
    return np.r_[copies, len(copies) : rows], [copies_warning(copies)]


def _repeats(rows: Prepared) -> tuple[np.ndarray | None, list[str]] | None:
    """An unlabelled row that has a held-out row's features would teach that row's own PI."""
    n = len(rows.y)
    for arrays in ([rows.x], [rows.x, rows.x_star]) if n < len(rows.x) else ():
        if (labels := label_copies(as_columns(arrays, len(rows.x)), scored=n)) is not None:
            return labels, [
                f"{len(labels) - labels.max() - 1:,} rows repeat the features of another, so each "
                "such set is treated as one group. If they are copies, as from appending the "
                "labelled rows to the whole table, remove them."
            ]
    return None
