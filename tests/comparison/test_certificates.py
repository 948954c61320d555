from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_lupi as lupi
from tests.comparison.regressions import compare, linear_pair, linear_rows

ROWS = linear_rows(0, rows=40, features=1)
GRID = np.linspace(-6, 6, 2001)
SQUARED = np.minimum((np.outer(GRID, ROWS["x"]) - ROWS["y"]) ** 2 / 9, 1).mean(axis=1)
LOG_PRIOR = special.log_softmax(stats.norm.logpdf(GRID))
LOSSES = {
    "ready-made": lupi.losses.clipped_squared(3),
    "numpy": lambda parameters, y: np.clip(np.square(parameters["mu"] - y) / 9, 0, 1),
    "one draw only": lambda parameters, y: np.array(
        [min(error**2 / 9, 1) for error in parameters["mu"] - y]
    ),
    "tensor": lambda parameters, y: pt.minimum((parameters["mu"] - y) ** 2 / 9, 1),
}


@pytest.fixture(scope="module")
def fits():
    result = compare(linear_pair(ROWS))
    assert result.certificates.loss == "crps"
    return {"never": result.never, "always": result.always}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_bayes_posterior_is_certified_however_the_loss_is_written(fits, loss):
    found = compare(**fits, loss=LOSSES[loss], lam=25, epsilon=0.1).certificates
    fit = stats.norm.logpdf(ROWS["y"], np.outer(GRID, ROWS["x"]), 1.1).sum(axis=1)
    posterior = special.softmax(LOG_PRIOR + fit)
    risk, kl = posterior @ SQUARED, stats.entropy(posterior, np.exp(LOG_PRIOR))
    exact = lupi.bounds.upper_certificate(risk, kl, n=40, lam=25, epsilon=0.1)
    assert found.never_upper == pytest.approx(exact, abs=0.003)
    assert (found.lambdas, found.confidence, found.approximate) == ((25,), 0.9, True)
    assert found.vacuous == ("never_lower",)


@pytest.mark.parametrize("loss", ["ready-made", pytest.param("numpy", marks=pytest.mark.slow)])
def test_a_gibbs_posterior_replaces_the_likelihood(loss):
    result = compare(linear_pair(ROWS), loss=LOSSES[loss], posterior="gibbs", lam=30)
    log_z = special.logsumexp(LOG_PRIOR - 30 * SQUARED)
    assert result.never.log_z.value == pytest.approx(log_z, abs=0.05)
    exact = lupi.bounds.gibbs_certificate(log_z, n=40, lam=30, epsilon=0.025)
    assert result.certificates.never_upper == pytest.approx(exact, abs=0.003)
    assert result.margin.value < 3 * result.margin.mcse
    assert result.gain.metric == result.certificates.loss


def risk_model(privileged, lam=None, scale=1.0):
    with pm.Model() as model:
        mean = pm.Normal("w") * pm.Data("x", ROWS["x"][:, 0])
        if privileged:
            mean = mean + pm.Normal("v") * pm.Data("x_star", ROWS["x_star"])
        losses = pt.minimum((mean - pm.Data("y", ROWS["y"])) ** 2 / 9, 1)
        lupi.Risk("risk", scale * losses, lam=lam, prediction=mean)
    return model


def test_a_risk_is_scored_by_its_own_loss_at_the_same_rate():
    result = compare(never=risk_model(False).copy(), always=risk_model(True), placebo=True)
    losses = np.minimum((np.outer(GRID, ROWS["x"]) - ROWS["y"]) ** 2 / 9, 1)
    without_row = special.softmax(LOG_PRIOR[:, None] - losses.sum(axis=1)[:, None] + losses, axis=0)
    np.testing.assert_allclose(-result.row_scores.never, (without_row * losses).sum(0), atol=0.01)
    assert (result.lam, result.record.posterior, result.gain.metric) == (40, "gibbs", "risk")
    slope = result.lupi["posterior"]["w"].mean().item()
    assert result.deployed.predict({"x": [2.0]})["mean"][0] == pytest.approx(2 * slope)


