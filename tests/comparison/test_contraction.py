"""κ_T against closed forms and quadrature, and the margin against the KL that it should equal."""

import math
from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_lupi as lupi
from pymc_lupi.comparison.deployment.contraction import (
    ContractionEstimator,
    bracketed,
    conditional_log_priors,
)
from pymc_lupi.comparison.learners import resample_run
from pymc_lupi.comparison.problem import build_problem
from pymc_lupi.comparison.transfer import measure_transfer
from pymc_lupi.results.record import Estimate
from pymc_lupi.tables.dataset import Units
from tests.comparison.contractions import CASES, ROWS, builder_rows, by_quadrature, noisy_kernel
from tests.comparison.regressions import compare, linear_pair, posterior, regression, with_pi
from tests.marks import mostly_slow

COMPARED = (
    "exact kernel",
    "dropped centre",
    "linear function",
    "more columns than rows",
    "number",
    "noise scale",
)


def fit(model, seed=1):
    return lupi.evidence(model, random_seed=seed, cores=1, progressbar=False)


def contraction(pair, always, seed=1):
    """κ_T alone, without the rest of a comparison."""
    problem, rng = build_problem(replace(pair, always=always), None), np.random.default_rng(seed)
    draws = resample_run(problem.always.compiled, always.live.run, 8000, rng)
    estimator = ContractionEstimator(problem.always.compiled, always.live.run, draws, rng)
    _, ends = problem.deployment.contraction(estimator)
    return bracketed(always.record.kl.value + 3 * always.record.kl.mcse, ends)


def assert_close(found, exact):
    assert abs(found.value - exact.value) <= 3 * math.hypot(found.mcse, exact.mcse)


@pytest.fixture(scope="module")
def oracle():
    return fit(regression(ROWS, privileged=True, sd=0.5))


def of_map(deploy, oracle):
    return contraction(linear_pair(ROWS, deploy=deploy), oracle)


def exact_projection():
    mean, cov = posterior(with_pi(ROWS), ROWS["y"], 0.5)
    return Estimate((cov[2, 2] + mean[2] ** 2 - 1 + np.log(np.linalg.inv(cov)[2, 2])) / 2, 0.0)


@pytest.mark.parametrize("name", mostly_slow(CASES, {"noisy kernel", "dropped centre"}))
def test_the_contraction_is_right(name):
    case = CASES[name]()
    always = fit(case.pair.always)
    kappa = contraction(case.pair, always)
    assert_close(kappa, case.kappa(always))
    assert kappa.mcse < 0.1


@pytest.mark.parametrize("name", mostly_slow(COMPARED, {"linear function"}))
def test_the_contraction_and_the_margin_are_right(name):
    case = CASES[name]()
    result = compare(case.pair)
    kappa = result.kappa_t
    assert_close(kappa, case.kappa(result.always))
    assert kappa.mcse < 0.1
    assert kappa.lower <= kappa.value <= kappa.upper
    assert kappa.approximate == result.to_dict()["kappa_t"]["approximate"] == ("function" in name)
    assert ("black box" in " ".join(result.details().split())) == kappa.approximate
    assert "margin" not in result.absent
    if case.margin is not None:
        assert_close(result.margin, Estimate(case.margin, 0.0))
        assert not any("prior" in warning for warning in result.warnings)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["noisy kernel", "many privileged columns", "dropped centre"])
def test_the_error_is_honest(name):
    case = CASES[name]()
    found = [contraction(case.pair, fit(case.pair.always, seed), seed) for seed in range(12)]
    scores = np.array([(kappa.value - case.kappa(None).value) / kappa.mcse for kappa in found])
    assert (scores**2).sum() < stats.chi2(12).isf(0.001)


@pytest.mark.parametrize(
    "deploy",
    [
        pytest.param(lupi.marginalize(noisy_kernel), marks=pytest.mark.slow),
        lambda d: {"w": 2 * d["w"]},
        None,
    ],
)
def test_only_a_plain_projection_s_estimate_enters_a_certificate(oracle, deploy):
    problem = build_problem(replace(linear_pair(ROWS, deploy=deploy), always=oracle), None)
    units, rng = Units(np.arange(60)), np.random.default_rng(0)
    fits = (fit(problem.pair.never).record, oracle.record)
    found = measure_transfer(problem, problem.deployment, fits, oracle.live.run, units, rng)
    assert found.kappa_t.value > 2
    assert found.shed == (0 if deploy else found.kappa_t.lower)


def test_a_kernel_that_no_weights_can_imitate_sheds_nothing(oracle):
    curved = lupi.marginalize(lambda rows, rng: {"x_star": rng.normal(np.sin(rows["x"][:, 0]))})
    kappa = of_map(curved, oracle)
    assert (kappa.value, kappa.keeps) == (0, "score")


def test_a_kernel_whose_mean_cannot_be_found_keeps_the_bracket(oracle):
    skewed = lupi.marginalize(lambda rows, rng: {"x_star": rng.lognormal(rows["x"][:, 0])})
    kappa = of_map(skewed, oracle)
    assert (kappa.value, kappa.lower) == (None, 0)
    assert kappa.upper == pytest.approx(oracle.record.kl.value, abs=0.1)


