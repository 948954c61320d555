"""A summary as plain text: its first screen, or all of it.

Both start with the decision and the warnings. A first screen that would be too long gives up, in
this order: the notes on the data, the ends of its tables, the warnings' later sentences, its
sections, and only then whole warnings. The decision is never cut.
"""

import math
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from pymc_lupi.reporting.document import Fact, Section, Summary, TextTable
from pymc_lupi.reporting.formats import count
from pymc_lupi.reporting.wording import worded

_WIDTH, _HEIGHT = 80, 40
_INDENT = "  "
_CONSOLE = Console()
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_BETWEEN_SENTENCES = re.compile(r"(?<=[.?]) (?=[^a-z])")


def whole_text(summary: Summary) -> str:
    """Every section in full."""
    blocks = [_decision(summary), _warnings(summary.warnings), _about(summary.about)]
    return _joined([*blocks, *map(_section, summary.sections)])


def first_screen(summary: Summary) -> str:
    """What fits an 80-column terminal's 40 lines."""
    if summary.brief is None and _fits(whole := whole_text(summary)):
        return whole
    return next(filter(_fits, _screens(summary)), _joined([_decision(summary)]))


def _screens(summary: Summary) -> Iterator[str]:
    """Ever shorter versions."""
    whole = summary.sections if summary.brief is None else summary.brief
    notes = (Fact("" if k else "Table", remark) for k, remark in enumerate(summary.remarks))
    context = [*summary.about, *notes]

    def screen(warnings: Sequence[str], sections: Sequence[Section], facts: int = 0) -> str:
        more = count(len(context) - facts, "more note")
        last = f", with {more} on the data." if context[facts:] else "."
        return _joined([
            _decision(summary),
            _warnings(warnings),
            *map(_section, sections),
            _about(context[:facts]),
            [worded("details() gives the whole account") + last],
        ])  # fmt: skip

    for facts in range(len(context), -1, -1):
        yield screen(summary.warnings, whole, facts)
    for most in range(_HEIGHT, 2, -1):
        sections = [_cut(each, most) for each in whole]
        yield screen(summary.warnings, sections)
    for most in (3, 2, 1):
        warnings = [_first_sentences(each, most) for each in summary.warnings]
        yield screen(warnings, sections)
    for kept in reversed(range(len(sections))):
        yield screen(warnings, sections[:kept])
    for kept in reversed(range(min(len(warnings), _HEIGHT))):
        yield screen([*warnings[:kept], f"And {len(warnings) - kept} more."], ())


def _cut(section: Section, most: int) -> Section:
    """With at most so many rows, notes, and sentences in each."""
    table = section.table
    if table and len(table.rows) > most + 1:
        rest = [f"({len(table.rows) - most} more)", *[""] * len(table.header[1:])]
        table = replace(table, rows=[*table.rows[:most], rest])
    notes = [_first_sentences(note, most) for note in section.notes[:most]]
    return replace(section, table=table, notes=notes)


def _first_sentences(text: str, most: int) -> str:
    sentences = _BETWEEN_SENTENCES.split(text)
    kept = " ".join(sentences[:most]) + (" …" if sentences[most:] else "")
    return textwrap.shorten(kept, (most + 3) * _WIDTH, placeholder=" …")


def _fits(text: str) -> bool:
    return sum(math.ceil(cell_len(line) / _WIDTH) or 1 for line in text.split("\n")) <= _HEIGHT


def _joined(blocks: Iterable[Iterable[str]]) -> str:
    return _CONTROL.sub(" ", "\n\n".join(filter(None, map("\n".join, blocks))))


def _decision(summary: Summary) -> list[str]:
    return [*_wrapped(_one_line(summary.headline), ""), *_wrapped(summary.advice, "")]


def _warnings(sentences: Sequence[str]) -> Iterator[str]:
    if sentences:
        yield "Warnings"
    for each in sentences:
        yield from _wrapped(each, f"{_INDENT}- ")


def _section(section: Section) -> Iterator[str]:
    yield f"{section.title}: {section.question}" if section.question else section.title
    yield from _wrapped(section.answer, _INDENT)
    yield from _facts(section.facts)
    if section.table:
        yield from _table(section.table)
    for note in section.notes:
        yield from _wrapped(note, _INDENT)


def _table(table: TextTable) -> Iterator[str]:
    """A name that would make it too wide stands above its row."""
    rows = [table.header, *table.rows]
    room = _WIDTH - cell_len(_aligned([["", *row[1:]] for row in rows], numeric=True)[0])
    beside = [[name if cell_len(name) <= room else "", *rest] for name, *rest in rows]
    for (name, *_), line in zip(rows, _aligned(beside, numeric=True), strict=True):
        if cell_len(name) > room:
            yield from _wrapped(_one_line(name), _INDENT * 2)
        if line.strip():
            yield line.rstrip()


def _about(facts: Sequence[Fact]) -> Iterator[str]:
    width = max((len(fact.label) for fact in facts), default=0) + 2
    for fact in facts:
        yield from _wrapped(fact.value, (fact.label and f"{fact.label}:").ljust(width))


def _facts(facts: Sequence[Fact]) -> Iterator[str]:
    leads = _aligned([(fact.label, fact.value) for fact in facts], numeric=False)
    for lead, fact in zip(leads, facts, strict=True):
        if fact.meaning and len(lead) > _WIDTH - 24:
            yield lead.rstrip()
            lead = _INDENT * 2
        yield from _wrapped(fact.meaning, lead + "  ") or [lead.rstrip()]


def _aligned(rows: Sequence[Sequence[str]], *, numeric: bool) -> list[str]:
    """Columns of equal width; those after the first are set right if they hold numbers."""
    cells = [[_one_line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(column: int, cell: str) -> str:
        padding = " " * (widths[column] - cell_len(cell))
        return padding + cell if numeric and column else cell + padding

    return [_INDENT * 2 + "  ".join(padded(*cell) for cell in enumerate(row)) for row in cells]


@lru_cache(1024)  # The versions of a first screen share most of their paragraphs.
def _wrapped(text: str, lead: str) -> list[str]:
    """The text after ``lead``, with a hanging indent. Its own line breaks are kept."""
    if not text:
        return []
    hanging = " " * cell_len(lead)
    lines = Text(_CONTROL.sub(" ", text)).wrap(_CONSOLE, _WIDTH - len(hanging))
    return [(hanging if k else lead) + line.plain.rstrip() for k, line in enumerate(lines)]


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())
