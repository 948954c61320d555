"""The five benchmark models. Each function takes a seed and returns (model, log evidence)."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import optimize, special, stats

from tests.cases.pair_cases import circle_data, mixture_data, mixture_model, probit_model


def conjugate_regression(x, y, prior_sd=2.0, alpha=2.0, beta=2.0):
    """Regression with s2 ~ InverseGamma(alpha, beta) and b ~ N(0, prior_sd**2 * s2)."""
    rows, width = x.shape
    with pm.Model() as model:
        sd = pt.sqrt(pm.InverseGamma("variance", alpha, beta))
        pm.Normal("y", x @ pm.Normal("b", 0, prior_sd * sd, shape=width), sd, observed=y)
    shape = beta / alpha * (np.eye(rows) + prior_sd**2 * x @ x.T)
    return model, float(stats.multivariate_t.logpdf(y, shape=shape, df=2 * alpha))


def logistic_regression(x, y, prior_sd=10.0, nodes=7):
    """Logistic regression; the evidence is by Gauss-Hermite quadrature around the mode."""
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=x @ pm.Normal("b", 0, prior_sd, shape=x.shape[1]), observed=y)

    def log_joint(b):
        prior = stats.norm.logpdf(b, 0, prior_sd).sum(axis=-1)
        return prior + special.log_expit((b @ x.T) * (2 * y - 1)).sum(axis=-1)

    mode = optimize.minimize(lambda b: -log_joint(b), np.zeros(x.shape[1])).x
    p = special.expit(x @ mode)
    precision = (x.T * (p * (1 - p))) @ x + np.eye(len(mode)) / prior_sd**2
    factor = np.linalg.cholesky(np.linalg.inv(precision))
    points, weights = special.roots_hermitenorm(nodes)
    grid = np.indices([nodes] * len(mode)).reshape(len(mode), -1).T
    log_weights = (np.log(weights) + points**2 / 2)[grid].sum(axis=1)
    total = special.logsumexp(log_weights + log_joint(mode + points[grid] @ factor.T))
    return model, float(total + np.log(np.diag(factor)).sum())


def _regression(seed, width):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(500, width))
    x[:, 1:] += 0.5 * x[:, :1]
    return conjugate_regression(x, x @ rng.normal(size=width) + rng.normal(size=500))


def regression_10(seed=0):
    """Ten correlated predictors, unknown noise, 500 rows."""
    return _regression(seed, 10)


def regression_50(seed=0):
    """Fifty correlated predictors, unknown noise, 500 rows."""
    return _regression(seed, 50)


def logistic_5(seed=0):
    """Five coefficients with wide priors, 500 rows."""
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(500), rng.normal(size=(500, 4))])
    y = rng.random(500) < special.expit(x @ [-1.0, 0.6, 1.1, 0.6, 0.5])
    return logistic_regression(x, y.astype(int))


def mixture_14(seed=0):
    """The paper's Gaussian mixture on 14 points: two mirror-image modes."""
    x, _, log_z = mixture_data(seed, 14)
    return mixture_model(x), log_z


def classifier_50(seed=0):
    """The paper's Gaussian-process classifier: 50 latent values."""
    kernel, y, _ = circle_data(seed)
    return probit_model(kernel, y, np.ones(50))


BENCHMARKS = {
    case.__name__: case
    for case in (regression_10, regression_50, logistic_5, mixture_14, classifier_50)
}
