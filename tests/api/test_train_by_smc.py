"""Each fast fit of ``train`` against SMC on the same pair of PyMC models."""

import numpy as np
import pytest
from scipy import stats

import pymc_lupi as lupi
from pymc_lupi.solvers.thresholds import fit_ranks
from tests.cases import table_cases as cases
from tests.cases.table_cases import QUIET, train
from tests.marks import mostly_slow

LABELS = 60
TABLES = {
    "number": lambda seed: cases.surrogate(seed, LABELS, 400),
    "binary": lambda seed: cases.surrogate(seed, LABELS, 400, "binary"),
    "count": lambda seed: cases.surrogate(seed, LABELS, 400, "count"),
    "no unlabelled rows": lambda seed: cases.surrogate(seed, LABELS),
    "finer": lambda seed: cases.finer(seed, LABELS),
    "precision": lambda seed: cases.precision(seed, LABELS),
}
EXACT = ("number", "no unlabelled rows")
# Laplace's method errs by about d²/6n nats in each evidence, with d near 7 unknowns here.
LAPLACE = 2 * 7**2 / (6 * LABELS)


def trained(name):
    method = name if name in ("finer", "precision") else "surrogate"
    kind = "count" if name == "count" else None
    return train(TABLES[name](1), methods=method, kind=kind, assess=False)


@pytest.mark.parametrize("name", mostly_slow(TABLES, {"number"}))
def test_the_potential_is_smc_s(name):
    result = trained(name)
    never, always = (
        lupi.evidence(model, **QUIET).log_z for model in (result.pair.never, result.pair.always)
    )
    error = 4 * np.hypot(never.mcse, always.mcse) + (name not in EXACT) * LAPLACE
    assert result.delta_z.value == pytest.approx(always.value - never.value, abs=error)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["number", "finer", "precision"])
def test_compare_analyses_the_pair_and_predicts_alike(name):
    result, new = trained(name), TABLES[name](2)[:LABELS]
    compared = lupi.compare(result.pair, **QUIET)
    assert compared.record.reliable
    assert compared.d_t.value > 0
    assert compared.kappa_t is not None
    slow, fast = (each.deployed.predict(new).iloc[:, 0] for each in (compared, result))
    assert np.corrcoef(slow, fast)[0, 1] > 0.98
    assert np.abs(slow - fast).mean() < 0.2 * slow.std()


def test_the_finer_pair_puts_the_threshold_where_the_fast_fit_does():
    """Counting the rows on each side would put it 0.1 normal scores away."""
    rows = TABLES["finer"](1)
    result = train(rows, methods="finer", assess=False)
    x, ranks = (result.pair.always[name].get_value() for name in ("x", "ranks"))
    assert abs(ranks[result.pair.y == 1].min()) > 0.1
    fit, design = fit_ranks(x, ranks), np.c_[np.ones(LABELS), x]
    variance = np.diag(design @ fit.covariance[:-1, :-1] @ design.T)
    expected = stats.norm.cdf(design @ fit.mean[:-1] / np.sqrt(1 + variance))
    np.testing.assert_allclose(result.deployed.predict(rows).iloc[:, 1], expected, atol=1e-6)
