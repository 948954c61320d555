"""Models at the edge of having an evidence, on either side of it."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms

X = np.linspace(-1, 1, 12)
SCATTER = np.random.default_rng(0).normal(size=24)
PAIR = np.ones(2)


def _sample(y, scale=lambda: pm.HalfCauchy("sigma", 1), family=pm.Normal):
    return lambda: family("y", pm.Normal("mu", 0, 10), scale(), observed=y)


def _regression(rows, noise=0.0):
    def declare():
        line = pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * X[:rows]
        y = 1 + 2 * X[:rows] + noise * SCATTER[:rows]
        pm.Normal("y", line, pm.HalfNormal("sigma"), observed=y)

    return declare


def _mixture(ties, scales=lambda: pm.HalfNormal("sigma", 2, shape=2)):
    def declare():
        y = np.r_[SCATTER + np.repeat([-2, 2], 12), np.full(ties, 1.5)]
        pm.NormalMixture("y", [0.5, 0.5], pm.Normal("mu", 0, 3, shape=2), scales(), observed=y)

    return declare


def _beside_a_hierarchy(ties):
    def declare():
        levels = pm.Normal("levels", 0, pm.HalfNormal("spread"), shape=8)
        pm.Normal("other", levels, 1, observed=SCATTER.reshape(3, 8) + SCATTER[:8])
        y = np.r_[0.7 * SCATTER[:10], np.zeros(ties)]
        pm.NormalMixture("y", [0.5, 0.5], [0, 0], [pm.HalfNormal("sigma", 2), 2], observed=y)

    return declare


def _one_flat_group():
    y = np.column_stack([SCATTER[:8].reshape(2, 4), PAIR])
    pm.Normal("y", pm.Normal("mu", 0, 5, shape=5), pm.HalfNormal("sigma", shape=5), observed=y)


def _perfect_correlation():
    r = pm.Uniform("r", -1, 1)
    pm.MvNormal("y", np.zeros(2), pt.stack([[1, r], [r, 1]]), observed=np.outer([0.3, -1], PAIR))


def _written_likelihood():
    mu, sigma = pm.Normal("mu", 0, 10), pm.HalfNormal("sigma")
    pm.Potential("y", pm.logp(pm.Normal.dist(mu, sigma), PAIR))


def _latent_values():
    pm.Normal("y", pm.Normal("latent", shape=6), pm.HalfNormal("sigma"), observed=SCATTER[:6])


def _tied_integers():
    mu = pm.DiscreteUniform("mu", 0, 3)
    pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=np.ones(1))


INFINITE = {
    "two equal values": _sample(PAIR),
    "three equal values": _sample(np.ones(3)),
    "twenty equal values": _sample(np.ones(20)),
    "equal to zero": lambda: pm.Normal("y", 0, pm.HalfNormal("sigma"), observed=np.zeros(5)),
    "one value at a known mean": lambda: pm.Normal("y", 0, pm.HalfNormal("sigma"), observed=0.0),
    "a kink": _sample(PAIR, family=pm.Laplace),
    "heavy tails": _sample(np.array([1.0, 1, 1, 3]), family=pm.Cauchy),
    "a precision": _sample(PAIR, lambda: pm.HalfCauchy("tau", 1) ** -1.0),
    "no transform": _sample(PAIR, lambda: pm.Uniform("sigma", 0, 5, default_transform=None)),
    "a folded scale": _sample(PAIR, lambda: pt.abs(pm.Normal("sigma"))),
    "a prior that vanishes too slowly": _sample(np.ones(3), lambda: pm.Gamma("sigma", 2, 1)),
    "three points on a line": _regression(3),
    "twelve points on a line": _regression(12),
    "a component on two ties": _mixture(2),
    "a component on four ties": _mixture(4),
    "ties beside a centred hierarchy": _beside_a_hierarchy(2),
    "one group without spread": _one_flat_group,
    "perfect correlation": _perfect_correlation,
    "a written likelihood": _written_likelihood,
    "an integer mean": _tied_integers,
    "a Potential that cancels the tail": lambda: pm.Potential(
        "y", pt.log1p(pm.Cauchy("x", 0, 1) ** 2) / 2
    ),
}

FINITE = {
    "one value": _sample(np.ones(1)),
    "two values": _sample(np.array([1.0, 1.1])),
    "a prior that vanishes fast enough": _sample(PAIR, lambda: pm.Gamma("sigma", 2, 1)),
    "a log-normal scale": _sample(np.ones(3), lambda: pm.LogNormal("sigma", 0, 0.5)),
    "an inverse gamma scale": _sample(np.ones(20), lambda: pm.InverseGamma("sigma", 2, 1)),
    "two points on a line": _regression(2),
    "nearly a line": _regression(12, 1e-7),
    "a mixture without ties": _mixture(0),
    "no ties beside a centred hierarchy": _beside_a_hierarchy(0),
    "ties under one scale": _mixture(4, lambda: pm.HalfNormal("sigma", 2)),
    "as many latent values as data": _latent_values,
}


def _written(logp, **options):
    return lambda: pm.CustomDist(
        "x", dist=lambda size: pm.HalfNormal.dist(size=size), logp=logp, **options
    )


IMPROPER = {
    "flat": _written(pt.zeros_like),
    "Jeffreys": _written(lambda x: -pt.log(x), default_transform=transforms.log),
    "a pole at zero": _written(lambda x: -pt.log(x) - x, default_transform=transforms.log),
    "a slow tail": _written(lambda x: -pt.log1p(x**2) / 2),
}
"""Priors, each with a way to draw that hides its fault."""
