"""The rows that are learned from, and every way in which they are split.

Rows that are not independent, such as one patient's visits, form a *unit*. A split never divides a
unit, or a model would be scored on rows that it had all but seen. Cross-validation, the folds of a
stack and the blocks of a progressive certificate are therefore all made here, from ``Units``.

Rows that follow one another in time are cut into five *periods* instead. The last two are each
predicted from the ones before, as the future will be from the past.
"""

import hashlib
import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_lupi.execution.options import child_seed
from pymc_lupi.results.record import Arrays, Mask
from pymc_lupi.results.table import TableRecord, TargetColumn, TargetKind
from pymc_lupi.tables.table import Table

FEWEST_UNITS = 5
"""The fewest rows or groups on which a gain is measured, or a snapshot is trained."""
WARM_UP = 0.2
# Each block is a fit. Blocks that grow by one factor keep the snapshots nearly as well trained as
# twice as many of equal size would.
_BLOCKS = 5
FOLDS = 10
STACK_FOLDS = 5
_PERIOD_STARTS = np.array([0.4 / 3, 0.8 / 3, 0.4, 0.7])
FIRST_SCORED = 3
"""Of the periods. Those before it predict one another, which the first stack needs for its shares.
With only two of them, its noise is too rough to show a gain."""
FREE = -1
"""The fold of an unlabelled row whose unit has no labelled row. It is never held out."""
_FEW_ROWS = 2_000
"""Up to here, repeating the folds steadies a stack and its gain by enough to be worth the time."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """Encoded rows, and how they were sampled.

    The rows with a target come first, so ``y`` may be shorter than the other arrays.
    """

    record: TableRecord
    x: np.ndarray
    x_star: np.ndarray
    """The PI, with NaN where it was not measured."""
    y: np.ndarray
    groups: np.ndarray | None = None
    event: np.ndarray | None = None
    """False where the privileged time was censored."""
    selected: bool = False
    """Whether all the rows together are a sample of new ones, but those with a target are not."""
    weights: np.ndarray | None = None
    """How many rows of the population each labelled row stands for, scaled to a mean of 1."""
    time: np.ndarray | None = None
    """Any numbers that order the rows, if they depend on one another in that order."""
    cells: Table | None = None
    """The columns in use, read but not encoded."""
    leaking: frozenset[str] = frozenset()
    """The privileged columns that give the target away."""
    identifying: frozenset[str] = frozenset()
    """The columns that look like identifiers."""
    seed: int = 0
    """For whatever a method learns at random while it builds its pair."""

    @classmethod
    def of_arrays(
        cls,
        kind: TargetKind,
        classes: int,
        x: np.ndarray,
        x_star: np.ndarray,
        y: np.ndarray,
        **sampling: Any,
    ) -> "Dataset":
        """Rows that came from no table, so their columns have no description."""
        target = TargetColumn("y", kind, "", levels=tuple(map(str, range(classes))))
        return cls(TableRecord(None, "", len(y), target, (), ()), x, x_star, y, **sampling)

    @property
    def n(self) -> int:
        """How many rows have a target."""
        return len(self.y)

    @property
    def n_unlabelled(self) -> int:
        """How many have none."""
        return len(self.x) - self.n

    @property
    def is_labelled(self) -> Mask:
        """Which rows have a target."""
        return np.arange(len(self.x)) < self.n

    @property
    def labelled(self) -> "Dataset":
        """Those rows alone. Nothing is copied."""
        return self.take(slice(self.n))

    @property
    def kind(self) -> TargetKind:
        """That of ``y``, which for an amount is a number."""
        return self.record.target.modelled

    @property
    def classes(self) -> int:
        """How many the target has; 0 for a number or a count."""
        return len(self.record.target.levels)

    @property
    def lines(self) -> pd.Index:
        """Each row's label in the table that it was prepared from."""
        assert self.cells is not None
        return self.cells.frame.index

    @property
    def raw_y(self) -> np.ndarray:
        """The target's values as the table has them, or the codes of its classes."""
        target = self.record.target
        y = target.scored(self.y)
        return target.center + target.scale * y if target.kind == "number" else y

    @cached_property
    def outcomes(self) -> np.ndarray:
        """(outputs, rows): the target, or each of several classes against the rest."""
        several = self.y == np.arange(self.classes)[:, None]
        return (several if self.classes > 2 else self.y[None]).astype(float)

    @property
    def family(self) -> str:
        """The kind of each of ``outcomes``."""
        return "binary" if self.classes else self.kind

    @property
    def observed(self) -> Mask:
        """The rows that are not censored."""
        return np.ones(len(self.x), dtype=bool) if self.event is None else self.event

    @property
    def unrepresented(self) -> bool:
        """Whether some kinds of row are never labelled, so that no weights can make up for it."""
        return self.selected and self.weights is None

    @cached_property
    def row_weights(self) -> np.ndarray:
        """Those for a fit of the target."""
        return self.weights_for(self.outcomes)

    def weights_for(self, outcomes: np.ndarray) -> np.ndarray:
        """The weights, scaled so that a fit is as sure of these outcomes' mean as it should be.

        If the weights are unrelated to the outcomes, they then sum to Kish's effective number of
        rows. That number would count 200 cases of a rare disease, beside their controls, as two.
        """
        if self.weights is None:
            return np.ones(self.n)
        means = np.average(outcomes, 1, self.weights, keepdims=True)
        spread = self.weights * (((outcomes - means) ** 2).sum(axis=0) + 1e-300)
        return self.weights / np.average(self.weights, weights=spread)

    @property
    def zeros(self) -> np.ndarray:
        """The code of the value 0 in each column of ``x_star``; NaN in a category's."""
        codes = [
            -column.center[0] / column.scale if column.kind == "number" else np.nan
            for column in self.record.privileged
            for _ in column.labels
        ]
        return np.array(codes or 0.0)

    @cached_property
    def group_codes(self) -> np.ndarray:
        """Numbers each row's group from 0, in the order of their first rows."""
        return np.arange(len(self.x)) if self.groups is None else pd.factorize(self.groups)[0]

    @property
    def units(self) -> "Units":
        """Those of the rows that have a target."""
        return Units(self.group_codes[: self.n])

    def with_record(self, **changes: Any) -> "Dataset":
        """The same rows, with other values in some fields of their record."""
        return replace(self, record=replace(self.record, **changes))

    def take(self, kept: Mask | slice) -> "Dataset":
        """Some of the rows, encoded as before. A slice must count from the first row."""
        labelled = kept if isinstance(kept, slice) else kept[: self.n]
        return replace(
            self,
            x=self.x[kept],
            x_star=self.x_star[kept],
            y=self.y[labelled],
            groups=None if self.groups is None else self.groups[kept],
            event=None if self.event is None else self.event[kept],
            weights=None if self.weights is None else self.weights[labelled],
            time=None if self.time is None else self.time[kept],
            cells=None if self.cells is None else self.cells.take(kept),
        )

    def raw_rows(self, kept: Mask) -> Arrays:
        """The ``cells`` and the ``y`` of those labelled rows, as the table has them."""
        assert self.cells is not None
        return {"cells": self.cells.frame[: self.n][kept], "y": self.raw_y[kept]}

    def seen_with(self, train: Mask) -> Mask:
        """All the rows that a model may see, given the labelled ones that it is trained on.

        A row with no target may teach, unless a row of its group is held out.
        """
        held_out = self.group_codes[: self.n][~train]
        return np.r_[train, ~np.isin(self.group_codes[self.n :], held_out)]

    def folds(self, seed: int, repeats: int | None = None) -> "RepeatedFolds":
        """The folds of a stack: the periods, or units dealt so that each class is spread evenly."""
        if self.time is not None:
            return RepeatedFolds(periods(self.time, self.n)[None], forward=True)
        units, strata = self.units, None
        rng = np.random.default_rng(child_seed(seed, "deals"))
        # Unlabelled rows that go with a fold are boosted again for each repeat.
        if repeats is None:
            repeats = 1 if np.count_nonzero(self.group_codes < units.count) > _FEW_ROWS else 2
        if self.classes:
            strata = units.total(self.y.astype(float)) / np.bincount(units.labels)
        by_group = np.full((repeats, self.group_codes.max() + 1), FREE, dtype=np.int8)
        for repeat in by_group:
            for fold, rows in enumerate(units.folds(rng, count=STACK_FOLDS, strata=strata)):
                repeat[units.labels[rows]] = fold
        return RepeatedFolds(by_group[:, self.group_codes])

    def shuffled(self, rng: np.random.Generator, strata: np.ndarray) -> "Dataset":
        """With whole rows of the PI permuted among the rows of each stratum."""
        donor = shuffle_within(strata, rng)
        event = None if self.event is None else self.event[donor]
        return replace(self, x_star=self.x_star[donor], event=event)

    def digest(self) -> str:
        """The same for the same rows, encoded the same way."""
        digest = hashlib.sha256(repr((self.kind, self.x.shape)).encode())
        digest.update(repr([column.labels for column in self.record.privileged]).encode())
        digest.update(repr(self.record.sampling).encode())
        for values in (
            self.x,
            self.x_star,
            self.y,
            self.groups,
            self.event,
            self.weights,
            self.time,
        ):
            digest.update(b"" if values is None else values.tobytes())
        return digest.hexdigest()


