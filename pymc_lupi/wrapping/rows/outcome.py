"""The variable that both models predict, and the arrays that have an entry for each row."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors

from pymc_lupi.errors import LupiError
from pymc_lupi.wrapping import internals
from pymc_lupi.wrapping.graphs.rebuilding import as_tensor
from pymc_lupi.wrapping.model.compiled import CompiledModel
from pymc_lupi.wrapping.model.distribution import (
    fresh_copy,
    in_range,
    is_categorical,
    outcome_draw,
    plain_law,
    row_parameters,
)
from pymc_lupi.wrapping.predictive import DRAW, IN_RANGE, RANK, RISK, SEPARATE, UNCENSORED
from pymc_lupi.wrapping.rows.risk import PREDICTION_SUFFIX, declared_risk, scored_prediction


@dataclass(frozen=True)
class RowSchema:
    """An axis as long as the rows is taken for theirs, since dims are optional and can differ."""

    data: tuple[str, ...]
    """The containers and observed variables whose first axis is the rows."""
    touching: tuple[str, ...]
    """Those of which any axis is."""
    terms: tuple[str, ...]
    """The likelihood terms whose first axis is the rows."""
    latents: tuple[str, ...]
    """The free variables of which any axis is."""

    @classmethod
    def of(cls, compiled: CompiledModel, rows: int | None) -> "RowSchema":
        """The schema of a model whose target has that many rows."""
        data = compiled.data | compiled.observed
        return cls(
            tuple(name for name in data if data[name].shape[:1] == (rows,)),
            tuple(name for name in data if rows in data[name].shape),
            tuple(name for name, shape in compiled.terms.items() if shape[:1] == (rows,)),
            tuple(variable.name for variable in compiled.variables if rows in variable.shape),
        )


def baked_rows(inputs: Iterable[Any], rows: int) -> list[np.ndarray]:
    """The constant arrays among the inputs that have an axis of ``rows``, with that axis first."""
    arrays = [node.data for node in inputs if isinstance(node, pt.TensorConstant)]
    return [np.moveaxis(a, a.shape.index(rows), 0) for a in arrays if rows in a.shape]


type LawOf = Callable[[pm.Model], tuple[Any, Any]]


@dataclass(frozen=True)
class Outcome:
    """One model's view of the target."""

    name: str
    rows: int | None
    outcome: str | None
    """The observed variable or container that holds the outcomes."""
    alias: str | None
    """The container behind an observed target."""
    parameters: dict[str, pt.TensorVariable]
    draw: pt.TensorVariable | None
    losses: pt.TensorVariable | None
    """A Risk's losses."""
    categorical: bool
    scored: pt.TensorVariable | None = None
    """A Risk's prediction, if its losses are computed from it."""
    separate: pt.TensorVariable | None = None
    extras: dict[str, pt.TensorVariable] = field(default_factory=dict)
    """The outcome's rank, the check of the parameters, and a censored target without its bounds."""

    @property
    def outputs(self) -> dict[str, pt.TensorVariable]:
        """Every tensor that can be read, by name."""
        others = {DRAW: self.draw, SEPARATE: self.separate, RISK: self.losses}
        present = {name: out for name, out in others.items() if out is not None}
        return self.parameters | self.extras | present

    def resized(self, compiled: CompiledModel, rows: int) -> "Outcome":
        """The same for another number of rows. Raises if the graph has fixed that number."""
        if (law := self.separate) is None:
            return replace(self, rows=rows)
        data = compiled.data | compiled.observed
        shape = (rows, *(data[self.outcome].shape[1:] if self.outcome else ()))
        batch = shape[: len(shape) - (law.owner.op.ndim_supp or 0)]
        # An observed variable has the training rows' shape, and the graph's input for it has none.
        roots = compiled.target.programs.graph.observed
        outcome = self.outcome and roots.get(self.outcome, compiled.model[self.outcome])
        found = _distributed(
            self.name, internals.change_dist_size(law, batch), outcome, shape, None
        )
        return replace(found, outcome=self.outcome, alias=self.alias)


def find_target(never: CompiledModel, always: CompiledModel, given: str | None) -> str:
    """The likelihood term that both models share."""
    ours, theirs = list(never.terms), list(always.terms)
    shared = [name for name in ours if name in theirs]
    if given in shared:
        return str(given)
    if given is not None or not shared:
        problem = "The models share no target" if given is None else f"{given!r} is not a target"
        raise LupiError(
            f"{problem}: the never-PI model observes {ours} and the always-PI model {theirs}. "
            "Both need an observed variable, Potential or Risk of the same name."
        )
    risks = [name for name in shared if _risk(never.model, name) is not None]
    observed = [name for name in shared if name in never.observed]
    candidates = risks or observed or [name for name in shared if never.terms[name]] or shared
    if len(candidates) > 1:
        raise LupiError(
            f"Both models observe {candidates}. Say which one is predicted, as in "
            f"target={candidates[0]!r}."
        )
    return candidates[0]


