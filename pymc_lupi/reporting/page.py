"""The report: one HTML file, with no script and nothing to fetch."""

import base64
import io
import itertools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import arviz_stats
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

from pymc_lupi.errors import LupiError
from pymc_lupi.execution.turns import in_turn
from pymc_lupi.reporting.checking import Drawing, model_checks
from pymc_lupi.reporting.document import Fact, Section, TextTable, render
from pymc_lupi.reporting.formats import MISSING, alike, count, number
from pymc_lupi.reporting.overview import EFFECTS, MEASURES, data_facts, overview
from pymc_lupi.reporting.plots.evidence import (
    plot_bounds,
    plot_certificates,
    plot_evidence,
    plot_posteriors,
    plot_sampler,
    plot_transfer,
    posterior_traces,
    scalar_draws,
)
from pymc_lupi.reporting.plots.gain import (
    plot_calibration,
    plot_effects,
    plot_gain,
    plot_learning_curve,
    plot_members,
    plot_screening,
)
from pymc_lupi.reporting.summaries import summarise
from pymc_lupi.reporting.text import whole_text
from pymc_lupi.reporting.wording import worded
from pymc_lupi.results.comparison import ComparisonRecord
from pymc_lupi.results.evidence import FitRecord, RankingRecord, trace_group
from pymc_lupi.results.screening import ScreeningRecord
from pymc_lupi.results.training import TrainingRecord

_MOST_PARAMETERS = 120
_MOST_ROWS = 2000  # ArviZ smooths one row at a time, so a large table would take minutes.
APPENDIX = "For the analyst"

_STYLE = {
    # Okabe and Ito's colours, which people with any common colour blindness can tell apart.
    "axes.prop_cycle": "cycler(color=['#0072b2', '#d98c00', '#009e73', '#cc79a7'])",
    "axes.edgecolor": "#777777",
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.useoffset": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "figure.constrained_layout.hspace": 0.07,
    "figure.constrained_layout.wspace": 0.05,
    "font.size": 11.5,
    "legend.frameon": False,
    "svg.fonttype": "none",  # The browser sets the text, so names in any script are drawn.
    "svg.hashsalt": "pymc-lupi",
}

_TERMS = {
    "evidence": "How probable a model makes the training rows. It rewards fit, and charges for "
    "complexity. Its logarithm is log Z.",
    "nats": "The unit of a natural logarithm. One more nat is 2.7 times as probable.",
    "log score": "The logarithm of the probability that a model gave to what really happened. "
    "A gain of 0.05 per row makes each outcome about 5% more probable.",
    "RMSE": "Root mean squared error: the size of a typical miss. Lower is better.",
    "placebo": "The same model, trained on shuffled privileged information.",
    "stack": "A weighted average of several models. The weights are chosen on rows that those "
    "models were not trained on.",
    "prior": "What a model takes to be plausible before it sees the rows.",
    "posterior": "What it takes to be plausible after it has seen them.",
    "Monte Carlo": "Computed by random sampling, so that the last digits depend on the seed.",
}


@dataclass(frozen=True)
class Figure:
    """A plot, its words, and the section that it goes in."""

    section: str
    plot: Callable[..., Any]
    title: str
    caption: str
    source: str = ""
    """Once it is drawn, a URL that holds the whole image."""


