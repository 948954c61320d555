"""The contract of a ``Learner``, over a stack, a ridge, Laplace's method and a PyMC model."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pymc_lupi.assessment.learner import assess
from pymc_lupi.assessment.scores import Scores
from pymc_lupi.execution.workers import Workers
from pymc_lupi.methods.learners import ClosedFormLearner, LaplaceLearner, SmcLearner, StackLearner
from pymc_lupi.methods.registry import method_named
from pymc_lupi.methods.snapshots import SnapshotForecaster
from pymc_lupi.stacking.fitting import SharedFits, StackValidation
from pymc_lupi.tables.all_rows import prepare_all
from pymc_lupi.tables.reading import read_table
from pymc_lupi.tables.table import assign_roles

ROWS, NOISE = 480, np.hypot(2, 1)
TRAIN = np.arange(ROWS) < 400
LEARNERS = {
    "stack": (StackLearner(None), "surrogate"),
    "ridge": (ClosedFormLearner(method_named("surrogate")), "surrogate"),
    "laplace": (LaplaceLearner(method_named("marginalize")), "marginalize"),
    "pymc": (SmcLearner(method_named("marginalize"), {}), "marginalize"),
}
each_learner = pytest.mark.parametrize("name", LEARNERS)


def table(rows, seed):
    """Given the age alone, y is normal around ``10 + 3 * age``, with the spread ``NOISE``."""
    age, own, noise = np.random.default_rng(seed).normal(size=(3, rows))
    lab = age + own
    return pd.DataFrame({"age": age, "lab": lab, "y": 10 + age + 2 * lab + noise})


def dataset(frame, method):
    read = read_table(frame)
    others = dict.fromkeys(["features", "categorical", "ignore", "groups"])
    roles = assign_roles(read, target="y", privileged="lab", **others)
    return prepare_all(read, roles, method, "number", ())


@cache
def fitted(name, altered=False):
    frame, (learner, method) = table(ROWS, 0), LEARNERS[name]
    if altered:
        frame.loc[~TRAIN] = 2 * table(ROWS, 1).loc[~TRAIN]
    return learner.fit(dataset(frame, method), TRAIN, 1)


def forecast(model, ages):
    """The rows have no PI, so no model can read it."""
    return model.forecast({"cells": pd.DataFrame({"age": ages})}, 0)


@each_learner
@pytest.mark.parametrize("role", ["never", "lupi"])
def test_it_scores_fresh_rows_nearly_as_well_as_the_truth(name, role):
    fresh = table(2000, 2)
    found = forecast(fitted(name).forecasters[role], fresh["age"])
    truth = stats.norm.logpdf(fresh["y"], 10 + 3 * fresh["age"], NOISE).mean()
    # Five parameters cost χ²₅ / 800 nats, which is under 0.03. Ignoring the age costs 0.5.
    assert truth - 0.03 < found.log_density(fresh["y"].to_numpy()).mean() < truth + 0.01


@each_learner
def test_its_mean_quantiles_and_draws_are_those_of_its_density(name):
    model, grid = fitted(name).forecasters["lupi"], np.linspace(-30, 55, 4001)
    mass = np.exp(forecast(model, np.ones(len(grid))).log_density(grid)) * (grid[1] - grid[0])
    one, shares = forecast(model, [1.0]), [0.025, 0.5, 0.975]
    assert mass.sum() == pytest.approx(1, abs=1e-4)
    assert one.mean[0] == pytest.approx(mass @ grid, abs=2e-3)
    ends = one.quantile(shares)[:, 0]
    np.testing.assert_allclose(np.interp(ends, grid, mass.cumsum() - mass / 2), shares, atol=1e-3)
    drawn = one.draw(40_000, np.random.default_rng(0))
    np.testing.assert_allclose((drawn <= ends).mean(axis=0), shares, atol=0.01)


@each_learner
def test_it_learns_nothing_from_the_other_rows(name):
    ours, theirs = fitted(name).forecasters, fitted(name, altered=True).forecasters
    for role in ("never", "lupi"):
        one, other = (forecast(each[role], [-1.0, 2.0]) for each in (ours, theirs))
        np.testing.assert_allclose(one.quantile([0.1, 0.9]), other.quantile([0.1, 0.9]), rtol=1e-5)


@each_learner
def test_its_snapshot_is_the_deployed_model(name):
    models = fitted(name)
    saved = forecast(SnapshotForecaster(models.snapshot), [0.5]).mean
    assert saved == forecast(models.forecasters["lupi"], [0.5]).mean
    assert saved != forecast(models.forecasters["never"], [0.5]).mean


def test_a_stacks_shared_fits_score_as_refitting_the_learner_does():
    data, workers = dataset(table(ROWS, 0), "surrogate"), Workers.inline()
    fits = SharedFits.begin(data, 1, workers, repeats=1)
    entries = [fits.enter(method_named("surrogate"), workers)]
    fast = assess(StackValidation(fits, entries, workers, fits.scores()), placebo=False).scores
    slow = {role: np.empty(ROWS) for role in fast}
    for fold in range(5):
        held_out = fits.splits.folds[0] == fold
        models, rows = StackLearner(["surrogate"]).fit(data, ~held_out, 1), data.raw_rows(held_out)
        for role, scores in slow.items():
            found = models.forecasters[role].forecast(rows, 0)
            scores[held_out] = Scores.of(found, rows["y"]).values
    for role, scores in slow.items():
        # They differ by their inner folds. The fast path's target is standardised.
        apart = fast[role].values - np.log(data.record.target.scale) - scores
        assert abs(apart.mean()) < 0.02
        assert apart.std() < scores.std() / 5
