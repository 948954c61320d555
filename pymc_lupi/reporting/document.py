"""The shape of a summary. Every string is plain text, which each layout escapes as it must."""

from dataclasses import dataclass
from typing import Literal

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

    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Section:
    """A question, its answer in words, and the numbers behind the answer."""

    title: str
    question: str = ""
    answer: str = ""
    facts: tuple[Fact, ...] = ()
    table: TextTable | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Summary:
    """A result in words: the conclusion first, then what to do, then the numbers."""

    title: str
    headline: str
    tone: Tone
    advice: str = ""
    about: tuple[Fact, ...] = ()
    """What was analysed: the target, the privileged columns, the rows."""
    sections: tuple[Section, ...] = ()
    warnings: tuple[str, ...] = ()
