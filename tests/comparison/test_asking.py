"""Where a number could be wrong, a comparison acts, asks or withholds it."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_lupi as lupi
from pymc_lupi.assessment import left_out
from pymc_lupi.comparison.pipeline import Options, Pipeline, Request
from tests.comparison.regressions import compare, linear_pair, linear_rows

ROWS = linear_rows(0, rows=30)


def checked(pair, **request):
    return Pipeline.checked(pair, Request(**request), Options())


def test_a_baseline_that_observes_more_is_refused():
    pair = linear_pair(ROWS)
    with pair.never:
        pm.Normal("lab", pair.never["w"][0], observed=ROWS["x_star"])
    with pytest.raises(lupi.LupiError, match="Only the baseline observes 'lab'"):
        checked(pair)


def bare_risks(outcome, kernel=None):
    def build(privileged):
        with pm.Model() as model:
            mean = pm.Data("x", ROWS["x"]) @ pm.Normal("w", shape=2)
            if privileged:
                mean += pm.Normal("v") * pm.Data("x_star", ROWS["x_star"])
            lupi.Risk("risk", pt.tanh((mean - pm.Data(outcome, ROWS["y"])) ** 2))
        return model

    return lupi.Pair(build(False), build(True), kernel and lupi.marginalize(kernel))


def test_a_kernel_may_read_the_features_of_a_bare_risk_but_not_its_outcome():
    honest = bare_risks("sold", lambda rows, rng: {"x_star": rng.normal(rows["x"][:, 0])})
    assert checked(honest).problem.warnings == ()
    peeking = bare_risks("sold", lambda rows, rng: {"x_star": rng.normal(rows["sold"])})
    with pytest.raises(lupi.LupiError, match="reads 'sold', which may be the outcome"):
        checked(peeking)


def test_a_placebo_asks_which_container_is_the_outcome():
    _, _, [kept], _ = checked(bare_risks("y"), placebo=True).plan.rows.permute.args
    np.testing.assert_array_equal(kept, ROWS["x"])
    with pytest.raises(lupi.LupiError, match=r"may be among .*'sold'"):
        checked(bare_risks("sold"), placebo=True)


@pytest.fixture(scope="module")
def fits():
    result = compare(linear_pair(ROWS), certify=False)
    return {"never": result.never, "always": result.always, "certify": False}


@pytest.mark.parametrize("loss", [None, "clipped_squared:4"])
def test_a_holdout_s_interval_is_taken_over_its_groups(fits, loss):
    labels = np.repeat(np.arange(8), 25)
    jitter = np.random.default_rng(0).normal
    new = {n: jitter(a[labels], 0.01) for n, a in linear_rows(1, rows=8).items()}
    found = compare(**fits, loss=loss, groups=np.arange(30) // 2, holdout=new | {"groups": labels})
    means = (found.row_scores.lupi - found.row_scores.never).reshape(8, 25).mean(axis=1)
    assert found.gain.se == pytest.approx(stats.sem(means), rel=0.1)
    assert found.gain.upper - found.gain.lower >= 2 * stats.t.ppf(0.975, 7) * stats.sem(means)
    assert not found.gain.guaranteed


def test_a_holdout_of_unknown_or_few_groups_gives_no_gain():
    groups, new = np.arange(30) // 2, linear_rows(1, rows=20)
    with pytest.raises(lupi.LupiError, match="needs a column 'groups'"):
        checked(linear_pair(ROWS), groups=groups, holdout=new)
    few = checked(linear_pair(ROWS), groups=groups, holdout=new | {"groups": np.arange(20) % 2})
    assert "the holdout has 2" in few.plan.no_gain


def test_rows_whose_average_over_the_pi_has_not_settled_withhold_the_gain(fits, monkeypatch):
    monkeypatch.setattr(left_out, "_UNSTEADY", 0.0)
    kernel = lupi.marginalize(lambda rows, rng: {"x_star": rng.normal(0.5 * rows["x"][:, 0])})
    found = compare(**fits, deploy=kernel)
    assert (found.gain, found.verdict) == (None, "not_measured")
    assert "The kernel rarely draws" in found.absent["gain"]
