"""The deployed model's predictions for new rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pymc_lupi.adapter.model.compiled import compile_model
from pymc_lupi.adapter.rows.new_rows import read_rows
from pymc_lupi.adapter.rows.outcome import DRAW, TERM, describe_outcome
from pymc_lupi.adapter.rows.predictor import (
    ModelPredictor,
    RowSelection,
    count_draws,
    counted,
    take,
)
from pymc_lupi.deployment.declared import Deployment, KernelDeployment, Shipped
from pymc_lupi.errors import LupiError
from pymc_lupi.learners.draws import affordable
from pymc_lupi.learners.fitted import Fitted
from pymc_lupi.learners.options import child_seed
from pymc_lupi.learners.pair import Pair
from pymc_lupi.learners.problem import as_pair, build_problem, model_of
from pymc_lupi.methods.family import warn_of_negatives
from pymc_lupi.methods.new_rows import TableEncoder
from pymc_lupi.records.comparison import ComparisonRecord
from pymc_lupi.records.rows import Arrays

_OUTCOMES = 8000
_BLOCK = 1000


@dataclass(frozen=True)
class Forecaster:
    """Predicts from the deployed draws. It is handed no container of PI."""

    deployment: Deployment | Shipped
    pair: Pair

    def predict(self, record: ComparisonRecord, new_rows: Any) -> pd.DataFrame:
        """See :meth:`~pymc_lupi.Comparison.predict`."""
        model = self.deployment.model
        target = model.target
        if target.draw is None or not target.rows:
            raise LupiError(
                f"{target.name!r} does not say what is predicted for each row. Use an observed "
                "variable, or lupi.Risk(name, losses, prediction=...)."
            )
        names = ["p"] if target.categorical else [DRAW, *({"mean"} & set(target.parameters))]
        observed = target.name in model.compiled.observed
        needed, optional = self.deployment.inputs([TERM] if observed else names, "predict")
        needed = [name for name in needed if not observed or name != target.name]
        rows = self.pair.encode(new_rows) if self.pair.encode else new_rows
        selection = read_rows(rows, self.deployment.known, needed, optional, "The new rows")
        try:
            columns = self._summaries(record, names, selection)
        except NotImplementedError as error:
            raise LupiError(
                f"predict draws from the distribution of {target.name!r}, which has a density but "
                "no way to draw. Give its pm.CustomDist a random= or a dist= function."
            ) from error
        return _frame(record, columns, new_rows)

    def _summaries(
        self, record: ComparisonRecord, names: list[str], selection: RowSelection
    ) -> Arrays:
        model, values = self.deployment.model, _deployed_values(record)
        seed = child_seed(record.provenance.seed, "predict")
        # Each draw is used several times, which steadies the interval's ends.
        order = np.random.default_rng(seed).permutation(count_draws(values))
        values = take(values, np.resize(order, affordable(8e7, model.size, 500, _OUTCOMES)))
        parts = []
        for block in selection.blocks(min(model.size, _BLOCK)):
            found = self.deployment.forecast(names, values, block, seed + 1)
            if DRAW in found:
                lower, upper = np.quantile(found[DRAW], [0.025, 0.975], 0, method="inverted_cdf")
                mean = found.get("mean", found[DRAW]).mean(axis=0)
                parts.append({"mean": mean, "lower": lower, "upper": upper})
            else:
                parts.append(_by_class(record, model, found["p"].mean(axis=0)))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _by_class(
    record: ComparisonRecord, model: ModelPredictor, p: np.ndarray
) -> dict[Any, np.ndarray]:
    if "logit_p" in model.target.parameters:
        p = np.stack([1 - p, p], axis=-1)
    labels = record.classes or (record.table and record.table.target.levels) or range(p.shape[-1])
    return dict(zip(labels, np.moveaxis(p, -1, 0), strict=True))


def _frame(record: ComparisonRecord, columns: Arrays, new_rows: Any) -> pd.DataFrame:
    if record.table and record.table.target.kind == "number":
        units = record.table.target
        columns = {name: units.center + units.scale * array for name, array in columns.items()}
        warn_of_negatives(units, columns["mean"])
    shape = next(iter(columns.values())).shape
    own = isinstance(new_rows, pd.DataFrame) and len(new_rows) == shape[0]
    index = new_rows.index if own else pd.RangeIndex(shape[0])
    if len(shape) > 1:
        outputs = range(int(np.prod(shape[1:])))
        index = pd.MultiIndex.from_product([index, outputs], names=["row", "output"])
    return pd.DataFrame({name: array.ravel() for name, array in columns.items()}, index=index)


def _deployed_values(record: ComparisonRecord) -> Arrays:
    assert record.lupi is not None
    posterior = record.lupi["posterior"].data_vars
    return counted(
        {str(n): a.to_numpy().reshape(-1, *a.shape[2:]) for n, a in posterior.items()}, 1
    )


def restore_forecaster(record: ComparisonRecord, given: Any) -> Forecaster:
    """The forecaster of a loaded result, from the model or pair that the user passes."""
    marginalized = record.deployment is not None and record.deployment.kind == "marginalization"
    bare = isinstance(given, pm.Model | Fitted)
    if given is None or (marginalized and bare):
        raise LupiError(
            "A saved result holds no model. Pass "
            + (
                "the pair with its kernel: model=lupi.Pair(never, always, lupi.marginalize(...))."
                if marginalized
                else "the never-PI model, or the pair: result.predict(new_rows, model=never)."
            )
        )
    pair = Pair(given, given) if bare else as_pair(given)
    if record.table and not pair.encode:
        pair = replace(pair, encode=TableEncoder(record.table))
    deployment: Deployment | Shipped | None
    if marginalized:
        plain = replace(pair, target=record.target, posterior="bayes", loss=None)
        deployment = build_problem(plain, "numpy").deployment
        if not isinstance(deployment, KernelDeployment):
            raise LupiError("This result was deployed by lupi.marginalize; the pair needs it too.")
    else:
        deployment = Shipped(_never_predictor(record, pair))
    _check_variables(record, deployment.model, complete=not marginalized)
    return Forecaster(deployment, pair)


def _never_predictor(record: ComparisonRecord, pair: Pair) -> ModelPredictor:
    compiled = compile_model(model_of(pair.never, "model"), backend="numpy")
    if record.target not in compiled.terms:
        raise LupiError(f"model= has no target {record.target!r}. Pass the never-PI model.")
    predictor = ModelPredictor(compiled, describe_outcome(compiled, record.target, pair.predictive))
    if leaked := set(predictor.term_data(record.target)) & set(record.privileged):
        raise LupiError(f"model= reads the PI {sorted(leaked)}. Pass the never-PI model.")
    always = model_of(pair.always, "model")
    return predictor.with_data({name: always[name].get_value() for name in pair.carried})


def _check_variables(record: ComparisonRecord, model: ModelPredictor, *, complete: bool) -> None:
    assert record.lupi is not None
    saved = {name: array.shape[2:] for name, array in record.lupi["posterior"].data_vars.items()}
    own = {variable.name: tuple(variable.shape) for variable in model.compiled.variables}
    if not (saved == own if complete else saved.items() <= own.items()):
        raise LupiError(
            f"model= has the free variables {own}, but the deployed draws are of {saved}. Pass the "
            "model that was compared."
        )
