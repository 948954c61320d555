"""Rewrites of a log density's graph.

Two keep its value and save work. :func:`simplify` drops checks that cannot fail and computes one
branch of a switch in place of two. :func:`factored` moves a factor out of a sum over rows, so that
it is applied once for each particle and not once for each row.

:func:`without_noise` takes away the values that rounding would decide.

Two give the sampler a cheaper or gentler density to start from. :func:`violation` turns a hard
constraint into a distance from meeting it. :func:`take_rows` pushes an index on the rows down
through the graph to the data, so that the other rows are never computed.
"""

from collections import Counter
from functools import reduce

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph import Apply, Constant, Variable, clone_replace
from pytensor.graph.basic import equal_computations
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import All, Any, Dot, Sum
from pytensor.tensor.shape import Shape, SpecifyShape
from pytensor.tensor.special import LogAddExp, LogSoftmax, LogSumExp, Softmax, XLog1PY, XLogY
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pymc_lupi.wrapping.graphs.rebuilding import lower, operation, rebuild, value_inputs

_RANGES = {ps.Sigmoid: (0.0, 1.0), ps.Exp: (0.0, np.inf), ps.Softplus: (0.0, np.inf)}

type _Factors = list[tuple[Variable, bool]]
"""The factors of a product, each with whether it divides."""


