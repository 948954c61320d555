"""Read a graph, and copy it with changes. The original always stays as it is."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph, SymbolicOp
from pytensor.compile.ops import ViewOp
from pytensor.graph import Apply, Variable, rewrite_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import MakeVector, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.math import All
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.xtensor.type import XTensorType

from pymc_lupi.wrapping.internals import LOWERING_REWRITES

JOINING = (All, MakeVector, ScalarFromTensor, TensorFromScalar)
"""The operations that join a check's tests into one condition."""

type Rule = Callable[[Apply, list[Variable]], Sequence[Variable] | None]
"""Given a node and its new inputs, the new outputs; or None to copy the node."""


def rebuild(
    outputs: Sequence[Variable], replace: Mapping[Variable, Variable], rule: Rule | None = None
) -> list[Variable]:
    """The outputs, with variables replaced and ``rule`` applied to every node above them.

    Unlike in PyTensor's ``graph_replace``, a replacement may have another shape or type.
    """
    new = dict(replace)
    for node in toposort(outputs, blockers=list(replace)):
        inputs = [new.get(variable, variable) for variable in node.inputs]
        results = rule(node, inputs) if rule else None
        if results is None:
            results = _copy_node(node, inputs)
        for old, result in zip(node.outputs, results, strict=True):
            new.setdefault(old, result)
    return [new.get(output, output) for output in outputs]


def _copy_node(node: Apply, inputs: list[Variable]) -> list[Variable]:
    pairs = list(zip(node.inputs, inputs, strict=True))
    if all(old is new for old, new in pairs):
        return node.outputs
    if isinstance(node.op, SymbolicOp) and any(old.type != new.type for old, new in pairs):
        return node.op(*inputs, return_list=True)
    return node.clone_with_new_inputs(inputs, strict=False).outputs


def operation(variable: Variable) -> Any:
    """What computes a variable, or None. For elementwise arithmetic it is the scalar operation."""
    op = variable.owner_op
    return op if isinstance(op, CAReduce) else getattr(op, "scalar_op", op)


def value_inputs(variable: Variable) -> list[Variable]:
    """The inputs whose values matter to a variable: ``x.shape`` learns nothing from x's."""
    op, *inputs = variable.owner_op_and_inputs
    return [] if isinstance(op, Shape | Shape_i) else inputs


def inner_graph(node: Apply) -> tuple[list[Variable], list[Variable]]:
    """A fresh copy of the inputs and outputs inside a Scan or an OpFromGraph."""
    inputs = [variable.type() for variable in node.op.fgraph.inputs]
    return inputs, node.op.fgraph.bind(inputs)


def inline(node: Apply, inputs: list[Variable], rule: Rule | None = None) -> list[Variable]:
    """The inner graph of an OpFromGraph, written out on ``inputs``."""
    inner_inputs, inner_outputs = inner_graph(node)
    return rebuild(inner_outputs, dict(zip(inner_inputs, inputs, strict=True)), rule)


def as_tensor(variable: Variable) -> Variable:
    """The variable without the named dimensions that ``pymc.dims`` gives it."""
    return variable.values if isinstance(variable.type, XTensorType) else variable


def lower(outputs: Sequence[Variable], *, by_row: bool = False) -> list[Variable]:
    """Plain tensor operations only, in which one bad particle cannot stop a batch.

    PyMC checks a distribution's parameters in all the rows at once. With ``by_row``, a parameter
    that is out of range gives NaN in its own row, and leaves the others alone.
    """
    rule = partial(_open_up, by_row=by_row)
    outputs = rebuild(outputs, {}, rule)
    if any(isinstance(variable.type, XTensorType) for variable in ancestors(outputs)):
        lowered = rewrite_graph(outputs, include=LOWERING_REWRITES, clone=True)
        outputs = rebuild(lowered, {}, rule)
    return outputs


def _open_up(node: Apply, inputs: list[Variable], by_row: bool) -> Sequence[Variable] | None:
    op = node.op
    if isinstance(op, CheckAndRaise) and getattr(inputs[0], "dtype", "").startswith("float"):
        value, *conditions = inputs
        impossible = isinstance(op, CheckParameterValue) and op.can_be_replaced_by_ninf
        passed = pt.all(conditions) if len(conditions) > 1 else pt.as_tensor(conditions[0])
        if by_row and value.ndim and not value.broadcastable[0]:
            passed = _passed_by_row(passed, value)
            # A censored row would take −∞ for the log of its CDF, and come out as certain.
            impossible &= not passed.ndim
        return [pt.switch(passed, value, -np.inf if impossible else np.nan).astype(value.dtype)]
    if type(op) is ViewOp:  # It only names a Deterministic, and would keep its dims in the graph.
        return inputs
    # A SymbolicOp hides its body from unsafe rewrites, and an override is the user's gradient.
    keep_whole = isinstance(op, SymbolicOp) or getattr(op, "pullback_overrides", None)
    if isinstance(op, OpFromGraph) and not keep_whole:
        return inline(node, inputs, partial(_open_up, by_row=by_row))
    return None


def _passed_by_row(test: Variable, value: Variable) -> Variable:
    """Whether the test holds throughout each row of ``value``."""
    if isinstance(test.owner_op, JOINING):
        parts = [_passed_by_row(each, value) for each in test.owner.inputs]
        return reduce(pt.and_, parts, np.True_)
    if test.ndim < value.ndim or test.broadcastable[0]:
        return pt.all(test)
    own = pt.all(test, axis=tuple(range(1, test.ndim)))
    # A first axis of another length is not the rows', as with a mixture's weights.
    fitted = own[pt.arange(value.shape[0]) % own.shape[0]]
    fitted &= pt.eq(own.shape[0], value.shape[0]) | own.all()
    return pt.shape_padright(fitted, value.ndim - 1)


def in_double(
    inputs: list[Variable], outputs: list[Variable]
) -> tuple[list[Variable], list[Variable]]:
    """The graph on double inputs, or as it is if some operation is tied to its types.

    In single precision, rounding swamps the differences by which curvatures are measured, and
    shifts a density's large constants.
    """
    wide = {
        x: pt.tensor(dtype="float64", shape=x.type.shape) for x in inputs if x.dtype == "float32"
    }
    if not wide:
        return inputs, outputs
    try:
        return [wide.get(x, x) for x in inputs], rebuild(lower(outputs), wide, _keep_wide)
    except (TypeError, ValueError):
        return inputs, outputs


def _keep_wide(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    if not isinstance(node.op, Elemwise) or node.outputs[0].dtype != "float32":
        return None
    wide = [each.astype("float64") for each in inputs]
    return wide if isinstance(node.op.scalar_op, ps.Cast) else node.op(*wide, return_list=True)
