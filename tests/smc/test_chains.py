"""A refit that draws by Markov chains, against posteriors that are known."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import signal, special, stats

from pymc_lupi.smc.bridge import Bridge
from pymc_lupi.smc.chains import are_drifting, draw_by_chains, effective_draws
from pymc_lupi.smc.evidence import estimate_evidence
from pymc_lupi.smc.job import Effort, Host, Job
from pymc_lupi.smc.planning import run_pilot
from pymc_lupi.smc.reference import Component, StudentMixture
from tests.smc.targets import GaussianTarget

DIM = 120
TURN = stats.ortho_group.rvs(DIM, random_state=0)


@dataclass
class Logistics(GaussianTarget):
    """Independent logistic laws, turned so that no straightening of columns fits them."""

    def log_density(self, x):
        return np.zeros(len(x)), stats.logistic.logpdf(x @ TURN).sum(axis=1)

    def gradient(self, x, beta):
        return *self.log_density(x), beta * (1 - 2 * special.expit(x @ TURN)) @ TURN.T


@dataclass
class TwoModes(GaussianTarget):
    """Unit Gaussians, whose first column is at 8 or at −8."""

    def offsets(self, x):
        return x - 8 * np.sign(x) * (np.arange(x.shape[1]) == 0)

    def log_density(self, x):
        return np.zeros(len(x)), stats.norm.logpdf(self.offsets(x)).sum(axis=1)

    def gradient(self, x, beta):
        return *self.log_density(x), -beta * self.offsets(x)


def test_a_refit_has_the_moments_that_its_effective_size_promises():
    target, rng = Logistics(np.zeros(DIM), np.ones(DIM)), np.random.default_rng(0)
    nearby = 0.1 + rng.logistic(size=(1024, DIM)) @ TURN.T
    run = estimate_evidence(target, Effort(0.05, draws_only=True), 1, start=nearby)
    assert np.isnan(run.log_z.value)
    assert run.health.ess >= 2000
    variance = np.pi**2 / 3
    errors = run.positions.mean(axis=0) * np.sqrt(run.health.ess / variance)
    assert 0.3 < np.sqrt(np.mean(errors**2)) < 1.2
    assert run.positions.var() == pytest.approx(variance, rel=0.02)
    np.testing.assert_allclose(run.log_likelihood, target.log_density(run.positions)[1])


def test_a_refit_keeps_a_mode_that_few_of_its_starting_draws_are_in():
    dim, rng = 30, np.random.default_rng(0)
    nearby = rng.standard_normal((1024, dim))
    nearby[:, 0] += np.where(np.arange(1024) % 200 == 50, -8, 8)
    target = TwoModes(np.zeros(dim), np.ones(dim))
    run = estimate_evidence(target, Effort(0.05, draws_only=True), 1, start=nearby)
    assert np.exp(run.log_weights) @ (run.positions[:, 0] < 0) == pytest.approx(0.5, abs=0.05)


def test_chains_that_stay_in_their_modes_are_given_up():
    target = TwoModes(np.zeros(1), np.ones(1))
    job = Job(target, Effort(draws_only=True), 0, Host())
    broad = Component(1.0, np.zeros(1), np.full((1, 1), 8.0), np.empty((0, 0)))
    bridge = Bridge(target, StudentMixture(target.space, (broad,)))
    assert draw_by_chains(job, run_pilot(bridge, np.empty((0, 1)), job.rng)) is None


@pytest.mark.parametrize("rho", [0.0, 0.5, 0.8])
def test_the_effective_size_is_that_of_an_autoregression(rho):
    noise = np.random.default_rng(0).standard_normal((300, 2000, 1))
    series = signal.lfilter([1], [1, -rho], noise, axis=0)[100:]
    assert effective_draws(series) == pytest.approx(series.size * (1 - rho) / (1 + rho), rel=0.1)
    assert not are_drifting(series)
    assert are_drifting(series + np.linspace(0, 0.3, len(series))[:, None, None])
