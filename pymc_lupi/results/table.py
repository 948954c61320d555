"""How a table became a pair of models: what was inferred, what was left out, and the encoding."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pymc_lupi.results.names import listing, quoted
from pymc_lupi.results.power import Power
from pymc_lupi.results.record import JsonRecord

TargetKind = Literal["number", "binary", "classes", "count", "amount"]
DateOrder = Literal["day_first", "month_first", "unambiguous"]


@dataclass(frozen=True)
class GrossValues:
    """A column's codes for a missing value, and the ends past which a value is a mistake."""

    codes: tuple[float, ...]
    low: float
    high: float

    def among(self, values: np.ndarray) -> np.ndarray:
        """Which of the values are gross."""
        return np.isin(values, self.codes) | (values < self.low) | (values > self.high)


@dataclass(frozen=True)
class Column(JsonRecord):
    """How one column of the table becomes numbers."""

    name: str
    kind: Literal["number", "category"]
    center: tuple[float, ...]
    """Subtracted from each encoded column. A gap in a feature takes this value."""
    scale: float
    levels: tuple[str, ...] = ()
    """A category's levels, commonest first. Each but the first has an indicator."""
    pooled: bool = False
    """Whether the last level stands for all those too rare to have their own."""
    missing: int = 0
    """How many training rows have no value."""
    marks_missing: bool = False
    """Whether one more indicator says that the value is missing."""
    decimal: str | None = None
    """The decimal mark that the training file used, if it showed one."""
    logarithm: tuple[float, ...] = ()
    """The centre and scale of its logarithm, where that is a second encoded column."""
    limits: tuple[float, ...] = ()
    """The standardised values past which a new row is far outside the training rows."""
    gross: GrossValues | None = None
    """What is read as a gap, if training met gross cells."""
    order: tuple[str, ...] = ()
    """The levels of an ordered category, in their order."""
    rare: tuple[int, ...] = ()
    """Checksums of a feature's pooled levels, by which a new level is told from them."""
    dates: DateOrder | None = None
    """For a date, which is counted in days: how the training rows wrote it."""
    digests: tuple[int, ...] = ()
    means: tuple[tuple[float, ...], ...] = ()
    """If there are very many levels: their checksums, and each outcome's mean in each."""

    @property
    def varies(self) -> bool:
        """Whether it tells rows apart. A column of ticks and blanks does so by its gaps alone."""
        return self.marks_missing or (len(self.levels) > 1 if self.levels else self.scale > 0)

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the encoded columns."""
        indicators = tuple(f"{self.name}={level}" for level in self.levels[1:])
        own = indicators if self.kind == "category" else (self.name,)
        own += (f"log({self.name})",) if self.logarithm else ()
        own += tuple(f"{self.name}, level's mean {k + 1}" for k in range(len(self.means)))
        return (*own, f"{self.name} is missing") if self.marks_missing else own

    def to_dict(self) -> dict[str, Any]:
        """What was inferred of the column, as JSON."""
        return self._json("name", "kind", "missing", levels=self.order or self.levels or None)


def column_owners(columns: Iterable[Column]) -> list[str]:
    """For each encoded column, the name of the table's column that it comes from."""
    return [column.name for column in columns for _ in column.labels]


@dataclass(frozen=True)
class TargetColumn(JsonRecord):
    """The predicted column. The models see a number as ``(value - center) / scale``."""

    name: str
    kind: TargetKind
    reason: str
    """Why it was taken to be of this kind."""
    center: float = 0.0
    scale: float = 1.0
    levels: tuple[str, ...] = ()
    """The classes, in the order of their codes."""
    positive: tuple[str, ...] = ()
    """The values that count as 1, when the user listed them."""
    decimal: str | None = None
    alike: tuple[str, ...] = ()
    """Values that count as 0 though they resemble one that counts as 1, as aa does AA."""
    never_negative: bool = False
    """Whether no training row is below 0, though a prediction of a number can be."""
    power: Power | None = None
    """An amount's transform. The models see its result in place of the standardised number."""

    @property
    def modelled(self) -> TargetKind:
        """The kind that the models see."""
        return "number" if self.kind == "amount" else self.kind

    def scored(self, y: np.ndarray) -> np.ndarray:
        """What the models see, as a stack forecasts it: an amount is in its own units."""
        return self.power.decoded(y) if self.power else y

    @property
    def classes(self) -> tuple[str | int, ...] | None:
        """The levels as a frame would hold them: whole numbers and Booleans are not text."""
        if self.levels == ("False", "True"):
            return False, True
        whole = all(re.fullmatch(r"0|-?[1-9][0-9]*", level) for level in self.levels)
        return tuple(map(int, self.levels) if whole else self.levels) or None

    def to_dict(self) -> dict[str, Any]:
        """What was inferred of the target, as JSON."""
        return self._json("name", "kind", levels=self.levels or None)


