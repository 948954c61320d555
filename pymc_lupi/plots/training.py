"""Plots of a training's stack."""

from typing import Any

from arviz_plots import PlotCollection

from pymc_lupi.errors import LupiError
from pymc_lupi.formats import percent
from pymc_lupi.plots.canvas import BASELINE, DEPLOYED, Canvas, Visuals, record_of, shortened
from pymc_lupi.plots.rows import ForestRow, height_for, name_rows
from pymc_lupi.records.training import TrainingRecord


def plot_members(
    result: Any, *, backend: str | None = None, visuals: Visuals = None, **pc_kwargs: Any
) -> PlotCollection:
    """Plot the weight of each member of a Training's stack. Those that use no PI are grey."""
    members = sorted(record_of(result, TrainingRecord).members, key=lambda member: -member.weight)
    rows = [
        ForestRow(
            shortened(m.name), m.weight, 0, m.weight, DEPLOYED if m.uses_privileged else BASELINE
        )
        for m in members
    ]
    canvas = Canvas([height_for(rows)], backend, visuals, pc_kwargs)
    [panel] = canvas.panels
    name_rows(panel, rows, [0, 1.2 * rows[0].value])
    for place, row in enumerate(rows):
        panel.bar(0, row.value, -place, row.look.color)
        panel.text(row.value, -place, f" {percent(row.value)}")
    panel.label(xlabel="weight in the stack")
    return canvas.collection


def plot_learning_curve(
    result: Any, *, backend: str | None = None, visuals: Visuals = None, **pc_kwargs: Any
) -> PlotCollection:
    """Plot a Training's score on unseen rows against its labelled rows, with and without the PI."""
    record = record_of(result, TrainingRecord)
    if (curve := record.learning_curve) is None:
        raise LupiError(f"This training has no learning curve. {record.absent.get('worth', '')}")
    canvas = Canvas([3.4], backend, visuals, pc_kwargs)
    [panel] = canvas.panels
    for scores, look in ((curve.baseline, BASELINE), (curve.recommended, DEPLOYED)):
        panel.line(list(curve.rows), list(scores), look)
        panel.points(list(curve.rows), list(scores), look)
    panel.ticks("x", {rows: f"{rows:,.0f}" for rows in curve.rows})
    panel.label(xlabel="labelled rows", ylabel="log score per unseen row")
    canvas.legend({"Baseline": BASELINE, record.rival.title(): DEPLOYED})
    return canvas.collection
