import warnings

import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key
from scipy import special, stats

from pymc_lupi import LupiError
from pymc_lupi.wrapping.graphs import logistic
from pymc_lupi.wrapping.model.compiled import compile_model
from tests.cases.evidence_cases import CASES
from tests.marks import mostly_slow

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(20, 2)), RNG.normal(size=20)


def regression(x=X, y=Y):
    with pm.Model() as model:
        mu = pm.Data("x", x) @ pm.Normal("beta", shape=2)
        pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=y)
    return model


def by_scipy(positions, x=X, y=Y):
    return stats.norm.logpdf(y, positions[:, :2] @ x.T, np.exp(positions[:, 2:]))


@pytest.mark.parametrize(
    "name",
    mostly_slow(
        ["dirichlet", "scan_recursion", "gp_marginal", "eight_schools"],
        quick={"scan_recursion", "eight_schools"},
    ),
)
def test_densities_and_gradients_match_pymc_one_point_at_a_time(name):
    model, _ = CASES[name]()
    compiled = compile_model(model)
    positions = 0.5 * RNG.normal(size=(3, compiled.dim))
    prior, likelihood, gradient = compiled.target.gradient(positions, 1.0)
    with warnings.catch_warnings(action="ignore"):
        reference = model.compile_fn([model.logp(), model.dlogp()], mode="FAST_COMPILE")
    for at, position in enumerate(positions):
        pairs = zip(model.value_vars, compiled.variables, strict=True)
        density, slope = reference(
            {value.name: position[v.columns].reshape(v.position_shape) for value, v in pairs}
        )
        assert prior[at] + likelihood[at] == pytest.approx(density)
        np.testing.assert_allclose(gradient[at], slope, rtol=1e-6, atol=1e-8)


def test_prior_draws_ignore_initval():
    compiled = compile_model(CASES["initval"]()[0])
    draws = compiled.draw_prior(4000, np.random.default_rng(0))[:, 0]
    assert stats.kstest(draws, stats.norm(0, 10).cdf).pvalue > 0.001


def test_ordered_prior_draws_follow_the_restricted_density():
    compiled = compile_model(CASES["ordered_unequal"]()[0])
    ours = compiled.to_values(compiled.draw_prior(2000, np.random.default_rng(0)))["mu"]
    free = np.random.default_rng(1).normal([1, 0, -1], [1, 3, 2], (400_000, 3))
    exact = free[(np.diff(free) > 0).all(axis=1)]
    np.testing.assert_allclose(ours.mean(axis=0), exact.mean(axis=0), atol=0.12)


def test_one_invalid_particle_leaves_the_others_alone():
    with pm.Model() as model:
        pm.Normal("y", 0, pm.Normal("sigma", 1), observed=Y)
    _, likelihood = compile_model(model).log_density(np.array([[1.0], [-1.0], [2.0]]))
    assert likelihood[1] == -np.inf
    np.testing.assert_allclose(likelihood[::2], stats.norm.logpdf(Y, 0, [[1], [2]]).sum(axis=1))


def test_row_weights_leave_rows_out():
    positions, weights = RNG.normal(size=(5, 3)), np.arange(20) % 2
    _, likelihood = compile_model(regression()).with_weights({"y": weights}).log_density(positions)
    np.testing.assert_allclose(likelihood, by_scipy(positions) @ weights)


def test_other_data_are_scored_without_touching_the_model():
    model, positions = regression(), RNG.normal(size=(5, 3))
    compiled = compile_model(model)
    terms = compiled.pointwise(compiled.to_values(positions), {"x": -X, "y": Y + 1})
    np.testing.assert_allclose(terms["y"], by_scipy(positions, -X, Y + 1))
    np.testing.assert_array_equal(model["x"].get_value(), X)
    with pytest.raises(LupiError, match="no data called 'z'"):
        compiled.with_data({"z": X})


def test_models_of_one_structure_share_their_code_but_not_their_data():
    first, second = compile_model(regression()), compile_model(regression(2 * X, Y + 1))
    positions = RNG.normal(size=(5, 3))
    programs = [each.target.programs.gradient("numpy") for each in (first, second)]
    assert programs[0].compiled is programs[1].compiled
    assert first.digest != second.digest
    assert first.digest == compile_model(regression()).digest
    expected = by_scipy(positions, 2 * X, Y + 1).sum(axis=1)
    np.testing.assert_allclose(second.log_density(positions)[1], expected)


