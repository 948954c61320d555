"""Pairs of a baseline and an oracle whose comparison is known without PyMC.

``PAIRS`` maps a name to a function returning a ``Pair``. The keys of ``Pair.exact`` are
``delta_z`` and, where known, ``delta_r``, ``delta_kl``, ``d_t``, ``kappa_t``, ``kl_lupi_never``,
``gain`` (the mean leave-one-out log score of the deployed model minus the baseline's) and the
certificates.
"""

import itertools
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from tests.cases.exact import linear_evidence


class Pair(NamedTuple):
    never: pm.Model
    always: pm.Model
    exact: dict[str, float]


# Linear-Gaussian pairs: everything has a closed form


def gaussian_posterior(design, y, prior_sd, noise_sd):
    """Mean and covariance of b for y ~ N(design @ b, noise_sd) with b ~ N(0, prior_sd)."""
    weighted = design / noise_sd[:, None] ** 2
    cov = np.linalg.inv(weighted.T @ design + np.diag(prior_sd**-2.0))
    return cov @ weighted.T @ y, cov


def gaussian_kl(mean, cov, other_mean, other_cov):
    """KL divergence from N(mean, cov) to N(other_mean, other_cov)."""
    shift = mean - other_mean
    ratio = np.linalg.solve(other_cov, cov)
    distance = shift @ np.linalg.solve(other_cov, shift)
    return 0.5 * (np.trace(ratio) + distance - len(mean) - np.linalg.slogdet(ratio)[1])


def gaussian_risk(design, y, noise_sd, mean, cov):
    """Posterior mean of the average negative log likelihood."""
    spread = np.einsum("ij,jk,ik->i", design, cov, design) / (2 * noise_sd**2)
    return np.mean(spread - stats.norm.logpdf(y, design @ mean, noise_sd))


def gaussian_pair(x, x_star, y, *, prior_sd, star_prior_sd, never_sd, always_sd):
    """Regressions on x and on (x, x_star); deployment drops the coefficients of x_star."""
    (rows, kept), dropped = x.shape, x_star.shape[1]
    never_sd, always_sd = np.broadcast_to(never_sd, rows), np.broadcast_to(always_sd, rows)
    with pm.Model() as never:
        pm.Normal("y", x @ pm.Normal("w", 0, prior_sd, shape=kept), never_sd, observed=y)
    with pm.Model() as always:
        mu = x @ pm.Normal("w", 0, prior_sd, shape=kept)
        if dropped:
            mu = mu + x_star @ pm.Normal("v", 0, star_prior_sd, shape=dropped)
        pm.Normal("y", mu, always_sd, observed=y)

    full = np.hstack([x, x_star])
    sds = np.repeat([float(prior_sd), float(star_prior_sd)], [kept, dropped])

    def fit(use):
        baseline = gaussian_posterior(x[use], y[use], sds[:kept], never_sd[use])
        mean, cov = gaussian_posterior(full[use], y[use], sds, always_sd[use])
        return baseline, (mean, cov), (mean[:kept], cov[:kept, :kept])

    def log_score(row, mean, cov):
        sd = np.sqrt(never_sd[row] ** 2 + x[row] @ cov @ x[row])
        return stats.norm.logpdf(y[row], x[row] @ mean, sd)

    def held_out_gain(row):
        baseline, _, deployed = fit(np.arange(rows) != row)
        return log_score(row, *deployed) - log_score(row, *baseline)

    def kl_to_prior(mean, cov):
        return gaussian_kl(mean, cov, 0 * mean, np.diag(sds[: len(mean)] ** 2))

    baseline, oracle, deployed = fit(np.ones(rows, dtype=bool))
    exact = {
        "delta_z": linear_evidence(y, full, sds, always_sd)
        - linear_evidence(y, x, prior_sd, never_sd),
        "delta_r": gaussian_risk(x, y, never_sd, *baseline)
        - gaussian_risk(full, y, always_sd, *oracle),
        "delta_kl": kl_to_prior(*oracle) - kl_to_prior(*baseline),
        "d_t": gaussian_risk(x, y, never_sd, *deployed)
        - gaussian_risk(full, y, always_sd, *oracle),
        "kappa_t": kl_to_prior(*oracle) - kl_to_prior(*deployed),
        "kl_lupi_never": gaussian_kl(*deployed, *baseline),
        "gain": np.mean([held_out_gain(row) for row in range(rows)]),
    }
    return Pair(never, always, {name: float(value) for name, value in exact.items()})


