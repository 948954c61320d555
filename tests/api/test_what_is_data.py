"""An evidence is of some data: which terms hold them, and are two models' the same?"""

import json

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from typer.testing import CliRunner

import pymc_lupi as lupi
from pymc_lupi.cli.app import app
from pymc_lupi.wrapping.model.compiled import compile_model
from pymc_lupi.wrapping.same_data import check_same_data
from tests.cases.evidence_cases import mean_evidence

Y = np.random.default_rng(0).normal(4, 1, 20)
QUICK = {"random_seed": 1, "cores": 1, "draws": 200}
GRID = np.linspace(0, 1, 9)
ASKED = "'extra' reads no data"


def with_potential(term):
    with pm.Model() as model:
        beta = pm.Normal("beta", shape=6)
        pm.Normal("y", beta.mean(), observed=Y)
        pm.Potential("extra", term(beta))
    return model


NO_DATA = {
    "a penalty": lambda b: -(b**2).sum(),
    "a constraint": lambda b: pt.switch(b[0] < b[1], 0, -np.inf),
    "a strength in a container": lambda b: -pm.Data("strength", 2.0) * abs(b),
    "weights": lambda b: -(np.arange(6) * b**2),
    "second differences": lambda b: -((np.diff(np.eye(6), 2, axis=0) @ b) ** 2),
    "neighbours": lambda b: -((b[np.arange(9) % 6] - b[np.arange(9) % 5]) ** 2),
    "a density": lambda b: pm.logp(pm.MvNormal.dist(np.zeros(6), np.eye(6)), b),
    "a matrix": lambda b: -(b.reshape((2, 3)) ** 2),
    "third differences": lambda b: -((np.diff(np.eye(6), 3, axis=0) @ b) ** 2),
    "differences in a container": lambda b: -((pm.Data("d", np.diff(np.eye(6), axis=0)) @ b) ** 2),
    "weights in a container": lambda b: -(pm.Data("weights", np.arange(6.0)) * b**2),
    "centres in a container": lambda b: pm.logp(pm.Normal.dist(pm.Data("centres", Y[:6])), b),
    "a joint prior": lambda b: pm.logp(pm.MvNormal.dist([1, 2], np.eye(2)), pt.stack([b[0], b[3]])),
    "weighted neighbours": lambda b: -Y[:9] * (b[np.arange(9) % 6] - b[np.arange(9) % 5]) ** 2,
    "a mixture": lambda b: pm.logp(pm.NormalMixture.dist([0.5, 0.5], [-1, 1]), pm.Normal("one")),
    "a weighted curve": lambda b: -Y[:9] * (np.vander(GRID, 6) @ b) ** 2,
    "a constraint on a grid": lambda b: pt.switch(b[0] + b[1] * GRID > 0, 0, -np.inf),
    "a prior for each row": lambda b: pm.logp(
        pm.MvNormal.dist(np.zeros(20), np.eye(20) + 1), pm.Normal("each", shape=20)
    ),
}
DATA = {
    "a container": lambda b: pm.logp(pm.Normal.dist(b[0]), pm.Data("more", Y[:9])),
    "a baked array": lambda b: pm.logp(pm.Normal.dist(b[0]), Y[:9]),
    "censored rows": lambda b: pm.logcdf(pm.Normal.dist(b[0]), np.full(7, 2.0)),
    "survivors": lambda b: -((Y[:9] / pt.exp(b[0])) ** pt.exp(b[1])),
    "a regression": lambda b: -((Y[:9] - np.vander(GRID, 6) @ b) ** 2),
    "the observed rows' features": lambda b: -((np.vander(Y, 6) @ b) ** 2),
    "the observed variable": lambda b: -((pm.modelcontext(None)["y"] - b[0]) ** 2),
    "a Jacobian": lambda b: pt.as_tensor(-np.log(Y).sum()),
}


@pytest.mark.parametrize("name", NO_DATA)
def test_a_potential_that_reads_no_data_is_asked_about(name):
    with pytest.raises(lupi.LupiError, match=ASKED):
        lupi.evidence(with_potential(NO_DATA[name]))


@pytest.mark.parametrize("name", DATA)
def test_one_that_does_is_likelihood(name):
    assert "extra" in compile_model(with_potential(DATA[name]), prior_potentials=None).terms


@pytest.mark.slow
@pytest.mark.parametrize(("size", "power"), [(2, 2.5), (1, 1.5), (3, 4)])
def test_a_penalty_with_no_integral_is_refused_as_a_prior(size, power):
    with pm.Model() as model:
        total = pm.HalfNormal("shapes", 8, shape=size).sum()
        pm.Potential("extra", -power * pt.log(total))
        pm.Normal("y", total, observed=Y)
    with pytest.raises(lupi.LupiError, match="finite integral"):
        lupi.evidence(model, prior_potentials=["extra"], **QUICK)


def tilted():
    """Its prior times the Potential is half of N(0, 1)."""
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 2)
        pm.Potential("extra", -0.375 * mu**2)
        pm.Normal("y", mu, observed=Y / 4)
    return model


def plain(y=Y / 4):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=y)
    return model


def by_evidence(**answer):
    return lupi.evidence(tilted(), **QUICK, **answer).log_z.value - mean_evidence(Y / 4, 1)


