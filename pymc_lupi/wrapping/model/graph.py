"""A PyMC model's densities as graphs of plain inputs. The model is never changed.

PyMC writes a model on random variables. Here each free variable and each observation is replaced by
an input, and PyMC derives every term's log density on those. A free variable also gets its
transform to the unconstrained scale, with the Jacobian, and what is known of its integral.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.distributions.transforms import ChainedTransform, Ordered, Transform, ZeroSumTransform
from pytensor.graph import Apply, Op, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.xtensor import as_xtensor
from pytensor.xtensor.type import XTensorType

from pymc_lupi.wrapping import internals
from pymc_lupi.wrapping.graphs.rebuilding import as_tensor, operation, rebuild
from pymc_lupi.wrapping.model.distribution import (
    Law,
    better_transform,
    family_of,
    in_range,
    keeps_mass,
    law_of,
    missing_constant,
    sharpening,
)

# The families whose last two parameters are a location and a scale, with the law of the position.
_CENTRED = {
    pm.Normal.rv_type: pm.Normal,
    pm.LogNormal.rv_type: pm.Normal,
    pm.Cauchy.rv_type: pm.Cauchy,
    pm.Laplace.rv_type: pm.Laplace,
    pm.Logistic.rv_type: pm.Logistic,
    pm.StudentT.rv_type: pm.StudentT,
}


@dataclass(frozen=True)
class Hierarchy:
    """The location and scale of a position, and its density written on their difference.

    Deep in a funnel, location + deviation rounds to the location. A density that then subtracts
    the two is flat, and has infinite mass.
    """

    location: Variable
    scale: Variable
    deviation: Variable
    log_density: Variable


@dataclass(frozen=True)
class FreeGraph:
    """One free variable. Its graphs are written on ``value`` inputs, its parents' included."""

    name: str
    rv: Variable
    value: Variable
    position: Variable
    """The input on the unconstrained scale."""
    transform: Transform | None
    backward: Variable
    """``value`` as a function of ``position``."""
    forward: Variable
    log_density: Variable
    """The log density of ``position``, Jacobian included."""
    value_density: Variable
    """The log density of ``value``, which has no Jacobian."""
    hierarchy: Hierarchy | None
    """Set only if the scale of ``position`` is itself unknown."""
    largest_label: Variable
    """For integers that start at 0 and end at a known value, that value; otherwise −1."""
    law: Law
    normalised: bool
    """Whether ``log_density`` is known to integrate to 1, for parameters that are in range."""
    in_range: Variable | None
    """Whether its parameters are, if that depends on other variables."""
    initval: Any
    """The numbers that the user gave as its initial value, or None."""


