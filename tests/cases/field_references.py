"""Measure the stored log evidences: `python -m tests.cases.field_references [NAME ...]`.

The densities are written by hand. Latent variables are integrated out exactly, or by importance
sampling around their peak. What remains is sampled from a Student t law on scrambled Sobol
points, and the error is the spread of independent scramblings. Every estimate of Z is unbiased.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse, special, stats
from scipy.sparse.csgraph import laplacian, reverse_cuthill_mckee

from tests.cases import field_cases as cases
from tests.cases.exact import LOG_2PI, squared_exponential

JITTER = 1e-6
"""What ``pm.gp`` adds to the diagonal of a covariance."""
SCRAMBLINGS = 16


class Integral(NamedTuple):
    """The integral of exp(prior + likelihood) over a few unconstrained parameters."""

    prior: Callable
    likelihood: Callable
    """Takes the parameters and a generator. Without one it may return a smooth approximation."""
    start: list
    points: int
    """How many there are in each scrambling."""
    refits: int = 2
    tails: int = 4
    """The degrees of freedom, less the number of parameters. More suit a nearly normal shape."""


def measure(integral, seed=0):
    """The log integral with its error, and the effective share of the points."""
    rng = np.random.default_rng(seed)
    mean, cov = _peak(lambda p: integral.prior(p) + integral.likelihood(p, None), integral.start)

    def weigh(count):
        tails = integral.tails + len(mean)
        unit = stats.qmc.Sobol(len(mean) + 1, rng=rng).random(count)
        white = special.ndtri(unit[:, 1:]) * np.sqrt(tails / special.chdtri(tails, unit[:, :1]))
        points = mean + white @ np.linalg.cholesky(cov).T
        logs = np.array([integral.prior(p) + integral.likelihood(p, rng) for p in points])
        return points, logs - stats.multivariate_t.logpdf(points, mean, cov, tails)

    for _ in range(integral.refits):
        points, logs = weigh(2 * integral.points)
        weights = special.softmax(logs)
        mean, cov = weights @ points, np.atleast_2d(np.cov(points.T, aweights=weights))
    logs = np.array([weigh(integral.points)[1] for _ in range(SCRAMBLINGS)])
    value = _log_mean(logs)
    weights = np.exp(logs - value)
    return cases.Measured(value, stats.sem(weights.mean(axis=1))), 1 / np.mean(weights**2)


def _peak(log_f, start):
    """The mode, and the covariance of the normal law that bends as much there."""
    options = {"ftol": 1e-10, "gtol": 0.02, "eps": 1e-5}
    mode = optimize.minimize(lambda p: -log_f(p), start, method="L-BFGS-B", options=options).x
    steps, bends = 0.005 * np.eye(len(mode)), np.zeros((len(mode), len(mode)))
    for i, j in zip(*np.tril_indices(len(mode)), strict=True):
        along, across = steps[i] + steps[j], steps[i] - steps[j]
        bend = log_f(mode + along) + log_f(mode - along) - log_f(mode + across)
        bends[i, j] = bends[j, i] = (bend - log_f(mode - across)) / 0.01**2
    return mode, np.linalg.inv(-bends)


def _log_mean(logs):
    return float(logs.max() + np.log(np.exp(logs - logs.max()).mean()))


# Log densities, summed. Those of positive variables are for their logarithms.


def normal(x, mean=0.0, scale=1.0):
    return np.sum(-0.5 * (((x - mean) / scale) ** 2 + LOG_2PI) - np.log(scale))


def half_normal(log_x, scale=1.0):
    return normal(np.exp(log_x), 0, scale) + np.sum(log_x + np.log(2))


def gamma(log_x, shape, rate):
    return np.sum(shape * (log_x + np.log(rate)) - rate * np.exp(log_x) - special.gammaln(shape))


def arcsine(logit):
    """The density of the logit of a Beta(1/2, 1/2) variable."""
    return (special.log_expit(logit) + special.log_expit(-logit)) / 2 - np.log(np.pi)


def joint_normal(rows, covariance):
    factor = linalg.cholesky(covariance, lower=True, check_finite=False)
    white = linalg.solve_triangular(factor, np.atleast_2d(rows).T, lower=True, check_finite=False)
    return normal(white) - white.shape[1] * np.log(factor.diagonal()).sum()


# Sites: from scores to each row's log likelihood, its slope, and a positive curvature


def bernoulli(y, score):
    p = special.expit(score)
    return y * score - np.logaddexp(0, score), y - p, p * (1 - p)


def student(y, tails, scale, score):
    """The true curvature can be negative, so this one has the Fisher information as its mean."""
    weight = (tails + 1) / (tails * scale**2 + (y - score) ** 2)
    logs = _student_constant(tails) - np.log(scale)
    logs = logs - (tails + 1) / 2 * np.log1p(((y - score) / scale) ** 2 / tails)
    return logs, weight * (y - score), weight * (tails + 1) / (tails + 3)


def _student_constant(tails):
    return -special.betaln(tails / 2, 0.5) - np.log(tails) / 2


_NODES, _WEIGHTS = special.roots_hermitenorm(16)


def poisson_lognormal(y, scale, score):
    """Counts whose log rates are N(score, scale), by Gauss-Hermite quadrature at each peak."""
    shrunk = special.wrightomega(score + scale**2 * y + 2 * np.log(scale))
    width = 1 / np.sqrt(1 + shrunk)
    white = (scale * y - shrunk / scale)[..., None] + width[..., None] * _NODES
    log_rate = score[..., None] + scale * white
    rate = np.exp(log_rate)
    logs = y[:, None] * log_rate - rate + (_NODES**2 - white**2 - LOG_2PI) / 2
    top = logs.max(axis=-1)
    terms = np.exp(logs - top[..., None])
    total = terms @ _WEIGHTS
    mean, square = (terms * rate) @ _WEIGHTS / total, (terms * rate**2) @ _WEIGHTS / total
    value = top + np.log(total * width) - special.gammaln(y + 1)
    return value, y - mean, np.maximum(mean + mean**2 - square, 0)


# Integrals over latent variables


def _climb(expand, x, *, roughly):
    """Newton's method. ``expand`` gives a value, a slope, a solver and the curvature's factor.

    A rough peak does for a proposal, since the weights correct it.
    """
    value, slope, solve, factor = expand(x)
    for _ in range(100):
        step = solve(slope)
        if slope @ step < (1e-3 if roughly else 1e-10):
            break
        step *= min(1, 3 / np.abs(step).max())
        while not (trial := expand(x + step))[0] > value - 1e-8:
            step = step / 2
        x, (value, slope, solve, factor) = x + step, trial
    return x, solve, factor


def _dense(precision):
    factor = linalg.cholesky(precision, check_finite=False)
    return partial(linalg.cho_solve, (factor, False), check_finite=False), factor


def _white(rng, pairs, size):
    """Antithetic normal draws with their log densities, or only the centre if there is no rng."""
    half = rng.normal(size=(pairs, size)) if rng else np.zeros((1, size))
    white = np.vstack([half, -half]) if rng else half
    return white, -0.5 * ((white**2).sum(axis=1) + size * LOG_2PI)


def linear_model(design, y):
    """The log evidence of a normal regression, as a function of its prior and noise scales."""
    gram, pull = design.T @ design, y @ design

    def log_z(prior_sd, noise):
        scale = prior_sd / noise
        precision = gram * scale * scale[:, None]
        precision.flat[:: len(scale) + 1] += 1
        solve, factor = _dense(precision)
        explained = (pull * scale) @ solve(pull * scale) / noise**2
        return normal(y, 0, noise) + explained / 2 - np.log(factor.diagonal()).sum()

    return log_z


def dense_process(covariance, site, rng, pairs=32):
    """The log evidence of scores ~ N(0, covariance).

    The jitter is left out, as are directions of far less variance. That moves it by about 1e-4.
    """
    packed, order, rank, _ = linalg.lapack.dpstrf(covariance, tol=JITTER / 100, lower=True)
    root = np.tril(packed)[np.argsort(order), :rank]

    def expand(z):
        logs, slope, bend = site(root @ z)
        precision = np.eye(rank) + (root.T * bend) @ root
        return logs.sum() - z @ z / 2, slope @ root - z, *_dense(precision)

    mode, _, factor = _climb(expand, np.zeros(rank), roughly=bool(rng))
    white, proposal = _white(rng, pairs, rank)
    if rng:  # The posterior's tails are as wide as the prior's, so a normal law would be too thin.
        tails = 20 + 2 * rank
        white *= np.sqrt(tails / np.tile(rng.chisquare(tails, pairs), 2))[:, None]
        proposal = special.gammaln((tails + rank) / 2) - special.gammaln(tails / 2)
        proposal -= rank / 2 * np.log(tails * np.pi)
        proposal -= (tails + rank) / 2 * np.log1p((white**2).sum(axis=1) / tails)
    z = mode + linalg.solve_triangular(factor, white.T, check_finite=False).T
    logs = site(z @ root.T)[0].sum(axis=1) - 0.5 * ((z**2).sum(axis=1) + rank * LOG_2PI)
    return _log_mean(logs - proposal) - np.log(factor.diagonal()).sum()


def markov_field(touching, pairs=8):
    """The log evidence of scores with an ICAR's differences, as a function of its scale.

    With Q the graph's Laplacian, the scores have precision Q / scale² in the n − 1 directions
    across their sum. ``anchor`` is the log density of one linear function of them that moves
    one for one with their mean. Along the unit vector of the sum, that density is divided by √n.
    By the matrix-tree theorem, Q's positive eigenvalues multiply to n times any cofactor, so the
    two powers of n cancel and the constant is √cofactor / (2π scale²)^((n − 1) / 2).
    """
    graph = sparse.csr_array(touching).astype(float)
    order = reverse_cuthill_mckee(graph, symmetric_mode=True)
    back, size = np.argsort(order), len(order)
    precision = sparse.csr_array(laplacian(graph))
    upper = sparse.triu(precision[order][:, order]).tocoo()
    band = np.zeros((1 + (upper.col - upper.row).max(), size))
    band[upper.row - upper.col - 1, upper.col] = upper.data
    half_log_cofactor = np.log(linalg.cholesky_banded(band[:, :-1])[-1]).sum()
    last = np.zeros(size)

    def log_z(scale, site, anchor, rng):
        def expand(x):
            (logs, slope, bend), pull = site(x), precision @ x / scale**2
            total = band / scale**2
            total[-1] += bend[order]
            factor = linalg.cholesky_banded(total, check_finite=False)

            def solve(vector):
                return linalg.cho_solve_banded((factor, False), vector[order])[back]

            return logs.sum() - x @ pull / 2, slope - pull, solve, factor

        last[:], solve, factor = _climb(expand, last.copy(), roughly=bool(rng))

        def draw(centre):
            white, proposal = _white(rng, pairs, size)
            return centre + linalg.lapack.dtbtrs(factor, white.T)[0][back].T, proposal

        x, proposal = draw(last)
        if rng:  # Skew puts the mean away from the peak, where the average slope is zero.
            slope = site(x)[1].mean(axis=0) - precision @ last / scale**2
            x, proposal = draw(last + solve(slope))
        logs = site(x)[0].sum(axis=1) - (x.T * (precision @ x.T)).sum(axis=0) / (2 * scale**2)
        logs += np.array([anchor(each) for each in x]) - proposal
        constant = half_log_cofactor - (size - 1) * (np.log(scale) + LOG_2PI / 2)
        return _log_mean(logs) + constant - np.log(factor[-1]).sum()

    return log_z


def crossed_effects(first, second, y, level_sd, pairs=16):
    """The log evidence of logits level + a[first] − b[second], given the scales of a and b."""
    counts = first.max() + 1, second.max() + 1, 1
    blocks = [sparse.eye_array(i.max() + 1, format="csr")[i] for i in (first, second)]
    design = sparse.hstack([blocks[0], -blocks[1], np.ones((len(y), 1))], format="csr")
    last = np.zeros(sum(counts))

    def log_z(scales, rng):
        sd = np.repeat([*scales, level_sd], counts)

        def expand(x):
            logs, slope, bend = bernoulli(y, design @ x)
            precision = (design.T @ (design * bend[:, None])).toarray(order="F")
            precision[np.diag_indices(len(x))] += sd**-2
            return logs.sum() + normal(x, 0, sd), slope @ design - x / sd**2, *_dense(precision)

        last[:], solve, factor = _climb(expand, last.copy(), roughly=bool(rng))
        white, proposal = _white(rng, pairs, len(sd))
        offset = linalg.solve_triangular(factor, white.T, check_finite=False).T
        x = last + offset
        if rng:  # The effects' slight skews add up, so shift and bend each draw to match them.
            p = special.expit(design @ last)
            third = p * (1 - p) * (2 * p - 1)
            variance = 1 / ((p * (1 - p)) @ abs(design) + sd**-2)
            skew = third @ design * variance**2 / 6
            pull = (third * (abs(design) @ variance)) @ design / 2
            x += solve(pull) + skew * (offset**2 - variance)
            proposal -= np.log1p(2 * skew * offset).sum(axis=1)
        logs = [special.log_expit((2 * y - 1) * (design @ e)).sum() + normal(e, 0, sd) for e in x]
        return _log_mean(logs - proposal) - np.log(factor.diagonal()).sum()

    return log_z


def sine_basis(x, count, stretch):
    """A Hilbert-space process's basis functions on a box, and their squared frequencies."""
    half = stretch * np.ptp(x, axis=0) / 2
    inside = x - (x.max(axis=0) + x.min(axis=0)) / 2 + half
    grid = np.meshgrid(*[np.arange(1, count + 1)] * x.shape[1])
    frequency = np.pi * np.column_stack([axis.ravel() for axis in grid]) / (2 * half)
    basis = (np.sin(inside[:, None] * frequency) / np.sqrt(half)).prod(axis=2)
    return basis, (frequency**2).sum(axis=1)


