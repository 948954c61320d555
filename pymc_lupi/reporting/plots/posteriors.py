"""The three posteriors, overlaid, one scalar at a time."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection
from scipy.stats import gaussian_kde

from pymc_lupi.errors import LupiError
from pymc_lupi.reporting.plots.canvas import (
    BASELINE,
    DEPLOYED,
    ORACLE,
    Canvas,
    Panel,
    Visuals,
    record_of,
    shortened,
)
from pymc_lupi.results.comparison import ComparisonRecord


def scalar_draws(
    trace: xr.DataTree | None, *, rows: int | None, var_names: Collection[str] | None = None
) -> dict[str, np.ndarray]:
    """Each scalar's ``(chain, draw)`` array, under a label such as ``beta[age]``.

    Unless ``var_names`` asks for them, variables that have a value per row, are imputed, or are
    computed from the data are left out: their draws can be the privileged rows themselves.
    """
    if trace is None or "posterior" not in trace.children:
        return {}
    scalars = {}
    for name, variable in trace["posterior"].data_vars.items():
        if _is_shareable(variable, rows) if var_names is None else name in var_names:
            values = variable.transpose("chain", "draw", ...)
            columns = values.to_numpy().reshape(*values.shape[:2], -1).astype(float, copy=False)
            for column, labels in enumerate(_labels(values)):
                label = f"{name}[{', '.join(labels)}]" if labels else str(name)
                # Coordinates can repeat, and no scalar may hide another.
                scalars[f"{label} #{column}" if label in scalars else label] = columns[..., column]
    return scalars


def _is_shareable(variable: xr.DataArray, rows: int | None) -> bool:
    sizes = [size for dim, size in variable.sizes.items() if dim not in ("chain", "draw")]
    imputed = str(variable.name).endswith("_unobserved")
    per_row = rows is not None and (rows in sizes or variable.attrs.get("per_row"))
    return not (variable.attrs.get("private") or imputed or per_row)


def _labels(values: xr.DataArray) -> "itertools.product[tuple[str, ...]]":
    return itertools.product(*(map(str, values[dim].to_numpy()) for dim in values.dims[2:]))


_LOOKS = {"Baseline": BASELINE, "Deployed": DEPLOYED, "Oracle": ORACLE}
_MOST_LEVELS = 30


def plot_posteriors(
    result: Any,
    *,
    var_names: str | Sequence[str] | None = None,
    limit: int = 8,
    backend: str | None = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Overlay a Comparison's never-PI, deployed and always-PI posteriors, one scalar a panel.

    Of the scalars in ``var_names``, it shows the ``limit`` that the PI moves most. The default
    is every variable that does not have a value per row. A model that averages over the PI has
    the oracle's parameters but does not predict as they suggest, so see :func:`plot_effects`.
    """
    record = record_of(result, ComparisonRecord)
    if limit < 1:
        raise LupiError(f"limit must be at least 1, but is {limit}.")
    scalars = _by_scalar(record, [var_names] if isinstance(var_names, str) else var_names)
    chosen = sorted(scalars, key=lambda label: -_shift(scalars[label]))[:limit]
    canvas = Canvas([1.6] * len(chosen), backend, visuals, pc_kwargs, columns=2)
    for panel, label in zip(canvas.panels, chosen, strict=True):
        _draw_scalar(panel, scalars[label])
        panel.label(title=shortened(label, width=22))
        canvas.interface.remove_axis(panel.target, "y")
    shown = {model for label in chosen for model in scalars[label]}
    canvas.legend({model: look for model, look in _LOOKS.items() if model in shown})
    return canvas.collection


def _by_scalar(
    record: ComparisonRecord, var_names: Sequence[str] | None
) -> dict[str, dict[str, np.ndarray]]:
    """Each scalar's finite draws, in each of the models that have it."""
    traces = dict(zip(_LOOKS, (record.never.trace, record.lupi, record.always.trace), strict=True))
    if record.marginalized:
        del traces["Deployed"]
    posteriors = [t["posterior"] for t in traces.values() if t and "posterior" in t.children]
    known = {str(name) for posterior in posteriors for name in posterior.data_vars}
    shared = record.always.trace.attrs.get("shared")
    why = "A file saved with share=True has no variable with a value per row."
    if unknown := set(var_names or ()) - known:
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
        look = _LOOKS[model]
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
