"""With a loaded fit, the other side's model still gets its options and its checks."""

import numpy as np
import pymc as pm
import pytest

import pymc_lupi as lupi
from pymc_lupi.results.record import Estimate
from pymc_lupi.wrapping import fitting
from tests.comparison.regressions import compare, linear_pair, linear_rows

ROWS = linear_rows(0, rows=200)  # Enough that no row must be refitted.
PAIR = linear_pair(ROWS)


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    path = tmp_path_factory.mktemp("fits") / "never.nc"
    lupi.evidence(PAIR.never, random_seed=1, cores=1, progressbar=False).save(path)
    return lupi.load(path)


def test_a_checkpoint_keeps_the_models_tasks(loaded, tmp_path):
    first = compare(never=loaded, always=PAIR.always, checkpoint=tmp_path)
    kept = {path: path.stat().st_ino for path in tmp_path.glob("task-*")}
    assert kept
    again = compare(never=loaded, always=PAIR.always, checkpoint=tmp_path)
    assert again.delta_z == first.delta_z
    assert {path: path.stat().st_ino for path in tmp_path.glob("task-*")} == kept
    with pytest.raises(lupi.LupiError, match="other data, models"):
        compare(never=loaded, always=linear_pair(ROWS, always_sd=0.6).always, checkpoint=tmp_path)


def test_the_model_is_cross_checked_and_the_fit_is_said_not_to_be(loaded, monkeypatch):
    monkeypatch.setattr(fitting, "pymc_evidence", lambda *_: (Estimate(-7.0, 0.5), []))
    found = compare(never=loaded, always=PAIR.always, cross_check=True)
    assert found.always.record.cross_check == Estimate(-7.0, 0.5)
    [warning] = [each for each in found.warnings if "cross_check" in each]
    assert "did not check the baseline's fit" in warning
    assert "no model to inspect" in found.notes[-1]


def test_an_oracle_that_learned_from_the_rows_gets_no_gain(loaded):
    with pm.Model() as always:
        x, y = pm.Data("x", ROWS["x"]), pm.Data("outcomes", ROWS["y"])
        w = pm.Normal("w", y @ x / len(ROWS["y"]), 0.01)
        pm.Normal("y", x @ w + pm.Normal("v") * ROWS["x_star"], 0.5, observed=ROWS["y"])
    found = compare(never=loaded, always=always)
    assert found.oracle_gain is None
    assert "In the oracle, the prior of 'w' is computed" in found.absent["oracle_gain"]
    assert np.isfinite(found.delta_z.value)
