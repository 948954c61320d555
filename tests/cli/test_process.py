"""What only a real process shows: imports, streams and signals."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from pymc_lupi.api.result import Result
from tests.reporting import records

COMMAND = [sys.executable, "-m", "pymc_lupi"]
# A shell's background jobs, and so their children, start with Ctrl-C ignored. A preexec_fn would
# undo that too, but it forks, which JAX warns of once another test has used it.
HEEDING_CTRL_C = [
    sys.executable,
    "-c",
    "import os, signal, sys; signal.signal(signal.SIGINT, signal.SIG_DFL);"
    "os.execv(sys.argv[1], sys.argv[1:])",
]
NOISY = """
import os, subprocess, sys
import pymc as pm
print("by print")
os.write(1, b"by descriptor\\n")
subprocess.run([sys.executable, "-c", "print('by a child')"])
with pm.Model() as model:
    pm.Normal("y", pm.Normal("mean"), observed=[0.5, 1.0])
"""
STUCK = """
import os, time
import pymc as pm, pytensor.tensor as pt
from pytensor.graph import Op
PARENT, GIVE_UP = os.getpid(), time.time() + 100

class Slow(Op):
    itypes = otypes = [pt.dscalar]

    def perform(self, node, inputs, outputs):
        if os.getpid() != PARENT:
            print("a worker is busy", flush=True)
            time.sleep(600)
        if time.time() < GIVE_UP:
            time.sleep(0.02)  # Workers join only a run that lasts.
        outputs[0][0] = inputs[0].copy()

with pm.Model() as model:
    pm.Normal("y", Slow()(pm.Normal("mean")), observed=[0.5, 1.0])
"""


def run(*arguments, folder=None, **environment):
    return subprocess.run(
        [*COMMAND, *arguments], cwd=folder, env=os.environ | environment, capture_output=True
    )


def imported(outcome):
    return {line.rpartition("|")[2].strip() for line in outcome.stderr.decode().splitlines()}


def test_help_imports_nothing_heavy():
    outcome = run("compare", "--help", PYTHONPROFILEIMPORTTIME="1")
    assert b"--never-trace" in outcome.stdout
    assert "typer" in imported(outcome)
    assert not imported(outcome) & {"pymc", "pytensor", "numpy"}


def test_a_report_needs_no_pymc(tmp_path):
    Result(records.screening()).save(tmp_path / "run.nc")
    outcome = run("report", "run.nc", folder=tmp_path, PYTHONPROFILEIMPORTTIME="1")
    assert outcome.returncode == 0
    assert "xarray" in imported(outcome)
    assert not imported(outcome) & {"pymc", "pytensor"}


def test_json_stays_clean_however_the_file_prints(tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY)
    outcome = run("evidence", "noisy.py", "--json", "--cores", "1", "--seed", "1", folder=tmp_path)
    assert json.loads(outcome.stdout)["kind"] == "fit"
    assert all(way in outcome.stderr for way in (b"by print", b"by descriptor", b"by a child"))


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
@pytest.mark.parametrize("how", ["Ctrl-C", "kill"])
def test_an_interrupt_stops_the_workers_and_writes_nothing(how, tmp_path):
    (tmp_path / "stuck.py").write_text(STUCK)
    (tmp_path / "run.nc").write_text("the old run")
    arguments = [*COMMAND, "evidence", "stuck.py", "--cores", "2", "--out", "run.nc"]
    options = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen([*HEEDING_CTRL_C, *arguments], cwd=tmp_path, **options) as process:
        try:
            assert any("a worker is busy" in line for line in process.stderr)
            children = psutil.Process(process.pid).children(recursive=True)
            if how == "Ctrl-C":
                os.killpg(process.pid, signal.SIGINT)
            else:
                process.terminate()
            # The pipe closes only when every process that holds it has gone.
            messages = process.communicate(timeout=120)[1]
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    assert children
    assert process.returncode == 130
    assert "Interrupted." in messages
    assert "Traceback" not in messages
    assert (tmp_path / "run.nc").read_text() == "the old run"
    assert {path.name for path in tmp_path.iterdir()} == {"stuck.py", "run.nc"}
