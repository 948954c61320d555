"""The baseline, the deployed and the recommended predictor, against closed forms."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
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
    regression,
    with_pi,
)

ROWS, NEW = linear_rows(0, rows=30), linear_rows(1, rows=70)
LAWS = {
    "baseline": predictive(NEW["x"], *posterior(ROWS["x"], ROWS["y"], 1.1), 1.1),
    "deployed": predictive(NEW["x"], *posterior(with_pi(ROWS), ROWS["y"], 0.5), 1.1),
}
PAIR = linear_pair(ROWS)
TABLE = pd.DataFrame({"a": ROWS["x"][:, 0], "lab": ROWS["x_star"], "y": 100 + 20 * ROWS["y"]})


@pytest.fixture(scope="module")
def result():
    return compare(PAIR, draws=4000)


@pytest.fixture(scope="module")
def table_run():
    return compare(lupi.from_table(TABLE, target="y", privileged="lab"), tolerance=0.05)


@pytest.mark.parametrize("model", LAWS)
def test_predictions_and_log_scores_match_the_closed_form(result, model):
    predictor, (mean, sd) = getattr(result, model), LAWS[model]
    found = predictor.predict({"x": NEW["x"]})
    np.testing.assert_allclose(found["mean"], mean, atol=0.03)
    np.testing.assert_allclose(found["upper"], mean + 1.96 * sd, atol=0.12)
    scores = predictor.log_score(NEW | {"x_star": None})
    np.testing.assert_allclose(scores, stats.norm.logpdf(NEW["y"], mean, sd), atol=0.04)


def test_a_marginalised_log_score_averages_the_density():
    def kernel(rows, rng):
        return {"x_star": rng.normal(0.5 * rows["x"][:, 0], 1.0)}

    found = compare(PAIR, deploy=lupi.marginalize(kernel)).deployed.log_score(NEW)
    mean, cov = posterior(with_pi(ROWS), ROWS["y"], 0.5)
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    densities = [
        stats.norm.pdf(NEW["y"], *predictive(with_pi(NEW | {"x_star": pi}), mean, cov, 0.5))
        for pi in 0.5 * NEW["x"][:, 0] + nodes[:, None]
    ]
    errors = found - np.log(np.average(densities, axis=0, weights=weights))
    assert abs(errors.mean()) < 0.02
    assert errors.std() < 0.08


def test_a_gibbs_posterior_is_scored_by_the_models_density(tmp_path):
    gibbs = compare(PAIR, posterior="gibbs", loss=lupi.losses.clipped_squared(scale=3.0))
    w = gibbs.never.trace["posterior"]["w"].to_numpy().reshape(-1, 2)
    exact = np.log(stats.norm.pdf(NEW["y"], w @ NEW["x"].T, 1.1).mean(axis=0))
    np.testing.assert_allclose(gibbs.baseline.log_score(NEW), exact)


@pytest.mark.parametrize(
    ("lower", "upper", "model"), [(1, 2, "deployed"), (-1, 1, "baseline"), (-2, -1, "baseline")]
)
def test_only_a_gain_recommends_the_deployed_model(result, lower, upper, model):
    record = replace(result.record, gain=replace(result.gain, lower=lower, upper=upper))
    assert lupi.Comparison(record).recommended.to_dict()["model"] == model


@pytest.mark.parametrize("model", LAWS)
def test_the_numbers_survive_a_file_and_a_pickle(result, model, tmp_path):
    live = getattr(result, model)
    live.save(tmp_path / "model.nc")
    result.save(tmp_path / "run.nc")
    for again in (
        lupi.load(tmp_path / "model.nc"),
        getattr(lupi.load(tmp_path / "run.nc"), model),
        pickle.loads(pickle.dumps(live)),
    ):
        assert again.predict(NEW, model=PAIR.never).equals(live.predict(NEW))
        assert again.log_score(NEW, model=PAIR).equals(live.log_score(NEW))
        assert str(again) == str(live)
        with pytest.raises(lupi.LupiError, match="holds no model"):
            again.predict(NEW)
    assert ROWS["x_star"][:1].tobytes() not in pickle.dumps(live)
    assert list(lupi.load(tmp_path / "model.nc").record.trace.children) == ["posterior"]


def test_another_model_is_refused(result):
    with pytest.raises(lupi.LupiError, match="reads the PI"):
        result.baseline.predict(NEW, model=PAIR.always)
    with pytest.raises(lupi.LupiError, match="Pass the model that was compared"):
        result.baseline.predict(NEW, model=regression(ROWS, privileged=False, sd=1, name="b"))


def test_the_baseline_predicts_where_nothing_can_be_deployed():
    with regression(ROWS, privileged=False, sd=1.1, name="b") as never:
        pm.Bernoulli("switch", 0.5)  # It has no gradient, so nothing can be projected either.
    found = compare(never=never, always=PAIR.always)
    np.testing.assert_allclose(
        found.recommended.predict(NEW)["mean"], LAWS["baseline"][0], atol=0.06
    )
    with pytest.raises(lupi.LupiError, match="There is no deployed model"):
        _ = found.deployed


def test_classes_are_scored_by_their_probabilities_and_checked():
    def build(privileged):
        with pm.Model() as model:
            score = pm.Data("x", ROWS["x"]) @ pm.Normal("w", shape=2)
            score += pm.Normal("v") * pm.Data("x_star", ROWS["x_star"]) if privileged else 0
            pm.Bernoulli("y", logit_p=score, observed=ROWS["y"] > 0)
        return model

    baseline = compare(never=build(False), always=build(True), tolerance=0.05).baseline
    y = (NEW["y"] > 0).astype(int)
    expected = np.log(baseline.predict(NEW).to_numpy()[np.arange(70), y])
    np.testing.assert_allclose(baseline.log_score(NEW | {"y": y}), expected)
    with pytest.raises(lupi.LupiError, match="classes 0 to 1"):
        baseline.log_score(NEW | {"y": y + 1})


@pytest.mark.parametrize("model", LAWS)
def test_a_table_s_log_score_is_a_density_in_the_target_s_units(table_run, model):
    grid = np.linspace(-150, 350, 201)
    scores = getattr(table_run, model).log_score({"a": np.full(201, 0.5), "y": grid})
    assert np.trapezoid(np.exp(scores), grid) == pytest.approx(1, abs=0.02)
    mean = getattr(table_run, model).predict({"a": [0.5]})["mean"][0]
    assert np.trapezoid(
        grid * np.exp(scores - np.log(np.trapezoid(np.exp(scores), grid))), grid
    ) == (pytest.approx(mean, abs=1.5))


@pytest.mark.parametrize("share", [False, True])
@pytest.mark.parametrize("model", LAWS)
def test_a_table_s_predictor_needs_nothing_but_its_file(table_run, model, share, tmp_path):
    live = getattr(table_run, model)
    live.save(tmp_path / "model.nc", share=share)
    loaded = lupi.load(tmp_path / "model.nc")
    rows = pd.DataFrame({"a": [0.5, -1.0, 2.0], "y": [90, None, 140]}, index=list("pqr"))
    assert loaded.predict(rows).equals(live.predict(rows))
    assert loaded.log_score(rows).equals(live.log_score(rows))
    assert loaded.log_score(rows).isna().to_dict() == {"p": False, "q": True, "r": False}


def test_a_table_s_pair_with_another_model_predicts_with_that_model(tmp_path):
    pair = lupi.from_table(TABLE, target="y", privileged="lab", method="drop")
    x, y = pair.x, pair.y
    with pm.Model() as flat:
        coefficients = [pm.Normal(v.name, shape=v.eval().shape) for v in pair.never.free_RVs]
        pm.Normal("y", 3 + 0 * pm.Data("x", x)[:, 0] * coefficients[0].sum(), 5, observed=y)
    found = compare(pair, never=flat, tolerance=0.05)
    expected = TABLE["y"].mean() + 3 * TABLE["y"].std(ddof=0)
    assert found.baseline.predict(TABLE)["mean"].to_numpy() == pytest.approx(expected)
    found.baseline.save(tmp_path / "model.nc")
    with pytest.raises(lupi.LupiError, match="were edited"):
        lupi.load(tmp_path / "model.nc").predict(TABLE)


@pytest.mark.parametrize("averaged", [False, True])
def test_a_gibbs_predictor_ignores_later_changes_to_the_containers(averaged):
    pair = linear_pair(ROWS)
    deploy = lupi.marginalize(lambda rows, rng: {"x_star": rows["x"][:, 0]}, draws=1)
    loss = lupi.losses.clipped_squared(scale=3.0)
    found = compare(
        pair, posterior="gibbs", loss=loss, deploy=deploy if averaged else None, holdout=NEW
    ).deployed
    scores = found.log_score(NEW)
    for model in (pair.never, pair.always):
        pm.set_data({"x": NEW["x"]}, model=model)
    assert found.log_score(NEW).equals(scores)
    draws = found.record.draws
    mean = draws["w"] @ NEW["x"].T + (np.outer(draws["v"], NEW["x"][:, 0]) if averaged else 0)
    exact = np.log(stats.norm.pdf(NEW["y"], mean, 0.5 if averaged else 1.1).mean(axis=0))
    # An average over a kernel is corrected for its Monte Carlo error.
    np.testing.assert_allclose(scores, exact, atol=0.02 if averaged else 0)


def test_learned_features_are_not_replaced_by_the_baseline_s(tmp_path):
    pair = lupi.models.tram(ROWS["x"], ROWS["x_star"], ROWS["y"], hidden=2)
    found = compare(pair, holdout=NEW, tolerance=0.1)
    found.save(tmp_path / "run.nc", share=True)
    loaded, rows = lupi.load(tmp_path / "run.nc"), {"x": NEW["x"]}
    assert loaded.deployed.predict(rows, model=pair).equals(found.deployed.predict(rows))
    assert loaded.baseline.predict(rows, model=pair.never).equals(found.baseline.predict(rows))
    with pytest.raises(lupi.LupiError, match="must be the pair"):
        loaded.deployed.predict(rows, model=pair.never)


def test_only_an_index_has_groups():
    def build(privileged):
        with pm.Model() as model:
            mean = pm.Normal("a", shape=3)[pm.Data("group", np.arange(30) % 2)]
            mean += 0.1 * pm.Data("visits", np.arange(30) % 5)
            mean += pm.Normal("v") * pm.Data("x_star", ROWS["x_star"]) if privileged else 0
            pm.Normal("y", mean, observed=ROWS["y"])
        return model

    baseline = compare(never=build(False), always=build(True), tolerance=0.1).baseline
    # The third group has no training row, and other whole numbers may take any value.
    found = baseline.predict({"group": [2, 2], "visits": [-10, 20]})
    np.testing.assert_allclose(found["mean"], [-1, 2], atol=0.15)
    for group in (3, -1):
        new = baseline.predict({"group": [0, group], "visits": [1, 1]}).iloc[1]
        np.testing.assert_allclose(new, 0.1 + 1.96 * np.sqrt(2) * np.array([0, -1, 1]), atol=0.15)


def test_a_frame_for_a_matrix_is_read_by_its_columns_names():
    x = pd.DataFrame(ROWS["x"][:, :2], columns=["age", "dose"])
    with pm.Model(coords={"row": x.index, "feature": x.columns}) as model:
        mean = pm.Data("x", x, dims=("row", "feature")) @ pm.Normal("w", dims="feature")
        pm.Normal("y", mean, observed=ROWS["y"])
    found = compare(never=model, always=model, certify=False)
    expected = found.predict({"x": x.to_numpy()})["mean"]
    np.testing.assert_array_equal(found.predict({"x": x[["dose", "age"]]})["mean"], expected)
    with pytest.raises(lupi.LupiError, match=r"has the columns \['age', 'dose'\]"):
        found.predict({"x": x.set_axis(["p", "q"], axis=1)})
