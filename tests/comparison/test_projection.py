"""``deploy="project"``, against least squares and against what the PI cannot give."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import optimize, special

import pymc_lupi as lupi
from pymc_lupi.comparison.problem import build_problem
from pymc_lupi.results.record import RowSelection
from pymc_lupi.wrapping.predictive import TERM

QUIET = {"random_seed": 1, "cores": 1, "progressbar": False}
RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(60, 2)), RNG.normal(size=(2, 60))
LAB = X[:, 0] + NOISE[0]
Y = X[:, 1] + LAB + NOISE[1] / 2
DESIGN = np.c_[np.ones(60), X]
DRAWS = {"c": RNG.normal(size=(5, 3)), "g": RNG.normal(size=5), "noise": RNG.uniform(0.3, 1, 5)}
MEANS = DRAWS["c"] @ DESIGN.T + DRAWS["g"][:, None] * LAB


def observe(family, score, scale, y):
    if family == "normal":
        pm.Normal("y", score, scale, observed=y)
    elif family == "binary":
        pm.Bernoulli("y", logit_p=score, observed=1 * (y > 0))
    else:
        pm.Poisson("y", pm.math.exp(score / 2), observed=np.abs(y).round())


def baseline(family="normal", x=X, y=Y):
    with pm.Model() as model:
        score = pm.Normal("a", 0, 10) + pm.Data("x", x) @ pm.Normal("w", 0, 10, shape=2)
        observe(family, score, family == "normal" and pm.HalfNormal("sigma", 10), y)
    return model


def oracle(family="normal", x=X, y=Y, lab=LAB):
    """It shares no variable's name with the baseline."""
    with pm.Model() as model:
        c = pm.Normal("c", 0, 10, shape=3)
        score = c[0] + pm.Data("x", x) @ c[1:] + pm.Normal("g", 0, 10) * pm.Data("lab", lab)
        observe(family, score, pm.HalfNormal("noise", 10), y)
    return model


def deployment(never, always):
    return build_problem(lupi.Pair(never, always), "numpy").deployment


def coefficients(draws):
    return np.c_[draws["a"], draws["w"]]


def test_a_normal_pair_is_projected_by_least_squares():
    found = deployment(baseline(), oracle()).deployed_draws(DRAWS)
    lines, missed = np.linalg.lstsq(DESIGN, MEANS.T)[:2]
    np.testing.assert_allclose(coefficients(found), lines.T, atol=2e-3)
    np.testing.assert_allclose(found["sigma"] ** 2, DRAWS["noise"] ** 2 + missed / 60, rtol=3e-3)


def test_classes_are_projected_by_a_logistic_regression_on_their_chances():
    found = deployment(baseline("binary"), oracle("binary")).deployed_draws(DRAWS)
    for line, p in zip(coefficients(found), special.expit(MEANS), strict=True):
        best = optimize.root(lambda w, p=p: (p - special.expit(DESIGN @ w)) @ DESIGN, np.zeros(3))
        np.testing.assert_allclose(line, best.x, atol=5e-3)


def test_simulated_counts_give_the_poisson_regression_on_average():
    again = {name: draws[:1].repeat(300, axis=0) for name, draws in DRAWS.items()}
    found = coefficients(deployment(baseline("count"), oracle("count")).deployed_draws(again))
    rates = np.exp(MEANS[0] / 2)
    best = optimize.root(lambda w: (rates - np.exp(DESIGN @ w / 2)) @ DESIGN, np.zeros(3))
    np.testing.assert_allclose(found.mean(axis=0), best.x, atol=0.03)


def test_many_classes_give_their_average_chances():
    slopes, y = np.linspace(-1, 1, 6), np.arange(60) % 6
    with pm.Model() as never:
        pm.Categorical("y", pm.Dirichlet("shares", np.ones(6)), observed=y)
    with pm.Model() as always:
        score = pm.Normal("g") * pm.Data("lab", LAB + 1)[:, None] * slopes
        pm.Categorical("y", logit_p=score, observed=y)
    found = deployment(never, always).deployed_draws({"g": np.ones(200)})["shares"].mean(axis=0)
    exact = special.softmax(np.outer(LAB + 1, slopes), axis=1).mean(axis=0)
    np.testing.assert_allclose(found, exact, atol=0.01)


