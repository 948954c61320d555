"""Models with many latent variables, whose evidence is known without PyMC."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from tests.cases.exact import (
    LOG_2PI,
    columns,
    linear_evidences,
    log_integral,
    log_integral_near,
    normal_sample,
    on_log_scale,
)
from tests.cases.wild_cases import norm

GRID = np.linspace(-7, 7, 281)
LOG_GRID = norm.logpdf(GRID) + np.log(GRID[1] - GRID[0])
HALF_NORMAL = stats.halfnorm(scale=1)


def sparse_counts(groups=2000):
    """Centred Poisson intercepts with about one event a group, so each is far from Gaussian."""
    rng = np.random.default_rng(1)
    y = rng.poisson(np.exp(rng.normal(-1.5, 1.1, groups)), (3, groups))
    with pm.Model() as model:
        level = pm.Normal("level", pm.Normal("mu", 0, 2), pm.HalfNormal("tau"), shape=groups)
        pm.Poisson("y", pt.exp(level), observed=y)
    totals, sizes = np.unique(y.sum(axis=0), return_counts=True)

    def log_joint(mu, log_tau):
        level = (mu[:, None] + np.exp(log_tau)[:, None] * GRID)[..., None]
        fit = special.logsumexp(level * totals - 3 * np.exp(level) + LOG_GRID[:, None], axis=1)
        return fit @ sizes + norm.logpdf(mu, 0, 2) + on_log_scale(HALF_NORMAL, log_tau)

    return model, log_integral_near(log_joint, [-1.5, 0.1], 11) - special.gammaln(y + 1).sum()


def binary_slopes(groups=300):
    """A logit whose groups of six rows each have an intercept and a slope."""
    rng, x = np.random.default_rng(2), np.tile([-1.0, 0.0, 1.0], 2)
    score = rng.normal(0.3, 1.2, (groups, 1)) + rng.normal(0, 0.9, (groups, 1)) * x
    y, group = rng.random(score.shape) < special.expit(score), np.arange(groups).repeat(6)
    with pm.Model() as model:
        level = pm.HalfNormal("level_sd") * pm.Normal("level", shape=groups)
        slope = pm.Normal("slope", 0, pm.HalfNormal("slope_sd"), shape=groups)
        logit = pm.Normal("mu") + level[group] + slope[group] * np.tile(x, groups)
        pm.Bernoulli("y", logit_p=logit, observed=y.ravel().astype(int))
    sums, sizes = np.unique(y @ np.column_stack([x**0, x]), axis=0, return_counts=True)
    nodes, weights = special.roots_hermitenorm(30)
    log_weights = np.log(np.outer(weights, weights) / (2 * np.pi))[..., None]

    @np.vectorize
    def log_joint(mu, log_a, log_b):
        a, b = (mu + np.exp(log_a) * nodes)[:, None, None], (np.exp(log_b) * nodes)[:, None]
        fit = a * sums[:, 0] + b * sums[:, 1] - np.logaddexp(0, a + b * x).sum(-1, keepdims=True)
        prior = norm.logpdf(mu) + on_log_scale(HALF_NORMAL, np.array([log_a, log_b])).sum()
        return prior + special.logsumexp(fit + log_weights, axis=(0, 1)) @ sizes

    return model, log_integral_near(log_joint, [0.3, 0.1, -0.1], 11)


def summed_walk(steps=600):
    """A non-centred random walk: the running sum of scaled innovations."""
    y = normal_sample(3, normal_sample(4, 0, steps, sd=0.2).cumsum(), steps)
    with pm.Model() as model:
        level = (pm.HalfNormal("step") * pm.Normal("z", shape=steps)).cumsum()
        pm.Normal("y", level, pm.HalfNormal("noise"), observed=y)

    def log_joint(log_step, log_noise):
        total, mean, variance = (
            on_log_scale(HALF_NORMAL, np.array([log_step, log_noise])).sum(0),
            0,
            0,
        )
        for value in y:
            variance = variance + np.exp(2 * log_step)
            spread = variance + np.exp(2 * log_noise)
            total = total - ((value - mean) ** 2 / spread + np.log(spread) + LOG_2PI) / 2
            mean, variance = (
                mean + variance / spread * (value - mean),
                variance * (1 - variance / spread),
            )
        return total

    return model, log_integral_near(log_joint, [-1.6, 0])


def _two_factors(first, second, seed):
    """Gaussian rows with an effect for each of two factors: one centred and one not."""
    sizes = int(first.max()) + 1, int(second.max()) + 1
    truth = (
        normal_sample(seed, 0, sizes[0], 0.6)[first] + normal_sample(seed + 1, 0, sizes[1])[second]
    )
    y = normal_sample(seed + 2, 2 + truth, first.size)
    with pm.Model() as model:
        one = pm.Normal("one", 0, pm.HalfNormal("one_sd"), shape=sizes[0])
        two = pm.HalfNormal("two_sd") * pm.Normal("two", shape=sizes[1])
        mean = pm.Normal("mu", 0, 5) + one[first] + two[second]
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
    design = np.column_stack([np.ones(y.size), np.eye(sizes[0])[first], np.eye(sizes[1])[second]])

    def log_joint(*log_scales):
        a, b, sigma = np.exp(log_scales)
        fit = linear_evidences(y, design, columns((5.0, 1), (a, sizes[0]), (b, sizes[1])), sigma)
        return fit + on_log_scale(HALF_NORMAL, np.array(log_scales)).sum(axis=0)

    return model, log_integral_near(log_joint, [-0.5, 0, 0], 10)


def crossed():
    """1,500 rows in which 150 raters meet 30 items at random."""
    rng = np.random.default_rng(5)
    return _two_factors(np.arange(1500) % 150, rng.integers(30, size=1500), 6)


def nested():
    """160 classes, in 20 schools."""
    room = np.arange(800) % 160
    return _two_factors(room, room % 20, 9)


def autoregressive_counts(steps=300):
    """Poisson counts whose log rate is an AR(1) process."""
    rng, level = np.random.default_rng(12), [0.0]
    for shock in rng.normal(0, 0.45, steps - 1):
        level.append(0.85 * level[-1] + shock)
    y = rng.poisson(np.exp(level))
    with pm.Model() as model:
        rho, sd = pm.Uniform("rho", shape=1), pm.HalfNormal("sd")
        state = pm.AR("state", rho, sd, init_dist=pm.Normal.dist(), shape=steps)
        pm.Poisson("y", pt.exp(state), observed=y)
    grid = np.linspace(-6, 5, 111)
    emitted = stats.poisson.pmf(y[:, None], np.exp(grid))

    @np.vectorize
    def log_joint(rho, sd):
        moves, state = 0.1 * norm.pdf(grid, rho * grid[:, None], sd), 0.1 * norm.pdf(grid)
        total = HALF_NORMAL.logpdf(sd)
        for row in emitted:
            total += np.log(mass := state @ row)
            state = (state * row / mass) @ moves
        return total

    return model, log_integral(log_joint, (0.45, 1), (0.15, 0.9), nodes=32)


def beta_rates(groups=400):
    """Binomial rates under a common beta law."""
    rng = np.random.default_rng(13)
    trials = rng.integers(3, 30, groups)
    y = rng.binomial(trials, rng.beta(1.2, 6, groups))
    with pm.Model() as model:
        rate = pm.Beta("rate", pm.LogNormal("a"), pm.LogNormal("b", 1, 1), shape=groups)
        pm.Binomial("y", trials, rate, observed=y)

    def log_joint(log_a, log_b):
        fit = stats.betabinom.logpmf(y[:, None], trials[:, None], np.exp(log_a), np.exp(log_b))
        return fit.sum(axis=0) + norm.logpdf(log_a) + norm.logpdf(log_b, 1)

    return model, log_integral_near(log_joint, [0.2, 1.8], 11)


def latent_predictors(rows=150):
    """A regression on a predictor that is seen only with noise."""
    truth = normal_sample(14, 0, rows)
    seen, y = normal_sample(15, truth, rows, 0.7), normal_sample(16, 1 + 1.5 * truth, rows, 0.8)
    with pm.Model() as model:
        x = pm.Normal("x", shape=rows)
        pm.Normal("seen", x, 0.7, observed=seen)
        mean = pm.Normal("a", 0, 3) + pm.Normal("b", 0, 3) * x
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)

    def log_joint(a, b, sigma):
        spread, residual = (
            b**2 * 0.49 / 1.49 + sigma**2,
            y - a[..., None] - b[..., None] * seen / 1.49,
        )
        fit = -(np.square(residual).sum(axis=-1) / spread + rows * (np.log(spread) + LOG_2PI)) / 2
        return fit + norm.logpdf(a, 0, 3) + norm.logpdf(b, 0, 3) + HALF_NORMAL.logpdf(sigma)

    total = log_integral(log_joint, (0.3, 1.7), (0.6, 2.4), (0, 1.8), nodes=60)
    return model, total + norm.logpdf(seen, 0, np.sqrt(1.49)).sum()


def signed_loading(groups=120):
    """A factor whose loading may have either sign, so the hyperparameters have two modes."""
    y = normal_sample(17, normal_sample(18, 0, groups, 1.5), (4, groups))
    with pm.Model() as model:
        factor = pm.Normal("loading", 0.5, 2) * pm.Normal("z", shape=groups)
        pm.Normal("y", factor, 1, observed=y)
    within = norm.logpdf(y, y.mean(axis=0)).sum() + groups * (LOG_2PI - np.log(4)) / 2

    def log_joint(loading):
        fit = norm.logpdf(y.mean(axis=0)[:, None], 0, np.hypot(loading, 0.5)).sum(axis=0)
        return fit + norm.logpdf(loading, 0.5, 2)

    return model, within + log_integral(log_joint, (-3, 3), nodes=400)


def _scalar_groups(log_likelihood, grid=GRID):
    """The evidence of independent N(0, τ) effects, given their log likelihoods on a grid."""

    @np.vectorize
    def log_joint(tau):
        prior = norm.logpdf(grid, 0, tau) + np.log(grid[1] - grid[0])
        return special.logsumexp(log_likelihood + prior, axis=1).sum() + HALF_NORMAL.logpdf(tau)

    return log_integral(log_joint, (0.1, 4), nodes=150)


def squared_effects(groups=8):
    """Only each effect's square is seen, so each has two modes."""
    y = normal_sample(19, normal_sample(20, 0, groups, 1.3) ** 2, groups, 0.5)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("u", 0, pm.HalfNormal("tau"), shape=groups) ** 2, 0.5, observed=y)
    return model, _scalar_groups(norm.logpdf(y[:, None], GRID**2, 0.5))


