"""A table's comparison, checked against least squares, and its predictions after loading."""

import numpy as np
import pandas as pd
import pytest

import pymc_lupi as lupi

QUIET = {"cores": 1, "random_seed": 1, "progressbar": False, "tolerance": 0.05}


def rows(seed, count=150):
    rng = np.random.default_rng(seed)
    age, extra, noise = rng.normal(size=(3, count))
    site, lab = rng.choice(["north", "south"], count), 0.5 * age + extra
    y = 500 + 40 * (age + lab + (site == "north") + 0.5 * noise)
    return pd.DataFrame({"x": 50 + 10 * age, "site": site, "lab": 7 + lab, "cost": y})


def least_squares(frame, *others):
    """The design matrix, the coefficients, and each row's leave-one-out residual."""
    columns = [np.ones(len(frame)), frame["x"], frame["site"] == "north"]
    design = np.column_stack([*columns, *(frame[name] for name in others)])
    inverse = np.linalg.pinv(design)
    weights = inverse @ frame["cost"]
    return design, weights, (frame["cost"] - design @ weights) / (1 - np.diag(design @ inverse))


@pytest.fixture(scope="module")
def result():
    return lupi.compare(lupi.from_table(rows(1), target="cost", privileged="lab"), **QUIET)


def test_errors_are_in_the_units_of_the_target(result):
    baseline, oracle = (least_squares(rows(1), *names)[2] for names in ([], ["lab"]))
    plain = result.oracle_gain.plain
    assert plain.baseline == pytest.approx(np.sqrt((baseline**2).mean()), rel=0.01)
    assert plain.model == pytest.approx(np.sqrt((oracle**2).mean()), rel=0.01)


def test_a_large_potential_is_no_gain(result):
    assert result.delta_z.value > 50
    assert result.verdict == "no_detectable_gain"
    assert abs(result.gain.value) < 0.01
    assert result.certificates.gain_lower < 0
    assert result.certificates.always_upper < result.certificates.never_upper


def test_a_loaded_run_predicts_as_least_squares_does(result, tmp_path):
    new = rows(2, 20)
    _, weights, residuals = least_squares(rows(1))
    result.save(tmp_path / "run.nc")
    untidy = new.drop(columns="cost").assign(lab="not read").rename(columns=str.upper)
    for run in (result, lupi.load(tmp_path / "run.nc")):
        found = run.predict(untidy)
        np.testing.assert_allclose(found["mean"], least_squares(new)[0] @ weights, atol=5)
        width = (found["upper"] - found["lower"]).mean()
        assert width == pytest.approx(2 * 1.96 * residuals.std(), rel=0.05)


def test_a_saved_run_holds_no_privileged_value(result, tmp_path):
    result.save(tmp_path / "run.nc")
    saved, lab = (tmp_path / "run.nc").read_bytes(), rows(1)["lab"].to_numpy()
    for value in (*lab, *(lab - lab.mean()) / lab.std()):
        assert value.tobytes() not in saved
        assert f"{value:.12f}"[:-2].encode() not in saved


def test_predicting_says_what_it_could_not_read(result):
    with pytest.warns(UserWarning, match="site.*east"):
        assert len(result.predict({"x": [50, 60], "site": ["east", "north"]})) == 2
    with pytest.raises(lupi.LupiError, match="no column 'site'"):
        result.predict({"x": [50]})


def test_a_file_of_new_rows_is_predicted_row_for_row(result, tmp_path):
    new = pd.DataFrame({"id": [None, "a", None, "b", "c"], "x": [None, 30, None, 70, None]})
    new["site"] = [None, "north", None, "south", None]
    new.to_csv(tmp_path / "new.csv", index=False)
    with pytest.warns(UserWarning, match="is missing in 3"):
        from_file, from_frame = map(result.predict, (tmp_path / "new.csv", new))
    pd.testing.assert_frame_equal(from_file, from_frame)
    assert from_file["mean"][0] == pytest.approx(rows(1)["cost"].mean(), abs=5)


def test_a_line_that_is_not_predicted_is_named(result, tmp_path):
    new = rows(2, 4)[[column.name for column in result.table.features]]
    header, *lines = new.to_csv(index=False).splitlines()
    (tmp_path / "new.csv").write_text("\n".join([header, *lines[:2], header, *lines[2:]]))
    with pytest.warns(UserWarning, match="new.csv: Skipped line 4"):
        assert len(result.predict(tmp_path / "new.csv")) == 4


def test_new_files_are_read_in_the_table_s_encoding(tmp_path):
    path = tmp_path / "t.csv"
    rows(1).replace({"north": "север"}).to_csv(path, index=False, encoding="cp1251")
    pair = lupi.from_table(path, target="cost", privileged="lab", encoding="cp1251")
    assert "север" in pair.table.features[1].levels
    for encode in (pair.encode, pair.encode.holdout):
        np.testing.assert_array_equal(encode(path)["x"], pair.x)


def test_fifty_classes_are_taken():
    frame = rows(1).assign(cost=[f"c{row % 50}" for row in range(150)])
    pair = lupi.from_table(frame, target="cost", privileged="lab")
    assert len(pair.classes) == 50