_SAMPLER = Figure(
    APPENDIX,
    plot_sampler,
    "The sampler's health",
    "Where the sampler moves from the prior to the posterior in steps, the temperature should rise "
    "steadily to 1 (0 on the log scale), while effective sample size and acceptance stay well "
    "above zero. Markers show the final run, if it needed steps too. In the last panel, a few "
    "weights hundreds of times the average would mean that a few draws decide the result.",
)
_CERTIFICATES = Figure(
    "Certificates",
    plot_certificates,
    "Where the true risks lie",
    "Each model's true risk lies in its bar, and the marker is its risk on the rows that were "
    "scored. Further left is better. A bar that crosses the dashed line, the trivial predictor's "
    "risk, says little.",
)
_OVERVIEW = (
    Figure(
        MEASURES,
        plot_calibration,
        "Calibration",
        "The unseen rows are sorted by their predicted probability, and each point is an equal "
        "share of them. Points near the diagonal mean that the probabilities can be taken at face "
        "value. With several classes, the probability is that of each row's likeliest.",
    ),
    Figure(
        EFFECTS,
        plot_effects,
        "The strongest effects",
        "Each has its own axis, in its own units. A line is a 95% interval, and one that crosses "
        "the dashed zero leaves the direction unsure.",
    ),
)
_FIGURES: dict[type, tuple[Figure, ...]] = {
    ComparisonRecord: (
        *_OVERVIEW,
        Figure(
            "Gain",
            plot_gain,
            "Gain on unseen rows",
            "The dashed line is the baseline, and further right is better. A model beats the "
            "baseline only if its whole interval is to the right of that line. The oracle cannot "
            "be deployed: it shows what the PI would be worth if predictions could use it.",
        ),
        Figure(
            "Potential",
            plot_evidence,
            "The evidences, and their gap",
            "Above: the evidence is how probable each model makes the training rows; further "
            "right is better. Below: each bar starts where the last ended. The difference in "
            "fit, less the difference in complexity, leaves ΔZ. Error bars are often too short to "
            "see.",
        ),
        Figure(
            "Transfer",
            plot_transfer,
            "From potential to margin",
            "Read from the top; each bar starts where the last ended. Deployment wins back the "
            "complexity that it sheds, and changes the fit by doing without the PI. What is left "
            "is the margin. A black line shows how far a bar's end is uncertain.",
        ),
        Figure(
            "Transfer",
            plot_posteriors,
            "What each model learned",
            "Each curve shows the plausible values of one parameter; narrower is more certain. "
            "Up to eight are shown, first those that the PI moves most. Where deployed and "
            "oracle curves coincide, deployment keeps that parameter as it was learned. A model "
            "that averages over the PI has no curve of its own: see its effects.",
        ),
        _CERTIFICATES,
        Figure(
            "Certificates",
            plot_bounds,
            "The bounds against λ",
            "λ sets how much a bound trusts the training rows. The markers are the bounds "
            "reported above. The curves only show how much that choice matters: a better value "
            "read off them would not be a valid bound.",
        ),
        _SAMPLER,
    ),
    TrainingRecord: (
        *_OVERVIEW,
        Figure(
            "Gain",
            plot_gain,
            "Gain on unseen rows",
            "The dashed line is the baseline, and further right is better. A gain is detected "
            "only if its whole interval is to the right of that line.",
        ),
        Figure(
            "Learning curve",
            plot_learning_curve,
            "Learning curves",
            "Higher is better. Both models were trained again on fewer labelled rows. Where the "
            "baseline's curve still rises, more labels would help it.",
        ),
        _CERTIFICATES,
        Figure(
            "Members",
            plot_members,
            "The stack",
            "Blue members were trained with the privileged information, and grey ones without. "
            "A weight is no gain: members that predict alike share theirs.",
        ),
    ),
    RankingRecord: (
        Figure(
            "Ranking",
            plot_evidence,
            "The evidences",
            "Further right is better, and only the distances matter: 3 nats is odds of 20 to 1. "
            "Lines reach two Monte Carlo errors either way, and are often too short to see.",
        ),
        _SAMPLER,
    ),
    FitRecord: (
        Figure(
            "Evidence",
            plot_evidence,
            "Fit and complexity",
            "Each bar starts where the last ended: the model's fit, less the cost of its "
            "complexity, is its log evidence.",
        ),
        _SAMPLER,
    ),
    ScreeningRecord: (
        Figure(
            "Always measured",
            plot_screening,
            "Both rankings",
            "The dashed line is the baseline, and further right is better. A column helps only "
            "if its whole interval is to the right of that line; intervals that overlap are "
            "ties. The two panels have different scales. A star marks a flagged column.",
        ),
    ),
}


