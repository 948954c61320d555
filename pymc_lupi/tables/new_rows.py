"""New rows for a pair that came from a table."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_lupi.errors import LupiError
from pymc_lupi.results.names import listing
from pymc_lupi.results.record import Arrays
from pymc_lupi.results.table import Column, TableRecord
from pymc_lupi.tables.cells import is_number, is_quantity
from pymc_lupi.tables.dataset import Dataset
from pymc_lupi.tables.encoding import encode_features, encode_privileged, read_cells
from pymc_lupi.tables.fingerprints import overlap_with_training
from pymc_lupi.tables.level_means import as_new
from pymc_lupi.tables.reading import TableLike, read_table
from pymc_lupi.tables.suspects import CODE, gross_targets, gross_values
from pymc_lupi.tables.table import Table
from pymc_lupi.tables.target import encode_target, has_target
from pymc_lupi.tables.values import level_codes, read_labels, read_numbers

_MOST_SHARED = 0.05
_NO_REAL_EXTREME = 15
"""In standard deviations."""


@dataclass(frozen=True)
class TableEncoder:
    """Encodes new rows as the training rows were, and hands them to the models' own encoder."""

    record: TableRecord
    inner: Callable[[Arrays], Arrays] | None = None
    with_cells: bool = False
    """Whether to hand on the cells and the rows' places too, as the certified predictor needs."""
    unlabelled: Arrays | None = field(default=None, repr=False, compare=False)
    """The training rows that have no target, of which a holdout may hold none."""
    trained: Arrays = field(default_factory=dict, repr=False, compare=False)
    """The features of the others, by which a holdout's copies of them are found."""

    @classmethod
    def of(cls, rows: Dataset, inner: Callable[[Arrays], Arrays] | None = None) -> "TableEncoder":
        """One that also knows those rows."""
        n, x = rows.n, as_new(rows)
        unlabelled = {"x": x[n:], "x_star": rows.x_star[n:]} if x[n:].size else None
        return cls(rows.record, inner, unlabelled=unlabelled, trained={"x": x[:n]})

    def __call__(self, rows: TableLike) -> Arrays:
        """Rows to predict. Only the features are read."""
        return self._finish(self._features(self._read(rows, every_row=True)))

    def scored(self, rows: TableLike, *, whole: bool = False) -> Table:
        """The rows of a holdout that have a target. In a ``whole`` one, all must have it."""
        table, record = self._read(rows, every_row=False), self.record
        target = table.find(record.target.name)
        scored = has_target(table, target)
        if record.target.positive or not record.target.levels:
            features = [table.find(column.name) for column in record.features]
            scored &= ~gross_targets(table, target, features, record.outliers)[0]
        if not scored.any():
            raise LupiError(f"No row of the holdout has a value of {record.target.name!r}.")
        if whole and not scored.all():
            raise LupiError(
                f"{(~scored).sum()} rows of the holdout have no {record.target.name!r}. If they "
                "were censored, the rest have too many early events, and if they were selected as "
                "the table's were, the rest are unlike new rows. Add the holdout to the table, or "
                "keep only rows that were chosen at random and followed to the end."
            )
        if not scored.all():
            warnings.warn(
                f"Left out {(~scored).sum()} rows of the holdout that have no "
                f"{record.target.name!r}: {listing(table.frame.index[~scored])}.",
                stacklevel=2,
            )
        return table.take(scored)

    def holdout(self, rows: TableLike) -> Arrays:
        """Rows to score: with their target, and with their PI if they have its columns."""
        return self.encoded(self.scored(rows))

    def encoded(self, table: Table) -> Arrays:
        """The same, for the rows that ``scored`` gave."""
        record = self.record
        y = encode_target(table, record.target)
        table = _without_gross_cells(table, record, y)
        encoded = self._features(table) | {"y": y}
        if all(table.lookup(column.name) for column in record.privileged):
            x_star = encode_privileged(table, record.privileged)
            if not np.isnan(x_star).all():
                encoded["x_star"] = x_star
        self._check_unseen(encoded)
        return self._finish(encoded)

    def _check_unseen(self, holdout: Arrays) -> None:
        """Refuse a holdout whose rows were trained on without their target."""
        if self.unlabelled is None:
            return
        shared = {name: holdout[name] for name in self.unlabelled if name in holdout}
        if overlap_with_training(shared, self.unlabelled)[0] > _MOST_SHARED:
            raise LupiError(
                "Rows of the holdout are among the table's unlabelled rows. Their privileged "
                "values would be trained on, which flatters the gain. Take them out of the table. "
                "If they only have the same features, give the holdout its privileged columns."
            )

    def labelled(self, rows: TableLike) -> tuple[Arrays, np.ndarray]:
        """The features and the target of the rows that have a target, and which those are."""
        table, target = self._read(rows, every_row=True), self.record.target
        known = has_target(table, table.find(target.name))
        if not known.any():
            raise LupiError(f"None of the rows has a value of {target.name!r} to score.")
        table = table.take(known)
        return self._finish(self._features(table) | {"y": encode_target(table, target)}), known

    def _read(self, rows: TableLike, *, every_row: bool) -> Table:
        names = [self.record.target.name, *(column.name for column in self.record.features)]
        table = read_table(rows, encoding=self.record.encoding, expected=names, every_row=every_row)
        for note in table.notes:
            warnings.warn(f"{table.title}: {note}", stacklevel=3)
        return table

    def _features(self, table: Table) -> dict[str, Any]:
        x, surprises = encode_features(table, self.record.features)
        for column, values in _first_columns(self.record.features, x):
            if column.levels:
                surprises += _numbers_for_labels(table, column)
            elif not column.dates:
                surprises += _far_outside(table, column, values, self.record.outliers)
        for surprise in surprises:
            warnings.warn(surprise, stacklevel=3)
        if not self.with_cells:
            return {"x": x}
        cells = read_cells(table, self.record.features).frame
        return {"x": x, "cells": cells, "places": np.arange(len(x))}

    def _finish(self, encoded: Arrays) -> Arrays:
        return self.inner(encoded) if self.inner else encoded


