"""Heteroscedastic dropout: Gaussian dropout on the features, with a variance set by the PI."""

import pymc as pm
from numpy.typing import ArrayLike

from pymc_lupi.comparison.pair import Pair
from pymc_lupi.methods.building.noise import average_noise
from pymc_lupi.methods.building.outcomes import CLASSES, Likelihood
from pymc_lupi.methods.building.rows import Training
from pymc_lupi.methods.building.scores import Priors, linear_score, noise_scale
from pymc_lupi.solvers import checks


def heteroscedastic_dropout(
    x: ArrayLike,
    x_star: ArrayLike,
    y: ArrayLike,
    *,
    family: str | None = None,
    dropout_prior_sd: float = 0.5,
    prior_sd: float = 1.0,
    privileged_prior_sd: float = 0.5,
    intercept_prior_sd: float = 2.5,
    noise_prior_sd: float = 1.0,
    split: float = 0.0,
    random_seed: int = 0,
) -> Pair:
    """A linear head on features that are multiplied by Gaussian noise.

    Each feature of row i is multiplied by N(1, s_i²), with s_i = ``dropout`` · exp(x*_i ·
    ``noise_weights``), and the multipliers are integrated out. The baseline has a constant rate,
    and the deployed model the root mean square of the rows' rates.

    Parameters
    ----------
    x, x_star : array or DataFrame of shape (rows, columns)
    y : array of shape (rows,)
    family : {"normal", "bernoulli", "categorical"}, optional
        By default, text, two whole values, or the codes of up to ten classes are labels.
    dropout_prior_sd : float
        Scale of the half-normal prior on ``dropout``.
    prior_sd, privileged_prior_sd, intercept_prior_sd, noise_prior_sd, split, random_seed
        As in :func:`linear`.

    Returns
    -------
    Pair

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_lupi as lupi
    >>> x, x_star, noise = np.random.default_rng(1).normal(size=(3, 50))
    >>> pair = lupi.models.heteroscedastic_dropout(x, x_star, x * (1 + np.exp(x_star) * noise))
    >>> [variable.name for variable in pair.never.free_RVs]
    ['intercept', 'weights', 'dropout', 'sigma']
    """
    checks.positive(dropout_prior_sd=dropout_prior_sd)
    priors = Priors(prior_sd, privileged_prior_sd, intercept_prior_sd, noise_prior_sd)
    training = Training.read(x, x_star, y, Likelihood.learn(y, family, ("normal", *CLASSES)))
    training.need_features("Dropout")
    rows, source = training.split(split, random_seed)

    def build(privileged: bool) -> pm.Model:
        with pm.Model(coords=rows.privileged_coords if privileged else rows.coords) as model:
            features = pm.Data("x", rows.x)
            score = linear_score(features, priors)
            spread = pm.HalfNormal("dropout", dropout_prior_sd) * features
            if privileged:
                spread *= noise_scale(pm.Data("x_star", rows.x_star), privileged_prior_sd)[:, None]
            variance = spread**2 @ model["weights"] ** 2
            rows.outcome.observe(score, rows.y, noise_prior_sd, variance=variance)
        return model

    deploy = average_noise(source, "dropout", learned=not split)
    return rows.pair(build(False), build(True), deploy, stand_in=priors.stand_in(usual=0.5))
