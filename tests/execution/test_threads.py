"""Calls from several threads of one process."""

import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import pymc_lupi as lupi
from pymc_lupi.execution.workers import Workers
from pymc_lupi.wrapping.model.compiled import compile_model

SMALL = {"draws": 50, "tolerance": 0.1, "cores": 1}


def regression(seed, privileged=False):
    """Every seed gives the same structure, so the models share their compiled functions."""
    x, lab, noise = np.random.default_rng(seed).normal(size=(3, 30))
    with pm.Model() as model:
        mean = pm.Normal("w") * pm.Data("x", x)
        if privileged:
            mean += pm.Normal("v") * pm.Data("lab", lab)
        pm.Normal("y", mean, 1, observed=x + lab + noise)
    return model


@pytest.fixture(autouse=True)
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def together(function, items):
    start = threading.Barrier(len(items))

    def call(item):
        start.wait()
        return function(item)

    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(call, items))


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_threads_that_share_a_compiled_function_get_their_own_densities(backend):
    models = [compile_model(regression(seed), backend=backend) for seed in range(3)]
    positions = np.linspace(-1, 1, 5)[:, None]

    def densities(model):
        return {model.log_density(positions)[1].tobytes() for _ in range(1000)}

    alone = [{model.log_density(positions)[1].tobytes()} for model in models]
    assert together(densities, models) == alone


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_threads_fit_as_one_thread_does(backend):
    models = [regression(0), regression(1)]

    def fit(seed):
        return lupi.evidence(models[seed % 2], random_seed=seed, backend=backend, **SMALL).to_dict()

    found = together(fit, range(4))
    assert found == [fit(seed) for seed in range(4)]
    assert {each["provenance"]["settings"]["backend"] for each in found} == {backend}


@pytest.mark.slow
def test_threads_compare_predict_and_report_as_one_thread_does(tmp_path):
    pairs = [lupi.Pair(regression(seed), regression(seed, privileged=True)) for seed in range(3)]

    def run(seed):
        result = lupi.compare(pairs[seed], random_seed=seed, **SMALL)
        look = lupi.first_look(pairs[seed], random_seed=seed)
        result.save(tmp_path / f"{seed}.nc")
        page = lupi.report(tmp_path / f"{seed}.nc", tmp_path / f"{seed}.html").read_bytes()
        return result.to_dict(), look.to_dict(), result.predict({"x": [1.0]}).to_dict(), page

    assert together(run, range(3)) == [run(seed) for seed in range(3)]


def test_threads_leave_the_process_s_settings_as_they_were():
    models = [regression(seed) for seed in range(3)]
    lupi.evidence(models[0], **SMALL)  # Libraries add their filters when they are imported.
    with threadpool_limits(2, "blas"):
        before = list(warnings.filters), threadpool_info()
        together(lambda model: lupi.evidence(model, **SMALL), models)
        assert (warnings.filters, threadpool_info()) == before


@pytest.mark.slow
def test_threads_leave_pytensor_s_flags_as_they_were():
    def flags():
        return pytensor.config.cxx, pytensor.config.optdb__max_use_ratio

    def look(pair):
        return [lupi.first_look(pair, draws=500, random_seed=1) for _ in range(20)]

    pairs = [lupi.Pair(regression(seed), regression(seed, privileged=True)) for seed in range(3)]
    before = flags()
    together(look, pairs)
    assert flags() == before


def test_a_run_that_waits_for_its_executor_lets_others_compute():
    both = threading.Barrier(2, timeout=60)

    class Meeting(ThreadPoolExecutor):
        def submit(self, *task):
            both.wait()
            return super().submit(*task)

    def run(number):
        with Meeting(1) as executor, Workers(executor=executor) as workers:
            return workers.map(abs, [number])

    assert together(run, [-1, -2]) == [[1], [2]]
