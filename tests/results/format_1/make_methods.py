"""Made the files in ``methods``, with release 0.1: a table run of each method, and its predictions.

Do not run it again. A saved table run predicts without its models, so each method's variables are
part of the format.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import pymc_lupi as lupi

FOLDER = Path(__file__).parent / "methods"
# Between them, the runs have every kind of target, and gaps in the PI.
RUNS = {
    "marginalize": {"target": "grade", "privileged": ["scan"]},
    "noise": {"target": "visits", "privileged": ["scan"], "kind": "count"},
    "drop": {"target": "days", "privileged": ["lab"]},
    "gp_regression": {"target": "days", "privileged": ["lab"]},
    "gp_classification": {"target": "state", "privileged": ["lab"]},
    "svm_plus": {"target": "state", "privileged": ["lab"]},
    "heteroscedastic_dropout": {"target": "days", "privileged": ["lab"]},
    "distillation": {"target": "state", "privileged": ["lab"]},
    "tram": {"target": "days", "privileged": ["lab"]},
}
NEW_ROWS = {"dose": [20.0, 55.0, None], "ward": ["north", "south", "south"]}


def table():
    rng = np.random.default_rng(0)
    dose, lab, noise = rng.normal(size=(3, 24))
    score = dose + lab + noise / 2
    return pd.DataFrame(
        {
            "dose": 40 + 10 * dose,
            "ward": rng.choice(["north", "south"], size=24),
            "lab": lab,
            "scan": np.where(np.arange(24) % 6, lab, np.nan),
            "days": 12 + 3 * score,
            "state": np.where(score > 0, "ill", "well"),
            "grade": pd.qcut(score, 3, ["low", "mid", "high"]).astype(str),
            "visits": rng.poisson(np.exp(1 + score / 2)),
        }
    )


def predictions_of(result):
    return result.deployed.predict(pd.DataFrame(NEW_ROWS)).to_dict("list")


if __name__ == "__main__":
    for method, roles in RUNS.items():
        pair = lupi.from_table(table(), method=method, features=["dose", "ward"], **roles)
        path = FOLDER / f"{method}.nc"
        lupi.compare(pair, draws=10, tolerance=0.1, cores=1, random_seed=1).save(path)
        loaded = lupi.load(path)
        facts = {"json": loaded.to_dict(), "predicted": predictions_of(loaded)}
        path.with_suffix(".json").write_text(json.dumps(facts, indent=1) + "\n")
