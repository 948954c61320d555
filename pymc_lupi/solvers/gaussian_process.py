"""Gaussian processes on arrays: kernels, their finite features, and GPC and GPC+ by EP.

The classifiers' likelihood of row i is Φ(y_i f_i / q_i). Expectation propagation (EP) replaces it
by a Gaussian *site*, chosen so that the mean and variance of f_i are the same under the site as
under the true factor, given all the other sites (the *cavity*). GPC has q = 1; in GPC+, q comes
from the privileged information.

EP's own evidence is low by about 0.2 nats on the paper's task, because the marginals are skewed.
The leading term of its expansion in their third and fourth cumulants removes most of that.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, special
from scipy.spatial.distance import cdist

from pymc_lupi.errors import LupiError
from pymc_lupi.solvers import checks

MAX_ROWS = 3000
_MAX_SWEEPS = 1000
_TOLERANCE = 1e-7
# All sites move at once, which oscillates unless each goes only part of the way.
_DAMPING = 0.5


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
    variances, directions = np.linalg.eigh(_checked_gram(gram))
    keep = np.flatnonzero(variances > cutoff * variances.mean())[::-1]
    return directions[:, keep] / np.sqrt(variances[keep])


def _checked_gram(gram: ArrayLike) -> np.ndarray:
    """A kernel matrix: symmetric, and positive semi-definite up to rounding."""
    array = checks.symmetric(gram, "gram")
    variances = np.linalg.eigvalsh(array)
    if variances[-1] <= 0 or variances[0] < -1e-6 * variances[-1]:
        raise LupiError("`gram` is not positive semi-definite, so it is not a kernel matrix.")
    return array


@dataclass(frozen=True, eq=False)
class ProbitPosterior:
    """EP's Gaussian approximation to the posterior of the latent function.

    Attributes
    ----------
    log_z : float
        The approximate log evidence, with the cumulant correction.
    correction : float
        How much that added. ``log_z - correction`` is plain EP's value, which the paper uses.
    weights : ndarray of shape (rows,)
        The posterior mean at x is ``k(x, training) @ weights``.
    reduction : ndarray of shape (rows, rows)
        The data lower the variance at x by ``‖reduction @ k(training, x)‖²``.
    """

    log_z: float
    correction: float
    weights: np.ndarray
    reduction: np.ndarray

    def latent(self, cross: ArrayLike, prior_variance: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Mean and variance of f at new rows, from ``k(new, training)`` and ``k(new, new)``."""
        kernel = checks.matrix(cross, "cross")
        if kernel.shape[1] != len(self.weights):
            raise LupiError(
                f"`cross` has shape {kernel.shape}; it must be (new rows, {len(self.weights)})."
            )
        explained = ((kernel @ self.reduction.T) ** 2).sum(axis=1)
        return kernel @ self.weights, checks.finite(prior_variance, "prior_variance") - explained

    def probability(self, cross: ArrayLike, prior_variance: ArrayLike) -> np.ndarray:
        """The deployed probability of the second class, E Φ(f), at new rows."""
        mean, variance = self.latent(cross, prior_variance)
        return special.ndtr(mean / np.sqrt(1 + variance))


