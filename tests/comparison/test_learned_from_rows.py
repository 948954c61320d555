"""What is learned from the scored rows voids the certificates, and what is not leaves them."""

import warnings
from dataclasses import replace

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr

import pymc_lupi as lupi
from pymc_lupi.comparison.pipeline import Pipeline
from pymc_lupi.comparison.problem import as_pair
from pymc_lupi.comparison.request import Request
from pymc_lupi.execution.options import Options
from tests.cases.coin_cases import COINS, map_reads_the_rows
from tests.comparison.regressions import compare, linear_pair, linear_rows

ROWS = linear_rows(0, rows=40)
X, X_STAR, Y = ROWS.values()
LOSS = "clipped_squared:4"
QUICK = ("map_reads_the_rows", "map_mixes_draws", "prior_reads_the_rows")
CAUSES = {
    "map_reads_the_rows": "map reads 'w_short'",
    "function_reads_the_rows": "map reads 'w_short'",
    "map_mixes_draws": "mixes the draws",
    "map_smooths_draws": "mixes the draws",
    "map_redraws_from_a_fit": "mixes the draws",
    "prior_reads_the_rows": "baseline, the prior of 'w' is computed",
    "prior_reads_baked_rows": "baseline, the prior of 'w' is computed",
    "prior_reads_the_pi": "oracle, the prior of 'w' is computed",
    "prior_potential_reads_the_rows": "prior of 'tilt' is computed",
    "latent_centred_on_its_outcome": "prior of 'z' is computed",
    "likelihood_holds_a_fit": "baseline, a row's likelihood",
    "oracle_holds_a_fit_to_the_pi": "oracle, a row's likelihood",
    "prediction_reads_the_outcome": "reads the outcome",
    "kernel_leaves_baked_pi": "may still read PI",
    "kernel_leaves_a_flag": "may still read PI",
    "prediction_reads_a_baked_outcome": "reads the outcome",
}


def checked(pair=None, **fields):
    """Why there will be no certificates, and no gain. Both are known before any sampling."""
    job = Pipeline.checked(as_pair(pair, **fields), Request(), Options())
    return job.certifier.reason, job.plan.no_gain or job.plan.no_deployed


@pytest.mark.parametrize("name", CAUSES)
def test_the_cause_is_named(name):
    uncertified, no_gain = checked(**COINS[name]())
    assert CAUSES[name] in uncertified
    assert CAUSES[name] in no_gain


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        pytest.param(name, seed, marks=() if name in QUICK and not seed else pytest.mark.slow)
        for name in COINS
        for seed in range(5)
    ],
)
def test_no_one_predicts_a_coin(name, seed):
    result = compare(**COINS[name](seed), random_seed=seed, tolerance=0.05)
    found = result.certificates
    if name.endswith("rows_are_copied"):
        # Twenty coins can be predictable by chance, so this is held to honest cross-validation.
        groups = np.arange(200) // 10
        honest = compare(**COINS[name](seed), random_seed=seed, tolerance=0.05, groups=groups)
        assert (result.gain, found) == (honest.gain, honest.certificates)
        assert found.unit == "group"
        return
    assert result.verdict != "deploy_lupi"
    assert found is None or min(found.never_upper, found.always_upper, found.lupi_upper) >= 0.5


def test_a_holdout_still_measures_a_map_that_reads_the_rows():
    rng = np.random.default_rng(9)
    new = {"x": rng.normal(size=(500, 40)), "y": rng.integers(2, size=500)}
    result = compare(**map_reads_the_rows(), holdout=new, tolerance=0.05)
    assert result.gain.lower < 0 < result.gain.upper
    assert result.certificates is None