@dataclass(frozen=True)
class Units:
    """``labels`` numbers each row's unit from 0, with no gaps."""

    labels: np.ndarray

    @property
    def count(self) -> int:
        """How many units there are."""
        return int(self.labels.max()) + 1

    @property
    def grouped(self) -> bool:
        """Whether any unit has several rows."""
        return self.count < len(self.labels)

    @property
    def kind(self) -> Literal["group", "row"]:
        """What messages call a unit."""
        return "group" if self.grouped else "row"

    def among(self, rows: np.ndarray) -> tuple["Units", np.ndarray]:
        """The units of some rows, numbered afresh, and the number that each had here."""
        kept, labels = np.unique(self.labels[rows], return_inverse=True)
        return Units(labels), kept

    def total(self, values: np.ndarray) -> np.ndarray:
        """Sum the last axis, which is the rows, within each unit."""
        return sum_by(self.labels, values, self.count)

    def folds(
        self,
        rng: np.random.Generator,
        chosen: np.ndarray | None = None,
        count: int = FOLDS,
        strata: np.ndarray | None = None,
    ) -> list[np.ndarray]:
        """Deal the chosen units, or all, into at most ``count`` Boolean masks over the rows.

        ``strata`` has a value for each unit, and equal values are spread evenly.
        """
        units = rng.permutation(self.count if chosen is None else np.flatnonzero(chosen))
        if strata is not None:
            units = units[np.argsort(strata[units], kind="stable")]
        return [np.isin(self.labels, units[k::count]) for k in range(min(count, len(units)))]

    def blocks(self, rng: np.random.Generator) -> list["Block"]:
        """Shuffle the units, and cut them into a warm-up and the blocks that are scored in turn."""
        count = self.count
        place = rng.permutation(count)[self.labels]
        first = max(round(WARM_UP * count), min(FEWEST_UNITS, count // 2), 1)
        ends = np.unique(np.geomspace(first, count, _BLOCKS + 1).round().astype(int)).tolist()
        return [
            Block(place < start, (start <= place) & (place < end), (end - start) / (count - first))
            for start, end in itertools.pairwise(ends)
        ]


@dataclass(frozen=True, eq=False)
class Block:
    """The rows that train a snapshot, and those that it scores."""

    train: Mask
    scored: Mask
    weight: float
    """Its share of the scored units."""


def periods(time: np.ndarray, labelled: int | None = None) -> np.ndarray:
    """Each row's fold in time, going by the first ``labelled`` rows."""
    return _cut(time, _PERIOD_STARTS, labelled)


def spells(time: np.ndarray, count: int, labelled: int | None = None) -> np.ndarray:
    """The same for at most ``count`` stretches of equal size."""
    return _cut(time, np.arange(1, count) / count, labelled)


def _cut(time: np.ndarray, shares: np.ndarray, labelled: int | None) -> np.ndarray:
    """Start a stretch after each of those shares of the rows. Rows of one moment stay together."""
    moments, sizes = np.unique(time[:labelled], return_counts=True)
    starts = np.searchsorted(sizes.cumsum(), shares[: len(moments) - 1] * sizes.sum(), "right")
    # However many rows share a moment, each stretch has a moment of its own.
    before, spare = 1 + np.arange(len(starts)), len(moments) - len(starts) - 1
    starts = before + np.maximum.accumulate(np.clip(starts - before, 0, spare))
    return np.searchsorted(moments[starts], time, side="right")


def sum_by(labels: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Sum the entries of the last axis that share a label in ``range(count)``."""
    if np.array_equal(labels, np.arange(count)):
        return values
    entries = np.arange(len(labels))
    members = sparse.csr_array((np.ones(len(labels)), (labels, entries)), (count, len(labels)))
    return (members @ values.T).T


def shuffle_within(strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A permutation that keeps each row in its stratum."""
    donor = np.empty(len(strata), dtype=int)
    donor[np.argsort(strata, kind="stable")] = np.lexsort([rng.random(len(strata)), strata])
    return donor


@dataclass(frozen=True)
class Subset:
    """Some folds of one repeat, on which models are trained."""

    repeat: int
    folds: frozenset[int]


EVERYTHING = Subset(0, frozenset(range(STACK_FOLDS)))


@dataclass(frozen=True, eq=False)
class RepeatedFolds:
    """``folds`` is (repeats, rows). An unlabelled row goes with the labelled rows of its group."""

    folds: np.ndarray
    forward: bool = False
    """Whether the folds are periods of time."""

    def __len__(self) -> int:
        return len(self.folds)

    def first(self, rows: int | np.ndarray) -> "RepeatedFolds":
        """The folds of the first rows, or of those with these positions."""
        kept = slice(rows) if isinstance(rows, int) else rows
        return replace(self, folds=self.folds[:, kept].copy())

    def wholes(self) -> list[Subset]:
        """All the folds, once for each repeat."""
        return [replace(EVERYTHING, repeat=repeat) for repeat in range(len(self))]

    def subsets(self, size: int = STACK_FOLDS - 1, repeats: int | None = None) -> list[Subset]:
        """Every choice of that many folds; or in time, all the periods before each scored one."""
        if self.forward:
            return [Subset(0, frozenset(range(end))) for end in range(FIRST_SCORED, STACK_FOLDS)]
        choices = list(itertools.combinations(range(STACK_FOLDS), size))
        return [
            Subset(k, frozenset(folds)) for k in range(repeats or len(self)) for folds in choices
        ]

    def predicting(self, subset: Subset, fold: int) -> Subset:
        """Those of the subset's folds from which that fold is predicted."""
        end = max(fold, FIRST_SCORED) if self.forward else STACK_FOLDS
        return Subset(subset.repeat, subset.folds.intersection(range(end)) - {fold})

    def scored(self, subset: Subset) -> Mask:
        """The rows on which a model of these folds is scored."""
        return self.folds[0] == len(subset.folds) if self.forward else ~self.mask(subset)

    def mask(self, subset: Subset) -> Mask:
        """The rows that a model of these folds may see."""
        return np.isin(self.folds[subset.repeat], [FREE, *subset.folds])
