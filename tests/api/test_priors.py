"""A prior or a likelihood that does not integrate to 1 is corrected, or refused with the cause."""

import warnings
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc import dims
from pymc.distributions import transforms
from scipy import integrate, sparse, special, stats

import pymc_lupi as lupi
from pymc_lupi.wrapping.model.compiled import compile_model
from tests.cases.limit_cases import IMPROPER
from tests.cases.prior_cases import HALVES, MEASURED, PATH, REFUSED, TRUSTED, UNREAD, build, lkj
from tests.marks import mostly_slow

norm = stats.norm
FIELD = np.array([0.3, -0.8, 0.1, 0.5])
LAPLACIAN = np.diag(PATH.sum(axis=1)) - PATH


def fit_of(model, **options):
    return lupi.evidence(model, random_seed=0, cores=1, draws=200, **options)


def model_of(declare):
    return build(declare, likelihood=lambda _: None)


def assert_right(fit, exact):
    assert fit.reliable, fit.warnings
    assert fit.log_z.value == pytest.approx(exact, abs=max(0.03, 4 * fit.log_z.mcse))


def log_quad(function, low, high):
    return np.log(integrate.quad(function, low, high)[0])


QUICK = {
    *("HalfCauchy", "Uniform", "LogitNormal", "Dirichlet", "hierarchy", "Mixture of positives"),
    *("dims.VonMises", "dims.Binomial", "dims.Categorical by columns", "ICAR"),
    *("dims cut", "written and drawn", "written with a stand-in for draws", "censored far out"),
    *("scale that is floored at 0", "shape that is a count"),
}


@pytest.mark.parametrize("name", mostly_slow(TRUSTED, QUICK))
def test_a_known_family_is_not_measured_and_integrates_to_one(name):
    model = build(TRUSTED[name])
    assert compile_model(model).prior_integral() is None
    assert_right(fit_of(model), UNREAD)


@pytest.mark.parametrize("name", mostly_slow(MEASURED, QUICK))
def test_any_other_prior_is_measured(name):
    fit = fit_of(build(MEASURED[name]))
    assert_right(fit, UNREAD)
    assert not fit.record.unbiased


OBSERVABLE = {
    name: declare
    for name, declare in {**TRUSTED, **MEASURED, **{k: v[0] for k, v in REFUSED.items()}}.items()
    if isinstance(declare, partial)
    and not any(word in name for word in ("dims", "CAR", "written", "drawn", "spike", "LKJChol"))
    and not {"transform", "default_transform"} & set(declare.keywords)
}


@pytest.mark.parametrize("name", mostly_slow(OBSERVABLE, {"GARCH11", "HurdleGamma", "derived"}))
def test_every_family_still_serves_as_a_likelihood(name):
    value = pm.draw(model_of(OBSERVABLE[name])["x"], random_seed=0, mode="FAST_COMPILE")
    model = model_of(partial(OBSERVABLE[name], observed=value))
    exact = model.compile_logp(mode="FAST_COMPILE")({})
    assert fit_of(model).log_z.value == pytest.approx(exact)


@pytest.mark.parametrize("name", REFUSED)
def test_a_prior_that_cannot_be_measured_is_refused(name):
    declare, cause = REFUSED[name]
    with pytest.raises(lupi.LupiError, match=cause):
        compile_model(build(declare))


@pytest.mark.parametrize(
    ("name", "law"),
    [
        ("cut by a logarithm", stats.halfnorm()),
        ("dims cut by an interval", stats.uniform(1, 1)),
        ("written and drawn", norm()),
        ("derived by folding", stats.foldnorm(1)),
    ],
)
def test_a_measured_prior_that_the_likelihood_reads_has_its_evidence_and_kl(name, law):
    def likelihood(x):
        pm.Normal("y", getattr(x, "values", x), 0.5, observed=1.2)

    def joint(x):
        return law.pdf(x) * norm.pdf(1.2, x, 0.5)

    fit, ends = fit_of(build(MEASURED[name], likelihood)), law.ppf([1e-12, 1 - 1e-12])
    exact = log_quad(joint, *ends)
    mean = integrate.quad(lambda x: joint(x) * norm.logpdf(1.2, x, 0.5), *ends)[0] / np.exp(exact)
    assert_right(fit, exact)
    assert fit.record.kl.value == pytest.approx(mean - exact, abs=0.04)


