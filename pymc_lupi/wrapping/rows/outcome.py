"""The variable that both models predict, and the arrays that have an entry for each row.

The target is an observed variable, a Potential with a predictive distribution, or a Risk. Whichever
it is, an :class:`Outcome` holds the tensors that can be read from it, each with one entry for each
row: its distribution's parameters, its mean, its log density and a draw.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.exceptions import UndefinedMomentException
from pytensor.compile import SharedVariable
from pytensor.compile.ops import ViewOp
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scalar.math import Sigmoid
from pytensor.tensor.random.op import RandomVariable
from pytensor.xtensor.type import XTensorType

from pymc_lupi.errors import LupiError
from pymc_lupi.results.names import listing
from pymc_lupi.wrapping import internals
from pymc_lupi.wrapping.graphs.rebuilding import as_tensor, operation, rebuild
from pymc_lupi.wrapping.model.compiled import CompiledModel
from pymc_lupi.wrapping.model.distribution import (
    fresh_copy,
    in_range,
    named_inputs,
    outcome_draw,
)
from pymc_lupi.wrapping.predictive import DRAW, IN_RANGE, RANK, RISK, SEPARATE, UNCENSORED
from pymc_lupi.wrapping.rows.risk import PREDICTION_SUFFIX, declared_risk

type LawOf = Callable[[pm.Model], tuple[Any, Any]]


@dataclass(frozen=True)
class Outcome:
    """One model's view of the target."""

    name: str
    rows: int | None
    outcome: str | None
    """The observed variable or container that holds the outcomes."""
    parameters: dict[str, pt.TensorVariable]
    alias: str | None = None
    """The container behind an observed target."""
    draw: pt.TensorVariable | None = None
    losses: pt.TensorVariable | None = None
    """A Risk's losses."""
    categorical: bool = False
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
        law = self.separate
        if law is None:
            return replace(self, rows=rows)
        data = compiled.data | compiled.observed
        shape = (rows, *(data[self.outcome].shape[1:] if self.outcome else ()))
        batch = shape[: len(shape) - (law.owner.op.ndim_supp or 0)]
        # An observed variable has the training rows' shape, and the graph's input for it has none.
        roots = compiled.target.programs.graph.observed
        outcome = self.outcome and roots.get(self.outcome, compiled.model[self.outcome])
        found = _distributed(self.name, internals.change_dist_size(law, batch), outcome, shape)
        return replace(found, outcome=self.outcome, alias=self.alias)


def describe_outcome(
    compiled: CompiledModel, name: str, predictive: LawOf | None = None
) -> Outcome:
    """What a model says about its target: rows, outcomes and the predicted distribution."""
    model = compiled.model
    if name in compiled.observed:
        shape = compiled.observed[name].shape
        alias = next(iter(containers_read(model, [model.rvs_to_values[model[name]]])), None)
        return replace(_distributed(name, model[name], model[name], shape), alias=alias)
    shape = compiled.terms[name]
    if predictive is not None:
        law, outcome = predictive(model)
        shape = shape[:1] if outcome is None else compiled.data[outcome.name].shape
        return _distributed(name, law, outcome, shape)
    losses = _risk(model, name)
    prediction = None if losses is None else model.named_vars.get(name + PREDICTION_SUFFIX)
    parameters = {} if prediction is None else {"mean": prediction}
    rows = shape[0] if shape else None
    scored = None if prediction is None else _scored(model, prediction, losses)
    return Outcome(name, rows, None, parameters, draw=prediction, losses=losses, scored=scored)


def _risk(model: pm.Model, name: str) -> pt.TensorVariable | None:
    declared = declared_risk(model[name]) if model[name] in model.potentials else None
    return declared.losses if declared else None


def _scored(model: pm.Model, prediction: Any, losses: Any) -> pt.TensorVariable | None:
    """The Risk's ``prediction``, as the tensor from which its losses are computed, if they are."""
    inputs = direct_inputs(model, [losses])
    # A Deterministic is a view of what it was given, until the model is copied.
    if prediction not in inputs and isinstance(prediction.owner_op, ViewOp):
        prediction = prediction.owner.inputs[0]
    return prediction if prediction in inputs else None


def _distributed(name: str, law: Any, outcome: Any, shape: tuple[int, ...]) -> Outcome:
    """A target that has a distribution. ``outcome`` holds its values, if anything does."""
    rows = shape[0] if shape else None
    holder = None if outcome is None else outcome.name
    law = _plain_law(law, shape)
    if law is None:
        return Outcome(name, rows, holder, {})
    outcome = None if outcome is None else as_tensor(outcome)
    separate = fresh_copy(law)
    parameters = _row_parameters(law, outcome, shape)
    extras = {}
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
    if isinstance(law.owner_op, internals.CensoredRV):
        latent = law.owner.inputs[0]
        outputs = _row_parameters(latent, outcome, shape) | {DRAW: outcome_draw(latent, shape)}
        extras |= {UNCENSORED + name: output for name, output in outputs.items()}
    return Outcome(
        name,
        rows,
        holder,
        parameters,
        draw=outcome_draw(law, shape),
        categorical=isinstance(law.owner_op, (pm.Bernoulli.rv_type, pm.Categorical.rv_type)),
        separate=separate,
        extras=extras,
    )


