"""The few programs that serve one model, whatever its data."""

import os
from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from importlib.util import find_spec
from typing import Any
from weakref import WeakKeyDictionary

import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.math import Sum

from pymc_lupi.errors import LupiError
from pymc_lupi.execution.turns import in_turn
from pymc_lupi.wrapping.graphs.program import Program
from pymc_lupi.wrapping.graphs.rebuilding import in_double, rebuild
from pymc_lupi.wrapping.graphs.rewrites import take_rows, violation
from pymc_lupi.wrapping.model.distribution import in_range
from pymc_lupi.wrapping.model.graph import FreeGraph, Hierarchy, ModelGraph

STEEP = 1e30
"""Tempering ends once no particle violates a constraint, so this need only be large."""


class ModelPrograms:
    """Only ``density`` and ``gradient`` run often enough to be compiled.

    Those two take a hierarchical variable with location μ and scale τ in the coordinate
    z = (θ − m) / s, where 1/s² = c/τ² + p and m = s² (c μ/τ² + h). With c = 0, p = 1 and h = 0
    that is θ itself. With c = 1 it is θ standardised by what a Gaussian likelihood of precision p
    would make of it, which straightens a funnel whether the data are weak or strong.
    """

    def __init__(
        self, graph: ModelGraph, *, tilts: Sequence[str], terms: Sequence[str], backend: str | None
    ) -> None:
        self.graph, self.tilts, self.backend = graph, tuple(tilts), backend
        self.terms = {name: graph.terms[name] for name in terms}
        self.positions = [each.position for each in graph.free]
        self.weights = {
            name: pt.tensor(dtype="float64", shape=(None,) * min(term.ndim, 1))
            for name, term in self.terms.items()
        }
        self.recentre = pt.dscalar("c")
        self.sites = {
            each.rv.name: (each.position.type("p"), each.position.type("h"))
            for each in graph.free
            if each.hierarchy
        }
        self._draws: dict[frozenset[str], Program] = {}
        self._compiled: dict[tuple[str, str], Program] = {}
        self._priors: dict[tuple[frozenset[str], frozenset[str]], ModelPrograms] = {}
        self._subsets: dict[tuple[str, ...], tuple[ModelPrograms, dict[str, Variable]]] = {}
        self._trials: dict[tuple[str, frozenset[str]], Program] = {}

    def draws(self, undrawable: frozenset[str]) -> Program:
        """Each variable's position, drawn from the prior as PyMC would draw it."""
        if undrawable not in self._draws:
            self._draws[undrawable] = Program([], self.graph.prior_draws(undrawable))
        return self._draws[undrawable]

    def prior_only(self, doubtful: frozenset[str], undrawable: frozenset[str]) -> "ModelPrograms":
        """The part of the prior that may not integrate to 1, without the data."""
        if (key := (doubtful, undrawable)) not in self._priors:
            tilted = self.graph.parents([self.graph.terms[name] for name in self.tilts])
            part = self.graph.restricted([*doubtful, *tilted])
            # Tempering the Potentials in is safest, but needs a prior that is proper without them.
            tilts, terms = (self.tilts, ()) if undrawable else ((), self.tilts)
            self._priors[key] = ModelPrograms(part, tilts=tilts, terms=terms, backend="numpy")
        return self._priors[key]

    def on_some_rows(self, names: tuple[str, ...]) -> tuple["ModelPrograms", dict[str, Variable]]:
        """The programs with only some rows of these terms, and the inputs that say which."""
        if names not in self._subsets:
            graph, indices = copy(self.graph), {name: pt.lvector() for name in names}
            graph.terms = graph.terms | {x: take_rows(graph.terms[x], indices[x]) for x in names}
            few = ModelPrograms(graph, tilts=self.tilts, terms=list(self.terms), backend="numpy")
            few._draws = self._draws
            self._subsets[names] = few, indices
        return self._subsets[names]

    def range_trial(self, each: FreeGraph, undrawable: frozenset[str]) -> Program:
        """Whether a draw of a variable's parents puts its parameters out of range."""
        if (key := (each.rv.name, undrawable)) not in self._trials:
            (valid,) = rebuild([each.in_range], self._natural)
            read = set(ancestors([valid]))
            # A parent that has overflowed is no fault of the model's.
            finite = pt.all([pt.isfinite(x).all() for x in self.positions if x in read])
            drawn = dict(zip(self.positions, self.draws(undrawable).outputs, strict=True))
            self._trials[key] = Program([], rebuild([finite & ~valid], drawn))
        return self._trials[key]

    @cached_property
    def relaxed(self) -> "ModelPrograms | None":
        """Programs whose likelihood only falls steeply with the violation of the Potentials."""
        graph = copy(self.graph)
        names = [name for name in (*self.tilts, *self.terms) if name not in graph.observed]
        found = {name: violation(graph.terms[name]) for name in names}
        if not (hard := {name: -STEEP * x for name, x in found.items() if x is not None}):
            return None
        graph.terms, soft = graph.terms | hard, [name for name in self.tilts if name not in hard]
        return ModelPrograms(graph, tilts=soft, terms=list(hard), backend="numpy")

    @cached_property
    def terms_in_range(self) -> tuple[list[str], Program]:
        """The observed variables whose parameters may be out of range, and whether they are not."""
        graph = self.graph
        tests = {
            name: in_range(self.terms[name], graph.observed[name], graph.values)
            for name in graph.observed_laws
        }
        known = {name: test for name, test in tests.items() if test is not None}
        return list(known), Program(self.positions, rebuild(list(known.values()), self._natural))

    @cached_property
    def to_values(self) -> Program:
        """From positions to each variable's value."""
        return Program(self.positions, rebuild(self.graph.values, self._natural))

    @cached_property
    def to_positions(self) -> Program:
        """From values to each variable's position."""
        return Program(self.graph.values, [each.forward for each in self.graph.free])

    @cached_property
    def pointwise(self) -> Program:
        """From values to each likelihood term, element by element."""
        return Program(self.graph.values, list(self.terms.values()))

    @cached_property
    def prior_terms(self) -> Program:
        """From positions to each variable's log prior density."""
        densities = [each.log_density for each in self.graph.free]
        return Program(self.positions, rebuild(densities, self._natural))

    @cached_property
    def summands(self) -> Program:
        """From positions to arrays whose elements add up to the log density."""
        parts = [x for each in self.graph.free for x in _unsummed(each.log_density)]
        parts += [self.graph.terms[name] for name in self.tilts]
        for name, term in self.terms.items():
            weights = pt.shape_padright(self.weights[name], max(term.ndim - 1, 0))
            parts.append(pt.switch(weights > 0, weights * term, 0))
        return Program(*in_double(self.positions, rebuild(parts, self._natural)))

    @cached_property
    def largest_labels(self) -> Program:
        """From values to each variable's largest label, or −1."""
        largest = [each.largest_label for each in self.graph.free]
        return Program(self.graph.values, [pt.constant(-1) if x is None else x for x in largest])

    def density(self, backend: str) -> Program:
        """From recentred positions to the log prior and the log likelihood."""
        if ("density", backend) not in self._compiled:
            program = Program(*self._densities, backend=backend)
            self._compiled["density", backend] = program
        return self._compiled["density", backend]

    def gradient(self, backend: str) -> Program:
        """As ``density``, and then the gradient at the temperature given last."""
        if ("gradient", backend) not in self._compiled:
            positions, (prior, likelihood) = self._densities
            beta = pt.dscalar("beta")
            self._compiled["gradient", backend] = Program(
                [*positions, beta],
                [prior, likelihood, prior + beta * likelihood],
                backend=backend,
                differentiate=[at for at, x in enumerate(self.positions) if "float" in x.dtype],
            )
        return self._compiled["gradient", backend]

    @cached_property
    def to_natural(self) -> Program:
        """From recentred positions to the natural ones, and the log Jacobian of that map."""
        known, log_jacobian = self._recentred
        return Program(self.positions, [*rebuild(self.positions, known), log_jacobian])

    @cached_property
    def from_natural(self) -> Program:
        """From natural positions to the recentred ones."""
        outputs = list(self.positions)
        for at, each in enumerate(self.graph.free):
            if each.hierarchy:
                centre, _, scale = self._standardiser(each.rv.name, each.hierarchy, self._natural)
                outputs[at] = (each.position - centre) / scale
        return Program(self.positions, outputs)

    @cached_property
    def _natural(self) -> dict[Variable, Variable]:
        known: dict[Variable, Variable] = {}
        for each in self.graph.free:
            (known[each.value],) = rebuild([each.backward], known)
        return known

    @cached_property
    def _recentred(self) -> tuple[dict[Variable, Variable], Variable]:
        known: dict[Variable, Variable] = {}
        log_jacobian = pt.zeros(())
        for each in self.graph.free:
            if each.hierarchy:
                centre, offset, scale = self._standardiser(each.rv.name, each.hierarchy, known)
                known[each.hierarchy.deviation] = offset + scale * each.position
                known[each.position] = centre + scale * each.position
                log_jacobian += pt.log(scale).sum()
            (known[each.value],) = rebuild([each.backward], known)
        return known, log_jacobian

    def _standardiser(
        self, name: str, hierarchy: Hierarchy, known: Mapping[Variable, Variable]
    ) -> tuple[Variable, Variable, Variable]:
        """m, m − μ without cancellation, and s."""
        location, scale = rebuild([hierarchy.location, hierarchy.scale], known)
        precision, pull = self.sites[name]
        own = self.recentre / pt.sqr(scale)
        variance = 1 / (own + precision)
        centre, offset = own * location + pull, pull - precision * location
        return variance * centre, variance * offset, pt.sqrt(variance)

    @cached_property
    def _densities(self) -> tuple[list[Variable], list[Variable]]:
        """The positions, and the log prior and log likelihood there."""
        known, log_jacobian = self._recentred
        priors = [(each.hierarchy or each).log_density for each in self.graph.free]
        priors += [self.graph.terms[name].sum() for name in self.tilts]
        likelihoods = []
        for name, term in self.terms.items():
            rows, weights = term.sum(axis=tuple(range(1, term.ndim))), self.weights[name]
            likelihoods.append(pt.switch(weights > 0, weights * rows, 0).sum())
        totals = [sum(each, pt.zeros((), "float64")) for each in (priors, likelihoods)]
        prior, likelihood = rebuild(totals, known)
        return in_double(self.positions, [prior + log_jacobian, likelihood])


