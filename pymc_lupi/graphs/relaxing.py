"""Turn a hard constraint into a measure of how far it is from holding."""

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Constant, Variable
from pytensor.tensor.basic import Alloc, MakeVector
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import All, Any, Sum


def violation(term: Variable) -> Variable | None:
    """A sum that is 0 only where a log density is not cut to −∞, if it is written with a test."""
    op, inputs = _operation(term)
    if isinstance(op, ps.Switch) and (_is_impossible(inputs[1]) or _is_impossible(inputs[2])):
        return _shortfall(inputs[0], wanted=_is_impossible(inputs[2])).sum()
    if isinstance(op, ps.Log) and _is_test(inputs[0]):
        return _shortfall(inputs[0], wanted=True).sum()
    if isinstance(op, ps.Sub):
        return violation(inputs[0])
    if isinstance(op, ps.Add | Sum | DimShuffle | Alloc):
        found = [each for each in map(violation, inputs) if each is not None]
        return sum(found[1:], found[0]) if found else None
    return None


def _operation(variable: Variable) -> tuple[object, list[Variable]]:
    if (node := variable.owner) is None:
        return None, []
    return node.op.scalar_op if isinstance(node.op, Elemwise) else node.op, node.inputs


def _is_impossible(variable: Variable) -> bool:
    op, inputs = _operation(variable)
    if isinstance(op, DimShuffle | ps.Cast):
        return _is_impossible(inputs[0])
    return isinstance(variable, Constant) and bool(np.all(variable.data == -np.inf))


def _is_test(variable: Variable) -> bool:
    op, inputs = _operation(variable)
    return variable.dtype == "bool" or (isinstance(op, ps.Cast) and _is_test(inputs[0]))


def _shortfall(test: Variable, *, wanted: bool) -> Variable:
    """For each element, how far the test is from giving what is wanted."""
    op, inputs = _operation(test)
    if isinstance(op, ps.LT | ps.LE | ps.GT | ps.GE):
        low, high = inputs if isinstance(op, ps.LT | ps.LE) == wanted else inputs[::-1]
        return pt.maximum(pt.cast(low, "float64") - high, 0)
    if isinstance(op, ps.Invert | ps.Cast) and _is_test(inputs[0]):
        return _shortfall(inputs[0], wanted=wanted != isinstance(op, ps.Invert))
    if isinstance(op, DimShuffle):
        return op(_shortfall(inputs[0], wanted=wanted))
    if isinstance(op, MakeVector):
        return pt.stack([_shortfall(each, wanted=wanted) for each in inputs])
    if isinstance(op, ps.AND | ps.OR):
        left, right = (_shortfall(each, wanted=wanted) for each in inputs)
        return left + right if isinstance(op, ps.AND) == wanted else pt.minimum(left, right)
    if isinstance(op, All | Any):
        each = _shortfall(inputs[0], wanted=wanted)
        return each.sum(op.axis) if isinstance(op, All) == wanted else each.min(op.axis)
    return pt.cast(pt.neq(pt.neq(test, 0), wanted), "float64")
