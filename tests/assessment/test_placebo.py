import numpy as np
import pytest

from pymc_lupi.assessment.placebo import permute_residuals


def correlation(a, b):
    return np.corrcoef(a, b)[0, 1]


@pytest.mark.parametrize("form", [lambda v: v, np.exp, lambda v: 1.0 * (v > 0)])
def test_the_link_to_ordinary_columns_stays_and_the_rest_goes(form):
    rng = np.random.default_rng(0)
    x, own = rng.normal(size=(3000, 3)), rng.normal(size=3000)
    real = form(0.4 * (x[:, 0] + own))
    placebo = permute_residuals(real[:, None], x, rng)[:, 0]
    assert correlation(placebo, x[:, 0]) == pytest.approx(correlation(real, x[:, 0]), abs=0.05)
    assert abs(correlation(placebo, own)) < 0.06


def test_many_useless_ordinary_columns_leak_nothing():
    rng = np.random.default_rng(0)
    leaks = []
    for _ in range(30):
        real = rng.normal(size=(100, 1))
        placebo = permute_residuals(real, rng.normal(size=(100, 60)), rng)
        leaks.append(correlation(real[:, 0], placebo[:, 0]))
    assert abs(np.mean(leaks)) < 0.06


def test_categories_gaps_and_positive_values_keep_their_range():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 2))
    one_hot = np.eye(3)[rng.integers(3, size=200)]
    level = np.where(rng.random(200) < 0.3, np.nan, np.exp(x[:, 0] + rng.normal(size=200)))
    placebo = permute_residuals(np.c_[one_hot, level, x[:, 1]], x, rng)
    assert np.all(placebo[:, :3].sum(axis=1) == 1)
    np.testing.assert_array_equal(np.sort(placebo[:, 3]), np.sort(level))
    np.testing.assert_array_equal(placebo[:, 4], x[:, 1])
