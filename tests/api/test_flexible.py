"""``train`` on curved tables, with users' own learners, and with categories of many levels."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, PoissonRegressor, RidgeClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler

import pymc_lupi as lupi
from pymc_lupi.estimators import LupiRegressor
from pymc_lupi.solvers.smoothing import smooth
from tests.cases import table_cases as cases
from tests.cases.table_cases import train, true_gain


def rmse(model, rows, truth):
    return np.sqrt(((model.predict(rows)["mean"] - truth) ** 2).mean())


def weights(result):
    return {member.name: member.weight for member in result.members}


def test_the_baseline_follows_a_smooth_curve():
    result, new = train(cases.surrogate(1, 300), assess=False), cases.surrogate(2, 2000)
    assert rmse(result.baseline, new, cases.signal(new)) < 0.3  # The best line misses by 1.
    assert max(weights(result), key=weights(result).get) == "Gaussian process"


@pytest.mark.parametrize("visits", [1, 6])
def test_no_centre_of_the_process_has_a_patient_s_features(visits):
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=(60, 4)).repeat(visits, axis=0), rng.normal(size=60 * visits)]
    bumps = smooth(x, np.sin(x[:, :4]).sum(axis=1)[None], np.ones(len(x)), 0, 100)[0]
    apart = np.abs(bumps.centres / bumps.rates - bumps.warped(x)[:, None])[..., :4].max(axis=2)
    assert np.median(apart.min(axis=1)) > 0.15
    assert apart.min() > 0.01


def test_imputing_finds_what_the_surrogate_s_spread_says():
    """The target is the size of ``lab``, whose mean is 0 everywhere."""

    def table(seed, labels, unlabelled):
        rng, count = np.random.default_rng(seed), labels + unlabelled
        rows = cases.features(rng, count)
        lab = rng.normal(size=count) * (1.2 + np.sin(2 * rows["age"]))
        return rows.assign(lab=lab, y=(lab.abs() + rng.normal(size=count) / 5)[:labels])

    new, gains = table(0, 3000, 0), []
    for seed in (1, 2):
        result = train(table(seed, 150, 3000), assess=False, kind="number")
        mean = (1.2 + np.sin(2 * new["age"])) * np.sqrt(2 / np.pi)
        gains.append(rmse(result.recommended, new, mean) / rmse(result.baseline, new, mean))
        assert weights(result)["imputation"] > 0.3
    assert np.mean(gains) < 0.8


def waves(x):
    return np.c_[np.sin(2 * x[:, 0] * 0.88), np.cos(2 * x[:, 0] * 0.88), x]


@pytest.fixture(scope="module")
def with_learners():
    learners = {
        "waves": make_pipeline(FunctionTransformer(waves), LinearRegression()),
        "near": KNeighborsRegressor(15),
    }
    return train(cases.surrogate(1, 45, 300), learners=learners)


def test_a_learner_joins_the_baseline_and_is_offered_the_surrogate(with_learners):
    new, found = cases.surrogate(2, 2000), with_learners
    uses = {member.name: member.uses_privileged for member in found.members}
    assert (uses["waves"], uses["waves with the surrogate"]) == (False, True)
    plain = train(cases.surrogate(1, 45, 300), assess=False)
    truth = cases.signal(new)
    assert rmse(found.baseline, new, truth) < 0.7 * rmse(plain.baseline, new, truth)
    # The first snapshots have too few rows for 15 neighbours, and do without.
    assert rmse(found.certified, new, truth) < 0.8 * truth.std()


def test_learners_are_pickled_with_a_warning_and_never_saved(with_learners, tmp_path, caplog):
    new = cases.surrogate(2, 5)
    assert "pickle may hold training rows" in " ".join(with_learners.details().split())
    for result in (with_learners, with_learners.baseline, with_learners.certified):
        caplog.clear()
        pd.testing.assert_frame_equal(
            pickle.loads(pickle.dumps(result)).predict(new), result.predict(new)
        )
        assert "may hold training rows" in caplog.text
        with pytest.raises(lupi.LupiError, match="loading a file never does"):
            result.save(tmp_path / "run.nc", include_data=True)
    assert not [*tmp_path.iterdir()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "learner"),
    [
        ("binary", RidgeClassifier()),
        ("classes", RandomForestClassifier(10)),
        ("count", PoissonRegressor()),
        ("number", RandomForestRegressor(10)),
    ],
)
def test_a_learner_of_any_kind_is_seeded_and_left_unfitted(kind, learner):
    rows, new = cases.surrogate(1, 45, kind=kind), cases.surrogate(2, 50, kind=kind)
    first, second = (train(rows, learners={"own": learner}, kind=kind, assess=False) for _ in "ab")
    assert weights(first)["own"] > 0.02
    pd.testing.assert_frame_equal(first.predict(new), second.predict(new))
    assert not hasattr(learner, "n_features_in_")


class Spy(RegressorMixin, BaseEstimator):
    seen = []  # noqa: RUF012

    def fit(self, x, y, sample_weight=None):
        self.seen.append((y, sample_weight))
        self.mean_ = y.mean()
        return self

    def predict(self, x):
        return np.full(len(x), self.mean_)


def test_a_learner_is_given_the_target_s_units_and_the_rows_weights():
    rows = cases.surrogate(1, 40).assign(y=lambda t: 500 + 20 * t["y"], w=[1, 3] * 20)
    estimator = LupiRegressor(privileged=["lab"], learners={"spy": Spy()})
    clone(estimator).fit(rows[[*cases.FEATURES, "lab"]], rows["y"], rows["w"])
    y, given = max(Spy.seen, key=lambda each: len(each[0]))
    np.testing.assert_allclose(y, rows["y"])
    np.testing.assert_allclose(given / given[0], rows["w"])


@pytest.mark.parametrize(
    ("learners", "cause"),
    [
        ([LinearRegression()], "takes estimators by name"),
        ({"own": LinearRegression}, "an instance of a scikit-learn regressor"),
        ({"own": RidgeClassifier()}, "an instance of a scikit-learn regressor"),
        ({"ridge": LinearRegression()}, "has a member 'ridge' already"),
        ({"surrogate": LinearRegression()}, "has a member 'surrogate' already"),
        ({"own": KNeighborsRegressor(99)}, "'own' failed on .* rows"),
    ],
)
def test_a_learner_that_cannot_be_used_is_named(learners, cause):
    with pytest.raises(lupi.LupiError, match=cause):
        train(cases.surrogate(1, 40), learners=learners)


def shops(seed, count, spread):
    rng, effects = np.random.default_rng(seed), np.random.default_rng(0).normal(size=700)
    shop, (age, lab, noise) = rng.integers(700, size=count), rng.normal(size=(3, count))
    mean = age + spread * effects[shop]
    rows = {"age": age, "shop": [f"shop {k}" for k in shop], "lab": lab, "y": mean + noise / 2}
    return pd.DataFrame(rows), mean


@pytest.mark.filterwarnings("ignore:Column 'shop' has values")
@pytest.mark.parametrize(("spread", "most"), [(1.0, 0.5), (0.0, 0.1)])
def test_many_levels_are_encoded_without_a_row_s_own_target(spread, most, tmp_path):
    rows, (new, truth) = shops(1, 4200, spread)[0], shops(2, 2000, spread)
    options = {"independent": True, "methods": []}
    train(rows, assess=False, **options).save(tmp_path / "run.nc")
    assert rmse(lupi.load(tmp_path / "run.nc"), new, truth) < most
    with pytest.raises(lupi.LupiError, match="The holdout is the training data"):
        train(rows, holdout=rows[:500], **options)
    pair = lupi.from_table(rows, target="y", privileged="lab", independent=True)
    line = np.linalg.lstsq(pair.x, pair.y)[0]
    fresh = pair.encode.holdout(new)
    assert np.std(fresh["y"] - fresh["x"] @ line) < 1.05 * np.std(pair.y - pair.x @ line)


@pytest.mark.parametrize("sampling", ["rows", "groups", "time"])
def test_a_row_reads_only_the_means_that_a_new_row_could(sampling):
    """Each level has two rows, or is one person's, or is over within its period."""
    size, rng = 2 if sampling == "rows" else 4, np.random.default_rng(0)
    level = np.arange(600).repeat(size)
    age, lab, noise = rng.normal(size=(3, len(level)))
    y = rng.normal(size=600)[level] + noise / 5
    rows = {"age": age, "lab": lab, "y": y, "shop": level, "own": level}
    told = {"ignore": "own"} if sampling == "rows" else {sampling: "own"}
    pair = lupi.from_table(rows, target="y", privileged="lab", categorical="shop", **told)
    (shop,) = (column for column in pair.table.features if column.means)
    assert not pair.x[:, -1].any()
    assert len(shop.digests) == (600 if sampling == "time" else 0)


