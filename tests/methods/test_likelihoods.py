"""Each model's terms, row by row, against the method's formula written in SciPy."""

import numpy as np
import pytest
from scipy import special, stats

from pymc_lupi import models, solvers
from pymc_lupi.wrapping.model.compiled import compile_model

RNG = np.random.default_rng(1)
X, X_STAR = RNG.normal(size=(2, 20, 2))
Y = X[:, 0] + X_STAR[:, 0]
BITS, CODES, COUNTS = (Y > 0).astype(int), np.digitize(Y, [-0.7, 0.7]), RNG.poisson(np.exp(Y / 2))
KNOWN = np.arange(20) >= 4


def at_a_prior_draw(model, data=None):
    """One draw of the free variables, each row's terms there, and the containers."""
    compiled = compile_model(model)
    values = compiled.to_values(compiled.draw_prior(1, np.random.default_rng(2)) / 2)
    terms = compiled.pointwise(values, data)
    return *({name: value[0] for name, value in d.items()} for d in (values, terms)), compiled.data


def log_classes(score):
    return special.log_softmax(np.column_stack([np.zeros(len(score)), score]), axis=1)


def negative_binomial(mean, dispersion):
    return stats.nbinom.logpmf(COUNTS, 1 / dispersion, 1 / (1 + mean * dispersion))


@pytest.mark.parametrize(
    ("family", "y", "expected"),
    [
        ("logistic", BITS, lambda score, p: log_classes(score)[np.arange(20), BITS]),
        ("multinomial", CODES, lambda score, p: log_classes(score)[np.arange(20), CODES]),
        ("poisson", COUNTS, lambda score, p: stats.poisson.logpmf(COUNTS, np.exp(score))),
        ("negative_binomial", COUNTS, lambda s, p: negative_binomial(np.exp(s), p["sigma"] ** 2)),
    ],
)
def test_glm_families(family, y, expected):
    p, terms, _ = at_a_prior_draw(models.glm(X, X_STAR, y, family=family).always)
    score = p["intercept"] + X @ p["weights"] + X_STAR @ p["privileged_weights"]
    np.testing.assert_allclose(terms["y"], expected(score, p), rtol=1e-4)


def test_a_marginalised_poisson_model_gets_an_overdispersed_baseline():
    p, terms, _ = at_a_prior_draw(models.glm(X, X_STAR, COUNTS, family="poisson").never)
    mean = np.exp(p["intercept"] + X @ p["weights"])
    np.testing.assert_allclose(terms["y"], negative_binomial(mean, p["sigma"] ** 2), rtol=1e-4)


def test_a_noise_scale_divides_the_logits():
    pair = models.glm(X, X_STAR, CODES, family="categorical", method="noise")
    p, terms, _ = at_a_prior_draw(pair.always)
    score = (p["intercept"] + X @ p["weights"]) / np.exp(X_STAR @ p["noise_weights"])[:, None]
    np.testing.assert_allclose(terms["y"], log_classes(score)[np.arange(20), CODES])


def test_rows_with_unknown_pi_have_their_own_noise_level():
    pair = models.linear(X, X_STAR, Y, method="noise", known=KNOWN)
    p, terms, _ = at_a_prior_draw(pair.always)
    log_scale = np.where(KNOWN, X_STAR @ p["noise_weights"][:2], p["noise_weights"][2])
    mean, sd = p["intercept"] + X @ p["weights"], p["sigma"] * np.exp(log_scale)
    np.testing.assert_allclose(terms["y"], stats.norm.logpdf(Y, mean, sd))


@pytest.mark.parametrize("family", ["normal", "bernoulli", "poisson"])
def test_a_row_with_unknown_pi_gets_the_likelihood_averaged_over_it(family):
    y, law, tolerance = {
        "normal": (Y, lambda score, p: stats.norm.pdf(Y[0], score, p["sigma"]), 1e-6),
        "bernoulli": (
            BITS,
            lambda score, p: stats.bernoulli.pmf(BITS[0], special.expit(score)),
            0.03,
        ),
        "poisson": (COUNTS, lambda score, p: stats.poisson.pmf(COUNTS[0], np.exp(score)), 0.05),
    }[family]
    options = {} if family == "normal" else {"family": family}
    pair = (models.glm if options else models.linear)(X, X_STAR, y, known=KNOWN, **options)
    p, terms, _ = at_a_prior_draw(pair.always)
    kernel = solvers.LinearKernel.fit(X[KNOWN], X_STAR[KNOWN])
    centre = np.r_[1, X[0]] @ kernel.coefficients
    slopes, grid = p["privileged_weights"], np.linspace(-12, 12, 4001)
    spread = np.sqrt(slopes @ kernel.cov @ slopes)
    score = p["intercept"] + X[0] @ p["weights"] + centre @ slopes + spread * grid
    expected = np.average(law(score, p), weights=stats.norm.pdf(grid))
    assert terms["y"][0] == pytest.approx(np.log(expected), abs=tolerance)


