"""A PyMC model's predictions and log scores for new rows, from given draws."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
from scipy.special import logsumexp

from pymc_lupi.adapter.model.compiled import CompiledModel, compile_model
from pymc_lupi.adapter.rows.new_rows import read_rows
from pymc_lupi.adapter.rows.outcome import describe_outcome
from pymc_lupi.adapter.rows.predictor import ModelPredictor
from pymc_lupi.deployment.by_kernel import KernelDeployment
from pymc_lupi.deployment.by_map import Shipped
from pymc_lupi.errors import LupiError
from pymc_lupi.inference.draws import affordable, count_draws, counted, take
from pymc_lupi.inference.predictive import DRAW, TERM
from pymc_lupi.learners.fitted import Fitted
from pymc_lupi.learners.pair import Pair
from pymc_lupi.learners.problem import Problem, as_pair, build_problem, model_of
from pymc_lupi.records.predictor import PredictorRecord
from pymc_lupi.records.rows import Arrays, RowSelection

_OUTCOMES = 8000
_BLOCK = 1000


@dataclass(frozen=True)
class ModelForecaster:
    """A :class:`~pymc_lupi.deployment.base.Forecaster` that is handed no container of PI."""

    deployment: Shipped | KernelDeployment
    values: Arrays
    pair: Pair

    @classmethod
    def live(cls, record: PredictorRecord, problem: Problem) -> "ModelForecaster":
        """From the models as they were when they were compared, with their own densities."""
        never, always, pair = problem.never.plain, problem.always.plain, problem.pair
        deployment: Shipped | KernelDeployment | None = problem.deployment
        if not (record.marginalized and isinstance(deployment, KernelDeployment)):
            carried = () if record.model == "baseline" else pair.carried
            deployment = Shipped(never.with_data({name: always.data[name] for name in carried}))
        elif deployment.model is not always:
            privileged = (*problem.privileged, *problem.differing)
            deployment = KernelDeployment.build(
                deployment.marginalization, never, always, privileged
            )
        return cls(deployment, record.draws, pair)

    @classmethod
    def restored(cls, record: PredictorRecord, given: Any) -> "ModelForecaster":
        """From the model or the pair that the user passes."""
        bare = isinstance(given, pm.Model | Fitted)
        if given is None or (record.marginalized and bare):
            raise LupiError(
                "A saved result holds no model. Pass "
                + (
                    "the pair with its kernel: model=lupi.Pair(never, always, "
                    "lupi.marginalize(...))."
                    if record.marginalized
                    else "the never-PI model, or the pair: result.predict(new_rows, model=never)."
                )
            )
        pair = Pair(given, given) if bare else as_pair(given)
        deployment = _kernel(record, pair) if record.marginalized else _never(record, pair)
        _check_variables(record, deployment.model.compiled)
        return cls(deployment, record.draws, pair)

    def predict(self, rows: Arrays, seed: int) -> Arrays:
        """See :class:`~pymc_lupi.deployment.base.Forecaster`."""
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
        # Each draw is used several times, which steadies the interval's ends.
        order = np.random.default_rng(seed).permutation(count_draws(self.values))
        order = np.resize(order, affordable(8e7, model.size, 500, _OUTCOMES))
        values = take(counted(self.values, 1), order)
        try:
            parts = [
                self._summary(self.deployment.forecast(names, values, block, seed + 1))
                for block in self._blocks(rows, needed, optional)
            ]
        except NotImplementedError as error:
            raise LupiError(
                f"predict draws from the distribution of {target.name!r}, which has a density but "
                "no way to draw. Give its pm.CustomDist a random= or a dist= function."
            ) from error
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def log_score(self, rows: Arrays, seed: int) -> np.ndarray:
        """See :class:`~pymc_lupi.deployment.base.Forecaster`."""
        model, rng = self.deployment.model, np.random.default_rng(seed)
        target = model.target
        if target.losses is not None or not target.rows or self.pair.gain_by_loss:
            raise LupiError(
                f"{target.name!r} has no density for each row, so there is no log score. Score "
                "the predictions by its loss."
            )
        values, parts = counted(self.values, 1), []
        for block in self._blocks(rows, *self.deployment.inputs([TERM], "log_score")):
            model.check_classes(block, "The new rows'")
            terms = self.deployment.shipped.read([TERM], values, block, rng)[TERM]
            parts.append(logsumexp(terms, axis=0) - np.log(len(terms)))
        return np.concatenate(parts)

    def _blocks(self, rows: Arrays, needed: list[str], optional: list[str]) -> list[RowSelection]:
        selection = read_rows(rows, self.deployment.known, needed, optional, "The new rows")
        return list(selection.blocks(min(self.deployment.model.size, _BLOCK)))

    def _summary(self, found: Arrays) -> Arrays:
        if DRAW in found:
            lower, upper = np.quantile(found[DRAW], [0.025, 0.975], 0, method="inverted_cdf")
            mean = found.get("mean", found[DRAW]).mean(axis=0)
            return {"mean": mean, "lower": lower, "upper": upper}
        p, binary = found["p"].mean(axis=0), "logit_p" in self.deployment.model.target.parameters
        return {"p": np.stack([1 - p, p], axis=-1) if binary else p}


def _kernel(record: PredictorRecord, pair: Pair) -> KernelDeployment:
    plain = replace(pair, target=record.target, posterior="bayes", loss=None)
    deployment = build_problem(plain, "numpy").deployment
    if not isinstance(deployment, KernelDeployment):
        raise LupiError("This result was deployed by lupi.marginalize; the pair needs it too.")
    return deployment


def _never(record: PredictorRecord, pair: Pair) -> Shipped:
    compiled = compile_model(model_of(pair.never, "model"), backend="numpy")
    if record.target not in compiled.terms:
        raise LupiError(f"model= has no target {record.target!r}. Pass the never-PI model.")
    never = ModelPredictor(compiled, describe_outcome(compiled, record.target, pair.predictive))
    if leaked := set(never.term_data(record.target)) & set(record.privileged):
        raise LupiError(f"model= reads the PI {sorted(leaked)}. Pass the never-PI model.")
    if (learned := record.trace["posterior"].attrs.get("carried")) and not pair.carried:
        raise LupiError(
            f"The deployed model takes {learned} from the always-PI model, so model= must be the "
            "pair that was compared."
        )
    always = model_of(pair.always, "model")
    carried = () if record.model == "baseline" else pair.carried
    return Shipped(never.with_data({name: always[name].get_value() for name in carried}))


def _check_variables(record: PredictorRecord, compiled: CompiledModel) -> None:
    saved = {name: array.shape[1:] for name, array in record.draws.items()}
    own = {variable.name: tuple(variable.shape) for variable in compiled.variables}
    if record.marginalized:
        matches = saved.items() <= own.items()
    else:  # A baseline's draws have its Deterministics among them.
        matches = own.items() <= saved.items() and compiled.dim == record.parameters
    if not matches:
        raise LupiError(
            f"model= has the free variables {own}, but the {record.model} draws are of {saved}. "
            "Pass the model that was compared."
        )
