"""A report's checks of each fitted model, which ArviZ computes and draws.

An evidence says which model is better, and not whether any is good. A posterior predictive check
sets the data beside data that the model simulates. Power scaling raises the prior or the likelihood
to a power near 1, by reweighting the draws, and measures how far each parameter's posterior moves.

References
----------
Kallioinen, Paananen, Bürkner and Vehtari (2024), "Detecting and diagnosing prior and likelihood
sensitivity with power-scaling".
"""

import itertools
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import arviz_plots
import arviz_stats
import numpy as np
import xarray as xr
from arviz_base.labels import MapLabeller

from pymc_lupi.reporting.document import Section, TextTable
from pymc_lupi.reporting.formats import number
from pymc_lupi.reporting.plots.canvas import WIDTH, Canvas, shortened
from pymc_lupi.reporting.plots.evidence import scalar_draws
from pymc_lupi.results.evidence import FitRecord, RankingRecord, trace_group
from pymc_lupi.results.names import listed

type Drawing = tuple[str, Callable[[], Any], str, str]
"""A figure's section, what plots it, its title and its caption."""

PREDICTIVE, SENSITIVITY = "Predictive check", "Power scaling"
THRESHOLD = 0.05
"""The sensitivity from which ArviZ flags a parameter."""
_MOST_MODELS, _MOST_VARIABLES, _MOST_MEASURED, _MOST_SHOWN, _MOST_CURVES = 4, 2, 60, 3, 30
_FEWEST_DRAWS = 200
_SAMPLE = ("chain", "draw")


def model_checks(record: FitRecord | RankingRecord) -> tuple[list[Section], list[Drawing]]:
    """The two sections and their figures, for a fit or for a ranking's leading models."""
    if isinstance(record, FitRecord):
        fits = {"the model": record}
    else:
        fits = {model.name: model.fit for model in record.models}
    cut = [f"These are the first {_MOST_MODELS} models."] if len(fits) > _MOST_MODELS else []
    drawings: list[Drawing] = []
    rows: list[tuple[str, ...]] = []
    notes: dict[str, list[str]] = {PREDICTIVE: [*cut], SENSITIVITY: [*cut]}
    for name, fit in itertools.islice(fits.items(), _MOST_MODELS):
        reason = None
        if not fit.reliable:
            reason = "its fit is unreliable"
        elif fit.trace.attrs.get("shared"):
            reason = "a file that was saved with share=True holds only the posterior"
        checks = [] if reason else list(_predictive_checks(name, fit.trace))
        drawings += checks
        if not checks:
            why = reason or "its trace has no replicated_data group"
            notes[PREDICTIVE].append(f"There is none for {name}, since {why}.")
        found = None if reason else _power_scaling(name, fit.trace)
        if found:
            rows += found[0]
            drawings.append(found[1])
        else:
            why = reason or "its prior is flat, or its trace has too few draws or no log_prior"
            notes[SENSITIVITY].append(f"There is none for {name}, since {why}.")
    if rows:
        notes[SENSITIVITY].append(
            f"az.psense, for up to {_MOST_SHOWN} parameters that each model's prior moves most. "
            f"From {THRESHOLD}, a parameter is sensitive. An evidence can depend on a prior that "
            "moves no parameter, which only prior_scales= shows."
        )
    table = TextTable(("Model", "Parameter", "Prior", "Likelihood", "Reading"), rows)
    predictive = Section(
        PREDICTIVE, "do simulated data look like the real ones?", notes=notes[PREDICTIVE]
    )
    sensitivity = Section(
        SENSITIVITY,
        "do the parameters depend on the priors?",
        table=table if rows else None,
        notes=notes[SENSITIVITY],
    )
    return [predictive, sensitivity], drawings


def _predictive_checks(model: str, trace: xr.DataTree) -> Iterator[Drawing]:
    """One for each of the largest observed variables."""
    replicated = trace_group(trace, "replicated_data")
    observed = trace_group(trace, "observed_data")
    names = sorted(replicated.keys() & observed.keys(), key=lambda x: (-observed[x].size, x))
    for name in names[:_MOST_VARIABLES]:
        data = observed[name].to_numpy().astype(float).ravel()
        draws = replicated[name].to_numpy().astype(float).reshape(1, -1, data.size)
        # A distribution function says little of one value, or of yes and no.
        by_mean = len(np.unique(data)) <= 2
        caption = (
            "The black curve is the share of the data at or below each value, and each blue one is "
            "that of a data set simulated from the posterior. Where black leaves the blue band, "
            "the model misses something."
        )
        if by_mean:
            caption = (
                "The curve is the share of simulated data sets whose mean is at or below each "
                "value. The black dot is the data's own mean, which should not lie at either end."
            )
        plot = partial(_plot_predictive, str(name), data, draws, by_mean=by_mean)
        yield PREDICTIVE, plot, f"{name} under {model}", caption


