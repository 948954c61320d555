"""Do blood tests, known only in training, improve a prediction of how diabetes progresses?

The data are scikit-learn's 442 patients (Efron, Hastie, Johnstone and Tibshirani, 2004). Age, sex,
body mass and blood pressure are always at hand; the six blood tests are privileged.

    python examples/diabetes.py [--out FOLDER]
    pymc-lupi compare examples/diabetes.py
"""

import argparse
from pathlib import Path

import numpy as np
import pymc as pm
from sklearn.datasets import load_diabetes

import pymc_lupi as lupi

# Each column's name in the data, then a typical value and spread. They are round numbers and not
# these rows' own statistics, because a certificate needs priors that were not fitted to the rows.
BEDSIDE = {
    "age": ("age", 50, 15),
    "sex": ("sex", 1.5, 0.5),
    "body mass": ("bmi", 25, 5),
    "blood pressure": ("bp", 95, 15),
}
BLOOD_TESTS = {
    "cholesterol": ("s1", 190, 35),
    "LDL": ("s2", 115, 30),
    "HDL": ("s3", 50, 15),
    "cholesterol / HDL": ("s4", 4, 1),
    "log triglycerides": ("s5", 4.6, 0.5),
    "glucose": ("s6", 90, 10),
}

patients = load_diabetes(as_frame=True, scaled=False).frame


def scaled(columns: dict[str, tuple[str, float, float]]) -> np.ndarray:
    """The columns, each in units of its spread."""
    return np.column_stack([(patients[c] - mid) / spread for c, mid, spread in columns.values()])


def regression(*, blood_tests: bool) -> pm.Model:
    """A linear model of the disease's progression after one year."""
    with pm.Model(coords={"feature": list(BEDSIDE), "test": list(BLOOD_TESTS)}) as model:
        bedside = pm.Data("bedside", scaled(BEDSIDE), dims=("patient", "feature"))
        mean = pm.Normal("intercept", 150, 50) + bedside @ pm.Normal("beta", 0, 25, dims="feature")
        if blood_tests:
            results = pm.Data("blood_tests", scaled(BLOOD_TESTS), dims=("patient", "test"))
            mean += results @ pm.Normal("gamma", 0, 25, dims="test")
        sigma = pm.HalfNormal("sigma", 100)
        pm.Normal("progression", mean, sigma, observed=patients["target"], dims="patient")
    return model


never = regression(blood_tests=False)
always = regression(blood_tests=True)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path(), help="the folder for the two files")
    folder = parser.parse_args().out
    folder.mkdir(parents=True, exist_ok=True)

    # Only `always` has `gamma`, so deployment drops it. A miss of 150 or more is a loss of 1.
    loss = lupi.losses.clipped_squared(150)
    result = lupi.compare(never=never, always=always, loss=loss, random_seed=1)
    print(result)
    result.save(folder / "diabetes.nc")
    print(f"\nReport: {lupi.report(result, folder / 'diabetes.html').resolve()}")
