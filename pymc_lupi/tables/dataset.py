"""The rows that are learned from, the units that are left out together, and their folds."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_lupi.execution.options import child_seed
from pymc_lupi.results.record import Mask
from pymc_lupi.results.table import TargetKind

FOLDS = 10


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


def sum_by(labels: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Sum the entries of the last axis that share a label in ``range(count)``."""
    if np.array_equal(labels, np.arange(count)):
        return values
    entries = np.arange(len(labels))
    members = sparse.csr_array((np.ones(len(labels)), (labels, entries)), (count, len(labels)))
    return (members @ values.T).T


STACK_FOLDS = 5
FREE = -1
"""The fold of an unlabelled row whose unit has no labelled row. It is never held out."""
LABELLED = ("at_random", "by_privileged")
_FEW_ROWS = 2_000
"""Up to here, a second deal steadies the shares and the gain by enough to be worth its time."""


@dataclass(frozen=True, eq=False)
class Sample:
    """Encoded rows. Those with a target come first, so ``y`` may be shorter than the rest."""

    kind: TargetKind
    classes: int
    x: np.ndarray
    z: np.ndarray
    """The PI, with NaN where it was not measured."""
    y: np.ndarray
    units: np.ndarray
    """Numbers each row's group from 0, in the order of their first rows."""
    event: np.ndarray | None = None
    """False where the privileged time was censored."""
    by_privileged: bool = False
    """Whether the PI decided which rows got a target."""
    zeros: np.ndarray | float = 0.0
    """The code of the value 0 in each column of ``z``; NaN in a category's."""

    @property
    def n(self) -> int:
        """How many rows have a target."""
        return len(self.y)

    @property
    def observed(self) -> Mask:
        """The rows that are not censored."""
        return np.ones(len(self.x), dtype=bool) if self.event is None else self.event

    @property
    def labelled(self) -> Units:
        """The units of the rows that have a target."""
        return Units(self.units[: self.n])

    @property
    def family(self) -> str:
        """The kind of each of ``outcomes``."""
        return "binary" if self.classes else self.kind

    @cached_property
    def outcomes(self) -> np.ndarray:
        """(outputs, rows): the target, or each of several classes against the rest."""
        several = self.y == np.arange(self.classes)[:, None]
        return (several if self.classes > 2 else self.y[None]).astype(float)

    def shuffled(self, rng: np.random.Generator, strata: np.ndarray) -> "Sample":
        """With whole rows of the PI dealt again among the rows of each stratum."""
        donor = shuffle_within(strata, rng)
        return replace(
            self, z=self.z[donor], event=None if self.event is None else self.event[donor]
        )


def shuffle_within(strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A permutation that keeps each row in its stratum."""
    donor = np.empty(len(strata), dtype=int)
    donor[np.argsort(strata, kind="stable")] = np.lexsort([rng.random(len(strata)), strata])
    return donor


@dataclass(frozen=True)
class Subset:
    """Some folds of one deal, on which models are trained."""

    deal: int
    folds: frozenset[int]

    def without(self, fold: int) -> "Subset":
        return Subset(self.deal, self.folds - {fold})


EVERYTHING = Subset(0, frozenset(range(STACK_FOLDS)))


def subsets(deal: int, size: int) -> list[Subset]:
    """Every choice of that many folds."""
    return [Subset(deal, frozenset(c)) for c in itertools.combinations(range(STACK_FOLDS), size)]


@dataclass(frozen=True, eq=False)
class RepeatedFolds:
    """``folds`` is (deals, rows). An unlabelled row goes with the labelled rows of its group."""

    folds: np.ndarray

    @classmethod
    def of(cls, sample: Sample, seed: int) -> "RepeatedFolds":
        """Deal whole units, and spread each class evenly."""
        units, strata = sample.labelled, None
        rng = np.random.default_rng(child_seed(seed, "deals"))
        # Unlabelled rows that go with a fold are boosted again for each deal.
        count = 1 if np.count_nonzero(sample.units < units.count) > _FEW_ROWS else 2
        if sample.classes:
            strata = units.total(sample.y.astype(float)) / np.bincount(units.labels)
        by_unit = np.full((count, sample.units.max() + 1), FREE, dtype=np.int8)
        for deal in by_unit:
            for fold, rows in enumerate(units.folds(rng, count=STACK_FOLDS, strata=strata)):
                deal[units.labels[rows]] = fold
        return cls(by_unit[:, sample.units])

    def __len__(self) -> int:
        return len(self.folds)

    def first(self, rows: int | np.ndarray) -> "RepeatedFolds":
        """The deals of the first rows, or of those with these positions."""
        return RepeatedFolds(self.folds[:, slice(rows) if isinstance(rows, int) else rows].copy())

    def mask(self, subset: Subset) -> Mask:
        """The rows that a model of these folds may see."""
        return np.isin(self.folds[subset.deal], [FREE, *subset.folds])
