"""An evidence's time and memory at ten times the rows or groups: `python -m benchmarks.growth`."""

import sys
import time

from benchmarks.isolation import report, run_alone, use_one_core
from benchmarks.samplers import lupi
from tests.cases.wild_cases import WILD

SIZES = {"many_rows": (10_000, 100_000, 1_000_000), "many_groups": (500, 5_000, 50_000)}


def measure(name, size):
    """A small fit goes first, so that importing does not flatter the ratio."""
    use_one_core()
    lupi(WILD[name](SIZES[name][0])[0])(0)
    model, exact = WILD[name](size)
    started = time.perf_counter()
    error = lupi(model)(1) - exact
    report(seconds=time.perf_counter() - started, error=error)


def main():
    print("| Model | Size | Error, nats | Seconds | Over the last | Peak MB |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, sizes in SIZES.items():
        last = None
        for size in sizes:
            (row,) = run_alone("benchmarks.growth", [name, size], 1800)
            ratio, last = f"{row['seconds'] / last:.1f}" if last else "", row["seconds"]
            cells = f"{row['error']:+.3f} | {last:.1f} | {ratio} | {row['megabytes']:.0f}"
            print(f"| `{name}` | {size:,} | {cells} |", flush=True)


if __name__ == "__main__":
    measure(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main()
