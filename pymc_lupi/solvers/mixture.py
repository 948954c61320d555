"""The two-component Gaussian mixture, solved exactly.

Given the labels, the Beta and Normal-Inverse-Gamma priors are conjugate. Without them, the
posterior is a mixture of those conjugate posteriors over all 2^N labellings, so for small N both
endpoints have an exact evidence and exact ancestral draws.

References
----------
"Quantifying the Value of Privileged Information Using a PAC-Bayesian Approach",
under "Gaussian Mixture Details".
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from scipy.spatial.distance import cdist

from pymc_lupi.errors import LupiError
from pymc_lupi.smc.importance import log_sum_exp
from pymc_lupi.solvers import checks
from pymc_lupi.solvers.checks import binary_labels

MAX_UNLABELLED_ROWS = 18
_BLOCK = 15_000  # densities evaluated at a time, few enough to stay in the cache


@dataclass(frozen=True, kw_only=True)
class MixturePrior:
    """weight ~ Beta; variance_k ~ InverseGamma(alpha, beta); mean_k ~ N(mean, variance_k / kappa).

    Attributes
    ----------
    concentration : tuple of two floats
        The Beta prior's pseudo-counts for the first component and for the second.
    mean, kappa : float
        The centre of every coordinate of a component's mean, and how many points it is worth.
    alpha, beta : float
        Shape and scale of each component's variance.

    Examples
    --------
    >>> from pymc_lupi.solvers import MixturePrior
    >>> MixturePrior(kappa=1.0).alpha
    2.0
    """

    concentration: tuple[float, float] = (2.0, 2.0)
    mean: float = 0.0
    kappa: float = 0.1
    alpha: float = 2.0
    beta: float = 2.0

    def __post_init__(self) -> None:
        checks.positive(kappa=self.kappa, alpha=self.alpha, beta=self.beta)
        counts = checks.finite(self.concentration, "concentration")
        if counts.shape != (2,) or (counts <= 0).any():
            raise LupiError("`concentration` must be two numbers above 0, one per component.")
        if checks.finite(self.mean, "mean").ndim:
            raise LupiError("`mean` must be one number. Centre the columns of `x` instead.")


@dataclass(frozen=True, eq=False)
class MixtureDraws:
    """Equally weighted parameters of a mixture, which predict without labels.

    Attributes
    ----------
    weight : ndarray of shape (draws,)
        The share of the second component.
    mean : ndarray of shape (draws, 2, columns)
    variance : ndarray of shape (draws, 2)
    """

    weight: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    def log_joint(self, x: ArrayLike) -> np.ndarray:
        """The log predictive density of each row with each label, of shape (rows, 2)."""
        points, (draws, _, columns) = checks.matrix(x, "x"), self.mean.shape
        if points.shape[1] != columns:
            raise LupiError(f"`x` has {points.shape[1]} columns, and the mixture has {columns}.")
        shares = np.stack([1 - self.weight, self.weight], axis=1) / draws
        height = np.log(shares) - columns / 2 * np.log(2 * np.pi * self.variance)

        def component(block: np.ndarray, k: int) -> np.ndarray:
            distance = cdist(block, self.mean[:, k], "sqeuclidean")
            return log_sum_exp(height[:, k] - distance / (2 * self.variance[:, k]))

        blocks = np.array_split(points, max(1, min(len(points), len(points) * draws // _BLOCK)))
        return np.vstack([np.c_[component(block, 0), component(block, 1)] for block in blocks])

    def log_density(self, x: ArrayLike) -> np.ndarray:
        """The log predictive density of each row."""
        return np.logaddexp(*self.log_joint(x).T)

    def ordered(self, direction: ArrayLike) -> "MixtureDraws":
        """Each draw relabelled so that its second mean lies further along ``direction``."""
        swap = (self.mean[:, 1] - self.mean[:, 0]) @ np.asarray(direction) < 0
        return MixtureDraws(
            np.where(swap, 1 - self.weight, self.weight),
            np.where(swap[:, None, None], self.mean[:, ::-1], self.mean),
            np.where(swap[:, None], self.variance[:, ::-1], self.variance),
        )


@dataclass(frozen=True, eq=False)
class MixturePosterior:
    """The conjugate posterior under each labelling that the data leave possible.

    Attributes
    ----------
    log_joint : ndarray of shape (labellings,)
        log p(x, z) for each labelling z.
    log_labels : ndarray of shape (labellings,)
        log P(z).
    concentration, kappa, alpha, beta : ndarray of shape (labellings, 2)
        The updated hyperparameters of each component.
    mean : ndarray of shape (labellings, 2, columns)
    """

    log_joint: np.ndarray
    log_labels: np.ndarray
    concentration: np.ndarray
    mean: np.ndarray
    kappa: np.ndarray
    alpha: np.ndarray
    beta: np.ndarray

    @property
    def log_z(self) -> float:
        """The log evidence: log p(x, z) with labels, and log p(x) without."""
        return float(special.logsumexp(self.log_joint))

    @property
    def conditional_log_z(self) -> float:
        """log p(x | z) with labels, which is comparable with log p(x); log p(x) without."""
        return self.log_z - float(special.logsumexp(self.log_labels))

    def draw(self, count: int, rng: np.random.Generator) -> MixtureDraws:
        """Independent draws, by ancestral sampling: labelling, variances, means, weight."""
        checks.whole(1, count=count)
        z = rng.choice(len(self.log_joint), size=count, p=special.softmax(self.log_joint))
        variance = self.beta[z] / rng.gamma(self.alpha[z])
        mean = rng.normal(self.mean[z], np.sqrt(variance / self.kappa[z])[..., None])
        weight = rng.beta(self.concentration[z, 1], self.concentration[z, 0])
        return MixtureDraws(weight, mean, variance)


def mixture_posterior(
    x: ArrayLike, labels: ArrayLike | None = None, *, prior: MixturePrior | None = None
) -> MixturePosterior:
    """The exact posterior of the mixture, with or without privileged labels.

    Parameters
    ----------
    x : array of shape (rows, columns)
    labels : array of shape (rows,), optional
        Each row's component. Without them all labellings are summed, for at most 18 rows.
    prior : MixturePrior, optional

    Examples
    --------
    >>> import numpy as np
    >>> from pymc_lupi.solvers import mixture_posterior
    >>> x, labels = [-2.1, -1.7, 1.9, 2.4], [0, 0, 1, 1]
    >>> never, always = mixture_posterior(x), mixture_posterior(x, labels)
    >>> always.log_z < never.log_z < always.conditional_log_z
    True
    >>> always.draw(100, np.random.default_rng(1)).mean.shape
    (100, 2, 1)
    """
    points = checks.matrix(x, "x")
    if labels is not None:
        labellings = binary_labels(labels, "labels").codes[None]
        checks.same_rows(x=points, labels=labellings[0])
    elif len(points) <= MAX_UNLABELLED_ROWS:
        labellings = (np.arange(2 ** len(points))[:, None] >> np.arange(len(points))) & 1
    else:
        raise LupiError(
            f"The exact sum over labellings takes at most {MAX_UNLABELLED_ROWS} rows, and `x` has "
            f"{len(points)}. Use `lupi.evidence(lupi.models.mixture(x, labels).never)`."
        )
    return _conjugate_update(points, labellings, prior or MixturePrior())


def _conjugate_update(
    x: np.ndarray, labellings: np.ndarray, prior: MixturePrior
) -> MixturePosterior:
    members = np.stack([1 - labellings, labellings], axis=1).astype(float)
    centred, columns = x - prior.mean, x.shape[1]
    count, total = members.sum(axis=-1), members @ centred
    kappa, alpha = prior.kappa + count, prior.alpha + count * columns / 2
    beta = prior.beta + (members @ (centred**2).sum(axis=1) - (total**2).sum(axis=-1) / kappa) / 2
    concentration = count + prior.concentration
    log_labels = special.betaln(*concentration.T) - special.betaln(*prior.concentration)
    log_points = (
        columns / 2 * (np.log(prior.kappa / kappa) - count * np.log(2 * np.pi))
        + (prior.alpha * np.log(prior.beta) - special.gammaln(prior.alpha))
        - (alpha * np.log(beta) - special.gammaln(alpha))
    )
    mean = prior.mean + total / kappa[..., None]
    log_joint = log_labels + log_points.sum(axis=1)
    return MixturePosterior(log_joint, log_labels, concentration, mean, kappa, alpha, beta)
