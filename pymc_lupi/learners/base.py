"""What scoring needs of one side of a pair, whatever fits it."""

from collections.abc import Callable
from typing import Protocol, Self

import numpy as np

from pymc_lupi.inference.draws import Draws
from pymc_lupi.inference.predictive import Predictive
from pymc_lupi.inference.rows import Rows
from pymc_lupi.records.rows import Arrays, Mask, RowSelection

type Refit = Callable[[], tuple[Draws, tuple[str, ...]]]
"""A fit that a worker can run. It gives draws, and the diagnostics that failed."""


class Truth(Protocol):
    """The outcomes that a learner's predictions are held against, and their bounded loss."""

    @property
    def loss_inputs(self) -> tuple[str, ...]:
        """The outputs from which the loss is computed."""

    def losses(self, outputs: Arrays, selection: RowSelection) -> np.ndarray:
        """The loss, as (draws, rows)."""

    def outcomes(self, selection: RowSelection) -> np.ndarray:
        """The target's values in those rows."""


class Learner(Protocol):
    """A model of the rows, and the way to fit it."""

    @property
    def predictor(self) -> Predictive:
        """Reads rows at the draws."""

    @property
    def truth(self) -> Truth:
        """What the predictor is scored against."""

    def prepared(self, rows: Rows, train: Mask, rng: np.random.Generator) -> Self:
        """The learner of these rows, with its first stage, if any, learned from ``train``."""

    def fit(self, train: Mask, count: int, seed: int, near: Draws | None, fits: int) -> Refit:
        """The task that draws from the masked rows' posterior, which may start from ``near``.

        It is one of so many ``fits`` of this learner, which together may repay compiling.
        """

    def log_likelihood(self, values: Arrays) -> np.ndarray:
        """Each training row's, as (draws, rows)."""
