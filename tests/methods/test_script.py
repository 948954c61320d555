"""The written models.py builds the very models that the table does."""

import ast
import runpy

import numpy as np
import pandas as pd
import pytest

import pymc_lupi as lupi
from pymc_lupi.methods.registry import restore
from pymc_lupi.methods.script import models_script

HOSTILE = "a'b\"\"\") + __import__('sys').exit() #"
TARGETS = {
    "number": lambda score: score,
    "binary": lambda score: np.where(score > 0, "ill", "well"),
    "classes": lambda score: np.array(["a", "b", "c"])[np.digitize(score, [-1, 1])],
    "count": lambda score: np.round(np.exp(score / 2)),
}


def written(folder, kind, *, gaps=False, **arguments):
    age, lab, scan, noise = np.random.default_rng(1).normal(size=(4, 40))
    frame = pd.DataFrame({HOSTILE: age, "lab\\": lab, "scan": scan})
    frame["y"] = TARGETS[kind](age + lab + noise)
    if gaps:
        frame.loc[::3, "scan"] = frame.loc[::4, "lab\\"] = np.nan
    source, script = folder / "it's.csv", folder / "models.py"
    frame.to_csv(source, index=False)
    arguments = {"features": [HOSTILE], "privileged": ["lab\\", "scan"]} | arguments
    arguments |= {"target": "y", "kind": kind}
    pair = lupi.from_table(source, **arguments)
    script.write_text(models_script(pair, source, arguments, script))
    return pair, script


def log_densities(model):
    rng = np.random.default_rng(2)
    start = sorted(model.eval_rv_shapes().items())
    names = {value.name for value in model.value_vars}
    point = {name: rng.normal(0, 0.3, shape) for name, shape in start if name in names}
    return model.compile_logp(sum=False, mode="FAST_COMPILE")(point)


def cases():
    quick = {("number", "marginalize", False), ("classes", "marginalize", True)}
    every = [(k, m, g) for k in TARGETS for m in ("marginalize", "noise", "drop") for g in (0, 1)]
    return [pytest.param(*case, marks=() if case in quick else pytest.mark.slow) for case in every]


@pytest.mark.parametrize(("kind", "method", "gaps"), cases())
def test_the_script_has_the_same_log_density(tmp_path, kind, method, gaps):
    pair, script = written(tmp_path, kind, method=method, gaps=gaps)
    edited = runpy.run_path(script)["pair"]
    for side in ("never", "always"):
        ours, theirs = getattr(edited, side), getattr(pair, side)
        assert ours is not theirs
        assert sorted(ours.named_vars) == sorted(theirs.named_vars)
        for found, expected in zip(log_densities(ours), log_densities(theirs), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("binary", {"method": "svm_plus"}),
        ("binary", {"features": []}),
        ("classes", {"method": "surrogate"}),
        ("number", {"method": "precision"}),
    ],
)
def test_other_scripts_run(tmp_path, kind, arguments):
    pair, script = written(tmp_path, kind, **arguments)
    edited = runpy.run_path(script)["pair"]
    assert sorted(edited.always.named_vars) == sorted(pair.always.named_vars)
    np.testing.assert_array_equal(edited.encode(tmp_path / "it's.csv")["x"], pair.x)


def test_a_name_stays_a_string(tmp_path):
    tree = ast.parse(written(tmp_path, "number")[1].read_text())
    assert HOSTILE in {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    assert "__import__" not in {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def test_edited_models_are_not_rebuilt_as_the_originals(tmp_path):
    edited = runpy.run_path(written(tmp_path, "number")[1])["pair"]
    with pytest.raises(lupi.LupiError, match="edited"):
        restore(edited.table, {}, deployed=True)
