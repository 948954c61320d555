"""A map is suggested only where the variables play the same part in both models."""

import re
from ast import literal_eval

import numpy as np
import pymc as pm
import pytest

import pymc_lupi as lupi
from pymc_lupi.comparison.problem import build_problem

X, Z, LAB, Y = np.random.default_rng(0).normal(size=(4, 20))
SITE = np.arange(20) % 4


def baseline():
    mean = pm.Normal("level") + pm.Normal("slope") * pm.Data("x", X)
    return mean, pm.HalfNormal("noise")


def pi_first():
    pi = pm.Normal("c") * pm.Data("lab", LAB)
    sigma = pm.Exponential("s", 1)
    return pi + pm.Data("x", X) * pm.Normal("b") + pm.Normal("a"), sigma


def oracle(sigma, feature=lambda: X):
    return lambda: (pm.Normal("a") + pm.Normal("b") * feature() + pm.Normal("c") * LAB, sigma())


def two_levels():
    return pm.Normal("a") + pm.Normal("also") + pm.Normal("b") * X, pm.HalfNormal("s")


def crossed_names():
    return pm.Normal("slope") + pm.Normal("level") * X + pm.Normal("c") * LAB, pm.HalfNormal("s")


def varying(spread, noise):
    def parts():
        return pm.Normal("u", 0, pm.HalfNormal(spread), shape=4)[SITE], pm.HalfNormal(noise)

    return parts


def vector(*columns):
    return lambda: (np.column_stack(columns) @ pm.Normal("w", shape=len(columns)), 1.0)


def picked(name, place):
    return lambda: (pm.Normal(name) * pm.Data("both", np.column_stack([X, Z]))[:, place], 1.0)


RIGHT = {"level": "a", "slope": "b", "noise": "s"}
CASES = {
    "the PI's slope comes first": (baseline, pi_first, RIGHT),
    "baked-in data": (baseline, oracle(lambda: pm.HalfNormal("s")), RIGHT),
    "crossed names": (baseline, crossed_names, {"level": "slope", "slope": "level", "noise": "s"}),
    "two scales": (varying("tau", "sd"), varying("t", "s"), {"tau": "t", "sd": "s"}),
    "a known noise": (baseline, oracle(lambda: 0.5), None),
    "a variance": (baseline, oracle(lambda: pm.HalfNormal("s") ** 0.5), None),
    "a log scale": (baseline, oracle(lambda: pm.math.exp(pm.Normal("s"))), None),
    "a scale of the PI": (baseline, oracle(lambda: pm.HalfNormal("s") * np.exp(LAB)), None),
    "another feature": (baseline, oracle(lambda: pm.HalfNormal("s"), lambda: Z), None),
    "a squared feature": (
        baseline,
        oracle(lambda: pm.HalfNormal("s"), lambda: pm.Data("x", X) ** 2),
        None,
    ),
    "another column": (picked("slope", 0), picked("b", 1), None),
    "two candidates": (baseline, two_levels, None),
    "the PI's column comes first": (vector(X, Z), vector(LAB, X, Z), None),
}


def model(parts):
    with pm.Model() as built:
        pm.Normal("y", *parts(), observed=Y)
    return built


@pytest.mark.parametrize("case", CASES)
def test_only_a_map_that_the_graphs_support_is_suggested(case):
    never, always, expected = CASES[case]
    with pytest.raises(lupi.LupiError, match="does not fit the models") as raised:
        build_problem(lupi.Pair(model(never), model(always), {"typo": "a"}), "numpy")
    advice = str(raised.value)
    suggested = re.search(r"pass deploy=(.*)\.$", advice)
    assert (suggested and literal_eval(suggested[1])) == expected
    assert expected or "with a dict" in advice
