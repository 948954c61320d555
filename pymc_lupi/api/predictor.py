"""A model that can be shipped."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pymc_lupi.api.result import Result
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.options import child_seed
from pymc_lupi.execution.turns import in_turn
from pymc_lupi.methods.registry import restore
from pymc_lupi.methods.snapshots import Certified, SnapshotForecaster
from pymc_lupi.results.predictor import PredictorRecord
from pymc_lupi.solvers.amounts import AmountForecaster
from pymc_lupi.solvers.forecasts import log_score, predict
from pymc_lupi.stacking.stack import Stack
from pymc_lupi.tables.family import warn_of_negatives
from pymc_lupi.tables.new_rows import TableEncoder

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from pymc_lupi.comparison.problem import Problem
    from pymc_lupi.results.record import Arrays
    from pymc_lupi.solvers.forecasts import Forecaster
    from pymc_lupi.wrapping.fitted import LiveFit


class Predictor(Result[PredictorRecord]):
    """A model of a comparison or a training, which never reads PI, or a ranking's average.

    Its file, and its pickle, hold posterior draws or a stack's arrays, and no PyMC model. One that
    came from a table then predicts by itself, and any other needs ``model=``.

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_lupi as lupi
    >>> age, lab, noise = np.random.default_rng(1).normal(size=(3, 60))
    >>> rows = {"age": age, "lab": lab, "y": age + lab + noise}
    >>> pair = lupi.from_table(rows, target="y", privileged="lab", method="drop")
    >>> lupi.compare(pair, random_seed=1, progressbar=False).recommended.save("model.nc")
    >>> list(lupi.load("model.nc").predict({"age": [0.5]}))
    ['mean', 'lower', 'upper']
    """

    def __init__(
        self,
        record: PredictorRecord,
        problem: Problem | None = None,
        fits: Mapping[str, LiveFit] | None = None,
    ) -> None:
        super().__init__(record)
        self._fits = fits or {}
        self._problem = problem

    @in_turn()
    def predict(self, rows: Any, *, model: Any = None, intervals: bool = False) -> pd.DataFrame:
        """Predict the target of each row.

        Parameters
        ----------
        rows : DataFrame or dict
            Keyed by the names of the ordinary ``pm.Data`` containers. For Bambi's models and for
            a pair from a table or from ``lupi.models``, rows in the form that it was built from.
            A group that the model has not seen, or −1, gets effects from their population.
        model : pymc.Model, bambi.Model, Pair or dict, optional
            After loading, unless it came from a table: the baseline, or the pair. For a
            ranking's average, the models by name.
        intervals : bool, default False
            For classes, add ``"<class> lower"`` and ``"<class> upper"``: the ends of a 95%
            interval for each probability.

        Returns
        -------
        DataFrame
            One column of probabilities for each class, or else ``mean`` with the ``lower`` and
            ``upper`` ends of a 95% interval for the outcome.
        """
        record = self.record
        forecaster, encode = self._forecaster(model)
        seed = child_seed(record.provenance.seed, "predict")
        encoded = encode(rows) if encode else rows
        interval = intervals or not forecaster.categorical
        mean, *ends = predict(forecaster, encoded, seed, interval=interval)
        target = record.table.target if record.table else None
        if forecaster.categorical:
            labels = getattr(forecaster, "classes", None) or self._classes(mean.shape[-1])
            columns = self._by_class(mean, ends, labels)
        else:
            columns = dict(zip(("mean", "lower", "upper"), (mean, *ends), strict=True))
        if target and target.kind == "number":
            columns = {name: target.center + target.scale * a for name, a in columns.items()}
            warn_of_negatives(target, columns["mean"])
        count, *outputs = next(iter(columns.values())).shape
        index = _index(rows, count)
        if outputs:
            levels = [index, range(math.prod(outputs))]
            index = pd.MultiIndex.from_product(levels, names=["row", "output"])
        return pd.DataFrame({name: array.ravel() for name, array in columns.items()}, index=index)

    @in_turn()
    def log_score(self, rows: Any, *, model: Any = None) -> pd.Series:
        """The log predictive density of each row's target, in the target's own units.

        Parameters
        ----------
        rows : DataFrame or dict
            As for :meth:`predict`, with the target too. In a table, a row without it gets NaN.
        model : pymc.Model, bambi.Model, Pair or dict, optional
            As for :meth:`predict`.

        Returns
        -------
        Series
            Higher is better. For classes and counts, it is the log of a probability.
        """
        record = self.record
        forecaster, encode = self._forecaster(model)
        seed = child_seed(record.provenance.seed, "predict")
        if isinstance(encode, TableEncoder):
            encoded, known = encode.labelled(rows)
            if record.stacked or record.snapshots:
                encoded["y"] = encode.record.target.scored(encoded["y"])
            scores = np.full(len(known), np.nan)
            scores[known] = log_score(forecaster, encoded, seed)
        else:
            encode = getattr(encode, "holdout", encode)
            scores = log_score(forecaster, encode(rows) if encode else rows, seed)
        if record.table and record.table.target.kind == "number":
            scores -= math.log(record.table.target.scale)
        return pd.Series(scores, _index(rows, len(scores)), name="log_score")

    def effects(self) -> pd.DataFrame:
        """How far each feature moves this predictor's own prediction, on average over the rows.

        Returns
        -------
        DataFrame
            By feature, the ``effect`` with the ``lower`` and ``upper`` ends of a 95% interval. It
            is for one unit of a number, or for a level against the commonest: in the target's
            units, or for classes in log odds. With more than two, each class has its own.
        """
        effects = self.record.effects
        if effects.reason:
            raise LupiError(f"There are no effects. {effects.reason}")
        columns, found = ["effect", "lower", "upper"], effects.found
        index = pd.Index([each.feature for each in found], name="feature")
        outcomes = [each.outcome for each in found if each.outcome is not None]
        if outcomes:
            labels = self._classes(max(outcomes) + 1)
            levels = [index, [labels[k] for k in outcomes]]
            index = pd.MultiIndex.from_arrays(levels, names=["feature", "class"])
        rows = [[getattr(each, name) for name in columns] for each in found]
        return pd.DataFrame(rows, index, columns, dtype=float)

    def _by_class(
        self, p: np.ndarray, ends: list[np.ndarray], labels: Sequence[Any]
    ) -> dict[Any, np.ndarray]:
        """A column for each class, and then the ends of its interval, which must hold it."""
        columns = dict(zip(labels, np.moveaxis(p, -1, 0), strict=True))
        for k, label in enumerate(labels if ends else ()):
            columns[f"{label} lower"] = np.minimum(ends[0][:, k], p[:, k])
            columns[f"{label} upper"] = np.maximum(ends[1][:, k], p[:, k])
        return columns

    def _classes(self, count: int) -> Sequence[Any]:
        table = self.record.table
        return self.record.classes or (table and table.target.levels) or range(count)

    @cached_property
    def _stack(self) -> Stack:
        return Stack.from_tree(self.record.trace)

    @cached_property
    def _certified(self) -> Certified:
        assert self.record.table is not None
        models = [SnapshotForecaster(snapshot) for snapshot in self.record.snapshots]
        return Certified(self.record.table.target, models, self.record.convex)

    def _forecaster(self, model: Any) -> tuple[Forecaster[Any], Callable[[Any], Arrays] | None]:
        """What predicts, and what turns the user's rows into its arrays."""
        record, table = self.record, self.record.table
        withheld = record.trace.attrs.get("withheld")
        if withheld:
            raise LupiError(
                f"This result was saved with share=True, which left out {withheld}, so it cannot "
                "predict. Use a file that was saved with share=False."
            )
        if record.parts:
            from pymc_lupi.comparison.averaging import AveragedForecaster

            return AveragedForecaster.of(record, self._fits, model), None
        if table and record.snapshots:
            return self._certified, TableEncoder(table, with_cells=True)
        if table and record.stacked:
            return self._stack, TableEncoder(table)
        forecaster, encode = self._from_draws(model)
        power = table and table.target.power
        return AmountForecaster(forecaster, power) if power else forecaster, encode

    def _from_draws(self, model: Any) -> tuple[Forecaster[Any], Callable[[Any], Arrays] | None]:
        record, table = self.record, self.record.table
        if model is None and table and (table.recipe is not None or not self._problem):
            deployed = record.model == "deployed"
            return restore(table, record.draws, deployed=deployed), TableEncoder(table)
        from pymc_lupi.comparison.forecasting import ModelForecaster

        if model is None and self._problem:
            forecaster = ModelForecaster.live(record, self._problem)
        else:
            forecaster = ModelForecaster.restored(record, model)
        return forecaster, forecaster.pair.encode or (TableEncoder(table) if table else None)


def _index(rows: Any, count: int) -> pd.Index:
    own = isinstance(rows, pd.DataFrame) and len(rows) == count
    return rows.index if own else pd.RangeIndex(count)
