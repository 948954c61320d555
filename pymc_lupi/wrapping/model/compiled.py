"""A user's PyMC model, compiled for batches of particles and bound to its data.

The graphs and programs belong to the model's structure, and are built once. The data are copied
into a mapping from each of the graphs' roots to its value. So other data, or other weights on the
rows, make a new :class:`CompiledModel` without compiling anything or changing the user's model.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike, NDArray
from pytensor.compile import SharedVariable
from pytensor.graph import Constant
from pytensor.graph.traversal import ancestors, variable_depends_on
from pytensor.tensor.random.type import RandomType

from pymc_lupi.errors import LupiError
from pymc_lupi.results.record import Arrays
from pymc_lupi.smc.draws import count_draws
from pymc_lupi.smc.tempering import draw_prior
from pymc_lupi.wrapping.graphs.program import BoundProgram, Program
from pymc_lupi.wrapping.graphs.rebuilding import lower, rebuild
from pymc_lupi.wrapping.model import potentials, refusals
from pymc_lupi.wrapping.model.density import ModelTarget, Variable, join
from pymc_lupi.wrapping.model.graph import ModelGraph
from pymc_lupi.wrapping.model.programs import ModelPrograms, programs_for

NEGLIGIBLE_LEAK = 0.002
"""A share of the prior that may be lost to parameters that are out of range."""

type RootValues = Mapping[Any, Any]
"""A value for each root of the graphs."""


@dataclass(frozen=True, eq=False)
class CompiledModel:
    """A model with a snapshot of its data.

    A *position* is a draw as one vector on the unconstrained scale. *Values* are each free
    variable's draws on its own scale, with the draws first.
    """

    model: pm.Model
    target: ModelTarget

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The free variables, in the model's order."""
        return self.target.variables

    @property
    def dim(self) -> int:
        """The length of a position."""
        return self.target.example.shape[1]

    @cached_property
    def terms(self) -> dict[str, tuple[int, ...]]:
        """The shape of each likelihood term: observed variables and Potentials."""
        example = self.target.pointwise(self.target.example)
        return {name: term.shape[1:] for name, term in example.items()}

    @property
    def data(self) -> Arrays:
        """The values of the ``pm.Data`` containers."""
        inputs = self.target.inputs
        return {each.name: inputs[each] for each in self.model.data_vars if each in inputs}

    @property
    def observed(self) -> Arrays:
        """The values of the observed variables."""
        roots = self.target.graph.observed
        return {name: self.target.inputs[root] for name, root in roots.items()}

    @cached_property
    def data_names(self) -> dict[Any, str]:
        """The name of each root of the graphs that is a container or an observed variable."""
        names = {root: name for name, root in self.target.graph.observed.items()}
        return names | {root: root.name for root in self.model.data_vars}

    def array(self, root: Any) -> NDArray | None:
        """What a container or a constant holds; None for anything else."""
        known = root in self.data_names or isinstance(root, Constant)
        return self.target.array(root) if known else None

    @property
    def point_masses(self) -> dict[str, int | None]:
        """For each likelihood term, how many values have a probability and not a density."""
        return {name: refusals.point_masses(self.target, name) for name in self.terms}

    @property
    def unnormalised(self) -> list[str]:
        """The variables and Potentials because of which the prior is not what PyMC draws."""
        return [*self.target.misdrawn, *self._programs.tilts]

    @cached_property
    def digest(self) -> str:
        """A hash of the model and its data, which is the same in every process."""
        target = self.target
        # The densities stand for whatever data a custom operation keeps to itself.
        densities = np.format_float_scientific(np.sum(target.log_density(target.example)), 8)
        structure = target.bound(self._programs.density("numpy")).digest()
        return hashlib.sha256(f"{structure}{densities}".encode()).hexdigest()

    def with_data(self, values: Mapping[str, ArrayLike]) -> "CompiledModel":
        """The model with other values for containers or observed variables, and no row weights."""
        inputs = replace_inputs(self.model, self.target.graph, self.target.inputs, values)
        target = bind_target(self.model, self._programs, inputs, self.target.fits)
        return replace(self, target=target)

    def one_of(self, fits: int) -> "CompiledModel":
        """The model with at least so many fits planned."""
        planned = self.target.fits and max(self.target.fits, fits)
        return replace(self, target=replace(self.target, fits=planned))

    def with_weights(self, weights: Mapping[str, ArrayLike]) -> "CompiledModel":
        """The model with each named term's rows weighted. A weight of 0 leaves a row out."""
        inputs = dict(self.target.inputs)
        for name, each in weights.items():
            root = self._programs.weights[name]
            inputs[root] = np.array(np.broadcast_to(each, inputs[root].shape), float)
        return replace(self, target=replace(self.target, inputs=inputs))

    def prior_integral(self) -> ModelTarget | None:
        """The target whose evidence is the prior's own integral, unless that is known to be 1."""
        if not ((self.target.doubtful and self.dim) or self._programs.tilts):
            return None
        programs = self._programs.prior_only(self.target.doubtful, self.target.undrawable)
        return bind_target(self.model, programs, self.target.inputs)

    def columns(self, name: str) -> slice:
        """Where a free variable stands in a position."""
        return next(each.columns for each in self.variables if each.name == name)

    def to_values(self, positions: NDArray) -> Arrays:
        """Each free variable on its own scale."""
        return self._by_variable(self._programs.to_values, positions)

    def to_positions(self, values: Arrays) -> NDArray:
        """The inverse of ``to_values``."""
        arrays = self._call(self._programs.to_positions, values)
        return join(len(arrays[0]) if arrays else 1, arrays)

    def draw_prior(self, count: int, rng: np.random.Generator) -> NDArray:
        """Positions from the prior: exact draws where PyMC can make them, else by MCMC."""
        if self.target.draws_exactly:
            return self.target.draw(count, rng)
        return draw_prior(self.with_weights(dict.fromkeys(self.terms, 0)).target, count, rng)

    def log_density(self, positions: NDArray) -> tuple[NDArray, NDArray]:
        """The log prior, Jacobians included, and the weighted log likelihood."""
        return self.target.log_density(positions)

    def log_prior_terms(self, positions: NDArray) -> Arrays:
        """Each free variable's own term of the log prior."""
        return self._by_variable(self._programs.prior_terms, positions)

    def pointwise(self, values: Arrays, data: Mapping[str, ArrayLike] | None = None) -> Arrays:
        """Each likelihood term element by element, unweighted, on data of the same shapes."""
        terms = self._call(self._programs.pointwise, values, data)
        return dict(zip(self._programs.terms, terms, strict=True))

    def weighted_term(self, name: str, data: Arrays) -> Callable[..., list[NDArray]]:
        """``f(positions, outcomes, weights, share)``: that term, the log prior, and a gradient.

        It is that of the term plus ``share`` times the prior, and is 0 in discrete columns.
        """
        inputs = replace_inputs(self.model, self.target.graph, self.target.inputs, data)
        program = self._programs.weighted_term(name).bind(inputs)

        def evaluate(positions: NDArray, y: NDArray, weights: NDArray, share: Any) -> list[NDArray]:
            count, gradient = len(positions), np.zeros(positions.shape)
            arrays = [*self.target.split(positions), y, weights, np.full(count, share)]
            fit, prior, *slopes = program(count, arrays)
            gradient[:, self.target.space.continuous] = join(count, slopes)
            return [fit, prior, gradient]

        return evaluate

    def function(
        self, outputs: Sequence[Any], varying: Sequence[str] = (), cut: Mapping[str, Any] = {}
    ) -> Callable[..., list[NDArray]]:
        """Tensors of the model, or its graph's terms, as ``f(values, data=None, rng=None)``.

        ``values`` also holds the ``varying`` containers, with other rows at each draw, and what
        replaces each tensor in ``cut``. Random variables that are not the model's use ``rng``.
        A parameter that is out of range spoils only its own row.
        """
        graph = self.target.graph
        cuts = {tensor: tensor.type() for tensor in cut.values()}
        roots = [graph.observed.get(name, self.model[name]) for name in varying]
        written = graph.on_values(rebuild(outputs, cuts) if cuts else outputs)
        program = Program([*graph.values, *roots, *cuts.values()], lower(written, by_row=True))
        return partial(self._call, program, extra=(*varying, *cut))

    @property
    def _programs(self) -> ModelPrograms:
        return self.target.programs

    def _by_variable(self, program: Program, positions: NDArray) -> Arrays:
        names = [each.name for each in self.variables]
        return dict(zip(names, self.target.run(program, positions), strict=True))

    def _call(
        self,
        program: Program,
        values: Arrays,
        data: Mapping[str, ArrayLike] | None = None,
        rng: np.random.Generator | None = None,
        extra: Sequence[str] = (),
    ) -> list[NDArray]:
        count = count_draws(values)
        # A variable that the outputs do not read may be left out.
        arrays = [
            values[each.name] if each.name in values else np.zeros((count, *each.shape))
            for each in self.variables
        ]
        arrays += [values[name] for name in extra]
        if not data:
            return self.target.bound(program)(count, arrays, rng)
        inputs = replace_inputs(self.model, self.target.graph, self.target.inputs, data)
        return program.bind(inputs)(count, arrays, rng)


