import numpy as np
import pytest
from scipy import special, stats

from pymc_lupi import LupiError
from pymc_lupi.solvers import MixturePrior, mixture_posterior
from tests.cases.pair_cases import mixture_data, mixture_log_joint

SKEWED = MixturePrior(concentration=(3.0, 1.5), mean=0.7, kappa=0.8, alpha=3.0, beta=2.5)


@pytest.mark.parametrize("rows", [4, 8, 12])
def test_evidences_match_the_reference_sum(rows):
    x, labels, log_z = mixture_data(6, rows)
    assert mixture_posterior(x).log_z == pytest.approx(log_z)
    assert mixture_posterior(x, labels).log_z == pytest.approx(
        mixture_log_joint(x, labels[None])[0]
    )


@pytest.mark.parametrize("labelled", [False, True])
def test_evidence_and_draws_match_importance_sampling_from_a_skewed_prior(labelled):
    rng, count = np.random.default_rng(1), 400_000
    x, labels = np.array([-1.0, 0.2, 1.5, 2.0]), np.array([0, 1, 1, 1])
    weight = rng.beta(1.5, 3.0, count)
    variance = stats.invgamma.rvs(3.0, scale=2.5, size=(count, 2), random_state=rng)
    mean = rng.normal(0.7, np.sqrt(variance / 0.8))
    joint = np.c_[1 - weight, weight] * stats.norm.pdf(x[:, None, None], mean, np.sqrt(variance))
    likelihood = (joint[np.arange(4), :, labels] if labelled else joint.sum(axis=-1)).prod(axis=0)

    posterior = mixture_posterior(x, labels if labelled else None, prior=SKEWED)
    draws = posterior.draw(100_000, rng)
    assert posterior.log_z == pytest.approx(np.log(likelihood.mean()), abs=0.02)
    for drawn, weighed in [
        (draws.weight, weight),
        (draws.mean[..., 0], mean),
        (draws.variance, variance),
    ]:
        expected = np.average(weighed, axis=0, weights=likelihood)
        np.testing.assert_allclose(drawn.mean(axis=0), expected, atol=0.02)


def test_the_predictive_is_a_ratio_of_evidences():
    x, labels, _ = mixture_data(6, 8)
    new, rng = np.array([[1.0, 0.5]]), np.random.default_rng(2)
    never, always = mixture_posterior(x), mixture_posterior(x, labels)
    density = mixture_posterior(np.r_[x, new]).log_z - never.log_z
    joint = [mixture_posterior(np.r_[x, new], [*labels, z]).log_z - always.log_z for z in (0, 1)]
    assert never.draw(100_000, rng).log_density(new)[0] == pytest.approx(density, abs=0.02)
    np.testing.assert_allclose(always.draw(100_000, rng).log_joint(new)[0], joint, atol=0.04)


def test_the_conditional_evidence_divides_by_the_labels_probability():
    x, labels, _ = mixture_data(6, 8)
    posterior, ones = mixture_posterior(x, labels, prior=SKEWED), labels.sum()
    log_labels = stats.betabinom.logpmf(ones, 8, 1.5, 3.0) - np.log(special.comb(8, ones))
    assert posterior.conditional_log_z == pytest.approx(posterior.log_z - log_labels)


def test_ordering_the_components_keeps_the_density():
    x, _, _ = mixture_data(6, 8)
    draws = mixture_posterior(x).draw(200, np.random.default_rng(3))
    ordered = draws.ordered([1.0, 0.0])
    assert (ordered.mean[:, 1, 0] >= ordered.mean[:, 0, 0]).all()
    np.testing.assert_allclose(ordered.log_density(x), draws.log_density(x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mixture_posterior(np.arange(19.0)), "at most 18 rows"),
        (lambda: mixture_posterior([1.0, np.nan]), "NaN"),
        (lambda: mixture_posterior([1.0, 2.0, 3.0], [0, 1]), "numbers of rows differ"),
        (lambda: mixture_posterior([1.0, 2.0, 3.0], [0, 1, 2]), "3 classes"),
        (lambda: MixturePrior(kappa=0), "`kappa`"),
        (lambda: MixturePrior(concentration=(1.0,)), "`concentration`"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(LupiError, match=message):
        call()
