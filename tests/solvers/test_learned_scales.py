"""The fast fits of ``train``, against closed forms, quadrature and SciPy's own distributions."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import ensemble

from pymc_lupi.solvers import regression, thresholds
from pymc_lupi.solvers.boosting import boost
from pymc_lupi.solvers.regression import HALF_CAUCHY, SWITCHABLE, Scales, fit_ridge

ROWS = 120
RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(ROWS, 1)), RNG.normal(size=ROWS)
SCORE = 0.3 + X[:, 0]


def integrate(fit, log_joint, points=41):
    """The log integral and the mean, on a grid of seven of the fit's SDs each way."""
    axes = np.linspace(-7, 7, points)[:, None] * np.sqrt(np.diag(fit.covariance)) + fit.mean
    grid = np.array(list(itertools.product(*axes.T)))
    values = log_joint(*grid.T[..., None])
    volume = np.log(axes[1] - axes[0]).sum()
    return special.logsumexp(values) + volume, special.softmax(values) @ grid


def log_prior(intercept, weight, intercept_sd, scales):
    mixed = stats.norm.pdf(weight, scale=scales.values) @ scales.probabilities
    return stats.norm.logpdf(intercept[:, 0], scale=intercept_sd) + np.log(mixed)


def assert_near(fit, log_z, mean, nats):
    """Laplace's method errs by the order of 1/n in the evidence, and of 1/√n SDs in the mean."""
    assert fit.log_z == pytest.approx(log_z, abs=nats)
    assert (np.abs(fit.mean - mean) < 3 * np.sqrt(np.diag(fit.covariance) / ROWS)).all()


@pytest.mark.parametrize("width", [3, 30])
def test_a_number_s_evidence_is_a_mixture_of_multivariate_t(width):
    rng = np.random.default_rng(1)
    x, z, y = rng.normal(size=(12, width)), rng.normal(size=(12, 2)), rng.normal(size=12)
    own, logs, means = Scales.even(0.1, 2.0), [], []
    for (s, p), t in itertools.product(zip(*vars(SWITCHABLE).values(), strict=True), own.values):
        variances = np.r_[100, [s**2 / width] * width, [t**2 / 2] * 2]
        design = np.c_[np.ones(12), x, z]
        shape = np.eye(12) + (design * variances) @ design.T
        scale = regression.NOISE_RATE / regression.NOISE_SHAPE * shape
        logs.append(stats.multivariate_t(shape=scale, df=1).logpdf(y) + np.log(p / 2))
        means.append(variances * (design.T @ np.linalg.solve(shape, y)))
    fit = fit_ridge("number", [(x, SWITCHABLE), (z, own)], y)
    assert fit.log_z == pytest.approx(special.logsumexp(logs))
    np.testing.assert_allclose(fit.mean, special.softmax(logs) @ means, atol=1e-9)


def test_no_rows_leave_the_prior():
    fit = fit_ridge("number", [(np.empty((0, 2)), HALF_CAUCHY)], np.empty(0))
    assert fit.log_z == pytest.approx(0)
    np.testing.assert_allclose(fit.shares, HALF_CAUCHY.probabilities)


def test_a_logistic_fit_matches_quadrature():
    y = 1.0 * (SCORE + 1.7 * NOISE > 0)

    def log_joint(b, w):
        fitted = stats.bernoulli.logpmf(y, special.expit(b + w * X.T)).sum(axis=1)
        return fitted + log_prior(b, w, 2.5, HALF_CAUCHY)

    fit = fit_ridge("binary", [(X, HALF_CAUCHY)], y)
    assert_near(fit, *integrate(fit, log_joint), nats=0.05)


def test_a_count_s_fit_matches_quadrature():
    y = np.random.default_rng(2).poisson(np.exp(SCORE + NOISE / 2)).astype(float)

    def log_joint(b, w):
        mean = np.exp(b + w * X.T)
        fitted = [stats.nbinom.logpmf(y, 1 / d, 1 / (1 + d * mean)) for d in regression.DISPERSIONS]
        mixed = special.logsumexp(np.sum(fitted, axis=2), axis=0, b=1 / len(fitted))
        return mixed + log_prior(b, w, 10, HALF_CAUCHY)

    fit = fit_ridge("count", [(X, HALF_CAUCHY)], y)
    assert_near(fit, *integrate(fit, log_joint), nats=0.05)


def test_a_robust_fit_matches_quadrature():
    y = SCORE + np.random.default_rng(3).standard_t(4, ROWS) / 2

    def log_joint(b, w, log_scale):
        fitted = stats.t.logpdf(y, 4, b + w * X.T, np.exp(log_scale)).sum(axis=1)
        return fitted + log_prior(b, w, 2.5, HALF_CAUCHY) + stats.norm.logpdf(log_scale[:, 0], 0, 2)

    fit = regression.fit_robust([(X, HALF_CAUCHY)], y, np.empty((ROWS, 0)), np.empty(0))
    # Its curvature is the expected one, which errs by the order of 1/√n.
    assert_near(fit, *integrate(fit, log_joint, 21), nats=2 / np.sqrt(ROWS))


