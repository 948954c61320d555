import numpy as np
import pytest
from scipy import stats

from pymc_lupi.assessment.learning_curve import extrapolate
from pymc_lupi.assessment.scores import Design, Scores, influence, paired_gain
from pymc_lupi.smc.importance import effective_size, leave_out_weights
from pymc_lupi.tables.dataset import Units


def test_leave_out_weights_give_the_posterior_without_the_row():
    rng = np.random.default_rng(0)
    y = np.r_[rng.normal(size=9), 14.0]
    draws = rng.normal(y.mean(), 10**-0.5, size=(20_000, 1))
    weights, failed = leave_out_weights(stats.norm.logpdf(y, draws))
    assert failed.tolist() == [False] * 9 + [True]
    np.testing.assert_allclose((draws.T @ weights)[0, :9], (y.sum() - y[:9]) / 9, atol=0.02)


def test_a_row_with_a_latent_value_of_its_own_is_refitted():
    own = np.random.default_rng(0).normal(size=(4000, 200))
    assert leave_out_weights(-0.97 * own**2 / 2)[1].mean() > 0.98
    assert leave_out_weights(-0.3 * (own - 1) ** 2 / 2)[1].mean() < 0.05


def test_tied_weights_need_no_refit():
    missed = np.random.default_rng(0).random((4000, 3)) < [0.0, 0.01, 0.5]
    weights, failed = leave_out_weights(-2.0 * missed)
    assert not failed.any()
    np.testing.assert_allclose(weights, np.exp(2.0 * missed) / np.exp(2.0 * missed).sum(axis=0))


def test_the_interval_allows_for_rows_that_train_each_others_fits():
    """A mean fixed at 0 and a fitted one predict equally well when the true mean is 1/√n."""
    rng, n = np.random.default_rng(0), 50
    design = Design("log_score", "loo", Units(np.arange(n)))
    alarms = []
    for _ in range(200):
        y = rng.normal(n**-0.5, size=n)
        log_likelihood = stats.norm.logpdf(y, rng.normal(y.mean(), n**-0.5, size=(500, 1)))
        shares = np.exp(log_likelihood) / np.exp(log_likelihood).sum(axis=0)
        linked = influence(shares - 1 / 500, log_likelihood)
        held_out = stats.norm.logpdf(y, (y.sum() - y) / (n - 1), np.sqrt(n / (n - 1)))
        fixed = Scores(stats.norm.logpdf(y), None, influence=0 * linked)
        gains = [
            paired_gain(fixed, Scores(held_out, None, influence=h), design) for h in (linked, None)
        ]
        alarms.append([gain.lower > 0 for gain in gains])
    ours, plain = np.mean(alarms, axis=0)
    assert ours <= 0.025 < 0.1 < plain


def test_copies_of_a_row_in_one_group_do_not_narrow_the_interval():
    values = np.random.default_rng(0).normal(size=30)

    def gain(copies):
        units = Units(np.repeat(np.arange(30), copies))
        scores = Scores(np.repeat(values, copies), None), Scores(np.zeros(30 * copies), None)
        return paired_gain(*scores, Design("log_score", "leave_group_out", units))

    # These values are skewed to the left, so the upper end is Student's.
    assert gain(5).upper == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval().high)
    assert gain(5).lower == pytest.approx(gain(1).lower)
    assert gain(5).se == pytest.approx(stats.sem(values))


@pytest.mark.parametrize(("gain", "extra"), [(-0.1, 0), (0.02, 67), (0.06, None)])
def test_the_learning_curve_is_solved_for_the_gain(gain, extra):
    rows = np.array([50, 75, 100])
    curve = extrapolate(rows, -1 - 5 / rows, gain)
    assert curve.headroom == pytest.approx(0.05)
    assert curve.extra_rows == extra


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("n", "effect"), [(50, 0.45), (100, 0.3)])
def test_the_far_end_of_the_interval_allows_for_the_skew(n, effect, sign):
    """A fitted mean against one fixed at 0: a low estimate comes with a low standard error."""
    rng, sets = np.random.default_rng(0), 1000
    design = Design("log_score", "loo", Units(np.arange(n)))
    truth = sign * (effect**2 - np.log(n / (n - 1))) / 2
    missed = []
    for y in rng.normal(effect, size=(sets, n)):
        linked = np.stack(2 * [np.outer(y - y.mean(), y - y.mean()) / n])
        held_out = stats.norm.logpdf(y, (y.sum() - y) / (n - 1), np.sqrt(n / (n - 1)))
        scores = (
            Scores(held_out, None, influence=linked),
            Scores(stats.norm.logpdf(y), None, influence=0 * linked),
        )
        gain = paired_gain(*scores[::sign], design)
        symmetric = abs(truth - gain.value) > stats.t.ppf(0.975, n - 1) * gain.se
        missed.append([truth > gain.upper, truth < gain.lower, symmetric])
    above, below, symmetric = np.sum(missed, axis=0)
    assert max(above, below) <= stats.binom.isf(0.01, sets, 0.025) < symmetric


def test_a_holdout_s_interval_allows_for_skewed_rows():
    design = Design("log_score", "holdout", Units(np.arange(50)))
    gains = [
        paired_gain(Scores(values, None), Scores(np.zeros(50), None), design)
        for values in np.random.default_rng(0).exponential(size=(2000, 50))
    ]
    symmetric = sum(2 * gain.value - gain.lower < 1 for gain in gains)
    assert sum(gain.upper < 1 for gain in gains) <= stats.binom.isf(0.01, 2000, 0.025) < symmetric


def test_the_effective_size_counts_equal_weights_and_is_zero_without_any():
    log_weights = np.array([[0, 0, -np.inf], [700, 700, 700], [-np.inf] * 3, [0, np.nan, 0]])
    np.testing.assert_allclose(effective_size(log_weights), [2, 3, 0, 0])


def test_a_row_that_some_draw_rules_out_cannot_be_left_out_by_weights():
    log_likelihood = np.random.default_rng(0).normal(0, 0.1, (1000, 3))
    log_likelihood[5, 1:] = -np.inf, np.nan
    with np.errstate(invalid="ignore"):
        assert leave_out_weights(log_likelihood)[1].tolist() == [False, True, True]
