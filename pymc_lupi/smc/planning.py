"""Pilot runs that improve the reference and then freeze the sampler. Their draws are discarded."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.smc.bridge import Bridge, Particles
from pymc_lupi.smc.importance import effective_size
from pymc_lupi.smc.moves import initial_state, mix
from pymc_lupi.smc.reference import Reference
from pymc_lupi.smc.reference_fit import fit_reference
from pymc_lupi.smc.settings import SETTINGS
from pymc_lupi.smc.tempering import Stage, temper


@dataclass(frozen=True)
class Plan:
    """A frozen sampler: a bridge from a reference or the prior, and the stages on the way."""

    bridge: Bridge
    stages: tuple[Stage, ...] = ()
    cost: float = 0.0
    """Of one particle, where that may limit their number."""
    latent: int = 0
    """On the latent route, the columns that the reference leaves to a conditional law."""

    @property
    def size(self) -> int:
        """The particles in a replicate."""
        return 2 ** int(np.log2(SETTINGS.replicate.at(max(self.cost, 1))))


@dataclass(frozen=True)
class Pilot:
    """Draws from a bridge's reference, whose ``log_ratio`` is their log weight."""

    bridge: Bridge[Reference]
    particles: Particles
    ess: float


def unreached_share(
    bridge: Bridge, known: NDArray, largest: float, rng: np.random.Generator
) -> float:
    """The share of known posterior draws whose log weight is above the ``largest`` one drawn."""
    if not len(known):
        return 0.0
    particles, state = bridge.evaluate(known).without_impossible(), None
    for _ in range(4):
        share = float(np.mean(particles.log_ratio > largest + 0.1)) if len(particles) else 1.0
        if share < SETTINGS.notable_unreached / 2 or len(particles) < SETTINGS.fewest_draws:
            break
        # Stragglers of a crude run catch up when they are moved. Real mass stays.
        state, _ = mix(state or initial_state(bridge, particles, 1.0), rng)
        particles = state.particles
    return share


def run_pilot(bridge: Bridge[Reference], known: NDArray, rng: np.random.Generator) -> Pilot:
    """Measure the efficiency of the bridge's reference. ``known`` holds posterior draws."""
    wanted = max(12 * bridge.target.space.dim, 64 * len(bridge.reference.components))
    least = min(each.at(bridge.target.cost) for each in (SETTINGS.pilot, SETTINGS.costly_pilot))
    size = int(np.clip(wanted, least, 8192))
    particles = bridge.evaluate(bridge.reference.draw(size, rng))
    ess, largest = float(effective_size(particles.log_ratio)) / size, particles.log_ratio.max()
    known, usable = known[:: 2 + len(known) // 512], SETTINGS.usable_ess
    if ess >= usable and unreached_share(bridge, known, largest, rng) > SETTINGS.notable_unreached:
        # Its weights look even only because its draws have not reached the heavy ones.
        ess = 0.9 * usable
    return Pilot(bridge, particles, ess)


def refine(
    bridge: Bridge[Reference],
    known: NDArray,
    budget: float,
    rng: np.random.Generator,
    scouts: int | None = None,
    refits: int = SETTINGS.most_refits,
) -> Pilot:
    """Refit the reference on tempered pilots while that helps; return the best one's pilot.

    The first refit tempers only ``scouts`` particles, which is enough for a mere shift.
    """
    fitted, limit = bridge.reference, bridge.evaluations + budget
    best = pilot = run_pilot(bridge, known, rng)
    for refit in range(refits):
        left = limit - bridge.evaluations
        if best.ess >= SETTINGS.good_ess or left <= 0 or not pilot.ess:
            break
        start = pilot.particles[: None if refit else scouts]
        start = start if start.possible.sum() > SETTINGS.fewest_draws else pilot.particles
        draws = temper(pilot.bridge, start, SETTINGS.refit_pace, left, rng)[0].particles
        fitted = fit_reference(bridge.target.space, draws, rng, start=fitted)
        bridge.count_factorisations(SETTINGS.fit_factorisations * len(fitted.components))
        blended = fitted.blend(bridge.reference.components, SETTINGS.defensive_share)
        pilot = run_pilot(bridge.starting_at(blended), draws.positions, rng)
        stalled = refit and pilot.ess < 1.3 * best.ess
        # While the weights are degenerate their ESS is noise, and the later fit is the better bet.
        if pilot.ess > best.ess or best.ess * len(best.particles) < 10:
            best = pilot
        if stalled:
            break
    return best


def freeze(pilot: Pilot, budget: float, rng: np.random.Generator, *, careful: bool) -> Plan:
    """One importance step if that will do; else stages tuned on the pilot."""
    if not pilot.ess or (pilot.ess >= SETTINGS.usable_ess and not careful):
        return Plan(pilot.bridge, cost=pilot.bridge.target.cost)
    pace = SETTINGS.careful_pace if careful else SETTINGS.bridge_pace
    start = pilot.particles[: max(512, 3 * pilot.bridge.target.space.dim)]
    start = start if start.possible.sum() > 32 else pilot.particles
    return Plan(pilot.bridge, tuple(temper(pilot.bridge, start, pace, budget, rng)[1]))


def freeze_from_prior(bridge: Bridge, budget: float, rng: np.random.Generator) -> Plan | None:
    """A longer way, whose start has all the prior's funnels and spikes, which no reference has."""
    target = bridge.target
    drawn = target.draw(max(512, 3 * target.space.dim), rng)
    start = bridge.evaluate(target.space.spread_counts(drawn, rng))
    if not target.draws_exactly or start.possible.mean() < 0.5:
        return None
    state, stages = temper(bridge, start.without_impossible(), SETTINGS.bridge_pace, budget, rng)
    return Plan(state.bridge, tuple(stages))
