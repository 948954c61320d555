"""Text files: the encoding, the separator, and the fields of each line."""

import codecs
import csv
import io
import re
from collections import Counter
from typing import Any

from clevercsv import Detector

from pymc_lupi.errors import LupiError
from pymc_lupi.tables.layout import Row
from pymc_lupi.tables.limits import check_shape

# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_SEPARATORS = ("\t", ";", ",", "|")
_SAMPLE_LINES = 200


def decode(data: bytes, source: str) -> tuple[str, tuple[str, ...]]:
    """The file's text with plain line ends, and a note if its encoding had to be assumed."""
    declared = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), None)
    notes: tuple[str, ...] = ()
    encoding = declared or _unmarked_utf16(data[:4096]) or "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if declared:
            raise LupiError(
                f"{source} starts as {declared.upper()} text but is damaged or binary at byte "
                f"{error.start}. Save it again as CSV."
            ) from error
        # Windows-1252 leaves five bytes undefined; escaping them keeps distinct labels distinct.
        text = data.decode("cp1252", errors="backslashreplace")
        notes = ("The file is not UTF-8, so it was read as Windows-1252.",)
    head = text[:65536]
    if len(_CONTROL.findall(head)) > 0.02 * len(head):
        raise LupiError(
            f"{source} is a binary file, not a table. Save it as CSV, TSV, Excel or Parquet."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n"), notes


def split_rows(text: str, source: str) -> tuple[list[Row], str]:
    """Each record's fields with its line number, and the separator."""
    if re.match(r"\s*(<(!doctype|html|table|\?xml)|\[\s*\{|\{\s*\")", text, re.IGNORECASE):
        raise LupiError(f"{source} holds HTML, XML or JSON, not a table. Save it as CSV or Excel.")
    declared = re.match(r'"?sep=(.)"?\n', text, re.IGNORECASE)
    if declared:
        text = text[declared.end() - 1 :]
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


def _unmarked_utf16(head: bytes) -> str | None:
    """Separators and digits are ASCII, so in UTF-16 every other byte tends to be zero."""
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 6 and min(even, odd) < max(even, odd) / 10:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _usual_width(sample: str, separator: str) -> tuple[int, float]:
    """The commonest number of fields above one, and the share of lines that have it."""
    lines = (line.strip(" ") for line in io.StringIO(sample))
    try:
        widths = [len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]
    except csv.Error:
        widths = [line.count(separator) + 1 for line in sample.split("\n")]
    counts = Counter(width for width in widths if width > 1)
    width = max(counts, key=lambda width: (counts[width], width), default=1)
    return width, counts[width] / max(len(widths), 1)


def _likeliest(sample: str) -> list[str]:
    """The separators that split the most lines alike. A title misleads CleverCSV on its own."""
    shares = {separator: _usual_width(sample, separator)[1] for separator in _SEPARATORS}
    best = max(shares.values())
    if best < 0.3 and _usual_width(sample, " ")[1] > 0.8:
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
    reader = csv.reader(io.StringIO(text), strict=strict, **dialect)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise LupiError(
            f"{source}, line {line}: a quote is never closed, or a cell is too long ({error}). "
            "Mend that line, or save the file again."
        ) from error
    return rows
