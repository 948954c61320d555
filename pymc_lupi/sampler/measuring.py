"""The frozen run. Nothing adapts, so each replicate's evidence is unbiased."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.sampler.moves import sweep
from pymc_lupi.sampler.paths import Path
from pymc_lupi.sampler.planning import Plan
from pymc_lupi.sampler.target import Target
from pymc_lupi.sampler.weights import log_sum_exp, resample_groups

REPLICATE = 256
"""Particles in one replicate."""
BLOCK = 8
"""Replicates in one task."""


@dataclass(frozen=True)
class Block:
    """Some replicates, one after another. Each one's weights sum to its own evidence."""

    positions: NDArray
    log_weights: NDArray
    log_prior: NDArray
    log_likelihood: NDArray
    largest_rise: float
    """The largest log ratio of posterior to reference among the particles."""
    not_numbers: int
    """Draws from the reference with a prior above zero and a likelihood that is NaN."""
    evaluations: int


@np.errstate(all="ignore")
def measure(target: Target, plan: Plan, seed: np.random.SeedSequence) -> Block:
    """Run one block of independent replicates, as a single batch."""
    rng, path = np.random.default_rng(seed), Path(target, plan.reference)
    particles = path.evaluate(plan.reference.draw(BLOCK * REPLICATE, rng))
    not_numbers = int(np.isnan(particles.log_likelihood).sum())
    beta, log_z = 0.0, np.zeros((BLOCK, 1))
    for stage in plan.stages[:-1]:
        log_weights = ((stage.beta - beta) * particles.rise).reshape(BLOCK, REPLICATE)
        beta = stage.beta
        log_z += log_sum_exp(log_weights)[:, None] - np.log(REPLICATE)
        # The gradients belong to the last temperature.
        particles = replace(particles[resample_groups(log_weights, rng)], gradient=None)
        for _ in range(stage.sweeps):
            particles, _ = sweep(path, particles, beta, stage.kernel, rng)
    log_weights = log_z + ((1 - beta) * particles.rise).reshape(BLOCK, REPLICATE)
    natural, log_jacobian = target.to_natural(particles.positions)
    log_prior = particles.base + particles.rise - particles.log_likelihood - log_jacobian
    return Block(
        positions=natural,
        log_weights=log_weights.ravel() - np.log(REPLICATE),
        log_prior=log_prior,
        log_likelihood=particles.log_likelihood,
        largest_rise=float(particles.rise.max()),
        not_numbers=not_numbers,
        evaluations=path.evaluations,
    )
