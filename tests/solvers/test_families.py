"""The quick fits, against SciPy's densities and a search that uses no gradient."""

import numpy as np
import pytest
from scipy import optimize, stats

from pymc_lupi.solvers.regression import negative_binomial, rounded_normal

RNG = np.random.default_rng(1)
X = RNG.normal(size=80)
Y = RNG.negative_binomial(2, 2 / (2 + np.exp(1 + X / 2))).astype(float)


def test_the_negative_binomial_reaches_the_maximum():
    def loss(point):
        mean, size = np.exp(point[0] + point[1] * X), np.exp(point[2])
        return -stats.nbinom.logpmf(Y, size, size / (size + mean)).sum()

    best = optimize.minimize(loss, np.ones(3), method="Nelder-Mead")
    fit = negative_binomial(X[:, None], Y)
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-3)
    np.testing.assert_allclose(fit.mean, np.exp(best.x[0] + best.x[1] * X), rtol=1e-2)


def test_the_normal_is_scored_by_its_mass_near_each_whole_number():
    mean = np.polyval(np.polyfit(X, Y, 1), X)
    normal = stats.norm(mean, np.std(Y - mean))
    expected = np.log(normal.cdf(Y + 0.5) - normal.cdf(Y - 0.5)).sum()
    assert rounded_normal(X[:, None], Y).log_likelihood == pytest.approx(expected)
