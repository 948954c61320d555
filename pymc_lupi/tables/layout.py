"""Where the table is in a grid of cells: the header, the data, and what surrounds them."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import pandas as pd

from pymc_lupi.errors import LupiError
from pymc_lupi.records.table import listing
from pymc_lupi.tables.cells import fold, is_gap, tidy
from pymc_lupi.tables.limits import check_shape
from pymc_lupi.tables.numerals import is_number
from pymc_lupi.tables.table import UNNAMED, column_names

_SEARCHED_ROWS = 200
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average|summe|gesamt):?")


class Row(NamedTuple):
    """The cells of one line."""

    line: int
    cells: Sequence[object]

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
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """The data under their names, and a note on every line with content that was skipped.

    ``expected`` are names that the caller will ask for; they help to find the header.
    """
    rows = [row for row in rows if any(map(tidy, row.cells))]
    if not rows:
        raise LupiError(f"{source} is empty. Save the table again.")
    numeric = _numeric_columns(rows[:_SEARCHED_ROWS])
    start = _first_data(rows[:_SEARCHED_ROWS], numeric, named=names is not None)
    skipped: dict[str, Sequence[Row]] = {}
    if names is None:
        start = max(start, _first_naming(rows[:_SEARCHED_ROWS], expected))
        at = _find_header(rows[: start + 1], numeric, expected, source)
        header, body = list(rows[at].cells), rows[at + 1 :]
        skipped["above the header"] = rows[:at]
    else:
        header, body = list(names), rows[start:]
        skipped["above the data, whose columns you named"] = rows[:start]
    body = _without_extras(header, body, numeric, skipped)
    if not body:
        raise LupiError(f"{source} has a header and no rows of data. Save the table again.")
    if names is None and _lacks_index_name(header, body, delimiter):
        header = ["", *header]
    notes = tuple(
        f"Skipped line {listing(row.line for row in lines)} ({why})."
        for why, lines in skipped.items()
        if lines
    )
    return _frame(header, body, source, named=names is not None), notes


def _numeric_columns(rows: Sequence[Row]) -> list[int]:
    """The columns that hold mostly numbers, judged below any title."""
    votes: Counter[int] = Counter()
    for row in rows[len(rows) // 2 :][:30]:
        for index, cell in enumerate(row.cells):
            if not is_gap(cell, among_numbers=True):
                votes[index] += 1 if is_number(cell) else -1
    return [index for index, vote in votes.items() if vote > 0]


def _numbers_and_words(row: Row, numeric: Sequence[int]) -> tuple[int, int]:
    """How many of the row's cells in the numeric columns are numbers, and how many are words."""
    cells = [row.cells[index] for index in numeric if index < len(row.cells)]
    present = [cell for cell in cells if not is_gap(cell, among_numbers=True)]
    numbers = sum(map(is_number, present))
    return numbers, len(present) - numbers


