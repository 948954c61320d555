"""Four linear-Gaussian models of one target, whose evidences and forecasts have closed forms."""

import numpy as np
import pymc as pm
from scipy import special, stats

COLUMNS = {"level": (), "dose": ("dose",), "age": ("age",), "both": ("dose", "age")}
_dose, _age, _noise = np.random.default_rng(3).normal(size=(3, 30))
ROWS = {"dose": _dose, "age": _age, "y": 0.5 + 0.4 * _dose + _noise}


def regression(name):
    with pm.Model() as model:
        mean = pm.Normal("intercept")
        for column in COLUMNS[name]:
            mean += pm.Normal(f"{column}_effect") * pm.Data(column, ROWS[column])
        pm.Normal("y", mean, 1, observed=ROWS["y"])
    return model


def _design(name, rows):
    return np.column_stack([np.ones(len(rows["y"])), *(rows[c] for c in COLUMNS[name])])


def log_z(name, scale=1.0):
    x = _design(name, ROWS)
    return stats.multivariate_normal(cov=np.eye(len(x)) + scale**2 * x @ x.T).logpdf(ROWS["y"])


def probabilities(prior, scale=1.0):
    shares = special.softmax([log_z(name, scale) + np.log(prior[name]) for name in COLUMNS])
    return dict(zip(COLUMNS, shares, strict=True))


def forecast(name, rows):
    x, new = _design(name, ROWS), _design(name, rows)
    covariance = np.linalg.inv(np.eye(x.shape[1]) + x.T @ x)
    variance = 1 + np.einsum("ij,jk,ik->i", new, covariance, new)
    return stats.norm(new @ covariance @ x.T @ ROWS["y"], np.sqrt(variance))