def matern_spectrum(squares, length, dim, nu=2.5):
    """The spectral density of a unit Matérn kernel at these squared frequencies."""
    constant = (4 * np.pi) ** (dim / 2) * special.poch(nu, dim / 2) * (2 * nu) ** nu
    return constant * length**dim * (2 * nu + length**2 * squares) ** -(nu + dim / 2)


def vague_rates(events, exposure):
    """The log integral of rate^events × exp(−rate × exposure) under Gamma(0.01, 0.01) rates."""
    shape = 0.01 + events
    logs = special.gammaln(shape) - shape * np.log(0.01 + exposure)
    return np.sum(logs - special.gammaln(0.01) + 0.01 * np.log(0.01))


# The cases


def shared_frailty():
    """Over the log frailties, their shape and rate, and the slopes. The hazards are conjugate."""
    x, site, at_risk, events = cases.shared_frailty_data()
    constant, died = special.xlogy(events, at_risk).sum(), events.sum(axis=1)
    counts, at_risk = events.reshape(2, -1, 12).sum(axis=1), at_risk.reshape(2, -1, 12)

    def likelihood(p, rng):
        score = p[:6][site] + x @ p[8:]
        exposure = (np.exp(score).reshape(2, 1, -1) @ at_risk)[:, 0]
        return constant + died @ score + vague_rates(counts, exposure)

    def prior(p):
        return gamma(p[:6], p[6], p[7]) + normal(p[6:8], 40) + normal(p[8:])

    return Integral(prior, likelihood, np.repeat([0, 40, 0], [6, 2, 4]), 1024)


