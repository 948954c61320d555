"""An evidence that is infinite is never called reliable, and a finite one is left alone."""

import re

import numpy as np
import pymc as pm
import pytest

import pymc_lupi as lupi
from pymc_lupi.smc.divergence import diverging_column
from pymc_lupi.wrapping.model.compiled import compile_model
from tests.cases.limit_cases import FINITE, IMPROPER, INFINITE
from tests.cases.prior_cases import build

QUICK = {
    *("two equal values", "twenty equal values", "equal to zero", "a component on four ties"),
    *("one value", "a prior that vanishes fast enough", "nearly a line"),
}


def runs(names):
    return [
        pytest.param(name, seed, marks=[] if name in QUICK and not seed else pytest.mark.slow)
        for name in names
        for seed in range(5)
    ]


def fit_of(declare, seed):
    with pm.Model() as model:
        declare()
    return lupi.evidence(model, random_seed=seed, cores=1, draws=200, budget=200_000)


@pytest.mark.parametrize(("name", "seed"), runs(INFINITE))
def test_an_infinite_evidence_is_unreliable_for_that_reason(name, seed):
    fit = fit_of(INFINITE[name], seed)
    assert not fit.reliable
    assert "may be infinite" in fit.warnings[0]


@pytest.mark.parametrize(("name", "seed"), runs(FINITE))
def test_a_finite_evidence_is_not_suspected(name, seed):
    assert not any("infinite" in each for each in fit_of(FINITE[name], seed).warnings)


@pytest.mark.parametrize("seed", [0, *(pytest.param(x, marks=pytest.mark.slow) for x in (1, 2))])
@pytest.mark.parametrize("name", IMPROPER)
def test_an_improper_prior_is_caught_though_it_can_be_drawn_and_the_data_hide_it(name, seed):
    model = build(IMPROPER[name], lambda x: pm.Normal("y", x, 0.1, observed=2.0))
    try:
        fit = lupi.evidence(model, random_seed=seed, cores=1, draws=200, budget=50_000)
    except lupi.LupiError as error:
        verdict = str(error)
    else:
        verdict = "reliable" if fit.reliable else fit.warnings[0]
    assert re.search("not seem to have a finite integral|own integral is in doubt", verdict)


def test_a_large_model_is_spared_the_search_of_its_tails():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("level", shape=5000), pm.HalfNormal("s"), observed=np.ones(5000))
    target = compile_model(model).target
    # The search would read the run first, and then take gigabytes.
    assert diverging_column(target, None, target.columns_of(["s"]), None) is None
