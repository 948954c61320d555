"""Made the files in ``pickles``, with release c44ee44. Do not run it again.

Each result is one of the saved files, so the ``.json`` beside that file says what it must hold.
"""

import gc
import gzip
import pickle
from pathlib import Path

import numpy as np
import xarray as xr

import pymc_lupi as lupi
from pymc_lupi.estimators import LupiRegressor

FOLDER = Path(__file__).parent / "pickles"
SAVED = (
    "table",
    "ranking",
    "screening",
    "first_look",
    "predictors/training_number",
    "predictors/certified_draws",
)


def path_of(name):
    return FOLDER / f"{Path(name).name}.pickle.gz"


def rows():
    age, lab, noise = np.random.default_rng(0).normal(size=(3, 40))
    return np.c_[age, lab], age + lab + noise


if __name__ == "__main__":
    found = {name: lupi.load(FOLDER.parent / f"{name}.nc") for name in SAVED}
    # A loaded array remembers the path of its file, which a fresh result's would not.
    for each in gc.get_objects():
        if isinstance(each, xr.Variable):
            each.encoding.pop("source", None)
    estimator = LupiRegressor(privileged=[1], random_state=1).fit(*rows())
    found["estimator"] = estimator, estimator.predict(rows()[0])
    for name, value in found.items():
        path_of(name).write_bytes(gzip.compress(pickle.dumps(value)))
