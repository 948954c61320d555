import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import special, stats

from pymc_lupi import LupiError, bounds

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
risks, kls = st.floats(0, 1), st.floats(0, 30)
setups = st.fixed_dictionaries(
    {"n": st.integers(200, 5000), "lam": st.floats(1, 2000), "epsilon": st.floats(1e-4, 0.49)}
)


def finite_problem(seed, lam):
    """Gibbs posteriors on a grid of (w, v), where T drops v and the prior is pushed forward."""
    rng = np.random.default_rng(seed)
    prior = rng.dirichlet(np.ones(12)).reshape(4, 3)
    risk, star_risk = rng.random(4), rng.random((4, 3))
    log_z = special.logsumexp(-lam * risk, b=prior.sum(axis=1))
    star_log_z = special.logsumexp(-lam * star_risk, b=prior)
    never = prior.sum(axis=1) * np.exp(-lam * risk - log_z)
    always = prior * np.exp(-lam * star_risk - star_log_z)
    deployed = always.sum(axis=1)
    return {
        "log_z": log_z,
        "delta_z": star_log_z - log_z,
        "never": (never @ risk, stats.entropy(never, prior.sum(axis=1))),
        "always": ((always * star_risk).sum(), stats.entropy(always.ravel(), prior.ravel())),
        "lupi": (deployed @ risk, stats.entropy(deployed, prior.sum(axis=1))),
        "kl_lupi_never": stats.entropy(deployed, never),
    }


@quick
@given(st.floats(0, 1), st.floats(1e-3, 1), st.floats(1e-3, 8))
def test_catoni_inverse_is_increasing_and_inverts_catonis_function(value, step, rate):
    inverse = bounds.catoni_inverse(value, rate=rate)
    assert bounds.catoni_inverse(value + step, rate=rate) > inverse
    assert -math.log1p(math.expm1(-rate) * inverse) / rate == pytest.approx(value, abs=1e-9)


@quick
@given(risks, kls, setups)
def test_the_lower_certificate_is_below_the_upper(risk, kl, setup):
    lower = bounds.lower_certificate(risk, kl, **setup)
    assert 0 <= lower <= risk + 1e-12
    assert risk - 1e-12 <= bounds.upper_certificate(risk, kl, **setup) <= 1


@quick
@given(st.floats(0.5, 1), kls, st.floats(0, 0.5), kls, setups)
def test_the_sufficient_forms_agree_and_imply_separation(never, never_kl, always, kl, setup):
    lam = setup["lam"]
    moved = [
        bounds.separated_by_risk_gap(never, never_kl, always, kl + nudge, **setup)
        for nudge in (-1e-6, 1e-6)
    ]
    assume(moved[0] == moved[1])
    log_zs = -lam * never - never_kl, -lam * always - kl
    assert bounds.separated_by_evidence(*log_zs, never, **setup) == moved[0]
    exact = bounds.separated(never, never_kl, always, kl, **setup)
    assert exact or not moved[0]
    upper = bounds.upper_certificate(always, kl, **setup)
    assert exact == (upper < bounds.lower_certificate(never, never_kl, **setup))


def test_separation_can_hold_without_the_sufficient_form():
    case = (0.5, 2.0, 0.1, 2.0)
    assert bounds.separated_by_risk_gap(*case, n=1000, lam=200, epsilon=0.025)
    assert bounds.separated(*case, n=1000, lam=1100, epsilon=0.025)
    assert not bounds.separated_by_risk_gap(*case, n=1000, lam=1100, epsilon=0.025)


@quick
@given(st.integers(0, 10**6), st.floats(0.1, 50))
def test_contraction_is_never_negative_and_the_margin_never_positive(seed, lam):
    problem = finite_problem(seed, lam)
    kappa = problem["always"][1] - problem["lupi"][1]
    gap = problem["lupi"][0] - problem["always"][0]
    margin = bounds.deployment_margin(problem["delta_z"], kappa, gap, lam=lam)
    assert kappa >= -1e-12
    assert margin == pytest.approx(-problem["kl_lupi_never"], abs=1e-9)
    assert not bounds.deployment_is_tighter(problem["delta_z"] - 1e-9, gap, lam=lam, kappa_t=kappa)


