"""Draws from one tempered chain, with no evidence and no diagnostics.

That is enough for a snapshot, whose bound is about whatever draws it has.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_lupi.adapter.model.compiled import CompiledModel
from pymc_lupi.inference.draws import Draws, counted
from pymc_lupi.learners.base import Refit
from pymc_lupi.learners.smc import SmcLearner
from pymc_lupi.records.rows import Mask
from pymc_lupi.sampler.locating import explore

_BUDGET = 300_000


def rough_draws(compiled: CompiledModel, count: int, seed: int) -> Draws:
    """The chain's draws are repeated if there are fewer than ``count``."""
    target, positions = compiled.target, np.empty((1, 0))
    if compiled.dim:
        positions = explore(target, _BUDGET, np.random.SeedSequence(seed)).positions.copy()
        positions[:, target.space.counts] = positions[:, target.space.counts].round()
    order = np.resize(np.random.default_rng(seed).permutation(len(positions)), count)
    log_likelihood = compiled.log_density(positions)[1][order]
    values = counted(compiled.to_values(positions[order]), count)
    return Draws(positions[order], values, log_likelihood, len(positions))


@dataclass(frozen=True)
class RoughLearner(SmcLearner):
    """The same learner, fitted roughly."""

    def fit(self, train: Mask, count: int, seed: int, near: Draws | None, fits: int) -> Refit:
        """``near`` is ignored, since its draws have seen other rows."""
        compiled = self.truth.terms.fitted_on(train, self.predictor.changes)
        return partial(_fit, compiled, count, seed)


def _fit(compiled: CompiledModel, count: int, seed: int) -> tuple[Draws, tuple[str, ...]]:
    return rough_draws(compiled, count, seed), ()
