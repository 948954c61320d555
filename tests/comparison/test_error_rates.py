"""How often the whole pipeline is wrong, over many simulated data sets. Run with -s for counts."""

from collections import Counter
from operator import itemgetter

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_lupi as lupi
from tests.cases.pair_cases import known_noise
from tests.comparison.regressions import (
    compare,
    linear_pair,
    linear_rows,
    posterior,
    predictive,
    with_pi,
)

pytestmark = pytest.mark.slow

DATA_SETS, EPSILON = 200, 0.1
# The labels are the sign of this mix of x, x* and noise.
TRUTH = np.array([1.0, 2.0, 0.5])
PUBLISHED_SLACK = {"gibbs": 0.15, "bayes": 0.185}


def classifier(x, x_star, y, kind):
    with pm.Model() as model:
        score = pm.Normal("w", 0, 3) * x
        if x_star is not None:
            score = score + pm.Normal("v", 0, 3) * x_star
        if kind == "gibbs":
            lupi.Risk("risk", pm.math.invprobit(-(2 * y - 1) * score), lam=len(y) / 2)
        else:
            pm.Bernoulli("y", logit_p=score, observed=y)
    return model


def true_risk(tree, kind):
    """Two signs of jointly normal scores differ with probability arccos(correlation) / π."""
    draws = tree["posterior"]
    w = draws["w"].to_numpy()
    v = draws["v"].to_numpy() if "v" in draws else 0 * w
    # The probit loss is the zero-one loss of a score with unit noise added.
    spread = np.sqrt(w**2 + v**2 + (kind == "gibbs"))
    return np.arccos((TRUTH[0] * w + TRUTH[1] * v) / spread / np.linalg.norm(TRUTH)).mean() / np.pi


@pytest.mark.parametrize("kind", ["gibbs", "bayes"])
def test_certificates_fail_no_more_often_than_epsilon(kind):
    failures, slack = Counter(), []
    for seed in range(DATA_SETS):
        columns = np.random.default_rng(seed).normal(size=(3, 80))
        x, x_star, y = columns[0], columns[1], (TRUTH @ columns > 0).astype(int)
        pair = lupi.Pair(classifier(x, None, y, kind), classifier(x, x_star, y, kind))
        result = compare(pair, epsilon=EPSILON, random_seed=seed)
        found = result.certificates
        trees = (result.never.trace, result.always.trace, result.lupi)
        never, always, deployed = (true_risk(tree, kind) for tree in trees)
        gaps = {
            "never_upper": found.never_upper - never,
            "never_lower": never - found.never_lower,
            "always_upper": found.always_upper - always,
            "lupi_upper": found.lupi_upper - deployed,
        }
        failures.update({name: int(gap < 0) for name, gap in gaps.items()})
        slack.append(list(gaps.values()))
    print(f"\n{kind}: failures {dict(failures)}, mean slack {np.mean(slack, axis=0).round(3)}")
    # The bounds are loose, so a count of failures within ε would say little.
    assert not any(failures.values())
    assert np.mean(slack, axis=0) == pytest.approx([PUBLISHED_SLACK[kind]] * 4, abs=0.02)


def useless_pi(seed):
    return linear_pair(linear_rows(seed, rows=50, effect=0.0, noise=1.0), 1.0, 1.0)


def equal_risk(seed, rows=50):
    """A slope held near 0 predicts as well as a fitted one when the true slope is 1/√N.

    Here the plain standard error of a leave-one-out difference is at its worst.
    """
    rng = np.random.default_rng(seed)
    x, x_star, noise = rng.normal(size=(3, rows))
    y = x / np.sqrt(rows) + noise
    with pm.Model() as never:
        pm.Normal("y", pm.Normal("w", 0, 3) * x, 1, observed=y)
    with pm.Model() as always:
        pm.Normal("y", pm.Normal("w", 0, 0.01) * x + pm.Normal("v") * x_star, 1, observed=y)
    return lupi.Pair(never, always)


@pytest.mark.parametrize(
    ("make", "count", "least", "most"),
    [
        (useless_pi, DATA_SETS, 0, 0.05),
        (equal_risk, DATA_SETS, 0, 0.05),
        (known_noise, 100, 0.7, 1),
    ],
)
def test_how_often_the_verdict_is_to_deploy(make, count, least, most):
    verdicts = Counter(compare(make(seed), random_seed=seed).verdict for seed in range(count))
    print(f"\n{make.__name__}: {dict(verdicts)}")
    assert least <= verdicts["deploy_lupi"] / count <= most
    assert not verdicts["unreliable"]


def test_the_gain_s_interval_holds_at_a_moderate_effect():
    """The oracle's gain from one covariate, whose estimate and standard error fall together."""
    truths, gains = [], []
    for seed in range(DATA_SETS):
        rows, new = (
            linear_rows([seed, size], size, effect=0.45, link=0.0, noise=1.0) for size in (50, 5000)
        )
        never, always = (
            stats.norm.logpdf(new["y"], *predictive(x(new), *posterior(x(rows), rows["y"], 1), 1))
            for x in (itemgetter("x"), with_pi)
        )
        truths.append(np.mean(always - never))
        gains.append(compare(linear_pair(rows, 1.0, 1.0), random_seed=seed).oracle_gain)
    lower, upper = np.array([(gain.lower, gain.upper) for gain in gains]).T
    for name, truth in (("the average gain", np.mean(truths)), ("each fit's", np.array(truths))):
        misses = int(np.sum(truth < lower)), int(np.sum(truth > upper))
        print(f"\n{name}: below and above the interval {misses}")
        assert max(misses) <= stats.binom.isf(0.01, DATA_SETS, 0.025)
