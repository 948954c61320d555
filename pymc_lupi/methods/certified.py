"""The predictor that a table's certificate is about: its snapshots, each with its own encoding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_lupi.errors import LupiError
from pymc_lupi.methods.registry import restore
from pymc_lupi.results.certificates import Snapshot
from pymc_lupi.results.predictor import draws_of
from pymc_lupi.results.record import Arrays
from pymc_lupi.results.table import TargetColumn
from pymc_lupi.solvers.forecasts import Forecast, Mixture, averaged
from pymc_lupi.stacking.stack import Stack
from pymc_lupi.tables.encoding import encode_features
from pymc_lupi.tables.table import Table

_BLOCK = 2000
# A snapshot that averages over the PI must be the same function when it is scored and shipped.
_SEED = 0


@dataclass(frozen=True, eq=False)
class Restored:
    """One snapshot, ready to predict in the target's own units."""

    snapshot: Snapshot

    def forecast(self, cells: Table, x_star: np.ndarray | None = None) -> Forecast:
        """An oracle reads its PI as further features."""
        table = self.snapshot.table
        assert table is not None
        x = encode_features(cells, table.features)[0]
        found = self._model.forecast(x if x_star is None else np.hstack([x, x_star]), _SEED)
        if isinstance(found, Mixture):
            return found.rescaled(table.target.center, table.target.scale)
        return found

    @cached_property
    def _model(self) -> Stack:
        table, trace = self.snapshot.table, self.snapshot.trace
        if table is None or self.snapshot.stacked:
            return Stack.from_tree(trace)
        return restore(table, draws_of(trace), deployed=self.snapshot.deployed)  # type: ignore[return-value]


def blocks_of(cells: Table) -> list[Table]:
    """Few enough rows at a time to hold every draw's prediction."""
    places = np.arange(len(cells.frame)) // _BLOCK
    return [cells.take(places == place) for place in range(places.max(initial=0) + 1)]


@dataclass(frozen=True, eq=False)
class Certified:
    """Forecasts rows that come with their ``cells``, which each snapshot encodes for itself."""

    target: TargetColumn
    snapshots: Sequence[Snapshot]
    convex: bool
    """If not, the snapshots' average has no bound, and each row goes to one of them."""

    def predict(self, rows: Arrays, seed: int) -> Arrays:
        found = [[self._summary(each) for each in block] for block in self._forecasts(rows)]
        return {
            name: self._chosen([[each[name] for each in block] for block in found], seed)
            for name in found[0][0]
        }

    def limits(self, rows: Arrays, seed: int) -> np.ndarray:
        raise LupiError("The certified predictor's probabilities have no intervals. Use another.")

    def log_score(self, rows: Arrays, seed: int) -> np.ndarray:
        y, found = self.target.center + self.target.scale * rows["y"], []
        for start, block in zip(range(0, len(y), _BLOCK), self._forecasts(rows), strict=True):
            own = y[start : start + _BLOCK]
            found.append([
                each.log_density(own) + np.log(self.target.scale)
                if isinstance(each, Mixture)
                else np.log(each[np.arange(len(own)), own.astype(int)])
                for each in block
            ])  # fmt: skip
        return self._chosen(found, seed)

    def _forecasts(self, rows: Arrays) -> Iterator[list[Forecast]]:
        for cells in blocks_of(rows["cells"]):  # type: ignore[arg-type]
            each = [restored.forecast(cells) for restored in self._restored]
            yield [averaged(each, self._weights)] if self.convex else each

    def _summary(self, forecast: Forecast) -> Arrays:
        """In the units of the whole table's encoding, as every forecaster's are."""
        if not isinstance(forecast, Mixture):
            return {"p": forecast}
        law = forecast.rescaled(-self.target.center / self.target.scale, 1 / self.target.scale)
        return {"mean": law.mean, "lower": law.quantile(0.025), "upper": law.quantile(0.975)}

    def _chosen(self, blocks: list[list[np.ndarray]], seed: int) -> np.ndarray:
        found = np.concatenate(blocks, axis=1)
        if self.convex:
            return found[0]
        rows = np.arange(found.shape[1])
        drawn = np.random.default_rng(seed).choice(len(found), len(rows), p=self._weights)
        return found[drawn, rows]

    @cached_property
    def _restored(self) -> list[Restored]:
        return [Restored(snapshot) for snapshot in self.snapshots]

    @property
    def _weights(self) -> list[float]:
        return [snapshot.weight for snapshot in self.snapshots]
