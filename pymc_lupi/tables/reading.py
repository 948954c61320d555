"""One way in for every table, whether a text file, a workbook or a frame, and a way out.

A file is known by its first bytes, and never by its name. Text is decoded and split into rows of
cells, as a workbook's sheet is, and `layout` then finds the table among those rows. Cells stay as
they were written: `values` interprets them later, a whole column at a time.
"""

import csv
import io
import math
import os
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from charset_normalizer import from_bytes
from clevercsv import Detector
from narwhals.typing import IntoFrame
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from pymc_lupi.errors import LupiError
from pymc_lupi.results.names import listing
from pymc_lupi.tables.cells import (
    MARKS,
    MAX_FILE_BYTES,
    MAX_UNPACKED_BYTES,
    check_shape,
    fold,
    parse_number,
)
from pymc_lupi.tables.frames import as_pandas
from pymc_lupi.tables.layout import Row, arrange, without_summaries
from pymc_lupi.tables.table import Table, column_names

_ENCODINGS = ["utf_8", "cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_QUOTED = re.compile(r'(?<![^\s,;|])"(?:\\"|""|[^"])*+"')
_SEPARATORS = ("\t", ";", ",", "|")
_SAMPLE_LINES = 200

_FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]*(?<!/)>\s*<(?:v|is|f)\b')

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
    levels = [name for name in frame.index.names if fold(name) in absent]
    dated = isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex)
    if dated and names is None and fold(frame.index.name or "date") not in map(fold, frame.columns):
        # They may show that the rows are in time.
        frame = frame.reset_index(names=frame.index.name or "date")
    elif levels and names is None:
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


def decode(data: bytes, source: str, encoding: str | None) -> tuple[str, tuple[str, ...]]:
    """The file's text, and a note if its encoding had to be assumed."""
    advice = "Name its encoding with encoding=, or save it as UTF-8 CSV."
    try:
        if encoding:
            return data.decode(encoding).removeprefix("\ufeff"), ()
        # The library's own ranking is for prose: it reads a UTF-8 column of € as Windows-1252.
        found = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf)
        ranked = sorted(found, key=lambda m: (not m.bom, _ENCODINGS.index(m.encoding)))
        texts = [match for match in ranked if _is_text(str(match)[:65536])]
        best = max(texts, key=lambda match: "\n" in str(match))  # Swapped bytes have no line ends.
    except (LookupError, ValueError) as error:
        cause = f"cannot be read as {encoding} ({error})"
        problem = cause if encoding else "is binary, compressed, or in an unusual encoding"
        raise LupiError(f"{source} {problem}. {advice}") from error
    note = "The file is not UTF-8, so it was read as Windows-1252; encoding= names another."
    return str(best), (note,) if best.encoding == "cp1252" else ()


def _is_text(head: str) -> bool:
    """A table has few control characters, and its separators are ASCII."""
    return len(_CONTROL.findall(head)) <= 0.02 * len(head) and min(head, default="").isascii()


