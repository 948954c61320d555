"""Run a graph with NumPy, compiling nothing.

On a batch of particles the cost of Python's loop over the nodes is small, so this serves every
graph that runs too seldom to repay Numba's compile time. PyTensor's own Python mode is not
enough: it maps several common operations one element at a time. :func:`implement` turns a node
into a NumPy call, and falls back on the operation's own ``perform``.

Arithmetic on large arrays is done in place, by the functions at the end of this file. Each is told
which operands are *spare*: nothing reads them later, so the result may take their place, which is
still in the cache. A result shares memory with no other operand.
"""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial, reduce, singledispatch
from itertools import count, pairwise
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.compile.builders import OpFromGraph
from pytensor.conditional.op import IfElse
from pytensor.graph import Apply, Constant, Op, Variable
from pytensor.graph.traversal import toposort
from pytensor.scalar.loop import ScalarLoop
from pytensor.scan.op import Scan
from pytensor.tensor.basic import AllocDiag
from pytensor.tensor.blas import BatchedDot
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.math import All, Dot, Max, Sum
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.special import LogSoftmax, Softmax
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor
from pytensor.tensor.utils import import_func_from_string
from scipy import special

from pymc_lupi.smc.triangular import solve_triangular
from pymc_lupi.wrapping.graphs.rebuilding import inner_graph, rebuild
from pymc_lupi.wrapping.internals import core_node

LARGE = 4096
"""With fewer elements, a plain call is over before these functions have chosen a way."""
_SHORT = 4
"""NumPy's inner loop takes longer to start than to run along an axis this short."""

type Step = Callable[..., Sequence[Any]]
type Operands = Sequence[NDArray]
type Spare = Sequence[bool]

WATCHER = ContextVar[Callable[[Apply, Sequence[Any], Sequence[Any]], None] | None](
    "watcher", default=None
)
"""Hears of each operation that has run, with its inputs and results, within loops too."""


