"""The pairs' refits, placebos and readers, as `compare` calls them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pymc_lupi as lupi
from pymc_lupi import models

RNG = np.random.default_rng(1)
FRAME = pd.DataFrame(RNG.normal(size=(260, 2)), columns=["a", "lab"])
FRAME["score"] = FRAME["a"] + 0.6 * FRAME["lab"] + 0.3 * RNG.normal(size=260)
FRAME["state"] = np.where(FRAME["score"] > 0, "ill", "well")
TRAIN, NEW = FRAME[:60], FRAME[60:]


def compare(pair, **options):
    return lupi.compare(pair, cores=1, random_seed=1, progressbar=False, **options)


@pytest.mark.slow
def test_a_marginalised_regression_predicts_as_least_squares_does():
    result = compare(models.linear(TRAIN[["a"]], TRAIN[["lab"]], TRAIN["score"]))
    line = np.polynomial.Polynomial.fit(TRAIN["a"], TRAIN["score"], 1)
    assert result.oracle_gain.lower > 0.3
    assert abs(result.gain.value) < 0.01
    np.testing.assert_allclose(
        result.deployed.predict(NEW[["a"]])["mean"], line(NEW["a"]), atol=0.1
    )


@pytest.mark.slow
def test_partly_known_pi_uses_every_row_and_has_a_placebo():
    lab = FRAME[["lab"]].where(FRAME[["a"]].set_axis(["lab"], axis=1) > -0.3)
    pair = models.linear(TRAIN[["a"]], lab[:60], TRAIN["score"], known=lab[:60].notna())
    result = compare(pair, holdout=NEW.assign(lab=lab[60:]), placebo=True)
    assert result.n == 60
    assert result.oracle_gain.lower > 0.2
    assert abs(result.gain.value) < 0.1
    assert abs(result.placebo.value) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("build", [models.distillation, models.tram])
def test_a_split_first_stage_is_certified_and_has_a_placebo(build):
    pair = build(TRAIN[["a"]], TRAIN[["lab"]], TRAIN["state"], split=0.3)
    result = compare(pair, holdout=NEW, placebo=True)
    predicted = result.deployed.predict(NEW[["a"]])
    assert result.n == 42
    assert np.mean(predicted.idxmax(axis=1).to_numpy() == NEW["state"]) > 0.7
    assert 0.1 < result.certificates.lupi_upper < 1
    assert abs(result.placebo.value) < 0.05


@pytest.mark.parametrize("build", [models.distillation, models.tram])
def test_the_placebo_is_fitted_on_a_first_stage_that_was_learned_again(build):
    pair = build(TRAIN[["a"]], TRAIN[["lab"]], TRAIN["state"], split=0.3)
    permuted = pair.permute(np.random.default_rng(0))
    stage = {name: pair.always[name].get_value() for name in permuted if name != "x_star"}
    assert stage
    assert not any(np.allclose(permuted[name], stage[name], atol=0.01) for name in stage)
    # A stage that gives the same output for every row must ruin the placebo.
    ruined = {name: np.full_like(array, 50 * ("bias" in name)) for name, array in stage.items()}
    result = compare(replace(pair, permute=lambda rng: ruined), holdout=NEW, placebo=True)
    assert result.placebo.upper < 0 < result.gain.upper
