"""What a whole column holds: numbers, labels or dates."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from pymc_lupi.errors import LupiError
from pymc_lupi.tables.cells import is_date, is_gap, tidy
from pymc_lupi.tables.numerals import (
    CURRENCIES,
    is_ambiguous,
    is_number,
    marks_shown,
    parse_number,
)
from pymc_lupi.tables.table import Table

# Squares of anything larger overflow.
_LARGEST = 1e150
_PLAIN_GAPS = frozenset({"", "?", "NA", "NaN"})
_PLAIN_CHARACTERS = re.compile(r"[0-9eE+. -]*")


@dataclass(frozen=True)
class _Distinct:
    """A column's distinct cells, so that each is interpreted once."""

    table: Table
    name: str
    cells: list[object]
    codes: np.ndarray

    @classmethod
    def of(cls, table: Table, name: str) -> "_Distinct":
        column = table.frame[name].astype(object)
        try:
            codes, cells = pd.factorize(column, use_na_sentinel=False)
        except TypeError:
            codes, cells = pd.factorize(column.map(tidy))
        return cls(table, name, list(cells), codes)

    def plain_values(self) -> np.ndarray | None:
        """The distinct cells as floats, if all are written as programs write them.

        This is only a short cut: looking at each cell in turn takes ten times as long.
        """
        texts = ["nan" if (text := str(cell)) in _PLAIN_GAPS else text for cell in self.cells]
        joined = " ".join(texts).replace("nan", "")
        proved = "." not in joined or marks_shown(texts[:100]) == {"."}
        if not (proved and _PLAIN_CHARACTERS.fullmatch(joined)) or self.table.decimal == ",":
            return None
        try:
            values = np.array(texts, dtype=object).astype(float)
        except ValueError:
            return None
        return None if (np.abs(values) > _LARGEST).any() else values

    def refuse(self, index: int, problem: str) -> LupiError:
        row = self.table.frame.index[np.argmax(self.codes == index)]
        shown = tidy(self.cells[index])[:40]
        return LupiError(f"{self.table.place(self.name, row)}: {shown!r} {problem}")


def column_kind(table: Table, name: str) -> Literal["number", "category", "date"]:
    """What the column mostly holds. A few stray words do not turn numbers into categories."""
    dtype = table.frame[name].dtype
    if isinstance(dtype, pd.CategoricalDtype) or dtype.kind == "b":
        return "category"
    if dtype.kind in "iufmM":
        return "date" if dtype.kind in "mM" else "number"
    column = _Distinct.of(table, name)
    if column.plain_values() is not None:
        return "number"
    counts = np.bincount(column.codes)
    numbers: dict[object, int] = {}
    words: dict[object, int] = {}
    for cell, count in zip(column.cells, counts, strict=True):
        if not is_gap(cell, among_numbers=True):
            (numbers if is_number(cell) else words)[cell] = int(count)
    numeric, worded = sum(numbers.values()), sum(words.values())
    if not words:
        only_gaps = all(map(is_gap, column.cells))
        return "number" if numbers or only_gaps else "category"
    if sum(count for cell, count in words.items() if is_date(cell)) > (numeric + worded) / 2:
        return "date"
    measured = len(numbers) > 10 and numeric > worded and (len(words) <= 10 or numeric > 9 * worded)
    return "number" if measured or (len(numbers) > 2 and numeric > 19 * worded) else "category"


def read_numbers(
    table: Table, name: str, *, usual: str | None = None
) -> tuple[np.ndarray, str | None]:
    """The column as floats with NaN for gaps, and its decimal mark if it has one.

    ``usual`` is the mark to assume when nothing in the table shows it.
    """
    series = table.frame[name]
    if series.dtype.kind in "iuf":
        values = series.to_numpy(dtype=float, na_value=np.nan)
        if not (np.abs(values) > _LARGEST).any():
            return values, None
    column = _Distinct.of(table, name)
    if (plain := column.plain_values()) is not None:
        return plain[column.codes], table.decimal or next(
            iter(marks_shown(column.cells[:100])), None
        )
    mark = table.decimal or _decimal_mark(column, usual)
    values = np.full(len(column.cells), np.nan)
    for index, cell in enumerate(column.cells):
        value = parse_number(cell, mark or ".")
        if value is None and not is_gap(cell, among_numbers=True):
            raise column.refuse(index, _not_a_number(cell, mark))
        if value is not None and abs(value) > _LARGEST:
            raise column.refuse(index, "is infinite or too large. Correct it, or empty the cell.")
        values[index] = np.nan if value is None else value
    _check_one_currency(column)
    return values[column.codes], mark


def typed_frame(table: Table) -> pd.DataFrame:
    """The table with floats in its columns of numbers, and tidy labels in the others."""
    return pd.DataFrame(
        {
            name: read_numbers(table, name)[0]
            if column_kind(table, name) == "number"
            else read_labels(table, name)
            for name in table.frame.columns
        }
    )


def read_labels(table: Table, name: str) -> np.ndarray:
    """The column as text, with "" for gaps. Codes such as 3 and 3.0 get one spelling."""
    column = _Distinct.of(table, name)
    labels = ["" if is_gap(cell) else label_of(cell) for cell in column.cells]
    return np.array(labels, dtype=object)[column.codes]


def label_of(cell: object) -> str:
    """One cell as a label."""
    text = tidy(cell)
    whole, _, fraction = text.replace(",", ".").partition(".")
    if whole.removeprefix("-").isdecimal() and fraction.isdecimal() and not is_ambiguous(text):
        return f"{whole}.{fraction}".rstrip("0").removesuffix(".")
    return text


def merge_cases(labels: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Labels with Yes and yes as one, in its commonest spelling, and the spellings replaced."""
    counts = Counter(labels[labels != ""])
    usual: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        usual.setdefault(label.casefold(), label)
    # Where case is all that differs, as in AA, Aa and aa, it is the meaning.
    if len(usual) in (1, len(counts)):
        return labels, []
    merged = np.array([usual.get(label.casefold(), "") for label in labels], dtype=object)
    return merged, sorted(set(counts) - set(usual.values()))


def _decimal_mark(column: _Distinct, usual: str | None) -> str | None:
    """The mark that the column proves; failing that, what the rest of the file suggests."""
    if shown := marks_shown(column.cells):
        if len(shown) == 1:
            return shown.pop()
        votes = Counter(mark for cell in column.cells for mark in marks_shown([cell]))
        return votes.most_common(1)[0][0]
    doubtful = [index for index, cell in enumerate(column.cells) if is_ambiguous(cell)]
    if not doubtful:
        return None
    table, sign = column.table, "," if "," in str(column.cells[doubtful[0]]) else "."
    if mark := table.mark or usual:
        return mark
    if table.delimiter == "," or (sign == "." and table.delimiter != ";"):
        return "."
    raise column.refuse(
        doubtful[0],
        f"is ambiguous: {sign!r} could be the decimal mark or separate thousands. "
        "Say which is the decimal mark with --decimal (decimal= in Python).",
    )


def _not_a_number(cell: object, mark: str | None) -> str:
    if is_number(cell):
        return f"does not use the column's decimal mark, {mark!r}. Write every number alike."
    return (
        "is not a number, and this column is read as numbers. Correct or empty the cell, or "
        "name the column in --categorical or --ignore."
    )


def _check_one_currency(column: _Distinct) -> None:
    first = None
    for index, cell in enumerate(column.cells):
        for symbol in CURRENCIES if isinstance(cell, str) else "":
            if symbol in str(cell) and symbol != (first := first or symbol):
                raise column.refuse(index, f"is not in {first} like the others. Use one currency.")
