"""A PyMC model's densities as graphs of plain inputs. The model itself is only read."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import ChainedTransform, Ordered, _default_transform
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.xtensor import as_xtensor
from pytensor.xtensor.type import XTensorType

from pymc_lupi.adapter.graphs.rebuilding import as_tensor, rebuild
from pymc_lupi.adapter.hierarchy import Hierarchy, find_hierarchy
from pymc_lupi.adapter.transforms import better_transform

# PyMC leaves a constant out of these log densities, or the user wrote them.
_UNNORMALISED = {"CustomDistRV", "CARRV", "ICARRV"}


@dataclass(frozen=True)
class FreeGraph:
    """One free variable. Its graphs are written on ``value`` inputs, its parents' included."""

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
    hierarchy: Hierarchy | None
    """Set only if the scale of ``position`` is itself unknown."""
    largest_label: Variable | None
    """For integers that start at 0 and end at a known value, that value."""
    normalised: bool


class ModelGraph:
    """The prior and the likelihood of a model, term by term."""

    def __init__(self, model: pm.Model, replaced: Mapping[str, Variable | None]) -> None:
        self.observed = {rv.name: _rows_free(model.rvs_to_values[rv]) for rv in model.observed_RVs}
        self.observations = [as_tensor(model.rvs_to_values[rv]) for rv in model.observed_RVs]
        values = {rv: as_tensor(rv).type(rv.name) for rv in model.free_RVs}
        self._inputs = {rv: _like(rv, value) for rv, value in values.items()} | {
            rv: _like(model.rvs_to_values[rv], self.observed[rv.name]) for rv in model.observed_RVs
        }
        rvs = list(self._inputs)
        terms = transformed_conditional_logp(rvs, rvs_to_values=self._inputs, rvs_to_transforms={})
        densities = dict(zip(rvs, map(as_tensor, terms), strict=True))
        self.values = list(values.values())
        self.free = [self._free(model, rv, value, densities[rv]) for rv, value in values.items()]
        written = {each.name: each for each in model.potentials} | dict(replaced)
        kept = {name: term for name, term in written.items() if term is not None}
        self.terms: dict[str, Variable] = {
            rv.name: densities[rv] for rv in model.observed_RVs if rv.name not in written
        } | dict(zip(kept, self.on_values(kept.values()), strict=True))

    def on_values(self, outputs: Iterable[Any]) -> list[Variable]:
        """Tensors written on the model's random variables, rewritten on this graph's inputs."""
        return rebuild([pt.as_tensor(as_tensor(each)) for each in outputs], self._inputs)

    def parents(self, outputs: Sequence[Variable]) -> list[str]:
        """The names of the free variables that the outputs read."""
        found = set(ancestors(outputs))
        return [each.rv.name for each in self.free if each.value in found]

    def restricted(self, names: Iterable[str]) -> "ModelGraph":
        """The graph with only these free variables and their ancestors."""
        wanted = set(names)
        for each in reversed(self.free):
            if each.rv.name in wanted:
                wanted.update(self.parents([each.log_density, each.backward]))
        part = copy(self)
        part.free = [each for each in self.free if each.rv.name in wanted]
        part.values = [each.value for each in part.free]
        return part

    def prior_draws(self, undrawable: frozenset[str]) -> list[Variable]:
        """A draw of each variable's position. An ``undrawable`` one gets a broad guess."""
        drawn = {rv: value for rv, value in self._inputs.items() if rv.name in self.observed}
        known: dict[Variable, Variable] = {}
        positions = []
        for each in self.free:
            if each.rv.name in undrawable:
                (guess,) = rebuild([pm.distributions.distribution.support_point(each.rv)], drawn)
                (centre,) = rebuild([each.forward], known | {each.value: as_tensor(guess)})
                position = centre + pm.Cauchy.dist(0, 1, size=centre.shape)
                position = position.astype(each.position.dtype)
                (value,) = rebuild([each.backward], known | {each.position: position})
            else:
                value = as_tensor(rebuild([each.rv], drawn)[0])
                value = _sorted_for(each.transform, value)
                (position,) = rebuild([each.forward], known | {each.value: value})
            drawn[each.rv], known[each.value] = _like(each.rv, value), value
            positions.append(position)
        return positions

    def _free(self, model: pm.Model, rv: Variable, value: Variable, density: Variable) -> FreeGraph:
        transform = model.rvs_to_transforms[rv]
        normalised = _keeps_mass(rv, transform) and not _leaves_out_a_constant(model, rv)
        transform = better_transform(transform)
        inputs = rebuild(rv.owner.inputs, self._inputs)
        position = as_tensor(model.rvs_to_values[rv]).type(rv.name)
        backward, forward, density = position, value, density.sum()
        if transform is not None:
            native = _like(model.rvs_to_values[rv], position)
            backward = as_tensor(_in_order(transform.backward(native, *inputs), rv))
            forward = as_tensor(transform.forward(self._inputs[rv], *inputs))
            density += as_tensor(transform.log_jac_det(native, *inputs)).sum()
        kind, hierarchy = getattr(transform, "name", None), None
        if not _has_dims(rv) and self._is_unknown(*inputs[2:]):
            hierarchy = find_hierarchy(_family(rv), kind, inputs[2:], position, density)
        return FreeGraph(
            rv=rv,
            value=value,
            position=position,
            transform=transform,
            backward=backward,
            forward=forward,
            log_density=density,
            hierarchy=hierarchy if hierarchy and self._is_unknown(hierarchy.scale) else None,
            largest_label=self._largest_label(rv, inputs),
            normalised=normalised,
        )

    def _is_unknown(self, *outputs: Variable) -> bool:
        return not set(self.values).isdisjoint(ancestors(outputs))

    def _largest_label(self, rv: Variable, inputs: list[Variable]) -> Variable | None:
        match _family(rv):
            case "bernoulli":
                return pt.constant(1)
            case "categorical":
                return inputs[-1].shape[-1] - 1
            case "binomial" if not self._is_unknown(inputs[2]):
                return inputs[2].max()
            case "discrete_uniform" if not self._is_unknown(*inputs[2:]):
                return pt.switch(inputs[2].min() >= 0, inputs[3].max(), -1)
        return None


def _family(rv: Variable) -> str:
    return getattr(rv.owner.op, "name", None) or ""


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
    for step in (
        transform.transform_list if isinstance(transform, ChainedTransform) else [transform]
    ):
        if isinstance(step, Ordered):
            return pt.sort(value, axis=-1)[..., :: 1 if step.ascending else -1]
    return value


def _keeps_mass(rv: Variable, transform: Transform | None) -> bool:
    """Whether the transform is known to reach all of the variable's support."""
    if transform is None:
        return True
    if _has_dims(rv):
        return transform.name not in ("ordered", "chain", "circular")
    default = _default_transform(rv.owner.op, rv)

    def bounds(each: Transform) -> object:
        return getattr(getattr(each, "args_fn", None), "__code__", None)

    return type(transform) is type(default) and bounds(transform) == bounds(default)


def _leaves_out_a_constant(model: pm.Model, rv: Variable) -> bool:
    ops = [each.owner.op for each in own_graph(model, rv) if each.owner]
    return any(kind.__name__ in _UNNORMALISED for op in ops for kind in type(op).__mro__)


def own_graph(model: pm.Model, variable: Variable) -> list[Variable]:
    """The variable's graph, up to but without the model's other random variables."""
    others = {rv for rv in model.basic_RVs if rv is not variable}
    return [each for each in ancestors([variable], blockers=others) if each not in others]
