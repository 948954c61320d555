"""Run one measurement in a new process, on one core, with nothing compiled."""

import json
import os
import resource
import subprocess
import sys
import tempfile


def run_alone(module, arguments, cap):
    """The JSON lines that ``python -m module arguments`` printed within ``cap`` seconds."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {
            "PYTENSOR_FLAGS": f"base_compiledir={cache}",
            "PYMC_LUPI_BACKEND": "",
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
        }
        command = [sys.executable, "-m", module, *map(str, arguments)]
        try:
            output = subprocess.run(
                command, env=environment, stdout=subprocess.PIPE, timeout=cap, check=True
            ).stdout
        except subprocess.TimeoutExpired as stopped:
            output = stopped.stdout or b""
    return [json.loads(line) for line in output.splitlines() if line.startswith(b"{")]


def use_one_core():
    """JAX starts threads whatever the environment says, so pin the process where possible."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def cpu_seconds():
    """The CPU time of this process's threads and of its finished children, such as compilers."""
    return sum(os.times()[:4])


def report(**figures):
    """Print one JSON line, with the process's peak memory so far."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
    print(json.dumps({**figures, "megabytes": megabytes}), flush=True)