def compile_model(
    model: pm.Model,
    *,
    backend: str | None = None,
    prior_potentials: Sequence[str] | None = (),
    likelihood: Mapping[str, Any] | None = None,
    fits: int | None = 1,
) -> CompiledModel:
    """Compile a model, or refuse it if it has no evidence.

    ``prior_potentials`` is None if the user has not said which Potentials belong to the prior.
    ``likelihood`` replaces terms by tensors written on the model's variables; None drops one.
    ``fits`` is the number of planned fits, or None for many. It guides the default back end.
    """
    model = refusals.as_model(model)
    tilts = tuple(prior_potentials or ())
    with refusals.building():
        refusals.check_structure(model, tilts)
        programs = programs_for(model, backend, tilts, likelihood or {})
        refusals.check_terms(programs.graph)
        target = bind_target(model, programs, read_inputs(model, programs.graph), fits)
        compiled = CompiledModel(model, target)
        if prior_potentials is None:
            potentials.ask_about_potentials(model, target)
        refusals.check_priors(target)
        refusals.check_observations(model, target)
        refusals.check_densities(target, compiled.data_names)
        _ = target.cost  # The first use of the priors' densities.
    return compiled


def compile_among(model: Any, names: Sequence[str] | None, **options: Any) -> CompiledModel:
    """Compile one of several models, whose prior Potentials were named together."""
    own = [each.name for each in getattr(model, "potentials", ())]
    tilts = None if names is None else [name for name in names if name in own]
    return compile_model(model, prior_potentials=tilts, **options)


