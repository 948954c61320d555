"""Rows that are repeated, dated, selected or censored, judged on new rows from the same source."""

import html
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pymc_lupi as lupi
from pymc_lupi.estimators import LupiClassifier
from pymc_lupi.tables.new_rows import TableEncoder
from tests.cases import default_cases as tables
from tests.cases import sampling_cases as cases
from tests.cases.table_cases import QUIET, surrogate, train, true_gain

pytestmark = pytest.mark.filterwarnings("ignore:Column .* training range")
PAST, FUTURE = tables.daily_series()
COLUMNS = {"target": "y", "privileged": "lab"}


def mean_risks(result, rows):
    return [each.predict(rows)[1].mean() for each in (result.baseline, result.recommended)]


def test_near_copies_of_coin_flips_are_certified_no_better_than_a_coin():
    found = train(tables.near_copies())
    assert found.certificates.unit == "group"
    assert found.certificates.lupi_upper > 0.25
    assert found.verdict != "deploy_lupi"


def test_what_was_assumed_is_on_the_first_screen_and_survives_saving(tmp_path):
    found = train(PAST)
    found.save(tmp_path / "run.nc")
    loaded = lupi.load(tmp_path / "run.nc")
    lupi.report(loaded, tmp_path / "run.html")
    said = "The rows depend on one another along 'date'"
    assert said in " ".join(str(loaded).split())
    assert said in html.unescape((tmp_path / "run.html").read_text(encoding="utf-8"))
    assert loaded.to_dict()["table"]["sampling"]["time"] == "date"


def test_a_series_is_scored_forward_and_gets_no_certificate():
    found = train(PAST)
    assert true_gain(found, FUTURE) < 0
    assert found.verdict != "deploy_lupi"
    assert (found.gain.method, found.gain.rows) == ("forward", 72)
    assert found.certificates is None
    assert "in time" in found.absent["certificates"]
    assert train(PAST.sample(frac=1, random_state=0)).gain.value == pytest.approx(
        found.gain.value, abs=0.05
    )


def error_of_rows(result):
    """The gain's standard error, without the one nat for the members' prior."""
    return np.sqrt(result.gain.se**2 - result.record.n**-2)


def test_a_holdout_in_time_is_worth_fewer_rows_than_it_has():
    found = train(PAST, holdout=FUTURE.sample(frac=1, random_state=0))
    rows = lupi.Training(replace(found.record, gain=None))
    differences = rows.recommended.log_score(FUTURE) - rows.baseline.log_score(FUTURE)
    batches = differences.to_numpy().reshape(6, -1).mean(axis=1)
    assert error_of_rows(found) == pytest.approx(batches.std(ddof=1) / np.sqrt(6))
    assert found.gain.se > 3 * differences.sem()