@pytest.mark.slow
def test_scales_that_could_be_negative_count_as_folded():
    def likelihood(packed):
        chol = pm.expand_packed_triangular(2, packed)
        pm.MvNormal("y", np.zeros(2), chol=chol, observed=FIELD.reshape(2, 2))

    folded = fit_of(build(lkj(pm.HalfNormal.dist()), likelihood), tolerance=0.005)
    assert_right(fit_of(build(lkj(pm.Normal.dist()), likelihood)), folded.log_z.value)


@pytest.mark.parametrize("rows", [FIELD, np.stack([FIELD, -FIELD[::-1]])], ids=["one", "two"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_an_observed_car_gets_its_constant(rows, form):
    model = model_of(lambda: pm.CAR("y", np.zeros(4), form(PATH), 0.5, 2.0, observed=rows))
    covariance = np.linalg.inv(2 * (np.diag(PATH.sum(axis=1)) - 0.5 * PATH))
    exact = np.sum(stats.multivariate_normal(cov=covariance).logpdf(rows))
    assert fit_of(model).log_z.value == pytest.approx(exact)


def icar_covariance(sigma):
    return np.linalg.inv(LAPLACIAN / sigma**2 + 1 / (0.1 * 4) ** 2)


@pytest.mark.parametrize("noise", [0.0, 0.5], ids=["observed", "latent"])
def test_an_icar_gets_the_constant_that_depends_on_its_scale(noise):
    def declare():
        sigma = pm.LogNormal("sigma", 0, 0.5)
        field = pm.ICAR("x", PATH, sigma, 0.1, observed=None if noise else FIELD)
        if noise:
            pm.Normal("y", field, noise, observed=FIELD)

    def joint(sigma):
        law = stats.multivariate_normal(cov=icar_covariance(sigma) + noise**2 * np.eye(4))
        return stats.lognorm.pdf(sigma, 0.5) * law.pdf(FIELD)

    fit = fit_of(model_of(declare))
    assert_right(fit, log_quad(joint, 0.05, 15))
    assert "'x' lacks a constant that depends on 'sigma'" in fit.warnings[0]


def test_an_integral_that_depends_on_a_parent_is_warned_of():
    def declare():
        return pm.Normal("x", pm.Normal("mu"), default_transform=transforms.log)

    assert "may depend on 'mu'" in fit_of(build(declare)).warnings[1]


@pytest.mark.slow
def test_an_integral_that_is_the_same_for_every_parent_is_not():
    assert not any(
        "depend" in each for each in fit_of(build(MEASURED["ordered hierarchy"])).warnings
    )


def test_a_users_family_is_not_taken_for_the_one_whose_name_it_has():
    def declare():
        def logp(x, centre, width):
            return pm.logp(pm.Laplace.dist(centre, width), x)

        x = pm.CustomDist("x", 0.0, pm.Uniform("width", 0.99, 1.01), logp=logp, class_name="normal")
        pm.Normal("y", x, 0.2, observed=4.0)

    exact = log_quad(lambda x: stats.laplace.pdf(x) * norm.pdf(4, x, 0.2), 2, 6)
    assert_right(fit_of(model_of(declare)), exact)


def test_a_likelihood_whose_scale_may_be_negative_is_warned_of():
    fit = fit_of(model_of(lambda: pm.Normal("y", 0, pm.Normal("scale"), observed=FIELD)))
    assert_right(fit, log_quad(lambda s: norm.pdf(s) * norm.pdf(FIELD, 0, s).prod(), 0.01, 8))
    lost = float(fit.warnings[0].split("lowers the evidence by about ")[1].split()[0])
    assert lost == pytest.approx(np.log(2), abs=0.08)


def _spiked(slab):
    components = [pm.DiracDelta.dist(0.0), slab]
    return pm.Mixture("y", HALVES, components, observed=np.array([0.0, 0.0, 1.5]))


def test_a_point_mass_in_a_likelihood_is_allowed_where_no_density_joins_it():
    fit = fit_of(model_of(lambda: _spiked(pm.Gamma.dist(2, 1))))
    assert fit.log_z.value == pytest.approx(3 * np.log(0.5) + stats.gamma.logpdf(1.5, 2))


def _mixture_of_cars():
    components = [pm.CAR.dist(np.full(4, mean), PATH, 0.5, 1.0) for mean in (0.0, 1.0)]
    pm.Mixture("y", HALVES, components, observed=FIELD)


def _on_a_pole():
    components = [pm.Beta.dist(pm.Exponential("a", 1), 1), pm.Uniform.dist()]
    pm.Mixture("y", HALVES, components, observed=[0.0, 0.2, 0.7])


def _imputed_censoring():
    y = np.array([0.0, 1.0, np.nan])
    pm.Censored("y", pm.Normal.dist(pm.Normal("mu")), 0, None, observed=y)


def _broken_density():
    def logp(value, mu):
        return value.no_such_method()

    pm.CustomDist("y", pm.Normal("mu"), logp=logp, observed=FIELD)


NO_DENSITY = {
    "a column against a row": (
        lambda: pm.Normal("y", pm.Normal("mu") * FIELD, observed=pm.Data("d", FIELD[:, None])),
        "each is counted many times",
    ),
    "shares with a part left out": (
        lambda: pm.Dirichlet("y", pm.HalfNormal("a", shape=2), observed=[[0.2, 0.3]]),
        "shares of 'y' do not add up to 1",
    ),
    "a density on a point mass": (lambda: _spiked(pm.Exponential.dist(1)), "mixture's point mass"),
    "a value on a pole": (_on_a_pole, "exactly 0 or 1, where its density is infinite"),
    "a mixture of CARs": (_mixture_of_cars, "leaves a constant out of the density of 'y'"),
    "imputed censoring": (_imputed_censoring, "'y_unobserved' puts .* on single values"),
    "fractional counts": (
        lambda: pm.Poisson("y", pm.Exponential("rate"), observed=pm.Data("d", [0.9, 1.9])),
        "its data are not all whole",
    ),
    "dims.Flat": (lambda: dims.Flat("x", dims="k"), "'x' has an improper prior"),
    "a density that raises": (
        _broken_density,
        r"cannot be built \(AttributeError: .*no_such_method",
    ),
}


@pytest.mark.parametrize("name", NO_DENSITY)
def test_a_model_whose_density_is_not_one_of_its_data_is_refused(name):
    declare, cause = NO_DENSITY[name]
    with pytest.raises(lupi.LupiError, match=cause):
        fit_of(model_of(declare))


def _all_heads():
    pm.Binomial("y", 10, pm.Beta("x", 0.01, 0.01), observed=10)
    return special.betaln(10.01, 0.01) - special.betaln(0.01, 0.01)


def _no_events():
    pm.Poisson("y", pm.Gamma("x", 0.001, 0.001), observed=0)
    return 0.001 * np.log(0.001 / 1.001)


@pytest.mark.parametrize("declare", [_all_heads, _no_events])
def test_a_vague_prior_whose_density_can_be_followed_to_its_limit_is_right(declare):
    with pm.Model() as model:
        exact = declare()
    assert_right(fit_of(model), exact)


def _precision_that_underflows():
    pm.Normal("effect", tau=pm.Gamma("x", 0.001, 0.001))
    pm.Normal("y", observed=0.0)
    return UNREAD


def _pulled_to_a_rare_atom():
    pm.Normal("y", pm.Censored("x", pm.Normal.dist(), None, 3), 0.1, observed=3.1)
    below = log_quad(lambda x: norm.pdf(x) * norm.pdf(3.1, x, 0.1), 2, 3)
    return np.logaddexp(below, norm.logsf(3) + norm.logpdf(3.1, 3, 0.1))


def _sum_lost_to_rounding():
    pm.ZeroSumNormal("x", 3e7, shape=3)
    pm.Normal("y", observed=0.0)
    return UNREAD


@pytest.mark.parametrize(
    "declare", [_precision_that_underflows, _pulled_to_a_rare_atom, _sum_lost_to_rounding]
)
def test_mass_beyond_an_edge_is_not_lost_in_silence(declare):
    with pm.Model() as model:
        exact = declare()
    fit = fit_of(model)
    assert fit.log_z.value < exact - 0.1
    assert not fit.reliable
    assert "mass of 'x' reaches" in fit.warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "t", "negativebinomial"])
