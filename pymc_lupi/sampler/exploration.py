"""Find the posterior by tempering from the prior. The run can be crude."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.records.fit import Schedule
from pymc_lupi.sampler.centring import recentre
from pymc_lupi.sampler.paths import Particles, Path
from pymc_lupi.sampler.prior import draw_possible
from pymc_lupi.sampler.target import Target
from pymc_lupi.sampler.tempering import Pace, schedule, temper
from pymc_lupi.sampler.tuning import mix
from pymc_lupi.sampler.weights import resample_groups

ISLAND = 16
"""Particles on one island."""
RECENTRE_AFTER = 4
"""Coordinates are chosen again when the temperature has grown by this factor."""


@dataclass(frozen=True)
class Exploration:
    """One chain's equally weighted draws, as natural positions."""

    positions: NDArray
    schedule: Schedule
    evaluations: int
    finished: bool
    """False if the budget ran out on the way."""


def chain_size(target: Target) -> int:
    """Particles per chain: more where they are cheap, and where moves have no gradient."""
    space = target.space
    blind = not target.differentiable or space.continuous.size < space.dim
    affordable = np.clip(1.5e5 / target.cost, 64, 256)
    return int(max(affordable * (2 if blind else 1), min(2 * space.dim, 512)))


@np.errstate(all="ignore")
def explore(
    target: Target, budget: float, seed: np.random.SeedSequence, islands: int = 1
) -> Exploration:
    """Run one chain, whole or as small islands that each settle in a mode of their own."""
    rng, path = np.random.default_rng(seed), Path(target)
    size = chain_size(target) if islands == 1 else islands * ISLAND
    particles = draw_possible(path, size, rng)
    straightened = 0.0

    def straighten(particles: Particles, beta: float) -> Particles:
        nonlocal straightened
        if 0 < beta < min(RECENTRE_AFTER * straightened, 1):
            return particles
        straightened = beta
        natural, _ = path.target.to_natural(particles.positions)
        old, path.target = path.target, recentre(path, natural, beta, rng)
        moved = path.evaluate(path.target.from_natural(natural))
        if np.isfinite(moved.rise).mean() > 0.5:
            alive = np.where(np.isfinite(moved.rise), 0.0, -np.inf)
            return moved[resample_groups(alive.reshape(islands, -1), rng)]
        path.target = old
        return particles

    hierarchical = target.space.hierarchical.size and target.differentiable
    if hierarchical:
        particles = straighten(particles, 0.0)
    pace = Pace(ess=0.35 if islands == 1 else 0.5, most_sweeps=3, budget=budget, islands=islands)
    particles, stages = temper(path, particles, pace, rng, straighten if hierarchical else None)
    finished = path.evaluations <= budget or stages[-1].ess > 0.2
    particles, *_ = mix(path, particles, 1.0, stages[-1].kernel, rng, most_sweeps=3)
    natural, _ = path.target.to_natural(particles.positions)
    return Exploration(natural, schedule(stages), path.evaluations, finished)
