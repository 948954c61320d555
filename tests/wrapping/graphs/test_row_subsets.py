import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_lupi.wrapping.model.compiled import compile_model

ROWS = 4000
RNG = np.random.default_rng(0)
X, GROUP = RNG.normal(size=(ROWS, 3)), RNG.integers(7, size=ROWS)
Y, CLASS = RNG.normal(size=ROWS), RNG.integers(3, size=ROWS)


def score():
    return pm.Data("x", X) @ pm.Normal("w", shape=3)


LIKELIHOODS = {
    "logistic": lambda: pm.Bernoulli("y", logit_p=score(), observed=CLASS % 2),
    "constant_design": lambda: pm.Normal("y", pt.dot(X, pm.Normal("w", shape=3)), observed=Y),
    "varying_scale": lambda: pm.StudentT("y", nu=4, sigma=pt.exp(score()), observed=Y),
    "groups": lambda: pm.Poisson("y", pt.exp(pm.Normal("a", shape=7)[GROUP]), observed=CLASS),
    "slopes": lambda: pm.Normal("y", pm.Normal("a", shape=(7, 2))[GROUP, 1] * X[:, 0], observed=Y),
    "classes": lambda: pm.Categorical(
        "y", logit_p=X @ pm.Normal("w", shape=(3, 3)), observed=CLASS
    ),
    "mixture": lambda: pm.NormalMixture("y", [0.3, 0.7], pm.Normal("m", shape=2), 1, observed=Y),
    "counts": lambda: pm.NegativeBinomial(
        "y", pt.exp(score()), pm.Exponential("a"), observed=CLASS
    ),
    "ordinal": lambda: pm.OrderedLogistic("y", score(), [-1, 1], compute_p=False, observed=CLASS),
    "running_sum": lambda: pm.Normal("y", score().cumsum() / 50, observed=Y),
}


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_a_subsample_has_the_likelihood_of_its_rows(name):
    with pm.Model() as model:
        LIKELIHOODS[name]()
    weights = np.random.default_rng(1).uniform(size=ROWS)
    compiled = compile_model(model).with_weights({"y": weights})
    few = compiled.target.subsampled(0.05, np.random.default_rng(2))
    index = compiled.target.programs.on_some_rows(("y",))[1]["y"]
    rows, positions = few.inputs[index], compiled.draw_prior(3, np.random.default_rng(3))
    expected = compiled.pointwise(compiled.to_values(positions))["y"][:, rows] @ weights[rows]
    assert len(set(rows)) == 201
    np.testing.assert_allclose(few.log_density(positions)[1], expected)
    assert (few.cost < compiled.target.cost / 10) == (name != "running_sum")
