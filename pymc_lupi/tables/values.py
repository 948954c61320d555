"""What a whole column holds: numbers, labels or dates."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Literal

import numpy as np
import pandas as pd

from pymc_lupi.errors import LupiError
from pymc_lupi.results.table import DateOrder
from pymc_lupi.tables.cells import (
    CURRENCY,
    MONTH,
    fold,
    is_ambiguous,
    is_date,
    is_gap,
    is_number,
    is_quantity,
    marks_shown,
    parse_number,
    tidy,
)
from pymc_lupi.tables.table import Table

# Squares of anything larger overflow.
LARGEST = 1e150
_DECIMAL = re.compile(r"-?\d+[.,]\d+")
_DECIMALS = re.compile(r"(?<=\d\.)\d+$")
_DAY_AND_MONTH = r"^(\d\d?)[-/.](\d\d?)[-/.](?=\d)"
_YEAR = r"(19|20)\d\d"
_PERIOD = re.compile(
    rf"{_YEAR}([-/]\d\d|[- ]?(Q[1-4]|W\d\d))|(\d\d?[-/]|(\d\d)?{MONTH}[- ]?){_YEAR}", re.IGNORECASE
)
_WRITE_A_DATE = "Write it as 2020-01-31."
_TRUTH = {"false": "0", "true": "1"}
_GENOTYPE = re.compile(r"(?:([a-z])[/|]?\1 ?)+")


def column_kind(table: Table, name: str) -> Literal["number", "category", "date"]:
    """What the column mostly holds. Stray words do not turn measurements into categories."""
    dtype = table.frame[name].dtype
    if isinstance(dtype, pd.CategoricalDtype) or dtype.kind == "b":
        return "category"
    if dtype.kind in "iufmM":
        return "date" if dtype.kind in "mM" else "number"
    cells, codes = _distinct(table, name)
    # A last dash opens a band, and brackets on every cell mark codes, unless values are many.
    ends = ("-", ")") if all(is_gap(c) or ")" in str(c) for c in cells) else "-"
    ledger = len(cells) > max(20, len(codes) / 2)
    numbers, words = [], []
    for cell, count in zip(cells, np.bincount(codes).tolist(), strict=True):
        if is_number(cell) and (ledger or not str(cell).rstrip().endswith(ends)):
            numbers.append(count)
        elif not is_gap(cell, among_numbers=True):
            words.append((cell, count))
    numeric, worded = sum(numbers), sum(count for _, count in words)
    if not words:
        return "number" if numbers or all(map(is_gap, cells)) else "category"
    if sum(count for cell, count in words if is_date(cell)) > (numeric + worded) / 2:
        return "date"
    # As levels, numbers that are many or that seldom repeat would be lost.
    measured = len(numbers) > min(10, max(2, numeric / 2))
    prose = sum(not is_quantity(cell) for cell, _ in words) > 10 and numeric <= 9 * worded
    strays = len(numbers) > 2 and numeric > 19 * worded
    return "number" if (measured and not prose) or strays else "category"


def read_numbers(
    table: Table, name: str, *, usual: str | None = None
) -> tuple[np.ndarray, str | None]:
    """The column as floats with NaN for gaps, and its decimal mark if it has one.

    ``usual`` is the mark to assume when nothing in the table shows it.
    """
    series = table.frame[name]
    if series.dtype.kind in "iuf":
        values = series.to_numpy(dtype=float, na_value=np.nan)
        if not (np.abs(values) > LARGEST).any():
            return values, None
    cells, codes = _distinct(table, name)
    if len(cells) <= 3:  # At most True, False and a gap.
        cells = cells.map(lambda cell: _TRUTH.get(fold(cell), cell))
    mark = table.decimal or _decimal_mark(table, cells, usual)
    values = np.array([parse_number(cell, mark or ".") for cell in cells], dtype=float)
    for row, cell in cells[~(np.abs(values) <= LARGEST)].items():
        if not is_gap(cell, among_numbers=True):
            raise _refusal(table, name, row, _not_a_number(cell, mark or "."))
    first, *others = dict.fromkeys(CURRENCY.findall("".join(map(str, cells)))) or [""]
    if others:
        row = next(row for row, cell in cells.items() if others[0] in str(cell))
        raise _refusal(table, name, row, f"is not in {first} like the others. Use one currency.")
    percent = cells.astype(str).str.contains("[%％]").to_numpy()
    bare = cells.index[~percent & (np.abs(values) > 1)]
    if percent.any() and bare.size:
        raise _refusal(table, name, bare[0], "has no % sign, as others do. Write them all alike.")
    return values[codes], mark


def read_dates(
    table: Table, name: str, usual: DateOrder = "unambiguous", *, strict: bool = True
) -> tuple[np.ndarray, DateOrder]:
    """The column as days since 1970 with NaN for gaps, and the order in which it is written.

    ``usual`` is the order to assume if the cells do not show one. A cell that is no date is an
    error, or a gap if the reading need not be ``strict``.
    """
    series, day = table.frame[name], np.timedelta64(1, "D")
    codes, order = np.arange(len(series)), usual
    if series.dtype.kind == "m":
        return (series / day).to_numpy(float), order
    if series.dtype.kind != "M":
        cells, codes = _distinct(table, name)
        text = cells.map(lambda cell: "" if is_gap(cell, among_numbers=True) else tidy(cell))
        order = _date_order(table, text, usual if strict else "month_first")
        if order == "day_first":  # pandas' own option would swap the parts of 2020-02-01 too.
            text = text.str.replace(_DAY_AND_MONTH, r"\2/\1/", regex=True)
        # A time of day alone would be read as today's, which changes.
        text = text.str.replace(r"^(?=\d+:)", "1970-01-01 ", regex=True).str.replace(" Q", "Q")
        series = pd.to_datetime(text, format="mixed", utc=True, errors="coerce")
        wrong = series.index[series.isna() & (text != "")]
        if strict and wrong.size:
            raise _refusal(table, name, wrong[0], f"is not a date. {_WRITE_A_DATE}")
    days = (pd.to_datetime(series, utc=True) - pd.Timestamp("1970", tz="UTC")) / day
    return days.to_numpy(float)[codes], order


def _date_order(table: Table, cells: pd.Series, usual: DateOrder) -> DateOrder:
    """A day may exceed 12, and in a series of monthly dates it never changes."""
    parts = cells.str.extract(_DAY_AND_MONTH).dropna().astype(int)
    parts = parts[parts[0] != parts[1]]
    first, second = ((parts[k] > 12).any() for k in parts)
    if not (first or second):
        if usual != "unambiguous" or parts.empty:
            return usual
        first, second = (parts[k].nunique() == 1 < len(parts) / 2 for k in parts)
    # In 20-01-31, it is the last part that changes most.
    last = cells.str.extract(rf"{_DAY_AND_MONTH}(\d\d)\b")[2].nunique()
    if first == second or last > max(parts.nunique()):
        problem = f"is ambiguous: its parts could be in another order. {_WRITE_A_DATE}"
        raise _refusal(table, cells.name, parts.index[0], problem)
    return "day_first" if first else "month_first"


def names_periods(table: Table, name: str) -> bool:
    """Whether a column of labels holds dates, weeks, months or quarters, such as 2020Q1."""
    cells = table.frame[name]
    return all(is_gap(c) or is_date(c) or _PERIOD.fullmatch(tidy(c)) for c in cells)


def typed_frame(table: Table) -> pd.DataFrame:
    """The table with floats in its columns of numbers, and tidy labels in the others."""
    columns = {}
    for name in table.frame.columns:
        numeric = column_kind(table, name) == "number"
        columns[name] = read_numbers(table, name)[0] if numeric else read_labels(table, name)
    return pd.DataFrame(columns)


def read_labels(table: Table, name: str, *, as_written: bool = False) -> np.ndarray:
    """The column as text, with "" for gaps.

    Whole numbers lose their ``.0``, unless the column shows that its decimals are part of its
    codes. New rows are read ``as_written``, so that none depends on the others.
    """
    cells, codes = _distinct(table, name)
    labels = ["" if is_gap(cell) else label_of(cell) for cell in cells]
    endings = {ending for label in labels for ending in _DECIMALS.findall(label)}
    if not as_written and len(endings) == 1 and not endings.pop().strip("0"):
        labels = [loosely(label) if _DECIMAL.fullmatch(label) else label for label in labels]
    return np.array(labels, dtype=object)[codes]


def in_declared_order(table: Table, name: str, levels: Iterable[str]) -> tuple[str, ...]:
    """The levels in the order of an ordered categorical column. Empty if it is not one."""
    dtype = table.frame[name].dtype
    if not (isinstance(dtype, pd.CategoricalDtype) and dtype.ordered):
        return ()
    declared = [label_of(category) for category in dtype.categories]
    places = {level: level_codes([level], declared)[0] for level in levels}
    return tuple(sorted(places, key=lambda level: (places[level] < 0, places[level])))


def label_of(cell: object) -> str:
    """One cell as a label, as it was written but for a decimal comma."""
    text = tidy(cell)
    decimal = _DECIMAL.fullmatch(text) and not is_ambiguous(text)
    return text.replace(",", ".") if decimal else text


def merge_cases(labels: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Labels with Yes and yes as one, in its commonest spelling, and the spellings replaced."""
    counts = Counter(labels[labels != ""])
    spellings = defaultdict(list)
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        spellings[label.casefold()].append(label)
    careless = all(len(group) > 1 for group in spellings.values())
    usual: dict[str, str] = {}
    for key, (first, *others) in spellings.items():
        # Case is the meaning in Aa, and in Co beside CO if other labels keep to one spelling.
        short = len(key) <= 2 and key not in ("y", "n", "no", "m", "f")
        symbols = short and not careless and any(counts[other] >= 5 for other in others)
        if len(spellings) > 1 and not (symbols or _GENOTYPE.fullmatch(key)):
            usual |= dict.fromkeys(others, first)
    return np.array([usual.get(label, label) for label in labels], dtype=object), sorted(usual)


