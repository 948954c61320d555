"""Gaussian processes whose noise depends on the PI.

The latent function is written in the eigenvectors of the training rows' kernel matrix, with
standard normal weights. What those leave unexplained at a new row is integrated out as extra
noise, so predictions are the exact process's.
"""

from collections.abc import Callable

import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from pymc_lupi.errors import LupiError
from pymc_lupi.learners.pair import Pair
from pymc_lupi.models.noise import average_noise
from pymc_lupi.models.outcomes import Likelihood
from pymc_lupi.models.scores import noise_scale
from pymc_lupi.models.training import Training
from pymc_lupi.solvers import checks
from pymc_lupi.solvers.kernels import kernel_basis, squared_exponential

MAX_ROWS = 200
# Directions with less of the prior variance than this join the noise, and need no sampling.
_CUTOFF = 1e-4
# Keeps a confidently wrong draw's likelihood above 0, where its gradient is defined.
_LEAST_PROBABILITY = 1e-12
# A draw fixes f at the training rows alone, and is scored there as if it fixed f everywhere.
_UNCERTIFIED = (
    "A Gaussian process's basis comes from the training rows, so no certificate holds. Pass "
    "holdout= with a loss for a guaranteed gain, or give `linear` or `glm` features that were "
    "fixed beforehand."
)

type Latent = Callable[[], tuple[pt.TensorVariable, pt.TensorVariable]]


def gp_regression(
    x: ArrayLike,
    x_star: ArrayLike,
    y: ArrayLike,
    *,
    lengthscale: float | None = None,
    amplitude: float = 1.0,
    privileged_prior_sd: float = 1.0,
    noise_prior_sd: float = 1.0,
    split: float = 0.0,
    random_seed: int = 0,
) -> Pair:
    """Gaussian-process regression with privileged noise, on at most 200 rows.

    Row i has noise ``sigma · exp(x*_i · noise_weights)``. The deployed model has the mean variance.

    Parameters
    ----------
    x, x_star : array or DataFrame of shape (rows, columns)
    y : array of shape (rows,)
    lengthscale : float, optional
        Of the squared-exponential kernel; the square root of the number of columns by default.
    amplitude : float
        The prior standard deviation of the function, whose prior mean is 0.
    privileged_prior_sd, noise_prior_sd, split, random_seed
        As in :func:`linear`.

    Returns
    -------
    Pair

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_lupi as lupi
    >>> x, x_star, noise = np.random.default_rng(1).normal(size=(3, 40))
    >>> pair = lupi.models.gp_regression(x, x_star, np.sin(2 * x) + 0.3 * np.exp(x_star) * noise)
    >>> [variable.name for variable in pair.never.free_RVs]
    ['white', 'sigma']
    """
    checks.positive(privileged_prior_sd=privileged_prior_sd, noise_prior_sd=noise_prior_sd)
    training = Training.read(x, x_star, y, Likelihood.learn(y, "normal", ("normal",)))
    rows, source = training.split(split, random_seed)
    latent = _latent(rows, lengthscale, amplitude)
    with pm.Model() as never:
        mean, variance = latent()
        rows.outcome.observe(mean, rows.y, noise_sd=noise_prior_sd, variance=variance)
    with pm.Model(coords={"privileged": rows.privileged_coords["privileged"]}) as always:
        mean, variance = latent()
        scale = noise_scale(pm.Data("x_star", rows.x_star), privileged_prior_sd)
        rows.outcome.observe(mean, rows.y, noise_sd=noise_prior_sd, scale=scale, variance=variance)
    untouched = (lengthscale, amplitude, noise_prior_sd) == (None, 1.0, 1.0)
    deploy = average_noise(source, "sigma", learned=not split)
    return rows.pair(never, always, deploy, default_priors=untouched, uncertified=_UNCERTIFIED)


def gp_classification(
    x: ArrayLike,
    x_star: ArrayLike,
    y: ArrayLike,
    *,
    lengthscale: float | None = None,
    amplitude: float = 3.0,
    sigma0: float = 20.0,
    tau: float = 1.0,
) -> Pair:
    """GPC+: probit classification with privileged label noise, on at most 200 rows.

    The likelihood is Φ(y f(x) / q) with q² = 1 + ``sigma0`` · exp(−‖x*‖ / ``tau``), so a label is
    doubted where x* is near 0. The baseline has q = 1, and T is the identity on f.

    Parameters
    ----------
    x, x_star : array or DataFrame of shape (rows, columns)
    y : array of shape (rows,)
        Labels: 0/1, ±1, booleans or two strings.
    lengthscale, amplitude : float
        As in :func:`gp_regression`.
    sigma0, tau : float
        The extra variance at x* = 0, and the distance over which it falls by a factor e.

    Returns
    -------
    Pair

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_lupi as lupi
    >>> x, confidence = np.random.default_rng(1).normal(size=(2, 40))
    >>> lupi.models.gp_classification(x, abs(confidence), x > 0).classes
    (False, True)
    """
    checks.positive(sigma0=sigma0, tau=tau)
    rows = Training.read(x, x_star, y, Likelihood.learn(y, "bernoulli", ("bernoulli",)))
    latent = _latent(rows, lengthscale, amplitude)

    def build(privileged: bool) -> pm.Model:
        with pm.Model() as model:
            mean, variance = latent()
            if privileged:
                distance = pt.sqrt((pm.Data("x_star", rows.x_star) ** 2).sum(axis=1))
                variance = variance + sigma0 * pt.exp(-distance / tau)
            p = pt.erfc(-mean / pt.sqrt(2 * (1 + variance))) / 2
            pm.Bernoulli(
                "y", _LEAST_PROBABILITY + (1 - 2 * _LEAST_PROBABILITY) * p, observed=rows.y
            )
        return model

    untouched = (lengthscale, tau) == (None, 1.0)
    return rows.pair(build(False), build(True), default_priors=untouched, uncertified=_UNCERTIFIED)


def _latent(rows: Training, lengthscale: float | None, amplitude: float) -> Latent:
    """A function that adds f to the current model, and returns its mean and variance given it."""
    if len(rows.y) > MAX_ROWS:
        raise LupiError(
            f"A Gaussian process takes at most {MAX_ROWS} rows, and there are {len(rows.y)}: it "
            "has a parameter for each. Pass a random subset and score the rest with `holdout=`, "
            'or use `linear` or `glm` with method="noise".'
        )
    rows.need_features("A Gaussian process")
    length = rows.x.shape[1] ** 0.5 if lengthscale is None else lengthscale
    gram = squared_exponential(rows.x, rows.x, lengthscale=length, amplitude=amplitude)
    basis, centre = kernel_basis(gram, cutoff=_CUTOFF), rows.x.mean(axis=0)
    anchors = (rows.x - centre) / length

    def latent() -> tuple[pt.TensorVariable, pt.TensorVariable]:
        x = (pm.Data("x", rows.x) - centre) / length
        distance = (x**2).sum(axis=1)[:, None] - 2 * x @ anchors.T + (anchors**2).sum(axis=1)
        features = amplitude**2 * pt.exp(-distance / 2) @ basis
        unexplained = pt.maximum(amplitude**2 - (features**2).sum(axis=1), 0)
        return features @ pm.Normal("white", shape=basis.shape[1]), unexplained

    return latent
