"""A simulated task for each method, on which it should beat its placebo. Use -s for the figures."""

import numpy as np
import pytest

import pymc_lupi as lupi
from pymc_lupi import models

UNSEEN = 3000


def noise_level(rng, rows, columns=20):
    """The PI says which rows are ten times noisier."""
    x, noisy = rng.normal(size=(rows, columns)), rng.choice([-1.0, 1.0], rows)
    return x, noisy, x.sum(axis=1) / 2 + np.where(noisy > 0, 2, 0.2) * rng.normal(size=rows)


def noisy_curve(rng, rows):
    x, noisy = rng.uniform(-2, 2, (rows, 2)), rng.choice([-1.0, 1.0], rows)
    return x, noisy, np.sin(2 * x).sum(axis=1) + np.where(noisy > 0, 1, 0.1) * rng.normal(size=rows)


def careless_raters(rng, rows):
    """Half of the training labels are coin flips, and the PI is the rater's confidence."""
    x, careful = rng.uniform(-2, 2, (rows, 2)), rng.random(rows) < 0.5
    clean = (x**2).sum(axis=1) > 2.5
    unseen = np.arange(rows) >= rows - UNSEEN
    return x, 5.0 * careful, np.where(careful | unseen, clean, rng.random(rows) < 0.5)


def sharp_threshold(rng, rows, columns=10):
    """The label is the sign of the PI."""
    x = rng.normal(size=(rows, columns))
    score = (x.sum(axis=1) / columns**0.5 + rng.normal(size=rows)) / 2**0.5
    return x, score, score > 0


def corrected_labels(rng, rows, columns=10):
    """Three training labels in ten are wrong, and the PI is a second, careful opinion."""
    x = rng.normal(size=(rows, columns))
    clean, unseen = x.sum(axis=1) > 0, np.arange(rows) >= rows - UNSEEN
    return x, 2.0 * clean - 1, clean ^ (~unseen & (rng.random(rows) < 0.3))


def slack(rng, rows, columns=10):
    """The PI is each row's hinge loss under the best classifier."""
    x = rng.normal(size=(rows, columns))
    truth = x.sum(axis=1) / columns**0.5
    margin, y = truth + 0.1 * rng.normal(size=rows), truth + 0.7 * rng.normal(size=rows) > 0
    return x, np.maximum(1 - np.where(y, 1.5, -1.5) * margin, 0), y


def nuisance(rng, rows, columns=10):
    """The PI is a second cause of the target, unrelated to x."""
    x, x_star = rng.normal(size=(rows, columns)), rng.normal(size=rows)
    return x, x_star, np.tanh(x[:, :3].sum(axis=1)) + x_star + 0.2 * rng.normal(size=rows)


def blurred_features(rng, rows, columns=20):
    """The PI says on which rows the features are measured badly."""
    x, blurred = rng.normal(size=(rows, columns)), rng.choice([-1.0, 1.0], rows)
    masks = 1 + np.where(blurred > 0, 1.5, 0.05)[:, None] * rng.normal(size=x.shape)
    return x, blurred, (x * masks).sum(axis=1) / 3 + 0.1 * rng.normal(size=rows)


def two_clusters(rng, rows):
    """Overlapping components of different widths."""
    labels = rng.integers(2, size=rows)
    noise = rng.normal(size=(rows, 4)) * np.where(labels, 1, 0.6)[:, None]
    return noise + labels[:, None] - 0.5, labels, labels


def mixture(x, x_star, y):
    return models.mixture(x, y)


SHARP = {"temperature": 0.2}
# The task, its training rows, the builder and its options.
TASKS = {
    "linear-noise": (noise_level, 80, models.linear, {"method": "noise"}),
    "linear": (nuisance, 60, models.linear, {}),
    "glm": (sharp_threshold, 60, models.glm, {"privileged_prior_sd": 10}),
    "gp_regression": (noisy_curve, 60, models.gp_regression, {"lengthscale": 0.8}),
    "gp_classification": (careless_raters, 80, models.gp_classification, {"lengthscale": 1}),
    "mixture": (two_clusters, 12, mixture, {}),
    "svm_plus": (slack, 60, models.svm_plus, {}),
    "svm_plus-network": (slack, 60, models.svm_plus, {"hidden": 2}),
    "dropout": (blurred_features, 80, models.heteroscedastic_dropout, {}),
    "distillation": (corrected_labels, 60, models.distillation, SHARP | {"imitation": 1}),
    "hallucination": (corrected_labels, 60, models.distillation, SHARP | {"match": "features"}),
    "tram": (nuisance, 80, models.tram, {}),
    "quadratic": (nuisance, 40, models.quadratic, {}),
}
MARGINALISED = ("linear", "glm")
# The gains that the manual publishes, by task and seed.
PUBLISHED = {
    ("linear-noise", 1): 0.152,
    ("linear-noise", 2): 0.116,
    ("linear-noise", 3): 0.112,
    ("gp_regression", 1): 0.090,
    ("gp_classification", 1): 0.067,
    ("gp_classification", 2): 0.082,
    ("gp_classification", 3): 0.010,
    ("mixture", 1): 0.234,
    ("svm_plus", 1): 0.054,
    ("svm_plus-network", 1): 0.025,
    ("dropout", 1): 0.188,
    ("distillation", 1): 0.025,
    ("hallucination", 1): 0.013,
    ("tram", 1): 0.141,
    ("quadratic", 1): 0.387,
}
INTERVAL_HOLDS_ZERO = {("distillation", 1), ("gp_classification", 3)}


def run(name, seed):
    task, rows, build, options = TASKS[name]
    x, x_star, y = task(np.random.default_rng(seed), rows + UNSEEN)
    result = lupi.compare(
        build(x[:rows], x_star[:rows], y[:rows], **options),
        holdout={"x": x[rows:], "x_star": x_star[rows:], "y": y[rows:]},
        placebo=True,
        cores=1,
        random_seed=seed,
        progressbar=False,
    )
    gain = result.gain
    print(
        f"\n{name}, seed {seed}: {result.verdict}, {gain.metric} {gain.value:.3f} "
        f"[{gain.lower:.3f}, {gain.upper:.3f}], placebo {result.placebo.value:.3f}"
    )
    return result


@pytest.mark.slow
@pytest.mark.parametrize(("name", "seed"), PUBLISHED)
def test_a_method_beats_its_placebo_on_a_task_that_suits_it(name, seed):
    result = run(name, seed)
    assert result.gain.value == pytest.approx(PUBLISHED[name, seed], abs=0.005, rel=0.05)
    assert (result.gain.lower > 0) == ((name, seed) not in INTERVAL_HOLDS_ZERO)
    assert not result.placebo.matches


@pytest.mark.slow
@pytest.mark.parametrize("name", MARGINALISED)
def test_marginalising_a_strong_covariate_changes_little(name):
    result = run(name, 1)
    assert result.delta_z.value > 20
    assert abs(result.gain.value) < 0.02
