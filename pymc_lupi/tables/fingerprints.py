"""Traces that the rows leave in other numbers, and rows that two tables share.

A certificate needs a model that was chosen without the rows that it is scored on. So this module
looks for what would betray otherwise: a column that is centred or scaled exactly, a constant that
is a multiple of one of the rows' statistics, and rows that are copies of others.

Leaving a row out must remove its entries from every term, so it also matches one table's entries
with another's rows. Equal features settle that. Without any, the entries may be of other rows, or
of the same rows on another scale. Standardising each table then brings a row much nearer to its
own entry than to any other, which is Lowe's ratio test.

References
----------
Lowe (2004), "Distinctive image features from scale-invariant keypoints".
"""

import numpy as np
import pandas as pd
from scipy import spatial

from pymc_lupi.results.record import Arrays
from pymc_lupi.solvers.linear_kernel import standardised

# The multiples of a statistic that people, and Bambi, use as a prior's centre or width.
_MULTIPLES = np.array([0.1, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 10, 100, 1000])
# Of a standard error. Two statistics come this close by chance in one column of 15,000.
_CLOSE = 0.01
_FEWEST_VALUES = 10
_COPIED_SHARE = 0.1

OTHER_ROW = -1
_DISTINCT = 0.9
_TRIED = 1000
"""The most rows on which the ratio test is tried."""
_SUSPECT = 0.15
"""The share of rows that may pass it, beyond chance, in tables of different rows."""
_FEWEST_FEATURES = 6
"""With fewer, standardising moves a row about as far as its neighbours are."""
_FEWEST_MATCHED = 4
"""Columns with fewer often have the same number of each by chance, or by design."""
_ROUNDING = 0.02
"""Two sorted samples of one law are further apart than this, in half their squared distance."""
_CORRELATED = 5
"""In standard errors of Fisher's z, which is enough for the largest of very many."""


def as_columns(arrays: list[np.ndarray], rows: int) -> np.ndarray:
    """The columns that vary, of arrays whose first axis is the rows. Gaps count as 0."""
    table = np.hstack([np.empty((rows, 0)), *(array.reshape(rows, -1) for array in arrays)])
    table = np.where(np.isfinite(table), table, 0.0)
    return table[:, (table != table[0]).any(axis=0)]


def among(columns: np.ndarray, known: np.ndarray) -> np.ndarray:
    """For each column, whether it is one of the known ones, shifted or scaled."""
    return (_correlations(columns, known) > 1 - 1e-9).any(axis=1)


def is_standardised(column: np.ndarray) -> bool:
    """Whether a column was centred, or scaled to [0, 1], by its own values."""
    column = column[np.isfinite(column)]
    if len(column) < 3 or np.ptp(column) == 0:
        return False
    root, ends = np.sqrt(len(column)), (column.min(), column.max())
    offset = abs(column.mean()) / column.std()
    if offset * root > _CLOSE and not np.allclose(ends, (0, 1), rtol=0, atol=1e-12):
        return False
    ordered = np.sort(column)
    if np.allclose(ordered + ordered[::-1], sum(ends)):
        return False  # An even grid, or a balanced ±1 code.
    if offset * root > _CLOSE:
        clipped = max(np.mean(column == end) for end in ends) > max(0.05, 1 / len(column))
        return not clipped and not _is_round(column).all()
    if min(abs(column.std(ddof=ddof) - 1) for ddof in (0, 1)) * root * np.sqrt(2) < _CLOSE:
        return True
    # Counts and rounded values often sum to zero by chance, but then zero is on their grid.
    steps = column / np.diff(np.unique(column)).min()
    return bool(offset < 1e-6 and not np.allclose(steps, steps.round(), rtol=0, atol=1e-6))


def standardised_on_these_rows(what: str) -> str:
    """Why that voids the certificates, and what to do."""
    return (
        f"These same rows were used to centre or standardise {what}, so no certificate holds. "
        "Use a centre and a scale that were chosen beforehand. In Bambi, that takes "
        "center_predictors=False, and no scale() or center()."
    )


def is_pairwise(array: np.ndarray) -> bool:
    """Whether an array is a kernel matrix: symmetric, with an entry for each pair of rows."""
    square = array.shape == (len(array), len(array))
    return square and np.allclose(array, array.T) and bool(np.triu(array, 1).any())


def holds_a_statistic(numbers: np.ndarray, outcomes: np.ndarray, features: np.ndarray) -> bool:
    """Whether any number is a plain multiple of a mean, a spread or a ratio of spreads."""
    numbers = np.abs(numbers[np.isfinite(numbers) & (numbers != 0)])
    numbers = numbers[~(_is_round(3 * numbers) | _is_round(numbers) | _is_round(1 / numbers))]
    if not numbers.size:
        return False
    found = [f(outcomes, axis=0) for f in (np.mean, np.median, np.min, np.max, np.ptp)]
    for ddof in (0, 1):
        spread, units = outcomes.std(axis=0, ddof=ddof), features.std(axis=0, ddof=ddof)
        found += [spread, spread**2, np.outer(np.append(spread, 1), 1 / units).ravel()]
    candidates = np.sort(np.outer(np.abs(np.concatenate(found)), _MULTIPLES), axis=None)
    below, above = (np.searchsorted(candidates, numbers * (1 + s * 1e-12)) for s in (-1, 1))
    return bool((below < above).any())


