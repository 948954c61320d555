"""A target's columns, divided into hyperparameters and latent variables."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pymc_lupi.inference.memory import chunks
from pymc_lupi.sampler.bridge import Bridge, Tally


@dataclass(frozen=True)
class Point:
    """The joint density at a batch of positions. It is −∞ wherever anything is not finite."""

    height: NDArray
    hyper_gradient: NDArray
    gradient: NDArray


@dataclass(frozen=True)
class Split:
    """``latent`` lists the latent columns, in the order in which the other modules hold them.

    ``sums`` names arrays of columns, each with an axis along which the model's own values are
    replaced by their running sums. That makes a non-centred random walk sparse. Its Jacobian is 1.
    """

    bridge: Bridge
    latent: NDArray
    sums: tuple[tuple[NDArray, int], ...] = ()

    @cached_property
    def hyper(self) -> NDArray:
        """The other columns."""
        return np.setdiff1d(np.arange(self.bridge.target.space.dim), self.latent)

    def with_own_tally(self) -> "Split":
        """The split for a task."""
        return replace(self, bridge=replace(self.bridge, tally=Tally()))

    def join(self, hyper: NDArray, latent: NDArray) -> NDArray:
        """The target's positions."""
        positions = np.concatenate([hyper, latent], axis=1).take(self._places, axis=1)
        for columns, axis in self.sums:
            positions[:, columns] = np.diff(positions[:, columns], axis=1 + axis, prepend=0)
        return positions

    def part(self, positions: NDArray) -> tuple[NDArray, NDArray]:
        """The inverse of ``join``."""
        positions = positions.copy()
        for columns, axis in self.sums:
            positions[:, columns] = positions[:, columns].cumsum(axis=1 + axis)
        return positions[:, self.hyper], positions[:, self.latent]

    def evaluate(self, hyper: NDArray, latent: NDArray) -> Point:
        """The joint density and its gradients."""
        self.bridge.tally.evaluations += len(hyper)
        prior, likelihood, gradient = self.bridge.target.gradient(self.join(hyper, latent), 1.0)
        for columns, axis in self.sums:
            gradient[:, columns] = -np.diff(gradient[:, columns], axis=1 + axis, append=0)
        finite = np.isfinite(prior + likelihood + gradient.sum(axis=1))
        gradient[~finite] = 0
        height = np.where(finite, prior + likelihood, -np.inf)
        return Point(height, gradient[:, self.hyper], gradient.take(self.latent, axis=1))

    def summands(self, hyper: NDArray, latent: NDArray) -> NDArray:
        """The joint density term by term."""
        self.bridge.tally.evaluations += len(hyper)
        return self.bridge.target.summands(self.join(hyper, latent))

    def by_group(self, owners: sparse.csr_array, hyper: NDArray, latent: NDArray) -> NDArray:
        """The total of the summands that each group owns. There may be one for every row."""
        parts = chunks(len(hyper), owners.shape[1], 16)
        return np.concatenate([self.summands(hyper[x], latent[x]) @ owners.T for x in parts])

    @cached_property
    def _places(self) -> NDArray:
        return np.argsort(np.concatenate([self.hyper, self.latent]))
