"""Heteroscedastic dropout: Gaussian dropout on the features, with a variance set by the PI.

Multiplying the features by Gaussian noise adds Gaussian noise to a linear score, so the dropout is
integrated out and needs no sampling. The deployed model has one rate, as the baseline does.
"""

import numpy as np
from numpy.typing import ArrayLike

from pymc_lupi.comparison.pair import Pair
from pymc_lupi.methods.base import Builder, Tags
from pymc_lupi.methods.building.noise import average_noise
from pymc_lupi.methods.building.rows import BuilderRows
from pymc_lupi.methods.building.terms import Priors, PymcModel, linear_score, noise_scale
from pymc_lupi.methods.forecasts import DrawForecaster, Score, dot, linear
from pymc_lupi.results.record import Arrays
from pymc_lupi.results.table import TableRecord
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
    import pymc as pm

    checks.positive(dropout_prior_sd=dropout_prior_sd)
    priors = Priors(prior_sd, privileged_prior_sd, intercept_prior_sd, noise_prior_sd)
    training = BuilderRows.read(x, x_star, y, family)
    training.need_features("Dropout")
    rows, source = training.split(split, random_seed)

    def build(privileged: bool) -> PymcModel:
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


class Dropout(Builder):
    """Its linear score has the variance that the dropout adds."""

    def restore(self, table: TableRecord, draws: Arrays, *, deployed: bool) -> DrawForecaster:
        return DrawForecaster(table.target, draws, _score)


def _score(x: np.ndarray, draws: Arrays) -> Score:
    spread = (draws["dropout"] * draws["weights"].T).T
    return linear(x, draws)[0], dot(x**2, spread**2)


METHOD = Dropout(
    "heteroscedastic_dropout",
    "Each row's dropout rate",
    Tags(("number", "binary", "classes"), role="noise"),
    heteroscedastic_dropout,
)
