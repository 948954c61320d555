"""Columns as standardised numbers: learn the encoding once, then apply it to any rows."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pymc_lupi.results.names import listing
from pymc_lupi.results.table import Column, GrossValues
from pymc_lupi.tables.cells import MAX_LEVELS, is_constant
from pymc_lupi.tables.table import Table
from pymc_lupi.tables.values import (
    in_declared_order,
    level_codes,
    level_key,
    merge_cases,
    read_dates,
    read_labels,
    read_numbers,
)

# Fewer rows than this cannot support a coefficient of their own.
_FEW_ROWS = 5
_POOLED = "(other)"
_COMMONEST = 10
"""How many levels keep an indicator, where there are too many for all to."""


def learn_numbers(
    table: Table, name: str, *, privileged: bool, gross: GrossValues | None = None
) -> Column:
    """Standardise a column of numbers, which has at least one that is not ``gross``."""
    values, mark = read_numbers(table, name)
    values = _without(gross, values)
    present = values[~np.isnan(values)]
    scale = 0.0 if is_constant(present) else float(present.std())
    column = Column(name, "number", (float(present.mean()),), scale, decimal=mark, gross=gross)
    return _with_gaps(column, np.isnan(values), privileged)


def learn_dates(table: Table, name: str) -> Column:
    """Standardise a feature that holds dates, as a number of days."""
    days, order = read_dates(table, name)
    column = learn_numbers(Table(pd.DataFrame({name: days})), name, privileged=False)
    return replace(column, dates=order)


def _without(gross: GrossValues | None, values: np.ndarray) -> np.ndarray:
    return np.where(gross.among(values), np.nan, values) if gross else values


def with_logarithm(table: Table, column: Column) -> Column:
    """Add the logarithm of a wide-ranging positive column that sets a noise scale.

    The log of the scale is linear in the encoded columns. With the logarithm among them, the
    noise can be proportional to a recorded standard error, or to any power of it.
    """
    if column.kind != "number":
        return column
    values = _numbers(table, column)
    present = values[~np.isnan(values)]
    if not 0 < present.min() < present.max() / 3 or len(np.unique(present)) < 3:
        return column
    logs = np.log(present)
    return replace(column, logarithm=(float(logs.mean()), float(logs.std())))


def learn_category(table: Table, name: str, *, privileged: bool) -> Column:
    """Give a centred indicator to each level but the commonest. Rare levels share one."""
    labels = merge_cases(read_labels(table, name))[0]
    counts = Counter(labels[labels != ""])
    levels = sorted(counts, key=lambda level: (-counts[level], level.casefold(), level))
    crowded = set(levels[_COMMONEST:] if len(levels) > MAX_LEVELS else ())
    order = in_declared_order(table, name, levels)
    if order:
        levels[1:] = [level for level in order if level != levels[0]]
    # Once pooled, aa would be taken for a misspelling of AA.
    alike = Counter(map(level_key, levels))
    rare = {each for each in levels[1:] if counts[each] < _FEW_ROWS and alike[level_key(each)] == 1}
    rare |= crowded
    pooled = len(levels) > 10 and len(rare) > 1
    if pooled:
        counts[_POOLED] = sum(counts[level] for level in rare)
        levels = [*(level for level in levels if level not in rare), _POOLED]
    shares = tuple(counts[level] / int((labels != "").sum()) for level in levels[1:])
    column = Column(name, "category", shares, 1.0, tuple(levels), pooled)
    if order:
        column = replace(column, order=in_declared_order(table, name, levels))
    if pooled and not privileged:
        column = replace(column, rare=tuple(sorted({*map(_checksum, rare)})))
    return _with_gaps(column, labels == "", privileged)


def read_cells(table: Table, columns: Sequence[Column]) -> Table:
    """Those columns alone, as floats and tidy labels, which are quick to encode again."""
    cells = {
        column.name: pd.Categorical(read_labels(table, name, as_written=True))
        if column.kind == "category"
        else _numbers(table, column)
        for column in columns
        for name in [table.find(column.name)]
    }
    return Table(pd.DataFrame(cells, index=table.frame.index, copy=False), table.source)


def encode_features(table: Table, columns: Sequence[Column]) -> tuple[np.ndarray, list[str]]:
    """The matrix of features with gaps at the average, and what training did not prepare for."""
    blocks, surprises = [np.empty((len(table.frame), 0))], []
    for column in columns:
        block, unseen = _encode(table, column)
        gaps = int(np.isnan(block[:, 0]).sum()) if block.size else 0
        if unseen:
            average = "the rare levels' average" if column.pooled else "the average"
            surprises.append(
                f"Column {column.name!r} has values that the training rows did not "
                f"({listing(unseen)}); {average} stands in for them."
            )
        elif gaps and not column.marks_missing:
            surprises.append(
                f"Column {column.name!r} is missing in {gaps} of the rows; the average stands in."
            )
        blocks.append(np.nan_to_num(block))
    return np.hstack(blocks), surprises


def encode_privileged(table: Table, columns: Sequence[Column]) -> np.ndarray:
    """The matrix of privileged values, with NaN where one was not measured."""
    blocks = (_encode(table, column)[0] for column in columns)
    return np.hstack([np.empty((len(table.frame), 0)), *blocks])


def encode_column(column: Column, values: np.ndarray) -> np.ndarray:
    """The encoded columns of some numbers, or of levels' codes. The code −1 gives NaN."""
    if column.kind == "category":
        others = np.arange(1, len(column.levels))
        indicators = (values[:, None] == others) - np.array(column.center[: len(others)])
        return np.where(values[:, None] < 0, np.nan, indicators)
    # A constant is kept only for its gaps, and then adds nothing itself.
    block = [(values - column.center[0]) / (column.scale or np.inf)]
    if column.logarithm:
        center, scale = column.logarithm
        block.append((np.log(np.where(values > 0, values, np.nan)) - center) / scale)
    return np.column_stack(block)