def marginal_process(rows=200):
    """Over the logs of the length, the height and the noise."""
    x, y = cases.marginal_process_data(rows)
    distance = np.sqrt(5) * np.abs(x - x.T)

    def likelihood(p, rng):
        apart = distance / np.exp(p[0])
        covariance = (1 + apart + apart**2 / 3) * np.exp(2 * p[1] - apart)
        return joint_normal(y, covariance + (np.exp(2 * p[2]) + JITTER) * np.eye(rows))

    def prior(p):
        return gamma(p[0], 2, 1) + half_normal(p[1], 2) + half_normal(p[2])

    return Integral(prior, likelihood, [1, 0, -1.2], 128, refits=1)


def process_classifier():
    """Over the logs of the length and the height."""
    x, y = cases.process_classifier_data()

    def likelihood(p, rng):
        covariance = np.exp(2 * p[1]) * squared_exponential(x, np.exp(p[0]))
        return dense_process(covariance, partial(bernoulli, y), rng)

    return Integral(lambda p: gamma(-p[0], 4, 1) + gamma(p[1], 1, 1), likelihood, [-1.2, 0.5], 128)


def basis_surface():
    """Over the logs of the length, the height and the noise."""
    x, y = cases.basis_surface_data()
    basis, squares = sine_basis(x, 25, 1.5)
    log_z = linear_model(basis, y)

    def likelihood(p, rng):
        length, height, noise = np.exp(p)
        return log_z(height * np.sqrt(matern_spectrum(squares, length, 2)), noise)

    def prior(p):
        return normal(p[0], 0, 0.5) + half_normal(p[1:])

    return Integral(prior, likelihood, [0.5, -0.3, -0.7], 128, refits=1)


