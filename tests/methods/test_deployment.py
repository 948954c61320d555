"""The learned deployment maps: what they compute, and that they never see the scored row."""

import numpy as np
import pytest
import xarray as xr
from scipy import optimize, special

from pymc_lupi import models
from pymc_lupi.solvers import LinearKernel

RNG = np.random.default_rng(1)
X, X_STAR = RNG.normal(size=(2, 30, 2))
Y = X[:, 0] + X_STAR[:, 0]
ALL, TRAIN = np.ones(30, dtype=bool), np.arange(30) >= 5
ALTERED = np.where(TRAIN[:, None], X_STAR, 9.0)


def random_draws(model, **fixed):
    rng = np.random.default_rng(2)

    def draw(name):
        dims = model.named_vars_to_dims.get(name, ())
        return ("chain", "draw", *dims), rng.normal(
            size=(2, 3, *(len(model.coords[d]) for d in dims))
        )

    return xr.Dataset({variable.name: draw(variable.name) for variable in model.free_RVs} | fixed)


def test_the_deployed_variance_is_the_mean_of_the_rows_variances():
    pair = models.linear(X, X_STAR, Y, method="noise")
    draws = random_draws(pair.always)
    refitted = pair.deploy.refit({"x": X, "x_star": ALTERED}, TRAIN)
    for deploy, rows in ((pair.deploy, X_STAR), (refitted, X_STAR[TRAIN])):
        deployed = deploy(draws)
        noise = draws["sigma"].values[..., None] * np.exp(draws["noise_weights"].values @ rows.T)
        assert set(deployed) == {variable.name for variable in pair.never.free_RVs}
        np.testing.assert_allclose(deployed["sigma"] ** 2, (noise**2).mean(axis=-1))
        np.testing.assert_array_equal(deployed["weights"], draws["weights"])


@pytest.mark.parametrize("edges", [[0.0], [-1.0, 1.0]])
def test_the_deployed_logits_are_the_closest_to_the_noisy_ones(edges):
    pair = models.glm(X, X_STAR, np.digitize(Y, edges), family="categorical", method="noise")
    draws = random_draws(pair.always)
    one, deployed = draws.isel(chain=1, draw=2), pair.deploy(draws).isel(chain=1, draw=2)
    logits = np.c_[np.zeros(30), one["intercept"].values + X @ one["weights"].values]
    noisy = special.softmax(logits / np.exp(X_STAR @ one["noise_weights"].values)[:, None], axis=1)
    best = optimize.minimize_scalar(lambda c: -(noisy * special.log_softmax(c * logits, 1)).sum()).x
    for name in ("intercept", "weights"):
        np.testing.assert_allclose(deployed[name], best * one[name], rtol=1e-3)


def test_leaving_a_row_out_of_the_kernel_equals_fitting_without_it():
    kernel = models.linear(X, X_STAR, Y).deploy.fit({"x": X, "x_star": X_STAR}, ALL)
    refitted, index = LinearKernel.fit(X[1:], X_STAR[1:]), np.zeros(5, dtype=int)
    np.testing.assert_allclose(
        kernel.leave_one_out(index, np.random.default_rng(3))["x_star"],
        refitted({"x": X[index]}, np.random.default_rng(3))["x_star"],
        atol=0.01,
    )


def test_the_imputation_learns_nothing_from_the_scored_rows():
    known = np.random.default_rng(4).random((30, 2)) < 0.6
    stage = models.linear(X, np.where(known, X_STAR, np.nan), Y, known=known).first_stage
    usual, altered = (stage.always({"x_star": pi}, TRAIN, RNG) for pi in (X_STAR, ALTERED))
    np.testing.assert_array_equal(usual["x_star"][known], X_STAR[known])
    for name in ("x_star", "x_star_cov"):
        np.testing.assert_array_equal(usual[name][TRAIN], altered[name][TRAIN])


def test_the_placebo_permutes_residuals_among_the_known_rows():
    pair = models.linear(X, X_STAR, Y, known=TRAIN)
    fitted = np.c_[np.ones(30), X] @ LinearKernel.fit(X[TRAIN], X_STAR[TRAIN]).coefficients
    before = (X_STAR - fitted)[TRAIN]
    after = pair.permute(np.random.default_rng(5))["x_star"] - fitted
    np.testing.assert_allclose(after[~TRAIN], 0, atol=1e-12)
    np.testing.assert_allclose(np.sort(after[TRAIN], axis=0), np.sort(before, axis=0))
    assert not np.allclose(after[TRAIN], before)


@pytest.mark.parametrize("build", [models.distillation, models.tram])
def test_a_first_stage_reads_only_its_folds_rows(build):
    other_y = np.where(TRAIN, Y, -Y)
    usual = build(X, X_STAR, Y).first_stage.always({"x_star": X_STAR}, TRAIN, RNG)
    stage = build(X, X_STAR, other_y).first_stage
    altered, everything = (stage.always({"x_star": ALTERED}, rows, RNG) for rows in (TRAIN, ALL))
    for name in set(usual) - {"x_star"}:
        np.testing.assert_array_equal(usual[name], altered[name])
        assert not np.allclose(usual[name], everything[name])


@pytest.mark.parametrize("build", [models.distillation, models.tram])
def test_a_split_first_stage_never_reads_the_models_rows(build):
    pair = build(X, X_STAR, Y, split=0.4)
    scored = np.isin(X[:, 0], pair.always["x"].get_value()[:, 0])
    other = build(X, X_STAR, np.where(scored, -Y, Y), split=0.4)
    assert (scored.sum(), pair.first_stage, pair.uncertified) == (18, None, None)
    for container in pair.always.data_vars:
        np.testing.assert_array_equal(
            container.get_value(), other.always[container.name].get_value()
        )
