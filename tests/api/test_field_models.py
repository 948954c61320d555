"""Costly densities, large latent blocks and vague priors, as in the models that people publish."""

import warnings

import numpy as np
import pymc as pm
import pytest
from pytensor import wrap_py
from pytensor.tensor import dscalar
from scipy import integrate, special, stats

import pymc_lupi as lupi
from pymc_lupi.smc import settings
from pymc_lupi.wrapping.graphs import program
from pymc_lupi.wrapping.model.compiled import compile_model
from tests.cases import costly_cases
from tests.cases.field_cases import FIELD, MANY_MODES
from tests.marks import mostly_slow

KNOWN = [name for name in FIELD if name not in MANY_MODES]
QUICK = {"looped_autoregression", "many_vague_hazards", "beta_binomial_without_overdispersion"}
Y = np.random.default_rng(0).normal(2, 1, 40)


@pytest.fixture
def all_costly(monkeypatch):
    monkeypatch.setattr(settings, "COSTLY_EXPLORING", 0)


def fitted(model, seed=0, **options):
    return lupi.evidence(model, random_seed=seed, cores=1, prior_potentials=[], **options)


def assert_right(fit, exact):
    assert fit.reliable, fit.warnings
    assert fit.log_z.value == pytest.approx(exact, abs=max(0.05, 3 * fit.log_z.mcse))


def check(name, seed):
    with warnings.catch_warnings(action="ignore"):  # PyMC announces that it imputes.
        model, exact = FIELD[name]()
    assert_right(fitted(model, seed), exact)


@pytest.mark.parametrize("name", mostly_slow(KNOWN, QUICK))
def test_the_evidence_is_right(name, monkeypatch):
    monkeypatch.delenv("PYMC_LUPI_BACKEND")
    check(name, seed=1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 3])
@pytest.mark.parametrize("name", KNOWN)
def test_it_is_right_on_other_seeds(name, seed, monkeypatch):
    monkeypatch.delenv("PYMC_LUPI_BACKEND")
    check(name, seed)


@pytest.mark.slow
@pytest.mark.parametrize("name", MANY_MODES)
def test_more_modes_than_can_be_counted_are_flagged(name, monkeypatch):
    monkeypatch.delenv("PYMC_LUPI_BACKEND")
    fit = fitted(FIELD[name]()[0], seed=1)
    assert not fit.reliable
    assert any("may be too low" in each for each in fit.warnings)


@pytest.mark.slow
def test_a_process_whose_length_scale_outgrows_its_prior_is_not_taken_for_a_band():
    x = np.linspace(0, 10, 120)
    y = np.sin(x) + 0.5 * np.random.default_rng(0).normal(size=120)
    with pm.Model() as model:
        kernel = pm.gp.cov.ExpQuad(1, pm.LogNormal("length", -2.5, 1))
        pm.Normal("y", pm.gp.Latent(cov_func=kernel).prior("curve", x[:, None]), 0.5, observed=y)
    logs, step = np.linspace(-2, 2, 41, retstep=True)
    kernels = np.exp(-(np.subtract.outer(x, x) ** 2) / 2 / np.exp(2 * logs)[:, None, None])
    fits = [stats.multivariate_normal(cov=each + 0.25 * np.eye(120)).logpdf(y) for each in kernels]
    fit = fitted(model)
    assert_right(fit, special.logsumexp(fits + stats.norm.logpdf(logs, -2.5), b=step))
    assert fit.record.health.route == "latent"


@pytest.mark.usefixtures("all_costly")
def test_a_costly_model_is_measured_from_its_peak_and_says_so(tmp_path):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean"), 1, observed=Y)
    fit = fitted(model)
    assert_right(fit, stats.multivariate_normal(cov=1 + np.eye(40)).logpdf(Y))
    health = fit.record.health
    assert (health.route, health.explorations) == ("climbing", ())
    assert f"{health.climbs:,} climbs" in str(fit)
    fit.save(tmp_path / "fit.nc")
    assert lupi.load(tmp_path / "fit.nc").record.health == health


@pytest.mark.usefixtures("all_costly")
@pytest.mark.parametrize(("budget", "route"), [(None, "general"), (20_000, "climbing")])
def test_a_costly_model_keeps_both_its_signs(budget, route):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("root") ** 2, 1, observed=Y)
    grid = np.linspace(-4, 4, 4001)
    logs = stats.norm.logpdf(Y[:, None], grid**2).sum(axis=0) + stats.norm.logpdf(grid)
    fit = fitted(model, budget=budget)
    assert_right(fit, special.logsumexp(logs) + np.log(0.002))
    assert fit.record.health.route == route


@pytest.mark.slow
@pytest.mark.usefixtures("all_costly")
def test_a_costly_model_with_an_infinite_evidence_is_not_reliable():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean"), pm.HalfCauchy("noise", 1), observed=np.ones(5))
    assert not fitted(model).reliable


