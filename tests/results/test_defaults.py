"""Default files and pickles hold no row, and predict with the model that won."""

import io
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from typer.testing import CliRunner

import pymc_lupi as lupi
from pymc_lupi.cli.app import app
from pymc_lupi.results.sharing import for_sharing
from tests.cases.default_cases import clinic
from tests.cases.table_cases import QUIET, train
from tests.reporting import records
from tests.results.format_1 import make, make_methods, make_predictors

USES = make_predictors.USES
NEW = clinic(1, 4)
SMALL = QUIET | {"draws": 50, "tolerance": 0.1}


def compare(rows, method):
    return lupi.compare(lupi.from_table(rows, target="y", privileged="lab", method=method), **SMALL)


@pytest.fixture(scope="module")
def dropped():
    return compare(clinic(rows=160), "drop")


@pytest.fixture(scope="module")
def trained():
    return train(clinic(rows=160))


def copies(result, folder):
    result.save(folder / "default.nc")
    return lupi.load(folder / "default.nc"), pickle.loads(pickle.dumps(result))


def groups_of(trace):
    return set(trace.children)


@pytest.mark.parametrize("run", ["dropped", "trained"])
def test_all_four_predictors_survive(run, request, tmp_path, caplog):
    result = request.getfixturevalue(run)
    for copy in copies(result, tmp_path):
        assert copy.details() == result.details()
        for use in USES:
            expected = getattr(result, use).predict(NEW)
            assert getattr(copy, use).predict(NEW).equals(expected)
    for use in USES:
        for copy in copies(getattr(result, use), tmp_path):
            assert copy.predict(NEW).equals(getattr(result, use).predict(NEW))
    assert not caplog.messages


def test_a_comparison_and_its_sides_keep_only_their_draws(dropped, tmp_path):
    for copy in copies(dropped, tmp_path):
        assert groups_of(copy.never.trace) == groups_of(copy.always.trace) == {"posterior"}
    for copy in copies(dropped.always, tmp_path):
        assert groups_of(copy.trace) == {"posterior"}
    for options in ({"share": False}, {"include_data": True}):
        dropped.save(tmp_path / "whole.nc", **options)
        whole = lupi.load(tmp_path / "whole.nc")
        assert "log_likelihood" in groups_of(whole.always.trace)
        assert ("constant_data" in groups_of(whole.always.trace)) == ("include_data" in options)
        assert groups_of(copies(whole.always, tmp_path)[0].trace) == {"posterior"}


@pytest.mark.parametrize("name", ["fit", "ranking"])
def test_a_lone_fit_and_a_ranking_keep_their_observed_data(name, tmp_path):
    for copy in copies(lupi.load(make.FOLDER / f"{name}.nc"), tmp_path):
        assert all("observed_data" in groups_of(trace) for trace in make.traces_of(copy))


def test_predict_uses_the_baseline_after_a_loss(dropped, tmp_path, monkeypatch):
    assert dropped.verdict == "deploy_never"
    expected = dropped.baseline.predict(NEW)
    assert dropped.predict(NEW).equals(expected)
    monkeypatch.chdir(tmp_path)
    dropped.save("run.nc")
    NEW.to_csv("new.csv", index=False)
    printed = CliRunner().invoke(app, "predict run.nc new.csv")
    np.testing.assert_allclose(pd.read_csv(io.StringIO(printed.stdout)), expected, rtol=1e-5)
    assert not printed.stderr


