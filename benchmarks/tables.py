"""How the cost of a table grows with candidates, workers and rows.

Run it on an idle machine with at least two cores: ``python benchmarks/tables.py``.
It exits with 1 if a goal is missed.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import pymc_lupi as lupi

ROWS = 300
FEATURES = [f"x{index}" for index in range(5)]
CANDIDATES = [f"c{index}" for index in range(10)]
QUIET = {"random_seed": 1, "progressbar": False}


def simulate(rows: int) -> pd.DataFrame:
    """A linear target that depends on every feature, and on the first candidate."""
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({name: rng.normal(size=rows) for name in FEATURES + CANDIDATES})
    return frame.assign(y=frame[FEATURES].sum(axis=1) / 2 + frame["c0"] + rng.normal(size=rows))


def cold(command: str, privileged: list[str]) -> float:
    """Seconds for a new process with empty compiler caches, on two cores."""
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder) / "table.csv"
        simulate(ROWS).to_csv(table, index=False)
        caches = {"PYTENSOR_FLAGS": f"base_compiledir={folder}", "NUMBA_CACHE_DIR": folder}
        arguments = [sys.executable, "-m", "pymc_lupi", command, str(table), "--target", "y"]
        arguments += ["--privileged", ",".join(privileged), "--features", ",".join(FEATURES)]
        arguments += ["--seed", "1", "--cores", "2"]
        started = time.perf_counter()
        subprocess.run(arguments, env=os.environ | caches, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started


def screening(cores: int) -> float:
    """Seconds to screen six candidates in this process."""
    frame, started = simulate(ROWS), time.perf_counter()
    lupi.screen(
        frame, target="y", privileged=CANDIDATES[:6], features=FEATURES, cores=cores, **QUIET
    )
    return time.perf_counter() - started


def comparison(rows: int) -> float:
    """Seconds from a frame to a verdict in this process, on one core."""
    frame, started = simulate(rows), time.perf_counter()
    pair = lupi.from_table(frame, target="y", privileged="c0", features=FEATURES)
    lupi.compare(pair, cores=1, **QUIET)
    return time.perf_counter() - started


def show(what: str, seconds: float, against: float, *, least: float = 0, most: float = 0) -> bool:
    """Print one ratio as a row of a Markdown table, and say whether it meets its goal."""
    ratio = seconds / against
    met = ratio >= least if least else ratio <= most
    goal = f"at least {least:g}" if least else f"at most {most:g}"
    cells = what, f"{seconds:.1f} / {against:.1f}", f"{ratio:.2f}", goal, "yes" if met else "NO"
    print("| " + " | ".join(cells) + " |", flush=True)
    return met


def main() -> int:
    print("| Ratio | Seconds | Value | Goal | Met |\n|---|---|---|---|---|")
    ten, one = cold("screen", CANDIDATES), cold("compare", CANDIDATES[:1])
    met = [show("Screening 10 columns / one comparison, both cold", ten, one, most=5)]
    screening(cores=2)  # Starts the second worker, and compiles in both.
    two, one = screening(cores=2), screening(cores=1)
    met.append(show("One worker / two, warm", one, two, least=1.6))
    comparison(ROWS)
    few, many = comparison(ROWS), comparison(10 * ROWS)
    met.append(show(f"{10 * ROWS:,} rows / {ROWS}, warm", many, few, most=15))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
