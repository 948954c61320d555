from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_lupi as lupi
from tests.comparison.regressions import (
    compare,
    linear_pair,
    linear_rows,
    posterior,
    predictive,
    with_pi,
)

ROWS, NEW = linear_rows(0), linear_rows(1, rows=150)


def kernel(rows, rng):
    return {"x_star": rng.normal(0.5 * rows["x"][:, 0], 1.0)}


def averaged(x, train, rng, draws=40_000):
    """Given the coefficients, y is normal with the kernel's variance folded in."""
    mean, cov = posterior(with_pi(ROWS)[train], ROWS["y"][train], 0.5)
    beta = rng.multivariate_normal(mean, cov, draws)
    return stats.norm(beta @ np.c_[x, 0.5 * x[:, 0]].T, np.hypot(0.5, beta[:, 2:]))


@pytest.fixture(scope="module")
def result():
    return compare(linear_pair(ROWS), deploy=lupi.marginalize(kernel), loss="clipped_squared:4")


def test_the_deployment_gap_matches_the_closed_form(result):
    x, y = ROWS["x"], ROWS["y"]
    mean, cov = posterior(with_pi(ROWS), y, 0.5)
    centre, sd = predictive(with_pi(ROWS), mean, cov, 0.0)
    own = (stats.norm.logpdf(y, centre, 0.5) - sd**2 / 0.5).mean()
    deployed = averaged(x, slice(None), np.random.default_rng(0)).logpdf(y).mean()
    assert result.d_t.value == pytest.approx(own - deployed, abs=0.005 + 0.01 * (own - deployed))
    assert result.deployment.kind == "marginalization"
    assert 0 < result.kappa_t.value < result.always.record.kl.value


def test_the_gain_matches_exact_leave_one_out(result):
    x, y, rng = ROWS["x"], ROWS["y"], np.random.default_rng(0)
    gains = []
    for row in range(len(y)):
        train = np.arange(len(y)) != row
        baseline = predictive(x[[row]], *posterior(x[train], y[train], 1.1), 1.1)
        deployed = np.log(averaged(x[[row]], train, rng, 5000).pdf(y[row]).mean())
        gains.append(deployed - stats.norm.logpdf(y[row], *baseline)[0])
    error = 3 * 0.05 / np.sqrt(len(y))
    assert result.gain.value == pytest.approx(np.mean(gains), abs=error)


def test_the_loss_is_applied_to_the_averaged_prediction(result):
    means = averaged(ROWS["x"], slice(None), np.random.default_rng(0), 5000).mean()
    risk = np.minimum((means - ROWS["y"]) ** 2 / 16, 1).mean()
    assert result.certificates.risks["lupi"] == pytest.approx(risk, abs=0.004)


def test_predictions_include_the_kernels_spread_and_ignore_the_pi(result, tmp_path):
    found = result.deployed.predict({"x": NEW["x"][:20]})
    law = averaged(NEW["x"][:20], slice(None), np.random.default_rng(0), 5000)
    np.testing.assert_allclose(found["mean"], law.mean().mean(axis=0), atol=0.08)
    np.testing.assert_allclose(law.cdf(found["upper"]).mean(axis=0), 0.975, atol=0.012)
    with_pi_given = {"x": NEW["x"][:20], "x_star": np.full(20, np.nan)}
    assert result.deployed.predict(with_pi_given).equals(found)
    np.testing.assert_allclose(result.deployed.predict({"x": NEW["x"][[3, 3]]}), found.iloc[[3, 3]])
    result.save(tmp_path / "run.nc")
    loaded, pair = (
        lupi.load(tmp_path / "run.nc"),
        linear_pair(ROWS, deploy=lupi.marginalize(kernel)),
    )
    assert loaded.deployed.predict(with_pi_given, model=pair).equals(found)
    with pytest.raises(lupi.LupiError, match="kernel"):
        loaded.deployed.predict(NEW, model=pair.never)


def test_a_holdout_is_scored_without_its_pi(result):
    fits = {"never": result.never, "always": result.always}
    scored = compare(**fits, deploy=lupi.marginalize(kernel), holdout=NEW)
    deployed = averaged(NEW["x"], slice(None), np.random.default_rng(0), 5000).pdf(NEW["y"])
    exact = np.log(deployed.mean(axis=0)).mean()
    assert scored.row_scores.lupi.mean() == pytest.approx(exact, abs=0.015)
    assert scored.oracle_gain.value > 0.5


