"""Each way of drawing latent variables is unbiased, on groups that are far from Gaussian."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import sparse, special

from pymc_lupi.execution import memory
from pymc_lupi.smc.bridge import Bridge
from pymc_lupi.smc.latent.conditional import Split, approximate
from pymc_lupi.smc.latent.drawing import Annealing, Quadrature, Skewed
from pymc_lupi.smc.latent.modes import Spikes
from pymc_lupi.smc.latent.sparsity import lay_out
from tests.smc.targets import continuous_space

SHAPES = np.array([3.0, 4.0, 6.0, 9.0, 5.0, 7.0])
SIZE, DRAWS = len(SHAPES), 20_000
GROUPS, OWN = np.arange(SIZE), sparse.eye_array(SIZE, format="csr")


@dataclass
class LogGammas:
    """exp(a u − eᵘ) integrates to Γ(a), and eᵘ has mean a."""

    space = continuous_space(SIZE)
    cost = 100.0
    operations = 1

    def holding(self, columns):
        return self

    def summands(self, u):
        return SHAPES * u - np.exp(u)

    def gradient(self, u, beta):
        return np.zeros(len(u)), self.summands(u).sum(axis=1), SHAPES - np.exp(u)


WAYS = {
    "annealed": Annealing(np.full(SIZE, -0.2), 8),
    "skewed": Skewed(np.linspace(-0.6, -0.2, SIZE - 2), np.full(2, -0.1)),
    "lattice": Quadrature(np.zeros(SIZE), GROUPS, OWN, 5, 1.2),
    "two_nodes": Quadrature(np.full(SIZE, 0.1), GROUPS, OWN, 2, 0.75),
    "widened": Quadrature(np.zeros(SIZE), GROUPS, OWN, 13, 1.2, np.linspace(-2, 2, SIZE)),
    "spiked": Quadrature(
        np.zeros(SIZE), GROUPS, OWN, 21, 1.5, None, Spikes(np.ones(SIZE), np.full(SIZE, 0.05))
    ),
    "no_owners": Quadrature(np.zeros(SIZE), GROUPS, 0 * OWN, 3, 0.4),
    "pairs": Quadrature(
        np.zeros(SIZE), GROUPS // 2, sparse.csr_array(np.eye(3).repeat(2, 1)), 8, 1
    ),
}


@np.errstate(over="ignore")  # As in the sampler: the outermost nodes may be very far out.
def weighted(way):
    split, layout = Split(Bridge(LogGammas(), None), GROUPS), lay_out(OWN != 0)
    hyper, rng = np.empty((DRAWS, 0)), np.random.default_rng(0)
    laws = approximate(split, layout, hyper, np.zeros(SIZE), None, tolerance=1e-8, steps=30)
    np.testing.assert_allclose(split.join(hyper, laws.mode)[0], np.log(SHAPES), atol=1e-5)
    latent, log_factor = way.draw(split, laws, rng)
    u = split.join(hyper, latent)
    return u, np.exp(LogGammas().summands(u).sum(1) + log_factor - special.gammaln(SHAPES).sum())


def test_a_lattice_holds_no_more_summands_than_the_memory_budget(monkeypatch):
    whole, sizes, summands = weighted(WAYS["lattice"]), [], Split.summands

    def spy(self, hyper, latent):
        sizes.append(latent.size)
        return summands(self, hyper, latent)

    monkeypatch.setattr(Split, "summands", spy)
    monkeypatch.setattr(memory, "BUDGET", 2**16)
    np.testing.assert_array_equal(weighted(WAYS["lattice"])[1], whole[1])
    assert 0 < max(sizes) < 2**16


@pytest.mark.parametrize("name", WAYS)
def test_weights_give_the_integral_and_the_mean(name):
    u, weights = weighted(WAYS[name])
    for values in (weights, weights * np.exp(u[:, 0]) / SHAPES[0]):
        error = values.std() / np.sqrt(DRAWS)
        assert error < 0.05
        assert values.mean() == pytest.approx(1, abs=4 * error)


def test_a_draw_with_the_true_skew_is_exact():
    _, weights = weighted(Skewed(-(SHAPES[::-1] ** -0.5), np.empty(0)))
    assert weights.std() > 0.05
    _, weights = weighted(Skewed(-(SHAPES**-0.5), np.empty(0)))
    np.testing.assert_allclose(weights, 1, atol=0.02)
