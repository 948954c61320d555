from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_lupi as lupi
from pymc_lupi.comparison.pair import FirstStage
from tests.cases.pair_cases import known_noise_with_data, noise_rows
from tests.comparison.regressions import (
    compare,
    linear_pair,
    linear_rows,
    posterior,
    predictive,
    regression,
    with_pi,
)


def held_out_scores(rows, labels, design, sd):
    """The exact log score of each row, under the baseline's noise, without the row's group."""
    scores = np.empty(len(labels))
    for label in np.unique(labels):
        out = labels == label
        fit = posterior(design[~out], rows["y"][~out], sd)
        scores[out] = stats.norm.logpdf(rows["y"][out], *predictive(rows["x"][out], *fit, 1.1))
    return scores


def test_a_row_with_great_leverage_is_refitted():
    rows = linear_rows(3, rows=30)
    rows["x"][0], rows["y"][0] = [25.0, 0.0], 45.0
    result = compare(linear_pair(rows))
    assert result.gain.refitted >= 1
    for found, design, sd in (("never", rows["x"], 1.1), ("lupi", with_pi(rows), 0.5)):
        exact = held_out_scores(rows, np.arange(30), design, sd)
        np.testing.assert_allclose(getattr(result.row_scores, found)[1:], exact[1:], atol=0.05)
    exact = held_out_scores(rows, np.arange(30), rows["x"], 1.1)
    assert result.row_scores.never[0] == pytest.approx(exact[0], abs=0.5)


def test_whole_groups_are_left_out_and_certified():
    once = linear_rows(4, rows=10)
    rows = {name: np.repeat(values, 4, axis=0) for name, values in once.items()}
    labels = np.repeat(list("abcdefghij"), 4)
    result = compare(linear_pair(rows), groups=labels, loss="clipped_squared:4")
    exact = held_out_scores(rows, labels, with_pi(rows), 0.5).mean()
    assert result.row_scores.lupi.mean() == pytest.approx(exact, abs=0.02)
    assert result.gain.method == "leave_group_out"
    assert (result.certificates.unit, result.certificates.scored) == ("group", 5)


@pytest.fixture(scope="module")
def noisy():
    return compare(known_noise_with_data(), holdout=noise_rows(1, 1000), placebo=True)


def test_known_noise_wins_on_a_holdout_and_beats_its_placebo(noisy):
    rows, new = noise_rows(1), noise_rows(1, 1000)
    scores = [
        stats.norm.logpdf(
            new["y"], *predictive(new["x"], *posterior(rows["x"], rows["y"], sd), 1.9)
        )
        for sd in (1.9, rows["noise_sd"])
    ]
    assert noisy.gain.value == pytest.approx(np.mean(scores[1] - scores[0]), abs=0.005)
    assert (noisy.gain.method, noisy.gain.rows, noisy.verdict) == ("holdout", 1000, "deploy_lupi")
    assert noisy.oracle_gain.value > noisy.gain.value > 0 > noisy.placebo.value
    assert noisy.to_dict()["placebo"]["matches"] is False


def test_predictions_match_the_deployed_posterior(noisy):
    rows, x = noise_rows(1), noise_rows(1, 300)["x"]
    mean, sd = predictive(x, *posterior(rows["x"], rows["y"], rows["noise_sd"]), 1.9)
    found = noisy.deployed.predict(pd.DataFrame({"x": list(x)}, index=np.arange(300) + 7))
    assert list(found) == ["mean", "lower", "upper"]
    assert found.index[0] == 7
    np.testing.assert_allclose(found["mean"], mean, atol=0.03)
    np.testing.assert_allclose(found["lower"], mean - 1.96 * sd, atol=0.25)
    np.testing.assert_allclose(found["upper"], mean + 1.96 * sd, atol=0.25)


def test_a_loaded_result_predicts_with_the_baseline_and_holds_no_pi(noisy, tmp_path):
    pair, new = known_noise_with_data(), noise_rows(1, 5)
    noisy.save(tmp_path / "run.nc")
    loaded = lupi.load(tmp_path / "run.nc")
    assert loaded.to_dict() == noisy.to_dict()
    assert loaded.deployed.predict(new, model=pair.never).equals(
        noisy.deployed.predict({"x": new["x"]})
    )
    assert list(noisy.lupi.children) == ["posterior"]
    assert not any("noise_sd" in group.data_vars for group in loaded.always.trace.subtree)
    for model, message in ((None, "model="), (pair.always, "reads the PI")):
        with pytest.raises(lupi.LupiError, match=message):
            loaded.deployed.predict(new, model=model)


def test_the_placebo_catches_a_gain_from_a_weak_baseline():
    rows = linear_rows(5, effect=0.0, noise=1.0)
    never = regression(rows, privileged=False, sd=1.0, prior_sd=0.05)
    result = compare(never=never, always=regression(rows, privileged=True, sd=1.0), placebo=True)
    assert result.gain.lower > 0
    assert result.placebo.matches
    assert result.verdict == "no_detectable_gain"