def noise_rows(seed, rows=240):
    """Rows keyed by container name. One seed fixes the coefficients; ``rows`` changes the rest."""
    truth, rng = np.random.default_rng(seed).normal(size=40), np.random.default_rng([seed, rows])
    x = rng.normal(size=(rows, 40))
    noise_sd = np.where(rng.random(rows) < 0.6, 0.3, 3.0)
    return {"x": x, "noise_sd": noise_sd, "y": x @ truth + noise_sd * rng.normal(size=rows)}


def known_noise(seed=1):
    """PI is each row's noise level, so T is the identity and the deployed model really wins."""
    rows = noise_rows(seed)
    sds = {"prior_sd": 1, "star_prior_sd": 1, "never_sd": 1.9, "always_sd": rows["noise_sd"]}
    return gaussian_pair(rows["x"], np.empty((240, 0)), rows["y"], **sds)


def known_noise_with_data(seed=1):
    """The same pair with pm.Data, for holdouts, predictions and placebos."""
    rows = noise_rows(seed)

    def build(privileged):
        with pm.Model() as model:
            mu = pm.Data("x", rows["x"]) @ pm.Normal("w", shape=40)
            sd = pm.Data("noise_sd", rows["noise_sd"]) if privileged else 1.9
            pm.Normal("y", mu, sd, observed=rows["y"])
        return model

    return Pair(build(False), build(True), known_noise(seed).exact)


def dropped_block(seed=2):
    """PI explains part of the noise through five coefficients that T drops."""
    rng = np.random.default_rng(seed)
    x, x_star = rng.normal(size=(80, 4)), rng.normal(size=(80, 5))
    y = x @ rng.normal(size=4) + x_star @ np.full(5, 0.6) + 0.7 * rng.normal(size=80)
    return gaussian_pair(x, x_star, y, prior_sd=1, star_prior_sd=1, never_sd=1.5, always_sd=0.7)


def useless_pi(seed=3):
    """PI is pure noise: the gap is negative and nothing is gained."""
    rng = np.random.default_rng(seed)
    x, x_star = rng.normal(size=(150, 3)), rng.normal(size=(150, 3))
    y = x @ [1.0, -0.5, 0.2] + rng.normal(size=150)
    return gaussian_pair(x, x_star, y, prior_sd=1, star_prior_sd=1, never_sd=1, always_sd=1)


def leaked_target(seed=4):
    """PI is nearly the target: the gap is huge and the deployed model is far worse."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(150, 3))
    y = x @ [1.0, -0.5, 0.2] + rng.normal(size=150)
    x_star = (y + 0.2 * rng.normal(size=150))[:, None]
    return gaussian_pair(x, x_star, y, prior_sd=1, star_prior_sd=1, never_sd=1, always_sd=0.2)


# A bounded loss: the certificates, by summing over a grid


def catoni_inverse(value, rate):
    """The inverse of Catoni's function at rate = lambda / N."""
    return np.expm1(-rate * value) / np.expm1(-rate)


