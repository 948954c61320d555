import re
import warnings

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats

import pymc_lupi as lupi
from tests.cases import evidence_cases as cases

Y = cases.normal_sample(1, 1.0, 20)


def fit_of(model, **options):
    return lupi.evidence(model, **{"random_seed": 0, "cores": 1} | options)


def mean_model(prior_sd=2.0, y=Y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, prior_sd), 1, observed=y)
    return model


def trace_of(observed=None, **draws):
    groups = {"posterior": {name: np.array(values)[None] for name, values in draws.items()}}
    return az.from_dict(groups | ({"observed_data": observed} if observed else {}))


@pytest.fixture(scope="module")
def fit():
    return fit_of(mean_model())


def test_the_trace_has_the_users_names_and_works_in_arviz():
    model, _ = cases.data_and_dims()
    trace = fit_of(model, draws=500, chains=3).trace
    assert {"posterior", "log_likelihood", "sample_stats", "observed_data"} <= set(trace.children)
    assert trace.posterior["effect"].sizes == {"chain": 3, "draw": 500, "site": 3}
    assert trace.posterior["site"].values.tolist() == ["north", "east", "west"]
    expected = stats.norm.logpdf(trace.observed_data["y"], trace.posterior["mu"])
    np.testing.assert_allclose(trace.log_likelihood["y"], expected)
    assert "effect[east]" in az.summary(trace).index


def test_loo_and_kl_match_their_closed_forms(fit):
    exact = sum(
        cases.mean_evidence(Y, 2) - cases.mean_evidence(np.delete(Y, row), 2) for row in range(20)
    )
    assert az.loo(fit.trace).elpd == pytest.approx(exact, abs=0.15)
    mean, variance = cases.mean_posterior(Y, 2)
    kl = (variance / 4 + mean**2 / 4 - 1 - np.log(variance / 4)) / 2
    assert fit.record.kl.value == pytest.approx(kl, abs=4 * fit.record.kl.mcse)
    other = fit_of(mean_model(0.05)).trace
    assert az.compare({"wide": fit.trace, "narrow": other}).index[0] == "wide"


def test_one_seed_gives_one_result_and_the_model_is_unchanged(fit):
    model = mean_model()
    before = dict(model.named_vars), dict(model.rvs_to_values), model.str_repr()
    again = fit_of(model)
    assert again.log_z == fit.log_z != fit_of(model, random_seed=1).log_z
    xr.testing.assert_equal(again.trace, fit.trace)
    assert (model.named_vars, model.rvs_to_values, model.str_repr()) == before


def test_a_prior_potential_is_divided_by_its_own_integral():
    model, as_written = cases.potential_constraint()
    fit = fit_of(model, prior_potentials=["above_one"])
    exact = as_written - cases.LOG_PRIOR_MASS["potential_constraint"]
    assert fit.log_z.value == pytest.approx(exact, abs=4 * fit.log_z.mcse)
    assert not fit.record.unbiased
    assert "'above_one' integrates to" in fit.warnings[0]


def test_a_gaussian_tilt_gives_the_evidence_of_the_tilted_prior():
    with mean_model(prior_sd=2.0) as model:
        pm.Potential("tilt", -0.375 * model["mu"] ** 2 + 7)
    fit = fit_of(model, prior_potentials="tilt")
    assert fit.log_z.value == pytest.approx(cases.mean_evidence(Y, 1), abs=4 * fit.log_z.mcse)


def test_a_potential_can_make_a_flat_prior_proper():
    with pm.Model() as model:
        mu = pm.Flat("mu")
        pm.Potential("prior", -(mu**2) / 8)
        pm.Normal("y", mu, 1, observed=Y)
    fit = fit_of(model, prior_potentials=["prior"])
    assert fit.log_z.value == pytest.approx(cases.mean_evidence(Y, 2), abs=4 * fit.log_z.mcse)


def test_a_good_trace_is_used_without_a_warning():
    mean, variance = cases.mean_posterior(Y, 2)
    draws = cases.normal_sample(0, mean, 1000, np.sqrt(variance))
    fit = fit_of(mean_model(), trace=trace_of({"y": Y}, mu=draws))
    assert fit.log_z.value == pytest.approx(cases.mean_evidence(Y, 2), abs=0.02)
    assert fit.warnings == []


def test_a_trace_that_missed_a_mode_is_warned_of():
    model, exact = cases.unequal_modes()
    fit = fit_of(model, trace=trace_of(theta=cases.normal_sample(0, -3.85, (1000, 4))))
    assert fit.log_z.value == pytest.approx(exact, abs=0.05)
    missed = re.match(r"The trace that you passed missed about (\d+)%", fit.warnings[0])
    assert int(missed[1]) == pytest.approx(90, abs=2)