def latent_process():
    """Over the logs of the length, the height, the noise and the degrees of freedom less 1."""
    x, y = cases.latent_process_data()

    def likelihood(p, rng):
        length, height, noise, tails = np.exp(p)
        site = partial(student, y, 1 + tails, noise)
        return dense_process(height**2 * squared_exponential(x, length), site, rng, 64)

    def prior(p):
        return gamma(p[0], 2, 1) + half_normal(p[1:3], np.array([4, 2])) + gamma(p[3], 2, 0.1)

    return Integral(prior, likelihood, [0.4, 1.4, 0, 2], 512)


def gaps_in_a_field():
    """Over the logs of the sill and the decay, the level and the slope. The gaps are left out."""
    apart, x, y = cases.gaps_in_a_field_data()

    def likelihood(p, rng):
        covariance = np.exp(p[0] - np.exp(p[1]) * apart[30:, 30:])
        return joint_normal(y[30:] - p[2] - p[3] * x[30:], covariance)

    def prior(p):
        return normal(p[:2], np.array([0, 1]), 0.3) + normal(p[2:])

    return Integral(prior, likelihood, [0, 1, 0, 0.5], 256)


def five_factors():
    """Over the log spreads, log noises, loadings and levels. The scores are integrated out."""
    owner, y = cases.five_factors_data()

    def likelihood(p, rng):
        spread, noise, free, level = np.split(p, [5, 20, 30])
        weights = np.c_[np.ones(5), free.reshape(5, 2)].ravel() * np.exp(spread)[owner]
        common = np.outer(weights, weights) * (owner[:, None] == owner)
        return joint_normal(y - level, common + np.diag(np.exp(2 * noise)))

    def prior(p):
        return half_normal(p[:20]) + normal(p[20:30], 1, 0.5) + normal(p[30:])

    return Integral(prior, likelihood, np.repeat([0, -0.5, 1, 0], [5, 15, 10, 15]), 2048, refits=1)