def test_a_training_recommends_its_baseline_after_a_loss(tmp_path):
    lost, rows = lupi.load(make_predictors.FOLDER / "training_lost.nc"), make_predictors.table(3, 3)
    assert str(lost).startswith("Keep the baseline")
    page = lupi.report(lost, tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Rejected" in page
    assert "Recommended" not in page
    for predictor in (lost, lost.recommended, *copies(lost.recommended, tmp_path)):
        assert predictor.predict(rows).equals(lost.baseline.predict(rows))
    assert lost.recommended.effects().equals(lost.baseline.effects())
    assert lost.recommended.record.caution is None


def test_snapshots_that_differ_by_few_rows_are_left_out(tmp_path, caplog):
    rows = clinic(rows=15)
    result = train(rows)
    tables = [snapshot.table for snapshot in result.certificates.snapshots]
    sums = [table.rows_used * table.target.center for table in tables]
    assert np.isclose(np.diff(sums)[:, None], rows["y"].to_numpy()).any()
    for copy in copies(result, tmp_path):
        assert copy.certificates.snapshots == ()
        assert copy.certificates.lupi_upper == result.certificates.lupi_upper
        assert copy.predict(NEW).equals(result.predict(NEW))
        with pytest.raises(lupi.LupiError, match="share=False"):
            _ = copy.certified
    assert ["snapshots" in message for message in caplog.messages] == [True, True]
    with pytest.raises(lupi.LupiError, match=r"snapshots.*share=False"):
        result.certified.save(tmp_path / "model.nc")
    assert not (tmp_path / "model.nc").exists()


def test_snapshots_that_differ_by_one_patient_are_left_out():
    rows = clinic(rows=96).assign(patient=np.arange(96) // 12)
    result = train(rows, groups="patient", methods=[])
    assert result.certificates.snapshots
    assert pickle.loads(pickle.dumps(result)).certificates.snapshots == ()


def test_snapshots_that_differ_by_one_measured_value_are_left_out():
    rows = clinic(rows=160).assign(load=lambda table: table["dose"][:6] ** 2)
    result = train(rows, methods=[])
    assert result.certificates.snapshots
    assert pickle.loads(pickle.dumps(result)).certificates.snapshots == ()


def test_a_stack_does_not_hold_the_only_row_of_a_level():
    rows = clinic(rows=300).assign(ward=["rare", *["main"] * 299])
    rows.loc[0, ["age", "dose"]] = 75, -2.5
    stack = pickle.loads(pickle.dumps(train(rows, assess=False).recommended)).record.trace
    held = [node["covariance"] for node in stack.children.values() if "covariance" in node]
    assert len(held) > 2
    for covariance in held:
        np.testing.assert_allclose(covariance[0, 3, :3], 0, atol=1e-12)


def test_a_kernel_does_not_hold_the_only_measured_row_of_a_level():
    rows = clinic(rows=40).assign(ward=np.resize(["a", "a", "b"], 40))
    rows.loc[rows.index[rows["ward"] == "b"][1:], "lab"] = np.nan
    table = lupi.from_table(rows, target="y", privileged="lab").table
    assert "kernel" in table.recipe
    assert for_sharing(records.comparison(table=table)).table.recipe == {}


def test_a_gaussian_process_is_not_saved_with_its_features(tmp_path, caplog):
    result = lupi.load(make_predictors.FOLDER / "comparison_gp_regression.nc")
    feature = result.table.recipe["x"][3][0]
    for write in (pickle.dumps, lambda predictor: predictor.save(tmp_path / "model.nc")):
        for use in USES:
            with pytest.raises(lupi.LupiError, match="share=False"):
                write(getattr(result, use))
    result.save(tmp_path / "run.nc")
    assert "the training rows' features" in caplog.text
    assert repr(feature) not in xr.load_datatree(tmp_path / "run.nc").attrs["record"]
    assert np.array(feature, ">f8").tobytes() not in pickle.dumps(result)
    assert np.array(feature, ">f8").tobytes() in pickle.dumps(result.table)


@pytest.mark.parametrize(
    "method", sorted(set(make_methods.RUNS) - {"gp_regression", "gp_classification"})
)
def test_every_other_method_predicts_from_its_default_file(method, tmp_path):
    result, rows = lupi.load(make_methods.FOLDER / f"{method}.nc"), make_methods.table()
    for copy in copies(result, tmp_path):
        assert copy.deployed.predict(rows).equals(result.deployed.predict(rows))


def test_the_baseline_predicts_where_the_kernel_would_reveal_a_row(tmp_path, caplog):
    rows = clinic(rows=30).assign(ward=["rare", *["main"] * 29])
    result, new = compare(rows, "marginalize"), NEW.assign(ward="main")
    loaded = copies(result, tmp_path)[0]
    assert "only row of a level of 'ward'" in caplog.text
    assert loaded.baseline.predict(new).equals(result.baseline.predict(new))
    assert copies(result.baseline, tmp_path)[0].predict(new).equals(result.baseline.predict(new))
    with pytest.raises(lupi.LupiError, match="share=False"):
        loaded.deployed.predict(new)


def test_a_deterministic_that_is_not_saved_is_not_missed(tmp_path):
    rows = clinic(rows=20)

    def model(*columns):
        with pm.Model() as built:
            weights = {name: pm.Normal(f"w_{name}") for name in columns}
            pm.Deterministic("curve", weights["dose"] * np.linspace(0, 1, 20))
            mean = sum(weights[name] * pm.Data(name, rows[name]) for name in columns)
            pm.Normal("y", mean, observed=(rows["y"] - 100) / 10)
        return built

    result = lupi.compare(never=model("dose"), always=model("dose", "lab"), **SMALL)
    for use in USES:
        predictor, new = getattr(result, use), {"dose": [1.0]}
        copy = copies(predictor, tmp_path)[0]
        assert copy.predict(new, model=model("dose")).equals(predictor.predict(new))


def test_the_command_line_saves_rows_only_if_asked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clinic(rows=20).to_csv("rows.csv", index=False)
    command = "train rows.csv --target y --privileged lab --cores 1 --seed 1 --out run.nc"
    assert "save with --no-share" in CliRunner().invoke(app, command).stderr
    assert not lupi.load("run.nc").certificates.snapshots
    assert CliRunner().invoke(app, f"{command} --no-share").stderr == "Saved: run.nc\n"
    assert lupi.load("run.nc").certificates.snapshots


def test_a_damaged_heap_of_strings_is_an_error_and_not_a_hang(tmp_path):
    saved = (make.FOLDER / "table.nc").read_bytes()
    heaps = [place for place in range(len(saved)) if saved.startswith(b"GCOL", place)]
    for k, start in enumerate(heaps):
        damaged = saved[: start + 16] + bytes(512) + saved[start + 528 :]
        (tmp_path / f"{k}.nc").write_bytes(damaged)
    code = """
import pathlib, pymc_lupi as lupi
from pymc_lupi.cli.model_files import read_trace
for path in pathlib.Path().glob("*.nc"):
    for read in (lupi.load, read_trace):
        try:
            read(path)
        except lupi.LupiError as error:
            print(error)
"""
    said = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, text=True, timeout=300
    )
    assert said.count("is damaged") == said.count("not a whole netCDF") == len(heaps) > 1
