"""The evidence of models of the size that people fit, and the route that each takes."""

import warnings

import numpy as np
import pytest
from scipy import sparse

import pymc_lupi as lupi
from benchmarks.calibration import calibrate
from pymc_lupi.smc import evidence
from pymc_lupi.smc.bridge import Bridge
from pymc_lupi.smc.latent.conditional import Split
from pymc_lupi.smc.latent.modes import OtherModes
from tests.cases import latent_cases, wild_cases
from tests.cases.latent_cases import LATENT
from tests.cases.trap_cases import TRAPS, tied_groups, wide_lasso, wide_regression
from tests.cases.wild_cases import OPTIONS, WILD
from tests.marks import mostly_slow
from tests.smc.targets import GaussianTarget

MODELS = WILD | LATENT | TRAPS
SMALL = {
    "groups": (lambda: wild_cases.many_groups(200), "latent"),
    "counts": (lambda: latent_cases.sparse_counts(200), "latent"),
    "summed_walk": (lambda: latent_cases.summed_walk(120), "latent"),
    "two_signs": (latent_cases.signed_loading, "latent"),
    "two_classes": (TRAPS["two_classes"], "latent"),
    "spike_and_slab": (latent_cases.spike_and_slab, "latent"),
    "float32": (TRAPS["single_precision_groups"], "latent"),
    "wide": (TRAPS["wide_regression"], "latent"),
    "small_and_wide": (TRAPS["small_wide_regression"], "latent"),
    "very_wide": (lambda: wide_regression(20, 70), "latent"),
    "separated": (TRAPS["separated_levels"], "subsample"),
    "rows": (lambda: wild_cases.many_rows(10_000), "subsample"),
    "rare_level": (TRAPS["rare_level"], "subsample"),
    "two_modes": (TRAPS["mixture_of_many_rows"], "subsample"),
    "ordered": (TRAPS["ordered_means"], "general"),
}


def checked(case, seed, **options):
    with warnings.catch_warnings(action="ignore"):  # PyMC announces that it imputes.
        model, exact = case()
    fit = lupi.evidence(model, random_seed=seed, cores=1, **{"prior_potentials": []} | options)
    assert fit.reliable, fit.warnings
    assert fit.log_z.mcse <= 0.06
    assert fit.log_z.value == pytest.approx(exact, abs=max(0.04, 3 * fit.log_z.mcse))
    return fit


@pytest.mark.parametrize(
    "name", mostly_slow(SMALL, SMALL.keys() - {"groups", "two_modes", "float32", "small_and_wide"})
)
def test_each_route_is_right_and_is_named(name):
    case, route = SMALL[name]
    fit = checked(case, seed=0, draws=200)
    assert fit.to_dict()["sampler"]["route"] == route
    assert (route in str(fit)) == (route != "general")


@pytest.mark.slow
def test_the_latent_route_draws_from_the_posterior(tmp_path):
    model, _ = latent_cases.beta_rates(66)
    fit = lupi.evidence(model, random_seed=0, cores=1)
    assert fit.record.health.latent == 66
    draws, (trials,) = fit.trace["posterior"], model["y"].owner.inputs[2:3]
    a, b = (draws[name].values.reshape(-1, 1) for name in "ab")
    conditional = (a + fit.trace["observed_data/y"].values) / (a + b + trials.eval())
    error = draws["rate"].mean(["chain", "draw"]) - conditional.mean(axis=0)
    assert np.abs(error / draws["rate"].std(["chain", "draw"])).max() < 0.12
    assert len(lupi.plots.plot_sampler(fit, backend="none").viz["plot"].values.ravel()) == 1
    fit.save(tmp_path / "fit.nc")
    assert lupi.load(tmp_path / "fit.nc").record.health == fit.record.health
    assert lupi.evidence(model, random_seed=0, cores=1).log_z == fit.log_z


def test_a_rival_mode_counts_as_missed_unless_the_draws_visit_it():
    main, other = np.zeros(3), np.array([0.0, 8.0, 0.0])
    split = Split(Bridge(GaussianTarget(main, 1 + main), None), np.arange(3))
    rivals = OtherModes(split, main, other, np.array([0, 0.2, 0]), None, sparse.eye_array(3))
    draws = np.zeros((100, 3))
    assert rivals.missed_by(draws) == pytest.approx(0.2, abs=0.02)
    draws[:20] = other
    assert rivals.missed_by(draws) == 0
    draws[:] = other
    assert rivals.missed_by(draws) > 0.5


@pytest.mark.slow
def test_an_infinite_evidence_with_many_latent_variables_is_unreliable():
    assert not lupi.evidence(tied_groups()[0], random_seed=0, cores=1, budget=200_000).reliable


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("name", MODELS)
def test_the_evidence_is_right_at_default_settings(name, seed, monkeypatch):
    monkeypatch.delenv("PYMC_LUPI_BACKEND")
    checked(MODELS[name], seed, **OPTIONS.get(name, {}))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["horseshoe", "sleepstudy_lkj", "nile_local_level"])
def test_the_errors_are_centred_and_honest(name):
    found = calibrate(name, runs=20)
    assert abs(found.mean) <= 0.02
    assert 0.5 <= found.ratio <= 1.3
    assert found.reliable == 20


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4, 16))
def test_a_narrow_peak_among_thousands_is_always_found(seed):
    checked(wild_cases.blind_sinusoid_decade, seed)


@pytest.mark.slow
def test_the_general_route_owns_up_to_a_funnel_that_it_misses(monkeypatch):
    monkeypatch.setattr(evidence, "ROUTES", [evidence.general_route])
    model, exact = latent_cases.latent_predictors()
    fit = lupi.evidence(model, random_seed=1, cores=1)
    assert not fit.reliable or fit.log_z.value == pytest.approx(exact, abs=3 * fit.log_z.mcse)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_lasso_with_more_coefficients_than_rows_owns_up_to_its_funnel(seed):
    model, exact = wide_lasso()
    fit = lupi.evidence(model, random_seed=seed, cores=1)
    assert fit.log_z.value == pytest.approx(exact, abs=3 * fit.log_z.mcse)
