"""Tell where a distribution's parameters are out of range, so that its density is zero."""

from collections.abc import Iterator, Sequence

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from pymc_lupi.adapter import internals
from pymc_lupi.graphs.rebuilding import JOINING


def in_range(density: Variable, value: Variable, unknowns: Sequence[Variable]) -> Variable | None:
    """Whether the parameters pass PyMC's checks; None if no unknown can change that."""
    checks = [x.owner for x in ancestors([density]) if x.owner]
    integers = {each for each in unknowns if not each.dtype.startswith("float")}
    tests = [
        test
        for node in checks
        if isinstance(node.op, internals.CheckParameterValue)
        for test in _tests(node.inputs[1:], integers)
        if value not in (read := set(ancestors([test]))) and not read.isdisjoint(unknowns)
    ]
    return pt.all([pt.all(test) for test in tests]) if tests else None


def _tests(conditions: Sequence[Variable], integers: set[Variable]) -> Iterator[Variable]:
    for condition in conditions:
        op = condition.owner and condition.owner.op
        scalar = getattr(op, "scalar_op", None)
        if isinstance(op, JOINING) or isinstance(scalar, ps.AND):
            yield from _tests(condition.owner.inputs, integers)
        # A parameter that lands exactly on its limit got there by rounding, or by an integer.
        elif not integers.isdisjoint(ancestors([condition])):
            yield condition
        elif isinstance(scalar, ps.GT):
            yield pt.ge(*condition.owner.inputs)
        elif isinstance(scalar, ps.LT):
            yield pt.le(*condition.owner.inputs)
        else:
            yield condition
