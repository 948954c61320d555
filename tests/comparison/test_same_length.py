"""A surrogate that has as many entries as there are rows, which need not be theirs in order."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_lupi as lupi
from pymc_lupi.comparison.pipeline import Options, Pipeline, Request
from pymc_lupi.tables.fingerprints import may_share_rows
from tests.comparison.regressions import compare, posterior, regression

RNG, N = np.random.default_rng(0), 40
ALL = RNG.normal(size=(2 * N, 8))
X, OTHER = ALL[:N], ALL[N:]
OWN = RNG.normal(size=2 * N)
S, Y = OWN + 0.1 * RNG.normal(size=(2, 2 * N))
IN_ORDER, SHUFFLED, WINDOW = np.arange(N), RNG.permutation(N), np.arange(15, N + 15)


def standardised(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


def pair(ours, theirs, surrogate=S[:N]):
    with pm.Model() as oracle:
        w = pm.Normal("w", shape=ours.shape[1])
        pm.Normal("y", pm.Data("x", ours) @ w, observed=Y[:N])
        weights = w[np.arange(theirs.shape[1]) % ours.shape[1]]
        pm.Normal("s", pm.Data("x_s", theirs) @ weights, observed=surrogate)
    return lupi.Pair(regression({"x": ours, "y": Y[:N]}, privileged=False, sd=1.0), oracle)


def checked(ours, theirs):
    return Pipeline.checked(pair(ours, theirs), Request(), Options())


def test_a_row_leaves_with_its_own_entry_of_a_later_window():
    result, exact = compare(pair(X, ALL[WINDOW], S[WINDOW]), certify=False), []
    for row in range(N):
        kept, entries = np.delete(IN_ORDER, row), np.setdiff1d(WINDOW, row)
        mean, cov = posterior(np.r_[X[kept], ALL[entries]], np.r_[Y[kept], S[entries]], 1.0)
        exact.append(stats.norm.logpdf(Y[row], X[row] @ mean, np.sqrt(1 + X[row] @ cov @ X[row])))
    np.testing.assert_allclose(result.row_scores.lupi, exact, atol=0.04)


OF_WINDOW = np.where(WINDOW < N, WINDOW, -1)
AGES = RNG.integers(300, size=(2, N, 1)) * 1.0
MATCHED = {
    "shuffled": (X[:, :1], X[SHUFFLED, :1], SHUFFLED),
    "a window of one feature": (X[:, :1], ALL[WINDOW, :1], OF_WINDOW),
    "a window of rounded ones": (X[:, :3].round(1), ALL[WINDOW, :3].round(1), OF_WINDOW),
    "rounded in order": (X, X.round(1), IN_ORDER),
    "measured with noise": (standardised(X), standardised(X + OTHER / 2), IN_ORDER),
    "a few filled in": (X, np.where(X > 2, 0, X), IN_ORDER),
    "some of the columns": (X, 2 * X[:, :3], IN_ORDER),
    "another feature": (standardised(X[:, :1]), standardised(X[:, 1:2]), IN_ORDER),
    "one that ties by chance": (*AGES, IN_ORDER),
    "a crossed factor": (IN_ORDER[:, None] % 2.0, IN_ORDER[:, None] // 20.0, IN_ORDER),
    "as many other rows": (X, OTHER, IN_ORDER),
}


@pytest.mark.parametrize("name", MATCHED)
def test_entries_are_in_order_unless_their_features_say_otherwise(name):
    ours, theirs, expected = MATCHED[name]
    found = checked(ours, theirs)
    np.testing.assert_array_equal(found.problem.always.terms.rows["s"], expected)
    assert found.plan.no_gain is None


GROUPS = np.eye(8)[IN_ORDER % 8]
DOUBTFUL = {
    "rounded": (X, X[SHUFFLED].round(2)),
    "standardised": (X, standardised(X)[SHUFFLED]),
    "one feature in other units": (X[:, :1], 2.54 * X[SHUFFLED, :1]),
    "some of the columns": (X, X[SHUFFLED, :5]),
    "a window in other units": (X, 2.54 * ALL[WINDOW]),
    "a window with an intercept": (X, np.c_[np.ones(N), ALL[WINDOW]]),
    "groups": (GROUPS, GROUPS[SHUFFLED]),
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_entries_that_may_be_in_another_order_get_no_gain(name):
    assert "may leave its PI behind" in checked(*DOUBTFUL[name]).plan.no_gain


@pytest.mark.parametrize("rows", [20, 200])
@pytest.mark.parametrize("digits", [0, 1, 2, 9])
def test_unrelated_features_are_seldom_taken_for_the_same(rows, digits):
    tables = np.random.default_rng(0).normal(size=(100, 2, rows, 1)).round(digits)
    assert sum(may_share_rows(*each) for each in tables) <= 3
