"""From a saved spreadsheet with empty targets to a predictor, a report and editable models."""

import io
import json
import runpy

import pandas as pd
import pytest
from typer.testing import CliRunner

import pymc_lupi as lupi
from pymc_lupi.cli.app import app
from tests.cases import table_cases as cases

ROWS = cases.surrogate(1, 40, 200, "binary")
OPTIONS = ["--target", "y", "--privileged", "lab", "--seed", "1", "--cores", "1"]


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    ROWS.to_csv(folder / "data.csv", sep=";", decimal=",", index=False, encoding="utf-16")
    ROWS[cases.FEATURES][:5].to_csv(folder / "new.csv", index=False)
    files = {"out": "run.nc", "report": "report.html", "write-models": "models.py"}
    outputs = [f"--{flag}={folder / name}" for flag, name in files.items()]
    done = invoke("train", folder / "data.csv", *OPTIONS, *outputs, "--json")
    assert done.exit_code == 0, done.stderr
    (folder / "printed.json").write_text(done.stdout, encoding="utf-8")
    return folder


def test_the_file_gives_the_frame_s_result(folder):
    printed = json.loads((folder / "printed.json").read_text(encoding="utf-8"))
    expected = cases.train(ROWS).to_dict()
    assert printed == lupi.load(folder / "run.nc").to_dict()
    assert (printed["kind"], printed["n"], printed["n_unlabelled"]) == ("training", 40, 200)
    assert printed["gain"]["value"] == pytest.approx(expected["gain"]["value"])
    assert "which models carry the weight" in (folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("use", [None, "recommended", "deployed", "baseline"])
def test_predict_uses_the_recommended_model_unless_told_otherwise(folder, use):
    done = invoke("predict", folder / "run.nc", folder / "new.csv", *["--use", use] * bool(use))
    expected = getattr(lupi.load(folder / "run.nc"), use or "recommended").predict(ROWS[:5])
    assert pd.read_csv(io.StringIO(done.stdout)).values == pytest.approx(expected.values, abs=1e-5)


def test_the_written_models_are_the_leading_method_s(folder):
    written = runpy.run_path(folder / "models.py")["pair"]
    own = lupi.from_table(ROWS, target="y", privileged="lab", method="surrogate")
    point = {name: value + 1 for name, value in own.always.initial_point().items()}
    found, expected = (p.always.compile_logp(mode="FAST_COMPILE")(point) for p in (written, own))
    assert found == pytest.approx(expected)


def test_bad_input_exits_with_2(folder):
    done = invoke("train", folder / "data.csv", *OPTIONS, "--event", "age")
    assert done.exit_code == 2
    assert "line 2, column 'age': the event must be 1" in " ".join(done.stderr.split())


def test_the_flags_say_how_the_rows_were_sampled(tmp_path):
    path, numbers = tmp_path / "data.csv", ROWS.index
    ROWS.assign(order=numbers, w=1 + numbers % 3).to_csv(path, index=False)
    flags = ["--time", "order", "--weights", "w", "--independent", "--no-assess", "--json"]
    done = invoke("train", path, *OPTIONS, *flags)
    sampling = json.loads(done.stdout)["table"]["sampling"]
    assert (sampling["time"], sampling["weights"]) == ("order", "w")
