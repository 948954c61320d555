"""Models of the kinds that PyMC users fit. Each function returns (model, log evidence).

``FINISH`` are costly, large or vague, and are timed against nutpie. ``WORKING`` are hard in other
ways. ``FRAGILE`` have densities that are slow to interpret or that lose their precision.
``MANY_MODES`` may be flagged as unreliable, and their log evidence is unknown: ``None``.

No reference uses PyMC. Those that take long are stored in ``MEASURED``, as
``python -m tests.cases.field_references`` prints them; measure again if a case changes.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
from scipy import signal, special, stats

from tests.cases.exact import log_integral, log_integral_near, on_log_scale

norm = stats.norm


class Measured(NamedTuple):
    value: float
    error: float
    """The standard error."""


MEASURED = {
    "shared_frailty": Measured(-6894.800, 0.001),
    "marginal_process": Measured(-48.523, 0.004),
    "marginal_process_500": Measured(-163.933, 0.004),
    "process_classifier": Measured(-123.765, 0.003),
    "basis_surface": Measured(-791.021, 0.003),
    "latent_process": Measured(-103.300, 0.002),
    "gaps_in_a_field": Measured(-114.916, 0.003),
    "five_factors": Measured(-5468.663, 0.008),
    "crossed_abilities": Measured(-17647.839, 0.009),
    "disease_map": Measured(-3552.605, 0.004),
    "matrix_filter": Measured(-86.397, 0.001),
    "drifting_volatility": Measured(4313.488, 0.003),
    "truncated_student": Measured(-53.543, 0.002),
}


def _follow_up(rng, risk, periods):
    """Time at risk and events, by person and period."""
    lives, ends = rng.exponential(1 / risk), rng.uniform(0.3, 1, len(risk)) * periods
    stops = np.minimum(lives, ends)
    at_risk = np.clip(stops[:, None] - np.arange(periods), 0, 1)
    events = (stops.astype(int)[:, None] == np.arange(periods)) & (lives < ends)[:, None]
    return at_risk, events.astype(int)


# Costly, large or vague


def _hazards(periods, width):
    rng = np.random.default_rng(2)
    treated = rng.integers(2, size=45)
    at_risk, events = _follow_up(rng, 1.5 / periods * np.exp(0.7 * treated), periods)
    with pm.Model() as model:
        hazard = pm.Gamma("hazard", 0.01, 0.01, shape=periods)
        ratio = pt.exp(pm.Normal("effect", 0, width) * treated)
        pm.Poisson("events", at_risk * pt.outer(ratio, hazard), observed=events)
    grid, shapes = np.linspace(-5, 6, 1101), 0.01 + events.sum(axis=0)
    rates = 0.01 + np.exp(np.outer(grid, treated)) @ at_risk
    terms = special.gammaln(shapes) - special.gammaln(0.01) + 0.01 * np.log(0.01)
    logs = (terms - shapes * np.log(rates)).sum(axis=1) + grid * (treated @ events).sum()
    logs += special.xlogy(events, at_risk).sum() + stats.norm.logpdf(grid, 0, width)
    return model, float(special.logsumexp(logs) + np.log(0.01))


def vague_hazards():
    """20 Gamma(0.01, 0.01) hazards; conjugacy and a grid give log Z."""
    return _hazards(20, 100)


def many_vague_hazards():
    """75 such hazards, most with no event, and a wider effect."""
    return _hazards(75, 1000)


def shared_frailty_data():
    """Predictors, sites, time at risk and events."""
    rng = np.random.default_rng(3)
    x, site = rng.normal(size=(3500, 4)), rng.integers(6, size=3500)
    at_risk, events = _follow_up(rng, 0.07 * np.exp(x @ rng.normal(0, 0.3, 4)), 12)
    return x, site, at_risk, events


def shared_frailty():
    """Gamma frailties on a table of 42,000 person-periods."""
    x, site, at_risk, events = shared_frailty_data()
    with pm.Model() as model:
        hazard = pm.Gamma("hazard", 0.01, 0.01, shape=(2, 12))
        frailty = pm.Gamma("frailty", pm.Normal("a", 40, 1), pm.Normal("b", 40, 1), shape=6)
        slopes = pm.Normal("slopes", shape=4)
        halves = zip(np.split(x, 2), (hazard[0], hazard[1]), strict=True)
        base = pt.concatenate([pt.outer(pt.exp(pt.dot(z, slopes)), h) for z, h in halves])
        pm.Poisson("events", at_risk * frailty[site, None] * base, observed=events)
    return model, MEASURED["shared_frailty"].value


def marginal_process_data(rows):
    """A column of inputs, and a noisy sine."""
    rng = np.random.default_rng(1)
    x = np.sort(rng.uniform(0, 10, rows))[:, None]
    y = np.sin(x[:, 0]) + 0.3 * rng.normal(size=rows)
    return x, y


def marginal_process(rows=200):
    """Three parameters and a costly density. Its log Z is known at 200 and 500 rows."""
    x, y = marginal_process_data(rows)
    with pm.Model() as model:
        kernel = pm.gp.cov.Matern52(1, pm.Gamma("length", 2, 1))
        curve = pm.gp.Marginal(cov_func=pm.HalfNormal("height", 2) ** 2 * kernel)
        curve.marginal_likelihood("y", X=x, y=y, sigma=pm.HalfNormal("noise"))
    measured = MEASURED.get("marginal_process" if rows == 200 else f"marginal_process_{rows}")
    return model, measured.value if measured else None


def marginal_process_500():
    """The same on 500 rows."""
    return marginal_process(500)


def process_classifier_data():
    """Inputs and binary outcomes."""
    rng = np.random.default_rng(18)
    x = np.sort(rng.uniform(0, 2, 200))
    y = rng.random(200) < special.expit(2 * np.sin(5 * x))
    return x, y


def process_classifier():
    """A latent Gaussian process under 200 binary outcomes."""
    x, y = process_classifier_data()
    with pm.Model() as model:
        kernel = pm.gp.cov.ExpQuad(1, pm.InverseGamma("length", 4, 1))
        curve = pm.gp.Latent(cov_func=pm.Exponential("height", 1) ** 2 * kernel)
        pm.Bernoulli("y", logit_p=curve.prior("curve", x[:, None]), observed=y)
    return model, MEASURED["process_classifier"].value


def basis_surface_data():
    """Points in the plane, and noisy heights."""
    rng = np.random.default_rng(19)
    x = rng.uniform(-3, 3, (1000, 2))
    y = np.sin(x[:, 0]) * np.cos(1.5 * x[:, 1]) + 0.5 * rng.normal(size=1000)
    return x, y


def basis_surface():
    """A Hilbert-space process of 625 basis functions in the plane, on 1,000 rows."""
    x, y = basis_surface_data()
    with pm.Model() as model:
        kernel = pm.gp.cov.Matern52(2, pm.LogNormal("length", 0, 0.5))
        surface = pm.gp.HSGP([25, 25], c=1.5, cov_func=pm.HalfNormal("height") ** 2 * kernel)
        pm.Normal("y", surface.prior("surface", x), pm.HalfNormal("noise"), observed=y)
    return model, MEASURED["basis_surface"].value


def latent_process_data():
    """Inputs, and two waves with heavy-tailed noise."""
    rng = np.random.default_rng(4)
    x = np.linspace(0, 12, 50)
    y = 4 * np.sin(1.3 * x) + 2 * np.cos(0.5 * x) + rng.standard_t(5, 50)
    return x, y


def latent_process():
    """A latent Gaussian process with Student t noise."""
    x, y = latent_process_data()
    with pm.Model() as model:
        kernel = pm.gp.cov.ExpQuad(1, pm.Gamma("length", 2, 1))
        curve = pm.gp.Latent(cov_func=pm.HalfNormal("height", 4) ** 2 * kernel)
        mean, tails = curve.prior("curve", x[:, None]), 1 + pm.Gamma("tails", 2, 0.1)
        pm.StudentT("y", nu=tails, mu=mean, sigma=pm.HalfNormal("noise", 2), observed=y)
    return model, MEASURED["latent_process"].value


def gaps_in_a_field_data():
    """Distances between places, a predictor and the complete field."""
    rng = np.random.default_rng(5)
    places, x = rng.uniform(size=(170, 2)), rng.normal(size=170)
    apart = np.linalg.norm(places[:, None] - places, axis=2)
    y = 0.5 * x + np.linalg.cholesky(np.exp(-3 * apart)) @ rng.normal(size=170)
    return apart, x, y


def gaps_in_a_field():
    """A 170-long MvNormal with 30 gaps."""
    apart, x, y = gaps_in_a_field_data()
    with pm.Model() as model:
        sill, decay = pm.LogNormal("sill", 0, 0.3), pm.LogNormal("decay", 1, 0.3)
        mean = pm.Normal("level") + pm.Normal("slope") * x
        seen = np.ma.masked_array(y, np.arange(170) < 30)
        pm.MvNormal("y", mean, cov=sill * pt.exp(-decay * apart), observed=seen)
    return model, MEASURED["gaps_in_a_field"].value


def five_factors_data():
    """Each column's factor, and the table."""
    rng = np.random.default_rng(6)
    owner = np.repeat(np.arange(5), 3)
    y = rng.normal(size=(280, 5))[:, owner] + 0.6 * rng.normal(size=(280, 15))
    return owner, y