@pytest.mark.parametrize(
    ("draw", "kind", "taken", "negative"),
    [
        (lambda s, rng: np.exp(5 + s + rng.normal(size=200)), "number", "number", True),
        (lambda s, rng: np.exp(5 + s + rng.normal(size=200)), None, "amount", False),
        (lambda s, rng: rng.normal(14 + 10 * s, 5).round().clip(0, 63), None, "number", True),
        (lambda s, rng: rng.negative_binomial(3, 3 / (3 + np.exp(6 + s))), None, "count", False),
        (lambda s, rng: rng.normal(14 + 10 * s, 5).round().clip(0, 63), "count", "count", False),
        (lambda s, rng: rng.negative_binomial(2, 2 / (2 + np.exp(1 + s))), None, "count", False),
        (lambda s, rng: rng.normal(170 + 5 * s, 5).round(), None, "number", False),
        (lambda s, rng: rng.normal(s), None, "number", False),
    ],
)
def test_the_likelihood_suits_the_target_unless_another_is_asked_for(draw, kind, taken, negative):
    rng = np.random.default_rng(1)
    x, lab = rng.normal(size=(2, 200))
    table = {"x": x, "lab": lab, "y": draw(0.6 * (x + lab), rng)}
    found = lupi.from_table(table, target="y", privileged="lab", kind=kind).table
    assert found.target.kind == taken
    assert ["logarithm" in warning for warning in found.warnings] == [True] * negative


def test_a_holdout_is_encoded_like_the_training_rows():
    pair, new = lupi.from_table(rows(1), target="cost", privileged="lab"), rows(2, 60)
    expected = new["cost"] - least_squares(new)[0] @ least_squares(rows(1))[1]
    gain = lupi.compare(pair, holdout=new, **QUIET).gain
    assert (gain.method, gain.rows) == ("holdout", 60)
    assert gain.plain.baseline == pytest.approx(np.sqrt((expected**2).mean()), rel=0.02)


def test_rows_without_their_privileged_value_are_used():
    frame = rows(1)
    frame.loc[30:, "lab"] = np.nan
    pair = lupi.from_table(frame, target="cost", privileged="lab")
    assert pair.always["x"].get_value().shape == (150, 2)
    assert np.isnan(pair.x_star).sum() == 120


def test_groups_follow_the_rows_that_are_used():
    frame = rows(1).assign(ward=np.arange(150) % 15)
    frame.loc[0, "cost"] = np.nan
    pair = lupi.from_table(frame, target="cost", privileged="lab", groups="Ward")
    assert pair.groups.tolist() == frame["ward"][1:].astype(str).tolist()
    assert pair.x.shape == (149, 2)


@pytest.mark.parametrize(
    ("method", "cause"),
    [("forest", "no method 'forest'.*marginalize"), ("svm_plus", "svm_plus cannot predict 'cost'")],
)
def test_an_unsuitable_method_is_refused(method, cause):
    with pytest.raises(lupi.LupiError, match=cause):
        lupi.from_table(rows(1), target="cost", privileged="lab", method=method)


@pytest.mark.parametrize(
    ("column", "culprit"), [("lab", "'lab' and the"), ("x", "from the features")]
)
def test_a_target_with_no_noise_left_is_refused(column, culprit):
    frame = rows(1)
    frame[column] = frame["cost"] / 3 + (frame["site"] == "north")
    with pytest.raises(lupi.LupiError, match=f"'cost' can be computed exactly.*{culprit}"):
        lupi.from_table(frame, target="cost", privileged="lab")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "method", "gaps"),
    [
        *((kind, "marginalize", True) for kind in ("number", "binary", "classes", "count")),
        ("classes", "marginalize", False),
        ("count", "noise", True),
        ("classes", "noise", False),
        ("binary", "drop", True),
        ("number", "gp_regression", False),
        ("binary", "gp_classification", False),
        ("binary", "svm_plus", False),
        ("number", "heteroscedastic_dropout", False),
        ("classes", "distillation", False),
        ("number", "tram", False),
    ],
)
def test_every_method_predicts_alike_after_loading(tmp_path, kind, method, gaps):
    frame = rows(1, 60)
    score = (frame["cost"] - 520) / 80
    frame["cost"] = {
        "number": frame["cost"],
        "binary": np.where(score > 0, "high", "low"),
        "classes": np.array(["c", "a", "b"])[np.digitize(score, [-0.4, 0.4])],
        "count": np.random.default_rng(1).poisson(np.exp(1 + score / 2)),
    }[kind]
    if gaps:
        frame.loc[::3, "lab"] = np.nan
    pair = lupi.from_table(frame, target="cost", privileged="lab", kind=kind, method=method)
    run = lupi.compare(pair, **QUIET)
    assert run.verdict not in ("unreliable", "not_measured")
    # A Gaussian process predicts from its training rows, which a default file leaves out.
    run.save(tmp_path / "run.nc", share=not method.startswith("gp_"))
    new = rows(2, 10)[["site", "x"]]
    live, loaded = run.predict(new), lupi.load(tmp_path / "run.nc").predict(new)
    assert list(loaded) == list(pair.classes or ["mean", "lower", "upper"])
    pd.testing.assert_frame_equal(loaded, live)
