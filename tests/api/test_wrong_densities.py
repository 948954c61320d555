"""A likelihood that is not a density of its data, or is spoilt by rounding, is not trusted."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import integrate, special, stats

import pymc_lupi as lupi
from pymc_lupi.wrapping.model.compiled import compile_model

RNG = np.random.default_rng(0)
NOISE = 0.05 * RNG.normal(size=30)
NOISE_EVIDENCE = stats.multivariate_normal(np.zeros(30), 0.0025 * np.eye(30) + 1).logpdf(NOISE)
CLIPPED = NOISE.clip(0)
HALVES = [0.5, 0.5]


def fit_of(model, **options):
    return lupi.evidence(model, random_seed=1, cores=1, draws=200, **options)


def assert_right(fit, exact):
    assert fit.reliable, fit.warnings
    assert fit.log_z.value == pytest.approx(exact, abs=0.03)


def normal(mu, sd=0.1):
    return pm.Normal.dist(mu, sd)


def censored(mu, lower=0, upper=None, sd=0.1):
    return pm.Censored.dist(normal(mu, sd), lower, upper)


def mixture(*components):
    return pm.Mixture.dist(HALVES, components if len(components) > 1 else components[0])


def mixing(components, data):
    with pm.Model() as model:
        pm.Mixture("y", HALVES, components(pm.Normal("mu", 0, 0.1)), observed=data)
    return model


MASS_AND_DENSITY = {
    "censored below": (lambda mu: [censored(mu), normal(mu)], CLIPPED),
    "censored above": (lambda mu: [censored(mu, None, 0), normal(mu)], -CLIPPED),
    "far from zero": (lambda mu: [censored(mu + 1e6, 1e6), normal(mu + 1e6)], 1e6 + CLIPPED),
    "a wide component": (lambda mu: [censored(mu), normal(mu, 1000)], CLIPPED),
    "one side only": (lambda mu: [censored(mu), pm.Exponential.dist(10)], CLIPPED),
    "two limits": (lambda mu: [censored(mu), censored(mu, -0.02)], CLIPPED),
    "nested": (lambda mu: [mixture(censored(mu), censored(-mu)), normal(mu)], CLIPPED),
    "inside": (lambda mu: [mixture(censored(mu), normal(mu)), censored(mu)], CLIPPED),
    "a hurdle": (lambda mu: [pm.HurdleGamma.dist(0.5, 2, 9), normal(mu)], CLIPPED),
    "a point": (lambda mu: [pm.DiracDelta.dist(0.0), normal(mu)], CLIPPED),
}


@pytest.mark.parametrize("name", MASS_AND_DENSITY)
def test_a_mixture_that_adds_a_density_to_a_probability_is_refused(name):
    with pytest.raises(lupi.LupiError, match="point mass or censoring point"):
        compile_model(mixing(*MASS_AND_DENSITY[name]))


@pytest.mark.parametrize(
    ("components", "data"),
    [
        (lambda mu: [censored(mu), normal(mu)], NOISE),
        (lambda mu: [censored(mu + 1e6, 0), normal(mu + 1e6, 100)], 1e6 + NOISE),
        (lambda mu: [censored(mu), pm.Gamma.dist(2, 9)], CLIPPED),
        (lambda mu: [censored(mu), pm.DiracDelta.dist(0.0)], CLIPPED),
    ],
    ids=["no value at the limit", "far from zero", "no density at the limit", "two atoms"],
)
def test_a_mixture_that_does_not_is_taken(components, data):
    assert compile_model(mixing(components, data)).terms == {"y": (30,)}


def test_components_that_are_censored_alike_have_their_evidence():
    def joint(mu):
        laws = stats.norm(mu, np.array([[0.1], [0.03]]))
        each = np.where(CLIPPED == 0, laws.cdf(0), laws.pdf(CLIPPED))
        return each.mean(axis=0).prod() * stats.norm.pdf(mu, 0, 0.1)

    model = mixing(lambda mu: [censored(mu), censored(mu, sd=0.03)], CLIPPED)
    assert_right(fit_of(model), np.log(integrate.quad(joint, -0.3, 0.3, epsabs=0)[0]))


def vectors(means, data):
    with pm.Model() as model:
        mean = pm.Data("x", np.ones(means)) * pm.Normal("w")
        pm.MvNormal("y", mean, np.eye(means[-1]), observed=pm.Data("o", np.ones(data)))
    return model


def column_against_row(family, rows=4, **more):
    with pm.Model() as model:
        mean = pm.Normal("w") * pm.Data("x", NOISE[:4])
        family("y", mean, observed=pm.Data("o", NOISE[:rows, None]), **more)
    return model


BROADCAST = {
    "a stray axis": lambda: vectors((3, 5), (3, 1, 5)),
    "a square table": lambda: vectors((5, 5), (5, 1, 5)),
    "one vector for all rows": lambda: vectors((3, 5), (1, 5)),
    "one column for all outcomes": lambda: vectors((3, 5), (3, 1)),
    "one value": lambda: column_against_row(pm.Normal, rows=1),
    "a density of one's own": lambda: column_against_row(
        pm.CustomDist, logp=lambda value, mean: pm.logp(pm.Normal.dist(mean), value)
    ),
}


@pytest.mark.parametrize("name", BROADCAST)
def test_values_that_are_counted_many_times_are_refused(name):
    with pytest.raises(lupi.LupiError, match="counted many times"):
        compile_model(BROADCAST[name]())


def test_a_wide_table_has_its_evidence():
    exact = stats.multivariate_normal(cov=np.eye(15) + 1).logpdf(np.ones(15))
    assert_right(fit_of(vectors((3, 5), (3, 5))), exact)


def far_from_zero(centre, precision="float64"):
    with pytensor.config.change_flags(floatX=precision), pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", centre, 1), 0.05, observed=centre + NOISE)
    return model


def test_jax_works_in_double_precision_whatever_the_session_s_setting():
    jax = pytest.importorskip("jax")
    pytest.importorskip("pytensor.link.jax.dispatch")  # The first import changes the setting.
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", False)
    try:
        fit = fit_of(far_from_zero(1e6), backend="jax")
        assert not jax.config.jax_enable_x64
    finally:
        jax.config.update("jax_enable_x64", before)
    assert fit.record.provenance.settings["backend"] == "jax"
    assert_right(fit, NOISE_EVIDENCE)


def _rounded_feature():
    x = 1e6 + 0.013 * np.arange(30)
    with pytensor.config.change_flags(floatX="float32"), pm.Model() as model:
        pm.Normal("y", pm.Data("x", x) - 1e6 + pm.Normal("mu"), 0.05, observed=x - 1e6 + NOISE)
    return model


@pytest.mark.parametrize("build", [lambda: far_from_zero(1e5, "float32"), _rounded_feature])
def test_data_that_single_precision_has_spoilt_are_not_reliable(build):
    fit = fit_of(build())
    assert not fit.reliable
    assert "single precision" in fit.warnings[0]


def test_data_that_it_holds_well_have_their_evidence():
    assert_right(fit_of(far_from_zero(100, "float32")), NOISE_EVIDENCE)


def test_a_large_constant_of_a_single_precision_density_is_not_rounded():
    shape, y = 1e4, RNG.gamma(1e4, 1e-4, 300)
    with pytensor.config.change_flags(floatX="float32"), pm.Model() as model:
        pm.Gamma("y", shape, pm.Gamma("rate", 100, 0.01), observed=y)
    total = 100 + 300 * shape
    exact = 100 * np.log(0.01) - special.gammaln(100) + special.gammaln(total)
    exact += np.sum((shape - 1) * np.log(y) - special.gammaln(shape))
    assert_right(fit_of(model), exact - total * np.log(0.01 + y.sum()))
