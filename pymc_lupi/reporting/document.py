"""The shape of a summary, and its rendering as plain text or as HTML."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from jinja2 import Environment, PackageLoader, StrictUndefined
from rich.cells import cell_len

from pymc_lupi.results.table import TableRecord

type Tone = Literal["good", "bad", "neutral", "unreliable"]

_WIDTH = 88
_INDENT = "  "
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Fact:
    """One named number, and what it means."""

    label: str
    value: str
    meaning: str = ""


@dataclass(frozen=True)
class TextTable:
    """Rows of formatted cells. The first column names the row."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Section:
    """A question, its answer in words, and the numbers behind the answer."""

    title: str
    question: str = ""
    answer: str = ""
    facts: Sequence[Fact] = ()
    table: TextTable | None = None
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Summary:
    """A result in words: the conclusion first, then what to do, then the numbers."""

    title: str
    headline: str
    tone: Tone
    advice: str = ""
    about: Sequence[Fact] = ()
    """What was analysed: the target, the privileged columns, the rows."""
    sections: Sequence[Section] = ()
    warnings: Sequence[str] = ()


def sampling_facts(table: TableRecord | None) -> list[Fact]:
    """What was assumed about a table's rows."""
    return [Fact("Sampling", table.sampling.assumed)] if table and table.sampling.assumed else []


def table_section(table: TableRecord, *remarks: str) -> Section:
    """What was inferred of a table, and what was left out."""
    return Section("How the table was read", notes=(*table.sentences(), *remarks))


def plain_text(summary: Summary) -> str:
    """The summary for a terminal. Its first line is the whole conclusion."""
    blocks: list[Iterable[str]] = [[_one_line(summary.headline), *_wrapped(summary.advice, "")]]
    if summary.about:
        blocks.append(_about(summary.about))
    blocks += map(_section, summary.sections)
    if summary.warnings:
        # When nothing else can be trusted, the reasons come before the numbers.
        place = 1 if summary.tone == "unreliable" else len(blocks)
        bullets = [line for each in summary.warnings for line in _wrapped(each, f"{_INDENT}- ")]
        blocks.insert(place, ["Warnings", *bullets])
    return _CONTROL.sub(" ", "\n\n".join(map("\n".join, blocks)))


def _section(section: Section) -> Iterator[str]:
    yield f"{section.title}: {section.question}" if section.question else section.title
    yield from _wrapped(section.answer, _INDENT)
    yield from _facts(section.facts)
    if section.table:
        yield from _table(section.table)
    for note in section.notes:
        yield from _wrapped(note, _INDENT)


def _about(facts: Sequence[Fact]) -> Iterator[str]:
    width = max(len(fact.label) for fact in facts) + 2
    for fact in facts:
        yield from _wrapped(fact.value, f"{fact.label}:".ljust(width))


def _facts(facts: Sequence[Fact]) -> Iterator[str]:
    leads = _aligned([(fact.label, fact.value) for fact in facts], numeric=False)
    for lead, fact in zip(leads, facts, strict=True):
        if fact.meaning and len(lead) > _WIDTH - 24:
            yield lead.rstrip()
            lead = _INDENT * 3
        yield from _wrapped(fact.meaning, lead + "  ") or [lead.rstrip()]


def _table(table: TextTable) -> list[str]:
    return [line.rstrip() for line in _aligned([table.header, *table.rows], numeric=True)]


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


def notebook_html(summary: Summary) -> str:
    """The conclusion, with each section folded beneath its answer."""
    return render("notebook.html", summary=summary)


def render(template: str, **values: Any) -> str:
    """One of the package's templates, filled in."""
    return _environment().get_template(template).render(**values)


@cache
def _environment() -> Environment:
    return Environment(
        loader=PackageLoader("pymc_lupi.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
