"""Models on which a fast route could be confidently wrong. Each returns (model, log evidence)."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from tests.cases.wild_cases import log_integral, log_integral_near, norm, normal_sample


def mixture_of_many_rows(rows=8000):
    """Two modes of unequal mass, both of which a subsample must carry to all the rows."""
    y = normal_sample(1, np.tile([-2.0, 2.0], rows // 2), rows)
    with pm.Model() as model:
        pm.NormalMixture("y", [0.5, 0.5], pm.Normal("mu", [0, 1], 3), 1, observed=y)

    def log_joint(a, b):
        fit = np.logaddexp(norm.logpdf(y[:, None], a), norm.logpdf(y[:, None], b)) - np.log(2)
        return fit.sum(axis=0) + norm.logpdf(a, 0, 3) + norm.logpdf(b, 1, 3)

    return model, np.logaddexp(*(log_integral_near(log_joint, [x, -x], 10) for x in (-2, 2)))


def rare_level(rows=20_000):
    """A Poisson regression with a level of five rows, which most subsamples lack."""
    rare = np.arange(rows) % 4000 == 0
    y = np.random.default_rng(2).poisson(np.where(rare, 6, 1))
    with pm.Model() as model:
        rate = pt.exp(pm.Normal("a", 0, 2) + pm.Normal("b", 0, 2) * rare)
        pm.Poisson("y", rate, observed=y)

    def log_joint(a, b):
        fit = y.sum() * a + y[rare].sum() * b - np.exp(a) * (rows - 5 + 5 * np.exp(b))
        return fit + norm.logpdf(a, 0, 2) + norm.logpdf(b, 0, 2)

    return model, log_integral(log_joint, (-0.06, 0.06), (0, 3.5)) - special.gammaln(y + 1).sum()


def ordered_means(size=11):
    """A Potential keeps one ordering in 40 million, which no number of prior draws would meet."""
    y = np.linspace(-5, 5, size)
    with pm.Model() as model:
        mean = pm.Normal("mean", 0, 3, shape=size)
        pm.Potential("rising", pt.switch(pt.diff(mean) > 0, 0, -np.inf))
        pm.Normal("y", mean, 0.7, observed=y)
    grid, below = np.linspace(-10, 10, 100_001), 1.0
    for value in y:
        density = norm.pdf(grid, 0, 3) * norm.pdf(value, grid, 0.7) * below
        below = (np.cumsum(density) - density / 2) * (grid[1] - grid[0])
    return model, float(np.log(below[-1]))


def tied_groups(groups=80):
    """Each group's rows are equal, so the evidence is infinite: the noise can shrink to 0."""
    with pm.Model() as model:
        level = pm.Normal("level", 0, pm.HalfNormal("tau"), shape=groups)
        y = np.tile(normal_sample(3, 0, groups), (2, 1))
        pm.Normal("y", level, pm.HalfNormal("sigma"), observed=y)
    return model, np.inf


TRAPS = {case.__name__: case for case in (mixture_of_many_rows, rare_level, ordered_means)}
