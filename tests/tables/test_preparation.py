"""What is inferred from a table, what is left out, and that all of it is said."""

import numpy as np
import pandas as pd
import pytest

from pymc_lupi import LupiError
from pymc_lupi.assessment.screening import restricted
from pymc_lupi.tables.encoding import encode_features
from pymc_lupi.tables.preparation import prepare
from pymc_lupi.tables.reading import read_table
from pymc_lupi.tables.table import assign_roles, candidate_groups

N = 200
RNG = np.random.default_rng(3)
AGE, LAB, NOISE = RNG.normal(size=(3, N))
Y = AGE + LAB + NOISE


def prepared(columns, *, role="covariate", kind=None, positive=(), **roles):
    table = read_table({"age": AGE, "lab": LAB, "y": Y} | columns)
    assigned = assign_roles(table, **{"target": "y", "privileged": "lab"} | roles)
    return prepare(table, assigned, "any", role, kind, positive)


@pytest.mark.parametrize(
    ("y", "kind"),
    [
        (Y, "number"),
        (np.round(12 + 2 * Y), "number"),
        (Y > 0, "binary"),
        (np.sign(Y), "binary"),
        (np.where(Y > 0, "ill", "well"), "binary"),
        (np.array(["a", "b", "c"])[np.digitize(Y, [-1, 1])], "classes"),
        (np.digitize(Y, [-1, 1]), "classes"),
        (RNG.poisson(np.exp(1 + 0.5 * AGE)), "count"),
        (RNG.poisson(0.6, N), "count"),
    ],
)
def test_the_kind_of_target_is_inferred(y, kind):
    assert prepared({"y": y}).record.target.kind == kind


def test_the_user_overrides_the_kind():
    stage = np.digitize(Y, [-1, 0, 1])
    np.testing.assert_array_equal(prepared({"y": stage}, kind="count").y, stage)
    np.testing.assert_array_equal(prepared({"y": 1.0 * stage}, positive=["2", 3]).y, stage >= 2)
    target = prepared({"y": stage}, positive=[3, 4]).record.target
    assert (target.positive, "never 4" in target.reason) == (("3", "4"), True)
    standardised = (stage - stage.mean()) / stage.std()
    np.testing.assert_allclose(prepared({"y": stage}, kind="number").y, standardised)


def test_numbers_are_standardised_and_codes_become_indicators():
    code = np.repeat([3.0, 6.0, 7.0], [50, 120, 30])
    found = prepared({"age": 40 + 9 * AGE, "thal": code}, categorical="THAL")
    assert found.record.features[1].labels == ("thal=3", "thal=7")
    expected = [(AGE - AGE.mean()) / AGE.std(), (code == 3) - 0.25, (code == 7) - 0.15]
    np.testing.assert_allclose(found.x.T, expected, atol=1e-12)


def test_a_positive_noise_level_also_enters_by_its_logarithm():
    found = prepared({"lab": np.exp(LAB)}, role="noise")
    np.testing.assert_allclose(found.x_star[:, 1], (LAB - LAB.mean()) / LAB.std(), atol=1e-12)
    plain = restricted(found, ["lab"], "any", "covariate").x_star
    np.testing.assert_array_equal(plain, prepared({"lab": np.exp(LAB)}).x_star)


def test_only_rows_with_no_target_are_left_out():
    row = np.arange(N)
    gaps = {"age": np.where(row < 20, np.nan, AGE), "lab": np.where(row % 2, np.nan, LAB)}
    found = prepared(gaps | {"y": np.where(row >= N - 2, np.nan, Y)})
    assert found.record.left_out_rows[0].rows == (N - 1, N)
    np.testing.assert_array_equal(np.isnan(found.x_star[:, 0]), row[:-2] % 2)
    np.testing.assert_array_equal(found.x[:, 1] > 0, row[:-2] < 20)
    assert not found.x[:20, 0].any()
    said = " ".join(found.record.sentences())
    for part in ("198 rows used", "20 in 'age'", "99 in 'lab'", "row 199, 200): 'y' is missing"):
        assert part in said


