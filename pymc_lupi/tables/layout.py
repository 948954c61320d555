"""Where the table is in a grid of cells: the header, the data, and what surrounds them."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from operator import gt
from statistics import median
from typing import NamedTuple

import numpy as np
import pandas as pd

from pymc_lupi.errors import LupiError
from pymc_lupi.records.table import listing
from pymc_lupi.tables.cells import fold, is_gap, tidy
from pymc_lupi.tables.limits import check_shape
from pymc_lupi.tables.numerals import is_number, is_quantity
from pymc_lupi.tables.table import UNNAMED, column_names
from pymc_lupi.tables.totals import SUMMARY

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
        return [text for cell in self.cells if (text := tidy(cell))]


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
    notes = [f"Skipped line {listing(r.line for r in v)} ({k})." for k, v in skipped.items() if v]
    if names is None and _lacks_index_name(above, body, delimiter, source):
        header = ["", *header]
        notes.append("Each row has one field more than the header, so its first is the row's name.")
    if every_row:
        inside = [r for r in rows if above.line < r.line < (below[0].line if below else np.inf)]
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
    data = (i for i, row in enumerate(rows) if i and gt(*_numbers_and_words(row, numeric)))
    ends = (i for i in data if score(rows[i - 1])[0] and score(rows[i - 1])[1] > 1)
    best = max(rows[: next(ends, None)], key=score)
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
