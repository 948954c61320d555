"""From a table and its roles to arrays, with a record of every decision on the way."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pymc_lupi.errors import LupiError
from pymc_lupi.results.names import listing
from pymc_lupi.results.record import Mask
from pymc_lupi.results.table import (
    Column,
    LeftOutColumn,
    LeftOutRows,
    TableRecord,
    TargetColumn,
    column_owners,
)
from pymc_lupi.tables import encoding, suspects
from pymc_lupi.tables.cells import MAX_ENCODED_COLUMNS, MIN_ROWS, tidy
from pymc_lupi.tables.dataset import Dataset
from pymc_lupi.tables.family import as_amount
from pymc_lupi.tables.level_means import with_level_means
from pymc_lupi.tables.table import UNNAMED, Roles, Table
from pymc_lupi.tables.target import check_gap_words, describe_target, encode_target, has_target
from pymc_lupi.tables.values import column_kind, merge_cases, read_labels, read_numbers

FEWEST_MEASURED = 5


@dataclass
class _Findings:
    left_out: dict[str, str]
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    identifying: set[str] = field(default_factory=set)
    doubtful: list[str] = field(default_factory=list)
    """The numeric features that show one sign of an identifier."""


def prepare(
    table: Table,
    roles: Roles,
    method: str,
    role: str | None,
    kind: str | None,
    positive: Sequence,
    kept: np.ndarray | bool = False,
) -> Dataset:
    """Encode every column, the PI for its ``role``. A row with no target stays only if ``kept``."""
    found = _Findings(dict(roles.unused), list(table.notes))
    used, coded = has_target(table, roles.target), roles.target in roles.categorical
    check_gap_words(table, roles.target, ~used)
    if not (coded or kind == "classes"):
        gross, said = suspects.gross_targets(table, roles.target, roles.features, roles.outliers)
        used &= ~gross
        found.warnings += said
    skipped = table.frame[roles.target][~(used | kept)]
    if used.sum() < MIN_ROWS:
        raise LupiError(
            f"{table.title} has too few rows: {used.sum()} with a value of {roles.target!r}, "
            f"and at least {MIN_ROWS} are needed."
        )
    order = np.r_[np.flatnonzero(used), np.flatnonzero(kept & ~used)]
    known, table = table.take(used), replace(table, frame=table.frame.iloc[order])
    target = describe_target(known, roles.target, kind=kind, positive=positive, categorical=coded)
    y, n = encode_target(known, target), int(used.sum())
    outcomes = np.r_[y, np.full(len(order) - n, np.nan)]
    features = _learn_all(table, roles.features, roles, outcomes, found)
    privileged = _learn_all(table, roles.privileged, roles, outcomes, found)
    if not privileged:
        reasons = "; ".join(f"{name!r}: {found.left_out[name]}" for name in roles.privileged)
        raise LupiError(f"No privileged column can be used ({reasons}). Choose another.")
    if role == "noise":
        privileged = tuple(encoding.with_logarithm(table, column) for column in privileged)
    _check_width((*features, *privileged), table)
    cells = encoding.read_cells(table, (*features, *privileged))
    # The cells hold a date as its number of days.
    x = encoding.encode_features(cells, [replace(each, dates=None) for each in features])[0]
    x_star = encoding.encode_privileged(cells, privileged)
    owners = np.array(column_owners(features))
    for name in found.doubtful:
        _check_identifier(known, name, x[:n, owners != name], y, target)
    _find_leaks(features, x[:n], y, target, found, features=None)
    leaking = _find_leaks(privileged, x_star[:n], y, target, found, features=x[:n])
    lacking = repr(target.name) + (" or privileged value" if np.any(kept) else "")
    _doubt_rows(target, y, skipped.tolist(), f"{len(used)} rows have no {lacking}", found)
    levels = {target.name: target.levels} | {c.name: c.levels for c in (*privileged, *features)}
    for name in filter(levels.get, levels):
        respelled = merge_cases(read_labels(known, name))[1]
        if respelled:
            found.notes.append(f"In {name!r}, letter case was ignored in {listing(respelled)}.")
    lines = tuple(map(int, skipped.index))
    reason = f"they have no {lacking}" if np.any(kept) else f"{target.name!r} is missing"
    record = TableRecord(
        source=table.source,
        method=method,
        rows_used=len(y),
        target=target,
        features=features,
        privileged=privileged,
        left_out_columns=tuple(LeftOutColumn(*item) for item in found.left_out.items()),
        left_out_rows=(LeftOutRows(lines, reason),) if lines else (),
        notes=tuple(found.notes),
        warnings=tuple(found.warnings),
        outliers=roles.outliers,
    )
    groups = read_groups(table, roles.groups) if roles.groups else None
    identifying = frozenset(found.identifying)
    return Dataset(
        record, x, x_star, y, groups, cells=cells, leaking=leaking, identifying=identifying
    )


def _learn_all(
    table: Table, names: Sequence[str], roles: Roles, y: np.ndarray, found: _Findings
) -> tuple[Column, ...]:
    learned = {name: _learn(table, name, roles, y, found) for name in names}
    found.left_out |= {name: why for name, why in learned.items() if isinstance(why, str)}
    return tuple(column for column in learned.values() if isinstance(column, Column))


def _learn(table: Table, name: str, roles: Roles, y: np.ndarray, found: _Findings) -> Column | str:
    """The column's encoding, or why it is left out."""
    privileged, marked = name in roles.privileged, name in roles.categorical
    insisted = marked or (roles.chosen and not privileged)
    if name.startswith(UNNAMED) and not (insisted or privileged):
        return "it has no name, so it was taken for an index"
    kind = "category" if marked else column_kind(table, name)
    if kind == "date":
        if not insisted:
            return "it holds dates or times; features= includes it"
        dates = encoding.learn_dates(table, name)
        return dates if dates.varies else "it is constant"
    if kind == "number":
        values = read_numbers(table, name)[0]
        present, signs = values[~np.isnan(values)], suspects.identifier_signs(name, values)
        if len(present) and suspects.date_serials(name, present) and not (insisted or privileged):
            return "it holds dates, as a spreadsheet's day numbers; features= includes it"
        if signs == 1 and not (insisted or privileged):
            found.doubtful.append(name)
        identifies = signs > 0 and not suspects.may_measure(name, values)
    else:
        labels = merge_cases(read_labels(table, name))[0]
        present, identifies = labels[labels != ""], suspects.labels_identify(name, labels)
    if len(present) < (FEWEST_MEASURED if privileged else 1):
        return f"it has only {len(present)} values" if len(present) else "it is empty"
    if identifies and not insisted:
        found.identifying.add(name)
    if name in found.identifying and privileged and kind == "number":
        found.warnings.append(
            f"Column {name!r} looks like an identifier. If it is one, it can only reflect the "
            "order in which the rows were collected."
        )
    elif name in found.identifying:
        return "it looks like an identifier or free text"
    if kind == "number":
        gross, said = suspects.gross_values(table, name, y, roles.outliers)
        found.warnings += said
        column = encoding.learn_numbers(table, name, privileged=privileged, gross=gross)
    else:
        column = encoding.learn_category(table, name, privileged=privileged)
    return column if column.varies else "it is constant"


