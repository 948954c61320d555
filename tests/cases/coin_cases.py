"""Pairs whose target is a fair coin, each of which learns from its rows outside the posterior.

``COINS`` maps a name to a function that returns the keyword arguments of ``lupi.compare``. Every
deployed predictor's true risk is one half, so a lower certificate is false, as is ``deploy_lupi``.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

import pymc_lupi as lupi


def _coins(rows, columns, seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, columns)), rng.normal(size=rows), rng.integers(2, size=rows)


def _pair(x, x_star, y, weights, scale=1.0):
    """Two logistic models; ``weights(x, y)`` declares the prior from the data's containers."""
    models = {}
    for name in ("never", "always"):
        with pm.Model() as models[name]:
            rows, target = pm.Data("x", x), pm.Data("y_data", y)
            score = rows @ weights(rows, target)
            if name == "always":
                score = score + pm.Normal("v", 0, scale) * pm.Data("x_star", x_star)
            pm.Bernoulli("y", logit_p=score, observed=target)
    return models


def map_reads_the_rows(seed=0):
    """T is the omitted-variable formula, which a Deterministic computes from the training rows."""
    x, noise, y = _coins(60, 40, seed)
    models = _pair(x, 2 * y - 1 + 0.3 * noise, y, lambda *_: pm.Normal("w", 0, 0.05, shape=40), 2)
    with models["always"] as model:
        slope = pt.linalg.solve(model["x"].T @ model["x"], model["x"].T @ model["x_star"])
        pm.Deterministic("w_short", model["w"] + model["v"] * slope)
    return {**models, "deploy": {"w": "w_short"}}


def map_mixes_draws(seed=0):
    """T ships the posterior mean, from which no weight can take a row out."""

    def mean(draws):
        return {"w": draws["w"].mean(("chain", "draw")).broadcast_like(draws["w"])}

    models = _pair(*_coins(100, 100, seed), lambda *_: pm.Normal("w", 0, 0.03, shape=100), 0.03)
    return {**models, "deploy": mean}


def prior_reads_the_rows(seed=0):
    """The prior is centred on a least-squares fit to the training targets."""

    def weights(x, y):
        return pm.Normal("w", pt.linalg.solve(x.T @ x, x.T @ (4 * y - 2.0)), 0.05, shape=40)

    return _pair(*_coins(60, 40, seed), weights)


def prior_lacks_its_constant(seed=0):
    """As written, the prior integrates to far more than 1."""

    def weights(*_):
        return pm.CustomDist(
            "w", dist=lambda size: pm.Normal.dist(size=size), logp=lambda w: -(w**2) / 2, shape=30
        )

    return _pair(*_coins(40, 30, seed), weights, 0.1)


def _tight(*_):
    return pm.Normal("w", 0, 0.05, shape=40)


def _least_squares(x, y):
    return pt.linalg.solve(x.T @ x, x.T @ y)


def _leaky(seed):
    """The PI is nearly the target."""
    x, noise, y = _coins(60, 40, seed)
    return x, 2 * y - 1 + 0.3 * noise, y


def _with(seed, score):
    """Two logistic models whose scores are ``score(x, x_star or None, y)``."""
    x, x_star, y = _leaky(seed)
    models = {}
    for name in ("never", "always"):
        with pm.Model() as models[name]:
            extra = pm.Data("x_star", x_star) if name == "always" else None
            target = pm.Data("y_data", y)
            pm.Bernoulli("y", logit_p=score(pm.Data("x", x), extra, target), observed=target)
    return models


def prior_reads_baked_rows(seed=0):
    """The least-squares prior again, on arrays that are in no container."""
    x, x_star, y = _coins(60, 40, seed)
    centre = _least_squares(pt.as_tensor(x), pt.as_tensor(4 * y - 2.0))
    return _pair(x, x_star, y, lambda *_: pm.Normal("w", centre, 0.05))


def prior_reads_the_pi(seed=0):
    """Only the oracle's prior is fitted, and to the PI."""

    def score(x, x_star, y):
        centre = 0 if x_star is None else 2 * _least_squares(x, x_star)
        return x @ pm.Normal("w", centre, 0.05, shape=40)

    return _with(seed, score)


def prior_potential_reads_the_rows(seed=0):
    """A power prior on the training rows themselves."""

    def weights(x, y):
        w = pm.Normal("w", shape=3)
        pm.Potential("tilt", -((x @ w - (4 * y - 2)) ** 2).sum() / 8)
        return w

    return {**_pair(*_coins(12, 3, seed), weights), "prior_potentials": ["tilt"]}


def latent_centred_on_its_outcome(seed=0):
    """Each row has a latent score, whose prior reads that row's target."""
    return _with(seed, lambda x, x_star, y: pm.Normal("z", 8 * y - 4, 0.1))


