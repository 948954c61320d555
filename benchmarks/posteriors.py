"""An evidence's time beside that of nutpie's posterior: `python -m benchmarks.posteriors`."""

import argparse
import os
import threading
import time
from statistics import geometric_mean

from benchmarks.isolation import cpu_seconds, report, run_alone, use_one_core
from benchmarks.samplers import lupi_fit
from tests.cases.field_cases import FINISH, marginal_process_500
from tests.cases.wild_cases import OPTIONS, WILD

CASES = WILD | FINISH | {"marginal_process_500": marginal_process_500}
MODELS = [
    "radon",
    "verbal_aggression",
    "stochastic_volatility",
    "many_groups",
    "horseshoe",
    "many_rows",
]


def measure(name, sampler, cap):
    """Runs in the child process. The time includes importing the sampler, and compiling."""
    use_one_core()
    model, exact = CASES[name]()
    started, reporting = cpu_seconds(), threading.Lock()

    def stop_at_cap():
        while (taken := cpu_seconds() - started) < cap:
            time.sleep(0.2)
        with reporting:
            report(seconds=taken, capped=True)
            os._exit(0)

    threading.Thread(target=stop_at_cap, daemon=True).start()
    if sampler == "nutpie":
        import nutpie

        nutpie.sample(
            nutpie.compile_pymc_model(model), chains=4, cores=1, seed=1, progress_bar=False
        )
        figures = {}
    else:
        fit = lupi_fit(model, 1, **OPTIONS.get(name, {}))
        figures = {"error": fit.log_z.value - exact, "reliable": bool(fit.reliable)}
    reporting.acquire()
    report(seconds=cpu_seconds() - started, capped=False, **figures)


def run(name, sampler, cap):
    """One child's figures. There are none if it stalled without reaching its cap of CPU time."""
    arguments = [name, "--child", sampler, "--cap", cap]
    lines = run_alone("benchmarks.posteriors", arguments, 4 * cap + 60)
    return lines[0] if lines else None


def ratio(ours, peer):
    """Our time over the peer's, and whether a cap leaves the true ratio "over" or "under" that."""
    if not ours or not peer or (ours["capped"] and peer["capped"]):
        return None
    bound = "over " if ours["capped"] else "under " if peer["capped"] else ""
    return ours["seconds"] / peer["seconds"], bound


def cells(ours, peer):
    verdict = ["", ""]
    if ours and not ours["capped"]:
        verdict = [f"{ours['error']:+.3f}", "Yes" if ours["reliable"] else "No"]
    sides, share = (ours, peer), ratio(ours, peer)
    return [
        *verdict,
        *(f"{'over ' * s['capped']}{s['seconds']:.1f}" if s else "stalled" for s in sides),
        f"{share[1]}{share[0]:.2f}" if share else "",
        *(f"{s['megabytes']:.0f}" if s else "" for s in sides),
    ]


def summary(ratios):
    known = [each for each in ratios if each]
    bounds = {bound for _, bound in known} - {""}
    if not known or len(bounds) > 1:
        return "The caps leave the geometric mean of the ratios unknown."
    mean = geometric_mean(value for value, _ in known)
    count = f"{len(known)} of {len(ratios)} models"
    return f"Geometric mean of the ratios, on {count}: {''.join(bounds)}{mean:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", default=MODELS, help=f"FINISH, or any of {', '.join(CASES)}"
    )
    parser.add_argument("--cap", type=float, default=1800, help="CPU seconds per sampler and model")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    names = [name for each in options.models for name in (FINISH if each == "FINISH" else [each])]
    if unknown := [name for name in names if name not in CASES]:
        parser.error(f"unknown models: {', '.join(unknown)}")
    if options.child:
        measure(names[0], options.child, options.cap)
        return
    print(
        "| Model | Error, nats | Reliable | Ours, CPU s | nutpie, CPU s | Ratio "
        "| Our peak MB | nutpie's |"
    )
    print("|---|--:|---|--:|--:|--:|--:|--:|")
    ratios = []
    for name in names:
        ours, peer = (run(name, sampler, options.cap) for sampler in ("pymc-lupi", "nutpie"))
        ratios.append(ratio(ours, peer))
        print(f"| `{name}` | {' | '.join(cells(ours, peer))} |", flush=True)
    print(f"\n{summary(ratios)}")


if __name__ == "__main__":
    main()
