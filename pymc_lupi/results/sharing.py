"""A record without any value for a single row.

Only what is known to be a summary is kept. Even the total log likelihood of each draw goes, since
a few thousand such equations can be solved for the rows of a small table.
"""

import hashlib
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from pymc_lupi.results.assessment import AssessedRecord
from pymc_lupi.results.certificates import Certificates, Snapshot
from pymc_lupi.results.comparison import ComparisonRecord
from pymc_lupi.results.evidence import FitRecord, RankingRecord, trace_group
from pymc_lupi.results.names import quoted
from pymc_lupi.results.predictor import PredictorRecord
from pymc_lupi.results.screening import ScreeningRecord
from pymc_lupi.results.table import Column, TableRecord, column_owners
from pymc_lupi.results.training import TrainingRecord
from pymc_lupi.results.upgrade import may_be_per_row

_NOTE = "Saved with share=True, so notes on single lines and cells are left out."
_SNAPSHOTS = "the certified predictor's snapshots"
_FEWEST_IN_BLOCK = 10
_PLACES = re.compile(r"\b(rows?|lines?) \d+(, \d+)*( and \d+( more)?)?", re.IGNORECASE)
_VALUES = r"""(?<!\w)('[^']*'|"[^"]*"|[-−+]?\d+([.,]\d+)*(e[-+]?\d+)?)"""


def for_sharing(record: Any) -> Any:
    """The record that ``share=True`` writes."""
    match record:
        case FitRecord():
            return _fit(record)
        case RankingRecord():
            models = tuple(replace(model, fit=_fit(model.fit)) for model in record.models)
            return replace(record, models=models)
        case ComparisonRecord():
            return _comparison(record)
        case TrainingRecord():
            return _assessed(record)
        case PredictorRecord():
            return _predictor(record)
        case ScreeningRecord():
            warnings = tuple(_redacted(record.table, warning) for warning in record.warnings)
            return replace(record, table=_table(record.table), warnings=warnings)
    return record


def lost_in_sharing(record: Any, shared: Any) -> Iterator[str]:
    """Each thing that a predictor needs, and that ``record`` has and its shared form has not."""
    withheld = _withheld(shared)
    if withheld and not _withheld(record):
        yield withheld
    bounds = getattr(record, "certificates", None)
    if bounds and bounds.snapshots and not shared.certificates.snapshots:
        yield _SNAPSHOTS


def _withheld(record: Any) -> str | None:
    if isinstance(record, ComparisonRecord) and record.lupi is not None:
        return record.lupi.attrs.get("withheld")
    return record.trace.attrs.get("withheld") if isinstance(record, PredictorRecord) else None


def has_training_features(table: TableRecord | None) -> bool:
    """Whether the method's state holds the rows' features, which it keeps under ``"x"``."""
    return bool(table and table.recipe and "x" in table.recipe)


def _recipe_secret(table: TableRecord | None) -> str | None:
    """What the recipe tells of single rows, if anything.

    A kernel holds sums of products of the columns. They can be solved for a row that has an
    indicator to itself, and for every row if there are as many columns.
    """
    if has_training_features(table):
        return "the training rows' features"
    if not (table and table.recipe and "kernel" in table.recipe):
        return None
    measured = table.rows_used - min((column.missing for column in table.privileged), default=0)
    if measured <= 1 + len(column_owners(table.features)):
        return "sums over so few rows that they give each row away"
    for column in (*table.features, *table.privileged):
        if any(round(share * (table.rows_used - column.missing)) == 1 for share in _shares(column)):
            return f"sums that give away the only row of a level of {column.name!r}"
    return "sums that give away a single row" if table.recipe.get("singles_out_a_row") else None


def _shares(column: Column) -> tuple[float, ...]:
    """The share of rows at each level, of a category or of a column of zeros and ones."""
    if column.levels:
        return column.center[: len(column.levels) - 1]
    mean = column.center[0]
    return (mean, 1 - mean) if math.isclose(column.scale**2, mean * (1 - mean)) else ()


