"""The time and memory of a whole `pymc-lupi train` process: `python -m benchmarks.training`.

The peer is a process that reads the same file and runs five-fold `cross_val_score` of
scikit-learn's default histogram boosting, predicting the PI on every row. Both get one core. It
exits with 1 if a goal is missed.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.isolation import use_one_core

LABELS, FEATURES, REPEATS = 300, 12, 3
PEER = """
import sys
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import cross_val_score
rows = pd.read_csv(sys.argv[1])
cross_val_score(HistGradientBoostingRegressor(), rows.filter(like="x"), rows["z"], cv=5)
"""
TARGETS = {
    "number": lambda z, error: z + error,
    "binary": lambda z, error: 1.0 * (z + error > 0),
    "threshold": lambda z, error: 1.0 * (z > 0),
}


def simulate(path, target, unlabelled):
    """Write a table whose PI is a noisy, curved function of the features."""
    rng, rows = np.random.default_rng(1), LABELS + unlabelled
    x, (noise, error) = rng.normal(size=(rows, FEATURES)), rng.normal(size=(2, rows))
    z = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + x[:, 3:].sum(axis=1) / 3 + noise
    y = np.where(np.arange(rows) < LABELS, TARGETS[target](z, error), np.nan)
    frame = pd.DataFrame(x).add_prefix("x").assign(z=z, y=y)
    frame.to_csv(path, index=False, float_format="%.6g")


def cost(*arguments):
    """The seconds and the peak megabytes of one Python process."""
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], env=os.environ | threads, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, process.args)
    return time.perf_counter() - started, usage.ru_maxrss / (
        2**20 if sys.platform == "darwin" else 2**10
    )


def train(path):
    options = "--target y --privileged z --seed 1 --cores 1 --no-progress"
    return cost("-m", "pymc_lupi", "train", path, *options.split())


def show(what, value, against, most):
    """Print one ratio as a row of a Markdown table, and say whether it meets its goal."""
    ratio = value / against
    print(f"| {what} | {value:,.1f} / {against:,.1f} | {ratio:.2f} | {most} |", flush=True)
    return ratio <= most


def main(folder):
    use_one_core()
    path, met = Path(folder) / "table.csv", []
    print("| Work | Seconds | Ratio | At most |\n|---|--:|--:|--:|")
    for unlabelled in (0, 50_000):
        for target in TARGETS:
            simulate(path, target, unlabelled)
            runs = [(train(path)[0], cost("-c", PEER, path)[0]) for _ in range(REPEATS)]
            medians = map(statistics.median, zip(*runs, strict=True))
            met.append(show(f"{target}, {unlabelled:,} unlabelled rows / peer", *medians, 12))
    simulate(path, "number", 100_000)
    few, _ = train(path)
    simulate(path, "number", 1_000_000)
    many, megabytes = train(path)
    met.append(show("1,000,000 unlabelled rows / 100,000", many, few, 12))
    met.append(show("Their peak megabytes / 4 GB", megabytes, 4096, 1))
    return 0 if all(met) else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(temporary))
