import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from pymc_lupi.smc.latent.factors import factorise
from pymc_lupi.smc.latent.sparsity import find_pattern, lay_out


def graph(size, left, right, seed=0):
    """These pairs of variables interact, and the variables are shuffled."""
    place = np.random.default_rng(seed).permutation(size)
    edges = sparse.csr_array((np.ones(len(left)), (place[left], place[right])), (size, size))
    return sparse.csr_array(edges + edges.T + sparse.eye_array(size)) != 0


def chain(size):
    return graph(size, np.arange(size - 1), np.arange(1, size))


SHAPES = {
    # The pattern, and the most gradients, band and border that it may take.
    "independent": (sparse.eye_array(700, format="csr") != 0, 1, 0, 0),
    "pairs": (graph(600, np.arange(300), 300 + np.arange(300)), 2, 1, 0),
    "chain": (chain(900), 5, 1, 0),
    "nested": (graph(620, np.arange(600), 600 + np.arange(600) % 20), 2, 30, 20),
    "crossed": (graph(512, np.arange(6000) // 12, 500 + np.arange(6000) % 12), 13, 0, 12),
}


def probed(pattern):
    counts = []

    def probe(moved):
        counts.append(len(moved))
        return (pattern.astype(float) @ moved.T).T > 0

    return find_pattern(probe, pattern.shape[0]), sum(counts)


@pytest.mark.parametrize("name", SHAPES)
def test_a_pattern_is_recovered_and_laid_out_cheaply(name):
    pattern, probes, band, border = SHAPES[name]
    found, _ = probed(pattern)
    assert not (found != pattern).nnz
    layout = lay_out(found)
    assert layout.probes <= probes
    assert layout.band <= band
    assert layout.border <= border


def test_probes_grow_far_slower_than_the_variables():
    ordered = [
        sparse.csr_array(sparse.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(n, n)))
        for n in (500, 30_000)
    ]
    few, many = (probed(each != 0)[1] for each in ordered)
    assert many < 3 * few < 300


def test_two_large_crossed_effects_leave_only_one_dense():
    rater, item = np.random.default_rng(0).integers(300, size=(2, 9000))
    layout = lay_out(probed(graph(600, rater, 300 + item))[0])
    assert (layout.band, layout.border) == (0, 300)


def test_a_maps_own_noise_is_independent_given_the_map():
    cells = np.arange(400).reshape(20, 20)
    left = np.r_[cells[1:].ravel(), cells[:, 1:].ravel(), cells.ravel()]
    right = np.r_[cells[:-1].ravel(), cells[:, :-1].ravel(), 400 + cells.ravel()]
    pattern = graph(800, left, right)
    layout = lay_out(pattern)
    assert layout.band < 50
    first = layout.order[: len(layout.groups)]
    assert len(first) >= 399
    assert pattern[first][:, first].nnz == len(first)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.integers(2, 90),
    st.integers(0, 120),
    st.integers(0, 3),
    st.integers(0, 2),
    st.integers(0, 99),
)
def test_the_factor_of_a_probed_precision_is_that_of_the_dense_one(size, edges, hubs, rank, seed):
    rng = np.random.default_rng(seed)
    left = np.concatenate([rng.integers(size, size=edges), np.arange(hubs * size) // size % size])
    right = np.concatenate([rng.integers(size, size=edges), np.arange(hubs * size) % size])
    pattern = graph(size, left, right)
    values = pattern.toarray() * rng.normal(size=(size, size))
    precision = values + values.T + np.diag(1 + np.abs(values + values.T).sum(axis=1))
    layout = lay_out(probed(pattern)[0])
    precision = precision[layout.order][:, layout.order]
    responses = (layout.colours == np.arange(layout.probes)[:, None]) @ precision
    entries = responses[None, layout.colours[layout.column], layout.row]
    totals = rng.normal(size=(rank, size))
    factors = factorise(layout, entries, totals if rank else None)
    precision += totals.T @ totals
    spread = factors.spread(np.eye(size)[None])[0]
    np.testing.assert_allclose(spread.T @ spread, np.linalg.inv(precision), atol=1e-10)
    np.testing.assert_allclose(factors.whiten(np.eye(size)[None])[0], spread.T, atol=1e-10)
    assert factors.log_volume[0] == pytest.approx(-np.linalg.slogdet(precision)[1] / 2)
    assert not factors.damped[0]
    assert factorise(layout, -entries).damped[0]
