"""Two evidences are compared only if they are of the same values, under the same measure."""

import pickle
from dataclasses import replace

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special

import pymc_lupi as lupi
from pymc_lupi.wrapping.model.compiled import compile_model
from pymc_lupi.wrapping.same_data import check_same_data

RNG = np.random.default_rng(0)
X, U, NOISE = RNG.normal(size=(3, 30))
Y, SE = np.exp(X / 3 + NOISE / 3), RNG.uniform(1, 2, 30)
COUNTS, RARE, LEVELS = RNG.poisson(9, 30), np.arange(30) < 2, np.digitize(X, [-0.5, 0.2])
QUICK = {"random_seed": 1, "cores": 1, "draws": 200}


def line(*features):
    return sum((pm.Normal(f"b{k}") * x for k, x in enumerate(features)), pm.Normal("a"))


def potential(term):
    with pm.Model() as model:
        pm.Potential("y", term())
    return model


def normal(y=lambda: Y, features=(X,), sd=1.0):
    return potential(lambda: pm.logp(pm.Normal.dist(line(*features), sd), y()))


def observing(y, family=lambda y: pm.Normal("y", line(), observed=y)):
    with pm.Model() as model:
        family(y)
    return model


def bernoulli(y):
    return pm.Bernoulli("y", pm.Uniform("p"), observed=y)


def poisson(y):
    return pm.Poisson("y", pm.Exponential("rate"), observed=y)


def categorical(y):
    return pm.Categorical("y", pm.Dirichlet("p", np.ones(3)), observed=y)


def censored(y):
    return pm.Censored("y", pm.Normal.dist(line()), None, 1.0, observed=y)


def logged():
    return pt.log(pm.Data("values", Y))


def lognormal():
    return potential(lambda: pm.logp(pm.LogNormal.dist(line(X)), Y))


def schools(spread):
    def term():
        return pm.logp(pm.Normal.dist(line() + spread * pm.Normal("z", shape=30), SE), Y)

    return potential(term) if spread else normal(features=(), sd=SE)


def logistic(*features):
    def term():
        score = line(*features)
        return RARE * score - pt.softplus(score)

    return potential(term)


def smoothed():
    def step(y, level, share):
        return level + share * (y - level), pm.logp(pm.Normal.dist(level), y)

    start, share = [pt.zeros((), "float64"), None], [pm.Uniform("share")]
    return pytensor.scan(step, pt.as_tensor(Y), start, share, return_updates=False)[1]


def by_bambi(family):
    frame = pd.DataFrame({"x": X, "ill": pd.Categorical(np.where(NOISE > 0.5, "yes", "no"))})
    return bmb.Model("ill ~ x", frame, family=family)


def check(models):
    return check_same_data({str(k): compile_model(each) for k, each in enumerate(models)})


DIFFERENT = {
    "a logarithm in the graph": lambda: (observing(Y), normal(logged)),
    "a part of the rows": lambda: (observing(Y), normal(lambda: pm.Data("all", Y)[:20], ())),
    "logarithms with the same features": lambda: (normal(), normal(lambda: np.log(Y))),
    "and the same errors": lambda: (normal(sd=SE), normal(logged, sd=SE)),
    "no Jacobian": lambda: (lognormal(), normal(logged)),
    "another outcome": lambda: (normal(), normal(lambda: U)),
    "the regression reversed": lambda: (normal(), normal(lambda: X, (Y,))),
    "classes that were merged": lambda: (
        observing(LEVELS, categorical),
        observing(LEVELS > 0, bernoulli),
    ),
    "ranks": lambda: (observing(np.arange(30) ** 2, poisson), observing(np.arange(30), poisson)),
}
SAME = {
    "other features": lambda: (normal(), normal(features=(U,)), normal(features=())),
    "a matrix of features": lambda: (
        normal(),
        potential(lambda: pm.logp(pm.Normal.dist(np.c_[X, U] @ pm.Normal("w", shape=2)), Y)),
    ),
    "a curve": lambda: (normal(), potential(lambda: -((Y - (X - line()) ** 2) ** 2))),
    "a scan": lambda: (observing(Y), normal(), potential(smoothed)),
    "other families": lambda: (
        observing(Y),
        normal(),
        lognormal(),
        potential(lambda: pm.logp(pm.Gamma.dist(2, pt.exp(line(U))), pm.Data("values", Y))),
    ),
    "logarithms in both": lambda: (observing(np.log(Y)), normal(logged), normal(lambda: np.log(Y))),
    "an effect for each row": lambda: (schools(0), schools(1), observing(Y)),
    "a logistic regression": lambda: (logistic(), logistic(X), logistic(X, U)),
    "counts": lambda: (
        observing(COUNTS),
        observing(COUNTS, poisson),
        potential(lambda: pm.logp(pm.Poisson.dist(pt.exp(line(X))), COUNTS)),
        potential(lambda: pm.logp(pm.NegativeBinomial.dist(pt.exp(line(U)), 3), COUNTS)),
    ),
    "other codes": lambda: (observing(LEVELS, categorical), observing(2 - LEVELS, categorical)),
    "Bambi's codes": lambda: (by_bambi("categorical"), by_bambi("bernoulli")),
}


