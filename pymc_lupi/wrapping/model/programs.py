"""The few programs that serve one model, whatever its data.

A *value* is a variable on its own scale, and a *natural position* is the same on the unconstrained
scale. The sampler may also use *recentred* positions, in which a hierarchical variable with
location μ and scale τ has the coordinate z = (θ − m) / s, where 1/s² = c/τ² + p and
m = s² (c μ/τ² + h). With c = 0, p = 1 and h = 0 that is θ itself. With c = 1 it is θ standardised
by what a Gaussian likelihood of precision p would make of it, which straightens a funnel whether
the data are weak or strong. c, p and h are inputs, so changing them compiles nothing.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, wraps
from importlib.util import find_spec
from typing import Any
from weakref import WeakKeyDictionary

import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.math import Sum

from pymc_lupi.errors import LupiError
from pymc_lupi.execution.turns import in_turn
from pymc_lupi.wrapping.graphs.program import Program
from pymc_lupi.wrapping.graphs.rebuilding import in_double, operation, rebuild
from pymc_lupi.wrapping.graphs.rewrites import take_rows, violation, without_noise
from pymc_lupi.wrapping.internals import CheckParameterValue
from pymc_lupi.wrapping.model.distribution import in_range
from pymc_lupi.wrapping.model.graph import Hierarchy, ModelGraph

BACKENDS = ("numba", "numpy", "jax")
STEEP = 1e30
"""Tempering ends once no particle violates a constraint, so this need only be large."""

_known: WeakKeyDictionary[pm.Model, tuple[tuple[Any, ...], "ModelPrograms"]] = WeakKeyDictionary()


def remembered[Result](method: Callable[..., Result]) -> Callable[..., Result]:
    """Keep a method's results in its object's ``memo``, which pickles and can be shared."""

    @wraps(method)
    def recall(self: Any, *arguments: Any) -> Result:
        known = self.memo.setdefault(method.__name__, {})
        if arguments not in known:
            known[arguments] = method(self, *arguments)
        return known[arguments]

    return recall


class ModelPrograms:
    """Only ``density`` and ``gradient`` run often enough to be compiled.

    ``terms`` names the likelihood's terms, and ``tilts`` the Potentials that belong to the prior.
    """

    def __init__(
        self,
        graph: ModelGraph,
        *,
        tilts: Iterable[str],
        terms: Iterable[str],
        backend: str | None = "numpy",
    ) -> None:
        self.graph = graph
        self.tilts = tuple(tilts)
        self.backend = backend
        self.terms = {name: graph.terms[name] for name in terms}
        self.positions = [each.position for each in graph.free]
        self.weights = {
            name: pt.tensor(dtype="float64", shape=(None,) * min(term.ndim, 1))
            for name, term in self.terms.items()
        }
        self.recentre = pt.dscalar("c")
        self.largest_shape = pt.dscalar("s")
        self.sites = {
            each.name: (each.position.type("p"), each.position.type("h"))
            for each in graph.free
            if each.hierarchy
        }
        self.memo: dict[str, Any] = {"draws": {}}

    @remembered
    def draws(self, undrawable: frozenset[str]) -> Program:
        """Each variable's position, drawn from the prior as PyMC would draw it."""
        return Program([], self.graph.prior_draws(undrawable))

    @cached_property
    def initial(self) -> Program:
        """Each variable's initial position."""
        names = frozenset(each.name for each in self.graph.free)
        return Program([], self.graph.prior_draws(names, scattered=False))

    @remembered
    def prior_only(self, doubtful: frozenset[str], undrawable: frozenset[str]) -> "ModelPrograms":
        """The part of the prior that may not integrate to 1, without the data."""
        tilted = self.graph.parents([self.graph.terms[name] for name in self.tilts])
        part = self.graph.restricted([*doubtful, *tilted])
        # Tempering the Potentials in is safest, but needs a prior that is proper without them.
        tilts, terms = (self.tilts, ()) if undrawable else ((), self.tilts)
        return ModelPrograms(part, tilts=tilts, terms=terms)

    @remembered
    def on_some_rows(self, names: tuple[str, ...]) -> tuple["ModelPrograms", dict[str, Variable]]:
        """The programs with only some rows of these terms, and the inputs that say which."""
        indices = {name: pt.lvector() for name in names}
        terms = {name: take_rows(self.terms[name], index) for name, index in indices.items()}
        few = ModelPrograms(self.graph.with_terms(terms), tilts=self.tilts, terms=self.terms)
        few.memo["draws"] = self.memo["draws"]
        return few, indices

    @remembered
    def range_trial(self, at: int, undrawable: frozenset[str]) -> Program:
        """Whether a draw of that free variable's parents puts its parameters out of range."""
        (valid,) = rebuild([self.graph.free[at].in_range], self._natural)
        read = set(ancestors([valid]))
        # A parent that has overflowed is no fault of the model's.
        finite = pt.all([pt.isfinite(x).all() for x in self.positions if x in read])
        drawn = dict(zip(self.positions, self.draws(undrawable).outputs, strict=True))
        return Program([], rebuild([finite & ~valid], drawn))

    @cached_property
    def relaxed(self) -> "ModelPrograms | None":
        """Programs whose likelihood only falls steeply with the violation of the Potentials."""
        graph = self.graph
        names = [name for name in (*self.tilts, *self.terms) if name not in graph.observed]
        found = {name: violation(graph.terms[name]) for name in names}
        hard = {name: -STEEP * x for name, x in found.items() if x is not None}
        if not hard:
            return None
        soft = [name for name in self.tilts if name not in hard]
        return ModelPrograms(graph.with_terms(hard), tilts=soft, terms=hard)

    @cached_property
    def terms_in_range(self) -> tuple[list[str], Program]:
        """The observed variables whose parameters may be out of range, and whether they are not."""
        graph = self.graph
        tests = {
            name: in_range(self.terms[name], graph.observed[name], graph.values)
            for name in graph.observed_laws
        }
        known = {name: test for name, test in tests.items() if test is not None}
        return list(known), self._on_positions(list(known.values()))

    @cached_property
    def to_values(self) -> Program:
        """From positions to each variable's value."""
        return self._on_positions(self.graph.values)

    @cached_property
    def to_positions(self) -> Program:
        """From values to each variable's position."""
        return Program(self.graph.values, [each.forward for each in self.graph.free])

    @cached_property
    def pointwise(self) -> Program:
        """From values to each likelihood term, element by element."""
        return Program(self.graph.values, self.terms.values())

    @cached_property
    def prior_terms(self) -> Program:
        """From positions to each variable's log prior density."""
        return self._on_positions([each.log_density for each in self.graph.free])

    @cached_property
    def value_priors(self) -> Program:
        """From values to each variable's log prior on its own scale, and then to each tilt."""
        tilts = [self.graph.terms[name].sum() for name in self.tilts]
        return Program(self.graph.values, [*(x.value_density for x in self.graph.free), *tilts])

    @cached_property
    def summands(self) -> Program:
        """From positions to arrays whose elements add up to the log density."""
        parts = [x for each in self.graph.free for x in _unsummed(each.log_density)]
        parts += [self.graph.terms[name] for name in self.tilts]
        for name, term in self.terms.items():
            weights = pt.shape_padright(self.weights[name], max(term.ndim - 1, 0))
            parts.append(pt.switch(weights > 0, weights * term, 0))
        return Program(*in_double(self.positions, rebuild(parts, self._natural, _unchecked)))

    @cached_property
    def largest_labels(self) -> Program:
        """From values to each variable's largest label, or −1."""
        return Program(self.graph.values, [each.largest_label for each in self.graph.free])

    @remembered
    def density(self, backend: str) -> Program:
        """From recentred positions to the log prior and the log likelihood."""
        return Program(*self._densities, backend=backend)

    @remembered
    def gradient(self, backend: str, moving: tuple[int, ...] | None = None) -> Program:
        """As ``density``, and then the gradient at the temperature given last.

        If only some variables are ``moving``, the positions of the others are data.
        """
        positions, (prior, likelihood) = self._densities
        if moving is not None:
            positions = [positions[at] for at in moving]
        beta = pt.dscalar("beta")
        return Program(
            [*positions, beta],
            [prior, likelihood, prior + beta * likelihood],
            backend=backend,
            differentiate=[at for at, x in enumerate(positions) if "float" in x.dtype],
        )

    @remembered
    def weighted_term(self, name: str) -> Program:
        """One observed term, with outcomes and rows' weights that differ by natural position.

        The last input is the prior's weight. The outputs are as those of ``gradient``.
        """
        weights, share, term = pt.dvector(), pt.dscalar(), self.terms[name]
        fit = pt.switch(weights > 0, weights * term.sum(axis=tuple(range(1, term.ndim))), 0).sum()
        priors = [each.log_density for each in self.graph.free]
        priors += [self.graph.terms[tilt].sum() for tilt in self.tilts]
        positions, (fit, prior) = in_double(
            self.positions, rebuild([fit, sum(priors)], self._natural)
        )
        return Program(
            [*positions, self.graph.observed[name], weights, share],
            [fit, prior, fit + share * prior],
            differentiate=[at for at, x in enumerate(positions) if "float" in x.dtype],
        )

    @property
    def roots(self) -> list[Variable]:
        """The inputs that stand for the positions in ``density`` and ``gradient``."""
        return self._densities[0]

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
                centre, _, scale = self._standardiser(each.name, each.hierarchy, self._natural)
                outputs[at] = (each.position - centre) / scale
        return Program(self.positions, outputs)

    def _on_positions(self, outputs: Sequence[Variable]) -> Program:
        return Program(self.positions, rebuild(outputs, self._natural))

    @cached_property
    def _natural(self) -> dict[Variable, Variable]:
        """Each value as a function of the natural positions."""
        known: dict[Variable, Variable] = {}
        for each in self.graph.free:
            (known[each.value],) = rebuild([each.backward], known)
        return known

    @cached_property
    def _recentred(self) -> tuple[dict[Variable, Variable], Variable]:
        """The same for recentred positions, and the log Jacobian of the recentring."""
        known: dict[Variable, Variable] = {}
        log_jacobian = pt.zeros(())
        for each in self.graph.free:
            if each.hierarchy:
                centre, offset, scale = self._standardiser(each.name, each.hierarchy, known)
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
        centre = own * location + pull
        offset = pull - precision * location
        return variance * centre, variance * offset, pt.sqrt(variance)

    @cached_property
    def _densities(self) -> tuple[list[Variable], list[Variable]]:
        """The positions, and the log prior and log likelihood there."""
        known, log_jacobian = self._recentred
        priors = [(each.hierarchy or each).log_density for each in self.graph.free]
        priors += [self.graph.terms[name].sum() for name in self.tilts]
        likelihoods = []
        for name, term in self.terms.items():
            rows = term.sum(axis=tuple(range(1, term.ndim)))
            weights = self.weights[name]
            likelihoods.append(pt.switch(weights > 0, weights * rows, 0).sum())
        totals = [sum(each, pt.zeros((), "float64")) for each in (priors, likelihoods)]
        prior, likelihood = rebuild(totals, known)
        totals = without_noise(
            [prior + log_jacobian, likelihood], self.positions, self.largest_shape
        )
        return in_double(self.positions, totals)


def _unchecked(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """PyMC's check of a parameter would let one bad element spoil all the others of its term."""
    return inputs[:1] if isinstance(node.op, CheckParameterValue) else None


def _unsummed(total: Variable) -> list[Variable]:
    """The arrays that were summed to give this one."""
    op = operation(total)
    if isinstance(op, Sum) or (isinstance(op, ps.Add) and not total.ndim):
        return [part for each in total.owner.inputs for part in _unsummed(each)]
    return [total]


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
    """The model's programs, which are built again only if it has changed."""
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
