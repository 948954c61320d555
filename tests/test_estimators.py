"""The estimators in scikit-learn's own tools and checks."""

import pickle

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from pymc_lupi.estimators import LupiClassifier, LupiRegressor
from tests.cases import table_cases as cases

ROWS, NEW = cases.surrogate(1, 60, 400), cases.surrogate(2, 500)
X, Y = ROWS.drop(columns="y"), ROWS["y"]
FOLDS = KFold(2, shuffle=True, random_state=0)
WEIGHTS = {
    "check_sample_weight_equivalence_on_dense_data": "A sampling weight of 3 is one row, not three."
}
EXCEPTIONS = {"check_classifiers_train": "Its accuracy takes both columns, and one is privileged."}


def test_it_is_the_recommended_predictor_and_ignores_the_pi():
    fitted = pickle.loads(pickle.dumps(LupiRegressor(["lab"], random_state=1).fit(X, Y)))
    expected = cases.train(ROWS, assess=False).predict(NEW)["mean"]
    for rows in (NEW[cases.FEATURES], NEW[X.columns].assign(lab=np.nan), NEW[X.columns[::-1]]):
        np.testing.assert_allclose(fitted.predict(rows), expected)


def test_a_pipeline_passes_the_pi_by_position():
    scores = [
        cross_val_score(make_pipeline(StandardScaler(), estimator), X, Y, cv=FOLDS).mean()
        for estimator in (LupiRegressor([4], methods=m, random_state=1) for m in (None, []))
    ]
    assert scores[0] > scores[1] + 0.1


def test_a_grid_search_of_classes_with_blanks_prefers_the_surrogate():
    y = cases.surrogate(1, 60, 400, "binary")["y"]
    grid = {"methods": [[], ["surrogate"]]}
    search = GridSearchCV(LupiClassifier("lab", random_state=1), grid, cv=FOLDS).fit(X, y)
    assert search.best_params_ == {"methods": ["surrogate"]}
    assert search.classes_.tolist() == ["no", "yes"]
    expected = np.where(cases.signal(NEW) > 0, "yes", "no")
    assert (search.predict(NEW[cases.FEATURES]) == expected).mean() > 0.85


def test_nan_in_a_list_of_text_is_no_class():
    y = [*cases.surrogate(1, 60, 0, "binary")["y"], *[np.nan] * 400]
    assert LupiClassifier("lab", methods=[]).fit(X, y).classes_.tolist() == ["no", "yes"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning:pymc_lupi")
@parametrize_with_checks(
    [LupiClassifier(), LupiRegressor(), LupiClassifier([-1]), LupiRegressor([-1])],
    expected_failed_checks=lambda estimator: WEIGHTS | (EXCEPTIONS if estimator.privileged else {}),
)
def test_scikit_learn_s_checks(estimator, check):
    check(estimator)
