"""What a saved file gives away about single rows, by default and with ``share=False``."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from typer.testing import CliRunner

import pymc_lupi as lupi
from pymc_lupi.api.result import Result
from pymc_lupi.cli.app import app
from pymc_lupi.results.table import LeftOutRows
from tests.reporting import records
from tests.results.format_1.make import FOLDER, NEW_ROWS

ROWS = 31
SMALL = {"draws": 50, "tolerance": 0.1, "cores": 1, "random_seed": 1}
X, LAB, NOISE = np.random.default_rng(0).normal(size=(3, ROWS))
Y = X + LAB + NOISE
PATIENTS = [f"patient-{row}" for row in range(ROWS)]


def regression(privileged):
    with pm.Model(coords={"patient": PATIENTS}) as model:
        mean = pm.Normal("w") * pm.Data("x", X, dims="patient")
        if privileged:
            mean += pm.Normal("v") * pm.Data("lab", LAB, dims="patient")
        pm.Normal("y", pm.Deterministic("mean", mean), 1, observed=Y, dims="patient")
    return model


@pytest.fixture(scope="module")
def comparison():
    return lupi.compare(never=regression(False), always=regression(True), **SMALL)


def shared(result, folder):
    result.save(folder / "shared.nc", share=True)
    return lupi.load(folder / "shared.nc")


def arrays_in(path):
    tree = xr.load_datatree(path)
    return {f"{node.path}/{name}": x for node in tree.subtree for name, x in node.variables.items()}


def record_in(path):
    return xr.load_datatree(path).attrs["record"]


def test_least_squares_finds_the_pi_in_an_unshared_file_and_saving_says_so(
    comparison, tmp_path, caplog, capsys
):
    comparison.save(tmp_path / "run.nc", share=False)
    oracle = xr.load_datatree(tmp_path / "run.nc")["always"]
    w, v = (oracle["posterior"][name].to_numpy().ravel() for name in "wv")
    # −(y − w x − v lab)² / 2 is linear in these products, and the coefficient of v is y · lab.
    design = np.column_stack([np.ones_like(w), w, v, w * w, w * v, v * v])
    solved = np.linalg.lstsq(design, oracle["log_likelihood/y"].to_numpy().reshape(-1, ROWS))[0]
    np.testing.assert_allclose(solved[2] / oracle["observed_data/y"], LAB, atol=1e-6)
    [notice] = caplog.messages
    assert "privileged values" in notice
    assert "share=True" in notice
    assert not capsys.readouterr().out


def test_a_shared_comparison_holds_only_the_parameters_draws(comparison, tmp_path, caplog):
    loaded, path = shared(comparison, tmp_path), tmp_path / "shared.nc"
    names = {name for name in arrays_in(path) if not name.endswith(("/chain", "/draw"))}
    assert names == {f"/{side}/posterior/w" for side in ("never", "always", "lupi")} | {
        "/always/posterior/v"
    }
    assert b"patient" not in path.read_bytes()
    assert not any(value.tobytes() in path.read_bytes() for value in (*X, *LAB, *Y))
    assert (loaded.to_dict(), loaded.details()) == (comparison.to_dict(), comparison.details())
    new = {"x": [0.5, -1.0]}
    expected = comparison.predict(new)
    pd.testing.assert_frame_equal(loaded.predict(new, model=regression(False)), expected)
    loaded.save(tmp_path / "again.nc")
    assert not caplog.messages


def test_a_shared_result_is_reported_with_what_it_lacks(comparison, tmp_path):
    loaded = shared(comparison, tmp_path)
    page = lupi.report(loaded, tmp_path / "report.html").read_text(encoding="utf-8")
    assert "What each model learned" in page
    assert "keeps only with share=False" in page
    with pytest.raises(lupi.LupiError, match="share=True"):
        lupi.plots.plot_posteriors(loaded, var_names="mean")


def latent(w):
    pm.Normal("y", pm.Normal("own", w, shape=ROWS // 4), observed=Y[: ROWS // 4])


def imputed_by_hand(w):
    lab = pt.as_tensor(LAB)[[2, 9, 11]].set(pm.Normal("own", shape=3))
    pm.Normal("y", w * lab, observed=Y)


def random_walk(w):
    steps = pm.Normal("own", shape=4)
    pm.Normal("y", pt.concatenate([w[None], w + steps.cumsum()]), observed=Y[:5])


def summed_potential(w):
    pm.Potential("y", -((Y[:5] - pm.Normal("own", w, shape=5)) ** 2).sum())


def rows_last(w):
    pm.Normal("y", pm.Normal("own", w, shape=5), observed=Y[:10].reshape(2, 5))


def row_by_row(w):
    for row in range(3):
        mean = pm.Deterministic(f"mean_{row}", w * LAB[row])
        pm.Normal(f"y_{row}", mean + pm.Normal(f"own_{row}"), observed=Y[row])


def some_rows(w):
    pm.Deterministic("first", w * LAB[:5])
    pm.Deterministic("one", pm.Normal("own", w, shape=4)[0])
    pm.Normal("y", pm.modelcontext(None)["own"], observed=Y[:4])


@pytest.mark.parametrize(
    "rest",
    [latent, imputed_by_hand, random_walk, summed_potential, rows_last, row_by_row, some_rows],
)
def test_variables_of_single_rows_are_left_out(rest, tmp_path):
    with pm.Model() as model:
        rest(pm.Normal("w"))
    trace = shared(lupi.evidence(model, **SMALL), tmp_path).trace
    assert set(trace.children) == {"posterior"}
    assert list(trace["posterior"].data_vars) == ["w"]


def test_no_digest_is_of_a_single_row(tmp_path):
    with pm.Model() as model:
        row_by_row(pm.Normal("w"))
    fit = lupi.evidence(model, **SMALL)
    loaded = shared(fit, tmp_path)
    assert loaded.record.observed.keys() == fit.record.observed.keys()
    assert set(loaded.record.observed.values()).isdisjoint(fit.record.observed.values())


def test_groups_and_functions_of_parameters_stay(tmp_path):
    with pm.Model(coords={"site": list("abc")}) as model:
        effect = pm.Deterministic("effect", pm.Normal("z", dims="site") * [1.0, 2.0, 3.0])
        pm.Normal("y", effect[np.minimum(np.arange(ROWS) // 15, 2)], observed=Y)
    posterior = shared(lupi.evidence(model, **SMALL), tmp_path).trace["posterior"]
    assert set(posterior.data_vars) == {"z", "effect"}
    assert list(posterior["site"].values) == list("abc")


@pytest.mark.parametrize("kind", records.EVERY_KIND)
def test_every_kind_can_be_shared(kind, tmp_path):
    result = Result(records.EVERY_KIND[kind]())
    loaded = shared(result, tmp_path)
    assert not [x for x in arrays_in(tmp_path / "shared.nc").values() if records.ROWS in x.shape]
    assert str(loaded).splitlines()[0] == str(result).splitlines()[0]
    assert shared(loaded, tmp_path).to_dict() == loaded.to_dict()


@pytest.mark.parametrize("name", ["fit", "ranking", "comparison", "table"])
def test_a_file_of_the_first_release_can_be_shared(name, tmp_path):
    result = lupi.load(FOLDER / f"{name}.nc")
    loaded = shared(result, tmp_path)
    arrays = arrays_in(tmp_path / "shared.nc")
    assert all("/posterior/" in name and 30 not in x.shape for name, x in arrays.items())
    assert any(x.ndim == 3 for x in arrays.values())
    if name == "table":
        assert loaded.to_dict() == result.to_dict()
        new = pd.DataFrame(NEW_ROWS)
        pd.testing.assert_frame_equal(loaded.predict(new), result.predict(new))


@pytest.mark.parametrize("make", [records.screening, records.comparison])
def test_lines_and_cells_are_left_out_of_the_words(make, tmp_path):
    warning = "Column lab2 has the value -99917.5, and 'lab2' has 'Smith' in 2 of the 23 rows."
    table = replace(
        records.screening(names=("lab2", "b", "c", "d")).table,
        left_out_rows=(LeftOutRows((7001, 7002), "outcome is missing"),),
        notes=("Skipped line 7003 (a total).", "In b, letter case was ignored in SMITH."),
        warnings=(warning,),
    )
    record = make(table=table, warnings=(warning, "Unseen row 7004 is impossible."))
    loaded, text = shared(Result(record), tmp_path), record_in(tmp_path / "shared.nc")
    cells = ["7001", "7002", "7003", "7004", "99917", "smith"]
    assert [cell for cell in cells if cell in text.lower()] == []
    masked = "Column lab2 has the value …, and 'lab2' has … in 2 of the 23 rows."
    assert loaded.warnings[0] == masked
    assert "Left out 2 of the rows: outcome is missing." in loaded.record.table.notes


@pytest.mark.slow
def test_a_gaussian_process_predicts_from_features_that_only_an_unshared_file_holds(
    tmp_path, caplog
):
    rows = {"x": X[:12], "lab": LAB[:12], "y": Y[:12]}
    pair = lupi.from_table(rows, target="y", privileged="lab", method="gp_regression")
    result, new = lupi.compare(pair, **SMALL), {"x": [0.1, 0.7]}
    result.save(tmp_path / "run.nc", share=False)
    assert "each row's features" in caplog.text
    pd.testing.assert_frame_equal(lupi.load(tmp_path / "run.nc").predict(new), result.predict(new))
    loaded, feature = shared(result, tmp_path), json.dumps(pair.x[3, 0])
    assert feature in record_in(tmp_path / "run.nc")
    assert feature not in record_in(tmp_path / "shared.nc")
    for again in (loaded, shared(loaded, tmp_path)):
        with pytest.raises(lupi.LupiError, match=r"share=True.*features"):
            again.predict(new)


@pytest.mark.parametrize("alone", [True, False])
@pytest.mark.parametrize("levels", [("main", "rare"), (0, 1)])
def test_sums_are_withheld_if_they_give_away_a_row(alone, levels, tmp_path):
    rare = np.arange(ROWS) < (1 if alone else 2)
    ward = np.array(levels)[rare.astype(int)]
    pair = lupi.from_table({"ward": ward, "lab": LAB, "y": Y}, target="y", privileged="lab")
    kernel = {name: np.array(x) for name, x in pair.table.recipe["kernel"].items()}
    sums = np.linalg.solve(kernel["uncertainty"], kernel["coefficients"])
    assert sums[1, 0] / np.ptp(pair.x) == pytest.approx(pair.x_star[rare].sum())
    loaded = shared(Result(records.comparison(table=pair.table)), tmp_path)
    assert ("coefficients" in record_in(tmp_path / "shared.nc")) != alone
    if alone:
        with pytest.raises(lupi.LupiError, match=r"share=True.*only row.*'ward'"):
            loaded.predict({"ward": ["main"]})


def test_the_sums_of_a_table_as_wide_as_it_is_long_are_withheld(tmp_path):
    rows = pd.DataFrame(np.random.default_rng(1).normal(size=(12, 14))).add_prefix("c")
    pair = lupi.from_table(rows, target="c0", privileged="c1")
    assert shared(Result(records.comparison(table=pair.table)), tmp_path).table.recipe == {}


def test_share_cannot_go_with_include_data(tmp_path):
    with pytest.raises(lupi.LupiError, match="include_data"):
        Result(records.fit()).save(tmp_path / "run.nc", share=True, include_data=True)
    assert not list(tmp_path.iterdir())


def test_the_command_line_shares_or_says_what_it_saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(FOLDER / "fit.nc", "fit.nc")
    plain = CliRunner().invoke(app, "evidence fit.nc --json --out a.nc")
    safe = CliRunner().invoke(app, "evidence fit.nc --json --out b.nc --share")
    assert json.loads(plain.stdout) == json.loads(safe.stdout)
    assert (plain.stderr.count("privileged"), safe.stderr) == (1, "Saved: b.nc\n")
    assert set(xr.load_datatree("b.nc").children) == {"posterior"}
