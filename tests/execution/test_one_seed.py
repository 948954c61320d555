"""One seed gives one result on the command line, wherever the tasks run."""

import json
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    rng, table = np.random.default_rng(0), tmp_path_factory.mktemp("table") / "data.csv"
    frame = pd.DataFrame(rng.normal(size=(150, 4)), columns=["a", "b", "lab", "scan"])
    frame.assign(y=frame.a + frame.lab + rng.normal(size=150)).to_csv(table, index=False)
    question = ["screen", str(table), "--target", "y", "--privileged", "lab,scan"]
    return [sys.executable, "-m", "pymc_lupi", *question, "--seed", "5", "--json"]


def result_of(command, *options):
    return json.loads(
        subprocess.run([*command, *options], stdout=subprocess.PIPE, check=True).stdout
    )


@pytest.fixture(scope="module")
def serial(command):
    return result_of(command, "--cores", "1")


def test_two_cores(command, serial):
    assert result_of(command, "--cores", "2") == serial


def test_dask(command, serial):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster:
        assert result_of(command, "--scheduler", cluster.scheduler_address) == serial


def test_a_kill_and_a_resume(command, serial, tmp_path):
    options = ["--cores", "1", "--checkpoint", str(tmp_path)]
    with subprocess.Popen([*command, *options], stdout=subprocess.DEVNULL) as first:
        while len(list(tmp_path.glob("task-*.pickle"))) < 3 and first.poll() is None:
            time.sleep(0.01)
        first.kill()
    kept = len(list(tmp_path.glob("task-*.pickle")))
    assert result_of(command, *options) == serial
    assert len(list(tmp_path.glob("task-*.pickle"))) > kept >= 3