def _first_data(rows: Sequence[Row], numeric: Sequence[int], *, named: bool) -> int:
    """The position of the first row that looks like the rest."""
    lower = rows[len(rows) // 2 :]
    fewest = sorted(len(row.filled) for row in lower)[len(lower) // 2] / 2
    width = Counter(len(row.cells) for row in lower).most_common(1)[0][0]
    for position, row in enumerate(rows):
        numbers, words = _numbers_and_words(row, numeric)
        wide = len(row.filled) > fewest and len(row.cells) >= width - 1
        gappy = len(row.cells) == width and numbers > 0 and not words
        if (wide and (numbers > words or not numeric)) or (named and gappy):
            return position
    return len(rows) - 1


def _first_naming(rows: Sequence[Row], expected: Collection[str]) -> int:
    """The position of the first row with two of the names, which may follow a title of numbers."""
    wanted = set(map(fold, expected))
    naming = (i for i, row in enumerate(rows) if len(wanted & set(map(fold, row.cells))) > 1)
    return next(naming, 0)


def _find_header(
    leading: Sequence[Row], numeric: Sequence[int], expected: Collection[str], source: str
) -> int:
    """The position of the header among the rows up to the first that looks like data."""
    wanted = set(map(fold, expected))

    def score(position: int) -> tuple[bool, int, bool, int]:
        row = leading[position]
        cells = set(map(fold, row.filled))
        wide = 2 * len(cells) > len(leading[-1].filled)
        return wide, len(cells & wanted), position < len(leading) - 1, len(cells)

    best = max(range(len(leading)), key=score)
    _, matches, above_data, _ = score(best)
    numbers, words = _numbers_and_words(leading[best], numeric)
    if not (matches or above_data or words) and numbers:
        raise LupiError(
            f"{source} seems to have no header: line {leading[best].line} holds "
            f"{listing(leading[best].filled)}. Name its {len(leading[best].cells)} columns "
            "with --names (names= in Python)."
        )
    return best


def _without_extras(
    header: Sequence[object],
    body: Sequence[Row],
    numeric: Sequence[int],
    skipped: dict[str, Sequence[Row]],
) -> list[Row]:
    """The rows of data alone. The others are added to ``skipped`` under their reason."""
    folded = list(map(fold, header))
    repeats = [r for r in body if fold(r.cells[0]) == folded[0] and [*map(fold, r.cells)] == folded]
    if any(not is_number(name) for name in folded):
        skipped["the header again"] = repeats
        lines = {row.line for row in repeats}
        body = [row for row in body if row.line not in lines]
    first, last = 0, len(body)
    if body:
        cells = [cell for index, cell in enumerate(body[0].cells) if index in numeric]
        first = int(not any(map(is_number, cells)) and sum(not is_gap(c) for c in cells) >= 2)
    while last > first + 1 and _is_footer(body, last - 1, len(header)):
        last -= 1
    skipped["units or a second header"], skipped["a note or total below the data"] = (
        body[:first],
        body[last:],
    )
    return list(body[first:last])


def _is_footer(body: Sequence[Row], position: int, width: int) -> bool:
    filled = body[position].filled
    if len(filled) == 1 and width > 2:
        # A line cut short leaves one cell too, but that is a number or a label seen before.
        if is_number(filled[0]) or is_gap(filled[0]):
            return False
    elif not _SUMMARY.fullmatch(filled[0].casefold()):
        return False
    column = [*map(tidy, body[position].cells)].index(filled[0])
    return not any(
        len(row.cells) > column and tidy(row.cells[column]) == filled[0] for row in body[:position]
    )


def _lacks_index_name(header: Sequence[object], body: Sequence[Row], delimiter: str | None) -> bool:
    """R writes row names with no field for them in the header."""
    # Between commas, the extra field could as well be half of a number with a decimal comma.
    if delimiter in {",", None} or any(len(row.cells) != len(header) + 1 for row in body):
        return False
    distinct = len({row.cells[0] for row in body}) == len(body)
    return distinct and any(tidy(row.cells[-1]) for row in body)


def _frame(header: list[object], body: Sequence[Row], source: str, *, named: bool) -> pd.DataFrame:
    width = len(header)
    needed = max((index + 1 for index, cell in enumerate(header) if tidy(cell)), default=0)
    check_shape(len(body), width, source)
    for row in body:
        if len(row.cells) < needed or any(map(tidy, row.cells[width:])):
            raise LupiError(_ragged(row, needed, source, named=named))
    frame = pd.DataFrame(
        [[*row.cells[:width], *[""] * (width - len(row.cells))] for row in body],
        index=[row.line for row in body],
        columns=column_names(header, source),
        dtype=object,
    )
    blank = [c for c in frame if c.startswith(UNNAMED) and not any(map(tidy, frame[c]))]
    return frame.drop(columns=blank)


def _ragged(row: Row, width: int, source: str, *, named: bool) -> str:
    found = f"{source}, line {row.line} has {len(row.cells)} fields"
    if named:
        return f"{found}, but {width} names were given. Give one name for each column."
    return (
        f"{found}, but the header has {width}: the rows are ragged. Give every row one field "
        "for each column, and put quotes round any value that holds the separator."
    )