def with_limits(record: TableRecord, data: Dataset) -> TableRecord:
    """The record, knowing the labelled rows' range with its width again on each side.

    Whole standard deviations give no row's value away.
    """
    features = []
    for column, every in _first_columns(record.features, data.x):
        # Neither value of a 0/1 column is a mistake, even if no labelled row has it. A gap is 0.
        values = every[: data.n] if len(np.unique(every[every != 0])) > 2 else every
        margin = np.ptp(values)
        limits = float(np.floor(values.min() - margin)), float(np.ceil(values.max() + margin))
        features.append(replace(column, limits=limits) if column.kind == "number" else column)
    return replace(record, features=tuple(features))


def _without_gross_cells(holdout: Table, record: TableRecord, y: np.ndarray) -> Table:
    """One such cell would decide the scores, as it would a fit."""
    for column in (*record.features, *record.privileged):
        name = holdout.lookup(column.name)
        if name is None or column.kind != "number" or column.dates:
            continue
        values = read_numbers(holdout, name, usual=column.decimal)[0]
        numbers = replace(holdout, frame=holdout.frame.assign(**{name: values}))
        gross, said = gross_values(numbers, name, y.astype(float), record.outliers)
        if gross:
            warnings.warn(f"In the holdout: {said[0]}", stacklevel=3)
            numbers.frame.loc[gross.among(values), name] = np.nan
            holdout = numbers
    return holdout


def _numbers_for_labels(table: Table, column: Column) -> list[str]:
    """Refuse numbers where training had only words, and tell of codes that lost their zeros."""
    name = table.find(column.name)
    labels = pd.Series(read_labels(table, name, as_written=True), table.frame.index)
    worded = not column.pooled and not any(map(is_quantity, column.levels))
    padded = []
    for row, label in labels.drop_duplicates().items():
        (code,) = level_codes([label], column.levels)
        if code < 0 and worded and is_number(label):
            raise LupiError(
                f"{table.place(name, row)}: {label!r} is a number, but the training rows had "
                f"{listing(column.levels)}. Write it as they did, or empty the cell."
            )
        level = column.levels[code]
        if code >= 0 and label != level and label.isdigit() and level.isdigit():
            padded.append(f"{label} as {level}")
    sentence = (
        f"Column {column.name!r} has values that the training rows did not, but for leading zeros. "
        f"They were matched: {listing(padded)}."
    )
    return [sentence] if padded else []


def _far_outside(
    table: Table, column: Column, values: np.ndarray, outliers: str | None
) -> list[str]:
    """Tell of numbers far outside the training range, and refuse any that are codes for a gap."""
    lowest, highest = column.limits or (-np.inf, np.inf)
    far = (values < lowest) | (values > highest)
    if not far.any():
        return []
    cells = column.center[0] + column.scale * values[far]
    # A real extreme is seldom 999, but may well be 99.
    suspect = (np.abs(cells) > 100) | (np.abs(values[far]) > _NO_REAL_EXTREME)
    for row, cell in zip(table.frame.index[far][suspect], cells[suspect], strict=True):
        if outliers != "keep" and CODE.fullmatch(f"{cell:.9g}"):
            raise LupiError(
                f"{table.place(column.name, row)}: {cell:g} looks like a code for a missing value. "
                "If it is, empty the cell. If it is real, train with outliers='keep'."
            )
    return [
        f"Column {column.name!r} is far outside the training range in {far.sum()} of the rows "
        f"(such as {cells[0]:.4g}), so their predictions are extrapolated. Check its units."
    ]


def _first_columns(
    features: tuple[Column, ...], x: np.ndarray
) -> Iterator[tuple[Column, np.ndarray]]:
    starts = np.cumsum([0, *(len(column.labels) for column in features)])
    return zip(features, x.T[starts[:-1]], strict=True)
