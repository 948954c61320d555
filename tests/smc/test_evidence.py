from dataclasses import replace

import numpy as np
import pytest

from pymc_lupi.results.record import Estimate
from pymc_lupi.smc import evidence
from pymc_lupi.smc.bridge import Bridge
from pymc_lupi.smc.evidence import estimate_evidence
from pymc_lupi.smc.job import Effort
from pymc_lupi.smc.measuring import Pool, measure
from pymc_lupi.smc.planning import FrozenSampler, freeze, run_pilot
from pymc_lupi.smc.reference import Component, StudentMixture
from tests.smc.targets import GaussianTarget


def target_of(dim, **options):
    return GaussianTarget(np.linspace(-4, 4, dim), np.geomspace(0.01, 2, dim), **options)


def offset_reference(target, shift, width):
    mean, sd = target.posterior
    component = Component(1.0, mean + shift * sd, np.diag(width * sd), np.empty((0, 0)), 300.0)
    return StudentMixture(target.space, (component,))


def pool_of(plan, blocks):
    return Pool(plan, [measure(plan, s) for s in np.random.SeedSequence(1).spawn(blocks)])


@pytest.mark.parametrize("differentiable", [True, False])
def test_evidence_and_posterior_match_the_closed_form(differentiable):
    target = target_of(5, differentiable=differentiable)
    run = estimate_evidence(target, Effort(), seed=0)
    assert not run.doubts
    assert run.log_z.value == pytest.approx(target.log_z, abs=4 * run.log_z.mcse)
    for column, exact in enumerate(target.posterior[0]):
        mean = run.mean(run.positions[:, column])
        assert mean.value == pytest.approx(exact, abs=4 * mean.mcse)


@pytest.mark.parametrize("differentiable", [True, False])
def test_a_poor_reference_gets_a_bridge_whose_evidence_is_unbiased(differentiable):
    target, rng = target_of(8, differentiable=differentiable), np.random.default_rng(0)
    reference = offset_reference(target, shift=1.5, width=1.5)
    pilot = run_pilot(Bridge(target, reference), reference.draw(8, rng), rng)
    pool = pool_of(freeze(pilot, np.inf, rng, careful=False), blocks=6)
    assert pool.tempered
    assert not pool.doubts()
    assert pool.log_z.value == pytest.approx(target.log_z, abs=4 * pool.log_z.mcse)
    assert pool.log_z.mcse < 0.06


def test_weights_with_a_heavy_tail_are_doubted():
    target = target_of(30)
    pool = pool_of(
        FrozenSampler(Bridge(target, offset_reference(target, shift=1.0, width=0.6))), blocks=4
    )
    assert "A few particles hold much of the weight" in pool.doubts()[0]


@pytest.mark.parametrize("found_by", ["drift", "unreached"])
@pytest.mark.parametrize(
    ("mcse", "missed", "doubted"),
    [(0.02, 0.06, False), (0.09, 0.02, False), (0.09, 0.06, True), (0.02, 0.08, True)],
)
def test_a_missed_region_is_doubted_if_large_or_if_the_run_is_imprecise_too(
    mcse, missed, doubted, found_by, monkeypatch
):
    target = target_of(2)
    pool = pool_of(FrozenSampler(Bridge(target, offset_reference(target, 0.0, 1.0))), blocks=2)
    monkeypatch.setattr(Pool, "log_z", Estimate(target.log_z, mcse))
    doubts = replace(pool, **{found_by: missed}).doubts()
    assert ["did not reach" in each for each in doubts] == [True] * doubted


def test_a_tighter_tolerance_is_met():
    run = estimate_evidence(target_of(5), Effort(tolerance=0.001), seed=0)
    assert run.log_z.mcse <= 0.001
    assert not run.warnings


def test_a_missed_tolerance_warns_and_the_budget_holds():
    run = estimate_evidence(target_of(5), Effort(tolerance=1e-5, budget=100_000), seed=0)
    assert not run.doubts
    assert "above the tolerance" in run.warnings[0]
    assert run.health.evaluations < 105_000


def test_a_budget_too_small_to_explore_is_doubted():
    run = estimate_evidence(target_of(60, differentiable=False), Effort(budget=10_000), seed=0)
    assert "The budget ran out" in run.doubts[0]


def test_nearby_draws_replace_the_exploration():
    target = target_of(5)
    start = offset_reference(target, 0.5, 1.2).draw(500, np.random.default_rng(0))
    run = estimate_evidence(target, Effort(), seed=0, start=start)
    assert run.health.explorations == ()
    assert run.log_z.value == pytest.approx(target.log_z, abs=4 * run.log_z.mcse)


def test_the_first_route_that_gives_a_run_decides(monkeypatch):
    target, tried = target_of(2), []
    routes = [tried.append, evidence.general_route, tried.append]
    monkeypatch.setattr(evidence, "ROUTES", routes)
    assert estimate_evidence(target, Effort(), seed=0).health.route == "general"
    assert [job.target for job in tried] == [target]
