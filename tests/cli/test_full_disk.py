"""A full disk costs only the file that does not fit."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import pymc_lupi as lupi
from pymc_lupi.api.result import Result
from tests.reporting import records

pytestmark = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's limits")

LIMITED = """
import resource, sys
limit = int(sys.argv.pop(1))
resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
from pymc_lupi.cli import main
main()
"""
COMMAND = "evidence fit.nc --json --out run.nc --report run.html"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trace = records.trace()
    trace["log_likelihood"] = xr.Dataset({"y": (("chain", "draw"), np.zeros((2, 100_000)))})
    Result(records.fit(trace=trace)).save("fit.nc", share=False)


def run(limit, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    arguments = [sys.executable, "-c", LIMITED, str(limit), *COMMAND.split()]
    return subprocess.run(arguments, text=True, **streams)


def test_a_save_that_does_not_fit_keeps_the_old_file_and_the_other_outputs():
    Path("run.nc").write_text("the old run")
    outcome = run(1_000_000)
    assert outcome.returncode == 2
    assert "Error: Cannot write 'run.nc'" in outcome.stderr.splitlines()[-1]
    assert json.loads(outcome.stdout)["log_z"] == records.fit().log_z.to_dict()
    assert Path("run.html").read_text(encoding="utf-8").rstrip().endswith("</html>")
    assert Path("run.nc").read_text() == "the old run"
    assert {path.name for path in Path().iterdir()} == {"fit.nc", "run.nc", "run.html"}


@pytest.mark.slow
@pytest.mark.parametrize("streams", [("stdout", "stderr"), ("stdout",)])
def test_streams_on_a_full_disk_do_not_cost_the_files(streams):
    with Path("/dev/full").open("w") as full:
        outcome = run(10**9, **dict.fromkeys(streams, full))
    assert outcome.returncode == 2
    assert "stderr" in streams or outcome.stderr.endswith("Make room on the disk.\n")
    assert lupi.load("run.nc").to_dict() == records.fit().to_dict()
    assert Path("run.html").exists()
