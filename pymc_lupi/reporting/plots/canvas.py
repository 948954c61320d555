"""Panels to draw on, through the interface that all of ArviZ's back ends share.

A plot is a function that draws a record on a `Canvas`. `plot_of` gives it the signature that users
see, and does the set-up that all plots have in common.
"""

import html
import math
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import update_wrapper
from importlib import import_module
from itertools import accumulate
from typing import Any, Literal, Self

import xarray as xr
from arviz_base import rcParams
from arviz_plots import PlotCollection

from pymc_lupi.errors import LupiError
from pymc_lupi.reporting.formats import estimate
from pymc_lupi.results.record import Estimate

type Visuals = Mapping[str, Mapping[str, Any] | bool] | None

# Inches. Narrow enough that the text is still legible when a phone shrinks the figure.
WIDTH = 5.4
_DOTS_PER_INCH = 140
_VISUALS = ("point", "interval", "bar", "line", "band", "reference", "text", "legend")
_BACKENDS = ("matplotlib", "plotly", "bokeh", "none")
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Look:
    """How a series is drawn. Marker and dashes differ with the colour, for the colour-blind."""

    color: str
    marker: str = "C0"
    linestyle: str = "C0"


BASELINE = Look("B2", "C5", "C2")
DEPLOYED = Look("C0", "C0", "C0")
ORACLE = Look("C1", "C2", "C1")
PLACEBO = Look("C2", "C4", "C3")
LOOKS = (DEPLOYED, ORACLE, PLACEBO, BASELINE)
_BY_MODEL = {"Baseline": BASELINE, "Oracle": ORACLE, "Placebo": PLACEBO}


def look_of(model: str) -> Look:
    """The look of a model, by the name that users see. The one to ship has several names."""
    return _BY_MODEL.get(model, DEPLOYED)


def plot_of(*kinds: type) -> Callable[[Callable[..., None]], Callable[..., PlotCollection]]:
    """Make a public plot of ``draw(canvas, record)``, which draws records of these kinds."""

    def decorate(draw: Callable[..., None]) -> Callable[..., PlotCollection]:
        def plot(
            result: Any, *, backend: str | None = None, visuals: Visuals = None, **pc_kwargs: Any
        ) -> PlotCollection:
            canvas = Canvas(backend, visuals, pc_kwargs)
            draw(canvas, record_of(result, *kinds))
            return canvas.collection

        update_wrapper(plot, draw, ("__module__", "__name__", "__qualname__", "__doc__"))
        del plot.__wrapped__  # type: ignore[attr-defined]  # Or help() would show draw's arguments.
        return plot

    return decorate


def record_of(result: Any, *kinds: type) -> Any:
    """The result's record, if the plot can draw one of its kind."""
    record = getattr(result, "record", result)
    if not isinstance(record, kinds):
        wanted = " or a ".join(kind.__name__.removesuffix("Record") for kind in kinds)
        raise LupiError(f"This plot needs a {wanted}, but got {type(result).__name__}.")
    return record


def check_limit(limit: int) -> None:
    """Refuse to draw no panel."""
    if limit < 1:
        raise LupiError(f"limit must be at least 1, but is {limit}.")


def shortened(name: str, *, width: int = 22, lines: int = 2) -> str:
    """A name that fits. Its end is kept, since that is where long names usually differ."""
    name, most = " ".join(name.split()), width * lines
    if len(name) > most:
        name = f"{name[: most // 2 - 1]}…{name[-(most // 2) :]}"
    wrapped = textwrap.wrap(name, width)
    if len(wrapped) > lines:
        wrapped = [name[start : start + width] for start in range(0, len(name), width)]
    return "\n".join(wrapped)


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