def _plain_law(variable: Any, shape: tuple[int, ...]) -> pt.TensorVariable | None:
    """The variable's distribution on plain tensors, also for one from ``pymc.dims``."""
    if not isinstance(variable.type, XTensorType):
        return variable
    op = variable.owner_op
    if not (isinstance(op, internals.XRV) and isinstance(op.core_op, RandomVariable)):
        return None
    batch = [dim for dim in variable.type.dims if dim not in op.core_dims[1]]
    parameters = []
    for value, core in zip(op.dist_params(variable.owner), op.core_dims[0], strict=True):
        own = value.type.dims
        order = [own.index(dim) if dim in own else "x" for dim in (*batch, *core)]
        parameters.append(value.values.dimshuffle(order))
    size = pt.as_tensor(shape[: len(batch)], dtype="int64")
    return op.core_op.make_node(op.rng_param(variable.owner), size, *parameters).outputs[1]


def _row_parameters(
    variable: pt.TensorVariable, outcome: pt.TensorVariable | None, shape: tuple[int, ...]
) -> dict[str, pt.TensorVariable]:
    """The parameters, ``mean`` and ``logp``, each with one entry for each outcome in ``shape``."""
    op = variable.owner_op
    inputs = named_inputs(variable)
    batch = shape[: len(shape) - (getattr(op, "ndim_supp", None) or 0)]
    parameters = {}
    cores = getattr(op, "ndims_params", None) or ()
    for (name, value), core in zip(inputs.items(), cores, strict=False):
        core_shape = tuple(value.shape)[value.ndim - core :]
        parameters[name] = pt.broadcast_to(value, (*batch, *core_shape))
    if isinstance(op, pm.Bernoulli.rv_type):
        parameters["logit_p"] = pt.broadcast_to(_log_odds(inputs["p"]), batch)
    with suppress(NotImplementedError, UndefinedMomentException):
        parameters["mean"] = pt.broadcast_to(internals.mean(variable), shape)
    if outcome is not None:
        parameters["logp"] = _log_density(variable, outcome)
    return parameters


def _log_odds(p: pt.TensorVariable) -> pt.TensorVariable:
    """Reads them from under a sigmoid where there is one, which keeps their precision."""
    if isinstance(operation(p), Sigmoid):
        return p.owner.inputs[0]
    return pt.log(p + 1e-300) - pt.log(1 - p + 1e-300)


def _log_density(variable: pt.TensorVariable, outcome: pt.TensorVariable) -> pt.TensorVariable:
    """PyMC derives some densities on a copy of the graph, which would draw the parents afresh."""
    inputs = ancestors([*variable.owner.inputs, outcome])
    named = [x for x in inputs if x.name and isinstance(x.owner_op, internals.MeasurableOp)]
    hidden = {each: each.type() for each in named}
    law, value = rebuild([fresh_copy(variable), outcome], hidden)
    density = pm.logp(law, value, warn_rvs=False)
    return rebuild([density], {stand_in: each for each, stand_in in hidden.items()})[0]


def find_target(never: CompiledModel, always: CompiledModel, given: str | None) -> str:
    """The likelihood term that both models share."""
    ours = list(never.terms)
    theirs = list(always.terms)
    shared = [name for name in ours if name in theirs]
    if given in shared:
        return str(given)
    if given is not None or not shared:
        problem = "The models share no target" if given is None else f"{given!r} is not a target"
        raise LupiError(
            f"{problem}: the baseline observes {ours} and the oracle {theirs}. "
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
            f"baseline and {theirs} in the oracle. Fit both on the same rows."
        )
    if both_observed:
        same = np.isclose(never.observed[name], always.observed[name], rtol=1e-7, atol=0)
        if not same.all():
            raise LupiError(
                f"The models observe different values of the target {name!r}, first in row "
                f"{np.argwhere(np.atleast_1d(~same))[0][0]}. Give both the same values, in the "
                "same order and on the same scale."
            )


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


def describe_baked(model: pm.Model, term: str, rows: int) -> list[str]:
    """The rows' arrays that are in no container. They have no names, so each is told by its use."""
    others = [each for each in model.basic_RVs if each.name != term]
    found = []
    for node in toposort([model[term]], blockers=others):
        behind = [list(ancestors([each], blockers=others)) for each in node.inputs]
        free = [[x.name for x in model.free_RVs if x in inputs] for inputs in behind]
        names = [repr(name) for own in free for name in own]
        for inputs, own in zip(behind, free, strict=True):
            for array in baked_rows(inputs, rows) if names and not own else ():
                if (array != array[0]).any():
                    use = "indexes" if "Subtensor" in type(node.op).__name__ else "is combined with"
                    shape = tuple(n for n in array.shape if n > 1)
                    found.append(f"an array of shape {shape} that {use} {listing(names)}")
    return list(dict.fromkeys(found))


def loss_only_containers(model: pm.Model, target: Outcome) -> list[str]:
    """The containers that a Risk's losses read other than through its prediction."""
    blockers = [*model.basic_RVs, target.scored]
    return data_names(model, ancestors([target.losses], blockers=blockers))


def direct_inputs(model: pm.Model, outputs: Iterable[pt.TensorVariable]) -> list[Any]:
    """All that the outputs are computed from, not looking behind the model's random variables."""
    return list(ancestors(outputs, blockers=model.basic_RVs))


def term_inputs(model: pm.Model, name: str) -> list[Any]:
    """All that a likelihood term, or a free variable's prior, is computed from."""
    term = model[name]
    if term not in model.basic_RVs:
        return direct_inputs(model, [term])
    inputs = direct_inputs(model, term.owner.inputs)
    return [term, *inputs] if term in model.observed_RVs else inputs


def containers_read(model: pm.Model, outputs: Iterable[pt.TensorVariable]) -> list[str]:
    """The names of the containers and observed variables that the outputs read."""
    return data_names(model, direct_inputs(model, outputs))


def data_names(model: pm.Model, inputs: Iterable[Any]) -> list[str]:
    """The names of the containers and observed variables among the inputs."""
    found = set(inputs)
    return [data.name for data in (*model.data_vars, *model.observed_RVs) if data in found]
