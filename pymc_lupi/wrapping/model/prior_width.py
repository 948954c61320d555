"""A copy of a model whose priors are wider or narrower."""

import pymc as pm
import pytensor.tensor as pt
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from pymc_lupi.wrapping import internals
from pymc_lupi.wrapping.model.compiled import CompiledModel
from pymc_lupi.wrapping.model.distribution import named_inputs

# Each family's width parameter, and the power of the scale by which it is multiplied.
_WIDTHS = {
    pm.Normal: ("sigma", 1),
    pm.HalfNormal: ("sigma", 1),
    pm.TruncatedNormal: ("sigma", 1),
    pm.SkewNormal: ("sigma", 1),
    pm.LogNormal: ("sigma", 1),
    pm.StudentT: ("sigma", 1),
    pm.HalfStudentT: ("sigma", 1),
    pm.Cauchy: ("beta", 1),
    pm.HalfCauchy: ("beta", 1),
    pm.Gumbel: ("beta", 1),
    pm.Laplace: ("b", 1),
    pm.Logistic: ("s", 1),
    pm.Exponential: ("mu", 1),
    pm.MvNormal: ("cov", 2),
}


def scale_priors(compiled: CompiledModel, scale: float) -> tuple[pm.Model, tuple[str, ...]]:
    """Multiply the width of each prior that has a fixed one; also return those variables' names.

    A width that is itself a random variable is left alone, since its own prior is scaled.
    """
    model = compiled.model
    graph, memo = fgraph_from_model(model, inlined_views=True)
    scaled = []
    for variable in model.free_RVs:
        wrapper = memo[variable].owner
        drawn = wrapper.inputs[0]
        family = next((f for f in _WIDTHS if type(drawn.owner.op) is f.rv_type), None)
        if family is None or variable.name.endswith(internals.UNOBSERVED):
            continue
        name, power = _WIDTHS[family]
        inputs = named_inputs(drawn)
        ops = (each.owner.op for each in ancestors([inputs[name]]) if each.owner)
        if any(isinstance(op, internals.ModelFreeRV) for op in ops):
            continue
        parameters = [value * scale**power if n == name else value for n, value in inputs.items()]
        graph.replace(drawn, _rebuilt(drawn, parameters), import_missing=True)
        scaled.append(variable.name)
    copy = model_from_fgraph(graph)
    # A finished fit's model may have been given other data since.
    for name, values in compiled.data.items():
        copy[name].set_value(values)
    return copy, tuple(scaled)


def _rebuilt(drawn: pt.TensorVariable, parameters: list) -> pt.TensorVariable:
    node, op = drawn.owner, drawn.owner.op
    if isinstance(op, RandomVariable):
        return op.make_node(op.rng_param(node), op.size_param(node), *parameters).outputs[1]
    return op.rv_op(*parameters, size=op.size_param(node))
