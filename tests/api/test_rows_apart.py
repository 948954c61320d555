"""A row's prediction is its own: no other row spoils it, and its place changes nothing."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_lupi as lupi
from pymc_lupi.comparison.deployment.by_kernel import KernelDeployment
from pymc_lupi.comparison.deployment.by_map import Shipped
from pymc_lupi.comparison.forecasting import ModelForecaster
from pymc_lupi.comparison.pair import Pair
from pymc_lupi.solvers.forecasts import CENTRAL, log_score, predict
from pymc_lupi.wrapping.model.compiled import compile_model
from pymc_lupi.wrapping.rows.outcome import describe_outcome
from pymc_lupi.wrapping.rows.predictor import ModelPredictor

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


def predicted(model, rows):
    found = predict(model, rows, 0, interval=not model.categorical)
    return dict(zip(("mean", "lower", "upper"), found, strict=False))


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
    scores = log_score(own, rows, 0)
    np.testing.assert_allclose(scores[x > 0], LIMITED[name][1](B * x[x > 0]))
    assert scores[3] == -np.inf
    with pytest.raises(lupi.LupiError, match="row 3 of the new rows"):
        predicted(own, rows)


def test_a_row_is_named_by_its_place_among_all_the_blocks():
    x = np.where(np.arange(300) == 277, 2.1, 1.0)
    with pytest.raises(lupi.LupiError, match="row 277 of the new rows"):
        predicted(limited("chance"), {"x": x})


def test_a_mean_that_does_not_exist_is_infinite():
    own = forecaster(lambda m: pm.Pareto("y", m, 1.0, observed=1 + X))
    np.testing.assert_allclose(predicted(own, {"x": [1.0, 4.0]})["mean"], [np.inf, 2])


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
        log_score(marginalized(), rows, 0), np.insert(expected, 1, -np.inf), atol=0.03
    )
    with pytest.raises(lupi.LupiError, match="row 1 of the new rows"):
        predicted(marginalized(), rows)


def cut(law, lower, upper):
    """The quantiles of a SciPy distribution between bounds."""
    return lambda share: law.ppf(law.cdf(lower) + share * (law.cdf(upper) - law.cdf(lower)))


# Each with its quantiles where ``m`` is 2.
DRAWN = {
    "count": (lambda m, **y: pm.Poisson(mu=500 * m, **y), stats.poisson(1000).ppf),
    "censored": (
        lambda m, **y: pm.Censored(dist=pm.Normal.dist(m), lower=None, upper=3, **y),
        lambda share: stats.norm(2).ppf(share).clip(max=3),
    ),
    "truncated": (
        lambda m, **y: pm.Truncated(dist=pm.LogNormal.dist(m, 0.5), lower=0.9 * m, **y),
        cut(stats.lognorm(0.5, scale=np.exp(2)), 1.8, np.inf),
    ),
    "gamma": (lambda m, **y: pm.Gamma(alpha=9 * m, beta=2, **y), stats.gamma(18, scale=0.5).ppf),
    "successes": (lambda m, **y: pm.Binomial(n=900, p=m / 4, **y), stats.binom(900, 0.5).ppf),
    "overdispersed": (
        lambda m, **y: pm.NegativeBinomial(n=50, p=m / 20, **y),
        stats.nbinom(50, 0.1).ppf,
    ),
    "far tail": (
        lambda m, **y: pm.TruncatedNormal(mu=-5 * m, lower=0.9, **y),
        stats.truncnorm(10.9, np.inf, -10).ppf,
    ),
    "truncated t": (
        lambda m, **y: pm.Truncated(dist=pm.StudentT.dist(4, m), lower=0, upper=3, **y),
        cut(stats.t(4, 2), 0, 3),
    ),
    "truncated weibull": (
        lambda m, **y: pm.Truncated(dist=pm.Weibull.dist(3, m), upper=2, **y),
        cut(stats.weibull_min(3, scale=2), 0, 2),
    ),
    "uncensored": (
        lambda m, **y: pm.Censored(
            dist=pm.Gamma.dist(9 * m, 2), lower=None, upper=pm.Data("end", 1 + X), **y
        ),
        stats.gamma(18, scale=0.5).ppf,
    ),
}
BATCH = np.r_[4.0, np.linspace(1, 5, 200), 4.0]


def assert_the_same(alone, batch):
    np.testing.assert_allclose(batch[[0, -1]], [alone[0]] * 2, rtol=1e-10)


@pytest.mark.parametrize("name", [*list(DRAWN)[:3], *map(slow, list(DRAWN)[3:])])
def test_a_row_is_drawn_alike_alone_and_anywhere_in_a_batch(name):
    observe, quantile = DRAWN[name]
    own = forecaster(lambda m: observe(m, name="y", observed=np.ones(ROWS, int)))
    alone, batch = predicted(own, {"x": BATCH[:1]}), predicted(own, {"x": BATCH})
    for column in alone:
        assert_the_same(alone[column], batch[column])
    # Four standard errors of a quantile of 8,000 draws.
    for column, share in (("lower", 0.025), ("upper", 0.975)):
        assert quantile(share - 0.007) <= alone[column][0] <= quantile(share + 0.007)
    quantiles = quantile(np.arange(0.5, 1000) / 1000)
    assert alone["mean"][0] == pytest.approx(quantiles.mean(), abs=4 * quantiles.std() / 8000**0.5)


def test_a_kernel_scores_a_row_alike_and_looks_longer_at_a_sharp_one():
    x = np.r_[4.0, 0.005, BATCH]
    batch = log_score(marginalized(), {"x": x, "y": 0 * x + 1}, 0)
    assert_the_same(log_score(marginalized(), {"x": [4.0], "y": [1.0]}, 0), batch)
    assert batch[1] == log_score(marginalized(), {"x": [0.005], "y": [1.0]}, 0)[0]
    assert batch[1] == pytest.approx(stats.norm.logpdf(1), abs=0.3)


def test_a_kernel_gives_a_row_the_same_limits_of_its_probability():
    def observe(m):
        pm.Bernoulli("y", pm.math.invprobit(m + pm.Data("lab", X[::-1])), observed=X > 0.5)

    own = forecaster(observe, noisy_lab)
    batch = own.forecast({"x": np.r_[1.0, BATCH[:20], 1.0]}, 0).quantile(CENTRAL)
    assert_the_same(own.forecast({"x": [1.0]}, 0).quantile(CENTRAL)[0], batch[0])
    np.testing.assert_allclose(batch[:, 0, 1], stats.norm.cdf(B / np.sqrt(2)), atol=0.035)


@pytest.mark.parametrize("kernel", [None, slow(noisy_lab)])
def test_new_groups_in_a_batch_change_no_row(kernel):
    def observe(m):
        effect = pm.Normal("a", shape=5)[pm.Data("site", np.arange(ROWS) % 5)]
        lab = pm.Data("lab", X[::-1]) if kernel else 0
        pm.Normal("y", m + effect + lab, observed=X)

    own = forecaster(observe, kernel, a=np.zeros((2000, 5)))
    for site in (2, -1):
        rows = pd.DataFrame({"x": BATCH, "site": np.r_[site, np.arange(200) % 6 - 1, site], "y": 1})
        assert_the_same(log_score(own, rows[:1], 0), log_score(own, rows, 0))
        assert_the_same(predicted(own, rows[:1])["upper"], predicted(own, rows)["upper"])
