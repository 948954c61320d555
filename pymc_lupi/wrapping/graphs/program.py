"""Compile a graph once, and run it on any data of the same structure.

A :class:`Program` says what one particle computes. Data never enter compiled code: containers and
large constants become inputs. So two models that differ only in their numbers share one entry of
the cache.

An :class:`Engine` runs that graph on a batch, through Numba, JAX or NumPy, or as a last resort one
particle at a time. The first engine that works is kept. Whatever depends on the data alone is
computed once beforehand, and the particles go through in chunks that fit in the processor's cache.
"""

import hashlib
import logging
import sys
import uuid
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Constant, Variable, rewrite_graph
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.scalar import Second
from pytensor.tensor.basic import Alloc
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type import TensorType
from pytensor.tensor.variable import TensorConstant

from pymc_lupi.execution.turns import in_turn
from pymc_lupi.wrapping.graphs.batching import batch, batched_like
from pymc_lupi.wrapping.graphs.costs import Footprint, measure_footprint
from pymc_lupi.wrapping.graphs.interpreter import Interpreter
from pymc_lupi.wrapping.graphs.rebuilding import lower, operation, rebuild
from pymc_lupi.wrapping.graphs.rewrites import factored, simplify, stabilised
from pymc_lupi.wrapping.internals import (
    C_REWRITES,
    FAST_REWRITES,
    MERGING_REWRITES,
    OBJECT_MODE_WARNING,
)

LARGE_CONSTANT = 8
"""Smaller constants stay in the graph, since they may be shapes."""
CACHED_PROGRAMS = 256
MOST_REWRITTEN = 8000

_log = logging.getLogger(__name__)
_cache: OrderedDict[Hashable, "_Compiled"] = OrderedDict()
_reported: set[str] = set()

# Once it has freed a block this large, glibc keeps smaller ones for reuse. Otherwise each chunk's
# arrays are fresh pages from the system, which can double the time.
np.empty(30 * 2**20, np.uint8)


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


@dataclass(frozen=True, eq=False)
class Engine:
    """``run(count, *varying, *generators, *prepare(*fixed))`` gives the outputs for a batch."""

    prepare: Callable[..., Sequence[Any]]
    run: Callable[..., Sequence[Any]]


class Program:
    """A graph with inputs that vary by particle. All its other roots are data."""

    def __init__(
        self,
        varying: Sequence[Variable],
        outputs: Iterable[Variable],
        *,
        backend: str = "numpy",
        differentiate: Sequence[int] = (),
    ) -> None:
        self.varying = list(varying)
        self.outputs = list(outputs)
        self.backend = backend
        self.differentiate = tuple(differentiate)
        roots = [root for root in _roots(self.outputs) if root not in self.varying]
        self.generators = [root for root in roots if isinstance(root.type, RandomType)]
        self.fixed = [root for root in roots if root not in self.generators]
        # Operations lose their identity in a pickle, so a worker knows a program by this.
        self.token = uuid.uuid4()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "compiled"}

    def bind(self, data: Mapping[Variable, Any]) -> "BoundProgram":
        """The program on these data."""
        values = [root.data if isinstance(root, Constant) else data[root] for root in self.fixed]
        return BoundProgram(self, values)

    @cached_property
    @in_turn()
    def compiled(self) -> "_Compiled":
        """The engines, shared with every program of the same structure."""
        if self.token not in _cache:
            key = (self.backend, self.differentiate, *self._structure())
            shared = _cache.pop(key, None) or _Compiled(self._graph(), self.backend)
            _cache[key] = _cache[self.token] = shared
        _cache.move_to_end(self.token)
        while len(_cache) > 2 * CACHED_PROGRAMS:
            _cache.popitem(last=False)
        return _cache[self.token]

    def _graph(self) -> Graph:
        groups = self.varying, self.generators, self.fixed
        fresh = {root: root.type() for group in groups for root in group}
        varying, generators, fixed = ([fresh[root] for root in group] for group in groups)
        outputs = lower(rebuild(self.outputs, fresh))
        return Graph(varying, generators, fixed, outputs, self.differentiate)

    def _structure(self) -> Iterator[Hashable]:
        roots = [*self.varying, *self.generators, *self.fixed]
        number = {root: at for at, root in enumerate(roots)}
        yield len(self.varying), tuple(root.type for root in roots)

        def label(variable: Variable) -> Hashable:
            if variable in number:
                return number[variable]
            data = variable.data
            return variable.type, data.tobytes() if isinstance(data, np.ndarray) else repr(data)

        for node in toposort(self.outputs):
            yield node.op, tuple(map(label, node.inputs))
            number.update({each: len(number) + at for at, each in enumerate(node.outputs)})
        yield tuple(map(label, self.outputs))