def _risk(model: pm.Model, name: str) -> pt.TensorVariable | None:
    declared = declared_risk(model[name]) if model[name] in model.potentials else None
    return declared.losses if declared else None


def describe_outcome(
    compiled: CompiledModel, name: str, predictive: LawOf | None = None
) -> Outcome:
    """What a model says about its target: rows, outcomes and the predicted distribution."""
    model = compiled.model
    if name in compiled.observed:
        shape = compiled.observed[name].shape
        alias = next(iter(containers_read(model, [model.rvs_to_values[model[name]]])), None)
        return _distributed(name, model[name], model[name], shape, alias)
    shape = compiled.terms[name]
    if predictive is not None:
        law, outcome = predictive(model)
        shape = shape[:1] if outcome is None else compiled.data[outcome.name].shape
        return _distributed(name, law, outcome, shape, None)
    losses, prediction = _risk(model, name), model.named_vars.get(name + PREDICTION_SUFFIX)
    if losses is None:
        prediction = None
    parameters = {} if prediction is None else {"mean": prediction}
    rows = shape[0] if shape else None
    scored = scored_prediction(model, name)
    return Outcome(name, rows, None, None, parameters, prediction, losses, False, scored)


def _distributed(
    name: str, law: Any, outcome: Any, shape: tuple[int, ...], alias: str | None
) -> Outcome:
    rows, holder = shape[0] if shape else None, None if outcome is None else outcome.name
    if (law := plain_law(law, shape)) is None:
        return Outcome(name, rows, holder, alias, {}, None, None, categorical=False)
    outcome, separate = None if outcome is None else as_tensor(outcome), fresh_copy(law)
    parameters, extras = row_parameters(law, outcome, shape), {}
    if outcome is not None:
        extras[RANK] = pt.stack([separate < outcome, separate <= outcome], axis=-1)
        data = [
            each
            for each in ancestors([law])
            if isinstance(each, SharedVariable) and hasattr(each, "dtype")
        ]
        valid = in_range(parameters["logp"], outcome, data)
        if valid is not None:
            extras[IN_RANGE] = pt.broadcast_to(valid, shape[:1])
    if isinstance(law.owner.op, internals.CensoredRV):
        latent = law.owner.inputs[0]
        outputs = row_parameters(latent, outcome, shape) | {DRAW: outcome_draw(latent, shape)}
        extras |= {UNCENSORED + name: output for name, output in outputs.items()}
    return Outcome(
        name=name,
        rows=rows,
        outcome=holder,
        alias=alias,
        parameters=parameters,
        draw=outcome_draw(law, shape),
        losses=None,
        categorical=is_categorical(law),
        separate=separate,
        extras=extras,
    )


def loss_only_containers(model: pm.Model, target: Outcome) -> list[str]:
    """The containers that a Risk's losses read other than through its prediction."""
    blockers = [*model.basic_RVs, target.scored]
    return data_names(model, ancestors([target.losses], blockers=blockers))


def direct_inputs(model: pm.Model, outputs: Iterable[pt.TensorVariable]) -> list[Any]:
    """All that the outputs are computed from, not looking behind the model's random variables."""
    return list(ancestors(list(outputs), blockers=model.basic_RVs))


def term_inputs(model: pm.Model, name: str) -> list[Any]:
    """All that a likelihood term, or a free variable's prior, is computed from."""
    term = model[name]
    if term not in model.basic_RVs:
        return direct_inputs(model, [term])
    if term in model.observed_RVs:
        return [term, *direct_inputs(model, term.owner.inputs)]
    return direct_inputs(model, term.owner.inputs)


def containers_read(model: pm.Model, outputs: Iterable[pt.TensorVariable]) -> list[str]:
    """The names of the containers and observed variables that the outputs read."""
    return data_names(model, direct_inputs(model, outputs))


def data_names(model: pm.Model, inputs: Iterable[Any]) -> list[str]:
    """The names of the containers and observed variables among the inputs."""
    found = set(inputs)
    return [data.name for data in (*model.data_vars, *model.observed_RVs) if data in found]


def check_same_rows(never: CompiledModel, always: CompiledModel, name: str) -> None:
    """Refuse two models whose targets are not the same rows."""
    ours, theirs = (
        model.observed[name].shape if name in model.observed else model.terms[name]
        for model in (never, always)
    )
    both_observed = name in never.observed and name in always.observed
    if (ours and theirs and ours[0] != theirs[0]) or (both_observed and ours != theirs):
        raise LupiError(
            f"The models have different numbers of rows: {name!r} has the shape {ours} in the "
            f"never-PI model and {theirs} in the always-PI model. Fit both on the same rows."
        )
    if both_observed:
        same = np.isclose(never.observed[name], always.observed[name], rtol=1e-7, atol=0)
        if not same.all():
            raise LupiError(
                f"The models observe different values of the target {name!r}, first in row "
                f"{np.argwhere(np.atleast_1d(~same))[0][0]}. Give both the same values, in the "
                "same order and on the same scale."
            )
