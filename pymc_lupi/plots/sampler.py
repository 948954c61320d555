"""The sampler's health."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from arviz_plots import PlotCollection

from pymc_lupi.errors import LupiError
from pymc_lupi.plots.canvas import (
    BASELINE,
    DEPLOYED,
    LOOKS,
    ORACLE,
    Canvas,
    Look,
    Panel,
    Visuals,
    record_of,
    shortened,
)
from pymc_lupi.records.comparison import ComparisonRecord
from pymc_lupi.records.fit import FitRecord, SamplerHealth, Schedule
from pymc_lupi.records.ranking import RankingRecord


def plot_sampler(
    result: Any, *, backend: str | None = None, visuals: Visuals = None, **pc_kwargs: Any
) -> PlotCollection:
    """Plot temperatures, effective sample size and acceptance by step, and the weights' tail.

    ``result`` is a Fit, a Comparison, or a Ranking, whose best four models are shown. Lines are
    the explorations from the prior; markers are the final tempered run, if one was needed. With
    neither, as on the latent route, only the weights are shown.
    """
    record = record_of(result, FitRecord, ComparisonRecord, RankingRecord)
    fits = [entry for entry in _fits(record) if entry[1].method != "exact"]
    if not fits:
        raise LupiError("The evidence was computed exactly, so there is no sampler to plot.")
    tempered = any(health.explorations or health.bridge for _, health, _ in fits)
    count, columns = (4, 2) if tempered else (1, 1)
    canvas = Canvas([2.1] * count, backend, visuals, pc_kwargs, columns=columns)
    tail = canvas.panels[-1]
    for _, health, look in fits:
        for schedule in health.explorations:
            for panel, series in zip(canvas.panels, _series(schedule), strict=False):
                panel.line(*series, look, width=1.4)
        for panel, series in zip(canvas.panels, _series(health.bridge), strict=False):
            panel.points(*series, look, size=10)
        weights = np.multiply(health.largest_weights, health.particles)
        tail.line(np.arange(1, len(weights) + 1), weights, look)
    if tempered:
        canvas.panels[0].label(title="Temperature", xlabel="step", ylabel="log₁₀")
        _share_axes(canvas.panels[1], "Effective size")
        _share_axes(canvas.panels[2], "Acceptance")
    tail.reference(1, "hline")
    tail.label(title="Largest weights", xlabel="rank", ylabel="× the average")
    if len(fits) > 1:
        canvas.legend({name: look for name, _, look in fits})
    return canvas.collection


def _fits(record: Any) -> list[tuple[str, SamplerHealth, Look]]:
    if isinstance(record, FitRecord):
        return [("", record.health, DEPLOYED)]
    if isinstance(record, ComparisonRecord):
        return [
            ("Baseline", record.never.health, BASELINE),
            ("Oracle", record.always.health, ORACLE),
        ]
    return [
        (f"{place}. {shortened(model.name, width=14, lines=1)}", model.fit.health, look)
        for place, (model, look) in enumerate(zip(record.models, LOOKS, strict=False), 1)
    ]


def _series(schedule: Schedule | None) -> list[tuple[np.ndarray, Sequence[float]]]:
    if schedule is None:
        return []
    logs = [np.log10(beta) if beta > 0 else np.nan for beta in schedule.temperatures]
    return [(np.arange(1, len(y) + 1), y) for y in (logs, schedule.ess, schedule.acceptance)]


def _share_axes(panel: Panel, title: str) -> None:
    panel.limits("y", 0, 1.05)
    panel.ticks("y", {0: "0", 0.5: "50%", 1: "100%"})
    panel.label(title=title, xlabel="step")