class BoundProgram:
    """A program with its data. Call it with one array per varying input, particles first."""

    def __init__(self, program: Program, fixed: list[Any]) -> None:
        self.program, self.fixed = program, fixed
        self._prepared: dict[Engine, Sequence[Any]] = {}
        self._shapes = list(map(np.shape, fixed))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.program, self.fixed)

    @in_turn()
    def __call__(
        self, count: int = 1, arrays: Sequence[NDArray] = (), rng: np.random.Generator | None = None
    ) -> list[NDArray]:
        """The outputs for ``count`` particles, computed in chunks."""
        generators = [rng] * len(self.program.generators)
        pairs = zip(arrays, self.program.varying, strict=True)
        arrays = [np.require(array, each.dtype, ["C", "W"]) for array, each in pairs]
        precision = double_precision(self.program.backend)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"), precision:
            known = self.program.compiled.footprints
            footprint = known.get(self._key(arrays)) or self.footprint(arrays)
            size = footprint.chunk
            run: Callable[..., list[NDArray]] = self._chunk
            if self.program.backend == "jax":
                size = footprint.device_chunk if _has_accelerator() else size
                size = 1 << (size.bit_length() - 1)
                run = partial(self._round_chunk, min(size, 64))
            chunks = [
                run(min(size, count - at), [x[at : at + size] for x in arrays], generators)
                for at in range(0, count, size)
            ]
        return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]

    @property
    def engine(self) -> str:
        """The name of the back end that is really in use."""
        return self.program.compiled.names[0]

    @in_turn()
    def footprint(self, arrays: Sequence[NDArray]) -> Footprint:
        """What the first particle needs. Its work may depend on the data, so it is counted anew."""
        compiled = self.program.compiled
        footprint = _footprint(compiled.graph, arrays, self.fixed)
        compiled.footprints[self._key(arrays)] = footprint
        return footprint

    def _key(self, arrays: Sequence[NDArray]) -> Hashable:
        return *(x.shape[1:] for x in arrays), *self._shapes

    def digest(self) -> str:
        """A hash of the operations and the data, which is the same in every process."""
        nodes = list(toposort(self.program.outputs))
        constants = [x.data for n in nodes for x in n.inputs if isinstance(x, TensorConstant)]
        names = " ".join(type(getattr(n.op, "scalar_op", n.op)).__name__ for n in nodes)
        digest = hashlib.sha256(names.encode())
        for value in (*constants, *self.fixed):
            if isinstance(value, np.ndarray):
                digest.update(value.tobytes())
        return digest.hexdigest()

    def _round_chunk(
        self, least: int, count: int, arrays: list[NDArray], generators: list[Any]
    ) -> list[NDArray]:
        """JAX compiles for each batch size, so pad every batch to a power of two."""
        size = max(least, 1 << int(count - 1).bit_length())
        padded = [x[np.arange(size) % count] for x in arrays]
        return [x[:count] for x in self._chunk(size, padded, generators)]

    def _chunk(self, count: int, arrays: list[NDArray], generators: list[Any]) -> list[NDArray]:
        def call(engine: Engine) -> list[Any]:
            if engine not in self._prepared:
                self._prepared[engine] = engine.prepare(*self.fixed)
            prepared = self._prepared[engine]
            return list(engine.run(np.asarray(count), *arrays, *generators, *prepared))

        results = self.program.compiled.attempt(call)
        ranks = [output.ndim for output in self.program.outputs]
        if self.program.differentiate:
            ranks[-1:] = [self.program.varying[at].ndim for at in self.program.differentiate]
        return [
            np.broadcast_to(x, (count, *np.shape(x)[np.ndim(x) - rank :]))
            for x, rank in zip(results, ranks, strict=True)
        ]


def _roots(outputs: Sequence[Variable]) -> list[Variable]:
    """The graph's inputs and large constants, in an order that only its structure decides."""
    used = [*(each for node in toposort(outputs) for each in node.inputs), *outputs]
    return [each for each in dict.fromkeys(used) if each.owner is None and not _baked(each)]


def _baked(variable: Variable) -> bool:
    large = isinstance(variable, TensorConstant) and variable.data.size >= LARGE_CONSTANT
    return isinstance(variable, Constant) and not large