@quick
@given(st.integers(0, 10**6), st.floats(20, 100))
def test_gibbs_posteriors_minimise_the_bound_and_the_gap_orders_them(seed, lam):
    problem, setup = finite_problem(seed, lam), {"n": 100, "lam": lam, "epsilon": 0.05}
    never, always, lupi = (
        bounds.upper_certificate(*problem[name], **setup) for name in ("never", "always", "lupi")
    )
    assert never == pytest.approx(bounds.gibbs_certificate(problem["log_z"], **setup))
    assert never <= lupi + 1e-12
    delta_r = problem["never"][0] - problem["always"][0]
    tighter = bounds.always_is_tighter(delta_r, problem["always"][1] - problem["never"][1], lam=lam)
    assert tighter == (problem["delta_z"] > 0)
    assert max(never, always) == 1 or tighter == (always < never)


def test_corollary_1_holds_when_the_gap_outweighs_the_cost():
    assert bounds.deployment_is_tighter(5.0, 0.04, lam=100)
    assert not bounds.deployment_is_tighter(5.0, 0.06, lam=100)
    assert bounds.deployment_is_tighter(5.0, 0.06, lam=100, kappa_t=2.0)


@pytest.mark.parametrize(
    ("chance", "trust", "true", "empirical"), [(0.5, 1.0, 0.5, 0.0), (0.25, 0.8, 0.425, 0.2)]
)
def test_true_and_empirical_gibbs_risk_of_two_constant_predictors(chance, trust, true, empirical):
    losses = np.array([[0, 1], [1, 0]])
    masses = [[trust, 1 - trust], [1 - trust, trust]]
    population = (losses @ [1 - chance, chance])[:, None]
    on_sample = [bounds.gibbs_risk(losses[:, [seen]], masses[seen]) for seen in (0, 1)]
    on_population = [bounds.gibbs_risk(population, masses[seen]) for seen in (0, 1)]
    assert np.dot(on_sample, [1 - chance, chance]) == pytest.approx(empirical)
    assert np.dot(on_population, [1 - chance, chance]) == pytest.approx(true)


def test_the_gibbs_risk_is_not_the_averaged_predictors():
    predictions = np.array([[0.0], [1.0]])
    assert bounds.gibbs_risk((predictions - 0.2) ** 2) == pytest.approx(0.34)
    averaged = bounds.averaged_predictor_risk(predictions, lambda action: (action - 0.2) ** 2)
    assert averaged == pytest.approx(0.09)


def test_the_paired_bound_covers_and_beats_hoeffding():
    rng = np.random.default_rng(0)
    samples = rng.choice([-1.0, 0.0, 1.0], size=(500, 1000), p=[0.02, 0.91, 0.07])
    lower = np.array([bounds.paired_lower_bound(sample, delta=0.05) for sample in samples])
    assert np.mean(lower > 0.05) <= 0.05
    assert np.mean(lower > 0) > 0.9
    assert np.mean(samples.mean(axis=1) - math.sqrt(2 * math.log(20) / 1000) > 0) < 0.05


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ({"lam": 0}, "lam"),
        ({"lam": -1}, "lam"),
        ({"lam": math.nan}, "lam"),
        ({"epsilon": 0}, "epsilon"),
        ({"epsilon": 0.5}, "epsilon"),
        ({"n": 0}, "rows"),
    ],
)
def test_bad_settings_are_refused(setting, named):
    with pytest.raises(LupiError, match=named):
        bounds.upper_certificate(0.1, 1.0, **{"n": 10, "lam": 10, "epsilon": 0.1} | setting)


@quick
@given(st.floats(0.01, 0.99), st.floats(0, 1), st.floats(0, 1), st.sampled_from([0.005, 0.2]))
def test_the_progressive_bound_fails_no_more_often_than_it_says(chance, low, high, variance):
    counts = np.arange(41)
    uppers = [
        bounds.progressive_bound(
            np.repeat([low, high], [40 - k, k]), epsilon=0.2, variance=variance
        )
        for k in counts
    ]
    failed = np.array(uppers) < low + chance * (high - low) - 1e-12
    assert stats.binom.pmf(counts, 40, chance) @ failed <= 0.2


def test_for_a_loss_of_0_or_1_the_progressive_bound_is_theorem_1():
    lam = 200 * math.sqrt(2 * math.log(40) / (0.2 * 200))
    found = bounds.progressive_bound((np.arange(200) < 50) * 1.0, epsilon=0.025, variance=0.2)
    assert found == pytest.approx(bounds.upper_certificate(0.25, 0, n=200, lam=lam, epsilon=0.025))


def test_a_gain_that_was_picked_from_many_pays_for_the_choice():
    differences = np.random.default_rng(0).choice([-0.5, 0.5], (300, 500, 60))
    best = [each[[each.sum(axis=1).argmax()]] for each in differences]

    def failures(kl):
        return np.mean([bounds.paired_gibbs_bound(each, kl, epsilon=0.2) > 0 for each in best])

    assert failures(math.log(500)) <= 0.2 < failures(0.0)