class ModelGraph:
    """The prior and the likelihood of a model, term by term."""

    def __init__(self, model: pm.Model, replaced: Mapping[str, Variable | None]) -> None:
        values = {rv: as_tensor(rv).type(rv.name) for rv in model.free_RVs}
        self.values = list(values.values())
        self._inputs = {rv: _like(rv, value) for rv, value in values.items()}
        self.observed: dict[str, Variable] = {}
        """The input that stands for each observed variable's data."""
        self.observations: dict[Variable, Variable] = {}
        """For each of those inputs, the tensor from which the model gets the data."""
        for rv in model.observed_RVs:
            data = model.rvs_to_values[rv]
            root = _rows_free(data)
            self.observed[rv.name] = root
            self.observations[root] = as_tensor(data)
            self._inputs[rv] = _like(data, root)

        rvs = list(self._inputs)
        terms = internals.transformed_conditional_logp(
            rvs, rvs_to_values=self._inputs, rvs_to_transforms={}
        )
        densities = dict(zip(rvs, map(as_tensor, terms), strict=True))
        laws = {rv: law_of(rv, frozenset(rvs) - {rv}) for rv in rvs}
        self.completed: dict[str, Variable] = {}
        """The constants that were added to PyMC's densities."""
        for rv in rvs:
            constant = missing_constant(*family_of(rv)) if laws[rv].short else None
            if constant is not None:
                (self.completed[rv.name],) = self.on_values([constant])
                densities[rv] += self.completed[rv.name]
                laws[rv] = Law()

        self.gaps = [rv.name for rv in values if self._joins_data(model, rv, densities)]
        """The variables that have no density of their own, since an observed term holds it."""
        self.free = [self._free(model, rv, values[rv], densities[rv], laws[rv]) for rv in values]

        written = {each.name: each for each in model.potentials} | dict(replaced)
        kept = {name: term for name, term in written.items() if term is not None}
        observed = [rv for rv in model.observed_RVs if rv.name not in written]
        self.written = [*observed, *kept.values()]
        """The likelihood terms on the model's own variables."""
        self.observed_laws = {rv.name: laws[rv] for rv in observed}
        self.terms = {rv.name: densities[rv] for rv in observed}
        self.sharpening = {
            rv.name: self.on_values(sharpening(rv, frozenset(rvs) - {rv})) for rv in observed
        }
        """For each term, the tensors through which it may grow without limit."""
        for name, term in zip(kept, self.on_values(kept.values()), strict=True):
            self.terms[name] = term
            self.sharpening[name] = [term]

    def on_values(self, outputs: Iterable[Any]) -> list[Variable]:
        """Tensors written on the model's random variables, rewritten on this graph's inputs."""
        return rebuild([pt.as_tensor(as_tensor(each)) for each in outputs], self._inputs)

    def parents(self, outputs: Sequence[Variable]) -> list[str]:
        """The names of the free variables that the outputs read."""
        found = set(ancestors(outputs))
        return [value.name for value in self.values if value in found]

    def restricted(self, names: Iterable[str]) -> "ModelGraph":
        """The graph with only these free variables and their ancestors."""
        wanted = set(names)
        for each in reversed(self.free):
            if each.name in wanted:
                wanted.update(self.parents([each.log_density, each.backward]))
        part = copy(self)
        part.free = [each for each in self.free if each.name in wanted]
        part.values = [each.value for each in part.free]
        return part

    def with_terms(self, terms: dict[str, Variable]) -> "ModelGraph":
        """The graph with some of its likelihood's terms replaced."""
        other = copy(self)
        other.terms = self.terms | terms
        return other

    def prior_draws(self, undrawable: frozenset[str], *, scattered: bool = True) -> list[Variable]:
        """A draw of each variable's position. An ``undrawable`` one is at or around its start."""
        drawn = {rv: value for rv, value in self._inputs.items() if rv.name in self.observed}
        known: dict[Variable, Variable] = {}
        positions = []
        for each in self.free:
            if each.name in undrawable:
                (guess,) = rebuild([internals.support_point(each.rv)], drawn)
                guess = as_tensor(guess)
                if each.initval is not None:
                    guess = pt.full_like(guess, each.initval)
                (centre,) = rebuild([each.forward], known | {each.value: guess})
                # A transform may cut the support so that the usual start lies outside it.
                position = pt.switch(pt.isfinite(centre), centre, 0)
                if scattered:
                    position += pm.Cauchy.dist(0, 1, size=centre.shape)
                position = position.astype(each.position.dtype)
                (value,) = rebuild([each.backward], known | {each.position: position})
            else:
                value = as_tensor(rebuild([each.rv], drawn)[0])
                value = _sorted_for(each.transform, value)
                (position,) = rebuild([each.forward], known | {each.value: value})
            drawn[each.rv], known[each.value] = _like(each.rv, value), value
            positions.append(position)
        return positions

    def redraw(self, each: FreeGraph) -> Variable:
        """A new draw of one variable's value, given the others'."""
        others = {rv: value for rv, value in self._inputs.items() if rv is not each.rv}
        return as_tensor(rebuild([each.rv], others)[0])

    def _joins_data(
        self, model: pm.Model, rv: Variable, densities: dict[Variable, Variable]
    ) -> bool:
        """Whether it has one joint density with some data, which is then put in their term.

        PyMC gives that to either of them, for a vector with gaps or a marginalised variable.
        """
        partners = [each for each in model.observed_RVs if each.owner is rv.owner]
        if not partners:
            return False
        empty = [x for x in (rv, *partners) if self._inputs[x] not in ancestors([densities[x]])]
        if not empty:
            return False
        if rv not in empty:
            densities[partners[0]] = densities[partners[0]].sum() + densities[rv].sum()
            densities[rv] = pt.zeros(())
        return True

    def _free(
        self, model: pm.Model, rv: Variable, value: Variable, density: Variable, law: Law
    ) -> FreeGraph:
        transform = model.rvs_to_transforms[rv]
        if rv.name in self.gaps:
            law = replace(law, normalised=True)
        atoms = law.atoms and value.dtype.startswith("float")
        normalised = law.normalised and not atoms and keeps_mass(rv, law, transform)
        valid = in_range(density, value, self.values)
        transform = better_transform(transform)
        inputs = rebuild(rv.owner.inputs, self._inputs)
        position = as_tensor(model.rvs_to_values[rv]).type(rv.name)
        backward = position
        forward = value
        value_density = density = density.sum()
        if transform is not None:
            native = _like(model.rvs_to_values[rv], position)
            backward = as_tensor(_in_order(transform.backward(native, *inputs), rv))
            forward = as_tensor(transform.forward(self._inputs[rv], *inputs))
            density += as_tensor(transform.log_jac_det(native, *inputs)).sum()
        hierarchy, initval = None, model.rvs_to_initial_values.get(rv)
        if not _has_dims(rv) and self.parents(inputs[2:]):
            hierarchy = find_hierarchy(rv.owner.op, transform, inputs[2:], position, density)
        return FreeGraph(
            name=rv.name,
            rv=rv,
            value=value,
            position=position,
            transform=transform,
            backward=backward,
            forward=forward,
            log_density=density,
            value_density=value_density,
            hierarchy=hierarchy if hierarchy and self.parents([hierarchy.scale]) else None,
            largest_label=self._largest_label(rv),
            law=law,
            normalised=normalised,
            in_range=valid,
            initval=None if isinstance(initval, str | Variable) else initval,
        )

    def _largest_label(self, rv: Variable) -> Variable:
        op, parameters = family_of(rv)
        parameters = rebuild(parameters, self._inputs)
        match type(op), list(map(as_tensor, parameters)):
            case pm.Bernoulli.rv_type, _:
                return pt.constant(1)
            case pm.Categorical.rv_type, _ if _has_dims(parameters[0]):
                (dim,) = set(parameters[0].type.dims) - set(rv.type.dims)
                return as_tensor(parameters[0].sizes[dim]) - 1
            case pm.Categorical.rv_type, [p]:
                return p.shape[-1] - 1
            case pm.Binomial.rv_type, [n, _] if not self.parents([n]):
                return n.max()
            case pm.DiscreteUniform.rv_type, [low, high] if not self.parents([low, high]):
                return pt.switch(low.min() >= 0, high.max(), -1)
        return pt.constant(-1)