def read_inputs(model: pm.Model, graph: ModelGraph) -> RootValues:
    """A copy of every shared variable and observation as it is now."""
    outputs = [
        *model.named_vars.values(),
        *model.dim_lengths.values(),
        *graph.observations.values(),
    ]
    roots = ancestors([*outputs, *graph.terms.values(), *(v.log_density for v in graph.free)])
    inputs = {
        root: root.get_value()
        for root in roots
        if isinstance(root, SharedVariable) and not isinstance(root.type, RandomType)
    }
    return inputs | _observations(graph, inputs)


def replace_inputs(
    model: pm.Model, graph: ModelGraph, inputs: RootValues, values: Mapping[str, ArrayLike]
) -> RootValues:
    """The inputs with new values for containers or observed variables, as ``set_data`` would."""
    containers = {each.name: each for each in model.data_vars if each in inputs}
    changed = {}
    for name, value in values.items():
        root = graph.observed.get(name, containers.get(name))
        if root is None:
            known = ", ".join([*containers, *graph.observed])
            raise LupiError(f"The model has no data called {name!r}. It has: {known}.")
        changed[root] = array = _as_type(name, value, root)
        dims = model.named_vars_to_dims.get(name) or ()
        for dim, length in zip(dims, array.shape, strict=False):
            if dim is not None and model.dim_lengths[dim] in inputs:
                changed[model.dim_lengths[dim]] = np.asarray(length, model.dim_lengths[dim].dtype)
    result = {**inputs, **changed}
    # An observed variable follows its container, unless it was given values of its own.
    stale = [
        root
        for root, source in graph.observations.items()
        if root not in changed and variable_depends_on(source, changed)
    ]
    if stale:
        fresh = _observations(graph, result)
        result |= {root: fresh[root] for root in stale}
    return result


