"""An always-PI model that also observes a surrogate on rows with no target."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_lupi as lupi
from pymc_lupi.comparing.pipeline import Options, Pipeline, Request
from tests.comparing.regressions import compare, posterior, regression

RNG, N = np.random.default_rng(0), 20
X = RNG.normal(size=(120, 6))
S, Y = X.sum(axis=1) + RNG.normal(size=(2, 120))
ORDER = RNG.permutation(120)
NEVER = regression({"x": X[:N], "y": Y[:N]}, privileged=False, sd=1.0)


def two_terms(w):
    pm.Normal("s", pm.Data("x", X[:N]) @ w, observed=S[:N])
    pm.Normal("s_other", pm.Data("x_other", X[N:]) @ w, observed=S[N:])
    return pm.modelcontext(None)["x"] @ w


def shuffled_copy(w):
    pm.Normal("s", X[ORDER] @ w, observed=S[ORDER])
    return pm.Data("x", X[:N]) @ w


def picked(w):
    score = pm.Data("everyone", X[ORDER]) @ w
    pm.Normal("s", score, observed=S[ORDER])
    return score[np.argsort(ORDER)[:N]]


def sliced(w):
    x = pm.Data("everyone", X)
    pm.Normal("s", x @ w, observed=S)
    return x[:N, :] @ w


def always(layout):
    with pm.Model() as model:
        pm.Normal("y", layout(pm.Normal("w", shape=6)), observed=Y[:N])
    return model


@pytest.mark.parametrize("layout", [two_terms, shuffled_copy, picked, sliced])
def test_a_row_is_left_out_with_its_own_surrogate_and_no_other(layout):
    result, exact = compare(never=NEVER, always=always(layout), certify=False), []
    for row in range(N):
        kept = np.arange(120) != row
        design, values = np.vstack([X[kept], X[:N][kept[:N]]]), np.r_[S[kept], Y[:N][kept[:N]]]
        mean, cov = posterior(design, values, 1.0)
        exact.append(stats.norm.logpdf(Y[row], X[row] @ mean, np.sqrt(1 + X[row] @ cov @ X[row])))
    np.testing.assert_allclose(result.row_scores.lupi, exact, atol=0.04)
    assert not result.warnings


def test_a_placebo_teaches_nothing():
    result = compare(never=NEVER, always=always(two_terms), placebo=True, certify=False)
    assert not result.placebo.matches


def plan(never, oracle, **request):
    return Pipeline.checked(lupi.Pair(never, oracle), Request(**request), Options()).plan


def test_rows_that_features_cannot_tell_apart_are_warned_of():
    coarse = (X[:, :2] > 0) * 1.0
    with pm.Model() as oracle:
        w = pm.Normal("w", shape=2)
        pm.Normal("s", coarse[ORDER] @ w, observed=S[ORDER])
        pm.Normal("y", coarse[:N] @ w, observed=Y[:N])
    never = regression({"x": coarse[:N], "y": Y[:N]}, privileged=False, sd=1.0)
    assert any("may leave its PI behind" in warning for warning in plan(never, oracle).warnings)


def test_other_rows_of_unknown_groups_withhold_the_gain():
    found = plan(NEVER, always(two_terms), groups=np.arange(N) // 2)
    assert "nothing says which groups" in found.no_gain
