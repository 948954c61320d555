"""Adaptive tempering: carry particles along a bridge, in steps as long as the weights allow.

Each step raises the temperature until only a set share of the particles stays effective. The
particles are then resampled by their weights, and moved at the new temperature. Choosing steps and
moves from the particles themselves biases the evidence, so these runs only find the posterior and
tune the frozen run. The particles that start from the prior are drawn here too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from pymc_lupi.errors import LupiError
from pymc_lupi.results.evidence import TemperingPath
from pymc_lupi.smc import settings
from pymc_lupi.smc.bridge import Bridge, Particles, recentre
from pymc_lupi.smc.importance import effective_size, resample_groups
from pymc_lupi.smc.moves import Mixing, MoveTuning, Population, initial_state, mix, run_chains
from pymc_lupi.smc.settings import Pace
from pymc_lupi.smc.target import Target, around_initial


@dataclass(frozen=True)
class TemperingStep:
    """One temperature of a run, with the moves that were tuned there."""

    beta: float
    ess: float
    tuning: MoveTuning
    mixing: Mixing
    target: Target
    """In the coordinates that the moves were tuned in."""


def temper(
    bridge: Bridge,
    particles: Particles,
    pace: Pace,
    budget: float,
    rng: np.random.Generator,
    islands: int = 1,
) -> tuple[Population, list[TemperingStep]]:
    """Carry particles from β = 0 to β = 1, and jump there once ``budget`` evaluations are spent.

    ``islands`` are resampled apart, so that none takes over the others. On a bridge from the
    prior, a hierarchical target changes its coordinates on the way.
    """
    target, recentred_at = bridge.target, 0.0
    recentres = target.space.hierarchical.size and target.differentiable and not bridge.reference
    if recentres:
        bridge, particles = _recentred(bridge, particles, 0.0, islands, rng)
    state, stages = initial_state(bridge, particles, 0.0), []
    limit = bridge.evaluations + budget
    beta = 0.0
    while beta < 1:
        step = 1 - beta
        log_ratio = state.particles.log_ratio.reshape(islands, -1)
        log_ratio = log_ratio - np.nan_to_num(log_ratio.max(axis=1, keepdims=True), neginf=0.0)
        if bridge.evaluations < limit:
            step = next_step(log_ratio.ravel(), step, pace.ess)
        beta = 1.0 if step == 1 - beta else max(beta + step, beta * (1 + 1e-9))
        ess = float(effective_size(step * log_ratio.ravel())) / log_ratio.size
        particles = state.particles[resample_groups(step * log_ratio, rng)]
        if recentres and beta >= min(settings.RECENTRE_AFTER * recentred_at, 1):
            bridge, particles = _recentred(bridge, particles, beta, islands, rng)
            recentred_at = beta
        sweeps = pace.sweeps if bridge.evaluations < limit else 1
        state, mixing = mix(Population(bridge, particles, beta, state.tuning), rng, sweeps)
        stages.append(TemperingStep(beta, ess, state.tuning, mixing, bridge.target))
    return state, stages


def next_step(log_ratio: NDArray, longest: float, share: float) -> float:
    """The step in temperature at which ``share`` of the living particles stay effective."""
    log_ratio = log_ratio[np.isfinite(log_ratio)]
    log_ratio = log_ratio - log_ratio.max()

    def surplus(log_step: float) -> float:
        weights = np.exp(np.exp(log_step) * log_ratio)
        return float(weights.sum() ** 2 / (weights @ weights) - share * log_ratio.size)

    if surplus(np.log(longest)) >= 0:
        return longest
    # A wide prior can need a first step of 1e-12 or less, so search on a relative scale.
    shortest = np.log(1e-3) - np.log(-log_ratio.min())
    return float(np.exp(optimize.brentq(surplus, shortest, np.log(longest), xtol=0.02)))


def _recentred(
    bridge: Bridge, particles: Particles, beta: float, islands: int, rng: np.random.Generator
) -> tuple[Bridge, Particles]:
    """Change to coordinates that suit this temperature, unless that loses most particles."""
    natural, _ = bridge.target.to_natural(particles.positions)
    new = recentre(bridge, natural, beta, rng)
    moved = new.evaluate(new.target.from_natural(natural))
    if moved.possible.mean() <= 0.5:
        return bridge, particles
    log_weights = np.where(moved.possible, 0.0, -np.inf).reshape(islands, -1)
    return new, moved[resample_groups(log_weights, rng)]


def schedule(stages: Sequence[TemperingStep]) -> TemperingPath:
    """The stages as a record."""
    return TemperingPath(
        temperatures=tuple(float(stage.beta) for stage in stages),
        ess=tuple(stage.ess for stage in stages),
        acceptance=tuple(stage.mixing.acceptance for stage in stages),
    )


def draw_limit(target: Target) -> int:
    """How many prior draws to try before giving up on finding possible ones."""
    return int(settings.PRIOR_DRAWS.at(target.cost))


def draw_possible(bridge: Bridge, count: int, rng: np.random.Generator) -> Particles:
    """Prior draws whose likelihood is above zero, repeated if too few can be found."""
    target, size = bridge.target, count
    found: list[Particles] = []
    limit = bridge.evaluations + max(draw_limit(target), 4 * count)
    while sum(map(len, found)) < count and bridge.evaluations < limit:
        particles = bridge.draw(size, rng)
        found.append(particles[particles.possible & np.isfinite(particles.positions).all(axis=1)])
        size = min(2 * size, 2**16)
        rare = len(found) == 4 and sum(map(len, found)) < count / 8
        inside = temper_inside(bridge, count, rng) if rare else None
        if inside:
            found = [inside]
            break
        if rare and not np.isfinite(particles.positions).all(axis=1).any():
            break
    particles, exact = Particles.concatenate(found), target.draws_exactly
    if not len(particles):
        particles, exact = bridge.evaluate(around_initial(target, count, rng)), False
        particles = particles.without_impossible()
    if not len(particles):
        raise LupiError(
            "Almost no draw from the prior makes the data possible. "
            "Soften the likelihood's hard limits, or move the prior to where they hold."
        )
    particles = particles[np.arange(count) % len(particles)]
    return particles if exact else _burn_in(bridge, particles, rng)


def temper_inside(bridge: Bridge, count: int, rng: np.random.Generator) -> Particles | None:
    """Draws inside hard constraints that hold on too little of the prior to be met by chance."""
    relaxed = bridge.target.relaxed()
    if relaxed is None:
        return None
    soft, size = Bridge(relaxed, None, bridge.tally), max(count, 256)
    state, _ = temper(soft, draw_possible(soft, size, rng), settings.CHAIN_PACE, 1000 * size, rng)
    natural, _ = state.bridge.target.to_natural(state.particles.positions)
    inside = bridge.evaluate(rng.permutation(natural)).without_impossible()
    return inside if len(inside) >= settings.FEWEST_DRAWS else None


def draw_prior(target: Target, count: int, rng: np.random.Generator) -> NDArray:
    """Natural positions from the prior, for a target whose likelihood rules nothing out."""
    with np.errstate(all="ignore"):
        return draw_possible(Bridge(target, None), max(count, 256), rng).positions[:count]


def _burn_in(bridge: Bridge, particles: Particles, rng: np.random.Generator) -> Particles:
    """Run MCMC on the prior until the cloud stops changing."""
    chains, history = run_chains(initial_state(bridge, particles, 0.0), rng, most_sweeps=2), []
    noise = 0.3 * np.sqrt(bridge.target.space.dim)
    for state in islice(chains, settings.MOST_BURN_IN_ROUNDS):
        log_volume = np.log(np.diag(state.tuning.factor)).sum()
        history.append((np.median(state.particles.log_base), log_volume))
        if len(history) >= 6 and np.abs(np.subtract(history[-1], history[-5])).max() < noise:
            break
    return state.particles
