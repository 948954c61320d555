"""A random variable's parameters, by the names that PyMC gives them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.exceptions import UndefinedMomentException
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.scalar.math import Sigmoid
from pytensor.tensor.random.op import RandomVariable
from pytensor.xtensor.type import XTensorType

from pymc_lupi.results.record import Arrays
from pymc_lupi.wrapping import internals
from pymc_lupi.wrapping.graphs.rebuilding import JOINING, rebuild

_CHEAP_QUANTILES = tuple(
    family.rv_type
    for family in (
        pm.Normal, pm.StudentT, pm.LogNormal, pm.Laplace, pm.Logistic, pm.Cauchy, pm.Exponential,
        pm.Weibull,
    )
)  # fmt: skip
_CACHED_ROWS = 8
"""So many rows are copied out together, since reading down a wide array is slow."""


def plain_law(variable: Any, shape: tuple[int, ...]) -> pt.TensorVariable | None:
    """The variable's distribution on plain tensors, also for one from ``pymc.dims``."""
    if not isinstance(variable.type, XTensorType):
        return variable
    op = variable.owner.op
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


def named_inputs(variable: pt.TensorVariable) -> dict[str, pt.TensorVariable]:
    """The parameters as the graph holds them; empty for a distribution that names none."""
    op = variable.owner.op
    names = internals.parameter_names(op.__class__)
    values = op.dist_params(variable.owner) if names else ()
    return dict(zip(names, values, strict=True)) if len(names) == len(values) else {}


def is_categorical(variable: pt.TensorVariable) -> bool:
    """Whether the variable's values are classes."""
    return isinstance(variable.owner.op, (pm.Bernoulli.rv_type, pm.Categorical.rv_type))


def row_parameters(
    variable: pt.TensorVariable, outcome: pt.TensorVariable | None, shape: tuple[int, ...]
) -> dict[str, pt.TensorVariable]:
    """The parameters, ``mean`` and ``logp``, each with one entry for each outcome in ``shape``."""
    op = variable.owner.op
    batch = shape[: len(shape) - (getattr(op, "ndim_supp", None) or 0)]
    parameters = {}
    cores = getattr(op, "ndims_params", None) or ()
    for (name, value), core in zip(named_inputs(variable).items(), cores, strict=False):
        parameters[name] = pt.broadcast_to(
            value, (*batch, *tuple(value.shape)[value.ndim - core :])
        )
    if isinstance(op, pm.Bernoulli.rv_type):
        parameters["logit_p"] = pt.broadcast_to(_log_odds(named_inputs(variable)["p"]), batch)
    if (expected := _mean(variable)) is not None:
        parameters["mean"] = pt.broadcast_to(expected, shape)
    if outcome is not None:
        parameters["logp"] = _log_density(variable, outcome)
    return parameters


def _log_density(variable: pt.TensorVariable, outcome: pt.TensorVariable) -> pt.TensorVariable:
    """PyMC derives some densities on a copy of the graph, which would draw the parents afresh."""
    inputs = ancestors([*variable.owner.inputs, outcome])
    named = [
        x for x in inputs if x.name and isinstance(x.owner and x.owner.op, internals.MeasurableOp)
    ]
    hidden = {each: each.type() for each in named}
    law, value = rebuild([fresh_copy(variable), outcome], hidden)
    density = pm.logp(law, value, warn_rvs=False)
    return rebuild([density], {stand_in: each for each, stand_in in hidden.items()})[0]


def fresh_copy(variable: pt.TensorVariable) -> pt.TensorVariable:
    """The same distribution as a variable that the model does not know, so it is drawn."""
    return variable.owner.clone().outputs[variable.index]


def outcome_draw(variable: pt.TensorVariable, shape: tuple[int, ...]) -> pt.TensorVariable:
    """A draw of every outcome. Where quantiles are cheap, all rows share one random number.

    A row's interval then does not depend on which other rows are predicted with it.
    """
    quantile = _quantile(variable, pm.Uniform.dist())
    return fresh_copy(variable) if quantile is None else pt.broadcast_to(quantile, shape)


