"""``train`` on simulated tables, judged on fresh rows from the same source."""

import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import pymc_lupi as lupi
from pymc_lupi.results.assessment import Worth
from tests.cases import table_cases as cases
from tests.cases.table_cases import train, true_gain

ROWS, NEW = cases.surrogate(1, 60, 600), cases.surrogate(2, 3000)
CENSORED = cases.survival(1, 300)[0]


@pytest.fixture(scope="module")
def result():
    return train(ROWS, placebo=True)


def test_a_surrogate_gains_what_is_reported(result):
    assert (result.n, result.n_unlabelled, result.method) == (60, 600, "surrogate")
    assert result.verdict == "deploy_lupi"
    assert result.gain.lower < true_gain(result, NEW) < result.gain.upper
    assert result.placebo.lower < 0 < result.placebo.upper < result.gain.lower
    assert result.transfer_evidence.value > 1
    assert result.worth.lower > 60
    assert sum(member.weight for member in result.members) == pytest.approx(1)
    assert sum(member.weight for member in result.members if member.uses_privileged) > 0.7


def test_it_closes_most_of_the_gap_to_the_truth_and_its_intervals_cover(result):
    best = stats.norm.logpdf(NEW["y"], cases.signal(NEW), 0.5**0.5).mean()
    gap = best - result.baseline.log_score(NEW).mean()
    assert gap / 2 < true_gain(result, NEW) < gap
    predicted = result.predict(NEW[cases.FEATURES])
    assert 0.92 < NEW["y"].between(predicted["lower"], predicted["upper"]).mean() < 0.99


@pytest.mark.parametrize("name", ["baseline", "deployed", "recommended"])
def test_a_density_integrates_to_one_and_has_the_predicted_mean(result, name):
    y, predictor = np.linspace(-150, 150, 30_001), getattr(result, name)
    rows = NEW.iloc[[0] * len(y)].assign(y=y)
    density = np.exp(predictor.log_score(rows))
    assert np.trapezoid(density, y) == pytest.approx(1, abs=1e-4)
    mean = predictor.predict(rows[:1])["mean"].item()
    assert np.trapezoid(density * y, y) == pytest.approx(mean, abs=1e-3)


@pytest.mark.parametrize("kind", ["binary", "count", "classes"])
def test_every_kind_of_target_gains_on_a_holdout(kind):
    new = cases.surrogate(2, 1500, kind=kind)
    found = train(cases.surrogate(1, 60, 600, kind), holdout=new, kind=kind)
    assert found.verdict == "deploy_lupi"
    assert found.gain.method == "holdout"
    assert found.gain.value == pytest.approx(true_gain(found, new))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["finer", "precision"])
def test_the_table_picks_its_method_and_gains_on_average(method):
    make, gains = getattr(cases, method), []
    for seed in range(6):
        found = train(make(seed, 50), assess=False)
        gains.append(true_gain(found, make(100, 3000)))
        assert not [warning for warning in found.warnings if "leak" in warning]
    assert found.method == method
    assert np.mean(gains) > 0


def test_a_positive_second_outcome_is_not_taken_for_a_precision():
    found = train(ROWS.assign(lab=np.exp(ROWS["lab"])), assess=False)
    assert "weighted by precision" not in [member.name for member in found.members]
    assert "follow the target itself" in found.notes[-1]


@pytest.mark.slow
def test_censored_rows_correct_the_excess_of_early_deaths():
    (new, chance), errors = cases.survival(100, 2000), []
    for seed in range(4):
        found = train(cases.survival(seed, 600)[0], event="died", assess=False)
        errors.append([p.predict(new)[1] - chance for p in (found.recommended, found.baseline)])
    assert found.method == "finer"
    # The labelled rows have 14 points too many deaths.
    assert np.abs(np.mean(errors, axis=(0, 2))).max() < 0.03


def test_drift_is_reported_and_does_not_shift_predictions():
    found = train(
        ROWS.assign(lab=ROWS["lab"] + ROWS["y"].isna()), labelled="at_random", assess=False
    )
    assert "lower in the labelled rows" in found.warnings[0]
    assert abs((found.predict(NEW)["mean"] - NEW["y"]).mean()) < 0.25


