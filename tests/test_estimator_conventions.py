"""The estimators read labels, masks and tables as scikit-learn does, and hide no warning."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from pymc_lupi.estimators import LupiClassifier, LupiRegressor

AGE, DOSE, NOISE, ERROR = np.random.default_rng(0).normal(size=(4, 90))
X = pd.DataFrame({"age": AGE, "dose": DOSE, "lab": AGE + DOSE / 2 + NOISE / 2})
FULL = X["lab"].to_numpy() + ERROR
KNOWN = np.arange(90) < 60
Y = np.where(KNOWN, FULL, np.nan)


def quick(kind, privileged="lab"):
    return kind(privileged, methods=[], random_state=1)


@pytest.fixture(scope="module")
def expected():
    return quick(LupiRegressor).fit(X, Y).predict(X)


@pytest.mark.parametrize("classes", [[0, 1], ["no", "yes"]])
def test_minus_one_marks_a_row_with_no_label(classes):
    labels = [classes[int(value > 0)] for value in FULL[KNOWN]]
    marked, blank = [*labels, *[-1] * 30], [*labels, *[None] * 30]
    with pytest.warns(UserWarning, match="30 rows whose y is -1"):
        fitted = quick(LupiClassifier).fit(X, marked)
    reference = quick(LupiClassifier).fit(X, blank)
    assert fitted.classes_.tolist() == classes
    np.testing.assert_array_equal(fitted.predict_proba(X), reference.predict_proba(X))
    assert fitted.score(X, marked) == (fitted.predict(X)[KNOWN] == labels).mean()


@pytest.mark.parametrize("labels", [[-1, 1], [-2, -1, 0, 1], [-1, 0, 1, np.nan], ["-1", "0", "1"]])
def test_minus_one_is_otherwise_a_class(labels):
    fitted = quick(LupiClassifier).fit(X, np.resize(labels, 90))
    assert fitted.classes_.tolist() == pd.Series(labels).dropna().tolist()


@pytest.mark.parametrize("kind", [LupiClassifier, LupiRegressor])
@pytest.mark.parametrize("code", [-999, 99])
def test_a_code_for_a_missing_target_is_refused(kind, code):
    values = FULL > 0 if kind is LupiClassifier else FULL
    with pytest.raises(ValueError, match=f"{code}.*code for a missing"):
        quick(kind).fit(X, np.where(KNOWN, values, code))


def test_a_code_can_be_read_as_missing(expected):
    regressor = quick(LupiRegressor).set_params(outliers="drop")
    with pytest.warns(UserWarning, match="read as missing"):
        regressor.fit(X, np.where(KNOWN, FULL, -999))
    np.testing.assert_array_equal(regressor.predict(X), expected)


def test_durations_and_dates_are_refused():
    stays = pd.Series(pd.to_timedelta(Y + 9, unit="D"))
    dates = pd.Timestamp("2020-01-01", tz="UTC") + stays
    for y in (stays, stays.tolist(), pl.from_pandas(stays), dates, dates.dt.tz_localize(None)):
        with pytest.raises(ValueError, match="y holds dates or durations"):
            quick(LupiRegressor).fit(X, y)
    with pytest.raises(ValueError, match="X holds dates or durations"):
        quick(LupiRegressor, [0]).fit(np.c_[stays, stays], FULL)


@pytest.mark.parametrize("mask", [[False, False, True], X.columns == "lab"])
def test_a_mask_chooses_the_privileged_columns(mask, expected):
    np.testing.assert_array_equal(quick(LupiRegressor, mask).fit(X, Y).predict(X), expected)
    with pytest.raises(ValueError, match="a mask has 2"):
        quick(LupiRegressor, mask[1:]).fit(X, Y)


def test_a_masked_target_is_not_known(expected):
    y = np.ma.masked_array(FULL, ~KNOWN)
    np.testing.assert_array_equal(quick(LupiRegressor).fit(X, y).predict(X), expected)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_other_libraries_columns_are_found_by_name(convert, expected):
    fitted = quick(LupiRegressor).fit(convert(X), convert(pd.DataFrame({"y": Y}))["y"])
    assert fitted.feature_names_in_.tolist() == list(X)
    for names in (["lab", "dose", "age"], ["dose", "age"]):
        np.testing.assert_array_equal(fitted.predict(convert(X[names])), expected)


def test_what_a_summary_would_say_is_warned_of():
    with pytest.warns(UserWarning, match="may leak the target"):
        quick(LupiRegressor).fit(X.assign(copy=FULL + NOISE / 100), FULL)
    with pytest.warns(UserWarning, match="Left out column 'stay'"):
        quick(LupiRegressor).fit(X.assign(stay=pd.to_timedelta(DOSE, unit="D")), FULL)
