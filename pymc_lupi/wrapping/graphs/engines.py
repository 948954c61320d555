"""Turn one particle's graph into a function of a batch, for each back end."""

import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph import Constant, Op, Variable, rewrite_graph
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.scalar import Second
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Alloc
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.type import TensorType

from pymc_lupi.execution.memory import BUDGET
from pymc_lupi.wrapping.graphs.batching import batch, batched_like
from pymc_lupi.wrapping.graphs.internals import (
    C_REWRITES,
    FAST_REWRITES,
    LIBRARY_MODULES,
    OBJECT_MODE_WARNING,
)
from pymc_lupi.wrapping.graphs.interpreter import Interpreter
from pymc_lupi.wrapping.graphs.rebuilding import rebuild
from pymc_lupi.wrapping.graphs.shortcuts import factored, simplify


@dataclass(frozen=True)
class Graph:
    """What one particle computes.

    If ``differentiate`` lists positions in ``varying``, the last output is replaced by its
    gradient with respect to each of those inputs.
    """

    varying: list[Variable]
    generators: list[Variable]
    fixed: list[Variable]
    outputs: list[Variable]
    differentiate: tuple[int, ...]


@dataclass(frozen=True)
class Engine:
    """``run(count, *varying, *generators, *prepare(*fixed))`` gives the outputs for a batch."""

    name: str
    prepare: Callable[..., Sequence[Any]]
    run: Callable[..., Sequence[Any]]


def double_precision(backend: str) -> AbstractContextManager[Any]:
    """Left to the session's setting, JAX rounds to single precision, in a model's own Ops too."""
    if backend != "jax" and "jax" not in sys.modules:
        return nullcontext()
    import jax.experimental

    # Older versions of JAX keep the switch in the second place.
    return (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True)


def batched_engine(graph: Graph, backend: str) -> Engine:
    """All the particles in one call, with what depends on the data alone computed beforehand."""
    count = pt.lscalar("count")
    varying = [batched_like(each) for each in graph.varying]
    outputs = batch(graph.outputs, dict(zip(graph.varying, varying, strict=True)), count)
    outputs = simplify(rewrite_pregrad(clone_replace(outputs)))
    outputs = _with_gradient(outputs, [varying[at] for at in graph.differentiate])
    moving = [count, *varying, *graph.generators]
    prepared, inputs, outputs = _hoist(outputs, moving)
    prepare = Interpreter(graph.fixed, prepared)
    if backend == "numpy":
        outputs = rewrite_graph(outputs, include=FAST_REWRITES, exclude=C_REWRITES, clone=True)
        return Engine(backend, prepare, Interpreter([*moving, *inputs], factored(outputs)))
    if backend == "numba":
        from pymc_lupi.wrapping.graphs.logistic import with_series  # Importing Numba is slow.

        outputs = with_series(outputs)
    with warnings.catch_warnings():
        # An operation that Numba cannot compile runs faster through NumPy.
        warnings.filterwarnings("error", OBJECT_MODE_WARNING)
        function = pytensor.function(
            [*moving, *inputs],
            outputs,
            mode=backend.upper(),
            on_unused_input="ignore",
            trust_input=True,
        )
    # Numba compiles again for each memory layout that it meets.
    return Engine(
        backend,
        lambda *fixed: [np.array(each, order="C") for each in prepare(*fixed)],
        function,
    )


def looping_engine(graph: Graph) -> Engine:
    """One particle at a time: slow, but it runs any graph, and a particle that raises gives NaN."""
    outputs = rewrite_pregrad(clone_replace(graph.outputs))
    outputs = _with_gradient(outputs, [graph.varying[at] for at in graph.differentiate])
    prepared, inputs, outputs = _hoist(outputs, [*graph.varying, *graph.generators])
    single = Interpreter([*graph.varying, *graph.generators, *inputs], outputs)
    split = len(graph.varying)

    def run(count: int, *arguments: Any) -> list[Any]:
        results, failure = {}, None
        for at in range(count):
            try:
                results[at] = single(*(x[at, ...] for x in arguments[:split]), *arguments[split:])
            except (ArithmeticError, AssertionError, IndexError, ValueError) as error:
                failure = error
        if failure and not results:
            raise failure
        missing = [np.full(np.shape(each), np.nan) for each in next(iter(results.values()))]
        rows = [results.get(at, missing) for at in range(count)]
        return [np.stack(column) for column in zip(*rows, strict=True)]

    return Engine("loop", Interpreter(graph.fixed, prepared), run)