def _quantile(variable: pt.TensorVariable, share: pt.TensorVariable) -> pt.TensorVariable | None:
    """None unless it is cheap."""
    op, inputs = variable.owner.op, variable.owner.inputs
    if isinstance(op, internals.CensoredRV):
        latent = _quantile(inputs[0], share)
        return None if latent is None else pt.clip(latent, *inputs[1:])
    if isinstance(op, internals.TruncatedRV) and isinstance(op.base_rv_op, _CHEAP_QUANTILES):
        whole = op.base_rv_op.make_node(*inputs[:-2]).default_output()
        low, high = (pt.exp(pm.logcdf(whole, bound, warn_rvs=False)) for bound in inputs[-2:])
        return _quantile(whole, low + share * (high - low))
    if isinstance(op, _CHEAP_QUANTILES):
        return pm.icdf(fresh_copy(variable), share, warn_rvs=False)
    return None


def drawn_by_row(variable: pt.TensorVariable | None) -> list[str]:
    """The parameters that :func:`draw_by_row` needs; none if :func:`outcome_draw` is to be used."""
    op = None if variable is None else variable.owner.op
    is_plain = isinstance(op, RandomVariable) and not op.ndim_supp
    return list(named_inputs(variable)) if is_plain and not isinstance(op, _CHEAP_QUANTILES) else []


def draw_by_row(variable: pt.TensorVariable, parameters: Arrays, seed: int) -> np.ndarray:
    """Outcomes as (draws, rows, ...). Every row is drawn from the same seed.

    A count's or a gamma's quantiles would cost many times more than its draws do.
    """
    arrays, drawn = [parameters[name] for name in named_inputs(variable)], []
    for start in range(0, arrays[0].shape[1], _CACHED_ROWS):
        near = [array[:, start : start + _CACHED_ROWS].copy().swapaxes(0, 1) for array in arrays]
        for row in zip(*near, strict=True):
            drawn.append(variable.owner.op.rng_fn(np.random.default_rng(seed), *row, None))
    return np.array(drawn).swapaxes(0, 1)


def _mean(variable: pt.TensorVariable) -> pt.TensorVariable | None:
    try:
        return internals.mean(variable)
    except (NotImplementedError, UndefinedMomentException):
        return None


def _log_odds(p: pt.TensorVariable) -> pt.TensorVariable:
    """Reads them from under a sigmoid where there is one, which keeps their precision."""
    if isinstance(getattr(p.owner and p.owner.op, "scalar_op", None), Sigmoid):
        return p.owner.inputs[0]
    return pt.log(p + 1e-300) - pt.log(1 - p + 1e-300)


def in_range(density: Variable, value: Variable, unknowns: Sequence[Variable]) -> Variable | None:
    """Whether the parameters pass PyMC's checks; None if no unknown can change that."""
    checks = [x.owner for x in ancestors([density]) if x.owner]
    integers = {each for each in unknowns if not each.dtype.startswith("float")}
    tests = [
        test
        for node in checks
        if isinstance(node.op, internals.CheckParameterValue)
        for test in _tests(node.inputs[1:], integers)
        if value not in (read := set(ancestors([test]))) and not read.isdisjoint(unknowns)
    ]
    return pt.all([pt.all(test) for test in tests]) if tests else None


def _tests(conditions: Sequence[Variable], integers: set[Variable]) -> Iterator[Variable]:
    for condition in conditions:
        op = condition.owner and condition.owner.op
        scalar = getattr(op, "scalar_op", None)
        if isinstance(op, JOINING) or isinstance(scalar, ps.AND):
            yield from _tests(condition.owner.inputs, integers)
        # A parameter that lands exactly on its limit got there by rounding, or by an integer.
        elif not integers.isdisjoint(ancestors([condition])):
            yield condition
        elif isinstance(scalar, ps.GT):
            yield pt.ge(*condition.owner.inputs)
        elif isinstance(scalar, ps.LT):
            yield pt.le(*condition.owner.inputs)
        else:
            yield condition
