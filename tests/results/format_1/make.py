"""Made the files in this folder, which every later release must open.

Do not run it again once format 1 is released: the point of the files is that they are old. For a
new format, copy the script into a new folder.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import pymc_lupi as lupi

FOLDER = Path(__file__).parent
SMALL = {"draws": 25, "cores": 1, "random_seed": 1}
NEW_ROWS = {"dose": [-1.0, 0.5], "ward": ["north", "south"]}

rng = np.random.default_rng(0)
dose, lab, shoe, noise = rng.normal(size=(4, 30))
outcome = dose + lab + noise / 2
ward = rng.choice(["north", "south"], size=30)
frame = pd.DataFrame({"dose": dose, "ward": ward, "lab": lab, "shoe": shoe, "outcome": outcome})


def classifier(*columns):
    with pm.Model(coords={"column": columns}) as model:
        beta = pm.Normal("beta", 0, 2, dims="column")
        score = sum(beta[i] * pm.Data(name, frame[name]) for i, name in enumerate(columns))
        pm.Bernoulli("ill", logit_p=score, observed=outcome > 0)
    return model


def results():
    models = {"never": classifier("dose"), "always": classifier("dose", "lab")}
    checks = {"placebo": True, "prior_scales": (0.5, 2), "learning_curve": True}
    table = lupi.from_table(frame, target="outcome", privileged=["lab"], ignore=["shoe"])
    return {
        "fit": lupi.evidence(models["never"], **SMALL),
        "ranking": lupi.rank(models, **SMALL),
        "comparison": lupi.compare(**models, **checks, **SMALL),
        "table": lupi.compare(table, **SMALL),
        "screening": lupi.screen(frame, target="outcome", privileged=["lab", "shoe"], **SMALL),
        "first_look": lupi.first_look(**models, random_seed=1),
    }


def traces_of(result):
    if isinstance(result, lupi.Comparison):
        return [result.never.trace, result.always.trace, result.lupi]
    if isinstance(result, lupi.Ranking):
        return [fit.trace for fit in result.fits.values()]
    return [result.trace] if isinstance(result, lupi.Fit) else []


def facts_of(result):
    """What the fresh result said, and so what its file must go on saying."""
    sums = [
        {
            f"{group}/{name}": float(values.sum())
            for group in ("posterior", "log_likelihood", "sample_stats", "observed_data")
            if group in trace.children
            for name, values in trace[group].data_vars.items()
        }
        for trace in traces_of(result)
    ]
    facts = {"json": result.to_dict(), "sums": sums}
    if isinstance(result, lupi.Comparison) and result.table:
        facts["predicted"] = result.deployed.predict(pd.DataFrame(NEW_ROWS))["mean"].tolist()
    return facts


if __name__ == "__main__":
    for name, result in results().items():
        result.save(FOLDER / f"{name}.nc")
        (FOLDER / f"{name}.json").write_text(json.dumps(facts_of(result), indent=1) + "\n")
