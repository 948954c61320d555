"""What one particle costs, counted on a single run of its graph and never timed.

The unit is an array element of plain arithmetic, which takes about 4 ns with its gradient. The
constants say how many of those the other kinds of work equal.
"""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph import Apply, Op, Variable
from pytensor.scan.op import Scan
from pytensor.tensor.math import Dot
from pytensor.tensor.random.op import RandomVariable

from pymc_lupi.execution.memory import BUDGET
from pymc_lupi.wrapping.graphs.interpreter import WATCHER, Interpreter
from pymc_lupi.wrapping.internals import LIBRARY_MODULES, LINEAR_ALGEBRA

CHUNK_ELEMENTS = 2**16
"""The size of a chunk's largest array, which should fit in the processor's cache."""
DEVICE_ELEMENTS = 2**27
"""Its size on an accelerator: 1 GB."""
PER_PRODUCT = 1 / 32
"""One multiplication within a product of matrices."""
PER_ELIMINATION = 1 / 12
"""One within a factorisation or a solve, whose gradient takes several times as long."""
PER_SERIES = 100
"""One value of a function that is summed as a series."""
SERIES_STEPS = 2000
"""The operations in the loop that sums its gradient."""
PER_STEP = 40
"""A particle's share of Python's time for one operation at one step of a loop."""
MANY_OPERATIONS = 250
"""In a larger graph that time matters even without a loop."""
PER_FOREIGN_OP = 20_000
PER_PYTHON_CALL = 100
"""Within an operation from outside PyTensor."""

_SERIES = (ps.GammaInc, ps.GammaIncC, ps.BetaInc, ps.Hyp2F1)


@dataclass
class Footprint:
    """The arrays and the work that one particle needs."""

    total: int = 1
    """The elements of all its arrays."""
    largest: int = 1
    data: int = 0
    """Read once for a chunk, so that wide data are worth a larger one."""
    operations: int = 0
    looping: float = 0.0
    """The work of interpreting loops, which compiling saves."""
    factorising: float = 0.0
    """The work of LAPACK."""
    other: float = 0.0
    """That of products, series and foreign operations."""

    @property
    def cost(self) -> float:
        """All the work."""
        sprawl = PER_STEP * max(self.operations - MANY_OPERATIONS, 0)
        return self.total + self.looping + self.factorising + self.other + sprawl

    @property
    def chunk(self) -> int:
        """How many particles to evaluate at once. All their arrays stay within the budget."""
        least = max(self.data, 4 * CHUNK_ELEMENTS) // self.largest
        fast = 4096 if self.looping else max(min(16, least), CHUNK_ELEMENTS // self.largest)
        return max(1, min(fast, 4096, BUDGET // self.total))

    @property
    def device_chunk(self) -> int:
        """The same on an accelerator, where each call is dear and most arrays are fused away."""
        return max(self.chunk, min(DEVICE_ELEMENTS // self.largest, 2**14))

    def count(self, node: Apply, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        """Add an operation that has just run."""
        op, sizes = getattr(node.op, "core_op", node.op), list(map(np.size, results))
        self.total += sum(sizes)
        self.largest = max(self.largest, *sizes)
        if isinstance(op, Dot):
            self.other += PER_PRODUCT * sizes[0] * inputs[0].shape[-1]
        elif isinstance(getattr(op, "scalar_op", None), _SERIES):
            self.other += PER_SERIES * sizes[0]
            self.looping += PER_STEP * SERIES_STEPS
        elif type(op).__module__.startswith(LINEAR_ALGEBRA):
            self.factorising += PER_ELIMINATION * np.size(inputs[-1]) * inputs[0].shape[-1]
        elif _is_foreign(op):
            calls = _python_calls(lambda: Interpreter(node.inputs, node.outputs)(*inputs))
            self.other += max(PER_FOREIGN_OP, PER_PYTHON_CALL * calls)


def measure_footprint(
    core: Interpreter, live: set[Variable], arguments: Sequence[Any]
) -> Footprint:
    """Run one particle, and count the operations that depend on the ``live`` inputs."""
    footprint, outer = Footprint(), set(core.nodes)
    for node in core.nodes:
        if live.intersection(node.inputs):
            live.update(node.outputs)
            footprint.operations += 1
    # A loop's operations are seen before the loop itself.
    body, steps = Footprint(), 0

    def watch(node: Apply, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        nonlocal body, steps
        if node not in outer:
            body.count(node, inputs, results)
            steps += 1
            return
        if node.outputs[0] in live:
            footprint.count(node, inputs, results)
            if isinstance(node.op, Scan):
                footprint.looping += PER_STEP * steps
                footprint.total += body.total
            footprint.factorising += body.factorising
            footprint.other += body.other
        body, steps = Footprint(), 0

    token = WATCHER.set(watch)
    try:
        with np.errstate(all="ignore"):
            core(*arguments)
    except Exception:  # The engines report it, if it is more than this one particle.
        footprint.largest = max(footprint.largest, *(10 * np.size(each) for each in arguments))
        footprint.total += footprint.largest
    finally:
        WATCHER.reset(token)
    return footprint


def _is_foreign(op: Op) -> bool:
    ours = type(op).__module__.startswith(LIBRARY_MODULES)
    return isinstance(op, FromFunctionOp) or not (ours or isinstance(op, RandomVariable))


def _python_calls(function: Callable[[], object]) -> float:
    """The calls that it makes, to the nearest power of 4, so that a stray one changes nothing."""
    calls, profiler, token = 1, sys.getprofile(), WATCHER.set(None)

    def count(frame: object, event: str, argument: object) -> None:
        nonlocal calls
        calls += event.endswith("call")

    sys.setprofile(count)
    try:
        function()
    finally:
        sys.setprofile(profiler)
        WATCHER.reset(token)
    return 4 ** round(math.log(calls, 4))
