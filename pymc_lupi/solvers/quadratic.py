"""The quadratic Gibbs law, and the Gaussian variational laws that share its form.

A Gibbs posterior is the prior times exp(−λ r), where r is the empirical risk. If r is quadratic in
the weights and the prior is Gaussian, the posterior is Gaussian too, and log Z_λ is minus the sum
of λ times its mean risk and its divergence from the prior. Any other Gaussian law differs from it
by a quadratic *tilt*. If the tilt is the same for every data set, it can be moved into the prior,
and the law is a Gibbs posterior again. Otherwise the law is certified through its own divergence.

References
----------
"Quantifying the Value of Privileged Information Using a PAC-Bayesian Approach",
Lemma 3 and "Examples of Fixed-Feature Distributions".
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from pymc_lupi import bounds
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.options import Seed
from pymc_lupi.solvers import checks

# The share of ε that pays for estimating the empirical risk from draws.
_MONTE_CARLO_SHARE = 0.1
_BATCH = 500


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


@dataclass(frozen=True, eq=False)
class Tilt:
    """The factor exp(aᵀw − wᵀMw/2) by which a Gaussian law differs from the Gibbs posterior.

    Attributes
    ----------
    precision : ndarray of shape (size, size)
        M.
    shift : ndarray of shape (size,)
        a.

    Examples
    --------
    >>> import numpy as np
    >>> from pymc_lupi.solvers import Gaussian, QuadraticRisk, Tilt
    >>> prior = Gaussian(np.zeros(1), np.eye(1))
    >>> risk = QuadraticRisk.least_squares([[1.0], [1.0]], [1.0, 3.0])
    >>> Tilt.of(Gaussian(np.ones(1), np.eye(1) / 4), risk, prior, lam=2).precision
    array([[1.]])
    """

    precision: np.ndarray
    shift: np.ndarray

    @classmethod
    def of(cls, law: Gaussian, risk: QuadraticRisk, prior: Gaussian, *, lam: float) -> "Tilt":
        """The M and a that one fit implies."""
        checks.positive(lam=lam)
        if not law.mean.shape == prior.mean.shape == np.shape(risk.slope):
            raise LupiError("The law, the prior and the risk must be over the same weights.")
        precision, prior_precision = np.linalg.inv(law.cov), np.linalg.inv(prior.cov)
        return cls(
            precision - prior_precision - lam * np.asarray(risk.curvature),
            precision @ law.mean - prior_precision @ prior.mean - lam * np.asarray(risk.slope),
        )


def is_fixed_feature(
    fits: Sequence[tuple[Gaussian, QuadraticRisk]],
    prior: Gaussian,
    *,
    lam: float,
    tilt: Tilt | None = None,
    tolerance: float = 1e-6,
) -> bool:
    """Whether a method's Gaussian laws are all the Gibbs posterior times one fixed tilt.

    If so, they are Gibbs posteriors of the tilted prior (Lemma 3), and results about ΔZ apply.

    Parameters
    ----------
    fits : sequence of (Gaussian, QuadraticRisk)
        The law fitted to each data set, with that data set's risk.
    prior : Gaussian
    lam : float
    tilt : Tilt, optional
        The M and a that were declared before seeing data. Any one fit solves for some M and a, so
        without them the fits must come from two or more different data sets.
    tolerance : float
        The difference allowed, in units of each law's own spread.

    Examples
    --------
    >>> import numpy as np
    >>> from pymc_lupi.solvers import Gaussian, QuadraticRisk, is_fixed_feature
    >>> rng, prior = np.random.default_rng(1), Gaussian(np.zeros(2), np.eye(2))
    >>> risks = [QuadraticRisk.least_squares(rng.normal(size=(9, 2)), np.ones(9)) for _ in "ab"]
    >>> is_fixed_feature([(risk.gibbs(prior, lam=9), risk) for risk in risks], prior, lam=9)
    True
    """
    checks.positive(tolerance=tolerance)
    distinct = {np.append(risk.curvature, risk.slope).tobytes() for _, risk in fits}
    if len(distinct) < (1 if tilt else 2):
        raise LupiError(
            "Any single fit is fixed-feature for some M and a. Pass fits to two or more different "
            "data sets, or one fit with the values declared in advance as `tilt=`."
        )
    tilts = [Tilt.of(law, risk, prior, lam=lam) for law, risk in fits]
    fixed = tilt or tilts[0]
    if (np.shape(fixed.precision), np.shape(fixed.shift)) != (prior.cov.shape, prior.mean.shape):
        raise LupiError(f"`tilt` must have shapes {prior.cov.shape} and {prior.mean.shape}.")

    def mismatch(law: Gaussian, own: Tilt) -> float:
        root, precision = np.linalg.cholesky(law.cov), own.precision - fixed.precision
        slope = own.shift - fixed.shift - precision @ law.mean
        return np.abs(np.append(root.T @ precision @ root, root.T @ slope)).max()

    return all(mismatch(law, own) <= tolerance for (law, _), own in zip(fits, tilts, strict=True))


@dataclass(frozen=True)
class GaussianCertificate:
    """With probability ``1 − epsilon``, the law's true Gibbs risk is at most ``upper``.

    Attributes
    ----------
    upper : float
        1 when the certificate is vacuous.
    risk, kl : float
        The empirical Gibbs risk, and the law's divergence from the prior.
    lam, epsilon : float
    """

    upper: float
    risk: float
    kl: float
    lam: float
    epsilon: float


def gaussian_certificate(
    law: Gaussian,
    prior: Gaussian,
    loss: Callable[[np.ndarray], ArrayLike],
    *,
    lam: float | None = None,
    epsilon: float = 0.025,
    draws: int = 20_000,
    random_seed: Seed = None,
) -> GaussianCertificate:
    """Theorem 1 for any Gaussian law, fixed-feature or not, through its own KL.

    It needs independent rows, and a prior and a loss chosen without them.

    Parameters
    ----------
    law, prior : Gaussian
    loss : callable
        Takes weights of shape (draws, size), and returns losses in [0, 1] of shape (draws, rows).
    lam : float, optional
        By default the best of N·2^k, k = −4…3, with a union bound over the eight.
    epsilon : float
        The error rate. A tenth of it covers the Monte Carlo error of the empirical risk.
    draws : int
    random_seed : int or Generator, optional

    Examples
    --------
    >>> import numpy as np
    >>> from pymc_lupi.solvers import Gaussian, gaussian_certificate
    >>> x = np.random.default_rng(1).normal(size=(400, 1))
    >>> law, prior = Gaussian(np.array([4.0]), np.eye(1)), Gaussian(np.zeros(1), 9 * np.eye(1))
    >>> errors = lambda weights: (weights @ x.T > 0) != (x.T > 0)
    >>> gaussian_certificate(law, prior, errors, random_seed=1).upper < 0.03
    True
    """
    bounds.check_epsilon(epsilon)
    checks.whole(1, draws=draws)
    kl, weights = law.kl(prior), law.draw(draws, np.random.default_rng(random_seed))
    total, rows = 0.0, 0
    for batch in np.array_split(weights, math.ceil(draws / _BATCH)):
        losses = np.asarray(loss(batch), dtype=float)
        if losses.ndim != 2 or len(losses) != len(batch) or not losses.size:
            raise LupiError(f"`loss` returned shape {losses.shape}, not ({len(batch)}, rows).")
        if not ((losses >= 0) & (losses <= 1)).all():
            raise LupiError("`loss` returned a value outside [0, 1], which no certificate covers.")
        total, rows = total + losses.mean(axis=1).sum(), losses.shape[1]
    risk = float(total / draws)
    most = _chernoff_upper(risk, -math.log(_MONTE_CARLO_SHARE * epsilon) / draws)
    grid = bounds.lambda_grid(rows) if lam is None else (lam,)
    each = (1 - _MONTE_CARLO_SHARE) * epsilon / len(grid)
    upper, best = min(
        (bounds.upper_certificate(most, kl, n=rows, lam=value, epsilon=each), value)
        for value in grid
    )
    return GaussianCertificate(upper, risk, kl, best, epsilon)


def _chernoff_upper(mean: float, budget: float) -> float:
    """The largest true mean whose binary divergence from an observed one is within the budget."""

    def excess(true: float) -> float:
        return special.rel_entr(mean, true) + special.rel_entr(1 - mean, 1 - true) - budget

    top = 1 - 1e-12
    return 1.0 if mean >= top or excess(top) <= 0 else optimize.brentq(excess, mean, top)