def _check_identifier(
    table: Table, name: str, x: np.ndarray, y: np.ndarray, target: TargetColumn
) -> None:
    """A minute counts the rows, and NO is a gas. Leaving out either could cost the best feature."""
    if suspects.adds_to(read_numbers(table, name)[0], x, y, len(target.levels)):
        raise LupiError(
            f"Column {name!r} looks like an identifier, yet it predicts {target.name!r}. If it is "
            "a measurement, list it with the other features in features=. If it only numbers the "
            "rows, name it in ignore=. If it orders them in time, name it in time=."
        )


def _check_width(columns: Sequence[Column], table: Table) -> None:
    width = len(column_owners(columns))
    if width > MAX_ENCODED_COLUMNS:
        raise LupiError(
            f"{table.title} has {width:,} columns once its categories are encoded, and the limit "
            f"is {MAX_ENCODED_COLUMNS:,}. Choose fewer with features= or ignore=."
        )


def _find_leaks(
    columns: Sequence[Column],
    matrix: np.ndarray,
    y: np.ndarray,
    target: TargetColumn,
    found: _Findings,
    *,
    features: np.ndarray | None,
) -> frozenset[str]:
    ends = np.cumsum([len(column.labels) for column in columns], dtype=int)
    leaking = [
        column.name
        for column, block in zip(columns, np.hsplit(matrix, ends)[:-1], strict=True)
        if suspects.leaks(block, y, target.kind, features)
    ]
    found.warnings += [suspects.LEAK.format(name, target.name) for name in leaking]
    return frozenset(leaking)


