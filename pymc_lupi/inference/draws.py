"""Equally weighted draws from a fit."""

import math
from dataclasses import dataclass

import numpy as np

from pymc_lupi.records.estimate import Estimate
from pymc_lupi.records.rows import Arrays

NO_VARIABLE = "no variable"


@dataclass(frozen=True)
class Draws:
    """An unbiased resample in random order, so that any head of it is one too."""

    positions: np.ndarray
    values: Arrays
    log_likelihood: np.ndarray
    ess: float
    """The effective size of the run that they were taken from."""

    def __len__(self) -> int:
        return len(self.positions)

    def head(self, count: int) -> "Draws":
        """The first draws."""
        first = slice(count)
        values = take(self.values, first)
        return Draws(self.positions[first], values, self.log_likelihood[first], self.ess)

    def mean(self, values: np.ndarray) -> Estimate:
        """The posterior mean of one value for each of the first draws."""
        if not np.isfinite(values).all():
            return Estimate(math.inf if values.max() == math.inf else -math.inf, math.inf)
        error = values.std() * math.sqrt(1 / len(values) + 1 / self.ess)
        return Estimate(float(values.mean()), float(error))


def affordable(cells: float, rows: int, least: int, most: int) -> int:
    """How many draws make about ``cells`` evaluations on that many rows."""
    return int(np.clip(cells // rows, least, most))


def count_draws(values: Arrays) -> int:
    """How many draws there are; a model with no free variable has one."""
    return len(next(iter(values.values()))) if values else 1


def counted(values: Arrays, count: int) -> Arrays:
    """Draws that know their number even when the model has no free variable."""
    return values or {NO_VARIABLE: np.zeros(count)}


def take(values: Arrays, index: slice | np.ndarray) -> Arrays:
    """The same entries of each array's first axis."""
    return {name: array[index] for name, array in values.items()}
