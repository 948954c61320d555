"""The map T from the oracle's draws to the baseline's: built from ``deploy=``, and checked.

T is a function of an ``xarray.Dataset`` of draws. Without one, the variables are copied by name.
The paper assumes that the baseline's prior is the oracle's prior pushed through T, which
:func:`prior_mismatch` tests on draws from both.

When the names do not match, the error suggests a map that pairs the variables by their *roles*. A
variable's role is its shape, its support, and the steps by which it reaches the likelihood: the
data that it is multiplied by, the functions that it goes through, and the parameter that it ends
in. So a slope is not taken for a noise scale, a variance for a standard deviation, or the PI's
slope for a feature's.
"""

import math
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from scipy import stats

from pymc_lupi.comparison.deployment.contraction import variable_shapes
from pymc_lupi.errors import LupiError, explained
from pymc_lupi.execution.memory import fitting
from pymc_lupi.results.record import Arrays
from pymc_lupi.smc.draws import affordable, count_draws, counted, take
from pymc_lupi.wrapping import internals
from pymc_lupi.wrapping.model.compiled import CompiledModel
from pymc_lupi.wrapping.model.distribution import named_inputs
from pymc_lupi.wrapping.rows.outcome import term_inputs
from pymc_lupi.wrapping.rows.predictor import ModelPredictor

_PROBES = 16
_FALSE_ALARM = 1e-5
"""The chance that two equal priors are reported as different."""
_NEUTRAL = {"Add", "Cast", "DimShuffle", "Identity", "SpecifyShape", "ViewOp"}
"""Steps that leave a role as it is. The oracle adds terms that the other lacks."""


class NoMapError(LupiError):
    """The free variables do not say what T is, or T would not remove the PI."""


class UnmatchedError(NoMapError):
    """The models' free variables differ, and no ``deploy`` says how."""


@dataclass(frozen=True)
class CopyMap:
    """T as a function that copies named variables, which is what a dict or no ``deploy`` means."""

    sources: dict[str, str]

    def __call__(self, draws: xr.Dataset) -> dict[str, xr.DataArray]:
        return {name: draws[source] for name, source in self.sources.items()}


@dataclass(frozen=True)
class DrawMap:
    """Applies T to arrays of draws, and checks what it returns."""

    function: Callable[[xr.Dataset], Mapping]
    always: ModelPredictor
    never: CompiledModel
    deterministics: tuple[str, ...] = ()
    """The oracle's Deterministics that T is shown."""
    functions: dict[tuple[str, ...], Callable] = field(default_factory=dict, repr=False)

    def __call__(self, values: Arrays) -> Arrays:
        """The baseline's variables at each draw."""
        draws = self._dataset(values)
        mapped = self.function(draws)
        shapes = variable_shapes(self.never)
        if not isinstance(mapped, Mapping):
            raise LupiError(
                f"deploy must return an xr.Dataset with {list(shapes)}, not "
                f"{type(mapped).__name__}."
            )
        if not set(shapes) <= set(mapped) <= {*shapes, *draws}:
            raise LupiError(
                f"deploy returned the variables {list(mapped)}, but the baseline's free "
                f"variables are {list(shapes)}. Return those."
            )
        count = count_draws(values)
        aligned = {name: self._aligned(name, shapes[name], mapped[name], count) for name in shapes}
        return counted(aligned, count)

    def mixes_draws(self) -> bool:
        """Whether T of a draw depends on the other draws. T may add noise of its own."""
        if isinstance(self.function, CopyMap):
            return False
        probe = self.always.probe(_PROBES)
        middle = _PROBES // 2

        def image(index: np.ndarray) -> np.ndarray:
            mapped = self(take(probe, index)).values()
            return np.hstack([array.reshape(_PROBES, -1) for array in mapped], dtype=float)

        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            for draw in range(4):
                company = image(np.roll(np.arange(_PROBES), middle - draw))
                try:
                    alone = np.array([image(np.full(_PROBES, draw)) for _ in range(2)])
                except Exception:  # Each draw was mapped above, so only mixing them can fail.
                    return True
                noise = 8 * alone.std(axis=(0, 1)) if (alone[0] != alone[1]).any() else 0
                slack = np.nan_to_num(noise + 1e-3 * company.std(axis=0))
                if not np.allclose(company[middle], alone[0, middle], 1e-6, slack, equal_nan=True):
                    return True
        return False

    def _dataset(self, values: Arrays) -> xr.Dataset:
        compiled = self.always.compiled
        names = self.deterministics
        if names:
            if names not in self.functions:
                self.functions[names] = compiled.function([compiled.model[n] for n in names])
            found = self.functions[names](values, self.always.changes)
            values = values | dict(zip(names, found, strict=True))
        arrays = {name: _labelled(compiled.model, name, values[name]) for name in values}
        return xr.Dataset(arrays, coords={"chain": [0], "draw": np.arange(count_draws(values))})

    def _aligned(
        self, name: str, shape: tuple[int, ...], array: xr.DataArray, count: int
    ) -> np.ndarray:
        """One variable as (draws, *shape), with labelled axes in the baseline's order."""
        if not isinstance(array, xr.DataArray) or not {"chain", "draw"} <= set(array.dims):
            raise LupiError(f"deploy must keep the dims chain and draw, but {name!r} lacks them.")
        array = array.transpose("chain", "draw", ...)
        if array.shape[:2] != (1, count):
            raise LupiError(f"deploy must map each draw to one draw, but did not for {name!r}.")
        wanted = _labelled(self.never.model, name, np.empty((0, *shape)))
        if set(array.dims) == set(wanted.dims):
            array = array.transpose(*wanted.dims)
        for dim, own in zip(array.dims[2:], wanted.dims[2:], strict=False):
            if dim not in array.indexes or own not in wanted.indexes:
                continue
            offered = array.indexes[dim]
            labels = wanted.indexes[own]
            if offered.is_unique and labels.isin(offered).all():
                array = array.isel({dim: offered.get_indexer(labels)})
            elif dim == own and isinstance(self.function, CopyMap) and not offered.equals(labels):
                raise LupiError(
                    f"The oracle's {name!r} lacks the labels "
                    f"{list(labels.difference(offered))} of {dim!r}."
                )
        if array.shape[2:] != shape:
            raise LupiError(
                f"deploy gives {name!r} the shape {array.shape[2:]}, but in the baseline it "
                f"has the shape {shape}."
            )
        return array.to_numpy()[0]


