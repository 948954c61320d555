"""Models on which a fast route could be confidently wrong. Each returns (model, log evidence)."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import special, stats

from tests.cases.exact import log_integral, log_integral_near, normal_sample
from tests.cases.wild_cases import norm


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


def two_classes(groups=70):
    """Effects near −1 or 1. One group's datum lies between, so that it alone has two modes."""
    y = np.append(normal_sample(4, np.resize([-1.0, 1.0], groups - 1), groups - 1, 0.3), 0.0)
    with pm.Model() as model:
        effect = pm.NormalMixture("u", [0.5, 0.5], [-1, 1], pm.HalfNormal("tau", 0.2), shape=groups)
        pm.Normal("y", effect, 0.25, observed=y)

    def log_joint(tau):
        sides = (norm.logpdf(y[:, None], side, np.hypot(tau, 0.25)) for side in (-1, 1))
        return (np.logaddexp(*sides) - np.log(2)).sum(axis=0) + norm.logpdf(tau, 0, 0.2) + np.log(2)

    return model, log_integral(log_joint, (0, 1))


def single_precision_groups(groups=70):
    """Centred groups far from zero, under floatX=float32."""
    y = normal_sample(5, normal_sample(6, 100, groups), groups, 0.5).astype("float32")
    with pytensor.config.change_flags(floatX="float32"), pm.Model() as model:
        pm.Normal("y", pm.Normal("u", 100, pm.HalfNormal("tau"), shape=groups), 0.5, observed=y)

    def log_joint(tau):
        fit = norm.logpdf(y.astype(float)[:, None], 100, np.hypot(tau, 0.5)).sum(axis=0)
        return fit + norm.logpdf(tau) + np.log(2)

    return model, log_integral(log_joint, (0.2, 2.5))


def wide_regression(rows=20, width=45):
    """More coefficients than rows, so that much of the posterior has almost no noise."""
    x = normal_sample(7, 0, (rows, width))
    y = normal_sample(8, x @ normal_sample(9, 0, width, 0.3), rows, 0.5)
    with pm.Model() as model:
        mean = pm.Normal("a") + x @ pm.Normal("w", 0, 0.3, shape=width)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
    values, vectors = np.linalg.eigh(1 + 0.09 * x @ x.T)

    def log_joint(sigma):
        fit = norm.logpdf((y @ vectors)[:, None], 0, np.sqrt(values[:, None] + sigma**2))
        return fit.sum(axis=0) + norm.logpdf(sigma) + np.log(2)

    return model, log_integral(log_joint, (0, 5))


def small_wide_regression():
    """The same funnel, with few enough parameters for the general route to look adequate."""
    return wide_regression(rows=5, width=8)


def wide_lasso(rows=10, width=30, draws=2**17):
    """The same funnel under a prior with a kink. A Laplace law is a mixture of normal ones."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, width))
    y = rng.normal(x[:, :3] @ [2, -1, 1], 0.5)
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Laplace("w", 0, 0.7, shape=width), pm.HalfNormal("s"), observed=y)
    variances, noise = rng.exponential(2 * 0.7**2, (draws, width)), rng.normal(size=(draws, 1, 1))
    cov = (variances @ (x[:, None] * x).reshape(-1, width).T).reshape(draws, rows, rows)
    cov += noise**2 * np.eye(rows)
    log_fits = -(np.linalg.inv(cov) @ y @ y + np.linalg.slogdet(2 * np.pi * cov)[1]) / 2
    return model, float(special.logsumexp(log_fits) - np.log(draws))


def robust_measurements(rows=6):
    """A latent value for each row. Under Student t noise, each has tails beyond its Gaussian."""
    y = normal_sample(6, 0, rows, 1.1)
    with pm.Model() as model:
        level = pm.Normal("level", shape=rows)
        pm.StudentT("y", nu=3, mu=level, sigma=pm.HalfNormal("sigma"), observed=y)
    noise = stats.t.ppf((np.arange(20_000)[:, None] + 0.5) / 20_000, 3)

    @np.vectorize
    def log_joint(sigma):
        return np.log(norm.pdf(y - sigma * noise).mean(axis=0)).sum() + stats.halfnorm.logpdf(sigma)

    return model, log_integral(log_joint, (0, 5), nodes=60)


def separated_levels(rows=10_000):
    """Levels of three rows and one outcome, whose Cauchy logits have tails that no peak shows."""
    level, y = np.zeros(rows, int), 1 * (np.random.default_rng(0).random(rows) < 0.2)
    level[: 2 * rows // 5], level[-12:] = 1, np.repeat([2, 3, 4, 5], 3)
    y[-12:] = [0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 1, 0]
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Cauchy("b", 0, 2.5, shape=6)[level], observed=y)
    logits = stats.cauchy.ppf((np.arange(400_000) + 0.5) / 400_000, 0, 2.5)
    counts = np.column_stack([np.bincount(level, y), np.bincount(level, 1 - y)])
    log_fits = counts @ special.log_expit([logits, -logits])
    return model, float((special.logsumexp(log_fits, axis=1) - np.log(logits.size)).sum())


def stochastic_frontier(rows=100):
    """Laplace's peak lies off the posterior, whose long arm leads to having no shortfall at all."""
    y = normal_sample(7, 1.0, rows, 0.3) - np.abs(normal_sample(8, 0.0, rows, 0.8))
    with pm.Model() as model:
        shortfall = pm.HalfNormal("shortfall", pm.HalfNormal("spread"), shape=rows)
        pm.Normal("y", pm.Normal("frontier", 0, 2) - shortfall, pm.HalfNormal("noise"), observed=y)

    def log_joint(frontier, spread, noise):
        row = stats.skewnorm(-spread / noise, frontier, np.hypot(spread, noise))
        scales = stats.halfnorm.logpdf(spread) + stats.halfnorm.logpdf(noise)
        return stats.norm.logpdf(frontier, 0, 2) + scales + sum(row.logpdf(each) for each in y)

    return model, log_integral(log_joint, (-0.5, 2), (0, 2), (0, 1), nodes=70)


def faint_component(rows=8000):
    """The small component might be absent, which leaves a plateau on which its mean is free."""
    y = normal_sample(1, 3.0 * (np.arange(rows) < 6), rows)
    with pm.Model() as model:
        share = pm.Beta("share", 1, 20)
        pm.NormalMixture("y", [1 - share, share], [0, pm.Normal("mean", 0, 3)], 1, observed=y)

    def log_joint(log_share, mean):
        share = np.exp(log_share)
        fit = sum(np.log1p(share * np.expm1(mean * (each - mean / 2))) for each in y)
        return fit + stats.beta.logpdf(share, 1, 20) + log_share + stats.norm.logpdf(mean, 0, 3)

    over_absent = log_integral(log_joint, (-20, 0), (-15, 15), nodes=200)
    return model, stats.norm.logpdf(y).sum() + over_absent


def tied_groups(groups=80):
    """Each group's rows are equal, so the evidence is infinite: the noise can shrink to 0."""
    with pm.Model() as model:
        level = pm.Normal("level", 0, pm.HalfNormal("tau"), shape=groups)
        y = np.tile(normal_sample(3, 0, groups), (2, 1))
        pm.Normal("y", level, pm.HalfNormal("sigma"), observed=y)
    return model, np.inf


TRAPS = {
    case.__name__: case
    for case in (
        mixture_of_many_rows,
        rare_level,
        ordered_means,
        two_classes,
        single_precision_groups,
        wide_regression,
        small_wide_regression,
        separated_levels,
        robust_measurements,
        stochastic_frontier,
        faint_component,
    )
}