def five_factors():
    """Five scores a row under 45 hyperparameters."""
    owner, y = five_factors_data()
    with pm.Model() as model:
        scores = pm.Normal("scores", 0, pm.HalfNormal("spread", shape=5), shape=(280, 5))
        free = pm.Normal("loadings", 1, 0.5, shape=(5, 2))
        loadings = pt.concatenate([pt.ones((5, 1)), free], axis=1).ravel()
        mean = pm.Normal("level", shape=15) + scores[:, owner] * loadings
        pm.Normal("y", mean, pm.HalfNormal("noise", shape=15), observed=y)
    return model, MEASURED["five_factors"].value


def crossed_abilities_data():
    """Each rating's rater, item and outcome."""
    rng = np.random.default_rng(7)
    rater, item = rng.integers(600, size=(2, 30000))
    score = 0.5 * rng.normal(size=600)[rater] - 0.5 * rng.normal(size=600)[item] - 1
    y = rng.random(30000) < special.expit(score)
    return rater, item, y


def crossed_abilities():
    """600 raters crossed with 600 items, too many on each side for a band with a border."""
    rater, item, y = crossed_abilities_data()
    with pm.Model() as model:
        skill = pm.HalfNormal("skill_sd") * pm.Normal("skill", shape=600)
        hardness = pm.HalfNormal("hardness_sd") * pm.Normal("hardness", shape=600)
        logit = pm.Normal("level", 0, 3) + skill[rater] - hardness[item]
        pm.Bernoulli("y", logit_p=logit, observed=y)
    return model, MEASURED["crossed_abilities"].value


