"""A compiled model as the sampler sees it: arrays and callables.

The sampler holds each particle as one row of numbers. This file cuts such rows into the model's
variables, runs the model's programs on them, and says what kind each column is. It also chooses the
back end: NumPy, until the work that is planned would repay Numba's compile time.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph import Constant

from pymc_lupi.errors import LupiError
from pymc_lupi.execution.memory import fitting
from pymc_lupi.smc.target import Space, is_smooth
from pymc_lupi.wrapping.graphs.costs import Footprint
from pymc_lupi.wrapping.graphs.program import BoundProgram, Program
from pymc_lupi.wrapping.model.distribution import family_of
from pymc_lupi.wrapping.model.graph import ModelGraph, find_effects
from pymc_lupi.wrapping.model.programs import ModelPrograms, remembered

MOST_LABELS = 32
"""An integer with more possible values than this is treated as a count."""
NEGLIGIBLE_LOSS = 0.02
"""A share of the prior's draws that may have no density."""
EXTREME = 30
"""A transformed value that is about to round to its limit: sigmoid(37) is exactly 1."""
LARGEST_SHAPE = 1e11
"""Its log gamma is rounded by 0.0005. A larger one counts as impossible."""
WORTH_COMPILING = 1.5e10
"""The array elements, over all planned fits, on which Numba just repays its compile time."""
USUAL_OPERATIONS = 130
"""A graph with more takes far longer to compile: over a minute at twice as many."""
LOOP_SAVING = 5
"""How much more of a loop's time than of arithmetic's it saves."""
WORTH_HOLDING = 2000
MANY_FITS = 50
LONG_TERM = 1000


@dataclass(frozen=True)
class Variable:
    """A free variable: its own shape and dims, and its place among the positions."""

    name: str
    shape: tuple[int, ...]
    dims: tuple[str | None, ...] | None
    discrete: bool
    columns: slice
    position_shape: tuple[int, ...]


def join(count: int, arrays: Sequence[NDArray]) -> NDArray:
    """Positions from one array per variable."""
    flat = [x.reshape(count, math.prod(x.shape[1:])) for x in arrays]
    return np.concatenate([np.empty((count, 0)), *flat], axis=1)


