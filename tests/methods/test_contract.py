"""What every method in the registry must do. Its NumPy forecasts are held to its PyMC models."""

import itertools
import pickle
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.distributions.moments.means import mean

import pymc_lupi as lupi
from pymc_lupi.comparison.pair import Marginalization
from pymc_lupi.methods.forecasts import OUTCOMES
from pymc_lupi.methods.registry import METHODS, all_methods, method_named, restore
from pymc_lupi.results.sharing import has_training_features
from pymc_lupi.results.table import TargetKind
from pymc_lupi.solvers.forecasts import log_score, predict

ROWS, DRAWS = 23, 4
CASES = [
    pytest.param(
        method,
        kind,
        gaps,
        id=f"{method.name}-{kind}{'-gaps' * gaps}",
        marks=[pytest.mark.slow] if kind == "count" or (gaps and kind != "number") else [],
    )
    for method in all_methods()
    for kind in method.tags.kinds
    for gaps in {False, method.tags.gaps}
]


def table(seed, kind, gaps=False, rows=ROWS):
    rng = np.random.default_rng(seed)
    age, dose, lab, scan, noise = rng.normal(size=(5, rows))
    score = age + lab + noise
    y = {
        "number": score,
        "binary": age + lab > 0,
        "classes": pd.qcut(score, 3, list("abc")),
        "count": rng.poisson(np.exp(score / 2)),
    }[kind]
    scan = np.where(gaps & (np.arange(rows) < 5), np.nan, scan + lab)
    return pd.DataFrame({"x": age, "dose": dose, "lab": age + lab, "scan": scan, "y": y})


def pair_of(method, kind, gaps=False, unlabelled=0, **roles):
    roles |= {"target": "y", "privileged": ["lab", "scan"], "kind": kind}
    rows = table(1, kind, gaps)
    if unlabelled:
        rows = pd.concat([rows, table(3, kind, gaps, unlabelled).drop(columns="y")])
    return lupi.from_table(rows, method=method.name, **roles)


def draws_of(model):
    rng, shapes = np.random.default_rng(2), model.eval_rv_shapes()
    draws = {v.name: rng.uniform(-0.6, 0.6, (DRAWS, *shapes[v.name])) for v in model.free_RVs}
    positive = (v.name for v in model.free_RVs if model.rvs_to_transforms[v])
    draws |= {name: 0.7 + draws[name] / 2 for name in positive}
    steps = (v.name for v in model.free_RVs if v.dtype.startswith("int"))
    return draws | {name: np.arange(DRAWS) % 2 for name in steps}


def privileged_nodes(pair, known):
    """The pair's own kernel at the nodes of a Gauss-Hermite rule, with their weights."""
    training = {name: pair.always[name].get_value() for name in (*known, "x_star")}
    kernel = pair.deploy.fit(training, np.ones(ROWS, dtype=bool))
    # A class's probability is far smoother in the PI than a density is.
    rule = np.c_[np.polynomial.hermite_e.hermegauss(6 if pair.classes else 16)]
    for (a, u), (b, v) in itertools.product(rule, repeat=2):
        rng = SimpleNamespace(normal=lambda size, node=(a, b): np.broadcast_to(node, size))
        yield kernel(known, rng), u * v / (2 * np.pi)


def averaged(pair, model, draws, known, outputs):
    """Graphs of the outcome's distribution at new rows, averaged over the draws and the kernel."""
    outcome = pair.predictive(model)[0] if pair.predictive else model["y"]
    graph = pt.stack([pt.broadcast_to(each, (ROWS,)) for each in outputs(outcome)])
    function = pytensor.function(model.free_RVs, graph, mode="FAST_COMPILE")
    total, nodes = 0, list(privileged_nodes(pair, known)) if model is pair.always else [({}, 1)]
    for containers, weight in nodes:
        for name, value in (containers | known).items():
            model[name].set_value(value)
        total += weight * sum(function(*draw) for draw in zip(*draws.values(), strict=True))
    return total / DRAWS


def predicted(forecaster, x):
    if forecaster.categorical:
        return {"p": predict(forecaster, {"x": x}, 1, interval=False)[0]}
    columns = predict(forecaster, {"x": x}, 1, interval=True)
    return dict(zip(("mean", "lower", "upper"), columns, strict=True))