def test_a_bounded_loss_on_a_holdout_gets_the_paired_bound():
    rows, new = (
        linear_rows(seed, rows, features=10, effect=2.0, link=0.0, noise=0.3)
        for seed, rows in ((0, 30), (1, 1000))
    )
    del new["x_star"]
    result = compare(linear_pair(rows, 2.0, 0.3), holdout=new, loss="clipped_squared:4")
    means = posterior(rows["x"], rows["y"], 2.0)[0], posterior(with_pi(rows), rows["y"], 0.3)[0]
    never, deployed = (np.minimum((new["x"] @ w[:10] - new["y"]) ** 2 / 16, 1) for w in means)
    assert result.gain.value == pytest.approx(np.mean(never - deployed), abs=0.003)
    bound = lupi.bounds.paired_lower_bound(never - deployed, delta=0.025)
    assert result.gain.lower == pytest.approx(bound, abs=0.003)
    assert result.gain.guaranteed
    assert result.gain.plain.model == pytest.approx(np.sqrt(4.09), abs=0.15)
    assert result.oracle_gain is None
    assert "x_star" in result.absent["oracle_gain"]


def test_a_first_stage_is_refitted_without_the_scored_rows():
    """The stage copies the training outcomes into a feature, so a leak would be a huge gain."""
    rows = linear_rows(6, rows=20, effect=0.0, noise=1.0)

    def build(hint):
        with pm.Model() as model:
            mean = pm.Data("x", rows["x"]) @ pm.Normal("w", shape=2) + pm.Data("hint", hint)
            pm.Normal("y", mean, 1.0, observed=rows["y"])
        return model

    def stage(privileged, train, rng):
        return {"hint": np.where(train, privileged["residual"], 0.0)}

    residual = rows["y"] - rows["x"].sum(axis=1)
    first = FirstStage({"residual": residual}, stage)
    pair = lupi.Pair(build(0 * residual), build(residual), first_stage=first, carried=("hint",))
    result = compare(pair, loss="clipped_squared:4", tolerance=0.1)
    assert (result.gain.method, result.gain.refitted) == ("kfold", 20)
    assert result.certificates.risks["lupi"] > result.certificates.risks["never"] / 2
    assert result.gain.plain.model == pytest.approx(np.sqrt(np.mean(residual**2)), abs=0.1)
    assert compare(replace(pair, first_stage=None)).gain.plain.model < 0.2


@pytest.mark.slow
def test_prior_widths_and_the_learning_curve_match_the_closed_form():
    rows = linear_rows(7, rows=120, features=20, link=0.0)
    result = compare(linear_pair(rows), prior_scales=(3, 0.2), learning_curve=True)

    def log_z(design, sd, scale):
        cov = scale**2 * design @ design.T + sd**2 * np.eye(120)
        return stats.multivariate_normal.logpdf(rows["y"], cov=cov)

    widths = result.prior_sensitivity
    assert (widths.scales, widths.variables) == ((0.2, 1.0, 3.0), ("w", "v"))
    exact = [log_z(with_pi(rows), 0.5, s) - log_z(rows["x"], 1.1, s) for s in widths.scales]
    np.testing.assert_allclose([gap.value for gap in widths.delta_z], exact, atol=0.1)
    curve, rng = result.learning_curve, np.random.default_rng(0)
    assert curve.rows == (60, 90, 119)
    for score, folds, deals in zip(curve.scores, (2, 4, 120), (6, 1, 1), strict=True):
        labels = [rng.permutation(120) % folds for _ in range(40 if folds < 120 else 1)]
        exact = [held_out_scores(rows, dealt, rows["x"], 1.1).mean() for dealt in labels]
        assert score == pytest.approx(np.mean(exact), abs=0.005 + 3 * np.std(exact) / deals**0.5)
    assert curve.headroom > 0


def test_a_model_with_no_rows_still_gets_a_gap():
    y = np.array([0.3, -0.4, 1.2, 0.8, 0.1, 0.5])

    def build(sd):
        with pm.Model() as model:
            pm.Potential("fit", pm.logp(pm.Normal.dist(pm.Normal("mean"), sd), y).sum())
        return model

    result = compare(never=build(1.0), always=build(0.5))
    never, always = (
        stats.multivariate_normal.logpdf(y, cov=1 + s**2 * np.eye(6)) for s in (1, 0.5)
    )
    assert result.delta_z.value == pytest.approx(always - never, abs=0.05)
    assert (result.verdict, result.gain, result.n) == ("not_measured", None, None)
    assert any("no likelihood for each row" in warning for warning in result.warnings)
    assert "no likelihood for each row" in " ".join(str(result).split())


def test_a_summed_term_of_pi_blocks_leave_one_out():
    rows = linear_rows(8, rows=20)
    pair = linear_pair(rows)
    with pair.always as model:
        pm.Potential("teacher", -((model["x"] @ model["w"] - model["x_star"]) ** 2).sum() / 50)
    result = compare(pair)
    assert result.gain is None
    assert "'teacher'" in result.absent["gain"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_imputed_pi_is_left_out_with_its_row_and_never_saved(tmp_path):
    rows = linear_rows(9, rows=20, link=0.0)
    gaps = np.where(np.arange(20) % 7 == 0, np.nan, rows["x_star"])
    with pm.Model() as always:
        x_star = pm.Normal("x_star", observed=gaps)
        mean = rows["x"] @ pm.Normal("w", shape=2) + pm.Normal("v") * x_star
        pm.Normal("y", mean, 0.5, observed=rows["y"])
    result = compare(never=regression(rows, privileged=False, sd=1.1), always=always)
    assert result.gain is not None
    result.save(tmp_path / "run.nc")
    trees = (lupi.load(tmp_path / "run.nc").always.trace, result.lupi)
    names = {name for tree in trees for group in tree.subtree for name in group.variables}
    assert not any(name.startswith("x_star") for name in names)
