"""What every builder accepts and refuses, and how it reads new rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_lupi import LupiError, models
from pymc_lupi.methods.building.rows import Columns

RNG = np.random.default_rng(1)
X, X_STAR, NUMBERS = RNG.normal(size=(12, 2)), RNG.normal(size=12), RNG.normal(size=12)
BITS = np.arange(12) % 2
REGRESSORS = [models.linear, models.gp_regression, models.quadratic]
CLASSIFIERS = [models.glm, models.gp_classification, models.svm_plus]
EITHER = [models.heteroscedastic_dropout, models.distillation, models.tram]


def with_nan(values):
    spoiled = np.array(values, dtype=float)
    spoiled[3] = np.nan
    return spoiled


def mixture(x, x_star, y):
    return models.mixture(x, y)


@pytest.mark.parametrize("build", REGRESSORS + CLASSIFIERS + EITHER)
def test_every_builder_refuses_mismatched_lengths_and_nan(build):
    good = [X, X_STAR, NUMBERS if build in REGRESSORS else BITS]
    for index, name in enumerate(["x", "x_star", "y"]):
        with pytest.raises(LupiError, match=f"`{name}` has 11"):
            build(*good[:index], good[index][1:], *good[index + 1 :])
        with pytest.raises(LupiError, match=f"`{name}` holds NaN.* row 3"):
            build(*good[:index], with_nan(good[index]), *good[index + 1 :])


@pytest.mark.parametrize("build", [*CLASSIFIERS, mixture])
@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.ones(12), "single class"),
        (NUMBERS, "must hold class labels"),
        (np.arange(12) % 3, "3 classes"),
        (["a", 1] * 6, "all numbers, all booleans or all strings"),
        (["a", None] * 6, "missing value"),
        (np.eye(12), "one value per row"),
    ],
)
def test_classifiers_refuse_labels_of_the_wrong_kind(build, y, message):
    with pytest.raises(LupiError, match=message):
        build(X, X_STAR, y)


@pytest.mark.parametrize(
    "labels", [(0, 1), (-1, 1), (-1.0, 1.0), (False, True), ("healthy", "ill")], ids=str
)
@pytest.mark.parametrize("build", CLASSIFIERS + EITHER)
def test_binary_labels_in_any_form_get_the_same_codes(build, labels):
    y = np.array(labels)[BITS]
    pair = build(X, X_STAR, y)
    encoded = pair.encode({"x": X[1:2], "y": y[1:2]})
    assert pair.classes == labels
    assert encoded.get("y", encoded.get("labels")).tolist() == [1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: models.linear(X, X_STAR, ["a", "b"] * 6), "must hold numbers"),
        (lambda: models.linear(X, X_STAR, np.ones(12)), "single value"),
        (lambda: models.linear(X, X_STAR, NUMBERS, method="mean"), "'marginalize', 'noise'"),
        (lambda: models.linear(X, X_STAR, NUMBERS, prior_sd=0), "`prior_sd`"),
        (lambda: models.linear(X, X_STAR, NUMBERS, split=1), "`split`"),
        (lambda: models.linear(X, X_STAR, NUMBERS, split=0.1), "sets aside 1 of 12"),
        (lambda: models.linear(X, X_STAR, NUMBERS, known=BITS), "`known` must be booleans"),
        (lambda: models.linear(X, X_STAR, NUMBERS, known=BITS > 1), "known on under"),
        (lambda: models.linear(X, with_nan(X_STAR), NUMBERS, known=BITS == 1), "row 3"),
        (lambda: models.linear(X, X[:, :0], NUMBERS), "`x_star` has no column"),
        (lambda: models.linear(X, None, NUMBERS), "`x_star` must be an array"),
        (lambda: models.linear(X[:3], X_STAR[:3], NUMBERS[:3]), "3 rows"),
        (lambda: models.linear(X + 1j, X_STAR, NUMBERS), "real numbers"),
        (lambda: models.linear(pd.DataFrame(X, columns=["a", "a"]), X_STAR, NUMBERS), "named 'a'"),
        (lambda: models.linear(pd.DataFrame(X), X_STAR, pd.Series(NUMBERS)[::-1]), "orders"),
        (lambda: models.glm(X, X_STAR, BITS - 1, family="poisson"), "must hold counts"),
        (lambda: models.glm(X, X_STAR, BITS, family="gamma"), "`family`"),
        (lambda: models.svm_plus(X, X_STAR, BITS, sharpness=1), "`sharpness`"),
        (lambda: models.distillation(X, X_STAR, BITS, imitation=2), "`imitation`"),
        (lambda: models.tram(X, X_STAR, BITS, hidden=0), "`hidden`"),
        (lambda: models.tram(X[:, :0], X_STAR, BITS), "needs a column"),
        (lambda: models.mixture(X, BITS[1:]), "`labels` has 11"),
        (lambda: models.mixture(with_nan(X), BITS), "NaN"),
        (lambda: models.map_estimate(models.mixture(X, BITS)), "`pair.never`"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(LupiError, match=message):
        call()


@pytest.mark.parametrize("build", [models.gp_regression, models.gp_classification])
def test_a_large_gaussian_process_is_refused_with_advice(build):
    rows = np.arange(201)
    with pytest.raises(LupiError, match=r"at most 200 rows.*holdout"):
        build(rows, rows, rows % 2)


@pytest.mark.parametrize(
    ("y", "classes"), [(np.arange(12) % 3 + 1, (1, 2, 3)), (np.arange(12), None), (NUMBERS, None)]
)
def test_the_family_is_inferred(y, classes):
    assert models.heteroscedastic_dropout(X, X_STAR, y).classes == classes


@pytest.fixture(scope="module")
def table():
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "scan": list("uvw") * 4, "ill": BITS})
    return frame, models.glm(frame[["a", "b"]], frame[["scan"]], frame["ill"])


def test_new_rows_are_read_by_name(table):
    frame, pair = table
    rows = pair.encode(frame.iloc[[2], ::-1])
    assert pair.always.coords["privileged"] == ("scan=v", "scan=w")
    assert {name: value.tolist() for name, value in rows.items()} == {
        "x": X[[2]].tolist(),
        "x_star": [[0, 1]],
        "y": [0],
    }


def test_rows_to_predict_may_have_blank_pi_and_target(table):
    frame, pair = table
    assert list(pair.encode(frame.assign(scan=None, ill=np.nan))) == ["x"]


def test_bad_new_rows_are_refused(table):
    frame, pair = table
    with pytest.raises(LupiError, match=r"lack these columns.*'b'"):
        pair.encode(frame.drop(columns="b"))
    with pytest.raises(LupiError, match="has the value 7"):
        pair.encode(frame.assign(ill=7))
    with pytest.raises(LupiError, match="had 2 columns"):
        pair.encode({"x": X[:, :1]})


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.sampled_from(["a", "b", "é", " ", "1"]), min_size=2, max_size=8))
def test_a_text_column_reads_the_same_row_by_row(cells):
    columns = Columns.learn(cells, "x_star")
    together = columns.read(cells)
    assert len(np.unique(together, axis=0)) == len(set(cells))
    np.testing.assert_array_equal(np.vstack([columns.read([cell]) for cell in cells]), together)


def test_an_ordered_column_keeps_its_order():
    lab, y = np.random.default_rng(0).normal(size=(2, 30))
    sizes = ["small", "medium", "large"]
    x = pd.DataFrame({"size": pd.Categorical(sizes[::-1] * 10, sizes, ordered=True)})
    assert models.linear(x, lab, y).never.coords["feature"] == ("size=medium", "size=large")
