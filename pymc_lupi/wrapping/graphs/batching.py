"""Give a graph a leading axis of particles.

The graph is copied node by node. A variable that any particle affects gains the axis, and is said
to have *grown*; the others stay as they are, so that they are computed once for the whole batch.

PyTensor's own vectorisation fails on a sized random variable, and loops over the particles for
Scan, joins, log-sum-exp and indexing by a parameter. Those get rules here.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import pytensor.tensor as pt
from pytensor.compile.builders import SymbolicOp
from pytensor.graph import Apply, Variable
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import CAReduce
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.special import LogAddExp, LogSoftmax, LogSumExp, Softmax, XLog1PY, XLogY
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor, Subtensor
from pytensor.tensor.type import TensorType

from pymc_lupi.wrapping.graphs.rebuilding import inline, inner_graph, lower, rebuild
from pymc_lupi.wrapping.internals import outer_places, vectorize_node


def batched_like(variable: Variable) -> Variable:
    """A new input with one more leading axis than ``variable``."""
    return pt.tensor(dtype=variable.type.dtype, shape=(None, *getattr(variable.type, "shape", ())))


def batch(
    outputs: Sequence[Variable], batched: Mapping[Variable, Variable], count: Variable
) -> list[Variable]:
    """The outputs for ``count`` particles. An output that no particle affects gains no axis."""
    return rebuild(outputs, batched, partial(_batch_node, count=count))


def _grew(old: Variable, new: Variable) -> bool:
    return getattr(new.type, "ndim", 0) > getattr(old.type, "ndim", 0)


def _spread(old: Variable, new: Variable, count: Variable) -> Variable:
    """``new`` with a full axis of particles, whether or not it had one."""
    if isinstance(new.type, RandomType):
        return new
    new = pt.as_tensor(new) if _grew(old, new) else pt.as_tensor(new)[None]
    return pt.broadcast_to(new, (count, *tuple(new.shape)[1:])) if new.broadcastable[0] else new


def _batch_node(node: Apply, inputs: list[Variable], count: Variable) -> Sequence[Variable] | None:
    op = node.op
    grew = [_grew(old, new) for old, new in zip(node.inputs, inputs, strict=True)]
    if isinstance(op, RandomVariable):
        return _batch_draw(node, inputs, count)
    if isinstance(op, Scan) and (any(grew) or any(isinstance(x.type, RandomType) for x in inputs)):
        return _batch_scan(node, inputs, count)
    if not any(grew):
        return None
    if isinstance(op, Shape):
        # PyTensor would give each particle a shape of its own, and then loop over them.
        return [pt.as_tensor(tuple(inputs[0].shape)[1:], dtype="int64", ndim=1)]
    if isinstance(op, Shape_i):
        return [inputs[0].shape[op.i + 1]]
    if isinstance(op, CAReduce) and not node.inputs[0].ndim:  # As in a CAR; PyTensor's rule fails.
        return [inputs[0].astype(node.outputs[0].dtype)]
    if isinstance(op, Join):
        parts = [_spread(old, new, count) for old, new in zip(node.inputs, inputs, strict=True)]
        return [pt.concatenate(parts, axis=op.axis + 1)]
    if isinstance(op, AdvancedIncSubtensor) and op.idx_list == (0,) and not grew[2]:
        return [_batch_update(node, inputs, grew[1], count)]
    if isinstance(op, LogSumExp):
        return [pt.logsumexp(inputs[0], axis=[axis + 1 for axis in op.axis])]
    if isinstance(op, XLogY | XLog1PY | LogAddExp):
        rank = node.outputs[0].ndim
        return [op(*(_align(x, rank) if big else x for x, big in zip(inputs, grew, strict=True)))]
    if isinstance(op, SymbolicOp) and not isinstance(op, Softmax | LogSoftmax):
        return inline(node, inputs, partial(_batch_node, count=count))
    if isinstance(op, Subtensor | AdvancedSubtensor) and _indexes_by_parameter(node, grew):
        return [_batch_index(inputs[0], inputs[1], grew[0], count)]
    return vectorize_node(node, inputs)


def _align(batched: Variable, rank: int) -> Variable:
    """Pad the core axes on the left, as broadcasting did before there was a batch axis."""
    return pt.expand_dims(batched, tuple(range(1, rank + 2 - batched.ndim)))


def _batch_draw(node: Apply, inputs: list[Variable], count: Variable) -> list[Variable]:
    rng, size, *parameters = inputs
    pairs = list(zip(node.inputs[2:], parameters, strict=True))
    if isinstance(size.type, TensorType):
        if size.ndim != 1:
            raise NotImplementedError("The size of a random variable differs between particles")
        core_size = tuple(size)
    else:
        ranks = zip(pairs, node.op.ndims_params, strict=True)
        core_size = (1,) * node.op.batch_ndim(node)
        for (old, new), rank in ranks:
            lengths = tuple(new.shape)[_grew(old, new) : new.ndim - rank]
            core_size = tuple(map(pt.maximum, core_size, lengths))
    padded = [new if _grew(old, new) else new[None] for old, new in pairs]
    return node.op.make_node(rng, (count, *core_size), *padded).outputs


def _indexes_by_parameter(node: Apply, grew: list[bool]) -> bool:
    """Whether the node is ``table[index]`` with an integer index that varies by particle."""
    first, *others = node.op.idx_list
    plain = not isinstance(first, slice) and all(other == slice(None) for other in others)
    return plain and grew[1:] == [True] and node.inputs[1].type.dtype != "bool"


def _batch_index(table: Variable, index: Variable, own_table: bool, count: Variable) -> Variable:
    length = table.shape[int(own_table)]
    # The prior rejects an index that is out of range, but compiled code would still read there.
    index = pt.clip(index, -length, length - 1)
    if not own_table:
        return table[index]
    return table[pt.shape_padright(pt.arange(count), index.ndim - 1), index]


def _batch_update(
    node: Apply, inputs: list[Variable], own_values: bool, count: Variable
) -> Variable:
    """``table[index] = values`` or ``+=``, as when the gaps in an observation are filled."""
    table, values, index = inputs
    part = _spread(node.inputs[0], table, count)[:, index]
    return pt.inc_subtensor(
        part,
        _align(values, part.ndim - 1) if own_values else values,
        set_instead_of_inc=node.op.set_instead_of_inc,
        ignore_duplicates=node.op.ignore_duplicates,
    )


def _batch_scan(node: Apply, inputs: list[Variable], count: Variable) -> list[Variable]:
    """One loop over time whose state holds every particle."""
    info = node.op.info
    if info.as_while or info.n_mit_mot or _grew(node.inputs[0], inputs[0]):
        raise NotImplementedError("The length of a Scan differs between particles")
    olds = node.inputs
    news = list(inputs)
    traced = 1 + info.n_seqs + info.n_mit_sot + info.n_sit_sot
    states = range(1 + info.n_seqs, traced + info.n_untraced_sit_sot)
    for at in states:
        news[at] = _spread(olds[at], news[at], count)
    grew = [_grew(old, new) for old, new in zip(olds, news, strict=True)]
    for at in range(1, traced):
        if grew[at]:
            news[at] = pt.swapaxes(news[at], 0, 1)

    inner_inputs, inner_outputs = inner_graph(node)
    places = outer_places(node)
    fresh = [batched_like(x) if grew[places[at]] else x for at, x in enumerate(inner_inputs)]
    inner_count = count.type()
    results = batch(lower(inner_outputs), dict(zip(inner_inputs, fresh, strict=True)), inner_count)
    results = [_spread(*pair, inner_count) for pair in zip(inner_outputs, results, strict=True)]
    loop = Scan([*fresh, inner_count], results, replace(info, n_non_seqs=info.n_non_seqs + 1))
    outputs = loop(*news, count, return_list=True)
    timed = len(outputs) - info.n_untraced_sit_sot
    return [pt.swapaxes(each, 0, 1) for each in outputs[:timed]] + outputs[timed:]
