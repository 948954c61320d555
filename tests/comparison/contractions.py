"""Pairs whose κ_T is known from a closed form, or by quadrature over what the map drops."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
import xarray as xr
from scipy import linalg, special

import pymc_lupi as lupi
from pymc_lupi.results.record import Estimate
from pymc_lupi.solvers import LinearKernel
from tests.cases.pair_cases import gaussian_kl
from tests.comparison.regressions import linear_rows, regression, with_pi

ROWS = linear_rows(0)
HALF_OF_THE_FIRST = xr.DataArray([0.5, 0.0], dims="w_dim_0")


class Case(NamedTuple):
    pair: lupi.Pair
    kappa: Callable[[lupi.Fit], Estimate]
    """From the oracle's fit, whose draws a quadrature averages over."""
    margin: float | None = None


def gaussian_posterior(design, y, prior):
    cov = np.linalg.inv(design.T @ design / 0.25 + np.linalg.inv(prior))
    return cov @ design.T @ y / 0.25, cov


def gaussian_case(always, deploy, design, prior, matrix, rows=ROWS, same_family=True):
    """T is ``matrix``, the noise is 0.5, and the baseline's prior is the oracle's pushed on."""
    pushed, y = matrix @ prior @ matrix.T, rows["y"]
    with pm.Model() as never:
        w = pm.Normal("w", 0, np.sqrt(np.diag(pushed)))
        pm.Normal("y", pm.Data("x", rows["x"]) @ w, 0.5, observed=y)
    mean, cov = gaussian_posterior(design, y, prior)
    deployed = matrix @ mean, matrix @ cov @ matrix.T
    kappa = gaussian_kl(mean, cov, 0, prior) - gaussian_kl(*deployed, 0, pushed)
    margin = -gaussian_kl(*deployed, *gaussian_posterior(rows["x"], y, pushed))
    pair = lupi.Pair(never, always, deploy)
    return Case(pair, lambda fit: Estimate(kappa, 0.0), margin if same_family else None)


def sheared(deploy, rows=ROWS, same_family=True):
    width = rows["x"].shape[1]
    matrix = np.column_stack([np.eye(width), 0.5 * np.eye(width)[0]])
    always = regression(rows, privileged=True, sd=0.5)
    return gaussian_case(
        always, deploy, with_pi(rows), np.eye(width + 1), matrix, rows, same_family
    )


def exact_kernel(rows, rng):
    return {"x_star": 0.5 * rows["x"][:, 0]}


def noisy_kernel(rows, rng):
    return {"x_star": rng.normal(0.5 * rows["x"][:, 0], 1.0)}


def dropped_centre():
    with pm.Model() as always:
        w = pm.Normal("w", pm.Normal("centre", 0, 0.6, shape=2), 0.8)
        mean = pm.Data("x", ROWS["x"]) @ w + pm.Normal("v") * pm.Data("x_star", ROWS["x_star"])
        pm.Normal("y", mean, 0.5, observed=ROWS["y"])
    prior = linalg.block_diag(np.kron([[1, 0.36], [0.36, 0.36]], np.eye(2)), 1)
    design = np.column_stack([ROWS["x"], np.zeros((60, 2)), ROWS["x_star"]])
    return gaussian_case(always, None, design, prior, np.eye(2, 5))


def many_columns(features=12, privileged=15):
    rng = np.random.default_rng(0)
    x, slopes = rng.normal(size=(200, features)), rng.normal(size=(features, privileged))
    x_star = x @ slopes + rng.normal(size=(200, privileged))
    y = x_star @ rng.normal(size=privileged) + 0.5 * rng.normal(size=200)
    with pm.Model() as always:
        mean = pm.Data("x", x) @ pm.Normal("w", shape=features)
        mean += pm.Data("x_star", x_star) @ pm.Normal("v", shape=privileged)
        pm.Normal("y", mean, 0.5, observed=y)
    deploy = lupi.marginalize(lambda rows, rng: {"x_star": rng.normal(rows["x"] @ slopes)})
    design, matrix = np.hstack([x, x_star]), np.hstack([np.eye(features), slopes])
    prior = np.eye(features + privileged)
    return gaussian_case(always, deploy, design, prior, matrix, {"x": x, "y": y}, False)


