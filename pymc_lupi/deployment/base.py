"""What scoring and predicting need of a deployment, whatever fitted the posterior."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from pymc_lupi.inference.predictive import Predictive
from pymc_lupi.inference.units import Units
from pymc_lupi.records.rows import Arrays, Mask, RowSelection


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
        """See :class:`~pymc_lupi.adapter.rows.predictor.Predictive`."""
        found: Arrays = {}
        for held_out, predictor in self.folds:
            if (inside := held_out[selection.index]).any():
                rows = RowSelection(selection.index[inside])
                for name, part in predictor.read(names, values, rows, rng, precise=precise).items():
                    if name not in found:
                        found[name] = np.empty((len(part), len(inside), *part.shape[2:]))
                    found[name][:, inside] = part
        return found