def pair(prior=None, features=lambda x: x, deterministics=False, x=X, **fields):
    def build(privileged):
        with pm.Model() as model:
            rows, target = pm.Data("x", x), pm.Data("y_data", Y)
            w = prior(rows, target) if prior else pm.Normal("w", shape=x.shape[1])
            mean = features(rows) @ w if w.type.shape != (40,) or x.shape[1] == 40 else w
            if privileged:
                mean = mean + pm.Normal("v") * features(pm.Data("x_star", X_STAR))
            if deterministics:
                pm.Deterministic("mean", mean)
                pm.Deterministic("twice", 2 * w)
            pm.Normal("y", mean, 1.0, observed=target)
        return model

    return lupi.Pair(build(False), build(True), loss=LOSS, **fields)


def jitter(draws):
    return {"w": draws["w"] + np.random.default_rng().normal(0, 0.1, draws["w"].shape)}


def gaussian_process(x, y):
    return pt.specify_shape(pm.gp.Latent(cov_func=pm.gp.cov.ExpQuad(2, 1.0)).prior("f", x), 40)


def imputed():
    built = linear_pair(ROWS, loss=LOSS)
    with pm.Model() as always, warnings.catch_warnings(action="ignore"):  # PyMC announces it.
        x, gaps = pm.Data("x", X), np.where(np.arange(40) % 9, X_STAR, np.nan)
        lab = pm.Normal("lab", x @ pm.Normal("c", shape=2), observed=gaps)
        pm.Normal("y", x @ pm.Normal("w", shape=2) + pm.Normal("v") * lab, 0.5, observed=Y)
    return replace(built, always=always)


def trials_from_the_counts():
    successes, failures = np.random.default_rng(0).poisson(3, size=(2, 40))
    with pm.Model() as model:
        k, score = pm.Data("k", successes), pm.Data("x", X) @ pm.Normal("w", shape=2)
        pm.Binomial("y", k + pm.Data("failures", failures), logit_p=score, observed=k)
    return lupi.Pair(model, model, loss=LOSS)


