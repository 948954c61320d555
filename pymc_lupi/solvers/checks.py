"""Refusals shared by the solvers and the ready-made models."""

import math
from collections.abc import Collection
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from pymc_lupi.errors import LupiError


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