@in_turn()  # Matplotlib's settings and open figures belong to the whole process.
def report_html(record: Any, title: str | None = None) -> str:
    """The record's summary, with figures, ArviZ's tables, and what is needed to repeat it."""
    summary, figures = summarise(record), draw_figures(record)
    if isinstance(record, FitRecord | RankingRecord):
        checks, drawings = model_checks(record)
        summary = replace(summary, sections=(*summary.sections, *worded(checks)))
        figures += _draw_checks(drawings)
    folded = isinstance(record, ComparisonRecord | TrainingRecord)
    if folded:
        summary = replace(summary, about=worded(data_facts(record)))
    words = " ".join([whole_text(summary), *(figure.caption for figure in figures)])
    words = " ".join(words.split())
    return render(
        "report.html",
        summary=replace(summary, title=title or summary.title),
        overview=overview(record) if folded else (),
        folded=folded,
        figures=figures,
        terms=[Fact(term, meaning) for term, meaning in _TERMS.items() if term in words],
        appendix=APPENDIX,
        tables=arviz_tables(record),
        provenance=how_to_repeat(record),
    )


def draw_figures(record: Any) -> list[Figure]:
    """Every figure that the record has the numbers for."""
    figures = []
    with _report_style():
        for figure in _FIGURES.get(type(record), ()):
            try:
                drawn = figure.plot(record, backend="matplotlib")
            except LupiError:
                continue  # The section's own words say why that part is absent.
            figures.append(replace(figure, source=_data_url(drawn.get_viz("figure"))))
    return figures


def _draw_checks(drawings: list[Drawing]) -> list[Figure]:
    # ArviZ warns of data that are discrete or too few, for which the plots were chosen.
    with _report_style(), warnings.catch_warnings(action="ignore"):
        return [
            Figure(section, plot, title, caption, _data_url(plot().get_viz("figure")))
            for section, plot, title, caption in drawings
        ]


@contextmanager
def _report_style() -> Iterator[None]:
    """Draw the same whatever the user's settings are, and leave no figure of ours open."""
    theirs = set(plt.get_fignums())
    try:
        with plt.ioff(), plt.style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"Glyph \d+ |Matplotlib currently does not support")
            yield
    finally:
        for ours in set(plt.get_fignums()) - theirs:
            plt.close(ours)


def _data_url(figure: Any) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def arviz_tables(record: Any) -> list[Section]:
    """A summary of each posterior, then the leave-one-out scores."""
    traces, rows, target = {}, None, None
    match record:
        case ComparisonRecord():
            traces, rows, target = posterior_traces(record), record.n, record.target
        case RankingRecord():
            traces = {model.name: model.fit.trace for model in record.models}
        case FitRecord():
            traces = {"Model": record.trace}
    tables = [_posterior_table(name, trace, rows) for name, trace in traces.items()]
    scores = [row for name, trace in traces.items() for row in _loo_rows(name, trace, target)]
    if scores:
        header = ("Model", "elpd_loo", "se", "p_loo", "Rows with high k")
        note = (
            "az.loo: the log score on left-out rows, summed; higher is better. Rows with a high "
            "Pareto k make it unsure, and nothing was refitted for this table."
        )
        if isinstance(record, ComparisonRecord) and record.posterior == "gibbs":
            note += " These posteriors are Gibbs, so the scores are of −λ/N times the loss."
        if any(trace.attrs.get("shared") for trace in traces.values()):
            note += " These scores need the rows, which a file keeps only with share=False."
        tables.append(Section("Leave-one-out", table=TextTable(header, scores), notes=(note,)))
    return [table for table in tables if table]


