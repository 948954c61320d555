"""Polars, Arrow and other libraries' tables as pandas, which is all that the package reads."""

import re
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from narwhals.exceptions import DuplicateError

from pymc_lupi.errors import LupiError

# The column in which Arrow keeps a pandas index that had no name.
_STORED_INDEX = re.compile(r"__index_level_\d+__")


def as_pandas(data: Any) -> Any:
    """Another library's table or column in pandas, also inside a dict. Anything else as it is."""
    if isinstance(data, pd.DataFrame | pd.Series):
        return data
    if type(data) is dict:  # A sparse matrix can be a kind of dict.
        return {name: _entry(values) for name, values in data.items()}
    if np.ma.isMaskedArray(data) and data.ndim in (1, 2):  # NumPy would read under the mask.
        return pd.Series(data) if data.ndim == 1 else pd.DataFrame(data)
    try:
        found = nw.from_native(data, pass_through=True, allow_series=True)
        if found is data and hasattr(data, "__arrow_c_stream__"):  # Such as a record batch.
            found = nw.from_arrow(data, backend="pyarrow")
    except DuplicateError as error:
        raise LupiError(f"The table has a duplicate column name. {error}") from None
    if isinstance(found, nw.LazyFrame):
        found = found.collect()
    if isinstance(found, nw.Series):
        return _column(found)
    if not isinstance(found, nw.DataFrame):
        return data
    names = [name for name in found.columns if not _STORED_INDEX.fullmatch(name)]
    return pd.DataFrame({name: _column(found[name]) for name in names})


def _entry(values: Any) -> Any:
    """A converted column has no index, lest pandas align it with the others' by label."""
    converted = as_pandas(values)
    if converted is not values and isinstance(converted, pd.Series):
        return converted.array
    return converted


def _column(column: nw.Series[Any]) -> pd.Series:
    name, dtype = column.name or None, column.dtype
    if column.implementation.is_pyarrow():
        # By way of Narwhals, a null in a dictionary would become one of its levels.
        return column.to_native().to_pandas().rename(name)
    # Polars' own conversion needs PyArrow, which its users may not have.
    if isinstance(dtype, nw.Enum):
        levels = pd.CategoricalDtype(dtype.categories, ordered=True)
        return pd.Series(column.to_list(), name=name, dtype=levels)
    values = column.to_list() if dtype.is_nested() else column.to_numpy()
    return pd.Series(values, name=name, dtype="category" if dtype == nw.Categorical else None)
