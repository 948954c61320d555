"""Some of a table's rows, encoded as if the others had never been seen."""

from dataclasses import replace

import numpy as np

from pymc_lupi.records.rows import Mask
from pymc_lupi.records.table import Column, TableRecord
from pymc_lupi.tables import encoding
from pymc_lupi.tables.preparation import FEWEST_MEASURED, Prepared
from pymc_lupi.tables.table import Table


def in_own_units(rows: Prepared) -> np.ndarray:
    """The target's values as the table has them, or the codes of its classes."""
    target = rows.record.target
    return target.center + target.scale * rows.y if target.kind == "number" else rows.y


def learned_from(rows: Prepared, kept: Mask, role: str | None) -> Prepared:
    """Only each column's kind, and the target's classes, carry over from the whole table."""
    assert rows.cells is not None
    cells, record = rows.cells.take(kept), rows.record
    y, target = in_own_units(rows)[kept[: len(rows.y)]], record.target
    if target.kind == "number":
        # The round trip through the table's own scale leaves equal values a rounding apart.
        spread = float(y.std()) if np.ptp(y) > 1e-12 * np.abs(y).max() else 0.0
        target = replace(target, center=float(y.mean()), scale=spread or 1.0)
        y = (y - target.center) / target.scale * bool(spread)
    features = _learn(cells, record.features, privileged=False)
    privileged = _learn(cells, record.privileged, privileged=True)
    if role == "noise":
        privileged = tuple(encoding.with_logarithm(cells, column) for column in privileged)
    return replace(
        rows,
        record=TableRecord(None, record.method, len(y), target, features, privileged),
        x=encoding.encode_features(cells, features)[0],
        x_star=encoding.encode_privileged(cells, privileged),
        y=y,
        groups=None if rows.groups is None else rows.groups[kept],
        event=None if rows.event is None else rows.event[kept],
        positions=rows.positions[kept],
        cells=cells,
    )


def _learn(cells: Table, columns: tuple[Column, ...], *, privileged: bool) -> tuple[Column, ...]:
    learned = []
    for old in columns:
        values = cells.frame[old.name]
        present = values.dropna() if old.kind == "number" else values[values != ""]
        if len(present) >= (FEWEST_MEASURED if privileged else 1):
            learn = encoding.learn_numbers if old.kind == "number" else encoding.learn_category
            column = learn(cells, old.name, privileged=privileged)
            learned.append(column)
    return tuple(column for column in learned if column.varies)