def bind_target(
    model: pm.Model, programs: ModelPrograms, inputs: RootValues, fits: int | None = 1
) -> ModelTarget:
    """Lay out the variables for these data, with every row at full weight."""
    try:
        undrawable, leaking = _undrawable(programs, inputs)
        draws = programs.draws(undrawable).bind(inputs)(16, [], np.random.default_rng(0))
        best = np.isfinite(join(16, draws)).sum(axis=1).argmax()
        draws = [np.nan_to_num(each[best, None], posinf=1, neginf=-1) for each in draws]
        values = programs.to_values.bind(inputs)(1, draws)
        terms = programs.pointwise.bind(inputs)(1, values)
    except Exception as error:  # The user's own code runs here, and may raise anything.
        reason = str(error).strip().split("\n")[0]
        raise LupiError(
            f"The model cannot be evaluated on its data ({type(error).__name__}: {reason}). "
            "Check the shapes of the data and the priors' parameters; model.debug() may help."
        ) from error
    variables, start = [], 0
    for each, value, draw in zip(programs.graph.free, values, draws, strict=True):
        variable = Variable(
            name=each.name,
            shape=value.shape[1:],
            dims=model.named_vars_to_dims.get(each.name),
            discrete=not each.position.dtype.startswith("float"),
            columns=slice(start, start + draw.size),
            position_shape=draw.shape[1:],
        )
        variables.append(variable)
        start += draw.size
    roots = programs.weights.values()
    weights = {root: np.ones(term.shape[1:2]) for root, term in zip(roots, terms, strict=True)}
    inputs = {**inputs, **weights}
    return ModelTarget(
        programs, tuple(variables), inputs, undrawable, leaking, join(1, draws), fits=fits
    )


def _observations(graph: ModelGraph, inputs: RootValues) -> dict[Any, NDArray]:
    values = Program([], graph.observations.values()).bind(inputs)()
    return {root: x[0, ...] for root, x in zip(graph.observations, values, strict=True)}


def _as_type(name: str, value: ArrayLike, root: Any) -> NDArray:
    try:
        original = np.asarray(value)
        with np.errstate(invalid="ignore"):
            array = original.astype(root.dtype)
    except (TypeError, ValueError) as error:
        raise LupiError(f"The new values of {name!r} are not numbers: {error}.") from error
    if array.ndim != root.ndim:
        raise LupiError(f"{name!r} needs {root.ndim} axes, but its new value has {array.ndim}.")
    if array.dtype.kind != "f" and not np.array_equal(array, original):
        raise LupiError(f"{name!r} holds whole numbers, but its new values are not all whole.")
    return array


def _undrawable(
    programs: ModelPrograms, inputs: RootValues
) -> tuple[frozenset[str], frozenset[str]]:
    """The variables that cannot always be drawn, and those whose parents are the reason."""

    def drawable(program: Program) -> bool:
        try:
            program.bind(inputs)(1, [], np.random.default_rng(0))
        except Exception as error:
            return not isinstance(error, NotImplementedError | AttributeError)
        return True

    def leaks(trial: BoundProgram) -> bool:
        count = int(np.clip(2e6 / max(trial.footprint([]).total, 1), 64, 4096))
        return bool(trial(count, [], np.random.default_rng(0))[0].mean() > NEGLIGIBLE_LEAK)

    names = leaking = frozenset[str]()
    settled = False
    for at, each in enumerate(programs.graph.free):
        if each.in_range is not None and leaks(programs.range_trial(at, names).bind(inputs)):
            names |= {each.name}
            leaking |= {each.name}
            settled = False
        # Once the whole prior can be drawn, no variable needs a trial of its own.
        settled = settled or drawable(programs.draws(names))
        if not settled and not drawable(Program([], [programs.draws(names).outputs[at]])):
            names |= {each.name}
    return names, leaking