@pytest.mark.parametrize(
    ("trace", "cause"),
    [
        (trace_of(other=np.zeros(50)), "no draws of 'mu'"),
        (trace_of(mu=np.zeros(50), v=np.zeros(50)), "no variable 'v'"),
        (trace_of(mu=np.zeros((50, 2))), r"shape \(2,\)"),
        (trace_of(mu=np.full(50, np.nan)), "impossible"),
        (trace_of({"y": Y + 1}, mu=np.zeros(50)), "other values of 'y'"),
        ("trace.nc", "no posterior draws"),
    ],
)
def test_a_trace_that_is_not_of_the_model_is_refused(trace, cause):
    with pytest.raises(lupi.LupiError, match=cause):
        fit_of(mean_model(), trace=trace)


@pytest.mark.parametrize(
    "option",
    [
        {"draws": 0},
        {"chains": 1.5},
        {"tolerance": 0},
        {"tolerance": np.nan},
        {"budget": 10},
        {"cores": 0},
        {"random_seed": -1},
        {"executor": "dask"},
        {"prior_potentials": ["nowhere"]},
    ],
    ids=str,
)
def test_a_bad_option_is_named(option):
    with pytest.raises(lupi.LupiError, match=next(iter(option))):
        fit_of(mean_model(), **option)


def _simulator():
    pm.Simulator("y", lambda rng, mu, size: rng.normal(mu, 1, size), pm.Normal("mu"), observed=Y)


def _flat_by_hand():
    pm.Normal("y", pm.CustomDist("mu", logp=pt.zeros_like), observed=Y)


def _flat_start():
    walk = pm.GaussianRandomWalk("walk", init_dist=pm.Flat.dist(), shape=20)
    pm.Normal("y", walk, observed=Y)


def _nan_in_a_container():
    pm.Normal("y", pm.Normal("b") * pm.Data("x", np.r_[Y[1:], np.inf]), observed=Y)


def _nan_in_a_prior():
    pm.Normal("y", pm.Normal("mu", np.nan), observed=Y)


def _random_potential():
    pm.Potential("noise", pm.Normal("mu") * pm.Normal.dist())


def _no_rows():
    pm.Normal("y", pm.Normal("mu"), observed=np.empty(0))


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (_simulator, "'y' is a pm.Simulator"),
        (_flat_by_hand, "prior of 'mu' does not seem to have a finite integral"),
        (_flat_start, "'walk' has an improper prior"),
        (_nan_in_a_container, r"'x' holds NaN or infinity, first at index \[19\]"),
        (_nan_in_a_prior, "prior of 'mu'"),
        (_random_potential, "'noise' depends on a random draw"),
        (_no_rows, "'y' has no rows"),
    ],
)
def test_more_models_without_an_evidence_are_refused(declare, cause):
    with pm.Model() as model, warnings.catch_warnings(action="ignore"):  # PyMC's own warnings
        declare()
    with pytest.raises(lupi.LupiError, match=cause):
        fit_of(model)


def test_something_that_is_not_a_model_is_refused():
    with pytest.raises(lupi.LupiError, match="call it and pass the result"):
        fit_of(mean_model)


def test_ranking_gives_the_exact_bayes_factor_and_probabilities(fit):
    ranking = lupi.rank({"narrow": mean_model(0.3), "wide": fit}, random_seed=0, cores=1)
    exact = cases.mean_evidence(Y, 0.3) - cases.mean_evidence(Y, 2)
    factor, share = ranking.log_bayes_factors["narrow"], ranking.probabilities["narrow"]
    assert (ranking.best, ranking.warnings) == ("wide", [])
    assert factor.value == pytest.approx(exact, abs=4 * factor.mcse)
    assert share.value == pytest.approx(1 / (1 + np.exp(-exact)), abs=4 * share.mcse)
    assert share.mcse == pytest.approx(share.value * (1 - share.value) * factor.mcse)


def test_ranking_names_a_bad_model(fit):
    with pytest.raises(lupi.LupiError, match="In the model 'flat': 'mu' has an improper"):
        lupi.rank({"raw": fit, "flat": cases.flat_prior()})


@pytest.mark.slow
def test_the_cross_check_shows_pymcs_number():
    fit = fit_of(mean_model(), cross_check=True)
    assert fit.cross_check.value == pytest.approx(cases.mean_evidence(Y, 2), abs=0.2)
    assert "sample_smc" in str(fit)
