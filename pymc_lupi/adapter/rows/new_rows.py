"""Turn a user's new rows into container values, and check them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymc_lupi.adapter.rows.outcome import containers_read
from pymc_lupi.adapter.rows.predictor import ModelPredictor
from pymc_lupi.errors import LupiError
from pymc_lupi.inference.predictive import TERM
from pymc_lupi.records.rows import RowSelection

_PAST_ANY_GROUP = 10**7


def read_rows(
    given: Any,
    models: Sequence[ModelPredictor],
    needed: Sequence[str],
    optional: Sequence[str],
    what: str,
) -> RowSelection:
    """The named containers' values from a DataFrame or a dict. Nothing else in it is read."""
    if not isinstance(given, pd.DataFrame | Mapping):
        raise LupiError(
            f"{what} must be a DataFrame or a dict with the keys {list(needed)}, not "
            f"{type(given).__name__}."
        )
    rows, missing = {}, []
    for name in dict.fromkeys([*needed, *optional]):
        model = next(model for model in models if name in model.data)
        if (column := _find(given, model, name)) is not None:
            rows[name] = _numbers(column, model.data[name], f"{name!r} in {what}")
            _check_index(rows[name], model, name, f"{name!r} in {what}")
        elif name in needed:
            missing.append(name)
    if missing:
        raise LupiError(
            f"{what} lacks {missing}; it has {list(given)}. Key it by the names of the pm.Data "
            f"containers and of the target: {list(needed)}."
        )
    lengths = {name: len(array) for name, array in rows.items()} or {what: _length(given)}
    if len(set(lengths.values())) > 1:
        raise LupiError(f"The columns of {what} have different lengths: {lengths}.")
    if not (count := next(iter(lengths.values()))):
        raise LupiError(f"{what} has no rows.")
    return RowSelection(np.arange(count), rows)


def _length(given: Any) -> int:
    columns = given.values() if isinstance(given, Mapping) else [given]
    return max((len(column) for column in columns if np.ndim(column)), default=0)


def _find(given: Any, model: ModelPredictor, name: str) -> Any:
    """By name (an observed variable and its container share theirs), or by its columns' coords."""
    if name in given:
        return given[name]
    graph = model.compiled.model
    for variable in graph.observed_RVs:
        names = {variable.name, *containers_read(graph, [graph.rvs_to_values[variable]])}
        if name in names and (other := next((n for n in names if n in given), None)):
            return given[other]
    dims = list(graph.named_vars_to_dims.get(name) or ())
    labels = graph.coords.get(dims[-1]) if len(dims) == 2 else None
    if labels and all(label in given for label in labels):
        return np.column_stack([given[label] for label in labels])
    return None


def _numbers(column: Any, training: np.ndarray, where: str) -> np.ndarray:
    try:
        array = np.asarray(column.tolist() if isinstance(column, pd.Series) else column, float)
    except (TypeError, ValueError) as error:
        raise LupiError(f"{where} must hold numbers, coded as in training ({error}).") from None
    if array.ndim == 1 and training.shape[1:] == (1,):
        array = array[:, None]
    if array.ndim == 0 or (array.size and array.shape[1:] != training.shape[1:]):
        shape = ", ".join(["rows", *map(str, training.shape[1:])])
        raise LupiError(f"{where} has the shape {array.shape}, but the model needs ({shape}).")
    if not np.isfinite(array).all():
        row = np.argwhere(~np.isfinite(array))[0][0]
        raise LupiError(
            f"{where} is missing or infinite in row {row}. Fill it in, or drop the row."
        )
    if training.dtype.kind in "biu" and not np.all(array == np.round(array)):
        raise LupiError(
            f"{where} has fractions, but the model holds it as whole numbers. If fractions are "
            "meant, give the model an array of floats."
        )
    return array.astype(np.int64 if training.dtype.kind in "iu" else training.dtype)


def _check_index(array: np.ndarray, model: ModelPredictor, name: str, where: str) -> None:
    """Refuse an unknown group. Pandas codes one as −1, which NumPy would read as the last."""
    training = model.data[name]
    if array.dtype.kind != "i" or not array.size or name == model.target.outcome:
        return

    def overruns(index: int) -> bool:
        changed = {name: np.full(training.shape, index, array.dtype)}
        try:
            model.evaluate([TERM], model.probe(1), changed, np.random.default_rng(0))
        except IndexError:
            return True
        return False

    low, high = array.min(), array.max()
    negative = low < 0 <= training.min() and overruns(_PAST_ANY_GROUP)
    if negative or (high > training.max() and overruns(high)):
        raise LupiError(
            f"{where} is an index, and the model has no entry {low if negative else high}. Code "
            "the groups as in training. A new group needs a place in the model before it is fitted."
        )