@dataclass(frozen=True)
class LeftOutColumn(JsonRecord):
    """A column that the models do not use."""

    name: str
    reason: str


@dataclass(frozen=True)
class LeftOutRows(JsonRecord):
    """Rows that the models do not use: lines of a file, or positions in a frame counted from 1."""

    rows: tuple[int, ...]
    reason: str


@dataclass(frozen=True)
class RowSampling(JsonRecord):
    """How the rows are taken to have been sampled, and what that rules out."""

    rows: str = ""
    """In words: whether they are independent, grouped or in time."""
    labels: str = ""
    """In words: which of them have a target, and how they are weighted."""
    groups: str | None = None
    time: str | None = None
    weights: str | None = None
    """The columns, where there are any. A holdout is read by them too."""
    no_certificate: str | None = None
    no_gain: str | None = None
    """Why cross-validation cannot measure the gain. A holdout still can."""

    _omitted = ("no_certificate", "no_gain")

    @property
    def assumed(self) -> str:
        """Both sentences. They are empty in a file from before they were worked out."""
        return f"{self.rows} {self.labels}".strip()


@dataclass(frozen=True)
class TableRecord(JsonRecord):
    """Everything that was decided about a table. It holds no row of privileged data."""

    source: str | None
    """The file's name, without its folder."""
    method: str
    rows_used: int
    target: TargetColumn
    features: tuple[Column, ...]
    privileged: tuple[Column, ...]
    left_out_columns: tuple[LeftOutColumn, ...] = ()
    left_out_rows: tuple[LeftOutRows, ...] = ()
    notes: tuple[str, ...] = ()
    """Other things that were inferred, such as the line that holds the header."""
    warnings: tuple[str, ...] = ()
    recipe: dict[str, Any] | None = None
    """Plain numbers from which the deployed model is built again after loading."""
    encoding: str | None = None
    """The text encoding, if the user named one. New files are read in it too."""
    outliers: str | None = None
    """What the user said to do with gross cells. It goes for a holdout too."""
    sampling: RowSampling = RowSampling()

    _omitted = ("warnings", "recipe", "encoding", "outliers")

    @property
    def users_names(self) -> tuple[str, tuple[str, ...]]:
        """The names of the target and of the privileged columns."""
        return self.target.name, tuple(column.name for column in self.privileged)

    def sentences(self) -> tuple[str, ...]:
        """What was inferred and left out, in words. Warnings are not among them."""
        target, *left_out = self.decisions()
        return (
            target,
            *_describe_power(self.target.power),
            *_describe("Features", self.features),
            *_describe("Privileged", self.privileged),
            f"Method: {self.method}.",
            *left_out,
        )

    def decisions(self) -> tuple[str, ...]:
        """Those that a user must see: the target's kind, and what was left out or changed."""
        unit = "line" if self.source else "row"
        by_reason: dict[str, list[str]] = {}
        for left in self.left_out_columns:
            by_reason.setdefault(left.reason, []).append(f"'{left.name}'")
        return (
            f"Target '{self.target.name}': {self.target.reason}. {self.rows_used} rows used.",
            *(
                f"Left out {len(left.rows)} of the rows ({unit} {listing(left.rows)}): "
                f"{left.reason}."
                for left in self.left_out_rows
            ),
            *(
                f"Left out {'column' if len(names) == 1 else 'each of'} {', '.join(names)}: {why}."
                for why, names in by_reason.items()
            ),
            *_describe_gaps(self.features, "the average stands in"),
            *_describe_gaps(self.privileged, "those rows are still used"),
            *self.notes,
        )


def _describe_power(power: Power | None) -> list[str]:
    if power is None or power.exponent == 1:
        return []
    how = f"to the power {power.exponent:g}" if power.exponent else "as its logarithm"
    return [f"It is fitted {how}, and predicted in its own units."]


def _describe(role: str, columns: tuple[Column, ...]) -> list[str]:
    parts = []
    for kind, plural in (("number", "numbers"), ("category", "categories")):
        names = quoted(column.name for column in columns if column.kind == kind)
        if names:
            parts.append(f"{names} (as {plural})")
    sentences = [f"{role}: {'; '.join(parts) or 'none'}."]
    dated = quoted(column.name for column in columns if column.dates)
    if dated:
        sentences.append(f"Dates are counted in days: {dated}.")
    logged = quoted(column.name for column in columns if column.logarithm)
    if logged:
        sentences.append(f"The noise may also depend on the logarithm of {logged}.")
    many = quoted(column.name for column in columns if column.means)
    if many:
        sentences.append(f"Each level stands for its mean target, on other rows, in {many}.")
    return sentences


def _describe_gaps(columns: tuple[Column, ...], remedy: str) -> list[str]:
    gaps = listing(f"{each.missing} in '{each.name}'" for each in columns if each.missing)
    return [f"Missing values: {gaps}; {remedy}."] if gaps else []
