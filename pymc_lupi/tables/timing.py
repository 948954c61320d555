"""Whether the rows depend on one another in time, and which column orders them."""

import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pandas as pd

from pymc_lupi.errors import LupiError
from pymc_lupi.tables.dataset import STACK_FOLDS, Dataset, spells, sum_by
from pymc_lupi.tables.resemblance import design_effect, resemblance
from pymc_lupi.tables.suspects import is_dated, numbers_tell_time
from pymc_lupi.tables.table import Roles, Table
from pymc_lupi.tables.values import (
    column_kind,
    names_periods,
    read_dates,
    read_labels,
    read_numbers,
)

_CLEAR = 3.3
"""The normal score of a resemblance that counts."""
_BIRTH = re.compile("birth|born|dob", re.IGNORECASE)
_MOST_UNDATED = 0.5
_BATCHES, _ROWS_FOR_KIND = 10, 1000


def read_time(table: Table, name: str) -> np.ndarray:
    """Numbers that order the rows as far as the column allows, with NaN where it does not."""
    if column_kind(table, name) == "number":
        return read_numbers(table, name)[0]
    with suppress(LupiError):
        days = read_dates(table, name, strict=False)[0]
        if np.isnan(days).mean() <= _MOST_UNDATED:
            return days
    # Dates that cannot be read are most likely in the order in which they first appear.
    labels = pd.Series(read_labels(table, name), table.frame.index)
    return labels.index.to_series().groupby(labels).transform("min").where(labels != "").to_numpy()


def given_time(table: Table, name: str) -> np.ndarray:
    """The column that the user named, which must order every row."""
    read = read_numbers if column_kind(table, name) == "number" else read_dates
    time = read(table, name)[0]
    if np.isnan(time).any():
        place = table.first_place(name, np.isnan(time))
        raise LupiError(f"{place}: the time is missing. Give every row one.")
    return time


def find_time(
    rows: Dataset, table: Table, roles: Roles, outcomes: np.ndarray
) -> tuple[str, np.ndarray] | None:
    """The column of dates along which the outcomes depend most clearly, if they do along any."""
    found, best = None, _CLEAR
    for name, time in _dated(table, roles):
        if len(np.unique(time[: rows.n])) >= STACK_FOLDS:
            score = _serial_dependence(outcomes, time, rows.groups)
            if score > best:
                found, best = (name, time), score
    return found


def _dated(table: Table, roles: Roles) -> Iterator[tuple[str, np.ndarray]]:
    """Not a birth, a privileged date, a duration or a time of day, which order no sampling."""
    head = table.take(slice(_ROWS_FOR_KIND))
    for name in table.frame.columns.difference([roles.target, *roles.privileged], sort=False):
        if _BIRTH.search(name):
            continue
        with suppress(LupiError):  # An unused column may hold anything.
            kind = column_kind(head, name)
            if kind == "number":
                dated = numbers_tell_time(name, read_numbers(table, name)[0])
            else:
                dated = kind == "date" or is_dated(name) or names_periods(table, name)
            if not dated or table.frame[name].dtype.kind == "m":
                continue
            time = read_time(table, name)
            if np.isnan(time).mean() <= _MOST_UNDATED and np.nanmax(np.abs(time)) >= 1:
                # An undated row counts as the oldest, so it is learned from and never scored.
                yield name, np.nan_to_num(time, nan=np.nanmin(time))


def _serial_dependence(outcomes: np.ndarray, time: np.ndarray, groups: np.ndarray | None) -> float:
    """Short spells show a quick fluctuation, and long ones a slow drift under much noise."""
    scores, count = [0.0], len(time) // 3
    while count >= STACK_FOLDS:
        labels, values = spells(time, count), outcomes
        if groups is not None:  # A group's rows are alike anyway, so they count once in a spell.
            cells, pairs = pd.factorize(pd.factorize(groups)[0] * count + labels)
            both = np.array([np.nan_to_num(outcomes), ~np.isnan(outcomes)])
            sums, sizes = (sum_by(cells, each, len(pairs)) for each in both)
            labels, values = pairs % count, sums / np.where(sizes, sizes, np.nan)
            values -= np.nanmean(values, axis=1, keepdims=True)
        scores.append(resemblance(values, labels))
        count //= 4
    return max(scores)


def effective_rows(rows: Dataset) -> int:
    """How many independent rows would tell as much of the target's level as these in time do."""
    assert rows.time is not None
    batches = spells(rows.time[: rows.n], _BATCHES)
    return round(rows.n / max(design_effect(y, batches) for y in rows.outcomes))
