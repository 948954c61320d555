"""A certificate's loss at the draws of a user's own models."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from pymc_lupi.assessment.criterion import Criterion
from pymc_lupi.comparison.deployment.kernel_predictor import KernelPredictor
from pymc_lupi.comparison.problem import Problem, Side
from pymc_lupi.losses import Loss, Unbounded, WindowCrps, crps, resolve_loss, zero_one
from pymc_lupi.results.record import Arrays, Mask, RowSelection
from pymc_lupi.smc.draws import blocks, count_draws
from pymc_lupi.solvers.forecasts import window_crps
from pymc_lupi.tables.dataset import Units
from pymc_lupi.wrapping.predictive import SEPARATE, Predictive
from pymc_lupi.wrapping.rows.risk import BoundedLoss, prepare_loss


def certificate_loss(problem: Problem) -> Loss | None:
    """The user's, or the default. Raises for a loss that cannot score the models."""
    sides = problem.never, problem.always
    if problem.never.predictor.target.losses is not None:
        return Loss(problem.target, lambda *_: None)  # A Risk brings its own losses.
    if problem.pair.loss is None and problem.loss:
        return zero_one()
    if problem.pair.loss is None and any(side.predictor.target.categorical for side in sides):
        return None
    loss = crps() if problem.pair.loss is None else resolve_loss(problem.pair.loss)
    for side in sides:
        if isinstance(loss, Unbounded):
            _unbounded(loss, side)
        elif isinstance(loss, WindowCrps) and not can_draw(side):
            return None
    return loss


def can_draw(side: Side) -> bool:
    """Whether outcomes can be simulated for each row."""
    predictor, rng = side.predictor, np.random.default_rng(0)
    if predictor.target.separate is None or not (
        predictor.target.outcome and predictor.target.rows
    ):
        return False
    try:
        drawn = predictor.read([SEPARATE], predictor.probe(2), predictor.training, rng)[SEPARATE]
    except Exception:  # A density need not come with a way to draw.
        return False
    return drawn.shape[1:] == side.outcomes(predictor.training).shape


def _unbounded(loss: Unbounded, side: Side) -> BoundedLoss:
    predictor, rng = side.predictor, np.random.default_rng(0)
    names, rows = tuple(predictor.target.parameters), predictor.training
    return prepare_loss(
        loss, predictor.read(names, predictor.probe(), rows, rng), side.outcomes(rows)
    )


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
        self, side: Side, predictor: Predictive, values: Arrays, rows: Mask, rng: Generator
    ) -> np.ndarray:
        """As (draws, rows). The CRPS is estimated, without bias, from two outcomes."""
        loss, selection = self.criterion.loss, RowSelection(np.flatnonzero(rows))
        if window := self.criterion.window:
            drawn = np.array([_drawn(predictor, values, selection, rng) for _ in range(2)])
            found = window_crps(drawn, side.outcomes(selection), window, independent=True)
        elif isinstance(loss, Unbounded):
            prepared = _unbounded(loss, side)
            outputs = predictor.read(prepared.needs, values, selection, rng, precise=True)
            needed = {name: outputs[name] for name in prepared.needs}
            found = prepared.batched(needed, side.outcomes(selection)) / self.criterion.scale
        else:
            precise = side.loss is not None
            outputs = predictor.read(side.loss_inputs, values, selection, rng, precise=precise)
            return side.losses(outputs, selection)
        return found.reshape(*found.shape[:2], -1).mean(axis=2)

    def by_row(
        self, side: Side, predictor: Predictive, values: Arrays, rows: Mask, rng: Generator
    ) -> np.ndarray:
        """The CRPS of the posterior predictive, or any other loss's mean over the draws."""
        count, index = count_draws(values), np.flatnonzero(rows)
        found = []
        for part in blocks(len(index), count, self.problem.width):
            if window := self.criterion.window:
                selection = RowSelection(index[part])
                drawn = _drawn(predictor, values, selection, rng)
                own = window_crps(drawn, side.outcomes(selection), window, independent=False)
                found.append(own.reshape(len(own), -1).mean(axis=1))
            else:
                mask = np.isin(np.arange(len(rows)), index[part])
                found.append(self.by_draw(side, predictor, values, mask, rng).mean(axis=0))
        return np.concatenate(found)

    def description(self, units: Units) -> dict[str, Any]:
        """The trivial predictor's loss, and whether the loss is convex."""
        predictor = self.problem.never.predictor
        if predictor.target.outcome is None:
            return {"trivial": None, "convex": False}
        y, classes = predictor.outcomes(predictor.training), 0
        if predictor.target.categorical:
            rng = np.random.default_rng(0)
            p = predictor.read(["p"], predictor.probe(1), predictor.training, rng)["p"][0]
            classes = 2 if p.ndim == y.ndim else p.shape[-1]
        trivial = self.criterion.trivial(y, classes, units)
        return {"trivial": trivial, "convex": self.criterion.is_convex(classes)}


def _drawn(
    predictor: Predictive, values: Arrays, selection: RowSelection, rng: Generator
) -> np.ndarray:
    if isinstance(predictor, KernelPredictor):
        # One draw of the PI for each outcome, since a mean of outcomes is no outcome.
        predictor = replace(predictor, draws=count_draws(values), movable=None)
    return predictor.read([SEPARATE], values, selection, rng)[SEPARATE].astype(float)
