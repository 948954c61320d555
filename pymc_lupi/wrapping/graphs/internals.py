"""What this package takes from PyTensor that is private, or is known only by its text."""

from collections.abc import Sequence

from pytensor.graph import Apply, Variable
from pytensor.graph.replace import _vectorize_node

OBJECT_MODE_WARNING = "Numba will use object mode"
LOWERING_REWRITES = ("lower_xtensor",)
FAST_REWRITES = ("canonicalize", "stabilize", "specialize")
C_REWRITES = ("cxx_only",)
"""To decide whether they apply, these run a C compiler."""
LIBRARY_MODULES = ("pytensor.", "pymc.distributions", "pymc.logprob")


def vectorize_node(node: Apply, inputs: Sequence[Variable]) -> Sequence[Variable]:
    """The node's outputs for batched inputs, by PyTensor's own rule."""
    result = _vectorize_node(node.op, node, *inputs)
    return result.outputs if isinstance(result, Apply) else result


def core_node(node: Apply) -> Apply:
    """What a Blockwise node computes for one element of its batch."""
    return node.op._create_dummy_core_node(node.inputs)


def outer_places(node: Apply) -> dict[int, int]:
    """For each input of a Scan's body, its place among the node's inputs."""
    return node.op.get_oinp_iinp_iout_oout_mappings()["outer_inp_from_inner_inp"]
