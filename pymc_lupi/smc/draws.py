"""Equally weighted draws from a fit."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pymc_lupi.execution.memory import fitting
from pymc_lupi.results.record import Arrays, Estimate

NO_VARIABLE = "no variable"
FEWEST_DRAWS = 500
"""The fewest draws that score a row, however many rows there are."""
_ARRAYS = 5
"""About how many arrays of draws by rows are held while a block is scored."""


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
    """How many draws make about ``cells`` evaluations on that many rows.

    That sizes the work. With many rows ``least`` prevails, and :func:`blocks` bounds the memory.
    """
    return int(np.clip(cells // rows, least, most))


def blocks(count: int, across: int, width: int = 1) -> list[slice]:
    """Even blocks of ``count`` rows under ``across`` draws, or of draws on rows, within budget.

    One of the arrays, such as the classes' probabilities, has ``width`` numbers for each pair.
    """
    if count <= min(fitting(across, _ARRAYS), fitting(across * width)):
        return [slice(0, count)]
    return even_slices(count, fitting(across * width, _ARRAYS))


def even_slices(count: int, most: int) -> list[slice]:
    """The fewest consecutive slices of at most ``most`` items, as alike in length as can be."""
    parts = math.ceil(count / most)
    return [slice(k * count // parts, (k + 1) * count // parts) for k in range(parts)]


def is_large(rows: int) -> bool:
    """Whether that many rows are too many for one block, even under the fewest draws."""
    return rows > fitting(FEWEST_DRAWS, _ARRAYS)


def side_by_side(parts: Iterable[Arrays], rows: int) -> Arrays:
    """Outputs for consecutive blocks of rows as one array each, without holding them twice."""
    found: Arrays = {}
    start = 0
    for part in parts:
        for name, array in part.items():
            if name not in found:
                found[name] = np.empty((len(array), rows, *array.shape[2:]), array.dtype)
            found[name][:, start : start + array.shape[1]] = array
        start += array.shape[1]
    return found


def count_draws(values: Arrays) -> int:
    """How many draws there are; a model with no free variable has one."""
    return len(next(iter(values.values()))) if values else 1


def counted(values: Arrays, count: int) -> Arrays:
    """Draws that know their number even when the model has no free variable."""
    return values or {NO_VARIABLE: np.zeros(count)}


def take(values: Arrays, index: slice | np.ndarray) -> Arrays:
    """The same entries of each array's first axis."""
    return {name: array[index] for name, array in values.items()}
