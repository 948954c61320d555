"""The sampler on each model that has an answer found another way."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn.kernel_ridge import KernelRidge

import pymc_lupi as lupi
from pymc_lupi import models, solvers
from tests.cases.pair_cases import circle_data, log_orthant, mixture_data

RNG = np.random.default_rng(1)
X, X_STAR = RNG.normal(size=(2, 25, 2))
Y = np.sin(X[:, 0]) + 0.5 * X_STAR[:, 0] + 0.4 * RNG.normal(size=25)


def fit(model):
    result = lupi.evidence(model, cores=1, random_seed=1, progressbar=False)
    assert result.reliable
    return result


def log_z(model):
    return fit(model).log_z.value


def over_sigma(cov, scale=1.0):
    """log ∫ N(y; 0, cov + diag(σ scale)²) HalfNormal(σ) dσ, on a grid."""
    sigmas, step = np.linspace(0.005, 4, 200, retstep=True)
    values, vectors = np.linalg.eigh(cov / np.outer(scale, scale))
    spread = np.sqrt(values + sigmas[:, None] ** 2)
    terms = stats.norm.logpdf((Y / scale) @ vectors, 0, spread).sum(axis=1)
    return special.logsumexp(terms + stats.halfnorm.logpdf(sigmas), b=step) - np.log(scale).sum()


def test_linear_regression():
    pair, cov = models.linear(X, X_STAR, Y, privileged_prior_sd=0.5), 2.5**2 + X @ X.T
    assert log_z(pair.never) == pytest.approx(over_sigma(cov), abs=0.1)
    assert log_z(pair.always) == pytest.approx(over_sigma(cov + X_STAR @ X_STAR.T / 4), abs=0.1)


def test_gaussian_process_regression():
    pair = models.gp_regression(X, X_STAR[:, 0], Y, lengthscale=2.0)
    gram = solvers.squared_exponential(X, X, lengthscale=2.0)
    slopes, step = np.linspace(-2, 2, 81, retstep=True)
    given = [over_sigma(gram, np.exp(slope * X_STAR[:, 0])) for slope in slopes]
    exact = special.logsumexp(given + stats.norm.logpdf(slopes), b=step)
    assert log_z(pair.never) == pytest.approx(over_sigma(gram), abs=0.1)
    assert log_z(pair.always) == pytest.approx(exact, abs=0.1)


def test_gaussian_process_classification():
    kernel, y, scale = circle_data(7)
    x = np.random.default_rng(7).uniform(-2, 2, (50, 2))
    pair = models.gp_classification(x, (x**2).sum(axis=1) - 1.5**2, y, lengthscale=0.7)
    for model, q in ((pair.never, np.ones(50)), (pair.always, scale)):
        exact = log_orthant((kernel + np.diag(q**2)) * np.outer(y, y), particles=50_000)
        assert log_z(model) == pytest.approx(exact, abs=0.1)


@pytest.mark.slow
def test_the_mixture_with_each_loss():
    x, labels, _ = mixture_data(6, 10)
    prior = solvers.MixturePrior(concentration=(3.0, 1.5), mean=0.5, kappa=0.3)
    joint, conditional = (
        models.mixture(x, labels, loss=loss, prior=prior) for loss in ("joint", "conditional")
    )
    never, always = (solvers.mixture_posterior(x, z, prior=prior) for z in (None, labels))
    assert log_z(joint.never) == pytest.approx(never.log_z, abs=0.1)
    assert log_z(joint.always) == pytest.approx(always.log_z, abs=0.1)
    assert log_z(conditional.always) == pytest.approx(always.conditional_log_z, abs=0.1)


def test_the_quadratic_model_is_kernel_ridge():
    gram = solvers.squared_exponential(X, X, lengthscale=1.5)
    features = gram @ solvers.kernel_basis(gram)
    found = fit(models.quadratic_model(features, Y, ridge=0.02, lam=200.0))
    _, exact = solvers.quadratic_gibbs(features, Y, ridge=0.02, lam=200.0)
    fitted = features @ found.trace.posterior["weights"].mean(("chain", "draw")).to_numpy()
    expected = KernelRidge(alpha=25 * 0.02, kernel="precomputed").fit(gram, Y).predict(gram)
    assert found.log_z.value == pytest.approx(exact - 12.5 * np.log(2 * np.pi / 8), abs=0.1)
    np.testing.assert_allclose(fitted, expected, atol=0.04)


def test_the_quadratic_pair_with_penalty_matrices():
    penalty, zeros = np.eye(2) + 0.5, np.zeros((2, 2))
    pair = models.quadratic(X, X_STAR, Y, penalty=penalty, privileged_penalty=3 * penalty)
    both = np.block([[penalty, zeros], [zeros, 3 * penalty]])
    _, exact = solvers.quadratic_gibbs(np.c_[X, X_STAR], Y, ridge=1 / 25, penalty=both)
    assert log_z(pair.always) == pytest.approx(exact - 12.5 * np.log(2 * np.pi), abs=0.1)
