"""How often a claim is false when the rows are no plain sample. Run with ``-s`` for the rates."""

from collections import Counter

import numpy as np
import pytest

import pymc_lupi as lupi
from pymc_lupi.methods.snapshots import SnapshotForecaster
from pymc_lupi.solvers.forecasts import averaged
from pymc_lupi.stacking.training import TrainingRun
from pymc_lupi.tables.reading import read_table
from tests.cases import sampling_cases as cases
from tests.cases.table_cases import train, true_gain
from tests.comparison.worlds import crps_by_pairs

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:Column "),
    pytest.mark.usefixtures("without_learning_curves"),
]
TABLES, REAL_TABLES = 200, 20


def true_risk(bounds, new):
    """The Brier score or the CRPS of the certified predictor."""
    rows, y = {"cells": read_table(new).frame}, new["y"].to_numpy()
    parts = [SnapshotForecaster(each).forecast(rows, 0) for each in bounds.snapshots]
    forecast = averaged(parts, [each.weight for each in bounds.snapshots])
    if bounds.window is None:
        return np.mean((forecast.mean[:, 1] - y) ** 2)
    return crps_by_pairs(*forecast.draw(2, np.random.default_rng(0)), y, bounds.window).mean()


def claims(case, arguments):
    """What a training said, and which of it new rows show to be false."""
    try:
        result = train(case.table, **arguments)
    except lupi.LupiError:
        return Counter(asked=1)
    deploys, bounds = result.verdict == "deploy_lupi", result.certificates
    found = {
        "deploys": deploys,
        "false_gain": deploys and true_gain(result, case.new) <= 0,
        "certified": bounds is not None,
        "failed": bounds is not None and true_risk(bounds, case.new) > bounds.lupi_upper,
    }
    return Counter(name for name, holds in found.items() if holds)


@pytest.mark.parametrize("kind", cases.KINDS)
def test_few_claims_are_false(kind):
    by_default, told = Counter(), Counter()
    for case in map(kind, range(TABLES)):
        found = claims(case, {})
        by_default += found
        told += claims(case, case.arguments) if case.arguments else found
    print(kind.__name__, "by default:", dict(by_default), "when told:", dict(told))
    assert not told["asked"]
    for found in (by_default, told):
        assert max(found["false_gain"], found["failed"]) <= 0.05 * TABLES


@pytest.mark.usefixtures("without_certificates")
@pytest.mark.parametrize("kind", [cases.visits, cases.series, cases.two_phase])
def test_a_real_surrogate_still_gains(kind):
    tables = [kind(seed, real=True) for seed in range(REAL_TABLES)]
    results = [train(each.table, **each.arguments) for each in tables]
    gains = [true_gain(result, each.new) for result, each in zip(results, tables, strict=True)]
    shown = sum(result.verdict == "deploy_lupi" for result in results)
    print(kind.__name__, f"gains {sum(gains) / len(gains):.3f}, which {shown} runs show.")
    assert sum(gain > 0 for gain in gains) >= 0.9 * REAL_TABLES
    assert shown >= 0.5 * REAL_TABLES


def test_independent_rows_are_left_as_they_are(monkeypatch):
    monkeypatch.setattr(TrainingRun, "run", lambda run, *_: run.data)
    disturbed = 0
    for seed in range(1000):
        try:
            data = train(cases.independent(seed)).record
            disturbed += bool(data.record.sampling.no_certificate or data.groups is not None)
        except lupi.LupiError:
            disturbed += 1
    print(f"{disturbed} of 1,000 were refused, grouped or left with no certificate.")
    assert disturbed <= 20
