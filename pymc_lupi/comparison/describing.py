"""What a reader is told of the data, and the effects of a PyMC model's predictor."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from pymc_lupi.assessment.effects import (
    Contrast,
    changes,
    chosen_rows,
    in_batches,
    shifted,
    table_contrasts,
)
from pymc_lupi.assessment.scores import LEVEL, t_quantile
from pymc_lupi.comparison.deployment.by_kernel import KernelDeployment
from pymc_lupi.comparison.deployment.kernel_predictor import KernelPredictor
from pymc_lupi.comparison.forecasting import ModelForecaster
from pymc_lupi.comparison.formulas import Formulas
from pymc_lupi.comparison.problem import Problem
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.options import child_seed
from pymc_lupi.results.assessment import Effect, Effects
from pymc_lupi.results.comparison import ComparisonRecord
from pymc_lupi.results.predictor import PredictorRecord, Use
from pymc_lupi.results.record import Arrays
from pymc_lupi.tables.dataset import Units
from pymc_lupi.wrapping.predictive import TERM, Predictive
from pymc_lupi.wrapping.rows.predictor import ModelPredictor

_ROWS, _DRAWS = 1024, 1000
_MOST_LEVELS = 8
"""An index with more entries is one of groups, and not a category."""
_HALVES = 10
_ENDS = [(1 - LEVEL) / 2, (1 + LEVEL) / 2]


def model_effects(forecaster: ModelForecaster, units: Units, seed: int) -> Effects:
    """Never raises: a comparison must not be lost to rows that the user's code refuses."""
    try:
        found, encode = tuple(_effects(forecaster, units, seed)), forecaster.pair.encode
        trials = isinstance(encode, Formulas) and encode.never.response.has_trials
        return Effects(found, forecaster.target.categorical, of_successes=trials)
    except LupiError as error:
        return Effects(reason=str(error))
    except Exception as error:
        return Effects(reason=f"Moving a feature gave {type(error).__name__}: {error}")


