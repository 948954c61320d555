"""Linear and generalised linear models, with three ways to use a privileged column."""

from functools import partial
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from pymc_lupi.deployment.marginalization import marginalize
from pymc_lupi.learners.pair import Pair
from pymc_lupi.models.averaging import fit_kernel, partly_known
from pymc_lupi.models.noise import average_noise
from pymc_lupi.models.outcomes import CLASSES, COUNTS, Likelihood
from pymc_lupi.models.scores import Priors, linear_score, noise_scale
from pymc_lupi.models.training import Training
from pymc_lupi.solvers import checks
from pymc_lupi.solvers.linear_kernel import LinearKernel

METHODS = ("marginalize", "noise", "drop")
_OVERDISPERSED = (
    "The baseline is a negative binomial, because the deployed counts are overdispersed too and "
    "would otherwise win with no help from the PI."
)


def linear(
    x: ArrayLike,
    x_star: ArrayLike,
    y: ArrayLike,
    *,
    method: str = "marginalize",
    known: ArrayLike | None = None,
    prior_sd: float = 1.0,
    privileged_prior_sd: float = 1.0,
    intercept_prior_sd: float = 2.5,
    noise_prior_sd: float = 1.0,
    split: float = 0.0,
    random_seed: int = 0,
) -> Pair:
    """Linear regression with privileged columns.

    Parameters
    ----------
    x, x_star : array or DataFrame of shape (rows, columns)
        The ordinary and the privileged columns. Text and categorical columns become indicators.
    y : array of shape (rows,)
    method : {"marginalize", "noise", "drop"}
        ``"marginalize"`` fits the PI as a covariate, and averages the prediction over a linear
        model of x* given x. ``"noise"`` scales each row's noise by ``exp(x* · noise_weights)``,
        and deploys the mean variance. ``"drop"`` fits it as a covariate and deploys with x* = 0.
    known : boolean array of shape (rows,) or (rows, columns), optional
        Where the PI was measured. The other entries are ignored and may be NaN; their rows count.
    prior_sd, privileged_prior_sd, intercept_prior_sd : float
        Scales of the normal priors on the weights of x, those of x*, and the intercept.
    noise_prior_sd : float
        Scale of the half-normal prior on ``sigma``.
    split : float
        The share of rows set aside to learn the deployment map, which makes the certificate about
        the deployed model itself. With 0 it is about a stand-in, ``result.certified``, and the map
        is learned again without each row that is scored.
    random_seed : int
        Chooses the rows of that split.

    Returns
    -------
    Pair

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_lupi as lupi
    >>> x, x_star, noise = np.random.default_rng(1).normal(size=(3, 50))
    >>> pair = lupi.models.linear(x, x_star, x + np.exp(x_star) * noise, method="noise")
    >>> [variable.name for variable in pair.always.free_RVs]
    ['intercept', 'weights', 'noise_weights', 'sigma']
    """
    training = Training.read(x, x_star, y, Likelihood.learn(y, "normal", ("normal",)), known)
    priors = Priors(prior_sd, privileged_prior_sd, intercept_prior_sd, noise_prior_sd)
    return _regression(training, priors, method, split, random_seed)


def glm(
    x: ArrayLike,
    x_star: ArrayLike,
    y: ArrayLike,
    *,
    family: str = "bernoulli",
    method: str = "marginalize",
    known: ArrayLike | None = None,
    prior_sd: float = 1.0,
    privileged_prior_sd: float = 1.0,
    intercept_prior_sd: float = 2.5,
    noise_prior_sd: float = 1.0,
    split: float = 0.0,
    random_seed: int = 0,
) -> Pair:
    """Logistic, multinomial or count regression with privileged columns.

    Parameters
    ----------
    x, x_star : array or DataFrame of shape (rows, columns)
    y : array of shape (rows,)
        Labels or counts. Binary labels may be 0/1, ±1, booleans or two strings.
    family : {"bernoulli", "categorical", "poisson", "negative_binomial"}
        ``"logistic"`` and ``"multinomial"`` also name the first two. A Poisson model that is
        averaged over its PI is overdispersed, so its baseline is a negative binomial.
    method : {"marginalize", "noise", "drop"}
        As in :func:`linear`. A noise scale divides the logits, or multiplies a count's ``sigma``,
        the coefficient of variation of its rate.
    known, prior_sd, privileged_prior_sd, intercept_prior_sd, noise_prior_sd, split, random_seed
        As in :func:`linear`.

    Returns
    -------
    Pair

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_lupi as lupi
    >>> x, x_star = np.random.default_rng(1).normal(size=(2, 50))
    >>> lupi.models.glm(x, x_star, np.where(x + x_star > 0, "ill", "well")).classes
    ('ill', 'well')
    """
    outcome = Likelihood.learn(y, family, CLASSES + COUNTS)
    priors = Priors(prior_sd, privileged_prior_sd, intercept_prior_sd, noise_prior_sd)
    training = Training.read(x, x_star, y, outcome, known)
    return _regression(training, priors, method, split, random_seed)


