"""The frozen sampler of the latent route: hyperparameters, then latent variables given them."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.sampler.latent.conditional import Gaussians, approximate
from pymc_lupi.sampler.latent.detection import Structure
from pymc_lupi.sampler.latent.drawing import Quadrature, Way
from pymc_lupi.sampler.latent.peaks import Anchor
from pymc_lupi.sampler.measuring import Block
from pymc_lupi.sampler.reference import Reference
from pymc_lupi.sampler.settings import SETTINGS

_TRUSTED = 4.0
"""Standard deviations from an anchor within which its latent mode is taken to move linearly."""


@dataclass(frozen=True)
class Weighed:
    """Joint positions, each with an unbiased estimate of its hyperparameters' marginal density."""

    positions: NDArray
    log_marginal: NDArray
    log_prior: NDArray
    log_likelihood: NDArray
    sharpness: NDArray


@dataclass(frozen=True)
class Weigher:
    """Draws the latent variables for any hyperparameters."""

    structure: Structure
    anchors: tuple[Anchor, ...]
    way: Way

    def approximate(self, hyper: NDArray) -> Gaussians:
        """The conditional laws, found from the nearest anchor's and only as well as is needed."""
        distances = np.array([each.peak.distance(hyper) for each in self.anchors])
        layout, nearest = self.structure.layout, distances.argmin(axis=0)
        start, width = np.empty((2, len(hyper), layout.size))
        for at, each in enumerate(self.anchors):
            own = nearest == at
            share = np.fmin(1, (_TRUSTED + np.sqrt(hyper.shape[1])) / distances[at, own, None])
            start[own] = each.central.mode + share * (hyper[own] - each.peak.position) @ each.drift
            width[own] = each.central.width
        tolerance = 0.02 * layout.size
        split = self.structure.split
        return approximate(split, layout, hyper, start, width, tolerance=tolerance, steps=10)

    def weigh(self, hyper: NDArray, rng: np.random.Generator) -> Weighed:
        """One draw for each row."""
        copies = self.way.evaluations if isinstance(self.way, Quadrature) else 1
        batches = self.structure.batches(len(hyper), copies)
        parts = [vars(self.draw(self.approximate(hyper[x]), rng)).values() for x in batches]
        return Weighed(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def draw(self, gaussians: Gaussians, rng: np.random.Generator) -> Weighed:
        """One draw for each approximation."""
        split, sharpness = self.structure.split, gaussians.sharpness
        latent, log_factor = self.way.draw(split, gaussians, rng)
        positions = split.join(gaussians.hyper, latent)
        split.bridge.tally.evaluations += len(positions)
        prior, likelihood = split.bridge.target.log_density(positions)
        estimate = prior + likelihood + log_factor
        estimate = np.where(np.isfinite(estimate) & (sharpness < 1), estimate, -np.inf)
        return Weighed(positions, estimate, prior, likelihood, sharpness)


@np.errstate(all="ignore")
def measure(
    weigher: Weigher, reference: Reference, size: int, seed: np.random.SeedSequence
) -> Block:
    """One block of independent replicates, each of ``size`` particles."""
    rng, structure = np.random.default_rng(seed), weigher.structure.with_own_tally()
    hyper = reference.draw(SETTINGS.block_size * size, rng)
    drawn = replace(weigher, structure=structure).weigh(hyper, rng)
    log_ratio = drawn.log_marginal - reference.log_density(hyper)
    log_ratio[~np.isfinite(log_ratio)] = -np.inf
    return Block(
        positions=drawn.positions,
        log_weights=log_ratio - np.log(size),
        log_prior=drawn.log_prior,
        log_likelihood=drawn.log_likelihood,
        log_ratio=log_ratio,
        nan_count=int((np.isnan(drawn.log_likelihood) & np.isfinite(drawn.log_prior)).sum()),
        evaluations=structure.split.bridge.evaluations,
    )
