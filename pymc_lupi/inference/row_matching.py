"""Which entries of a second table are rows of the first, going by their features alone.

Equal features settle it. Without any, the entries may be of other rows, or of the same rows on
another scale. Standardising each table then brings a row much nearer to its own entry than to any
other, which is Lowe's ratio test.

References
----------
Lowe (2004), "Distinctive image features from scale-invariant keypoints".
"""

import numpy as np
import pandas as pd
from scipy import spatial

from pymc_lupi.inference.fingerprints import is_standardised

OTHER_ROW = -1
_DISTINCT = 0.9
_TRIED = 1000
"""The most rows on which the ratio test is tried."""
_SUSPECT = 0.15
"""The share of rows that may pass it, beyond chance, in tables of different rows."""
_FEWEST_FEATURES = 6
"""With fewer, standardising moves a row about as far as its neighbours are."""


def match_rows(ours: np.ndarray, theirs: np.ndarray, *, others: bool) -> tuple[np.ndarray, bool]:
    """Our row for each of their entries, and whether that is sure.

    With ``others``, the entries are taken for other rows unless there is a sign that they are not.
    """
    count = len(ours)
    distinct = len(np.unique(ours, axis=0)) >= _DISTINCT * count
    for block in (slice(count), slice(-count, None)):
        part = theirs[block]
        if len(part) == count and np.allclose(_scaled(part), _scaled(ours), atol=1e-3):
            rows = _by_value(part, theirs) if distinct else np.full(len(theirs), OTHER_ROW)
            rows[block] = np.arange(count)
            return rows, True
    rows = _by_value(ours, theirs)
    if not distinct or (rows != OTHER_ROW).any():
        return rows, distinct
    telling = others or ours.shape[1] >= _FEWEST_FEATURES
    return rows, telling and not _may_be_rescaled(ours, theirs)


def _by_value(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The entries with some features go, in turn, to the rows with them. A row may get several."""
    keys = np.unique(np.vstack([ours, theirs]), axis=0, return_inverse=True)[1]
    row_keys, entry_keys = (pd.Series(part) for part in np.split(keys, [len(ours)]))
    sharing = np.bincount(row_keys, minlength=len(keys))[entry_keys].clip(1)
    rows = pd.MultiIndex.from_arrays([row_keys, row_keys.groupby(row_keys).cumcount()])
    turns = entry_keys.groupby(entry_keys).cumcount() % sharing
    return rows.get_indexer(pd.MultiIndex.from_arrays([entry_keys, turns]))


def _may_be_rescaled(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether tables that have no row in common may yet hold the same rows."""
    if all(any(map(is_standardised, table.T)) for table in (ours, theirs)):
        return True
    # Sorting each row's values finds columns that are in another order.
    if np.sum(_by_value(np.sort(ours), np.sort(theirs)) != OTHER_ROW) > _SUSPECT * len(ours):
        return True
    small, large = sorted((np.unique(_scaled(x), axis=0) for x in (ours, theirs)), key=len)
    tree = spatial.KDTree(large)

    def passing(points: np.ndarray, ranks: list[int]) -> float:
        nearest, second = tree.query(points[:: 1 + len(points) // _TRIED], ranks)[0].T
        return float(np.mean(nearest < second / 2))

    # The larger table's rows, each without itself, show how often that happens by chance.
    chance = passing(large, [2, 3])
    return passing(small, [1, 2]) - chance > _SUSPECT + 3 * np.sqrt(chance / len(small))


def _scaled(table: np.ndarray) -> np.ndarray:
    spread = table.std(axis=0)
    return (table - table.mean(axis=0)) / np.where(spread > 0, spread, 1)
