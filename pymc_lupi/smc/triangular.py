"""Solve stacks of triangular systems, for which NumPy has no function and SciPy's is slow."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas

_FEW_ROWS = 16
_FEW_ENTRIES = 256
"""Systems that are no larger are solved sooner than BLAS can be called for each."""


def solve_triangular(
    matrix: NDArray, right: NDArray, *, lower: bool, unit: bool = False
) -> NDArray:
    """Solve for ``right`` of (..., rows, columns). The two have as many axes, which broadcast."""
    size, stack = matrix.shape[-1], matrix.shape[:-2]
    solution = np.empty(np.broadcast_shapes(stack, right.shape[:-2]) + right.shape[-2:])
    if size <= _FEW_ROWS and solution.size <= _FEW_ENTRIES * np.prod(stack):
        for row in range(size) if lower else reversed(range(size)):
            known = slice(row) if lower else slice(row + 1, size)
            rest = (matrix[..., row : row + 1, known] @ solution[..., known, :])[..., 0, :]
            pivot = 1.0 if unit else matrix[..., row, row, None]
            solution[..., row, :] = (right[..., row, :] - rest) / pivot
        return solution
    right = np.broadcast_to(right, solution.shape)
    for at in np.ndindex(stack):
        # All the systems that share a matrix are solved in one call.
        shared = tuple(slice(None) if n == 1 else i for i, n in zip(at, stack, strict=True))
        sides = right[shared].mT
        columns = sides.reshape(-1, size).T
        turned = matrix[at].flags.c_contiguous  # BLAS would copy it, but not its transpose.
        own = matrix[at].T if turned else matrix[at]
        found = blas.dtrsm(1.0, own, columns, lower=lower != turned, trans_a=turned, diag=unit)
        solution[shared] = found.T.reshape(sides.shape).mT
    return solution
