"""Plots of what unseen rows show: gains, learning curves, a stack, effects and calibration."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from pymc_lupi.errors import LupiError
from pymc_lupi.reporting.formats import gain_cells, gain_unit, number, percent
from pymc_lupi.reporting.overview import effects_by_model, measures_by_model
from pymc_lupi.reporting.plots.canvas import (
    BASELINE,
    DEPLOYED,
    LOOKS,
    ORACLE,
    Canvas,
    ForestRow,
    Look,
    Visuals,
    check_limit,
    height_for,
    look_of,
    plot_of,
    record_of,
    shortened,
)
from pymc_lupi.reporting.verdict import Assessed, rivals
from pymc_lupi.results.assessment import NOT_SAVED
from pymc_lupi.results.comparison import ComparisonRecord
from pymc_lupi.results.screening import Measure, ScreeningRecord
from pymc_lupi.results.training import TrainingRecord

_MOST_CANDIDATES = 25


@plot_of(ComparisonRecord, TrainingRecord)
def plot_gain(canvas: Canvas, record: Assessed) -> None:
    """Plot a Comparison's or a Training's gain and its 95% interval, beside any placebo's."""
    if record.gain is None:
        raise LupiError(f"This result has no gain to plot. {record.absent.get('gain', '')}")
    rows = [
        ForestRow(name, gain.value, gain.lower, gain.upper, look_of(name), gain_cells(gain)[0])
        for name, gain in rivals(record).items()
    ]
    unit = shortened(gain_unit(record.gain), width=44, lines=1)
    panel = canvas.panel(height_for(rows) + 0.2)
    panel.forest(rows, f"gain over the baseline, in\n{unit}", from_zero=True)


@plot_of(ScreeningRecord)
def plot_screening(canvas: Canvas, record: ScreeningRecord) -> None:
    """Plot a Screening's two rankings, each cut to its best 25 columns.

    A column that is flagged as a leak or an identifier is grey and starred.
    """
    rankings = {
        "Training only": _candidates(record, "gain", DEPLOYED),
        "Always measured": _candidates(record, "oracle_gain", ORACLE),
    }
    rankings = {title: rows for title, rows in rankings.items() if rows}
    if not rankings:
        raise LupiError("This screening scored no column, so there is nothing to plot.")
    panels = canvas.panels([height_for(rows) for rows in rankings.values()])
    for panel, (title, rows) in zip(panels, rankings.items(), strict=True):
        panel.forest(rows, "gain (log score per row)", from_zero=True)
        panel.label(title=title)


def _candidates(record: ScreeningRecord, measure: Measure, look: Look) -> list[ForestRow]:
    rows = []
    for candidate, trial in record.ranked_trials(measure)[:_MOST_CANDIDATES]:
        gain = getattr(trial, measure)
        row = ForestRow(shortened(candidate.name), gain.value, gain.lower, gain.upper, look)
        rows.append(replace(row, name=f"{row.name} *", look=BASELINE) if candidate.flags else row)
    return rows


def plot_study(
    results: Any, *, backend: str | None = None, visuals: Visuals = None, **pc_kwargs: Any
) -> PlotCollection:
    """Plot ΔZ against the gain over the data sets of a study, with each setting's mean.

    ``results`` is a DataFrame, or a dict of columns, with ``setting``, ``delta_z`` and ``gain``:
    one row per data set, as in the ``results.csv`` that the studies write.
    """
    frame = _study_frame(results)
    canvas = Canvas(backend, visuals, pc_kwargs)
    panel = canvas.panel(4.0)
    panel.reference(0, "hline")
    settings = frame.groupby("setting", sort=False)
    means = settings.mean()
    for index, (setting, runs) in enumerate(settings):
        look = Look(f"C{index}", LOOKS[index % len(LOOKS)].marker)
        x, y = means.iloc[index]
        panel.points(runs["delta_z"].to_numpy(), runs["gain"].to_numpy(), look, size=16, alpha=0.4)
        panel.points([x], [y], look, size=110)
        panel.text(x, y, "   " + shortened(str(setting), lines=1))
    title = f"r = {_correlation(frame)} over data sets, {_correlation(means)} over settings"
    panel.label(title=title, xlabel="potential, ΔZ (nats)", ylabel="gain")
    return canvas.collection


