import numpy as np
import pytest
from scipy import stats
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

from pymc_lupi import LupiError
from pymc_lupi.solvers import Gaussian, kernel_basis, quadratic_gibbs, squared_exponential

RNG = np.random.default_rng(1)
X, NEW = RNG.normal(size=(40, 3)), RNG.normal(size=(7, 3))
Y = np.sin(X[:, 0]) + 0.2 * RNG.normal(size=40)


def test_the_mean_is_kernel_ridge_on_new_rows():
    gram, cross = (squared_exponential(rows, X, lengthscale=2) for rows in (X, NEW))
    basis = kernel_basis(gram)
    posterior, _ = quadratic_gibbs(gram @ basis, Y, ridge=0.01, lam=17.0)
    expected = KernelRidge(alpha=40 * 0.01, kernel="rbf", gamma=1 / 8).fit(X, Y).predict(NEW)
    np.testing.assert_allclose(cross @ basis @ posterior.mean, expected, atol=1e-7)


def test_the_mean_is_the_ridge_trained_last_layer():
    features = np.tanh(X @ np.random.default_rng(2).normal(size=(3, 6)))
    expected = Ridge(alpha=40 * 0.05, fit_intercept=False).fit(features, Y).coef_
    np.testing.assert_allclose(quadratic_gibbs(features, Y, ridge=0.05)[0].mean, expected)


def test_the_mean_is_ridge_with_the_neural_tangent_kernel():
    rng = np.random.default_rng(3)
    first, second = rng.normal(size=(3, 15)), rng.normal(size=15) / 4
    hidden = np.tanh(X @ first)
    by_first = X[:, :, None] * (second * (1 - hidden**2))[:, None]
    jacobian, residual = np.c_[hidden, by_first.reshape(40, -1)], Y - hidden @ second
    tangent = jacobian @ jacobian.T
    expected = KernelRidge(alpha=4, kernel="precomputed").fit(tangent, residual).predict(tangent)
    np.testing.assert_allclose(
        jacobian @ quadratic_gibbs(jacobian, residual, ridge=0.1)[0].mean, expected
    )


def test_the_law_and_its_evidence_with_a_penalty_matrix():
    penalty, lam, ridge = np.eye(3) + 0.4, 90.0, 0.2
    posterior, log_z = quadratic_gibbs(X, Y, ridge=ridge, lam=lam, penalty=penalty)
    np.testing.assert_allclose(np.linalg.inv(posterior.cov), lam * (X.T @ X / 40 + ridge * penalty))
    cov = X @ np.linalg.inv(lam * ridge * penalty) @ X.T + 40 / lam * np.eye(40)
    marginal = stats.multivariate_normal(cov=cov).logpdf(Y)
    assert log_z == pytest.approx(marginal + 20 * np.log(2 * np.pi * 40 / lam))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: quadratic_gibbs(X, Y[1:], ridge=1), "numbers of rows differ"),
        (lambda: quadratic_gibbs(X, Y, ridge=0), "`ridge`"),
        (lambda: quadratic_gibbs(X, Y, ridge=1, lam=-1), "`lam`"),
        (lambda: quadratic_gibbs(X, Y, ridge=1, penalty=np.eye(2)), r"must be \(3, 3\)"),
        (lambda: Gaussian(np.zeros(2), np.ones((2, 2))), "positive definite"),
        (lambda: kernel_basis([[1, 0.5], [0, 1]]), "symmetric"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(LupiError, match=message):
        call()
