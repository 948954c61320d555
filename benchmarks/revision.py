"""Time one command from cold, in the working tree and at a git revision.

``python -m benchmarks.revision d88d9c8 compare table.csv --target y --privileged lab``

Each run is a new process with an empty compiler cache. The two take turns, so that a busy machine
slows both. It exits with 1 if the working tree is the slower.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]


def cold(source, command):
    """Seconds for ``pymc-lupi command``, with the package that is under ``source``."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {
            "PYTHONPATH": str(source),
            "PYTENSOR_FLAGS": f"base_compiledir={cache}",
            "NUMBA_CACHE_DIR": cache,
            "PYMC_LUPI_BACKEND": "",
        }
        started = time.perf_counter()
        arguments = [sys.executable, "-P", "-m", "pymc_lupi", *command]
        subprocess.run(arguments, env=environment, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("revision")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as old:
        archive = subprocess.check_output(["git", "archive", given.revision], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", old], input=archive, check=True)
        runs = [[cold(source, given.command) for source in (ROOT, old)] for _ in range(given.runs)]
    ours, theirs = map(statistics.median, zip(*runs, strict=True))
    print(f"{ours:.1f} s against {theirs:.1f} s at {given.revision}: {ours / theirs:.2f} times")
    return int(ours > theirs)


if __name__ == "__main__":
    sys.exit(main())