def _study_frame(results: Any) -> pd.DataFrame:
    try:
        frame = pd.DataFrame(results)[["setting", "delta_z", "gain"]]
        return frame.astype({"delta_z": float, "gain": float})
    except (KeyError, TypeError, ValueError) as error:
        raise LupiError(
            "A study needs a table with the column setting, and the numbers delta_z and gain."
        ) from error


def _correlation(frame: pd.DataFrame) -> str:
    pairs = frame[["delta_z", "gain"]].dropna().to_numpy()
    defined = len(pairs) > 2 and np.ptp(pairs, axis=0).all()
    return number(np.corrcoef(pairs.T)[0, 1] if defined else None, decimals=2)


@plot_of(TrainingRecord)
def plot_members(canvas: Canvas, record: TrainingRecord) -> None:
    """Plot the weight of each member of a Training's stack. Those that use no PI are grey."""
    rows = []
    for member in sorted(record.members, key=lambda member: -member.weight):
        look = DEPLOYED if member.uses_privileged else BASELINE
        rows.append(ForestRow(shortened(member.name), member.weight, 0, member.weight, look))
    panel = canvas.panel(height_for(rows))
    panel.name_rows(rows, [0, 1.2 * rows[0].value], "weight in the stack")
    for place, row in enumerate(rows):
        panel.bar(0, row.value, -place, row.look.color)
        panel.text(row.value, -place, f" {percent(row.value)}")


@plot_of(TrainingRecord)
def plot_learning_curve(canvas: Canvas, record: TrainingRecord) -> None:
    """Plot a Training's score on unseen rows against its labelled rows, with and without the PI."""
    curve = record.learning_curve
    if curve is None:
        raise LupiError(f"This training has no learning curve. {record.absent.get('worth', '')}")
    panel = canvas.panel(3.4)
    for scores, look in ((curve.baseline, BASELINE), (curve.recommended, DEPLOYED)):
        panel.line(list(curve.rows), list(scores), look)
        panel.points(list(curve.rows), list(scores), look)
    panel.ticks("x", {rows: f"{rows:,.0f}" for rows in curve.rows})
    panel.label(xlabel="labelled rows", ylabel="log score per unseen row")
    canvas.legend({"Baseline": BASELINE, record.rival.title(): DEPLOYED})


def plot_effects(
    result: Any,
    *,
    limit: int = 8,
    backend: str | None = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot a Comparison's or a Training's strongest ``effects()``, each on an axis of its own."""
    record = record_of(result, ComparisonRecord, TrainingRecord)
    check_limit(limit)
    chosen = list(effects_by_model(record).items())[:limit]
    if not chosen:
        reason = record.effects.get("baseline", NOT_SAVED).reason or "The models read no feature."
        raise LupiError(f"This result has no effects to plot. {reason}")
    canvas = Canvas(backend, visuals, pc_kwargs)
    heights = [1.15 + 0.4 / len(chosen)] * len(chosen)
    panels = canvas.panels(heights, columns=min(len(chosen), 2))
    for panel, (label, models) in zip(panels, chosen, strict=True):
        panel.reference(0)
        for place, (model, each) in enumerate(models.items()):
            panel.line([each.lower, each.upper], [-place] * 2, look_of(model))
            panel.points([each.effect], [-place], look_of(model))
        panel.limits("y", 0.4 - len(models), 0.6)
        panel.label(title=shortened(label))
        panel.hide_y_axis()
    canvas.legend({model: look_of(model) for _, models in chosen for model in models})
    return canvas.collection


@plot_of(ComparisonRecord, TrainingRecord)
def plot_calibration(canvas: Canvas, record: Assessed) -> None:
    """Plot how often a class happened against its predicted probability, on unseen rows.

    With more than two classes, it is each row's likeliest class.
    """
    found = record.performance
    if found is None or not found.baseline.calibration:
        raise LupiError("This result has no classes that were predicted on unseen rows.")
    models = {name: each.calibration for name, each in measures_by_model(record, found).items()}
    panel = canvas.panel(4.2)
    top = 100 * max(max(x.predicted, x.observed) for bins in models.values() for x in bins)
    panel.line([0, top], [0, top], Look("B3"), width=1)
    for model, bins in reversed(models.items()):
        points = [100 * x.predicted for x in bins], [100 * x.observed for x in bins]
        panel.line(*points, look_of(model))
        panel.points(*points, look_of(model))
    panel.label(xlabel="predicted probability (%)", ylabel="how often it happened (%)")
    canvas.legend({model: look_of(model) for model in models})
