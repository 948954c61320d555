"""Where the table is in a grid of cells: the header, the data, and any rows of totals.

The header is the wide row that has the most of the expected names, or else words above columns of
numbers. Titles above it, a row of units below it, its repeats and notes under the data are skipped,
and each skipped line is reported.

A summary is known by its numbers, whatever its label. In each column, the distance from the
others' sum or mean, in units of their spread, is about the chance that a row of data comes so
close. These chances multiply over the columns, of which correlated ones count as fewer.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, takewhile
from statistics import median
from typing import NamedTuple

import numpy as np
import pandas as pd

from pymc_lupi.errors import LupiError
from pymc_lupi.results.names import listing
from pymc_lupi.tables.cells import (
    MIN_ROWS,
    check_shape,
    fold,
    is_gap,
    is_number,
    is_quantity,
    parse_number,
    tidy,
)
from pymc_lupi.tables.table import UNNAMED, Table, column_names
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

_SEARCHED_ROWS = 200
_IDENTIFIER = re.compile(r"(.*[ _.])?id|")


class Row(NamedTuple):
    """The cells of one line, and whether it starts with a quote."""

    line: int
    cells: Sequence[object]
    quoted: bool = False

    @property
    def filled(self) -> list[str]:
        """The cells that are not empty."""
        return list(filter(None, map(tidy, self.cells)))


def arrange(
    rows: Sequence[Row],
    source: str,
    *,
    names: Sequence[str] | None,
    expected: Collection[str],
    delimiter: str | None,
    every_row: bool,
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """The data under their names, and a note on every line with content that was skipped."""
    filled = [row for row in rows if any(map(tidy, row.cells))]
    if not filled:
        raise LupiError(f"{source} is empty. Save the table again.")
    top = filled[:_SEARCHED_ROWS]
    numeric = _numeric_columns(top)
    if names is None:
        above = _find_header(top, numeric, expected, source)
        header, skipped = list(above.cells), {"above the header": top[: top.index(above)]}
    else:
        header, above = list(names), _last_above(top, len(names), numeric)
        skipped = {"above the named columns": [row for row in top if row.line <= above.line]}
    body = [row for row in filled if row.line > above.line]
    repeats = [row for row in body if _repeats(row, header)]
    body = [row for row in body if not _repeats(row, header)]
    start = int(len(body) > 1 and _starts_with_units(body, numeric, every_row=every_row))
    skipped |= {"the header again": repeats, "units or a second header": body[:start]}
    body = body[start:]
    end = _end_of_data(body, len(header), numeric, every_row=every_row)
    body, below = body[:end], body[end:]
    skipped["a note or total below the data"] = below
    notes = [
        f"Skipped line {listing(row.line for row in lines)} ({reason})."
        for reason, lines in skipped.items()
        if lines
    ]
    if names is None and _lacks_index_name(above, body, delimiter, source):
        header = ["", *header]
        notes.append("Each row has one field more than the header, so its first is the row's name.")
    if every_row:
        last = below[0].line if below else np.inf
        inside = [row for row in rows if above.line < row.line < last]
        body = sorted([*body, *_blank_rows(inside, len(header))], key=lambda row: row.line)
    if not body:
        raise LupiError(f"{source} has a header and no rows of data. Save the table again.")
    return _frame(header, body, source, named=names is not None), tuple(notes)


def _numeric_columns(rows: Sequence[Row]) -> list[int]:
    """The columns that hold mostly numbers, judged below any title."""
    votes: Counter[int] = Counter()
    for row in rows[len(rows) // 2 :][:30]:
        for index, cell in enumerate(row.cells):
            if not is_gap(cell, among_numbers=True):
                votes[index] += 1 if is_quantity(cell) else -1
    return [index for index, vote in votes.items() if vote > 0]


def _numbers_and_words(row: Row, numeric: Sequence[int]) -> tuple[int, int]:
    """How many of the row's cells in the numeric columns are numbers, and how many are words."""
    cells = [row.cells[index] for index in numeric if index < len(row.cells)]
    present = [cell for cell in cells if not is_gap(cell, among_numbers=True)]
    numbers = sum(map(is_quantity, present))
    return numbers, len(present) - numbers


def _find_header(
    rows: Sequence[Row], numeric: Sequence[int], expected: Collection[str], source: str
) -> Row:
    """The wide row with the most expected names; failing those, one with words above numbers."""
    wanted, usual = set(map(fold, expected)), median(len(row.filled) for row in rows)

    def score(row: Row) -> tuple[bool, int, bool, int]:
        cells, words = set(map(fold, row.filled)), _numbers_and_words(row, numeric)[1]
        return 2 * len(cells) > usual, len(cells & wanted), words > 0, len(cells)

    # A row of names with data under it ends the search: a second table must not replace the first.
    end = len(rows)
    for place in range(1, len(rows)):
        numbers, words = _numbers_and_words(rows[place], numeric)
        wide, matches, *_ = score(rows[place - 1])
        if numbers > words and wide and matches > 1:
            end = place
            break
    best = max(rows[:end], key=score)
    if numeric and not any(score(best)[1:3]):
        raise LupiError(
            f"{source} seems to have no header: line {best.line} holds {listing(best.filled)}. "
            f"Name its {len(best.cells)} columns with names=."
        )
    return best


def _last_above(rows: Sequence[Row], width: int, numeric: Sequence[int]) -> Row:
    """The last row of any title or header: one that is too short, or has words for numbers."""
    above = Row(0, ())
    for row in rows[:-1]:
        numbers, words = _numbers_and_words(row, numeric)
        if len(row.cells) < width or words > numbers:
            above = row
        elif numbers or not numeric:
            break
    return above


