"""Whether a holdout's rows are fresh and independent, as far as can be seen."""

import math

import numpy as np

from pymc_lupi.errors import LupiError
from pymc_lupi.inference.fingerprints import as_columns, label_copies, overlap_with_training
from pymc_lupi.records.rows import Arrays

FEWEST_UNITS = 5
"""The fewest rows or groups on which a gain is measured."""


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
