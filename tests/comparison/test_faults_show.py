"""A number that contradicts the theory is shown or withheld, and never clipped into range."""

import re
from dataclasses import replace

import numpy as np
import pymc as pm
import pytest

import pymc_lupi as lupi
from pymc_lupi.comparison import learners
from pymc_lupi.results.record import Estimate
from tests.cases.pair_cases import gaussian_pair
from tests.comparison.regressions import compare, linear_pair, linear_rows, regression

ROWS, LOSS = linear_rows(0), "clipped_squared:4"
SDS = {"prior_sd": 1, "star_prior_sd": 1, "never_sd": 1.1, "always_sd": 0.5}
EXACT = gaussian_pair(ROWS["x"], ROWS["x_star"][:, None], ROWS["y"], **SDS).exact


@pytest.fixture(scope="module")
def result():
    return compare(linear_pair(ROWS), loss=LOSS)


def off_by(fit, nats):
    return lupi.Fit(replace(fit.record, log_z=fit.log_z.minus(Estimate(-nats, 0))), fit.live)


def test_a_negative_divergence_is_not_certified(result):
    wrong = off_by(result.never, result.never.record.kl.value + 1)
    found = compare(never=wrong, always=result.always, loss=LOSS)
    assert found.certificates is None
    assert "cannot be negative" in found.absent["certificates"]


def test_a_positive_margin_is_withheld_and_leaves_the_contraction_alone(result):
    wrong = off_by(result.never, -EXACT["kl_lupi_never"] - 3)
    found = compare(never=wrong, always=result.always, loss=LOSS)
    assert found.margin is None
    said = re.search(r"margin reaches ([\d.]+),", found.absent["margin"])
    assert float(said[1]) == pytest.approx(3, abs=0.3)
    assert found.kappa_t.value == pytest.approx(EXACT["kappa_t"], abs=0.15)
    assert any("cannot be positive" in warning for warning in found.warnings)
    assert found.certificates.kls["lupi"] == found.certificates.kls["always"]


def test_a_bracket_does_not_hide_a_positive_margin(result):
    wrong = off_by(result.never, -EXACT["kl_lupi_never"] - EXACT["kappa_t"] - 3)
    found = compare(never=wrong, always=result.always, deploy=lambda d: {"w": d["w"] * (1 + 1e-9)})
    assert found.kappa_t.lower < EXACT["kappa_t"] < found.kappa_t.upper
    assert any("cannot be positive" in warning for warning in found.warnings)


def test_a_bound_that_rests_on_an_estimated_contraction_is_approximate(result):
    found = result.certificates
    assert found.kls["lupi"] < found.kls["always"]
    assert found.approximate
    assert "Certified" not in result.details()
    risk, kl = found.risks["lupi"], found.kls["always"]
    strict = min(
        lupi.bounds.upper_certificate(risk, kl, n=60, lam=lam, epsilon=0.025 / 8)
        for lam in found.lambdas
    )
    assert f"that bound is {np.ceil(1000 * strict) / 1000:.3f}" in found.assumptions[-1]


def test_a_bound_that_does_not_is_certified(result):
    same = compare(never=result.never, always=regression(ROWS, privileged=False, sd=1), loss=LOSS)
    assert not same.certificates.approximate
    assert "Certified" in same.details()


@pytest.mark.parametrize(("shared", "said"), [(0, []), (1, ["Under 1%"]), (40, ["About 17%"])])
def test_training_rows_in_a_holdout_are_not_scored_and_end_the_guarantee(result, shared, said):
    new, fits = linear_rows(1, rows=200), {"never": result.never, "always": result.always}
    mixed = {name: np.concatenate([ROWS[name][:shared], new[name]]) for name in new}
    found, clean = (compare(**fits, loss=LOSS, holdout=rows) for rows in (mixed, new))
    assert found.gain.guaranteed == (not shared)
    assert (found.gain.rows, found.gain.value) == (200, clean.gain.value)
    assert [w.partition(" of ")[0] for w in found.warnings if "training rows too" in w] == said


def test_copies_within_a_holdout_count_once(result):
    new, fits = linear_rows(1, rows=20), {"never": result.never, "always": result.always}
    copied = {name: np.repeat(values, 25, axis=0) for name, values in new.items()}
    gain, once = (compare(**fits, loss=LOSS, holdout=rows).gain for rows in (copied, new))
    assert gain == replace(once, guaranteed=False)


def test_a_repeated_training_row_does_not_hide_an_overlap():
    rows = {name: values[np.r_[0, :60]] for name, values in ROWS.items()}
    new = {name: np.concatenate([ROWS[name][:5], a]) for name, a in linear_rows(1, 100).items()}
    gain = compare(linear_pair(rows), loss=LOSS, holdout=new).gain
    assert (gain.rows, gain.guaranteed) == (100, False)


def test_a_refit_in_doubt_makes_the_verdict_unreliable(monkeypatch, tmp_path):
    rows = linear_rows(3, rows=30)
    rows["x"][0], rows["y"][0] = [25.0, 0.0], 45.0
    sound, refit = compare(linear_pair(rows)), learners._refit
    monkeypatch.setattr(learners, "_refit", lambda *task: (refit(*task)[0], ("It is in doubt.",)))
    doubted = compare(never=sound.never, always=sound.always)
    assert (sound.reliable, doubted.verdict) == (True, "unreliable")
    doubted.save(tmp_path / "run.nc")
    assert lupi.load(tmp_path / "run.nc").verdict == "unreliable"


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_a_kl_divergence_that_lacks_a_term_is_not_certified():
    pair = linear_pair(linear_rows(0, rows=20), loss=LOSS)
    with pair.always:
        pm.MvNormal("side", cov=np.eye(2), observed=np.array([[1.0, np.nan], [2.0, 3.0]]))
    result = compare(pair, tolerance=0.05)
    assert result.certificates is None
    assert "lacks a term" in result.absent["certificates"]
