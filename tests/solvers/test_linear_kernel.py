import numpy as np
import pytest
from sklearn.linear_model import Ridge

from pymc_lupi import LupiError
from pymc_lupi.solvers import LinearKernel

SLOPES, COV = np.array([[1.0, 0.0], [0.5, -1.0]]), np.array([[1.0, 0.8], [0.8, 1.0]])


def simulate(rows):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(rows, 2))
    return x, 2 + x @ SLOPES + rng.multivariate_normal([0, 0], COV, rows)


def test_the_coefficients_are_ridge_regressions():
    x, x_star = simulate(30)
    ridge = Ridge(alpha=4).fit(x, x_star)
    found = LinearKernel.fit(x, x_star, prior_sd=0.5).coefficients
    np.testing.assert_allclose(found, np.vstack([ridge.intercept_, ridge.coef_.T]))


def test_draws_have_the_conditional_law():
    kernel = LinearKernel.fit(*simulate(20_000))
    draws = kernel({"x": np.tile([1.0, 2.0], (40_000, 1))}, np.random.default_rng(2))["x_star"]
    np.testing.assert_allclose(draws.mean(axis=0), [4, 0], atol=0.06)
    np.testing.assert_allclose(np.cov(draws.T), COV, atol=0.04)


def test_entries_that_are_missing_for_a_reason_leave_no_bias():
    x, x_star = simulate(10_000)
    known = np.c_[np.ones(len(x), dtype=bool), x_star[:, 0] > 2]
    kernel = LinearKernel.fit(x, np.where(known, x_star, np.nan), known=known)
    np.testing.assert_allclose(kernel.coefficients, np.vstack([[2, 2], SLOPES]), atol=0.05)
    np.testing.assert_allclose(kernel.cov, COV, atol=0.05)


def test_filling_conditions_on_the_known_entries():
    kernel = LinearKernel(np.zeros((1, 2)), COV, np.eye(1))
    x_star = np.array([[1.0, np.nan], [np.nan, np.nan], [3.0, 4.0]])
    filled, cov = kernel.fill(np.empty((3, 0)), x_star, ~np.isnan(x_star))
    np.testing.assert_allclose(filled, [[1, 0.8], [0, 0], [3, 4]])
    np.testing.assert_allclose(cov, [np.diag([0, 0.36]), COV, np.zeros((2, 2))])


def test_constant_and_repeated_columns_can_be_drawn():
    x, x_star = simulate(30)
    kernel = LinearKernel.fit(x, np.c_[x_star[:, 0], x_star[:, 0], np.full(30, 1234.567)])
    drawn = kernel({"x": x}, np.random.default_rng(1))["x_star"]
    np.testing.assert_allclose(drawn[:, 2], 1234.567, atol=1e-3)


def test_a_column_that_is_never_known_is_refused():
    x, x_star = simulate(30)
    with pytest.raises(LupiError, match="at least two"):
        LinearKernel.fit(x, x_star, known=np.tile([True, False], (30, 1)))