def split_rows(text: str, source: str) -> tuple[list[Row], str]:
    """Each record's fields with its line number, and the separator."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if re.match(r"\s*(<(!doctype|html|table|\?xml)|\[\s*\{|\{\s*\")", text, re.IGNORECASE):
        raise LupiError(f"{source} holds HTML, XML or JSON, not a table. Save it as CSV or Excel.")
    declared = re.match(r'"?sep=(.)"?\n', text, re.IGNORECASE)
    text = text[declared.end() - 1 :] if declared else text
    lines = [line for line in text.split("\n", 5 * _SAMPLE_LINES)[:-1] if line.strip()]
    sample = "\n".join(lines[:_SAMPLE_LINES]) or text
    dialect = _detect(sample, [declared[1]] if declared else _likeliest(sample))
    if dialect["delimiter"] == " ":
        text = re.sub(r"(?m) +$", "", text)
    check_shape(text.count("\n"), _usual_width(sample, dialect["delimiter"])[0], source)
    try:
        return _records(text, dialect, source, strict=True), dialect["delimiter"]
    except LupiError:
        # A space after a closing quote is harmless, unless a quote then swallows whole lines.
        rows = _records(text, dialect, source, strict=False)
        if any("\n" in str(cell) for row in rows for cell in row.cells):
            raise
        return rows, dialect["delimiter"]


def _usual_width(sample: str, separator: str) -> tuple[int, float]:
    """The commonest number of fields above one, and the share of lines that have it."""
    lines = _QUOTED.sub("text", sample).splitlines()
    widths = [len(line.split(separator.strip(" ") or None)) for line in lines]
    counts = Counter(width for width in widths if width > 1)
    width = max(counts, key=lambda width: (counts[width], width), default=1)
    return width, counts[width] / max(len(widths), 1)


def _likeliest(sample: str) -> list[str]:
    """The separators that split the most lines alike. A title misleads CleverCSV on its own."""
    shares = {separator: _usual_width(sample, separator)[1] for separator in _SEPARATORS}
    best = max(shares.values())
    if best < 0.3 and ('" "' in sample or _usual_width(sample, " ")[1] > 0.8):
        return [" "]
    # Decimal commas can be more regular than the true separator, which a rare title may lack.
    leaders = [separator for separator, share in shares.items() if share >= 0.8 * best]
    return leaders if best > 0 else [","]


def _detect(sample: str, separators: list[str]) -> dict[str, Any]:
    """Arguments for ``csv.reader``. CleverCSV settles close calls and unusual quoting."""
    dialect: dict[str, Any] = {"delimiter": separators[0], "skipinitialspace": True}
    if len(separators) == 1 and "'" not in sample and '\\"' not in sample:
        return dialect
    found = Detector().detect(sample[:20_000].rpartition("\n")[0] or sample, delimiters=separators)
    if found is None or found.delimiter not in separators:
        return dialect
    # Commas that only ever stand between digits are part of the numbers.
    numeric_commas = re.search(r"(?<!\d),|,(?!\d)", sample[len(sample) // 2 :]) is None
    if found.delimiter != "," or not numeric_commas:
        dialect["delimiter"] = found.delimiter
    if found.quotechar == "'" and '"' not in sample:
        dialect["quotechar"] = "'"
    if found.escapechar == "\\":
        dialect["escapechar"] = "\\"
    return dialect


def _records(text: str, dialect: dict[str, Any], source: str, *, strict: bool) -> list[Row]:
    lines = io.StringIO(text).readlines()
    reader = csv.reader(lines, strict=strict, **dialect)
    rows, line, separator = [], 1, dialect["delimiter"]
    try:
        for cells in reader:
            for cell in cells if reader.line_num > line else ():
                whole_rows = 0 < cell.count(separator) == cell.count("\n") * (len(cells) - 1)
                if whole_rows and cell.startswith((separator, "\n")):
                    raise csv.Error("a ditto mark takes in the next lines")
            rows.append(Row(line, cells, quoted=lines[line - 1].startswith('"')))
            line = reader.line_num + 1
    except csv.Error as error:
        raise LupiError(
            f"{source}, line {line}: a quote is never closed, or a cell is too long ({error}). "
            "Mend that line, or save the file again."
        ) from error
    return rows


def sheet_rows(
    data: bytes, source: str, *, sheet: str | None, expected: Collection[str]
) -> tuple[list[Row], tuple[str, ...]]:
    """The rows of the named sheet, or else of the first that has the most expected names."""
    try:
        if zipfile.is_zipfile(io.BytesIO(data)):
            _check_size(data, source)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = {}
        for name in _candidates(book, sheet, source):
            found = book.get_sheet_by_name(name, load_merged_cells=False)
            sheets[name] = found.to_python(skip_empty_area=False)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise LupiError(
            f"{source} is a binary file that cannot be read as a workbook ({error}). "
            "Unpack it or remove its password, or save it again as Excel or CSV."
        ) from error
    wanted = set(map(fold, expected))

    def score(name: str) -> tuple[int, bool]:
        top = (wanted.intersection(map(fold, cells)) for cells in sheets[name][:50])
        return max(map(len, top), default=0), len(sheets[name]) > 1

    chosen = max(sheets, key=score)
    others = [name for name in sheets if name != chosen and sheets[name]]
    notes = (f"Read sheet {chosen}, not {listing(others)}; sheet= chooses another.",)
    rows = [Row(line, cells) for line, cells in enumerate(sheets[chosen], start=1)]
    return rows, notes if others else ()


def _candidates(book: CalamineWorkbook, sheet: str | None, source: str) -> list[str]:
    if sheet is None:
        shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        names = shown or book.sheet_names
    else:
        names = [name for name in book.sheet_names if fold(name) == fold(sheet)]
    if not names:
        raise LupiError(f"{source} has no sheet {sheet!r}. It has {listing(book.sheet_names)}.")
    return names


def _check_size(data: bytes, source: str) -> None:
    """A small archive can unpack to a sheet that fills the memory, so look before reading."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise LupiError(
                f"{source} unpacks to more than the limit of {MAX_UNPACKED_BYTES // 2**30} GB. "
                "Save only the sheet and the columns that you need."
            )
        for name in (n for n in archive.namelist() if n.startswith("xl/worksheets/")):
            # The sheet's stated extent will not do: formatting alone widens it.
            rows, letters = 0, {b"A"}
            for cell in _FILLED_CELL.finditer(archive.read(name)):
                rows = max(rows, int(cell[2]))
                letters.add(cell[1])
            last = max(letters, key=lambda name: (len(name), name))
            width = sum(26**place * (letter - 64) for place, letter in enumerate(last[::-1]))
            check_shape(rows, width, source)


def csv_text(frame: pd.DataFrame) -> str:
    """The frame without its index. Text that would run as a formula gets a leading quote."""
    return frame.map(_inert).rename(columns=_inert).to_csv(index=False, lineterminator="\n")


def _inert(cell: object) -> object:
    if not isinstance(cell, str) or (cell[-1:].isdigit() and parse_number(cell, ".") is not None):
        return cell
    runs = cell.lstrip().startswith(tuple("=+-@＝＋－＠")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if runs else cell