class Interpreter:
    """A graph as a list of NumPy calls."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.nodes = nodes = list(toposort(outputs, blockers=inputs))
        used = [*(each for node in nodes for each in node.inputs), *outputs]
        known = dict.fromkeys([*inputs, *used, *(each for node in nodes for each in node.outputs)])
        # Values stand in a list, since hashing a variable costs as much as a small operation.
        place = {each: at for at, each in enumerate(known)}
        self._initial = [each.data if isinstance(each, Constant) else None for each in known]
        self._given = [place[x] for x in inputs]
        self._wanted = [place[x] for x in outputs]
        last_use = {each: node for node in nodes for each in node.inputs}
        last_use.update(dict.fromkeys(outputs))
        unshared = _unshared(nodes)
        self._steps: list[tuple[Apply, Step, list[int], list[int], list[int]]] = []
        for node in nodes:
            spent = {each for each in node.inputs if last_use[each] is node}
            step = _in_place(node, implement(node.op, node), spent & unshared)
            reads, writes, freed = (
                [place[x] for x in y] for y in (node.inputs, node.outputs, spent)
            )
            self._steps.append((node, step, reads, writes, freed))

    def __call__(self, *arguments: Any) -> list[Any]:
        values, watch = self._initial.copy(), WATCHER.get()
        for at, argument in zip(self._given, arguments, strict=True):
            values[at] = argument
        for node, step, reads, writes, spent in self._steps:
            inputs = [values[at] for at in reads]
            results = step(*inputs)
            if watch:
                watch(node, inputs, results)
            if len(writes) == 1:
                values[writes[0]] = results[0]
            else:
                for at, result in zip(writes, results, strict=True):
                    values[at] = result
            for at in spent:
                values[at] = None
        return [values[at] for at in self._wanted]


def _unshared(nodes: Sequence[Apply]) -> set[Variable]:
    """The results whose memory is theirs alone: new arrays, of which nothing takes a view."""
    new = set()
    viewed = set()
    for node in nodes:
        gathers = isinstance(node.op, AdvancedSubtensor) and _indexed_axis(node) is not None
        if gathers or isinstance(node.op, Dot | BatchedDot | Sum) or _arithmetic(node):
            new.update(node.outputs)
        elif not isinstance(node.op, Shape | Shape_i):
            viewed.update(node.inputs)
    return new - viewed


def _in_place(node: Apply, plain: Step, spare: set[Variable]) -> Step:
    """The step, done in place where its arrays are large."""
    function = _arithmetic(node)
    if function is None or not node.outputs[0].ndim:
        return plain
    free = [x in spare and x.dtype == "float64" and node.inputs.count(x) == 1 for x in node.inputs]
    kinds: list[type] = [np.float64] * len(node.inputs)
    if isinstance(node.op.scalar_op, ps.Switch):
        kinds[0] = np.bool_

    def step(*inputs: Any) -> Sequence[Any]:
        for each in inputs:
            if each.size >= LARGE:
                return [function(list(map(np.asarray, inputs, kinds)), free)]
        return plain(*inputs)

    return step


def _arithmetic(node: Apply) -> Callable[[Operands, Spare], NDArray] | None:
    """The function that computes the node in place, if there is one."""
    if not isinstance(node.op, Elemwise) or node.outputs[0].dtype != "float64":
        return None
    alone = len(node.inputs) == 1 and isinstance(node.op.scalar_op, ps.Add | ps.Mul)
    if alone or any(each.dtype.startswith("complex") for each in node.inputs):
        return None
    plain = _function(node)
    general = partial(_apply, plain) if isinstance(plain, np.ufunc) else None
    return _IN_PLACE.get(type(node.op.scalar_op), general)


def _performed(op: Op, node: Apply) -> Step:
    """The node as a function from its inputs' values to its outputs' values."""

    def perform(*inputs: Any) -> list[Any]:
        cells: list[list[Any]] = [[None] for _ in node.outputs]
        op.perform(node, list(inputs), cells)
        return [cell[0] for cell in cells]

    return perform


implement = singledispatch(_performed)
"""The same, by a faster way for each kind of operation that is registered below."""


def _softplus_of(x: Any) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _log1mexp(x: Any) -> Any:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


_UFUNCS: dict[type, Any] = {
    ps.Add: lambda *terms: reduce(np.add, terms),
    ps.Mul: lambda *factors: reduce(np.multiply, factors),
    ps.Cast: lambda x: x,
    ps.Identity: lambda x: x,
    # The lower end comes first, as in PyTensor: PyMC censors from below by clip(x, lower, x).
    ps.Clip: lambda x, low, high: np.where(x < low, low, np.minimum(x, high)),
    ps.Second: lambda like, x: np.broadcast_arrays(like, x)[1].copy(),
    ps.Softplus: _softplus_of,
    ps.Log1mexp: _log1mexp,
    ps.TriGamma: lambda x: special.zeta(2, x),
}


def _function(node: Apply) -> Any:
    """What NumPy or SciPy calls an elementwise operation, or None."""
    op = node.op
    function = _UFUNCS.get(type(op.scalar_op))
    if function is None and op.nfunc_spec and op.nfunc_spec[1:] == (len(node.inputs), 1):
        return import_func_from_string(op.nfunc_spec[0])
    return function


@implement.register(Elemwise)
def _elementwise(op: Elemwise, node: Apply) -> Step:
    if isinstance(op.scalar_op, ps.Composite):  # A whole power, such as x³, is rewritten as one.
        return _unfused(op.scalar_op, node.inputs)
    if isinstance(op.scalar_op, ScalarLoop):
        return _series(op.scalar_op, node)
    function = _function(node)
    if function is None:
        return _performed(op, node)
    dtype = node.outputs[0].dtype
    # NumPy would take the logarithm of an int8 in half precision.
    if dtype.startswith("float") and not any(each.dtype == dtype for each in node.inputs):
        return lambda *inputs: [
            np.asarray(function(*(np.asarray(x, dtype) for x in inputs)), dtype)
        ]
    if isinstance(op.scalar_op, ps.Add | ps.Sub | ps.Neg) and node.inputs[0].dtype == "bool":
        return lambda first, *rest: [np.asarray(function(np.asarray(first, dtype), *rest), dtype)]
    return lambda *inputs: [np.asarray(function(*inputs), dtype)]


def _unfused(fused: ps.Composite | ScalarLoop, operands: Sequence[Variable]) -> Step:
    def on_arrays(step: Apply, operands: list[Variable]) -> list[Variable]:
        arrays = [x.data if isinstance(x, Constant) else x for x in operands]
        return Elemwise(step.op).make_node(*arrays).outputs

    inputs = [each.type() for each in operands]
    arrays = dict(zip(fused.inputs, inputs, strict=True))
    return Interpreter(inputs, rebuild(fused.outputs, arrays, on_arrays))


def _series(op: ScalarLoop, node: Apply) -> Step:
    """A loop of each element's own, as in the gradient of a gamma or Student t distribution."""
    body = _unfused(op, [pt.vector(dtype=each.dtype) for each in node.inputs[1:]])
    carried = len(node.outputs) - op.is_while

    def run(*inputs: Any) -> list[Any]:
        steps, *state = (x.flatten() for x in np.broadcast_arrays(*inputs))
        results = [*state[:carried], np.zeros(len(steps), bool)][: len(node.outputs)]
        running = np.flatnonzero(steps > 0)
        state = [each[running] for each in state]
        for step in count(1):
            if not running.size:
                break
            found = np.broadcast_arrays(*body(*state), running)[:-1]
            state[:carried] = found[:carried]
            ended = steps[running] <= step
            if op.is_while:  # A sum that has become NaN would never meet its test.
                ended |= found[-1] | np.isnan(found[0])
            if ended.any():
                for result, each in zip(results, found, strict=True):
                    result[running[ended]] = each[ended]
                running, *state = (each[~ended] for each in (running, *state))
        return [each.reshape(np.broadcast(*inputs).shape) for each in results]

    return run


