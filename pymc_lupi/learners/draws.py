"""Equally weighted draws from a fit."""

import math
from dataclasses import dataclass

import numpy as np

from pymc_lupi.adapter.model.compiled import CompiledModel
from pymc_lupi.adapter.rows.predictor import counted, take
from pymc_lupi.inference.importance import effective_size
from pymc_lupi.records.estimate import Estimate
from pymc_lupi.records.rows import Arrays
from pymc_lupi.sampler.run import Run


@dataclass(frozen=True)
class Draws:
    """An unbiased resample in random order, so that any head of it is one too."""

    positions: np.ndarray
    values: Arrays
    log_likelihood: np.ndarray
    ess: float
    """The effective size of the run that they were taken from."""

    @classmethod
    def of(cls, compiled: CompiledModel, run: Run, count: int, rng: np.random.Generator) -> "Draws":
        """Resample a run by its raw weights."""
        index = run.resample(count, rng)
        ess = float(effective_size(run.log_weights)) if run.log_z.mcse else math.inf
        positions = run.positions[index]
        values = counted(compiled.to_values(positions), count)
        return cls(positions, values, run.log_likelihood[index], ess)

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
