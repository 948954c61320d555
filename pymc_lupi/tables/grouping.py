"""Which rows belong together, and must be held out together.

Three things show it. An identifier repeats. Or a column has one value in rows whose outcomes are
alike, as a patient's height does. Or the rows are copies of one another, exactly or nearly.

A column that the model uses as a label, such as a shop's name, leaves a question that the table
cannot answer: new rows may be of the same shops, or of new ones. So that is asked.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from pymc_lupi.errors import LupiError
from pymc_lupi.results.names import quoted
from pymc_lupi.tables.cells import MIN_ROWS
from pymc_lupi.tables.dataset import FEWEST_UNITS, Dataset, sum_by
from pymc_lupi.tables.fingerprints import as_columns, few_originals, label_copies
from pymc_lupi.tables.resemblance import FEW_LEVELS, effective_levels, near_copies, resemblance
from pymc_lupi.tables.suspects import is_timed
from pymc_lupi.tables.table import UNNAMED, Roles, Table
from pymc_lupi.tables.values import column_kind, names_periods, read_labels, read_numbers

_CLEAR, _BESIDE_OTHER_SIGNS = 4.0, 2.0
"""The normal scores of a resemblance that counts."""
_REPEATED_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class Grouping:
    """A label for each row, numbered from 0, and what the rows of one label have in common."""

    labels: np.ndarray
    common: str
    column: str | None = None
    warning: str | None = None


def find_groups(rows: Dataset, table: Table, roles: Roles, outcomes: np.ndarray) -> Grouping | None:
    """The grouping that shows most clearly, if any does. ``table`` has the rows in their order."""
    features, keys = {column.name for column in rows.record.features}, {}
    for name, labels, ordered in _repeating(rows, table, roles):
        levels = labels.max() + 1
        small = levels**2 > len(labels)
        if name in rows.identifying:
            # Names and free text repeat by chance too, but only now and then.
            score = resemblance(outcomes, labels)
            if score > _BESIDE_OTHER_SIGNS or (small and levels <= len(labels) / 2):
                keys[name] = labels, score
        elif effective_levels(labels) > FEW_LEVELS:
            # Large levels are a category like any other, unless they pose as a measurement.
            if not (small or ordered or _are_taken_whole(rows, labels)):
                continue
            score = resemblance(outcomes, labels, spared=2, ordered=ordered)
            if score > _CLEAR:
                if name in features and (not ordered or _is_code(table, name)):
                    raise LupiError(_known_or_new(name, levels, roles.target))
                keys[name] = labels, score
    identifiers = [name for name in keys if name in rows.identifying]
    found = {}
    for name in identifiers or keys:
        labels, score = keys[name]
        found[Grouping(labels, f"have the same {name!r}", name)] = score
    if not identifiers:
        if len(keys) > 1:
            joint = pd.DataFrame({name: labels for name, (labels, _) in keys.items()})
            labels = joint.groupby([*keys]).ngroup().to_numpy()
            by_all = Grouping(labels, f"have the same {quoted(keys)}")
            found[by_all] = resemblance(outcomes, labels)
        found = _copies(rows, outcomes) | found
    return max(found, key=found.__getitem__, default=None)


def _repeating(rows: Dataset, table: Table, roles: Roles) -> Iterator[tuple[str, np.ndarray, bool]]:
    """The columns whose values repeat: each one's labels, and whether they are ordered."""
    taken = {roles.target, roles.weights, *roles.privileged, *roles.categorical}
    least = _REPEATED_SHARE * rows.n
    for name in table.frame.columns.difference([*filter(None, taken)], sort=False):
        cells = table.frame[name]
        # This spares the reading of a column of free text.
        if cells.dtype.kind == "O" and cells.astype(str).duplicated().sum() <= least:
            continue
        with suppress(LupiError):  # An unused column may hold anything.
            kind = column_kind(table, name)
            if kind == "date" or name.startswith(UNNAMED) or names_periods(table, name):
                continue
            ordered = kind == "number" and name not in rows.identifying
            values = read_numbers(table, name)[0] if kind == "number" else read_labels(table, name)
            labels = pd.factorize(pd.Series(values).replace("", None), sort=True)[0]
            levels, gaps = labels.max() + 1, labels < 0
            labels[gaps] = levels + np.arange(gaps.sum())
            if len(labels) - labels.max() - 1 > least:
                yield name, labels, ordered


