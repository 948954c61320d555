"""A held-out row, and the unlabelled rows of its group, teach nothing to its own stack."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize

from pymc_lupi.execution.workers import Workers
from pymc_lupi.methods.registry import method_named
from pymc_lupi.stacking.fitting import SharedFits
from pymc_lupi.stacking.stack import PSEUDO_ROWS, Blend, Scored
from pymc_lupi.tables.dataset import Dataset, RepeatedFolds
from tests.cases import table_cases as cases

LABELS = 80


def sample_for(method, grouped):
    rows = cases.surrogate(1, LABELS, 400, "threshold" if method == "finer" else "number")
    y, units = rows["y"][:LABELS], np.arange(len(rows))
    return Dataset.of_arrays(
        "binary" if method == "finer" else "number",
        2 * (method == "finer"),
        rows[cases.FEATURES].to_numpy(),
        rows[["lab"]].to_numpy(),
        np.array(1 * (y == "yes") if method == "finer" else y),
        groups=units % 40 if grouped else units,
    )


def scores_of(sample, method):
    workers = Workers.inline()
    fits = SharedFits.begin(sample, 1, workers)
    return fits.scores([fits.enter(method_named(method), workers)]).values


@pytest.mark.parametrize(
    ("method", "grouped"),
    [("surrogate", False), ("surrogate", True), ("finer", True), ("precision", False)],
)
def test_a_row_s_score_does_not_depend_on_the_rest_of_its_fold(method, grouped, monkeypatch):
    sample = sample_for(method, grouped)
    deals = RepeatedFolds(sample.folds(1).folds[:1])
    monkeypatch.setattr(Dataset, "folds", lambda *_: deals)
    held = np.flatnonzero(deals.folds[0] == 0)
    # Dealt again among the fold's own rows, so that each column keeps its mean and spread.
    z, y, others = sample.x_star.copy(), sample.y.copy(), held[held < LABELS][1:]
    for rows in (others, held[held >= LABELS]):
        z[rows] = z[rows[::-1]]
    y[others] = y[others[::-1]]
    before, after = scores_of(sample, method), scores_of(replace(sample, x_star=z, y=y), method)
    assert after[held[0]] == pytest.approx(before[held[0]], abs=1e-9)
    assert (np.abs(after - before)[deals.folds[0, :LABELS] != 0] > 1e-7).mean() > 0.9


def test_the_shares_maximise_the_mixture_s_posterior():
    rng, prior = np.random.default_rng(1), np.array([0.5, 0.3, 0.2])
    p, y = rng.dirichlet([2, 2], size=(3, 50)), rng.integers(2, size=50)
    fits = np.log(p[:, np.arange(50), y]).sum(axis=1)
    counts = PSEUDO_ROWS * prior / (1 + ((fits - fits.max()) / 15) ** 2)

    def loss(free):
        shares = np.exp(free) / np.exp(free).sum()
        return -np.log(shares @ p[:, np.arange(50), y]).sum() - counts @ np.log(shares)

    best = np.exp(optimize.minimize(loss, np.zeros(3)).x)
    found = Blend.fit("binary", p, Scored(np.empty((50, 0)), y, np.ones(50)), prior)
    np.testing.assert_allclose(found.shares, best / best.sum(), atol=1e-4)
