"""Models with mass where the sampler can overlook it. Each returns (model, log evidence)."""

import numpy as np
import pymc as pm
from scipy.stats import beta, halfnorm, norm, skewnorm

from tests.cases.exact import log_integral, normal_sample


def stochastic_frontier(rows=100, nodes=100):
    """The noise can vanish, which leaves a thin arm where the frontier touches the best row."""
    y = normal_sample(1, 1.0, rows, 0.3) - np.abs(normal_sample(2, 0.0, rows, 0.8))
    with pm.Model() as model:
        shortfall = pm.HalfNormal("shortfall", pm.HalfNormal("spread"), shape=rows)
        pm.Normal("y", pm.Normal("frontier", 0, 2) - shortfall, pm.HalfNormal("noise"), observed=y)

    def log_joint(frontier, spread, noise):
        row = skewnorm(-spread / noise, frontier, np.hypot(spread, noise))
        prior = norm.logpdf(frontier, 0, 2) + halfnorm.logpdf(spread) + halfnorm.logpdf(noise)
        return prior + sum(row.logpdf(each) for each in y)

    return model, log_integral(log_joint, (0, 2), (0, 2), (0, 1), nodes=nodes)


def faint_component(rows=8000, nodes=200):
    """The small component might be absent, which leaves a plateau on which its mean is free."""
    y = normal_sample(1, 3.0 * (np.arange(rows) < 24), rows)
    with pm.Model() as model:
        share = pm.Beta("share", 1, 20)
        pm.NormalMixture("y", [1 - share, share], [0, pm.Normal("mean", 0, 3)], 1, observed=y)

    def log_joint(log_share, mean):
        share = np.exp(log_share)
        fit = sum(np.log1p(share * np.expm1(mean * (each - mean / 2))) for each in y)
        return fit + beta.logpdf(share, 1, 20) + log_share + norm.logpdf(mean, 0, 3)

    return model, norm.logpdf(y).sum() + log_integral(log_joint, (-20, 0), (-15, 15), nodes=nodes)


MISSES = {each.__name__: each for each in (stochastic_frontier, faint_component)}
