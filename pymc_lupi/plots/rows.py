"""Charts with one named row per quantity: intervals, and waterfalls."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from pymc_lupi.formats import estimate
from pymc_lupi.plots.canvas import DEPLOYED, Look, Panel
from pymc_lupi.records.estimate import Estimate


@dataclass(frozen=True)
class ForestRow:
    """A value with its interval, and the words to write under its name."""

    name: str
    value: float
    lower: float
    upper: float
    look: Look = DEPLOYED
    text: str = ""

    @property
    def label(self) -> str:
        """What stands beside the row."""
        return f"{self.name}\n{self.text}" if self.text else self.name

    @classmethod
    def of(cls, name: str, value: Estimate, look: Look, *, signed: bool = False) -> Self:
        """An estimate, two errors either way."""
        ends = (value.value - 2 * value.mcse, value.value + 2 * value.mcse)
        return cls(name, value.value, *ends, look, estimate(value, signed=signed))


def height_for(rows: Sequence[ForestRow]) -> float:
    """The inches that a panel of these rows needs."""
    lines = max(row.label.count("\n") + 1 for row in rows)
    return 0.85 + len(rows) * (0.08 + 0.2 * lines)


def draw_intervals(
    panel: Panel, rows: Sequence[ForestRow], *, reference: float | None = None
) -> None:
    """A marker and an interval for each row, from the top down."""
    ends = [end for row in rows for end in (row.lower, row.value, row.upper)]
    name_rows(panel, rows, ends if reference is None else [*ends, reference])
    if reference is not None:
        panel.reference(reference)
    for place, row in enumerate(rows):
        panel.interval(row.lower, row.upper, -place, row.look.color)
        panel.points([row.value], [-place], row.look)


def draw_waterfall(panel: Panel, steps: Sequence[ForestRow], total: ForestRow) -> None:
    """Each step starts where the one above it ended; the total starts from zero."""
    starts = [sum(step.value for step in steps[:place]) for place in range(len(steps))] + [0.0]
    rows = [*steps, total]
    bars = list(zip(starts, rows, strict=True))
    ends = [start + end for start, row in bars for end in (0, row.lower, row.value, row.upper)]
    name_rows(panel, rows, ends)
    panel.reference(0)
    for place, (start, row) in enumerate(bars):
        end = start + row.value
        panel.bar(start, end, -place, row.look.color)
        panel.interval(start + row.lower, start + row.upper, -place, "B1")
        if row is not total:
            panel.line([end, end], [0.25 - place, -1.25 - place], Look("B2"), width=0.8)


def name_rows(panel: Panel, rows: Sequence[ForestRow], ends: Sequence[float]) -> None:
    """Label the rows, and fit the horizontal axis around ``ends``."""
    finite = [end for end in ends if math.isfinite(end)] or [0.0]
    padding = 0.06 * (max(finite) - min(finite)) or 0.5
    panel.ticks("y", {-place: row.label for place, row in enumerate(rows)})
    panel.limits("y", 0.5 - len(rows), 0.5)
    panel.limits("x", min(finite) - padding, max(finite) + padding)
