"""A summary as plain text: its first screen, or all of it.

Both start with the decision and the warnings. A first screen that would be too long is shortened
evenly, by keeping only so many sentences of each paragraph, notes of each section and rows of each
table. The decision is never cut, and the warnings are cut last.
"""

import math
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from rich.cells import cell_len

from pymc_lupi.reporting.document import Fact, Section, Summary, TextTable
from pymc_lupi.reporting.wording import worded

_WIDTH, _HEIGHT = 80, 40
_INDENT = "  "
_NARROWEST_NAME = 16
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_BETWEEN_SENTENCES = re.compile(r"(?<=[.?]) (?=[^a-z])")


def whole_text(summary: Summary) -> str:
    """Every section in full."""
    blocks = [_decision(summary), _warnings(summary.warnings), _about(summary.about)]
    return _joined([*blocks, *map(_section, summary.sections)])


def first_screen(summary: Summary) -> str:
    """What fits an 80-column terminal's 40 lines."""
    whole = whole_text(summary)
    if summary.brief is None and _fits(whole):
        return whole
    return next(filter(_fits, _screens(summary)), _joined([_decision(summary)]))


def _screens(summary: Summary) -> Iterator[str]:
    """Ever shorter versions."""
    sections = summary.sections if summary.brief is None else summary.brief
    notes = (Fact("" if k else "Table", remark) for k, remark in enumerate(summary.remarks))
    context = [*summary.about, *notes]

    def screen(warnings: Sequence[str], shown: Iterable[Section], facts: Sequence[Fact]) -> str:
        blocks = [_decision(summary), _warnings(warnings), *map(_section, shown), _about(facts)]
        return _joined([*blocks, [worded("details() gives the whole account.")]])

    for kept in range(len(context), -1, -1):
        yield screen(summary.warnings, (_cut(each, _HEIGHT) for each in sections), context[:kept])
    for most in range(_HEIGHT, 0, -1):
        yield screen(summary.warnings, (_cut(each, most) for each in sections), ())
    shortest = [_cut(each, 1) for each in sections]
    for most in (3, 2, 1):
        warnings = [_first_sentences(each, most) for each in summary.warnings]
        yield screen(warnings, shortest, ())
    for kept in range(min(len(warnings) - 1, _HEIGHT), -1, -1):
        yield screen([*warnings[:kept], f"And {len(warnings) - kept} more."], shortest, ())


def _cut(section: Section, most: int) -> Section:
    """With at most so many notes and sentences, and three more rows than that."""
    table = section.table
    if table:
        rows = list(table.rows)
        if len(rows) > most + 3:
            rows[most + 2 :] = [[f"({len(rows) - most - 2} more)", *[""] * len(table.header[1:])]]
        others = _aligned([["", *row[1:]] for row in (table.header, *rows)], numeric=True)
        room = max(_WIDTH - cell_len(others[0]), _NARROWEST_NAME)
        table = TextTable(table.header, [[_abridged(name, room), *rest] for name, *rest in rows])
    return replace(
        section,
        answer=_first_sentences(section.answer, most),
        facts=[replace(x, meaning=_first_sentences(x.meaning, most)) for x in section.facts],
        table=table,
        notes=[_first_sentences(note, most) for note in section.notes[:most]],
    )


def _first_sentences(text: str, most: int) -> str:
    sentences = _BETWEEN_SENTENCES.split(text)
    kept = " ".join(sentences[:most]) + (" …" if sentences[most:] else "")
    return _abridged(kept, (most + 3) * _WIDTH)


def _abridged(text: str, width: int) -> str:
    """Without its middle, since names that are alike tend to differ at one end."""
    half = (width - 1) // 2
    return text if len(text) <= width else f"{text[:half]}…{text[-half:]}"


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
        yield from map(
            str.rstrip, _aligned([section.table.header, *section.table.rows], numeric=True)
        )
    for note in section.notes:
        yield from _wrapped(note, _INDENT)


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


def _wrapped(text: str, lead: str) -> list[str]:
    """The text after ``lead``, with a hanging indent. Its own line breaks are kept."""
    lines: list[str] = []
    for paragraph in text.splitlines():
        hanging = " " * len(lead)
        lines += textwrap.wrap(
            paragraph,
            _WIDTH,
            initial_indent=hanging if lines else lead,
            subsequent_indent=hanging,
            break_long_words=False,
            break_on_hyphens=False,
        )
    return lines


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())
