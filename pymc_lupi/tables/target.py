"""The kind of the target, and its values as a model takes them."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import get_args

import numpy as np

from pymc_lupi.errors import LupiError
from pymc_lupi.results.names import listing
from pymc_lupi.results.table import TargetColumn, TargetKind
from pymc_lupi.solvers.checks import MAX_CLASSES
from pymc_lupi.tables.cells import is_constant, is_gap, is_number, parse_number, tidy
from pymc_lupi.tables.table import Table
from pymc_lupi.tables.values import (
    column_kind,
    in_declared_order,
    label_of,
    level_codes,
    level_key,
    loosely,
    merge_cases,
    read_labels,
    read_numbers,
)

_OVERRIDE = "; kind= changes that"
# The words for a gap that also name classes, and the labels among which they would fit.
_WORDS_LIKE = {
    "NA": re.compile(r"(?!(YES|NO|TRUE|FALSE)$)[A-Z]{2,5}"),
    "null": re.compile(r"(?!(yes|no|true|false)$)[a-z]+"),
}


def has_target(table: Table, name: str) -> np.ndarray:
    """Which rows have a value in the target's column."""
    among_numbers = column_kind(table, name) == "number"
    return np.array([not is_gap(cell, among_numbers=among_numbers) for cell in table.frame[name]])


def check_gap_words(table: Table, name: str, gaps: np.ndarray) -> None:
    """Refuse a word that was read as a gap, if it may as well be one of the target's classes."""
    if not gaps.any() or column_kind(table, name) != "category":
        return
    cells = table.frame[name].astype(object)
    written = cells[gaps].map(tidy)
    labels = {tidy(cell) for cell in cells[~gaps].unique()}
    for word in sorted(set(written) & set(_WORDS_LIKE)):
        if _is_gap_among_numbers(table, word):
            continue
        # NA beside EU is a code, unlike NA beside YES. And a file has one way of showing a gap.
        alike = all(_WORDS_LIKE[word].fullmatch(label) for label in labels)
        blanks = (table.frame.isna() | table.frame.astype(object).eq("")).any()
        if alike or (blanks.any() and not blanks[name]):
            raise LupiError(
                f"{table.place(name, written.eq(word).idxmax())}: {word!r} may be a class, like "
                f"{listing(sorted(labels))}, or may mean that there is no value. If it is a "
                "class, rename it. If not, empty those cells."
            )


def _is_gap_among_numbers(table: Table, word: str) -> bool:
    columns = (name for name, cells in table.frame.items() if cells.astype(object).eq(word).any())
    return any(column_kind(table, name) == "number" for name in columns)


def describe_target(
    table: Table, name: str, *, kind: str | None, positive: Sequence[object], categorical: bool
) -> TargetColumn:
    """Infer the target's kind, or check the one that was asked for. Every row has a value."""
    if kind not in (None, *get_args(TargetKind)):
        raise LupiError(f"kind must be one of {listing(get_args(TargetKind))}, not {kind!r}.")
    holds = column_kind(table, name)
    if holds == "date":
        raise LupiError(f"The target {name!r} holds dates. Turn it into a number, such as days.")
    if positive and kind not in (None, "binary"):
        raise LupiError(f"positive= makes a binary target, so it cannot go with kind {kind!r}.")
    numeric = kind in ("number", "count", "amount") or (holds == "number" and not categorical)
    # Numbers are read even as labels, so that a stray word is an error and not a class.
    values, mark = read_numbers(table, name) if numeric else (None, None)
    labels = merge_cases(read_labels(table, name))[0]
    if numeric and kind != "classes":
        labels = np.array([loosely(label) for label in labels], dtype=object)
    counts = Counter(labels if values is None else values)
    if len(counts) < 2 or (values is not None and is_constant(values)):
        raise LupiError(
            f"The target {name!r} is constant: every row has {labels[0]!r}. "
            "Choose a column that varies."
        )
    if positive:
        return _split(name, labels, positive)
    if values is None or kind in ("binary", "classes"):
        return _classes(table, name, labels, kind, "")
    if kind is None and (len(counts) == 2 or _are_codes(values, counts)):
        return _classes(table, name, labels, None, _OVERRIDE)
    if kind == "count" or (kind is None and _are_counts(values) and _crowd_zero(values)):
        why = "as you said" if kind else f"since it is whole and skewed away from 0{_OVERRIDE}"
        return TargetColumn(name, "count", f"a count, {why}", decimal=mark)
    if kind == "amount":
        _check_amounts(table, name, values)
    reason = "a number" + (_OVERRIDE if kind is None and _are_counts(values) else "")
    center, scale = float(values.mean()), float(values.std())
    return TargetColumn(name, "number", reason, center, scale, decimal=mark)


