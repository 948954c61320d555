"""Plots of the certificates."""

from typing import Any

import numpy as np
from arviz_plots import PlotCollection

from pymc_lupi.errors import LupiError
from pymc_lupi.reporting.formats import rounded_down, rounded_up
from pymc_lupi.reporting.plots.canvas import (
    BASELINE,
    DEPLOYED,
    ORACLE,
    Canvas,
    ForestRow,
    Look,
    Visuals,
    height_for,
    name_rows,
    record_of,
)
from pymc_lupi.results.certificates import Certificates
from pymc_lupi.results.comparison import ComparisonRecord
from pymc_lupi.results.training import TrainingRecord


def plot_certificates(
    result: Any, *, backend: str | None = None, visuals: Visuals = None, **pc_kwargs: Any
) -> PlotCollection:
    """Plot a Comparison's or a Training's certificates as intervals on one risk axis.

    Markers are the risks on the scored rows, and a dashed line is the trivial predictor's. If the
    risks are separated, the Gibbs envelope is shaded.
    """
    bounds = _certificates(result)
    scale, looks, rows = bounds.scale, {"never": BASELINE, "lupi": DEPLOYED, "always": ORACLE}, []
    for name, (key, upper) in bounds.uppers.items():
        lower = (key == "never" and bounds.never_lower) or 0.0
        risk, claim = scale * bounds.risks.get(key, np.nan), _claim(lower, upper, scale)
        rows.append(ForestRow(name, risk, scale * lower, scale * upper, looks[key], claim))
    canvas = Canvas([height_for(rows) + 0.2], backend, visuals, pc_kwargs)
    [panel] = canvas.panels
    trivial = [] if bounds.trivial is None else [scale * bounds.trivial]
    name_rows(panel, rows, [0, *trivial, *(row.upper for row in rows)])
    for place, row in enumerate(rows):
        panel.bar(row.lower, row.upper, -place, row.look.color, half=0.2)
        panel.points([row.value], [-place], Look("B1", row.look.marker), size=26)
    for risk in trivial:
        panel.line([risk, risk], [0.5 - len(rows), 0.5], Look("B1", BASELINE.marker, "C1"))
    if bounds.envelope is not None:
        ends = [rows[-1].upper, rows[0].lower]
        panel.band(ends, [0.5 - len(rows)] * 2, [0.5] * 2, "C2")
        panel.label(title=f"Gibbs envelope (shaded) ≥ {rounded_down(bounds.envelope, scale)}")
    panel.label(xlabel="true risk (lower is better)")
    return canvas.collection


def _claim(lower: float, upper: float, scale: float) -> str:
    if lower > 0:
        return f"{rounded_down(lower, scale)} to {rounded_up(upper, scale)}"
    return f"at most {rounded_up(upper, scale)}" if upper < 1 else "vacuous"


def plot_bounds(
    result: Any, *, backend: str | None = None, visuals: Visuals = None, **pc_kwargs: Any
) -> PlotCollection:
    """Plot each of a Comparison's bounds against λ, with a marker on the one that is reported."""
    bounds = _certificates(result)
    if bounds.curves is None or bounds.best_lambdas is None:
        raise LupiError("A progressive certificate has no λ to plot. Use plot_certificates.")
    series = {
        "never_upper": ("Baseline, at most", BASELINE),
        "never_lower": ("Baseline, at least", Look(BASELINE.color, BASELINE.marker, "C3")),
        "lupi_upper": ("Deployed, at most", DEPLOYED),
        "always_upper": ("Oracle, at most", ORACLE),
    }
    series = {name: entry for name, entry in series.items() if getattr(bounds.curves, name)}
    canvas = Canvas([3.2], backend, visuals, pc_kwargs)
    [panel] = canvas.panels
    # Not every back end has logarithmic axes, so the logarithms are drawn and then labelled.
    octaves = np.log2(bounds.curves.lambdas)
    for name, (_, look) in series.items():
        panel.line(octaves, bounds.scale * np.array(getattr(bounds.curves, name)), look)
        reported = bounds.scale * getattr(bounds, name)
        panel.points([np.log2(bounds.best_lambdas[name])], [reported], look)
    marks = np.arange(np.ceil(octaves.min()), octaves.max() + 1e-9)
    panel.ticks("x", {mark: f"{2**mark:,.7g}" for mark in marks[:: max(1, round(len(marks) / 4))]})
    panel.limits("y", -0.03 * bounds.scale, 1.03 * bounds.scale)
    panel.label(xlabel="λ (log scale)", ylabel="bound on the true risk")
    canvas.legend(dict(series.values()))
    return canvas.collection


def _certificates(result: Any) -> Certificates:
    record: Any = record_of(result, ComparisonRecord, TrainingRecord)
    if record.certificates is None:
        reason = record.absent.get("certificates", "")
        raise LupiError(f"This result has no certificates to plot. {reason}")
    return record.certificates