def test_a_change_to_the_model_is_seen():
    model, positions = regression(), RNG.normal(size=(5, 3))
    before = compile_model(model)
    model.set_data("x", 3 * X)
    with model:
        pm.Potential("bonus", pt.constant(1.0))
    expected = by_scipy(positions, 3 * X).sum(axis=1) + 1
    np.testing.assert_allclose(compile_model(model).log_density(positions)[1], expected)
    np.testing.assert_allclose(before.log_density(positions)[1], by_scipy(positions).sum(axis=1))


def test_a_compiled_model_survives_a_pickle():
    positions = RNG.normal(size=(5, 3))
    copy = cloudpickle.loads(cloudpickle.dumps(compile_model(regression())))
    np.testing.assert_allclose(copy.log_density(positions)[1], by_scipy(positions).sum(axis=1))


def test_recentring_changes_the_coordinates_and_not_the_density():
    natural = compile_model(CASES["eight_schools"]()[0]).target
    recentred = natural.recentred((RNG.uniform(0, 2, 8), RNG.normal(size=8)))
    positions = RNG.normal(size=(5, 10))
    moved, log_jacobian = recentred.to_natural(positions)
    np.testing.assert_allclose(recentred.from_natural(moved), positions)
    steps = (recentred.to_natural(positions[:1] + 1e-7 * np.eye(10))[0] - moved[0]) / 1e-7
    assert log_jacobian[0] == pytest.approx(np.linalg.slogdet(steps)[1], abs=1e-4)
    total = sum(natural.log_density(moved)) + log_jacobian
    np.testing.assert_allclose(sum(recentred.log_density(positions)), total)


def test_the_density_is_still_exact_deep_in_a_funnel():
    target = compile_model(CASES["eight_schools"]()[0]).target.recentred((np.ones(8), np.ones(8)))
    positions = np.array([[3.0, -100.0, *[0.0] * 8], [3.0, -100.0, *[2.0] * 8]])
    prior, _ = target.log_density(positions)
    assert prior[0] - prior[1] == pytest.approx(8 * 2.0**2 / 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "declare",
    [
        lambda mu, scale: pm.StudentT("x", 4, mu=mu, sigma=scale, shape=2),
        lambda mu, scale: pm.LogNormal("x", mu, scale, shape=2),
        lambda mu, scale: pm.Cauchy("x", mu, scale, shape=2),
        lambda mu, scale: pm.Laplace("x", mu, scale, shape=2),
        lambda mu, scale: pm.Logistic("x", mu, scale, shape=2),
        lambda mu, scale: pm.ZeroSumNormal("x", scale, shape=3),
    ],
)
def test_each_hierarchical_family_keeps_pymcs_density(declare):
    with pm.Model() as model:
        pm.Normal("y", declare(pm.Normal("mu"), pm.HalfNormal("scale")).sum(), observed=Y)
    compiled, positions = compile_model(model), RNG.normal(size=(5, 4))
    assert compiled.target.space.hierarchical.tolist() == [2, 3]
    as_written = sum(compiled.log_prior_terms(positions).values())
    np.testing.assert_allclose(compiled.log_density(positions)[0], as_written)


@pytest.mark.parametrize("backend", ["numba", "jax"])
def test_each_back_end_really_runs_and_agrees_with_scipy(backend):
    labels, positions = (Y > 0).astype(int), 20 * RNG.normal(size=(70, 2))
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=X @ pm.Normal("beta", shape=2), observed=labels)
    target = compile_model(model, backend=backend).target
    _, likelihood, gradient = target.gradient(positions, 0.5)
    scores = positions @ X.T
    assert target.backend == backend
    np.testing.assert_allclose(likelihood, special.log_expit(scores * (2 * labels - 1)).sum(axis=1))
    np.testing.assert_allclose(gradient, 0.5 * (labels - special.expit(scores)) @ X - positions)


def test_the_series_for_softplus_and_sigmoid_are_exact_to_rounding():
    x = pt.matrix()
    function = pm.compile([x], logistic.with_series([pt.softplus(x), pt.sigmoid(x)]), mode="NUMBA")
    points = np.r_[np.linspace(-700, 700, 2001), np.linspace(-2, 2, 999), np.inf, -np.inf, np.nan]
    softplus, sigmoid = function(points[None])
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(softplus[0], np.logaddexp(0, points), rtol=2e-15)
    np.testing.assert_allclose(sigmoid[0], special.expit(points), rtol=2e-15)


def test_compiled_series_on_disk_are_not_shared_with_a_module_of_another_name():
    assert logistic.__name__ in numba_funcify_and_cache_key(logistic.Logistic())[1]
