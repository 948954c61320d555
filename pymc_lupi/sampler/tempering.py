"""Adaptive tempering: each step is as long as the weights allow.

Del Moral, Doucet and Jasra (2006), "Sequential Monte Carlo samplers". Adapting biases the
evidence, so these runs only find the posterior and tune the frozen run that measures it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pymc_lupi.records.fit import Schedule
from pymc_lupi.sampler.moves import Kernel
from pymc_lupi.sampler.paths import Particles, Path
from pymc_lupi.sampler.tuning import initial_kernel, mix
from pymc_lupi.sampler.weights import effective_size, next_step, resample_groups


@dataclass(frozen=True)
class Stage:
    """One temperature of a run, with the moves that were tuned there."""

    beta: float
    kernel: Kernel
    sweeps: int
    ess: float
    acceptance: float


@dataclass(frozen=True)
class Pace:
    """How carefully to temper."""

    ess: float
    """The share of the particles that stays effective at each step."""
    most_sweeps: int
    budget: float
    """In evaluations. When it is spent, the run jumps to the end."""
    islands: int = 1
    """Groups of particles that are resampled apart, so that none takes over the others."""


def temper(
    path: Path,
    particles: Particles,
    pace: Pace,
    rng: np.random.Generator,
    before_moving: Callable[[Particles, float], Particles] | None = None,
) -> tuple[Particles, list[Stage]]:
    """Carry particles from β = 0 to β = 1, where they come out equally weighted."""
    kernel = initial_kernel(path.target.space, particles.positions)
    beta, stages, limit = 0.0, [], path.evaluations + pace.budget
    while beta < 1:
        step, rise = 1 - beta, particles.rise.reshape(pace.islands, -1)
        rise = rise - np.nan_to_num(rise.max(axis=1, keepdims=True), neginf=0.0)
        if path.evaluations < limit:
            step = next_step(rise.ravel(), step, pace.ess)
        beta = 1.0 if step == 1 - beta else max(beta + step, beta * (1 + 1e-9))
        ess = effective_size(step * rise.ravel()) / len(particles)
        particles = particles[resample_groups(step * rise, rng)]
        if before_moving:
            particles = before_moving(particles, beta)
        particles, kernel, sweeps, rate = mix(path, particles, beta, kernel, rng, pace.most_sweeps)
        stages.append(Stage(beta, kernel, sweeps, ess, rate))
    return particles, stages


def schedule(stages: Sequence[Stage]) -> Schedule:
    """The stages as a record."""
    return Schedule(
        temperatures=tuple(float(stage.beta) for stage in stages),
        ess=tuple(stage.ess for stage in stages),
        acceptance=tuple(stage.acceptance for stage in stages),
    )