SOUND = {
    "imputed PI": imputed,
    "trials from the counts": trials_from_the_counts,
    "plain": lambda: pair(),
    "a shape from the rows": lambda: pair(lambda x, y: pm.Normal("w", shape=x.shape[1])),
    "zeros like the rows": lambda: pair(lambda x, y: pm.Normal("w", pt.zeros_like(x[0]))),
    "an odd prior scale": lambda: pair(lambda x, y: pm.Normal("w", 0, 7**-0.5, shape=2)),
    "a fixed scaling": lambda: pair(features=lambda x: (x - 0.3) / 1.7),
    "an even grid": lambda: pair(x=np.c_[np.linspace(-1, 1, 40), np.resize([-1, 1], 40)]),
    "as many weights as rows": lambda: pair(
        lambda x, y: pm.Normal("w", 0, np.linspace(0.1, 1, 40)),
        x=np.random.default_rng(3).normal(size=(40, 40)),
    ),
    "a map of each draw": lambda: pair(deploy=lambda d: {"w": d["w"] + 0.5 * d["v"]}),
    "a map that adds noise": lambda: pair(deploy=jitter),
    "a Deterministic of the draw": lambda: pair(deterministics=True, deploy={"w": "twice"}),
    "a function of one": lambda: pair(
        deterministics=True, deploy=lambda d: xr.Dataset({"w": d["twice"] / 2})
    ),
    "a builder's split": lambda: lupi.Pair(
        **vars(lupi.models.linear(X, X_STAR, Y, method="noise", split=0.3)) | {"loss": LOSS}
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SOUND)
def test_what_learns_nothing_keeps_its_certificates_and_gain(name):
    assert checked(SOUND[name]()) == (None, None)


FRAME = pd.DataFrame({"a": X[:, 0], "lab": X_STAR, "y": Y, "ill": (Y > 0) * 1})
FIXED = {
    "Intercept": bmb.Prior("Normal", mu=0, sigma=2),
    "common": bmb.Prior("Normal", mu=0, sigma=1),
    "sigma": bmb.Prior("HalfNormal", sigma=2),
}


def bambi_pair(target="y", **arguments):
    models = [bmb.Model(f"{target} ~ {terms}", FRAME, **arguments) for terms in ("a", "a + lab")]
    for model in models:
        model.build()
    loss = LOSS if target == "y" else None
    return lupi.Pair(*(model.backend.model for model in models), loss=loss)


def standardised(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)


SLIGHT = {
    "Bambi's priors": (lambda: bambi_pair(center_predictors=False), "Bambi's default"),
    "Bambi's logistic priors": (
        lambda: bambi_pair("ill", family="bernoulli", center_predictors=False),
        "Bambi's default",
    ),
    "Bambi's centring": (lambda: bambi_pair(priors=FIXED), "center_predictors=False"),
    "a prior from the target's spread": (
        lambda: pair(lambda x, y: pm.Normal("w", 0, 2 * Y.std(), shape=2)),
        "prior of 'w' is scaled",
    ),
    "standardised columns": (lambda: pair(x=standardised(X)), "standardise 'x'"),
    "centring in the model": (lambda: pair(features=lambda x: x - x.mean(axis=0)), "other rows"),
    "a kernel matrix": (lambda: pair(x=np.exp(-((X[:, :1] - X[:, 0]) ** 2))), "each pair"),
    "a Gaussian process": (lambda: pair(gaussian_process), "other rows"),
    "latent values about x": (
        lambda: pair(lambda x, y: pm.Normal("z", x.sum(axis=1), shape=40)),
        "prior of 'z'",
    ),
    "a builder": (lambda: lupi.models.glm(standardised(X), X_STAR, Y > 0), "standardise 'x0'"),
    "a builder with a split": (
        lambda: lupi.models.glm(X, standardised(X_STAR).round(3), Y > 0, split=0.3),
        "standardise 'x_star0'",
    ),
    "gp_regression": (lambda: lupi.models.gp_regression(X, X_STAR, Y, split=0.3), "basis"),
    "gp_classification": (lambda: lupi.models.gp_classification(X, X_STAR, Y > 0), "basis"),
}


@pytest.mark.parametrize("name", SLIGHT)
def test_what_learns_little_loses_only_its_certificates(name):
    build, cause = SLIGHT[name]
    uncertified, no_gain = checked(build())
    assert cause in uncertified
    assert no_gain is None


def test_bambi_with_fixed_priors_and_no_centring_is_certified():
    assert checked(bambi_pair(priors=FIXED, center_predictors=False)) == (None, None)


def test_a_gaussian_process_s_bound_would_be_false():
    """Far from the training rows every draw predicts one half, whose Brier risk is a quarter."""
    x, x_star, y = np.random.default_rng(0).normal(size=(3, 200))
    built = lupi.models.gp_classification(x, x_star, y > 0, lengthscale=1e-7)
    white = np.random.default_rng(1).normal(size=(500, 200))
    predict = pm.compile(
        [built.never["white"]], built.never["y"].owner.inputs[-1], mode="FAST_COMPILE"
    )
    risk = np.mean([(predict(draw) - (y > 0)) ** 2 for draw in white])
    # The prior itself, which has no KL to pay.
    assert lupi.bounds.lower_certificate(risk, 0.0, n=200, lam=100, epsilon=0.025) > 0.25
    built.never.set_data("x", x[:, None] + 0.5e-3)
    np.testing.assert_allclose(predict(white[0]), 0.5, atol=1e-3)


def test_copies_of_a_row_are_left_out_with_it():
    rows = {name: np.repeat(values[:12], 3, axis=0) for name, values in ROWS.items()}
    found, declared = (
        compare(linear_pair(rows), groups=groups, loss=LOSS)
        for groups in (None, np.repeat(np.arange(12), 3))
    )
    assert (found.gain, found.certificates) == (declared.gain, declared.certificates)
    assert (found.certificates.unit, found.certificates.scored) == ("group", 7)
    assert any("24 rows are exact copies" in warning for warning in found.warnings)
