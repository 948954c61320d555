"""The CRPS, unbounded losses, learned priors and maps, and groups, for a user's own models."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_lupi as lupi
from pymc_lupi.comparison.pipeline import Pipeline
from pymc_lupi.comparison.request import Request
from pymc_lupi.execution.options import Options, child_seed
from tests.cases.pair_cases import gaussian_kl
from tests.comparison.regressions import (
    compare,
    linear_pair,
    linear_rows,
    posterior,
    regression,
    with_pi,
)
from tests.comparison.worlds import World, varying_intercepts

ROWS = linear_rows(0, rows=100, features=2)
WINDOW = (-40, 40)


@pytest.fixture(scope="module")
def result():
    return compare(linear_pair(ROWS))


@pytest.fixture(scope="module")
def fits(result):
    return {"never": result.never, "always": result.always}


def gibbs_crps(design, mean, cov, sd):
    """E|X − y| − E|X − X′|/2, where X and X′ share their weights."""
    spread = np.sqrt(sd**2 + ((design @ cov) * design).sum(axis=1))
    distance = stats.foldnorm.mean(np.abs(design @ mean - ROWS["y"]) / spread, scale=spread)
    return distance.mean() - sd / np.pi**0.5


def test_a_regression_gets_the_crps_and_keeps_its_gain_in_log_score(result, fits):
    found = result.certificates
    assert (found.method, found.loss, found.scored) == ("pac_bayes", "crps", 80)
    assert found.scale == pytest.approx(np.ptp(found.window))
    assert ROWS["y"].min() <= found.window[0] < found.window[1] <= ROWS["y"].max()
    assert result.certified.predict(ROWS).equals(result.deployed.predict(ROWS))
    assert compare(**fits, holdout=linear_rows(1)).gain.metric == result.gain.metric == "log_score"


def test_the_gibbs_crps_has_its_closed_form_under_a_kernel_too(fits):
    def kernel(rows, rng):
        return {"x_star": rng.normal(0.5 * rows["x"][:, 0])}

    found = compare(**fits, loss=lupi.losses.crps(WINDOW), deploy=lupi.marginalize(kernel))
    found = found.certificates
    mean, cov = posterior(with_pi(ROWS), ROWS["y"], 0.5)
    expected = np.column_stack([ROWS["x"], 0.5 * ROWS["x"][:, 0]])
    exact = {
        "never": gibbs_crps(ROWS["x"], *posterior(ROWS["x"], ROWS["y"], 1.1), 1.1),
        "always": gibbs_crps(with_pi(ROWS), mean, cov, 0.5),
        "lupi": gibbs_crps(expected, mean, cov, np.sqrt(0.25 + mean[2] ** 2 + cov[2, 2])),
    }
    assert {role: 80 * risk for role, risk in found.risks.items()} == pytest.approx(exact, rel=0.02)
    assert (found.scale, found.scored) == (80, 100)


def test_an_unbounded_loss_pays_for_its_cap(fits):
    found = compare(**fits, loss="squared:16", lam=100).certificates
    rng, cap = np.random.default_rng(0), found.scale
    mean, cov = posterior(ROWS["x"], ROWS["y"], 1.1)
    errors = rng.multivariate_normal(mean, cov, 20_000) @ ROWS["x"].T - ROWS["y"]
    bet, price = 1 - np.exp(-1), (gaussian_kl(mean, cov, np.zeros(2), np.eye(2)) + np.log(40)) / 100
    growth = np.log1p(-bet * np.minimum(errors**2 / cap, 1)).mean()
    exact = cap * -np.expm1(growth - price) / bet + 16 / (4 * cap)
    assert cap * found.never_upper == pytest.approx(exact, rel=0.01)
    refuted = compare(**fits, loss="squared:0.5")
    assert "above the declared second moment" in refuted.absent["certificates"]
    assert refuted.gain is not None


@pytest.mark.slow
def test_a_learned_prior_has_the_kl_between_the_two_posteriors():
    rows, sd = linear_rows(0, rows=100, features=6), 1000
    never, always = (
        regression(rows, privileged=each, sd=noise, prior_sd=sd)
        for each, noise in ((False, 1.1), (True, 0.5))
    )
    plain = compare(never=never, always=always)
    found = compare(never=plain.never, always=plain.always, prior_split=0.4).certificates
    aside = np.random.default_rng(child_seed(1, "set aside")).permutation(100)
    for role, design, noise in (("never", rows["x"], 1.1), ("always", with_pi(rows), 0.5)):
        prior = posterior(design[aside < 40], rows["y"][aside < 40], noise, sd)
        exact = gaussian_kl(*posterior(design, rows["y"], noise, sd), *prior)
        assert found.kls[role] == pytest.approx(exact, abs=0.3)
    assert (found.scored, found.approximate) == (60, True)
    assert found.never_upper < 0.6 * plain.certificates.never_upper


@pytest.mark.parametrize("method", ["marginalize", pytest.param("noise", marks=pytest.mark.slow)])
def test_a_learned_map_is_certified_through_a_gaussian_stand_in(method, tmp_path):
    pair = lupi.models.linear(ROWS["x"], ROWS["x_star"], ROWS["y"], method=method)
    result = compare(pair)
    found, draws = result.certificates, result.certified.record.draws
    sigma = draws["sigma"]
    q = stats.multivariate_normal.fit(np.c_[draws["intercept"], draws["weights"], np.log(sigma)])
    prior = stats.norm.logpdf(np.c_[draws["intercept"], draws["weights"]], 0, [2.5, 1, 1]).sum(1)
    prior += stats.halfnorm.logpdf(sigma) + np.log(sigma)
    exact = -stats.multivariate_normal(*q).entropy() - prior.mean()
    assert found.kls["lupi"] == pytest.approx(exact, abs=0.1)
    assert "stand-in" in found.subject
    new = ROWS["x"][:5]
    np.testing.assert_allclose(
        result.certified.predict(new), result.deployed.predict(new), atol=0.1
    )
    result.save(tmp_path / "run.nc")
    loaded = lupi.load(tmp_path / "run.nc").certified.predict(new, model=pair)
    assert loaded.equals(result.certified.predict(new))


@pytest.mark.slow
def test_any_other_learned_kernel_sees_only_the_rows_set_aside(fits):
    def memorise(rows, train):
        known = dict(zip(rows["x"][train, 0], rows["x_star"][train], strict=True))
        return lambda rows, rng: {"x_star": [known.get(x, rng.normal()) for x in rows["x"][:, 0]]}

    deploy = lupi.marginalize(fit=memorise, draws=16)
    found = compare(**fits, deploy=deploy, loss="clipped_squared:3").certificates
    assert found.scored == 80
    assert found.risks["lupi"] > 3 * found.risks["always"]


@pytest.mark.slow
def test_groups_are_scored_with_effects_from_their_population():
    rows = World(400, 1, 0.0, 8).draw(np.random.default_rng(0))
    never, always = (varying_intercepts(rows, privileged=each) for each in (False, True))
    result = compare(never=never, always=always, groups="group", loss=lupi.losses.crps(WINDOW))
    found = result.certificates
    assert (found.method, found.unit, found.scored, found.kls) == ("progressive", "group", 40, None)
    # With its own effect, a row would score 1/√π.
    assert found.scale * found.risks["never"] == pytest.approx((2 / np.pi) ** 0.5, rel=0.12)
    assert "on a new group" in " ".join(result.details().split())
    with pytest.raises(lupi.LupiError, match="no λ"):
        lupi.plots.plot_bounds(result)


def test_a_target_that_cannot_be_drawn_needs_a_loss():
    def build(privileged):
        with pm.Model() as model:
            mean = pm.Normal("w") * pm.Data("x", ROWS["x_star" if privileged else "y"][::-1])
            pm.CustomDist("y", mean, logp=lambda y, mean: -abs(y - mean), observed=ROWS["y"])
        return model

    job = Pipeline.checked(
        lupi.Pair(build(False), build(True)),
        Request(),
        Options(),
    )
    assert "the default cannot score 'y'" in job.certifier.reason


@pytest.mark.parametrize(
    ("where", "deploy", "reason"),
    [
        ("mean", None, None),
        ("mean", lambda draws: {"effect": 1 * draws["effect"]}, None),
        ("prior", None, None),
        ("tied prior", None, "computed from 'uranium', which has each group's PI"),
        ("tied prior", lambda draws: {"effect": 1 * draws["effect"]}, "has each group's PI"),
        ("baked, tied prior", None, "computed from an array"),
        ("observed", None, "'survey' seems to hold data of each group"),
    ],
)
def test_a_group_that_is_left_out_takes_its_pi_with_it(where, deploy, reason):
    group, uranium = np.arange(100) // 5, ROWS["x_star"][:20]

    def build(privileged):
        with pm.Model() as model:
            shift = np.zeros(20)
            if privileged:
                shift = pm.Normal("v") * (
                    uranium if "baked" in where else pm.Data("uranium", uranium)
                )
            if "tied" in where:  # Then the baseline cannot draw a group's effect afresh.
                effect = pm.MvNormal("effect", shift, np.eye(20) + 0.5)
            else:
                effect = pm.Normal("effect", shift if "prior" in where else 0, shape=20)
            if where == "observed":
                pm.Normal("survey", effect, observed=ROWS["y"][:20] / 2)
            mean = effect if "prior" in where else effect + shift
            pm.Normal("y", mean[pm.Data("group", group)], observed=ROWS["y"])
        return model

    pair = lupi.Pair(build(False), build(True), deploy, target="y")
    job = Pipeline.checked(pair, Request(groups="group"), Options())
    assert job.certifier.reason is None if reason is None else reason in job.certifier.reason
    assert (job.plan.no_deployed is not None) == ("tied" in where)


def test_an_unreliable_baseline_certifies_no_gain(result):
    assert result.certificates.gain_lower < 0
    doubted = lupi.Fit(replace(result.never.record, reliable=False), result.never.live)
    found = compare(never=doubted, always=result.always).certificates
    assert (found.gain_lower, found.oracle_gain_lower) == (None, None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prior_split": 1}, "below 1"),
        ({"prior_split": 0.5, "groups": np.arange(100) // 5}, "Leave prior_split= out"),
        ({"loss": "crps", "posterior": "gibbs"}, "for certificates alone"),
        ({"loss": lupi.losses.unbounded(lambda p, y: p["nu"], 3)}, "needs the parameter 'nu'"),
    ],
)
def test_bad_settings_are_refused(fits, arguments, message):
    with pytest.raises(lupi.LupiError, match=message):
        compare(**fits, **arguments)