def crossed_abilities():
    """Over the logs of the two scales."""
    log_z = crossed_effects(*cases.crossed_abilities_data(), level_sd=3)

    def likelihood(p, rng):
        return log_z(np.exp(p), rng)

    return Integral(half_normal, likelihood, [-0.7, -0.7], 64, refits=0, tails=30)


def disease_map():
    """Over the share's logit and the log size. The rough effects are integrated by quadrature."""
    touching, counts = cases.disease_map_data()
    log_z = markov_field(touching)

    def likelihood(p, rng):
        share, size = special.expit(p[0]), np.exp(p[1])
        smooth = size * np.sqrt(share / 0.8)
        site = partial(poisson_lognormal, counts, size * np.sqrt(1 - share))
        # The mean score is the level plus the ICAR's mean, which PyMC gives a scale of 0.001.
        return log_z(smooth, site, lambda x: normal(x.mean(), 0, np.hypot(1, smooth / 1000)), rng)

    def prior(p):
        return arcsine(p[0]) + half_normal(p[1])

    return Integral(prior, likelihood, [0, -0.5], 64, refits=1)


def matrix_filter():
    """Over the logs of the drift and the noise, from the series' covariance and with no filter."""
    y, time = cases.matrix_filter_data(), np.arange(80)
    ramps = np.clip(time[:, None] - time - 1, 0, None)
    line, bends = 1 + np.outer(time, time), ramps @ ramps.T

    def likelihood(p, rng):
        return joint_normal(y, line + np.exp(2 * p[0]) * bends + np.exp(2 * p[1]) * np.eye(80))

    return Integral(partial(half_normal, scale=np.array([0.1, 1])), likelihood, [-3, -0.7], 256)


