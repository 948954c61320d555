"""Rewrites that save work per row and per particle."""

from collections import Counter
from functools import reduce

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot, Sum

from pymc_lupi.wrapping.graphs.rebuilding import rebuild

_RANGES = {ps.Sigmoid: (0.0, 1.0), ps.Exp: (0.0, np.inf), ps.Softplus: (0.0, np.inf)}


def simplify(outputs: list[Variable]) -> list[Variable]:
    """The same outputs, with fewer exponentials and logarithms."""
    return rebuild(outputs, {}, lambda *at: _known_range(*at) or _one_branch(*at) or _square(*at))


def _scalar_op(variable: Variable) -> type | None:
    op = variable.owner and variable.owner.op
    return type(op.scalar_op) if isinstance(op, Elemwise) else None


def _known_range(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Drop PyMC's checks that a sigmoid is a probability, or that an exponential is a rate."""
    test = _scalar_op(node.outputs[0])
    if test not in (ps.GE, ps.LE):
        return None
    low, high = inputs if test is ps.LE else inputs[::-1]
    for value, limit, side in ((high, low, 0), (low, high, 1)):
        bounds = _RANGES.get(_scalar_op(value))
        if bounds and isinstance(limit, Constant) and np.all(limit.data == bounds[side]):
            return [pt.ones_like(value.owner.inputs[0], dtype="bool")]
    return None


def _square(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """A square has a cheaper gradient than a power."""
    if _scalar_op(node.outputs[0]) is not ps.Pow or not isinstance(power := inputs[1], Constant):
        return None
    square = power.data.size == 1 and power.data.item() == 2
    return [pt.sqr(inputs[0].astype(node.outputs[0].dtype))] if square else None


def _one_branch(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Turn ``switch(y, f(a), f(b))`` into ``f(switch(y, a, b))``, as in a Bernoulli density."""
    if _scalar_op(node.outputs[0]) is not ps.Switch:
        return None
    shared = _common_tail(*inputs)
    return None if shared is None else [shared]


def _common_tail(condition: Variable, left: Variable, right: Variable) -> Variable | None:
    kind = _scalar_op(left)
    if kind is None or kind is not _scalar_op(right) or left.dtype != right.dtype:
        return None
    lefts, rights = left.owner.inputs, right.owner.inputs
    if len(lefts) != len(rights):
        return None
    differing = [at for at, pair in enumerate(zip(lefts, rights, strict=True)) if not _same(*pair)]
    if len(differing) != 1:
        return None
    (at,) = differing
    inner = _common_tail(condition, lefts[at], rights[at])
    if inner is None:
        if kind not in (ps.Softplus, ps.Log, ps.Erfc, ps.Erfcx):
            return None
        inner = _either(condition, lefts[at], rights[at])
    return left.owner.op(*lefts[:at], inner, *lefts[at + 1 :])


def _either(condition: Variable, left: Variable, right: Variable) -> Variable:
    """A choice between x and −x is a product, whose gradient has one branch and not two."""
    for plain, negated, sign in ((left, right, 1), (right, left, -1)):
        if _scalar_op(negated) is ps.Neg and negated.owner.inputs[0] is plain:
            return pt.switch(condition, sign, -sign).astype(plain.dtype) * plain
    return pt.switch(condition, left, right)


def _same(left: Variable, right: Variable) -> bool:
    return left is right or (isinstance(left, Constant) and left.equals(right))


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