def test_bambis_priors_are_trusted(family):
    with warnings.catch_warnings(action="ignore"):
        bambi, pandas = pytest.importorskip("bambi"), pytest.importorskip("pandas")
        table = pandas.DataFrame({"y": np.arange(12) % 5, "x": np.arange(12.0), "g": [*"abc"] * 4})
        model = bambi.Model("y ~ x + (x | g)", table, family=family)
        model.build()
    assert compile_model(model.backend.model).target.draws_exactly


def test_vague_hierarchies_stay_trusted():
    def declare():
        effect = pm.Normal("effect", tau=pm.Gamma("tau", 0.001, 0.001), shape=2)
        pm.MvNormal("slopes", cov=np.eye(2) / pm.Gamma("g", 0.001, 0.001))
        pm.Dirichlet("shares", np.ones(3) * pm.Exponential("concentration", 10))
        pm.LogNormal("size", 0, pm.HalfCauchy("spread", 25))
        return pm.Beta("x", mu=pt.sigmoid(effect), nu=pt.exp(pm.Normal("log_nu", 0, 100)))

    assert compile_model(build(declare)).target.draws_exactly


def test_a_negative_kl_divergence_is_unreliable():
    # PyMC divides by the signed area, so the part above zero integrates to more than 1.
    fit = fit_of(build(lambda: pm.Interpolated("x", np.arange(4.0), np.array([1, -2.0, 2, 1]))))
    assert fit.log_z.value > UNREAD + 0.3
    assert not fit.reliable
    assert "cannot be negative" in fit.warnings[0]


