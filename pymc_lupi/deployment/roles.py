"""Which variables play the same part in two models, whatever their names.

A variable's role is its shape, its support, and the steps by which it reaches the likelihood: the
data that it is multiplied by, the functions that it goes through, and the parameter that it ends
in. So a slope is not taken for a noise scale, a variance for a standard deviation, or the PI's
slope for a feature's.
"""

from collections.abc import Hashable

import numpy as np
import pymc as pm
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors, toposort

from pymc_lupi.adapter import internals
from pymc_lupi.adapter.model.compiled import CompiledModel
from pymc_lupi.adapter.model.distribution import named_inputs

_NEUTRAL = {"Add", "Cast", "DimShuffle", "Identity", "SpecifyShape", "ViewOp"}
"""Steps that leave a role as it is. The always-PI model adds terms that the other lacks."""


def matching_variables(never: CompiledModel, always: CompiledModel) -> dict[str, str]:
    """For each never-PI variable, the one with its role. Empty unless that settles them all."""
    theirs, sources = _roles(always), {}
    for name, role in _roles(never).items():
        alike = [other for other in theirs if theirs[other] == role]
        if name not in alike and len(alike) != 1:
            return {}
        sources[name] = name if name in alike else alike[0]
    return sources if len(set(sources.values())) == len(sources) else {}


def _roles(compiled: CompiledModel) -> dict[str, Hashable]:
    model = compiled.model
    nodes = list(toposort([*model.observed_RVs, *model.potentials]))
    roles: dict[str, Hashable] = {}
    for variable in compiled.variables:
        rv = model[variable.name]
        reached, steps = {rv}, set()
        for node in nodes:
            if not reached.isdisjoint(node.inputs):
                steps |= _steps(model, node, reached)
                reached.update(node.outputs)
        support = rv.dtype, internals.settings(model.rvs_to_transforms[rv])
        roles[variable.name] = variable.shape, support, frozenset(steps)
    return roles


def _steps(model: pm.Model, node: Apply, reached: set[Variable]) -> set[Hashable]:
    """What the node does to those of its inputs that a variable has reached."""
    places = tuple(place for place, each in enumerate(node.inputs) if each in reached)
    if isinstance(node.op, internals.MeasurableOp):
        law = node.outputs[-1]
        observed = law.name if law in model.observed_RVs else None
        names = tuple(name for name, each in named_inputs(law).items() if each in reached)
        return {(observed, names or (type(node.op).__name__, places))}
    kind = type(getattr(node.op, "scalar_op", node.op)).__name__
    if kind in _NEUTRAL:
        return set()
    data = frozenset(_data(model, each) for each in node.inputs if each not in reached)
    return {(kind, () if kind == "Mul" else places, data)}


def _data(model: pm.Model, operand: Variable) -> Hashable:
    """The numbers that an operand is computed from, and how."""
    found: set[Hashable] = set()
    for each in ancestors([operand], blockers=model.basic_RVs):
        if each in model.data_vars or isinstance(each, Constant):
            value = each.data if isinstance(each, Constant) else each.get_value()
            found.add(
                value.astype(float).tobytes() if isinstance(value, np.ndarray) else repr(value)
            )
        elif each.owner and each not in model.basic_RVs:
            found.add(type(getattr(each.owner.op, "scalar_op", each.owner.op)).__name__)
    return frozenset(found - _NEUTRAL)
