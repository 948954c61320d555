"""What a user does with a comparison of their own models, after the verdict."""

import copy
import pickle

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_lupi as lupi
from pymc_lupi.wrapping.model.compiled import CompiledModel
from tests.comparison.regressions import compare, linear_pair, linear_rows, posterior

ROWS, NEW = linear_rows(0), linear_rows(1, rows=8)


def with_deterministics(*, privileged):
    with pm.Model() as model:
        w = pm.Deterministic("w", 2 * pm.Normal("z", shape=2))
        mean = pm.Deterministic("own", pm.Data("x", ROWS["x"]) @ w)
        if privileged:
            mean = pm.Deterministic(
                "all", mean + pm.Normal("v") * pm.Data("x_star", ROWS["x_star"])
            )
        pm.Normal("y", mean, 0.5 if privileged else 1.1, observed=ROWS["y"])
    return model


def kernel(rows, rng):
    return {"x_star": rng.normal(0.5 * rows["x"][:, 0])}


@pytest.fixture(scope="module")
def pair():
    return lupi.Pair(*(with_deterministics(privileged=each) for each in (False, True)))


@pytest.fixture(scope="module")
def result(pair):
    return compare(pair)


@pytest.mark.parametrize("deploy", [None, lupi.marginalize(kernel)])
def test_the_deployed_draws_have_the_deterministics_that_need_no_pi(pair, result, deploy, tmp_path):
    found = compare(never=result.never, always=result.always, deploy=deploy)
    draws = found.lupi["posterior"]
    np.testing.assert_allclose(draws["w"], 2 * draws["z"])
    np.testing.assert_allclose(draws["own"], draws["w"].to_numpy() @ ROWS["x"].T)
    assert "all" not in draws
    found.save(tmp_path / "run.nc")
    loaded = lupi.load(tmp_path / "run.nc")
    assert "own" not in loaded.lupi["posterior"]
    model = lupi.Pair(pair.never, pair.always, deploy)
    pd.testing.assert_frame_equal(loaded.predict(NEW, model=model), found.predict(NEW))


def test_a_pickle_holds_what_a_file_does(pair, result, tmp_path):
    result.save(tmp_path / "run.nc")
    saved, pickled = lupi.load(tmp_path / "run.nc"), pickle.dumps(result)
    again = pickle.loads(pickled)
    assert (again.to_dict(), again.details()) == (result.to_dict(), result.details())
    assert again.always.trace.identical(saved.always.trace)
    for text in (pickled, pickle.dumps(result.always)):
        assert not any(value.tobytes() in text for value in ROWS["x_star"])
    pd.testing.assert_frame_equal(
        again.deployed.predict(NEW, model=pair), result.deployed.predict(NEW)
    )
    pd.testing.assert_frame_equal(
        copy.deepcopy(result).deployed.predict(NEW), result.deployed.predict(NEW)
    )


def test_arviz_compares_the_scores_behind_the_gain(result):
    table = az.compare(result.loo(), round_to="none")
    for name, gain in (("deployed", result.gain), ("oracle", result.oracle_gain)):
        assert table["elpd"][name] - table["elpd"]["baseline"] == pytest.approx(60 * gain.value)
    theirs = az.loo(result.never.trace)
    assert table["elpd"]["baseline"] == pytest.approx(theirs.elpd, abs=0.3)
    assert table["p"]["baseline"] == pytest.approx(theirs.p, abs=0.4)
    with pytest.raises(lupi.LupiError, match="holdout"):
        compare(never=result.never, always=result.always, holdout=NEW).loo()


def test_a_loaded_fit_gives_what_needs_no_model(tmp_path):
    pair = linear_pair(linear_rows(0, rows=200))  # Enough that no row must be refitted.
    result = compare(pair)
    result.never.save(tmp_path / "never.nc", share=False)
    loaded = lupi.load(tmp_path / "never.nc")
    found = compare(never=loaded, always=pair.always)
    assert found.delta_z.value == pytest.approx(result.delta_z.value, abs=1e-9)
    assert found.oracle_gain.value == pytest.approx(result.oracle_gain.value, abs=0.01)
    assert found.verdict == "not_measured"
    assert "never_trace=fit" in " ".join(str(found).split())
    lupi.report(found, tmp_path / "report.html")
    whole = compare(never=pair.never, never_trace=loaded, always=result.always)
    assert whole.gain.value == pytest.approx(result.gain.value, abs=0.01)
    with pytest.raises(lupi.LupiError, match="placebo= needs one"):
        compare(never=loaded, always=pair.always, placebo=True)
    with pytest.raises(lupi.LupiError, match="different values"):
        compare(never=loaded, always=linear_pair(linear_rows(5)).always)


