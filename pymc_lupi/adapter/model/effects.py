"""Which of a model's variables look like random effects. It is a hint, which the sampler tests."""

from collections.abc import Mapping

import pytensor.scalar as ps
from pymc.distributions.transforms import ZeroSumTransform
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.math import Dot

from pymc_lupi.adapter.model.graph import ModelGraph


def find_effects(graph: ModelGraph, sizes: Mapping[str, int]) -> tuple[set[str], set[str]]:
    """The random effects, and the variables that scale a larger one and so cannot be latent.

    An effect has a prior with unknown parameters or, if it is non-centred, is multiplied by another
    variable.
    """
    bounded = {
        each.rv.name
        for each in graph.free
        if each.transform is not None and not isinstance(each.transform, ZeroSumTransform)
    }

    def rank(name: str) -> tuple[int, bool]:
        return sizes[name], name not in bounded

    effects, scales = set[str](), set[str]()
    for each in graph.free:
        name = each.rv.name
        parents = set(graph.parents([each.log_density])) - {name}
        effects |= {name} if parents else set()
        scales |= {other for other in parents & bounded if rank(other) < rank(name)}
    for left, right in _products(graph):
        for own, others in ((left, right), (right, left)):
            largest = max(map(rank, others))
            effects |= {name for name in own if rank(name) > largest and name not in bounded}
            scales |= {name for name in own if rank(name) < largest}
    return effects - scales, scales


def _products(graph: ModelGraph) -> list[tuple[set[str], set[str]]]:
    """The free variables on the two sides of each product, as the user wrote it."""
    reads: dict[Variable, set[str]] = {each.rv: {each.rv.name} for each in graph.free}
    written = [*graph.written, *(x for each in graph.free for x in each.rv.owner.inputs)]
    found = []
    for node in toposort(written, blockers=list(reads)):
        sides = [reads[each] for each in node.inputs if reads.get(each)]
        for output in node.outputs:
            reads.setdefault(output, set().union(*sides))
        if len(sides) == 2 and _multiplies(node) and sides[0] - sides[1] and sides[1] - sides[0]:
            found.append((sides[0] - sides[1], sides[1] - sides[0]))
    return found


def _multiplies(node: Apply) -> bool:
    op = getattr(node.op, "core_op", None) or getattr(node.op, "scalar_op", node.op)
    return isinstance(op, ps.Mul | ps.TrueDiv | Dot) or type(op).__name__ in ("Einsum", "Dot")
