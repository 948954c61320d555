"""Kernels, and the finite features that reproduce them."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from pymc_lupi.errors import LupiError
from pymc_lupi.solvers import checks


def squared_exponential(
    x: ArrayLike, other: ArrayLike, *, lengthscale: float, amplitude: float = 1.0
) -> np.ndarray:
    """The kernel ``amplitude² exp(−‖x − x'‖² / (2 lengthscale²))`` between two sets of rows.

    Examples
    --------
    >>> from pymc_lupi.solvers import squared_exponential
    >>> squared_exponential([[0.0]], [[0.0], [2.0]], lengthscale=2, amplitude=3).round(2)
    array([[9.  , 5.46]])
    """
    checks.positive(lengthscale=lengthscale, amplitude=amplitude)
    left, right = checks.matrix(x, "x"), checks.matrix(other, "other")
    if left.shape[1] != right.shape[1]:
        raise LupiError(f"`x` has {left.shape[1]} columns but `other` has {right.shape[1]}.")
    return amplitude**2 * np.exp(-cdist(left, right, "sqeuclidean") / (2 * lengthscale**2))


def kernel_basis(gram: ArrayLike, *, cutoff: float = 1e-10) -> np.ndarray:
    """The matrix B that turns kernel values into features: F = K B has F Fᵀ = K.

    The features of new rows are ``k(new, training) @ B``.

    Parameters
    ----------
    gram : array of shape (rows, rows)
        The kernel between the training rows.
    cutoff : float
        Directions with less than this share of the mean prior variance are dropped.

    Examples
    --------
    >>> import numpy as np
    >>> from pymc_lupi.solvers import kernel_basis, squared_exponential
    >>> gram = squared_exponential([0.0, 1.0, 3.0], [0.0, 1.0, 3.0], lengthscale=1)
    >>> features = gram @ kernel_basis(gram)
    >>> np.allclose(features @ features.T, gram)
    True
    """
    checks.positive(cutoff=cutoff)
    variances, directions = np.linalg.eigh(checked_gram(gram))
    keep = np.flatnonzero(variances > cutoff * variances.mean())[::-1]
    return directions[:, keep] / np.sqrt(variances[keep])


def checked_gram(gram: ArrayLike) -> np.ndarray:
    """A kernel matrix: symmetric, and positive semi-definite up to rounding."""
    array = checks.symmetric(gram, "gram")
    variances = np.linalg.eigvalsh(array)
    if variances[-1] <= 0 or variances[0] < -1e-6 * variances[-1]:
        raise LupiError("`gram` is not positive semi-definite, so it is not a kernel matrix.")
    return array