def _fit(fit: FitRecord, rows: int | None = None) -> FitRecord:
    trace = _draws(fit.trace, _shareable(fit.trace, rows))
    return replace(fit, observed=_digests(fit), trace=trace)


def _digests(fit: FitRecord) -> dict[str, str]:
    """One value can be guessed from its digest, so those of single values are joined."""
    observed = trace_group(fit.trace, "observed_data")
    singles = [str(name) for name, values in observed.items() if values.size == 1]
    if len(singles) < 2:
        return fit.observed
    joint = hashlib.sha256(repr(sorted(fit.observed.values())).encode()).hexdigest()[:16]
    return fit.observed | dict.fromkeys(singles, joint)


def _comparison(record: ComparisonRecord) -> ComparisonRecord:
    never, always = _fit(record.never, record.n), _fit(record.always, record.n)
    lupi = record.lupi
    if lupi is not None:
        source = always if record.marginalized else never
        lupi = _draws(lupi, trace_group(source.trace))
        secret = _recipe_secret(record.table)
        if secret:
            lupi.attrs["withheld"] = secret
    parameters = {*trace_group(never.trace), *trace_group(always.trace)}
    if record.deployment and record.deployment.reveals_rows:
        always = replace(always, trace=_draws(always.trace, ()))
    return replace(_assessed(record, parameters), never=never, always=always, lupi=lupi)


def _predictor(record: PredictorRecord) -> PredictorRecord:
    if record.parts:
        parts = tuple(map(_predictor, record.parts))
        withheld = " and ".join(filter(None, map(_withheld, parts)))
        attrs = {"shared": 1, "withheld": withheld} if withheld else {"shared": 1}
        return replace(record, parts=parts, trace=xr.DataTree(xr.Dataset(attrs=attrs)))
    shared = replace(record, table=record.table and _table(record.table))
    if _reveal_rows(record.snapshots, record.table):
        attrs = {"shared": 1, "withheld": _SNAPSHOTS}
        return replace(shared, trace=xr.DataTree(xr.Dataset(attrs=attrs)), snapshots=())
    if record.stacked or record.snapshots:
        return shared
    trace = _draws(record.trace, _shareable(record.trace, record.n))
    secret = _recipe_secret(record.table)
    # A baseline needs no kernel.
    if secret and (record.model != "baseline" or has_training_features(record.table)):
        trace.attrs["withheld"] = secret
    return replace(shared, trace=trace)


def _bounds(
    bounds: Certificates, table: TableRecord | None, parameters: Collection[Any]
) -> Certificates:
    """Without snapshots that reveal rows. Those of a user's model keep only ``parameters``."""
    if _reveal_rows(bounds.snapshots, table):
        return replace(bounds, snapshots=())
    snapshots = tuple(
        each if each.table else replace(each, trace=_draws(each.trace, parameters))
        for each in bounds.snapshots
    )
    return replace(bounds, snapshots=snapshots)


def _reveal_rows(snapshots: Collection[Snapshot], whole: TableRecord | None) -> bool:
    """Whether single rows can be worked out from a table's snapshots.

    Each has the column means of its own rows, as the result has those of all the rows. So two
    neighbours give the sums over the block of rows between them. If that is one group, they give
    whatever its rows have in common, such as a patient's age.
    """
    tables = [each.table for each in snapshots if each.table]
    if not (tables and whole):
        return False
    if any(each.groups == 1 for each in snapshots) or any(map(_recipe_secret, tables)):
        return True
    tables.append(whole)
    if any(column.means for column in whole.features):  # A level may have one row in a block.
        return True
    if np.diff([0, *(table.rows_used for table in tables)]).min() < _FEWEST_IN_BLOCK:
        return True
    # A column with many gaps may have a single value in a block.
    sparse = [column.name for column in whole.features if column.missing]
    return any(1 in np.diff([0, *(_measured(t, name) for t in tables)]) for name in sparse)