def _with_gradient(outputs: list[Variable], inputs: list[Variable]) -> list[Variable]:
    if not inputs:
        return outputs
    # Particles do not interact, so the gradient of the sum holds each one's own.
    gradients = pytensor.grad(outputs[-1].sum(), inputs, disconnected_inputs="ignore")
    return [*outputs[:-1], *gradients]


def _hoist(
    outputs: list[Variable], moving: list[Variable]
) -> tuple[list[Variable], list[Variable], list[Variable]]:
    """Cut the graph below what is the same for all particles.

    Returns the variables at the cut, the inputs that stand for them, and the outputs on those.
    """
    live, cut = set(moving), {}
    from_data = {root for root in graph_inputs(outputs) if not isinstance(root, Constant)}

    def stand_in(variable: Variable) -> None:
        if variable in live or variable in cut or variable not in from_data:
            return
        if variable.owner and _stays_inside(variable):
            for each in variable.owner.inputs:
                stand_in(each)
        else:
            cut[variable] = variable.type()

    for node in toposort(outputs):
        if from_data.intersection(node.inputs):
            from_data.update(node.outputs)
        if live.intersection(node.inputs):
            live.update(node.outputs)
            for each in node.inputs:
                stand_in(each)
    for output in outputs:
        stand_in(output)
    return list(cut), list(cut.values()), rebuild(outputs, cut)


def _stays_inside(variable: Variable) -> bool:
    """Shapes and filled arrays are cheap, and the back ends can see through them."""
    op = variable.owner.op
    if not isinstance(variable.type, TensorType) or isinstance(op, Alloc):
        return True
    short = all(length is not None and length < 8 for length in variable.type.shape)
    filled = isinstance(getattr(op, "scalar_op", None), Second)
    return filled or (short and variable.dtype == "int64")


CHUNK_ELEMENTS = 2**16
"""The size of a chunk's largest array, which should fit in the processor's cache."""
MEMORY_ELEMENTS = BUDGET
"""All of a chunk's arrays together hold at most this many numbers: 256 MB."""


@dataclass(frozen=True)
class Footprint:
    """The arrays that one particle needs, counted in elements."""

    total: int
    largest: int
    data: int
    """Read once for a chunk, so that wide data are worth a larger one."""
    python_calls: int
    """Operations from outside PyTensor, which run once per particle."""
    loops: bool
    """Whether there is a Scan, whose steps the counts leave out."""

    @property
    def chunk(self) -> int:
        """How many particles to evaluate at once."""
        least = max(self.data, 4 * CHUNK_ELEMENTS) // self.largest
        fast = max(min(16, least), CHUNK_ELEMENTS // self.largest)
        return max(1, min(fast, 4096, MEMORY_ELEMENTS // self.total))


def measure_footprint(graph: Graph, arrays: Sequence[NDArray], fixed: Sequence[Any]) -> Footprint:
    """Run the first particle of ``arrays`` alone, and count what depends on it."""
    core = Interpreter([*graph.varying, *graph.generators, *graph.fixed], graph.outputs)
    first = [np.array(x[0], each.dtype) for x, each in zip(arrays, graph.varying, strict=True)]
    generators = [np.random.default_rng(0)] * len(graph.generators)
    live, sizes, calls = {*graph.varying, *graph.generators}, [1], 0
    try:
        with np.errstate(all="ignore"):
            for node, results in core.trace(*first, *generators, *fixed):
                if live.intersection(node.inputs):
                    live.update(node.outputs)
                    sizes += map(np.size, results)
                    calls += _runs_in_python(node.op)
    except Exception:  # The engines report it, if it is more than this one particle.
        sizes += [10 * np.size(value) for value in fixed]
    loops = any(isinstance(node.op, Scan) for node in core.nodes)
    return Footprint(sum(sizes), max(sizes), max(map(np.size, fixed), default=0), calls, loops)


def _runs_in_python(op: Op) -> bool:
    op = getattr(op, "core_op", op)
    ours = type(op).__module__.startswith(LIBRARY_MODULES)
    return isinstance(op, FromFunctionOp) or not (ours or isinstance(op, RandomVariable))
