"""Draw from the prior, also where PyMC's own draws do not follow its density."""

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.errors import LupiError
from pymc_lupi.sampler.bridge import Bridge, Particles
from pymc_lupi.sampler.settings import SETTINGS
from pymc_lupi.sampler.target import Target
from pymc_lupi.sampler.tempering import temper
from pymc_lupi.sampler.tuning import initial_state, mix


def draw_limit(target: Target) -> int:
    """How many prior draws to try before giving up on finding possible ones."""
    return int(SETTINGS.prior_draws.at(target.cost))


def draw_possible(bridge: Bridge, count: int, rng: np.random.Generator) -> Particles:
    """Prior draws whose likelihood is above zero, repeated if too few can be found."""
    target, size = bridge.target, count
    found: list[Particles] = []
    limit = bridge.evaluations + max(draw_limit(target), 4 * count)
    while sum(map(len, found)) < count and bridge.evaluations < limit:
        particles = bridge.evaluate(target.space.spread_counts(target.draw(size, rng), rng))
        found.append(particles[particles.possible & np.isfinite(particles.positions).all(axis=1)])
        size = min(2 * size, 2**16)
        rare = len(found) == 4 and sum(map(len, found)) < count / 8
        if rare and (inside := temper_inside(bridge, count, rng)):
            found = [inside]
            break
    particles = Particles.concatenate(found)
    if not len(particles):
        raise LupiError(
            "Almost no draw from the prior makes the data possible. "
            "Soften the likelihood's hard limits, or move the prior to where they hold."
        )
    particles = particles[np.arange(count) % len(particles)]
    return particles if target.draws_exactly else _burn_in(bridge, particles, rng)


def temper_inside(bridge: Bridge, count: int, rng: np.random.Generator) -> Particles | None:
    """Draws inside hard constraints that hold on too little of the prior to be met by chance."""
    if (relaxed := bridge.target.relaxed()) is None:
        return None
    soft, size = Bridge(relaxed, None, bridge.tally), max(count, 256)
    state, _ = temper(soft, draw_possible(soft, size, rng), SETTINGS.chain_pace, 1000 * size, rng)
    natural, _ = state.bridge.target.to_natural(state.particles.positions)
    inside = bridge.evaluate(rng.permutation(natural)).without_impossible()
    return inside if len(inside) >= SETTINGS.fewest_draws else None


def draw_prior(target: Target, count: int, rng: np.random.Generator) -> NDArray:
    """Natural positions from the prior, for a target whose likelihood rules nothing out."""
    with np.errstate(all="ignore"):
        return draw_possible(Bridge(target, None), max(count, 256), rng).positions[:count]


def _burn_in(bridge: Bridge, particles: Particles, rng: np.random.Generator) -> Particles:
    """Run MCMC on the prior until the cloud stops changing."""
    state, history = initial_state(bridge, particles, 0.0), []
    noise = 0.3 * np.sqrt(bridge.target.space.dim)
    for _ in range(80):
        state, _ = mix(state, rng, most_sweeps=2)
        log_volume = np.log(np.diag(state.settings.factor)).sum()
        history.append((np.median(state.particles.log_base), log_volume))
        if len(history) >= 6 and np.abs(np.subtract(history[-1], history[-5])).max() < noise:
            break
    return state.particles
