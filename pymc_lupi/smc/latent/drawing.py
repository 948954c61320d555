"""Ways to draw the latent variables given the hyperparameters, each with an unbiased weight.

Laplace's Gaussian is a little wrong in each latent variable, and over thousands of them one plain
draw would have a useless weight. ``Annealing`` corrects the draw by tempering it (Neal, 2001).
``Quadrature`` integrates each small independent group on its own, on a lattice whose random shift
makes it unbiased (Sloan and Joe, 1994).

A way's ``draw`` returns the draws, and the log of what the joint density there must be multiplied
by for its expectation to be the hyperparameters' marginal density.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from pymc_lupi.smc import settings
from pymc_lupi.smc.importance import log_sum_exp
from pymc_lupi.smc.latent.conditional import Gaussians, Split
from pymc_lupi.smc.latent.modes import OtherModes, Spikes
from pymc_lupi.smc.latent.sparsity import Layout
from pymc_lupi.smc.newton import LOG_2PI


@dataclass(frozen=True)
class Annealing:
    """One Gaussian draw, tempered to its conditional law in equal stages.

    The weights' log variance falls as 1 / stages, where averaging would need exponentially many.
    """

    shift: NDArray
    """From the mode to the mean, in whitened coordinates."""
    stages: int = 1

    @property
    def leaps(self) -> int:
        """The leapfrog steps of one move. More stages mean a larger mismatch to integrate."""
        return 1 + int(np.log2(self.stages) + 2) // 3

    @property
    def evaluations(self) -> int:
        """The evaluations that one draw takes."""
        return 0 if self.stages == 1 else 1 + (self.stages - 1) * self.leaps

    def draw(
        self, split: Split, gaussians: Gaussians, rng: np.random.Generator
    ) -> tuple[NDArray, NDArray]:
        """The latent variables and their log factor, for each of the Gaussians."""
        noise, log_weight = rng.standard_normal(gaussians.mode.shape), np.zeros(len(gaussians))
        if self.stages > 1:
            noise, log_weight = self._anneal(split, gaussians, noise, rng)
        log_weight += (np.square(noise) + LOG_2PI).sum(axis=1) / 2 + gaussians.log_volume
        return gaussians.at((noise + self.shift)[:, None])[1], log_weight

    def _anneal(
        self, split: Split, gaussians: Gaussians, noise: NDArray, rng: np.random.Generator
    ) -> tuple[NDArray, NDArray]:
        """Hamiltonian moves that turn the Gaussian part exactly, and kick by the rest."""

        def excess(noise: NDArray) -> tuple[NDArray, NDArray]:
            point = split.evaluate(*gaussians.at((noise + self.shift)[:, None]))
            slope = gaussians.factors.whiten(point.gradient[:, None])[:, 0] + noise
            return point.height + np.square(noise).sum(axis=1) / 2, slope

        ratio, slope = excess(noise)
        total, angle = ratio.copy(), np.pi / 2 / self.leaps
        for stage in range(1, self.stages):
            beta, momentum = stage / self.stages, rng.standard_normal(noise.shape)
            energy = (np.square(noise) + np.square(momentum)).sum(axis=1) / 2 - beta * ratio
            moved, new_slope = noise, slope
            kick = beta * np.tan(angle / 2)
            for _ in range(self.leaps):
                turned = (moved + 1j * (momentum + kick * new_slope)) * np.exp(-1j * angle)
                moved = turned.real
                new_ratio, new_slope = excess(moved)
                momentum = turned.imag + kick * new_slope
            energy -= (np.square(moved) + np.square(momentum)).sum(axis=1) / 2 - beta * new_ratio
            taken = -rng.standard_exponential(len(noise)) < energy
            noise[taken] = moved[taken]
            ratio[taken] = new_ratio[taken]
            slope[taken] = new_slope[taken]
            total += ratio
        return noise, total / self.stages - ratio


@dataclass(frozen=True)
class Skewed:
    """One draw, in which each independent variable has the log-gamma law with its own skew.

    That is exact for a rate with a gamma prior, however vague, and is close for other counts.
    """

    skew: NDArray
    """The third derivative of the log density, in whitened coordinates."""
    shift: NDArray
    """That of the variables which follow, and are Gaussian."""
    evaluations = 0

    def draw(
        self, split: Split, gaussians: Gaussians, rng: np.random.Generator
    ) -> tuple[NDArray, NDArray]:
        """The latent variables and their log factor, for each of the Gaussians."""
        shape, size = self.skew**-2, (len(gaussians), len(self.skew))
        # The log of a gamma draw over its shape, in a form that cannot underflow.
        logs = np.log(rng.gamma(shape + 1, size=size) / shape) - rng.exponential(1 / shape, size)
        log_law = shape * (logs - np.exp(logs) + np.log(shape)) - special.gammaln(shape)
        rest = rng.standard_normal((len(gaussians), len(self.shift)))
        log_weight = (np.square(rest) + LOG_2PI).sum(axis=1) / 2 + gaussians.log_volume
        log_weight -= (log_law + np.log(np.abs(self.skew))).sum(axis=1)
        noise = np.hstack([-logs / self.skew, rest + self.shift])
        return gaussians.at(noise[:, None])[1], log_weight


@dataclass(frozen=True)
class Quadrature:
    """Each group is integrated on a randomly shifted lattice, and one of its nodes is chosen.

    Groups' errors add up, so each must be tiny. On a smooth integrand a few nodes do that.
    The weight is unbiased even if ``owners`` is wrong, since those only guide the choice.
    """

    shift: NDArray
    groups: NDArray
    owners: sparse.csr_array
    """For each group, the summands of the density that read it."""
    evaluations: int
    """The number of nodes."""
    scale: float
    """Of the logistic law that the nodes follow, in whitened coordinates."""
    reach: NDArray | None = None
    """From each variable's mode to its other one. The nodes span both, however narrow they get."""
    spikes: Spikes | None = None
    """With these, the nodes are spaced by the logarithm of their distance from each spike."""

    def draw(
        self, split: Split, gaussians: Gaussians, rng: np.random.Generator
    ) -> tuple[NDArray, NDArray]:
        """The latent variables and their log factor, for each of the Gaussians."""
        count, inner, nodes = len(gaussians), len(self.groups), self.evaluations
        unit = self._lattice + rng.random((count, 1, inner))
        unit = (unit - (unit >= 1)).clip(1e-16, 1 - 1e-16)
        below, above = np.log(unit), np.log1p(-unit)
        border = rng.standard_normal((count, 1, len(self.shift) - inner))
        noise, stretch = self._place(gaussians, below - above)
        noise = np.concatenate([noise, border.repeat(nodes, axis=1)], axis=2)
        hyper, latent = gaussians.at(noise + self.shift)
        log_nodes = below + above - np.log(stretch)
        if len(self._starts) < inner:
            log_nodes = np.add.reduceat(log_nodes, self._starts, axis=2)
        own = split.by_group(self.owners, hyper, latent).reshape(log_nodes.shape)
        shares = np.where(np.isfinite(own), own - log_nodes, -1e100)
        shares -= shares.max(axis=1, keepdims=True)
        shares -= log_sum_exp(shares, axis=1)[:, None]
        passed = np.exp(shares).cumsum(axis=1) < rng.random((count, 1, len(self._starts)))
        chosen = passed.sum(axis=1, keepdims=True).clip(max=nodes - 1)
        log_weight = -np.take_along_axis(log_nodes + shares + np.log(nodes), chosen, 1).sum((1, 2))
        log_weight += (np.square(border) + LOG_2PI).sum(axis=(1, 2)) / 2 + gaussians.log_volume
        chosen = np.concatenate([chosen[..., self.groups], np.zeros(border.shape, int)], axis=2)
        return np.take_along_axis(latent.reshape(noise.shape), chosen, 1)[:, 0], log_weight

    def _place(self, gaussians: Gaussians, standard: NDArray) -> tuple[NDArray, NDArray]:
        """Standard logistic nodes in whitened coordinates, and the derivative of that map."""
        width = gaussians.width[:, None]
        if self.spikes:
            # An even spacing that resolved the spike would never reach the slab around it.
            centre = (self.spikes.position - gaussians.mode[:, None]) / width
            unit, depth = self.spikes.width / width, self.scale * standard
            return centre + unit * np.sinh(depth), unit * self.scale * np.cosh(depth)
        apart = 0.0 if self.reach is None else (self.reach / width)[..., : len(self.groups)]
        scale = np.hypot(self.scale, apart / 3)
        return apart / 2 + scale * standard, scale

    @cached_property
    def _starts(self) -> NDArray:
        return np.flatnonzero(np.diff(self.groups, prepend=-1))

    @cached_property
    def _lattice(self) -> NDArray:
        within = np.arange(len(self.groups)) - self._starts[self.groups]
        return korobov_lattice(self.evaluations, int(within.max()) + 1)[:, within]