def _measured(table: TableRecord, name: str) -> int:
    return sum(table.rows_used - each.missing for each in table.features if each.name == name)


def _assessed[R: AssessedRecord](record: R, parameters: Collection[Any] = ()) -> R:
    """The record with no line number or cell in its sentences, and no snapshot that has rows."""
    bounds = record.certificates
    redact = partial(_redacted, record.table)
    return replace(
        record,
        table=record.table and _table(record.table),
        certificates=bounds and _bounds(bounds, record.table, parameters),
        absent={part: redact(reason) for part, reason in record.absent.items()},
        notes=tuple(map(redact, record.notes)),
        warnings=tuple(map(redact, record.warnings)),
    )


def _shareable(trace: xr.DataTree, rows: int | None) -> list[Any]:
    """The posterior's variables that are of no single row."""
    lengths = {rows or 1} | {
        length
        for group in ("log_likelihood", "observed_data")
        for term in trace_group(trace, group).values()
        for length in own_shape(term)
    }
    lengths -= {1}

    def per_row(variable: xr.DataArray) -> bool:
        if "per_row" in variable.attrs:
            return bool(variable.attrs["per_row"])
        return may_be_per_row(str(variable.name), own_shape(variable), lengths)

    variables = trace_group(trace)
    return [name for name, x in variables.items() if not (x.attrs.get("private") or per_row(x))]


def _draws(trace: xr.DataTree, names: Collection[Any]) -> xr.DataTree:
    """Those variables of the posterior. The root's attributes say what was left out."""
    posterior = trace_group(trace)
    kept = {name: x.assign_attrs(per_row=0) for name, x in posterior.items() if name in names}
    shared = xr.DataTree.from_dict({"posterior": xr.Dataset(kept, attrs=posterior.attrs)})
    shared.attrs["shared"] = 1
    needed = [name for name, x in posterior.items() if not x.attrs.get("deterministic")]
    withheld = quoted(name for name in needed if name not in kept)
    withheld = trace.attrs.get("withheld", withheld)
    if withheld:
        shared.attrs["withheld"] = withheld
    return shared


def own_shape(variable: xr.DataArray) -> list[int]:
    """The shape of one draw."""
    return [length for dim, length in variable.sizes.items() if dim not in ("chain", "draw")]


def _table(table: TableRecord) -> TableRecord:
    if _NOTE in table.notes:
        return table
    mask = partial(_masked, table)
    counts = (f"Left out {len(x.rows)} of the rows: {mask(x.reason)}." for x in table.left_out_rows)
    warnings = tuple(map(mask, table.warnings))
    recipe = table.recipe
    if _recipe_secret(table):
        # Without a kernel the baseline still predicts. Without the rows' features, nothing does.
        recipe = None if has_training_features(table) else {}
    cut = table.notes or table.left_out_rows or warnings != table.warnings
    return replace(
        table,
        left_out_columns=tuple(replace(x, reason=mask(x.reason)) for x in table.left_out_columns),
        left_out_rows=(),
        notes=(*counts, _NOTE) if cut else (),
        warnings=warnings,
        recipe=recipe,
    )


def _redacted(table: TableRecord | None, sentence: str) -> str:
    """The sentence without the numbers of rows, and without cells if it is about the table."""
    for warning in table.warnings if table else ():
        sentence = sentence.replace(warning, _masked(table, warning))
    return _PLACES.sub(r"\1 …", sentence)


def _masked(table: Any, sentence: str) -> str:
    """The sentence without numbers and quotations, which may be cells. Names and counts stay."""
    columns = (table.target, *table.features, *table.privileged, *table.left_out_columns)
    names = sorted((re.escape(column.name) for column in columns), key=len, reverse=True)
    kept = rf"""['"]?({"|".join(names)})['"]?|(\d+ of the )?\d+ rows"""
    pattern = rf"(?<!\w)(?P<kept>{kept})(?!\w|[.,]\d)|{_VALUES}"
    return re.sub(pattern, lambda match: match["kept"] or "…", sentence)