@dataclass
class Workload:
    """How many evaluations a fit needs and has made. Copies of a target share it."""

    expected: float = 0.0
    """Evaluations. It changes only between tasks, so it is the same wherever they run."""
    listener: Callable[[int], None] | None = None
    """Hears of each batch of evaluations in the process that made it."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"listener": None}

    def expect(self, evaluations: float) -> None:
        """Note that at least so many are needed."""
        self.expected = max(self.expected, evaluations)

    def count(self, evaluations: int) -> None:
        """Tell the listener."""
        if self.listener:
            self.listener(evaluations)


@dataclass(frozen=True, eq=False)
class ModelTarget:
    """The model's programs on one set of data. See ``smc.target.Target``."""

    programs: ModelPrograms
    variables: tuple[Variable, ...]
    inputs: Mapping[Any, Any]
    """A value for every root of the graphs: data, observations and row weights."""
    undrawable: frozenset[str]
    leaking: frozenset[str]
    """The variables whose parameters are out of range on a part of the prior."""
    example: NDArray
    """One natural position, on which sizes are measured."""
    sites: tuple[NDArray, NDArray] | None = None
    fits: int | None = 1
    """How many fits are planned, or None for many."""
    workload: Workload = field(default_factory=Workload)
    memo: dict = field(default_factory=dict, init=False, repr=False)

    @property
    def graph(self) -> ModelGraph:
        """The model's densities, term by term."""
        return self.programs.graph

    @property
    def weights(self) -> dict[str, NDArray]:
        """The weights of each likelihood term's rows."""
        return {name: self.inputs[root] for name, root in self.programs.weights.items()}

    @cached_property
    def space(self) -> Space:
        """Which columns are continuous, which are counts and which are labels."""
        graph, dim = self.graph, self.example.shape[1]
        discrete = np.zeros(dim, bool)
        levels = np.zeros(dim, int)
        if any(each.discrete for each in self.variables):
            largest = self.bound(self.programs.largest_labels)(1, self.values(self.example))
            for each, own, (top,) in zip(self.variables, graph.free, largest, strict=True):
                classes = type(family_of(own.rv)[0]) is pm.Categorical.rv_type
                discrete[each.columns] = each.discrete
                levels[each.columns] = top + 1 if top < MOST_LABELS or classes else 0
        arrays = {
            each.name: np.arange(dim)[each.columns].reshape(each.position_shape)
            for each in self.variables
        }
        effects, scales = find_effects(graph, {name: x.size for name, x in arrays.items()})
        effects |= self._vague(arrays) - scales
        sharpening = [each for name in self.programs.terms for each in graph.sharpening[name]]
        return Space(
            continuous=np.flatnonzero(~discrete),
            counts=np.flatnonzero(discrete & (levels == 0)),
            labels=np.flatnonzero(levels),
            levels=levels[levels > 0],
            hierarchical=np.sort(self.columns_of(self.programs.sites)),
            effects=tuple(x for name, x in arrays.items() if name in effects),
            vectors=tuple(x for name, x in arrays.items() if name not in effects | scales),
            sharpening=self.columns_of(graph.parents(sharpening)),
            bounded=any(each.transform is not None for each in graph.free),
            improper=bool(graph.gaps),
            rows=max(map(np.size, self.weights.values()), default=0),
        )

    def _vague(self, arrays: Mapping[str, NDArray]) -> set[str]:
        """The bounded vectors whose priors are too skewed for any but the latent route."""
        names = [x.name for x in self.graph.free if x.transform and arrays[x.name].size > 1]
        if not names:
            return set()
        drawn = np.abs(self.draw(16, np.random.default_rng(0)))
        return {name for name in names if np.median(drawn[:, arrays[name]]) > EXTREME}

    @cached_property
    def cost(self) -> float:
        """The work of one evaluation, in array elements."""
        return self.footprint.cost

    @property
    def operations(self) -> int:
        """The steps of one evaluation."""
        return self.footprint.operations

    @cached_property
    def footprint(self) -> Footprint:
        """The arrays and the work of one evaluation."""
        density = self.bound(self.programs.density("numpy"))
        return density.footprint(self.split(self.example))

    @property
    def _wanted_backend(self) -> str:
        footprint = self.footprint
        # Compiled code always takes the gradient too, which is a loss where LAPACK does the work.
        saved = footprint.total + LOOP_SAVING * footprint.looping - 4 * footprint.factorising
        price = WORTH_COMPILING * max(1, footprint.operations / USUAL_OPERATIONS) ** 3
        pays = saved * self.workload.expected * (self.fits or MANY_FITS) > price
        return self.programs.backend or ("numba" if pays else "numpy")

    def for_one_fit(self, workload: Workload) -> "ModelTarget":
        """A copy that compiles once this workload repays it, whatever earlier fits have done."""
        _ = self.space, self.cost, self.doubtful, self.differentiable
        return self._copy(workload=workload)

    @cached_property
    def differentiable(self) -> bool:
        """Whether ``gradient`` works."""
        if not self.space.continuous.size:
            return False
        try:
            self.gradient(self.example, 1.0)
        except Exception:  # An operation says that it has no gradient in many different ways.
            return False
        return True

    @cached_property
    def doubtful(self) -> frozenset[str]:
        """The variables whose density is not known to integrate to 1."""
        unknown = {each.name for each in self.graph.free if not each.normalised}
        return self.leaking | self._losing() | unknown

    def _losing(self) -> set[str]:
        """The variables whose own draws often have no density, though nothing was rounded."""
        graph = self.graph
        count = int(np.clip(2e6 / self.cost, 64, 256))
        rng = np.random.default_rng(0)
        outputs = self.programs.draws(self.undrawable).outputs
        drawn = self.draw(count, rng)
        drawn = drawn[~np.isnan(drawn).all(axis=1)]  # A draw that fails does not say where.
        terms = self.run(self.programs.prior_terms, drawn) if len(drawn) else []
        found = set()
        sound = dict[str, NDArray]()
        for each, variable, term, draw in zip(
            graph.free, self.variables, terms, outputs, strict=False
        ):
            own = drawn[:, variable.columns]
            if each.law.surface:  # A share that rounds to 0 makes the whole position NaN.
                own = np.nan_to_num(own, nan=np.inf)
            extreme = np.abs(own) > (EXTREME if each.transform else 1e6)
            parents = [sound[x] for x in graph.parents([each.log_density]) if x in sound]
            usable = np.all([~extreme.any(axis=1), *parents], axis=0)
            sound[variable.name] = usable & np.isfinite(term)
            lost = np.sum(usable & ~np.isfinite(term))
            if each.law.unchecked and len(drawn) < count and usable.mean() > 0.75:
                alone = Program([], [draw]).bind(self.inputs)(count, [], rng)
                lost += np.isnan(join(count, alone)).all(axis=1).sum()
            if lost > NEGLIGIBLE_LOSS * count:
                found.add(variable.name)
        return found

    @property
    def misdrawn(self) -> list[str]:
        """The variables whose draws may not follow their density. PyMC's of a CAR do not."""
        inexact = {*self.doubtful, *self.undrawable, *self.graph.completed}
        return [each.name for each in self.variables if each.name in inexact]

    @property
    def draws_exactly(self) -> bool:
        """Whether ``draw`` follows the prior's density."""
        return not (self.misdrawn or self.programs.tilts)

    def columns_of(self, names: Iterable[str]) -> NDArray:
        """The continuous columns of these variables, those of the smallest first."""
        wanted = set(names)
        spans = [x.columns for x in self.variables if x.name in wanted and not x.discrete]
        spans.sort(key=lambda span: span.stop - span.start)
        return np.array([at for span in spans for at in range(span.start, span.stop)], int)

    def draw(self, count: int, rng: np.random.Generator) -> NDArray:
        """Natural positions as PyMC would draw them; some may not be finite."""
        try:
            return join(count, self.bound(self.programs.draws(self.undrawable))(count, [], rng))
        except ValueError as error:
            raise LupiError(
                f"A draw from the prior failed ({error}). Keep each prior's parameters in range, "
                "for example with a positive prior on every scale."
            ) from error

    @cached_property
    def initial(self) -> NDArray:
        """The model's initial point, as one natural position."""
        try:
            return join(1, self.bound(self.programs.initial)(1, [], np.random.default_rng(0)))[0]
        except Exception:  # Not every distribution has a usual point, and the user's code may run.
            return np.where(
                np.isin(np.arange(self.space.dim), self.space.continuous), 0, self.example[0]
            )

    def log_density(self, positions: NDArray) -> tuple[NDArray, NDArray]:
        """The log prior and the log likelihood."""
        if self._main.differentiate:
            return self.gradient(positions, 1.0)[:2]
        self.workload.count(len(positions))
        prior, likelihood = self.run(self._main, positions)
        return prior, likelihood

    @property
    def backend(self) -> str:
        """The back end that really runs the density."""
        return self.bound(self._main).engine

    @property
    def _main(self) -> Program:
        # Compiling a second function takes far longer than computing some unwanted gradients.
        backend = self._wanted_backend
        if backend != "numpy" and is_smooth(self):
            gradient = self.programs.gradient(backend)
            if self.bound(gradient).engine in ("numba", "jax"):
                return gradient
        return self.programs.density(backend)

    def gradient(
        self, positions: NDArray, beta: float | NDArray
    ) -> tuple[NDArray, NDArray, NDArray]:
        """As ``log_density``, with the gradient of prior + β likelihood in continuous columns."""
        count = len(positions)
        self.workload.count(count)
        program = self.bound(self.programs.gradient(self._wanted_backend))
        arrays = [*self.split(positions), np.full(count, beta)]
        prior, likelihood, *gradients = program(count, arrays)
        return prior, likelihood, join(count, gradients)

    def holding(self, columns: NDArray) -> "HeldTarget | ModelTarget":
        """With these columns held, if most of the work is a factorisation that only they change."""
        if self.footprint.factorising < max(self.cost / 20, WORTH_HOLDING):
            return self
        held = HeldTarget(self, columns)
        return held if held.cost < self.cost / 3 else self

    def summands(self, positions: NDArray) -> NDArray:
        """Each natural position's log density, element by element."""
        self.workload.count(len(positions))
        return join(len(positions), self.run(self.programs.summands, positions))

    def recentred(self, sites: tuple[NDArray, NDArray] | None) -> "ModelTarget":
        """The same posterior in other coordinates; natural ones for None."""
        return self if sites is self.sites else self._copy(sites=sites)

    def subsampled(self, share: float, rng: np.random.Generator) -> "ModelTarget":
        """The target with a random share of the rows in each long term of its likelihood."""
        long = tuple(name for name, each in self.weights.items() if each.size > LONG_TERM)
        programs, indices = self.programs.on_some_rows(long)
        inputs = dict(self.inputs)
        chosen = dict[int, NDArray]()
        for name, each in self.weights.items():
            if name in long:
                # Terms of one length are most likely about the same rows.
                drawn = np.sort(rng.permutation(len(each))[: 1 + int(share * len(each))])
                inputs[indices[name]] = rows = chosen.setdefault(len(each), drawn)
                each = each[rows]
            inputs[programs.weights[name]] = each
        few = replace(self, programs=programs, inputs=inputs, workload=Workload())
        vars(few).update(space=self.space, doubtful=self.doubtful)
        return few

    def relaxed(self) -> "ModelTarget | None":
        """The prior, with a steep penalty for breaking hard constraints, if it has any."""
        programs = self.programs.relaxed
        if programs is None:
            return None
        inputs = {**self.inputs, **dict.fromkeys(programs.weights.values(), np.ones(()))}
        return replace(self, programs=programs, inputs=inputs, sites=None, workload=Workload())

    def _copy(self, **changes: Any) -> "ModelTarget":
        """With the same model and data, and so with what is known of them."""
        other = replace(self, **changes)
        known = ("space", "cost", "doubtful", "differentiable", "footprint")
        vars(other).update({name: vars(self)[name] for name in known if name in vars(self)})
        return other

    def to_natural(self, positions: NDArray) -> tuple[NDArray, NDArray]:
        """Natural positions, and the log Jacobian of the map to them."""
        if self.sites is None:
            return positions, np.zeros(len(positions))
        *arrays, log_jacobian = self.run(self.programs.to_natural, positions)
        return self._with_hierarchical(positions, arrays), log_jacobian

    def from_natural(self, positions: NDArray) -> NDArray:
        """The inverse of ``to_natural``."""
        if self.sites is None:
            return positions
        return self._with_hierarchical(positions, self.run(self.programs.from_natural, positions))

    def split(self, positions: NDArray) -> list[NDArray]:
        """One array per variable. A discrete variable's positions round to its values."""
        arrays = []
        for each in self.variables:
            x = positions[:, each.columns].reshape(len(positions), *each.position_shape)
            arrays.append(np.nan_to_num(x).clip(-(2**62), 2**62).round() if each.discrete else x)
        return arrays

    def values(self, positions: NDArray) -> list[NDArray]:
        """Each free variable on its own scale."""
        return self.run(self.programs.to_values, positions)

    def pointwise(self, positions: NDArray) -> dict[str, NDArray]:
        """Each likelihood term element by element, unweighted."""
        terms = self.bound(self.programs.pointwise)(len(positions), self.values(positions))
        return dict(zip(self.programs.terms, terms, strict=True))

    def array(self, root: Any) -> NDArray | None:
        """The data that an input or a constant of the graphs holds; None for anything else."""
        value = root.data if isinstance(root, Constant) else self.inputs.get(root)
        return value if isinstance(value, np.ndarray) else None

    def run(self, program: Program, positions: NDArray) -> list[NDArray]:
        """Run a program whose inputs are positions."""
        return self.bound(program)(len(positions), self.split(positions))

    @remembered
    def bound(self, program: Program) -> BoundProgram:
        """The program on this target's data and coordinates."""
        return program.bind(self._all_inputs)

    def _with_hierarchical(self, positions: NDArray, arrays: list[NDArray]) -> NDArray:
        result = positions.copy()
        columns = self.space.hierarchical
        result[:, columns] = join(len(positions), arrays)[:, columns]
        return result

    @cached_property
    def _all_inputs(self) -> dict[Any, Any]:
        dim = self.example.shape[1]
        precision = np.ones(dim)
        pull = np.zeros(dim)
        if self.sites is not None:
            precision[self.space.hierarchical], pull[self.space.hierarchical] = self.sites
        inputs = {
            self.programs.largest_shape: np.asarray(LARGEST_SHAPE),
            **self.inputs,
            self.programs.recentre: np.asarray(float(self.sites is not None)),
        }
        for each in self.variables:
            roots = self.programs.sites.get(each.name, ())
            for root, array in zip(roots, (precision, pull), strict=False):
                inputs[root] = array[each.columns].reshape(each.position_shape).astype(root.dtype)
        return inputs


