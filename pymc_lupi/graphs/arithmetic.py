"""Arithmetic on large arrays of floats, in as few passes over memory as NumPy allows.

Each function is told which operands are ``spare``: nothing reads them later, so the result may
take their place, which is still in the cache. A result shares memory with no other operand.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pytensor.scalar as ps
from numpy.typing import NDArray

LARGE = 4096
"""With fewer elements, a plain call is over before these functions have chosen a way."""
_SHORT = 4
"""NumPy's inner loop takes longer to start than to run along an axis this short."""

type Operands = Sequence[NDArray]
type Spare = Sequence[bool]


def pick(scalar_op: Any, plain: Any) -> Callable[[Operands, Spare], NDArray] | None:
    """The function for an operation that ``plain`` computes, if there is one."""
    if isinstance(scalar_op, ps.Add | ps.Mul):
        return partial(_fold, np.add if isinstance(scalar_op, ps.Add) else np.multiply)
    if isinstance(scalar_op, ps.Sigmoid):
        return _sigmoid
    if isinstance(scalar_op, ps.Softplus):
        return _softplus
    if isinstance(scalar_op, ps.Switch):
        return _switch
    return partial(_apply, plain) if isinstance(plain, np.ufunc) else None


def is_short(x: NDArray) -> bool:
    """Whether the array is large and its last axis is not."""
    return x.size >= LARGE and 1 < x.shape[-1] <= _SHORT


def along_last(ufunc: np.ufunc, x: NDArray) -> NDArray:
    """The reduction of a short last axis."""
    return _fold(ufunc, list(np.moveaxis(x, -1, 0)), [False] * x.shape[-1])


def total(x: NDArray, axes: Sequence[int]) -> NDArray:
    """The sum over some axes. NumPy's own is several times slower along the last."""
    if list(axes) == [x.ndim - 1] and 1 < x.shape[-1] <= _SHORT:
        return along_last(np.add, x)
    if len(axes) > 1 and x.ndim - 1 in axes and 1 < x.shape[-1] <= _SHORT:
        return total(along_last(np.add, x), [axis for axis in axes if axis < x.ndim - 1])
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    if len(axes) == 1 and kept and x.shape[-1] <= _SHORT and axes[0] != x.ndim - 1:
        return np.stack([total(x[..., at], axes) for at in range(x.shape[-1])], axis=-1)
    return np.asarray(np.einsum(x, range(x.ndim), kept))


def softmax(x: NDArray, *, log: bool) -> NDArray:
    """Over a last axis of a few classes, which is put first so that each pass is long."""
    out = np.moveaxis(x, -1, 0).copy()
    out -= out.max(axis=0)
    if log:
        out -= np.log(np.exp(out).sum(axis=0))
    else:
        np.exp(out, out=out)
        out /= out.sum(axis=0)
    return np.moveaxis(out, 0, -1).copy()


def add_at(table: NDArray, index: NDArray, values: NDArray, axis: int) -> NDArray:
    """A copy of the table with values added along an axis. ``np.add.at`` is ten times slower."""
    before, length, after = table.shape[:axis], table.shape[axis], table.shape[axis + 1 :]
    values = np.broadcast_to(values, before + index.shape + after)
    if not values.size:
        return table.copy()
    if index.min() < 0:
        index = np.where(index < 0, index + length, index)
    places = index.ravel()
    if (width := math.prod(after)) > 1:
        places = (places[:, None].astype(int) * width + np.arange(width)).ravel()
    rows, size = values.reshape(-1, places.size), length * width
    if places.size < LARGE // 4:
        places = (size * np.arange(len(rows))[:, None] + places).ravel()
        rows, size = rows.reshape(1, -1), table.size
    return table + np.reshape([np.bincount(places, row, size) for row in rows], table.shape)


def _room(operands: Operands, spare: Spare) -> NDArray:
    shape = np.broadcast(*operands).shape
    fitting = (x for x, free in zip(operands, spare, strict=True) if free and x.shape == shape)
    return np.empty(shape) if (found := next(fitting, None)) is None else found


def _apply(ufunc: np.ufunc, operands: Operands, spare: Spare) -> NDArray:
    out = _room(operands, spare)
    if not is_short(out) or all(x.shape == out.shape or x.size == 1 for x in operands):
        return ufunc(*operands, out=out)
    for at in range(out.shape[-1]):
        ufunc(*(x[..., min(at, x.shape[-1] - 1)] for x in operands), out=out[..., at])
    return out


def _fold(ufunc: np.ufunc, operands: Operands, spare: Spare) -> NDArray:
    """Small operands first, since they combine for almost nothing."""
    (result, free), *others = sorted(zip(operands, spare, strict=True), key=lambda x: x[0].size)
    for operand, also_free in others:
        result, free = _apply(ufunc, (result, operand), (free, also_free)), True
    return result if free else result.copy()


def _sigmoid(operands: Operands, spare: Spare) -> NDArray:
    """SciPy's formula, with NumPy's vectorised exponential."""
    out = _apply(np.negative, operands, spare)
    with np.errstate(over="ignore"):
        np.exp(out, out=out)
    out += 1
    return np.reciprocal(out, out=out)


def _softplus(operands: Operands, spare: Spare) -> NDArray:
    (x,) = operands
    tail = np.abs(x)
    np.log1p(np.exp(np.negative(tail, out=tail), out=tail), out=tail)
    tail += np.maximum(x, 0, out=_room(operands, spare))
    return tail


def _switch(operands: Operands, spare: Spare) -> NDArray:
    """Most switches are checks that nearly every element passes, so mend only the others."""
    condition, *sides = operands
    shape, true = np.broadcast(*operands).shape, np.count_nonzero(condition)
    usual = int(2 * true < condition.size)
    out, exceptions = sides[usual], min(true, condition.size - true)
    if out.shape != shape or 4 * exceptions > condition.size:
        return np.where(condition, *sides)
    out = out if spare[1 + usual] else out.copy()
    if exceptions:
        np.copyto(out, sides[1 - usual], where=condition if usual else ~condition)
    return out