@pytest.mark.parametrize("name", DIFFERENT)
def test_other_values_are_asked_about(name):
    with pytest.raises(lupi.LupiError, match=r"different data.*same_data=True"):
        check(DIFFERENT[name]())


@pytest.mark.parametrize("name", SAME)
def test_the_same_values_go_through(name):
    assert check(SAME[name]()) is None


def test_a_bayes_factor_does_not_depend_on_the_codes_of_the_classes():
    with pm.Model() as fair:
        pm.Bernoulli("y", 0.5, observed=~RARE)
    ranking = lupi.rank({"fair": fair, "bent": observing(RARE, bernoulli)}, **QUICK)
    exact = 30 * np.log(0.5) - special.betaln(3, 29)
    assert ranking.log_bayes_factors["fair"].value == pytest.approx(exact, abs=0.06)


@pytest.mark.parametrize(("y", "family"), [(RARE, bernoulli), (COUNTS // 12, poisson)])
def test_a_narrow_density_is_not_taken_for_a_probability(y, family):
    whole, real = observing(y, family), observing(y * 1.0)
    with pytest.raises(lupi.LupiError, match=r"data's units.*same_data=True"):
        lupi.rank({"whole": whole, "real": real})
    with pytest.raises(lupi.LupiError, match="data's units"):
        lupi.compare(never=whole, always=real)


@pytest.mark.parametrize("share", [False, True])
def test_a_saved_fit_remembers_its_point_masses(tmp_path, share):
    y = Y.clip(max=1)
    fit = lupi.evidence(observing(y, censored), **QUICK)
    fit.save(tmp_path / "fit.nc", share=share)
    for saved in (lupi.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        with pytest.raises(lupi.LupiError, match=f"'saved': {np.sum(Y > 1)}, 'plain': 0"):
            lupi.rank({"saved": saved, "plain": observing(y)})
        with pytest.raises(lupi.LupiError, match="data's units"):
            lupi.compare(never=observing(y), always=saved)
        assert check_same_data({"a": saved, "b": compile_model(observing(y, censored))}) is None


def with_older_rows():
    with observing(Y) as model:
        pm.Potential("older", pm.logp(pm.Normal.dist(model["a"]), U[:12]))
    return model


def test_a_potential_of_the_baseline_alone_is_refused():
    saved = pickle.loads(pickle.dumps(lupi.evidence(with_older_rows(), **QUICK)))
    for never in (with_older_rows(), saved):
        with pytest.raises(lupi.LupiError, match="Only the baseline observes 'older'"):
            lupi.compare(never=never, always=observing(Y))
        with pytest.raises(lupi.LupiError, match="different data"):
            lupi.rank({"more": never, "less": observing(Y)})


def test_a_fit_that_stored_no_terms_is_still_compared():
    fit = lupi.evidence(with_older_rows(), **QUICK)
    old = lupi.Fit(replace(fit.record, point_masses={}))
    result = lupi.compare(never=with_older_rows(), always=old, **QUICK)
    assert result.delta_z.value == pytest.approx(0, abs=0.06)