def assert_agrees_with_pymc(pair, kind, deployed):
    marginalized = deployed and isinstance(pair.deploy, Marginalization)
    model = pair.always if marginalized else pair.never
    for name in pair.carried if deployed else ():
        model[name].set_value(pair.always[name].get_value())
    new, draws = pair.encode.holdout(table(2, kind)), draws_of(model)
    x, y = new["x"], new.get("y", new.get("labels"))
    forecaster = pickle.loads(pickle.dumps(restore(pair.table, draws, deployed=deployed)))
    found, scores = predicted(forecaster, x), log_score(forecaster, {"x": x, "y": y}, 1)

    def outputs(outcome):
        if "p" in found:
            values = [y, *np.repeat(np.arange(len(pair.classes))[:, None], ROWS, axis=1)]
            return [pt.exp(pm.logp(outcome, value)) for value in values]
        ends = [found[end] - step for step in (0, kind == "count") for end in ("lower", "upper")]
        below = [pt.exp(pm.logcdf(outcome, end)) for end in ends]
        return [pt.exp(pm.logp(outcome, y)), mean(outcome), *below]

    known = {name: new[name] for name in ("x", "x_star_hat") if name in model.named_vars}
    density, *expected = averaged(pair, model, draws, known, outputs)
    # Four standard errors of a mean over the PI, whose relative spread is below 1 here.
    close = 4 / np.sqrt(OUTCOMES) if marginalized else 1e-9
    if pair.table.method == "finer" and pm.__version__.startswith("6.3."):
        close = 1e-7  # Its normal distribution function takes √2 in single precision.
    exact = close if "p" in found else min(close, 2e-3)  # The error of the rule above.
    np.testing.assert_allclose(scores, np.log(density), atol=exact)
    if "p" in found:
        np.testing.assert_allclose(found["p"].T, expected, rtol=close)
    else:
        np.testing.assert_allclose(found["mean"], expected[0], rtol=close, atol=close)
        levels = np.array([[0.025], [0.975]])
        slack = 4 * np.sqrt(0.025 * 0.975 / OUTCOMES)
        assert (expected[1:3] > levels - slack).all()
        assert (expected[3:] < levels + slack).all()
    alone = {"x": x[7:8], "y": y[7:8]}
    np.testing.assert_allclose(log_score(forecaster, alone, 1), scores[7:8], rtol=1e-9)
    for name, value in predicted(forecaster, alone["x"]).items():
        if kind != "count" or name == "mean":  # Counts are simulated row after row.
            np.testing.assert_allclose(value, found[name][7:8], rtol=1e-9)


@pytest.mark.parametrize(("method", "kind", "gaps"), CASES)
def test_both_models_are_restored_as_pymc_has_them(method, kind, gaps):
    pair = pair_of(method, kind, gaps)
    for deployed in (False, True):
        assert_agrees_with_pymc(pair, kind, deployed)


@pytest.mark.parametrize(
    "method", [m for m in all_methods() if m.tags.unlabelled], ids=lambda m: m.name
)
def test_so_are_those_that_learned_from_rows_with_no_target(method):
    kind = method.tags.kinds[0]
    assert_agrees_with_pymc(pair_of(method, kind, gaps=True, unlabelled=300), kind, deployed=True)


@pytest.mark.parametrize("kind", ["number", "classes"])
def test_so_is_a_table_with_no_feature(kind):
    pair = pair_of(all_methods()[0], kind, features=[])
    for deployed in (False, True):
        assert_agrees_with_pymc(pair, kind, deployed)


def shapes_in(state):
    if isinstance(state, dict):
        return [shape for part in state.values() for shape in shapes_in(part)]
    return [np.shape(state)]


@pytest.mark.parametrize("name", METHODS)
def test_a_method_keeps_to_its_tags(name):
    method = method_named(name)
    assert method_named(name.upper()) is method
    assert method.name == name
    for kind in set(get_args(TargetKind)) - {*method.tags.kinds, "amount"}:
        with pytest.raises(lupi.LupiError, match=f"{name} cannot predict 'y'.*Use marginalize"):
            pair_of(method, kind)
    if not method.tags.gaps:
        with pytest.raises(lupi.LupiError, match=r"'scan' has gaps\. Use marginalize"):
            pair_of(method, method.tags.kinds[0], gaps=True)


@pytest.mark.parametrize("name", METHODS)
def test_a_state_that_holds_rows_is_not_shared(name):
    method = method_named(name)
    record = pair_of(method, method.tags.kinds[0]).table
    by_row = any(ROWS in shape for shape in shapes_in(record.recipe))
    assert has_training_features(record) == by_row
