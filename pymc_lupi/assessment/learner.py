"""What an assessment needs of a model, whatever fits it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np

from pymc_lupi.assessment.placebo import permute_arrays
from pymc_lupi.results.record import Arrays, Mask, RowSelection
from pymc_lupi.smc.draws import Draws
from pymc_lupi.tables.dataset import Units
from pymc_lupi.wrapping.predictive import Predictive


@dataclass(frozen=True)
class Rows:
    """Which rows are left out together, and the arrays that a placebo needs."""

    units: Units
    privileged: Arrays = field(default_factory=dict)
    ordinary: Sequence[np.ndarray] = ()
    """What the placebo keeps the PI's link to. In both, each array has one entry per row."""
    permute: Callable[[np.random.Generator], Arrays] | None = None
    """Gives the placebo's PI, where permuting its residuals would not do."""

    @property
    def everything(self) -> Mask:
        """The mask that keeps every row."""
        return np.ones(len(self.units.labels), dtype=bool)

    def placebo(self, rng: np.random.Generator) -> "Rows":
        """The same rows, with PI that says nothing more than the ordinary inputs do."""
        return replace(self, privileged=self.privileged | (self.permute or self._permuted)(rng))

    def _permuted(self, rng: np.random.Generator) -> Arrays:
        return permute_arrays(self.privileged, self.ordinary, (), rng)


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


class Deployment(Protocol):
    """A map T. It is handed ``always``, the always-PI learner's own predictor."""

    @property
    def averages(self) -> bool:
        """Whether it averages the always-PI model over the PI, and does not use the baseline's."""

    def deploy(self, always: Any, train: Mask) -> Predictive:
        """What predicts without PI, with whatever T learns taken from the masked rows."""

    def out_of_sample(self, always: Any, units: Units, rng: np.random.Generator) -> Predictive:
        """The same for the training rows, having learned nothing from the row that it reads."""


class Forecaster(Protocol):
    """A model with its draws, which reads encoded rows and no PI."""

    def predict(self, rows: Arrays, seed: int) -> Arrays:
        """``p`` as (rows, classes), or ``mean`` with a 95% interval's ``lower`` and ``upper``."""

    def limits(self, rows: Arrays, seed: int) -> np.ndarray:
        """The ends of each probability's 95% interval, as (2, rows, classes)."""

    def log_score(self, rows: Arrays, seed: int) -> np.ndarray:
        """The log of each row's density, averaged over the draws."""


@dataclass(frozen=True)
class CrossFitted:
    """Reads each fold of the training rows with the predictor that was learned without it."""

    folds: list[tuple[Mask, Predictive]]

    @classmethod
    def of(
        cls, train: Callable[[Mask], Predictive], units: Units, rng: np.random.Generator
    ) -> "CrossFitted":
        """Deal the units into folds, and learn without each."""
        return cls([(held_out, train(~held_out)) for held_out in units.folds(rng)])

    def read(
        self,
        names: Sequence[str],
        values: Arrays,
        selection: RowSelection,
        rng: np.random.Generator,
        *,
        precise: bool = False,
    ) -> Arrays:
        """See :class:`~pymc_lupi.wrapping.rows.predictor.Predictive`."""
        found: Arrays = {}
        for held_out, predictor in self.folds:
            if (inside := held_out[selection.index]).any():
                rows = RowSelection(selection.index[inside])
                for name, part in predictor.read(names, values, rows, rng, precise=precise).items():
                    if name not in found:
                        found[name] = np.empty((len(part), len(inside), *part.shape[2:]))
                    found[name][:, inside] = part
        return found
