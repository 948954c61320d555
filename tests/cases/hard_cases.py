"""Models that each strain one part of the sampler. Each returns (model, exact log evidence)."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from tests.cases.evidence_cases import BlackBoxRegression
from tests.cases.exact import (
    gamma_poisson_evidence,
    linear_evidence,
    log_integral,
    mean_evidence,
    normal_sample,
)


def skewed_rates():
    """One hundred skewed rates, which one importance step cannot reach."""
    counts = np.random.default_rng(1).poisson(0.4, 100)
    with pm.Model() as model:
        pm.Poisson("counts", pm.Gamma("rate", 0.5, 1, shape=100), observed=counts)
    return model, sum(gamma_poisson_evidence(each, 0.5, 1) for each in counts[:, None])


def _groups(spread, rows, centred, groups=30):
    group = np.arange(groups * rows) % groups
    y = normal_sample(2, 1 + spread * normal_sample(3, 0, groups)[group], group.size)
    with pm.Model() as model:
        mean, scale = pm.Normal("mean", 0, 5), pm.HalfNormal("scale", 2)
        if centred:
            effect = pm.Normal("effect", mean, scale, shape=groups)
        else:
            effect = mean + scale * pm.Normal("offset", shape=groups)
        pm.Normal("y", effect[group], 1, observed=y)
    design = np.column_stack([np.ones(group.size), np.eye(groups)[group]])

    @np.vectorize
    def log_joint(scale):
        sds = np.array([5, *[scale] * groups])
        return stats.halfnorm.logpdf(scale, scale=2) + linear_evidence(y, design, sds, 1)

    return model, log_integral(log_joint, (0, 6))


def deep_funnel():
    """Thirty centred groups that do not differ, so the posterior lies in the funnel's neck."""
    return _groups(0.0, 5, centred=True)


def informed_groups():
    """Thirty centred groups that the data pin down."""
    return _groups(2.0, 20, centred=True)


def curved_ridge():
    """The same groups written non-centred, which bends the posterior."""
    return _groups(2.0, 20, centred=False)


def _separated_mixture(components):
    centres = 12.0 * (np.arange(components) - (components - 1) / 2)
    y = normal_sample(4, centres, (8, components))
    with pm.Model() as model:
        means = pm.Normal("mu", 0, 20, shape=components)
        weights = np.full(components, 1 / components)
        pm.NormalMixture("y", weights, means, 1, observed=y.ravel())
    # The clusters are twelve deviations apart, so only the k! pure labellings count.
    pure = sum(mean_evidence(column, 20) for column in y.T) - y.size * np.log(components)
    return model, pure + special.gammaln(components + 1)


def modes_24():
    """Four exchangeable components."""
    return _separated_mixture(4)


def modes_120():
    """Five exchangeable components."""
    return _separated_mixture(5)


def sixty_labels():
    """A two-component mixture with its sixty labels written out."""
    y = normal_sample(5, np.tile([-1.5, 1.5], 30), 60)
    with pm.Model() as model:
        means = pm.Normal("mu", 0, 3, shape=2)
        pm.Normal("y", means[pm.Bernoulli("label", 0.5, shape=60)], 1, observed=y)

    def log_joint(a, b):
        rows = sum(np.logaddexp(stats.norm.logpdf(v, a), stats.norm.logpdf(v, b)) for v in y)
        return rows - 60 * np.log(2) + stats.norm.logpdf(a, 0, 3) + stats.norm.logpdf(b, 0, 3)

    return model, log_integral(log_joint, (-4, 4), (-4, 4))


def local_level():
    """A random walk of sixty steps with an unknown step size."""
    y = normal_sample(6, normal_sample(7, 0, 60, sd=0.3).cumsum(), 60)
    with pm.Model() as model:
        step = pm.HalfNormal("step", 1)
        level = pm.GaussianRandomWalk("level", sigma=step, init_dist=pm.Normal.dist(), shape=60)
        pm.Normal("y", level, 1, observed=y)

    @np.vectorize
    def log_joint(step):
        sds = np.array([1, *[step] * 59])
        return stats.halfnorm.logpdf(step) + linear_evidence(y, np.tri(60), sds, 1)

    return model, log_integral(log_joint, (0, 3))