def encode_target(table: Table, target: TargetColumn) -> np.ndarray:
    """The target's values, or the codes of its classes. Every row has a value."""
    name = table.find(target.name)
    if not target.levels:
        values = read_numbers(table, name, usual=target.decimal)[0]
        if target.power:
            _check_amounts(table, name, values)
            return target.power.encoded(values)
        if target.kind == "number":
            return (values - target.center) / target.scale
        if not _are_counts(values):
            problem = f"{table.title} has negative or fractional values of {name!r}"
            raise LupiError(f"{problem}, so it is not a count. Use kind='number'.")
        return values.astype(np.int64)
    labels = read_labels(table, name, as_written=True)
    if target.positive:
        found = level_codes(labels, (*target.positive, *target.alike))
        return ((found >= 0) & (found < len(target.positive))).astype(np.int64)
    found = level_codes(labels, target.levels)
    unknown = found < 0
    if unknown.any():
        raise LupiError(
            f"{table.first_place(name, unknown)}: {labels[unknown][0]!r} is not one of the "
            f"classes {listing(target.levels)}. Correct or remove that row."
        )
    return found


def _are_counts(values: np.ndarray) -> bool:
    return bool(((values >= 0) & (values < 2**53) & (values == np.round(values))).all())


def _check_amounts(table: Table, name: str, values: np.ndarray) -> None:
    if values.min() < 0:
        raise LupiError(
            f"{table.first_place(name, values < 0)}: an amount cannot be negative. Correct it, or "
            "use kind='number'."
        )


def is_small(counts: np.ndarray) -> bool:
    """Whether it matters that they are whole. Prices often are, too."""
    return bool(np.median(counts[counts > 0]) < 100)


def _crowd_zero(values: np.ndarray) -> bool:
    """Whether the floor at 0 shapes the values. Far from it, a Normal serves counts well."""
    skewed = ((values - values.mean()) ** 3).mean() > 0
    return bool(skewed and values.mean() < 2.5 * values.std()) and is_small(values)


def _are_codes(values: np.ndarray, counts: Counter[float]) -> bool:
    """A few whole numbers, none of them rare: the top of a count thins out."""
    whole = (values == np.round(values)).all()
    return bool(whole and len(counts) <= 10 and min(counts.values()) >= max(5, 0.04 * len(values)))


def _ordered(labels: np.ndarray) -> tuple[str, ...]:
    levels = set(labels)
    if all(map(is_number, levels)):
        return tuple(sorted(levels, key=lambda level: (parse_number(level, ".") or 0.0, level)))
    return tuple(sorted(levels, key=lambda level: (level.casefold(), level)))


def _classes(
    table: Table, name: str, labels: np.ndarray, kind: str | None, hint: str
) -> TargetColumn:
    levels = _ordered(labels)
    levels = in_declared_order(table, name, levels) or levels
    if len(levels) == 2:
        reason = f"binary, {levels[1]} against {levels[0]}"
        return TargetColumn(name, "binary", reason, levels=levels)
    if kind == "binary":
        raise LupiError(
            f"The target {name!r} has {len(levels)} values ({listing(levels)}), not two. "
            "List those that count as 1 with positive=."
        )
    if len(levels) > min(MAX_CLASSES, len(labels) / 2):
        raise LupiError(
            f"The target {name!r} has {len(levels)} classes in {len(labels)} rows "
            f"({listing(levels)}). The limit is {MAX_CLASSES}, with two rows each on average. "
            "Merge some, or make it binary with positive=."
        )
    reason = f"{len(levels)} classes ({listing(levels)}){hint}"
    return TargetColumn(name, "classes", reason, levels=levels)


def _split(name: str, labels: np.ndarray, positive: Sequence[object]) -> TargetColumn:
    levels = _ordered(labels)
    wanted = list(dict.fromkeys(map(label_of, positive)))
    codes = level_codes(wanted, levels)
    absent = [label for label, code in zip(wanted, codes, strict=True) if code < 0]
    if len(absent) == len(wanted):
        raise LupiError(
            f"positive= lists {listing(absent)}, which the target {name!r} never takes. "
            f"Its values are {listing(levels)}."
        )
    ones = tuple(level for code, level in enumerate(levels) if code in codes)
    if len(ones) == len(levels):
        raise LupiError(
            f"positive= lists every value of {name!r}, which leaves a constant target. "
            "List only those that count as 1."
        )
    reason = f"binary, positive when it is {listing(ones)}"
    reason += f" (it is never {listing(absent)})" if absent else ""
    zeros = tuple(z for z in levels if z not in ones and level_key(z) in map(level_key, wanted))
    return TargetColumn(
        name, "binary", reason, levels=("0", "1"), positive=(*ones, *absent), alike=zeros
    )
