"""The paper's two-component mixture, whose PI is each point's component."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from scipy import stats

from pymc_lupi.comparison.pair import Pair
from pymc_lupi.errors import LupiError
from pymc_lupi.methods.building.rows import BuilderRows, Columns, Encoder
from pymc_lupi.methods.building.scaling import StandIn
from pymc_lupi.methods.building.terms import Likelihood
from pymc_lupi.results.record import Arrays
from pymc_lupi.solvers import checks
from pymc_lupi.solvers.mixture import MixturePrior
from pymc_lupi.tables.frames import as_pandas


def mixture(
    x: ArrayLike, labels: ArrayLike, *, loss: str = "joint", prior: MixturePrior | None = None
) -> Pair:
    """Two isotropic Gaussians, fitted without and with each point's component.

    T is the identity, and the gain is in the log density of x. ``predict`` gives each new point's
    probability of each component.

    Parameters
    ----------
    x : array or DataFrame of shape (rows, columns)
    labels : array of shape (rows,)
        Each point's component: 0/1, ±1, booleans or two strings.
    loss : {"joint", "conditional"}
        The oracle's evidence is p(x, z), as in the paper, or p(x | z). The first is of more data
        than p(x), so its ΔZ is never positive. Both give the same posterior.
    prior : lupi.solvers.MixturePrior, optional

    Returns
    -------
    Pair

    Examples
    --------
    >>> import pymc_lupi as lupi
    >>> pair = lupi.models.mixture([-2.1, -1.7, 1.9, 2.4], ["a", "a", "b", "b"])
    >>> [variable.name for variable in pair.never.free_RVs]
    ['weight', 'variance', 'mean']
    """
    checks.one_of("loss", loss, ("joint", "conditional"))
    if not isinstance(prior, MixturePrior | None):
        raise LupiError("`prior` must be a `lupi.solvers.MixturePrior`.")
    labels = as_pandas(labels)
    components, features = checks.binary_labels(labels, "labels"), Columns.learn(x, "x")
    points, codes = features.complete(x), components.codes
    checks.same_rows(x=points, labels=codes)
    name = getattr(labels, "name", None) or "labels"
    encoder = Encoder(
        features, Columns.learn(codes, "x_star"), Likelihood("bernoulli", components.classes), name
    )
    rows = BuilderRows(points, codes[:, None], codes, encoder)
    rows.need_features("A mixture")
    chosen = prior or MixturePrior()
    if prior is None:
        _check_scale(rows, chosen)
    coords = rows.coords | {"component": [str(label) for label in components.classes]}

    with pm.Model(coords=coords) as never:
        weight, log_density = _components(points, chosen)
        first, second = log_density[:, 0] + pt.log1p(-weight), log_density[:, 1] + pt.log(weight)
        pm.Potential("density", pt.logaddexp(first, second))
    with pm.Model(coords=coords) as always:
        weight, log_density = _components(points, chosen)
        z = pm.Data("labels", codes)
        pm.Potential("density", (1 - z) * log_density[:, 0] + z * log_density[:, 1])
        if loss == "joint":
            pm.Bernoulli("z", weight, observed=z)
        else:
            # Dividing by P(z) changes the evidence and leaves the posterior alone.
            share = _log_labelling(z, chosen) / z.shape[0]
            pm.Potential("z", pm.logp(pm.Bernoulli.dist(weight), z) - share)
    return rows.pair(
        never,
        always,
        stand_in=None,
        target="density",
        privileged=("labels",),
        predictive=_component,
        encode=partial(_encode, encoder),
    )


def _check_scale(rows: BuilderRows, prior: MixturePrior) -> None:
    """Given the components, each column is a regression on their indicators."""
    noise = stats.invgamma(prior.alpha, scale=prior.beta).logpdf
    stand_in = StandIn(0, prior.kappa**-0.5, noise, relative=True, privileged=False)
    indicators = np.eye(2)[rows.y]
    for name, column in zip(rows.encoder.features.names, rows.x.T, strict=True):
        stand_in.check(indicators, rows.x[:, :0], column, [name] * 3, units=True)


def _components(x: np.ndarray, prior: MixturePrior) -> tuple[pt.TensorVariable, pt.TensorVariable]:
    """The second component's weight, and each row's log density under each component."""
    weight = pm.Beta("weight", prior.concentration[1], prior.concentration[0])
    variance = pm.InverseGamma("variance", prior.alpha, prior.beta, dims="component")
    sd = pt.sqrt(variance / prior.kappa)[:, None]
    mean = pm.Normal("mean", prior.mean, sd, dims=("component", "feature"))
    return weight, _log_density(pm.Data("x", x), mean, variance)


def _log_density(
    x: pt.TensorVariable, mean: pt.TensorVariable, variance: pt.TensorVariable
) -> pt.TensorVariable:
    distance = (x**2).sum(axis=1)[:, None] - 2 * x @ mean.T + (mean**2).sum(axis=1)
    return -(distance / variance + x.shape[1] * pt.log(2 * np.pi * variance)) / 2


def _log_labelling(z: pt.TensorVariable, prior: MixturePrior) -> pt.TensorVariable:
    """log P(z), with the weight integrated out."""
    first, second = map(np.float64, prior.concentration)
    updated = pt.special.betaln(first + (1 - z).sum(), second + z.sum())
    return updated - pt.special.betaln(first, second)


def _component(model: pm.Model) -> tuple[Any, Any]:
    log_density = _log_density(model["x"], model["mean"], model["variance"])
    log_odds = pm.math.logit(model["weight"]) + log_density[:, 1] - log_density[:, 0]
    return pm.Bernoulli.dist(logit_p=log_odds), None


def _encode(encoder: Encoder, new_rows: Any) -> Arrays:
    rows = encoder(new_rows)
    return {"x": rows["x"]} | ({"labels": rows["y"]} if "y" in rows else {})