def _doubt_rows(
    target: TargetColumn, y: np.ndarray, skipped: list, rows: str, found: _Findings
) -> None:
    if skipped:
        marks = listing(sorted({*map(tidy, skipped)} - {""})) if target.levels else ""
        found.warnings.append(
            f"{len(skipped)} of the {rows} and were "
            "left out. If they differ from the others, the result does not speak for them."
            + (f" They hold {marks}; if that is a class, rename it." if marks else "")
        )
    if target.levels:
        sizes = np.bincount(y, minlength=len(target.levels))
        rare = [level for level, size in zip(target.levels, sizes, strict=True) if size < 5]
        if rare:
            found.warnings.append(
                f"Fewer than 5 rows have {target.name!r} = {listing(rare)}. Check the spelling, "
                "or merge classes with positive=."
            )


def read_groups(table: Table, name: str) -> np.ndarray:
    """Each row's label in the column that the user named."""
    labels = read_labels(table, name)
    if (labels == "").any():
        place = table.first_place(name, labels == "")
        raise LupiError(f"{place}: the group is missing. Give every row one.")
    return labels.astype(str)


def learned_from(data: Dataset, train: Mask, role: str | None) -> Dataset:
    """The rows that may be seen with those labelled ones, encoded as if there were no others.

    Only each column's kind, and the target's classes, carry over from the whole table.
    """
    rows, record = data.take(data.seen_with(train)), data.record
    assert rows.cells is not None
    y, target = rows.raw_y, record.target
    if target.kind == "number":
        # The round trip through the table's own scale leaves equal values a rounding apart.
        spread = float(y.std()) if np.ptp(y) > 1e-12 * np.abs(y).max() else 0.0
        target = replace(target, center=float(y.mean()), scale=spread or 1.0)
        y = (y - target.center) / target.scale * bool(spread)
    features = _learn_again(rows.cells, record.features, privileged=False)
    privileged = _learn_again(rows.cells, record.privileged, privileged=True)
    if role == "noise":
        privileged = tuple(encoding.with_logarithm(rows.cells, column) for column in privileged)
    rows = replace(
        rows,
        record=TableRecord(None, record.method, len(y), target, features, privileged),
        x=encoding.encode_features(rows.cells, features)[0],
        x_star=encoding.encode_privileged(rows.cells, privileged),
        y=y,
    )
    return with_level_means(as_amount(rows, y, target.reason) if target.power else rows)


def _learn_again(
    cells: Table, columns: tuple[Column, ...], *, privileged: bool
) -> tuple[Column, ...]:
    learned = []
    for old in columns:
        values = cells.frame[old.name]
        present = values.dropna() if old.kind == "number" else values[values != ""]
        if len(present) >= (FEWEST_MEASURED if privileged else 1):
            learn = encoding.learn_numbers if old.kind == "number" else encoding.learn_category
            learned.append(learn(cells, old.name, privileged=privileged))
    return tuple(column for column in learned if column.varies)