@dataclass(eq=False)
class HeldTarget:
    """A target whose hyperparameters are held, so that what they alone decide is computed once.

    The latent route asks for hundreds of gradients at each value of the hyperparameters. In a
    Gaussian process nearly all the work of each is a Cholesky factor that they share. Here the
    hyperparameters are data to the program, which computes that factor when it is bound to them.
    """

    target: ModelTarget
    columns: NDArray
    recent: dict[bytes, BoundProgram] = field(default_factory=dict)

    @cached_property
    def moving(self) -> tuple[int, ...]:
        """The places of the variables that are not held."""
        variables = enumerate(self.target.variables)
        return tuple(at for at, each in variables if each.columns.start not in self.columns)

    @cached_property
    def cost(self) -> float:
        """The work of one more evaluation at the same hyperparameters."""
        example = self.target.example
        return self._bound(example).footprint(self._arrays(example, 1.0)).cost

    def gradient(self, positions: NDArray, beta: float) -> tuple[NDArray, NDArray, NDArray]:
        """As the target's, but zero in the held columns."""
        held = positions[:, self.columns]
        groups = np.split(positions, 1 + np.flatnonzero((held[1:] != held[:-1]).any(axis=1)))
        self.target.workload.count(len(groups))
        found = [self._bound(rows)(len(rows), self._arrays(rows, beta)) for rows in groups]
        prior, likelihood, *parts = map(np.concatenate, zip(*found, strict=True))
        gradient = np.zeros(positions.shape)
        for at, part in zip(self.moving, parts, strict=True):
            gradient[:, self.target.variables[at].columns] = part.reshape(len(part), -1)
        return prior, likelihood, gradient

    def _arrays(self, positions: NDArray, beta: float) -> list[NDArray]:
        arrays = self.target.split(positions)
        return [*(arrays[at] for at in self.moving), np.full(len(positions), beta)]

    def _bound(self, rows: NDArray) -> BoundProgram:
        target, key = self.target, rows[0, self.columns].tobytes()
        if key not in self.recent:
            if len(self.recent) >= fitting(target.footprint.largest, 8):
                del self.recent[next(iter(self.recent))]
            values = (each[0, ...] for each in target.split(rows[:1].copy()))
            held = dict(zip(target.programs.roots, values, strict=True))
            program = target.programs.gradient("numpy", self.moving)
            self.recent[key] = program.bind(target._all_inputs | held)
        return self.recent[key]