def by_quadrature(fibre, grid, count=1500):
    """``fibre(values, at)`` moves draws to ``at`` with T unchanged, and gives the log volume there.

    The volume is that of the unconstrained positions, over what it is at the draw itself.
    """

    def kappa(fit):
        compiled, run = fit.live.compiled, fit.live.run
        own = run.positions[run.resample(count, np.random.default_rng(0))]
        values, joint, prior = compiled.to_values(own), [], []
        for at in grid:
            moved, volume = fibre(values, at)
            log_prior, log_likelihood = compiled.log_density(compiled.to_positions(values | moved))
            joint.append(log_prior + log_likelihood + volume)
            prior.append(log_prior + volume)
        a, b = (special.logsumexp(np.nan_to_num(x, nan=-np.inf), axis=0) for x in (joint, prior))
        terms = compiled.log_density(own)[1] - a + b
        return Estimate(terms.mean(), terms.std() / np.sqrt(count))

    return kappa


def dropped_scale():
    with pm.Model() as always:
        w = pm.Normal("w", 0, pm.HalfCauchy("tau", 1), shape=3)
        pm.Normal("y", pm.Data("x", with_pi(ROWS)) @ w, 0.5, observed=ROWS["y"])
    with pm.Model() as never:
        pm.Normal("y", ROWS["x"] @ pm.Normal("w", shape=2), 1.1, observed=ROWS["y"])

    def fibre(values, at):
        w = values["w"].copy()
        w[:, 2] = np.sinh(at[1]) / 2 + 1
        return {"tau": np.full(len(w), np.exp(at[0])), "w": w}, np.log(np.cosh(at[1]))

    grid = [(a, b) for a in np.linspace(-2, 5, 24) for b in np.linspace(-7, 7, 141)]
    pair = lupi.Pair(never, always, lambda draws: {"w": draws["w"][:, :, :2]})
    return Case(pair, by_quadrature(fibre, grid))


def builder_rows(kind):
    rows = linear_rows(3, rows=100, effect=0.8)
    x, x_star, y = rows["x"], rows["x_star"][:, None], rows["y"]
    rng = np.random.default_rng(0)
    noisy = x.sum(axis=1) + np.exp(0.6 * rows["x_star"]) * rng.logistic(size=100) / 2
    targets = {
        "normal": y,
        "bernoulli": y + rng.logistic(size=100) > 0,
        "categorical": np.digitize(y + rng.logistic(size=100), [-1, 1]),
        "negative_binomial": rng.poisson(np.exp(y / 2)),
        "noisy number": noisy,
        "noisy class": noisy > 0,
    }
    return x, x_star, targets[kind]