@implement.register(Sum)
def _sum(op: Sum, node: Apply) -> Step:
    plain = _performed(op, node)
    axes = range(node.inputs[0].ndim) if op.axis is None else op.axis
    if not axes or {node.inputs[0].dtype, node.outputs[0].dtype} != {"float64"}:
        return plain
    return lambda x: [total(x, axes)] if np.size(x) >= LARGE else plain(x)


@implement.register(Max)
@implement.register(All)
def _reduction(op: Max | All, node: Apply) -> Step:
    plain = _performed(op, node)
    if op.axis != (node.inputs[0].ndim - 1,):
        return plain
    ufunc = np.maximum if isinstance(op, Max) else np.logical_and
    return lambda x: [reduce(ufunc, np.moveaxis(x, -1, 0))] if is_short(x) else plain(x)


@implement.register(Softmax)
@implement.register(LogSoftmax)
def _softmax(op: Softmax | LogSoftmax, node: Apply) -> Step:
    plain = _nested(op, node)
    log = isinstance(op, LogSoftmax)
    if op.axis != (node.inputs[0].ndim - 1,) or node.inputs[0].dtype != "float64":
        return plain
    return lambda x: [softmax(x, log=log)] if 0 < x.shape[-1] ** 2 < x.size else plain(x)


@implement.register(DimShuffle)
def _reorder(op: DimShuffle, node: Apply) -> Step:
    kept = [axis for axis in op.new_order if axis != "x"]
    dropped = [axis for axis in range(node.inputs[0].ndim) if axis not in kept]
    index = (*(None if axis == "x" else slice(None) for axis in op.new_order), *[0] * len(dropped))
    return lambda x: [np.asarray(x).transpose(kept + dropped)[*index, ...]]


def _indexed_axis(node: Apply) -> int | None:
    """The axis, if one array of integers indexes one axis and the others are left whole."""
    entries, index = node.op.idx_list, node.inputs[-1]
    axes = [axis for axis, each in enumerate(entries) if each != slice(None)]
    plain = len(axes) == 1 and not isinstance(entries[axes[0]], slice)
    return axes[0] if plain and index.dtype.startswith("int") and index.ndim else None


@implement.register(AdvancedSubtensor)
def _gather(op: AdvancedSubtensor, node: Apply) -> Step:
    """Plain indexing would put the indexed axis first in memory, which slows all that follows."""
    axis = _indexed_axis(node)
    if axis is None:
        return _performed(op, node)
    return lambda table, index: [table.take(index, axis)]


@implement.register(AdvancedIncSubtensor)
def _scatter(op: AdvancedIncSubtensor, node: Apply) -> Step:
    adds = not (op.set_instead_of_inc or op.ignore_duplicates)
    axis = _indexed_axis(node)
    if axis is None or not adds or node.outputs[0].dtype != "float64":
        return _performed(op, node)
    return lambda table, values, index: [add_at(table, index, values, axis)]


@implement.register(RandomVariable)
def _draw(op: RandomVariable, node: Apply) -> Step:
    def draw(rng: np.random.Generator, size: Any, *parameters: Any) -> list[Any]:
        shape = None if size is None else tuple(size)
        return [rng, np.asarray(op.rng_fn(rng, *parameters, shape), op.dtype)]

    return draw