def disease_map_data():
    """The adjacency matrix, and the counts."""
    rng = np.random.default_rng(8)
    row, column = np.divmod(np.arange(1600), 40)
    touching = (np.abs(row[:, None] - row) + np.abs(column[:, None] - column) == 1).astype(int)
    cases = rng.poisson(np.exp(1 + np.sin(row / 6) * np.cos(column / 8) + rng.normal(0, 0.5, 1600)))
    return touching, cases


def disease_map():
    """An ICAR plus independent effects on a 40 by 40 grid. Its log Z normalises the ICAR."""
    touching, cases = disease_map_data()
    with pm.Model() as model:
        share = pm.Beta("share", 0.5, 0.5)
        smooth = pt.sqrt(share / 0.8) * pm.ICAR("smooth", W=touching)
        rough = pt.sqrt(1 - share) * pm.Normal("rough", shape=1600)
        rate = pt.exp(pm.Normal("level") + pm.HalfNormal("size") * (smooth + rough))
        pm.Poisson("cases", rate, observed=cases)
    return model, MEASURED["disease_map"].value


def looped_autoregression():
    """Three parameters in a scan."""
    y = signal.lfilter([1], [1, -0.6], np.random.default_rng(12).normal(size=100))

    def series(first, memory, noise, size):
        def step(last, memory, noise):
            value = pm.Normal.dist(memory * last, noise)
            return value, pm.pytensorf.collect_default_updates([value])

        fixed = [memory, noise]
        return pytensor.scan(step, outputs_info=first, non_sequences=fixed, n_steps=100)[0]

    with pm.Model() as model:
        parents = pm.Normal("first"), pm.Normal("memory", 0, 0.5), pm.HalfNormal("noise")
        pm.CustomDist("y", *parents, dist=series, observed=y)

    def log_joint(first, memory, log_noise):
        prior = norm.logpdf(first) + norm.logpdf(memory, 0, 0.5)
        prior += on_log_scale(stats.halfnorm, log_noise)
        rest = norm.logpdf(y[1:, None], memory * y[:-1, None], np.exp(log_noise)).sum(axis=0)
        return prior + norm.logpdf(y[0], memory * first, np.exp(log_noise)) + rest

    return model, log_integral_near(log_joint, [0.1, 0.5, 0.1])


