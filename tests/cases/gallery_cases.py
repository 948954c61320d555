"""Models of the kinds in PyMC's example gallery. Each returns (model, exact log evidence)."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from tests.cases.exact import gamma_poisson_evidence, linear_evidence, log_integral, normal_sample

norm = stats.norm


def change_point():
    """Yearly counts whose rate drops in an unknown year."""
    years = np.arange(1851, 1962)
    counts = np.random.default_rng(1).poisson(np.where(years <= 1890, 3.0, 1.0))
    with pm.Model() as model:
        switch = pm.DiscreteUniform("switch", years[0], years[-1])
        early, late = pm.Exponential("early", 1), pm.Exponential("late", 1)
        pm.Poisson("counts", pm.math.switch(switch >= years, early, late), observed=counts)
    terms = [
        gamma_poisson_evidence(counts[:at], 1, 1) + gamma_poisson_evidence(counts[at:], 1, 1)
        for at in range(1, years.size + 1)
    ]
    return model, float(special.logsumexp(terms) - np.log(years.size))


def pooled_proportions():
    """Forty Beta rates under a shared mean and concentration."""
    rng = np.random.default_rng(2)
    trials = rng.integers(10, 50, 40)
    hits = rng.binomial(trials, rng.beta(2, 12, 40))
    with pm.Model() as model:
        mean, strength = pm.Uniform("mean"), pm.LogNormal("strength", 2.5, 1)
        rate = pm.Beta("rate", mean * strength, (1 - mean) * strength, shape=40)
        pm.Binomial("hits", trials, rate, observed=hits)

    def log_joint(mean, log_strength):
        a, b = mean * np.exp(log_strength), (1 - mean) * np.exp(log_strength)
        rows = sum(stats.betabinom.logpmf(k, n, a, b) for k, n in zip(hits, trials, strict=True))
        return rows + norm.logpdf(log_strength, 2.5, 1)

    return model, log_integral(log_joint, (0.02, 0.4), (0, 8))


def varying_intercepts():
    """Sixty counties of unequal size, with a shared slope and unknown noise."""
    rng = np.random.default_rng(3)
    county = np.concatenate([np.arange(60), rng.choice(60, 240, p=rng.dirichlet(np.ones(60)))])
    floor = rng.integers(2, size=300)
    y = rng.normal(1.4 + 0.3 * rng.normal(size=60)[county] - 0.7 * floor, 0.75)
    with pm.Model(coords={"county": range(60)}) as model:
        mean, spread = pm.Normal("mean", 0, 10), pm.Exponential("spread", 1)
        level = pm.Normal("level", mean, spread, dims="county")
        mu = level[pm.Data("county_index", county)] + pm.Normal("slope", 0, 10) * floor
        pm.Normal("y", mu, pm.Exponential("sigma", 1), observed=y)
    design = np.column_stack([np.ones(300), floor, np.eye(60)[county]])

    @np.vectorize
    def log_joint(spread, sigma):
        sds = np.array([10, 10, *[spread] * 60])
        return linear_evidence(y, design, sds, sigma) - spread - sigma

    return model, log_integral(log_joint, (0, 0.9), (0.55, 1.0), nodes=36)


def zero_inflated():
    """Counts with extra zeros."""
    rng = np.random.default_rng(4)
    counts = rng.poisson(1.5, 120) * (rng.random(120) < 0.6)
    with pm.Model() as model:
        pm.ZeroInflatedPoisson("y", pm.Beta("psi", 1, 1), pm.Gamma("mu", 2, 0.1), observed=counts)

    def log_joint(psi, mu):
        rows = sum(np.log(psi * stats.poisson.pmf(k, mu) + (1 - psi) * (k == 0)) for k in counts)
        return rows + stats.gamma.logpdf(mu, 2, scale=10)

    return model, log_integral(log_joint, (0, 1), (0.2, 4))


def ordinal_regression():
    """Three ordered grades, with ordered cut points; the truth is renormalised (by 2!)."""
    rng = np.random.default_rng(5)
    x = rng.normal(size=80)
    grade = np.digitize(1.2 * x + rng.logistic(size=80), [-1, 0.8])
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        cuts = pm.Normal("cuts", 0, 2, shape=2, transform=ordered, initval=[-1, 1])
        pm.OrderedLogistic("grade", pm.Normal("slope", 0, 2) * x, cuts, observed=grade)

    def log_joint(slope, low, gap):
        total = np.log(2) + sum(norm.logpdf(each, 0, 2) for each in (slope, low, low + gap))
        for value, label in zip(x, grade, strict=True):
            edges = [0, *(special.expit(cut - slope * value) for cut in (low, low + gap)), 1]
            total = total + np.log(edges[label + 1] - edges[label])
        return total

    return model, log_integral(log_joint, (-0.5, 3.5), (-3.5, 1), (0.2, 4.5), nodes=50)


def weibull_survival():
    """Survival times, with the censored ones in a Potential."""
    times = 3 * np.random.default_rng(6).weibull(1.5, 70)
    seen, censored = times[times < 4], int((times >= 4).sum())
    with pm.Model() as model:
        shape, scale = pm.Gamma("shape", 2, 1), pm.HalfCauchy("scale", 5)
        pm.Weibull("seen", shape, scale, observed=seen)
        pm.Potential("censored", -censored * (4 / scale) ** shape)

    def log_joint(shape, scale):
        rows = sum(stats.weibull_min.logpdf(time, shape, scale=scale) for time in seen)
        prior = stats.gamma.logpdf(shape, 2) + stats.halfcauchy.logpdf(scale, scale=5)
        return prior + rows - censored * (4 / scale) ** shape

    return model, log_integral(log_joint, (0.4, 3.5), (1.2, 8))


def robust_regression():
    """Student t noise with unknown degrees of freedom, and three gross outliers."""
    x = normal_sample(7, 0.0, 50)
    y = normal_sample(8, 2 * x, 50, sd=0.5)
    y[:3] += [8, -12, 20]
    with pm.Model() as model:
        mu, sigma = pm.Normal("slope", 0, 5) * x, pm.HalfNormal("sigma", 2)
        pm.StudentT("y", nu=pm.Gamma("nu", 2, 0.1), mu=mu, sigma=sigma, observed=y)

    def log_joint(slope, sigma, nu):
        prior = norm.logpdf(slope, 0, 5) + stats.halfnorm.logpdf(sigma, scale=2)
        rows = sum(stats.t.logpdf(b, nu, slope * a, sigma) for a, b in zip(x, y, strict=True))
        return prior + stats.gamma.logpdf(nu, 2, scale=10) + rows

    return model, log_integral(log_joint, (1.4, 2.6), (0.1, 1.2), (0.3, 6), nodes=50)


def occupancy():
    """Whether each of eighty sites is occupied, seen through four imperfect visits."""
    rng = np.random.default_rng(9)
    sightings = rng.binomial(4, 0.35 * (rng.random(80) < 0.6))
    with pm.Model() as model:
        occupied = pm.Bernoulli("occupied", pm.Uniform("psi"), shape=80)
        pm.Binomial("sightings", 4, occupied * pm.Uniform("p"), observed=sightings)

    def log_joint(psi, p):
        return sum(np.log(psi * stats.binom.pmf(k, 4, p) + (1 - psi) * (k == 0)) for k in sightings)

    return model, log_integral(log_joint, (0, 1), (0, 1))


def horseshoe():
    """Twelve means, most of them zero, under a centred horseshoe prior."""
    y = normal_sample(10, np.array([6.0, -4.0, *[0.0] * 10]), 12)
    with pm.Model() as model:
        scale = pm.HalfCauchy("tau", 0.5) * pm.HalfCauchy("local", 1, shape=12)
        pm.Normal("y", pm.Normal("mean", 0, scale), 1, observed=y)

    def log_half_cauchy(log_x, scale):
        return stats.halfcauchy.logpdf(np.exp(log_x), scale=scale) + log_x

    @np.vectorize
    def log_joint(log_tau):
        def one(value):
            def log_f(log_local):
                sd = np.hypot(1, np.exp(log_tau + log_local))
                return log_half_cauchy(log_local, 1) + norm.logpdf(value, 0, sd)

            return log_integral(log_f, (-15, 18), nodes=150)

        return log_half_cauchy(log_tau, 0.5) + sum(map(one, y))

    return model, log_integral(log_joint, (-9, 4), nodes=50)


def garch():
    """Returns whose variance follows a GARCH(1, 1) recursion, which PyMC writes as a Scan."""
    y, variance = normal_sample(11, 0.0, 120), 1.0
    for t in range(1, y.size):
        variance = 0.2 + 0.3 * y[t - 1] ** 2 + 0.5 * variance
        y[t] *= np.sqrt(variance)
    with pm.Model() as model:
        omega, alpha = pm.HalfNormal("omega", 1), pm.Uniform("alpha")
        beta = pm.Uniform("beta", 0, 1 - alpha)
        pm.GARCH11(
            "y", omega, alpha, beta, initial_vol=pt.constant(1.0, dtype="float64"), observed=y
        )

    def log_joint(omega, alpha, share):
        total, variance = stats.halfnorm.logpdf(omega) + norm.logpdf(y[0]), 1.0
        for t in range(1, y.size):
            variance = omega + alpha * y[t - 1] ** 2 + share * (1 - alpha) * variance
            total = total - (y[t] ** 2 / variance + np.log(2 * np.pi * variance)) / 2
        return total

    return model, log_integral(log_joint, (0, 2), (0, 1), (0, 1), nodes=70)


GALLERY = {
    case.__name__: case
    for case in (
        change_point,
        pooled_proportions,
        varying_intercepts,
        zero_inflated,
        ordinal_regression,
        weibull_survival,
        robust_regression,
        occupancy,
        horseshoe,
        garch,
    )
}
