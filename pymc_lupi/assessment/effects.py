"""Pairs of rows that differ in one feature, and the average change of a prediction between them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from pymc_lupi.results.assessment import Effect
from pymc_lupi.results.record import Arrays
from pymc_lupi.results.table import Column
from pymc_lupi.tables.encoding import encode_column

_FEWEST_ROWS, _MOST_ROWS = 8, 400
_BATCH = 1024
_LEAST = 1e-12


@dataclass(frozen=True, eq=False)
class Contrast:
    """Some training rows, with one feature lowered and with it raised."""

    name: str
    low: Arrays
    high: Arrays
    step: np.ndarray | float
    """How far apart they are, in the feature's own units."""
    spread: float
    against: str | None = None

    def change(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """For one unit, from predictions as (..., rows, outputs). Probabilities go by log odds."""
        if low.shape[-1] > 1:
            first = int(low.shape[-1] == 2)
            low, high = (logit(p[..., first:].clip(_LEAST, 1 - _LEAST)) for p in (low, high))
        return ((high - low) / np.reshape(self.step, (-1, 1))).mean(axis=-2)

    def effects(self, value: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> Iterator[Effect]:
        """One for each output."""
        for k, own in enumerate(zip(value.tolist(), lower.tolist(), upper.tolist(), strict=True)):
            yield Effect(self.name, *own, self.spread, k if len(value) > 1 else None, self.against)


def chosen_rows(rows: int, contrasts: int, budget: int) -> np.ndarray:
    """The rows to average over, so that all the contrasts have about ``budget``."""
    count = int(np.clip(budget // max(contrasts, 1), _FEWEST_ROWS, _MOST_ROWS))
    return np.sort(np.random.default_rng(0).permutation(rows)[:count])


def shifted(values: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nearest values that occur, at least half a standard deviation down and up, or the ends.

    Between two values that occur, trees are flat or jump, and say nothing of the step. A gap stays
    out of it: its row is moved from the mean.
    """
    present = values[~np.isnan(values)]
    distinct, reach = np.unique(present).astype(float), present.std() / 2
    own = np.nan_to_num(values[rows], nan=present.mean())
    below = np.searchsorted(distinct, own - reach, side="right") - 1
    above = np.searchsorted(distinct, own + reach)
    return distinct[below.clip(min=0)], distinct[above.clip(max=len(distinct) - 1)]


def table_contrasts(
    features: Sequence[Column], x: np.ndarray, rows: np.ndarray
) -> Iterator[Contrast]:
    """In the units and the levels of the table, whose encoded features are ``x``."""
    start = 0
    for column in features:

        def with_values(values: np.ndarray, column: Column = column, start: int = start) -> Arrays:
            block, changed = encode_column(column, values), x[rows]
            changed[:, start : start + block.shape[1]] = block
            return {"x": changed}

        if column.kind == "number" and np.ptp(x[:, start]):
            values = column.center[0] + column.scale * x[:, start]
            gaps = (x[:, start] == 0) & (column.missing > 0)
            low, high = shifted(np.where(gaps, np.nan, values), rows)
            yield Contrast(
                column.name, with_values(low), with_values(high), high - low, column.scale
            )
        for code, level in enumerate(column.levels[1:], 1):
            commonest, own = (with_values(np.full(len(rows), each)) for each in (0, code))
            spread = float(x[:, start + code - 1].std())
            name, against = (f"{column.name}={each}" for each in (level, column.levels[0]))
            yield Contrast(name, commonest, own, 1.0, spread, against)
        start += len(column.labels)


def in_batches(contrasts: Iterable[Contrast]) -> Iterator[tuple[list[Contrast], Arrays, Arrays]]:
    """Several at a time, with all their lowered rows and all their raised rows."""

    def joined(batch: list[Contrast]) -> tuple[list[Contrast], Arrays, Arrays]:
        low, high = (
            {name: np.concatenate([rows[name] for rows in side]) for name in side[0]}
            for side in ([c.low for c in batch], [c.high for c in batch])
        )
        return batch, low, high

    batch: list[Contrast] = []
    for contrast in contrasts:
        if batch and (len(batch) + 1) * len(next(iter(contrast.low.values()))) > _BATCH:
            yield joined(batch)
            batch = []
        batch.append(contrast)
    if batch:
        yield joined(batch)


def changes(batch: Sequence[Contrast], low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """(contrasts, ..., outputs), from a batch's predictions as (..., rows, outputs)."""
    parts = (np.split(side, len(batch), axis=-2) for side in (low, high))
    return np.array([each.change(*own) for each, *own in zip(batch, *parts, strict=True)])
