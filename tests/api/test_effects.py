"""Effects and intervals of probabilities, against least squares and the predictions themselves."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import pymc_lupi as lupi
from tests.comparison.regressions import compare, linear_pair, linear_rows, posterior, with_pi


def table(seed, rows=200):
    """Age acts only through the PI, by 0.8 a year. Arm c adds 5."""
    rng = np.random.default_rng(seed)
    age, arm = rng.normal(60, 10, rows), rng.choice(list("abc"), rows, p=[0.25, 0.5, 0.25])
    lab = 0.4 * age + rng.normal(0, 4, rows)
    y = 2 * lab + 5 * (arm == "c") + rng.normal(0, 2, rows)
    return pd.DataFrame({"age": age, "arm": arm, "lab": lab, "y": y})


FRAME = table(0)
ROWS = pd.DataFrame({"age": [55, 65, 55, 55], "arm": list("bbac")})


def least_squares(frame):
    design = np.column_stack(
        [frame["age"], *(frame["arm"] == k for k in "ac"), np.ones(len(frame))]
    )
    weights, [squares] = np.linalg.lstsq(design, frame["y"])[:2]
    se = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * squares / (len(frame) - 4))
    return weights[:3], se[:3]


def assert_like_least_squares(effects):
    found, (weights, se) = effects.loc[["age", "arm=a", "arm=c"]], least_squares(FRAME)
    assert (np.abs(found["effect"] - weights) < se).all()
    np.testing.assert_allclose(found["upper"] - found["lower"], 2 * 1.96 * se, rtol=0.5)


def test_a_model_that_averages_over_the_pi_has_the_effects_that_it_predicts(tmp_path):
    result = compare(lupi.from_table(FRAME, target="y", privileged="lab"), certify=False)
    found, means = result.deployed.effects(), result.deployed.predict(ROWS)["mean"].to_numpy()
    implied = (means[1:] - means[0]) / [10, 1, 1]
    np.testing.assert_allclose(found["effect"][["age", "arm=a", "arm=c"]], implied, atol=0.05)
    assert_like_least_squares(found)
    assert_like_least_squares(result.baseline.effects())
    result.save(tmp_path / "run.nc", share=True)
    pd.testing.assert_frame_equal(lupi.load(tmp_path / "run.nc").deployed.effects(), found)
    legend = lupi.plots.plot_posteriors(result).get_viz("figure").legends[0]
    assert [text.get_text() for text in legend.texts] == ["Baseline", "Oracle"]


def test_a_stack_has_them_in_the_tables_units():
    result = lupi.train(FRAME, target="y", privileged="lab", assess=False, random_seed=1, cores=1)
    for predictor in (result.baseline, pickle.loads(pickle.dumps(result.recommended))):
        assert_like_least_squares(predictor.effects())


def test_a_matrix_has_one_for_each_column():
    rows = linear_rows(0)
    found = compare(linear_pair(rows), certify=False).deployed.effects()
    mean, cov = posterior(with_pi(rows), rows["y"], 0.5)
    exact = mean[:2, None] + np.outer(np.sqrt(np.diag(cov))[:2], [0, -1.96, 1.96])
    assert list(found.index) == ["x[0]", "x[1]"]
    np.testing.assert_allclose(found, exact, atol=0.02)


def classes(seed, rows=300):
    rng = np.random.default_rng(seed)
    dose, smoker, lab = rng.normal(50, 20, rows), rng.integers(2, size=rows), rng.normal(size=rows)
    p = expit(0.05 * (dose - 50) + smoker - 0.5)
    return pd.DataFrame(
        {"dose": dose, "smoker": smoker, "lab": lab, "y": (rng.random(rows) < p) * 1}
    ), p


@pytest.mark.slow
@pytest.mark.parametrize("route", ["train", "compare"])
def test_classes_have_log_odds_and_intervals(route):
    (frame, _), (new, truth) = classes(0), classes(1)
    columns = {"target": "y", "privileged": "lab"}
    if route == "train":
        result = lupi.train(frame, **columns, assess=False, random_seed=1, cores=1)
    else:
        result = compare(lupi.from_table(frame, **columns), certify=False)
    predictor = result.baseline
    odds = [logit(predictor.predict(frame.assign(smoker=k))[1]).mean() for k in (0, 1)]
    found = predictor.effects()
    assert found["effect"]["smoker"] == pytest.approx(odds[1] - odds[0], abs=0.03)
    assert (found["lower"] < [0.05, 1]).all()
    assert (found["upper"] > [0.05, 1]).all()
    p = result.deployed.predict(new, intervals=True)
    assert list(p) == [0, 1, "0 lower", "0 upper", "1 lower", "1 upper"]
    pd.testing.assert_frame_equal(p[[0, 1]], result.deployed.predict(new), check_column_type=False)
    np.testing.assert_allclose(p["0 lower"], 1 - p["1 upper"], atol=1e-9)
    design = np.column_stack([np.ones(300), frame["dose"], frame["smoker"]])
    fitted = predictor.predict(frame)[1].to_numpy()
    cov = np.linalg.inv(design.T @ (design * (fitted * (1 - fitted))[:, None]))
    own = np.column_stack([np.ones(300), new["dose"], new["smoker"]])
    wald = 2 * 1.96 * np.sqrt(((own @ cov) * own).sum(axis=1))
    assert 0.8 < np.median((logit(p["1 upper"]) - logit(p["1 lower"])) / wald) < 1.6
    assert ((p["1 lower"] < truth) & (truth < p["1 upper"])).mean() > 0.7


def test_several_classes_each_have_their_own():
    frame = FRAME.assign(y=pd.qcut(FRAME["y"], 3, labels=["low", "mid", "top"]))
    found = lupi.train(frame, target="y", privileged="lab", assess=False, random_seed=1, cores=1)
    age = found.recommended.effects().loc["age"]
    assert age["upper"]["low"] < 0 < age["lower"]["top"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["number", "binary"])
def test_a_stacks_intervals_cover(kind):
    covered = []
    for seed in range(60):
        frame, truth = (
            (table(seed), [0.8, 0, 5]) if kind == "number" else (classes(seed)[0], [0.05, 1])
        )
        result = lupi.train(
            frame, target="y", privileged="lab", assess=False, random_seed=seed, cores=1
        )
        found = result.recommended.effects().sort_index()
        covered.append((found["lower"] <= truth) & (truth <= found["upper"]))
    print(f"Coverage: {np.mean(covered):.3f}")
    assert np.mean(covered) >= 0.9