def censored(bound):
    limit = np.where(np.arange(60) % 3, np.inf, 0.0)
    with pm.Model() as model:
        mean = pm.Data("x", ROWS["x"]) @ pm.Normal("w", shape=2)
        y = np.minimum(ROWS["y"], limit)
        pm.Censored("y", pm.Normal.dist(mean, 1.1), lower=None, upper=bound(limit), observed=y)
    fit = lupi.evidence(model, random_seed=1, tolerance=0.1)
    return compare(never=fit, always=fit)


BOUNDS = {
    "container": lambda limit: pm.Data("limit", limit),
    "computed": lambda limit: pm.math.switch(pm.Data("cut", np.isfinite(limit) * 1), 0.0, np.inf),
    "baked in": lambda limit: limit,
}


@pytest.mark.slow
@pytest.mark.parametrize("case", BOUNDS)
def test_a_censored_outcome_is_predicted_without_its_bounds(case):
    result = censored(BOUNDS[case])
    means = result.lupi["posterior"]["w"].to_numpy().reshape(-1, 2) @ NEW["x"].T
    found = result.deployed.predict({"x": NEW["x"]})
    np.testing.assert_allclose(found["mean"], means.mean(axis=0))
    np.testing.assert_allclose(
        stats.norm.cdf(found["upper"], means, 1.1).mean(0), 0.975, atol=0.006
    )
    if case == "container":
        limit = np.r_[np.inf, np.full(7, -9.0)]
        cut = result.deployed.predict({"x": NEW["x"], "limit": limit})
        assert cut["upper"][0] == pytest.approx(found["upper"][0], abs=0.15)
        assert (cut["upper"][1:] == -9).all()
        y = np.minimum(NEW["y"], limit)
        chances = np.where(y < limit, stats.norm.pdf(y, means, 1.1), stats.norm.sf(y, means, 1.1))
        scores = result.deployed.log_score({"x": NEW["x"], "limit": limit, "y": y})
        np.testing.assert_allclose(scores, np.log(chances.mean(axis=0)), atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("deploy", [None, lupi.marginalize(kernel, draws=8)])
def test_a_few_new_rows_are_not_evaluated_at_the_size_of_the_training_rows(deploy, monkeypatch):
    rows = linear_rows(2, rows=600)
    result = compare(linear_pair(rows), deploy=deploy, tolerance=0.2, certify=False)
    widest, honest = [], CompiledModel._call

    def recording(*arguments, **keywords):
        found = honest(*arguments, **keywords)
        widest.extend(each.shape[1] for each in found if len(each) > 4)
        return found

    monkeypatch.setattr(CompiledModel, "_call", recording)
    few = result.deployed.predict(NEW)
    assert max(widest) == 16
    many = result.deployed.predict({"x": np.vstack([NEW["x"], rows["x"]])})
    np.testing.assert_allclose(few, many[:8], rtol=1e-9)
    if deploy is None:
        design = np.column_stack([rows["x"], rows["x_star"]])
        exact = NEW["x"] @ posterior(design, rows["y"], 0.5)[0][:2]
        np.testing.assert_allclose(few["mean"], exact, atol=0.01)


@pytest.mark.parametrize("side", ["lower", "upper"])
def test_a_limit_of_detection_stays_in_the_predictions_and_the_effects(side):
    cut = np.maximum if side == "lower" else np.minimum
    with pm.Model() as model:
        latent = pm.Normal.dist(pm.Data("x", ROWS["x"]) @ pm.Normal("w", shape=2), 1.1)
        bounds = {"lower": None, "upper": None, side: 0}
        pm.Censored("y", latent, **bounds, observed=cut(ROWS["y"], 0))
    fit = lupi.evidence(model, random_seed=1, tolerance=0.1)
    result = compare(never=fit, always=fit)
    w = result.lupi["posterior"]["w"].to_numpy().reshape(-1, 2)
    means, sign = w @ ROWS["x"].T, 1 if side == "lower" else -1
    exact = means * stats.norm.cdf(sign * means / 1.1) + sign * 1.1 * stats.norm.pdf(means / 1.1)
    np.testing.assert_allclose(result.deployed.predict(ROWS)["mean"], exact.mean(axis=0), atol=0.06)
    slope = (w[:, :1] * stats.norm.cdf(sign * means / 1.1)).mean()
    assert result.deployed.effects()["effect"]["x[0]"] == pytest.approx(slope, abs=0.03)
