"""The evidence of models whose answer is known without PyMC."""

import warnings

import pytest

import pymc_lupi as lupi
from benchmarks.calibration import calibrate
from tests.cases.evidence_cases import CASES, REFUSALS
from tests.cases.gallery_cases import GALLERY
from tests.cases.hard_cases import HARD
from tests.cases.speed_cases import BENCHMARKS
from tests.marks import mostly_slow

MODELS = CASES | HARD | GALLERY
ON_NUMPY = [
    *(name for name in CASES if name not in ("lkj_covariance", "gp_latent")),
    *("skewed_rates", "deep_funnel", "sixty_labels", "modes_24", "named_dims"),
    *("idle_lkj_covariance", "idle_car", "change_point"),
]
QUICK = {
    *("normal_mean", "no_free_variables", "missing_values", "bambi_regression", "ordered_iid"),
    *("potential_constraint", "dirichlet", "bernoulli_latent", "unequal_modes", "eight_schools"),
    *("vague_gamma", "mostly_impossible", "censored", "black_box", "scan_recursion"),
}


def check(name, seed, backend):
    with warnings.catch_warnings(action="ignore"):  # PyMC announces that it imputes.
        model, exact = MODELS[name]()
    fit = lupi.evidence(model, random_seed=seed, backend=backend, cores=1, prior_potentials=[])
    assert fit.reliable, fit.warnings
    assert fit.log_z.mcse <= 0.1
    # The manual publishes 0.1 nats for all but the hard models.
    allowed = max(0.1, 3 * fit.log_z.mcse) if name in HARD else 0.1
    assert fit.log_z.value == pytest.approx(exact, abs=allowed)


@pytest.mark.parametrize("name", mostly_slow(ON_NUMPY, QUICK))
def test_the_evidence_is_right(name):
    check(name, seed=0, backend="numpy")


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("name", MODELS)
def test_the_evidence_is_right_at_default_settings(name, seed, monkeypatch):
    monkeypatch.delenv("PYMC_LUPI_BACKEND")
    check(name, seed, backend=None)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 7))
def test_a_mode_that_the_reference_lacks_is_added_without_starting_again(seed, monkeypatch):
    monkeypatch.delenv("PYMC_LUPI_BACKEND")
    model, exact = MODELS["modes_120"]()
    fit = lupi.evidence(model, random_seed=seed, cores=1)
    assert fit.log_z.value == pytest.approx(exact, abs=0.05)
    # Tempering from the prior would take eight million.
    assert fit.record.health.evaluations < 500_000


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_evidence_is_right_on_jax(name):
    pytest.importorskip("jax")
    check(name, seed=0, backend="jax")


@pytest.mark.slow
@pytest.mark.parametrize("name", BENCHMARKS)
def test_the_error_bars_are_honest(name, monkeypatch):
    monkeypatch.delenv("PYMC_LUPI_BACKEND")
    _, rmse, ratio, reliable = calibrate(name)
    assert rmse <= 0.02
    assert 0.5 <= ratio <= 1.3
    assert reliable == 100


CAUSES = {
    "flat_prior": "'mu' has an improper prior",
    "flat_prior_with_initval": "'mu' has an improper prior",
    "half_flat_prior": "'sigma' has an improper prior",
    "minibatch": "'y' uses a pm.Minibatch",
    "total_size": "'y' sets total_size",
    "nan_predictor": r"'y' reads holds NaN .* index \[4\]",
    "no_observed_data": "no variable is observed",
    "impossible_data": r"'counts' at index \[2\] are impossible",
}


@pytest.mark.parametrize("name", REFUSALS)
def test_a_model_without_an_evidence_is_refused_by_name(name):
    with pytest.raises(lupi.LupiError, match=CAUSES[name]):
        lupi.evidence(REFUSALS[name]())
