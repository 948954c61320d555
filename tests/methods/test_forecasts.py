"""The forecasts' numerical methods, far from where the models' tests take them."""

import itertools
import tracemalloc

import numpy as np
import pytest
from scipy import special, stats

from pymc_lupi.methods.forecasts import DrawForecaster, linear
from pymc_lupi.results.table import TargetColumn
from pymc_lupi.solvers.forecasts import log_score, predict

NUMBER, COUNT = (TargetColumn("y", kind, "") for kind in ("number", "count"))


def given(x, draws):
    """The score and its variance are the two columns."""
    return x[:, :1], x[:, 1:]


@pytest.mark.parametrize("sigma", [0.01, 0.3, 2.0])
def test_a_count_s_density_is_averaged_over_its_score_even_in_the_tails(sigma):
    cases = np.array([*itertools.product([-5, 0, 3, 9], [1e-8, 0.1, 1, 4], [0, 1, 7, 300, 20_000])])
    rows = {"x": cases[:, :2], "y": cases[:, 2].astype(int)}
    found = log_score(DrawForecaster(COUNT, {"sigma": np.array([sigma])}, given), rows, 0)
    alpha, u = 1 / (sigma**2 + 1e-6), np.linspace(-60, 60, 40_001)
    for (score, variance, y), value in zip(cases, found, strict=True):
        p = special.expit(np.log(alpha) - score - variance**0.5 * u).clip(1e-300, 1 - 1e-16)
        expected = special.logsumexp(stats.nbinom.logpmf(y, alpha, p) + stats.norm.logpdf(u))
        expected += np.log(u[1] - u[0])
        assert value == pytest.approx(expected, abs=2e-3), (score, variance, y)


def test_a_count_too_large_to_simulate_is_infinite_and_spoils_no_other_row():
    forecaster = DrawForecaster(COUNT, {"sigma": np.array([0.01])}, given)
    *_, upper = predict(forecaster, {"x": np.array([[60.0, 0], [np.log(4), 0]])}, 0, interval=True)
    assert upper.tolist() == [np.inf, stats.poisson.ppf(0.975, 4)]


def test_the_interval_of_a_mixture_with_far_modes_is_its_quantiles():
    centres = np.repeat([-50.0, 0.0, 80.0], [5, 91, 4])
    draws = {"intercept": centres, "sigma": np.where(centres < 0, 0.01, 2.0)}
    forecaster = DrawForecaster(NUMBER, draws, linear)
    _, lower, upper = predict(forecaster, {"x": np.empty((1, 0))}, 0, interval=True)
    # Four standard errors of a quantile, among the 400 and the 320 outcomes of those modes.
    assert lower == pytest.approx(-50, abs=0.0025)
    assert upper == pytest.approx(stats.norm.ppf(1.5 / 4, 80, 2), abs=0.57)


def test_many_rows_take_little_memory_and_stay_in_order():
    rng = np.random.default_rng(1)
    x, weights = rng.normal(size=(10_000, 1)), rng.normal(size=(1000, 1))
    draws = {"intercept": np.zeros(1000), "weights": weights, "sigma": np.ones(1000)}
    rows = {"x": x, "y": x[:, 0]}
    tracemalloc.start()
    found = log_score(DrawForecaster(NUMBER, draws, linear), rows, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000 * 1000 * 8 / 4
    expected = stats.norm.pdf(x[::999], x[::999] @ weights.T).mean(axis=1)
    np.testing.assert_allclose(found[::999], np.log(expected))
