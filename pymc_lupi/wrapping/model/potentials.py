"""Tell a Potential that holds data from one that may be a penalty, and find its data.

A graph does not mark its data. A penalty reads arrays too, such as weights, differences or a grid,
so only what is plainly data goes without asking.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph import Variable
from pytensor.graph.traversal import walk
from pytensor.scalar import Mul
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape
from pytensor.tensor.subtensor import AdvancedSubtensor
from pytensor.tensor.variable import TensorVariable

from pymc_lupi.errors import LupiError
from pymc_lupi.tables.fingerprints import is_pairwise
from pymc_lupi.wrapping.graphs.program import Program
from pymc_lupi.wrapping.graphs.rebuilding import operation, value_inputs
from pymc_lupi.wrapping.model.density import ModelTarget

_FEW = 5
"""So few numbers may be a prior's own, such as the centres of a mixture."""

type Followed = Callable[[Variable], Sequence[Variable]]
"""Which of a variable's inputs a walk through the graph follows."""


def ask_about_potentials(model: pm.Model, target: ModelTarget) -> None:
    """Refuse to guess whether a Potential is prior or likelihood, since the evidences differ."""
    graph = target.graph
    lengths = {
        each.name: {len(x) for x in _arrays(target, graph.terms[each.name]) if _may_be_rows(x)}
        for each in model.potentials
    }
    rows = {n for root in graph.observed.values() for n in target.inputs[root].shape[:1]}
    if not graph.observed:
        rows = {max(set().union(*lengths.values()), default=0)}
    bare = [x for x in lengths if not (lengths[x] & rows or _is_of_other_rows(target, x))]
    # One that reads no free variable is a constant of the likelihood, such as a Jacobian.
    unclear = [name for name in bare if graph.parents([graph.terms[name]])]
    if unclear and len(bare) < len(graph.terms):
        raise LupiError(
            f"The Potential {unclear[0]!r} reads no data of the observed rows, so it may belong to "
            "the prior or to the likelihood, and the evidence depends on which. If it is a prior, "
            "a penalty or a constraint, name it in prior_potentials=. If every Potential is "
            "likelihood, pass prior_potentials=[]."
        )


def _may_be_rows(array: NDArray) -> bool:
    """A prior on one variable for each row has arrays as long, such as zeros and a covariance."""
    return bool(np.any(array != array[0])) and not is_pairwise(array)


def _is_of_other_rows(target: ModelTarget, name: str) -> bool:
    """Whether it reads a vector that is no weight, and is too long to be about its variables."""
    graph = target.graph
    parents = graph.parents([graph.terms[name]])
    unknowns = sum(math.prod(each.shape) for each in target.variables if each.name in parents)
    arrays = _arrays(target, graph.terms[name], partial(_inputs_but_factors, target))
    return any(array.ndim == 1 and len(array) > max(unknowns, _FEW) for array in arrays)


def values_in(target: ModelTarget, name: str) -> tuple[list[NDArray], list[NDArray]]:
    """What a Potential may be a density of, and all that it reads, features included.

    Each array is as it meets the free variables, so a density of ``pt.log(y)`` is not one of ``y``.
    """
    term = target.graph.terms[name]
    given = _arrays(target, term)
    everything = _computed(target, term, _inputs_but_indices) or given
    outcomes = _computed(target, term, partial(_inputs_but_features, target)) or everything
    # A family also computes with its values, as a Poisson takes their factorials.
    plain = [x for x in outcomes if any(np.array_equal(x.ravel(), y.ravel()) for y in given)]
    return plain or outcomes, everything


def _computed(target: ModelTarget, term: Variable, inputs_of: Followed) -> list[NDArray]:
    """The largest parts of a term that read no free variable and have an entry for each row."""
    graph = target.graph

    def is_part(variable: Variable) -> bool:
        # A test of the support, such as y > 0, shows that the density is of y.
        is_test = variable.owner and getattr(variable, "dtype", None) == "bool"
        return isinstance(variable, TensorVariable) and not (is_test or graph.parents([variable]))

    reached = walk([term], lambda each: () if is_part(each) else inputs_of(each))
    parts = Program([], filter(is_part, reached)).bind(target.inputs)()
    # What is longer than the data, as the room for a scan's states is, holds none.
    longest = max((max(array.shape) for array in _arrays(target, term)), default=0)
    arrays = [part[0] for part in parts if 1 < max(part.shape) <= longest]
    rows = max((max(array.shape) for array in arrays), default=0)
    return [array for array in arrays if rows in array.shape]


def _inputs_but_indices(variable: Variable) -> Sequence[Variable]:
    """The inputs that give a variable its values, and not only its shape or their order."""
    inputs = value_inputs(variable)
    return inputs[:1] if isinstance(variable.owner_op, AdvancedSubtensor | Reshape) else inputs


def _inputs_but_factors(target: ModelTarget, variable: Variable) -> Sequence[Variable]:
    """Leaves out the known factors of a product."""
    op = operation(variable)
    inputs = _inputs_but_indices(variable)
    if not isinstance(getattr(op, "core_op", op), Mul | Dot):
        return inputs
    return [each for each in inputs if target.graph.parents([each])] or inputs


def _inputs_but_features(target: ModelTarget, variable: Variable) -> Sequence[Variable]:
    """A feature is what multiplies a coefficient, which is a factor that reads no array itself."""
    inputs = _inputs_but_indices(variable)
    unknown = _inputs_but_factors(target, variable)
    if len(unknown) == len(inputs) or all(_arrays(target, each) for each in unknown):
        return inputs
    return unknown


def _arrays(
    target: ModelTarget, term: Variable, inputs_of: Followed = _inputs_but_indices
) -> list[NDArray]:
    """The containers and baked arrays that a term reads, apart from single numbers and indices."""
    found = map(target.array, walk([term], inputs_of))
    return [array for array in found if array is not None and array.size > 1]
