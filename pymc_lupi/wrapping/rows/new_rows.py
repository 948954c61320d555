"""Turn a user's new rows into container values, and check them."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.traversal import ancestors

from pymc_lupi.errors import LupiError
from pymc_lupi.results.names import listing
from pymc_lupi.results.record import Arrays, RowSelection
from pymc_lupi.tables.frames import as_pandas
from pymc_lupi.wrapping.predictive import DRAW, TERM, UNCENSORED
from pymc_lupi.wrapping.rows.groups import NEW_GROUP, GroupIndex, by_row, selecting
from pymc_lupi.wrapping.rows.outcome import containers_read
from pymc_lupi.wrapping.rows.predictor import ModelPredictor

_PAST_ANY_GROUP = 10**7

_log = logging.getLogger(__name__)


def read_rows(
    given: Any,
    models: Sequence[ModelPredictor],
    needed: Sequence[str],
    optional: Sequence[str],
    what: str,
    scored: Sequence[ModelPredictor],
) -> RowSelection:
    """The named containers' values from a DataFrame or a dict. Nothing else in it is read.

    ``models`` hold the containers, and the ``scored`` among them will read the rows.
    """
    given = as_pandas(given)
    if not isinstance(given, pd.DataFrame | Mapping):
        raise LupiError(
            f"{what} must be a DataFrame or a dict with the keys {list(needed)}, not "
            f"{type(given).__name__}."
        )
    rows, missing = {}, []
    for name in dict.fromkeys([*needed, *optional]):
        model = next(model for model in models if name in model.data)
        column = _find(given, model, name)
        if column is not None:
            rows[name] = _read(column, model, scored, name, f"{name!r} in {what.lower()}")
        elif name in needed:
            missing.append(name)
    if missing:
        raise LupiError(
            f"{what} lacks {missing}; it has {list(given)}. Key it by the names of the pm.Data "
            f"containers and of the target: {list(needed)}."
        )
    rows |= dict(_covariates(given, scored, rows, what))
    lengths = {name: len(array) for name, array in rows.items()} or {what: _length(given)}
    if len(set(lengths.values())) > 1:
        raise LupiError(f"The columns of {what.lower()} have different lengths: {lengths}.")
    count = max(lengths.values())
    if not count:
        raise LupiError(f"{what} has no rows.")
    return RowSelection(np.arange(count), rows)


def _read(
    column: Any, holder: ModelPredictor, scored: Sequence[ModelPredictor], name: str, where: str
) -> np.ndarray:
    indices = [
        index for model in scored for index in model.indices if index.name == name and index.effects
    ]
    if indices:
        return _group_codes(column, max(indices, key=lambda index: bool(index.obstacle)), where)
    array = _numbers(column, holder.data[name], where, bound=name in censoring(holder))
    for model in (each for each in scored if name in each.data):
        _check_index(array, model, name, where)
    return array


def censoring(model: ModelPredictor) -> set[str]:
    """The containers that only say where a censored target is cut off."""
    if UNCENSORED + DRAW not in model.target.extras:
        return set()
    return set(model.reads([DRAW])) - set(model.reads([UNCENSORED + DRAW]))


def _length(given: Any) -> int:
    columns = given.values() if isinstance(given, Mapping) else [given]
    return max((len(column) for column in columns if np.ndim(column)), default=0)


def _find(given: Any, model: ModelPredictor, name: str) -> Any:
    """By name (an observed variable and its container share theirs), or by its columns' coords."""
    labels = model.column_labels(name)
    if name in given:
        return _in_order(as_pandas(given[name]), labels, name)
    graph = model.compiled.model
    for variable in graph.observed_RVs:
        names = {variable.name, *containers_read(graph, [graph.rvs_to_values[variable]])}
        present = [other for other in names if other in given]
        if name in names and present:
            return given[present[0]]
    if labels and all(label in given for label in labels):
        return np.column_stack([given[label] for label in labels])
    return None


def _in_order(matrix: Any, labels: Sequence[Any] | None, name: str) -> Any:
    """A frame's columns go by their names, if both they and the container's have any."""
    named = isinstance(matrix, pd.DataFrame) and matrix.columns.inferred_type == "string"
    if not (named and labels and all(isinstance(label, str) for label in labels)):
        return matrix
    if not set(labels) <= set(matrix):
        raise LupiError(
            f"The model's {name!r} has the columns {list(labels)}, but the frame that was given "
            f"for it has {list(matrix)}. Rename them, or pass an array in the model's order."
        )
    return matrix[list(labels)]