def by_rank(**answer):
    fits = lupi.rank({"a": tilted(), "b": plain()}, **QUICK, **answer).fits
    return fits["a"].log_z.value - fits["b"].log_z.value


DOORS = {
    "evidence": by_evidence,
    "rank": by_rank,
    "compare": lambda **answer: (
        lupi.compare(never=plain(), always=tilted(), certify=False, **QUICK, **answer).delta_z.value
    ),
    "a pair's first look": lambda **answer: (
        lupi.first_look(lupi.Pair(plain(), tilted(), **answer), random_seed=1).delta_z.value
    ),
    "first look": lambda **answer: (
        lupi.first_look(never=plain(), always=tilted(), random_seed=1, **answer).delta_z.value
    ),
}


@pytest.mark.parametrize("door", DOORS)
def test_every_door_asks_and_takes_either_answer(door):
    with pytest.raises(lupi.LupiError, match=ASKED):
        DOORS[door]()
    assert DOORS[door](prior_potentials=[]) == pytest.approx(np.log(0.5), abs=0.06)
    assert DOORS[door](prior_potentials=["extra"]) == pytest.approx(0, abs=0.06)


def test_the_command_line_can_say_none(tmp_path):
    (path := tmp_path / "m.py").write_text(f"from {__name__} import tilted\nmodel = tilted()\n")
    command = ["evidence", str(path), "--json", "--seed", "1", "--cores", "1"]
    assert CliRunner().invoke(app, command).exit_code != 0
    found = json.loads(CliRunner().invoke(app, [*command, "--prior-potentials", "none"]).stdout)
    assert found["log_z"]["value"] == pytest.approx(mean_evidence(Y / 4, 1) + np.log(0.5), abs=0.03)


def in_a_potential(y):
    with pm.Model() as model:
        pm.Potential("y", pm.logp(pm.Normal.dist(pm.Normal("mu")), y))
    return model


def in_two_parts():
    with plain(Y[:8]) as model:
        pm.Normal("rest", model["mu"], observed=Y[:7:-1])
    return model


def in_single_precision():
    with pytensor.config.change_flags(floatX="float32"):
        return plain(Y)


def with_more_data():
    return with_potential(DATA["a baked array"])


DIFFERENT = {
    "logarithms": lambda: (plain(Y), plain(np.log(Y))),
    "fewer rows": lambda: (plain(Y), plain(Y[1:])),
    "logarithms in a Potential": lambda: (plain(Y), in_a_potential(np.log(Y))),
    "two Potentials": lambda: (in_a_potential(Y), in_a_potential(Y - Y.mean())),
    "more data in a Potential": lambda: (plain(Y), with_more_data()),
}


@pytest.mark.parametrize("name", DIFFERENT)
def test_models_of_different_data_are_not_ranked(name):
    with pytest.raises(lupi.LupiError, match="seem to observe different data"):
        lupi.rank(dict(zip("ab", DIFFERENT[name](), strict=True)))


def test_the_same_data_are_known_in_any_form():
    models = [plain(Y), in_a_potential(Y), in_two_parts(), in_single_precision()]
    assert check_same_data({str(k): compile_model(x) for k, x in enumerate(models)}) is None


def test_a_probability_is_not_set_against_a_density():
    y = (Y - 4).clip(0)
    with pm.Model() as censored:
        pm.Censored("y", pm.Normal.dist(pm.Normal("mu")), 0, None, observed=y)
    with pm.Model() as hurdle:
        pm.HurdleGamma("y", pm.Uniform("psi"), 2, 1, observed=y)
    assert check_same_data({"a": compile_model(censored), "b": compile_model(hurdle)}) is None
    with pytest.raises(lupi.LupiError, match=f"'plain': 0, 'hurdle': {np.sum(y == 0)}"):
        lupi.rank({"plain": plain(y), "hurdle": hurdle})
    with pytest.raises(lupi.LupiError, match="depends on the data's units"):
        lupi.compare(never=plain(y), always=censored)


def test_a_saved_fit_is_checked_too(tmp_path):
    lupi.evidence(plain(Y), **QUICK).save(tmp_path / "fit.nc")
    saved = lupi.load(tmp_path / "fit.nc")
    ranking = lupi.rank({"whole": saved, "parts": in_two_parts()}, **QUICK)
    assert "The data hardly tell" in str(ranking)
    with pytest.raises(lupi.LupiError, match="different data"):
        lupi.rank({"raw": saved, "logged": plain(np.log(Y))})


def test_a_user_can_vouch_for_a_jacobian():
    with plain(np.log(Y)) as logged:
        pm.Potential("jacobian", pt.as_tensor(-np.log(Y).sum()))
    with pm.Model() as direct:
        pm.LogNormal("y", pm.Normal("mu"), observed=Y)
    ranking = lupi.rank({"logged": logged, "direct": direct}, same_data=True, **QUICK)
    assert ranking.probabilities["logged"].value == pytest.approx(0.5, abs=0.01)
    assert "The data hardly tell" in str(ranking)


def test_a_likelihood_that_is_nan_near_the_posterior_is_not_reliable():
    with pm.Model() as model:
        pm.Potential("y", -pt.sqrt(pm.Normal("mu", -1, 1, shape=4)))
    fit = lupi.evidence(model, **QUICK)
    assert not fit.reliable
    assert any("The likelihood is NaN" in warning for warning in fit.warnings)
