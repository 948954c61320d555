"""What the two-stage methods share: a first stage that is refitted, or fitted on a split."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_lupi.inference.permutation import permute_residuals
from pymc_lupi.learners.pair import FirstStage
from pymc_lupi.models.training import Training
from pymc_lupi.records.rows import Arrays
from pymc_lupi.solvers.network import Network, fit_network

type Stage = Callable[[Training], Arrays]

_UNCERTIFIED = (
    "The first stage was fitted on the same rows, so no certificate holds. Pass split= to the "
    "builder to fit it on rows of its own."
)


@dataclass(frozen=True, eq=False)
class Stages:
    """How each model's containers are learned from ``source``, which may be the models' rows."""

    rows: Training
    source: Training
    always: Stage
    never: Stage | None = None

    def fields(self) -> dict[str, Any]:
        """What a pair needs to refit the stages in its folds and its placebo."""
        if self.source is not self.rows:
            return {"permute": self._placebo}
        never = self._refit_never if self.never else None
        stage = FirstStage({"x_star": self.rows.x_star}, self._refit_always, never)
        return {"first_stage": stage, "uncertified": _UNCERTIFIED}

    def _refit_always(
        self, privileged: Arrays, train: np.ndarray, rng: np.random.Generator
    ) -> Arrays:
        return self.always(replace(self.rows, x_star=privileged["x_star"]).take(train))

    def _refit_never(self, train: np.ndarray, rng: np.random.Generator) -> Arrays:
        return self.never(self.rows.take(train)) if self.never else {}

    def _placebo(self, rng: np.random.Generator) -> Arrays:
        """The PI is permuted in the rows that were set aside too, and the stage learned again."""
        rows, source = (
            replace(part, x_star=permute_residuals(part.x_star, part.x, rng))
            for part in (self.rows, self.source)
        )
        return {"x_star": rows.x_star} | self.always(source)


def point_network(
    rows: Training, direct: np.ndarray, inputs: np.ndarray, hidden: int, prior_sd: float, seed: int
) -> Network:
    """The network that best predicts the target of these rows."""
    classes = len(rows.outcome.classes or ())
    return fit_network(
        direct, inputs, rows.y, classes=classes, hidden=hidden, prior_sd=prior_sd, seed=seed
    )
