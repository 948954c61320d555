"""An evidence's time beside that of nutpie's posterior: `python -m benchmarks.posteriors`."""

import argparse
import time

from benchmarks.isolation import report, run_alone, use_one_core
from benchmarks.samplers import lupi
from tests.cases.wild_cases import WILD

MODELS = [
    "radon",
    "verbal_aggression",
    "stochastic_volatility",
    "many_groups",
    "horseshoe",
    "many_rows",
]


def measure(name, sampler):
    """Runs in the child process. The time includes importing the sampler, and compiling."""
    use_one_core()
    model, exact = WILD[name]()
    started = time.perf_counter()
    if sampler == "nutpie":
        import nutpie

        nutpie.sample(
            nutpie.compile_pymc_model(model), chains=4, cores=1, seed=1, progress_bar=False
        )
        report(seconds=time.perf_counter() - started)
    else:
        error = lupi(model)(1) - exact
        report(seconds=time.perf_counter() - started, error=error)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help=", ".join(WILD))
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        measure(options.models[0], options.child)
        return
    print("| Model | Error, nats | Ours, s | nutpie, s | Ratio | Our peak MB | nutpie's |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in options.models:
        (ours,), (peer,) = (
            run_alone("benchmarks.posteriors", [name, "--child", sampler], 1800)
            for sampler in ("pymc-lupi", "nutpie")
        )
        print(
            f"| `{name}` | {ours['error']:+.3f} | {ours['seconds']:.1f} | {peer['seconds']:.1f} | "
            f"{ours['seconds'] / peer['seconds']:.2f} | {ours['megabytes']:.0f} | "
            f"{peer['megabytes']:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
