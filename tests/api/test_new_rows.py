"""New rows of PyMC models whose training rows were constant, or equal, by chance."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pymc as pm
import pytest
from scipy import stats

import pymc_lupi as lupi
from pymc_lupi.wrapping.model.compiled import compile_model
from pymc_lupi.wrapping.predictive import TERM
from pymc_lupi.wrapping.rows.new_rows import read_rows
from pymc_lupi.wrapping.rows.outcome import describe_outcome
from pymc_lupi.wrapping.rows.predictor import ModelPredictor

X, Y = np.random.default_rng(0).normal(size=(2, 40))
SITE, ONES = np.arange(40) % 4, np.ones(40)
B = np.array([[0.3], [0.8]])


def predictor(observe, **coords):
    with pm.Model(coords=coords) as model:
        observe()
    compiled = compile_model(model)
    return ModelPredictor(compiled, describe_outcome(compiled, "y"))


def read(own, rows, name=TERM, **values):
    selection = read_rows(rows, [own], own.row_inputs([TERM]), [], "The rows", [own])
    return own.read([name], values or {"b": B[:, 0]}, selection, np.random.default_rng(0))[name]


def regression(values, feature):
    return predictor(
        lambda: pm.Normal("y", pm.Normal("b") * feature(pm.Data("x", values)), observed=Y)
    )


@pytest.mark.parametrize(
    ("values", "feature"),
    [
        (X, lambda x: x - x.min()),
        (X, lambda x: x / x.max()),
        (1.0 * (X > 0), lambda x: x / x.max()),
        (1.0 * (X > 1), lambda x: x - x.min()),
        (ONES, lambda x: x / x.mean()),
        (ONES, lambda x: x - x[0]),
        (ONES.astype(int), lambda x: x / x.max()),
    ],
)
def test_a_graph_that_sums_up_its_rows_takes_no_new_ones(values, feature):
    assert regression(values, feature).row_inputs([TERM]) is None


def test_a_container_that_was_constant_is_read():
    found = read(regression(ONES, np.log), {"x": [2.0, 4.0], "y": [0.0, 1.0]})
    np.testing.assert_allclose(found, stats.norm.logpdf([0, 1], B * np.log([2, 4])))


@pytest.mark.parametrize("bound", [-20.0, -np.inf])
def test_a_bound_that_was_constant_is_each_rows_own(bound):
    def cut(kind):
        def observe():
            law = pm.Normal.dist(pm.Normal("b"))
            kind("y", law, lower=pm.Data("entry", bound * ONES), upper=None, observed=Y)

        return read(predictor(observe), {"entry": [1.0, 2.0], "y": [3.0, 2.0]})

    law = stats.norm(B)
    np.testing.assert_allclose(cut(pm.Truncated), law.logpdf([3, 2]) - law.logsf([1, 2]))
    np.testing.assert_allclose(cut(pm.Censored), np.hstack([law.logpdf(3), law.logcdf(2)]))


def test_a_row_with_a_parameter_out_of_range_spoils_no_other():
    own = predictor(
        lambda: pm.Bernoulli("y", pm.Beta("b", 2, 2) * pm.Data("x", ONES / 2), observed=Y > 0)
    )
    x = np.array([0.5, 2.0, 1.0, 9.0, 0.1])
    expected = np.where(B * x > 1, -np.inf, np.log(B * x))
    np.testing.assert_allclose(read(own, {"x": x, "y": [1] * 5}), expected)


def test_indices_that_had_the_same_codes_keep_their_own_effects():
    def observe():
        site = pm.Normal("a", 5, 1e-9, shape=4)[pm.Data("site", SITE)]
        pm.Normal("y", site + pm.Normal("c", shape=4)[pm.Data("doctor", SITE)], observed=Y)

    rows = {"site": [0, -1], "doctor": [1, 2], "y": [0, 0]}
    effects = np.array([[1.0, 2, 3, 4]])
    found = read(predictor(observe), rows, "mean", a=effects, c=10 * effects)
    np.testing.assert_allclose(found, [[21, 35]])


def labelled(labels):
    def observe():
        pm.Normal("y", pm.Normal("a", dims="place")[pm.Data("site", SITE)], observed=Y)

    return predictor(observe, place=labels)


def sites(own, cells):
    return read_rows({"site": cells}, [own], ["site"], [], "The rows", [own]).new["site"].tolist()


def test_labels_that_a_file_turned_into_numbers_are_not_new_groups():
    assert sites(labelled(["308", "309", "310", "311"]), [311, 308, 400]) == [3, 0, -1]


@pytest.mark.parametrize("kind", [int, str])
def test_a_number_is_a_code_and_text_is_a_label(kind):
    own = labelled([kind(label) for label in (2, 0, 1, 4)])
    assert sites(own, ["0", "2", "4", "3"]) == [1, 0, 3, -1]
    assert sites(own, [0, 2, 3, -1, 9]) == [0, 2, 3, -1, -1]
    with pytest.raises(lupi.LupiError, match="write them as text"):
        sites(own, [0, 4])


def test_labels_that_are_their_own_codes_hide_no_other():
    assert sites(labelled([0, 1, 2, 9]), [9, 1]) == [3, 1]


@pytest.mark.parametrize("table", [pl.DataFrame, pa.table, pd.DataFrame])
def test_any_table_is_read_by_name(table):
    rows = table({"y": [0.0, 1.0], "other": ["u", "v"], "x": [2.0, 4.0]})
    found = read(regression(X, lambda x: x), rows)
    np.testing.assert_allclose(found, stats.norm.logpdf([0, 1], B * [2, 4]))
