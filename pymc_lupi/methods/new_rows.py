"""New rows for a pair that came from a table."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_lupi.errors import LupiError
from pymc_lupi.records.rows import Arrays
from pymc_lupi.records.table import Column, TableRecord, listing
from pymc_lupi.tables.encoding import encode_features, encode_privileged, read_cells
from pymc_lupi.tables.outliers import gross_targets
from pymc_lupi.tables.reading import TableLike, read_table
from pymc_lupi.tables.table import Table
from pymc_lupi.tables.target import encode_target, has_target


@dataclass(frozen=True)
class TableEncoder:
    """Encodes new rows as the training rows were, and hands them to the models' own encoder."""

    record: TableRecord
    inner: Callable[[Arrays], Arrays] | None = None
    with_cells: bool = False
    """Whether to hand on the cells too, for models that have encodings of their own."""

    def __call__(self, rows: TableLike) -> Arrays:
        """Rows to predict. Only the features are read."""
        return self._finish(self._features(self._read(rows, every_row=True)))

    def holdout(self, rows: TableLike) -> Arrays:
        """Rows to score: with their target, and with their PI if they have its columns."""
        table, record = self._read(rows, every_row=False), self.record
        target = table.find(record.target.name)
        scored = has_target(table, target)
        if record.target.positive or not record.target.levels:
            features = [table.find(column.name) for column in record.features]
            scored &= ~gross_targets(table, target, features, record.outliers)[0]
        if not scored.any():
            raise LupiError(f"No row of the holdout has a value of {record.target.name!r}.")
        if not scored.all():
            warnings.warn(
                f"Left out {(~scored).sum()} rows of the holdout that have no "
                f"{record.target.name}: {listing(table.frame.index[~scored])}.",
                stacklevel=2,
            )
            table = table.take(scored)
        encoded = self._features(table) | {"y": encode_target(table, record.target)}
        if all(table.lookup(column.name) for column in record.privileged):
            x_star = encode_privileged(table, record.privileged)
            if not np.isnan(x_star).all():
                encoded["x_star"] = x_star
        return self._finish(encoded)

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
        for surprise in (*surprises, *_far_outside(self.record.features, x)):
            warnings.warn(surprise, stacklevel=3)
        cells = {"cells": read_cells(table, self.record.features)} if self.with_cells else {}
        return {"x": x} | cells

    def _finish(self, encoded: Arrays) -> Arrays:
        return self.inner(encoded) if self.inner else encoded


def with_limits(record: TableRecord, x: np.ndarray) -> TableRecord:
    """The record, knowing the features' range with its width again on each side.

    Whole standard deviations give no row's value away.
    """
    features = []
    for column, values in _first_columns(record.features, x):
        margin = np.ptp(values)
        limits = float(np.floor(values.min() - margin)), float(np.ceil(values.max() + margin))
        features.append(replace(column, limits=limits) if column.kind == "number" else column)
    return replace(record, features=tuple(features))


def _far_outside(features: tuple[Column, ...], x: np.ndarray) -> Iterator[str]:
    for column, values in _first_columns(features, x):
        lowest, highest = column.limits or (-np.inf, np.inf)
        if (far := (values < lowest) | (values > highest)).any():
            example = column.center[0] + column.scale * values[far][0]
            yield (
                f"Column {column.name} is far outside the training range in {far.sum()} of the "
                f"rows (such as {example:.4g}), so their predictions are extrapolated. Check its "
                "units."
            )


def _first_columns(
    features: tuple[Column, ...], x: np.ndarray
) -> Iterator[tuple[Column, np.ndarray]]:
    starts = np.cumsum([0, *(len(column.labels) for column in features)])
    return zip(features, x.T[starts[:-1]], strict=True)
