"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from collections.abc import Collection

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from pymc_lupi.errors import LupiError
from pymc_lupi.records.table import listing
from pymc_lupi.tables.cells import fold
from pymc_lupi.tables.layout import Row
from pymc_lupi.tables.limits import MAX_UNPACKED_BYTES, check_shape

_FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]*(?<!/)>\s*<(?:v|is|f)\b')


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
            width = max(sum(26**i * (c - 64) for i, c in enumerate(s[::-1])) for s in letters)
            check_shape(rows, width, source)