def drifting_volatility():
    """Over the logs of the pace and the degrees of freedom. A walk is an ICAR on a path."""
    y = cases.drifting_volatility_data()
    log_z = markov_field(np.eye(len(y), k=1) + np.eye(len(y), k=-1), pairs=16)

    def site(tails, log_scale):
        ratio = y**2 * np.exp(-2 * log_scale) / tails
        logs = _student_constant(tails) - log_scale - (tails + 1) / 2 * np.log1p(ratio)
        pull = (tails + 1) * ratio / (1 + ratio)
        return logs, pull - 1, 2 * pull / (1 + ratio)

    def likelihood(p, rng):
        pace, tails = np.exp(p)
        return log_z(pace, partial(site, tails), lambda x: normal(x[0], 0, 100), rng)

    return Integral(partial(gamma, shape=1, rate=np.array([10, 0.1])), likelihood, [-2.5, 2], 128)


def truncated_student():
    """Over the line and the logs of the noise and the degrees of freedom."""
    x, y = cases.truncated_student_data()

    def likelihood(p, rng):
        mean, (noise, tails) = p[0] + p[1] * x, np.exp(p[2:])
        kept = special.stdtr(tails, (mean + 1) / noise)
        return np.sum(student(y, tails, noise, mean)[0] - np.log(kept))

    def prior(p):
        return normal(p[:2], 0, 2) + half_normal(p[2]) + gamma(p[3], 2, 0.1)

    return Integral(prior, likelihood, [0.5, 1, -0.3, 2], 1024)


INTEGRALS = {
    integral.__name__: integral
    for integral in (
        shared_frailty,
        marginal_process,
        process_classifier,
        basis_surface,
        latent_process,
        gaps_in_a_field,
        five_factors,
        crossed_abilities,
        disease_map,
        matrix_filter,
        drifting_volatility,
        truncated_student,
    )
} | {"marginal_process_500": partial(marginal_process, 500)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(INTEGRALS), help=", ".join(INTEGRALS))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in options.names:
        (value, error), share = measure(INTEGRALS[name](), options.seed)
        print(f'"{name}": Measured({value:.3f}, {error:.3f}),  # {share:.0%} effective', flush=True)


if __name__ == "__main__":
    main()
