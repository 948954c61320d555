"""The importance weights that leave out each scored row's unit, for use in blocks of rows."""

from dataclasses import dataclass

import numpy as np

from pymc_lupi.inference.importance import leave_out_weights
from pymc_lupi.inference.scores import measured_units
from pymc_lupi.inference.units import Units, sum_by


@dataclass(frozen=True)
class LeftOut:
    """``units`` are those of the scored ``rows``."""

    rows: np.ndarray
    units: Units
    weights: np.ndarray | None
    """(draws, units); None if every unit is to be refitted."""
    failed: np.ndarray
    """The units whose weights cannot be trusted."""
    causes: np.ndarray
    """The log likelihoods of the units whose influence on one another is measured."""

    @classmethod
    def of(
        cls, log_likelihood: np.ndarray, rows: np.ndarray, units: Units, *, reweight: bool = True
    ) -> "LeftOut":
        """From each unit's log likelihood as (draws, units), which counts its unscored rows too."""
        causes = log_likelihood[:, measured_units(units.count)].astype(float)
        if not reweight:
            return cls(rows, units, None, np.ones(units.count, dtype=bool), causes)
        weights, failed = leave_out_weights(log_likelihood)
        # Even weights keep the rows that will be refitted out of the Monte Carlo error.
        weights[:, failed] = 1 / len(weights)
        return cls(rows, units, weights, failed, causes)

    def weights_of(self, part: slice) -> np.ndarray | None:
        """As (draws, rows), for a part of the rows."""
        return None if self.weights is None else self.weights.take(self.units.labels[part], axis=1)

    def measured(self, values: np.ndarray, part: slice) -> np.ndarray:
        """A part's (draws, rows) values, summed within the units of ``causes``."""
        chosen, labels = measured_units(self.units.count), self.units.labels[part]
        inside = np.isin(labels, chosen)
        return sum_by(np.searchsorted(chosen, labels[inside]), values[:, inside], len(chosen))