def test_dropout_is_the_average_over_gaussian_masks():
    p, terms, _ = at_a_prior_draw(models.heteroscedastic_dropout(X, X_STAR, Y).always)
    rate = p["dropout"] * np.exp(X_STAR @ p["noise_weights"])[:, None]
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    masks = 1 + rate * np.dstack(np.meshgrid(nodes, nodes)).reshape(-1, 1, 2)
    density = stats.norm.pdf(Y, p["intercept"] + (X * masks) @ p["weights"], p["sigma"])
    expected = np.average(density, axis=0, weights=np.outer(weights, weights).ravel())
    np.testing.assert_allclose(np.exp(terms["y"]), expected, atol=1e-4)


@pytest.mark.parametrize("y", [BITS, CODES])
def test_distillation_mixes_hard_and_soft_labels(y):
    pair = models.distillation(X, X_STAR, y, temperature=3.0, imitation=0.7)
    p, terms, data = at_a_prior_draw(pair.always)
    soft = np.exp(log_classes((X_STAR @ data["teacher_weights"] + data["teacher_bias"]) / 3))
    student = log_classes(p["intercept"] + X @ p["weights"])
    expected = 0.3 * student[np.arange(20), y] + 0.7 * (soft * student).sum(axis=1)
    np.testing.assert_allclose(terms["y"] + terms["imitation"], expected)


def test_a_numeric_teacher_passes_on_its_uncertainty():
    pair = models.distillation(X, X_STAR, Y, temperature=2.0, imitation=1.0)
    p, terms, data = at_a_prior_draw(pair.always)
    taught = (X_STAR @ data["teacher_weights"] + data["teacher_bias"])[:, 0]
    expected = stats.norm.logpdf(taught, p["intercept"] + X @ p["weights"], p["sigma"])
    expected -= 2 * np.mean((Y - taught) ** 2) / (2 * p["sigma"] ** 2)
    np.testing.assert_allclose(terms["y"] + terms["imitation"], expected)


def test_hallucinated_features_are_pulled_to_the_teachers():
    pair = models.distillation(X, X_STAR, BITS, match="features", teacher="both", temperature=0.25)
    p, terms, data = at_a_prior_draw(pair.always)
    taught = np.tanh(np.c_[X, X_STAR] @ data["teacher_weights"] + data["teacher_bias"])
    own = np.tanh(X @ p["hidden_weights"] + p["hidden_bias"])
    score = p["intercept"] + X @ p["weights"] + own @ p["head"]
    np.testing.assert_allclose(terms["imitation"], -2 * ((own - taught) ** 2).sum(axis=1))
    np.testing.assert_allclose(terms["y"], log_classes(score)[np.arange(20), BITS])


def test_the_privileged_branch_predicts_the_hinge_loss():
    p, terms, _ = at_a_prior_draw(models.svm_plus(X, X_STAR, BITS, hidden=2, sharpness=1e4).always)
    hidden = np.tanh(X @ p["hidden_weights"] + p["hidden_bias"])
    score = p["intercept"] + X @ p["weights"] + hidden @ p["head"]
    predicted = np.logaddexp(0, p["correcting_intercept"] + X_STAR @ p["correcting_weights"])
    hinge = np.maximum(1 - (2 * BITS - 1) * score, 0)
    expected = hinge + 0.5 * (hinge - predicted) ** 2
    np.testing.assert_allclose(terms["y"], -expected, atol=1e-3)


def test_a_gaussian_process_at_new_rows_is_the_exact_conditional():
    x, new = 3 * X, np.random.default_rng(4).normal(0, 3, (20, 2))
    model = models.gp_regression(x, X_STAR, Y, lengthscale=1.0).never
    p, terms, _ = at_a_prior_draw(model, {"x": new})
    gram, cross = (solvers.squared_exponential(rows, x, lengthscale=1.0) for rows in (x, new))
    latent, gain = gram @ solvers.kernel_basis(gram) @ p["white"], cross @ np.linalg.inv(gram)
    sd = np.sqrt(p["sigma"] ** 2 + 1 - (gain * cross).sum(axis=1))
    np.testing.assert_allclose(terms["y"], stats.norm.logpdf(Y, gain @ latent, sd))