type Way = Annealing | Skewed | Quadrature


@cache
def korobov_lattice(nodes: int, dim: int) -> NDArray:
    """The points k (1, a, a², ...) / nodes, for the ``a`` whose worst-case error is least."""
    generators = np.arange(1, nodes)[:, None] ** np.arange(dim) % nodes
    points = np.arange(nodes)[:, None, None] * generators % nodes / nodes
    error = np.prod(1 + 2 * np.pi**2 * (points**2 - points + 1 / 6), axis=2).mean(axis=0)
    return points[:, error.argmin()]


def ways(
    layout: Layout, central: Gaussians, others: OtherModes, rng: np.random.Generator
) -> Iterator[Way]:
    """Ways to try at one set of hyperparameters, the cheapest first."""
    shift, reach, spikes = np.zeros(layout.size), None, None
    scales, fewest = np.array(settings.LATTICE_SCALES), 0.0
    costly: list[Way] = []
    if not others:
        yield Annealing(shift)
        shift = _mean_shift(others.split, central, rng)
        yield Annealing(shift)
        if not layout.ranks[: len(layout.groups)].any():
            inner = len(layout.groups)
            yield Skewed(_skew(others.split, central, inner), shift[inner:])
        costly += [Annealing(shift, stages) for stages in settings.ANNEALING_STAGES]
    elif others.spikes:
        spikes = others.spikes
        depth = np.arcsinh(np.abs(others.other - others.main) / spikes.width).max()
        scales, fewest = scales * max(depth / 3, 1), settings.NODES_PER_DEPTH * depth
    else:
        reach = others.other - others.main
        fewest = 1.5 * np.abs(reach / central.width).max()
    small = np.bincount(layout.groups).max() <= settings.LARGEST_GROUP
    if others.owners.nnz and small and 3 * layout.border <= 2 * layout.size:
        costly += [
            Quadrature(shift, layout.groups, others.owners, nodes, scale, reach, spikes)
            for nodes in settings.LATTICE_SIZES
            for scale in scales
            if nodes >= fewest
        ]
    yield from sorted(costly, key=lambda each: each.evaluations)


def _skew(split: Split, central: Gaussians, inner: int) -> NDArray:
    """Third derivatives in the first variables, which do not interact. None is quite 0."""
    step = 0.01 * (np.arange(central.mode.shape[1]) < inner)
    gradients = split.evaluate(*central.at(np.outer([-1, 0, 1], step)[None])).gradient
    skew = (np.diff(gradients, 2, axis=0) * central.width)[0, :inner] / 0.01**2
    return np.copysign(np.abs(skew).clip(min=1e-3), skew)


def _mean_shift(split: Split, central: Gaussians, rng: np.random.Generator) -> NDArray:
    """Where the gradient averages to zero over the approximation, as it does over the truth."""
    size = central.mode.shape[1]
    shift = np.zeros(size)
    for pairs in (16, 48):
        noise = rng.standard_normal((1, pairs, size))
        point = split.evaluate(*central.at(np.concatenate([noise, -noise], axis=1) + shift))
        slope = central.factors.whiten(point.gradient.mean(axis=0)[None, None])[0, 0]
        # One variable with a wall beside its mode must not be thrown far from it.
        shift += slope.clip(-0.5, 0.5) if size < 2 * (np.abs(slope) > 0.5).sum() else slope
    return shift
