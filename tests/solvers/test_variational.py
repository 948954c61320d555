import numpy as np
import pytest
from scipy import special

from pymc_lupi import LupiError
from pymc_lupi.solvers import Gaussian, QuadraticRisk, Tilt, gaussian_certificate, is_fixed_feature

PRIOR, LAM = Gaussian(np.array([0.3, -0.1]), np.diag([1.0, 2.0])), 30.0
TILT = Tilt(np.array([[2.0, 0.5], [0.5, 1.0]]), np.array([1.0, -2.0]))


def risks():
    rng = np.random.default_rng(1)
    designs = rng.normal(size=(3, 30, 2)) @ [[1.0, 0.6], [0.0, 1.0]]
    return [QuadraticRisk.least_squares(x, x.sum(axis=1) + rng.normal(size=30)) for x in designs]


def tilted(risk):
    cov = np.linalg.inv(np.linalg.inv(PRIOR.cov) + TILT.precision)
    reshaped = Gaussian(cov @ (np.linalg.solve(PRIOR.cov, PRIOR.mean) + TILT.shift), cov)
    return risk.gibbs(reshaped, lam=LAM)


def mean_field(risk):
    exact = risk.gibbs(PRIOR, lam=LAM)
    return Gaussian(exact.mean, np.diag(1 / np.diag(np.linalg.inv(exact.cov))))


def test_gibbs_posteriors_of_a_reshaped_prior_are_fixed_feature():
    fits = [(tilted(risk), risk) for risk in risks()]
    assert is_fixed_feature(fits, PRIOR, lam=LAM)
    assert is_fixed_feature(fits[:1], PRIOR, lam=LAM, tilt=TILT)
    assert not is_fixed_feature(fits, PRIOR, lam=LAM, tilt=Tilt(TILT.precision, TILT.shift + 0.01))


def test_mean_field_fits_are_not():
    assert not is_fixed_feature([(mean_field(risk), risk) for risk in risks()], PRIOR, lam=LAM)


@pytest.mark.parametrize("copies", [1, 2])
def test_one_data_set_cannot_decide(copies):
    fit = (mean_field(risks()[0]), risks()[0])
    with pytest.raises(LupiError, match="two or more different"):
        is_fixed_feature([fit] * copies, PRIOR, lam=LAM)


def sign_errors(seed, rows):
    """Labels agree with the sign of x nine times in ten, so a positive weight has risk 0.1."""
    agree = np.random.default_rng(seed).random(rows) < 0.9
    return lambda weights: (weights > 0) != agree, agree.mean()


def test_the_certificate_is_catonis_bound_at_the_laws_own_kl():
    law, prior = Gaussian(np.array([1.5]), np.eye(1)), Gaussian(np.zeros(1), 4 * np.eye(1))
    loss, agreeing = sign_errors(1, 200)
    found = gaussian_certificate(law, prior, loss, lam=100.0, draws=200_000, random_seed=1)
    risk = special.ndtr(1.5) * (1 - agreeing) + special.ndtr(-1.5) * agreeing
    kl = np.log(2) + (1 + 1.5**2) / 8 - 0.5
    exact = np.expm1(-0.5 * (risk + (kl + np.log(40)) / 100)) / np.expm1(-0.5)
    assert (found.risk, found.kl) == pytest.approx((risk, kl), abs=0.002)
    assert exact < found.upper < exact + 0.01


def test_the_certificate_covers_the_true_risk():
    law, prior = Gaussian(np.array([3.0]), np.eye(1)), Gaussian(np.zeros(1), 4 * np.eye(1))
    truth = 0.1 + 0.8 * special.ndtr(-3)
    uppers = np.array(
        [
            gaussian_certificate(
                law, prior, sign_errors(seed, 300)[0], epsilon=0.1, draws=500, random_seed=seed
            ).upper
            for seed in range(100)
        ]
    )
    assert (uppers < truth).mean() <= 0.1
    assert uppers.max() < 0.4


@pytest.mark.parametrize(
    ("loss", "message"), [(lambda w: w**2, r"outside \[0, 1\]"), (lambda w: w[:, 0] > 0, "shape")]
)
def test_a_bad_loss_is_refused(loss, message):
    with pytest.raises(LupiError, match=message):
        gaussian_certificate(PRIOR, PRIOR, loss, random_seed=1)