@pytest.mark.slow
def test_a_model_that_no_route_can_afford_is_refused_with_the_cause():
    rng = np.random.default_rng(0)
    user, film = rng.integers(1300, size=(2, 20_000))
    with pm.Model() as model:
        users, films = (pm.Normal(name, shape=(1300, 10)) for name in ("users", "films"))
        pm.Normal("y", (users[user] * films[film]).sum(axis=1), observed=rng.normal(size=20_000))
    with pytest.raises(lupi.LupiError, match=r"26,000 parameters .* Raise budget="):
        fitted(model)


def test_a_prior_whose_draws_all_miss_its_limits_starts_from_the_initial_point():
    with pm.Model() as model:
        above = pm.distributions.transforms.Interval(2, None)
        values = pm.Normal("values", shape=8, default_transform=above, initval=np.full(8, 3))
        pm.Normal("y", values, 1, observed=Y[:8])
    masses = [
        integrate.quad(lambda x, y=y: stats.norm.pdf([x, y - x]).prod(), 2, 9)[0] for y in Y[:8]
    ]
    assert_right(fitted(model), np.log(np.array(masses) / stats.norm.sf(2)).sum())


def test_mass_at_a_concentration_that_rounding_decides_is_not_dropped_in_silence():
    hits = np.random.default_rng(0).binomial(10, 0.5, 30)
    with pm.Model() as model:
        concentration = pm.LogNormal("concentration", 0, 30)
        pm.BetaBinomial("y", alpha=concentration, beta=concentration, n=10, observed=hits)
    fit = fitted(model)
    assert not fit.reliable
    assert "'concentration'" in fit.warnings[0]


def test_a_python_function_costs_what_it_calls():
    def cost(calls):
        slow = wrap_py([dscalar], [dscalar])(lambda x: np.array(sum(abs(x) for _ in range(calls))))
        with pm.Model() as model:
            pm.Normal("y", slow(pm.Normal("x")), observed=Y)
        return compile_model(model).target.cost

    assert cost(20_000) > 50 * cost(1)


def test_the_data_go_to_a_device_once_and_the_particles_in_few_calls(monkeypatch):
    jax = pytest.importorskip("jax")

    x = np.random.default_rng(0).normal(size=(50_000, 3))
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Data("x", x) @ pm.Normal("w", shape=3), observed=x[:, 0] > 0)
    monkeypatch.setattr(program, "_has_accelerator", lambda: True)
    target = compile_model(model, backend="jax").target
    positions = np.random.default_rng(0).normal(size=(256, 3))
    target.gradient(positions[:1], 1.0)
    engines = target.programs.gradient("jax").compiled.engines
    engine, calls = engines["jax"], []

    def run(*arguments):
        calls.append(sum(each.size for each in arguments if not isinstance(each, jax.Array)))
        return engine.run(*arguments)

    monkeypatch.setitem(engines, "jax", program.Engine(engine.prepare, run))
    found = target.gradient(positions, 1.0)
    assert calls == [1 + positions.size + len(positions)]
    exact = special.log_expit(np.sign(x[:, 0]) * (positions @ x.T)).sum(axis=1)
    np.testing.assert_allclose(found[1], exact)


@pytest.mark.parametrize(
    "name",
    mostly_slow(
        [
            "slab_around_a_spike",
            "process_with_either_sign",
            "many_labels",
            "python_simulator",
            "rare_events_in_groups",
        ],
        {"slab_around_a_spike"},
    ),
)
def test_a_costly_model_keeps_all_its_mass(name):
    model, exact = getattr(costly_cases, name)()
    assert_right(fitted(model, seed=1), exact)


@pytest.mark.usefixtures("all_costly")
@pytest.mark.parametrize("budget", [None, 30_000])
def test_a_slab_is_found_whether_or_not_exploring_is_affordable(budget):
    model, exact = costly_cases.slab_of_a_coefficient()
    assert_right(fitted(model, budget=budget), exact)


@pytest.mark.usefixtures("all_costly")
def test_slabs_that_combine_are_not_measured_one_by_one():
    with pm.Model() as model:
        means = pm.NormalMixture("means", w=[0.5, 0.5], mu=0, sigma=[0.003, 1], shape=4)
        pm.Normal("y", means, 2, observed=np.zeros(4))
    fit = fitted(model, budget=15_000)
    exact = 4 * np.log(stats.norm.pdf(0, 0, np.hypot(2, [0.003, 1])).mean())
    assert not fit.reliable or abs(fit.log_z.value - exact) < max(0.05, 3 * fit.log_z.mcse)


def test_a_huge_shape_is_noticed_whatever_computes_it():
    with pm.Model() as model:
        pm.StudentT("y", nu=pm.Gamma("root", 0.2, 1) ** -2, mu=2, observed=Y)
    fit = fitted(model)
    assert not fit.reliable
    assert "rounding decides" in fit.warnings[0]


def test_a_cost_does_not_depend_on_the_models_before():
    slow = wrap_py([dscalar] * 2, [dscalar])(lambda x, n: sum(abs(x) for _ in range(int(n))) + x)

    def cost(calls):
        with pm.Model() as model:
            pm.Normal("y", slow(pm.Normal("x"), pm.Data("calls", calls)), observed=Y)
        return compile_model(model).target.cost

    assert cost(20_000.0) > 50 * cost(1.0)
