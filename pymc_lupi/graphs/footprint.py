"""How much memory and work one particle needs, which sizes chunks and runs without a clock."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph import Op
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RandomVariable

from pymc_lupi.graphs.engines import Graph
from pymc_lupi.graphs.internals import LIBRARY_MODULES
from pymc_lupi.graphs.interpreter import Interpreter
from pymc_lupi.inference.memory import BUDGET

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