def find_hierarchy(
    op: Op, transform: object, parameters: list[Variable], position: Variable, log_density: Variable
) -> Hierarchy | None:
    """The variable's location and scale, if its distribution has them."""
    family = type(op)
    if family is pm.ZeroSumNormal.rv_type and isinstance(transform, transforms.ZeroSumTransform):
        return Hierarchy(pt.zeros(()), parameters[0], position, log_density)
    own = transforms.log if family is pm.LogNormal.rv_type else None
    if family not in _CENTRED or type(transform) is not type(own):
        return None
    *shape, location, scale = parameters
    law = pm.StudentT.dist(*shape, sigma=scale) if shape else _CENTRED[family].dist(0, scale)
    deviation = position.type()
    return Hierarchy(location, scale, deviation, pm.logp(law, deviation, warn_rvs=False).sum())


def _has_dims(variable: Variable) -> bool:
    return isinstance(variable.type, XTensorType)


def _like(template: Variable, tensor: Variable) -> Variable:
    return as_xtensor(tensor, dims=template.type.dims) if _has_dims(template) else tensor


def _in_order(variable: Variable, template: Variable) -> Variable:
    return variable.transpose(*template.type.dims) if _has_dims(template) else variable


def _rows_free(observation: Variable) -> Variable:
    """An input for an observation, which takes any number of rows."""
    shape = observation.type.shape
    shape = shape if shape[:1] in ((), (1,)) else (None, *shape[1:])
    return pt.tensor(dtype=observation.type.dtype, shape=shape)


def _sorted_for(transform: Transform | None, value: Variable) -> Variable:
    """A draw that an ordered transform can take. Sorting lands near that prior, not on it."""
    steps = transform.transform_list if isinstance(transform, ChainedTransform) else [transform]
    for step in steps:
        if isinstance(step, Ordered):
            return pt.sort(value, axis=-1)[..., :: 1 if step.ascending else -1]
    return value


def find_effects(graph: ModelGraph, sizes: Mapping[str, int]) -> tuple[set[str], set[str]]:
    """The random effects, and the variables that scale a larger one and so cannot be latent.

    An effect has a prior with unknown parameters or, if it is non-centred, is multiplied by another
    variable.
    """
    bounded = {
        each.name
        for each in graph.free
        if each.transform is not None and not isinstance(each.transform, ZeroSumTransform)
    }

    def rank(name: str) -> tuple[int, bool]:
        return sizes[name], name not in bounded

    effects = set[str]()
    scales = set[str]()
    for each in graph.free:
        name = each.name
        parents = set(graph.parents([each.log_density])) - {name}
        if parents:
            effects.add(name)
        scales |= {other for other in parents & bounded if rank(other) < rank(name)}
    for left, right in _products(graph):
        for own, others in ((left, right), (right, left)):
            largest = max(map(rank, others))
            effects |= {name for name in own if rank(name) > largest and name not in bounded}
            scales |= {name for name in own if rank(name) < largest}
    return effects - scales, scales


def _products(graph: ModelGraph) -> list[tuple[set[str], set[str]]]:
    """The free variables on the two sides of each product, as the user wrote it."""
    reads: dict[Variable, set[str]] = {each.rv: {each.name} for each in graph.free}
    written = [*graph.written, *(x for each in graph.free for x in each.rv.owner.inputs)]
    found = []
    for node in toposort(written, blockers=list(reads)):
        sides = [reads[each] for each in node.inputs if reads.get(each)]
        for output in node.outputs:
            reads.setdefault(output, set().union(*sides))
        if len(sides) == 2 and _multiplies(node):
            left, right = sides
            if left - right and right - left:
                found.append((left - right, right - left))
    return found


def _multiplies(node: Apply) -> bool:
    op = getattr(node.op, "core_op", operation(node.outputs[0]))
    # With named dims, a product of matrices is another class that is also called Dot.
    return isinstance(op, ps.Mul | ps.TrueDiv) or type(op).__name__ in ("Einsum", "Dot")