def label_copies(table: np.ndarray, scored: int | None = None) -> np.ndarray | None:
    """One label for each set of identical rows, if many rows were copied, as by oversampling.

    Where only some of the rows are ``scored``, fewer copies are many.
    """
    labels = _labels(table)
    many = len(table) - labels.max() - 1 >= _COPIED_SHARE * (scored or len(table))
    return labels if many and tells_rows_apart(table) else None


def few_originals(table: np.ndarray) -> int | None:
    """The number of distinct rows, if they are too few to be data and are no grid of levels."""
    distinct = pd.DataFrame(table).drop_duplicates()
    naming = (distinct.nunique() == len(distinct)).sum()
    return len(distinct) if len(distinct) < _FEWEST_VALUES and naming > 1 else None


def tells_rows_apart(table: np.ndarray) -> bool:
    """Whether two rows would not agree by chance: half of the columns would do, either half."""
    frame = pd.DataFrame(table).drop_duplicates()
    if len(frame) < _FEWEST_VALUES or frame.shape[1] < 2:
        return False
    # A column that stands twice, on any scale, says nothing more.
    ranks = np.unique(frame.rank(method="dense").to_numpy(), axis=1)
    ranks = ranks[:, np.argsort(ranks.max(axis=0), kind="stable")]
    halves = (ranks[:, start::2] for start in (0, 1))
    return all(half.size and _labels(half).max() + 1 >= 0.85 * len(frame) for half in halves)


def overlap_with_training(new: Arrays, training: Arrays) -> tuple[float, np.ndarray]:
    """The share of new rows that are training rows, beyond what coincidence would give.

    Also which rows those are, if coincidence can be ruled out.
    """

    def table(rows: Arrays) -> pd.DataFrame:
        # Single precision, so that rows still match after a trip through a text file.
        with np.errstate(over="ignore"):
            columns = [rows[name].reshape(len(rows[name]), -1) for name in new]
            return pd.DataFrame(np.column_stack(columns).astype("f4"))

    known = table(training)
    ours, theirs = (pd.util.hash_pandas_object(each, index=False) for each in (table(new), known))
    seen = ours.isin(theirs).to_numpy()
    if np.array_equal(np.sort(ours), np.sort(theirs)):
        return 1.0, seen
    chance = theirs.duplicated(keep=False).mean()
    if not chance or tells_rows_apart(known.to_numpy()):
        return float(seen.mean()), seen
    margin = 3 * np.sqrt(chance * (1 - chance) * (1 / len(ours) + 1 / len(theirs)))
    return max(float(seen.mean() - chance - margin), 0.0), np.zeros_like(seen)


def _labels(table: np.ndarray) -> np.ndarray:
    """Numbers the distinct rows from 0."""
    hashes = pd.util.hash_pandas_object(
        pd.DataFrame(np.c_[np.zeros(len(table)), table]), index=False
    )
    return pd.factorize(hashes)[0]


def _is_round(numbers: np.ndarray) -> np.ndarray:
    """Whether each has at most four significant digits, as a number that someone typed has."""
    size = np.abs(numbers) + (numbers == 0)
    digits = size / 10 ** (np.floor(np.log10(size)) - 3)
    return np.abs(digits - digits.round()) < 1e-7


def match_rows(ours: np.ndarray, theirs: np.ndarray, *, others: bool) -> tuple[np.ndarray, bool]:
    """Our row for each of their entries, and whether that is sure.

    With ``others``, the entries are taken for other rows unless there is a sign that they are not.
    """
    count = len(ours)
    distinct = len(np.unique(ours, axis=0)) >= _DISTINCT * count
    for block in (slice(count), slice(-count, None)):
        part = theirs[block]
        if len(part) == count and np.allclose(standardised(part), standardised(ours), atol=1e-3):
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
    varied = [x[:, np.count_nonzero(np.diff(x, axis=0), 0) + 1 >= _FEWEST_MATCHED] for x in ordered]
    alike = _correlations(*varied) > 1 - _ROUNDING / len(ours)
    return bool(alike.any()) or _often_tie(ours, theirs)


def are_correlated(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether some column follows one of the other table row by row, as no shuffled one would."""
    by_chance = np.tanh(_CORRELATED / np.sqrt(max(len(ours) - 3, 1)))
    return bool((_correlations(ours, theirs) > by_chance).any())


def _correlations(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The size of the correlation between each of our columns and each of theirs."""
    return np.abs(standardised(ours).T @ standardised(theirs)) / len(ours)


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
    small, large = sorted((np.unique(standardised(x), axis=0) for x in (ours, theirs)), key=len)
    tree = spatial.KDTree(large)

    def passing(points: np.ndarray, ranks: list[int]) -> float:
        nearest, second = tree.query(points[:: 1 + len(points) // _TRIED], ranks)[0].T
        return float(np.mean(nearest < second / 2))

    # The larger table's rows, each without itself, show how often that happens by chance.
    chance = passing(large, [2, 3])
    return passing(small, [1, 2]) - chance > _SUSPECT + 3 * np.sqrt(chance / len(small))
