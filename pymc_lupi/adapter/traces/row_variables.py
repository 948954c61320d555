"""Which of a model's variables hold values for single rows, and so are not to be shared."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.graph.traversal import ancestors
from pytensor.tensor.sharedvar import TensorSharedVariable
from pytensor.tensor.variable import TensorConstant

from pymc_lupi.adapter import internals
from pymc_lupi.adapter.model.compiled import CompiledModel, Values

_PROBES = 5
"""How many of a variable's entries are moved, to see which rows follow."""


def row_variables(
    compiled: CompiledModel, values: Values, derived: Mapping[str, NDArray]
) -> set[str]:
    """The names among the free variables' draws, ``values``, and the Deterministics'."""
    lengths = _row_lengths(compiled)
    names = {
        name
        for name, draws in {**values, **derived}.items()
        if name.endswith(internals.UNOBSERVED) or not lengths.isdisjoint(draws.shape[1:])
    }
    names |= {name for name in values.keys() - names if _moves_single_rows(compiled, values, name)}
    widths = {length for name in values.keys() - names for length in values[name].shape[1:]}
    # In a model that is written row by row, any scalar constant may be a row's value.
    row_by_row = sum(x.size == 1 for x in compiled.observed.values()) > 1
    model = compiled.model
    for name in derived:
        inputs = list(ancestors([model[name]], blockers=model.basic_RVs))
        reads_rows = any(each in model.free_RVs and each.name in names for each in inputs)
        if row_by_row or reads_rows or any(x.shape[0] not in widths for x in _data(inputs)):
            names.add(name)
    return names


def _row_lengths(compiled: CompiledModel) -> set[int]:
    """The lengths that an axis of rows may have."""
    model, observed = compiled.model, compiled.observed
    shapes = [*compiled.terms.values(), *(x.shape for x in observed.values())]
    lengths = {length for shape in shapes if shape for length in (shape[0], max(shape))}
    for name, shape in compiled.terms.items():
        if not shape and name not in observed:  # A Potential that sums over its rows.
            arrays = _data(ancestors([model[name]], blockers=model.basic_RVs))
            lengths.add(max((max(x.shape) for x in arrays), default=0))
    # A random walk has one step fewer than it has rows.
    return {length for length in (*lengths, max(lengths, default=0) - 1) if length > 1}


def _moves_single_rows(compiled: CompiledModel, values: Values, name: str) -> bool:
    """Whether most of the variable's entries bear on one row each, as imputed values do."""
    draws = values[name].reshape(len(values[name]), -1)
    entries = np.unique(np.linspace(0, draws.shape[1] - 1, min(_PROBES, draws.shape[1]), dtype=int))
    count = 1 + len(entries)
    probes = {other: np.repeat(x[:1], count, axis=0) for other, x in values.items()}
    moved = np.repeat(draws[:1], count, axis=0)
    others = np.argmax(draws[:, entries] != draws[:1, entries], axis=0)
    moved[np.arange(1, count), entries] = draws[others, entries]
    terms = compiled.pointwise(probes | {name: moved.reshape(probes[name].shape)})

    longest = max((term.shape[1] for term in terms.values() if term.ndim > 1), default=0)
    changed, singles = np.zeros((count, longest), bool), []
    for term_name, term in terms.items():
        differs = ~np.isclose(term, term[:1], rtol=1e-12, atol=0, equal_nan=True)
        if term.ndim > 1:
            changed[:, : term.shape[1]] |= differs.any(axis=tuple(range(2, term.ndim)))
        else:
            one_value = term_name in compiled.observed and compiled.observed[term_name].size == 1
            singles += [differs] * (1 if one_value else 2)
    changed = np.column_stack([changed, *singles])
    rows = changed.sum(axis=1)
    return bool(changed.shape[1] > 1 and (rows == 1).sum() > (rows > 1).sum())


def _data(inputs: Iterable[Any]) -> list[NDArray]:
    """The arrays among a graph's inputs, but for those that may be shapes."""
    found = []
    for each in inputs:
        if isinstance(each, TensorConstant):
            may_be_shape = each.dtype == "int64" and each.data.size < 8
            found += [each.data] if each.data.size > 1 and not may_be_shape else []
        elif isinstance(each, TensorSharedVariable) and each.ndim:
            found.append(each.get_value(borrow=True))
    return found
