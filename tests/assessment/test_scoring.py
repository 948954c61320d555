"""Reweighting and refitting a posterior give the scores of its closed form."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest
from scipy import stats

from pymc_lupi.assessment.left_out import Metric
from pymc_lupi.assessment.scores import Design
from pymc_lupi.assessment.scoring import Rows, Scorer, ScoringPlan
from pymc_lupi.comparison.gains import measure_gains
from pymc_lupi.comparison.request import Request
from pymc_lupi.execution.workers import Workers
from pymc_lupi.results.assessment import LOG_SCORE
from pymc_lupi.smc.draws import Draws
from pymc_lupi.tables.dataset import Units
from pymc_lupi.wrapping.predictive import TERM

SIZE, DRAWS = 40, 8000
RNG = np.random.default_rng(0)
X, SD = RNG.normal(size=(SIZE, 6)), RNG.choice([0.05, 2.0], SIZE)
Y = X.sum(axis=1) / 2 + SD * RNG.normal(size=SIZE)
TYPICAL = np.full(SIZE, 1.4)


def posterior(sd, train):
    weighted = X[train] / sd[train, None] ** 2
    cov = np.linalg.inv(weighted.T @ X[train] + np.eye(X.shape[1]))
    return cov @ weighted.T @ Y[train], cov


@dataclass(frozen=True)
class Regression:
    """A closed form, whose PI is each row's noise level."""

    sd: np.ndarray
    predictor = truth = property(lambda self: self)

    def prepared(self, rows, train, rng):
        return self if self.sd is TYPICAL else replace(self, sd=np.abs(rows.privileged["sd"]))

    def fit(self, train, count, seed, near, fits):
        return partial(self.draw, train, count, seed)

    def draw(self, train, count, seed):
        w = np.random.default_rng(seed).multivariate_normal(*posterior(self.sd, train), count)
        return Draws(w, {"w": w}, self.log_likelihood({"w": w})[:, train].sum(axis=1), np.inf), ()

    def log_likelihood(self, values):
        return stats.norm.logpdf(Y, values["w"] @ X.T, self.sd)

    def read(self, names, values, selection, rng, *, precise=False):
        return {TERM: self.log_likelihood(values)[:, selection.index]}


class TypicalNoise:
    averages = False

    def deploy(self, always, train):
        return Regression(TYPICAL)

    def out_of_sample(self, always, units, rng):
        return Regression(TYPICAL)


def exact_scores(sd, units):
    scores = []
    for row in range(SIZE):
        mean, cov = posterior(sd, units.labels != units.labels[row])
        spread = np.sqrt(TYPICAL[row] ** 2 + X[row] @ cov @ X[row])
        scores.append(stats.norm.logpdf(Y[row], X[row] @ mean, spread))
    return np.array(scores)


@pytest.mark.parametrize(("scheme", "together"), [("loo", 1), ("kfold", 4)])
def test_the_gain_and_the_placebo_match_the_closed_form(scheme, together):
    units, fake_sd = Units(np.arange(SIZE) // together), np.roll(SD, 1) + 3
    rows = Rows(units, {"sd": SD}, lambda rng: {"sd": fake_sd})
    plan = ScoringPlan(Metric("log", LOG_SCORE, None), Design(LOG_SCORE, scheme, units), rows)
    learners = Regression(TYPICAL), Regression(SD)
    draws = tuple(each.draw(rows.everything, DRAWS, 1)[0] for each in learners)
    scorer = Scorer(plan, *learners, TypicalNoise(), DRAWS, 1, Workers.inline())
    found = measure_gains(scorer, draws, Request(placebo=True))
    baseline = exact_scores(TYPICAL, units)
    assert found.gain.value == pytest.approx((exact_scores(SD, units) - baseline).mean(), abs=0.005)
    fake = (exact_scores(fake_sd, units) - baseline).mean()
    assert found.placebo.value == pytest.approx(fake, abs=0.01)
    assert abs(found.gain.value - found.placebo.value) > 0.03
