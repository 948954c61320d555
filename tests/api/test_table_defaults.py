"""Under default settings a table gets the right result, or a question, or no number."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pymc_lupi as lupi
from pymc_lupi.assessment.criterion import Criterion
from pymc_lupi.solvers.thresholds import measurements
from pymc_lupi.tables.reading import read_table
from pymc_lupi.tables.suspects import gross_targets, gross_values
from tests.cases import default_cases as cases
from tests.cases.default_cases import clinic
from tests.cases.table_cases import train

pytestmark = pytest.mark.filterwarnings("ignore:.* predictions are negative")
ROLES = {"target": "y", "privileged": "lab"}
FRESH = clinic(1, 2000)


def read(rows, **options):
    return lupi.from_table(rows, **ROLES | options)


def with_cells(name, rows, values):
    frame = clinic()
    frame.loc[rows, name] = values
    return frame


def rmse(result, rows=FRESH):
    return np.sqrt(np.mean((result.predict(rows)["mean"] - rows["y"]) ** 2))


GROSS_TARGETS = {
    "a lost decimal point": ([7], 9512.0),
    "a slipped decimal point": ([7], 1043.0),
    "a wrong sign and size": ([7], -950.0),
    "a code": (range(7, 17), -999.0),
    "a code in most rows": (range(7, 150), -999.0),
    "a code that is not far": (range(7, 17), -9.0),
    "two codes": (range(7, 17), [998.0, 999.0] * 5),
    "an unusual code": (range(7, 130), -777.7),
    "four slipped decimal points": (range(7, 11), [870.0, 910.0, 1040.0, 1210.0]),
    "other units": (range(7, 27), np.linspace(8e4, 12e4, 20)),
}


@pytest.mark.parametrize("case", GROSS_TARGETS)
def test_a_gross_target_is_asked_about(case):
    rows, values = GROSS_TARGETS[case]
    frame = with_cells("y", rows, values)
    with pytest.raises(lupi.LupiError, match=r"Row 8, column 'y'.*outliers='drop'.*'keep'"):
        read(frame)
    assert len(read(frame, outliers="keep").y) == 200
    np.testing.assert_array_equal(read(frame, outliers="drop").y, read(frame.drop(rows)).y)


def test_every_door_asks_and_a_holdout_is_read_alike():
    frame = with_cells("y", range(10), -999.0)
    for door in (lupi.train, lupi.screen):
        with pytest.raises(lupi.LupiError, match="-999"):
            door(frame, **ROLES)
    with pytest.raises(lupi.LupiError, match="-999"):
        train(clinic(2), holdout=frame)
    with pytest.raises(lupi.LupiError, match="'y': 9 "):
        read(clinic().assign(y=np.resize([0, 1, 1, 0, 0, 1, 9], 200)))
    result = train(frame, outliers="drop", assess=False)
    assert (result.n, result.n_unlabelled) == (190, 10)
    assert rmse(result) < 1.03 * 50**0.5


@pytest.mark.parametrize(
    ("name", "rows", "value"), [("age", [7], 5130), ("age", range(30), -999), ("lab", [7], 400)]
)
def test_a_gross_feature_or_privileged_value_is_read_as_missing(name, rows, value, tmp_path):
    frame, blank = with_cells(name, rows, value), with_cells(name, rows, np.nan)
    result = train(frame, assess=False)
    assert f"column '{name}': {value}" in result.warnings[0]
    assert result.predict(FRESH).equals(train(blank, assess=False).predict(FRESH))
    assert read(frame, outliers="keep").table.warnings == ()
    if len(rows) > 1:
        result.save(tmp_path / "run.nc")
        assert lupi.load(tmp_path / "run.nc").predict(frame).equals(result.predict(blank))


def test_two_swapped_cells_spoil_no_other_row():
    rng = np.random.default_rng(0)
    height = rng.normal(170, 9, 200)
    weight = 65 + (height - 170) + rng.normal(0, 8, 200)
    frame = pd.DataFrame({"height": height, "lab": weight + rng.normal(size=200), "y": weight})
    swapped = frame.copy()
    swapped.loc[11, ["height", "y"]] = 57, 166
    with pytest.warns(UserWarning, match="the average stands in"):
        assert train(swapped, assess=False).predict(swapped)["mean"][11] < 70
    assert rmse(train(swapped, assess=False), frame) < 1.05 * 8


@pytest.mark.slow
@pytest.mark.parametrize(
    "law",
    [stats.lognorm(1), stats.lognorm(2), stats.t(3), stats.pareto(1.5), stats.nbinom(0.2, 0.1)],
)
def test_honest_heavy_tails_go_through(law):
    asked = 0
    for values in law.rvs((200, 150), random_state=0):
        asked += gross_targets(read_table({"y": values}), "y", (), "drop")[0].any()
    assert asked <= 4


@pytest.mark.parametrize("cause", ["number", "level"])
def test_far_rows_that_the_features_account_for_go_through(cause):
    frame = clinic().assign(size="small")
    if cause == "number":
        frame.loc[7, ["age", "y"]] = 5000, 5050
    else:
        frame.loc[:5, "size"], frame.loc[:5, "y"] = "large", 50 * frame["y"][:6]
    table = read(frame).table
    assert table.rows_used == 200
    assert not any(column.missing for column in table.features)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.floats(-6, 6), st.floats(-1e3, 1e3), st.integers(0, 199))
def test_whether_a_cell_is_gross_does_not_depend_on_the_units(exponent, shift, row):
    frame = with_cells("age", [row], 5000.0)
    frame["age"] = (frame["age"] + shift) * 10**exponent
    gross, _ = gross_values(read_table(frame), "age", frame["y"].to_numpy(), None)
    assert frame.index[gross.among(frame["age"].to_numpy())].tolist() == [row]


def test_a_model_that_is_worse_than_the_trivial_one_is_not_shipped():
    result = train(with_cells("y", [7], 9512.0)[:60], outliers="keep")
    assert result.performance.model.rmse > result.performance.trivial.rmse
    assert result.verdict != "deploy_lupi"
    assert "Ship" not in str(result)


def test_the_kind_that_fits_better_is_taken():
    result, fresh = train(cases.questionnaire(), assess=False), cases.questionnaire(1, 2000)
    assert result.table.target.kind == "number"
    assert "fits it better than a count" in " ".join(str(result).split())
    with pytest.warns(UserWarning, match="predictions are negative"):
        assert result.predict(fresh)["mean"].quantile(0.999) < 27
    as_count = train(cases.questionnaire(), assess=False, kind="count")
    assert as_count.table.target.kind == "count"
    assert rmse(result, fresh) < 0.96 * rmse(as_count, fresh)


def test_a_large_count_is_an_amount_if_the_method_takes_no_count():
    rng = np.random.default_rng(0)
    frame = clinic().assign(y=lambda t: rng.negative_binomial(3, 3 / (3 + np.exp(6 + t["lab"]))))
    assert read(frame).table.target.kind == "count"
    np.testing.assert_array_equal(read(frame).y, frame["y"])
    assert read(frame, method="gp_regression").table.target.kind == "amount"


@pytest.mark.parametrize("seed", range(6))
def test_a_bill_that_follows_the_outcome_is_no_finer_measurement(seed):
    result = train(cases.bill_after_the_outcome(seed), assess=False)
    assert result.method is None
    assert "seems to follow from the target" in " ".join(result.notes)
    with pytest.raises(lupi.LupiError, match="break"):
        read(cases.bill_after_the_outcome(seed), method="finer")


@pytest.mark.parametrize(
    ("column", "measured"),
    [
        (lambda score, y, x, noise: score, True),
        (lambda score, y, x, noise: -np.exp(score), True),
        (lambda score, y, x, noise: np.floor(3 * score), True),
        (lambda score, y, x, noise: stats.norm.cdf(score), True),
        (lambda score, y, x, noise: 5 * y + noise, False),
        (lambda score, y, x, noise: np.round(100 + np.exp(6 * y + noise)), False),
        (lambda score, y, x, noise: x[:, 1] - 4.5 * y, False),
    ],
)
def test_a_threshold_is_told_from_a_consequence(column, measured):
    rng, right = np.random.default_rng(0), 0
    for _ in range(50):
        x, (error, noise) = rng.normal(size=(100, 3)), rng.normal(size=(2, 100))
        score = x[:, 0] + error
        y = (score >= 0) * 1
        z = column(score, y, x, noise)[:, None]
        right += bool(measurements(x, z, y, np.ones(100, bool))) == measured
    assert right >= 45


def test_a_rare_level_beside_the_threshold_is_no_jump():
    """Three of a level's four rows lie just above the cut, as they do now and then by chance."""
    place = np.arange(100)
    z, y = stats.norm.ppf((place[:, None] + 0.5) / 100), (place >= 85) * 1
    rare, observed = np.isin(place, [20, 85, 86, 88]), np.ones(100, bool)
    assert measurements(rare[:, None] * 1.0, z, y, observed)
    assert not measurements(y[:, None] * 1.0 + rare[:, None] * (1 - y[:, None]), z, y, observed)


