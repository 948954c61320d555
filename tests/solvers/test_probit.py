import numpy as np
import pytest
from scipy import integrate, special, stats

from pymc_lupi import LupiError
from pymc_lupi.solvers import expectation_propagation, squared_exponential
from tests.cases.pair_cases import circle_data, log_orthant


@pytest.mark.parametrize("seed", [7, 8, 9])
@pytest.mark.parametrize("privileged", [False, True])
def test_the_evidence_is_near_the_orthant_probability(seed, privileged):
    kernel, y, scale = circle_data(seed)
    scale = scale if privileged else np.ones(50)
    exact = log_orthant((kernel + np.diag(scale**2)) * np.outer(y, y), particles=20_000)
    assert expectation_propagation(kernel, y, scale=scale).log_z == pytest.approx(exact, abs=0.15)


@pytest.mark.slow
def test_the_correction_removes_most_of_the_error():
    corrected, plain = [], []
    for seed in range(1, 13):
        kernel, y, noise = circle_data(seed)
        for scale in (np.ones(50), noise):
            exact = log_orthant((kernel + np.diag(scale**2)) * np.outer(y, y))
            fit = expectation_propagation(kernel, y, scale=scale)
            corrected.append(abs(fit.log_z - exact))
            plain.append(exact - (fit.log_z - fit.correction))
    print(f"Plain EP is {min(plain):.3f} to {max(plain):.3f} nats low.")
    print(f"Corrected, it is within {max(corrected):.3f}.")
    assert max(corrected) < 0.05 < max(plain)


def test_unrelated_rows_have_their_exact_moments():
    gram = np.diag([4.0, 1.0])
    mean, variance = expectation_propagation(gram, ["no", "yes"], scale=[2.0, 1.0]).latent(
        gram[:1], 4
    )

    def moment(power):
        return integrate.quad(
            lambda f: f**power * stats.norm.pdf(f, 0, 2) * 2 * special.ndtr(-f / 2), -30, 30
        )[0]

    assert mean[0] == pytest.approx(moment(1), abs=1e-5)
    assert variance[0] == pytest.approx(moment(2) - moment(1) ** 2, abs=1e-5)


def test_a_prediction_is_near_a_ratio_of_orthant_probabilities():
    x, y = np.array([-1.0, -0.4, 0.3, 0.5, 1.2, 0.8]), np.array([-1, -1, 1, -1, 1, 1])
    gram = squared_exponential(x, x, lengthscale=1, amplitude=2)
    cov = (gram + np.eye(6)) * np.outer(y, y)
    exact = np.exp(log_orthant(cov) - log_orthant(cov[:5, :5]))
    predicted = expectation_propagation(gram[:5, :5], y[:5]).probability(gram[5:, :5], 4)
    assert predicted[0] == pytest.approx(exact, abs=0.01)


def test_repeated_rows_and_a_large_amplitude_converge():
    x = np.repeat(np.linspace(-2, 2, 20), 3)
    gram = squared_exponential(x, x, lengthscale=1, amplitude=100)
    assert (np.sign(gram @ expectation_propagation(gram, x > 0).weights) == np.sign(x)).all()


@pytest.mark.parametrize(
    ("gram", "y", "scale", "message"),
    [
        (np.eye(3), [0, 1], 1, "numbers of rows differ"),
        ([[1, 2], [2, 1]], [0, 1], 1, "positive semi-definite"),
        (np.eye(2), [1, 1], 1, "single class"),
        (np.eye(2), [0, 1], [1, 0], "`scale`"),
        (np.eye(2), np.arange(3001) % 2, 1, "at most 3000 rows"),
    ],
)
def test_bad_input_is_refused(gram, y, scale, message):
    with pytest.raises(LupiError, match=message):
        expectation_propagation(gram, y, scale=scale)
