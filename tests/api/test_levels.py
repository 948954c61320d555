"""A discrete variable that cannot change unless the continuous ones change with it."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_lupi as lupi

SCALES = 2.0 ** np.arange(-3, 5)


@pytest.mark.parametrize("seed", range(4))
def test_every_level_of_a_scale_counts(seed):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 4))
    y = x @ [0.9, -0.7, 0.8, 0.6] + rng.normal(size=200)
    with pm.Model() as model:
        scale = pm.math.constant(SCALES)[pm.Categorical("level", np.full(8, 1 / 8))]
        pm.Normal("y", x @ (scale * pm.Normal("raw", shape=4)), observed=y)
    laws = (stats.multivariate_normal(cov=np.eye(200) + s**2 * x @ x.T) for s in SCALES)
    exact = special.logsumexp([law.logpdf(y) for law in laws], b=1 / 8)
    fit = lupi.evidence(model, random_seed=seed, cores=1, progressbar=False)
    assert fit.reliable
    assert fit.log_z.value == pytest.approx(exact, abs=4 * fit.log_z.mcse)
