"""Whether the error bars are honest, over 100 seeds: `python -m benchmarks.calibration`."""

import numpy as np

import pymc_lupi as lupi
from tests.cases.speed_cases import BENCHMARKS

REFERENCE_ERROR = {"classifier_50": 0.003}
"""This exact value is itself a Monte Carlo estimate."""


def calibrate(name, runs=100):
    """The RMSE, the RMS of true error over reported error, and the number of reliable runs."""
    model, exact = BENCHMARKS[name]()
    errors, reported, reliable = [], [], 0
    for seed in range(runs):
        fit = lupi.evidence(model, random_seed=seed, cores=1, progressbar=False)
        errors.append(fit.log_z.value - exact)
        reported.append(np.hypot(fit.log_z.mcse, REFERENCE_ERROR.get(name, 0.0)))
        reliable += fit.reliable
    return _rms(errors), _rms(np.divide(errors, reported)), reliable


def _rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


if __name__ == "__main__":
    print(
        "| Model | RMSE, nats | RMS of true ÷ reported error | Reliable runs |\n|---|--:|--:|--:|"
    )
    for name in BENCHMARKS:
        print("| `{}` | {:.4f} | {:.2f} | {} |".format(name, *calibrate(name)), flush=True)
