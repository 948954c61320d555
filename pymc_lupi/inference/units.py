"""What is left out together: single rows, or whole groups."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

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