def test_rows_that_the_pi_selected_are_corrected_only_on_request():
    rows = cases.surrogate(1, 600)
    rows["y"] = rows["y"].where(rows["lab"] > 0.5)
    plain = train(rows, labelled="at_random", assess=False)
    corrected = train(rows, labelled="by_privileged")
    biases = [(each.predict(NEW)["mean"] - NEW["y"]).mean() for each in (corrected, plain)]
    assert abs(biases[0]) < 0.2 < biases[1]
    assert "by_privileged" in plain.warnings[-1]
    assert corrected.gain is None
    assert "cannot see the gain" in corrected.absent["gain"]
    assert "has only models that are trained with the PI" in " ".join(corrected.details().split())
    predicted = corrected.predict(NEW)
    assert 0.92 < NEW["y"].between(predicted["lower"], predicted["upper"]).mean() < 0.98


def test_the_labelled_rows_need_not_have_the_surrogate():
    found = train(ROWS.assign(lab=ROWS["lab"].where(ROWS["y"].isna())), assess=False)
    assert true_gain(found, NEW) > 0.1
    assert not [note for note in found.notes if "standard deviations" in note]


@pytest.mark.slow
def test_repeated_measures_gain_nothing_from_their_own_group_s_pi():
    """Each unit's features name it, and its level is noise that only its own PI shows."""
    rng, unit = np.random.default_rng(1), np.tile(np.arange(60), 8)
    lab = rng.normal(size=60)[unit] + rng.normal(size=480) / 10
    y = np.where(np.arange(480) < 60, lab + rng.normal(size=480) / 10, np.nan)
    rows = cases.features(rng, 60).iloc[unit].assign(lab=lab, y=y, unit=unit)
    rows["age"] += rng.normal(size=480) / 1000
    assert train(rows, ignore="unit", independent=True).gain.lower > 0.2
    assert train(rows, groups="unit").gain.lower < 0


@pytest.mark.parametrize("measured_twice", [True, False])
def test_unlabelled_copies_of_the_labelled_rows_give_no_gain(measured_twice):
    rng = np.random.default_rng(1)
    rows = cases.features(rng, 200).assign(lab=rng.normal(size=200))
    first = rows[:60].assign(y=rows["lab"][:60] + rng.normal(size=60) / 3)
    found = train(pd.concat([first if measured_twice else first.drop(columns="lab"), *[rows] * 3]))
    assert found.gain.lower < 0
    assert any("460 rows repeat the features" in warning for warning in found.warnings)


def test_a_finer_measurement_that_drifted_is_reported_and_left_out():
    rows = cases.finer(1, 600)
    later = rows[60:].assign(lab=20 * rows["lab"], y=np.nan)
    found = train(
        pd.concat([rows[:60], later]), methods="finer", labelled="at_random", assess=False
    )
    alone = train(rows[:60], assess=False)
    assert "'lab' is lower in the labelled rows" in found.warnings[-1]
    np.testing.assert_allclose(*(r.deployed.predict(rows) for r in (found, alone)), atol=0.05)
    steady = train(rows.assign(y=rows["y"][:60]), methods="finer", assess=False)
    assert steady.warnings == alone.warnings


@pytest.mark.parametrize(("row", "column"), [(3, "y"), (100, "lab")])
def test_a_gross_outlier_is_named_and_is_no_drift(row, column):
    rows = ROWS.copy()
    rows.loc[row, column] += 1000
    (warning,) = train(rows, assess=False, outliers="drop").warnings
    assert warning.startswith(f"Row {row + 1}, column {column!r}: 999")


def test_rows_without_a_target_are_accounted_for():
    rows = cases.surrogate(1, 200, kind="classes").replace({"y": {"low": "NA"}})
    rows.loc[:9, ["lab", "y"]] = None
    with pytest.raises(lupi.LupiError, match=r"plainly differ.*Rows whose 'y' is NA"):
        train(rows)
    left_out, marked, *_ = train(rows, labelled="at_random", assess=False, methods=[]).warnings
    assert left_out.startswith("10 of the 200 rows have no 'y' or privileged value")
    assert marked.startswith("Rows whose 'y' is NA were taken to have no target")


