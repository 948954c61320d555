"""From a saved spreadsheet to a verdict, editable models and predictions."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import pymc_lupi as lupi
from pymc_lupi.cli.app import app

FAST = ["--seed", "1", "--cores", "1", "--tolerance", "0.05"]
COLUMNS = ["--target", "Ill", "--privileged", "lab"]


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    age, lab, noise = np.random.default_rng(1).normal(size=(3, 80))
    ill = np.where(2 * age + lab + noise > 0, "=yes", "no")
    frame = pd.DataFrame({"age": 50 + 10 * age, "lab": lab, "ill": ill})
    frame.to_csv(folder / "data.csv", sep=";", decimal=",", encoding="utf-16")
    (folder / "new.csv").write_text("who,AGE\n@ann,20\nbo,80\ncy,?\n")
    return folder


@pytest.fixture(scope="module")
def compared(folder):
    outputs = ["--out", folder / "run.nc", "--write-models", folder / "models.py", "--json"]
    done = invoke("compare", folder / "data.csv", *COLUMNS, *FAST, *outputs)
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


def test_a_comparison_says_what_it_inferred(compared):
    assert compared["table"]["target"] == {
        "name": "ill",
        "kind": "binary",
        "levels": ["=yes", "no"],
    }
    assert compared["table"]["left_out_columns"][0]["name"] == "Unnamed: 0"
    assert compared["certificates"]["method"] == "progressive"


def test_the_written_models_give_the_same_answer(folder, compared):
    again = json.loads(invoke("compare", folder / "models.py", *FAST, "--json").stdout)
    assert again["delta_z"] == pytest.approx(compared["delta_z"])
    assert again["gain"]["value"] == pytest.approx(compared["gain"]["value"])


@pytest.mark.usefixtures("compared")
@pytest.mark.parametrize("use", ["recommended", "deployed", "baseline"])
def test_predict_uses_the_model_that_is_asked_for(folder, use):
    predictor = getattr(lupi.load(folder / "run.nc"), use)
    predictor.save(folder / "model.nc")
    expected = predictor.predict({"age": [20, 80]})["no"].tolist()
    for source in ([folder / "run.nc", "--use", use], [folder / "model.nc"]):
        found = json.loads(invoke("predict", *source, folder / "new.csv", "--json").stdout)
        assert [row["no"] for row in found[:2]] == pytest.approx(expected, rel=1e-9)
    other = "baseline" if predictor.to_dict()["model"] == "deployed" else "deployed"
    refused = invoke("predict", folder / "model.nc", folder / "new.csv", "--use", other)
    assert (refused.exit_code, "holds only" in refused.stderr) == (2, True)


@pytest.mark.usefixtures("compared")
def test_predict_scores_every_row_and_writes_no_formula(folder):
    done = invoke("predict", folder / "run.nc", folder / "new.csv", "--keep", "who")
    found = pd.read_csv(io.StringIO(done.stdout))
    assert (list(found), list(found["who"])) == (["who", "'=yes", "no"], ["'@ann", "bo", "cy"])
    assert found["'=yes"][0] < 0.05 < found["'=yes"][2] < 0.95 < found["'=yes"][1]
    assert "'age' is missing in 1" in done.stderr


@pytest.mark.usefixtures("compared")
def test_predict_keeps_its_input(folder):
    done = invoke("predict", folder / "run.nc", folder / "new.csv", "--out", folder / "new.csv")
    assert (done.exit_code, (folder / "new.csv").read_text()[:3]) == (2, "who")


def test_predict_keeps_rows_in_place_and_warns_of_negative_values(tmp_path):
    x, lab, noise = np.random.default_rng(1).normal(size=(3, 60))
    table, run, script = (tmp_path / name for name in ("t.csv", "run.nc", "models.py"))
    frame = pd.DataFrame({"доза": x, "lab": lab, "y": np.exp(x + noise / 3)})
    frame.to_csv(table, index=False, encoding="cp1251")
    arguments = ["--target", "y", "--privileged", "lab", "--encoding", "cp1251", "--method", "drop"]
    arguments += ["--kind", "number"]
    done = invoke("compare", table, *arguments, *FAST, "--out", run, "--write-models", script)
    assert "logarithm" in done.stdout
    (frame + 0.1).to_csv(table := tmp_path / "new.csv", index=False, encoding="cp1251")
    done = invoke("compare", script, "--holdout", table, *FAST, "--json")
    assert json.loads(done.stdout)["gain"]["method"] == "holdout"
    table.write_bytes("id,доза,w\nP1,-,-\n,,\nP3,-4,1\nP4,,\n".encode("cp1251"))
    done = invoke("predict", run, table, "--keep", "id")
    found = pd.read_csv(io.StringIO(done.stdout), keep_default_na=False)
    assert list(found["id"]) == ["P1", "", "P3", "P4"]
    assert list(found["mean"] < 0) == [False, False, True, False]
    assert "1 of the predictions are negative" in done.stderr


@pytest.mark.slow
def test_screen_ranks_a_group(folder):
    arguments = ["--target", "ill", "--privileged", "lab+age", "--json"]
    found = json.loads(invoke("screen", folder / "data.csv", *arguments, *FAST).stdout)
    assert [(c["name"], c["advice"]) for c in found["candidates"]] == [
        ("lab+age", "collect_always")
    ]


def test_edited_models_are_not_overwritten(folder):
    (folder / "mine.py").write_text("# edited\n")
    done = invoke("compare", folder / "data.csv", *COLUMNS, "--write-models", folder / "mine.py")
    assert (done.exit_code, (folder / "mine.py").read_text()) == (2, "# edited\n")


@pytest.mark.parametrize("command", ["compare", "screen"])
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--target", "ill", "--privileged", "labs"], "Did you mean 'lab'"),
        (["--target", "ill", "--privileged", "lab,ill"], "two roles"),
        ([*COLUMNS, "--names", "a,b"], "2 names were given"),
        ([*COLUMNS, "--decimal", ";"], "decimal mark"),
        ([*COLUMNS, "--encoding", "ascii"], "cannot be read as ascii"),
        (["--target", "ill"], "--privileged"),
    ],
)
def test_bad_input_exits_with_the_cause(folder, command, arguments, cause):
    done = invoke(command, folder / "data.csv", *arguments)
    assert (done.exit_code, done.stdout) == (2, "")
    assert cause in done.stderr
