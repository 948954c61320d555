"""The indices of a model's varying effects, and the effects of a group that it has not seen.

The graph suggests an index: an array of whole numbers, one for each row, that picks entries of
something. Experiment confirms it: moving entry j of a variable must change the rows of group j and
no others. A new group's effects are drawn from their prior, given the other variables. That is
right only if the groups are exchangeable, so renaming them all must leave the likelihood as it was.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import walk
from pytensor.tensor.shape import Reshape
from pytensor.tensor.subtensor import AdvancedSubtensor
from pytensor.xtensor.indexing import Index

from pymc_lupi.results.record import Arrays
from pymc_lupi.smc.draws import take
from pymc_lupi.tables.dataset import Units
from pymc_lupi.wrapping.formulas import ROWS
from pymc_lupi.wrapping.model.compiled import CompiledModel
from pymc_lupi.wrapping.model.distribution import fresh_copy
from pymc_lupi.wrapping.rows.outcome import direct_inputs, term_inputs

NEW_GROUP = -1
_TRIED = 3
"""How many groups are moved, to see whether a variable has one entry for each."""


@dataclass(frozen=True, eq=False)
class GroupIndex:
    """One code for each row, which picks its group's entries of some variables."""

    name: str | None
    """The container; None if the codes are baked in."""
    codes: np.ndarray
    """Counted from 0."""
    count: int
    effects: dict[str, int] = field(default_factory=dict)
    """The free variables with an entry for each group, parents first, and that axis. There are
    none if an entry also moves other groups' rows, as in ``a[home] - a[away]``."""
    covariates: dict[str, int] = field(default_factory=dict)
    """The containers with an entry for each group, and that axis."""
    labels: tuple[Any, ...] | None = None
    obstacle: str | None = "no variable has one entry for each group"
    """Why the model has no population from which a new group could come."""
    _draws: dict[str, Callable] = field(default_factory=dict, repr=False)
    first: int = 0
    """What the container holds for the first group, as 1 in ``a[group - 1]``."""

    def redrawn(self, values: Arrays, data: Arrays, rng: np.random.Generator) -> Arrays:
        """The draws, with each group's effects drawn afresh given the other variables."""
        values = dict(values)
        data = {name: data[name] for name in self.covariates if name in data}
        for name in self.effects:
            values[name] = self._draws[name](values, data, rng)
        return values

    def lies_within(self, units: Units) -> bool:
        """Whether leaving out a unit leaves out whole groups."""
        pairs = np.unique(np.column_stack([self.codes, units.labels]), axis=0)
        return len(pairs) == len(np.unique(self.codes))


def by_row(covariate: str) -> str:
    """The key of a group's covariate, where new rows each bring their own group's."""
    return f"{covariate} of each row's group"


def find_indices(compiled: CompiledModel, target: str, probe: Arrays) -> list[GroupIndex]:
    """The graph suggests each index, and moving one group's entries confirms it."""
    found: list[GroupIndex] = []
    for name, codes, alone in _candidates(compiled, target):
        if name is None and any(np.array_equal(codes, x.codes + x.first) for x in found):
            continue
        for first in sorted({0, min(1, codes.min()), codes.min()}):
            index = _confirmed(compiled, target, name, codes, int(first), probe)
            if index:
                found.append(index)
                break
        else:
            if alone and target in compiled.observed and 2 * len(np.unique(codes)) <= len(codes):
                found.append(GroupIndex(name, codes, int(codes.max()) + 1))
    return found


def selecting(model: pm.Model, inputs: Iterable[Variable]) -> dict[Variable, bool]:
    """What the inputs use as an index, and whether it alone picks from free variables."""
    found: dict[Variable, bool] = {}
    for table, *indices in _lookups(inputs):
        free = not set(model.free_RVs).isdisjoint(direct_inputs(model, [table]))
        for root in direct_inputs(model, indices):
            found[root] = found.get(root, False) or (free and len(indices) == 1)
    return found


def _lookups(inputs: Iterable[Variable]) -> list[list[Variable]]:
    """The table and the indices of each ``table[indices]`` among the inputs."""
    return [x.owner.inputs for x in inputs if isinstance(x.owner_op, AdvancedSubtensor | Index)]


def _candidates(compiled: CompiledModel, target: str) -> Iterator[tuple[Any, np.ndarray, bool]]:
    model, rows = compiled.model, compiled.terms[target][:1]
    for root, alone in selecting(model, term_inputs(model, target)).items():
        codes = compiled.array(root)
        if codes is not None and rows and codes.shape == rows:
            whole = codes.dtype.kind in "iuf" and np.array_equal(codes, np.round(codes))
            if whole and 0 <= codes.min() < codes.max():
                yield compiled.data_names.get(root), codes.astype(np.int64), alone