@implement.register(OpFromGraph)
def _nested(op: OpFromGraph, node: Apply) -> Step:
    return Interpreter(*inner_graph(node))


@implement.register(IfElse)
def _choose(op: IfElse, node: Apply) -> Step:
    return lambda chosen, *sides: sides[: op.n_outs] if chosen else sides[op.n_outs :]


@implement.register(Blockwise)
def _blockwise(op: Blockwise, node: Apply) -> Step:
    spec = op.gufunc_spec or getattr(op.core_op, "gufunc_spec", None)
    if spec:
        function = import_func_from_string(spec[0])
        return function if len(node.outputs) > 1 else lambda *inputs: [function(*inputs)]
    if isinstance(op.core_op, SolveTriangular):
        return partial(_substitute, op.core_op)
    if isinstance(op.core_op, AllocDiag) and len(op.inputs_sig[0]) == 1 and not op.core_op.offset:
        return lambda x: [np.where(np.eye(x.shape[-1], dtype=bool), x[..., None], 0)]
    rank = op.batch_ndim(node)
    core = implement(op.core_op, core_node(node))

    def loop(*inputs: Any) -> list[Any]:
        shape = np.broadcast_shapes(*(x.shape[:rank] for x in inputs))
        inputs = tuple(np.broadcast_to(x, shape + x.shape[rank:]) for x in inputs)
        results = [core(*(x[*at, ...].copy() for x in inputs)) for at in np.ndindex(shape)]
        stacks = [np.stack(each) for each in zip(*results, strict=True)]
        return [stack.reshape(shape + stack.shape[1:]) for stack in stacks]

    def cholesky(matrices: Any) -> list[Any]:
        try:
            return [np.linalg.cholesky(matrices, upper=not op.core_op.lower)]
        except np.linalg.LinAlgError:  # Only the loop spares the other matrices.
            return loop(matrices)

    return cholesky if isinstance(op.core_op, Cholesky) else loop


def _substitute(op: SolveTriangular, matrix: Any, right: Any) -> list[Any]:
    right = right[..., None] if op.b_ndim == 1 else right
    solution = solve_triangular(matrix, right, lower=op.lower, unit=op.unit_diagonal)
    return [solution[..., 0] if op.b_ndim == 1 else solution]


@implement.register(Scan)
def _scan(op: Scan, node: Apply) -> Step:
    """Each state has a circular buffer, which is read at its taps and written a step ahead."""
    info = op.info
    body = Interpreter(*inner_graph(node))
    reads = info.tap_array
    writes = [*info.mit_mot_out_slices, *[(0,)] * (info.n_mit_sot + info.n_sit_sot)]
    starts = [-min(taps) for taps in reads]
    edges = np.cumsum([0, info.n_seqs, len(reads), info.n_untraced_sit_sot, info.n_nit_sot])

    def scan(steps: Any, *inputs: Any) -> list[Any]:
        sequences, buffers, carried, lengths = (inputs[a:b] for a, b in pairwise(edges))
        buffers = tuple(np.array(buffer) for buffer in buffers)
        collected: list[list[Any]] = [[] for _ in lengths]
        for time in range(steps):
            taps = zip(buffers, reads, starts, strict=True)
            past = [b[(time + s + t) % len(b), ...].copy() for b, ts, s in taps for t in ts]
            now = [sequence[time, ...] for sequence in sequences]
            results = iter(body(*now, *past, *carried, *inputs[edges[-1] :]))
            for buffer, offsets, start in zip(buffers, writes, starts, strict=True):
                for offset in offsets:
                    buffer[(time + start + offset) % len(buffer)] = next(results)
            for series in collected:
                series.append(next(results))
            carried = tuple(next(results) for _ in carried)
            if info.as_while and next(results):
                buffers = tuple(b[: time + 1 + s] for b, s in zip(buffers, starts, strict=True))
                break
        return [*buffers, *(np.stack(series) for series in collected), *carried]

    return scan


def is_short(x: NDArray) -> bool:
    """Whether the array is large and its last axis is not."""
    return x.size >= LARGE and 1 < x.shape[-1] <= _SHORT


