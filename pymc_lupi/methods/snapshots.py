"""A table's snapshots as forecasters, and the certified predictor that they make up.

A snapshot is a model that was fitted to part of a table. It learned its own encoding from that
part, so it is handed the rows' ``cells`` and encodes them itself.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_lupi.methods.forecasts import DrawForecast, DrawForecaster
from pymc_lupi.methods.registry import restore
from pymc_lupi.results.certificates import Snapshot
from pymc_lupi.results.predictor import draws_of
from pymc_lupi.results.record import Arrays
from pymc_lupi.results.table import TableRecord, TargetColumn
from pymc_lupi.solvers.amounts import Amounts
from pymc_lupi.solvers.forecasts import ClosedForm, Forecast, Mixture, Probabilities, averaged
from pymc_lupi.stacking.stack import Stack
from pymc_lupi.tables.encoding import encode_features
from pymc_lupi.tables.table import Table

_BLOCK = 2000
# A snapshot that averages over the PI must be the same function when it is scored and shipped.
_SEED = 0


@dataclass(frozen=True, eq=False)
class SnapshotForecaster:
    """One snapshot, which predicts in the target's own units."""

    snapshot: Snapshot
    privileged: Callable[[Table, np.ndarray], np.ndarray] | None = None
    """For an oracle: from the cells and the features, to the PI that it reads after them."""
    block = _BLOCK

    @property
    def categorical(self) -> bool:
        return bool(self._table.target.levels)

    def forecast(self, rows: Arrays, seed: int) -> ClosedForm:
        cells, target = Table(rows["cells"], None), self._table.target
        x = encode_features(cells, self._table.features)[0]
        if self.privileged:
            x = np.hstack([x, self.privileged(cells, x)])
        found = self._model.forecast({"x": x}, _SEED)
        if isinstance(found, DrawForecast):
            found = found.closed_form()
        if isinstance(found, Mixture):
            if target.power and not isinstance(found, Amounts):
                return Amounts.of(found, target.power)
            return found.rescaled(target.center, target.scale)
        # One snapshot's doubt about its weights says nothing of the average of several.
        return Probabilities(found.mean)

    @property
    def _table(self) -> TableRecord:
        assert self.snapshot.table is not None
        return self.snapshot.table

    @cached_property
    def _model(self) -> Stack | DrawForecaster:
        snapshot = self.snapshot
        if snapshot.stacked:
            return Stack.from_tree(snapshot.trace)
        return restore(self._table, draws_of(snapshot.trace), deployed=snapshot.deployed)


@dataclass(frozen=True, eq=False)
class Certified:
    """The predictor that a table's certificate is about, in the whole table's encoded units."""

    target: TargetColumn
    models: Sequence[SnapshotForecaster]
    convex: bool
    """If the loss is not, the snapshots' average has no bound, and each row goes to one of them."""
    block = _BLOCK

    @property
    def categorical(self) -> bool:
        return bool(self.target.levels)

    def forecast(self, rows: Arrays, seed: int) -> Forecast:
        weights = [model.snapshot.weight for model in self.models]
        parts = [self._encoded(model.forecast(rows, seed)) for model in self.models]
        if self.convex:
            return averaged(parts, weights)
        # One stream runs through all the blocks, or each would repeat the first one's choices.
        places = rows["places"]
        chosen = np.random.default_rng(seed).choice(len(parts), places[-1] + 1, p=weights)
        return _OneForEachRow(parts, chosen[places])

    def _encoded(self, forecast: ClosedForm) -> ClosedForm:
        if isinstance(forecast, Probabilities):
            return forecast
        return forecast.rescaled(-self.target.center / self.target.scale, 1 / self.target.scale)


@dataclass(frozen=True, eq=False)
class _OneForEachRow:
    parts: Sequence[ClosedForm]
    chosen: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self._pick([part.mean for part in self.parts])

    def quantile(self, shares: Sequence[float]) -> np.ndarray:
        return self._pick([part.quantile(shares).T for part in self.parts]).T

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return self._pick([part.log_density(y) for part in self.parts])

    def _pick(self, arrays: list[np.ndarray]) -> np.ndarray:
        return np.array(arrays)[self.chosen, np.arange(len(self.chosen))]
