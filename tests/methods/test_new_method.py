"""The manual's table of methods is the registry's, and its recipe for a new one works."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pymc_lupi.methods.base import Tags
from pymc_lupi.methods.registry import all_methods

ROOT = Path(__file__).parents[2]


def methods_table():
    lines = [
        "| `--method` | Use of the privileged columns | Targets | Gaps in them |",
        "|---" * 4 + "|",
    ]
    for place, method in enumerate(all_methods()):
        kinds = "All" if method.tags.kinds == Tags().kinds else ", ".join(method.tags.kinds)
        name = f"`{method.name}`" + ("" if place else " (default)")
        gaps = "Yes" if method.tags.gaps else "No"
        lines.append(f"| {name} | {method.summary} | {kinds.capitalize()} | {gaps} |")
    return "\n".join(lines)


def test_the_manual_s_table_is_the_registry_s():
    page = (ROOT / "docs/tables.md").read_text(encoding="utf-8")
    assert f"\n{methods_table()}\n\n" in page, f"docs/tables.md should have:\n{methods_table()}"


@pytest.mark.slow
def test_a_method_is_one_file_and_one_line(tmp_path):
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    section = page.partition("## Adding a table method")[2].partition("\n## ")[0]
    module, line = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)
    shutil.copytree(ROOT / "pymc_lupi", tmp_path / "pymc_lupi")
    (tmp_path / module.split()[1]).write_text(module, encoding="utf-8")
    registry = tmp_path / "pymc_lupi/methods/registry.py"
    text = registry.read_text(encoding="utf-8")
    end = text.index(")", text.index("METHODS = ("))
    registry.write_text(text[:end] + line + text[end:], encoding="utf-8")

    def run(command):
        """The output, and the modules that were imported."""
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "PYTHONPROFILEIMPORTTIME": "1"}
        arguments = [sys.executable, "-m", "pymc_lupi", *command.split()]
        done = subprocess.run(
            arguments, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr[-2000:]
        return done.stdout, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

    age, noise, error = np.random.default_rng(1).normal(size=(3, 60))
    rows = pd.DataFrame({"age": age, "lab": age + error, "days": 10 + 3 * age + noise})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    assert "auxiliary" in run("compare --help")[0]
    compared = run(
        "compare rows.csv --target days --privileged lab --method auxiliary --out run.nc "
        "--draws 100 --tolerance 0.1 --cores 1 --seed 1 --json"
    )[0]
    assert json.loads(compared)["table"]["method"] == "auxiliary"
    predicted, imported = run("predict run.nc rows.csv --json")
    least_squares = np.polyval(np.polyfit(age, rows["days"], 1), age)
    np.testing.assert_allclose(pd.DataFrame(json.loads(predicted))["mean"], least_squares, atol=0.2)
    assert "xarray" in imported
    assert not imported & {"pymc", "pytensor"}


def test_no_method_imports_pymc_until_it_builds_a_model():
    code = (
        "import sys; from pymc_lupi.methods.registry import all_methods; all_methods();"
        "assert not {'pymc', 'pytensor'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
