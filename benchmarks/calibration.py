"""Whether the error bars are honest: `python -m benchmarks.calibration [--runs N] [MODEL ...]`."""

import argparse
from typing import NamedTuple

import numpy as np

import pymc_lupi as lupi
from pymc_lupi.smc import evidence
from tests.cases.latent_cases import LATENT
from tests.cases.speed_cases import BENCHMARKS
from tests.cases.trap_cases import TRAPS
from tests.cases.wild_cases import OPTIONS, WILD

MODELS = BENCHMARKS | WILD | LATENT | TRAPS
REFERENCE_ERROR = {"classifier_50": 0.003, "horseshoe": 0.007, "galaxy_mixture": 0.0014}
"""These exact values are themselves Monte Carlo estimates."""


class Calibration(NamedTuple):
    mean: float
    rmse: float
    ratio: float
    """The RMS of true error over reported error."""
    reliable: int


def calibrate(name, runs=100):
    model, exact = MODELS[name]()
    errors, reported, reliable = [], [], 0
    for seed in range(runs):
        options = OPTIONS.get(name, {})
        fit = lupi.evidence(model, random_seed=seed, cores=1, progressbar=False, **options)
        errors.append(fit.log_z.value - exact)
        reported.append(np.hypot(fit.log_z.mcse, REFERENCE_ERROR.get(name, 0.0)))
        reliable += fit.reliable
    return Calibration(np.mean(errors), _rms(errors), _rms(np.divide(errors, reported)), reliable)


def _rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(BENCHMARKS), help=", ".join(MODELS))
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--general", action="store_true", help="switch the latent route off")
    options = parser.parse_args()
    if options.general:
        evidence.ROUTES.remove(evidence.latent_route)
    print("| Model | Mean error, nats | RMSE | RMS of true ÷ reported error | Reliable runs |")
    print("|---|--:|--:|--:|--:|")
    for name in options.models:
        row = calibrate(name, options.runs)
        print("| `{}` | {:+.4f} | {:.4f} | {:.2f} | {} |".format(name, *row), flush=True)


if __name__ == "__main__":
    main()
