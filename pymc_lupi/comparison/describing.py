"""What a reader is told of the data, and the effects of a PyMC model's predictor.

An effect's interval comes from the draws' own effects. A kernel that was learned from the rows
adds an error of its own, which is measured by learning it again from halves of the rows.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pymc_lupi.assessment.effects import (
    Contrast,
    chosen_rows,
    in_batches,
    number_contrast,
    table_contrasts,
)
from pymc_lupi.assessment.scores import ENDS, LEVEL, t_quantile
from pymc_lupi.comparison.deployment.by_kernel import KernelDeployment
from pymc_lupi.comparison.deployment.by_projection import ProjectionDeployment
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
from pymc_lupi.smc.draws import take
from pymc_lupi.solvers.amounts import expected_amounts
from pymc_lupi.tables.dataset import Units
from pymc_lupi.wrapping.predictive import TERM, Predictive
from pymc_lupi.wrapping.rows.predictor import ModelPredictor

_ROWS, _DRAWS = 1024, 1000
_MOST_LEVELS = 8
"""An index with more entries is one of groups, and not a category."""
_HALVES = 10


def described(record: ComparisonRecord, problem: Problem, units: Units) -> ComparisonRecord:
    """The record with its features, its classes' counts and its predictors' effects."""
    never = problem.never.plain
    target = never.target
    features = [name for name in never.reads([TERM]) if name != target.outcome]
    features += [name for index in never.indices for name in index.covariates]
    if problem.formulas:
        features = problem.formulas.never.columns
    events = []
    if target.categorical and target.outcome and target.rows:
        outcomes = never.outcomes(never.training).astype(int)
        events = np.bincount(outcomes.ravel(), minlength=2).tolist()
    seed = child_seed(record.provenance.seed, "effects")
    models: list[Use] = ["baseline", "deployed"] if problem.deployment else ["baseline"]
    effects: dict[str, Effects] = {}
    for model in models:
        forecaster = ModelForecaster.live(PredictorRecord.of(record, model), problem)
        effects[model] = model_effects(forecaster, units, seed)
    if isinstance(problem.deployment, ProjectionDeployment):
        effects["deployed"] = _widened(effects["deployed"], effects["baseline"])
    return replace(record, features=tuple(features), events=tuple(events), effects=effects)


def _widened(projected: Effects, baseline: Effects) -> Effects:
    """With intervals no narrower than the baseline's.

    Projected draws take the rows' PI as given, so they lack the error that its luck causes.
    """
    found = tuple(
        replace(
            ours,
            lower=min(ours.lower, ours.effect + theirs.lower - theirs.effect),
            upper=max(ours.upper, ours.effect + theirs.upper - theirs.effect),
        )
        for ours, theirs in zip(projected.found, baseline.found, strict=False)
    )
    return replace(projected, found=found)


def model_effects(forecaster: ModelForecaster, units: Units, seed: int) -> Effects:
    """Never raises: a comparison must not be lost to rows that the user's code refuses."""
    try:
        found = tuple(_effects(forecaster, units, seed))
    except LupiError as error:
        return Effects(reason=str(error))
    except Exception as error:
        return Effects(reason=f"Moving a feature gave {type(error).__name__}: {error}")
    encode = forecaster.pair.encode
    trials = isinstance(encode, Formulas) and encode.never.response.has_trials
    return Effects(found, forecaster.target.categorical, of_successes=trials)


