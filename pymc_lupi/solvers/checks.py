"""Refusals and class labels, which the solvers and the ready-made models share."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pymc_lupi.errors import LupiError

MAX_CLASSES = 50


def finite(values: ArrayLike, name: str) -> np.ndarray:
    """The values as floats, none of them NaN or infinite."""
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise LupiError(f"`{name}` must be an array of numbers: {error}.") from None
    if not np.isfinite(array).all():
        row = int(np.argwhere(~np.isfinite(np.atleast_1d(array)))[0, 0])
        raise LupiError(
            f"`{name}` holds NaN or infinity, first in row {row}. Fill or remove those rows."
        )
    return array


def matrix(values: ArrayLike, name: str) -> np.ndarray:
    """Finite floats with one row per example; a vector is one column."""
    array = finite(values, name)
    if array.ndim not in (1, 2):
        raise LupiError(f"`{name}` has shape {array.shape}; give it as (rows, columns).")
    return array[:, None] if array.ndim == 1 else array


def symmetric(values: ArrayLike, name: str) -> np.ndarray:
    """A finite symmetric matrix."""
    array = finite(values, name)
    if array.ndim != 2 or array.shape != array.T.shape or not array.size:
        raise LupiError(f"`{name}` has shape {array.shape}; it must be a square matrix.")
    if np.abs(array - array.T).max() > 1e-6 * np.abs(array).max():
        raise LupiError(f"`{name}` must be symmetric.")
    return (array + array.T) / 2


def positive_definite(values: ArrayLike, name: str, size: int) -> np.ndarray:
    """A finite positive-definite matrix of the given size."""
    array = symmetric(values, name)
    if len(array) != size:
        raise LupiError(f"`{name}` has shape {array.shape}; it must be ({size}, {size}).")
    if np.linalg.eigvalsh(array)[0] <= 0:
        raise LupiError(f"`{name}` must be positive definite.")
    return array


def same_rows(**arrays: np.ndarray) -> None:
    """Refuse arrays that differ in length."""
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = ", ".join(f"`{name}` has {len(array)}" for name, array in arrays.items())
        raise LupiError(f"The numbers of rows differ: {lengths}. Give one row per example in each.")


def positive(**numbers: object) -> None:
    """Refuse anything but finite numbers above 0."""
    for name, number in numbers.items():
        if not isinstance(number, Real) or not 0 < float(number) < math.inf:
            raise LupiError(f"`{name}` must be a finite number above 0, not {number!r}.")


def whole(minimum: int, /, **numbers: object) -> None:
    """Refuse anything but whole numbers from ``minimum`` up."""
    for name, number in numbers.items():
        if not isinstance(number, Integral) or int(number) < minimum:
            raise LupiError(f"`{name}` must be a whole number, {minimum} or more, not {number!r}.")


def one_of(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse an option that is not among the choices."""
    if not isinstance(value, str) or value not in choices:
        raise LupiError(f"`{name}` must be one of {', '.join(map(repr, choices))}, not {value!r}.")


@dataclass(frozen=True, eq=False)
class Labels:
    """Each row's index into ``classes``, which are sorted."""

    codes: np.ndarray
    classes: tuple[Any, ...]


def vector(values: ArrayLike, name: str) -> list[Any]:
    """One Python value per row, none of them missing."""
    array = np.asarray(values, dtype=object)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise LupiError(f"`{name}` has shape {array.shape}; give one value per row.")
    missing = np.flatnonzero(pd.isna(array))
    if missing.size:
        raise LupiError(
            f"`{name}` holds NaN or a missing value, first in row {missing[0]}. Remove those rows."
        )
    return [value.item() if isinstance(value, np.generic) else value for value in array]


def class_labels(values: ArrayLike, name: str) -> Labels:
    """Two or more classes, written as whole numbers, booleans or strings."""
    labels = vector(values, name)
    if all(isinstance(label, Real) for label in labels):
        fraction = next((label for label in labels if not float(label).is_integer()), None)
        if fraction is not None:
            raise LupiError(
                f"`{name}` must hold class labels, but it has the value {fraction!r}. "
                "For a numeric target use a regression, such as `lupi.models.linear`."
            )
        labels = [label if isinstance(label, bool) else int(label) for label in labels]
    elif not all(isinstance(label, str) for label in labels):
        raise LupiError(f"The labels in `{name}` must be all numbers, all booleans or all strings.")
    classes = tuple(sorted(set(labels)))
    if len(classes) < 2:
        found = f"a single class, {classes[0]!r}" if classes else "no rows"
        raise LupiError(f"`{name}` has {found}. Include rows of at least two classes.")
    if len(classes) > MAX_CLASSES:
        raise LupiError(
            f"`{name}` has {len(classes)} distinct values, and a classifier takes at most "
            f"{MAX_CLASSES} classes. Merge rare classes, or use a regression if they are numbers."
        )
    return Labels(label_codes(values, classes, name), classes)


def binary_labels(values: ArrayLike, name: str) -> Labels:
    """Exactly two classes; the one that sorts last has code 1."""
    labels = class_labels(values, name)
    if len(labels.classes) > 2:
        raise LupiError(
            f"`{name}` has {len(labels.classes)} classes, {labels.classes}, where two are needed "
            '(0/1, ±1, booleans or two strings). For more, use `glm(family="categorical")`.'
        )
    return labels


def label_codes(values: ArrayLike, classes: tuple[Any, ...], name: str) -> np.ndarray:
    """The codes of labels whose classes are already known."""
    index = {label: code for code, label in enumerate(classes)}
    try:
        return np.array([index[label] for label in vector(values, name)], dtype=np.int64)
    except KeyError as error:
        raise LupiError(
            f"`{name}` has the value {error.args[0]!r}, which the training rows do not. "
            f"Use one of {classes}."
        ) from None
