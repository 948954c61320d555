"""Kernels, and the finite features that reproduce them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from pymc_lupi.errors import LupiError
from pymc_lupi.solvers import checks

# Directions with less of the prior variance than this join the noise, and need no sampling.
_CUTOFF = 1e-4
# Keeps a confidently wrong draw's likelihood above 0, where its gradient is defined.
_LEAST_PROBABILITY = 1e-12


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


@dataclass(frozen=True, eq=False)
class LatentBasis:
    """A Gaussian process in the eigenvectors of its training rows' kernel matrix."""

    centre: np.ndarray
    anchors: np.ndarray
    basis: np.ndarray
    lengthscale: float
    amplitude: float

    @classmethod
    def fit(cls, x: np.ndarray, lengthscale: float | None, amplitude: float) -> "LatentBasis":
        """By default, the lengthscale is the square root of the number of columns."""
        length, centre = x.shape[1] ** 0.5 if lengthscale is None else lengthscale, x.mean(axis=0)
        gram = squared_exponential(x, x, lengthscale=length, amplitude=amplitude)
        basis = kernel_basis(gram, cutoff=_CUTOFF)
        return cls(centre, (x - centre) / length, basis, length, amplitude)

    def features(self, x: Any, xp: Any) -> tuple[Any, Any]:
        """Each row's features, and the variance that they leave. ``xp`` is NumPy or PyTensor."""
        x, anchors = (x - self.centre) / self.lengthscale, self.anchors
        distance = (x**2).sum(axis=1)[:, None] - 2 * x @ anchors.T + (anchors**2).sum(axis=1)
        features = self.amplitude**2 * xp.exp(-distance / 2) @ self.basis
        return features, xp.maximum(self.amplitude**2 - (features**2).sum(axis=1), 0)


def probit_probability(mean: Any, variance: Any, sqrt: Any, erfc: Any) -> Any:
    """The mean of Φ(f) over a normal f, for arrays or for tensors."""
    p = erfc(-mean / sqrt(2 * (1 + variance))) / 2
    return _LEAST_PROBABILITY + (1 - 2 * _LEAST_PROBABILITY) * p