def _posterior_table(name: str, trace: xr.DataTree, rows: int | None) -> Section | None:
    scalars = scalar_draws(trace, rows=rows or _row_count(trace))
    shown = dict(itertools.islice(scalars.items(), _MOST_PARAMETERS))
    if not shown:
        return None
    draws = xr.Dataset({"value": (("scalar", "chain", "draw"), np.stack(list(shown.values())))})
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        frame = arviz_stats.summary(
            draws, kind="stats", ci_prob=0.95, ci_kind="eti", round_to="none"
        )
        # No ESS: it counts autocorrelation, which shuffled particles do not have.
        r_hat = arviz_stats.rhat(draws)["value"].to_numpy()
    cells = [
        (label, *alike(row, spread=row[1]), number(r, decimals=2))
        for label, row, r in zip(shown, frame.to_numpy(dtype=float), r_hat, strict=True)
    ]
    table = TextTable(("Parameter", "Mean", "sd", "2.5%", "97.5%", "R-hat"), cells)
    note = "az.summary. Variables that have a value per row or read the data are left out."
    if len(shown) < len(scalars):
        note += f" These are the first {len(shown)}; the saved file has them all."
    return Section(f"{name}: {count(len(scalars), 'parameter')}", table=table, notes=(note,))


def _pointwise(trace: xr.DataTree) -> dict[str, xr.DataArray]:
    """The log likelihoods that have rows, each summed over its other axes."""
    terms = trace_group(trace, "log_likelihood")
    terms = terms.transpose("chain", "draw", ..., missing_dims="ignore")
    return {
        str(name): term.sum(term.dims[3:]) if term.ndim > 3 else term
        for name, term in terms.items()
        if term.ndim > 2 and not term.attrs.get("private")
    }


def _row_count(trace: xr.DataTree) -> int | None:
    return max((term.shape[2] for term in _pointwise(trace).values()), default=None)


def _loo_rows(name: str, trace: xr.DataTree, target: str | None) -> list[tuple[str, ...]]:
    if trace.attrs.get("shared"):
        return [(name, *(MISSING,) * 4)]
    terms = {term: values for term, values in _pointwise(trace).items() if target in (None, term)}
    rows = []
    for term, values in terms.items():
        remarks = [term] if len(terms) > 1 else []
        total = values.shape[2]
        if total > _MOST_ROWS:
            values = values[:, :, np.linspace(0, total - 1, _MOST_ROWS).astype(int)]
            remarks.append(f"{_MOST_ROWS:,} of {total:,} rows")
        rows.append((f"{name} ({', '.join(remarks)})" if remarks else name, *_loo_cells(values)))
    return rows


def _loo_cells(log_likelihood: xr.DataArray) -> tuple[str, ...]:
    tree = xr.DataTree.from_dict({"log_likelihood": log_likelihood.to_dataset(name="term")})
    try:
        with warnings.catch_warnings(action="ignore"):  # The last column is that warning.
            loo = arviz_stats.loo(tree, pointwise=True, reff=1.0)
    except ValueError:  # Too few draws, or a row whose likelihood never varies.
        return (MISSING,) * 4
    scores = (number(float(score), decimals=1) for score in (loo.elpd, loo.se, loo.p))
    return (*scores, f"{int((loo.pareto_k > loo.good_k).sum()):,}")


def how_to_repeat(record: Any) -> tuple[Fact, ...]:
    """The seed, the settings and the versions."""
    if isinstance(record, RankingRecord):
        seeds = "; ".join(f"{model.name}: {model.fit.provenance.seed}" for model in record.models)
        provenance, seed = record.models[0].fit.provenance, Fact("Seeds", seeds)
    else:
        provenance, seed = record.provenance, Fact("Seed", str(record.provenance.seed))
    settings = ", ".join(f"{name}={value!r}" for name, value in provenance.settings.items())
    versions = ", ".join(f"{name} {version}" for name, version in provenance.versions.items())
    return seed, Fact("Settings", settings), Fact("Versions", versions)
