"""Files that the releases numbered 0.1.0 saved must open whole, for ever."""

import gzip
import html
import json
import pickle
import subprocess
import sys

import pytest

import pymc_lupi as lupi
from tests.marks import mostly_slow
from tests.results.format_1 import make_methods, make_pickles, make_predictors
from tests.results.format_1.make import FOLDER, facts_of

NAMES = ("fit", "ranking", "comparison", "table", "screening", "first_look")


def assert_still_says(now, then, where=""):
    """Later releases may add keys, but may change nothing that was there."""
    if isinstance(then, dict):
        for key in then.keys() - {"schema"}:
            assert_still_says(now[key], then[key], f"{where}/{key}")
    elif isinstance(then, list):
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_still_says(*pair, f"{where}/{index}")
    else:
        assert now == (pytest.approx(then, rel=1e-9) if isinstance(then, float) else then), where


@pytest.mark.parametrize("name", NAMES)
def test_the_numbers_the_draws_and_the_predictions_are_unchanged(name):
    then = json.loads((FOLDER / f"{name}.json").read_text())
    assert_still_says(facts_of(lupi.load(FOLDER / f"{name}.nc")), then)


@pytest.mark.parametrize("method", make_methods.RUNS)
def test_a_table_run_of_each_method_predicts_as_it_did(method):
    then = json.loads((make_methods.FOLDER / f"{method}.json").read_text())
    result = lupi.load(make_methods.FOLDER / f"{method}.nc")
    with pytest.warns(UserWarning, match="the average stands in"):
        predicted = make_methods.predictions_of(result)
    assert_still_says({"json": result.to_dict(), "predicted": predicted}, then)


@pytest.mark.parametrize("path", sorted(make_predictors.FOLDER.glob("*.nc")), ids=lambda p: p.stem)
def test_trainings_predictors_and_snapshots_predict_as_they_did(path):
    then = json.loads(path.with_suffix(".json").read_text())
    if path.stem == "training_lost":  # That release recommended the stack that had lost.
        then["recommended"] = then["baseline"]
    assert_still_says(make_predictors.facts_of(lupi.load(path), path.stem), then)


@pytest.mark.parametrize("name", make_pickles.SAVED)
def test_a_pickle_says_what_its_file_did(name):
    pickled = gzip.decompress(make_pickles.path_of(name).read_bytes())
    if b"StringDtype" in pickled:
        pytest.importorskip("pandas", "3", reason="No older pandas reads its pickled text.")
    result = pickle.loads(pickled)
    then = json.loads((FOLDER / f"{name}.json").read_text())
    now = make_predictors.facts_of(result, name) if "/" in name else facts_of(result)
    assert_still_says(now, then)
    assert result.details() == lupi.load(FOLDER / f"{name}.nc").details()


def test_a_pickled_estimator_predicts_as_it_did_in_a_new_process():
    code = """
import gzip, pickle, sys, numpy as np
estimator, then = pickle.load(gzip.open(sys.argv[1]))
from sklearn.base import clone
from tests.results.format_1.make_pickles import rows
np.testing.assert_allclose(estimator.predict(rows()[0]), then, rtol=1e-9)
assert clone(estimator).get_params()["privileged"] == [1]
"""
    path = make_pickles.path_of("estimator")
    subprocess.run([sys.executable, "-c", code, path], cwd=FOLDER.parents[2], check=True)


def test_the_runs_predict_without_pymc_and_only_tram_s_baseline_was_not_stored():
    code = f"""
import sys, pymc_lupi as lupi
for method in {list(make_methods.RUNS)}:
    run = lupi.load(f"{{method}}.nc")
    for predictor in (run.deployed, run.baseline):
        try:
            assert predictor.predict({{"dose": [20], "ward": ["north"]}}).notna().all(axis=None)
        except lupi.LupiError as error:
            print(method, predictor.record.model, error)
assert not {{"pymc", "pytensor"}} & set(sys.modules)
"""
    said = subprocess.check_output([sys.executable, "-c", code], cwd=make_methods.FOLDER, text=True)
    [line] = said.splitlines()
    assert line.startswith("tram baseline This run was saved by the first release")


def test_a_builder_s_note_still_stands_beside_the_potential():
    text = lupi.load(make_methods.FOLDER / "svm_plus.nc").details()
    assert text.index("Potential:") < text.index("The always-PI loss") < text.index("Transfer:")


@pytest.mark.parametrize("name", NAMES)
def test_it_prints_and_saves_again(name, tmp_path):
    result = lupi.load(FOLDER / f"{name}.nc")
    result.save(tmp_path / "again.nc")
    assert lupi.load(tmp_path / "again.nc").details() == result.details()
    assert str(result).splitlines()[0] in html.unescape(result._repr_html_())


@pytest.mark.parametrize("name", mostly_slow(NAMES[:4], {"table"}))
def test_it_becomes_a_report(name, tmp_path):
    page = lupi.report(FOLDER / f"{name}.nc", tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<figure>" in page
    assert "elpd_loo" in page
