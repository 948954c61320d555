"""Small pairs with closed forms, shared by the tests of ``compare``."""

import numpy as np
import pymc as pm

import pymc_lupi as lupi


def compare(*pair, random_seed=1, **arguments):
    return lupi.compare(*pair, random_seed=random_seed, cores=1, progressbar=False, **arguments)


def linear_rows(seed, rows=60, features=2, effect=1.0, link=0.5, noise=0.5):
    """y = Σx + effect·x* + noise, where x* = link·x₀ + N(0, 1)."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, features))
    x_star = link * x[:, 0] + rng.normal(size=rows)
    y = x.sum(axis=1) + effect * x_star + noise * rng.normal(size=rows)
    return {"x": x, "x_star": x_star, "y": y}


def regression(rows, *, privileged, sd, prior_sd=1.0, name="w"):
    with pm.Model() as model:
        x = pm.Data("x", rows["x"])
        mean = x @ pm.Normal(name, 0, prior_sd, shape=rows["x"].shape[1])
        if privileged:
            mean = mean + pm.Normal("v", 0, prior_sd) * pm.Data("x_star", rows["x_star"])
        pm.Normal("y", mean, sd, observed=rows["y"])
    return model


def linear_pair(rows, never_sd=1.1, always_sd=0.5, **fields):
    never = regression(rows, privileged=False, sd=never_sd)
    return lupi.Pair(never, regression(rows, privileged=True, sd=always_sd), **fields)


def posterior(design, y, sd, prior_sd=1.0):
    """Mean and covariance of the coefficients."""
    weighted = design / np.broadcast_to(sd, len(y))[:, None] ** 2
    cov = np.linalg.inv(weighted.T @ design + np.eye(design.shape[1]) / prior_sd**2)
    return cov @ weighted.T @ y, cov


def predictive(x, mean, cov, sd):
    """Mean and standard deviation of y at x, from the first coefficients of a posterior."""
    kept = x.shape[1]
    return x @ mean[:kept], np.sqrt(sd**2 + ((x @ cov[:kept, :kept]) * x).sum(axis=1))


def with_pi(rows):
    return np.column_stack([rows["x"], rows["x_star"]])
