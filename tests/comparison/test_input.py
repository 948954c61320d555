import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_lupi as lupi
from tests.cases.pair_cases import gaussian_pair, leaked_target
from tests.comparison.regressions import compare, linear_pair, linear_rows, regression

ROWS, NEW = linear_rows(0, rows=20), linear_rows(1, rows=30)


@pytest.fixture(scope="module")
def result():
    return compare(linear_pair(ROWS))


def baseline(**changes):
    return regression(ROWS | changes, privileged=False, sd=1.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"never": "model.py"}, "never= must be a PyMC model"),
        ({"never": None}, "both models"),
        ({"never": regression(NEW, privileged=False, sd=1)}, "different numbers of rows"),
        ({"never": baseline(y=ROWS["y"][::-1])}, "different values of the target 'y'"),
        ({"target": "z"}, "'z' is not a target"),
        ({"privileged": ["lab"]}, "lab"),
        ({"privileged": ["x"]}, "baseline reads it too"),
        ({"groups": [1, 2]}, "20 rows"),
        ({"groups": ["a"] * 20}, "one group"),
        ({"groups": [None, *range(19)]}, "no label in row 0"),
        ({"prior_scales": (0, 2)}, "positive"),
        ({"holdout": {"x": NEW["x"]}}, r"lacks \['y'\]"),
        ({"holdout": pd.DataFrame({"y": NEW["y"]})}, r"lacks \['x'\]"),
        ({"holdout": NEW | {"y": NEW["y"][:9]}}, "different lengths"),
        ({"holdout": NEW | {"x": NEW["x"][:, :1]}}, r"needs \(rows, 2\)"),
        ({"holdout": NEW | {"y": np.r_[np.nan, NEW["y"][1:]]}}, "missing or infinite in row 0"),
        ({"holdout": NEW["x"]}, "DataFrame or a dict"),
        ({"holdout": ROWS}, "is the training data"),
        ({"holdout": {name: a[:3:-1] for name, a in ROWS.items()}}, "is the training data"),
    ],
)
def test_bad_input_is_refused(result, arguments, message):
    with pytest.raises(lupi.LupiError, match=message):
        compare(**{"never": result.never, "always": result.always} | arguments)


def test_a_trace_of_the_other_model_is_refused(result):
    with pytest.raises(lupi.LupiError, match=r"always_trace: .* not of this model"):
        compare(linear_pair(ROWS), always_trace=result.never.trace)


@pytest.mark.parametrize(
    "feature",
    [
        {"holdout": {"y": np.zeros(9)}},
        {"placebo": True},
        {"deploy": lupi.marginalize(lambda rows, rng: {})},
    ],
)
def test_baked_in_data_get_the_edit_to_make(feature):
    with pytest.raises(lupi.LupiError, match=r"pm\.Data\("):
        compare(leaked_target(), **feature)


def test_partly_baked_or_centred_inputs_are_never_silently_misaligned():
    for centred, cause in ((False, "baked in"), (True, "depends on other rows")):
        with pm.Model() as model:
            x = pm.Data("x", ROWS["x"][:, 0])
            mean = pm.Normal("w") * (x - x.mean() if centred else x + ROWS["x"][:, 1])
            pm.Normal("y", mean, 1.0, observed=ROWS["y"])
        with pytest.raises(lupi.LupiError, match=cause):
            compare(never=model, always=model, holdout={"x": NEW["x"][:20, 0], "y": NEW["y"][:20]})


def test_one_seed_gives_one_result_and_leaves_the_models_alone(result):
    pair = linear_pair(ROWS)
    names = list(pair.always.named_vars)
    assert compare(pair).to_dict() == result.to_dict()
    assert list(pair.always.named_vars) == names
    np.testing.assert_array_equal(pair.always["x_star"].get_value(), ROWS["x_star"])


def test_new_rows_may_name_a_containers_columns():
    with pm.Model(coords={"feature": ["age", "mass"]}) as model:
        x = pm.Data("x", ROWS["x"], dims=("row", "feature"))
        y = pm.Data("y_data", ROWS["y"], dims="row")
        pm.Normal("y", x @ pm.Normal("w", dims="feature"), 1.0, observed=y, dims="row")
    frame = pd.DataFrame({"mass": NEW["x"][:, 1], "age": NEW["x"][:, 0], "y_data": NEW["y"]})
    same = compare(never=model, always=model, holdout=frame)
    assert same.verdict == "no_detectable_gain"
    slopes = same.lupi["posterior"]["w"].mean(("chain", "draw")).to_numpy()
    np.testing.assert_allclose(
        same.deployed.predict(frame.drop(columns="y_data"))["mean"], NEW["x"] @ slopes
    )


def test_a_first_look_is_right_when_it_says_so():
    rows = linear_rows(0, rows=6, features=1)
    sds = {"prior_sd": 1, "star_prior_sd": 1, "never_sd": 1.5, "always_sd": 1.0}
    pair = gaussian_pair(rows["x"], rows["x_star"][:, None], rows["y"], **sds)
    look = lupi.first_look(pair, random_seed=1)
    assert look.reliable
    for name in ("delta_z", "d_t"):
        estimate = getattr(look, name)
        assert estimate.value == pytest.approx(pair.exact[name], abs=4 * estimate.mcse)
        assert estimate.mcse < 0.03


def test_a_first_look_says_when_the_prior_is_too_far_away():
    look = lupi.first_look(leaked_target(), random_seed=1)
    assert not look.reliable
    assert look.always_ess < 5
    assert "lupi.compare" in look.warnings[0]