def _numbers(table: Table, column: Column) -> np.ndarray:
    if column.dates:
        return read_dates(table, table.find(column.name), column.dates)[0]
    values = read_numbers(table, table.find(column.name), usual=column.decimal)[0]
    return _without(column.gross, values)


def _with_gaps(column: Column, gaps: np.ndarray, privileged: bool) -> Column:
    missing = int(gaps.sum())
    if privileged or missing < _FEW_ROWS:
        return replace(column, missing=missing)
    center = (*column.center, float(gaps.mean()))
    return replace(column, missing=missing, marks_missing=True, center=center)


def _encode(table: Table, column: Column) -> tuple[np.ndarray, list[str]]:
    """One column's block, with NaN for gaps and for levels never seen, and those levels."""
    name, unseen = table.find(column.name), []
    if column.kind == "number":
        values = _numbers(table, column)
        gaps = np.isnan(values)
        if column.gross:
            written = read_numbers(table, name, usual=column.decimal)[0]
            far = np.setdiff1d(written[column.gross.among(written)], column.gross.codes)
            unseen = [f"{value:g}" for value in far]
    else:
        labels = read_labels(table, name, as_written=True)
        gaps, values = labels == "", level_codes(labels, column.levels)
        unseen = sorted(set(labels[(values < 0) & ~gaps]))
        if column.pooled:
            values[values < 0] = len(column.levels) - 1
            known = set(column.rare)
            unseen = [label for label in unseen if known and _checksum(label) not in known]
        values[gaps] = -1
    block = encode_column(column, values)
    if column.means:
        # A level that is not among them gets the last, which is the average.
        places = pd.Index(column.digests).get_indexer(level_digests(labels))
        block = np.c_[block, np.pad(column.means, [(0, 0), (0, 1)]).T[places]]
    if column.marks_missing:
        block = np.column_stack([block, gaps - column.center[-1]])
    return block, unseen


def _checksum(label: str) -> int:
    """Recognises a rare level again. It is too short to give away a label that names a person."""
    return _digest(label) % 4096


def level_digests(labels: np.ndarray) -> np.ndarray:
    """A number for each row's level, which tells thousands of them apart."""
    codes, levels = pd.factorize(labels)
    return np.array([*map(_digest, levels)])[codes]


def _digest(label: str) -> int:
    return zlib.crc32(level_key(label).encode(errors="replace"))
