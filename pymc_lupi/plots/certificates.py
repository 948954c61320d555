"""Plots of the certificates."""

from typing import Any

import numpy as np
from arviz_plots import PlotCollection

from pymc_lupi.errors import LupiError
from pymc_lupi.formats import rounded_down, rounded_up
from pymc_lupi.plots.canvas import (
    BASELINE,
    DEPLOYED,
    ORACLE,
    Canvas,
    Look,
    Visuals,
    record_of,
)
from pymc_lupi.plots.rows import ForestRow, height_for, name_rows
from pymc_lupi.records.certificates import Certificates
from pymc_lupi.records.comparison import ComparisonRecord


def plot_certificates(
    result: Any, *, backend: str | None = None, visuals: Visuals = None, **pc_kwargs: Any
) -> PlotCollection:
    """Plot a Comparison's certificates as intervals on one risk axis.

    Markers are the training risks. If the risks are separated, the Gibbs envelope is shaded.
    """
    bounds = _certificates(result)
    models = (
        ("Baseline", "never", bounds.never_lower, bounds.never_upper, BASELINE),
        ("Deployed", "lupi", 0.0, bounds.lupi_upper, DEPLOYED),
        ("Oracle", "always", 0.0, bounds.always_upper, ORACLE),
    )
    rows = [
        ForestRow(name, bounds.risks.get(key, np.nan), lower, upper, look, _claim(lower, upper))
        for name, key, lower, upper, look in models
        if upper is not None
    ]
    canvas = Canvas([height_for(rows) + 0.2], backend, visuals, pc_kwargs)
    [panel] = canvas.panels
    name_rows(panel, rows, [0, *(row.upper for row in rows)])
    for place, row in enumerate(rows):
        panel.bar(row.lower, row.upper, -place, row.look.color, half=0.2)
        panel.points([row.value], [-place], Look("B1", row.look.marker), size=26)
    if bounds.envelope is not None:
        ends = [bounds.always_upper, bounds.never_lower]
        panel.band(ends, [0.5 - len(rows)] * 2, [0.5] * 2, "C2")
        panel.label(title=f"Gibbs envelope (shaded) ≥ {rounded_down(bounds.envelope)}")
    panel.label(xlabel="true risk (lower is better)")
    return canvas.collection


def _claim(lower: float, upper: float) -> str:
    if lower > 0:
        return f"{rounded_down(lower)} to {rounded_up(upper)}"
    return f"at most {rounded_up(upper)}" if upper < 1 else "vacuous"


def plot_bounds(
    result: Any, *, backend: str | None = None, visuals: Visuals = None, **pc_kwargs: Any
) -> PlotCollection:
    """Plot each of a Comparison's bounds against λ, with a marker on the one that is reported."""
    bounds = _certificates(result)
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
        panel.line(octaves, getattr(bounds.curves, name), look)
        panel.points([np.log2(bounds.best_lambdas[name])], [getattr(bounds, name)], look)
    marks = np.arange(np.ceil(octaves.min()), octaves.max() + 1e-9)
    panel.ticks("x", {mark: f"{2**mark:,.7g}" for mark in marks[:: max(1, round(len(marks) / 4))]})
    panel.limits("y", -0.03, 1.03)
    panel.label(xlabel="λ (log scale)", ylabel="bound on the true risk")
    canvas.legend(dict(series.values()))
    return canvas.collection


def _certificates(result: Any) -> Certificates:
    record = record_of(result, ComparisonRecord)
    if record.certificates is None:
        reason = record.absent.get("certificates", "")
        raise LupiError(f"This comparison has no certificates to plot. {reason}")
    return record.certificates
