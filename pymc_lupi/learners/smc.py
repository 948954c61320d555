"""A PyMC model as a learner: it is fitted by SMC, and rows are left out by weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from pymc_lupi.adapter.model.compiled import CompiledModel
from pymc_lupi.adapter.rows.predictor import ModelPredictor
from pymc_lupi.execution.workers import Workers
from pymc_lupi.inference.draws import Draws, counted
from pymc_lupi.inference.rows import Rows
from pymc_lupi.learners.base import Refit
from pymc_lupi.learners.fitting import sample_compiled
from pymc_lupi.learners.options import Options
from pymc_lupi.learners.side import Side
from pymc_lupi.records.rows import Arrays, Mask
from pymc_lupi.sampler.run import Run

# A refit is only for its draws, so its evidence need not be sharp.
_REFIT_TOLERANCE = 0.05
_START_DRAWS = 1024


@dataclass(frozen=True)
class SmcLearner:
    """A :class:`~pymc_lupi.learners.base.Learner` of one side of a pair."""

    truth: Side
    predictor: ModelPredictor
    options: Options
    privileged: Arrays | None
    """The PI that the model was built on. The baseline has none, and ignores the placebo's."""
    stage: Callable[[Arrays, Mask, np.random.Generator], Arrays] | None = None
    """Gives the containers that a first stage learns from the PI of the masked rows."""

    def prepared(self, rows: Rows, train: Mask, rng: np.random.Generator) -> Self:
        """The model with the placebo's PI, and its first stage's results, in its containers."""
        own = rows.privileged if self.privileged is None else self.privileged
        changes = {
            name: a
            for name, a in rows.privileged.items()
            if a is not own.get(name) and name in self.predictor.data and np.isfinite(a).all()
        }
        changes |= self.stage(rows.privileged, train, rng) if self.stage else {}
        return replace(self, predictor=self.predictor.with_data(changes))

    def fit(self, train: Mask, count: int, seed: int, near: Draws | None, fits: int) -> Refit:
        """A first stage can move the posterior anywhere, so its refits start from the prior."""
        compiled = self.truth.terms.fitted_on(train, self.predictor.changes).one_of(fits)
        options = replace(self.options, tolerance=max(self.options.tolerance, _REFIT_TOLERANCE))
        start = None if near is None or self.stage else near.positions[:_START_DRAWS]
        return partial(_refit, compiled, options, seed, count, start)

    def log_likelihood(self, values: Arrays) -> np.ndarray:
        """All of each row's terms, as (draws, rows)."""
        return self.truth.terms.log_likelihood(values, self.predictor.changes)


def _refit(
    compiled: CompiledModel, options: Options, seed: int, count: int, start: np.ndarray | None
) -> tuple[Draws, tuple[str, ...]]:
    run = sample_compiled(compiled, options, seed, Workers.inline(), start=start, draws_only=True)
    return resample_run(compiled, run, count, np.random.default_rng(seed)), run.doubts


def resample_run(compiled: CompiledModel, run: Run, count: int, rng: np.random.Generator) -> Draws:
    """Resample a run by its raw weights."""
    index = run.resample(count, rng)
    ess = run.health.ess if run.log_z.mcse else math.inf
    positions = run.positions[index]
    values = counted(compiled.to_values(positions), count)
    return Draws(positions, values, run.log_likelihood[index], ess)