def _plot_predictive(name: str, data: np.ndarray, draws: np.ndarray, *, by_mean: bool) -> Any:
    reach = 0.25 * np.ptp(data)
    low, high = data.min() - reach, data.max() + reach
    if not by_mean:
        # Or one draw from a heavy tail would squeeze the data into a corner. No share changes.
        draws = draws.clip(low - reach / 10, high + reach / 10)
    groups = {
        "posterior_predictive": xr.Dataset({"0": ((*_SAMPLE, "row"), draws)}),
        "observed_data": xr.Dataset({"0": ("row", data)}),
    }
    tree, options = xr.DataTree.from_dict(groups), _options([name], 2.3)
    if by_mean:
        return arviz_plots.plot_ppc_tstat(tree, t_stat="mean", kind="ecdf", **options)
    curves = min(_MOST_CURVES, draws.shape[1])
    plot = arviz_plots.plot_ppc_dist(tree, kind="ecdf", num_samples=curves, **options)
    title = options["labeller"].var_name_to_str("0")  # This plot ignores its labeller.
    plot.get_viz("figure").axes[0].set(title=title, xlim=(low, high), ylim=(-0.03, 1.03))
    return plot


def _power_scaling(model: str, trace: xr.DataTree) -> tuple[list[tuple[str, ...]], Drawing] | None:
    """The table's rows and the figure. A population's prior is left alone, as the method asks."""
    priors = trace_group(trace, "log_prior")
    scaled = [str(name) for name, x in priors.items() if not x.attrs.get("hierarchical")]
    if not scaled or "sample_stats" not in trace.children:
        return None
    log_prior = priors[scaled].to_dataarray().sum("variable", skipna=False)
    # The pointwise terms may be cut short, and leave out a Potential that has no rows.
    log_likelihood = trace_group(trace, "sample_stats")["total_log_likelihood"]
    posterior = trace_group(trace).drop_vars(priors.keys() - scaled, errors="ignore")
    scalars = scalar_draws(xr.DataTree.from_dict({"posterior": posterior}), rows=0)
    # ArviZ's distance is erratic on whole numbers, where it flags a prior that moves nothing.
    smooth = (label for label, draws in scalars.items() if _varies(draws) and (draws % 1).any())
    labels = list(itertools.islice(smooth, _MOST_MEASURED))
    if log_prior.size < _FEWEST_DRAWS or not (labels and _varies(log_prior.to_numpy())):
        return None

    def tree_of(chosen: list[str]) -> xr.DataTree:
        draws = {str(at): (_SAMPLE, scalars[label]) for at, label in enumerate(chosen)}
        groups = {
            "posterior": xr.Dataset(draws, log_prior.coords),
            "log_prior": log_prior.to_dataset(name="total"),
            "log_likelihood": log_likelihood.to_dataset(name="total"),
        }
        return xr.DataTree.from_dict(groups)

    try:
        with warnings.catch_warnings(action="ignore"):
            found = [arviz_stats.psense(tree_of(labels), group=g) for g in ("prior", "likelihood")]
    except ValueError:  # Too few distinct weights for Pareto smoothing.
        return None
    prior, likelihood = (np.array([x[str(at)] for at in range(len(labels))]) for x in found)
    order = np.argsort(-prior)[:_MOST_SHOWN]
    rows: list[tuple[str, ...]] = [
        (model, labels[at], *_sensitivity_cells(prior[at], likelihood[at])) for at in order
    ]
    shown = [labels[at] for at in order]
    caption = (
        "Each posterior with the prior (left) or the likelihood (right) raised to the power 0.8, 1 "
        f"and 1.25. Curves that coincide on the left mean that the prior of {listed(scaled)} "
        "hardly moves it."
    )
    # ArviZ's plot fails on a posterior of one variable, so it gets a spare that is not drawn.
    plot = partial(_plot_sensitivity, tree_of([*shown, shown[0]]), shown)
    return rows, (SENSITIVITY, plot, f"The posterior under {model}", caption)


def _varies(draws: np.ndarray) -> bool:
    return bool(np.isfinite(draws).all() and np.ptp(draws) > 1e-9 * np.abs(draws).max())


def _sensitivity_cells(prior: float, likelihood: float) -> tuple[str, str, str]:
    reading = "not sensitive"
    if not np.isfinite(prior + likelihood):
        reading = "unknown"
    elif prior >= THRESHOLD:
        reading = "prior and data may conflict" if likelihood >= THRESHOLD else "the prior decides"
    return number(prior, decimals=3), number(likelihood, decimals=3), reading


def _plot_sensitivity(tree: xr.DataTree, labels: list[str]) -> Any:
    options = _options(labels, 0.5 + 1.4 * len(labels))
    names = list(map(str, range(len(labels))))
    plot = arviz_plots.plot_psense_dist(tree, var_names=names, kind="kde", **options)
    # Its own legend is too wide for a phone, and it takes no options for that.
    plot.get_viz("figure").legends.clear()
    plot.add_legend("alpha", title="Power", loc="outside upper center", ncols=3)
    return plot


def _options(labels: list[str], height: float) -> dict[str, Any]:
    """ArviZ is given numbered variables, since a user's names may hold a slash or mathematics."""
    literal = Canvas("matplotlib", None, {}).literal
    names: dict[Any, Any] = {str(at): literal(shortened(label)) for at, label in enumerate(labels)}
    return {
        "backend": "matplotlib",
        "labeller": MapLabeller(var_name_map=names),
        "figure_kwargs": {"figsize": (WIDTH, height), "layout": "constrained"},
    }