class _Compiled:
    """One graph's engines, fastest first, each built when it is first needed."""

    def __init__(self, graph: Graph, backend: str) -> None:
        self.graph = graph
        self.footprints: dict[Hashable, Footprint] = {}
        self.names = list(dict.fromkeys([backend, "numpy", "loop"]))
        self.engines: dict[str, Engine] = {}
        self.proven: set[str] = set()

    def engine(self, name: str) -> Engine:
        if name not in self.engines:
            # Noting where each new variable was made takes a sixth of the time.
            with pytensor.config.change_flags(on_opt_error="ignore", traceback__limit=0):
                looping = name == "loop"
                engine = looping_engine(self.graph) if looping else batched_engine(self.graph, name)
            self.engines[name] = engine
        return self.engines[name]

    def attempt(self, call: Callable[[Engine], list[Any]]) -> list[Any]:
        """Call the first engine that works, and forget any that has never worked."""
        causes = {}
        for name in self.names:
            try:
                results = call(self.engine(name))
            except Exception as error:
                if name == "loop":
                    raise
                _log.debug("The %s engine failed; trying the next.", name, exc_info=True)
                causes[name] = f"{type(error).__name__}: {error}".splitlines()[0][:200]
                continue
            lost = [each for each in causes if each not in self.proven]
            # Ordinary distributions draw by rejection, which only the loop can do.
            if lost and not self.graph.generators:
                _report_fallback(lost[0], name, causes[lost[0]])
            self.names = [each for each in self.names if each not in lost]
            self.proven.add(name)
            break
        return results


def _report_fallback(wanted: str, used: str, cause: str) -> None:
    """Warn once, though a model has several programs and each may fail for the same cause."""
    way = "one particle at a time" if used == "loop" else f"on {used}"
    message = (
        f"The {wanted} back end cannot run this model, so it runs {way}, which is slower but as "
        f"accurate. The cause: {cause}"
    )
    if message not in _reported:
        _reported.add(message)
        # Logged, since a Python warning would stop a program that runs with warnings as errors.
        _log.warning(message)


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
    outputs = simplify(stabilised(outputs))
    outputs = _with_gradient(outputs, varying, graph.differentiate)
    moving = [count, *varying, *graph.generators]
    prepared, inputs, outputs = _hoist(outputs, moving)
    prepare = Interpreter(graph.fixed, prepared)
    if backend == "numpy":
        # Rewriting takes time that grows faster than the graph, and draws are too few to repay it.
        repays = not graph.generators and len(list(toposort(outputs))) < MOST_REWRITTEN
        rewrites = FAST_REWRITES if repays else MERGING_REWRITES
        outputs = rewrite_graph(outputs, include=rewrites, exclude=C_REWRITES, clone=True)
        return Engine(prepare, Interpreter([*moving, *inputs], factored(outputs)))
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
    place = _on_device if backend == "jax" else partial(np.array, order="C")
    return Engine(lambda *fixed: list(map(place, prepare(*fixed))), function)


def _on_device(data: Any) -> Any:
    """Otherwise JAX would copy the data to its device at each call."""
    import jax

    return jax.device_put(data)


def _has_accelerator() -> bool:
    import jax

    return jax.default_backend() != "cpu"


def looping_engine(graph: Graph) -> Engine:
    """One particle at a time: slow, but it runs any graph, and a particle that raises gives NaN."""
    outputs = stabilised(graph.outputs)
    outputs = _with_gradient(outputs, graph.varying, graph.differentiate)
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

    return Engine(Interpreter(graph.fixed, prepared), run)


def _with_gradient(
    outputs: list[Variable], varying: list[Variable], places: Sequence[int]
) -> list[Variable]:
    inputs = [varying[at] for at in places]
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
    live = set(moving)
    cut = {}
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
    if not isinstance(variable.type, TensorType) or isinstance(operation(variable), Alloc | Second):
        return True
    short = all(length is not None and length < LARGE_CONSTANT for length in variable.type.shape)
    return short and variable.dtype == "int64"


def _footprint(graph: Graph, arrays: Sequence[NDArray], fixed: Sequence[Any]) -> Footprint:
    """That of the first particle of ``arrays``."""
    moving = [*graph.varying, *graph.generators]
    core = Interpreter([*moving, *graph.fixed], graph.outputs)
    first = [np.array(x[0], each.dtype) for x, each in zip(arrays, graph.varying, strict=True)]
    generators = [np.random.default_rng(0)] * len(graph.generators)
    footprint = measure_footprint(core, set(moving), [*first, *generators, *fixed])
    footprint.data = max(map(np.size, fixed), default=0)
    return footprint