def black_box_12():
    """Twelve coefficients and no gradient."""
    x = normal_sample(8, 0.0, (60, 12))
    y = normal_sample(9, x.sum(axis=1), 60)
    with pm.Model() as model:
        pm.Potential("likelihood", BlackBoxRegression(x, y)(pm.Normal("beta", 0, 3, shape=12)))
    return model, linear_evidence(y, x, 3, 1)


def _beside_a_mean(declare):
    """A proper prior that the data never read must leave the evidence as it is."""
    y = normal_sample(10, 1.0, 10)
    with pm.Model() as model:
        declare()
        pm.Normal("y", pm.Normal("mu", 0, 2), 1, observed=y)
    return model, mean_evidence(y, 2)


def idle_cauchy():
    """Tails so heavy that the posterior has no mean."""
    return _beside_a_mean(lambda: pm.Cauchy("idle", 0, 1, shape=3))


def idle_lkj_covariance():
    """The constant of a 4 x 4 LKJ covariance."""
    sd = pm.Exponential.dist(1)
    return _beside_a_mean(lambda: pm.LKJCholeskyCov("idle", n=4, eta=2, sd_dist=sd))


def idle_lkj_correlation():
    """The constant of a 3 x 3 LKJ correlation."""
    return _beside_a_mean(lambda: pm.LKJCorr("idle", n=3, eta=2))


def idle_wishart():
    """The constant of a Wishart."""
    return _beside_a_mean(lambda: pm.Wishart("idle", nu=5, V=np.eye(3)))


def idle_sticks():
    """The constant of stick-breaking weights."""
    return _beside_a_mean(lambda: pm.StickBreakingWeights("idle", alpha=2.0, K=4))


def idle_car():
    """A conditional autoregression, whose density PyMC gives only up to a constant."""
    ring = np.roll(np.eye(6), 1, axis=0) + np.roll(np.eye(6), -1, axis=0)
    return _beside_a_mean(lambda: pm.CAR("idle", np.zeros(6), ring, alpha=0.6, tau=2.0))


def idle_truncation():
    """A truncation that PyMC draws by rejection, in a loop."""
    return _beside_a_mean(lambda: pm.Truncated("idle", pm.Wald.dist(1, 2), lower=0.5, upper=3))


def named_dims():
    """A model written with pymc.dims."""
    import pymc.dims as pmd

    x = normal_sample(11, 0.0, (30, 3))
    y = normal_sample(12, x @ [1.0, 0.0, -1.0], 30)
    with pm.Model(coords={"row": range(30), "column": list("abc")}) as model:
        beta = pmd.Normal("beta", 0, 2, dims="column")
        mu = (pmd.Data("x", x, dims=("row", "column")) * beta).sum("column")
        sigma = pmd.HalfNormal("sigma", 2)
        pmd.Normal("y", mu, sigma, observed=pmd.as_xtensor(pt.as_tensor(y), dims=("row",)))

    @np.vectorize
    def log_joint(sigma):
        return stats.halfnorm.logpdf(sigma, scale=2) + linear_evidence(y, x, 2, sigma)

    return model, log_integral(log_joint, (0.3, 4))


HARD = {
    case.__name__: case
    for case in (
        skewed_rates,
        deep_funnel,
        informed_groups,
        curved_ridge,
        modes_24,
        modes_120,
        sixty_labels,
        local_level,
        black_box_12,
        idle_cauchy,
        idle_lkj_covariance,
        idle_lkj_correlation,
        idle_wishart,
        idle_sticks,
        idle_car,
        idle_truncation,
        named_dims,
    )
}
