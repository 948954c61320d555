"""Numbers as people write them, with either decimal mark."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from numbers import Real

import numpy as np

from pymc_lupi.tables.cells import tidy

MARKS = (".", ",")
CURRENCIES = "$€£¥₹"

_PLAIN = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?|[+-]?inf(inity)?", re.I)
_PUNCTUATION = str.maketrans({"−": "-", "–": "-", "’": "'"})
_CURRENCY = re.compile(rf"^([+(-]?)[{CURRENCIES}] ?| ?[{CURRENCIES}]$")
# Groups of three, or the Indian grouping: twos before the last three.
_GROUPED = {
    mark: re.compile(
        rf"[+-]?[1-9][0-9]{{0,2}}(?P<group>[{other} '])"
        rf"(([0-9]{{3}}(?P=group))*|([0-9]{{2}},)+)[0-9]{{3}}([{mark}][0-9]*)?"
    )
    for mark, other in (".,", ",.")
}


def parse_number(cell: object, mark: str) -> float | None:
    """The cell's value when ``mark`` is the decimal mark, or None if it is then no number."""
    if not isinstance(cell, str):
        real = isinstance(cell, Real | Decimal) and not isinstance(cell, bool | np.bool_)
        return float(cell) if real else None  # type: ignore[arg-type]
    if mark == "." and _PLAIN.fullmatch(cell):
        return float(cell)
    text, divisor = _undress(cell)
    if grouped := _GROUPED[mark].fullmatch(text):
        text = text.replace(grouped["group"], "")
    if mark == ",":
        if "." in text:
            return None
        text = text.replace(",", ".")
    if not _PLAIN.fullmatch(text):
        return None
    return float(text) / divisor


def is_number(cell: object) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return any(parse_number(cell, mark) is not None for mark in MARKS)


def marks_shown(cells: Iterable[object]) -> set[str]:
    """The decimal marks that some cell proves, by being a number under that mark alone."""
    shown = set()
    for cell in cells:
        if isinstance(cell, str) and ("." in cell or "," in cell):
            fitting = [mark for mark in MARKS if parse_number(cell, mark) is not None]
            if len(fitting) == 1:
                shown.add(fitting[0])
    return shown


def is_ambiguous(cell: object) -> bool:
    """Whether the cell is a different number under each mark, as 1,234 is."""
    point, comma = (parse_number(cell, mark) for mark in MARKS)
    return isinstance(cell, str) and None not in (point, comma) and point != comma


def _undress(cell: str) -> tuple[str, int]:
    """The signed digits without currency or percent sign, and what to divide them by."""
    text = tidy(cell)
    if not text.isascii():
        # Full-width digits become plain ones, but 10² must not become 102.
        text = "".join(
            unicodedata.normalize("NFKC", c) if "\uff01" <= c <= "\uff5e" else c for c in text
        ).translate(_PUNCTUATION)
    text = _CURRENCY.sub(lambda match: match[1] or "", text)
    divisor = 100 if text.endswith("%") else 1
    text = text.removesuffix("%").rstrip()
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    return text, divisor