def _numbers(column: Any, training: np.ndarray, where: str, *, bound: bool = False) -> np.ndarray:
    try:
        array = np.asarray(column.tolist() if isinstance(column, pd.Series) else column, float)
    except (TypeError, ValueError) as error:
        raise LupiError(f"{where} must hold numbers, coded as in training ({error}).") from None
    if array.ndim == 1 and training.shape[1:] == (1,):
        array = array[:, None]
    if array.ndim == 0 or (array.size and array.shape[1:] != training.shape[1:]):
        shape = ", ".join(["rows", *map(str, training.shape[1:])])
        raise LupiError(f"{where} has the shape {array.shape}, but the model needs ({shape}).")
    endless = training.dtype.kind == "f" and (bound or np.isinf(training).any())
    unusable = np.isnan(array) if endless else ~np.isfinite(array)
    if unusable.any():
        row = np.argwhere(unusable)[0][0]
        raise LupiError(
            f"{where} is missing or infinite in row {row}. Fill it in, or drop the row."
        )
    if training.dtype.kind in "biu" and not np.all(array == np.round(array)):
        raise LupiError(
            f"{where} has fractions, but the model holds it as whole numbers. If fractions are "
            "meant, give the model an array of floats."
        )
    return array.astype(np.int64 if training.dtype.kind in "iu" else training.dtype)


def _group_codes(column: Any, index: GroupIndex, where: str) -> np.ndarray:
    """Codes as in training, or the coords' labels. Any other group is a new one."""
    cells = pd.Series(np.ravel(column) if np.ndim(column) < 2 else list(column)).infer_objects()
    valid = range(index.first, index.first + index.count)
    known = dict(zip(index.labels or (), valid, strict=False))
    given_as_labels = known and cells.notna().all() and all(isinstance(x, str) for x in cells)
    if given_as_labels:
        known = {str(label): code for label, code in known.items()}
        log_new_groups(where, set(cells) - set(known))
        column = [known.get(cell, NEW_GROUP) for cell in cells]
    codes = _numbers(column, index.codes, where)
    if not given_as_labels:
        codes = _by_number(codes, known, valid, where)
    new = (codes < valid.start) | (codes >= valid.stop)
    if new.any() and index.obstacle:
        raise LupiError(
            f"{where} has the new group {cells[new.argmax()]}, which cannot be drawn from a "
            f"population, because {index.obstacle}."
        )
    return np.where(new, NEW_GROUP, codes)


def _by_number(codes: np.ndarray, known: dict[Any, int], valid: range, where: str) -> np.ndarray:
    """A number is a code. Labels such as subject 308 are taken too, if none could be a code."""
    numbers = pd.to_numeric([str(label) for label in known], errors="coerce")
    pairs = zip(numbers, known.values(), strict=True)
    labels = {number: code for number, code in pairs if number not in (code, NEW_GROUP)}
    if not any(label in valid for label in labels):
        return np.array([labels.get(code, code) for code in codes.tolist()])
    reading = (
        f"{where} is read as the codes {valid[0]} to {valid[-1]}, as in training, and not as the "
        "coords' labels, which are numbers too. To give labels, write them as text."
    )
    # A label that is no code shows that labels were meant.
    if any(code in labels and code not in valid for code in codes.tolist()):
        raise LupiError(reading)
    _log.warning(reading)
    return codes


def log_new_groups(where: str, groups: set[Any]) -> None:
    """A misspelt label is a new group too."""
    if groups:
        _log.warning("%s has new groups: %s.", where, listing(sorted(map(str, groups))))


def _covariates(
    given: Any, models: Sequence[ModelPredictor], rows: Arrays, what: str
) -> Iterator[tuple[str, np.ndarray]]:
    """What each row says of its group, where a model needs that for a new one."""
    for model in models:
        for index in model.indices:
            if index.name not in rows or NEW_GROUP not in rows[index.name]:
                continue
            for name, axis in index.covariates.items():
                if name not in given or len(np.atleast_1d(given[name])) != len(rows[index.name]):
                    raise LupiError(
                        f"{what} has a new group in {index.name!r}, so it needs {name!r} too: for "
                        "each row, the value of its group."
                    )
                training = np.moveaxis(model.data[name], axis, 0)
                where = f"{name!r} in {what.lower()}"
                values = _numbers(given[name], training, where)
                unknown = np.setdiff1d(values[rows[index.name] == NEW_GROUP], training)
                graph = model.compiled.model
                if unknown.size and graph[name] in selecting(graph, ancestors(graph.observed_RVs)):
                    raise LupiError(
                        f"{where} is an index, and no known group has the value {unknown[0]}. A "
                        "new group must lie within a known one."
                    )
                yield by_row(name), values


def _check_index(array: np.ndarray, model: ModelPredictor, name: str, where: str) -> None:
    """Refuse an unknown entry. Pandas codes one as −1, which NumPy would read as the last."""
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

    low = array.min()
    high = array.max()
    negative = low < 0 <= training.min() and overruns(_PAST_ANY_GROUP)
    if negative or (high > training.max() and overruns(high)):
        raise LupiError(
            f"{where} is an index, and the model has no entry {low if negative else high}. Code "
            "it as in training. It picks no effects that could be drawn for a new group."
        )
