"""The groups of a fit's trace that ArviZ's checks read."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_lupi as lupi
from pymc_lupi.reporting.checking import model_checks
from pymc_lupi.wrapping import checking
from tests.cases import ranking_cases as cases

QUICK = {"random_seed": 1, "cores": 1, "progressbar": False}


@pytest.fixture(scope="module")
def fit():
    return lupi.evidence(cases.regression("both"), **QUICK)


@pytest.fixture(scope="module")
def schools():
    with pm.Model(coords={"school": list("abcd")}) as model:
        spread = pm.HalfNormal("spread", pm.Data("width", 2.0))
        effect = pm.Normal("effect", pm.Normal("mean"), spread, dims="school")
        score = pm.Deterministic("score", effect[pm.Data("index", np.arange(12) % 4)])
        pm.Normal("y", score, observed=cases.ROWS["y"][:12] + np.arange(12) % 4)
    return model, lupi.evidence(model, draws=200, **QUICK)


def test_arviz_s_bayes_factor_is_the_closed_form(fit):
    found = az.bayes_factor(fit.trace, "age_effect")["age_effect"].sel(bf_type="BF10")
    # Each of the two density estimates is good to about 6%.
    assert np.log(found) == pytest.approx(cases.log_z("both") - cases.log_z("dose"), abs=0.25)


def test_the_replicated_data_follow_the_closed_form(fit):
    law, drawn = cases.forecast("both", cases.ROWS), fit.trace.replicated_data["y"].to_numpy()
    assert drawn.shape == (2, 50, 30)
    residuals = (drawn - law.mean()) / law.std()
    assert abs(residuals.mean()) < 0.08
    assert residuals.std() == pytest.approx(1, abs=0.05)
    assert residuals.std(axis=-1).mean() > 0.9  # The rows share no random number.


@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")  # Within ArviZ.
def test_the_log_prior_has_no_jacobian_and_arviz_takes_the_trace(schools):
    trace = schools[1].trace
    draws = {name: x.to_numpy() for name, x in trace.posterior.items()}
    effects = stats.norm(draws["mean"][..., None], draws["spread"][..., None])
    assert np.allclose(trace.log_prior["spread"], stats.halfnorm(0, 2).logpdf(draws["spread"]))
    assert np.allclose(trace.log_prior["effect"], effects.logpdf(draws["effect"]).sum(axis=-1))
    assert stats.kstest(trace.prior["spread"][0], stats.halfnorm(0, 2).cdf).pvalue > 0.001
    assert trace.prior["score"].attrs["private"]
    assert list(az.psense_summary(trace, var_names=["mean", "spread"]).index) == ["mean", "spread"]
    az.plot_prior_posterior(trace, backend="none")


@pytest.mark.slow
# A default file has no containers, so PyMC cannot see that they are the same, and says so.
@pytest.mark.parametrize(
    "saved",
    [False, pytest.param(True, marks=pytest.mark.filterwarnings("ignore:.*implicitly frozen"))],
)
def test_pymc_predicts_from_the_trace_s_own_draws(schools, saved, tmp_path):
    model, fit = schools
    fit.save(tmp_path / "fit.nc")
    trace = lupi.load(tmp_path / "fit.nc").trace if saved else fit.trace.copy()
    options = {"extend_inferencedata": True, "random_seed": 1, "progressbar": False}
    pm.sample_posterior_predictive(trace, model=model, **options)
    scores = trace.posterior["effect"].to_numpy()[..., np.arange(12) % 4]
    noise = trace.posterior_predictive["y"].to_numpy() - scores
    assert noise.std() == pytest.approx(1, abs=0.04)


def test_a_prior_that_pymc_would_draw_wrongly_is_left_out():
    with pm.Model() as model:
        tilted = pm.Normal("tilted")
        pm.Potential("tilt", -(tilted**2))
        pm.Normal("y", pm.Normal("child", tilted) + pm.Normal("plain"), observed=[0.5, 1])
    trace = lupi.evidence(model, prior_potentials=["tilt"], draws=100, **QUICK).trace
    assert list(trace.prior.data_vars) == ["plain"]
    assert np.allclose(trace.log_prior["tilt"], -(trace.posterior["tilted"] ** 2))


def test_groups_that_do_not_fit_are_left_out_and_the_report_says_so(monkeypatch):
    monkeypatch.setattr(checking, "MOST_CELLS", 100)
    fit = lupi.evidence(cases.regression("level"), **QUICK)
    assert not {"prior", "replicated_data"} & set(fit.trace.children)
    assert "no replicated_data group" in model_checks(fit.record)[0][0].notes[0]


def test_too_few_draws_give_no_reading():
    fit = lupi.evidence(cases.regression("level"), draws=1, **QUICK)
    section = model_checks(fit.record)[0][1]
    assert section.table is None
    assert "too few draws" in section.notes[0]


def test_the_report_flags_a_prior_that_conflicts_with_the_data(fit, tmp_path):
    with pm.Model() as model:
        pm.Normal("$y^$", pm.Normal("<b>$mean^$", 0, 0.3), 0.3, observed=1.5)
    conflicting = lupi.evidence(model, **QUICK)
    [row] = model_checks(conflicting.record)[0][1].table.rows
    assert row[-1] == "prior and data may conflict"
    assert {row[-1] for row in model_checks(fit.record)[0][1].table.rows} == {"not sensitive"}
    page = lupi.report(conflicting, tmp_path / "fit.html").read_text()
    assert page.count("<figure>") == 4
    assert "<b>" not in page
