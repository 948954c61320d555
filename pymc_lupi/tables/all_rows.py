"""Prepare a table together with its rows that have PI and no target, and its censoring."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pymc_lupi.errors import LupiError
from pymc_lupi.results.names import listing, quoted
from pymc_lupi.results.table import column_owners
from pymc_lupi.solvers.thresholds import measurements, ordering_columns
from pymc_lupi.tables.cells import tidy
from pymc_lupi.tables.dataset import Dataset
from pymc_lupi.tables.preparation import prepare
from pymc_lupi.tables.suspects import LEAK
from pymc_lupi.tables.table import Roles, Table
from pymc_lupi.tables.target import has_target
from pymc_lupi.tables.values import read_labels

_EVENTS = {"0": 0.0, "1": 1.0, "false": 0.0, "true": 1.0, "": np.nan}


def prepare_all(
    table: Table,
    roles: Roles,
    method: str,
    kind: str | None,
    positive: Sequence[object],
) -> Dataset:
    """Only rows with neither a target nor any PI are left out."""
    measured = has_privileged(table, roles)
    if not measured.any():
        raise LupiError(
            f"No row has a value of {quoted(roles.privileged)}, so there is no "
            "privileged information to train with. Check privileged=."
        )
    rows = prepare(table, roles, method, None, kind, positive, kept=measured)
    if roles.labelled == "by_privileged" and len(rows.x) == rows.n:
        raise LupiError(
            f"labelled='by_privileged' corrects for the rows that got no {roles.target!r}, but "
            "every row with privileged values has one. Add the other rows, or leave it out."
        )
    if roles.event:
        observed = _read_event(table, roles.event, measured)
        rows = replace(rows, event=observed[_positions(rows, table)])
    finer = finer_columns(rows)
    false_alarms = {LEAK.format(name, rows.record.target.name) for name in finer}
    warnings = tuple(each for each in rows.record.warnings if each not in false_alarms)
    warnings += tuple(marked_blanks(rows, table))
    return replace(rows.with_record(warnings=warnings), leaking=rows.leaking - set(finer))


def pointing_to_train(rows: Dataset, table: Table, roles: Roles) -> Dataset:
    """The same rows, with a warning of each thing that ``train`` would use and they do not."""
    dropped, target = has_privileged(table, roles), rows.record.target.name
    dropped[_positions(rows, table)] = False
    found = []
    if dropped.any():
        found.append(
            f"{dropped.sum()} of the rows that were left out have privileged values, and the "
            "largest gains come from such rows. lupi.train uses them."
        )
    finer = finer_columns(rows)
    if finer:
        found.append(
            f"{target!r} is all but a threshold of {finer[0]!r}. If that is the finer measurement "
            "behind it, lupi.train learns from its ranks."
        )
    return rows.with_record(warnings=(*rows.record.warnings, *found))


def has_privileged(table: Table, roles: Roles) -> np.ndarray:
    """Which rows have a value in any privileged column."""
    return np.any([has_target(table, name) for name in roles.privileged], axis=0)


def finer_columns(rows: Dataset) -> list[str]:
    """The privileged columns of which a binary target is a threshold."""
    if rows.kind != "binary":
        return []
    owners = column_owners(rows.record.privileged)
    return [owners[place] for place, _ in measurements_of(rows)]


def ordering_of(data: Dataset) -> list[tuple[int, int]]:
    """The columns of the PI that order the labelled rows' two classes; see ``ordering_columns``."""
    rows = data.labelled
    return ordering_columns(rows.x_star, rows.y, rows.observed)


def measurements_of(data: Dataset) -> list[tuple[int, int]]:
    """Those of them that the classes are cut from; see ``measurements``."""
    rows = data.labelled
    return measurements(rows.x, rows.x_star, rows.y, rows.observed)


def _positions(rows: Dataset, table: Table) -> np.ndarray:
    """Where each row stands in the table that it was prepared from."""
    return table.frame.index.get_indexer(rows.lines)


def marked_blanks(rows: Dataset, table: Table) -> Iterator[str]:
    """A sentence on the words that were read as no class, if there are any."""
    target, unlabelled = rows.record.target, _positions(rows, table)[rows.n :]
    cells = table.frame[target.name].iloc[unlabelled].unique() if target.levels else ()
    marks = sorted({*map(tidy, cells)} - {""})
    if marks:
        yield (
            f"Rows whose {target.name!r} is {listing(marks)} were taken to have no target; if that "
            "is a class, rename it."
        )


def _read_event(table: Table, name: str, measured: np.ndarray) -> np.ndarray:
    labels = pd.Series(read_labels(table, name))
    values = labels.str.casefold().map(_EVENTS).to_numpy(float)
    wrong = np.isnan(values) & (measured | (labels != "").to_numpy())
    if wrong.any():
        label = labels[wrong.argmax()]
        found = f"it is {label[:40]!r}" if label else "it is missing"
        raise LupiError(
            f"{table.first_place(name, wrong)}: the event must be 1 (the time was "
            f"observed) or 0 (it was censored), but {found}."
        )
    if not (values == 1).any():
        raise LupiError(f"The event {name!r} is never 1, so no privileged time was observed.")
    return values != 0
