"""What it costs `train` to examine how the rows were sampled: `python -m benchmarks.sampling`.

The table gives every check work to do: it has dates, identifiers, rounded features and rows with no
target, and nothing is found in it. It exits with 1 if a goal is missed.
"""

import importlib
import sys
import time

import numpy as np
import pandas as pd

from benchmarks.isolation import use_one_core
from benchmarks.training import FEATURES, LABELS, show


def simulate(rows):
    rng = np.random.default_rng(1)
    x, (noise, error) = rng.normal(size=(rows, FEATURES)), rng.normal(size=(2, rows))
    z = np.sin(2 * x[:, 0]) + x[:, 3:].sum(axis=1) / 3 + noise
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1000, size=rows), "D")
    frame = pd.DataFrame(x.round(2)).add_prefix("x").assign(z=z, date=days.astype(str))
    frame["id"] = [f"P{number}" for number in rng.permutation(rows)]
    return frame.assign(y=np.where(np.arange(rows) < min(LABELS, rows / 2), z + error, np.nan))


def seconds(rows):
    """The CPU seconds of the checks, and of the whole training."""
    module, spent = importlib.import_module("pymc_lupi.api.train"), []
    examine, frame = module.with_sampling, simulate(rows)

    def timed(*arguments, **keywords):
        started = time.process_time()
        found = examine(*arguments, **keywords)
        spent.append(time.process_time() - started)
        return found

    module.with_sampling, started = timed, time.process_time()
    module.train(frame, target="y", privileged="z", cores=1, random_seed=1, progressbar=False)
    module.with_sampling = examine
    return spent[0], time.process_time() - started


def main():
    use_one_core()
    seconds(100)  # Imports are no part of either time.
    costs = {rows: seconds(rows) for rows in (300, 5_000, 50_000)}
    print("| Work | Seconds | Ratio | At most |\n|---|--:|--:|--:|")
    met = [
        show(f"Checks over the rest, {rows:,} rows", checks, whole - checks, 0.1)
        for rows, (checks, whole) in costs.items()
    ]
    met.append(show("Checks, 50,000 rows over 5,000", costs[50_000][0], costs[5_000][0], 12))
    met.append(show("Training, 50,000 rows over 5,000", costs[50_000][1], costs[5_000][1], 12))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
