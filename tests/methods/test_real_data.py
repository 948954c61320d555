"""Every builder through `compare`, on 80 rows of scikit-learn's tables. Use -s for the figures."""

import time
from functools import cache

import numpy as np
import pytest
from sklearn import datasets
from sklearn.linear_model import LinearRegression

import pymc_lupi as lupi
from pymc_lupi import models


@cache
def table(name):
    """Ordinary columns, privileged columns and the target, in a random order."""
    load = {"cancer": datasets.load_breast_cancer, "wine": datasets.load_wine}
    source = load.get(name, datasets.load_diabetes)(as_frame=True)
    frame = source.frame.sample(frac=1, random_state=1)
    scaled, y = (frame - frame.mean()) / frame.std(), frame["target"]
    if name == "cancer":
        return scaled.iloc[:, :10], scaled.iloc[:, 20:23], y.map({0: "malignant", 1: "benign"})
    if name == "wine":
        return scaled.iloc[:, :5], scaled.iloc[:, 5:8], y
    # Age, sex, body mass and blood pressure are ordinary; the blood tests are privileged.
    y = y.astype(int) // 10 if name == "counts" else scaled["target"]
    return scaled.iloc[:, :4], scaled.iloc[:, 4:10], y


def mixture(x, x_star, y, **options):
    return models.mixture(x.iloc[:, :2], y, **options)


HALF = np.arange(80) % 2 == 0
CASES = {
    "linear": ("diabetes", models.linear, {}),
    "linear-noise": ("diabetes", models.linear, {"method": "noise"}),
    "linear-drop": ("diabetes", models.linear, {"method": "drop"}),
    "linear-known": ("diabetes", models.linear, {"known": HALF}),
    "glm": ("cancer", models.glm, {}),
    "glm-noise": ("cancer", models.glm, {"method": "noise"}),
    "glm-split": ("cancer", models.glm, {"split": 0.3}),
    "glm-categorical": ("wine", models.glm, {"family": "categorical"}),
    "glm-poisson": ("counts", models.glm, {"family": "poisson"}),
    "gp_regression": ("diabetes", models.gp_regression, {}),
    "gp_classification": ("cancer", models.gp_classification, {}),
    "mixture": ("cancer", mixture, {}),
    "mixture-conditional": ("cancer", mixture, {"loss": "conditional"}),
    "svm_plus": ("cancer", models.svm_plus, {}),
    "svm_plus-network": ("cancer", models.svm_plus, {"hidden": 2}),
    "dropout": ("cancer", models.heteroscedastic_dropout, {}),
    "dropout-normal": ("diabetes", models.heteroscedastic_dropout, {}),
    "distillation": ("cancer", models.distillation, {}),
    "distillation-normal": ("diabetes", models.distillation, {}),
    "distillation-features": ("cancer", models.distillation, {"match": "features"}),
    "distillation-split": ("cancer", models.distillation, {"split": 0.3}),
    "tram": ("cancer", models.tram, {}),
    "tram-split": ("cancer", models.tram, {"split": 0.3}),
    "quadratic": ("diabetes", models.quadratic, {}),
}


def squared_error(predicted, truth):
    if "mean" in predicted:
        return np.mean((predicted["mean"] - truth) ** 2)
    return np.mean((predicted.to_numpy() - (truth[:, None] == predicted.columns.to_numpy())) ** 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_builder_gives_a_reliable_verdict_and_predicts(name):
    source, build, options = CASES[name]
    x, x_star, y = table(source)
    start = time.process_time()
    pair = build(x[:80], x_star[:80], y[:80], **options)
    result = lupi.compare(pair, cores=1, random_seed=1, progressbar=False)
    gain = result.gain
    print(
        f"\n{name}: {result.verdict}, ΔZ {result.delta_z.value:.1f}, gain {gain.value:.3f} "
        f"[{gain.lower:.3f}, {gain.upper:.3f}], {time.process_time() - start:.0f} CPU-seconds",
        *result.warnings,
        sep="\n  ",
    )
    assert result.verdict in ("deploy_lupi", "deploy_never", "no_detectable_gain")
    predicted, truth = result.deployed.predict(x[80:]), y[80:].to_numpy()
    if result.verdict == "deploy_lupi":  # The other rows must bear that out.
        assert squared_error(predicted, truth) < squared_error(
            result.baseline.predict(x[80:]), truth
        )
    if pair.classes:
        commonest = y[80:].value_counts(normalize=True).max()
        assert (
            np.mean(np.array(pair.classes)[predicted.to_numpy().argmax(axis=1)] == truth)
            > commonest
        )
    else:
        line = LinearRegression().fit(x[:80], y[:80]).predict(x[80:])
        ours, least_squares = np.corrcoef([truth, predicted["mean"], line])[0, 1:]
        print(f"  correlation {ours:.2f}, and {least_squares:.2f} by least squares")
        assert ours > least_squares - 0.1
