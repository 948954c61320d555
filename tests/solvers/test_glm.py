import numpy as np
import pytest
from scipy import special, stats

from pymc_lupi.solvers.regression import draw_glm

SD = np.array([2.5, 0.3])


def log_likelihood(kind, score, sigma, y):
    if kind == "number":
        return stats.norm.logpdf(y, score, sigma)
    if kind == "count":
        return stats.nbinom.logpmf(y, sigma**-2, 1 / (1 + sigma**2 * np.exp(score)))
    return special.log_expit((2 * y - 1) * score)


@pytest.mark.parametrize("kind", ["number", "binary", "count"])
def test_the_draws_have_the_moments_that_quadrature_gives(kind):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 80))
    score = 0.5 + 0.6 * x + 0.7 * noise
    y = {"number": score, "binary": (score > 0.5) * 1, "count": rng.poisson(np.exp(score))}[kind]
    axes = np.linspace(-1.2, 1.5, 28), np.linspace(-0.3, 1.6, 28), np.linspace(0.2, 1.4, 16)
    points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3)
    design = np.column_stack([np.ones(80), x])
    fit = log_likelihood(kind, points[:, :2] @ design.T, points[:, 2:], y).sum(axis=1)
    shares = special.softmax(fit + stats.norm.logpdf(points, 0, [*SD, 1]).sum(axis=1))
    mean = shares @ points
    sd = np.sqrt(shares @ (points - mean) ** 2)
    weights, sigma = draw_glm(kind, design, y, 2 * (kind == "binary"), SD, 4000, rng)
    drawn = weights if sigma is None else np.column_stack([weights, sigma])
    size = drawn.shape[1]
    assert (np.abs(drawn.mean(axis=0) - mean[:size]) < 0.2 * sd[:size]).all()
    np.testing.assert_allclose(drawn.std(axis=0), sd[:size], rtol=0.2)


def test_several_classes_recover_their_logits():
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(4000), rng.normal(size=4000)])
    truth = np.array([[0.5, -0.5, 0.0], [1.0, -1.0, 0.3]])
    y = (np.insert(design @ truth, 0, 0, axis=1) + rng.gumbel(size=(4000, 4))).argmax(axis=1)
    weights = draw_glm("classes", design, y, 4, np.full(2, 5.0), 500, rng)[0]
    assert (np.abs(weights.mean(axis=0) - truth) < 4 * weights.std(axis=0)).all()
    assert weights.std(axis=0).max() < 0.08
