"""Text files: the encoding, the separator, and the fields of each line."""

import csv
import io
import math
import re
from collections import Counter
from typing import Any

from charset_normalizer import from_bytes
from clevercsv import Detector

from pymc_lupi.errors import LupiError
from pymc_lupi.tables.layout import Row
from pymc_lupi.tables.limits import check_shape

_ENCODINGS = ["utf_8", "cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_QUOTED = re.compile(r'(?<![^\s,;|])"(?:\\"|""|[^"])*+"')
_SEPARATORS = ("\t", ";", ",", "|")
_SAMPLE_LINES = 200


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
