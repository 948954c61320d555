"""Deployment maps from the oracle's draws to the baseline's: inferred, or the user's own.

A variable's role is its shape, its support, and the steps by which it reaches the likelihood: the
data that it is multiplied by, the functions that it goes through, and the parameter that it ends
in. So a slope is not taken for a noise scale, a variance for a standard deviation, or the PI's
slope for a feature's.
"""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors, toposort

from pymc_lupi.errors import LupiError
from pymc_lupi.results.record import Arrays
from pymc_lupi.smc.draws import count_draws, counted, take
from pymc_lupi.wrapping import internals
from pymc_lupi.wrapping.model.compiled import CompiledModel
from pymc_lupi.wrapping.model.distribution import named_inputs
from pymc_lupi.wrapping.rows.predictor import ModelPredictor

_NEUTRAL = {"Add", "Cast", "DimShuffle", "Identity", "SpecifyShape", "ViewOp"}
"""Steps that leave a role as it is. The always-PI model adds terms that the other lacks."""


def matching_variables(never: CompiledModel, always: CompiledModel) -> dict[str, str]:
    """For each never-PI variable, the one with its role. Empty unless that settles them all."""
    theirs, sources = _roles(always), {}
    for name, role in _roles(never).items():
        alike = [other for other in theirs if theirs[other] == role]
        if name not in alike and len(alike) != 1:
            return {}
        sources[name] = name if name in alike else alike[0]
    return sources if len(set(sources.values())) == len(sources) else {}


def _roles(compiled: CompiledModel) -> dict[str, Hashable]:
    model = compiled.model
    nodes = list(toposort([*model.observed_RVs, *model.potentials]))
    roles: dict[str, Hashable] = {}
    for variable in compiled.variables:
        rv = model[variable.name]
        reached, steps = {rv}, set()
        for node in nodes:
            if not reached.isdisjoint(node.inputs):
                steps |= _steps(model, node, reached)
                reached.update(node.outputs)
        support = rv.dtype, internals.settings(model.rvs_to_transforms[rv])
        roles[variable.name] = variable.shape, support, frozenset(steps)
    return roles


def _steps(model: pm.Model, node: Apply, reached: set[Variable]) -> set[Hashable]:
    """What the node does to those of its inputs that a variable has reached."""
    places = tuple(place for place, each in enumerate(node.inputs) if each in reached)
    if isinstance(node.op, internals.MeasurableOp):
        law = node.outputs[-1]
        observed = law.name if law in model.observed_RVs else None
        names = tuple(name for name, each in named_inputs(law).items() if each in reached)
        return {(observed, names or (type(node.op).__name__, places))}
    kind = type(getattr(node.op, "scalar_op", node.op)).__name__
    if kind in _NEUTRAL:
        return set()
    data = frozenset(_data(model, each) for each in node.inputs if each not in reached)
    return {(kind, () if kind == "Mul" else places, data)}


def _data(model: pm.Model, operand: Variable) -> Hashable:
    """The numbers that an operand is computed from, and how."""
    found: set[Hashable] = set()
    for each in ancestors([operand], blockers=model.basic_RVs):
        if each in model.data_vars or isinstance(each, Constant):
            value = each.data if isinstance(each, Constant) else each.get_value()
            found.add(
                value.astype(float).tobytes() if isinstance(value, np.ndarray) else repr(value)
            )
        elif each.owner and each not in model.basic_RVs:
            found.add(type(getattr(each.owner.op, "scalar_op", each.owner.op)).__name__)
    return frozenset(found - _NEUTRAL)


type Function = Callable[[xr.Dataset], Mapping]

_PROBES = 16


class NoMapError(LupiError):
    """The free variables do not say what T is, or T would not remove the PI."""


@dataclass(frozen=True)
class CopyMap:
    """T as a function that copies named variables, which is what a dict or no ``deploy`` means."""

    sources: dict[str, str]

    def __call__(self, draws: xr.Dataset) -> dict[str, xr.DataArray]:
        return {name: draws[source] for name, source in self.sources.items()}