@pytest.mark.slow
def test_a_holdout_s_groups_are_its_units():
    new = surrogate(2, 20).iloc[np.repeat(np.arange(20), 10)].assign(site=np.arange(200) // 10)
    new += np.random.default_rng(0).normal(size=new.shape) * [*[1e-3] * 6, 0]
    rows = surrogate(1, 60, 200).assign(site=np.arange(260))
    grouped = train(rows, groups="site", holdout=new)
    plain = train(rows, groups="site", holdout=new.drop(columns="site"))
    assert error_of_rows(grouped) == pytest.approx(
        error_of_rows(plain) * np.sqrt(199 / 19), rel=0.01
    )


def test_a_comparison_scores_each_period_by_a_fit_to_the_earlier_ones():
    rows = PAST.dropna()
    found = lupi.compare(lupi.from_table(rows, **COLUMNS), draws=200, tolerance=0.1, **QUIET)
    x, y = rows[["rate", "oil", "gold"]].assign(one=1).to_numpy(), rows["y"].to_numpy()
    misses = [
        y[end : end + 36] - x[end : end + 36] @ np.linalg.lstsq(x[:end], y[:end])[0]
        for end in (48, 84)
    ]
    assert found.gain.plain.baseline == pytest.approx(np.sqrt(np.square(misses).mean()), rel=0.1)
    assert found.performance.trivial.rmse == pytest.approx(
        np.mean((y[48:] - y[:48].mean()) ** 2) ** 0.5
    )
    assert (found.gain.method, found.certificates) == ("forward", None)


@pytest.mark.slow
def test_a_screening_holds_near_copies_out_together():
    found = lupi.screen(tables.near_copies(), methods="surrogate", **COLUMNS, **QUIET)
    assert found.candidates[0].advice == "no_detectable_gain"
    assert "near copies" in " ".join(str(found).split())


@pytest.mark.parametrize("written", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y"])
def test_a_date_among_the_features_is_used(written, tmp_path):
    days, noise = pd.date_range("2021-01-01", periods=120), np.random.default_rng(0).normal
    rows = pd.DataFrame({"day": days.strftime(written), "lab": noise(size=120)})
    rows["y"] = np.arange(120) + noise(size=120)
    train(rows, features="day", methods=[], assess=False).save(tmp_path / "run.nc")
    # Alone, 01/02/2021 could be read either way.
    predicted = lupi.load(tmp_path / "run.nc").predict(rows[31:32])["mean"].item()
    assert predicted == pytest.approx(31, abs=2)


def test_rows_that_the_features_selected_get_no_certificate_and_no_gain():
    rows = tables.top_of_sorted_file_labelled()
    found = train(rows)
    assert (found.certificates, found.gain) == (None, None)
    assert "Ship" not in str(found)
    with pytest.raises(lupi.LupiError, match="labelled='at_random'"):
        lupi.screen(rows, **COLUMNS, **QUIET)
    assert lupi.from_table(rows, **COLUMNS).table.sampling.no_gain


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments", [{"weights": "weight"}, {"labelled": "by_privileged", "ignore": "weight"}]
)
def test_a_two_phase_study_gives_the_cohort_s_risk(arguments):
    rows, truth = tables.two_phase_sample()
    found = train(rows, **arguments)
    np.testing.assert_allclose(mean_risks(found, rows), truth.mean(), atol=0.03)
    assert found.performance.trivial.error_rate == pytest.approx(truth.mean(), abs=0.02)
    assert found.gain.lower < true_gain(found, rows.assign(y=truth)) + 0.002
    assert found.certificates is None


def test_unmatured_outcomes_bias_neither_model():
    rows, later = tables.unmatured_outcomes()
    found = train(rows, event="died", assess=False)
    np.testing.assert_allclose(mean_risks(found, later), later["y"].mean(), atol=0.03)


def test_with_every_row_labelled_an_event_keeps_the_certificate():
    rows = tables.censored_follow_up(rows=100).dropna()
    assert train(rows, event="died", methods=[]).certificates


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["number", "count", "classes", "threshold"])
def test_weights_undo_sampling_by_the_outcome_in_every_member(kind):
    population = surrogate(1, 4000, kind=kind).assign(spread=lambda rows: np.exp(rows["mass"]))
    value = (
        population["y"].isin(["top", "yes"]) * 1.0
        if population["y"].dtype.kind not in "if"
        else population["y"]
    )
    chance = np.where(value > value.quantile(0.6), 0.4, 0.08)
    kept = np.random.default_rng(0).random(len(chance)) < chance
    rows = population.assign(weight=1 / chance)[kept]
    found = train(rows, privileged=["lab", "spread"], weights="weight", assess=False)
    x = TableEncoder(found.table)(population)["x"]
    target = found.table.target
    means = found.recommended._stack.by_member(x)[..., -1].mean(axis=1)
    errors = target.center + target.scale * means - value.mean()
    assert np.abs(errors).max() < (value[kept].mean() - value.mean()) / 4


def test_the_cases_of_a_rare_disease_keep_their_worth():
    rng = np.random.default_rng(0)
    ill = np.arange(400) < 200
    # These two normal laws give log odds whose slope is 1.
    rows = {"age": ill + rng.normal(size=400), "lab": rng.normal(size=400), "y": 1 * ill}
    found = train(rows | {"w": np.where(ill, 1, 999)}, weights="w", assess=False)
    assert found.recommended.effects().loc["age", "effect"] == pytest.approx(1, abs=0.3)
    risk = found.predict({"age": rng.normal(size=5000)})[1].mean()
    assert risk == pytest.approx(0.001, rel=0.25)


def test_a_holdout_must_be_sampled_as_new_rows_are():
    with pytest.raises(lupi.LupiError, match="not later than the table's"):
        train(PAST[::2], holdout=PAST[1::2].dropna())
    rows = cases.two_phase(0).table
    with pytest.raises(lupi.LupiError, match="unlike new rows"):
        train(rows[::2], labelled="by_privileged", holdout=rows[1::2])


def test_a_comparison_in_time_asks_about_the_rows_that_it_leaves_out():
    rows = cases.two_phase(0).table
    with pytest.raises(lupi.LupiError, match="plainly differ"):
        lupi.from_table(rows.assign(order=rows.index), time="order", **COLUMNS)


def test_only_the_weights_ratios_count_and_a_weight_of_zero_leaves_a_row_out():
    rows, quick = surrogate(1, 80), {"methods": [], "assess": False}
    plain = train(rows[:60], **quick).predict(rows)
    weighted = train(rows.assign(w=7.0 * (np.arange(80) < 60)), weights="w", **quick)
    pd.testing.assert_frame_equal(weighted.predict(rows), plain)
    assert weighted.table.sampling.no_certificate is None


def test_an_estimator_takes_sample_weights():
    rows, truth = tables.two_phase_sample()
    x = rows.drop(columns=["y", "weight"])
    fitted = LupiClassifier("lab", methods=[], random_state=1).fit(x, rows["y"], rows["weight"])
    assert fitted.predict_proba(x)[:, 1].mean() == pytest.approx(truth.mean(), abs=0.03)


def test_selection_that_leaves_no_overlap_still_learns_heavy_tails():
    rng = np.random.default_rng(0)
    rows = surrogate(1, 1500)
    rows["y"] = rows["lab"] + 2 * rng.standard_t(3, 1500)
    found = train(cases.hidden(rows, rows["lab"] > 0.5), labelled="by_privileged")
    assert found.gain is None
    assert found.recommended._stack.blend.noise.degrees < 5
