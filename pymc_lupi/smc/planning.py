"""Pilot runs that improve the reference and then freeze the sampler.

A pilot draws from the reference, and its weights show how well that fits. If it fits badly, the
pilot is tempered to the posterior and the reference is fitted again. If the best reference is still
too poor for one importance step, a last pilot chooses the temperatures and tunes the moves. The
pilots' draws are then discarded, so nothing in the frozen run depends on its own particles.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.smc import settings
from pymc_lupi.smc.bridge import Bridge, Particles
from pymc_lupi.smc.importance import effective_size
from pymc_lupi.smc.moves import initial_state, run_chains
from pymc_lupi.smc.reference import StudentMixture
from pymc_lupi.smc.reference_fit import fit_reference
from pymc_lupi.smc.tempering import TemperingStep, temper


@dataclass(frozen=True)
class FrozenSampler:
    """A frozen sampler: a bridge from a reference or the prior, and the stages on the way."""

    bridge: Bridge
    stages: tuple[TemperingStep, ...] = ()
    cost: float = 0.0
    """The work of one particle, where that may limit their number."""
    latent: int = 0
    """On the latent route, the columns that the reference leaves to a conditional law."""

    @property
    def size(self) -> int:
        """The particles in a replicate."""
        return 2 ** int(np.log2(settings.REPLICATE.at(max(self.cost, 1))))


@dataclass(frozen=True)
class Pilot:
    """Draws from a bridge's reference, whose ``log_ratio`` is their log weight."""

    bridge: Bridge[StudentMixture]
    particles: Particles
    ess: float


def unreached_share(
    bridge: Bridge, known: NDArray, largest: float, rng: np.random.Generator
) -> float:
    """The share of known posterior draws whose log weight is above the ``largest`` one drawn."""
    if not len(known):
        return 0.0
    particles = bridge.evaluate(known).without_impossible()
    if not len(particles):
        return 1.0
    chains = run_chains(initial_state(bridge, particles, 1.0), rng)
    for _ in range(settings.CATCHING_UP_ROUNDS):
        share = float(np.mean(particles.log_ratio > largest + settings.OUTWEIGHING))
        if share < settings.NOTABLE_UNREACHED / 2 or len(particles) < settings.FEWEST_DRAWS:
            break
        # Stragglers of a crude run catch up when they are moved. Real mass stays.
        particles = next(chains).particles
    return share


def run_pilot(bridge: Bridge[StudentMixture], known: NDArray, rng: np.random.Generator) -> Pilot:
    """Measure the efficiency of the bridge's reference. ``known`` holds posterior draws."""
    wanted = max(12 * bridge.target.space.dim, 64 * bridge.reference.size)
    least = min(each.at(bridge.target.cost) for each in (settings.PILOT, settings.COSTLY_PILOT))
    size = int(np.clip(wanted, least, settings.LARGEST_PILOT))
    particles = bridge.draw(size, rng)
    ess = float(effective_size(particles.log_ratio)) / size
    largest = particles.log_ratio.max()
    known, usable = known[:: 2 + len(known) // 512], settings.USABLE_ESS
    if ess >= usable and unreached_share(bridge, known, largest, rng) > settings.NOTABLE_UNREACHED:
        # Its weights look even only because its draws have not reached the heavy ones.
        ess = 0.9 * usable
    return Pilot(bridge, particles, ess)


def refine(
    bridge: Bridge[StudentMixture],
    known: NDArray,
    budget: float,
    rng: np.random.Generator,
    scouts: int | None = None,
    refits: int = settings.MOST_REFITS,
) -> Pilot:
    """Refit the reference on tempered pilots while that helps; return the best one's pilot.

    The first refit tempers only ``scouts`` particles, which is enough for a mere shift.
    """
    fitted, limit = bridge.reference, bridge.evaluations + budget
    best = pilot = run_pilot(bridge, known, rng)
    for refit in range(refits):
        left = limit - bridge.evaluations
        if best.ess >= settings.GOOD_ESS or left <= 0 or not pilot.ess:
            break
        start = pilot.particles[: None if refit else scouts]
        start = start if start.possible.sum() > settings.FEWEST_DRAWS else pilot.particles
        draws = temper(pilot.bridge, start, settings.REFIT_PACE, left, rng)[0].particles
        fitted = fit_reference(bridge.target.space, draws, rng, start=fitted)
        bridge.count_factorisations(settings.FIT_FACTORISATIONS * fitted.size)
        blended = fitted.blend(bridge.reference, settings.DEFENSIVE_SHARE)
        pilot = run_pilot(bridge.starting_at(blended), draws.positions, rng)
        stalled = refit and pilot.ess < settings.LEAST_REFIT_GAIN * best.ess
        # While the weights are degenerate their ESS is noise, and the later fit is the better bet.
        if pilot.ess > best.ess or best.ess * len(best.particles) < 10:
            best = pilot
        if stalled:
            break
    return best


def freeze(
    pilot: Pilot, budget: float, rng: np.random.Generator, *, careful: bool
) -> FrozenSampler:
    """One importance step if that will do; else stages tuned on the pilot."""
    if not pilot.ess or (pilot.ess >= settings.USABLE_ESS and not careful):
        return FrozenSampler(pilot.bridge, cost=pilot.bridge.target.cost)
    pace = settings.CAREFUL_PACE if careful else settings.BRIDGE_PACE
    start = pilot.particles[: max(settings.FEWEST_PARTICLES, 3 * pilot.bridge.target.space.dim)]
    start = start if start.possible.sum() > 32 else pilot.particles
    return FrozenSampler(pilot.bridge, tuple(temper(pilot.bridge, start, pace, budget, rng)[1]))


def freeze_from_prior(
    bridge: Bridge, budget: float, rng: np.random.Generator
) -> FrozenSampler | None:
    """Tune stages from the prior, which is further off but has all its own funnels and spikes."""
    target = bridge.target
    start = bridge.draw(max(settings.FEWEST_PARTICLES, 3 * target.space.dim), rng)
    if not target.draws_exactly or target.space.improper or start.possible.mean() < 0.5:
        return None
    state, stages = temper(bridge, start.without_impossible(), settings.BRIDGE_PACE, budget, rng)
    return FrozenSampler(state.bridge, tuple(stages))
