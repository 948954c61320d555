"""Which parts of a model are computed from which arrays of training rows.

A certificate needs a prior that was chosen without the data, and a loss for each row that reads no
other row. The graph shows which arrays as long as the rows each part reads. Whether a row's term
reads the other rows of such an array is found by replacing those, and seeing whether it changes.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import ancestors, walk
from pytensor.scalar.basic import Second
from pytensor.tensor.basic import Nonzero
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor
from pytensor.tensor.type import TensorType
from pytensor.tensor.variable import TensorConstant
from pytensor.xtensor.type import XTensorType

from pymc_lupi.results.record import Arrays
from pymc_lupi.wrapping.graphs.program import BoundProgram
from pymc_lupi.wrapping.graphs.rebuilding import operation, value_inputs
from pymc_lupi.wrapping.rows.outcome import term_inputs
from pymc_lupi.wrapping.rows.predictor import ModelPredictor, row_sums


@dataclass(frozen=True, eq=False)
class RowArray:
    """An input of a graph that varies along an axis as long as the rows."""

    root: Variable
    name: str | None
    """Of the container or observed variable; None for an array that is baked in."""
    axis: int
    values: np.ndarray
    """With the rows first."""


def likelihood_arrays(
    predictor: ModelPredictor, terms: Iterable[str] | None = None
) -> list[RowArray]:
    """What those terms read, or all the terms."""
    graph = predictor.compiled.target.graph
    return _arrays(predictor, [graph.terms[name] for name in terms or predictor.compiled.terms])


def prior_arrays(predictor: ModelPredictor) -> dict[str, list[RowArray]]:
    """What each free variable's own prior reads, and each prior Potential."""
    target, found = predictor.compiled.target, {}
    for each in target.graph.free:
        # Only the density shows what a user's logp reads, and only the parameters are not folded.
        tensors = [x for x in each.rv.owner.inputs if isinstance(x.type, TensorType | XTensorType)]
        found[each.name] = _arrays(predictor, [each.log_density, *target.graph.on_values(tensors)])
    return found | {name: likelihood_arrays(predictor, [name]) for name in target.programs.tilts}


def output_arrays(predictor: ModelPredictor, outputs: Sequence[Variable]) -> list[RowArray]:
    """What tensors read that are written on the model's variables."""
    return _arrays(predictor, predictor.compiled.target.graph.on_values(outputs))


def arrays_behind(
    predictor: ModelPredictor, names: Sequence[str]
) -> list[tuple[str | None, np.ndarray]]:
    """The containers and baked arrays that these variables come from, through their priors too."""
    model = predictor.compiled.model
    inputs = list(ancestors([model[name] for name in names]))
    named = [(x.name, predictor.data.get(x.name)) for x in model.data_vars if x in inputs]
    baked = [(None, x.data) for x in inputs if isinstance(x, Constant)]
    return [(name, a) for name, a in (*named, *baked) if isinstance(a, np.ndarray) and a.ndim]


def prior_numbers(predictor: ModelPredictor) -> Arrays:
    """The fixed numbers among the parameters of each free variable's prior."""
    compiled, found = predictor.compiled, {}
    for variable in compiled.variables:
        values = map(compiled.target.array, term_inputs(compiled.model, variable.name))
        floats = [a.ravel() for a in values if a is not None and a.dtype.kind == "f"]
        found[variable.name] = np.concatenate([np.empty(0), *floats])
    return found


def reads_other_rows(
    predictor: ModelPredictor,
    terms: Sequence[str],
    values: Arrays,
    groups: Sequence[Sequence[RowArray]],
    *,
    shuffle: bool,
) -> bool:
    """Whether a row's terms change with the other rows of these arrays; see `mixes_rows`."""
    target = predictor.compiled.target
    program = target.programs.pointwise
    names = list(target.programs.terms)
    arrays = [values[variable.name][:1] for variable in predictor.compiled.variables]
    given = dict(zip(program.fixed, target.bound(program).fixed, strict=True))

    def evaluate(orders: Sequence[np.ndarray]) -> np.ndarray:
        moved = {
            each.root: np.take(given[each.root], order, each.axis)
            for group, order in zip(groups, orders, strict=True)
            for each in group
            if each.root in given
        }
        found = BoundProgram(program, list((given | moved).values()))(1, arrays)
        return np.concatenate([row_sums(found[names.index(name)]) for name in terms])

    return mixes_rows(evaluate, predictor.size, len(groups), shuffle=shuffle)


def mixes_rows(
    evaluate: Callable[[Sequence[np.ndarray]], np.ndarray], rows: int, groups: int, *, shuffle: bool
) -> bool:
    """Whether half of the rows' results change when the other half are replaced.

    ``evaluate`` takes an order of the rows for each group of arrays, and returns (..., rows). With
    ``shuffle`` the others only change places, which a column's mean or spread does not notice and a
    fit of one group to another does.
    """
    rng = np.random.default_rng(0)
    identity = np.arange(rows)
    expected = evaluate([identity] * groups)
    half = rng.permutation(rows) < rows // 2
    for kept in (half, ~half) if half.any() else ():
        orders = [identity.copy() for _ in range(groups)]
        others = identity[~kept]
        copies = np.resize(identity[kept], len(others))
        for order in orders:
            order[others] = rng.permutation(others) if shuffle else copies
        try:
            found = evaluate(orders)[..., kept]
        except Exception:  # Each row is valid alone, so only mixing them can fail.
            return True
        if not np.allclose(found, expected[..., kept], rtol=1e-6, atol=1e-7, equal_nan=True):
            return True
    return False


def _arrays(predictor: ModelPredictor, outputs: Sequence[Variable]) -> list[RowArray]:
    names, found = predictor.compiled.data_names, []
    for root in walk(outputs, _inputs_but_masks):
        value = predictor.compiled.target.array(root)
        if value is None or value.dtype.kind not in "biuf" or predictor.size not in value.shape:
            continue
        axis = value.shape.index(predictor.size)
        value = np.moveaxis(value, axis, 0)
        if (value != value[0]).any() and (root in names or not _is_an_order(value)):
            found.append(RowArray(root, names.get(root), axis, value))
    return found


def _inputs_but_masks(variable: Variable) -> Sequence[Variable]:
    op = operation(variable)
    inputs = value_inputs(variable)
    if isinstance(op, AdvancedSubtensor | AdvancedIncSubtensor | Nonzero):
        # A fixed mask, such as that of an imputed variable, only puts values in their places.
        return [x for x in inputs if not (isinstance(x, TensorConstant) and x.dtype == "bool")]
    # zeros_like(x) learns nothing from x.
    return inputs[1:] if isinstance(op, Second) else inputs


def _is_an_order(array: np.ndarray) -> bool:
    return array.dtype.kind in "iu" and np.array_equal(np.sort(array), np.arange(len(array)))
