"""The shape of a summary, and its rendering as HTML."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from jinja2 import Environment, PackageLoader, StrictUndefined

from pymc_lupi.results.table import TableRecord

type Tone = Literal["good", "bad", "neutral", "unreliable"]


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
    brief: Sequence[Section] | None = None
    """What the first screen shows in place of the sections."""
    remarks: Sequence[str] = ()
    """What was decided about a table. The first screen shows as many as it has room for."""


def sampling_facts(table: TableRecord | None) -> list[Fact]:
    """What was assumed about a table's rows."""
    return [Fact("Sampling", table.sampling.assumed)] if table and table.sampling.assumed else []


def table_section(table: TableRecord, *remarks: str) -> Section:
    """What was inferred of a table, and what was left out."""
    return Section("How the table was read", notes=(*table.sentences(), *remarks))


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
