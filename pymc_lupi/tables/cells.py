"""What a single cell holds: a name, a gap, a date."""

import re
import unicodedata

import pandas as pd

_INVISIBLE = dict.fromkeys([0x00, 0x1A, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF])

_GAPS = frozenset(
    {"", "?", "na", "n/a", "n.a.", "nan", "null", "<na>", "\\n"}
    | {"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
# Among numbers these mean "no value"; among labels they can be real levels.
_GAPS_AMONG_NUMBERS = {".", "-", "--", "–", "—", "nat", "none", "nil", "missing", "unknown"}

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"(\d+ days?,? )?\d{1,2}:\d{2}(:\d{2}([.,]\d+)?)? ?([ap]m|z|utc|[+-]\d{2}:?\d{2})?"
_DATE = re.compile(
    rf"(\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}|\d{{1,2}}[-/.]\d{{1,2}}[-/.](\d{{4}}|\d{{2}})"
    rf"|\d{{1,2}}[-. ]+{_MONTH}[-, ]+\d{{2,4}}|{_MONTH} \d{{1,2}},? \d{{4}})([t, ]+{_CLOCK})?"
    rf"|{_CLOCK}",
    re.IGNORECASE,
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