@dataclass(frozen=True)
class DrawMap:
    """Applies T to arrays of draws, and checks what it returns."""

    function: Function
    always: ModelPredictor
    never: CompiledModel
    deterministics: tuple[str, ...] = ()
    """The always-PI Deterministics that T is shown."""
    functions: dict[tuple[str, ...], Callable] = field(default_factory=dict, repr=False)

    def __call__(self, values: Arrays) -> Arrays:
        """The never-PI variables at each draw."""
        draws = self._dataset(values)
        mapped = self.function(draws)
        expected = [variable.name for variable in self.never.variables]
        if not isinstance(mapped, xr.Dataset | Mapping):
            raise LupiError(
                f"deploy must return an xr.Dataset with {expected}, not {type(mapped).__name__}."
            )
        unknown = set(mapped) - set(expected) - set(draws)
        if unknown or set(expected) - set(mapped):
            raise LupiError(
                f"deploy returned the variables {list(mapped)}, but the never-PI model's free "
                f"variables are {expected}. Return those."
            )
        count = count_draws(values)
        aligned = {
            variable.name: self._aligned(
                variable.name, variable.shape, mapped[variable.name], count
            )
            for variable in self.never.variables
        }
        return counted(aligned, count)

    def mixes_draws(self) -> bool:
        """Whether T of a draw depends on the other draws. T may add noise of its own."""
        if isinstance(self.function, CopyMap):
            return False
        probe, middle = self.always.probe(_PROBES), _PROBES // 2

        def image(index: np.ndarray) -> np.ndarray:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                mapped = self(take(probe, index))
            return np.hstack([array.reshape(_PROBES, -1) for array in mapped.values()]).astype(
                float
            )

        for draw in range(4):
            company = image(np.roll(np.arange(_PROBES), middle - draw))
            try:
                alone = np.array([image(np.full(_PROBES, draw)) for _ in range(2)])
            except Exception:  # Each draw was mapped above, so only mixing them can fail.
                return True
            with np.errstate(all="ignore"):
                noise = 8 * alone.std(axis=(0, 1)) if (alone[0] != alone[1]).any() else 0
                slack = np.nan_to_num(noise + 1e-3 * company.std(axis=0))
            if not np.isclose(company[middle], alone[0, middle], 1e-6, slack, True).all():
                return True
        return False

    def _dataset(self, values: Arrays) -> xr.Dataset:
        model, names = self.always.compiled.model, self.deterministics
        if names:
            if names not in self.functions:
                self.functions[names] = self.always.compiled.function([model[n] for n in names])
            found = self.functions[names](values, self.always.changes)
            values = values | dict(zip(names, found, strict=True))
        arrays = {name: labelled(model, name, array[None]) for name, array in values.items()}
        return xr.Dataset(arrays, coords={"chain": [0], "draw": np.arange(count_draws(values))})

    def _aligned(
        self, name: str, shape: tuple[int, ...], array: xr.DataArray, count: int
    ) -> np.ndarray:
        """One variable as (draws, *shape), with labelled axes in the never-PI model's order."""
        if not isinstance(array, xr.DataArray) or not {"chain", "draw"} <= set(array.dims):
            raise LupiError(f"deploy must keep the dims chain and draw, but {name!r} lacks them.")
        if (array.sizes["chain"], array.sizes["draw"]) != (1, count):
            raise LupiError(f"deploy must map each draw to one draw, but did not for {name!r}.")
        wanted = labelled(self.never.model, name, np.empty((1, 0, *shape)))
        array = array.transpose("chain", "draw", ...)
        if set(array.dims) == set(wanted.dims):
            array = array.transpose(*wanted.dims)
        for dim, own in zip(array.dims[2:], wanted.dims[2:], strict=False):
            if dim in array.indexes and own in wanted.indexes:
                array = self._by_label(name, array, dim, wanted.indexes[own], same=dim == own)
        if array.shape != (1, count, *shape):
            raise LupiError(
                f"deploy gives {name!r} the shape {array.shape[2:]}, but in the never-PI model it "
                f"has the shape {shape}."
            )
        return array.to_numpy()[0]

    def _by_label(
        self, name: str, array: xr.DataArray, dim: object, labels: pd.Index, *, same: bool
    ) -> xr.DataArray:
        offered = array.indexes[dim]
        if offered.is_unique and labels.isin(offered).all():
            return array.isel({dim: offered.get_indexer(labels)})
        if same and isinstance(self.function, CopyMap) and not offered.equals(labels):
            raise LupiError(
                f"The always-PI model's {name!r} lacks the labels "
                f"{list(labels.difference(offered))} of {dim!r}."
            )
        return array


