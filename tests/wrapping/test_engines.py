"""The engine that runs is the one that was wanted, or the user is told."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_lupi as lupi
from pymc_lupi.comparison import learners
from pymc_lupi.wrapping.graphs import program
from pymc_lupi.wrapping.model import density
from tests.cases.hard_cases import idle_truncation

X, NOISE = np.random.default_rng(0).normal(size=(2, 600))
Y = X / 2 + NOISE


@pytest.fixture(autouse=True)
def fresh_process(monkeypatch):
    monkeypatch.delenv("PYMC_LUPI_BACKEND")
    monkeypatch.setattr(program, "_cache", type(program._cache)())
    monkeypatch.setattr(program, "_reported", set())


def checked_engine():
    """The engine of a whole fit at default settings, whose evidence has a closed form."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("w") * pm.Data("x", X), 1, observed=Y)
    fit = lupi.evidence(model, random_seed=1, cores=1)
    exact = stats.multivariate_normal(cov=np.outer(X, X) + np.eye(len(X))).logpdf(Y)
    assert fit.reliable
    assert fit.log_z.value == pytest.approx(exact, abs=0.05)
    assert fit.trace["posterior/w"].mean() == pytest.approx(X @ Y / (X @ X + 1), abs=0.005)
    return fit.to_dict()["provenance"]["settings"]["backend"]


def test_a_short_fit_compiles_nothing():
    assert checked_engine() == "numpy"
    assert not any("numba" in each.engines for each in program._cache.values())


def test_a_fit_compiles_once_its_counted_work_repays_that(monkeypatch, caplog):
    monkeypatch.setattr(density, "WORTH_COMPILING", 1e8)
    assert checked_engine() == "numba"
    assert not caplog.messages
    [compiled] = {each for each in program._cache.values() if "numba" in each.proven}
    assert type(compiled.engines["numba"].run.maker.linker).__name__ == "NumbaLinker"


def test_refits_after_failed_weights_are_counted_together(monkeypatch):
    planned, sample = [], learners.sample_compiled

    def spy(compiled, *arguments, **options):
        planned.append(compiled.target.fits)
        return sample(compiled, *arguments, **options)

    def model(privileged):
        with pm.Model() as built:
            mean = pm.Data("x", X[:240].reshape(12, 20)) @ pm.Normal("w", shape=20)
            mean += pm.Data("lab", NOISE[:12]) if privileged else 0
            pm.Normal("y", mean, 0.05, observed=Y[:12])
        return built

    monkeypatch.setattr(learners, "sample_compiled", spy)
    lupi.compare(never=model(False), always=model(True), random_seed=1, cores=1, certify=False)
    assert planned == [10] * 20


@pytest.mark.slow
def test_a_prior_that_draws_by_rejection_gives_no_warning(caplog):
    lupi.evidence(idle_truncation()[0], random_seed=1, cores=1, tolerance=0.1)
    assert any(each.names == ["loop"] for each in program._cache.values())
    assert not caplog.messages


def test_an_engine_that_fails_is_named_once(monkeypatch, caplog):
    build = program.batched_engine

    def without_numba(graph, backend):
        if backend == "numba":
            raise ImportError("llvmlite is broken")
        return build(graph, backend)

    monkeypatch.setenv("PYMC_LUPI_BACKEND", "numba")
    monkeypatch.setattr(program, "batched_engine", without_numba)
    assert [checked_engine(), checked_engine()] == ["numpy", "numpy"]
    [warning] = caplog.messages
    assert "The numba back end cannot run" in warning
    assert "llvmlite is broken" in warning