def matrix_filter_data():
    """A noisy, twice integrated random walk."""
    rng = np.random.default_rng(13)
    return rng.normal(0, 0.05, 80).cumsum().cumsum() + rng.normal(0, 0.5, 80)


def matrix_filter():
    """A Kalman filter in a scan, whose terms are a Potential."""
    y = matrix_filter_data()
    move, read = np.array([[1.0, 1], [0, 1]]), np.array([[1.0, 0]])

    def step(value, mean, spread, drift, noise):
        total, miss = read @ spread @ read.T + noise**2, value - read @ mean
        gain = pt.linalg.solve(total, read @ spread, assume_a="pos").T
        term = pm.logp(pm.MvNormal.dist(pt.zeros(1), cov=total), miss)
        spread = move @ (spread - gain @ total @ gain.T) @ move.T + drift**2 * np.diag([0.0, 1])
        return move @ (mean + gain @ miss), spread, term

    with pm.Model() as model:
        scales = [pm.HalfNormal("drift", 0.1), pm.HalfNormal("noise")]
        states = [pt.zeros(2), pt.eye(2), None]
        terms = pytensor.scan(step, pt.as_tensor(y), states, scales, return_updates=False)[2]
        pm.Potential("y", terms)
    return model, MEASURED["matrix_filter"].value


# Many modes


def broken_sticks():
    """A stick-breaking mixture of 25 normals."""
    rng = np.random.default_rng(9)
    y = rng.normal(np.where(rng.random(250) < 0.35, -1.2, 0.7), 0.43)
    with pm.Model() as model:
        cuts = pm.Beta("cuts", 1, pm.Exponential("concentration", 1), shape=25)
        weights = cuts * pt.concatenate([pt.ones(1), pt.cumprod(1 - cuts)[:-1]])
        precision = pm.Exponential("base", 1, shape=25) * pm.Gamma("boost", 10, 1, shape=25)
        centres = pm.Normal("centres", 0, tau=precision, shape=25)
        pm.NormalMixture("y", weights, centres, tau=precision, observed=y)
    return model, None


def small_network():
    """Two hidden layers of five units, whose weights have millions of mirror images."""
    rng = np.random.default_rng(10)
    x = rng.normal(size=(500, 2))
    y = x[:, 1] + 0.25 * rng.normal(size=500) > np.sin(2.5 * x[:, 0])
    with pm.Model() as model:
        hidden = pt.tanh(pt.dot(x, pm.Normal("first", shape=(2, 5))))
        hidden = pt.tanh(hidden @ pm.Normal("second", shape=(5, 5)))
        pm.Bernoulli("y", logit_p=hidden @ pm.Normal("last", shape=5), observed=y)
    return model, None


def saturating_curves():
    """Three concave curves from softmax weights on 50 hinges, written with named dimensions."""
    rng = np.random.default_rng(11)
    dose, arm = rng.uniform(0, 10, 500), rng.integers(3, size=500)
    y = (1 + arm) * np.log1p(dose) + 0.3 * rng.normal(size=500)
    ramps = np.minimum(dose[:, None], np.linspace(0.2, 10, 50))
    with pm.Model(coords={"arm": range(3), "hinge": range(50), "row": range(500)}) as model:
        steepness = pmd.HalfNormal("steepness", pmd.HalfNormal("scale", 10), dims="arm")
        shares = pmd.math.softmax(pmd.Normal("raw", dims=("arm", "hinge")), dim="hinge")
        own = (steepness * shares).isel(arm=pmd.as_xtensor(arm, dims=("row",)))
        mean = (own * pmd.as_xtensor(ramps, dims=("row", "hinge"))).sum("hinge")
        pmd.Normal("y", mean, pmd.HalfNormal("noise"), observed=pmd.as_xtensor(y, dims=("row",)))
    return model, None


# Hard in other ways


