"""Amounts and skewed numbers, judged against the laws that they were drawn from."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from typer.testing import CliRunner

import pymc_lupi as lupi
from pymc_lupi.cli.app import app
from pymc_lupi.estimators import LupiRegressor
from tests.cases.table_cases import QUIET, features, train

SIGMA = 0.7


def truth(rows, zeros):
    """The chance of paying nothing, and the median of a payment."""
    return zeros * 2 * special.expit(rows["mass"]), np.exp(6 + 0.6 * rows["age"])


def costs(seed, count, zeros=0.0):
    rng = np.random.default_rng(seed)
    rows = features(rng, count)
    (none, median), luck = truth(rows, zeros), rng.normal(size=count)
    y = median * np.exp(SIGMA * luck) * (rng.random(count) >= none)
    return rows.assign(lab=luck + rng.normal(size=count), y=y.round(2))


def true_mean(rows, zeros):
    none, median = truth(rows, zeros)
    return (1 - none) * median * np.exp(SIGMA**2 / 2)


def true_score(rows, zeros):
    none, median = truth(rows, zeros)
    paid = (1 - none) * stats.lognorm.pdf(rows["y"], SIGMA, scale=median)
    return np.log(np.where(rows["y"] > 0, paid, none)).mean()


@pytest.fixture(scope="module", params=[0.0, 0.5], ids=["no zeros", "many zeros"])
def trained(request):
    new = costs(2, 4000, request.param)
    return train(costs(1, 400, request.param), holdout=new, loss="crps:0,9000"), new, request.param


def test_an_amount_is_predicted_in_its_own_units(trained):
    result, new, zeros = trained
    assert result.table.target.kind == "amount"
    assert "predicted in its own units" in " ".join(result.table.sentences())
    for model, slack in ((result.recommended, 0.05), (result.certified, 0.15)):
        predicted = model.predict(new)
        assert (predicted >= 0).all(axis=None)
        assert predicted["mean"].mean() == pytest.approx(true_mean(new, zeros).mean(), rel=0.15)
        assert 0.93 < new["y"].between(predicted["lower"], predicted["upper"]).mean() < 0.99
        assert 0 < true_score(new, zeros) - model.log_score(new).mean() < slack


def test_the_assessment_is_in_its_own_units_too(trained):
    result, new, zeros = trained
    errors = result.predict(new)["mean"] - new["y"]
    assert result.performance.model.rmse == pytest.approx(np.sqrt((errors**2).mean()))
    assert result.performance.trivial.rmse == pytest.approx(new["y"].std(), rel=0.02)
    bounds = result.certificates
    assert 0.5 < bounds.scale * bounds.risks["lupi"] / errors.abs().mean() < 1
    effect = result.recommended.effects().loc["age"]
    assert effect["lower"] < 0.6 * true_mean(new, zeros).mean() < effect["upper"]


def test_a_saved_amount_predicts_the_same(trained, tmp_path):
    result, new, _ = trained
    result.save(tmp_path / "run.nc")
    loaded = lupi.load(tmp_path / "run.nc")
    for name in ("recommended", "certified"):
        ours, theirs = (getattr(each, name) for each in (result, loaded))
        pd.testing.assert_frame_equal(ours.predict(new[:9]), theirs.predict(new[:9]))
        pd.testing.assert_series_equal(ours.log_score(new[:9]), theirs.log_score(new[:9]))


@pytest.mark.parametrize("zeros", [0.0, pytest.param(0.5, marks=pytest.mark.slow)])
def test_a_comparison_takes_an_amount(zeros):
    rows, new = costs(1, 200, zeros), costs(2, 500, zeros)
    pair = lupi.from_table(rows, target="y", privileged="lab")
    result = lupi.compare(pair, holdout=new, loss="crps:0,9000", **QUIET)
    assert result.table.target.kind == "amount"
    for model in (result.baseline, result.certified):
        predicted = model.predict(new)
        assert (predicted >= 0).all(axis=None)
        assert predicted["mean"].mean() == pytest.approx(true_mean(new, zeros).mean(), rel=0.2)
        assert 0 < true_score(new, zeros) - model.log_score(new).mean() < 0.1 + zeros / 2
    errors = result.baseline.predict(new)["mean"] - new["y"]
    assert result.gain.plain.baseline == pytest.approx(np.sqrt((errors**2).mean()), rel=0.03)
    effect = result.baseline.effects().loc["age", "effect"]
    assert effect == pytest.approx(0.6 * true_mean(new, zeros).mean(), rel=0.4)


def test_a_negative_amount_is_named():
    rows = costs(1, 40)
    rows.loc[6, "y"] = -3.0
    with pytest.raises(lupi.LupiError, match="Row 7, column 'y': an amount cannot be negative"):
        train(rows, kind="amount")


@pytest.mark.slow
@pytest.mark.parametrize("paid", [1, 2, 6])
def test_an_amount_may_be_nearly_always_zero(paid):
    rows = costs(1, 60)
    rows.loc[paid:, "y"] = 0.0
    result = train(rows, kind="amount", outliers="keep")
    assert np.isfinite(result.recommended.log_score(rows)).all()
    assert 0 < result.predict(rows)["mean"].mean() < 4 * rows["y"].mean()


def test_the_regressor_predicts_no_negative_cost():
    rows = costs(1, 80)
    fitted = LupiRegressor(privileged=["lab"], random_state=0).fit(
        rows.drop(columns="y"), rows["y"]
    )
    assert fitted.predict(costs(2, 2000)).min() > 0


@pytest.mark.parametrize("side", [-1, 1])
def test_a_number_s_noise_leans_as_its_errors_do(side):
    def table(seed, count):
        rng = np.random.default_rng(seed)
        rows, error = features(rng, count), rng.gamma(2, size=count) - 2
        return rows.assign(lab=rng.normal(size=count), y=rows["age"] + side * error)

    result, new = train(table(1, 500), assess=False), table(2, 5000)
    normal, best = stats.norm(scale=2**0.5).entropy(), stats.gamma(2).entropy()
    assert -result.recommended.log_score(new).mean() < (normal + best) / 2
    assert (result.predict(new)["mean"] - new["age"]).abs().mean() < 0.2


@pytest.mark.slow
@pytest.mark.parametrize(
    "shape",
    [
        lambda y, luck: np.maximum(y, 500.5),
        lambda y, luck: np.where(luck < 0.6, 0.01, y),
        lambda y, luck: np.where(luck < 0.3, 20 * y, y / 10),
        lambda y, luck: 25.0 * (y > 700),
    ],
    ids=["minimum charge", "a cent for nothing", "two sizes", "flat fee"],
)
def test_the_mean_is_right_where_no_power_makes_the_amounts_normal(shape):
    def table(seed, count):
        luck = np.random.default_rng([seed, 1]).random(count)
        return costs(seed, count).assign(y=lambda t: shape(t["y"], luck))

    rows, new = table(1, 400), table(2, 4000)
    mean = train(rows, kind="amount", outliers="keep", assess=False).predict(new)["mean"]
    assert mean.mean() == pytest.approx(rows["y"].mean(), rel=0.15)
    assert ((mean - new["y"]) ** 2).mean() < new["y"].var()


def test_the_command_line_takes_the_kind(tmp_path):
    costs(1, 40).to_csv(tmp_path / "costs.csv", index=False)
    arguments = "--target y --privileged lab --kind amount --no-assess --cores 1 --json"
    done = CliRunner().invoke(app, ["train", str(tmp_path / "costs.csv"), *arguments.split()])
    assert json.loads(done.stdout)["table"]["target"]["kind"] == "amount"
