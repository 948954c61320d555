"""Quadrature, closed forms and data, from which the cases get their answers without PyMC."""

import numpy as np
from scipy import optimize, special, stats

LOG_2PI = np.log(2 * np.pi)


def log_integral(log_f, *bounds, nodes=200):
    """Log of the integral of exp(log_f) over a box, by Gauss-Legendre quadrature."""
    unit_nodes, unit_weights = special.roots_legendre(nodes)
    axes = [low + (high - low) * (unit_nodes + 1) / 2 for low, high in bounds]
    log_weights = [np.log(unit_weights * (high - low) / 2) for low, high in bounds]
    return float(special.logsumexp(log_f(*np.ix_(*axes)) + sum(np.ix_(*log_weights))))


def linear_evidence(y, design, prior_sd, noise_sd):
    """Log evidence of y ~ N(design @ b, noise_sd) with independent b ~ N(0, prior_sd)."""
    noise_sd = np.broadcast_to(noise_sd, y.shape)
    scaled = design * prior_sd / noise_sd[:, None]
    width = scaled.shape[1]
    stacked = np.vstack([scaled, np.eye(width)])
    target = np.concatenate([y / noise_sd, np.zeros(width)])
    q, r = np.linalg.qr(stacked)
    residual = target - q @ (q.T @ target)
    log_det = np.log(np.abs(np.diag(r))).sum() + np.log(noise_sd).sum()
    return float(-0.5 * (residual @ residual + y.size * np.log(2 * np.pi)) - log_det)


def mean_evidence(y, prior_sd, noise_sd=1.0):
    """Log evidence of y ~ N(mu, noise_sd) with mu ~ N(0, prior_sd)."""
    return linear_evidence(y, np.ones((y.size, 1)), prior_sd, noise_sd)


def mean_posterior(y, prior_sd, prior_mean=0.0):
    """Posterior mean and variance of mu for y ~ N(mu, 1)."""
    variance = 1 / (y.size + prior_sd**-2)
    return variance * (y.sum() + prior_mean / prior_sd**2), variance


def gamma_poisson_evidence(counts, shape, rate):
    """Log evidence of Poisson counts whose mean has a Gamma(shape, rate) prior."""
    new_shape, new_rate = shape + counts.sum(), rate + counts.size
    prior = special.gammaln(shape) - shape * np.log(rate)
    posterior = special.gammaln(new_shape) - new_shape * np.log(new_rate)
    return float(posterior - prior - special.gammaln(counts + 1).sum())


def normal_sample(seed, mean, size, sd=1.0):
    """Reproducible normal data."""
    return np.random.default_rng(seed).normal(mean, sd, size)


def ar1_sample(seed, rho, size):
    """A reproducible AR(1) series with unit innovations and a N(0, 1) first value."""
    series = normal_sample(seed, 0.0, size)
    for t in range(1, size):
        series[t] += rho * series[t - 1]
    return series


def squared_exponential(x, length):
    """Unit-variance squared-exponential covariance matrix."""
    return np.exp(-0.5 * (np.subtract.outer(x, x) / length) ** 2)


def log_integral_near(log_f, start, power=13, seed=0):
    """Log of the integral of a unimodal exp(log_f), on 2**power Sobol points of a fitted t law."""

    def loss(x):
        return -log_f(*x[:, None])[0]

    mean, law = optimize.minimize(loss, start, method="Nelder-Mead").x, stats.t(5)
    steps = 1e-3 * np.eye(mean.size)
    bends = [
        [
            loss(mean + a + b) - loss(mean + a - b) - loss(mean - a + b) + loss(mean - a - b)
            for a in steps
        ]
        for b in steps
    ]
    cov = np.linalg.inv(np.array(bends) / 4e-6)
    for size in (10, 10, 10, power):
        unit = law.ppf(stats.qmc.Sobol(mean.size, rng=seed).random_base2(size))
        chol = np.linalg.cholesky(cov)
        points = mean + unit @ chol.T
        with np.errstate(all="ignore"):
            values = np.concatenate([log_f(*x.T) for x in np.split(points, len(points) // 256)])
        log_weights = np.where(np.isnan(values), -np.inf, values) - law.logpdf(unit).sum(axis=1)
        weights = special.softmax(log_weights)
        mean, cov = weights @ points, np.atleast_2d(np.cov(points.T, aweights=weights))
    assert 1 / (weights @ weights) > 0.2 * weights.size, "the t law fits badly"
    return float(special.logsumexp(log_weights) + np.log(np.diag(chol)).sum() - size * np.log(2))


def on_log_scale(law, log_value):
    """The log density of the logarithm of a positive variable."""
    return law.logpdf(np.exp(log_value)) + log_value


def linear_evidences(y, design, prior_sd, noise_sd):
    """Log evidence of y ~ N(design @ b, noise_sd), b ~ N(0, prior_sd), for a batch of scales."""
    scale = prior_sd / np.asarray(noise_sd)[..., None]
    precision = design.T @ design * scale[..., None] * scale[..., None, :] + np.eye(design.shape[1])
    pull = y @ design * scale
    explained = (pull * np.linalg.solve(precision, pull[..., None])[..., 0]).sum(axis=-1)
    log_det = np.linalg.slogdet(precision)[1] + 2 * y.size * np.log(noise_sd)
    return -0.5 * ((y @ y - explained) / noise_sd**2 + log_det + y.size * LOG_2PI)


def columns(*blocks):
    """A batch of prior scales, from pairs of a scale and how many coefficients share it."""
    scales = np.broadcast_arrays(*(scale for scale, _ in blocks))
    return np.repeat(np.stack(scales, axis=-1), [count for _, count in blocks], axis=-1)


def normal_log_likelihood(y, mean, sd):
    """The log likelihood of a normal sample, from its sufficient statistics."""
    squares = y.size * (y.var() + (y.mean() - mean) ** 2)
    return -0.5 * (squares / sd**2 + y.size * LOG_2PI) - y.size * np.log(sd)
