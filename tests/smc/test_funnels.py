"""The mass in a likelihood's funnel, from exact draws that have been cut off from a known part."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from pymc_lupi.smc.bridge import Bridge
from pymc_lupi.smc.missed_mass import missed_in_funnels
from pymc_lupi.wrapping.model.compiled import compile_model

Y = np.random.default_rng(0).normal(size=6)
LOG_SIGMA = np.linspace(-12, 2, 4000)


@pytest.fixture(scope="module")
def bridge():
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma")
        pm.Normal("y", pm.Normal("level", shape=Y.size), sigma, observed=Y)
    return Bridge(compile_model(model).target, None)


@pytest.mark.parametrize("cut", [0.0, 0.05, 0.2])
def test_the_missed_share_is_the_part_that_was_cut_off(bridge, cut):
    rng, sigma = np.random.default_rng(1), np.exp(LOG_SIGMA)
    fits = stats.norm.logpdf(Y[:, None], 0, np.hypot(1, sigma)).sum(axis=0)
    log_marginal = fits + stats.halfnorm.logpdf(sigma) + LOG_SIGMA
    log_z = np.log((1 - cut) * np.trapezoid(np.exp(log_marginal), LOG_SIGMA))
    below = special.softmax(log_marginal).cumsum()
    log_sigma = np.interp(rng.uniform(cut, 1, (4096, 1)), below, LOG_SIGMA)
    shrinkage = special.expit(2 * log_sigma)
    draws = np.hstack([log_sigma, rng.normal((1 - shrinkage) * Y, np.sqrt(shrinkage))])
    assert missed_in_funnels(bridge, draws, log_z, rng) == pytest.approx(cut, abs=0.01 + 0.15 * cut)
