"""Our evidence beside four peers: `python -m benchmarks.evidence`."""

import argparse
import time
from statistics import fmean, geometric_mean, median
from typing import NamedTuple

from benchmarks.isolation import report, run_alone, use_one_core
from benchmarks.samplers import SAMPLERS
from tests.cases.field_cases import marginal_process
from tests.cases.speed_cases import BENCHMARKS

MODELS = BENCHMARKS | {"marginal_process": marginal_process}
OURS, COMPILED, BASELINE = "pymc-lupi", "pymc-lupi, Numba", "pm.sample_smc"


class Row(NamedTuple):
    runs: int
    rmse: float
    warm: float
    first: float
    megabytes: float


def measure(sampler, model_name, runs, seconds):
    """Runs in the child process. The first run's time includes setting up and compiling."""
    use_one_core()
    model, exact = MODELS[model_name]()
    started = time.perf_counter()
    run, warm = SAMPLERS[sampler](model), 0.0
    for seed in range(runs):
        error = run(seed) - exact
        taken = time.perf_counter() - started
        report(error=error, seconds=taken)
        warm += taken if seed else 0.0
        if warm > seconds:
            break
        started = time.perf_counter()


def summarise(lines):
    """A peer that finished only its first run gets that as its warm time too."""
    if not lines:
        return None
    return Row(
        runs=len(lines),
        rmse=fmean(line["error"] ** 2 for line in lines) ** 0.5,
        warm=median(line["seconds"] for line in lines[1:] or lines),
        first=lines[0]["seconds"],
        megabytes=lines[-1]["megabytes"],
    )


def print_ratios(table):
    def show(title, ratios):
        each = ", ".join(f"{ratio:,.3g}" for ratio in ratios)
        print(f"- {title}: {geometric_mean(ratios):,.3g} (by model: {each})")

    both = [rows for rows in table.values() if rows.get(OURS) and rows.get(BASELINE)]
    if not both:
        return
    print("\nGeometric means over the models:\n")
    show(f"Warm time, {BASELINE} over ours", [r[BASELINE].warm / r[OURS].warm for r in both])
    if all(rows.get(COMPILED) for rows in both):
        show("The same, on Numba", [r[BASELINE].warm / r[COMPILED].warm for r in both])
    show(f"First call, ours over {BASELINE}", [r[OURS].first / r[BASELINE].first for r in both])
    costs = [{name: row.warm * row.rmse**2 for name, row in r.items() if row} for r in both]
    best = [min(c[name] for name in c.keys() - {OURS, COMPILED}) / c[OURS] for c in costs]
    show("Time × mean squared error, best peer over ours", best)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(BENCHMARKS))
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=list(SAMPLERS))
    parser.add_argument("--runs", type=int, default=20, help="most seeds per sampler and model")
    parser.add_argument("--seconds", type=float, default=10, help="no new warm run starts after")
    parser.add_argument("--cap", type=float, default=120, help="seconds per sampler and model")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        measure(options.samplers[0], options.models[0], options.runs, options.seconds)
        return
    print("| Model | Sampler | Runs | RMSE, nats | Warm, s | First call, s | Peak memory, MB |")
    print("|---|---|--:|--:|--:|--:|--:|")
    table = {}
    for model in options.models:
        for sampler in options.samplers:
            arguments = ["--child", "--models", model, "--samplers", sampler]
            arguments += ["--runs", options.runs, "--seconds", options.seconds]
            row = summarise(run_alone("benchmarks.evidence", arguments, options.cap))
            table.setdefault(model, {})[sampler] = row
            cells = f"0 | | | over {options.cap:g} |"
            if row:
                cells = (
                    f"{row.runs} | {row.rmse:.2g} | {row.warm:.2f} | {row.first:.1f} | "
                    f"{row.megabytes:.0f}"
                )
            print(f"| `{model}` | {sampler} | {cells} |", flush=True)
    print_ratios(table)


if __name__ == "__main__":
    main()
