"""Tell a Potential that holds data from one that may be a penalty or a constraint."""

from collections.abc import Sequence

import pymc as pm
from numpy.typing import NDArray
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import walk
from pytensor.tensor.shape import Reshape, Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedSubtensor

from pymc_lupi.adapter.model.density import ModelTarget
from pymc_lupi.errors import LupiError

DIFFERENCES = 2
"""How many rows shorter than its variable a matrix of differences may be."""


def data_in(target: ModelTarget, name: str) -> list[NDArray]:
    """The arrays of data that a likelihood term reads.

    Single numbers and indices are not data. Nor is a baked array that is shaped like the term's
    free variables, as a penalty's weights are, unless it is as long as an observed variable.
    """
    graph = target.programs.graph
    parents = graph.parents([graph.terms[name]])
    lengths = {n for each in target.variables if each.name in parents for n in each.shape}
    own = {1} | {n - fewer for n in lengths for fewer in range(DIFFERENCES + 1)}
    own -= {n for root in graph.observed.values() for n in target.inputs[root].shape[:1] if n > 1}
    found = []
    for root in walk([graph.terms[name]], _value_inputs):
        baked = isinstance(root, Constant)
        array = root.data if baked else target.inputs.get(root, ())
        if set(getattr(array, "shape", ())) - (own if baked else {1}):
            found.append(array)
    return found


def ask_about_potentials(model: pm.Model, target: ModelTarget) -> None:
    """Refuse to guess whether a Potential is prior or likelihood, since the evidences differ."""
    graph = target.programs.graph
    bare = [each.name for each in model.potentials if not data_in(target, each.name)]
    # One that reads no free variable is a constant of the likelihood, such as a Jacobian.
    unclear = [name for name in bare if graph.parents([graph.terms[name]])]
    if unclear and len(bare) < len(graph.terms):
        raise LupiError(
            f"The Potential {unclear[0]!r} reads no data, so it may belong to the prior or to the "
            "likelihood, and the evidence depends on which. If it is a prior, a penalty or a "
            "constraint, name it in prior_potentials=. If every Potential is likelihood, pass "
            "prior_potentials=[]."
        )


def _value_inputs(variable: Variable) -> Sequence[Variable]:
    """The inputs that give a variable its values, and not only its shape or their order."""
    node = variable.owner
    if node is None or isinstance(node.op, Shape | Shape_i):
        return ()
    return node.inputs[:1] if isinstance(node.op, AdvancedSubtensor | Reshape) else node.inputs
