"""A pipe gets UTF-8, whatever code page the system would give it."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import pymc_lupi as lupi

CLASSES = ["< 5 cm", "≥ 5 cm"]


def piped(folder, code_page, *arguments):
    command = [sys.executable, "-m", "pymc_lupi", *arguments]
    environment = os.environ | {"PYTHONIOENCODING": code_page}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
    return done.stdout.decode("utf-8"), done.stderr.decode("utf-8")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipes")
    age, lab = np.random.default_rng(0).normal(size=(2, 40))
    rows = pd.DataFrame({"wiek_ż": age, "lab": lab, "y": np.where(age + lab > 0, *CLASSES)})
    rows.to_csv(folder / "rows.csv", index=False)
    rows[:1].assign(id="Łódź-1").to_csv(folder / "new.csv", index=False)
    options = {"methods": [], "assess": False, "random_seed": 1, "cores": 1, "progressbar": False}
    lupi.train(rows, target="y", privileged="lab", **options).save(folder / "run.nc")
    return folder


def test_predictions_keep_their_identifiers_and_classes(folder):
    text, _ = piped(folder, "cp1252", "predict", "run.nc", "new.csv", "--keep", "id")
    header, row = text.splitlines()
    assert header.split(",") == ["id", *CLASSES]
    assert row.startswith("Łódź-1,")


@pytest.mark.slow
@pytest.mark.parametrize("code_page", ["cp1252", "cp437", "cp932", "ascii"])
def test_json_summaries_and_errors_keep_their_letters(folder, code_page):
    text, _ = piped(folder, code_page, "predict", "run.nc", "new.csv", "--keep", "id", "--json")
    assert json.loads(text)[0]["id"] == "Łódź-1"
    train = ["train", "rows.csv", "--privileged", "lab", "--cores", "1", "--target"]
    assert CLASSES[1] in piped(folder, code_page, *train, "y")[0]
    assert "wiek_ż" in piped(folder, code_page, *train, "absent")[1]
