"""The quadratic Gibbs law behind kernel ridge, a frozen last layer and a linearised network.

References
----------
"Quantifying the Value of Privileged Information Using a PAC-Bayesian Approach",
Lemma 3 and "Examples of Fixed-Feature Distributions".
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pymc_lupi.errors import LupiError
from pymc_lupi.solvers import checks


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A multivariate normal law over weights.

    Attributes
    ----------
    mean : ndarray of shape (size,)
    cov : ndarray of shape (size, size)

    Examples
    --------
    >>> import numpy as np
    >>> from pymc_lupi.solvers import Gaussian
    >>> Gaussian(np.ones(2), np.eye(2)).kl(Gaussian(np.zeros(2), np.eye(2)))
    1.0
    """

    mean: np.ndarray
    cov: np.ndarray

    def __post_init__(self) -> None:
        mean = checks.finite(self.mean, "mean")
        if mean.ndim != 1:
            raise LupiError(f"`mean` has shape {mean.shape}; it must be a vector.")
        object.__setattr__(self, "mean", mean)
        object.__setattr__(self, "cov", checks.positive_definite(self.cov, "cov", len(mean)))

    def kl(self, other: "Gaussian") -> float:
        """The divergence KL(self ‖ other), in nats."""
        if len(other.mean) != len(self.mean):
            raise LupiError(f"The laws have {len(self.mean)} and {len(other.mean)} weights.")
        shift, ratio = self.mean - other.mean, np.linalg.solve(other.cov, self.cov)
        distance = shift @ np.linalg.solve(other.cov, shift)
        return float(np.trace(ratio) + distance - len(shift) - np.linalg.slogdet(ratio)[1]) / 2

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Independent draws, of shape (count, size)."""
        return rng.multivariate_normal(self.mean, self.cov, size=count, method="cholesky")


@dataclass(frozen=True, eq=False)
class QuadraticRisk:
    """An empirical risk r(w) = wᵀ A w / 2 − bᵀ w + c.

    Attributes
    ----------
    curvature : ndarray of shape (size, size)
        A.
    slope : ndarray of shape (size,)
        b.
    constant : float
        c.

    Examples
    --------
    >>> from pymc_lupi.solvers import QuadraticRisk
    >>> QuadraticRisk.least_squares([[1.0], [1.0]], [1.0, 3.0]).slope
    array([2.])
    """

    curvature: np.ndarray
    slope: np.ndarray
    constant: float = 0.0

    @classmethod
    def least_squares(cls, features: ArrayLike, y: ArrayLike) -> "QuadraticRisk":
        """The risk ‖y − F w‖² / (2N)."""
        design, target = checks.matrix(features, "features"), checks.finite(y, "y")
        if target.ndim != 1 or not target.size:
            raise LupiError(f"`y` has shape {target.shape}; give one number per row.")
        checks.same_rows(features=design, y=target)
        rows = len(target)
        return cls(design.T @ design / rows, design.T @ target / rows, target @ target / (2 * rows))

    def gibbs(self, prior: Gaussian, *, lam: float) -> Gaussian:
        """The posterior ∝ prior · exp(−λ r)."""
        checks.positive(lam=lam)
        precision = np.linalg.inv(prior.cov)
        cov = np.linalg.inv(precision + lam * self.curvature)
        return Gaussian(cov @ (precision @ prior.mean + lam * self.slope), (cov + cov.T) / 2)

    def average(self, law: Gaussian) -> float:
        """The mean risk ⟨r⟩ under a Gaussian law."""
        second_moment = law.cov + np.outer(law.mean, law.mean)
        quadratic = (self.curvature * second_moment).sum() / 2
        return float(quadratic - self.slope @ law.mean + self.constant)


def ridge_prior(size: int, *, ridge: float, lam: float, penalty: ArrayLike | None) -> Gaussian:
    """The prior N(0, (λ a Q)⁻¹), whose Gibbs posterior is centred on the ridge estimate."""
    checks.positive(ridge=ridge, lam=lam)
    shape = np.eye(size) if penalty is None else checks.positive_definite(penalty, "penalty", size)
    return Gaussian(np.zeros(size), np.linalg.inv(lam * ridge * shape))


def quadratic_gibbs(
    features: ArrayLike,
    y: ArrayLike,
    *,
    ridge: float,
    lam: float | None = None,
    penalty: ArrayLike | None = None,
) -> tuple[Gaussian, float]:
    """The Gibbs posterior of r(w) = ‖y − F w‖² / (2N) under the prior N(0, (λ a Q)⁻¹).

    Parameters
    ----------
    features : array of shape (rows, size)
        F: kernel features, a frozen network's last hidden layer, or a network's Jacobian.
    y : array of shape (rows,)
        The target, less the network's output at its initial weights if F is a Jacobian.
    ridge : float
        a. scikit-learn's ``alpha`` is N times it.
    lam : float, optional
        λ; N by default.
    penalty : array of shape (size, size), optional
        Q; the identity by default.

    Returns
    -------
    posterior : Gaussian
        Its mean is the ridge estimate.
    log_z : float
        log Z_λ.

    Examples
    --------
    >>> from pymc_lupi.solvers import quadratic_gibbs
    >>> posterior, log_z = quadratic_gibbs([[1.0], [1.0]], [1.0, 3.0], ridge=1.0)
    >>> posterior.mean
    array([1.])
    """
    risk = QuadraticRisk.least_squares(features, y)
    lam = np.shape(y)[0] if lam is None else lam
    prior = ridge_prior(len(risk.slope), ridge=ridge, lam=lam, penalty=penalty)
    posterior = risk.gibbs(prior, lam=lam)
    return posterior, -lam * risk.average(posterior) - posterior.kl(prior)
