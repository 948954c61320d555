"""Plots of potential and transfer."""

from typing import Any

from arviz_plots import PlotCollection

from pymc_lupi.errors import LupiError
from pymc_lupi.formats import interval
from pymc_lupi.plots.canvas import BASELINE, DEPLOYED, ORACLE, Canvas, Visuals, record_of, shortened
from pymc_lupi.plots.rows import ForestRow, draw_intervals, draw_waterfall, height_for
from pymc_lupi.records.comparison import ComparisonRecord
from pymc_lupi.records.estimate import Estimate
from pymc_lupi.records.fit import FitRecord
from pymc_lupi.records.ranking import RankingRecord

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
