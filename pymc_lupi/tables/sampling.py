"""Settle how a table's rows were sampled, before anything is fitted to them.

What the user said comes first. For the rest the table is examined: for groups, then for dependence
in time, and then for what decided which rows have a target. The ``Dataset`` carries the answers to
every fold, fit and score, and its record says them in words.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from pymc_lupi.errors import LupiError
from pymc_lupi.results.table import RowSampling, column_owners
from pymc_lupi.tables.dataset import STACK_FOLDS, Dataset, periods
from pymc_lupi.tables.grouping import Grouping, find_groups
from pymc_lupi.tables.resemblance import outcomes_of
from pymc_lupi.tables.selection import with_selection
from pymc_lupi.tables.table import Roles, Table
from pymc_lupi.tables.timing import find_time, given_time

_MOST_OUTLASTING = 0.15
"""The share of the rows that may lie in a later period than the one in which their group began."""
_UNASKED = " If they are independent, pass independent=True."


def with_sampling(rows: Dataset, table: Table, roles: Roles, *, weighted: bool = False) -> Dataset:
    """The rows with their groups, their time and, if they can be ``weighted``, their weights."""
    own = table.at(rows.lines)
    grouping, dated = None, None
    if roles.groups:
        grouping = Grouping(rows.group_codes, f"have the same {roles.groups!r}", roles.groups)
    if roles.time:
        dated = roles.time, given_time(own, roles.time)
    elif not roles.independent:
        known = [name in roles.categorical for name in column_owners(rows.record.features)]
        outcomes = outcomes_of(rows, np.array(known, dtype=bool))
        grouping = grouping or find_groups(rows, own, roles, outcomes)
        if grouping and rows.groups is None:
            rows = replace(rows, groups=grouping.labels)
        dated = find_time(rows, own, roles, outcomes)

    sampling = RowSampling("The rows are taken to be independent.", weights=roles.weights)
    warnings = rows.record.warnings
    if grouping:
        sentence = (
            f"Rows that {grouping.common} are held out together, in {grouping.labels.max() + 1:,} "
            "groups, so cross-validation and any certificate are for new groups."
        )
        sentence += "" if roles.groups else _UNASKED
        sampling = replace(sampling, rows=sentence, groups=grouping.column)
        warnings += (grouping.warning,) if grouping.warning else ()
    rows = rows.with_record(sampling=sampling, warnings=warnings)
    if dated:
        rows = _in_time(rows, *dated, roles)
    return with_selection(rows, table, roles, weighted=weighted)


def _in_time(rows: Dataset, name: str, time: np.ndarray, roles: Roles) -> Dataset:
    """A group stays whole, in the period in which it began."""
    sampling = rows.record.sampling
    if len(np.unique(time[: rows.n])) < STACK_FOLDS:
        raise LupiError(
            f"The rows with a value of {roles.target!r} have too few values of {name!r}. Later "
            f"rows are predicted from earlier ones, in {STACK_FOLDS} periods."
        )
    reason = (
        f"The rows are in time, by {name!r}. Later rows need not be like earlier ones, so no "
        "certificate holds."
    )
    sampling = replace(sampling, no_certificate=reason)
    starts = pd.Series(time).groupby(rows.group_codes).transform("min").to_numpy()
    first, actual = np.split(periods(np.r_[starts, time], labelled=rows.n), 2)
    if first.max() + 1 == STACK_FOLDS and np.mean(actual > first) <= _MOST_OUTLASTING:
        how = "are ordered by" if roles.time else "depend on one another along"
        sentence = (
            f"The rows {how} {name!r}, so the gain is for later rows, predicted from earlier ones."
        )
        sentence += "" if rows.groups is None else " Each group is kept whole."
        sentence += "" if roles.time else _UNASKED
        rows, sampling = replace(rows, time=starts), replace(sampling, rows=sentence, time=name)
    elif roles.groups and not roles.time:
        sentence = f"{sampling.rows} They also drift along {name!r}, so later rows may differ."
        sampling = replace(sampling, rows=sentence)
    else:
        groups = f"groups={sampling.groups!r}" if sampling.groups else "groups="
        raise LupiError(
            f"The rows come in groups that run side by side along {name!r}, so no fold can be both "
            f"new groups and later rows. For later rows of these groups, pass only time={name!r}. "
            f"For new groups in the same period, pass only {groups}."
        )
    return rows.with_record(sampling=sampling)
