"""How a block of columns is read, so that new rows are read as the training rows were."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_lupi.errors import LupiError
from pymc_lupi.solvers import checks
from pymc_lupi.solvers.labels import MAX_CLASSES


@dataclass(frozen=True)
class Columns:
    """The columns of ``x`` or ``x_star``.

    ``levels`` is empty for a numeric column. Any other column becomes one indicator for each
    level but the first. ``named`` says whether the labels are the user's own.
    """

    block: str
    labels: tuple[Any, ...]
    levels: tuple[tuple[Any, ...], ...]
    named: bool

    @classmethod
    def learn(cls, values: Any, block: str) -> "Columns":
        """Note the labels and the levels of the training rows."""
        frame = as_frame(values, block)
        if frame.columns.has_duplicates:
            label = frame.columns[frame.columns.duplicated()][0]
            raise LupiError(f"`{block}` has two columns named {label!r}. Rename or drop one.")
        levels = tuple(_levels(frame[label], block) for label in frame.columns)
        return cls(block, tuple(frame.columns), levels, _is_named(frame))

    @property
    def names(self) -> list[str]:
        """One name for each column of numbers."""
        stems = [str(label) if self.named else f"{self.block}{label}" for label in self.labels]
        return [
            f"{stem}={level}" if levels else stem
            for stem, levels in zip(stems, self.levels, strict=True)
            for level in (levels[1:] if levels else [None])
        ]

    def widen(self, per_column: np.ndarray) -> np.ndarray:
        """Repeat each column's entries for each of its indicators."""
        counts = [len(levels) - 1 if levels else 1 for levels in self.levels]
        return np.repeat(per_column, counts, axis=1)

    def read(self, values: Any) -> np.ndarray:
        """The rows as floats, with NaN where a value is missing."""
        frame = as_frame(values, self.block)
        if self.named and _is_named(frame):
            missing = [label for label in self.labels if label not in frame.columns]
            if missing:
                raise LupiError(f"The new rows lack these columns of `{self.block}`: {missing}.")
            frame = frame[list(self.labels)]
        if frame.shape[1] != len(self.labels):
            raise LupiError(
                f"`{self.block}` had {len(self.labels)} columns in training, but the new rows "
                f"have {frame.shape[1]}. Give them as (rows, {len(self.labels)})."
            )
        blocks = [self._numbers(frame.iloc[:, index], index) for index in range(frame.shape[1])]
        return np.column_stack([np.empty((len(frame), 0)), *blocks])

    def complete(self, values: Any) -> np.ndarray:
        """The rows as floats, with nothing missing."""
        return checks.finite(self.read(values), self.block)

    def _numbers(self, column: pd.Series, index: int) -> np.ndarray:
        levels, where = self.levels[index], f"Column {self.labels[index]!r} of `{self.block}`"
        if not levels:
            try:
                return pd.to_numeric(column).to_numpy(dtype=float, na_value=np.nan)
            except (TypeError, ValueError) as error:
                raise LupiError(f"{where} must hold numbers: {error}.") from None
        unknown = column[column.notna() & ~column.isin(levels)]
        if len(unknown):
            raise LupiError(f"{where} has the new level {unknown.iloc[0]!r}; use one of {levels}.")
        indicators = np.array([column.isin([level]) for level in levels], dtype=float).T[:, 1:]
        return np.where(column.isna().to_numpy()[:, None], np.nan, indicators)


def as_frame(values: Any, block: str) -> pd.DataFrame:
    """Rows as a DataFrame; a vector is one column."""
    if isinstance(values, pd.DataFrame | pd.Series):
        return pd.DataFrame(values).infer_objects()
    array = values if isinstance(values, np.ndarray) else np.array(values, dtype=object)
    if array.ndim not in (1, 2):
        raise LupiError(f"`{block}` must be an array or a DataFrame of shape (rows, columns).")
    return pd.DataFrame(array).infer_objects()


def _is_named(frame: pd.DataFrame) -> bool:
    return list(frame.columns) != list(range(frame.shape[1]))


def _levels(column: pd.Series, block: str) -> tuple[Any, ...]:
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind in ("floating", "integer", "mixed-integer-float", "boolean", "decimal", "empty"):
        return ()
    where = f"Column {column.name!r} of `{block}`"
    if kind not in ("string", "categorical"):
        raise LupiError(f"{where} must hold either real numbers or strings, one in each row.")
    levels = tuple(sorted(column.dropna().unique(), key=str))
    if len(levels) > MAX_CLASSES:
        raise LupiError(
            f"{where} is text with {len(levels)} levels, and the limit is {MAX_CLASSES}. Convert "
            "it to numbers, merge rare levels, or let `lupi.from_table` read it."
        )
    return levels
