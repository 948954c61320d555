"""Privileged information that does improve the deployed model: how noisy each reading was.

A plant predicts a batch's yield from 40 process settings. Its past yields were measured by a good
instrument or a poor one, and the log says which. A future batch has not been measured at all, so
the instrument is privileged. The data are simulated, so there are fresh batches to check on.

    python examples/noisy_sensors.py [--out FOLDER]
    pymc-lupi compare examples/noisy_sensors.py --placebo
"""

import argparse
from pathlib import Path

import numpy as np
import pymc as pm

import pymc_lupi as lupi

SETTINGS = 40
rng = np.random.default_rng(0)
true_effects = rng.normal(size=SETTINGS)


def batches(count: int) -> dict[str, np.ndarray]:
    """Simulated rows, keyed as the models name them."""
    settings = rng.normal(size=(count, SETTINGS))
    instrument_sd = rng.choice([0.3, 3.0], size=count, p=[0.6, 0.4])
    measured = settings @ true_effects + instrument_sd * rng.normal(size=count)
    return {"settings": settings, "instrument_sd": instrument_sd, "yield": measured}


def regression(rows: dict[str, np.ndarray], *, knows_instrument: bool) -> pm.Model:
    """A linear model. Without the log, it takes every reading to have the average noise."""
    with pm.Model() as model:
        mean = pm.Data("settings", rows["settings"]) @ pm.Normal("effect", shape=SETTINGS)
        noise = pm.Data("instrument_sd", rows["instrument_sd"]) if knows_instrument else 1.9
        pm.Normal("yield", mean, noise, observed=rows["yield"])
    return model


past = batches(240)
never = regression(past, knows_instrument=False)
always = regression(past, knows_instrument=True)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path(), help="the folder for the report")
    folder = parser.parse_args().out
    folder.mkdir(parents=True, exist_ok=True)

    result = lupi.compare(never=never, always=always, placebo=True, random_seed=1)
    print(result)

    future = batches(1000)["settings"]
    baseline = result.never.trace["posterior"]["effect"].mean(("chain", "draw")).to_numpy()
    predictions = {
        "baseline": future @ baseline,
        "deployed": result.deployed.predict({"settings": future})["mean"].to_numpy(),
    }
    print("\nRMSE against the true yields of 1,000 new batches:")
    for name, predicted in predictions.items():
        print(f"  {name}: {np.sqrt(np.mean((predicted - future @ true_effects) ** 2)):.2f}")
    print(f"\nReport: {lupi.report(result, folder / 'noisy_sensors.html').resolve()}")