def correlated_slopes():
    """Intercepts and slopes under an LKJ prior; log Z on a grid, with those integrated out."""
    rng = np.random.default_rng(14)
    design = np.c_[np.ones(6), np.linspace(-1, 1, 6)]
    y = (rng.normal(size=(60, 2)) * [0.5, 0.15]) @ design.T + 0.6 * rng.normal(size=(60, 6))
    with pm.Model() as model:
        factor = pm.LKJCholeskyCov("factor", n=2, eta=2, sd_dist=pm.HalfNormal.dist(shape=2))[0]
        effects = pm.Normal("raw", shape=(60, 2)) @ factor.T
        pm.Normal("y", effects @ design.T, pm.HalfNormal("noise"), observed=y)

    middles = (np.arange(24) + 0.5) / 24
    axes = 1.2 * middles, 0.6 * middles, 2 * middles - 1, 0.45 + 0.35 * middles
    first, second, link, noise = np.meshgrid(*axes, indexing="ij", sparse=True)
    lengths = np.linalg.norm(design, axis=0)
    (uu, uv), (_, vv) = (design / lengths).T @ y.T @ y @ (design / lengths)
    a, b = first * lengths[0], second * lengths[1]
    aa, ab, bb = a**2 + noise**2, link * a * b, b**2 + noise**2
    volume = aa * bb - ab**2
    squares = (bb * uu - 2 * ab * uv + aa * vv) / volume + ((y**2).sum() - uu - vv) / noise**2
    logs = -squares / 2 - 30 * np.log(volume * noise**8) + np.log(0.75 * (1 - link**2))
    logs = logs + sum(stats.halfnorm.logpdf(each) for each in (first, second, noise))
    cell = 1.2 * 0.6 * 2 * 0.35 / 24**4
    return model, float(special.logsumexp(logs, b=cell) - 180 * np.log(2 * np.pi))


def change_with_gaps():
    """A discrete change point and two imputed counts; log Z is a sum of conjugate terms."""
    time = np.arange(100)
    counts = np.random.default_rng(15).poisson(np.where(time < 35, 3, 1))
    seen = ~np.isin(time, [33, 70])
    with pm.Model() as model:
        rates, last = pm.Exponential("rates", 1, shape=2), pm.DiscreteUniform("last", 0, 99)
        rate = pt.switch(time <= last, rates[0], rates[1])
        pm.Poisson("counts", rate, observed=np.ma.masked_array(counts, ~seen))
    total, length = (counts * seen).cumsum(), seen.cumsum()
    sides = (total, length), (total[-1] - total, length[-1] - length)
    logs = sum(special.gammaln(k + 1) - (k + 1) * np.log(n + 1) for k, n in sides)
    return model, float(special.logsumexp(logs, b=0.01) - special.gammaln(counts[seen] + 1).sum())


def flagged_outliers():
    """A Bernoulli flag for each row; log Z with the flags summed out."""
    rng = np.random.default_rng(16)
    x = rng.normal(size=25)
    y = x + np.where(np.arange(25) < 5, 3, 0.2) * rng.normal(size=25)
    with pm.Model() as model:
        flags = pm.Bernoulli("flags", pm.Beta("share", 1, 3), shape=25)
        line = pm.Normal("line", 0, 5, shape=2)
        mean = pt.switch(flags, 0, line[0] + line[1] * x)
        pm.Normal("y", mean, pt.switch(flags, 3, 0.2), observed=y)

    def log_joint(level, slope, logit):
        share = special.expit(logit)
        near = norm.pdf(y[:, None], level + slope * x[:, None], 0.2)
        rows = (1 - share) * near + share * norm.pdf(y[:, None], 0, 3)
        prior = norm.logpdf([level, slope], 0, 5).sum(axis=0) + np.log(3 * share * (1 - share) ** 3)
        return prior + np.log(rows).sum(axis=0)

    return model, log_integral_near(log_joint, [0.1, 1, -1])


def drifting_volatility_data():
    """Returns whose scale drifts."""
    rng = np.random.default_rng(17)
    return np.exp(rng.normal(0, 0.08, 1000).cumsum() - 4.5) * rng.standard_t(9, 1000)


def drifting_volatility():
    """A random walk of 1,000 log scales under Student t returns, with a very vague start."""
    y = drifting_volatility_data()
    with pm.Model() as model:
        start, pace = pm.Normal.dist(0, 100), pm.Exponential("pace", 10)
        walk = pm.GaussianRandomWalk("walk", sigma=pace, init_dist=start, shape=1000)
        pm.StudentT("y", nu=pm.Exponential("tails", 0.1), sigma=pt.exp(walk), observed=y)
    return model, MEASURED["drifting_volatility"].value


