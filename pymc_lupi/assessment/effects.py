"""A feature's effect: the average change in a prediction when that feature alone is moved.

Some training rows are predicted with the feature lowered and with it raised, and the difference is
divided by the step. That needs nothing of a model but its predictions, so a PyMC model and a stack
share the routine. Each is an average of *members*, its draws or its fits, and how much the members'
own effects differ goes into the interval.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import logit

from pymc_lupi.results.assessment import Effect
from pymc_lupi.results.record import Arrays, joined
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
    spread: float
    step: np.ndarray | float = 1.0
    """How far apart they are, in the feature's own units."""
    against: str | None = None


@dataclass(frozen=True)
class Changes:
    """A predictor's effects for a batch of contrasts."""

    average: np.ndarray
    """Of the averaged prediction, as (contrasts, outputs)."""
    by_member: np.ndarray
    """As (contrasts, members, outputs)."""
    level: float
    """The mean prediction for the lowered rows."""


@dataclass(frozen=True)
class ContrastBatch:
    """Contrasts of the same rows, which are predicted together."""

    contrasts: list[Contrast]

    @cached_property
    def rows(self) -> list[Arrays]:
        """All the lowered rows, and all the raised ones."""
        low = joined([each.low for each in self.contrasts])
        high = joined([each.high for each in self.contrasts])
        return [low, high]

    def changes(
        self, predict: Callable[[Arrays], np.ndarray], weights: np.ndarray | None = None
    ) -> Changes:
        """``predict`` gives (members, rows, outputs), and ``weights`` are the members'."""
        low, high = map(predict, self.rows)
        mean_low = np.average(low, 0, weights)
        mean_high = np.average(high, 0, weights)
        average = self.per_unit(_linked(mean_high) - _linked(mean_low))
        return Changes(average, self.per_unit(_linked(high) - _linked(low)), mean_low.mean())

    def per_unit(self, differences: np.ndarray) -> np.ndarray:
        """Each contrast's mean for one unit, from differences as (..., rows, outputs)."""
        parts = np.split(differences, len(self.contrasts), axis=-2)
        steps = (np.reshape(each.step, (-1, 1)) for each in self.contrasts)
        return np.array([(a / step).mean(axis=-2) for a, step in zip(parts, steps, strict=True)])

    def effects(
        self, value: np.ndarray, down: np.ndarray, up: np.ndarray, scale: float
    ) -> Iterator[Effect]:
        """One for each contrast and output, whose interval reaches that far down and up."""
        ends = scale * np.dstack([value, value - down, value + up])
        for contrast, outputs in zip(self.contrasts, ends.tolist(), strict=True):
            for k, (effect, lower, upper) in enumerate(outputs):
                outcome = k if len(outputs) > 1 else None
                yield Effect(
                    contrast.name, effect, lower, upper, contrast.spread, outcome, contrast.against
                )


def _linked(predictions: np.ndarray) -> np.ndarray:
    """Means stay as they are, and probabilities go by log odds: the second's, if there are two."""
    outputs = predictions.shape[-1]
    if outputs == 1:
        return predictions
    p = predictions[..., 1:] if outputs == 2 else predictions
    return logit(p.clip(_LEAST, 1 - _LEAST))


def in_batches(contrasts: Iterable[Contrast]) -> Iterator[ContrastBatch]:
    """As many at a time as have ``_BATCH`` rows between them."""
    remaining = iter(contrasts)
    for first in remaining:
        rows = len(next(iter(first.low.values())))
        yield ContrastBatch([first, *itertools.islice(remaining, _BATCH // rows - 1)])


def chosen_rows(rows: int, contrasts: int, budget: int) -> np.ndarray:
    """The rows to average over, so that all the contrasts have about ``budget``."""
    count = np.clip(budget // max(contrasts, 1), _FEWEST_ROWS, _MOST_ROWS)
    return np.sort(np.random.default_rng(0).permutation(rows)[:count])


def number_contrast(
    name: str, values: np.ndarray, rows: np.ndarray, spread: float, moved: Callable[[Any], Arrays]
) -> Contrast:
    """Move a number at least half a standard deviation down and up, or to its ends.

    It moves to the nearest values that occur: between those, trees are flat or jump, and say
    nothing of the step. A row with a gap is moved from the mean. ``moved`` gives the ``rows`` with
    new values of the number.
    """
    present = values[~np.isnan(values)]
    distinct = np.unique(present).astype(float)
    reach = present.std() / 2
    own = np.nan_to_num(values[rows], nan=present.mean())
    low = distinct.take(distinct.searchsorted(own - reach, side="right") - 1, mode="clip")
    high = distinct.take(distinct.searchsorted(own + reach), mode="clip")
    return Contrast(name, moved(low), moved(high), float(spread), high - low)


def table_contrasts(
    features: Sequence[Column], x: np.ndarray, rows: np.ndarray
) -> Iterator[Contrast]:
    """In the units and the levels of the table, whose encoded features are ``x``."""

    def with_values(column: Column, start: int, values: Any) -> Arrays:
        block = encode_column(column, np.full(len(rows), values))
        changed = x[rows]
        changed[:, start : start + block.shape[1]] = block
        return {"x": changed}

    start = 0
    for column in features:
        moved = partial(with_values, column, start)
        if column.kind == "number" and np.ptp(x[:, start]):
            values = column.center[0] + column.scale * x[:, start]
            if column.missing:
                values[x[:, start] == 0] = np.nan
            yield number_contrast(column.name, values, rows, column.scale, moved)
        names = [f"{column.name}={level}" for level in column.levels if not column.means]
        for code in range(1, len(names)):
            spread = float(x[:, start + code - 1].std())
            yield Contrast(names[code], moved(0), moved(code), spread, against=names[0])
        start += len(column.labels)
