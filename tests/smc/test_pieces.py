import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

from pymc_lupi.smc.importance import effective_size, log_sum_exp, pareto_k, resample
from pymc_lupi.smc.reference import (
    Component,
    StudentMixture,
    Warp,
    cholesky,
    fit_warp,
    geometric_mean,
)
from pymc_lupi.smc.target import Space
from pymc_lupi.smc.tempering import next_step
from tests.smc.targets import continuous_space

quick = settings(derandomize=True, max_examples=40, deadline=None, database=None)
log_weight_lists = st.lists(st.floats(-30, 30), min_size=1, max_size=40)
WARP = Warp(np.array([0]), np.array([0.5]), np.array([2.0]), np.array([0.5]), np.array([1.5]))


@quick
@given(log_weight_lists, st.integers(1, 200))
def test_systematic_resampling_is_within_one_of_each_expected_count(log_weights, count):
    chosen = resample(np.array(log_weights), count, np.random.default_rng(0))
    counts = np.bincount(chosen, minlength=len(log_weights))
    assert np.all(np.abs(counts - count * special.softmax(log_weights)) < 1 + 1e-9)


@quick
@given(log_weight_lists)
def test_log_sum_exp_matches_scipy(values):
    values = np.array([*values, -np.inf])
    assert log_sum_exp(values) == pytest.approx(special.logsumexp(values), abs=1e-12)


@pytest.mark.parametrize("scale", [10.0, 1e6, 1e14, 1e200])
def test_the_next_step_keeps_the_asked_share_at_any_scale(scale):
    log_ratio = -scale * np.random.default_rng(0).chisquare(3, 500)
    step = next_step(log_ratio, 1.0, 0.5)
    assert effective_size(step * log_ratio) == pytest.approx(250, rel=0.03)


def test_pareto_k_recovers_a_known_tail():
    weights = stats.pareto.rvs(1 / 0.8, size=200_000, random_state=0)
    assert pareto_k(np.log(weights)) == pytest.approx(0.8, abs=0.12)


def test_gradients_give_a_gaussians_covariance_from_draws_of_another_law():
    rng = np.random.default_rng(0)
    root = rng.normal(size=(6, 6))
    covariance = root @ root.T + np.eye(6)
    offsets = rng.uniform(-1, 1, (9, 6))
    estimate = geometric_mean(offsets, -offsets @ np.linalg.inv(covariance), ridge=1e-12)
    np.testing.assert_allclose(estimate, covariance, atol=1e-6)


def test_cholesky_survives_scales_that_differ_by_1e12():
    scale = np.array([1e-6, 1e6])
    covariance = np.array([[1, 0.9], [0.9, 1]]) * np.outer(scale, scale)
    factor = cholesky(covariance)
    np.testing.assert_allclose(factor @ factor.T, covariance, rtol=1e-9)


def test_a_warp_is_fitted_to_skewed_columns_only():
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.normal(size=4000), np.log(rng.gamma(0.5, size=4000))])
    warp = fit_warp(values)
    straight, _ = warp.forward(values)
    assert warp.columns.tolist() == [1]
    assert abs(stats.skew(straight[:, 1])) < 0.2 < 1.2 < abs(stats.skew(values[:, 1]))
    np.testing.assert_allclose(warp.backward(straight), values, atol=1e-10)


@pytest.fixture
def mixed_reference():
    nothing = np.empty(0, int)
    space = Space(np.array([0]), nothing, np.array([1]), np.array([2]), nothing)
    return StudentMixture(
        space,
        (
            Component(0.3, np.array([-2.0]), np.array([[0.5]]), np.array([[0.9, 0.1]]), 4.0),
            Component(0.7, np.array([0.3]), np.array([[1.2]]), np.array([[0.2, 0.8]]), 30.0, WARP),
        ),
    )


def test_the_reference_integrates_to_one_and_its_draws_follow_it(mixed_reference):
    def mass(label, upper):
        def density(x):
            return np.exp(mixed_reference.log_density(np.array([[x, label]]))[0])

        return integrate.quad(density, -np.inf, 0.5)[0] + integrate.quad(density, 0.5, upper)[0]

    assert mass(0, np.inf) + mass(1, np.inf) == pytest.approx(1, abs=1e-4)
    draws = mixed_reference.draw(200_000, np.random.default_rng(0))
    for label, upper in [(0, -1.0), (1, 0.0), (1, 3.0)]:
        share = np.mean((draws[:, 1] == label) & (draws[:, 0] < upper))
        assert share == pytest.approx(mass(label, upper), abs=0.005)


def test_the_references_gradient_matches_finite_differences():
    factor, empty = np.array([[1.0, 0], [0.6, 0.5]]), np.empty((0, 0))
    components = (
        Component(0.4, np.zeros(2), factor, empty, 5.0, WARP),
        Component(0.6, np.ones(2), 2 * factor, empty, 30.0),
    )
    reference = StudentMixture(continuous_space(2), components)
    points = 2 * np.random.default_rng(0).normal(size=(20, 2))
    differences = [
        (reference.log_density(points + step) - reference.log_density(points - step)) / 2e-6
        for step in 1e-6 * np.eye(2)
    ]
    np.testing.assert_allclose(reference.gradient(points)[1], np.transpose(differences), atol=1e-6)
