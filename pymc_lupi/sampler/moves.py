"""Markov moves of all the particles at once. Each leaves the tempered density invariant."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.sampler.labels import draw_labels
from pymc_lupi.sampler.paths import Particles, Path

MOST_PROPOSALS = 48
"""Of one kind in one sweep."""


@dataclass(frozen=True)
class Kernel:
    """The settings of one sweep of moves."""

    factor: NDArray
    """A lower factor of the continuous columns' covariance, for Hamiltonian moves."""
    step: float
    walk_factor: NDArray
    """The same for all real columns, for random walks."""
    walk_step: float
    count_scales: NDArray
    label_table: NDArray
    """For each label, the probabilities from which a new value is proposed."""
    label_block: float
    """How many labels one proposal redraws."""


@dataclass(frozen=True)
class Acceptance:
    """The share of each kind of proposal that was accepted; None if none was made."""

    hamiltonian: float | None
    walk: float | None
    label: float | None

    @property
    def main(self) -> float:
        """The rate of the move that does most of the work."""
        return next((rate for rate in vars(self).values() if rate is not None), 1.0)


def sweep(
    path: Path, particles: Particles, beta: float, kernel: Kernel, rng: np.random.Generator
) -> tuple[Particles, Acceptance]:
    """Move every column once, by each move that suits it."""
    space, smooth = path.target.space, path.target.differentiable
    label = walk = hamiltonian = None
    if space.labels.size:
        particles, label = _relabel(path, particles, beta, kernel, rng)
    if space.counts.size:
        particles = _shift_counts(path, particles, beta, kernel, rng)
    if space.counts.size or (space.continuous.size and not smooth):
        particles, walk = _walk(path, particles, beta, kernel, rng)
    if smooth:
        particles, hamiltonian = _hamiltonian(path, particles, beta, kernel, rng)
    return particles, Acceptance(hamiltonian, walk, label)


def _metropolis(
    old: Particles, new: Particles, beta: float, bonus: NDArray | float, rng: np.random.Generator
) -> tuple[Particles, float]:
    log_ratio = new.log_density(beta) - old.log_density(beta) + bonus
    accepted = -rng.standard_exponential(len(old)) < log_ratio
    return old.where(accepted, new), float(accepted.mean())


def _jitter(count: int, rng: np.random.Generator) -> NDArray:
    """A factor on each particle's step. A few are tiny, for particles in a narrow place."""
    tiny = rng.random(count) < 0.08
    return np.exp(rng.uniform(np.where(tiny, -4.0, -0.3), 0.3))[:, None]


def _hamiltonian(
    path: Path, particles: Particles, beta: float, kernel: Kernel, rng: np.random.Generator
) -> tuple[Particles, float]:
    if particles.gradient is None:
        particles = path.evaluate(particles.positions, beta)
    space, factor = path.target.space, kernel.factor
    columns = slice(None) if space.continuous.size == space.dim else space.continuous
    step = kernel.step * _jitter(len(particles), rng)
    start = rng.standard_normal((len(particles), len(factor)))
    moved, momentum = particles, start
    # A quarter of a Gaussian's period gives an independent draw.
    for leap in range(int(np.clip(round(1.5 / kernel.step), 2, 10))):
        momentum = momentum + (step if leap else step / 2) * (moved.gradient @ factor)
        positions = moved.positions.copy()
        positions[:, columns] += step * (momentum @ factor.T)
        moved = path.evaluate(positions, beta)
    momentum = momentum + step / 2 * (moved.gradient @ factor)
    bonus = (np.square(start).sum(axis=1) - np.square(momentum).sum(axis=1)) / 2
    return _metropolis(particles, moved, beta, bonus, rng)


def _walk(
    path: Path, particles: Particles, beta: float, kernel: Kernel, rng: np.random.Generator
) -> tuple[Particles, float]:
    columns, rates = path.target.space.real, []
    for _ in range(2 if path.target.differentiable else min(2 + columns.size, MOST_PROPOSALS)):
        noise = rng.standard_normal((len(particles), columns.size)) @ kernel.walk_factor.T
        positions = particles.positions.copy()
        positions[:, columns] += kernel.walk_step * _jitter(len(particles), rng) * noise
        particles, rate = _metropolis(particles, path.evaluate(positions), beta, 0.0, rng)
        rates.append(rate)
    return particles, float(np.mean(rates))


def _shift_counts(
    path: Path, particles: Particles, beta: float, kernel: Kernel, rng: np.random.Generator
) -> Particles:
    columns = path.target.space.counts
    for at in rng.permutation(columns.size)[:MOST_PROPOSALS]:
        positions = particles.positions.copy()
        reach = kernel.count_scales[at] * np.exp(rng.uniform(-1, 1, len(particles)))
        positions[:, columns[at]] += reach * rng.standard_normal(len(particles))
        particles, _ = _metropolis(particles, path.evaluate(positions), beta, 0.0, rng)
    return particles


def _relabel(
    path: Path, particles: Particles, beta: float, kernel: Kernel, rng: np.random.Generator
) -> tuple[Particles, float]:
    """Redraw blocks of labels from their table."""
    columns, table = path.target.space.labels, kernel.label_table
    blocks = np.array_split(rng.permutation(columns.size), round(columns.size / kernel.label_block))
    rates = []
    for block in blocks[:MOST_PROPOSALS]:
        old = particles.positions[:, columns[block]].astype(int)
        new = draw_labels(table[block], len(particles), rng)
        positions = particles.positions.copy()
        positions[:, columns[block]] = new
        bonus = np.log(table[block, old] / table[block, new]).sum(axis=1)
        particles, rate = _metropolis(particles, path.evaluate(positions), beta, bonus, rng)
        rates.append(rate)
    return particles, float(np.mean(rates))
