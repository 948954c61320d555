"""Which parts of a model are computed from which arrays of training rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import ancestors, walk
from pytensor.scalar.basic import Second
from pytensor.tensor.basic import Nonzero
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor
from pytensor.tensor.type import TensorType
from pytensor.xtensor.type import XTensorType

from pymc_lupi.results.record import Arrays
from pymc_lupi.wrapping.graphs.program import BoundProgram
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
    graph = predictor.compiled.target.programs.graph
    return _arrays(predictor, [graph.terms[name] for name in terms or predictor.compiled.terms])


def prior_arrays(predictor: ModelPredictor) -> dict[str, list[RowArray]]:
    """What each free variable's own prior reads, and each prior Potential."""
    programs = predictor.compiled.target.programs
    graph = programs.graph
    # Only the density shows what a user's logp reads, and only the parameters are not yet folded.
    priors = {
        each.rv.name: [each.log_density, *graph.on_values(_tensors(each.rv.owner.inputs))]
        for each in graph.free
    }
    priors |= {name: [graph.terms[name]] for name in programs.tilts}
    return {name: _arrays(predictor, outputs) for name, outputs in priors.items()}


def output_arrays(predictor: ModelPredictor, outputs: Sequence[Variable]) -> list[RowArray]:
    """What tensors read that are written on the model's variables."""
    return _arrays(predictor, predictor.compiled.target.programs.graph.on_values(outputs))


def arrays_behind(
    predictor: ModelPredictor, names: Sequence[str]
) -> list[tuple[str | None, np.ndarray]]:
    """The containers and baked arrays that these variables come from, through their priors too."""
    model = predictor.compiled.model
    inputs = list(ancestors([model[name] for name in names]))
    named = [
        (each.name, predictor.data.get(each.name)) for each in model.data_vars if each in inputs
    ]
    baked = [(None, each.data) for each in inputs if isinstance(each, Constant)]
    return [(name, a) for name, a in (*named, *baked) if isinstance(a, np.ndarray) and a.ndim]


def prior_numbers(predictor: ModelPredictor) -> Arrays:
    """The fixed numbers among the parameters of each free variable's prior."""
    compiled, found = predictor.compiled, {}
    for variable in compiled.variables:
        values = (_value(predictor, each) for each in term_inputs(compiled.model, variable.name))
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
    program, names = target.programs.pointwise, list(target.programs.terms)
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
    rng, identity = np.random.default_rng(0), np.arange(rows)
    expected, half = evaluate([identity] * groups), rng.permutation(rows) < rows // 2
    for kept in (half, ~half) if half.any() else ():
        orders = [identity.copy() for _ in range(groups)]
        for order in orders:
            others = identity[~kept]
            order[~kept] = (
                rng.permutation(others) if shuffle else np.resize(identity[kept], len(others))
            )
        try:
            found = evaluate(orders)[..., kept]
        except Exception:  # Each row is valid alone, so only mixing them can fail.
            return True
        if not np.allclose(found, expected[..., kept], rtol=1e-6, atol=1e-7, equal_nan=True):
            return True
    return False


def _arrays(predictor: ModelPredictor, outputs: Sequence[Variable]) -> list[RowArray]:
    compiled = predictor.compiled
    names = {root: name for name, root in compiled.target.programs.graph.observed.items()}
    names |= {root: root.name for root in compiled.model.data_vars}
    rows, found = predictor.size, []
    for root in walk(outputs, _value_inputs):
        value = _value(predictor, root)
        if value is None or rows not in value.shape:
            continue
        axis, name = value.shape.index(rows), names.get(root)
        value = np.moveaxis(value, axis, 0)
        if (value != value[0]).any() and (name or not _is_an_order(value)):
            found.append(RowArray(root, name, axis, value))
    return found


def _tensors(inputs: Sequence[Variable]) -> list[Variable]:
    return [each for each in inputs if isinstance(each.type, TensorType | XTensorType)]


def _value(predictor: ModelPredictor, root: Variable) -> np.ndarray | None:
    value = root.data if isinstance(root, Constant) else predictor.compiled.target.inputs.get(root)
    return value if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" else None


def _value_inputs(variable: Variable) -> Sequence[Variable]:
    """The inputs whose values matter: ``x.shape`` and ``zeros_like(x)`` learn nothing from x."""
    node = variable.owner
    if node is None or isinstance(node.op, Shape | Shape_i):
        return ()
    if isinstance(node.op, AdvancedSubtensor | AdvancedIncSubtensor | Nonzero):
        # A fixed mask, such as that of an imputed variable, only puts values in their places.
        return [x for x in node.inputs if not (isinstance(x, Constant) and _is_mask(x.data))]
    return node.inputs[isinstance(getattr(node.op, "scalar_op", None), Second) :]


def _is_mask(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "b"


def _is_an_order(array: np.ndarray) -> bool:
    return array.dtype.kind in "iu" and np.array_equal(np.sort(array), np.arange(len(array)))
