"""TRAM (transfer and marginalise): features that a privileged head trains for a plain one.

The first stage trains a layer of features of x under a head that also reads the PI. The PI explains
away noise in the labels, which the features then need not fit. The second stage freezes them, and
fits a head that reads them alone. The baseline's features are trained without the PI.
"""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from pymc_lupi.comparison.pair import Pair
from pymc_lupi.methods.base import Builder, Recipe, Tags
from pymc_lupi.methods.building.network import Stages, fit_network
from pymc_lupi.methods.building.rows import BuilderRows
from pymc_lupi.methods.building.terms import Priors, PymcModel
from pymc_lupi.methods.forecasts import DrawForecaster, Score, dot
from pymc_lupi.results.comparison import PotentialNote
from pymc_lupi.results.record import Arrays
from pymc_lupi.results.table import TableRecord
from pymc_lupi.results.upgrade import tram_layer
from pymc_lupi.solvers import checks
from pymc_lupi.tables.dataset import Dataset

_NOTE = PotentialNote(
    "ΔZ and D_T are about the plain head, given features that were trained with the PI or without "
    "it. That head reads no PI, so the oracle's gain is the deployed gain."
)


def tram(
    x: ArrayLike,
    x_star: ArrayLike,
    y: ArrayLike,
    *,
    family: str | None = None,
    hidden: int = 3,
    feature_prior_sd: float = 1.0,
    prior_sd: float = 1.0,
    intercept_prior_sd: float = 2.5,
    noise_prior_sd: float = 1.0,
    split: float = 0.0,
    random_seed: int = 0,
) -> Pair:
    """Transfer and marginalise: train features with the PI, then a plain head on them.

    The first stage is a point estimate of tanh features of x, with a linear head that reads them
    and x*. ``.always`` is the second stage: a Bayesian head on those features, which are frozen,
    so its loss cannot train them. The baseline has the same two stages, with no PI in the first.

    Parameters
    ----------
    x, x_star : array or DataFrame of shape (rows, columns)
    y : array of shape (rows,)
    family : {"normal", "bernoulli", "categorical"}, optional
        As in :func:`heteroscedastic_dropout`.
    hidden : int
        The number of shared features.
    feature_prior_sd : float
        Scale of the normal prior on the first stage's weights; on those of x, it is divided by
        the square root of their number.
    prior_sd, intercept_prior_sd, noise_prior_sd : float
        The plain head's priors, as in :func:`linear`.
    split : float
        The share of rows set aside for the features, which makes the certificate about the deployed
        model itself. With 0 they are trained on the head's rows, and again inside each fold.
    random_seed : int
        Chooses that split, and the initial weights.

    Returns
    -------
    Pair

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_lupi as lupi
    >>> x, x_star = np.random.default_rng(1).normal(size=(2, 50))
    >>> pair = lupi.models.tram(x, x_star, np.tanh(2 * x) + x_star)
    >>> [variable.name for variable in pair.always.free_RVs]
    ['intercept', 'head', 'sigma']
    """
    checks.whole(1, hidden=hidden)
    checks.positive(feature_prior_sd=feature_prior_sd)
    priors = Priors(prior_sd, intercept_prior_sd=intercept_prior_sd, noise_prior_sd=noise_prior_sd)
    training = BuilderRows.read(x, x_star, y, family)
    training.need_features("TRAM")
    rows, source = training.split(split, random_seed)
    learn = partial(_features, hidden=hidden, prior_sd=feature_prior_sd, seed=random_seed)
    plain, privileged = partial(learn, privileged=False), partial(learn, privileged=True)
    never, always = (_plain_head(rows, priors, stage(source)) for stage in (plain, privileged))
    return rows.pair(
        never,
        always,
        stand_in=priors.stand_in(),
        privileged=(),
        carried=("hidden_weights", "hidden_bias"),
        notes=(_NOTE,),
        **Stages(rows, source, privileged, plain).fields(),
    )


def _features(
    rows: BuilderRows, *, privileged: bool, hidden: int, prior_sd: float, seed: int
) -> Arrays:
    direct = rows.x_star if privileged else rows.x_star[:, :0]
    classes = len(rows.outcome.classes or ())
    network = fit_network(
        direct, rows.x, rows.y, classes=classes, hidden=hidden, prior_sd=prior_sd, seed=seed
    )
    return {"hidden_weights": network.hidden_weights, "hidden_bias": network.hidden_bias}


def _plain_head(rows: BuilderRows, priors: Priors, frozen: Arrays) -> PymcModel:
    import pymc as pm
    import pytensor.tensor as pt

    outcome = rows.outcome
    with pm.Model(coords=outcome.coords | {"unit": range(len(frozen["hidden_bias"]))}) as model:
        weights, bias = (pm.Data(name, frozen[name]) for name in ("hidden_weights", "hidden_bias"))
        features = pt.tanh(pm.Data("x", rows.x) @ weights + bias)
        intercept = pm.Normal("intercept", 0, priors.intercept_prior_sd, dims=outcome.dims or None)
        head = pm.Normal("head", 0, priors.prior_sd, dims=("unit", *outcome.dims))
        outcome.observe(intercept + features @ head, rows.y, noise_sd=priors.noise_prior_sd)
    return model


class Tram(Builder):
    """Each model has frozen features of its own, which are saved."""

    def state(self, rows: Dataset, pair: Pair) -> Recipe:
        models: Recipe = {"carried": pair.always, "baseline": pair.never}
        return {key: {n: m[n].get_value() for n in pair.carried} for key, m in models.items()}

    def restore(self, table: TableRecord, draws: Arrays, *, deployed: bool) -> DrawForecaster:
        layer = tram_layer(self.stored(table), deployed=deployed)
        return DrawForecaster(table.target, draws, partial(_score, layer))


def _score(layer: Arrays, x: np.ndarray, draws: Arrays) -> Score:
    features = np.tanh(x @ layer["hidden_weights"] + layer["hidden_bias"])
    return draws["intercept"] + dot(features, draws["head"]), 0.0


METHOD = Tram(
    "tram",
    "Inputs of the head that trains a layer of features",
    Tags(("number", "binary", "classes")),
    tram,
)