def total(x: NDArray, axes: Sequence[int]) -> NDArray:
    """The sum over some axes. NumPy's own is several times slower along the last."""
    last = x.ndim - 1
    length = x.shape[-1]
    if last in axes and 1 < length <= _SHORT:
        x = _fold(np.add, list(np.moveaxis(x, -1, 0)), [False] * length)
        others = [axis for axis in axes if axis != last]
        return total(x, others) if others else x
    if last not in axes and len(axes) == 1 and length <= _SHORT:
        return np.stack([total(x[..., at], axes) for at in range(length)], axis=-1)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    return np.asarray(np.einsum(x, range(x.ndim), kept))


def softmax(x: NDArray, *, log: bool) -> NDArray:
    """Over a last axis of a few classes, which is put first so that each pass is long."""
    out = np.moveaxis(x, -1, 0).copy()
    out -= out.max(axis=0)
    if log:
        out -= np.log(np.exp(out).sum(axis=0))
    else:
        np.exp(out, out=out)
        out /= out.sum(axis=0)
    return np.moveaxis(out, 0, -1).copy()


def add_at(table: NDArray, index: NDArray, values: NDArray, axis: int) -> NDArray:
    """A copy of the table with values added along an axis. ``np.add.at`` is ten times slower."""
    before = table.shape[:axis]
    length = table.shape[axis]
    after = table.shape[axis + 1 :]
    values = np.broadcast_to(values, before + index.shape + after)
    if not values.size:
        return table.copy()
    if index.min() < 0:
        index = np.where(index < 0, index + length, index)
    places = index.ravel()
    width = math.prod(after)
    if width > 1:
        places = (places[:, None].astype(int) * width + np.arange(width)).ravel()
    rows = values.reshape(-1, places.size)
    size = length * width
    if places.size < LARGE // 4:
        places = (size * np.arange(len(rows))[:, None] + places).ravel()
        rows = rows.reshape(1, -1)
        size = table.size
    return table + np.reshape([np.bincount(places, row, size) for row in rows], table.shape)


def _room(operands: Operands, spare: Spare) -> NDArray:
    """Where to write a result: over a spare operand of its shape, or else in a new array."""
    shape = np.broadcast(*operands).shape
    for operand, free in zip(operands, spare, strict=True):
        if free and operand.shape == shape:
            return operand
    return np.empty(shape)


def _apply(ufunc: np.ufunc, operands: Operands, spare: Spare) -> NDArray:
    out = _room(operands, spare)
    if not is_short(out) or all(x.shape == out.shape or x.size == 1 for x in operands):
        return ufunc(*operands, out=out)
    for at in range(out.shape[-1]):
        ufunc(*(x[..., min(at, x.shape[-1] - 1)] for x in operands), out=out[..., at])
    return out


def _fold(ufunc: np.ufunc, operands: Operands, spare: Spare) -> NDArray:
    """Small operands first, since they combine for almost nothing."""
    (result, free), *others = sorted(zip(operands, spare, strict=True), key=lambda x: x[0].size)
    for operand, also_free in others:
        result = _apply(ufunc, (result, operand), (free, also_free))
        free = True
    return result if free else result.copy()


def _sigmoid(operands: Operands, spare: Spare) -> NDArray:
    """SciPy's formula, with NumPy's vectorised exponential."""
    out = _apply(np.negative, operands, spare)
    with np.errstate(over="ignore"):
        np.exp(out, out=out)
    out += 1
    return np.reciprocal(out, out=out)


def _softplus(operands: Operands, spare: Spare) -> NDArray:
    (x,) = operands
    tail = np.abs(x)
    np.log1p(np.exp(np.negative(tail, out=tail), out=tail), out=tail)
    tail += np.maximum(x, 0, out=_room(operands, spare))
    return tail


def _switch(operands: Operands, spare: Spare) -> NDArray:
    """Most switches are checks that nearly every element passes, so mend only the others."""
    condition, *sides = operands
    shape = np.broadcast(*operands).shape
    true = np.count_nonzero(condition)
    usual = int(2 * true < condition.size)
    out = sides[usual]
    exceptions = min(true, condition.size - true)
    if out.shape != shape or 4 * exceptions > condition.size:
        return np.where(condition, *sides)
    out = out if spare[1 + usual] else out.copy()
    if exceptions:
        np.copyto(out, sides[1 - usual], where=condition if usual else ~condition)
    return out


_IN_PLACE: dict[type, Any] = {
    ps.Add: partial(_fold, np.add),
    ps.Mul: partial(_fold, np.multiply),
    ps.Sigmoid: _sigmoid,
    ps.Softplus: _softplus,
    ps.Switch: _switch,
}