def test_a_learner_may_work_in_place_and_hold_a_lambda():
    def fitted(copy):
        steps = MinMaxScaler(copy=copy), FunctionTransformer(lambda x: x), LinearRegression()
        return train(rows, learners={"own": make_pipeline(*steps)}, assess=False)

    rows = cases.surrogate(1, 40)
    shipped = pickle.loads(pickle.dumps(fitted(copy=False)))
    pd.testing.assert_frame_equal(shipped.predict(rows), fitted(copy=True).predict(rows))


def test_a_zero_one_column_is_never_far_outside():
    rows = cases.surrogate(1, 40, 100).assign(night=[0] * 130 + [1] * 10)
    result = train(rows, assess=False, labelled="at_random")
    assert np.isfinite(result.predict(rows[-1:])).all(axis=None)  # A warning would be an error.


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Column .* training range")
@pytest.mark.usefixtures("without_learning_curves", "without_certificates")
@pytest.mark.parametrize("kind", ["number", "binary"])
def test_placebo_pi_is_seldom_said_to_gain_on_a_curved_truth(kind):
    claimed, gains, new = [], [], cases.surrogate(999, 2000, kind=kind)
    for seed in range(40):
        rows = cases.surrogate(seed, 120, 800, kind)
        result = train(rows.assign(lab=np.random.default_rng([1, seed]).permutation(rows["lab"])))
        claimed.append(result.verdict == "deploy_lupi")
        gains.append(true_gain(result, new))
    print(f"deploy_lupi in {sum(claimed)} of 40. The true gain is {np.mean(gains):.4f}.")
    assert np.mean(claimed) <= 0.05