class Canvas:
    """A PlotCollection in the making, with the user's choices."""

    def __init__(self, backend: str | None, visuals: Visuals, pc_kwargs: Mapping[str, Any]) -> None:
        self.backend = backend or rcParams["plot.backend"]
        self.interface = _interface(self.backend)
        self.visuals = dict(visuals or {})
        if unknown := self.visuals.keys() - _VISUALS:
            raise LupiError(f"Unknown visuals {sorted(unknown)}. Choose from {list(_VISUALS)}.")
        self._pc_kwargs = pc_kwargs

    def panels(self, heights: Sequence[float], columns: int = 1) -> list["Panel"]:
        """Lay out panels of the given heights in inches. A plot does this once."""
        options = {"col_wrap": columns, **self._pc_kwargs}
        rows = list(heights[:: options["col_wrap"]])
        options["figure_kwargs"] = _figure(self.backend, rows, options.get("figure_kwargs", {}))
        layout = xr.Dataset({"height": ("panel", list(heights))}, {"panel": range(len(heights))})
        self.collection = PlotCollection.wrap(layout, ["panel"], backend=self.backend, **options)
        targets = self.collection.viz["plot"].values
        if self.backend == "matplotlib":
            for axes in targets:  # Its default count of ticks overlaps on a narrow panel.
                axes.locator_params(nbins=5 - columns, steps=[1, 2, 5, 10], min_n_ticks=2)
        return [Panel(self, target) for target in targets]

    def panel(self, height: float) -> "Panel":
        """Lay out a single panel."""
        return self.panels([height])[0]

    def styled(self, visual: str, defaults: Mapping[str, Any]) -> dict[str, Any] | None:
        """The visual's keywords with the user's on top, or None if it is switched off."""
        chosen = self.visuals.get(visual, True)
        if chosen is False:
            return None
        return {**defaults, **(chosen if isinstance(chosen, Mapping) else {})}

    def literal(self, text: str) -> str:
        """The text, escaped so that the back end reads neither mathematics nor markup in it."""
        text = _UNPRINTABLE.sub(" ", text)
        if self.backend == "matplotlib":
            return text.replace("$", r"\$")
        if self.backend == "plotly":
            return html.escape(text, quote=False).replace("$", "&#36;").replace("\n", "<br>")
        return text.replace("$$", "$\u200b$") if self.backend == "bokeh" else text

    def legend(self, looks: Mapping[str, Look]) -> None:
        """Name the lines."""
        placing = {"loc": "outside upper center", "ncols": 2 if len(looks) > 3 else 3}
        options = self.styled("legend", placing if self.backend == "matplotlib" else {})
        if options is not None and self.backend != "none":
            styles = [{"color": look.color, "linestyle": look.linestyle} for look in looks.values()]
            labels = [self.literal(label) for label in looks]
            self.interface.legend(self.collection, styles, labels, update_visuals=False, **options)


