"""Time and memory of `compare` from 10,000 to 100,000 rows.

`python -m benchmarks.comparison_growth [CASE ...]` runs each size in a new process with nothing
compiled, and exits with 1 if a goal is missed.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special

import pymc_lupi as lupi
from benchmarks.isolation import report, run_alone, use_one_core

SIZES = (10_000, 100_000)
MOST_MEGABYTES, MOST_TIMES = 2000, 12
FEATURES = ["a", "b", "c"]
CASES = (
    "map-number",
    "map-number-baked",
    "map-class",
    "map-number-groups",
    "map-number-effects",
    "kernel-number",
    "kernel-class-holdout",
    "table-number",
    "table-class",
    "table-classes",
    "table-number-noise",
    "table-number-groups",
    "table-number-holdout",
)


def simulate(rows, words, seed):
    """Three features, a lab value that one of them partly predicts, and groups of 20 rows."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    lab = 0.5 * x[:, 0] + rng.normal(size=rows)
    score = x @ [0.6, -0.4, 0.2] + 0.7 * lab
    if "effects" in words:
        score += rng.normal(0, 0.5, rows // 20).repeat(20)
    if "class" in words:
        y = 1 * (rng.random(rows) < special.expit(score))
    elif "classes" in words:
        y = (np.outer(score, np.arange(5) / 2) + rng.gumbel(size=(rows, 5))).argmax(axis=1)
    else:
        y = rng.normal(score)
    return pd.DataFrame(x, columns=FEATURES).assign(lab=lab, y=y, site=np.arange(rows) // 20)


def regression(frame, words, privileged):
    data = (lambda name, values: values) if "baked" in words else pm.Data
    with pm.Model() as model:
        score = pm.Normal("a") + data("x", frame[FEATURES].to_numpy()) @ pm.Normal("w", shape=3)
        if privileged:
            score += pm.Normal("v") * data("lab", frame["lab"].to_numpy())
        if "effects" in words:
            site = frame["site"].to_numpy()
            effects = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=int(site.max()) + 1)
            score += effects[data("site", site)]
        if "class" in words:
            pm.Bernoulli("y", logit_p=score, observed=frame["y"].to_numpy())
        else:
            pm.Normal("y", score, pm.HalfNormal("sigma", 2), observed=frame["y"].to_numpy())
    return model


def kernel(rows, rng):
    return {"lab": rng.normal(0.5 * rows["x"][:, 0])}


def arguments(case, rows, folder):
    """Those of `compare`. A holdout is as large as the training set."""
    words = case.split("-")
    frame, new = (simulate(rows, words, seed) for seed in (0, 1))
    if "table" in words:
        path = Path(folder) / "rows.csv"
        frame.to_csv(path, index=False)
        pair = lupi.from_table(
            path,
            target="y",
            privileged="lab",
            features=FEATURES,
            method="noise" if "noise" in words else "marginalize",
            groups="site" if "groups" in words else None,
        )
        return {"pair": pair, "holdout": new if "holdout" in words else None}
    never, always = (regression(frame, words, k) for k in (0, 1))
    holdout = {"x": new[FEATURES].to_numpy(), "lab": new["lab"], "y": new["y"]}
    return {
        "never": never,
        "always": always,
        "deploy": lupi.marginalize(kernel) if "kernel" in words else None,
        "groups": frame["site"] if "groups" in words else None,
        "holdout": holdout if "holdout" in words else None,
    }


def measure(case, rows):
    """From the data to a saved result."""
    use_one_core()
    with tempfile.TemporaryDirectory() as folder:
        started, path = time.process_time(), Path(folder) / "run.nc"
        given = arguments(case, rows, folder)
        result = lupi.compare(**given, cores=1, random_seed=1, progressbar=False)
        result.save(path)
        seconds = time.process_time() - started
        report(seconds=seconds, file=path.stat().st_size / 2**20, scored=result.gain.rows)


def main(cases):
    print("| Case | CPU seconds | Ratio | Peak MB | File MB | Rows scored | Met |")
    print("|---|--:|--:|--:|--:|--:|---|")
    missed = False
    for case in cases:
        runs = [run_alone("benchmarks.comparison_growth", [case, n], 3600) for n in SIZES]
        if not all(runs):
            missed = True
            print(f"| {case} | Did not finish | | | | | NO |", flush=True)
            continue
        (small,), (large,) = runs
        ratio = large["seconds"] / small["seconds"]
        met = ratio <= MOST_TIMES and large["megabytes"] < MOST_MEGABYTES
        missed |= not met
        keys = "seconds", "megabytes", "file", "scored"
        seconds, *rest = (f"{small[key]:,.0f} / {large[key]:,.0f}" for key in keys)
        cells = case, seconds, f"{ratio:.1f}", *rest, "yes" if met else "NO"
        print("| " + " | ".join(cells) + " |", flush=True)
    return int(missed)


if __name__ == "__main__":
    if sys.argv[2:] and sys.argv[2].isdecimal():
        measure(sys.argv[1], int(sys.argv[2]))
    else:
        sys.exit(main(sys.argv[1:] or CASES))