def test_a_row_s_own_pi_does_not_reach_its_score():
    def scores(lab):
        problem = build_problem(lupi.Pair(baseline(), oracle(lab=lab)), "numpy")
        deployed = problem.deployment.deploy(problem.always.predictor, np.arange(60) >= 6)
        return deployed.read([TERM], DRAWS, RowSelection(np.arange(6)), RNG)[TERM]

    np.testing.assert_array_equal(scores(LAB), scores(LAB + 9 * (np.arange(60) < 6)))
    assert not np.allclose(scores(LAB), scores(LAB + 9 * (np.arange(60) == 6)), atol=0.01)


@pytest.mark.parametrize("written", ["apart", "together"])
def test_rows_with_no_target_are_projected_too(written):
    rng = np.random.default_rng(1)
    x = np.r_[X, rng.normal(size=(100, 2))]
    lab, first = np.r_[LAB, rng.normal(size=100)], 60 * (written == "apart")
    with oracle() as always:
        mean = pm.Data("x_seen", x[first:]) @ pm.Normal("k", shape=2)
        pm.Normal("lab_seen", mean, observed=lab[first:])
    found = deployment(baseline(), always).deployed_draws(DRAWS | {"k": np.zeros((5, 2))})
    design = np.c_[np.ones(160), x]
    lines = np.linalg.lstsq(design, (DRAWS["c"] @ design.T + DRAWS["g"][:, None] * lab).T)[0]
    np.testing.assert_allclose(coefficients(found), lines.T, atol=2e-3)


@pytest.mark.parametrize("centred", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_the_scale_of_varying_effects_neither_collapses_nor_runs_away(centred):
    rng, group = np.random.default_rng(2), np.arange(20).repeat(6)
    soil = rng.normal(size=20)
    y = soil[group] + rng.normal(size=120) / 2
    with pm.Model() as never:
        mean, spread = pm.Normal("mean"), pm.HalfNormal("spread", 5)
        raw = pm.Normal("raw", *((mean, spread) if centred else (0, 1)), shape=20)
        effects = raw if centred else mean + spread * raw
        pm.Normal("y", effects[pm.Data("group", group)], pm.HalfNormal("sigma"), observed=y)
    with pm.Model() as always:
        effects = pm.Normal("slope") * pm.Data("soil", soil)
        pm.Normal("y", effects[pm.Data("group", group)], 0.5, observed=y)
    found = deployment(never, always).deployed_draws({"slope": np.array([0.9, 1.1])})
    effects = found["raw"] if centred else (found["mean"] + found["spread"] * found["raw"].T).T
    np.testing.assert_allclose(effects, np.outer([0.9, 1.1], soil), atol=0.01)
    np.testing.assert_allclose(found["spread"], soil.std(), rtol=0.25)


def test_models_that_share_no_names_get_a_whole_comparison(tmp_path):
    result = lupi.compare(never=baseline(), always=oracle(), **QUIET)
    assert (result.deployment.kind, result.deployment.learned) == ("predictive_projection", True)
    assert abs(result.gain.value) < 0.02 < result.oracle_gain.lower
    # Both posteriors fit about as well as their modes do, less half a nat for each parameter.
    kept, whole = (np.linalg.lstsq(x, Y)[1].item() for x in (DESIGN, np.c_[DESIGN, LAB]))
    assert result.d_t.value == pytest.approx(np.log(kept / whole) / 2, abs=0.08)
    assert result.certificates.lupi_upper > result.certificates.risks["lupi"]
    errors = np.sqrt(np.linalg.inv(DESIGN.T @ DESIGN).diagonal()[1:] * kept / 57)
    effects = result.deployed.effects().sort_index()
    np.testing.assert_allclose(effects["upper"] - effects["lower"], 4 * errors, rtol=0.15)
    result.save(tmp_path / "run.nc")
    loaded = lupi.load(tmp_path / "run.nc")
    assert "g" in loaded.always.trace["posterior"]
    predicted = loaded.deployed.predict({"x": X}, model=baseline())
    np.testing.assert_allclose(predicted["mean"], DESIGN @ np.linalg.lstsq(DESIGN, Y)[0], atol=0.03)


def test_a_group_with_no_rows_keeps_its_prior_s_spread():
    """The others are means of 20 rows, whose luck is the spread that the baseline cannot follow."""
    noise = np.hypot(DRAWS["noise"][0], MEANS[0].std())
    with pm.Model() as never:
        pm.Normal("y", pm.Normal("effects", 1, 2, shape=4)[np.arange(60) % 3], noise, observed=Y)
    again = {name: draws[:1].repeat(2000, axis=0) for name, draws in DRAWS.items()}
    found = deployment(never, oracle()).deployed_draws(again)["effects"]
    np.testing.assert_allclose(found.std(axis=0), [*[MEANS[0].std() / 20**0.5] * 3, 2], rtol=0.15)
    np.testing.assert_allclose(found[:, 3].mean(), 1, atol=0.15)


def test_effects_that_sum_to_zero_are_known_to_follow_their_groups():
    with pm.Model() as never:
        pm.Normal("y", pm.ZeroSumNormal("effects", shape=10)[np.arange(60) % 10], observed=Y)
    projection = deployment(never, oracle())
    assert projection._projector({}, np.ones(60, bool)).reference.singles_out


def test_a_default_file_does_not_give_away_the_pi_of_a_group_of_one(tmp_path):
    """That group's deployed effect is c₀ + c·x + g·lab of its row, at each draw of the oracle."""
    x = np.c_[np.arange(60) == 0, X[:, 1]]
    result = lupi.compare(never=baseline(x=x), always=oracle(x=x), certify=False, **QUIET)
    result.save(tmp_path / "run.nc")
    loaded = lupi.load(tmp_path / "run.nc")
    assert not loaded.always.trace["posterior"].data_vars
    predicted = [run.deployed.predict({"x": x}, model=baseline(x=x)) for run in (loaded, result)]
    np.testing.assert_allclose(predicted[0]["mean"], predicted[1]["mean"])
    lupi.report(loaded, tmp_path / "report.html")


@pytest.mark.slow
def test_a_table_s_projection_is_certified_and_predicts_from_its_file(tmp_path):
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "lab": LAB, "y": Y})
    pair = lupi.from_table(table, target="y", privileged=["lab"])
    result = lupi.compare(pair, deploy="project", **QUIET)
    assert result.deployment.kind == "predictive_projection"
    assert result.certificates is not None
    result.save(tmp_path / "run.nc")
    predicted = lupi.load(tmp_path / "run.nc").deployed.predict(table[["a", "b"]])
    np.testing.assert_allclose(predicted["mean"], DESIGN @ np.linalg.lstsq(DESIGN, Y)[0], atol=0.1)