@dataclass(frozen=True)
class Panel:
    """One pair of axes."""

    canvas: Canvas
    target: Any

    def points(self, x: Any, y: Any, look: Look, **style: Any) -> None:
        """Markers."""
        defaults = {"color": look.color, "marker": look.marker, "size": 42}
        self._draw("point", "scatter", (x, y), defaults | style)

    def line(self, x: Any, y: Any, look: Look, **style: Any) -> None:
        """A curve."""
        defaults = {"color": look.color, "linestyle": look.linestyle, "width": 1.8}
        self._draw("line", "line", (x, y), defaults | style)

    def interval(self, lower: float, upper: float, y: float, color: str) -> None:
        """A horizontal interval."""
        if math.isfinite(lower) and math.isfinite(upper):
            self._draw("interval", "line", ([lower, upper], [y, y]), {"color": color, "width": 2})

    def bar(self, start: float, end: float, y: float, color: str, *, half: float = 0.25) -> None:
        """A horizontal bar."""
        edges = ([start, end], [y - half] * 2, [y + half] * 2)
        if math.isfinite(start) and math.isfinite(end):
            self._draw("bar", "fill_between_y", edges, {"color": color, "alpha": 0.75})

    def band(self, x: Any, bottom: Any, top: Any, color: str) -> None:
        """A pale area."""
        self._draw("band", "fill_between_y", (x, bottom, top), {"color": color, "alpha": 0.18})

    def reference(self, at: float, line: Literal["vline", "hline"] = "vline") -> None:
        """A thin line across the panel."""
        self._draw("reference", line, (at,), {"color": "B2", "width": 0.9, "linestyle": "C1"})

    def text(self, x: float, y: float, text: str) -> None:
        """Words to the right of a point."""
        style = {"color": "B1", "horizontal_align": "left"}
        self._draw("text", "text", (x, y, self.canvas.literal(text)), style)

    def label(self, **texts: str) -> None:
        """Set the ``title``, ``xlabel`` or ``ylabel``."""
        for function, text in texts.items():
            getattr(self.canvas.interface, function)(self.canvas.literal(text), self.target)

    def ticks(self, axis: Literal["x", "y"], labels: Mapping[float, str]) -> None:
        """Put these labels at these places, and no others."""
        texts = [self.canvas.literal(label) for label in labels.values()]
        getattr(self.canvas.interface, f"{axis}ticks")(list(labels), texts, self.target)

    def limits(self, axis: Literal["x", "y"], lower: float, upper: float) -> None:
        """Fix an axis's range."""
        getattr(self.canvas.interface, f"{axis}lim")((lower, upper), self.target)

    def hide_y_axis(self) -> None:
        """For heights that mean nothing."""
        self.canvas.interface.remove_axis(self.target, "y")

    def forest(self, rows: Sequence[ForestRow], xlabel: str, *, from_zero: bool = False) -> None:
        """A marker and an interval for each row, from the top down."""
        ends = [end for row in rows for end in (row.lower, row.value, row.upper)]
        self.name_rows(rows, [*ends, 0] if from_zero else ends, xlabel)
        if from_zero:
            self.reference(0)
        for place, row in enumerate(rows):
            self.interval(row.lower, row.upper, -place, row.look.color)
            self.points([row.value], [-place], row.look)

    def waterfall(self, steps: Sequence[ForestRow], total: ForestRow, xlabel: str = "nats") -> None:
        """Each step starts where the one above it ended; the total starts from zero."""
        rows = [*steps, total]
        starts = [0, *accumulate(step.value for step in steps[:-1]), 0]
        bars = list(zip(starts, rows, strict=True))
        ends = [start + end for start, row in bars for end in (0, row.lower, row.value, row.upper)]
        self.name_rows(rows, ends, xlabel)
        self.reference(0)
        for place, (start, row) in enumerate(bars):
            end = start + row.value
            self.bar(start, end, -place, row.look.color)
            self.interval(start + row.lower, start + row.upper, -place, "B1")
            if row is not total:
                self.line([end, end], [0.25 - place, -1.25 - place], Look("B2"), width=0.8)

    def name_rows(self, rows: Sequence[ForestRow], ends: Sequence[float], xlabel: str) -> None:
        """Label the rows, and fit the horizontal axis around ``ends``."""
        finite = [end for end in ends if math.isfinite(end)] or [0.0]
        padding = 0.06 * (max(finite) - min(finite)) or 0.5
        self.ticks("y", {-place: row.label for place, row in enumerate(rows)})
        self.limits("y", 0.5 - len(rows), 0.5)
        self.limits("x", min(finite) - padding, max(finite) + padding)
        self.label(xlabel=xlabel)

    def _draw(self, visual: str, function: str, data: tuple, defaults: dict[str, Any]) -> None:
        style = self.canvas.styled(visual, defaults)
        if style is not None:
            getattr(self.canvas.interface, function)(*data, target=self.target, **style)


def _figure(backend: str, rows: Sequence[float], given: Mapping[str, Any]) -> dict[str, Any]:
    """The figure's keywords, with the user's on top."""
    size = (WIDTH, sum(rows))
    if backend == "matplotlib":
        return {"figsize": size, "layout": "constrained", "height_ratios": rows, **given}
    if "figsize" in given:
        return dict(given)
    dots = tuple(round(_DOTS_PER_INCH * side) for side in size)
    return {"figsize": dots, "figsize_units": "dots", **given}


def _interface(backend: str) -> Any:
    if backend not in _BACKENDS:
        raise LupiError(f"Unknown plotting backend {backend!r}. Choose from {list(_BACKENDS)}.")
    try:
        return import_module(f"arviz_plots.backend.{backend}")
    except ImportError as error:
        raise LupiError(f"That backend needs a library: pip install {backend}") from error