def _gappy():
    pm.MvNormal("y", cov=100 * np.eye(2), observed=np.array([[1.0, np.nan], [2.0, 3.0]]))


@pytest.mark.slow
def test_the_gaps_of_a_vector_spoil_the_kl_divergence_but_not_the_evidence():
    fit = fit_of(model_of(_gappy))
    assert_right(fit, norm.logpdf([1, 2, 3], 0, 10).sum())
    assert fit.record.kl.value == pytest.approx(-norm.entropy(0, 10), abs=0.1)
    assert "KL divergence lacks a term" in fit.warnings[0]


def look_at(declare, likelihood=lambda x: pm.Normal("y", x, 1, observed=FIELD)):
    """Against a model without parameters, whose evidence is known."""
    never = model_of(lambda: likelihood(0.5))
    return lupi.first_look(never=never, always=build(declare, likelihood), random_seed=0)


def _two_peaks():
    """No Markov chain crosses between them, so their shares are those of its starts."""
    return pm.CustomDist(
        "x",
        logp=lambda x: pt.logaddexp(-(x**2) / 2, np.log(3) - (x - 20) ** 2 / 2),
        random=lambda rng, size: rng.normal(size=size) + 20 * (rng.random(size) < 0.25),
    )


def test_a_first_look_weighs_the_modes_of_a_prior_by_its_density():
    look = look_at(_two_peaks)
    exact = np.log(1 / 4) + stats.multivariate_normal(cov=np.eye(4) + 1).logpdf(FIELD)
    assert look.reliable
    assert look.delta_z.value == pytest.approx(exact - norm.logpdf(FIELD, 0.5).sum(), abs=0.06)


def test_a_first_look_keeps_the_draws_that_round_to_a_limit():
    look = look_at(lambda: pm.Beta("x", 0.01, 0.01), lambda x: pm.Binomial("y", 2, x, observed=2))
    exact = special.betaln(2.01, 0.01) - special.betaln(0.01, 0.01) - np.log(1 / 4)
    assert look.reliable
    assert look.delta_z.value == pytest.approx(exact, abs=0.06)


def test_a_first_look_doubts_an_infinite_evidence_whose_weights_are_even():
    def likelihood(x):
        pm.Mixture("y", [0.99, 0.01], pm.Normal.dist(0, pt.stack([1.0, x])), observed=[0.0])

    look = look_at(lambda: pm.HalfNormal("x"), likelihood)
    assert look.always_ess > 100
    assert not look.reliable
    assert any("may be infinite" in each for each in look.warnings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("declare", "cause"),
    [(IMPROPER["a pole at zero"], "finite integral"), (lambda: _gappy() or 0.0, "missing entries")],
)
def test_a_first_look_refuses_a_prior_that_has_no_draws(declare, cause):
    with pytest.raises(lupi.LupiError, match=cause):
        look_at(declare, lambda x: pm.Normal("z", x, 1, observed=FIELD))


def test_a_walk_is_not_blamed_for_a_count_that_is_too_large_to_draw():
    def declare():
        walk = pm.GaussianRandomWalk("walk", sigma=10, init_dist=pm.Normal.dist(), shape=20)
        return pm.Poisson("x", pt.exp(walk))

    target = compile_model(build(declare)).target
    assert np.isnan(target.draw(256, np.random.default_rng(0))).all(axis=1).mean() > 0.1
    assert not target.doubtful
