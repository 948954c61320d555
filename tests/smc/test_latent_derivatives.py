"""The latent route's short cuts give what the long way does."""

import numpy as np
import pymc as pm
import pytest
from scipy import linalg, stats

from pymc_lupi.smc.bridge import Bridge
from pymc_lupi.smc.latent.detection import structures
from pymc_lupi.smc.latent.modes import Marginal
from pymc_lupi.smc.triangular import solve_triangular
from pymc_lupi.wrapping.model.compiled import compile_model

X, NOISE = np.random.default_rng(0).normal(size=(2, 600))


def structure_of(model):
    return next(structures(Bridge(compile_model(model).target, None), np.random.default_rng(0)))


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize(
    ("stack", "sides", "size"), [((5,), (5,), 3), ((4, 1), (4, 300), 2), ((1, 3), (2, 3), 20)]
)
def test_stacked_triangular_systems_are_solved_as_scipy_solves_each(stack, sides, size, lower):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(*stack, size, size)) + 6 * np.eye(size)
    right = rng.normal(size=(*sides, size, 2))
    for each, unit in ((matrix, False), (matrix.mT, True)):
        exact = linalg.solve_triangular(each, right, lower=lower, unit_diagonal=unit)
        np.testing.assert_allclose(solve_triangular(each, right, lower=lower, unit=unit), exact)


def test_the_traced_slope_of_the_marginal_density_is_that_of_its_heights():
    group = np.arange(600) % 100
    with pm.Model() as model:
        effects = pm.Normal("raw", shape=(100, 2)) * pm.HalfNormal("scale", shape=2)
        slopes = pm.Normal("slopes", shape=3)
        score = (
            slopes[0]
            + slopes[1] * X
            + slopes[2] * NOISE
            + effects[group, 0]
            + effects[group, 1] * X
        )
        pm.Poisson("y", pm.math.exp(score), observed=np.abs(2 * NOISE).round())
    surface, point = Marginal(structure_of(model)), np.array([-0.5, -1, 0.3, 0.1, 0])
    assert surface._traced
    _, slope = surface.slope(point, np.ones(5))
    up, down = (
        surface.approximate(point + step * np.eye(5), 1e-12).log_marginal for step in (1e-3, -1e-3)
    )
    np.testing.assert_allclose(slope, (up - down) / 2e-3, atol=0.05)


def test_a_template_gives_the_marginal_density_of_a_basis_far_from_where_it_was_measured():
    basis = np.sin(np.outer(X, np.arange(1, 251)) / 4)
    with pm.Model() as model:
        decay, noise = pm.LogNormal("decay", -3), pm.LogNormal("noise")
        weights = pm.Normal("raw", shape=250) * pm.math.exp(-decay * np.arange(250))
        pm.Normal("y", basis @ weights, noise, observed=NOISE)
    structure = structure_of(model)
    assert structure.layout.probes < 20
    for decay, noise in np.array([(-4.5, -1), (-2, 0.5)]):
        scaled = basis * np.exp(-np.exp(decay) * np.arange(250))
        law = stats.multivariate_normal(cov=scaled @ scaled.T + np.exp(2 * noise) * np.eye(600))
        exact = law.logpdf(NOISE) + stats.norm.logpdf([decay + 3, noise]).sum()
        (found,) = Marginal(structure).heights(np.array([[decay, noise]]))
        assert found == pytest.approx(exact, abs=0.02)


def test_a_held_process_has_the_same_gradient_for_a_fraction_of_the_work():
    with pm.Model() as model:
        kernel = pm.gp.cov.Matern32(1, pm.LogNormal("length"))
        pm.Normal("y", pm.gp.Latent(cov_func=kernel).prior("f", X[:60, None]), observed=NOISE[:60])
    target = compile_model(model).target
    positions = np.random.default_rng(0).normal(size=(30, 61))
    positions[:, 0] = positions[:3, 0].repeat(10)
    held, whole = target.holding(np.array([0])), target.gradient(positions, 0.5)
    assert held.cost < target.cost / 10
    found = held.gradient(positions, 0.5)
    np.testing.assert_allclose(found[:2], whole[:2])
    np.testing.assert_allclose(found[2][:, 1:], whole[2][:, 1:], atol=1e-9)


def test_one_impossible_variable_leaves_the_summands_of_the_others():
    with pm.Model() as model:
        rates = pm.Gamma("rates", 0.01, 0.01, shape=3)
        pm.Poisson("y", np.tril(np.ones((3, 3))) * rates, observed=np.eye(3))
    summands = compile_model(model).target.summands(np.array([[0, 0, 0], [0, 0, 1e4]]))
    rows = summands[:, -9:].reshape(2, 3, 3)
    np.testing.assert_array_equal(rows[1, :, :2], rows[0, :, :2])