def _are_taken_whole(rows: Dataset, labels: np.ndarray) -> bool:
    """Whether the levels are too even in size for chance, or have measurements of their own."""
    sizes = np.bincount(labels)
    x = rows.x[:, [c.kind == "number" for c in rows.record.features for _ in c.labels]].T
    between = (sum_by(labels, x, len(sizes)) ** 2 / sizes).sum(axis=1)
    return stats.chisquare(sizes).pvalue > 0.999 or (between > 0.8 * (x**2).sum(axis=1)).any()


def _is_code(table: Table, name: str) -> bool:
    """Whether its distinct values count up as patients' numbers do, from 1 or from 1001."""
    values = pd.Series(read_numbers(table, name)[0]).dropna().unique()
    counting = np.ptp(values) < 1.1 * len(values) and not (values % 1).any()
    return counting and not (is_timed(name) or 1 < values.min() < 100)


def _known_or_new(name: str, levels: int, target: str) -> str:
    return (
        f"Column {name!r} puts the rows into {levels:,} groups, whose rows resemble each "
        f"other. Will you predict {target!r} for new groups, or for these same ones? For new ones, "
        f"pass groups={name!r}. For these, name it in categorical=."
    )


def _copies(rows: Dataset, outcomes: np.ndarray) -> dict[Grouping, float]:
    """Exact copies, which always count, and near ones whose outcomes are alike too."""
    exact = _repeats(rows) or _exact_copies(rows)
    # Exact copies show in every other way too, and are the best account unless they leave much out.
    found = {exact: 1.2 * resemblance(outcomes, exact.labels)} if exact else {}
    coarse = [np.unique(column).size <= FEW_LEVELS for column in rows.x.T]
    alike = [
        (near_copies(rows.x), "are near copies"),
        (near_copies(np.hstack([rows.x, rows.x_star])), "are near copies"),
        (label_copies(rows.x[:, coarse]), "agree in every feature that has few levels"),
    ]
    for labels, common in alike:
        if labels is None:
            continue
        score = resemblance(outcomes, labels)
        if score > _BESIDE_OTHER_SIGNS:
            found[Grouping(labels, common)] = score
    return found


def copies_warning(labels: np.ndarray) -> str:
    """For training rows among which identical ones share a label."""
    return (
        f"{len(labels) - labels.max() - 1} rows are exact copies of others, so each set of "
        "copies is treated as one group. If they come from oversampling or a join, remove them."
    )


def _labelled(data: Dataset) -> np.ndarray:
    rows = data.labelled
    return as_columns([rows.x, rows.x_star, rows.y], rows.n)


def _exact_copies(rows: Dataset) -> Grouping | None:
    copies = label_copies(_labelled(rows))
    if copies is None:
        return None
    labels = np.r_[copies, copies.max() + 1 + np.arange(rows.n_unlabelled)]
    return Grouping(labels, "are exact copies", warning=copies_warning(copies))


def _repeats(rows: Dataset) -> Grouping | None:
    """An unlabelled row that has a held-out row's features would teach that row's own PI."""
    for arrays in ([rows.x], [rows.x, rows.x_star]) if rows.n_unlabelled else ():
        labels = label_copies(as_columns(arrays, len(rows.x)), scored=rows.n)
        if labels is not None:
            warning = (
                f"{len(labels) - labels.max() - 1:,} rows repeat the features of another, so each "
                "such set is treated as one group. If they are copies, as from appending the "
                "labelled rows to the whole table, remove them."
            )
            return Grouping(labels, "have the same features", warning=warning)
    return None


def check_enough_units(rows: Dataset) -> None:
    """Refuse rows that are too few, or in too few groups, for the folds of a stack."""
    target, distinct = rows.record.target.name, few_originals(_labelled(rows))
    if distinct:
        raise LupiError(
            f"The {rows.n} rows with a value of {target!r} are copies of only {distinct} distinct "
            f"rows, and at least {MIN_ROWS} are needed."
        )
    if rows.units.count < FEWEST_UNITS:
        raise LupiError(
            f"Only {rows.units.count} of the groups have a row with a value of {target!r}. "
            f"Whole groups are left out in turn, so at least {FEWEST_UNITS} are needed."
        )