def robust_groups(groups=200):
    """Student t rows with outliers, whose likelihood is not log-concave."""
    rng = np.random.default_rng(21)
    y = rng.normal(0, 1, groups) + 0.7 * rng.standard_t(3, (5, groups))
    with pm.Model() as model:
        effect = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=groups)
        pm.StudentT("y", nu=3, mu=effect, sigma=0.7, observed=y)
    return model, _scalar_groups(stats.t.logpdf(y[..., None], 3, GRID, 0.7).sum(axis=0))


def spike_and_slab(size=12):
    """Centred means under a mixture of a narrow and a wide normal."""
    y = normal_sample(22, np.where(np.arange(size) < 3, 3.0, 0.0), size)
    with pm.Model() as model:
        share = pm.Beta("share", 1, 1)
        mean = pm.NormalMixture("mean", [1 - share, share], [0, 0], [0.02, 3], shape=size)
        pm.Normal("y", mean, 1, observed=y)

    def log_joint(share):
        spike, slab = (norm.pdf(y[:, None], 0, np.hypot(1, sd)) for sd in (0.02, 3))
        return np.log((1 - share) * spike + share * slab).sum(axis=0)

    return model, log_integral(log_joint, (0, 1))


def zero_sum_groups(groups=250):
    """Unbalanced groups whose effects sum to zero, which makes their precision dense."""
    rng = np.random.default_rng(23)
    group = np.concatenate([np.arange(groups), rng.integers(groups // 2, size=3 * groups)])
    y = rng.normal(rng.normal(1, 0.7, groups)[group])
    with pm.Model() as model:
        effect = pm.ZeroSumNormal("effect", pm.HalfNormal("tau"), shape=groups)
        pm.Normal("y", pm.Normal("mu", 0, 5) + effect[group], pm.HalfNormal("sigma"), observed=y)
    design = np.column_stack([np.ones(y.size), (np.eye(groups) - 1 / groups)[group]])

    def log_joint(log_tau, log_sigma):
        fit = linear_evidences(
            y, design, columns((5.0, 1), (np.exp(log_tau), groups)), np.exp(log_sigma)
        )
        return fit + on_log_scale(HALF_NORMAL, np.array([log_tau, log_sigma])).sum(axis=0)

    return model, log_integral_near(log_joint, [-0.3, 0], 10)


def many_covariates(groups=200, width=25):
    """Varying intercepts beside many fixed effects, on columns of very different scales."""
    rng, scale = np.random.default_rng(24), np.geomspace(0.01, 1000, width)
    group, x = np.arange(6 * groups) % groups, (1 + rng.normal(size=(6 * groups, width))) * scale
    y = rng.normal(x @ (rng.normal(size=width) / scale) + rng.normal(0, 0.5, groups)[group])
    with pm.Model() as model:
        effect = pm.HalfNormal("tau") * pm.Normal("z", shape=groups)
        mean = x @ pm.Normal("beta", 0, 100, shape=width) + effect[group]
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
    design = np.column_stack([x, np.eye(groups)[group]])

    def log_joint(log_tau, log_sigma):
        fit = linear_evidences(
            y, design, columns((100.0, width), (np.exp(log_tau), groups)), np.exp(log_sigma)
        )
        return fit + on_log_scale(HALF_NORMAL, np.array([log_tau, log_sigma])).sum(axis=0)

    return model, log_integral_near(log_joint, [-0.7, 0], 10)


def sparse_means(size=40):
    """A non-centred horseshoe on normal means, with as many scales as means."""
    y = normal_sample(25, np.where(np.arange(size) < 5, 5.0, 0.0), size)
    with pm.Model() as model:
        scale = pm.HalfCauchy("tau", 0.5) * pm.HalfCauchy("local", 1, shape=size)
        pm.Normal("y", scale * pm.Normal("z", shape=size), 1, observed=y)
    grid = np.linspace(-16, 18, 341)

    @np.vectorize
    def log_joint(log_tau):
        fit = norm.logpdf(y[:, None], 0, np.hypot(1, np.exp(log_tau + grid)))
        fit = special.logsumexp(fit + on_log_scale(stats.halfcauchy, grid), axis=1) + np.log(0.1)
        return fit.sum() + on_log_scale(stats.halfcauchy(scale=0.5), log_tau)

    return model, log_integral(log_joint, (-7, 3), nodes=60)


LATENT = {
    case.__name__: case
    for case in (
        sparse_counts,
        binary_slopes,
        summed_walk,
        crossed,
        nested,
        autoregressive_counts,
        beta_rates,
        latent_predictors,
        signed_loading,
        squared_effects,
        robust_groups,
        spike_and_slab,
        zero_sum_groups,
        many_covariates,
        sparse_means,
    )
}