# Fragile densities


def _bambi_regression(left, frame, family, **options):
    """``left ~ x``, with N(0, 2²) coefficients and Bambi's half-Cauchy prior on the shape."""
    import bambi as bmb

    priors = {name: bmb.Prior("Normal", mu=0, sigma=2) for name in ("Intercept", "x")}
    built = bmb.Model(
        f"{left} ~ x", frame, family=family, priors=priors, center_predictors=False, **options
    )
    built.build()
    return built.backend.model


def _regression_evidence(row, frame, *box, nodes):
    """Its log evidence, where ``row(cells, score, shape)`` is one row's log density."""

    def log_joint(level, slope, log_shape):
        prior = norm.logpdf(level, 0, 2) + norm.logpdf(slope, 0, 2)
        rows = (row(c, level + slope * c.x, np.exp(log_shape)) for c in frame.itertuples())
        return prior + on_log_scale(stats.halfcauchy, log_shape) + sum(rows)

    return log_integral(log_joint, *box, nodes=nodes)


def censored_gamma():
    """A gamma regression of 50 times, of which about 30% are censored."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=50)
    time, end = np.exp(x / 2) * rng.weibull(2, 50), rng.exponential(3, 50)
    status = np.where(time > end, "right", "none")
    frame = pd.DataFrame({"x": x, "time": np.minimum(time, end), "status": status})
    model = _bambi_regression("censored(time, status)", frame, "gamma", link="log")

    def row(cells, score, shape):
        density = stats.gamma.logsf if cells.status == "right" else stats.gamma.logpdf
        return density(cells.time, shape, scale=np.exp(score) / shape)

    return model, _regression_evidence(row, frame, (-1, 1), (-0.3, 1.5), (-0.5, 2.8), nodes=36)


def beta_binomial_without_overdispersion():
    """Binomial counts. PyMC's density is rounding noise once the concentration nears 1e16."""
    rng = np.random.default_rng(0)
    x, trials = rng.normal(size=50), rng.integers(5, 12, 50)
    frame = pd.DataFrame({"x": x, "trials": trials, "hits": rng.binomial(trials, special.expit(x))})
    model = _bambi_regression("p(hits, trials)", frame, "beta_binomial")

    def row(cells, score, kappa):
        p = special.expit(score)
        return stats.betabinom.logpmf(cells.hits, cells.trials, p * kappa, (1 - p) * kappa)

    return model, _regression_evidence(row, frame, (-0.8, 0.8), (0.1, 2.1), (0, 14), nodes=26)


def truncated_student_data():
    """The first 50 rows of a regression whose outcome is over −1."""
    rng = np.random.default_rng(20)
    x = rng.normal(size=100)
    y = 0.5 + x + 0.7 * rng.standard_t(4, 100)
    return x[y > -1][:50], y[y > -1][:50]


def truncated_student():
    """A truncated Student t regression, whose gradient in nu needs that of an incomplete beta."""
    x, y = truncated_student_data()
    with pm.Model() as model:
        line = pm.Normal("line", 0, 2, shape=2)
        noise, nu = pm.HalfNormal("noise"), pm.Gamma("nu", 2, 0.1)
        law = pm.StudentT.dist(nu=nu, mu=line[0] + line[1] * x, sigma=noise)
        pm.Truncated("y", law, lower=-1, observed=y)
    return model, MEASURED["truncated_student"].value


def _by_name(*cases):
    return {case.__name__: case for case in cases}


FINISH = _by_name(
    vague_hazards,
    many_vague_hazards,
    shared_frailty,
    marginal_process,
    process_classifier,
    basis_surface,
    latent_process,
    gaps_in_a_field,
    five_factors,
    crossed_abilities,
    disease_map,
    looped_autoregression,
    matrix_filter,
)
MANY_MODES = _by_name(broken_sticks, small_network, saturating_curves)
WORKING = _by_name(correlated_slopes, change_with_gaps, flagged_outliers, drifting_volatility)
FRAGILE = _by_name(censored_gamma, beta_binomial_without_overdispersion, truncated_student)
FIELD = FINISH | MANY_MODES | WORKING | FRAGILE | _by_name(marginal_process_500)
