"""Time and memory from 10,000 to 100,000 rows: `python -m benchmarks.growth`."""

import sys
import time

import numpy as np
import pymc as pm
from scipy import special

import pymc_lupi as lupi
from benchmarks.isolation import report, run_alone, use_one_core


def logistic(rows):
    rng = np.random.default_rng(rows)
    x = np.column_stack([np.ones(rows), rng.normal(size=(rows, 4))])
    y = rng.random(rows) < special.expit(x @ [-1.0, 0.6, 1.1, 0.6, 0.5])
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=x @ pm.Normal("b", 0, 10, shape=5), observed=y.astype(int))
    return model


def measure(rows):
    """The second run is timed, so that compiling does not flatter the ratio."""
    use_one_core()
    model = logistic(rows)
    lupi.evidence(model, cores=1, random_seed=0, budget=10_000, draws=10, progressbar=False)
    started = time.perf_counter()
    fit = lupi.evidence(model, cores=1, random_seed=1, progressbar=False)
    report(seconds=time.perf_counter() - started, reliable=fit.reliable)


def main():
    small, large = (run_alone("benchmarks.growth", [rows], 900)[0] for rows in (10_000, 100_000))
    print("10,000 rows:", small, "\n100,000 rows:", large)
    print(f"Ten times the rows took {large['seconds'] / small['seconds']:.1f} times as long.")


if __name__ == "__main__":
    measure(int(sys.argv[1])) if sys.argv[1:] else main()
