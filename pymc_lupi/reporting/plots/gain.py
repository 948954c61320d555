"""Plots of gains on unseen rows, and of a training's stack."""

from typing import Any

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from pymc_lupi.errors import LupiError
from pymc_lupi.reporting.formats import gain_cells, gain_unit, number, percent
from pymc_lupi.reporting.plots.canvas import (
    BASELINE,
    DEPLOYED,
    LOOKS,
    ORACLE,
    PLACEBO,
    Canvas,
    ForestRow,
    Look,
    Visuals,
    draw_intervals,
    height_for,
    name_rows,
    record_of,
    shortened,
)
from pymc_lupi.results.comparison import ComparisonRecord
from pymc_lupi.results.screening import Measure, ScreeningRecord
from pymc_lupi.results.training import TrainingRecord

_MOST_CANDIDATES = 25
_STUDY_COLUMNS = ("setting", "delta_z", "gain")


def plot_gain(
    result: Any, *, backend: str | None = None, visuals: Visuals = None, **pc_kwargs: Any
) -> PlotCollection:
    """Plot a Comparison's or a Training's gain and its 95% interval, beside any placebo's."""
    record: Any = record_of(result, ComparisonRecord, TrainingRecord)
    trained = isinstance(record, TrainingRecord)
    if record.gain is None:
        raise LupiError(f"This result has no gain to plot. {record.absent.get('gain', '')}")
    rivals = (
        (record.rival.title(), record.gain, DEPLOYED),
        ("Placebo", record.placebo, PLACEBO),
        ("Oracle", None if trained else record.oracle_gain, ORACLE),
    )
    rows = [
        ForestRow(name, gain.value, gain.lower, gain.upper, look, gain_cells(gain)[0])
        for name, gain, look in rivals
        if gain
    ]
    unit = shortened(gain_unit(record.gain), width=44, lines=1)
    canvas = Canvas([height_for(rows) + 0.2], backend, visuals, pc_kwargs)
    draw_intervals(canvas.panels[0], rows, reference=0)
    canvas.panels[0].label(xlabel=f"gain over the baseline, in\n{unit}")
    return canvas.collection


def plot_screening(
    result: Any, *, backend: str | None = None, visuals: Visuals = None, **pc_kwargs: Any
) -> PlotCollection:
    """Plot a Screening's two rankings, each cut to its best 25 columns.

    A column that is flagged as a leak or an identifier is grey and starred.
    """
    record = record_of(result, ScreeningRecord)
    rankings = {
        "Training only": _candidates(record, "gain", DEPLOYED),
        "Always measured": _candidates(record, "oracle_gain", ORACLE),
    }
    rankings = {title: rows for title, rows in rankings.items() if rows}
    if not rankings:
        raise LupiError("This screening scored no column, so there is nothing to plot.")
    canvas = Canvas([height_for(rows) for rows in rankings.values()], backend, visuals, pc_kwargs)
    for panel, (title, rows) in zip(canvas.panels, rankings.items(), strict=True):
        draw_intervals(panel, rows, reference=0)
        panel.label(title=title, xlabel="gain (log score per row)")
    return canvas.collection


def _candidates(record: ScreeningRecord, measure: Measure, look: Look) -> list[ForestRow]:
    rows = []
    for candidate, trial in record.ranked_trials(measure)[:_MOST_CANDIDATES]:
        gain, flagged = getattr(trial, measure), bool(candidate.flags)
        name = shortened(candidate.name) + " *" * flagged
        rows.append(
            ForestRow(name, gain.value, gain.lower, gain.upper, BASELINE if flagged else look)
        )
    return rows


def plot_study(
    results: Any, *, backend: str | None = None, visuals: Visuals = None, **pc_kwargs: Any
) -> PlotCollection:
    """Plot ΔZ against the gain over the data sets of a study, with each setting's mean.

    ``results`` is a DataFrame, or a dict of columns, with ``setting``, ``delta_z`` and ``gain``:
    one row per data set, as in the ``results.csv`` that the studies write.
    """
    frame = _study_frame(results)
    canvas = Canvas([4.0], backend, visuals, pc_kwargs)
    [panel] = canvas.panels
    panel.reference(0, "hline")
    for index, (setting, runs) in enumerate(frame.groupby("setting", sort=False)):
        look = Look(f"C{index}", LOOKS[index % len(LOOKS)].marker)
        mean = (runs["delta_z"].mean(), runs["gain"].mean())
        panel.points(runs["delta_z"].to_numpy(), runs["gain"].to_numpy(), look, size=16, alpha=0.4)
        panel.points([mean[0]], [mean[1]], look, size=110)
        panel.text(*mean, "   " + shortened(str(setting), lines=1))
    means = frame.groupby("setting")[["delta_z", "gain"]].mean()
    title = f"r = {_correlation(frame)} over data sets, {_correlation(means)} over settings"
    panel.label(title=title, xlabel="potential, ΔZ (nats)", ylabel="gain")
    return canvas.collection


def _study_frame(results: Any) -> pd.DataFrame:
    try:
        frame = pd.DataFrame(results)[list(_STUDY_COLUMNS)]
        return frame.astype({"delta_z": float, "gain": float})
    except (KeyError, TypeError, ValueError) as error:
        raise LupiError(
            "A study needs a table with the column setting, and the numbers delta_z and gain."
        ) from error


def _correlation(frame: pd.DataFrame) -> str:
    pairs = frame[["delta_z", "gain"]].dropna().to_numpy()
    defined = len(pairs) > 2 and np.ptp(pairs, axis=0).all()
    return number(np.corrcoef(pairs.T)[0, 1] if defined else None, decimals=2)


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