@pytest.mark.slow
def test_several_classes_get_zero_one_certificates_and_probabilities():
    rng = np.random.default_rng(0)
    x, x_star = rng.normal(size=(2, 80))
    y = np.digitize(x + x_star, [-0.7, 0.7])

    def build(privileged):
        with pm.Model() as model:
            score = pm.Normal("w", 0, 2) * pm.Data("x", x)
            if privileged:
                score = score + pm.Normal("v", 0, 2) * pm.Data("x_star", x_star)
            pm.Categorical("y", logit_p=score[:, None] * np.array([-1, 0, 1]), observed=y)
        return model

    result = compare(lupi.Pair(build(False), build(True), classes=("low", "mid", "high")))
    assert (result.certificates.loss, result.gain.plain.metric) == ("zero_one", "error_rate")
    assert result.gain.plain.baseline == pytest.approx(np.mean(y != 2 * (x > 0)))
    slopes = result.lupi["posterior"]["w"].to_numpy().reshape(-1, 1)
    expected = special.softmax(0.3 * slopes * [-1, 0, 1], axis=1).mean(axis=0)
    found = result.deployed.predict({"x": [0.3]})
    assert found.iloc[0].to_dict() == pytest.approx(dict(zip(found, expected, strict=True)))
    assert list(found) == ["low", "mid", "high"]
    with pytest.raises(lupi.LupiError, match="classes 0 to 2"):
        compare(never=result.never, always=result.always, holdout={"x": x + 1, "y": y + 1})


def test_an_unreliable_fit_is_never_certified_or_deployed():
    result = compare(linear_pair(ROWS), loss="clipped_squared:3")
    doubted = lupi.Fit(replace(result.never.record, reliable=False), result.never.live)
    again = compare(never=doubted, always=result.always, loss="clipped_squared:3")
    assert (again.verdict, again.certificates.approximate) == ("unreliable", True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"loss": lambda p, y: (p["mu"] - y) ** 2}, r"outside \[0, 1\]"),
        ({"loss": lambda p, y: (p["mu"] / 3) ** 2}, r"outside \[0, 1\]"),
        ({"loss": lambda p, y: np.nan * p["mu"]}, r"outside \[0, 1\]"),
        ({"loss": lambda p, y: np.tanh(p["mu"] - y).mean() ** 2}, "one value for each"),
        ({"loss": lambda p, y: p["scale"]}, "'mu', 'sigma'"),
        ({"loss": lambda p: 0}, r"loss\(parameters, y\)"),
        ({"loss": "zero_one"}, "needs the parameter 'p'"),
        ({"posterior": "gibbs"}, "needs a loss"),
        ({"posterior": "flat"}, "posterior must be"),
        ({"lam": 0}, "lam"),
        ({"epsilon": 0.5}, "epsilon"),
    ],
)
def test_bad_settings_are_refused(fits, arguments, message):
    with pytest.raises(lupi.LupiError, match=message):
        compare(**fits, **arguments)


def test_bad_risks_are_refused():
    with pytest.raises(lupi.LupiError, match="different λ"):
        compare(never=risk_model(False, lam=10), always=risk_model(True, lam=20))
    with pytest.raises(lupi.LupiError, match="differs from the λ"):
        compare(never=risk_model(False), always=risk_model(True), lam=7)
    with pytest.raises(lupi.LupiError, match=r"Risk 'risk' gave .* outside"):
        compare(never=risk_model(False, scale=3), always=risk_model(True))
    with risk_model(False, lam=10) as model:
        with pytest.raises(lupi.LupiError, match="different λ"):
            lupi.Risk("other", pt.sigmoid(model["x"]), lam=5)
        with pytest.raises(lupi.LupiError, match="one loss per row"):
            lupi.Risk("mean", pt.sigmoid(model["x"]).mean())
        with pytest.raises(lupi.LupiError, match="positive"):
            lupi.Risk("cold", pt.sigmoid(model["x"]), lam=-1)
