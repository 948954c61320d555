"""Where each free variable stands in a particle's vector."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Variable:
    """A free variable: its own shape and dims, and its place among the positions."""

    name: str
    shape: tuple[int, ...]
    dims: tuple[str | None, ...] | None
    discrete: bool
    columns: slice
    position_shape: tuple[int, ...]


def consecutive(shapes: Sequence[tuple[int, ...]]) -> list[slice]:
    """The columns that arrays of these shapes take, side by side."""
    ends = np.cumsum([math.prod(shape) for shape in shapes], dtype=int).tolist()
    return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]


def split(variables: Sequence[Variable], positions: NDArray) -> list[NDArray]:
    """One array per variable. A discrete variable's positions round to its values."""
    arrays = [positions[:, v.columns].reshape(len(positions), *v.position_shape) for v in variables]
    return [
        np.nan_to_num(x).clip(-(2**62), 2**62).round() if each.discrete else x
        for each, x in zip(variables, arrays, strict=True)
    ]


def join(count: int, arrays: Sequence[NDArray]) -> NDArray:
    """The inverse of ``split``."""
    flat = [x.reshape(count, math.prod(x.shape[1:])) for x in arrays]
    return np.concatenate([np.empty((count, 0)), *flat], axis=1)
