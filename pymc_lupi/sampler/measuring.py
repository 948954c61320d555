"""The frozen run. Nothing adapts, so each replicate's evidence is unbiased."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.inference.importance import log_sum_exp, resample_groups
from pymc_lupi.sampler.bridge import Bridge, Particles, Tally
from pymc_lupi.sampler.moves import State, sweep
from pymc_lupi.sampler.planning import Plan
from pymc_lupi.sampler.settings import SETTINGS
from pymc_lupi.sampler.target import Target


@dataclass(frozen=True)
class Block:
    """Some replicates, one after another. Each one's weights sum to its own evidence."""

    positions: NDArray
    log_weights: NDArray
    log_prior: NDArray
    log_likelihood: NDArray
    log_ratio: NDArray
    nan_count: int  # Draws from the reference with a prior above zero and a NaN likelihood.
    evaluations: int


@np.errstate(all="ignore")
def measure(plan: Plan, seed: np.random.SeedSequence) -> Block:
    """Run one block of independent replicates, as a single batch."""
    rng, bridge = np.random.default_rng(seed), replace(plan.bridge, tally=Tally())
    count, size = SETTINGS.block_size, plan.size
    if bridge.reference is None:
        bridge = replace(bridge, target=bridge.target.recentred(None))
        drawn = bridge.target.space.spread_counts(bridge.target.draw(count * size, rng), rng)
        particles = bridge.evaluate(drawn)
    else:
        particles = bridge.evaluate(bridge.reference.draw(count * size, rng))
    nan_count = int(np.isnan(particles.log_likelihood).sum())
    beta, log_z = 0.0, np.zeros((count, 1))
    for stage in plan.stages[:-1]:
        log_weights = ((stage.beta - beta) * particles.log_ratio).reshape(count, size)
        log_z += log_sum_exp(log_weights)[:, None] - np.log(size)
        # The gradients belong to the last temperature.
        particles = replace(particles[resample_groups(log_weights, rng)], gradient=None)
        bridge, particles = _in_coordinates_of(stage.target, bridge, particles)
        state = State(bridge, particles, stage.beta, stage.settings)
        for _ in range(stage.mixing.sweeps):
            state, _ = sweep(state, rng)
        particles, beta = state.particles, state.beta
    log_weights = log_z + ((1 - beta) * particles.log_ratio).reshape(count, size)
    natural, log_jacobian = bridge.target.to_natural(particles.positions)
    return Block(
        positions=natural,
        log_weights=log_weights.ravel() - np.log(size),
        log_prior=particles.log_density(1.0) - particles.log_likelihood - log_jacobian,
        log_likelihood=particles.log_likelihood,
        log_ratio=particles.log_ratio,
        nan_count=nan_count,
        evaluations=bridge.evaluations,
    )


def _in_coordinates_of(
    target: Target, bridge: Bridge, particles: Particles
) -> tuple[Bridge, Particles]:
    """On the way from the prior, a hierarchical target's coordinates follow the temperature."""
    if target is bridge.target:
        return bridge, particles
    natural, _ = bridge.target.to_natural(particles.positions)
    bridge = replace(bridge, target=target)
    return bridge, bridge.evaluate(target.from_natural(natural))
