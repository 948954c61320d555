"""Find the posterior by tempering from the prior. The run can be crude."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.records.fit import Schedule
from pymc_lupi.sampler.bridge import Bridge
from pymc_lupi.sampler.prior import draw_possible
from pymc_lupi.sampler.settings import SETTINGS
from pymc_lupi.sampler.target import Target, is_smooth
from pymc_lupi.sampler.tempering import schedule, temper
from pymc_lupi.sampler.tuning import mix


@dataclass(frozen=True)
class Exploration:
    """One chain's equally weighted draws, as natural positions."""

    positions: NDArray
    schedule: Schedule
    evaluations: int
    finished: bool  # False if the budget ran out on the way.


@np.errstate(all="ignore")
def explore(
    target: Target, budget: float, seed: np.random.SeedSequence, islands: int = 1
) -> Exploration:
    """Run one chain, whole or as small islands that each settle in a mode of their own."""
    rng, bridge = np.random.default_rng(seed), Bridge(target, None)
    size, pace = islands * SETTINGS.island_size, SETTINGS.island_pace
    if islands == 1:
        # Moves without a gradient need more particles.
        wanted = SETTINGS.chain.at(target.cost) * (1 if is_smooth(target) else 2)
        size, pace = int(max(wanted, min(2 * target.space.dim, 512))), SETTINGS.chain_pace
    state, stages = temper(bridge, draw_possible(bridge, size, rng), pace, budget, rng, islands)
    finished = bridge.evaluations <= budget or stages[-1].ess > 0.2
    state, _ = mix(replace(state, beta=1.0), rng)
    natural, _ = state.bridge.target.to_natural(state.particles.positions)
    return Exploration(natural, schedule(stages), bridge.evaluations, finished)
