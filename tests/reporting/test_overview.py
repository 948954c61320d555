"""The familiar measures against scikit-learn's, and the first page that shows them."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics

import pymc_lupi as lupi
from pymc_lupi.assessment.scores import area_under_curve
from tests.comparison.regressions import compare, linear_pair, linear_rows


def rare(seed, rows):
    rng = np.random.default_rng(seed)
    age, lab = rng.normal(size=(2, rows))
    ill = rng.random(rows) < expit(age + lab - 3)
    return pd.DataFrame({"age": 60 + 10 * age, "lab": lab, "ill": np.where(ill, "yes", "no")})


TRAIN, HOLDOUT = rare(0, 300), rare(1, 500)


@pytest.fixture(scope="module", params=["compare", "train"])
def result(request):
    columns = {"target": "ill", "privileged": "lab"}
    if request.param == "train":
        return lupi.train(TRAIN, **columns, holdout=HOLDOUT, random_seed=1, cores=1)
    return compare(lupi.from_table(TRAIN, **columns), holdout=HOLDOUT, tolerance=0.1)


def test_the_measures_of_classes_are_those_of_the_predictions(result):
    found, y = result.performance, HOLDOUT["ill"] == "yes"
    model = result.recommended if isinstance(result, lupi.Training) else result.deployed
    for measures, p in (
        (found.model, model.predict(HOLDOUT)["yes"]),
        (found.baseline, result.baseline.predict(HOLDOUT)["yes"]),
        (found.trivial, np.full(500, np.mean(TRAIN["ill"] == "yes"))),
    ):
        assert measures.auc == pytest.approx(metrics.roc_auc_score(y, p), abs=0.01)
        assert measures.brier == pytest.approx(metrics.brier_score_loss(y, p), abs=0.001)
        assert measures.log_score == pytest.approx(-metrics.log_loss(y, p), abs=0.003)
    bins = found.baseline.calibration
    assert np.average([x.observed for x in bins], weights=[x.rows for x in bins]) == y.mean()
    assert found.events == (500 - y.sum(), y.sum())
    assert re.search("log\\s+score", str(result))


def test_the_first_page_has_no_theory_and_the_rest_is_folded(result, tmp_path):
    result.save(tmp_path / "run.nc", share=True)
    path = lupi.report(tmp_path / "run.nc", tmp_path / "report.html", title="<b>Biopsy</b>")
    page = re.sub(r'src="[^"]*"', "", path.read_text(encoding="utf-8")).split("</style>")[1]
    first, folded = page.split('<details class="analysis">')
    parts = ["&lt;b&gt;Biopsy", "ill = yes", f"{(TRAIN['ill'] == 'yes').sum()} positive", "1: age"]
    parts += ["AUC", "Brier score", "Log score", "One class is rare", "Calibration", "log odds"]
    places = [first.index(part) for part in parts]
    assert places == sorted(places)
    assert not re.search("nats|ΔZ|posterior", first)
    assert "Certificates" in folded


def test_the_terminal_and_the_report_give_one_error_rate_and_one_log_score():
    """A stack is scored several times over, and both must take the mean of those repeats."""
    found = lupi.train(rare(2, 90), target="ill", privileged="lab", random_seed=1, cores=1)
    plain, measures = found.gain.plain, found.performance
    rates = measures.baseline.error_rate, measures.model.error_rate
    assert rates == pytest.approx((plain.baseline, plain.model))
    assert measures.model.log_score - measures.baseline.log_score == pytest.approx(found.gain.value)


def test_ties_and_weights_count_in_the_auc():
    rng = np.random.default_rng(0)
    scores, y, weights = rng.integers(5, size=200), rng.random(200) < 0.3, rng.random(200)
    expected = metrics.roc_auc_score(y, scores, sample_weight=weights)
    assert area_under_curve(scores, y, weights) == pytest.approx(expected)


@pytest.mark.parametrize("route", ["compare", "train"])
def test_coverage_is_that_of_the_intervals(route):
    rows, new = linear_rows(0), linear_rows(1, rows=600)
    if route == "compare":
        result = compare(linear_pair(rows, never_sd=0.7), holdout=new, certify=False)
    else:
        rows, new = (
            pd.DataFrame(r["x"], columns=["a", "b"]).assign(z=r["x_star"], y=r["y"])
            for r in (rows, new)
        )
        result = lupi.train(rows, target="y", privileged="z", holdout=new, random_seed=1, cores=1)
    found, own = result.performance, result.baseline.predict(new)
    inside = (own["lower"] <= new["y"]) & (new["y"] <= own["upper"])
    assert found.baseline.coverage == pytest.approx(inside.mean(), abs=0.015)
    assert found.baseline.rmse == pytest.approx(
        metrics.root_mean_squared_error(new["y"], own["mean"]), rel=0.01
    )
    assert found.trivial.rmse == pytest.approx(np.sqrt(np.mean((new["y"] - rows["y"].mean()) ** 2)))