def bounded_separation(seed=5, rows=300, lam=150.0, epsilon=0.025):
    """A sigmoid loss under which the two endpoints' true risks are certified to differ."""
    import pymc_lupi as lupi

    x, x_star, noise = np.random.default_rng(seed).normal(size=(3, rows))
    y = np.sign(x + 2 * x_star + 0.3 * noise)
    with pm.Model() as never:
        lupi.Risk("risk", pt.sigmoid(-y * pm.Normal("w", 0, 5) * x), lam=lam)
    with pm.Model() as always:
        score = pm.Normal("w", 0, 5) * x + pm.Normal("v", 0, 5) * x_star
        lupi.Risk("risk", pt.sigmoid(-y * score), lam=lam)

    grid = np.linspace(-30, 30, 481)
    log_prior = special.log_softmax(-(grid**2) / 50)
    risk = special.expit(-np.outer(grid, y * x)).mean(axis=1)
    star_risk = np.array(
        [special.expit(-y * (w * x + np.outer(grid, x_star))).mean(axis=1) for w in grid]
    )
    log_never, log_always = log_prior - lam * risk, log_prior[:, None] + log_prior - lam * star_risk
    log_z, star_log_z = special.logsumexp(log_never), special.logsumexp(log_always)
    oracle = np.exp(log_always - star_log_z)
    deployed = oracle.sum(axis=1)
    deployed_kl = special.rel_entr(deployed, np.exp(log_prior)).sum()
    never_risk, oracle_risk = np.exp(log_never - log_z) @ risk, (oracle * star_risk).sum()
    confidence, rate = -np.log(epsilon), lam / rows
    exact = {
        "delta_z": star_log_z - log_z,
        "delta_r": never_risk - oracle_risk,
        "d_t": deployed @ risk - oracle_risk,
        "kappa_t": -lam * oracle_risk - star_log_z - deployed_kl,
        "never_upper": catoni_inverse((confidence - log_z) / lam, rate),
        "never_lower": 1 - catoni_inverse(1 - 2 * never_risk + (confidence - log_z) / lam, rate),
        "always_upper": catoni_inverse((confidence - star_log_z) / lam, rate),
        "lupi_upper": catoni_inverse(deployed @ risk + (deployed_kl + confidence) / lam, rate),
    }
    return Pair(never, always, {name: float(value) for name, value in exact.items()})


def bayes_classifier(seed=8, rows=400, epsilon=0.025):
    """Plain logistic models: zero-one certificates for Bayes posteriors, on the default grid."""
    rng = np.random.default_rng(seed)
    x, x_star = rng.normal(size=(2, rows))
    y = (rng.random(rows) < special.expit(1.5 * x + 4 * x_star)).astype(int)
    with pm.Model() as never:
        pm.Bernoulli("y", logit_p=pm.Normal("w", 0, 3) * x, observed=y)
    with pm.Model() as always:
        pm.Bernoulli(
            "y", logit_p=pm.Normal("w", 0, 3) * x + pm.Normal("v", 0, 3) * x_star, observed=y
        )

    grid, sign = np.linspace(-15, 15, 600), 2 * y - 1
    log_prior = special.log_softmax(-(grid**2) / 18)

    def fit_and_errors(margins):
        return special.log_expit(margins).sum(axis=-1), (margins < 0).mean(axis=-1)

    fit, errors = fit_and_errors(np.outer(grid, sign * x))
    by_w = [fit_and_errors(sign * (w * x + np.outer(grid, x_star))) for w in grid]
    star_fit, star_errors = np.moveaxis(by_w, 1, 0)
    star_prior = log_prior[:, None] + log_prior
    baseline, oracle = special.softmax(log_prior + fit), special.softmax(star_prior + star_fit)

    def upper(posterior, prior, losses):
        lam = rows * 2.0 ** np.arange(-4, 4)
        budget = special.rel_entr(posterior, np.exp(prior)).sum() + np.log(lam.size / epsilon)
        return catoni_inverse((posterior * losses).sum() + budget / lam, lam / rows).min()

    exact = {
        "delta_z": special.logsumexp(star_prior + star_fit) - special.logsumexp(log_prior + fit),
        "never_upper": upper(baseline, log_prior, errors),
        "never_lower": 1 - upper(baseline, log_prior, 1 - errors),
        "always_upper": upper(oracle, star_prior, star_errors),
        "lupi_upper": upper(oracle.sum(axis=1), log_prior, errors),
    }
    return Pair(never, always, {name: float(value) for name, value in exact.items()})


# The paper's two studies, one data set each


def mixture_log_joint(x, labels, kappa=0.1, alpha=2.0, beta=2.0):
    """log p(x, z) for each row of labels, under Beta(2, 2) and Normal-Inverse-Gamma priors."""
    dim, ones = x.shape[1], labels.sum(axis=1)
    total = special.betaln(2 + ones, 2 + len(x) - ones) - special.betaln(2, 2)
    for member in (labels, 1 - labels):
        count = member.sum(axis=1)
        scatter = member @ (x**2).sum(axis=1) - ((member @ x) ** 2).sum(axis=1) / (kappa + count)
        shape = alpha + count * dim / 2
        total += dim / 2 * (np.log(kappa / (kappa + count)) - count * np.log(2 * np.pi))
        total += alpha * np.log(beta) - shape * np.log(beta + scatter / 2)
        total += special.gammaln(shape) - special.gammaln(alpha)
    return total


