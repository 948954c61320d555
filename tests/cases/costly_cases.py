"""Costly models with mass away from their peak, or with no gradient. Each gives (model, log Z)."""

import numpy as np
import pymc as pm
from pytensor import wrap_py
from pytensor.tensor import dscalar, dvector
from scipy import special, stats

norm = stats.norm


def slab_around_a_spike():
    """One peak, a hundredth as wide as the slab that holds most of the mass."""
    y = np.clip(np.random.default_rng(0).standard_t(4, 12) + 0.8, -3, 2)
    with pm.Model() as model:
        mean = pm.NormalMixture("mean", w=[0.5, 0.5], mu=0, sigma=[0.003, 1])
        pm.Censored("y", pm.StudentT.dist(4, mu=mean), lower=None, upper=2, observed=y)
    grid, step = np.linspace(-5, 5, 40_001, retstep=True)
    law = stats.t(4, grid[:, None])
    logs = np.where(y < 2, law.logpdf(y), law.logsf(2)).sum(axis=1)
    prior = (norm.pdf(grid, 0, 0.003) + norm.pdf(grid)) / 2
    return model, special.logsumexp(logs, b=prior * step)


def slab_of_a_coefficient():
    """The same for one of six correlated coefficients, whose others must follow it."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(40, 1)) + 0.3 * rng.normal(size=(40, 6))
    y = x @ [0.6, 1, 0, -1, 0.5, 0] + rng.normal(size=40)
    with pm.Model() as model:
        first = pm.NormalMixture("first", w=[0.3, 0.7], mu=0, sigma=[0.002, 0.4])
        pm.Normal("y", first * x[:, 0] + x[:, 1:] @ pm.Normal("rest", shape=5), observed=y)
    covariances = (np.eye(40) + x * [each**2, 1, 1, 1, 1, 1] @ x.T for each in (0.002, 0.4))
    logs = [stats.multivariate_normal(cov=each).logpdf(y) for each in covariances]
    return model, special.logsumexp(logs, b=[0.3, 0.7])


def process_with_either_sign():
    """A latent process whose height is squared. A quarter of the mass is at a negative one."""
    rng = np.random.default_rng(2)
    x = np.linspace(0, 10, 150)
    y = 1.5 * np.sin(x) + 0.5 * rng.normal(size=150)
    with pm.Model() as model:
        kernel = pm.gp.cov.Matern52(1, pm.LogNormal("length", 0.5, 0.3))
        curve = pm.gp.Latent(cov_func=pm.Normal("height", 1.5, 2) ** 2 * kernel)
        pm.Normal("y", curve.prior("curve", x[:, None]), 0.5, observed=y)
    heights, across = np.linspace(-9, 9, 361, retstep=True)
    lengths, along = np.linspace(-1, 2.5, 71, retstep=True)
    logs = []
    for length in lengths:
        far = np.sqrt(5) * np.abs(x - x[:, None]) / np.exp(length)
        values, vectors = np.linalg.eigh((1 + far + far**2 / 3) * np.exp(-far))
        spread = np.sqrt(heights[:, None] ** 2 * values + 0.25)
        logs.append(norm.logpdf(y @ vectors, 0, spread).sum(axis=1) + norm.logpdf(length, 0.5, 0.3))
    return model, special.logsumexp(logs + norm.logpdf(heights, 1.5, 2), b=across * along)


def many_labels():
    """Six hundred Bernoulli variables, which have no dense matrix to pay for."""
    rng = np.random.default_rng(3)
    y = 3 * (rng.random(600) < 0.3) + rng.normal(size=600)
    with pm.Model() as model:
        pm.Normal("y", 3 * pm.Bernoulli("label", 0.3, shape=600), observed=y)
    return model, np.log(0.7 * norm.pdf(y) + 0.3 * norm.pdf(y, 3)).sum()


def python_simulator():
    """One rate, and a curve from thousands of Python calls with no gradient."""

    def decay(rate):
        level, path = 1.0, []
        for _ in range(2000):
            level = max(level - min(abs(rate) / 1000, 1) * level, 0)
            path.append(level)
        return np.array(path[::100])

    y = decay(1.3) + 0.05 * np.random.default_rng(4).normal(size=20)
    with pm.Model() as model:
        curve = wrap_py([dscalar], [dvector])(lambda rate: decay(float(rate)))
        pm.Normal("y", curve(pm.Exponential("rate", 1)), 0.05, observed=y)
    grid, step = np.linspace(0.9, 1.7, 81, retstep=True)
    logs = [norm.logpdf(y, decay(rate), 0.05).sum() - rate for rate in grid]
    return model, special.logsumexp(logs, b=step)


def rare_events_in_groups():
    """Many small binomial groups, each skewed but with a tail on both sides."""
    rng = np.random.default_rng(5)
    hits = rng.binomial(4, special.expit(rng.normal(-1.5, 2, 400)))
    with pm.Model() as model:
        odds = pm.Normal("odds", -1.5, pm.HalfNormal("spread", 3), shape=400)
        pm.Binomial("y", n=4, logit_p=odds, observed=hits)
    nodes, weights = np.polynomial.hermite_e.hermegauss(120)
    grid, step = np.linspace(1, 3.5, 251, retstep=True)
    chances = special.expit(-1.5 + grid[:, None] * nodes)
    masses = stats.binom.pmf(np.arange(5)[:, None, None], 4, chances) @ weights / weights.sum()
    logs = np.bincount(hits) @ np.log(masses) + stats.halfnorm.logpdf(grid, scale=3)
    return model, special.logsumexp(logs, b=step)
