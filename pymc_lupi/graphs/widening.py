"""Compute a single-precision graph in double precision."""

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Apply, Variable
from pytensor.tensor.elemwise import Elemwise

from pymc_lupi.graphs.rebuilding import lower, rebuild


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
