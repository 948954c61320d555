"""Take what is the same for all rows out of a sum over rows, which saves passes over memory."""

from collections import Counter
from functools import reduce

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.math import Dot, Sum

from pymc_lupi.graphs.rebuilding import rebuild

type Factors = list[tuple[Variable, bool]]
"""Each with whether it divides."""


def factored(outputs: list[Variable]) -> list[Variable]:
    """The same outputs, but for rounding."""
    readers = Counter([*outputs, *(x for node in toposort(outputs) for x in node.inputs)])

    def factors(old: Variable, new: Variable, divides: bool = False) -> Factors:
        op = old.owner and getattr(old.owner.op, "scalar_op", None)
        product = isinstance(op, ps.Mul | ps.TrueDiv) and not hasattr(old.owner.op, "axis")
        if not product or readers[old] > 1 or old.dtype != "float64":
            return [(new, divides)]
        sides = enumerate(zip(old.owner.inputs, new.owner.inputs, strict=True))
        flip = isinstance(op, ps.TrueDiv)
        return [x for at, pair in sides for x in factors(*pair, divides != (flip and at == 1))]

    def rule(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if not isinstance(node.op, Sum | Dot) or node.outputs[0].dtype != "float64":
            return None
        every = tuple(range(inputs[0].ndim))
        axes = (1,) if isinstance(node.op, Dot) else every if node.op.axis is None else node.op.axis
        parts = factors(node.inputs[0], inputs[0])
        outside = [x for x in parts if all(x[0].broadcastable[axis] for axis in axes)]
        inside = [x for x in parts if x not in outside]
        if not (outside and inside):
            return None
        if isinstance(node.op, Dot):
            return [_product([(node.op(_product(inside), inputs[1]), False), *outside])]
        total = _product(inside).sum(axes, keepdims=True)
        return [_product([(total, False), *outside]).squeeze(axes)]

    return rebuild(outputs, {}, rule)


def _product(parts: Factors) -> Variable:
    above = [pt.cast(each, "float64") for each, divides in parts if not divides] or [1.0]
    top = pt.mul(*above) if len(above) > 1 else above[0]
    return reduce(pt.true_div, [each for each, divides in parts if divides], top)