def _confirmed(
    compiled: CompiledModel, target: str, name: Any, values: np.ndarray, first: int, probe: Arrays
) -> GroupIndex | None:
    term = partial(_term, compiled, target)
    codes = values - first
    foreign = _picked_by_others(compiled.model, target, name)
    axes = {
        variable.name: (axis, length)
        for variable in compiled.variables
        if compiled.model[variable.name] not in foreign
        for axis, length in enumerate(variable.shape)
        if length > codes.max() and _follows(term, codes, probe, variable.name, axis)
    }
    if not axes:
        return None
    count = min(length for _, length in axes.values())
    effects = {n: axis for n, (axis, length) in axes.items() if length == count}
    index = _described(
        compiled, target, GroupIndex(name, codes, count, effects, first=first), probe
    )
    return replace(index, obstacle=_obstacle(compiled, target, index, probe))


def _picked_by_others(model: pm.Model, target: str, name: str | None) -> set[Variable]:
    """What other indices pick from, and this container does not. Their codes may be the same."""
    own = set[Variable]()
    others = set[Variable]()
    for table, *indices in _lookups(term_inputs(model, target)):
        is_own = name is None or model[name] in direct_inputs(model, indices)
        (own if is_own else others).update(direct_inputs(model, [table]))
    return others - own


def _term(compiled: CompiledModel, target: str, values: Arrays, data: Any = None) -> np.ndarray:
    return compiled.pointwise(values, data)[target][0]


def _follows(
    function: Callable[[Arrays], np.ndarray], codes: np.ndarray, probe: Arrays, name: str, axis: int
) -> bool:
    """Whether a variable's entry j moves the function's entries that have code j, and no other."""
    first = take(probe, slice(1))
    moved = False
    expected = function(first)
    present = np.unique(codes)
    for group in present[np.unique(np.linspace(0, len(present) - 1, _TRIED).astype(int))]:
        entry = (slice(None),) * (axis + 1) + (group,)
        changed = first[name].copy()
        others = probe[name][entry]
        changed[entry] = others[(others != others[0]).reshape(len(others), -1).any(axis=1).argmax()]
        same = np.isclose(function(first | {name: changed}), expected, 1e-10, 0, equal_nan=True)
        same = same.reshape(len(codes), -1).all(axis=1)
        if not same[codes != group].all():
            return False
        moved |= not same.all()
    return moved


def _described(
    compiled: CompiledModel, target: str, index: GroupIndex, probe: Arrays
) -> GroupIndex:
    """The index with its covariates, its labels and the effects behind other effects."""
    model, count = compiled.model, index.count
    effects = dict(index.effects)
    draws = {}
    for child in reversed(compiled.variables):
        if child.name not in effects:
            continue
        draws[child.name] = draw = _population(compiled, child.name, count)

        def drawn(values: Arrays, draw: Callable = draw, axis: int = effects[child.name]) -> Any:
            return np.moveaxis(draw(values, None, np.random.default_rng(0))[0], axis, 0)

        parents = term_inputs(model, child.name)
        for parent in (v for v in compiled.variables if model[v.name] in parents):
            for axis in np.flatnonzero(np.array(parent.shape) == count).tolist():
                if _follows(drawn, np.arange(count), probe, parent.name, axis):
                    effects.setdefault(parent.name, axis)
    effects = {v.name: effects[v.name] for v in compiled.variables if v.name in effects}
    read = {*term_inputs(model, target), *(x for each in effects for x in term_inputs(model, each))}
    read -= _picked_by_others(model, target, index.name)
    covariates = {
        each: array.shape.index(count)
        for each, array in compiled.data.items()
        if model[each] in read and count in array.shape and len(array) != len(index.codes)
    }
    dims = model.named_vars_to_dims
    labels = (model.coords.get(dims[x][axis]) for x, axis in effects.items() if dims.get(x))
    # A formula has turned its labels into codes before the model is handed any row.
    known = None if ROWS in model.coords else next(filter(None, labels), None)
    return replace(index, effects=effects, covariates=covariates, labels=known, _draws=draws)


