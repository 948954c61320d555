from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from pymc_lupi.results.power import Power
from pymc_lupi.solvers.amounts import Amounts
from pymc_lupi.solvers.forecasts import Mixture, averaged, quantiles, window_crps

LAWS = {
    "normal": (Mixture.even(np.array([[1.0]]), 2.0, np.inf, counted=False), stats.norm(1, 2)),
    "student": (Mixture.even(np.array([[6.0]]), 0.5, 4.0, counted=False), stats.t(4, 6, 0.5)),
    "few": (Mixture.even(np.array([[0.4]]), 2.0, 0.0, counted=True), stats.nbinom(0.5, 1 / 1.8)),
    "many": (Mixture.even(np.array([[30.0]]), 0.1, 0.0, counted=True), stats.nbinom(10, 0.25)),
}


@pytest.mark.parametrize("names", [("normal", "student"), ("few", "many")])
def test_a_mixture_is_the_weighted_sum_of_its_laws(names):
    (first, one), (second, other) = (LAWS[name] for name in names)
    mixed = averaged([first, second], [0.7, 0.3])

    def cdf(at):
        return 0.7 * one.cdf(at) + 0.3 * other.cdf(at)

    density = sum(
        weight * (law.pmf(3) if mixed.counted else law.pdf(3))
        for weight, law in ((0.7, one), (0.3, other))
    )
    assert np.exp(mixed.log_density(np.array([3]))) == pytest.approx(density)
    assert mixed.mean == pytest.approx(0.7 * one.mean() + 0.3 * other.mean())
    for share in (0.025, 0.6, 0.975):
        [[at]] = mixed.quantile([share])
        assert cdf(at - (1 if mixed.counted else 1e-6)) < share <= cdf(at) + 1e-8
    drawn = mixed.draw(40_000, np.random.default_rng(0))
    for at in (0, 2, 6, 30):
        assert np.mean(drawn <= at) == pytest.approx(cdf(at), abs=0.01)
    assert drawn.std() == pytest.approx(mixed.sd[0], rel=0.03)


@pytest.mark.parametrize("name", LAWS)
def test_a_single_law_has_its_own_quantiles(name):
    forecast, law = LAWS[name]
    np.testing.assert_allclose(forecast.quantile([0.025, 0.6])[:, 0], law.ppf([0.025, 0.6]))


@pytest.mark.parametrize("draws", [2, 7])
@pytest.mark.parametrize("y", [-9.0, 0.5, 2.9, np.inf])
def test_the_crps_of_a_few_draws_is_bounded_and_unbiased(draws, y):
    law, rng = stats.norm(1, 2), np.random.default_rng(0)
    exact = integrate.quad(lambda t: (law.cdf(t) - (y <= t)) ** 2, -2, 3, points=[0.5, 2.9])[0] / 5
    found = window_crps(law.rvs((draws, 100_000), rng), np.array(y), (-2, 3), independent=True)
    assert ((found >= 0) & (found <= 1)).all()
    assert found.mean() == pytest.approx(exact, abs=4 * found.std() / len(found) ** 0.5)


def test_the_crps_of_the_draws_own_distribution():
    # F is 0, then 1/2 from 1 to 3, and then 1.
    found = window_crps(np.array([[3.0], [1.0]]), np.array([2.0]), (0, 4), independent=False)
    assert found == pytest.approx(2 * 0.25 / 4)


@pytest.mark.parametrize("shape", [(8000, 50), (41, 3, 2), (1, 2)])
def test_the_central_interval_is_numpys(shape):
    outcomes = np.random.default_rng(0).poisson(300, shape)
    expected = np.quantile(outcomes, [0.025, 0.975], axis=0, method="inverted_cdf")
    np.testing.assert_array_equal(quantiles(outcomes, [0.025, 0.975]), expected, strict=True)


def one(mean, scale, degrees, skew):
    return Mixture.even(np.array([[mean]]), scale, degrees, skew, counted=False)


LOG, ROOT = Power(0.0, 0.01, 4096.0, 6.0, 1.5), Power(0.5, 1.0, 64.0, 4.0, 3.0)
SHAPED = {
    "right": one(1.0, 2.0, 5.0, 0.6),
    "left": one(1.0, 2.0, np.inf, -0.4),
    "both": averaged([one(1.0, 2.0, 5.0, 0.6), one(-2.0, 1.0, 9.0, -0.3)], [0.3, 0.7]),
    "amount": Amounts.of(one(0.2, 0.5, 30.0, 0.2), LOG),
    "zeros": Amounts.of(one(0.0, 1.0, 10.0, 0.3), ROOT, 0.4),
    "amounts": averaged(
        [
            Amounts.of(one(0.2, 0.5, 30.0, 0.0), LOG),
            Amounts.of(one(0.0, 1.0, 10.0, 0.3), ROOT, 0.4),
        ],
        [0.5, 0.5],
    ),
}


@pytest.mark.parametrize("law", SHAPED.values(), ids=SHAPED)
def test_a_skewed_law_s_moments_quantiles_and_draws_are_those_of_its_density(law):
    amount = isinstance(law, Amounts)
    y = np.sinh(np.linspace(1e-9 if amount else -9, 9, 100_001))
    names = ("means", "scales", "zeros")[: 2 + amount]
    many = replace(law, **{name: getattr(law, name).repeat(len(y), axis=0) for name in names})
    density = np.exp(many.log_density(y))
    none = np.exp(law.log_density(np.zeros(1))).item() if amount else 0.0
    below = none + integrate.cumulative_trapezoid(density, y, initial=0)
    assert below[-1] == pytest.approx(1, abs=1e-4)
    np.testing.assert_allclose(many.cdf(y), below, atol=1e-4)
    mean = np.trapezoid(density * y, y)
    assert law.mean.item() == pytest.approx(mean, rel=0.005)
    assert law.sd.item() ** 2 == pytest.approx(np.trapezoid(density * y**2, y) - mean**2, rel=0.02)
    shares = [0.025, 0.5, 0.975]
    ends = law.quantile(shares)[:, 0]
    np.testing.assert_allclose(ends, np.interp(shares, below, y), rtol=1e-3, atol=1e-3)
    draws = law.draw(40_000, np.random.default_rng(0))
    np.testing.assert_allclose((draws <= ends).mean(axis=0), np.maximum(shares, none), atol=0.01)


def test_an_amount_under_a_logarithm_is_log_normal():
    law, exact = (
        Amounts.of(one(0.5, 1.2, np.inf, 0.0), Power(0.0, 1e-9, 1e12, -np.log(1e-9))),
        stats.lognorm(1.2, scale=np.exp(0.5)),
    )
    assert law.mean.item() == pytest.approx(exact.mean(), rel=1e-4)
    assert law.log_density(np.array([3.0])).item() == pytest.approx(exact.logpdf(3.0))
    np.testing.assert_allclose(law.quantile([0.1, 0.9])[:, 0], exact.ppf([0.1, 0.9]))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.floats(1e-3, 1e7), st.floats(1e-4, 20), st.sampled_from([0.025, 0.5, 0.975]))
def test_a_count_s_quantile_is_scipy_s(mean, dispersion, share):
    law = Mixture.even(np.array([[mean]]), dispersion, 0.0, counted=True)
    exact = stats.nbinom(1 / dispersion, 1 / (1 + dispersion * mean))
    found = law.quantile([share]).item()
    assert exact.cdf(found - 1) - 1e-9 < share <= exact.cdf(found) + 1e-9
