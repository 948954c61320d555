"""Reads a builder's arrays and frames. Unlike a table's, their columns are not standardised."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_lupi.errors import LupiError
from pymc_lupi.records.table import Column
from pymc_lupi.solvers import checks
from pymc_lupi.solvers.labels import MAX_CLASSES
from pymc_lupi.tables.encoding import encode_column
from pymc_lupi.tables.frames import as_pandas


@dataclass(frozen=True)
class Columns:
    """The columns of ``x`` or ``x_star``. ``named`` says whether the labels are the user's own."""

    block: str
    columns: dict[Any, Column]
    named: bool

    @classmethod
    def learn(cls, values: Any, block: str) -> "Columns":
        """Note the labels and the levels of the training rows."""
        frame = as_frame(values, block)
        if frame.columns.has_duplicates:
            label = frame.columns[frame.columns.duplicated()][0]
            raise LupiError(f"`{block}` has two columns named {label!r}. Rename or drop one.")
        named = _is_named(frame)
        columns = {k: _column(frame[k], str(k) if named else f"{block}{k}", block) for k in frame}
        return cls(block, columns, named)

    @property
    def names(self) -> list[str]:
        """One name for each column of numbers."""
        return [label for column in self.columns.values() for label in column.labels]

    def read(self, values: Any) -> np.ndarray:
        """The rows as floats, with NaN where a value is missing."""
        frame = as_frame(values, self.block)
        if self.named and _is_named(frame):
            if missing := [label for label in self.columns if label not in frame.columns]:
                raise LupiError(f"The new rows lack these columns of `{self.block}`: {missing}.")
            frame = frame[list(self.columns)]
        if frame.shape[1] != len(self.columns):
            raise LupiError(
                f"`{self.block}` had {len(self.columns)} columns in training, but the new rows "
                f"have {frame.shape[1]}. Give them as (rows, {len(self.columns)})."
            )
        blocks = [self._encode(frame.iloc[:, i], label) for i, label in enumerate(self.columns)]
        return np.hstack([np.empty((len(frame), 0)), *blocks])

    def complete(self, values: Any) -> np.ndarray:
        """The rows as floats, with nothing missing."""
        return checks.finite(self.read(values), self.block)

    def _encode(self, cells: pd.Series, label: Any) -> np.ndarray:
        column, where = self.columns[label], f"Column {label!r} of `{self.block}`"
        if levels := column.levels:
            codes = np.select([cells.isin([level]) for level in levels], range(len(levels)), -1)
            if len(new := cells[cells.notna() & (codes < 0)]):
                raise LupiError(f"{where} has the new level {new.iloc[0]!r}; use one of {levels}.")
            return encode_column(column, codes)
        try:
            return encode_column(column, pd.to_numeric(cells).to_numpy(float, na_value=np.nan))
        except (TypeError, ValueError) as error:
            raise LupiError(f"{where} must hold numbers: {error}.") from None


def as_frame(values: Any, block: str) -> pd.DataFrame:
    """Rows as a DataFrame; a vector is one column."""
    values = as_pandas(values)
    if isinstance(values, pd.DataFrame | pd.Series):
        return pd.DataFrame(values).infer_objects()
    array = values if isinstance(values, np.ndarray) else np.array(values, dtype=object)
    if array.ndim not in (1, 2):
        raise LupiError(f"`{block}` must be an array or a DataFrame of shape (rows, columns).")
    return pd.DataFrame(array).infer_objects()


def _is_named(frame: pd.DataFrame) -> bool:
    return list(frame.columns) != list(range(frame.shape[1]))


def _column(column: pd.Series, name: str, block: str) -> Column:
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind in ("floating", "integer", "mixed-integer-float", "boolean", "decimal", "empty"):
        return Column(name, "number", (0.0,), 1.0)
    where = f"Column {column.name!r} of `{block}`"
    if kind not in ("string", "categorical"):
        raise LupiError(f"{where} must hold either real numbers or strings, one in each row.")
    ordered = kind == "categorical" and column.cat.ordered
    present = column.dropna().unique()
    levels = tuple(present.sort_values() if ordered else sorted(present, key=str))
    if len(levels) > MAX_CLASSES:
        raise LupiError(
            f"{where} is text with {len(levels)} levels, and the limit is {MAX_CLASSES}. Convert "
            "it to numbers, merge rare levels, or let `lupi.from_table` read it."
        )
    return Column(name, "category", (0.0,) * len(levels), 1.0, levels)