def stabilised(outputs: list[Variable]) -> list[Variable]:
    """A copy after PyMC's rewrites, which miss log1p(−sigmoid): PyMC 6.3's Bernoulli density."""

    def rule(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        inner = node.outputs[0]
        for kind in (ps.Log1p, ps.Neg, ps.Sigmoid):
            if not isinstance(operation(inner), kind):
                return None
            inner = inputs[0] if kind is ps.Log1p else inner.owner.inputs[0]
        return [-pt.softplus(inner)]

    return rewrite_pregrad(clone_replace(rebuild(outputs, {}, rule)))


def simplify(outputs: list[Variable]) -> list[Variable]:
    """The same outputs, with fewer exponentials and logarithms."""

    def rule(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        match getattr(node.op, "scalar_op", None):
            case ps.LE():
                found = _known_range(*inputs)
            case ps.GE():
                found = _known_range(*inputs[::-1])
            case ps.Pow():
                found = _square(*inputs, dtype=node.outputs[0].dtype)
            case ps.Switch():
                found = _one_branch(*inputs)
            case _:
                return None
        return None if found is None else [found]

    return rebuild(outputs, {}, rule)


def without_noise(
    outputs: list[Variable], positions: list[Variable], largest: Variable
) -> list[Variable]:
    """The outputs, with NaN wherever they take the log gamma of a parameter above ``largest``.

    Densities subtract such values from one another. At a concentration of 10¹⁶, what is left is
    rounding noise, which can be far above the true peak.
    """
    live = set(positions)

    def rule(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if live.isdisjoint(node.inputs):
            return None
        live.update(node.outputs)
        if not isinstance(operation(node.outputs[0]), ps.GammaLn):
            return None
        guarded = pt.switch(inputs[0] > largest, np.nan, node.op(*inputs))
        return [guarded.astype(node.outputs[0].dtype)]

    return rebuild(outputs, {}, rule)


def _known_range(low: Variable, high: Variable) -> Variable | None:
    """Drop PyMC's checks that a sigmoid is a probability, or that an exponential is a rate."""
    for value, limit, side in ((high, low, 0), (low, high, 1)):
        bounds = _RANGES.get(type(operation(value)))
        if bounds and isinstance(limit, Constant) and np.all(limit.data == bounds[side]):
            return pt.ones_like(value.owner.inputs[0], dtype="bool")
    return None


def _square(base: Variable, power: Variable, *, dtype: str) -> Variable | None:
    """A square has a cheaper gradient than a power."""
    if isinstance(power, Constant) and power.data.size == 1 and power.data.item() == 2:
        return pt.sqr(base.astype(dtype))
    return None


def _one_branch(condition: Variable, left: Variable, right: Variable) -> Variable | None:
    """Turn ``switch(y, f(a), f(b))`` into ``f(switch(y, a, b))``, as in a Bernoulli density."""
    kind = type(operation(left))
    alike = kind is type(operation(right)) and left.dtype == right.dtype
    if not (alike and isinstance(left.owner_op, Elemwise)):
        return None
    lefts, rights = left.owner.inputs, right.owner.inputs
    if len(lefts) != len(rights):
        return None
    differing = [at for at, pair in enumerate(zip(lefts, rights, strict=True)) if not _same(*pair)]
    if len(differing) != 1:
        return None
    (at,) = differing
    inner = _one_branch(condition, lefts[at], rights[at])
    if inner is None:
        if kind not in (ps.Softplus, ps.Log, ps.Erfc, ps.Erfcx):
            return None
        inner = _either(condition, lefts[at], rights[at])
    return left.owner.op(*lefts[:at], inner, *lefts[at + 1 :])


def _either(condition: Variable, left: Variable, right: Variable) -> Variable:
    """A choice between x and −x is a product, whose gradient has one branch and not two."""
    for plain, negated, sign in ((left, right, 1), (right, left, -1)):
        if isinstance(operation(negated), ps.Neg) and negated.owner.inputs[0] is plain:
            return pt.switch(condition, sign, -sign).astype(plain.dtype) * plain
    return pt.switch(condition, left, right)


def _same(left: Variable, right: Variable) -> bool:
    return left is right or (isinstance(left, Constant) and left.equals(right))


def factored(outputs: list[Variable]) -> list[Variable]:
    """The same outputs but for rounding, with what is constant along a sum taken out of it."""
    readers = Counter([*outputs, *(x for node in toposort(outputs) for x in node.inputs)])

    def factors(old: Variable, new: Variable, divides: bool = False) -> _Factors:
        op = operation(old)
        if not isinstance(op, ps.Mul | ps.TrueDiv) or readers[old] > 1 or old.dtype != "float64":
            return [(new, divides)]
        found = []
        for at, pair in enumerate(zip(old.owner.inputs, new.owner.inputs, strict=True)):
            denominator = isinstance(op, ps.TrueDiv) and at == 1
            found += factors(*pair, divides != denominator)
        return found

    def rule(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if not isinstance(node.op, Sum | Dot) or node.outputs[0].dtype != "float64":
            return None
        axes = (1,) if isinstance(node.op, Dot) else node.op.axis
        if axes is None:
            axes = tuple(range(inputs[0].ndim))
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


def _product(parts: _Factors) -> Variable:
    above = [pt.cast(each, "float64") for each, divides in parts if not divides] or [1.0]
    top = pt.mul(*above) if len(above) > 1 else above[0]
    return reduce(pt.true_div, [each for each, divides in parts if divides], top)


def violation(term: Variable) -> Variable | None:
    """A sum that is 0 only where a log density is not cut to −∞, if it is written with a test."""
    op = operation(term)
    inputs = value_inputs(term)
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


def _is_impossible(variable: Variable) -> bool:
    if isinstance(operation(variable), DimShuffle | ps.Cast):
        return _is_impossible(variable.owner.inputs[0])
    return isinstance(variable, Constant) and bool(np.all(variable.data == -np.inf))


def _is_test(variable: Variable) -> bool:
    is_cast = isinstance(operation(variable), ps.Cast)
    return variable.dtype == "bool" or (is_cast and _is_test(variable.owner.inputs[0]))


def _shortfall(test: Variable, *, wanted: bool) -> Variable:
    """For each element, how far the test is from giving what is wanted."""
    op = operation(test)
    inputs = value_inputs(test)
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


def take_rows(term: Variable, index: Variable) -> Variable:
    """``term[index]``, whose parameters are checked on those rows alone.

    An operation with no rule here is computed whole, and then indexed.
    """
    subset = _Subset(index)
    return rebuild([subset.rows(lower([term])[0], 0)], {}, subset.check)[0]


class _Subset:
    def __init__(self, index: Variable) -> None:
        self.index = index
        self.taken: dict[tuple[Variable, int], Variable] = {}

    def rows(self, variable: Variable, axis: int) -> Variable:
        """The variable's chosen entries along that axis."""
        if axis < 0 or variable.broadcastable[axis]:
            return variable
        if (variable, axis) not in self.taken:
            found = self._moved(variable, axis) if variable.owner else None
            self.taken[variable, axis] = (
                pt.take(variable, self.index, axis) if found is None else found
            )
        return self.taken[variable, axis]

    def check(self, node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        """PyMC tests all the rows at once, and counts their classes, which would compute them."""
        if isinstance(node.op, Subtensor) and isinstance(node.inputs[0].owner_op, Shape):
            (whole,) = node.inputs[0].owner.inputs
            axes = [each.data % whole.ndim for each in inputs[1:] if isinstance(each, Constant)]
            if (whole, 0) in self.taken and not node.outputs[0].ndim and any(axes):
                return [node.op(self.taken[whole, 0].shape, *inputs[1:])]
        if isinstance(node.op, All | Any) and not node.outputs[0].ndim:
            for axis in range(node.inputs[0].ndim):
                if self._runs_over_rows(node.inputs[0], axis):
                    return [node.op(self.rows(node.inputs[0], axis))]
        return None

    def _runs_over_rows(self, variable: Variable, axis: int) -> bool:
        if (variable, axis) in self.taken:
            return True
        op, *inputs = variable.owner_op_and_inputs
        if isinstance(op, Elemwise):
            return any(self._runs_over_rows(each, axis) for each in inputs)
        if isinstance(op, CAReduce) and op.axis is not None:
            return self._runs_over_rows(inputs[0], _kept(variable)[axis])
        return False

    def _moved(self, variable: Variable, axis: int) -> Variable | None:
        """The same operation on the chosen rows of its inputs, if there is a rule for it."""
        op, *inputs = variable.owner_op_and_inputs
        back = variable.ndim - axis
        if len(variable.owner.outputs) > 1:
            return None
        if isinstance(op, Elemwise | XLogY | XLog1PY | LogAddExp):
            return op(*(self.rows(each, each.ndim - back) for each in inputs))
        if isinstance(op, Alloc):
            value, *shape = inputs
            shape[axis] = self.index.shape[0]
            return pt.alloc(self.rows(value, value.ndim - back), *shape)
        if isinstance(op, SpecifyShape):
            return self.rows(inputs[0], axis)
        if isinstance(op, DimShuffle):
            return op(self.rows(inputs[0], op.new_order[axis]))
        if isinstance(op, Subtensor) and axis == 0 and op.idx_list[0] == slice(None):
            return op(self.rows(inputs[0], 0), *inputs[1:])
        if isinstance(op, CAReduce | LogSumExp) and op.axis is not None:
            return op(self.rows(inputs[0], _kept(variable)[axis]))
        if isinstance(op, Softmax | LogSoftmax) and op.axis is not None and axis not in op.axis:
            return op(self.rows(inputs[0], axis))
        if isinstance(getattr(op, "core_op", op), Dot) and variable.ndim == 2:
            left, right = inputs
            return op(self.rows(left, 0), right) if axis == 0 else op(left, self.rows(right, 1))
        if isinstance(op, Join) and op.axis != axis:
            return op(*(self.rows(each, axis) for each in inputs))
        if isinstance(op, AdvancedSubtensor) and axis == 0 and _is_along_axis(op, inputs):
            table, _, chosen = inputs
            return pt.take_along_axis(self.rows(table, 0), self.rows(chosen, 0), axis=1)
        if isinstance(op, AdvancedSubtensor) and axis == 0 and _looks_up_rows(op, inputs[1:]):
            return op(inputs[0], *(self.rows(each, each.ndim - 1) for each in inputs[1:]))
        return None


def _kept(reduced: Variable) -> list[int]:
    """The axes of a reduction's input that are still in its result."""
    node = reduced.owner
    return [axis for axis in range(node.inputs[0].ndim) if axis not in node.op.axis]


def _is_along_axis(op: AdvancedSubtensor, inputs: list[Variable]) -> bool:
    """Whether it is ``take_along_axis`` of one entry from each row, as in a Categorical."""
    if op.idx_list != (0, 1) or any(each.ndim != 2 for each in inputs):
        return False
    written = pt.take_along_axis(inputs[0], inputs[2], axis=1)
    return equal_computations([written.owner.inputs[1]], [inputs[1]])


def _looks_up_rows(op: AdvancedSubtensor, indices: list[Variable]) -> bool:
    """Whether the result's first axis is that of the indices, as in ``table[group]``."""
    leading = not any(isinstance(each, slice) for each in op.idx_list[: len(indices)])
    vectors = all(each.ndim <= 1 and each.dtype != "bool" for each in indices)
    return leading and vectors and all(each.ndim for each in indices[:1])
