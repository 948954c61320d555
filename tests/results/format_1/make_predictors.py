"""Made the files in ``predictors``, with release c44ee44: trainings, predictors and snapshots.

Do not run it again. Each file has a ``.json`` with what that release computed from it.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import pymc_lupi as lupi
from tests.results.format_1 import make

FOLDER = Path(__file__).parent / "predictors"
USES = ("baseline", "deployed", "recommended", "certified")
FEATURES = ["dose", "ward"]
QUICK = {"cores": 1, "random_seed": 1, "progressbar": False}
# Between them, the trainings have every kind of target, and every method.
TRAININGS = {
    "number": {"target": "days", "privileged": ["lab", "error"], "placebo": True},
    "binary": {"target": "state", "privileged": ["days"]},
    "classes": {"target": "grade", "privileged": ["lab"]},
    "count": {"target": "visits", "privileged": ["lab"], "kind": "count"},
}
COMPARISONS = {
    "marginalize": {"target": "days", "privileged": ["lab"]},
    "gp_regression": {"target": "days", "privileged": ["error"]},
    "surrogate": {"target": "visits", "privileged": ["lab"], "kind": "count"},
    "finer": {"target": "state", "privileged": ["days"]},
    "precision": {"target": "days", "privileged": ["error"]},
}


def table(rows, labelled, seed=0):
    rng = np.random.default_rng(seed)
    dose, noise, shock = rng.normal(size=(3, rows))
    lab, error = dose + np.sin(3 * dose) + noise / 2, rng.lognormal(-1, 0.7, rows)
    score = lab + error * shock
    targets = {
        "days": 30 + 3 * score,
        "state": np.where(score > 0, "ill", "well"),
        "grade": np.array(["low", "mid", "high"])[np.digitize(score, [-0.8, 0.8])],
        "visits": rng.poisson(np.exp(1 + score / 2)),
    }
    ward = rng.choice(["north", "south"], size=rows)
    columns = {"dose": 40 + 10 * dose, "ward": ward, "lab": lab, "error": error}
    return pd.DataFrame(columns).join(pd.DataFrame(targets)[:labelled])


def results():
    """Each result by its file's name, with the options that it was saved with."""
    found = {}
    for kind, roles in TRAININGS.items():
        training = lupi.train(table(200, 60), features=FEATURES, **roles, **QUICK)
        found[f"training_{kind}"] = training, {}
    roles = {"target": "days", "privileged": ["lab"], "features": FEATURES}
    found["training_won"] = (
        lupi.train(table(200, 30), holdout=table(500, 500, 2), **roles, **QUICK),
        {},
    )
    unrelated = table(500, 500, 2).assign(days=30 + np.random.default_rng(3).normal(size=500))
    found["training_lost"] = lupi.train(table(200, 30), holdout=unrelated, **roles, **QUICK), {}
    for method, roles in COMPARISONS.items():
        pair = lupi.from_table(table(24, 24), method=method, features=FEATURES, **roles)
        found[f"comparison_{method}"] = lupi.compare(pair, draws=10, tolerance=0.1, **QUICK), {}
    training, comparison = found["training_binary"][0], found["comparison_marginalize"][0]
    models = {"never": make.classifier("dose"), "always": make.classifier("dose", "lab")}
    return found | {
        "shared_training": (training, {"share": True}),
        "shared_comparison": (comparison, {"share": True}),
        "stack": (training.recommended, {}),
        "certified_stack": (training.certified, {}),
        "draws": (comparison.deployed, {}),
        "certified_draws": (comparison.certified, {}),
        "own_model": (lupi.compare(**models, draws=25, **QUICK).deployed, {}),
    }


def predictions_of(predictor):
    rows, model = table(3, 3, seed=1), {}
    if predictor.record.table is None:
        rows = {"dose": [-1.0, 0.5], "ill": [0, 1]}
        model = {"model": make.classifier("dose")}
    predicted = predictor.predict(rows, **model)
    return {
        "predicted": {str(name): predicted[name].tolist() for name in predicted},
        "log_score": predictor.log_score(rows, **model).tolist(),
    }


def facts_of(result, name):
    """What the loaded file said, and so what it must go on saying."""
    if isinstance(result, lupi.Predictor):
        return {"json": result.to_dict(), "itself": predictions_of(result)}
    # That release's shared files have no snapshots.
    uses = USES[:3] if name.startswith("shared") else USES
    facts = {use: predictions_of(getattr(result, use)) for use in uses}
    effects = result.deployed.effects().to_numpy().tolist()
    return {"json": result.to_dict(), "effects": effects, **facts}


if __name__ == "__main__":
    for name, (result, options) in results().items():
        path = FOLDER / f"{name}.nc"
        result.save(path, **options)
        facts = facts_of(lupi.load(path), name)
        path.with_suffix(".json").write_text(json.dumps(facts, indent=1) + "\n")
