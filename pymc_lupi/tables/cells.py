"""What a single cell holds: a name, a gap, a date, or a number as people write it."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from decimal import Decimal
from numbers import Real

import numpy as np
import pandas as pd

from pymc_lupi.errors import LupiError

MAX_FILE_BYTES = 256 * 2**20
MAX_UNPACKED_BYTES = 2 * 2**30
MAX_CELLS = 50_000_000
MAX_COLUMNS = 5_000
MAX_ENCODED_COLUMNS = 1_000
MAX_LEVELS = 500
MIN_ROWS = 10

_INVISIBLE = dict.fromkeys([0x00, 0x1A, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF])

_GAPS = frozenset(
    {"", "?", "na", "n/a", "n.a.", "nan", "null", "<na>", "\\n"}
    | {"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
# Among numbers these mean "no value"; among labels they can be real levels.
_GAPS_AMONG_NUMBERS = {".", "-", "--", "–", "—", "nat", "none", "nil", "missing", "unknown"}

MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"(\d+ days?,? )?\d{1,2}:\d{2}(:\d{2}([.,]\d+)?)? ?([ap]m|z|utc|[+-]\d{2}:?\d{2})?"
_DATE = re.compile(
    rf"(\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}|\d{{1,2}}[-/.]\d{{1,2}}[-/.](\d{{4}}|\d{{2}})"
    rf"|\d{{1,2}}[-. ]+{MONTH}[-, ]+\d{{2,4}}|{MONTH} \d{{1,2}},? \d{{4}})([t, ]+{_CLOCK})?"
    rf"|{_CLOCK}",
    re.IGNORECASE,
)

MARKS = (".", ",")
CURRENCY = re.compile("[$€£¥₹]")

_PLAIN = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?|[+-]?inf(inity)?", re.I)
_FULL_WIDTH = {chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)}
_TO_ASCII = str.maketrans(_FULL_WIDTH | {"−": "-", "–": "-", "’": "'"})
_PRICE = re.compile(rf"^([+(-]?){CURRENCY.pattern} ?| ?{CURRENCY.pattern}$")
# Groups of three, or the Indian grouping: twos before the last three.
_GROUPED = {
    mark: re.compile(
        rf"[+-]?[1-9][0-9]{{0,2}}(?P<group>[{other} '])"
        rf"(([0-9]{{3}}(?P=group))*|([0-9]{{2}},)+)[0-9]{{3}}([{mark}][0-9]*)?"
    )
    for mark, other in (".,", ",.")
}


def check_shape(rows: int, columns: int, source: str) -> None:
    """Refuse a table with too many columns or cells."""
    if columns > MAX_COLUMNS:
        raise LupiError(
            f"{source} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Save a copy with only the columns that you need."
        )
    if rows * columns > MAX_CELLS:
        raise LupiError(
            f"{source} has {rows:,} rows of {columns:,} columns, and the limit is "
            f"{MAX_CELLS:,} cells. Save a copy with fewer columns, or a sample of the rows."
        )


def tidy(cell: object) -> str:
    """The cell as text, in one spelling: no stray spaces, and 3.0 as ``3``."""
    if not isinstance(cell, str):
        if pd.isna(cell) is True:
            return ""
        cell = str(cell).removesuffix(".0")
    if not (cell.isascii() and cell.isprintable()):
        cell = unicodedata.normalize("NFC", cell.translate(_INVISIBLE))
    return " ".join(cell.split())


def fold(cell: object) -> str:
    """The form in which two names or labels are compared."""
    return tidy(cell).casefold()


def is_gap(cell: object, *, among_numbers: bool = False) -> bool:
    """Whether the cell says that there is no value. Among labels, Na is sodium."""
    text = tidy(cell)
    if among_numbers:
        return text.casefold() in _GAPS or text.casefold() in _GAPS_AMONG_NUMBERS
    return text == "NaT" or (text.casefold() in _GAPS and text not in ("Na", "Nan", "Null"))


def is_date(cell: object) -> bool:
    """Whether the cell is a date or a time of day, in any common spelling."""
    return _DATE.fullmatch(tidy(cell)) is not None


def parse_number(cell: object, mark: str) -> float | None:
    """The cell's value when ``mark`` is the decimal mark, or None if it is then no number."""
    if not isinstance(cell, str):
        real = isinstance(cell, Real | Decimal) and not isinstance(cell, bool | np.bool_)
        return float(cell) if real else None  # type: ignore[arg-type]
    if mark == "." and _PLAIN.fullmatch(cell):
        return float(cell)
    text, divisor = _undress(cell)
    grouped = _GROUPED[mark].fullmatch(text)
    if grouped:
        text = text.replace(grouped["group"], "")
    if mark == ",":
        text = text.translate(str.maketrans(".,", ",."))
    return float(text) / divisor if _PLAIN.fullmatch(text) else None


def is_number(cell: object) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return parse_number(cell, ".") is not None or parse_number(cell, ",") is not None


def is_quantity(cell: object) -> bool:
    """Whether the cell is a number, or a bound or a band such as ``<0.5`` or ``50+``."""
    return is_number(tidy(cell).strip("<>=≤≥~+-* "))


def marks_shown(cells: Iterable[object]) -> Iterator[str]:
    """The decimal mark of each cell that proves one, by being a number under that mark alone."""
    for cell in cells:
        if isinstance(cell, str) and ("." in cell or "," in cell):
            fitting = [mark for mark in MARKS if parse_number(cell, mark) is not None]
            if len(fitting) == 1:
                yield fitting[0]


def is_ambiguous(cell: object) -> bool:
    """Whether the cell is a different number under each mark, as 1,234 is."""
    point, comma = (parse_number(cell, mark) for mark in MARKS)
    return isinstance(cell, str) and None not in (point, comma) and point != comma


def is_constant(values: np.ndarray) -> bool:
    """Whether floats, none of them NaN, differ by no more than the rounding of arithmetic."""
    largest, fractions = np.abs(values).max(), np.frexp(values)[0]
    single = (fractions * 2**24 % 1 == 0).all() and (values % 1 != 0).any()
    # What rounding leaves of a difference that should be 0 is tiny, and has few binary digits.
    residue = largest < 1e-9 and (fractions * 2**16 % 1 == 0).all()
    return bool(residue or np.ptp(values) <= (5e-7 if single else 1e-14) * largest)


def _undress(cell: str) -> tuple[str, int]:
    """The signed digits without currency or percent sign, and what to divide them by."""
    text = _PRICE.sub(lambda match: match[1] or "", tidy(cell).translate(_TO_ASCII))
    divisor = 100 if text.endswith("%") else 1
    text = text.removesuffix("%").rstrip()
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif re.search(r"[.,]\d+-$", text):  # A ledger's minus. After a whole number, it opens a band.
        text = "-" + text[:-1]
    return text, divisor