@pytest.mark.slow
def test_a_kernel_that_is_linear_only_on_real_rows_is_found():
    rows = ROWS | {"x": np.column_stack([ROWS["x"][:, 0] ** 2, ROWS["x"][:, 0]])}
    always = fit(regression(rows, privileged=True, sd=0.5))
    plain, hidden = (
        contraction(linear_pair(rows, deploy=lupi.marginalize(kernel)), always)
        for kernel in (noisy_kernel, lambda r, rng: {"x_star": rng.normal(r["x"][:, 1] ** 2 / 2)})
    )
    assert_close(hidden, plain)


@pytest.mark.slow
def test_a_model_that_is_not_linear_keeps_the_bracket():
    with pm.Model() as always:
        inner = pm.Data("x", ROWS["x"]) @ pm.Normal("w", shape=2)
        inner += pm.Normal("v") * pm.Data("x_star", ROWS["x_star"])
        pm.Normal("y", 9 * pm.math.tanh(inner / 9), 0.5, observed=ROWS["y"])
    pair = replace(linear_pair(ROWS, deploy=lupi.marginalize(noisy_kernel)), always=always)
    assert contraction(pair, fit(always)).value is None


@pytest.mark.parametrize("bend", [lambda w: w**3, pytest.param(np.tanh, marks=pytest.mark.slow)])
def test_a_one_to_one_function_sheds_nothing(oracle, bend):
    with pm.Model() as never:
        pm.Normal("y", pm.Normal("a", shape=2).sum() + pm.Normal("b"), observed=ROWS["y"])
    pair = lupi.Pair(never, oracle, lambda d: {"a": bend(d["w"]), "b": d["v"] + d["w"][:, :, 0]})
    kappa = contraction(pair, oracle)
    assert (kappa.value, kappa.approximate) == (0, True)


def test_bending_what_is_kept_changes_nothing(oracle):
    assert_close(of_map(lambda d: {"w": d["w"] ** 3}, oracle), exact_projection())


@pytest.mark.slow
def test_a_function_that_folds_sheds_the_signs(oracle):
    kappa = of_map(lambda d: {"w": abs(d["w"])}, oracle)
    exact = Estimate(exact_projection().value + 2 * math.log(2), 0.0)
    assert kappa.lower < exact.value < kappa.upper
    assert kappa.value is None or abs(kappa.value - exact.value) < 3 * kappa.mcse


@pytest.mark.slow
def test_a_function_that_merges_along_curves_is_within_its_error(oracle):
    def fibre(values, v):
        w = values["w"] + (values["v"] ** 2 - v**2)[:, None]
        return {"w": w, "v": np.full(len(w), v)}, 0.0

    kappa = of_map(lambda d: {"w": d["w"] + d["v"] ** 2}, oracle)
    assert kappa.approximate
    assert_close(kappa, by_quadrature(fibre, np.linspace(-4, 4, 401))(oracle))


def test_a_function_that_mixes_draws_keeps_the_bracket(oracle):
    assert of_map(lambda d: {"w": d["w"] - d["w"].mean("draw") / 2}, oracle).value is None


def test_a_function_that_adds_noise_is_fitted(oracle):
    rng = np.random.default_rng(0)
    kappa = of_map(lambda d: {"w": d["w"] + 0.3 * rng.normal(size=d["w"].shape)}, oracle)
    mean, cov = posterior(with_pi(ROWS), ROWS["y"], 0.5)
    blurred = (cov[:2, :2] + 0.09 * np.eye(2)) / 1.09
    kept = (np.trace(blurred) + mean[:2] @ mean[:2] / 1.09 - 2 - np.linalg.slogdet(blurred)[1]) / 2
    assert_close(kappa, oracle.record.kl.minus(Estimate(kept, 0.0)))


def test_a_prior_that_the_proposals_cannot_follow_gives_no_estimate():
    def comb(points):
        return 30 * np.cos(20 * points[:, 1:]).sum(axis=1) - (points**2).sum(axis=1) / 2

    rng, dropped = np.random.default_rng(0), np.arange(4) > 0
    points, start = rng.normal(size=(2, 100, 4))
    assert conditional_log_priors(comb, points, dropped, start, rng) is None


@pytest.mark.slow
@pytest.mark.parametrize("family", ["normal", "bernoulli", "categorical", "poisson"])
def test_the_baseline_s_variables_stand_for_a_marginalised_model(family):
    x, x_star, y = builder_rows("negative_binomial" if family == "poisson" else family)
    options = {} if family == "normal" else {"family": family}
    pair = (lupi.models.glm if options else lupi.models.linear)(x, x_star, y, **options)
    always, rng = fit(pair.always), np.random.default_rng(0)
    problem = build_problem(replace(pair, always=always), None)
    values = resample_run(problem.always.compiled, always.live.run, 200, rng).values
    stand_in, never = problem.deployment.baseline_draws(values), problem.never.predictor
    assert list(stand_in) == [variable.name for variable in never.compiled.variables]
    ours, theirs = (
        special.logsumexp(model.read(["logp"], draws, never.training, rng)["logp"], 0, 1 / 200)
        for model, draws in ((never, stand_in), (problem.deployment.shipped, values))
    )
    assert np.abs(ours - theirs).mean() < 0.05