@pytest.mark.slow
@pytest.mark.parametrize("values", [(0, 1, 2), (0, 1, 2, 3), (0, 2.5, 5), (1, 2, 6)])
def test_the_effect_of_a_feature_with_few_values_is_the_predictor_s_own_step(values):
    frame = cases.few_values(values)
    predictor = train(frame, assess=False, methods=[]).baseline
    low, high = (predictor.predict(frame.assign(stage=values[k]))["mean"].mean() for k in (0, -1))
    step = (high - low) / (values[-1] - values[0])
    assert predictor.effects()["effect"]["stage"] == pytest.approx(step, abs=0.08)


def test_the_gaps_of_a_feature_are_not_one_of_its_values():
    frame = cases.few_values((0, 1))
    frame.loc[:99, "stage"] = np.nan
    assert train(frame, assess=False).baseline.effects()["effect"]["stage"] == pytest.approx(
        1, abs=0.2
    )


@pytest.mark.parametrize(
    "frame",
    [
        cases.driven_by("minute", np.arange(60)),
        cases.driven_by("angle", np.arange(360), lambda angle: np.sin(np.radians(2 * angle))),
        cases.driven_by("second", np.arange(240), lambda second: 2 * np.sin(second / 10)),
        cases.driven_by("NO", np.sort(np.random.default_rng(1).integers(5, 80, 60))),
        cases.driven_by("NO", np.random.default_rng(1).integers(5, 80, 60)),
        cases.driven_by("index", np.random.default_rng(1).integers(90, 140, 60)),
    ],
)
def test_a_column_that_looks_like_an_identifier_and_predicts_is_asked_about(frame):
    name = frame.columns[0]
    with pytest.raises(lupi.LupiError, match=rf"'{name}' looks like.*features=.*ignore="):
        read(frame)
    assert read(frame, features=[name]).table.features[0].name == name
    assert len(read(frame, ignore=name).table.features) == 1
    idle = frame.assign(y=frame["dose"] + frame["lab"] + np.cos(np.arange(len(frame)) ** 2))
    assert read(idle).table.left_out_columns[0].name == name


