"""A PyMC model's predictions and log scores for new rows, from given draws."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import logsumexp

from pymc_lupi.comparison.deployment.by_kernel import KernelDeployment
from pymc_lupi.comparison.deployment.by_map import Shipped
from pymc_lupi.comparison.deployment.contraction import variable_shapes
from pymc_lupi.comparison.deployment.kernel_predictor import KernelPredictor
from pymc_lupi.comparison.formulas import Formulas
from pymc_lupi.comparison.pair import Pair
from pymc_lupi.comparison.problem import Problem, as_pair, build_problem, model_of
from pymc_lupi.errors import LupiError
from pymc_lupi.results.predictor import PredictorRecord
from pymc_lupi.results.record import Arrays, RowSelection
from pymc_lupi.smc.draws import affordable, count_draws, counted, take
from pymc_lupi.solvers.forecasts import CENTRAL, quantiles
from pymc_lupi.tables.frames import as_pandas
from pymc_lupi.wrapping.fitted import Fitted
from pymc_lupi.wrapping.formulas import is_bambi
from pymc_lupi.wrapping.formulas.design import FormulaDesign
from pymc_lupi.wrapping.model.compiled import CompiledModel, compile_model
from pymc_lupi.wrapping.model.distribution import draw_by_row, drawn_by_row
from pymc_lupi.wrapping.predictive import DRAW, IN_RANGE, TERM, UNCENSORED, Predictive
from pymc_lupi.wrapping.rows.new_rows import censoring, read_rows
from pymc_lupi.wrapping.rows.outcome import Outcome, describe_outcome
from pymc_lupi.wrapping.rows.predictor import BLOCK_SIZES, ModelPredictor

_OUTCOMES = 8000
_LIMIT_DRAWS = 1000
_ROUNDING = 1e-9


@dataclass(frozen=True)
class ModelForecaster:
    """A ``Forecaster`` that is handed no container of PI."""

    deployment: Shipped | KernelDeployment
    values: Arrays
    pair: Pair
    block = None

    @classmethod
    def live(cls, record: PredictorRecord, problem: Problem) -> "ModelForecaster":
        """From the models as they were when they were compared, with their own densities."""
        never, always = problem.never.plain, problem.always.plain
        deployment: Shipped | KernelDeployment | None = problem.deployment
        if not (record.marginalized and isinstance(deployment, KernelDeployment)):
            carried = {} if record.model == "baseline" else problem.carried
            deployment = Shipped(never.with_data(carried))
        elif deployment.model is not always:
            deployment = KernelDeployment.build(
                deployment.marginalization, never, always, problem.hidden
            )
        return cls(deployment, record.draws, problem.pair)

    @classmethod
    def restored(cls, record: PredictorRecord, given: Any) -> "ModelForecaster":
        """From the model or the pair that the user passes."""
        bare = isinstance(given, pm.Model | Fitted) or is_bambi(given)
        if given is None or (record.marginalized and bare):
            raise LupiError(
                "A saved result holds no model. Pass "
                + (
                    "the pair with its kernel: model=lupi.Pair(never, always, "
                    "lupi.marginalize(...))."
                    if record.marginalized
                    else "the baseline, or the pair: result.predict(new_rows, model=never)."
                )
            )
        pair = as_pair(Pair(given, given) if bare else given)
        deployment = _kernel(record, pair) if record.marginalized else _never(record, pair)
        _check_variables(record, deployment.model.compiled)
        if isinstance(pair.encode, Formulas):
            _check_centring(record, deployment.model.compiled)
            _check_terms(record, pair.encode.always if record.marginalized else pair.encode.never)
        return cls(deployment, record.draws, pair)

    @property
    def target(self) -> Outcome:
        """What is predicted."""
        return self.deployment.model.target

    @property
    def categorical(self) -> bool:
        return self.target.categorical

    def forecast(self, rows: Arrays, seed: int) -> "ModelForecast":
        return ModelForecast(self, as_pandas(rows), seed)

    @property
    def expectation(self) -> str:
        """The output whose mean is the prediction of rows that bring no censoring bounds."""
        prefix = UNCENSORED if self.lacks_bounds({}) else ""
        names = ["p"] if self.target.categorical else [prefix + "mean", prefix + DRAW]
        for name in names:
            if name in self.target.outputs:
                return name
        raise LupiError(f"{self.target.name!r} does not say what is predicted for each row.")

    def inputs(self, feature: str, *names: str) -> tuple[list[str], list[str]]:
        """The containers that rows must fill for those outputs, and those that they may."""
        observed = self.target.name in self.deployment.model.compiled.observed
        # A draw cannot show that the rows were swapped, and a density can.
        if names[0].startswith(UNCENSORED):
            names = (UNCENSORED + "logp",)
        elif observed:
            names = (TERM,)
        needed, optional = self.deployment.inputs(names, feature)
        return [name for name in needed if not observed or name != self.target.name], optional

    def expected(
        self, predictor: Predictive, rows: Arrays, draws: int, seed: int, precise: bool = False
    ) -> np.ndarray:
        """Some draws' means or probabilities for checked rows, as (draws, rows, outputs)."""
        order = np.random.default_rng(seed).permutation(count_draws(self.values))[:draws]
        values, name = take(counted(self.values, 1), order), self.expectation
        selection = RowSelection(np.arange(len(next(iter(rows.values())))), rows)
        parts = [
            predictor.read([name], values, block, np.random.default_rng(seed), precise=precise)
            for block in selection.blocks(self._block)
        ]
        found = self.by_class(np.concatenate([part[name] for part in parts], axis=1))
        if found.ndim > 2 + self.target.categorical:
            raise LupiError(f"{self.target.name!r} has several outputs for each row.")
        if not np.isfinite(found).all():
            raise LupiError(f"{self.target.name!r} has no finite mean in some rows and draws.")
        return np.atleast_3d(found)

    @property
    def _block(self) -> int:
        """A model that cannot shrink costs the same for any number of rows, so it gets many."""
        size = self.smallest.size
        return max(min(size, BLOCK_SIZES[-1]), size // 4)

    @property
    def smallest(self) -> ModelPredictor:
        """The model on as few rows as it can be shrunk to."""
        return self.deployment.model.shrunk(BLOCK_SIZES[-1])

    def blocks(self, rows: Arrays, needed: list[str], optional: list[str]) -> list[RowSelection]:
        """The user's rows, checked, and as many at a time as the model holds."""
        known, scored = self.deployment.known, [self.deployment.model]
        selection = read_rows(rows, known, needed, optional, "The new rows", scored)
        return list(selection.blocks(self._block))

    def lacks_bounds(self, rows: Any) -> bool:
        """Whether each training row had its own censoring bounds, and these rows have none."""
        model = self.deployment.model
        if UNCENSORED + DRAW not in model.target.extras:
            return False
        given = set(rows) if isinstance(rows, Mapping | pd.DataFrame) else set()
        return not censoring(model) <= given or model.row_inputs([TERM]) is None

    def by_class(self, p: np.ndarray) -> np.ndarray:
        """A binary target's one probability becomes that of each class."""
        binary = self.target.categorical and "logit_p" in self.target.parameters
        return np.stack([1 - p, p], axis=-1) if binary else p


@dataclass(frozen=True, eq=False)
class ModelForecast:
    """The rows come under the names of the model's containers, and so do their outcomes."""

    model: ModelForecaster
    rows: Any
    seed: int

    @property
    def mean(self) -> np.ndarray:
        return self._central[0]

    def quantile(self, shares: Sequence[float]) -> np.ndarray:
        if self.model.categorical:
            return self._of_probabilities(shares)
        _, *ends = self._central if shares == CENTRAL else self._simulate(shares)
        return np.array(ends)

    def log_density(self, y: None) -> np.ndarray:
        target, deployment = self.model.target, self.model.deployment
        if target.losses is not None or not target.rows or self.model.pair.gain_by_loss:
            raise LupiError(
                f"{target.name!r} has no density for each row, so there is no log score. Score "
                "the predictions by its loss."
            )
        values, parts = counted(self.model.values, 1), []
        for block in self.model.blocks(self.rows, *deployment.inputs([TERM], "log_score")):
            deployment.model.check_classes(block, "The new rows'")
            if isinstance(deployment, KernelDeployment):
                parts.append(deployment.shipped.log_score(values, block, self.seed))
            else:
                terms = deployment.shipped.forecast([TERM], values, block, self.seed)[TERM]
                parts.append(logsumexp(terms, axis=0) - np.log(len(terms)))
        return np.concatenate(parts)

    def _of_probabilities(self, shares: Sequence[float]) -> np.ndarray:
        """Over the draws, each of which is first averaged over the PI."""
        model, deployment, parts = self.model, self.model.deployment, []
        for block in model.blocks(self.rows, *model.inputs("predict", "p")):
            own = take(block.new or {"": block.index}, block.index)
            fillings: list[Arrays] = [{}]
            if isinstance(deployment.shipped, KernelPredictor):
                fillings = deployment.shipped.typical_pi(block, self.seed)
            total = sum(
                model.expected(deployment.model, own | pi, _LIMIT_DRAWS, self.seed)
                for pi in fillings
            )
            parts.append(np.quantile(total, shares, axis=0) / len(fillings))
        return np.concatenate(parts, axis=1)

    @cached_property
    def _central(self) -> list[np.ndarray]:
        """One simulation gives both the mean and the usual interval."""
        return self._simulate(CENTRAL)

    @cached_property
    def _prefix(self) -> str:
        """Rows with no censoring bounds get the outcome before it is censored."""
        return UNCENSORED if self.model.lacks_bounds(self.rows) else ""

    @property
    def _law(self) -> Any:
        law: Any = self.model.target.separate
        return law.owner.inputs[0] if self._prefix else law

    def _simulate(self, shares: Sequence[float]) -> list[np.ndarray]:
        """The mean, and unless it is of classes, those quantiles."""
        model, target, prefix = self.model, self.model.target, self._prefix
        if target.draw is None or not target.rows:
            raise LupiError(
                f"{target.name!r} does not say what is predicted for each row. Use an observed "
                "variable, or lupi.Risk(name, losses, prediction=...)."
            )
        names = [prefix + name for name in (DRAW, "mean") if prefix + name in target.outputs]
        names = ["p"] if target.categorical else names
        needed, optional = model.inputs("predict", *names)
        order = np.random.default_rng(self.seed).permutation(count_draws(model.values))
        # Where anything is drawn, each draw is used several times, which steadies the result.
        averages = isinstance(model.deployment, KernelDeployment)
        if DRAW in names[0] or model.deployment.model.indices or averages:
            order = np.resize(order, affordable(8e7, model.smallest.size, 500, _OUTCOMES))
        values = take(counted(model.values, 1), order)
        if not target.categorical:
            # NumPy refuses a parameter that is out of range, but a graph may draw with it.
            parameters = drawn_by_row(self._law)
            if parameters:
                names[:1] = [prefix + name for name in parameters]
            elif IN_RANGE in target.outputs:
                names.append(IN_RANGE)
        try:
            return self._in_blocks(model.blocks(self.rows, needed, optional), names, values, shares)
        except NotImplementedError as error:
            raise LupiError(
                f"predict draws from the distribution of {target.name!r}, which has a density but "
                "no way to draw. Give its pm.CustomDist a random= or a dist= function."
            ) from error

    def _in_blocks(
        self,
        blocks: Iterable[RowSelection],
        names: list[str],
        values: Arrays,
        shares: Sequence[float],
    ) -> list[np.ndarray]:
        """A block that fails is halved, until the row at fault is alone and can be named."""
        parts = []
        for block in blocks:
            try:
                found = self.model.deployment.shipped.forecast(names, values, block, self.seed + 1)
                parts.append(self._summary(found, shares))
            except ValueError as error:
                if len(block.index) == 1:
                    raise LupiError(
                        f"{self.model.target.name!r} cannot be predicted in row {block.index[0]} "
                        f"of the new rows, under some of the draws ({error}). Check that row's "
                        "values, or use a link that keeps every parameter in range."
                    ) from error
                halves = block.blocks((len(block.index) + 1) // 2)
                parts.append(self._in_blocks(halves, names, values, shares))
        return [np.concatenate(each) for each in zip(*parts, strict=True)]

    def _summary(self, found: Arrays, shares: Sequence[float]) -> list[np.ndarray]:
        if self.model.categorical:
            if not -_ROUNDING <= found["p"].min() <= found["p"].max() <= 1 + _ROUNDING:
                raise ValueError("its probability is not between 0 and 1")
            return [self.model.by_class(found["p"].mean(axis=0))]
        found = {name.removeprefix(UNCENSORED): array for name, array in found.items()}
        if DRAW not in found:
            # The seed before this one has drawn the PI, which the outcomes must owe nothing to.
            found[DRAW] = draw_by_row(self._law, found, self.seed + 2)
        if not (np.all(found.get(IN_RANGE, True)) and np.isfinite(found[DRAW]).all()):
            raise ValueError("a parameter is out of range")
        mean = found.get("mean", found[DRAW]).mean(axis=0)
        # PyMC gives NaN for the mean of a tail that is too heavy to have one, as a Pareto's can be.
        return [np.where(np.isnan(mean), np.inf, mean), *quantiles(found[DRAW], shares)]


def _kernel(record: PredictorRecord, pair: Pair) -> KernelDeployment:
    plain = replace(pair, target=record.target, posterior="bayes", loss=None, prior_potentials=())
    deployment = build_problem(plain, "numpy").deployment
    if not isinstance(deployment, KernelDeployment):
        raise LupiError("This result was deployed by lupi.marginalize; the pair needs it too.")
    return deployment


def _never(record: PredictorRecord, pair: Pair) -> Shipped:
    compiled = compile_model(model_of(pair.never, "model"), backend="numpy")
    if record.target not in compiled.terms:
        raise LupiError(f"model= has no target {record.target!r}. Pass the baseline.")
    never = ModelPredictor(compiled, describe_outcome(compiled, record.target, pair.predictive))
    read = pair.encode.never.columns if isinstance(pair.encode, Formulas) else []
    leaked = {*never.term_data(record.target), *read} & set(record.privileged)
    if leaked:
        raise LupiError(f"model= reads the PI {sorted(leaked)}. Pass the baseline.")
    learned = record.trace["posterior"].attrs.get("carried")
    if learned and not pair.carried:
        raise LupiError(
            f"The deployed model takes {learned} from the oracle, so model= must be the "
            "pair that was compared."
        )
    always = model_of(pair.always, "model")
    carried = () if record.model == "baseline" else pair.carried
    return Shipped(never.with_data({name: always[name].get_value() for name in carried}))


def _check_variables(record: PredictorRecord, compiled: CompiledModel) -> None:
    saved = {name: array.shape[1:] for name, array in record.draws.items()}
    own = variable_shapes(compiled)
    if record.marginalized:
        computed = {each.name for each in compiled.model.deterministics}
        matches = all(own.get(name) == saved[name] for name in saved.keys() - computed)
    else:
        matches = own.items() <= saved.items() and compiled.dim == record.parameters
    if not matches:
        raise LupiError(
            f"model= has the free variables {own}, but the {record.model} draws are of {saved}. "
            "Pass the model that was compared."
        )


def _check_terms(record: PredictorRecord, design: FormulaDesign) -> None:
    """A model that was built from other rows would code, scale or rank new ones differently."""
    saved = record.trace["posterior"].attrs.get("formula_digest", design.digest)
    if saved != design.digest:
        raise LupiError(
            "model= has other levels than the model that was compared, or its terms were fitted "
            "to other rows. Build it from the rows that were compared."
        )


def _check_centring(record: PredictorRecord, compiled: CompiledModel) -> None:
    """The saved intercepts, centred and not, show the means of the rows that were trained on."""
    first = take(record.draws, slice(2))
    shared = [each for each in compiled.model.deterministics if each.name in first]
    for each, found in zip(shared, compiled.function(shared)(first) if shared else (), strict=True):
        if not np.allclose(found, first[each.name], 1e-6, 1e-9):
            raise LupiError(
                f"model= gives another {each.name!r} than was saved, so Bambi centred it on other "
                "rows. Build it from the rows that were compared."
            )