def test_useless_pi_costs_little_and_says_what_would_detect_a_gain():
    found = train(ROWS.assign(lab=np.random.default_rng(5).normal(size=len(ROWS))))
    assert found.verdict == "no_detectable_gain"
    assert true_gain(found, NEW) > -0.03
    assert found.rows_to_detect > found.n
    assert (found.worth, "worth" in found.absent) == (None, True)
    assert "to detect four times in five" in " ".join(str(found).split())


def test_where_no_method_can_gain_the_baseline_is_given_with_the_reason():
    found = train(ROWS, features=[])
    assert found.method is None
    assert "there is no feature" in " ".join(str(found).split())
    pd.testing.assert_frame_equal(found.predict(NEW), found.baseline.predict(NEW))


def test_more_columns_than_rows():
    rows = pd.DataFrame(np.random.default_rng(1).normal(size=(2030, 80))).add_prefix("x")
    rows = rows.assign(y=2 * rows["x0"] + rows.pop("x78"), lab=rows.pop("x79"))
    found = train(rows[:30], assess=False)
    assert (found.predict(rows[30:])["mean"] - rows["y"][30:].to_numpy()).std() < 1.4


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (cases.surrogate(1, 5, 100), {}, "too few rows: 5 with a value of 'y'"),
        (ROWS.assign(y=np.where(ROWS["y"].isna(), None, "yes")), {}, "every row has 'yes'"),
        (ROWS.assign(died=2), {"event": "died"}, "Row 1, column 'died': the event must be 1"),
        (ROWS.assign(died=0), {"event": "died"}, "never 1"),
        (ROWS.assign(lab=np.nan), {}, "No row has a value of 'lab'"),
        (ROWS, {"labelled": "sometimes"}, "labelled must be"),
        (NEW, {"labelled": "by_privileged"}, "every row with privileged values has one"),
        (ROWS, {"methods": "finer"}, "finer cannot be used: it takes a target of the kind binary"),
        (ROWS, {"methods": "tram"}, "tram needs SMC"),
        (ROWS, {"holdout": ROWS[:60]}, "The holdout is the training data"),
        (ROWS, {"assess": False, "placebo": True}, "measures no gain"),
        (ROWS.assign(site=np.arange(660) % 3), {"groups": "site"}, "Only 3 of the groups"),
        (pd.concat([ROWS[:8]] * 4), {}, "copies of only 8 distinct rows"),
        (CENSORED[:200], {"event": "died", "holdout": CENSORED[200:]}, "too many early events"),
    ],
)
def test_bad_input_names_its_cause(rows, options, cause):
    with pytest.raises(lupi.LupiError, match=cause):
        train(rows, **options)


def test_a_prediction_far_outside_the_training_range_warns(result):
    with pytest.warns(UserWarning, match="Column 'dose' is far outside the training range"):
        result.predict(NEW[:3].assign(dose=1000))


def test_the_training_range_is_that_of_the_labelled_rows():
    dose = ROWS["dose"].where(ROWS["y"].notna(), ROWS.index.to_numpy())
    found = train(ROWS.assign(dose=dose), assess=False)
    with pytest.warns(UserWarning, match="Column 'dose' is far outside the training range"):
        found.baseline.predict(NEW[:1].assign(dose=500))


def test_an_unbounded_worth_claims_only_its_lower_end(result):
    def said(lower):
        record = replace(result.record, worth=Worth(None, lower, None))
        return " ".join(str(lupi.Training(record)).split())

    assert "as well as at least 90 labelled rows" in said(90)
    assert "too uncertain to say" in said(4)


def test_one_seed_gives_one_result_wherever_it_runs(result, tmp_path):
    with ThreadPoolExecutor(2) as executor:
        first = train(ROWS, placebo=True, executor=executor, cores=None, checkpoint=tmp_path)
    resumed = train(ROWS, placebo=True, checkpoint=tmp_path)
    assert first.to_dict() == resumed.to_dict() == result.to_dict()
    with pytest.raises(lupi.LupiError, match="checkpoint"):
        train(ROWS[1:], placebo=True, checkpoint=tmp_path)