# --write-models prints these functions and those that they call.
def baseline_model(coords: Any, observe: Any, priors: Priors, x: Any, y: Any) -> pm.Model:
    """The regression on x alone, which never sees the privileged columns."""
    with pm.Model(coords=coords) as model:
        observe(linear_score(pm.Data("x", x), priors), y, priors.noise_prior_sd)
    return model


def covariate_model(
    coords: Any, observe: Any, priors: Priors, x: Any, y: Any, x_star: Any, x_star_cov: Any = None
) -> pm.Model:
    """The regression on x and x*. Entries of x* that are only estimated add their variance."""
    dims = ("privileged", "class") if "class" in coords else ("privileged",)
    with pm.Model(coords=coords) as model:
        score, variance = linear_score(pm.Data("x", x), priors), None
        weights = pm.Normal("privileged_weights", 0, priors.privileged_prior_sd, dims=dims)
        score = score + pm.Data("x_star", x_star) @ weights
        if x_star_cov is not None:
            cov = pm.Data("x_star_cov", x_star_cov)
            variance = pt.maximum((pt.dot(cov, weights) * weights).sum(axis=1), 0)
        observe(score, y, priors.noise_prior_sd, variance=variance)
    return model


def noise_model(coords: Any, observe: Any, priors: Priors, x: Any, y: Any, x_star: Any) -> pm.Model:
    """The regression on x, with noise that depends on x*."""
    with pm.Model(coords=coords) as model:
        score = linear_score(pm.Data("x", x), priors)
        scale = noise_scale(pm.Data("x_star", x_star), priors.privileged_prior_sd)
        observe(score, y, priors.noise_prior_sd, scale=scale)
    return model


def _regression(training: Training, priors: Priors, method: str, split: float, seed: int) -> Pair:
    checks.one_of("method", method, METHODS)
    plain = training.outcome
    fields: dict[str, Any] = {}
    if plain.family == "poisson" and method != "drop":
        plain, fields["notes"] = Likelihood("negative_binomial"), (_OVERDISPERSED,)
    if training.encoder.blanks == "keep" and method != "marginalize":
        training = training.with_blanks("flag" if method == "noise" else "zero")
    rows, source = training.split(split if method != "drop" else 0, seed)
    model, outcome, containers = covariate_model, rows.outcome, {"x_star": rows.x_star}
    if method == "noise":
        model, outcome = noise_model, plain  # type: ignore[assignment]
        variable = None if plain.family in CLASSES else "sigma"
        fields["deploy"] = average_noise(source, variable, learned=not split)
    elif training.encoder.blanks == "keep":
        containers, more = partly_known(rows, source, priors.prior_sd)
        fields |= more
    elif method == "marginalize":
        fields["deploy"] = (
            marginalize(LinearKernel.fit(source.x, source.x_star, prior_sd=priors.prior_sd))
            if split
            else marginalize(fit=partial(fit_kernel, prior_sd=priors.prior_sd))
        )
    always = model(rows.privileged_coords, outcome.observe, priors, rows.x, rows.y, **containers)
    never = baseline_model(rows.coords, plain.observe, priors, rows.x, rows.y)
    return rows.pair(never, always, stand_in=priors.stand_in(), **fields)