def test_a_fit_to_ranks_matches_quadrature():
    z = SCORE + NOISE
    ends = thresholds.normal_scores(z, 1.0 * (z > 1), np.ones(ROWS, dtype=bool))

    def log_joint(b, w, h):
        low, high = (stats.norm.cdf(h * end - b - w * X.T) for end in ends.T)
        sharpness = stats.truncnorm.logpdf(h[:, 0], -0.5, np.inf, 1, 2)
        fitted = np.log(np.maximum(high - low, 1e-300)).sum(axis=1)
        return fitted + log_prior(b, w, np.sqrt(2.2), thresholds.PROBIT_SCALES) + sharpness

    fit = thresholds.fit_ranks(X, ends)
    assert_near(fit, *integrate(fit, log_joint, 29), nats=0.05)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 8), st.booleans()), min_size=1, max_size=30))
def test_the_survival_curve_is_scipy_s(rows):
    times, observed = map(np.array, zip(*rows, strict=True))
    curve = stats.ecdf(stats.CensoredData.right_censored(times, ~observed)).sf
    np.testing.assert_allclose(
        thresholds.survival(times, observed, 9, np.ones(len(times)))[1:], curve.evaluate(range(9))
    )


def test_normal_scores_give_each_rank_an_equal_share():
    z = np.exp(NOISE)
    ends = thresholds.normal_scores(z, 1.0 * (z > 2), np.ones(ROWS, dtype=bool))
    shares = stats.norm.cdf(ends + stats.norm.ppf((z <= 2).mean()))
    np.testing.assert_allclose(shares, (stats.rankdata(z)[:, None] + [-1, 0]) / ROWS, atol=1e-9)


@pytest.mark.parametrize("leaves", [2, 8, 9, 16])
@pytest.mark.parametrize("loss", ["squared_error", "log_loss", "poisson"])
def test_stored_trees_predict_as_scikit_learn_s_do(loss, leaves, monkeypatch):
    kind = "Classifier" if loss == "log_loss" else "Regressor"
    estimator, fitted = getattr(ensemble, f"HistGradientBoosting{kind}"), []
    fit = estimator.fit
    monkeypatch.setattr(estimator, "fit", lambda model, *rows: fitted.append(fit(model, *rows)))
    x, new = np.random.default_rng(4).normal(size=(2, 400, 3))
    trees = boost(x, 1.0 * (x[:, 0] * x[:, 1] > 0), loss, 25, 0, leaves=leaves, leaf_rows=4)
    new[:100] = trees.threshold[:, 0].repeat(4)[:, None]  # A tie goes to the left.
    (model,) = fitted
    stages = model.staged_decision_function if loss == "log_loss" else model.staged_predict
    expected = np.squeeze([*stages(new)])[[6, 24]]
    expected = np.log(expected) if loss == "poisson" else expected
    np.testing.assert_allclose(trees.staged(new, [7, 25]), expected, atol=1e-12)
    np.testing.assert_allclose(trees.first(7)(new), expected[0], atol=1e-12)


@pytest.mark.parametrize("family", ["number", "binary", "count", "robust", "ranks"])
def test_a_row_of_weight_three_counts_as_three_rows(family):
    rng = np.random.default_rng(0)
    x, counts = rng.normal(size=(40, 2)), rng.integers(1, 4, 40)
    z = x[:, 0] + rng.normal(size=40)

    def fit(rows, row_weights):
        blocks = [(x[rows], regression.HALF_CAUCHY)]
        if family == "robust":
            return regression.fit_robust(blocks, z[rows], row_weights=row_weights)
        if family == "ranks":
            observed = np.ones(len(rows), dtype=bool)
            ends = thresholds.normal_scores(z[rows], (z[rows] > 0) * 1.0, observed, row_weights)
            return thresholds.fit_ranks(x[rows], ends, row_weights)
        y = {"number": z, "binary": (z > 0) * 1.0, "count": np.exp(z).round()}[family]
        return regression.fit_ridge(family, blocks, y[rows], row_weights)

    weighted, repeated = fit(np.arange(40), counts), fit(np.repeat(np.arange(40), counts), 1.0)
    np.testing.assert_allclose(weighted.mean, repeated.mean, atol=0.01)
    np.testing.assert_allclose(weighted.covariance, repeated.covariance, atol=1e-3)
    assert weighted.log_z == pytest.approx(repeated.log_z, abs=0.02)
