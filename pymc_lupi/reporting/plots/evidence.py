"""Plots of the paper's analysis: evidences, transfer, the sampler, certificates and posteriors."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection
from scipy.stats import gaussian_kde

from pymc_lupi.errors import LupiError
from pymc_lupi.reporting.formats import interval, rounded_down, rounded_up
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
    check_limit,
    height_for,
    look_of,
    plot_of,
    record_of,
    shortened,
)
from pymc_lupi.results.assessment import AssessedRecord
from pymc_lupi.results.certificates import Certificates
from pymc_lupi.results.comparison import ComparisonRecord
from pymc_lupi.results.evidence import (
    FitRecord,
    RankingRecord,
    SamplerHealth,
    TemperingPath,
    trace_group,
)
from pymc_lupi.results.record import Estimate
from pymc_lupi.results.sharing import own_shape
from pymc_lupi.results.training import TrainingRecord

_LOG_Z = "log evidence (nats)"
_MOST_LEVELS = 30


@plot_of(ComparisonRecord, RankingRecord, FitRecord)
def plot_evidence(canvas: Canvas, record: Any) -> None:
    """Plot log evidences with two errors either way, and ΔZ split into fit and complexity.

    ``result`` is a Comparison, a Ranking or a Fit. For a Fit, log Z itself is split.
    """
    if isinstance(record, RankingRecord):
        rows = [ForestRow.of(shortened(m.name), m.fit.log_z, DEPLOYED) for m in record.models]
        canvas.panel(height_for(rows)).forest(rows, _LOG_Z)
    elif isinstance(record, FitRecord):
        steps = _fit_and_complexity(record.mean_log_likelihood, record.kl)
        canvas.panel(2.3).waterfall(steps, ForestRow.of("log Z", record.log_z, DEPLOYED))
    else:
        _draw_potential(canvas, record)


def _draw_potential(canvas: Canvas, record: ComparisonRecord) -> None:
    evidences, split = canvas.panels([1.7, 2.3])
    baseline = ForestRow.of("Baseline", record.never.log_z, BASELINE)
    oracle = ForestRow.of("Oracle", record.always.log_z, ORACLE)
    evidences.forest([baseline, oracle], _LOG_Z)
    if record.delta_r and record.lam:
        fit = record.delta_r.scaled(record.lam)
    else:
        fit = record.always.mean_log_likelihood.minus(record.never.mean_log_likelihood)
    total = ForestRow.of("Potential, ΔZ", record.delta_z, DEPLOYED, signed=True)
    steps = _fit_and_complexity(fit, record.delta_kl)
    split.waterfall(steps, total, "oracle minus baseline (nats)")


def _fit_and_complexity(fit: Estimate, complexity: Estimate) -> list[ForestRow]:
    return [
        ForestRow.of("Fit", fit, BASELINE, signed=True),
        ForestRow.of("Complexity", complexity.scaled(-1), BASELINE, signed=True),
    ]


@plot_of(ComparisonRecord)
def plot_transfer(canvas: Canvas, record: ComparisonRecord) -> None:
    """Plot a Comparison's waterfall from ΔZ, through κ_T and λD_T, to the deployment margin.

    Where κ_T has only a bracket, the bars use its lower end and the lines show the bracket.
    """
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
    canvas.panel(2.8).waterfall([potential, contraction, gap], margin)


@plot_of(FitRecord, ComparisonRecord, RankingRecord)
def plot_sampler(canvas: Canvas, record: Any) -> None:
    """Plot temperatures, effective sample size and acceptance by step, and the weights' tail.

    ``result`` is a Fit, a Comparison, or a Ranking, whose best four models are shown. Lines are
    the explorations from the prior; markers are the final tempered run, if one was needed. With
    neither, as on the latent route, only the weights are shown.
    """
    fits = [entry for entry in _fits(record) if entry[1].method != "exact"]
    if not fits:
        raise LupiError("The evidence was computed exactly, so there is no sampler to plot.")
    tempered = any(health.explorations or health.bridge for _, health, _ in fits)
    *stepwise, tail = canvas.panels([2.1] * 4, columns=2) if tempered else canvas.panels([2.1])
    for _, health, look in fits:
        for schedule in health.explorations:
            for panel, series in zip(stepwise, _series(schedule), strict=True):
                panel.line(*series, look, width=1.4)
        if health.bridge:
            for panel, series in zip(stepwise, _series(health.bridge), strict=True):
                panel.points(*series, look, size=10)
        weights = np.multiply(health.largest_weights, health.particles)
        tail.line(np.arange(1, len(weights) + 1), weights, look)
    if tempered:
        temperature, *shares = stepwise
        temperature.label(title="Temperature", xlabel="step", ylabel="log₁₀")
        for panel, title in zip(shares, ("Effective size", "Acceptance"), strict=True):
            panel.limits("y", 0, 1.05)
            panel.ticks("y", {0: "0", 0.5: "50%", 1: "100%"})
            panel.label(title=title, xlabel="step")
    tail.reference(1, "hline")
    tail.label(title="Largest weights", xlabel="rank", ylabel="× the average")
    if len(fits) > 1:
        canvas.legend({name: look for name, _, look in fits})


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


def _series(schedule: TemperingPath) -> list[tuple[np.ndarray, Sequence[float]]]:
    logs = [np.log10(beta) if beta > 0 else np.nan for beta in schedule.temperatures]
    return [(np.arange(1, len(y) + 1), y) for y in (logs, schedule.ess, schedule.acceptance)]


@plot_of(ComparisonRecord, TrainingRecord)
def plot_certificates(canvas: Canvas, record: AssessedRecord) -> None:
    """Plot a Comparison's or a Training's certificates as intervals on one risk axis.

    Markers are the risks on the scored rows, and a dashed line is the trivial predictor's. If the
    risks are separated, the Gibbs envelope is shaded.
    """
    bounds = _certificates(record)
    scale, rows = bounds.scale, []
    for name, (key, upper) in bounds.uppers.items():
        lower = (key == "never" and bounds.never_lower) or 0.0
        risk, claim = scale * bounds.risks.get(key, np.nan), _claim(lower, upper, scale)
        rows.append(ForestRow(name, risk, scale * lower, scale * upper, look_of(name), claim))
    panel = canvas.panel(height_for(rows) + 0.2)
    trivial = [] if bounds.trivial is None else [scale * bounds.trivial]
    ends = [0, *trivial, *(row.upper for row in rows)]
    panel.name_rows(rows, ends, "true risk (lower is better)")
    for place, row in enumerate(rows):
        panel.bar(row.lower, row.upper, -place, row.look.color, half=0.2)
        panel.points([row.value], [-place], Look("B1", row.look.marker), size=26)
    for risk in trivial:
        panel.line([risk, risk], [0.5 - len(rows), 0.5], Look("B1", BASELINE.marker, "C1"))
    if bounds.envelope is not None:
        ends = [rows[-1].upper, rows[0].lower]
        panel.band(ends, [0.5 - len(rows)] * 2, [0.5] * 2, "C2")
        panel.label(title=f"Gibbs envelope (shaded) ≥ {rounded_down(bounds.envelope, scale)}")


def _claim(lower: float, upper: float, scale: float) -> str:
    if lower > 0:
        return f"{rounded_down(lower, scale)} to {rounded_up(upper, scale)}"
    return f"at most {rounded_up(upper, scale)}" if upper < 1 else "vacuous"


@plot_of(ComparisonRecord, TrainingRecord)
def plot_bounds(canvas: Canvas, record: AssessedRecord) -> None:
    """Plot each of a Comparison's bounds against λ, with a marker on the one that is reported."""
    bounds = _certificates(record)
    if bounds.curves is None or bounds.best_lambdas is None:
        raise LupiError("A progressive certificate has no λ to plot. Use plot_certificates.")
    series = {
        "never_upper": ("Baseline, at most", BASELINE),
        "never_lower": ("Baseline, at least", Look(BASELINE.color, BASELINE.marker, "C3")),
        "lupi_upper": ("Deployed, at most", DEPLOYED),
        "always_upper": ("Oracle, at most", ORACLE),
    }
    series = {name: entry for name, entry in series.items() if getattr(bounds.curves, name)}
    panel = canvas.panel(3.2)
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