def _labelled(model: pm.Model, name: str, draws: np.ndarray) -> xr.DataArray:
    """A variable's draws as one chain, with the model's dims and coords."""
    named = model.named_vars_to_dims.get(name) or (None,) * (draws.ndim - 1)
    dims = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(named)]
    coords = {
        dim: pd.Index(list(model.coords[dim]), tupleize_cols=False)
        for dim in dims
        if model.coords.get(dim) is not None
    }
    return xr.DataArray(draws[None], coords, ("chain", "draw", *dims))


def same_arrays(first: Arrays, second: Arrays, names: Iterable[str]) -> bool:
    """Whether the two have exactly the same values under those names."""
    return all(np.array_equal(first[name], second[name], equal_nan=True) for name in names)


def build_map(deploy: object, never: CompiledModel, always: ModelPredictor) -> DrawMap:
    """T from ``deploy``, tried on a few draws so that a bad one fails before any sampling."""
    probe = always.probe()
    computed = tuple(variable.name for variable in always.compiled.model.deterministics)
    if callable(deploy):
        return _from_function(DrawMap(deploy, always, never, computed), probe)
    if deploy is not None and not isinstance(deploy, Mapping):
        raise LupiError(
            "deploy must be 'project', a dict {never_name: always_name}, a function from "
            f"xr.Dataset to xr.Dataset, or lupi.marginalize(kernel), not {type(deploy).__name__}."
        )
    ours = list(variable_shapes(never))
    sources = {name: name for name in ours if name in probe} | dict(deploy or {})
    try:
        if set(sources) != set(ours) or not set(sources.values()) <= {*probe, *computed}:
            raise LupiError(
                f"The baseline's free variables are {ours}, and the oracle's are {list(probe)}."
            )
        shown = tuple(name for name in computed if name in sources.values())
        draw_map = DrawMap(CopyMap(sources), always, never, shown)
        draw_map(probe)
    except LupiError as error:
        advice = _advice(never, always.compiled)
        if deploy is None:
            reason = str(error).replace("deploy gives", "The oracle gives")
            raise UnmatchedError(
                f"No deployment map could be inferred. {reason} {advice}"
            ) from None
        raise LupiError(
            f"deploy={dict(deploy)} does not fit the models. {error} {advice}"
        ) from None
    return draw_map


def _from_function(draw_map: DrawMap, probe: Arrays) -> DrawMap:
    """Deterministics can be large or read the rows, so T is shown only those that it needs."""
    with suppress(Exception):
        bare = replace(draw_map, deterministics=())
        bare(probe)
        return bare
    computed = draw_map.deterministics
    advice = (
        f". It is given an xarray.Dataset of draws of {[*probe, *computed]}, and must return one "
        "of the baseline's variables."
    )
    with explained("deploy failed", advice):
        expected = draw_map(probe)
    for name in computed:
        others = tuple(other for other in draw_map.deterministics if other != name)
        attempt = replace(draw_map, deterministics=others)
        with suppress(Exception):
            if same_arrays(attempt(probe), expected, expected):
                draw_map = attempt
    return draw_map


def _advice(never: CompiledModel, always: CompiledModel) -> str:
    """The ``deploy=`` that the two graphs support, or else how to write one."""
    sources = _matching_variables(never, always)
    renames = {name: source for name, source in sources.items() if name != source}
    if renames:
        return f"By the part that each variable plays in the two models, pass deploy={renames}."
    return (
        "The models do not show where the baseline's variables come from. Say so with a dict from "
        "its names to the oracle's, or with a function from an xr.Dataset of the oracle's "
        "draws to one of the baseline's. To keep some entries of a vector, give it the same dims "
        "in both models, with coords that name its entries."
    )