def _effects(forecaster: ModelForecaster, units: Units, seed: int) -> Iterator[Effect]:
    table, shipped = forecaster.pair.table, forecaster.deployment.shipped
    scale = table.target.scale if table else 1.0
    relearned = _relearned(forecaster, units, seed)
    for batch, *sides in in_batches(_contrasts(forecaster)):

        def effect(predictor: Predictive, draws: int, *, precise: bool = False) -> list[np.ndarray]:
            """That of the averaged prediction, and each draw's own."""
            found = [forecaster.expected(predictor, x, draws, seed, precise) for x in sides]  # noqa: B023
            return [changes(batch, *each) for each in ([x.mean(axis=0) for x in found], found)]  # noqa: B023

        if isinstance(shipped, KernelPredictor):
            values = effect(replace(shipped, draws=32), _DRAWS // 2)[0]
            # Only with its own average over the PI does a draw show the parameters' part alone.
            centre, by_draw = effect(replace(shipped, draws=8), _DRAWS // 4, precise=True)
        else:
            values, by_draw = effect(shipped, _DRAWS)
            centre = values
        reach = np.quantile(by_draw, _ENDS, axis=1) - centre
        down, up = (-reach[0]).clip(min=0), reach[1].clip(min=0)
        if relearned:
            whole, *halves = (effect(replace(k, draws=2), 32)[0] for k in [shipped, *relearned])  # type: ignore[type-var]
            spread = t_quantile(LEVEL, _HALVES + 1) * np.sqrt(
                np.mean((halves - whole) ** 2, axis=0)
            )
            down, up = np.hypot(down, spread), np.hypot(up, spread)
        for contrast, *own in zip(batch, values, values - down, values + up, strict=True):
            yield from contrast.effects(*(scale * each for each in own))


def _relearned(forecaster: ModelForecaster, units: Units, seed: int) -> list[KernelPredictor]:
    """Kernels from half of the rows lie about as far from the kernel as it does from the truth."""
    deployment, rng = forecaster.deployment, np.random.default_rng(seed)
    if not (isinstance(deployment, KernelDeployment) and deployment.learned and units.count > 3):
        return []
    return [
        deployment.deploy(deployment.model, units.folds(rng, count=2)[0]) for _ in range(_HALVES)
    ]


def _contrasts(forecaster: ModelForecaster) -> Iterator[Contrast]:
    deployment, pair = forecaster.deployment, forecaster.pair
    needed, optional = forecaster.inputs("effects()", forecaster.expectation)
    if isinstance(pair.encode, Formulas):
        return _of_formulas(pair.encode)
    holders = {
        name: next(m for m in deployment.known if name in m.data) for name in needed + optional
    }
    data = {name: model.data[name] for name, model in holders.items()}
    width = sum(array[0].size for array in data.values())
    rows = chosen_rows(deployment.model.size, width, _ROWS)
    if pair.table is None:
        return (
            c for name, model in holders.items() for c in _of_container(model, name, data, rows)
        )
    if set(data) - {"x"}:
        raise LupiError(f"The models read {sorted(data)}, and not the table's features alone.")
    return table_contrasts(pair.table.features, data["x"], rows) if data else iter(())


def _of_container(
    model: ModelPredictor, name: str, data: Arrays, rows: np.ndarray
) -> Iterator[Contrast]:
    array, chosen = data[name], {each: values[rows] for each, values in data.items()}

    def with_values(values: np.ndarray | int, place: tuple[int, ...] = ()) -> Arrays:
        changed = array[rows]
        changed[:, *place] = values
        return chosen | {name: changed}

    if index := next((each for each in model.indices if each.name == name), None):
        shares, labels = (
            np.bincount(index.codes) / len(array),
            index.labels or range(index.first, index.first + index.count),
        )
        commonest, *others = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
        for code in others if index.count <= _MOST_LEVELS else ():
            spread = float(np.sqrt(shares[code] * (1 - shares[code])))
            ends = with_values(commonest + index.first), with_values(code + index.first)
            yield Contrast(
                f"{name}={labels[code]}", *ends, 1.0, spread, f"{name}={labels[commonest]}"
            )
        return
    graph = model.compiled.model
    dims = list(graph.named_vars_to_dims.get(name) or ())
    names = graph.coords.get(dims[-1]) if len(dims) == array.ndim == 2 else None
    for place in np.ndindex(array.shape[1:]):
        if np.ptp(column := array[:, *place] * 1) > 0:
            label = str(names[int(*place)]) if names else f"{name}{list(place) or ''}"
            low, high = shifted(column, rows)
            ends = with_values(low, place), with_values(high, place)
            yield Contrast(label, *ends, high - low, float(column.std()))


def _of_formulas(formulas: Formulas) -> Iterator[Contrast]:
    design = formulas.never
    names = [name for name in design.columns if name not in design.factors]
    count = sum(len(design.levels.get(name, "ab")) - 1 for name in names)
    rows = chosen_rows(len(design.frame), count, _ROWS)
    chosen: pd.DataFrame = design.frame.iloc[rows]
    for name in names:
        cells = design.frame[name]
        if name in design.levels:
            commonest, *others = design.levels[name]
            for level in others:
                low, high = (formulas(chosen.assign(**{name: x})) for x in (commonest, level))
                spread = float((cells == level).std())
                yield Contrast(f"{name}={level}", low, high, 1.0, spread, f"{name}={commonest}")
        elif cells.nunique() > 1:
            ends = shifted(cells.to_numpy(), rows)
            low, high = (formulas(chosen.assign(**{name: x})) for x in ends)
            yield Contrast(name, low, high, ends[1] - ends[0], float(cells.std()))


def described(record: ComparisonRecord, problem: Problem, units: Units) -> ComparisonRecord:
    """The record with its features, its classes' counts and its predictors' effects."""
    never, seed = problem.never.plain, child_seed(record.provenance.seed, "effects")
    models: list[Use] = ["baseline", "deployed"] if problem.deployment else ["baseline"]
    forecasters = {m: ModelForecaster.live(PredictorRecord.of(record, m), problem) for m in models}
    features = [name for name in never.reads([TERM]) if name != never.target.outcome]
    features += [name for index in never.indices for name in index.covariates]
    events = []
    if never.target.categorical and never.target.outcome and never.target.rows:
        events = np.bincount(
            never.outcomes(never.training).astype(int).ravel(), minlength=2
        ).tolist()
    return replace(
        record,
        features=tuple(problem.formulas.never.columns if problem.formulas else features),
        events=tuple(events),
        effects={name: model_effects(each, units, seed) for name, each in forecasters.items()},
    )