def test_the_row_numbers_of_a_sorted_table_are_left_out_unasked():
    assert read(cases.driven_by("id", np.arange(60))).table.left_out_columns[0].name == "id"


@pytest.mark.parametrize(
    ("labels", "asked"),
    [
        (["EU", "NA", "APAC"], True),
        (["Europe", "NA", "Asia", ""], False),
        (["weak", "null", "strong"], True),
        (["yes", "NA", "no"], False),
        (["M", "NA", "F"], False),
        (["EU", "", "APAC"], False),
    ],
)
def test_a_word_that_may_be_a_class_or_a_gap_is_asked_about(labels, asked, tmp_path):
    frame, path = clinic(rows=60).assign(y=np.resize(labels, 60)), tmp_path / "rows.csv"
    frame.to_csv(path, index=False)
    if asked:
        with pytest.raises(lupi.LupiError, match=f"line 3, column 'y': '{labels[1]}' may be"):
            read(path)
        # A file that writes the gaps among its numbers so has settled what the word means.
        frame.assign(age=[labels[1], *frame["age"][1:]]).to_csv(path, index=False)
    assert len(read(path).classes) == 2


def test_na_is_asked_about_where_other_gaps_are_blank():
    frame = with_cells("age", [7], np.nan).assign(y=np.resize(["Europe", "NA", "Asia"], 200))
    with pytest.raises(lupi.LupiError, match="'NA' may be a class"):
        read(frame)