def _population(compiled: CompiledModel, name: str, count: int) -> Callable:
    variable = compiled.model[name]
    # Effects that sum to zero are a sample less its mean, which a new group did not help to set.
    widening = np.sqrt((count + 1) / (count - 1)) if _sums_to_zero(variable) else 1
    function = compiled.function([fresh_copy(variable)])
    return lambda *arguments: widening * function(*arguments)[0]


def _sums_to_zero(variable: Variable) -> bool:
    op = variable.owner_op
    return isinstance(op, pm.ZeroSumNormal.rv_type) and op.ndim_supp == 1


def _obstacle(compiled: CompiledModel, target: str, index: GroupIndex, probe: Arrays) -> str | None:
    model = compiled.model
    penalties = direct_inputs(model, [each for each in model.potentials if each.name != target])
    for name, axis in index.effects.items():
        variable = model[name]
        joint = axis >= variable.ndim - (getattr(variable.owner_op, "ndim_supp", 0) or 0)
        if variable in penalties or (
            not _sums_to_zero(variable) and (joint or name in compiled.unnormalised)
        ):
            return f"the prior of {name!r} ties the groups to one another"
        if _has_baked_groups(model, variable, index.count):
            return (
                f"the prior of {name!r} reads an array with an entry for each group. Put that in "
                "a pm.Data"
            )
    if index.name is None:
        return None
    first = take(probe, slice(1))
    data = compiled.data
    moved = {name: np.roll(first[name], 1, axis + 1) for name, axis in index.effects.items()}
    renamed = {name: np.roll(data[name], 1, axis) for name, axis in index.covariates.items()}
    renamed[index.name] = (index.codes + 1) % index.count + index.first
    found = _term(compiled, target, first | moved, renamed)
    if np.allclose(found, _term(compiled, target, first), 1e-8, 1e-9, equal_nan=True):
        return None
    return (
        "a group's prediction depends on its place among the others. If an array has an entry for "
        "each group, put it in a pm.Data"
    )


def _has_baked_groups(model: pm.Model, variable: Variable, count: int) -> bool:
    def behind(each: Variable) -> Sequence[Variable]:
        return () if each is not variable and each in model.basic_RVs else _but_sizes(each)

    arrays = [np.asarray(x.data) for x in walk([variable], behind) if isinstance(x, Constant)]
    return any(
        np.ptp(array * 1.0, axis=array.shape.index(count)).any()
        for array in arrays
        if count in array.shape
    )


def _but_sizes(variable: Variable) -> Sequence[Variable]:
    """Its inputs but for the sizes of its axes, which may be as many as the groups by chance."""
    op, *inputs = variable.owner_op_and_inputs
    if isinstance(op, Reshape):
        return inputs[:1]
    size = op.size_param(variable.owner) if hasattr(op, "size_param") else None
    return [each for each in inputs if each is not size]


def with_new_groups(
    indices: Sequence[GroupIndex],
    evaluate: Callable[[Arrays, Arrays, np.random.Generator], Arrays],
    values: Arrays,
    data: Arrays,
    rng: np.random.Generator,
) -> Arrays:
    """Evaluate the rows of each kind of new group in the first group's place, as (draws, rows).

    Every kind gets the same random numbers, so that no row depends on the others.
    """
    new = {index: data[str(index.name)] == NEW_GROUP for index in indices}
    keys = [np.column_stack([*new.values()])]
    for index, mask in new.items():
        brought = (data[by_row(name)].reshape(len(mask), -1) for name in index.covariates)
        keys += [np.where(mask[:, None], array, 0) for array in brought]
    _, firsts, kinds = np.unique(np.hstack(keys), axis=0, return_index=True, return_inverse=True)
    placed = data | {
        str(index.name): data[str(index.name)].clip(min=index.first) for index in indices
    }
    start = rng.bit_generator.state
    found = dict[str, np.ndarray]()
    for kind, row in enumerate(firsts):
        rng.bit_generator.state = start
        apart = np.random.default_rng(rng.integers(2**62))
        rng.bit_generator.state = start
        own = dict(placed)
        drawn = values
        for index in (index for index in indices if new[index][row]):
            for name, axis in index.covariates.items():
                own[name] = np.stack([data[by_row(name)][row]] * index.count, axis)
            drawn = index.redrawn(drawn, own, apart)
        for name, array in evaluate(drawn, own, rng).items():
            if name not in found:
                found[name] = np.empty_like(array)
            found[name][:, kinds == kind] = array[:, kinds == kind]
    # The next draws need other effects. Any further step would shift the known groups' numbers.
    if rng.bit_generator.state == start:
        rng.random()
    return found