def _repeats(row: Row, header: Sequence[object]) -> bool:
    same = fold(row.cells[0]) == fold(header[0]) and [*map(fold, row.cells)] == [*map(fold, header)]
    return same and not all(map(is_number, header))


def _starts_with_units(body: Sequence[Row], numeric: Sequence[int], *, every_row: bool) -> bool:
    """Words for numbers, and no label that recurs. In rows to predict, no label at all."""
    numbers, words = _numbers_and_words(body[0], numeric)
    filled = {i for i, cell in enumerate(body[0].cells) if not is_gap(cell)}
    labels = [i for i in filled - {*numeric} if not is_gap(body[0].cells[i], among_numbers=True)]
    labelled = any(every_row or _seen(body[0], i, body[1:]) for i in labels)
    return words > 0 and not numbers and len(filled & {*numeric}) > 1 and not labelled


def _seen(row: Row, index: int, others: Sequence[Row]) -> bool:
    """Whether another row has this one's cell in the same column."""
    cells = (other.cells[index] for other in others if index < len(other.cells))
    return fold(row.cells[index]) in map(fold, cells)


def _end_of_data(body: list[Row], width: int, numeric: Sequence[int], *, every_row: bool) -> int:
    """The position of the first of the last lines that cannot be rows, or the table's length."""
    end = len(body)
    while end > 1 and _may_be_footer(body[end - 1], body[: end - 1], width):
        end -= 1
    for position, row in enumerate(body[end:], start=end):
        note = len(row.filled) == 1 < width and not every_row
        if note or len(row.cells) < width or _numbers_and_words(row, numeric)[1]:
            return position
    return len(body)


def _may_be_footer(row: Row, above: Sequence[Row], width: int) -> bool:
    label, *rest = row.filled
    note = not (rest or width < 3 or is_quantity(label) or is_gap(label, among_numbers=True))
    summary = SUMMARY.fullmatch(label)
    return bool(note or summary) and not _seen(row, [*map(tidy, row.cells)].index(label), above)


def _blank_rows(rows: Sequence[Row], width: int) -> list[Row]:
    """The rows whose cells are all empty. An empty line is one only inside a single column."""
    last = max((row.line for row in rows if row.cells and width == 1), default=0)
    blank = (r for r in rows if not r.filled and (len(r.cells) > 1 or r.line <= last))
    return [Row(row.line, [""] * width) for row in blank]


def _lacks_index_name(header: Row, body: Sequence[Row], delimiter: str | None, source: str) -> bool:
    """R writes row names with no field for them in the header."""
    width = len(header.cells)
    if delimiter is None or not body or any(len(row.cells) != width + 1 for row in body):
        return False
    first = {tidy(row.cells[0]) for row in body}
    if len(first) < len(body):
        return False
    if any(tidy(row.cells[-1]) for row in body):
        # Without R's quotes, the field after a comma could be half of a number.
        return delimiter != "," or all(row.quoted for row in (header, *body))
    # Either the last column is empty, or each row ends with a separator.
    measured = any(is_number(cell) and not cell.isdigit() for cell in first)
    if measured or _IDENTIFIER.fullmatch(fold(header.cells[0])):
        return False
    raise LupiError(
        f"{source}: each row has one field more than the header, and the last is empty. So "
        f"{tidy(body[0].cells[0])!r} in line {body[0].line} is either the row's name, as R writes "
        f"it, or a value of {tidy(header.cells[0])!r}. Give names= the header's {width} names, "
        "after one more if the rows are named."
    )


def _frame(header: list[object], body: Sequence[Row], source: str, *, named: bool) -> pd.DataFrame:
    width = len(header)
    needed = max((index + 1 for index, cell in enumerate(header) if tidy(cell)), default=0)
    check_shape(len(body), width, source)
    for row in body:
        if len(row.cells) < needed or any(map(tidy, row.cells[width:])):
            wanted = f"{needed} names were given" if named else f"the header has {needed}"
            raise LupiError(
                f"{source}, line {row.line} has {len(row.cells)} fields, but {wanted}: the rows "
                "are ragged. Give each column one name and one field in every row, and put quotes "
                "round any value that holds the separator."
            )
    frame = pd.DataFrame(
        [[*row.cells[:width], *[""] * (width - len(row.cells))] for row in body],
        index=[row.line for row in body],
        columns=column_names(header, source),
        dtype=object,
    )
    blank = [c for c in frame if c.startswith(UNNAMED) and not any(map(tidy, frame[c]))]
    return frame.drop(columns=blank)


def without_summaries(table: Table, index: Sequence[object]) -> Table:
    """The table less any summary rows. ``index`` holds a frame's own labels of its rows."""
    numbers, count = _numbers(table), len(table.frame)
    subtotals = _subtotals(numbers)
    if subtotals:
        table = _skipped(table, subtotals, sure=True)
        labels = [label for row, label in enumerate(index) if row not in subtotals]
        return without_summaries(table, labels)
    named = _named_rows(table, index)
    if named:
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
    found, rest, cells = [], numbers, 0
    while len(rest) > 2:
        sums = np.nancumsum(rest, axis=0)[1:-1]
        # Small whole numbers add up by chance.
        equal = np.isclose(rest[2:], sums, rtol=1e-3) & ~np.isin(sums, range(4))
        # A subtotal may leave a column empty, or repeat its group's code in one.
        closing = equal.sum(axis=1) >= np.maximum(2, np.isfinite(rest[2:]).sum(axis=1) - 1)
        if not closing.any():
            break
        first = int(closing.argmax())
        cells += equal[first].sum()
        rest = rest[first + 3 :]
        found.append(len(numbers) - len(rest) - 1)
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
