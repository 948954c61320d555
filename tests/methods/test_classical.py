import numpy as np
import pytensor
import pytest
from scipy import optimize
from sklearn.kernel_ridge import KernelRidge

from pymc_lupi import models, solvers
from tests.cases.pair_cases import mixture_data


@pytest.fixture(autouse=True)
def no_compiling():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def test_the_mode_of_svm_plus_approaches_its_quadratic_programme():
    rng = np.random.default_rng(1)
    x, noise = rng.normal(size=(40, 2)), rng.normal(size=40)
    y = np.sign(x @ [1.5, -1.0] + 0.3 + noise)
    x_star = np.maximum(1 - y * (x @ [1.5, -1.0] + 0.3), 0) + 0.1 * rng.normal(size=40)
    # The unknowns are (b, w, b*, w*); the priors on the intercepts are too wide to matter.
    margin = np.c_[y, y[:, None] * x, np.zeros((40, 2))]
    slack = np.c_[np.zeros((40, 3)), np.ones(40), x_star]
    exact = optimize.minimize(
        lambda v: (v[1] ** 2 + v[2] ** 2 + 2 * v[4] ** 2) / 2 + 0.5 * (slack @ v).sum(),
        np.zeros(5),
        method="SLSQP",
        constraints=[
            optimize.LinearConstraint(margin + slack, 1),
            optimize.LinearConstraint(slack, 0),
        ],
        tol=1e-12,
    ).x

    def distance(sharpness):
        pair = models.svm_plus(
            x, x_star, y, c=0.5, gamma=2, sharpness=sharpness, intercept_prior_sd=1e3
        )
        mode = models.map_estimate(pair.always, starts=1, random_seed=1)
        return np.abs(np.hstack([mode[v.name] for v in pair.always.free_RVs]) - exact).max()

    distances = [distance(sharpness) for sharpness in (10, 100, 1000)]
    assert np.abs(exact[1:3]).max() > 0.3
    assert distances[0] > distances[1] > distances[2]
    assert distances[2] < 0.01


def test_the_mode_of_the_quadratic_model_is_kernel_ridge():
    x, y = np.random.default_rng(1).normal(size=(2, 15))
    gram = solvers.squared_exponential(x, x, lengthscale=0.5)
    features = gram @ solvers.kernel_basis(gram)
    mode = models.map_estimate(
        models.quadratic_model(features, y, ridge=0.1), starts=1, random_seed=1
    )
    expected = KernelRidge(alpha=1.5, kernel="precomputed").fit(gram, y).predict(gram)
    np.testing.assert_allclose(features @ mode["weights"], expected, atol=1e-5)


def test_the_map_of_the_labelled_mixture_is_the_conjugate_mode():
    x, labels, _ = mixture_data(6, 8)
    exact = solvers.mixture_posterior(x, labels)
    mode = models.map_estimate(models.mixture(x, labels).always, starts=2, random_seed=1)
    np.testing.assert_allclose(mode["mean"], exact.mean[0], atol=1e-4)
    np.testing.assert_allclose(mode["variance"], exact.beta[0] / (exact.alpha[0] + 2), atol=1e-4)


@pytest.mark.slow
def test_metropolis_hastings_predicts_as_the_exact_sum_does():
    x, labels, _ = mixture_data(6, 8)
    trace = models.metropolis(models.mixture(x, labels).never, random_seed=1, progressbar=False)
    draws = [
        np.concatenate(trace.posterior[name].values) for name in ("weight", "mean", "variance")
    ]
    exact = solvers.mixture_posterior(x).draw(20_000, np.random.default_rng(1))
    np.testing.assert_allclose(
        solvers.MixtureDraws(*draws).log_density(x), exact.log_density(x), atol=0.1
    )