def mixture_model(x, labels=None):
    """A two-component isotropic mixture; with labels, the joint model of (x, z)."""
    with pm.Model() as model:
        weight = pm.Beta("weight", 2, 2)
        sd = pt.sqrt(pm.InverseGamma("variance", 2, 2, shape=2))[:, None]
        mean = pm.Normal("mean", 0, sd / np.sqrt(0.1), shape=(2, x.shape[1]))
        if labels is None:
            by_component = pm.logp(pm.Normal.dist(mean, sd), x[:, None, :]).sum(axis=-1)
            weighted = by_component + pt.log(pt.stack([1 - weight, weight]))
            pm.Potential("x", pt.logsumexp(weighted, axis=1))
        else:
            pm.Bernoulli("z", weight, observed=labels)
            pm.Normal("x", mean[labels], sd[labels], observed=x)
    return model


def mixture_data(seed, rows):
    """Points, their labels, and the exact log evidence of the points alone."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=rows)
    x = rng.normal(size=(rows, 2)) + 4 * labels[:, None] - 2
    every = np.array(list(itertools.product([0, 1], repeat=rows)))
    return x, labels, float(special.logsumexp(mixture_log_joint(x, every)))


def mixture_labels(seed=6):
    """PI is each point's component. The models observe different data, so the gap is < 0."""
    x, labels, log_z = mixture_data(seed, 8)
    gap = float(mixture_log_joint(x, labels[None])[0] - log_z)
    return Pair(mixture_model(x), mixture_model(x, labels), {"delta_z": gap, "kappa_t": 0.0})


def log_orthant(cov, seed=0, particles=200_000):
    """log P(N(0, cov) > 0) by sequential conditioning with resampling; good to about 0.003."""
    rng, chol = np.random.default_rng(seed), np.linalg.cholesky(cov)
    noise, total = np.zeros((particles, len(cov))), 0.0
    for i in range(len(cov)):
        mass = special.ndtr(noise[:, :i] @ chol[i, :i] / chol[i, i])
        total += np.log(mass.mean())
        points = (rng.random() + np.arange(particles)) / particles
        keep = np.searchsorted(np.cumsum(mass / mass.sum()), points).clip(max=particles - 1)
        noise = noise[keep]
        noise[:, i] = -special.ndtri(rng.random(particles) * mass[keep])
    return float(total)


def circle_data(seed):
    """Kernel matrix, labels that are coin flips near a circle, and the privileged noise scale."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (50, 2))
    margin = (x**2).sum(axis=1) - 1.5**2
    y = np.where(np.abs(margin) < 1, rng.choice([-1.0, 1.0], 50), np.sign(margin))
    kernel = 9 * np.exp(-((x[:, None] - x) ** 2).sum(axis=-1) / (2 * 0.7**2)) + 1e-6 * np.eye(50)
    return kernel, y, np.sqrt(1 + 20 * np.exp(-np.abs(margin)))


def probit_model(kernel, y, scale):
    """A probit Gaussian-process classifier and its exact log evidence."""
    with pm.Model() as model:
        latent = np.linalg.cholesky(kernel) @ pm.Normal("white", shape=len(y))
        pm.Bernoulli("y", pm.math.invprobit(latent / scale), observed=(y > 0).astype(int))
    return model, log_orthant((kernel + np.diag(scale**2)) * np.outer(y, y))


def privileged_noise(seed=7):
    """GPC+ on 50 points, with 50 latent values."""
    kernel, y, scale = circle_data(seed)
    never, log_z = probit_model(kernel, y, np.ones_like(scale))
    always, star_log_z = probit_model(kernel, y, scale)
    return Pair(never, always, {"delta_z": star_log_z - log_z, "kappa_t": 0.0})


PAIRS = {
    case.__name__: case
    for case in (
        known_noise,
        known_noise_with_data,
        dropped_block,
        useless_pi,
        leaked_target,
        bounded_separation,
        bayes_classifier,
        mixture_labels,
        privileged_noise,
    )
}
