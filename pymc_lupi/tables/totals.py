"""Rows that sum up the others, such as a spreadsheet's total or pandas' margins.

A summary is known by its numbers, whatever its label. In each column, the distance from the
others' sum or mean, in units of their spread, is about the chance that a row of data comes so
close. These chances multiply over the columns, of which correlated ones count as fewer.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, takewhile

import numpy as np
import pandas as pd

from pymc_lupi.errors import LupiError
from pymc_lupi.records.table import listing
from pymc_lupi.tables.cells import fold
from pymc_lupi.tables.limits import MIN_ROWS
from pymc_lupi.tables.numerals import is_number, parse_number
from pymc_lupi.tables.table import Table
from pymc_lupi.tables.values import LARGEST

_TOTAL = re.compile(r"((grand )?totals?|all|overall|sum|summe|mean|average|avg|gesamt|median):?")
# These are also names, states and countries, so without one of the above they are taken for data.
_SPREAD = r"(s[de]m?|st(d|andard|.{0,2}dev).*|m(in|ax)(imum)?|n|count|\d\d%):?"
SUMMARY = re.compile(f"{_TOTAL.pattern}|{_SPREAD}", re.I)

_LAST_ROWS = 8
_MOST_COLUMNS = 12
_SAMPLED_ROWS = 2000
_NEAR = 0.2
"""A miss of less than this share of the spread speaks for a summary, and a wider one against."""
_SURE, _DOUBTFUL = 1e-5, 1e-3
_SURE_CELLS = 6


def without_summaries(table: Table, index: Sequence[object]) -> Table:
    """The table less any summary rows. ``index`` holds a frame's own labels of its rows."""
    numbers, count = _numbers(table), len(table.frame)
    if subtotals := _subtotals(numbers):
        table = _skipped(table, subtotals, sure=True)
        labels = [label for row, label in enumerate(index) if row not in subtotals]
        return without_summaries(table, labels)
    if named := _named_rows(table, index):
        near, _ = _likeness(numbers, named)
        return _skipped(table, named, sure=near.max() > 0.5)
    if count < MIN_ROWS:
        return table
    for rows in _candidates(numbers):
        near, chance = _likeness(numbers, rows)
        last = count - 1 in rows
        # Among all the rows, some will be close by luck.
        sure = ((near == 1) & (chance * (1 if last else count) < _SURE)).all()
        # One number alone is near a mean too often to ask about.
        doubtful = last and numbers.shape[1] > 1 and ((near > 0.7) & (chance < _DOUBTFUL)).any()
        if sure or doubtful:
            return _skipped(table, rows, sure=sure)
    return table


def _skipped(table: Table, rows: Sequence[int], *, sure: bool) -> Table:
    lines = table.frame.index[rows]
    place = f"{'line' if table.source else 'row'} {listing(lines)}"
    if not sure:
        raise LupiError(
            f"{table.title}, {place}: this may be a summary of the other rows, such as their sums "
            "or means. Delete it if so, or move it to the top if it is data."
        )
    note = f"Skipped {place} (a summary of the other rows)."
    return replace(table, frame=table.frame.drop(index=lines), notes=(*table.notes, note))


def _numbers(table: Table) -> np.ndarray:
    """The first columns that end in numbers, with NaN for any other cell."""
    read = partial(parse_number, mark=table.decimal or table.mark or ".")
    ending = table.frame.tail(_LAST_ROWS)
    names = (name for name, cells in ending.items() if any(map(is_number, cells)))
    parsed = []
    for name in islice(names, _MOST_COLUMNS):
        cells = table.frame[name]
        parsed.append(cells.astype(float) if cells.dtype.kind in "iuf" else [*map(read, cells)])
    numbers = np.array(parsed, dtype=float).reshape(-1, len(table.frame)).T
    return np.where(np.abs(numbers) < LARGEST, numbers, np.nan)


