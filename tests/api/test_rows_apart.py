"""A row's prediction is its own: no other row spoils it, and its place changes nothing."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_lupi as lupi
from pymc_lupi.adapter.model.compiled import compile_model
from pymc_lupi.adapter.rows.outcome import describe_outcome
from pymc_lupi.adapter.rows.predictor import ModelPredictor
from pymc_lupi.deployment.by_kernel import KernelDeployment
from pymc_lupi.deployment.by_map import Shipped
from pymc_lupi.learners.forecasting import ModelForecaster
from pymc_lupi.learners.pair import Pair

ROWS, B = 130, 0.5
X = np.linspace(0.2, 1, ROWS)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def forecaster(observe, kernel=None, **others):
    """``observe`` gets ``b * x``, and the posterior is that ``b`` is a half."""
    with pm.Model() as model:
        observe(pm.Beta("b", 2, 2) * pm.Data("x", X))
    compiled = compile_model(model)
    own = ModelPredictor(compiled, describe_outcome(compiled, "y"))
    deployment = Shipped(own)
    if kernel:
        deployment = KernelDeployment.build(lupi.marginalize(kernel), own, own, ("lab",))
    values = {"b": np.full(2000, B)} | others
    return ModelForecaster(deployment, values, Pair(model, model))


@cache
def limited(name):
    return forecaster(lambda m: LIMITED[name][0](m, name="y", observed=np.ones(ROWS, int)))


def two_classes(m):
    return pt.stack([1 - m, m], axis=-1)


def pair_of(m, observed, **named):
    cov = m[:, None, None] * np.eye(2)
    return pm.MvNormal(mu=np.zeros(2), cov=cov, observed=np.c_[observed, observed], **named)


# Each with the log density of 1. All need a positive parameter.
LIMITED = {
    "scale": (lambda m, **y: pm.Normal(mu=0, sigma=m, **y), lambda m: stats.norm.logpdf(1, 0, m)),
    "gamma": (
        lambda m, **y: pm.Gamma(mu=m, sigma=m / 2, **y),
        lambda m: stats.gamma.logpdf(1, 4, scale=m / 4),
    ),
    "chance": (lambda m, **y: pm.Bernoulli(p=m, **y), np.log),
    "rate": (lambda m, **y: pm.Poisson(mu=m, **y), lambda m: np.log(m) - m),
    "classes": (lambda m, **y: pm.Categorical(p=two_classes(m), **y), np.log),
    "zeros": (
        lambda m, **y: pm.ZeroInflatedPoisson(psi=m, mu=1, **y),
        lambda m: np.log(m) - 1,
    ),
    "components": (
        lambda m, **y: pm.NormalMixture(w=[0.3, 0.7], mu=[0, 2], sigma=m[:, None], **y),
        lambda m: stats.norm.logpdf(1, 0, m),
    ),
    "censored": (
        lambda m, **y: pm.Censored(dist=pm.Exponential.dist(m), lower=None, upper=1, **y),
        lambda m: -m,
    ),
    "truncated": (
        lambda m, **y: pm.Truncated(dist=pm.Exponential.dist(m), lower=0.5, **y),
        lambda m: np.log(m) - m / 2,
    ),
    "vector": (pair_of, lambda m: 2 * stats.norm.logpdf(1, 0, np.sqrt(m))),
}


@pytest.mark.parametrize("name", [*list(LIMITED)[:4], *map(slow, list(LIMITED)[4:])])
def test_a_row_out_of_range_is_impossible_alone_and_is_named(name):
    own, x = limited(name), np.array([0.5, 1.0, 0.7, -1.0, 0.3])
    rows = {"x": x, "y": np.ones((5, 2) if name == "vector" else 5)}
    scores = own.log_score(rows, 0)
    np.testing.assert_allclose(scores[x > 0], LIMITED[name][1](B * x[x > 0]))
    assert scores[3] == -np.inf
    with pytest.raises(lupi.LupiError, match="row 3 of the new rows"):
        own.predict(rows, 0)


def test_a_row_is_named_by_its_place_among_all_the_blocks():
    x = np.where(np.arange(300) == 277, 2.1, 1.0)
    with pytest.raises(lupi.LupiError, match="row 277 of the new rows"):
        limited("chance").predict({"x": x}, 0)


def test_a_mean_that_does_not_exist_is_infinite():
    own = forecaster(lambda m: pm.Pareto("y", m, 1.0, observed=1 + X))
    np.testing.assert_allclose(own.predict({"x": [1.0, 4.0]}, 0)["mean"], [np.inf, 2])


def noisy_lab(rows, rng):
    return {"lab": rng.normal(size=len(rows["x"]))}


@cache
def marginalized():
    def observe(m):
        pm.Normal("y", pm.Data("lab", X[::-1]), m, observed=X)

    return forecaster(observe, noisy_lab)


def test_under_a_kernel_too_a_row_out_of_range_spoils_no_other():
    rows = pd.DataFrame({"x": [2.0, -1.0, 4.0], "y": 0.5})
    expected = stats.norm.logpdf(0.5, 0, np.sqrt([2, 5]))
    np.testing.assert_allclose(
        marginalized().log_score(rows, 0), np.insert(expected, 1, -np.inf), atol=0.03
    )
    with pytest.raises(lupi.LupiError, match="row 1 of the new rows"):
        marginalized().predict(rows, 0)