def test_an_ordered_target_keeps_its_order():
    order = ["low", "mid", "high"]
    frame = clinic().assign(y=lambda t: pd.qcut(t["y"], 3, order))
    predicted = train(frame, assess=False).predict({"age": [20, 80], "dose": [-2, 2]})
    assert list(predicted) == order
    assert predicted.idxmax(axis=1).tolist() == ["low", "high"]


def test_rare_claims_get_no_bound_from_a_window_that_misses_them():
    result = train(cases.rare_claims(), random_seed=2)
    assert result.certificates is None
    assert "loss='crps:" in result.absent["certificates"]
    assert result.verdict != "deploy_lupi"


def test_the_window_of_a_long_tail_holds_most_of_its_spread():
    law, aside = stats.lognorm(1.5), np.arange(50_000) < 10_000
    criterion = Criterion.settle(lupi.losses.crps(), law.rvs(50_000, random_state=0), aside, 40_000)
    grid = np.geomspace(1e-6, 1e6, 5000)
    spread = law.cdf(grid) * law.sf(grid)
    inside = (criterion.window[0] < grid) & (grid < criterion.window[1])
    assert np.trapezoid(spread * inside, grid) > 0.93 * np.trapezoid(spread, grid)


def test_the_baseline_knows_a_rare_class_s_rate():
    frame = cases.rare_class(6)
    result = train(frame, random_seed=6)
    rate = (frame["y"].sum() + 0.5) / 201
    assert result.baseline.predict(frame)[1].mean() == pytest.approx(rate, rel=0.1)
    assert result.gain.lower < 0


@pytest.mark.parametrize("columns", [["age", "dose", "y"], ["age", "dose", "lab", "y"]])
def test_a_holdout_of_the_table_s_own_unlabelled_rows_is_refused(columns):
    table, holdout = with_cells("y", range(60, 200), np.nan), clinic()[100:][columns]
    with pytest.raises(lupi.LupiError, match="among the table's unlabelled rows"):
        train(table, holdout=holdout)
    with pytest.raises(lupi.LupiError, match="among the table's unlabelled rows"):
        lupi.compare(read(table, method="surrogate"), holdout=holdout)


@pytest.mark.parametrize("grand", [False, True])
def test_subtotals_are_skipped(grand):
    frame, parts = clinic(rows=60).round(2).assign(ward=np.repeat([*"abc"], 20)), []
    for ward, rows in frame.groupby("ward"):
        parts += [rows, rows.sum(numeric_only=True).to_frame().T.assign(ward=f"{ward} together")]
    parts += [frame.sum(numeric_only=True).to_frame().T.assign(ward="Total")] * grand
    pair = read(pd.concat(parts, ignore_index=True))
    np.testing.assert_allclose(pair.y, read(frame).y)
    assert "row 21, 42, 63" in pair.table.notes[0]


def test_a_new_row_may_reach_99_unless_the_scale_is_far_smaller():
    def encoded(ages):
        return read(clinic().assign(age=ages)).encode({"age": [99], "dose": [0]})

    with pytest.warns(UserWarning, match="far outside"):
        encoded(np.resize(np.arange(10, 45), 200))
    with pytest.raises(lupi.LupiError, match="99 looks like a code"):
        encoded(np.resize(np.arange(1, 6), 200))


def test_a_far_group_that_varies_is_a_feature_s_own():
    loads = np.random.default_rng(0).lognormal(9, 1, 40)
    assert read(with_cells("age", range(40), loads)).table.warnings == ()


def test_a_code_hides_no_other_value_and_a_far_new_value_is_named():
    coded = read(with_cells("age", range(10), -1.0))
    ages = coded.encode({"age": [10, 5, -1], "dose": [0] * 3})["x"][:, 0]
    assert ages[1] < ages[0] < ages[2] == 0
    with pytest.warns(UserWarning, match=r"\(7000\); the average stands in"):
        read(with_cells("age", [7], 5130.0)).encode({"age": [7000], "dose": [0]})


def test_a_gross_feature_in_a_holdout_is_read_as_missing():
    encode = read(clinic(2)).encode.holdout
    with pytest.warns(UserWarning, match="In the holdout: Row 8|the average stands in"):
        found = encode(with_cells("age", [7], 5130.0))["x"]
    np.testing.assert_array_equal(found[:, 0] == 0, np.arange(200) == 7)
