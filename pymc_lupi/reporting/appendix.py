"""The report's tables for the analyst: ArviZ's summaries and LOO, and how to repeat the run."""

import itertools
import warnings
from typing import Any

import arviz_stats
import numpy as np
import xarray as xr

from pymc_lupi.formats import MISSING, alike, count, number
from pymc_lupi.plots.parameters import scalar_draws
from pymc_lupi.records.comparison import ComparisonRecord
from pymc_lupi.records.fit import FitRecord
from pymc_lupi.records.provenance import Provenance
from pymc_lupi.records.ranking import RankingRecord
from pymc_lupi.reporting.document import Fact, Section, TextTable

_MOST_PARAMETERS = 120
_MOST_ROWS = 2000  # ArviZ smooths one row at a time, so a large table would take minutes.


def arviz_tables(record: Any) -> list[Section]:
    """A summary of each posterior, then the leave-one-out scores."""
    traces, rows, target = _traces(record)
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
        tables.append(
            Section("Leave-one-out", table=TextTable(header, tuple(scores)), notes=(note,))
        )
    return [table for table in tables if table]


def _traces(record: Any) -> tuple[dict[str, xr.DataTree], int | None, str | None]:
    """The traces by name, with the number of rows and the target where those are known."""
    match record:
        case ComparisonRecord(never=never, lupi=lupi, always=always):
            # Averaged over the PI, the oracle's parameters are not the deployed model's effects.
            lupi = None if record.marginalized else lupi
            traces = {"Baseline": never.trace, "Deployed": lupi, "Oracle": always.trace}
            return {k: v for k, v in traces.items() if v is not None}, record.n, record.target
        case RankingRecord():
            return {model.name: model.fit.trace for model in record.models}, None, None
        case FitRecord():
            return {"Model": record.trace}, None, None
    return {}, None, None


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
    cells = zip(shown, frame.to_numpy(dtype=float), r_hat, strict=True)
    table = TextTable(
        ("Parameter", "Mean", "sd", "2.5%", "97.5%", "R-hat"),
        tuple(
            (label, *alike(row, spread=row[1]), number(r, decimals=2)) for label, row, r in cells
        ),
    )
    note = "az.summary. Variables that have a value per row or read the data are left out."
    if len(shown) < len(scalars):
        note += f" These are the first {len(shown)}; the saved file has them all."
    return Section(f"{name}: {count(len(scalars), 'parameter')}", table=table, notes=(note,))


def _pointwise(trace: xr.DataTree) -> dict[str, xr.DataArray]:
    """The log likelihoods that have rows, each summed over its other axes."""
    if "log_likelihood" not in trace.children:
        return {}
    terms = trace["log_likelihood"].to_dataset().transpose("chain", "draw", ...)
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
        remarks, total = [term] * (len(terms) > 1), values.shape[2]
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
    if not isinstance(record, RankingRecord):
        return _provenance(record.provenance)
    seeds = "; ".join(f"{model.name}: {model.fit.provenance.seed}" for model in record.models)
    return Fact("Seeds", seeds), *_provenance(record.models[0].fit.provenance)[1:]


def _provenance(provenance: Provenance) -> tuple[Fact, ...]:
    settings = ", ".join(f"{name}={value!r}" for name, value in provenance.settings.items())
    versions = ", ".join(f"{name} {version}" for name, version in provenance.versions.items())
    return (
        Fact("Seed", str(provenance.seed)),
        Fact("Settings", settings),
        Fact("Versions", versions),
    )
