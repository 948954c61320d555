import numpy as np
import pytest
from scipy import stats

from pymc_lupi.smc.bridge import Bridge
from pymc_lupi.smc.importance import _psis, pareto_k
from pymc_lupi.smc.job import Effort, Host, Job
from pymc_lupi.smc.measuring import Pool, measure
from pymc_lupi.smc.missed_mass import measure_drift
from pymc_lupi.smc.planning import FrozenSampler, freeze_from_prior
from pymc_lupi.smc.reference import Component, StudentMixture
from tests.smc.targets import GaussianTarget

TARGET = GaussianTarget(np.zeros(1), np.ones(1))


def pool_of(plan):
    return Pool(plan, [measure(plan, seed) for seed in np.random.SeedSequence(1).spawn(2)])


@pytest.mark.parametrize("reach", [1.0, 1.5, np.inf])
def test_the_drift_is_the_share_that_the_particles_lack(reach):
    mean, sd = TARGET.posterior
    component = Component(1.0, mean - sd / 2, np.diag(sd), np.empty((0, 0)), 300.0)
    pool = pool_of(FrozenSampler(Bridge(TARGET, StudentMixture(TARGET.space, (component,)))))
    for block in pool.blocks:
        block.log_weights[block.positions[:, 0] > mean + reach * sd] = -np.inf
    job = Job(TARGET, Effort(), 0, Host())
    found = measure_drift(job, pool, np.zeros((256, 1)) + job.rng.normal(size=(256, 1)))
    assert found.share == pytest.approx(stats.norm.sf(reach), abs=0.02)


def test_a_frozen_run_from_the_prior_is_unbiased():
    target = GaussianTarget(np.linspace(-4, 4, 4), np.full(4, 0.5))
    plan = freeze_from_prior(Bridge(target, None), np.inf, np.random.default_rng(0))
    pool = pool_of(plan)
    assert pool.tempered
    assert pool.log_z.mcse < 0.06
    assert pool.log_z.value == pytest.approx(target.log_z, abs=4 * pool.log_z.mcse)


@pytest.mark.parametrize(("count", "spread"), [(100, 0.2), (512, 2.0), (8192, 1.0)])
def test_the_tail_shape_is_that_of_arviz(count, spread):
    log_weights = np.random.default_rng(0).normal(0, spread, count)
    assert pareto_k(log_weights) == pytest.approx(_psis(-log_weights)[1])