def test_useless_columns_are_left_out_with_the_reason():
    extra = {
        "number": (np.arange(N), "identifier"),
        "patient_id": (1000 + 7 * (np.arange(N) // 4), "identifier"),
        "name": ([f"person {i}" for i in range(N)], "identifier"),
        "site": ([0.1] * N, "constant"),
        "blank": ([None] * N, "empty"),
        "visit": (pd.date_range("2024-01-01", periods=N), "dates"),
    }
    record = prepared({name: values for name, (values, _) in extra.items()}).record
    assert [column.name for column in record.features] == ["age"]
    reasons = {left.name: left.reason for left in record.left_out_columns}
    assert all(reason in reasons[name] for name, (_, reason) in extra.items())
    assert prepared({"number": np.arange(N)}, features="number").x.shape == (N, 1)


@pytest.mark.parametrize(
    ("name", "start", "used"),
    [
        ("year", 1801, True),
        ("Jahr", 1800, True),
        ("day", 1, True),
        ("dose", 20, True),
        ("X", 2, False),
        ("patient", 1001, False),
        ("id", 1960, False),
    ],
)
def test_only_an_identifier_is_left_out_for_rising_by_one(name, start, used):
    features = prepared({name: start + np.arange(N)}).record.features
    assert (name in [column.name for column in features]) is used


def test_a_spreadsheet_s_day_numbers_are_dates():
    days = 45000 + np.round(100 * NOISE)
    columns = {"visit_date": days, "AdmitDate": days + 0.25, "salary": days, "validated": days}
    record = prepared(columns | {"days_from_date": days - 45000}).record
    assert [left.name for left in record.left_out_columns] == ["visit_date", "AdmitDate"]
    assert prepared(columns, features="visit_date").x.shape == (N, 1)


@pytest.mark.parametrize(
    "levels", [["AA", "Aa", "aa", "unknown"], ["Ca", "K", "Na", "Mg"], ["1.1", "1.10", "01", "1"]]
)
def test_labels_that_look_alike_stay_apart(levels):
    labels = np.resize(levels, N)
    found = prepared({"y": labels, "v": labels[::-1]}, categorical=["y", "v"])
    np.testing.assert_array_equal(np.array(found.record.target.levels)[found.y], labels)
    column = found.record.features[1]
    for level in levels:
        x = encode_features(read_table({"v": [level]}), [column])[0][0]
        assert [*(x > 0)] == [level == other for other in column.levels[1:]]
        ones = prepared({"y": labels}, categorical="y", positive=[level]).y
        np.testing.assert_array_equal(ones, labels == level)


def test_a_number_is_one_class_however_it_is_spelled():
    y = np.resize(["0.5", "0.50", "1.5", "2.5"], N)
    np.testing.assert_array_equal(prepared({"y": y}, positive=[0.5]).y, np.arange(N) % 4 < 2)
    column = prepared({"v": np.resize([0.5, 1.5], N)}, categorical="v").record.features[1]
    x, surprises = encode_features(read_table({"v": ["0.50", "1,50"]}), [column])
    assert (x.tolist(), surprises) == ([[-0.5], [0.5]], [])


def test_a_rare_level_is_not_taken_for_a_common_one():
    labels = [f"1.{i % 9 + 1}" for i in range(N - 3)] + ["1.10", "alpha", "beta"]
    x = prepared({"v": labels}, categorical="v").x[:, 1:]
    assert len(np.unique(x[[0, -3, -1]], axis=0)) == 3


def test_a_class_that_was_read_as_a_gap_is_named():
    assert "They hold NA;" in prepared({"y": np.resize(["yes", "NA", "no"], N)}).record.warnings[0]


def test_a_column_of_ticks_and_blanks_is_kept():
    ticked = np.where(AGE > 0, "x", "")
    np.testing.assert_array_equal(prepared({"ticked": ticked}).x[:, 1] < 0, AGE > 0)


def test_new_rows_are_encoded_as_the_training_rows_were():
    found = prepared({"city": np.where(AGE > 0.5, "Rome", "Oslo")})
    new = read_table({"CITY ": ["rome", "Lima"], "age": [AGE.max(), "?"]})
    x, surprises = encode_features(new, found.record.features)
    np.testing.assert_array_equal(x, [found.x[AGE.argmax()], [0, 0]])
    assert ["'age' is missing" in surprises[0], "Lima" in surprises[1]] == [True, True]


def test_rare_levels_share_an_indicator():
    city = [f"town {i % 10}" for i in range(N - 6)] + [f"village {i}" for i in range(6)]
    np.testing.assert_array_equal(prepared({"city": city}).x[:, -1] > 0, np.arange(N) >= N - 6)


@pytest.mark.parametrize(
    ("columns", "leaks"),
    [
        ({"lab": Y + 0.1 * RNG.normal(size=N)}, True),
        ({"lab": np.exp(-3 * Y)}, True),
        ({"lab": Y - 3 * AGE}, True),
        ({"lab": Y, "y": Y > 0}, True),
        ({"lab": np.where(Y > 0, "treated", "not"), "y": Y > 0}, True),
        ({"lab": np.where(Y > 0, LAB, np.nan), "y": Y > 0}, True),
        ({"lab": Y + 0.7 * RNG.normal(size=N)}, False),
        ({"lab": np.where(LAB > 0, "a", "b"), "y": np.sort(Y) > 0}, False),
        ({"y": np.arange(N) < 2}, False),
    ],
)
def test_leaks_are_flagged(columns, leaks):
    found = prepared(columns)
    assert ("lab" in found.leaking) is leaks
    assert any("leak" in warning for warning in found.record.warnings) is leaks


def test_a_code_for_missing_values_is_pointed_out():
    assert "-999" in prepared({"age": np.where(AGE > 2, -999, AGE)}).record.warnings[0]


def test_candidates_may_be_groups():
    table = read_table({"a": [1], "b": [2], "CD4+": [3]})
    groups = candidate_groups(table, ["cd4+", "a+B", ["b", "CD4+"]])
    assert groups == {"CD4+": ("CD4+",), "a+b": ("a", "b"), "b+CD4+": ("b", "CD4+")}
    assert candidate_groups(table, {"panel": ["a", "b"]}) == {"panel": ("a", "b")}


@pytest.mark.parametrize(
    ("columns", "options", "cause"),
    [
        ({}, {"privileged": "labb"}, "no column 'labb'. Did you mean 'lab'"),
        ({}, {"privileged": ["lab", "Y"]}, "'y' has two roles"),
        ({}, {"features": ["age", "lab"]}, "'lab' has two roles"),
        ({}, {"privileged": []}, "privileged="),
        ({"y": [0.1] * N}, {}, "'y' is constant"),
        ({"y": [1, 2, 3] + [None] * (N - 3)}, {}, "too few rows: 3"),
        ({"y": [f"c{i}" for i in range(N)]}, {}, "200 classes"),
        ({"lab": [1] * N}, {}, "No privileged column.*'lab': it is constant"),
        ({}, {"kind": "count"}, "not a count"),
        ({}, {"kind": "binary"}, "positive="),
        ({}, {"kind": "ordinal"}, "kind must be one of"),
        ({"y": Y > 0}, {"positive": ["maybe"]}, "maybe.*never takes"),
        ({"y": Y > 0}, {"positive": [True, False]}, "constant target"),
        ({"site": ["a", None] * 100}, {"groups": "site"}, "Row 2.*group is missing"),
        ({f"c{i}": AGE for i in range(1000)}, {}, "limit is 1,000"),
    ],
)
def test_bad_input_names_the_cause(columns, options, cause):
    with pytest.raises(LupiError, match=cause):
        prepared(columns, **options)


def test_classes_that_were_merged_are_named():
    record = prepared({"y": np.array(["mPa", "MPa", "kPa"])[np.digitize(Y, [-2, 1])]}).record
    assert record.notes == ("In 'y', letter case was ignored in mPa.",)


def test_a_running_amount_is_not_a_date():
    amounts = np.round(45_000 + 900 * NOISE)
    record = prepared({"sales_to_date": amounts, "photo_date": amounts}).record
    assert [column.name for column in record.left_out_columns] == ["photo_date"]
