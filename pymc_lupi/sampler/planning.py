"""Pilot runs that improve the reference and then freeze the sampler. Their draws are discarded."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.sampler.paths import Particles, Path
from pymc_lupi.sampler.reference import Reference
from pymc_lupi.sampler.reference_fit import fit_reference
from pymc_lupi.sampler.tempering import Pace, Stage, temper
from pymc_lupi.sampler.tuning import initial_kernel, mix
from pymc_lupi.sampler.weights import effective_size

GOOD_ESS = 0.15
"""A reference this efficient is not worth refitting."""
USABLE_ESS = 0.05
"""Below this, one importance step is not enough."""
MOST_REFITS = 4
KEPT_SHARE = 0.05
"""What the first reference keeps of a refitted one, so that nothing it saw is forgotten."""
OUTWEIGHING = 0.03


@dataclass(frozen=True)
class Plan:
    """A frozen sampler: the reference, and the stages between it and the posterior."""

    reference: Reference
    stages: tuple[Stage, ...] = ()


@dataclass(frozen=True)
class Pilot:
    """Draws from a reference, whose ``rise`` is their log weight."""

    reference: Reference
    particles: Particles
    ess: float


def outweighing_share(
    path: Path, known: NDArray, log_weights: NDArray, rng: np.random.Generator
) -> float:
    """The share of known posterior draws that would outweigh every draw from the reference."""
    particles, kernel = path.evaluate(known), None
    particles = particles[np.isfinite(particles.rise)]
    for _ in range(4):
        share = float(np.mean(particles.rise > log_weights.max() + 0.1)) if len(particles) else 1.0
        if share < OUTWEIGHING / 2 or len(particles) < 24:
            break
        # Stragglers of a crude run catch up when they are moved. Real mass stays.
        kernel = kernel or initial_kernel(path.target.space, particles.positions)
        particles, kernel, *_ = mix(path, particles, 1.0, kernel, rng, most_sweeps=3)
    return share


def refine(
    path: Path, reference: Reference, explored: NDArray, budget: float, rng: np.random.Generator
) -> Pilot:
    """Refit the reference on tempered pilots while that helps; return the best one's pilot."""
    first, fitted, limit = reference, reference, path.evaluations + budget
    best = pilot = _fly(path, reference, explored, rng)
    for refit in range(MOST_REFITS):
        if best.ess >= GOOD_ESS or path.evaluations >= limit or not pilot.ess:
            break
        path.reference = pilot.reference
        pace = Pace(ess=0.5, most_sweeps=3, budget=limit - path.evaluations)
        draws, _ = temper(path, pilot.particles, pace, rng)
        fitted = fit_reference(path.target.space, draws, rng, start=fitted)
        pilot = _fly(path, fitted.blend(first.components, KEPT_SHARE), draws.positions, rng)
        stalled = refit and pilot.ess < 1.3 * best.ess
        # While the weights are degenerate their ESS is noise, and the later fit is the better bet.
        if pilot.ess > best.ess or best.ess * len(best.particles) < 10:
            best = pilot
        if stalled:
            break
    return best


def freeze(
    path: Path, pilot: Pilot, budget: float, rng: np.random.Generator, *, careful: bool
) -> Plan:
    """One importance step if that will do; else a bridge tuned on the pilot."""
    if not pilot.ess or (pilot.ess >= USABLE_ESS and not careful):
        return Plan(pilot.reference)
    path.reference = pilot.reference
    pace = Pace(ess=0.9 if careful else 0.75, most_sweeps=6 if careful else 3, budget=budget)
    start = pilot.particles[: max(512, 3 * path.target.space.dim)]
    start = start if np.isfinite(start.rise).sum() > 32 else pilot.particles
    return Plan(pilot.reference, tuple(temper(path, start, pace, rng)[1]))


def _fly(path: Path, reference: Reference, known: NDArray, rng: np.random.Generator) -> Pilot:
    path.reference = reference
    wanted = max(12 * path.target.space.dim, 64 * len(reference.components))
    size = int(np.clip(wanted, np.clip(4e6 / path.target.cost, 1024, 2048), 8192))
    particles = path.evaluate(reference.draw(size, rng))
    ess = effective_size(particles.rise) / size
    if (
        ess >= USABLE_ESS
        and outweighing_share(path, known[:: 2 + len(known) // 512], particles.rise, rng)
        > OUTWEIGHING
    ):
        # Its weights look even only because its draws have not reached the heavy ones.
        ess = 0.9 * USABLE_ESS
    return Pilot(reference, particles, ess)
