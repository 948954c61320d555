"""A certificate's loss at the draws of a user's own models.

A PAC-Bayes bound is about the Gibbs risk, so it needs each draw's own loss. A progressive bound is
about a snapshot, so it needs one loss for each row. The CRPS scores a whole distribution, and is
estimated from simulated outcomes.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from pymc_lupi.assessment.criterion import Criterion
from pymc_lupi.comparison.deployment.kernel_predictor import KernelPredictor
from pymc_lupi.comparison.problem import Problem, Side, prepared_loss
from pymc_lupi.losses import Loss, Unbounded, WindowCrps, crps, resolve_loss, zero_one
from pymc_lupi.results.record import Arrays, Mask, RowSelection
from pymc_lupi.smc.draws import blocks, count_draws
from pymc_lupi.solvers.forecasts import window_crps
from pymc_lupi.tables.dataset import Units
from pymc_lupi.wrapping.predictive import SEPARATE, Predictive


def certificate_loss(problem: Problem) -> Loss | None:
    """The user's, or the default. Raises for a loss that cannot score the models."""
    if problem.never.predictor.target.losses is not None:
        return Loss(problem.target, lambda *_: None)  # A Risk brings its own losses.
    if problem.pair.loss is not None:
        loss = resolve_loss(problem.pair.loss)
    elif problem.loss:
        return zero_one()
    elif any(side.predictor.target.categorical for side in problem.sides):
        return None
    else:
        loss = crps()
    if isinstance(loss, Unbounded):
        for side in problem.sides:
            prepared_loss(loss, side.predictor)
    if isinstance(loss, WindowCrps) and not all(map(can_draw, problem.sides)):
        return None
    return loss


def can_draw(side: Side) -> bool:
    """Whether outcomes can be simulated for each row."""
    predictor = side.predictor
    target = predictor.target
    if target.separate is None or not (target.outcome and target.rows):
        return False
    try:
        drawn = _drawn(predictor, predictor.probe(2), predictor.training, np.random.default_rng(0))
    except Exception:  # A density need not come with a way to draw.
        return False
    return drawn.shape[1:] == side.outcomes(predictor.training).shape


@dataclass(frozen=True)
class ModelLosses:
    """Scores training rows by a criterion. Nothing is capped yet."""

    problem: Problem
    criterion: Criterion

    @classmethod
    def settle(cls, problem: Problem, loss: Loss, aside: Mask, scored: int) -> "ModelLosses":
        """The window, if there is one, comes from the rows that are set ``aside``."""
        predictor = problem.never.predictor
        known = predictor.target.outcome is not None
        y = predictor.outcomes(predictor.training) if known else np.full(len(aside), np.nan)
        return cls(problem, Criterion.settle(loss, y, aside, scored))

    def by_draw(
        self, side: Side, predictor: Predictive, values: Arrays, index: np.ndarray, rng: Generator
    ) -> np.ndarray:
        """As (draws, rows). The CRPS is estimated, without bias, from two outcomes."""
        criterion = self.criterion
        rows = RowSelection(index)
        if criterion.window:
            drawn = np.array([_drawn(predictor, values, rows, rng) for _ in range(2)])
            found = window_crps(drawn, side.outcomes(rows), criterion.window, independent=True)
        elif isinstance(criterion.loss, Unbounded):
            prepared = prepared_loss(criterion.loss, side.predictor)
            outputs = predictor.read(prepared.needs, values, rows, rng, precise=True)
            needed = {name: outputs[name] for name in prepared.needs}
            found = prepared.batched(needed, side.outcomes(rows)) / criterion.scale
        else:
            return side.read_losses(predictor, values, rows, rng)
        return found.reshape(*found.shape[:2], -1).mean(axis=2)

    def by_row(
        self, side: Side, predictor: Predictive, values: Arrays, rows: Mask, rng: Generator
    ) -> np.ndarray:
        """The CRPS of the posterior predictive, or any other loss's mean over the draws."""
        window = self.criterion.window
        index = np.flatnonzero(rows)
        found = []
        for part in blocks(len(index), count_draws(values), self.problem.width):
            if window:
                selection = RowSelection(index[part])
                drawn = _drawn(predictor, values, selection, rng)
                own = window_crps(drawn, side.outcomes(selection), window, independent=False)
                found.append(own.reshape(len(own), -1).mean(axis=1))
            else:
                found.append(self.by_draw(side, predictor, values, index[part], rng).mean(axis=0))
        return np.concatenate(found)

    def description(self, units: Units) -> dict[str, Any]:
        """The trivial predictor's loss, and whether the loss is convex."""
        predictor = self.problem.never.predictor
        if predictor.target.outcome is None:
            return {"trivial": None, "convex": False}
        y = predictor.outcomes(predictor.training)
        classes = predictor.classes
        trivial = self.criterion.trivial(y, classes, units)
        return {"trivial": trivial, "convex": self.criterion.is_convex(classes)}


def _drawn(
    predictor: Predictive, values: Arrays, selection: RowSelection, rng: Generator
) -> np.ndarray:
    if isinstance(predictor, KernelPredictor):
        # One draw of the PI for each outcome, since a mean of outcomes is no outcome.
        predictor = replace(predictor, draws=count_draws(values), movable=None)
    return predictor.read([SEPARATE], values, selection, rng)[SEPARATE].astype(float)
