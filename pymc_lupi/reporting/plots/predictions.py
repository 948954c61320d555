"""Plots of what a predictor does: its effects, and its calibration."""

from typing import Any

from arviz_plots import PlotCollection

from pymc_lupi.errors import LupiError
from pymc_lupi.reporting.plots.canvas import (
    BASELINE,
    DEPLOYED,
    Canvas,
    Look,
    Visuals,
    record_of,
    shortened,
)
from pymc_lupi.results.assessment import NOT_SAVED, Effect
from pymc_lupi.results.comparison import ComparisonRecord
from pymc_lupi.results.training import TrainingRecord


def effects_by_model(record: ComparisonRecord | TrainingRecord) -> dict[str, dict[str, Effect]]:
    """Each effect under its label, the strongest first, for the baseline and the model to ship."""
    names = [record.rival, "baseline"]
    models = {n.title(): record.effects[n].found for n in names if n in record.effects}
    classes = record.classes or (record.table and record.table.target.levels)
    found: dict[str, dict[str, Effect]] = {}
    for model, effects in models.items():
        for each in sorted(effects, key=lambda each: -abs(each.effect * each.spread)):
            label = each.feature
            if each.outcome is not None:
                label += f" on {classes[each.outcome] if classes else f'class {each.outcome}'}"
            found.setdefault(label, {})[model] = each
    return found


def plot_effects(
    result: Any,
    *,
    limit: int = 8,
    backend: str | None = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot a Comparison's or a Training's strongest ``effects()``, each on an axis of its own."""
    record: Any = record_of(result, ComparisonRecord, TrainingRecord)
    if limit < 1:
        raise LupiError(f"limit must be at least 1, but is {limit}.")
    if not (chosen := list(effects_by_model(record).items())[:limit]):
        reason = record.effects.get("baseline", NOT_SAVED).reason or "The models read no feature."
        raise LupiError(f"This result has no effects to plot. {reason}")
    columns = min(len(chosen), 2)
    canvas = Canvas(
        [1.15 + 0.4 / len(chosen)] * len(chosen), backend, visuals, pc_kwargs, columns=columns
    )
    for panel, (label, models) in zip(canvas.panels, chosen, strict=True):
        panel.reference(0)
        for place, (model, each) in enumerate(models.items()):
            panel.line([each.lower, each.upper], [-place] * 2, _look(model))
            panel.points([each.effect], [-place], _look(model))
        panel.limits("y", 0.4 - len(models), 0.6)
        panel.label(title=shortened(label))
        canvas.interface.remove_axis(panel.target, "y")
    canvas.legend({model: _look(model) for _, models in chosen for model in models})
    return canvas.collection


def plot_calibration(
    result: Any, *, backend: str | None = None, visuals: Visuals = None, **pc_kwargs: Any
) -> PlotCollection:
    """Plot how often a class happened against its predicted probability, on unseen rows.

    With more than two classes, it is each row's likeliest class.
    """
    record: Any = record_of(result, ComparisonRecord, TrainingRecord)
    if (found := record.performance) is None or not found.baseline.calibration:
        raise LupiError("This result has no classes that were predicted on unseen rows.")
    name = record.rival.title()
    models = {n: m.calibration for n, m in ((name, found.model), ("Baseline", found.baseline)) if m}
    canvas = Canvas([4.2], backend, visuals, pc_kwargs)
    [panel] = canvas.panels
    top = 100 * max(max(x.predicted, x.observed) for bins in models.values() for x in bins)
    panel.line([0, top], [0, top], Look("B3"), width=1)
    for model, bins in reversed(models.items()):
        points = [100 * x.predicted for x in bins], [100 * x.observed for x in bins]
        panel.line(*points, _look(model))
        panel.points(*points, _look(model))
    panel.label(xlabel="predicted probability (%)", ylabel="how often it happened (%)")
    canvas.legend({model: _look(model) for model in models})
    return canvas.collection


def _look(model: str) -> Look:
    return BASELINE if model == "Baseline" else DEPLOYED
