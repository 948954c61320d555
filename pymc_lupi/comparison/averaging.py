"""Bayesian model averaging: the ranked models' forecasts, mixed by their probabilities.

The mixture's mean and density are weighted sums of the models' own. Its quantiles are not, so each
model gives a fine grid of its quantiles, which stand for its outcomes, and those are pooled.

References
----------
Hoeting, Madigan, Raftery and Volinsky (1999), "Bayesian model averaging: a tutorial".
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from pymc_lupi.comparison.deployment.by_map import Shipped
from pymc_lupi.comparison.forecasting import ModelForecast, ModelForecaster
from pymc_lupi.comparison.pair import Pair
from pymc_lupi.comparison.problem import as_pair
from pymc_lupi.errors import LupiError, in_model
from pymc_lupi.execution.memory import chunks
from pymc_lupi.results.assessment import ClassLabels
from pymc_lupi.results.predictor import PredictorRecord
from pymc_lupi.tables.frames import as_pandas
from pymc_lupi.wrapping.fitted import LiveFit
from pymc_lupi.wrapping.predictive import TERM
from pymc_lupi.wrapping.rows.outcome import describe_outcome
from pymc_lupi.wrapping.rows.predictor import ModelPredictor

_GRID = ((np.arange(2000) + 0.5) / 2000).tolist()
"""Its steps are well under the Monte Carlo error of a model's own quantiles."""


@dataclass(frozen=True)
class AveragedForecaster:
    """A ``Forecaster`` that takes the user's rows, which each model encodes for itself."""

    models: dict[str, ModelForecaster]
    weights: np.ndarray
    block = None

    @classmethod
    def of(
        cls, record: PredictorRecord, live: Mapping[str, LiveFit], given: Any
    ) -> "AveragedForecaster":
        """From the models as they were ranked, or from those that the user passes by name."""
        weights = record.weights or {}
        named = {str(name): x for name, x in given.items()} if isinstance(given, Mapping) else {}
        missing = [name for name in weights if name not in named and name not in live]
        if missing or not isinstance(given, Mapping | None):
            raise LupiError(
                f"This average needs the models {missing or list(weights)}, which no saved result "
                "holds. Pass them in a dict by name, as to rank: predict(rows, model=models)."
            )
        models = {}
        for name, part in zip(weights, record.parts, strict=True):
            with _in_ranked(name):
                models[name] = _forecaster(part, named.get(name), live.get(name))
        _check_one_target(models)
        _check_one_meaning(models)
        return cls(models, np.array(list(weights.values())))

    @property
    def categorical(self) -> bool:
        return next(iter(self.models.values())).categorical

    @property
    def classes(self) -> ClassLabels | None:
        """Their labels, if a model knows them."""
        return next((each.pair.classes for each in self.models.values() if each.pair.classes), None)

    def forecast(self, rows: Any, seed: int) -> "AveragedForecast":
        return AveragedForecast(self, as_pandas(rows), seed)


@contextmanager
def _in_ranked(name: str) -> Iterator[None]:
    """Name the model in a refusal. It predicts as a comparison's baseline does, but is none."""
    with in_model(name):
        try:
            yield
        except LupiError as error:
            raise LupiError(str(error).replace("the baseline", "the model")) from error


def _forecaster(part: PredictorRecord, given: Any, live: LiveFit | None) -> ModelForecaster:
    withheld = part.trace.attrs.get("withheld")
    if withheld:
        raise LupiError(
            f"It was saved with share=True, which left out {withheld}, so it cannot predict. Use a "
            "file that was saved with share=False."
        )
    if given is not None or live is None:
        return ModelForecaster.restored(part, given)
    compiled = live.compiled
    model = ModelPredictor(compiled, describe_outcome(compiled, part.target))
    return ModelForecaster(
        Shipped(model), part.draws, as_pair(Pair(compiled.model, compiled.model))
    )


def _check_one_target(models: Mapping[str, ModelForecaster]) -> None:
    """``rank`` lets the classes' codes differ, and even the scale, but a mixture needs one."""
    (first, ours), *others = models.items()
    expected = ours.deployment.model.data[ours.target.name]
    for name, theirs in others:
        found = theirs.deployment.model.data[theirs.target.name]
        if found.shape != expected.shape or not np.allclose(found, expected, rtol=1e-6, atol=0):
            raise LupiError(
                f"{first!r} and {name!r} observe different values, so their predictions cannot be "
                "averaged. Give both the same values, in the same order and with the same codes."
            )
        if ours.categorical != theirs.categorical:
            raise LupiError(
                f"Only one of {first!r} and {name!r} predicts classes, so their predictions cannot "
                "be averaged. Observe the target under pm.Bernoulli or pm.Categorical in both."
            )
    if ours.categorical and len({each.deployment.model.classes for each in models.values()}) > 1:
        raise LupiError("The models have different numbers of classes, so they cannot be averaged.")


def _check_one_meaning(models: Mapping[str, ModelForecaster]) -> None:
    """A column of the new rows fills every container of its name, so those must hold the same."""
    seen: dict[str, tuple[str, np.ndarray]] = {}
    for name, each in models.items():
        model = each.deployment.model
        for container in () if each.pair.encode else model.row_inputs([TERM]) or ():
            first, held = seen.setdefault(container, (name, model.data[container]))
            if not np.array_equal(held, model.data[container]):
                raise LupiError(
                    f"{first!r} and {name!r} both have a container {container!r}, with different "
                    "values, so new rows cannot fill both. Give the containers different names."
                )


@dataclass(frozen=True, eq=False)
class AveragedForecast:
    """The mixture's forecast of some rows."""

    average: AveragedForecaster
    rows: Any
    seed: int

    @cached_property
    def mean(self) -> np.ndarray:
        means = self._each(self.rows, lambda forecast: forecast.mean)
        return np.tensordot(self.average.weights, means, axes=1)

    def quantile(self, shares: Sequence[float]) -> np.ndarray:
        weights = np.repeat(self.average.weights, len(_GRID))
        count, ends = len(self.mean), []
        for part in chunks(count, len(weights) * self.mean[0].size, 4):
            grids = self._each(_some(self.rows, part, count), lambda x: x.quantile(_GRID))
            pooled = np.concatenate(grids)
            ends.append(np.quantile(pooled, shares, axis=0, weights=weights, method="inverted_cdf"))
        return np.concatenate(ends, axis=1)

    def log_density(self, y: None) -> np.ndarray:
        scores = self._each(self.rows, lambda forecast: forecast.log_density(y), scored=True)
        return logsumexp(scores + np.log(self.average.weights)[:, None], axis=0)

    def _each(
        self, rows: Any, read: Callable[[ModelForecast], np.ndarray], *, scored: bool = False
    ) -> np.ndarray:
        """What ``read`` gives of each model's forecast, with the models first."""
        found = []
        for name, model in self.average.models.items():
            encode = model.pair.encode
            if scored:
                encode = getattr(encode, "holdout", encode)
            with _in_ranked(name):
                found.append(read(model.forecast(encode(rows) if encode else rows, self.seed)))
        if len({each.shape for each in found}) > 1:
            raise LupiError("The columns of the new rows have different lengths.")
        return np.array(found)


def _some(rows: Any, part: slice, count: int) -> Any:
    """Some of ``count`` rows. A dict may also hold what is of no row, and no model reads."""
    if isinstance(rows, pd.DataFrame):
        return rows.iloc[part]
    return {name: x[part] if np.shape(x)[:1] == (count,) else x for name, x in rows.items()}