def expectation_propagation(
    gram: ArrayLike, y: ArrayLike, *, scale: ArrayLike = 1.0
) -> ProbitPosterior:
    """Fit a probit Gaussian-process classifier by expectation propagation.

    Parameters
    ----------
    gram : array of shape (rows, rows)
        The prior covariance of the latent function, on at most 3000 rows.
    y : array of shape (rows,)
        Labels: 0/1, ±1, booleans or two strings.
    scale : float or array of shape (rows,)
        The noise scale q: 1 for GPC, and ``sqrt(1 + σ₀ exp(−|x*| / τ))`` for GPC+.

    References
    ----------
    - Rasmussen and Williams (2006), "Gaussian Processes for Machine Learning", section 3.6.
    - Opper, Paquet and Winther (2013), "Perturbative corrections for approximate inference in
      Gaussian latent variable models".
    - Hernández-Lobato et al. (2014), "Mind the nuisance: Gaussian process classification using
      privileged noise".

    Examples
    --------
    Two unrelated rows have evidence 1/4, whatever their labels.

    >>> import numpy as np
    >>> from pymc_lupi.solvers import expectation_propagation
    >>> round(float(np.exp(expectation_propagation(np.eye(2), [0, 1]).log_z)), 4)
    0.25
    """
    sign = 2.0 * checks.binary_labels(y, "y").codes - 1
    if len(sign) > MAX_ROWS:
        raise LupiError(
            f"Expectation propagation takes at most {MAX_ROWS} rows, and `y` has {len(sign)}. "
            "Pass a random subset of the rows, or use `lupi.models.glm`."
        )
    kernel, noise = _checked_gram(gram), checks.finite(scale, "scale")
    checks.same_rows(gram=kernel, y=sign)
    if noise.shape not in ((), sign.shape) or (noise <= 0).any():
        raise LupiError("`scale` must be one number above 0, or one for each row.")

    precision, shift = np.zeros((2, len(sign)))
    for _ in range(_MAX_SWEEPS):
        sweep = _Sweep(kernel, precision, shift)
        log_mass, new_precision, new_shift = sweep.matched_sites(sign, noise)
        change = np.abs([new_precision - precision, new_shift - shift]) * noise
        if change.max() < _TOLERANCE:
            correction = sweep.correction(sign, noise)
            log_z = sweep.log_z(log_mass) + correction
            return ProbitPosterior(log_z, correction, sweep.weights, sweep.reduction)
        precision = precision + _DAMPING * (new_precision - precision)
        shift = shift + _DAMPING * (new_shift - shift)
    raise LupiError(
        "Expectation propagation did not converge. Lower the kernel's amplitude, or sample "
        "`lupi.models.gp_classification` instead."
    )


class _Sweep:
    """The posterior and the cavities that one set of sites implies."""

    def __init__(self, kernel: np.ndarray, precision: np.ndarray, shift: np.ndarray) -> None:
        root = np.sqrt(precision)
        # I + S½ K S½ is well conditioned even where K is singular or a site is flat.
        self.factor = linalg.cholesky(np.eye(len(root)) + np.outer(root, root) * kernel, lower=True)
        self.reduction = linalg.solve_triangular(self.factor, np.diag(root), lower=True)
        explained = self.reduction @ kernel
        self.weights = shift - self.reduction.T @ (explained @ shift)
        self.shift, self.mean = shift, kernel @ self.weights
        self.cov = kernel - explained.T @ explained
        self.variance = np.diag(self.cov)
        self.cavity_variance = 1 / (1 / self.variance - precision)
        self.cavity_mean = self.cavity_variance * (self.mean / self.variance - shift)

    def matched_sites(self, sign: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each true factor's log mass under its cavity, and the site that matches its moments."""
        spread, margin, log_mass, hazard = self._tilted(sign, noise)
        slope, curvature = sign * hazard / spread, hazard * (margin + hazard) / spread**2
        remaining = 1 - curvature * self.cavity_variance
        return log_mass, curvature / remaining, (slope + curvature * self.cavity_mean) / remaining

    def log_z(self, log_mass: np.ndarray) -> float:
        """The integral of the prior times the sites, each scaled to its factor's mass."""
        site_mass = 0.5 * (
            np.log(self.variance / self.cavity_variance)
            + self.mean**2 / self.variance
            - self.cavity_mean**2 / self.cavity_variance
        )
        together = 0.5 * self.shift @ self.mean - np.log(np.diag(self.factor)).sum()
        return float(together + (log_mass - site_mass).sum())

    def correction(self, sign: np.ndarray, noise: np.ndarray) -> float:
        """Σ over i ≠ j and l = 3, 4 of c_il c_jl ρ_ij^l / (2 l!), for standardised cumulants c."""
        spread, z, _, h = self._tilted(sign, noise)
        sd = np.sqrt(self.variance)
        step = sign * self.cavity_variance / (spread * sd)
        # The derivatives of log Φ at z give the cumulants.
        third = step**3 * h * (2 * h**2 + 3 * z * h + z**2 - 1)
        fourth = -(step**4) * h * (6 * h**3 + 12 * z * h**2 + (7 * z**2 - 4) * h + z**3 - 3 * z)
        correlation = self.cov / np.outer(sd, sd) - np.eye(len(sd))
        return float(third @ correlation**3 @ third / 12 + fourth @ correlation**4 @ fourth / 48)

    def _tilted(self, sign: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, ...]:
        spread = np.sqrt(noise**2 + self.cavity_variance)
        margin = sign * self.cavity_mean / spread
        log_mass = special.log_ndtr(margin)
        return spread, margin, log_mass, np.exp(-(margin**2) / 2 - log_mass) / np.sqrt(2 * np.pi)
