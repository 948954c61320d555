import numpy as np
from scipy import special
from sklearn.linear_model import LogisticRegression

from pymc_lupi.methods.building.network import (
    HEAD_SD,
    INTERCEPT_SD,
    Network,
    fit_network,
    head_centre,
)

RNG = np.random.default_rng(1)
X, X_STAR = RNG.normal(size=(2, 150, 2))


def test_with_no_hidden_units_it_is_logistic_regression():
    y = (X[:, 0] + X_STAR[:, 0] > 0.5).astype(int)
    found = fit_network(X, X, y, classes=2, hidden=0, prior_sd=1.0, seed=0)
    design = np.c_[np.full(150, INTERCEPT_SD), X]
    expected = LogisticRegression(fit_intercept=False, tol=1e-8).fit(design, y).coef_[0]
    np.testing.assert_allclose(
        np.r_[found.bias / INTERCEPT_SD, found.weights[:, 0]], expected, atol=1e-3
    )


def test_a_network_ends_at_a_mode_of_its_posterior():
    y = np.digitize(np.abs(X[:, 0]) + X_STAR[:, 0], [0.3, 1.2])
    found = fit_network(X_STAR, X, y, classes=3, hidden=2, prior_sd=1.5, seed=0)

    def log_posterior(net):
        log_p = special.log_softmax(np.c_[np.zeros(150), net.score(X_STAR, X)], axis=1)
        white = [net.bias / INTERCEPT_SD, (net.head - head_centre(2, 2)) / HEAD_SD]
        white += [
            part / 1.5 for part in (net.weights, net.hidden_weights * 2**0.5, net.hidden_bias)
        ]
        return log_p[np.arange(150), y].sum() - sum((part**2).sum() for part in white) / 2

    rng = np.random.default_rng(2)
    for _ in range(50):
        moved = Network(*(rng.normal(part, 0.01) for part in vars(found).values()))
        assert log_posterior(moved) < log_posterior(found)