def loosely(label: str) -> str:
    """A decimal without its last zeros, or a word without its letter case."""
    decimal = _DECIMAL.fullmatch(label) and not is_ambiguous(label)
    return label.rstrip("0").rstrip(".") if decimal else label.casefold()


def level_key(label: str) -> str:
    """What a label has in common with its other spellings: True is 1, and 007 is 7."""
    key = loosely(label)
    if key.isdigit():
        return key.lstrip("0") or "0"
    return _TRUTH.get(key, key)


def level_codes(labels: Sequence[str] | np.ndarray, levels: Sequence[str]) -> np.ndarray:
    """The position of each label's level, or else of the only level like it, or else -1."""
    exact = {level: code for code, level in enumerate(levels)}
    alike = Counter(map(level_key, levels))
    loose = {level_key(each): code for each, code in exact.items() if alike[level_key(each)] == 1}
    codes = {label: exact.get(label, loose.get(level_key(label), -1)) for label in set(labels)}
    return np.array([codes[label] for label in labels], dtype=np.int64)


def _distinct(table: Table, name: str) -> tuple[pd.Series, np.ndarray]:
    """Each distinct cell under its first line, to be interpreted once, and each row's code."""
    column = table.frame[name].astype(object)
    try:
        codes = pd.factorize(column, use_na_sentinel=False)[0]
    except TypeError:
        codes = pd.factorize(column.map(tidy))[0]
    return column.iloc[np.unique(codes, return_index=True)[1]], codes


