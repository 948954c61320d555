"""A row of sums or means is skipped or asked about under any label, and a row of data is kept."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_lupi import LupiError
from pymc_lupi.tables.reading import read_table


def shops(seed=0, count=40):
    age, lab, error = np.random.default_rng(seed).normal(size=(3, count))
    columns = {"age": 50 + 10 * age, "lab": 3 + lab, "y": 100 + 10 * age + 5 * error}
    return pd.DataFrame(columns, pd.Index([f"s{k}" for k in range(count)], name="shop")).round(4)


def with_rows(frame, **summaries):
    rows = pd.DataFrame({label: frame.agg(how) for label, how in summaries.items()}).T
    return pd.concat([frame, rows.round(4)]).rename_axis("shop")


@pytest.mark.parametrize("label", ["All", "Moyenne", "合計", ""])
@pytest.mark.parametrize("how", ["mean", "sum"])
def test_a_last_row_is_skipped_in_a_frame_and_in_each_file(tmp_path, label, how):
    frame = with_rows(shops(), **{label: how})
    frame.to_csv(tmp_path / "t.csv", sep=";", decimal=",")
    frame.to_excel(tmp_path / "t.xlsx")
    assert read_table(frame).notes == ("Skipped row 41 (a summary of the other rows).",)
    for name in ("t.csv", "t.xlsx"):
        assert read_table(tmp_path / name).frame["shop"].tolist() == shops().index.tolist()
    assert len(read_table(frame, every_row=True).frame) == 41


def test_the_margins_of_groups_of_different_sizes_are_skipped():
    sales = shops(count=300).assign(shop=np.random.default_rng(1).integers(0, 30, 300))
    margins = sales.reset_index(drop=True).pivot_table(index="shop", margins=True)
    for frame in (margins, margins.reset_index()):
        assert len(read_table(frame).frame) == 30


@pytest.mark.parametrize("place", [0, 17])
def test_a_total_is_found_anywhere(place):
    order = np.insert(np.arange(40), place, 40)
    table = read_table(with_rows(shops(), Summa="sum").iloc[order])
    np.testing.assert_array_equal(table.frame, shops())


def test_several_summaries_go_together():
    for frame in (with_rows(shops(), a="sum", b="mean"), pd.concat([shops(), shops().describe()])):
        np.testing.assert_array_equal(read_table(frame).frame, shops())


def test_means_with_few_digits_are_asked_about():
    with pytest.raises(LupiError, match="row 41: this may be a summary"):
        read_table(with_rows(shops(), Moyenne="mean").round(2))


def test_what_follows_a_summary_is_asked_about():
    with pytest.raises(LupiError, match="row 41, 42: this may be a summary"):
        read_table(with_rows(shops(), Mittel="mean", Streuung="std"))


def test_a_centre_point_and_a_row_of_imputed_features_are_data():
    corners = [*itertools.product([150.25, 170.75], [0.125, 0.375], [1, 2], [11.1, 33.3])]
    design = pd.DataFrame([*corners, np.mean(corners, axis=0)]).assign(y=shops()["y"].array[:17])
    imputed = shops()
    imputed.iloc[-1] = [*imputed[:-1].mean()[["age", "lab"]], 120]
    assert read_table(design).notes == read_table(imputed).notes == ()


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 999), st.integers(10, 80), st.integers(1, 15), st.sampled_from([0, 1, 3]))
def test_rows_of_data_are_kept_however_skewed_or_correlated(seed, count, width, skew):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(count, 1)) + rng.uniform(0, 1) * rng.normal(size=(count, width))
    frame = pd.DataFrame(np.exp(skew * values) if skew else values)
    assert len(read_table(frame).frame) == count