def labelled(model: pm.Model, name: str, array: np.ndarray) -> xr.DataArray:
    """Draws shaped (chain, draw, ...), with the model's dims and coords."""
    named = model.named_vars_to_dims.get(name) or (None,) * (array.ndim - 2)
    dims = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(named)]
    known = model.coords
    coords = {dim: _labels(known[dim]) for dim in dims if known.get(dim) is not None}
    return xr.DataArray(array, dims=("chain", "draw", *dims), coords=coords)


def _labels(values: Sequence) -> pd.Index:
    return pd.Index(list(values), tupleize_cols=False)


def build_map(deploy: object, never: CompiledModel, always: ModelPredictor) -> DrawMap:
    """T from ``deploy``, tried on a few draws so that a bad one fails before any sampling."""
    probe = always.probe()
    if callable(deploy):
        return _from_function(DrawMap(deploy, always, never), probe)
    if deploy is not None and not isinstance(deploy, Mapping):
        raise LupiError(
            "deploy must be a dict {never_name: always_name}, a function from xr.Dataset to "
            f"xr.Dataset, or lupi.marginalize(kernel), not {type(deploy).__name__}."
        )
    ours = [variable.name for variable in never.variables]
    computed = [variable.name for variable in always.compiled.model.deterministics]
    sources = {name: name for name in ours if name in probe} | dict(deploy or {})
    try:
        if set(sources) != set(ours) or not set(sources.values()) <= {*probe, *computed}:
            raise LupiError(
                f"The never-PI model's free variables are {ours}, and the always-PI model's are "
                f"{list(probe)}."
            )
        shown = tuple(name for name in computed if name in sources.values())
        draw_map = DrawMap(CopyMap(sources), always, never, shown)
        draw_map(probe)
    except LupiError as error:
        advice = _advice(never, always.compiled)
        if deploy is None:
            reason = str(error).replace("deploy gives", "The always-PI model gives")
            raise NoMapError(f"No deployment map could be inferred. {reason} {advice}") from None
        raise LupiError(
            f"deploy={dict(deploy)} does not fit the models. {error} {advice}"
        ) from None
    return draw_map


def _from_function(draw_map: DrawMap, probe: Arrays) -> DrawMap:
    """Deterministics can be large or read the rows, so T is shown only those that it needs."""
    computed = tuple(variable.name for variable in draw_map.always.compiled.model.deterministics)
    failure: Exception | None = None
    for attempt in (draw_map, replace(draw_map, deterministics=computed)):
        try:
            attempt(probe)
        except Exception as error:
            failure = error
        else:
            return _with_fewest_deterministics(attempt, probe)
    if isinstance(failure, LupiError):
        raise failure
    raise LupiError(
        f"deploy failed ({type(failure).__name__}: {failure}). It is given an xarray.Dataset of "
        f"draws of {[*probe, *computed]}, and must return one of the never-PI variables."
    ) from failure


def _with_fewest_deterministics(draw_map: DrawMap, probe: Arrays) -> DrawMap:
    for name in draw_map.deterministics:
        others = tuple(other for other in draw_map.deterministics if other != name)
        attempt = replace(draw_map, deterministics=others)
        with suppress(Exception):
            expected, found = draw_map(probe), attempt(probe)
            if all(np.array_equal(found[n], expected[n], equal_nan=True) for n in expected):
                draw_map = attempt
    return draw_map


def _advice(never: CompiledModel, always: CompiledModel) -> str:
    """The ``deploy=`` that the two graphs support, or else how to write one."""
    sources = matching_variables(never, always)
    if renames := {name: source for name, source in sources.items() if name != source}:
        return f"By the part that each variable plays in the two models, pass deploy={renames}."
    return (
        "The models do not show where each never-PI variable comes from. Say so with a dict from "
        "never-PI names to always-PI names, or with a function from an xr.Dataset of always-PI "
        "draws to one of never-PI draws. To keep some entries of a vector, give it the same dims "
        "in both models, with coords that name its entries."
    )