def _decimal_mark(table: Table, cells: pd.Series, usual: str | None) -> str | None:
    """The mark that the column proves; failing that, what the rest of the file suggests."""
    votes = Counter(islice(marks_shown(cells), 100))
    if votes:
        return votes.most_common(1)[0][0]
    row = next((row for row, cell in cells.items() if is_ambiguous(cell)), None)
    if row is None:
        return None
    mark = table.mark or usual
    if mark:
        return mark
    sign = "," if "," in cells[row] else "."
    # Beside 980, 1.234 may as well be a thousand and more.
    whole = any(tidy(cell).isdigit() and len(tidy(cell)) > 1 for cell in cells)
    if table.delimiter == "," or (sign == "." and table.delimiter != ";" and not whole):
        return "."
    problem = f"is ambiguous: {sign!r} could be the decimal mark or separate thousands."
    remedy = "Say which is the decimal mark with decimal=."
    raise _refusal(table, cells.name, row, f"{problem} {remedy}")


def _not_a_number(cell: object, mark: str) -> str:
    if parse_number(cell, mark) is not None:
        return "is infinite or too large. Correct it, or empty the cell."
    if is_number(cell):
        return f"does not use the column's decimal mark, {mark!r}. Write every number alike."
    return (
        "is not a number, and this column is read as numbers. Write one in its place (for a "
        "limit of detection, half of it is usual), empty the cell if nothing is known, or name "
        "the column in categorical= or ignore=."
    )


def _refusal(table: Table, name: str, row: int, problem: str) -> LupiError:
    return LupiError(f"{table.place(name, row)}: {tidy(table.frame[name][row])[:40]!r} {problem}")