def _unsummed(total: Variable) -> list[Variable]:
    """The arrays that were summed to give this one."""
    op = total.owner and total.owner.op
    if isinstance(op, Sum) or (
        isinstance(getattr(op, "scalar_op", None), ps.Add) and not total.ndim
    ):
        return [part for each in total.owner.inputs for part in _unsummed(each)]
    return [total]


BACKENDS = ("numba", "numpy", "jax")

_known: WeakKeyDictionary[pm.Model, tuple[tuple[Any, ...], ModelPrograms]] = WeakKeyDictionary()


def resolve_backend(backend: str | None) -> str | None:
    """The back end to use: the one asked for, else ``PYMC_LUPI_BACKEND``, else None."""
    backend = backend or os.environ.get("PYMC_LUPI_BACKEND") or None
    if backend not in (*BACKENDS, None):
        raise LupiError(f"There is no back end {backend!r}. Use one of: {', '.join(BACKENDS)}.")
    if backend == "jax" and find_spec("jax") is None:
        raise LupiError(
            'The JAX back end needs JAX. Run pip install ".[jax]" in the folder of pymc-lupi.'
        )
    return backend


@in_turn()
def programs_for(
    model: pm.Model, backend: str | None, tilts: tuple[str, ...], replaced: Mapping[str, Any]
) -> ModelPrograms:
    """The model's programs, built again only if it has changed."""
    backend = resolve_backend(backend)
    parts = (*model.basic_RVs, *model.potentials, *model.rvs_to_transforms.values())
    state = (backend, tilts, *parts, *model.rvs_to_values.values())
    if not replaced and model in _known and _known[model][0] == state:
        return _known[model][1]
    graph = ModelGraph(model, replaced)
    terms = [name for name in graph.terms if name not in tilts]
    programs = ModelPrograms(graph, tilts=tilts, terms=terms, backend=backend)
    if not replaced:
        _known[model] = state, programs
    return programs
