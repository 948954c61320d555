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
_FEWEST_VALUES = 4
"""Columns with fewer often have the same number of each by chance, or by design."""
_ROUNDING = 0.02
"""Two sorted samples of one law are further apart than this, in half their squared distance."""
_CORRELATED = 5
"""In standard errors of Fisher's z, which is enough for the largest of very many."""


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


def may_share_rows(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether rows that are equal in two tables of one shape would be so by more than chance."""
    keys = np.unique(np.vstack([ours, theirs]), axis=0, return_inverse=True)[1]
    wide = ours.shape[1] >= _FEWEST_FEATURES
    return wide or _often_tie(*np.split(keys, 2)) or share_values(ours, theirs)


def share_values(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether equally long tables have many values in common, or a column on any scale."""
    ordered = [np.sort(table, axis=0) for table in (ours, theirs)]
    varied = [x[:, np.count_nonzero(np.diff(x, axis=0), 0) + 1 >= _FEWEST_VALUES] for x in ordered]
    return _correlation(*varied) > 1 - _ROUNDING / len(ours) or _often_tie(ours, theirs)


def are_correlated(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether some column follows one of the other table row by row, as no shuffled one would."""
    return _correlation(ours, theirs) > np.tanh(_CORRELATED / np.sqrt(max(len(ours) - 3, 1)))


def _correlation(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The largest between a column of each."""
    return float(np.abs(_scaled(ours).T @ _scaled(theirs)).max(initial=0)) / len(ours)


def _often_tie(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """A sign test: by chance, a value that occurs twice is as often in one array as in both."""
    values, counts = np.unique(np.append(ours, theirs), return_counts=True)
    twice = values[counts == 2]
    in_both = np.isin(twice, ours) & np.isin(twice, theirs)
    return bool(in_both.sum() - len(twice) / 2 > 1.5 * np.sqrt(len(twice)))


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
