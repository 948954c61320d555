import numpy as np
import pytensor.tensor as pt
import pytest

from pymc_lupi.wrapping.graphs.interpreter import Interpreter
from pymc_lupi.wrapping.graphs.rewrites import violation

X = pt.dvector("x")
TERMS = {
    "all": pt.switch(pt.all(X[:-1] > X[1:]), 0.0, -np.inf),
    "each": pt.switch(X > -0.5, -X, -np.inf),
    "forbidden": pt.switch(pt.any(X < -1), -np.inf, 0.0),
    "either": pt.switch((X[0] > 1) | ~(X[1] >= -1), 0.0, -np.inf),
    "logarithm": pt.log((X[0] < X[1]) & (X[1] < X[2])),
    "sum": pt.switch(X[0] > 0, 0.0, -np.inf) + pt.switch(X[1] > 0, 0.0, -np.inf).sum() - X[2],
}


@pytest.mark.parametrize("name", TERMS)
def test_the_violation_is_zero_just_where_the_term_is_finite_and_grows_beyond(name):
    function = Interpreter([X], [TERMS[name].sum(), violation(TERMS[name])])
    with np.errstate(divide="ignore"):
        terms, sizes = np.array(
            list(map(function, np.random.default_rng(0).normal(size=(80, 3))))
        ).T
    assert 5 < np.isfinite(terms).sum() < 75
    np.testing.assert_array_equal(sizes == 0, np.isfinite(terms))
    assert len(set(sizes)) == 1 + np.isinf(terms).sum()


def test_a_soft_term_has_no_violation():
    assert violation(pt.switch(X > 0, 0.0, -5.0)) is None