def _certificates(record: AssessedRecord) -> Certificates:
    if record.certificates is None:
        reason = record.absent.get("certificates", "")
        raise LupiError(f"This result has no certificates to plot. {reason}")
    return record.certificates


def plot_posteriors(
    result: Any,
    *,
    var_names: str | Sequence[str] | None = None,
    limit: int = 8,
    backend: str | None = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Overlay the posteriors of the baseline, the deployed model and the oracle, by scalar.

    Of the scalars in ``var_names``, it shows the ``limit`` that the PI moves most. The default
    is every variable that does not have a value per row. A model that averages over the PI has
    the oracle's parameters but does not predict as they suggest, so see :func:`plot_effects`.
    """
    record = record_of(result, ComparisonRecord)
    check_limit(limit)
    scalars = _by_scalar(record, [var_names] if isinstance(var_names, str) else var_names)
    chosen = sorted(scalars, key=lambda label: -_shift(scalars[label]))[:limit]
    canvas = Canvas(backend, visuals, pc_kwargs)
    for panel, label in zip(canvas.panels([1.6] * len(chosen), columns=2), chosen, strict=True):
        _draw_scalar(panel, scalars[label])
        panel.label(title=shortened(label))
        panel.hide_y_axis()
    shown = {model for label in chosen for model in scalars[label]}
    canvas.legend({model: look_of(model) for model in posterior_traces(record) if model in shown})
    return canvas.collection


def posterior_traces(record: ComparisonRecord) -> dict[str, xr.DataTree]:
    """Each model's trace, by the name that users see."""
    traces = {"Baseline": record.never.trace}
    # Averaged over the PI, the oracle's parameters are not the deployed model's effects.
    if record.lupi is not None and not record.marginalized:
        traces["Deployed"] = record.lupi
    return traces | {"Oracle": record.always.trace}


def _by_scalar(
    record: ComparisonRecord, var_names: Sequence[str] | None
) -> dict[str, dict[str, np.ndarray]]:
    """Each scalar's finite draws, in each of the models that have it."""
    traces = posterior_traces(record)
    known = {str(name) for trace in traces.values() for name in trace_group(trace)}
    shared = record.always.trace.attrs.get("shared")
    why = "A file saved with share=True has no variable with a value per row."
    unknown = set(var_names or ()) - known
    if unknown:
        choice = f"No posterior has {sorted(unknown)}. Choose from {sorted(known)}."
        raise LupiError(f"{choice} {why}" if shared else choice)
    scalars: dict[str, dict[str, np.ndarray]] = {}
    for model, trace in traces.items():
        for label, draws in scalar_draws(trace, rows=record.n, var_names=var_names).items():
            if np.isfinite(draws).any():
                scalars.setdefault(label, {})[model] = draws[np.isfinite(draws)]
    if not scalars:
        way_out = why if shared else "Name those to plot with var_names=."
        raise LupiError(f"Every variable has a value per row. {way_out}")
    return scalars


def _shift(draws: dict[str, np.ndarray]) -> float:
    """How far the PI moves a scalar's quartiles, against the baseline's own spread."""
    other = draws.get("Deployed", draws.get("Oracle"))
    if other is None or "Baseline" not in draws:
        return -1.0
    before, after = (np.quantile(x, [0.25, 0.5, 0.75]) for x in (draws["Baseline"], other))
    return float(np.abs(after - before).sum() / (np.ptp(before) or 1))


def _draw_scalar(panel: Panel, draws: dict[str, np.ndarray]) -> None:
    levels = np.unique(np.concatenate(list(draws.values())))
    discrete = len(levels) <= _MOST_LEVELS
    ends = np.array([np.quantile(values, [0.002, 0.998]) for values in draws.values()])
    grid = levels if discrete else np.linspace(ends.min(), ends.max(), 120)
    for model, values in draws.items():
        look = look_of(model)
        if discrete:
            height = (values[:, None] == levels).mean(axis=0)
            panel.points(grid, height, look, size=20)
        elif np.ptp(values) > 0:
            height = gaussian_kde(values)(grid)
        else:
            panel.points(values[:1], [0], look)
            continue
        panel.line(grid, height, look)
        if look is DEPLOYED and not discrete:
            panel.band(grid, np.zeros_like(grid), height, look.color)


def scalar_draws(
    trace: xr.DataTree, *, rows: int | None, var_names: Collection[str] | None = None
) -> dict[str, np.ndarray]:
    """Each scalar's ``(chain, draw)`` array, under a label such as ``beta[age]``.

    Unless ``var_names`` asks for them, variables that have a value per row, are imputed, or are
    computed from the data are left out: their draws can be the privileged rows themselves.
    """
    scalars = {}
    for name, variable in trace_group(trace).items():
        if _is_shareable(variable, rows) if var_names is None else name in var_names:
            values = variable.transpose("chain", "draw", ...)
            columns = values.to_numpy().reshape(*values.shape[:2], -1).astype(float, copy=False)
            axes = [map(str, values[dim].to_numpy()) for dim in values.dims[2:]]
            for column, labels in enumerate(itertools.product(*axes)):
                label = f"{name}[{', '.join(labels)}]" if labels else str(name)
                # Coordinates can repeat, and no scalar may hide another.
                scalars[f"{label} #{column}" if label in scalars else label] = columns[..., column]
    return scalars


def _is_shareable(variable: xr.DataArray, rows: int | None) -> bool:
    imputed = str(variable.name).endswith("_unobserved")
    per_row = rows is not None and (rows in own_shape(variable) or variable.attrs.get("per_row"))
    return not (variable.attrs.get("private") or imputed or per_row)
