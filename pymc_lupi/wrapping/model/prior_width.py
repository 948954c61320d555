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
    widths = {family.rv_type: width for family, width in _WIDTHS.items()}
    scaled = []
    for variable in model.free_RVs:
        drawn = memo[variable].owner.inputs[0]
        family = type(drawn.owner_op)
        if family not in widths or variable.name.endswith(internals.UNOBSERVED):
            continue
        name, power = widths[family]
        inputs = named_inputs(drawn)
        if any(isinstance(x.owner_op, internals.ModelFreeRV) for x in ancestors([inputs[name]])):
            continue
        inputs[name] *= scale**power
        graph.replace(drawn, _rebuilt(drawn, list(inputs.values())), import_missing=True)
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
