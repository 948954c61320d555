"""Planted columns come first, and suspects are flagged."""

import json

import numpy as np
import pandas as pd
import pytest

import pymc_lupi as lupi

QUIET = {"cores": 1, "random_seed": 1, "progressbar": False, "tolerance": 0.05}


def planted(seed, *, useless, rows=200, features=15):
    """``lab`` shifts the target, and ``rater`` is the size of its noise."""
    rng = np.random.default_rng(seed)
    x, lab, rater = rng.normal(size=(rows, features)), rng.normal(size=rows), rng.random(rows) < 0.4
    noise = np.where(rater, 3.0, 0.3) * rng.normal(size=rows)
    frame = pd.DataFrame(x).add_prefix("x")
    frame[[f"u{i}" for i in range(useless)]] = rng.normal(size=(rows, useless))
    return frame, x @ rng.normal(size=features) / 2, {"lab": lab, "rater": rater}, noise


@pytest.fixture(scope="module")
def frame():
    frame, signal, columns, noise = planted(1, useless=1, rows=80, features=2)
    y = signal + 3 * columns["lab"] + noise
    invoice = y + 0.2 * np.random.default_rng(2).normal(size=80)
    names = [f"person {i}" for i in range(80)]
    return frame.assign(lab=columns["lab"], invoice=invoice, name=names, site=1, y=y)


@pytest.fixture(scope="module")
def result(frame):
    candidates = ["u0", "lab", "invoice", "name", "site"]
    return lupi.screen(frame, target="y", privileged=candidates, **QUIET)


def test_each_candidate_gets_its_flags_and_advice(result):
    assert [(c.name, c.flags, c.advice, c.oracle_rank) for c in result.candidates] == [
        ("invoice", ("leak",), "suspect", 1),
        ("lab", (), "collect_always", 2),
        ("u0", (), "no_detectable_gain", 3),
        ("name", ("identifier",), "suspect", None),
        ("site", ("unusable",), "no_detectable_gain", None),
    ]
    assert result.reliable


def test_a_trial_is_the_comparison_of_that_column_with_a_wider_interval(frame, result):
    pair = lupi.from_table(frame, target="y", privileged="lab", features=["x0", "x1"])
    alone, trial = lupi.compare(pair, **QUIET), result.candidates[1].measured_always
    gap = trial.delta_z.minus(alone.delta_z)
    assert abs(gap.value) < 4 * gap.mcse
    assert trial.oracle_gain.value == pytest.approx(alone.oracle_gain.value, abs=0.01)
    assert result.record.confidence == pytest.approx(1 - 0.05 / 6)
    assert trial.oracle_gain.lower < alone.oracle_gain.lower


def test_it_prints_and_survives_saving(result, tmp_path):
    result.save(tmp_path / "screen.nc")
    loaded = lupi.load(tmp_path / "screen.nc")
    assert (loaded.to_dict(), loaded.details()) == (result.to_dict(), result.details())
    first = json.loads(json.dumps(result.to_dict(), allow_nan=False))["candidates"][0]
    assert all(first[key] for key in ("name", "delta_z", "oracle_gain", "gain", "placebo"))


def test_a_candidate_does_not_depend_on_the_others_or_on_a_resume(frame, result, tmp_path):
    options = {"target": "y", "features": ["x0", "x1"], "checkpoint": tmp_path, **QUIET}
    first = lupi.screen(frame, privileged="lab", **options)
    assert first.candidates[0].trials[0].delta_z == result.candidates[1].trials[0].delta_z
    assert lupi.screen(frame, privileged="lab", **options).to_dict() == first.to_dict()
    with pytest.raises(lupi.LupiError, match="checkpoint"):
        lupi.screen(frame.assign(lab=-frame["lab"]), privileged="lab", **options)


@pytest.mark.slow
def test_two_cores_give_the_same_numbers(frame, result):
    candidates = ["u0", "lab", "invoice", "name", "site"]
    again = lupi.screen(frame, target="y", privileged=candidates, **QUIET | {"cores": 2})
    assert again.to_dict() == result.to_dict()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lab", "rater"])
def test_a_planted_column_comes_first_among_nine_useless_ones(name):
    frame, signal, columns, noise = planted(2, useless=9)
    frame[name], frame["y"] = columns[name], signal + noise + (name == "lab") * columns["lab"]
    candidates = [*(f"u{i}" for i in range(9)), name]
    result = lupi.screen(frame, target="y", privileged=candidates, **QUIET)
    assert (result.by_oracle_gain if name == "lab" else result.by_gain)[0] == name
    assert {c.advice for c in result.candidates if c.name != name} == {"no_detectable_gain"}