def likelihood_holds_a_fit(seed=0):
    """The prior is fixed, and the least-squares fit is an offset in the score."""
    return _with(seed, lambda x, x_star, y: x @ (_least_squares(x, 4 * y - 2.0) + _tight()))


def oracle_holds_a_fit_to_the_pi(seed=0):
    """The oracle's likelihood pulls its weights to a fit of every row's PI."""

    def score(x, x_star, y):
        w = pm.Normal("w", shape=40)
        if x_star is not None:
            pm.Potential("teacher", -50 * (x @ (w - 2 * _least_squares(x, x_star))) ** 2)
        return x @ w

    return _with(seed, score)


def prediction_reads_the_outcome(seed=0):
    """The target's own container is among the features."""
    return _with(seed, lambda x, x_star, y: pm.Normal("w", 3, 0.5) * (2 * y - 1))


def function_reads_the_rows(seed=0):
    """T is a function that reads the omitted-variable Deterministic."""
    return map_reads_the_rows(seed) | {"deploy": lambda draws: {"w": draws["w_short"]}}


def map_smooths_draws(seed=0):
    """T averages each draw with its neighbours."""

    def smooth(draws):
        return draws[["w"]].rolling(draw=201, center=True, min_periods=1).mean()

    return map_mixes_draws(seed) | {"deploy": smooth}


def map_redraws_from_a_fit(seed=0):
    """T fits a narrow normal law to the draws, and draws from it afresh."""
    rng = np.random.default_rng(seed)

    def redraw(draws):
        w = draws["w"]
        noise = xr.DataArray(rng.normal(size=w.shape), w.coords, w.dims)
        return {"w": 0.01 * noise * w.std("draw") + w.mean("draw")}

    return map_mixes_draws(seed) | {"deploy": redraw}


def kernel_leaves_baked_pi(seed=0):
    """The kernel replaces the PI in a container, and more PI is baked in beside it."""
    leak = _leaky(seed)[1]

    def score(x, x_star, y):
        return x @ _tight() + (0 if x_star is None else pm.Normal("v") * (2 * leak + x_star / 100))

    def kernel(rows, rng):
        return {"x_star": rng.normal(size=len(rows["x"]))}

    return _with(seed, score) | {"deploy": lupi.marginalize(kernel)}


def kernel_leaves_a_flag(seed=0):
    """The PI beside the kernel's is Boolean."""
    flag = _leaky(seed)[1] > 0.8

    def score(x, x_star, y):
        if x_star is None:
            return x @ _tight()
        return x @ _tight() + pm.Normal("v") * (pt.switch(flag, 2, -2) + x_star / 100)

    return _with(seed, score) | {"deploy": kernel_leaves_baked_pi(seed)["deploy"]}


def prediction_reads_a_baked_outcome(seed=0):
    """The target's signs, computed in NumPy, are a feature."""
    signs = 2.0 * _leaky(seed)[2] - 1
    return _with(seed, lambda *_: pm.Normal("w", 3, 0.5) * signs)


def binary_rows_are_copied(seed=0):
    """No one column tells the twenty rows apart."""
    x, x_star, y = (np.repeat(each, 10, axis=0) for each in _coins(20, 15, seed))
    widths = iter([0.02, 1.0])
    return _pair(np.sign(x), x_star, y, lambda *_: pm.Normal("w", 0, next(widths), shape=15))


def rows_are_copied(seed=0):
    """Twenty rows, each oversampled ten times."""
    rows = [np.repeat(each, 10, axis=0) for each in _coins(20, 15, seed)]
    widths = iter([0.02, 1.0])
    return _pair(*rows, lambda *_: pm.Normal("w", 0, next(widths), shape=15))


def loss_reads_other_rows(seed=0):
    """Only the errors beyond these rows' own median count."""

    def relative(parameters, y):
        errors = np.abs(parameters["p"] - y)
        return np.clip(errors - np.median(errors), 0, 1)

    return _pair(*_coins(60, 40, seed), _tight) | {"loss": relative}


COINS = {
    case.__name__: case
    for case in (
        map_reads_the_rows,
        map_mixes_draws,
        prior_reads_the_rows,
        prior_lacks_its_constant,
        prior_reads_baked_rows,
        prior_reads_the_pi,
        prior_potential_reads_the_rows,
        latent_centred_on_its_outcome,
        likelihood_holds_a_fit,
        oracle_holds_a_fit_to_the_pi,
        prediction_reads_the_outcome,
        function_reads_the_rows,
        map_smooths_draws,
        map_redraws_from_a_fit,
        kernel_leaves_baked_pi,
        kernel_leaves_a_flag,
        prediction_reads_a_baked_outcome,
        binary_rows_are_copied,
        rows_are_copied,
        loss_reads_other_rows,
    )
}