def _subtotals(numbers: np.ndarray) -> list[int]:
    """The rows that each sum up the run of rows above them, if chance could not give so many."""
    found, start, cells = [], 0, 0
    while len(rest := numbers[start:]) > 2:
        sums = np.nancumsum(rest, axis=0)[1:-1]
        # Small whole numbers add up by chance.
        equal = np.isclose(rest[2:], sums, rtol=1e-3) & ~np.isin(sums, range(4))
        # A subtotal may leave a column empty, or repeat its group's code in one.
        closing = equal.sum(axis=1) >= np.maximum(2, np.isfinite(rest[2:]).sum(axis=1) - 1)
        if not closing.any():
            break
        cells += equal[closing.argmax()].sum()
        found.append(start + 2 + int(closing.argmax()))
        start = found[-1] + 1
    # The runs must cover the table, but for a grand total.
    return found if len(found) > 1 and cells >= _SURE_CELLS and len(rest) <= 2 else []


def _named_rows(table: Table, index: Sequence[object]) -> range:
    """The last rows whose label is a summary's, and is on no other row."""
    count = len(table.frame)
    for labels in (index, *(cells.array for _, cells in table.frame.items())):
        upwards = map(fold, labels[:0:-1])
        names = list(takewhile(SUMMARY.fullmatch, upwards))
        start = count - len(names)
        if any(map(_TOTAL.fullmatch, names)) and set(names).isdisjoint(map(fold, labels[:start])):
            return range(start, count)
    return range(0)


def _candidates(numbers: np.ndarray) -> Iterator[range]:
    """The last few rows, and then the rows that come closest to the others' means and sums."""
    count, frame = len(numbers), pd.DataFrame(numbers)
    for size in range(1, min(_LAST_ROWS, count // 2) + 1):
        yield range(count - size, count)
    for summary in (frame.mean(), frame.sum() / 2):
        distances = (abs(frame - summary) / frame.std()).mean(axis=1)
        row = distances.fillna(np.inf).argmin()
        yield range(row, row + 1)


@np.errstate(over="ignore")
def _likeness(numbers: np.ndarray, rows: range) -> tuple[np.ndarray, np.ndarray]:
    """Each row's share of numbers near the others' sums or means, and the chance of that."""
    others = np.delete(numbers, rows, axis=0)
    sample = others[:: len(others) // _SAMPLED_ROWS + 1]
    low, high = np.fmin.reduce(sample, initial=np.inf), np.fmax.reduce(sample, initial=-np.inf)
    varies = low < high
    if not varies.any():
        return np.zeros(len(rows)), np.ones(len(rows))
    others, sample, cells = others[:, varies], sample[:, varies], numbers[rows][:, varies]
    mean, total = np.nanmean(others, axis=0), np.nansum(others, axis=0)
    deviations = np.nan_to_num(sample - mean)
    spread = np.nanmedian(np.where(deviations, abs(deviations), np.nan), axis=0)

    summed = abs(cells - total) < abs(cells - mean)
    miss = abs(cells - np.where(summed, total, mean))
    scale = np.maximum(spread, summed * abs(total - mean))
    rounding = np.vectorize(_rounding)(cells)
    exact = miss <= rounding
    chances = np.where(exact, rounding / scale, miss / scale / _NEAR).clip(max=1 / _NEAR)
    near = (exact | (chances < 1)).sum(axis=1) / np.isfinite(cells).sum(axis=1).clip(min=1)

    # A mean is the only fraction among whole numbers.
    chances[(cells % 1 > 0) & (np.nansum(sample % 1, axis=0) == 0)] /= len(sample)
    # The centre point of a designed experiment is at the mean of each factor.
    chances[np.isclose(cells, (low[varies] + high[varies]) / 2, atol=0)] = 1
    return near, np.exp(np.nansum(np.log(chances) / _overlap(deviations), axis=1))


def _overlap(deviations: np.ndarray) -> np.ndarray:
    """How many columns say what each one says: the sum of its squared correlations."""
    correlations = np.corrcoef(deviations / abs(deviations).max(axis=0), rowvar=False)
    return (np.atleast_2d(correlations) ** 2).sum(axis=0)


def _rounding(value: float) -> float:
    """Half a unit of the number's last digit."""
    decimals = np.format_float_positional(value, precision=12, fractional=False).partition(".")[2]
    return 0.5 * 10.0 ** -len(decimals)
