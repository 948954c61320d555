"""An oracle that also observes a surrogate on rows with no target."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_lupi as lupi
from pymc_lupi.comparison.pipeline import Options, Pipeline, Request
from tests.comparison.regressions import compare, posterior, regression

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


def rescaled(w):
    pm.Normal("s", (pm.Data("inches", (X - 3) / 2.54) * 2.54 + 3) @ w, observed=S)
    return pm.Data("x", X[:N]) @ w


def reversed_rows(w):
    pm.Normal("s", pm.Data("backwards", X[:N][::-1]) @ w, observed=S[:N][::-1])
    pm.Normal("s_other", pm.Data("x_other", X[N:]) @ w, observed=S[N:])
    return pm.Data("x", X[:N]) @ w


def always(layout):
    with pm.Model() as model:
        pm.Normal("y", layout(pm.Normal("w", shape=6)), observed=Y[:N])
    return model


@pytest.mark.parametrize(
    "layout", [two_terms, shuffled_copy, picked, sliced, rescaled, reversed_rows]
)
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


def test_rows_that_features_cannot_tell_apart_get_no_gain():
    coarse = (X[:, :2] > 0) * 1.0
    with pm.Model() as oracle:
        w = pm.Normal("w", shape=2)
        pm.Normal("s", coarse[ORDER] @ w, observed=S[ORDER])
        pm.Normal("y", coarse[:N] @ w, observed=Y[:N])
    never = regression({"x": coarse[:N], "y": Y[:N]}, privileged=False, sd=1.0)
    assert "may leave its PI behind" in plan(never, oracle).no_gain


def test_other_rows_of_unknown_groups_withhold_the_gain():
    found = plan(NEVER, always(two_terms), groups=np.arange(N) // 2)
    assert "nothing says which groups" in found.no_gain


def standardised(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


def to_unit_range(x):
    return (x - x.min(axis=0)) / np.ptp(x, axis=0)


def components(x):
    return np.linalg.svd(x - x.mean(axis=0), full_matrices=False)[0]


def checked(ours, theirs):
    with pm.Model() as oracle:
        w = pm.Normal("w", shape=ours.shape[1])
        pm.Normal("y", pm.Data("x", ours) @ w, observed=Y[: len(ours)])
        pm.Normal("s", pm.Data("x_all", theirs) @ w, observed=np.resize(S, len(theirs)))
    never = regression({"x": ours, "y": Y[: len(ours)]}, privileged=False, sd=1.0)
    return Pipeline.checked(lupi.Pair(never, oracle), Request(), Options())


WIDE = RNG.normal(size=(120, 12))
OWN = np.r_[:40, [-1] * 80]
MATCHED = {
    "standardised apart": (standardised(WIDE[:40]), standardised(WIDE), OWN),
    "last, in one column": (to_unit_range(X[:40, :1]), np.roll(X[:, :1], 80), np.roll(OWN, 80)),
    "measured twice": (WIDE[:40], np.tile(WIDE, (2, 1)), np.tile(OWN, 2)),
    "only other rows": (WIDE[:40], WIDE[40:], OWN[40:]),
    "scaled by the labelled": (standardised(WIDE[:40]), 1.1 * WIDE[40:] + 0.1, OWN[40:]),
}


@pytest.mark.parametrize("name", MATCHED)
def test_entries_are_matched_with_their_rows(name):
    ours, theirs, expected = MATCHED[name]
    found = checked(ours, theirs)
    np.testing.assert_array_equal(found.problem.always.terms.rows["s"], expected)
    assert found.plan.no_gain is None


UNMATCHED = {
    "standardised apart": (standardised(WIDE[:40]), standardised(WIDE)),
    "ranges": (to_unit_range(WIDE[:40]), to_unit_range(WIDE)),
    "units": (WIDE[:40], 2.54 * WIDE),
    "rounded": (WIDE[:40], WIDE.round(2)),
    "half of the rows": (WIDE[:40], 2 * np.r_[WIDE[20:], -WIDE[100:]]),
    "components": (components(WIDE[:40]), components(WIDE)),
    "columns reversed": (WIDE[:40], WIDE[:, ::-1]),
    "two features": (X[:40, :2], 2.54 * X[:, :2]),
}


@pytest.mark.parametrize("name", UNMATCHED)
def test_shuffled_rows_on_another_scale_get_no_gain(name):
    ours, theirs = UNMATCHED[name]
    assert "may leave its PI behind" in checked(ours, theirs[ORDER]).plan.no_gain