def test_a_learned_kernel_never_sees_the_row_that_it_scores(result):
    def memorise(rows, train):
        known = dict(zip(rows["x"][train, 0], rows["x_star"][train], strict=True))

        def remembering(rows, rng):
            guesses = zip(rows["x"][:, 0], kernel(rows, rng)["x_star"], strict=True)
            return {"x_star": np.array([known.get(x, guess) for x, guess in guesses])}

        return remembering

    fits = {"never": result.never, "always": result.always}
    learned = compare(**fits, deploy=lupi.marginalize(fit=memorise), loss="clipped_squared:4")
    assert learned.gain.value == pytest.approx(result.gain.value, abs=0.03)
    assert learned.certificates.risks["lupi"] > 2 * learned.certificates.risks["always"]


@pytest.mark.slow
def test_an_observed_pi_is_left_out_with_its_row():
    """With a latent value for each row, a PI term left in the fit would give the row away."""
    rows = linear_rows(2, rows=12, features=1, link=0.0, noise=0.3)
    with pm.Model() as never:
        pm.Normal("y", pm.Normal("z", shape=12) + rows["x"][:, 0], 0.3, observed=rows["y"])
    with pm.Model() as always:
        z = pm.Normal("z", shape=12)
        pm.Normal("x_star", z, 0.2, observed=rows["x_star"])
        pm.Normal("y", z + rows["x"][:, 0], 0.3, observed=rows["y"])
    result = compare(never=never, always=always)
    assert result.gain.value == pytest.approx(0, abs=0.03)
    residual, x_star = rows["y"] - rows["x"][:, 0], rows["x_star"]
    given = stats.norm.logpdf(residual, x_star / 1.04, np.sqrt(0.09 + 0.04 / 1.04))
    exact = (given - stats.norm.logpdf(residual, 0, np.sqrt(1.09))).sum()
    assert result.conditional_gap.value == pytest.approx(exact, abs=0.08)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (lambda rows, rng: {"lab": rows["x"][:, 0]}, "x_star"),
        (lambda rows, rng: {"x_star": rows["x"]}, "shape"),
        (lambda rows, rng: {"x_star": rows["y"]}, "without the target"),
        (lambda rows, rng: {"x_star": rows["x_star"]}, "or the PI"),
        (lambda rows, rng: rows["x"][:, 0], "dict"),
    ],
)
def test_a_bad_kernel_is_refused(result, bad, message):
    with pytest.raises(lupi.LupiError, match=message):
        compare(never=result.never, always=result.always, deploy=lupi.marginalize(bad))


def risk_model(privileged):
    with pm.Model() as model:
        mean = pm.Data("x", ROWS["x"]) @ pm.Normal("w", shape=2)
        if privileged:
            mean = mean + pm.Normal("v") * pm.Data("x_star", ROWS["x_star"])
        losses = pm.math.minimum((mean - pm.Data("y", ROWS["y"])) ** 2 / 9, 1)
        lupi.Risk("risk", losses, prediction=mean)
    return model


GIBBS = {
    "loss": lambda: linear_pair(ROWS, loss="clipped_squared:3", posterior="gibbs"),
    "risk": lambda: lupi.Pair(risk_model(False), risk_model(True)),
    "copied risk": lambda: lupi.Pair(risk_model(False), risk_model(True).copy()),
}


@pytest.mark.parametrize("form", GIBBS)
def test_a_gibbs_posterior_s_prediction_is_averaged_before_the_loss(form):
    pair = replace(GIBBS[form](), deploy=lupi.marginalize(kernel))
    result = compare(pair, holdout=NEW)
    draws = result.always.trace["posterior"].dataset.stack(sample=("chain", "draw"))
    beta = np.vstack([draws["w"], draws["v"]])

    def risk(rows, x_star):
        return np.minimum((np.c_[rows["x"], x_star] @ beta - rows["y"][:, None]) ** 2 / 9, 1).mean()

    deployed = risk(ROWS, 0.5 * ROWS["x"][:, 0])
    gap = deployed - risk(ROWS, ROWS["x_star"])
    assert result.d_t.value == pytest.approx(gap, abs=0.008)
    assert result.certificates.risks["lupi"] == pytest.approx(deployed, abs=0.008)
    assert -result.row_scores.lupi.mean() == pytest.approx(risk(NEW, NEW["x"][:, 0] / 2), abs=0.008)
    assert lupi.first_look(pair, random_seed=1).d_t.value == pytest.approx(gap, abs=0.015)


def test_a_kernel_is_not_shown_the_outcomes_of_a_risk():
    peek = lupi.marginalize(lambda rows, rng: {"x_star": rows["y"]})
    with pytest.raises(lupi.LupiError, match="without the target"):
        compare(GIBBS["risk"](), deploy=peek)
    with pytest.raises(KeyError, match="y"):
        compare(GIBBS["risk"](), deploy=lupi.marginalize(fit=lambda rows, train: rows["y"]))
