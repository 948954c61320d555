"""A table's progressive certificate, and the predictor that it is about."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pymc_lupi as lupi
from pymc_lupi.assessment.progressive import Schedule
from pymc_lupi.execution.workers import Workers
from pymc_lupi.methods.learners import pair_progression
from pymc_lupi.methods.registry import METHODS, method_named
from pymc_lupi.tables.dataset import Units
from tests.comparison.worlds import World
from tests.marks import mostly_slow
from tests.methods.test_contract import table as contract_table

ROLES = {"target": "y", "privileged": "lab"}
WORLD = World(150, 2, 1.0)


def train(rows, **options):
    return lupi.train(rows, **ROLES, random_seed=1, cores=1, progressbar=False, **options)


def certify(rows, loss=None, seed=1, **options):
    """What ``compare`` would certify, without its fits to all the rows."""
    pair = replace(lupi.from_table(rows, **ROLES | options), **({"loss": loss} if loss else {}))
    units = Units(np.arange(len(pair.y)) if pair.groups is None else pd.factorize(pair.groups)[0])
    return pair_progression(pair).certify(units, 0.025, seed, Workers.inline())


def messy(rows=100):
    rng = np.random.default_rng(0)
    frame = World(rows, 2, 1.0).table("number", rng).assign(ward=rng.choice(list("abc"), rows))
    return frame.assign(x1=frame["x1"].mask(rng.random(rows) < 0.2))


@pytest.fixture(scope="module")
def trained():
    return train(World(60, 1, 1.0).table("number", np.random.default_rng(0)))


@pytest.mark.parametrize("method", mostly_slow(METHODS, {"marginalize"}))
def test_no_snapshot_depends_on_a_row_that_is_scored_later(method):
    kind = method_named(method).tags.kinds[0]
    rows = messy() if kind == "number" else messy().assign(y=lambda t: (t["lab"] > 0) * 1)
    blocks, changed = Schedule.of(Units(np.arange(100)), 1).blocks, rows.copy()
    later = ~blocks[3].train
    changed.loc[later, ["x0", "lab"]] *= 3
    changed.loc[later, "x1"], changed.loc[later, "ward"] = np.nan, "d"
    # Other targets change the last digit of the earlier ones, which TRAM's training amplifies.
    if kind == "number" and method != "tram":
        changed.loc[later, "y"] *= 2
    loss = "crps:-99,199" if kind == "number" else None
    ours, theirs = (
        certify(each, loss, method=method, kind=kind).snapshots for each in (rows, changed)
    )

    def same(one, other):
        arrays = [[a for node in s.trace.subtree for a in node.values()] for s in (one, other)]
        pairs = [(a, b) for a, b in zip(*arrays, strict=True) if hasattr(a, "dtype")]
        return one.table.features == other.table.features and all(
            np.allclose(a, b, atol=1e-5) for a, b in pairs
        )

    assert all(map(same, ours[:4], theirs[:4]))
    assert ours[4].table.features != theirs[4].table.features


def test_a_row_with_no_target_teaches_unless_its_group_is_yet_to_be_scored():
    rows = World(120, 1, 1.0, 3).table("number", np.random.default_rng(0))
    rows["y"] = rows["y"].mask((np.arange(120) % 3 == 0) | (rows["site"] >= 30))
    found = certify(rows, method="surrogate", groups="site")
    warm = Schedule.of(Units(np.arange(60) // 2), 1).warm_up[::2]
    seen = rows["site"].isin(np.flatnonzero(warm)) | (rows["site"] >= 30)
    assert found.snapshots[0].table.features[0].center[0] == pytest.approx(rows["x0"][seen].mean())
    assert (found.unit, found.scored) == ("group", 24)


def test_the_trivial_predictor_is_the_best_constant():
    rng = np.random.default_rng(0)
    rows = WORLD.table("binary", rng)
    rate = rows["y"].mean()
    assert certify(rows).trivial == pytest.approx(rate * (1 - rate))
    assert certify(rows, "zero_one").trivial == pytest.approx(min(rate, 1 - rate))
    rows = WORLD.table("number", rng)
    found, y = certify(rows, "crps:-1000,1000"), rows["y"].to_numpy()
    assert found.scale * found.trivial == pytest.approx(np.abs(y - y[:, None]).mean() / 2)
    found = certify(rows, "squared:1e6")
    assert found.scale * found.trivial == pytest.approx(y.var())


def test_the_scored_crps_is_near_the_best_possible_in_the_targets_units():
    found = certify(World(3000, 1, 1.0).table("number", np.random.default_rng(0)), "crps:-50,150")
    # A calibrated normal forecast scores σ/√π.
    for role, sd in (("never", 10 * 2**0.5), ("lupi", 10 * 2**0.5), ("always", 10)):
        assert found.scale * found.risks[role] == pytest.approx(sd / np.pi**0.5, rel=0.04)
    assert 0 < found.oracle_gain_lower < found.risks["never"] - found.risks["always"]
    assert found.risks["lupi"] < found.lupi_upper < found.trivial


@pytest.mark.parametrize("kind", ["number", "binary", "classes", "count"])
def test_rows_too_few_or_alike_for_a_model_still_get_a_bound(kind):
    rows = contract_table(1, kind, rows=12).drop(columns="scan")
    rows["y"] = rows["y"].where(np.arange(12) < 4, rows["y"][4])
    for seed in range(4):
        found = certify(rows, kind=kind, seed=seed)
        assert found.risks["lupi"] < found.lupi_upper <= 1


def test_a_training_reports_its_certificate_in_the_targets_units(trained):
    found, bounds = trained.to_dict()["certificates"], trained.certificates
    assert (found["method"], found["loss"], found["epsilon"]) == ("progressive", "crps", 0.025)
    assert found["scale"] == pytest.approx(np.ptp(found["window"]))
    assert found["gain_lower"] < 0 < found["trivial"] < 1
    text = " ".join(trained.details().split())
    assert f"at most {np.ceil(100 * bounds.scale * bounds.lupi_upper) / 100:.2f}" in text
    assert "average of 5 snapshots of the stack, trained on 12 to 43 of the 60 rows" in text
    assert ("do not beat it" in text) == (
        min(bounds.lupi_upper, bounds.never_upper) > bounds.trivial
    )


def test_the_certified_predictor_is_the_snapshots_mixture(trained, tmp_path):
    fresh = World(3000, 1, 1.0).table("number", np.random.default_rng(1)).drop(columns="lab")
    found = trained.certified.predict(fresh)
    assert np.sqrt(np.mean((found["mean"] - fresh["y"]) ** 2)) < 1.15 * 10 * 2**0.5
    assert 0.9 < fresh["y"].between(found["lower"], found["upper"]).mean() < 0.995
    grid = pd.DataFrame({"x0": fresh["x0"][0], "y": np.linspace(*found.iloc[0, 1:], 400)})
    mass = np.trapezoid(np.exp(trained.certified.log_score(grid)), grid["y"])
    assert mass == pytest.approx(0.95, abs=1e-4)
    trained.certified.save(tmp_path / "model.nc", share=False)
    loaded = lupi.load(tmp_path / "model.nc")
    pd.testing.assert_frame_equal(loaded.predict(fresh.tail(3)), found.tail(3))


def test_a_small_table_s_shared_file_keeps_the_bounds_and_no_snapshot(trained, tmp_path):
    trained.save(tmp_path / "run.nc", share=True)
    trained.certified.save(tmp_path / "model.nc", share=True)
    shared = lupi.load(tmp_path / "run.nc")
    assert shared.certificates == replace(trained.certificates, snapshots=())
    with pytest.raises(lupi.LupiError, match="share=False"):
        _ = shared.certified
    with pytest.raises(lupi.LupiError, match="share=True"):
        lupi.load(tmp_path / "model.nc").predict({"x0": [1.0]})


@pytest.mark.slow
def test_under_a_loss_that_is_not_convex_each_row_gets_one_snapshot():
    rows = WORLD.table("binary", np.random.default_rng(0))
    pair = lupi.from_table(rows, **ROLES, method="drop")
    result = lupi.compare(pair, loss="zero_one", random_seed=1, progressbar=False)
    p = result.certified.predict(rows.iloc[[0] * 4000])[1].round(12)
    weights = sorted(snapshot.weight for snapshot in result.certificates.snapshots)
    assert stats.chisquare(np.sort(p.value_counts()), 4000 * np.array(weights)).pvalue > 1e-3
    # Rows in different blocks agree only by chance.
    agree = np.mean(p.to_numpy()[:2000] == p.to_numpy()[2000:])
    assert agree == pytest.approx(np.square(weights).sum(), abs=0.04)
    assert "drawn at random" in result.certificates.subject


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("binary", {"loss": "zero_one"}, "not convex"),
        ("binary", {"loss": "clipped_log"}, "not convex"),
        ("binary", {"loss": lambda p, y: np.abs(p["p"] - y) ** 0.9}, "not convex"),
        ("binary", {"loss": "crps"}, "For classes, use brier"),
        ("number", {"loss": "clipped_squared:1000"}, "not convex"),
        ("number", {"loss": "brier"}, "cannot score a prediction of a number"),
        ("number", {"loss": "squared"}, "second moment"),
        ("count", {"loss": "crps:3,1"}, "the lower first"),
        ("count", {"epsilon": 0.5}, "epsilon"),
    ],
)
def test_bad_settings_are_refused(kind, options, message):
    with pytest.raises(lupi.LupiError, match=message):
        train(WORLD.table(kind, np.random.default_rng(0)), kind=kind, **options)


@pytest.mark.parametrize("case", mostly_slow(["chosen", "censored", "moment", "fit"], {"fit"}))
def test_the_reason_is_given_where_no_certificate_holds(case):
    rows = World(80, 1, 1.0).table("binary", np.random.default_rng(0))
    unlabelled = rows.assign(y=rows["y"].mask(rows["lab"] < -0.5))
    rows, options, reason = {
        "chosen": (unlabelled, {"labelled": "by_privileged"}, "privileged information decided"),
        "censored": (unlabelled.assign(seen=unlabelled["y"].notna()), {"event": "seen"}, "Censor"),
        "moment": (rows, {"loss": "squared:0.001"}, "above the declared second moment"),
        "fit": (rows, {"assess": False}, "assess=False"),
    }[case]
    result = train(rows, **options)
    assert result.to_dict()["certificates"] is None
    with pytest.raises(lupi.LupiError, match=reason):
        _ = result.certified
