"""Cells are read as they were written, in training and in new rows, or the reader asks."""

import numpy as np
import pandas as pd
import pytest

from pymc_lupi import LupiError
from pymc_lupi.tables.new_rows import TableEncoder, with_limits
from pymc_lupi.tables.preparation import prepare
from pymc_lupi.tables.reading import read_table
from pymc_lupi.tables.table import assign_roles
from pymc_lupi.tables.values import read_numbers

N = 120
AGE, LAB, Y = np.random.default_rng(0).normal(size=(3, N))
WEIGHT = np.random.default_rng(1).uniform(50, 90, N)


def prepared(columns, positive=(), **roles):
    table = read_table({"lab": LAB, "y": Y} | columns)
    assigned = assign_roles(table, target="y", privileged="lab", **roles)
    return prepare(table, assigned, "any", "covariate", None, positive)


@pytest.mark.parametrize(
    "codes",
    [
        ["250.0", "250.00", "V58.6", "401.9"],
        ["250", "250.0", "250.00", "401.9"],
        ["2", "2.0", "2.1", "2.10"],
        ["7", "07", "007", "70"],
    ],
)
def test_codes_stay_apart_even_in_a_new_row_that_comes_alone(codes):
    cells = np.resize(codes, N)
    rows = prepared({"code": cells, "y": np.roll(cells, 1)}, categorical=["code", "y"])
    assert sorted(rows.record.features[0].levels) == sorted(codes)
    assert [rows.record.target.levels[code] for code in rows.y] == np.roll(cells, 1).tolist()
    for row, code in enumerate(codes):
        alone = TableEncoder(rows.record).holdout({"code": [code], "y": [codes[row - 1]]})
        np.testing.assert_array_equal(alone["x"], rows.x[[row]])
        assert alone["y"] == rows.y[row]
        marked = prepared({"age": AGE, "y": cells}, [code], categorical="y").y
        np.testing.assert_array_equal(marked, cells == code)


def test_whole_numbers_that_were_saved_as_floats_are_one_level():
    rows = prepared({"ward": np.resize(["3", "3.0", "4.0", "other"], N)})
    assert rows.record.features[0].levels == ("3", "4", "other")


@pytest.mark.parametrize("trained", [[True, False], ["TRUE", "FALSE"], [1, 0]])
@pytest.mark.parametrize(
    "new", [[True, False], ["true", "false"], [1, 0], [1.0, 0.0], ["1.0", "0.0"]]
)
def test_booleans_and_their_numbers_are_the_same(trained, new):
    rows = prepared({"smoker": np.resize(trained, N)})
    np.testing.assert_array_equal(TableEncoder(rows.record)({"smoker": new})["x"], rows.x[:2])


def test_numbers_in_place_of_words_are_refused():
    rows = prepared({"sex": np.resize(["male", "female"], N)})
    with pytest.raises(LupiError, match="Row 2, column 'sex': '1' is a number"):
        TableEncoder(rows.record)({"sex": ["male", 1]})


def test_beside_pooled_levels_a_new_one_is_warned_of_and_a_rare_one_is_not():
    codes = [f"0{2100 + area}" for area in (20, 21, *np.arange(N - 2) % 12)]
    rows = prepared({"postcode": codes}, categorical="postcode")
    encode = TableEncoder(rows.record)
    np.testing.assert_array_equal(encode({"postcode": codes})["x"], rows.x)
    with pytest.warns(UserWarning, match=r"training rows did not \(09999\)"):
        encode({"postcode": ["09999", "02120"]})
    with pytest.warns(UserWarning, match="leading zeros"):
        np.testing.assert_array_equal(encode({"postcode": [*map(int, codes)]})["x"], rows.x)


@pytest.mark.parametrize("code", [-999, 9999, -99])
def test_a_code_for_a_gap_in_new_rows_is_refused(code):
    rows = prepared({"weight": WEIGHT})
    with pytest.raises(LupiError, match=f"Row 2, column 'weight': {code} .* missing value"):
        TableEncoder(with_limits(rows.record, rows))({"weight": [99, code]})
    kept = prepared({"weight": WEIGHT}, outliers="keep").record
    with pytest.warns(UserWarning, match="far outside the training range"):
        TableEncoder(with_limits(kept, rows))({"weight": [code]})


@pytest.mark.parametrize(
    "values",
    [
        0.3 * WEIGHT / WEIGHT,
        np.float32(0.3) * WEIGHT.astype("f4") / WEIGHT.astype("f4"),
        WEIGHT + AGE - WEIGHT - AGE,
        3e22 * WEIGHT / WEIGHT,
    ],
)
def test_a_column_that_varies_only_by_rounding_is_constant(values):
    assert np.ptp(values) > 0
    (left_out,) = prepared({"age": AGE, "dose": values}).record.left_out_columns
    assert (left_out.name, left_out.reason) == ("dose", "it is constant")


@pytest.mark.parametrize("values", [1e-17 * AGE, 1e9 + AGE, 52.52 + 1e-6 * AGE, 1e7 + (AGE > 0)])
def test_a_small_spread_is_a_spread(values):
    expected = (values - values.mean()) / values.std()
    np.testing.assert_allclose(prepared({"dose": values}).x[:, 0], expected)


def test_an_ordered_feature_keeps_its_order():
    sizes = ["tiny", "small", "medium", "large"]
    cells = np.resize(["large", "large", "medium", "medium", "medium", "small", "tiny"], N)
    record = prepared({"size": pd.Categorical(cells, sizes, ordered=True)}).record
    assert record.features[0].labels == ("size=tiny", "size=small", "size=large")
    assert record.to_dict()["features"][0]["levels"] == sizes


@pytest.mark.parametrize(
    "line", ['"{0}",{1},', '"car {0}",{1},', "{0},{1},", "r{0}\t{1}\t", '"{0}";{1};']
)
def test_row_names_before_an_empty_last_column_shift_nothing(tmp_path, line):
    rows = [line.format(k, 100 + k / 4) for k in range(1, 13)]
    (tmp_path / "t.csv").write_text("\n".join([f'"y"{line[-1]}"notes"', *rows]))
    with pytest.raises(LupiError, match=r"either the row's name.*names="):
        read_table(tmp_path / "t.csv")
    table = read_table(tmp_path / "t.csv", names=["row", "y", "notes"])
    assert read_numbers(table, "y")[0].tolist() == [100 + k / 4 for k in range(1, 13)]


@pytest.mark.parametrize("content", ["id,y\n1,5,\n2,7,\n", "x,y\n1.5,5,\n2.5,7,\n"])
def test_a_separator_at_the_end_of_each_row_is_harmless(tmp_path, content):
    (tmp_path / "t.csv").write_text(content)
    assert read_numbers(read_table(tmp_path / "t.csv"), "y")[0].tolist() == [5, 7]


def test_a_point_that_may_separate_thousands_is_asked_about(tmp_path):
    (tmp_path / "t.tsv").write_text("a\tb\n980\t1\n1.234\t2\n")
    with pytest.raises(LupiError, match=r"'1\.234' is ambiguous"):
        read_numbers(read_table(tmp_path / "t.tsv"), "a")


def test_an_indicator_whose_gaps_were_filled_with_shares_keeps_its_ones():
    row = np.arange(len(WEIGHT))
    limited = np.select([row % 10 == 0, row % 10 == 1], [1, row / 1000], 0)
    rows = prepared({"limited": limited})
    assert rows.record.features[0].missing == 0
    np.testing.assert_allclose(rows.x[:, 0], (limited - limited.mean()) / limited.std())