def _effects(forecaster: ModelForecaster, units: Units, seed: int) -> Iterator[Effect]:
    table = forecaster.pair.table
    shipped = forecaster.deployment.shipped
    kernels = _relearned(forecaster, units, seed)

    def expected(predictor: Predictive, rows: Arrays, draws: int, precise: bool) -> np.ndarray:
        means = forecaster.expected(predictor, rows, draws, seed, precise)
        power = table and table.target.power
        return expected_amounts(power, means) if power else means

    def predicting(predictor: Predictive, draws: int, *, precise: bool = False) -> partial:
        return partial(expected, predictor, draws=draws, precise=precise)

    for batch in in_batches(_contrasts(forecaster)):
        if isinstance(shipped, KernelPredictor):
            best = batch.changes(predicting(replace(shipped, draws=32), _DRAWS // 2))
            # Only with its own average over the PI does a draw show the parameters' part alone.
            own = batch.changes(predicting(replace(shipped, draws=8), _DRAWS // 4, precise=True))
        else:
            best = own = batch.changes(predicting(shipped, _DRAWS))
        below, above = np.quantile(own.by_member, ENDS, axis=1) - own.average
        spread: np.ndarray | float = 0.0
        if kernels:
            whole, *halves = (
                batch.changes(predicting(replace(kernel, draws=2), 32)).average
                for kernel in kernels
            )
            error = np.sqrt(np.mean((halves - whole) ** 2, axis=0))
            spread = t_quantile(LEVEL, _HALVES + 1) * error
        down = np.hypot(below.clip(max=0), spread)
        up = np.hypot(above.clip(min=0), spread)
        yield from batch.effects(best.average, down, up, table.target.scale if table else 1.0)


def _relearned(forecaster: ModelForecaster, units: Units, seed: int) -> list[KernelPredictor]:
    """A learned kernel, and then kernels from halves of the rows.

    Those lie about as far from the kernel as it does from the truth.
    """
    deployment = forecaster.deployment
    if not (isinstance(deployment, KernelDeployment) and deployment.learned and units.count > 3):
        return []
    rng = np.random.default_rng(seed)
    halves = [units.folds(rng, count=2)[0] for _ in range(_HALVES)]
    return [deployment.shipped, *(deployment.deploy(deployment.model, half) for half in halves)]


def _contrasts(forecaster: ModelForecaster) -> Iterator[Contrast]:
    deployment = forecaster.deployment
    pair = forecaster.pair
    needed, optional = forecaster.inputs("effects()", forecaster.expectation)
    if isinstance(pair.encode, Formulas):
        yield from _of_formulas(pair.encode)
        return
    holders = {
        name: next(m for m in deployment.known if name in m.data) for name in needed + optional
    }
    data = {name: model.data[name] for name, model in holders.items()}
    width = sum(array[0].size for array in data.values())
    rows = chosen_rows(deployment.model.size, width, _ROWS)
    if pair.table is None:
        for name, model in holders.items():
            yield from _of_container(model, name, take(data, rows), rows)
    elif set(data) - {"x"}:
        raise LupiError(f"The models read {sorted(data)}, and not the table's features alone.")
    elif data:
        yield from table_contrasts(pair.table.features, data["x"], rows)


def _of_container(
    model: ModelPredictor, name: str, chosen: Arrays, rows: np.ndarray
) -> Iterator[Contrast]:
    """``chosen`` has those rows of every container."""
    array = model.data[name]

    def moved(values: np.ndarray | int, place: tuple[int, ...] = ()) -> Arrays:
        changed = array[rows]
        changed[:, *place] = values
        return chosen | {name: changed}

    index = next((each for each in model.indices if each.name == name), None)
    if index is None:
        labels = model.column_labels(name)
        for place in np.ndindex(array.shape[1:]):
            column = array[:, *place] * 1  # Booleans become numbers.
            if np.ptp(column) > 0:
                label = str(labels[place[0]]) if labels else f"{name}{list(place) or ''}"
                yield number_contrast(
                    label, column, rows, column.std(), partial(moved, place=place)
                )
    elif index.count <= _MOST_LEVELS:
        shares = np.bincount(index.codes) / len(array)
        levels = index.labels or range(index.first, index.first + index.count)
        commonest, *others = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
        low = moved(commonest + index.first)
        against = f"{name}={levels[commonest]}"
        for code in others:
            high = moved(code + index.first)
            spread = math.sqrt(shares[code] * (1 - shares[code]))
            yield Contrast(f"{name}={levels[code]}", low, high, spread, against=against)


def _of_formulas(formulas: Formulas) -> Iterator[Contrast]:
    design = formulas.never
    names = [name for name in design.columns if name not in design.factors]
    count = sum(len(design.levels[name]) - 1 if name in design.levels else 1 for name in names)
    rows = chosen_rows(len(design.frame), count, _ROWS)

    def with_values(name: str, values: Any) -> Arrays:
        return formulas(design.frame.iloc[rows].assign(**{name: values}))

    for name in names:
        cells = design.frame[name]
        moved = partial(with_values, name)
        if name in design.levels:
            commonest, *others = design.levels[name]
            against = f"{name}={commonest}"
            for level in others:
                spread = float((cells == level).std())
                yield Contrast(
                    f"{name}={level}", moved(commonest), moved(level), spread, against=against
                )
        elif cells.nunique() > 1:
            yield number_contrast(name, cells.to_numpy(), rows, cells.std(), moved)
