"""What the two-stage methods share: a first stage that is refitted, or fitted on a split."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pymc_lupi.api.pair import Rows
from pymc_lupi.models.training import Training
from pymc_lupi.solvers.network import Network, fit_network

UNCERTIFIED = (
    "The first stage was fitted on the same rows, so no certificate holds. Pass split= to the "
    "builder to fit it on rows of its own."
)


@dataclass(frozen=True, eq=False)
class Stage:
    """Learns a second stage's containers from some of the rows."""

    rows: Training
    learn: Callable[[Training], Rows]

    def always(self, privileged: Rows, train: np.ndarray, rng: np.random.Generator) -> Rows:
        """Learn from the rows ``train``, with this PI in place of theirs."""
        return self.learn(replace(self.rows, x_star=privileged["x_star"]).take(train))

    def never(self, train: np.ndarray, rng: np.random.Generator) -> Rows:
        """Learn from the rows ``train``."""
        return self.learn(self.rows.take(train))


def point_network(
    rows: Training, direct: np.ndarray, inputs: np.ndarray, hidden: int, prior_sd: float, seed: int
) -> Network:
    """The network that best predicts the target of these rows."""
    classes = len(rows.outcome.classes or ())
    return fit_network(
        direct, inputs, rows.y, classes=classes, hidden=hidden, prior_sd=prior_sd, seed=seed
    )