def marginalized(family, gaps=False):
    x, x_star, y = builder_rows(family)
    known = np.arange(100) % 5 > 0 if gaps else np.ones(100, dtype=bool)
    kernel = LinearKernel.fit(x, x_star, known=known[:, None])
    line, design = kernel.coefficients[:, 0], np.column_stack([np.ones(100), x])
    spread = np.sqrt(
        kernel.cov[0, 0] * (1 + np.mean((design @ kernel.uncertainty * design).sum(1)))
    )

    def shear(values, v):
        step = values["privileged_weights"][:, 0] - v
        return {
            "intercept": values["intercept"] + line[0] * step,
            "weights": values["weights"] + np.einsum("f,d...->df...", line[1:], step),
            "privileged_weights": (values["privileged_weights"][:, 0] - step)[:, None],
        }, 0.0

    def circle(values, angle):
        # (σ, v · spread) keeps its length. Area is even in the angle, and a position holds log σ.
        radius = np.hypot(values["sigma"], spread * values["privileged_weights"][:, 0])
        moved = shear(values, radius * np.sin(angle) / spread)[0]
        return moved | {"sigma": radius * np.cos(angle)}, -np.log(np.cos(angle))

    if family == "normal":
        angles = (np.arange(200) - 99.5) * np.pi / 200
        return Case(lupi.models.linear(x, x_star, y, known=known), by_quadrature(circle, angles))
    grid = np.linspace(-5, 5, 201)
    if family == "categorical":
        grid = np.stack(np.meshgrid(grid[20:-20:5], grid[20:-20:5]), axis=-1).reshape(-1, 2)
    pair = lupi.models.glm(x, x_star, y, family=family, known=known)
    return Case(pair, by_quadrature(shear, grid, count=300_000 // len(grid)))


def noise_scale():
    x, x_star, y = builder_rows("noisy number")

    def fibre(values, v):
        def size(weights):
            return np.sqrt(np.exp(2 * weights @ x_star.T).mean(axis=-1))

        own = values["noise_weights"]
        sigma = values["sigma"] * size(own) / size(np.array([v]))
        return {"sigma": sigma, "noise_weights": np.full_like(own, v)}, 0.0

    pair = lupi.models.linear(x, x_star, y, method="noise")
    return Case(pair, by_quadrature(fibre, np.linspace(-5, 5, 201)))


def noise_logits():
    """The factor is found by bisection, and the Jacobian by differences."""
    x, x_star, y = builder_rows("noisy class")
    design = np.column_stack([np.ones(100), x])

    def undone(w, v):
        score, scale = w @ design.T, np.exp(v * x_star[:, 0])
        goal, low, high = (score * special.expit(score)).sum(axis=1), -15.0, 15.0
        for _ in range(32):
            middle = (low + high) / 2 + np.zeros(len(w))
            found = (score * special.expit(np.exp(middle)[:, None] * score / scale)).sum(axis=1)
            low, high = np.where(found < goal, middle, low), np.where(found < goal, high, middle)
        return np.exp(low)[:, None] * w

    def fibre(values, v):
        own = np.column_stack([values["intercept"], values["weights"]])
        score, scale = own @ design.T, np.exp(values["noise_weights"] @ x_star.T)
        goal, factor = (score * special.expit(score / scale)).sum(axis=1), np.full(len(own), 0.1)
        for _ in range(20):
            p = special.expit(factor[:, None] * score)
            factor += (goal - (score * p).sum(axis=1)) / (score**2 * p * (1 - p)).sum(axis=1)
        w = factor[:, None] * own
        here = undone(w, v)
        jacobian = np.stack([undone(w + 1e-3 * step, v) - here for step in np.eye(3)], axis=1)
        moved = {"intercept": here[:, 0], "weights": here[:, 1:]}
        return moved | {"noise_weights": np.full((len(w), 1), v)}, np.linalg.slogdet(jacobian)[1]

    pair = lupi.models.glm(x, x_star, y, method="noise")
    return Case(pair, by_quadrature(fibre, np.linspace(-4, 4, 41), count=800))


CASES = {
    "exact kernel": lambda: sheared(lupi.marginalize(exact_kernel)),
    "noisy kernel": lambda: sheared(lupi.marginalize(noisy_kernel), same_family=False),
    "more columns than rows": lambda: sheared(
        lupi.marginalize(exact_kernel), linear_rows(0, rows=12, features=20)
    ),
    "many privileged columns": many_columns,
    "number": lambda: marginalized("normal"),
    "number with gaps": lambda: marginalized("normal", gaps=True),
    "two classes": lambda: marginalized("bernoulli"),
    "two classes with gaps": lambda: marginalized("bernoulli", gaps=True),
    "three classes": lambda: marginalized("categorical"),
    "counts": lambda: marginalized("negative_binomial"),
    "noise scale": noise_scale,
    "noise in logits": noise_logits,
    "dropped centre": dropped_centre,
    "dropped scale": dropped_scale,
    "linear function": lambda: sheared(lambda d: {"w": d["w"] + d["v"] * HALF_OF_THE_FIRST}),
}
