"""What the theorems say agrees with the bounds that are printed beside it."""

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pymc_lupi.comparison.pac_bayes import RiskAndKl, certify

POSTERIORS = st.builds(RiskAndKl, st.floats(0, 1), st.floats(0, 300))
LAMBDAS = st.lists(st.floats(10, 3000), min_size=1, max_size=2, unique=True).map(tuple)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(POSTERIORS, POSTERIORS, POSTERIORS, LAMBDAS)
def test_each_statement_is_true_of_the_bounds(never, always, lupi, lambdas):
    fixed = {"loss": "", "assumptions": (), "reliable": True, "unbiased": True}
    found = certify(never, always, lupi, n=500, lambdas=lambdas, epsilon=0.025, **fixed)
    statements = [
        (found.theorem_2, found.always_upper, found.never_upper),
        (found.corollary_1, found.lupi_upper, found.never_upper),
        (found.separated, found.always_upper, found.never_lower),
        (found.corollary_2, found.lupi_upper, found.never_lower),
    ]
    for holds, smaller, larger in statements:
        assume(smaller == 1 or abs(larger - smaller) > 1e-9)
        assert holds == (smaller < larger)