def test_a_file_and_a_pickle_keep_every_number(result, tmp_path):
    result.save(tmp_path / "run.nc")
    for copy in (lupi.load(tmp_path / "run.nc"), pickle.loads(pickle.dumps(result))):
        assert json.dumps(copy.to_dict(), allow_nan=False) == json.dumps(result.to_dict())
        # This table is too small for its snapshots to be saved.
        hint = " To predict with the certified one, use .certified."
        assert copy.details() == result.details().replace(hint, "")
        for name in ("baseline", "deployed", "recommended"):
            expected = getattr(result, name).predict(NEW)
            pd.testing.assert_frame_equal(getattr(copy, name).predict(NEW), expected)
        with pytest.raises(lupi.LupiError, match="holds no rows"):
            _ = copy.pair


def test_a_saved_predictor_holds_no_row(result, tmp_path):
    result.recommended.save(tmp_path / "model.nc")
    tree = xr.load_datatree(tmp_path / "model.nc")
    arrays = [array for node in tree.subtree for array in node.data_vars.values()]
    assert not [a.name for a in arrays if a.ndim == 1 and a.size >= result.n]
    stored = np.concatenate([np.ravel(array) for array in arrays])
    text, pickled = tree.attrs["record"], pickle.dumps(result.recommended)
    for name in ("lab", "y"):  # A tree may split at the value of one row's feature.
        values = ROWS[name].dropna().to_numpy()
        for form in (values, stats.zscore(values)):
            assert not np.isin(form.round(9), stored.round(9)).any()
            assert not [value for value in form if f"{value:.12f}"[:11] in text]
            assert not [value for value in form if value.tobytes() in pickled]


def test_training_and_predicting_import_no_pymc(tmp_path):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    start = "import sys, pymc_lupi as lupi\n"
    programs = (
        "result = lupi.train('rows.csv', target='y', privileged='lab', cores=1, assess=False)\n"
        "print(result); result.recommended.save('model.nc')\n",
        "lupi.load('model.nc').predict('rows.csv')\nassert 'sklearn' not in sys.modules\n",
    )
    end = "assert not {'pymc', 'pytensor'} & set(sys.modules)"
    for program in programs:
        subprocess.run([sys.executable, "-c", start + program + end], cwd=tmp_path, check=True)


def test_the_report_shows_the_members_and_the_curve(result, tmp_path):
    page = lupi.report(result, tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count("<svg") + page.count("<img") >= 3
    assert all(words in page for words in ("60 labelled rows with &#39;lab&#39;", "robust ridge"))
    assert "it beats the baseline" in result._repr_html_()


def test_compare_points_to_train():
    for rows, reason in ((ROWS, "600 of the rows"), (cases.finer(1, 60), "threshold of 'lab'")):
        warnings = lupi.from_table(rows, target="y", privileged="lab").table.warnings
        assert any(reason in warning and "lupi.train" in warning for warning in warnings)


def test_screening_finds_the_surrogate_among_candidates():
    rows = ROWS.assign(junk=np.random.default_rng(5).normal(size=len(ROWS)))
    found = lupi.screen(
        rows, target="y", privileged=["junk", "lab"], methods="surrogate", **cases.QUIET
    ).to_dict()
    advice = {candidate["name"]: candidate["advice"] for candidate in found["candidates"]}
    assert advice == {"lab": "collect_for_training", "junk": "no_detectable_gain"}
    assert found["by_gain"] == ["lab", "junk"]


@pytest.mark.parametrize(("kind", "unit"), [("binary", 1), ("count", 30)])
def test_a_rare_yes_or_no_surrogate_gives_the_target_s_own_average(kind, unit):
    """A Gaussian in its place would pull a probability towards one half."""
    rows = cases.features(np.random.default_rng(1), 1000).assign(lab=1 * (np.arange(1000) % 10 < 1))
    y = unit * rows["lab"]
    predicted = train(rows.assign(y=y[:40]), kind=kind, assess=False).deployed.predict(rows)
    # Laplace's rule of succession, 5 in 42, is itself 19% above the share.
    assert predicted["mean" if kind == "count" else 1].mean() == pytest.approx(y.mean(), rel=0.3)