def _matching_variables(never: CompiledModel, always: CompiledModel) -> dict[str, str]:
    """For each of the baseline's variables, the one with its role. Empty unless all have one."""
    theirs = _roles(always)
    sources = {}
    for name, role in _roles(never).items():
        alike = [other for other in theirs if theirs[other] == role]
        if name not in alike and len(alike) != 1:
            return {}
        sources[name] = name if name in alike else alike[0]
    return sources if len(set(sources.values())) == len(sources) else {}


def _roles(compiled: CompiledModel) -> dict[str, tuple]:
    model = compiled.model
    nodes = list(toposort([*model.observed_RVs, *model.potentials]))
    roles = {}
    for name, shape in variable_shapes(compiled).items():
        variable = model[name]
        reached = {variable}
        steps = set()
        for node in nodes:
            if not reached.isdisjoint(node.inputs):
                steps |= _steps(model, node, reached)
                reached.update(node.outputs)
        transform = internals.settings(model.rvs_to_transforms[variable])
        roles[name] = shape, variable.dtype, transform, steps
    return roles


def _steps(model: pm.Model, node: Apply, reached: set[Variable]) -> set[Hashable]:
    """What the node does to those of its inputs that a variable has reached."""
    places = tuple(place for place, each in enumerate(node.inputs) if each in reached)
    if isinstance(node.op, internals.MeasurableOp):
        law = node.outputs[-1]
        observed = law.name if law in model.observed_RVs else None
        names = tuple(name for name, each in named_inputs(law).items() if each in reached)
        return {(observed, names or (type(node.op).__name__, places))}
    kind = _operation(node)
    if kind in _NEUTRAL:
        return set()
    data = frozenset(_data(model, each) for each in node.inputs if each not in reached)
    return {(kind, () if kind == "Mul" else places, data)}


def _data(model: pm.Model, operand: Variable) -> Hashable:
    """The numbers that an operand is computed from, and how."""
    found = set()
    for each in ancestors([operand], blockers=model.basic_RVs):
        if each in model.data_vars or isinstance(each, Constant):
            value = each.data if isinstance(each, Constant) else each.get_value()
            found.add(
                value.astype(float).tobytes() if isinstance(value, np.ndarray) else repr(value)
            )
        elif each.owner and each not in model.basic_RVs:
            found.add(_operation(each.owner))
    return frozenset(found - _NEUTRAL)


def _operation(node: Apply) -> str:
    return type(getattr(node.op, "scalar_op", node.op)).__name__


@np.errstate(all="ignore")
def prior_mismatch(draw_map: DrawMap, rng: np.random.Generator) -> tuple[str, ...]:
    """The baseline's variables whose prior is not the oracle's prior pushed through T."""
    never = draw_map.never
    always = draw_map.always.compiled
    if not (never.dim and always.dim):
        return ()
    least = int(np.clip(fitting(always.dim + never.dim, 4), 200, 2_000))
    count = affordable(400_000, never.dim, least, 20_000)
    # Direct draws even of a tilted prior: those by MCMC are slow, and too alike for the test.
    source = always.to_values(always.target.draw(count, rng))
    pushed = draw_map(source)
    own = never.to_values(never.target.draw(count, rng))
    unequal = _unequal_densities(never, always, take(source, slice(64)), take(pushed, slice(64)))
    entries = sum(array[0].size for array in own.values())
    limit = stats.kstwobign.isf(_FALSE_ALARM / entries) * math.sqrt(2 / count)
    return tuple(n for n in own if n in unequal or _distance(own[n], pushed[n]) > limit)


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    """The largest Kolmogorov-Smirnov distance of any entry."""
    ours, theirs = (np.sort(a.reshape(len(a), -1).T, axis=1) for a in (first, second))
    gaps = [
        np.abs(a.searchsorted(a, side) - b.searchsorted(a, side)).max()
        for a, b in zip(ours, theirs, strict=True)
        for side in ("left", "right")
    ]
    return max(gaps, default=0) / len(first)


def _unequal_densities(
    never: CompiledModel, always: CompiledModel, source: Arrays, pushed: Arrays
) -> set[str]:
    """A far sharper test, for variables that are copied whole along with all their parents."""
    origin = {n: m for n in pushed for m in source if np.array_equal(pushed[n], source[m])}
    ours = never.to_positions(pushed)
    theirs = always.to_positions(source)
    our_terms = never.log_prior_terms(ours)
    their_terms = always.log_prior_terms(theirs)
    unequal = set()
    for name, other in origin.items():
        parents = set(map(origin.get, parents_of(never, name)))
        here = ours[:, never.columns(name)]
        there = theirs[:, always.columns(other)]
        comparable = here.shape == there.shape and np.allclose(here, there, equal_nan=True)
        if comparable and parents == parents_of(always, other):
            gaps = our_terms[name] - their_terms[other]
            if np.any(np.abs(gaps[np.isfinite(gaps)]) > 1e-6):
                unequal.add(name)
    return unequal


def parents_of(compiled: CompiledModel, name: str) -> set[str]:
    """The free variables that a variable's prior, or a likelihood term, reads."""
    inputs = set(term_inputs(compiled.model, name))
    return {variable.name for variable in compiled.model.free_RVs if variable in inputs}
