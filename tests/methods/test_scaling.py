"""A builder refuses the columns on whose scale its default priors would overrule the rows."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pymc_lupi import LupiError, models
from pymc_lupi.methods.building.scaling import StandIn

X, LAB, NOISE = np.random.default_rng(0).normal(size=(3, 100))
Y = X + LAB + NOISE / 2
UNEVEN = X + np.exp(LAB) * NOISE
COUNTS = np.random.default_rng(1).poisson(np.exp(1 + X))
GAPS = np.where(np.arange(100) % 4, LAB, np.nan)
BY_NOISE = partial(models.linear, method="noise")
POISSON = partial(models.glm, family="poisson")

OVERRULED = {
    "a wide target": (models.linear, X, LAB, 15 * Y, "y"),
    "a target near 100": (models.linear, X, LAB, 100 + 5 * Y, "y"),
    "a year": (models.linear, 2000 + X, LAB, Y, "x"),
    "small PI": (models.linear, X, LAB / 100, Y, "lab"),
    "with gaps": (partial(models.linear, known=~np.isnan(GAPS)), X, GAPS / 100, Y, "lab"),
    "that tells of the noise": (BY_NOISE, X, LAB / 100, UNEVEN, "lab"),
    "of classes": (models.glm, X, LAB / 100, Y > 0, "lab"),
    "for a teacher": (models.distillation, X, LAB / 100, Y, "lab"),
    "a small feature of counts": (POISSON, X / 100, LAB, COUNTS, "x"),
    "a process with no intercept": (models.gp_regression, X, LAB, 25 + 3 * Y, "y"),
    "and one of wide features": (models.gp_regression, 100 * X, LAB, X + NOISE / 2, "x"),
    "noise far below its prior": (models.surrogate, X, LAB, Y / 200, "y"),
}
STANDING = {
    "a target of 25": (models.linear, X, LAB, 25 + 2 * Y),
    "a small target": (models.linear, X, LAB, Y / 1000),
    "an age": (models.linear, 50 + 10 * X, LAB, Y),
    "wide PI": (models.linear, X, 100 * LAB, Y),
    "small PI of no use": (models.linear, X, LAB / 100, X + NOISE),
    "a rare indicator": (models.linear, np.c_[X, X > 2], LAB, Y + 3 * (X > 2)),
    "large counts": (POISSON, X, LAB, 1000 * COUNTS),
    "learned scales": (models.surrogate, X / 20, LAB, 15 * Y),
    "PI that is only ranked": (models.finer, X, Y / 1000, Y > 0),
    "the PI's own prior": (partial(models.linear, privileged_prior_sd=100), X, LAB / 100, Y),
    "the baseline's": (partial(models.linear, intercept_prior_sd=5000), 2000 + X, LAB, Y),
}


@pytest.mark.parametrize("name", OVERRULED)
def test_a_scale_on_which_the_priors_overrule_the_rows_is_refused(name):
    build, x, lab, y, culprit = OVERRULED[name]
    with pytest.raises(LupiError, match=rf"scale of '{culprit}'.*the default priors"):
        build(pd.DataFrame({"x": x}), pd.DataFrame({"lab": lab}), y)


@pytest.mark.parametrize("name", STANDING)
def test_any_other_goes_through_without_a_word(name):
    build, *columns = STANDING[name]
    assert build(*columns).warnings == ()


def test_a_mixture_of_tiny_points_is_refused():
    with pytest.raises(LupiError, match="default priors"):
        models.mixture(Y / 100, X > 0)
    assert models.mixture(3 * Y, X > 0).warnings == ()


def test_the_stand_in_scores_each_row_as_a_refit_without_it_would():
    y = 4 + Y / Y.std()
    one_variance = StandIn(variance_prior=stats.norm(1, 1e-3).logpdf)
    errors, design = one_variance._left_out(X[:, None], y)[1], np.c_[np.full(100, 2.5), X]
    for row in range(0, 100, 10):
        rest = np.delete(design, row, axis=0)
        weights = np.linalg.solve(rest.T @ rest + np.eye(2), rest.T @ np.delete(y, row))
        assert errors[row] == pytest.approx(y[row] - design[row] @ weights, abs=0.002)
