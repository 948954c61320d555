"""One way in for every table: a path or a frame."""

import io
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from narwhals.typing import IntoFrame

from pymc_lupi.errors import LupiError
from pymc_lupi.tables.cells import fold
from pymc_lupi.tables.delimited import decode, split_rows
from pymc_lupi.tables.frames import as_pandas
from pymc_lupi.tables.layout import arrange
from pymc_lupi.tables.limits import MAX_FILE_BYTES, check_shape
from pymc_lupi.tables.numerals import MARKS
from pymc_lupi.tables.table import Table, column_names
from pymc_lupi.tables.totals import without_summaries
from pymc_lupi.tables.workbook import sheet_rows

type TableLike = IntoFrame | Mapping[str, Any] | str | os.PathLike[str] | Table


def read_table(
    table: TableLike,
    *,
    names: Sequence[str] | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    expected: Collection[str] = (),
    every_row: bool = False,
) -> Table:
    """Read a file by its content, whatever its extension, or wrap a frame without changing it.

    ``expected`` are names that the caller will ask for; they help to find the header.
    ``every_row`` keeps whatever can be read as a row, even an empty one, as predicting needs.
    """
    if decimal not in (None, *MARKS):
        raise LupiError(f"The decimal mark must be '.' or ',', not {decimal!r}.")
    if isinstance(table, Table):
        return table
    if isinstance(table, str | os.PathLike):
        path = Path(table).expanduser()
        found, index = _from_file(path, names, sheet, encoding, expected, every_row)
    else:
        found, index = _from_frame(table, names, None, expected)
    found = replace(found, decimal=decimal)
    return found if every_row else without_summaries(found, index)


def _from_file(
    path: Path,
    names: Sequence[str] | None,
    sheet: str | None,
    encoding: str | None,
    expected: Collection[str],
    every_row: bool,
) -> tuple[Table, Sequence[object]]:
    data, source, delimiter = _contents(path), path.name, None
    if data.startswith(b"PAR1"):
        stored = _parquet(data, source)
        return _from_frame(stored, names, source, stored.index.names)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):  # A workbook, zipped or binary.
        rows, notes = sheet_rows(data, source, sheet=sheet, expected=expected)
    else:
        text, notes = decode(data, source, encoding)
        rows, delimiter = split_rows(text, source)
    frame, skipped = arrange(
        rows, source, names=names, expected=expected, delimiter=delimiter, every_row=every_row
    )
    return Table(frame, source, notes + skipped, delimiter), ()


def _contents(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise LupiError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(data) > MAX_FILE_BYTES:
        raise LupiError(
            f"{path.name} is larger than the limit of {MAX_FILE_BYTES // 2**20} MB. "
            "Save a copy with fewer columns, or a sample of the rows."
        )
    return data


def _parquet(data: bytes, source: str) -> pd.DataFrame:
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError as error:
        raise LupiError(
            f"{source} is a Parquet file, which needs PyArrow: "
            'pip install ".[parquet]" in the folder of pymc-lupi.'
        ) from error
    try:
        file = parquet.ParquetFile(io.BytesIO(data))
        check_shape(file.metadata.num_rows, file.metadata.num_columns, source)
        return file.read(use_threads=False).to_pandas(use_threads=False)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise LupiError(f"{source} is a damaged Parquet file ({error}). Save it again.") from error


def _from_frame(
    data: Any, names: Sequence[str] | None, source: str | None, wanted: Collection[str]
) -> tuple[Table, Sequence[object]]:
    """The frame's columns with the ``wanted`` levels of its index, and its labels of rows."""
    title = source or "The table"
    try:
        frame = pd.DataFrame(as_pandas(data))
    except (TypeError, ValueError) as error:
        raise LupiError(
            f"A table is a DataFrame, a dict of equally long columns, or a file's path: {error}"
        ) from error
    absent = set(map(fold, wanted)) - {"", *map(fold, frame.columns)}
    if names is None and (levels := [n for n in frame.index.names if fold(n) in absent]):
        frame = frame.reset_index(levels)
    if frame.empty:
        raise LupiError(f"{title} is empty: it has no rows or no columns.")
    check_shape(len(frame), frame.shape[1], title)
    if names is not None and len(names) != frame.shape[1]:
        raise LupiError(
            f"{title} has {frame.shape[1]} columns, but {len(names)} names were given. "
            "Give one name for each column."
        )
    columns = column_names(list(frame.columns) if names is None else names, title)
    numbered = frame.set_axis(columns, axis="columns").set_axis(range(1, len(frame) + 1))
    return Table(numbered, source), frame.index.get_level_values(0)