def test_a_baseline_that_cannot_be_projected_on_is_named():
    with pm.Model() as never:
        pm.Normal("y", pm.Bernoulli("switch", 0.5), observed=Y)
    with pytest.raises(lupi.LupiError, match="the baseline has no gradient in 'switch'"):
        lupi.compare(never=never, always=oracle(), deploy="project", **QUIET)


def test_a_baked_array_is_told_by_its_use():
    with pm.Model() as never:
        effects = pm.Normal("effects", shape=3)[np.arange(60) % 3]
        pm.Normal("y", effects + X @ pm.Normal("w", shape=2), observed=Y)
    with pytest.raises(lupi.LupiError, match=r"baked in: .*pm\.Data") as raised:
        lupi.compare(never=never, always=oracle(), holdout={"y": Y + 1}, **QUIET)
    assert "shape (60,) that indexes 'effects'" in str(raised.value)
    assert "shape (60, 2) that is combined with 'w'" in str(raised.value)


@pytest.mark.slow
@pytest.mark.parametrize("pi", ["copy", "noise"])
def test_pi_that_teaches_nothing_is_seldom_said_to_gain(pi):
    """The copy is blurred a little, or the oracle's evidence would be infinite."""
    claimed = []
    for seed in range(100):
        rng = np.random.default_rng([3, seed])
        x, (error, other) = rng.normal(size=(40, 2)), rng.normal(size=(2, 40))
        y = x[:, 0] + error
        always = oracle(x=x, y=y, lab=y + other / 100 if pi == "copy" else other)
        result = lupi.compare(never=baseline(x=x, y=y), always=always, certify=False, **QUIET)
        claimed.append(result.verdict == "deploy_lupi")
    print(f"deploy_lupi in {sum(claimed)} of 100.")
    assert np.mean(claimed) <= 0.05
