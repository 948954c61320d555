"""Plots of potential, transfer and the sampler's health."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from arviz_plots import PlotCollection

from pymc_lupi.errors import LupiError
from pymc_lupi.reporting.formats import interval
from pymc_lupi.reporting.plots.canvas import (
    BASELINE,
    DEPLOYED,
    LOOKS,
    ORACLE,
    Canvas,
    ForestRow,
    Look,
    Panel,
    Visuals,
    draw_intervals,
    draw_waterfall,
    height_for,
    record_of,
    shortened,
)
from pymc_lupi.results.comparison import ComparisonRecord
from pymc_lupi.results.evidence import FitRecord, RankingRecord, SamplerHealth, Schedule
from pymc_lupi.results.record import Estimate

_LOG_Z = "log evidence (nats)"


def plot_evidence(
    result: Any, *, backend: str | None = None, visuals: Visuals = None, **pc_kwargs: Any
) -> PlotCollection:
    """Plot log evidences with two errors either way, and ΔZ split into fit and complexity.

    ``result`` is a Comparison, a Ranking or a Fit. For a Fit, log Z itself is split.
    """
    record: Any = record_of(result, ComparisonRecord, RankingRecord, FitRecord)
    if isinstance(record, RankingRecord):
        rows = [ForestRow.of(shortened(m.name), m.fit.log_z, DEPLOYED) for m in record.models]
        canvas = Canvas([height_for(rows)], backend, visuals, pc_kwargs)
        draw_intervals(canvas.panels[0], rows)
        canvas.panels[0].label(xlabel=_LOG_Z)
    elif isinstance(record, FitRecord):
        canvas = Canvas([2.3], backend, visuals, pc_kwargs)
        steps = _fit_and_complexity(record.mean_log_likelihood, record.kl)
        draw_waterfall(canvas.panels[0], steps, ForestRow.of("log Z", record.log_z, DEPLOYED))
        canvas.panels[0].label(xlabel="nats")
    else:
        canvas = Canvas([1.7, 2.3], backend, visuals, pc_kwargs)
        _draw_potential(canvas, record)
    return canvas.collection


def _draw_potential(canvas: Canvas, record: ComparisonRecord) -> None:
    evidences, split = canvas.panels
    baseline = ForestRow.of("Baseline", record.never.log_z, BASELINE)
    draw_intervals(evidences, [baseline, ForestRow.of("Oracle", record.always.log_z, ORACLE)])
    evidences.label(xlabel=_LOG_Z)
    if record.delta_r and record.lam:
        fit = record.delta_r.scaled(record.lam)
    else:
        fit = record.always.mean_log_likelihood.minus(record.never.mean_log_likelihood)
    total = ForestRow.of("Potential, ΔZ", record.delta_z, DEPLOYED, signed=True)
    draw_waterfall(split, _fit_and_complexity(fit, record.delta_kl), total)
    split.label(xlabel="oracle minus baseline (nats)")


def _fit_and_complexity(fit: Estimate, complexity: Estimate) -> list[ForestRow]:
    return [
        ForestRow.of("Fit", fit, BASELINE, signed=True),
        ForestRow.of("Complexity", complexity.scaled(-1), BASELINE, signed=True),
    ]


def plot_transfer(
    result: Any, *, backend: str | None = None, visuals: Visuals = None, **pc_kwargs: Any
) -> PlotCollection:
    """Plot a Comparison's waterfall from ΔZ, through κ_T and λD_T, to the deployment margin.

    Where κ_T has only a bracket, the bars use its lower end and the lines show the bracket.
    """
    record = record_of(result, ComparisonRecord)
    kappa = record.kappa_t
    if record.d_t is None or kappa is None or record.lam is None:
        raise LupiError(f"This comparison has no transfer to plot. {record.absent.get('d_t', '')}")
    potential = ForestRow.of("Potential, ΔZ", record.delta_z, BASELINE, signed=True)
    gap = ForestRow.of("Gap, −λD_T", record.d_t.scaled(-record.lam), BASELINE, signed=True)
    if kappa.value is not None and record.margin:
        shed = Estimate(kappa.value, kappa.mcse or 0)
        mark = " (approximate)" if kappa.approximate else ""
        contraction = ForestRow.of(f"Contraction, κ_T{mark}", shed, BASELINE, signed=True)
        margin = ForestRow.of(f"Margin{mark}", record.margin, DEPLOYED, signed=True)
    else:
        ends = (kappa.lower, kappa.upper)
        contraction = ForestRow("Contraction, κ_T", ends[0], *ends, BASELINE, interval(*ends))
        lower, upper = (potential.value + end + gap.value for end in ends)
        margin = ForestRow("Margin", lower, lower, upper, DEPLOYED, interval(lower, upper))
    canvas = Canvas([2.8], backend, visuals, pc_kwargs)
    draw_waterfall(canvas.panels[0], [potential, contraction, gap], margin)
    canvas.panels[0].label(xlabel="nats")
    return canvas.collection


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
