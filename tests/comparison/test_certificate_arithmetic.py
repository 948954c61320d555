"""What the theorems say agrees with the bounds that are printed beside it."""

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pymc_lupi import bounds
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


@settings(derandomize=True, max_examples=300, deadline=None)
@given(POSTERIORS, POSTERIORS, POSTERIORS, st.floats(10, 3000))
def test_for_one_lambda_each_statement_is_the_papers_condition(never, always, lupi, lam):
    fixed = {"loss": "", "assumptions": (), "reliable": True, "unbiased": True}
    found = certify(never, always, lupi, n=500, lambdas=(lam,), epsilon=0.025, **fixed)
    rivals = [
        (always, found.always_upper, found.theorem_2, found.separated),
        (lupi, found.lupi_upper, found.corollary_1, found.corollary_2),
    ]
    for rival, upper, tighter, separated in rivals:
        gaps = abs(upper - found.never_upper), abs(upper - found.never_lower)
        assume(upper == 1 or min(gaps) > 1e-9)
        by_gaps = bounds.always_is_tighter(never.risk - rival.risk, rival.kl - never.kl, lam=lam)
        assert tighter == (by_gaps and upper < 1)
        both = never.risk, never.kl, rival.risk, rival.kl
        assert separated == bounds.separated(*both, n=500, lam=lam, epsilon=0.025)
