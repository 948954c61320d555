"""Markov moves of all the particles at once. Each leaves the tempered density invariant."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.sampler.bridge import Bridge, Particles
from pymc_lupi.sampler.labels import draw_labels
from pymc_lupi.sampler.settings import SETTINGS
from pymc_lupi.sampler.target import Target


@dataclass(frozen=True)
class MoveSettings:
    """What tuning learns for the moves. A factor is a lower one, of the columns' covariance."""

    factor: NDArray
    step: float
    walk_factor: NDArray
    walk_step: float
    count_scales: NDArray
    label_table: NDArray  # For each label, the probabilities from which a new value is proposed.
    label_block: float  # How many labels one proposal redraws.


@dataclass(frozen=True)
class State:
    """Particles at one temperature of a bridge, and the settings that move them."""

    bridge: Bridge
    particles: Particles
    beta: float
    settings: MoveSettings


type Move = Callable[[State, np.random.Generator], tuple[State, float]]
"""Gives the new state, and the share of its proposals that were accepted."""


def moves_for(target: Target) -> list[Move]:
    """Moves that between them reach every column. The last does most of the work."""
    space, smooth = target.space, target.differentiable
    needed = {
        relabel: space.labels.size,
        shift_counts: space.counts.size,
        random_walk: space.counts.size or (space.continuous.size and not smooth),
        hamiltonian: smooth,
    }
    return [move for move in needed if needed[move]]


def sweep(state: State, rng: np.random.Generator) -> tuple[State, dict[Move, float]]:
    """Make each move once. Also gives their acceptance rates, in order."""
    rates = {}
    for move in moves_for(state.bridge.target):
        state, rates[move] = move(state, rng)
    return state, rates


def hamiltonian(state: State, rng: np.random.Generator) -> tuple[State, float]:
    """One leapfrog trajectory in the continuous columns."""
    bridge, factor, size = state.bridge, state.settings.factor, state.settings.step
    if state.particles.gradient is None:
        state = replace(state, particles=bridge.evaluate(state.particles.positions, state.beta))
    space, moved = bridge.target.space, state.particles
    columns = slice(None) if space.continuous.size == space.dim else space.continuous
    step = size * _jitter(len(moved), rng)
    momentum = start = rng.standard_normal((len(moved), len(factor)))
    for leap in range(int(np.clip(round(SETTINGS.trajectory / size), 2, SETTINGS.most_leapfrogs))):
        momentum = momentum + (step if leap else step / 2) * (moved.gradient @ factor)
        moved = bridge.evaluate(moved.shifted(columns, step * (momentum @ factor.T)), state.beta)
    momentum = momentum + step / 2 * (moved.gradient @ factor)
    kinetic = (np.square(start).sum(axis=1) - np.square(momentum).sum(axis=1)) / 2
    return _metropolis(state, moved, rng, kinetic)


def random_walk(state: State, rng: np.random.Generator) -> tuple[State, float]:
    """Gaussian steps in all the real columns together."""
    target, settings, count = state.bridge.target, state.settings, len(state.particles)
    columns = target.space.real
    rates = np.empty(2 if target.differentiable else min(2 + columns.size, SETTINGS.most_proposals))
    for at in range(len(rates)):
        noise = rng.standard_normal((count, columns.size)) @ settings.walk_factor.T
        moved = state.particles.shifted(columns, settings.walk_step * _jitter(count, rng) * noise)
        state, rates[at] = _metropolis(state, state.bridge.evaluate(moved), rng)
    return state, float(rates.mean())


def shift_counts(state: State, rng: np.random.Generator) -> tuple[State, float]:
    """Gaussian steps in one count at a time."""
    columns, count = state.bridge.target.space.counts, len(state.particles)
    rates = np.full(columns.size, np.nan)
    for at in rng.permutation(columns.size)[: SETTINGS.most_proposals]:
        scale = state.settings.count_scales[at] * np.exp(rng.uniform(-1, 1, count))
        moved = state.particles.shifted(columns[at], scale * rng.standard_normal(count))
        state, rates[at] = _metropolis(state, state.bridge.evaluate(moved), rng)
    return state, float(np.nanmean(rates))


def relabel(state: State, rng: np.random.Generator) -> tuple[State, float]:
    """Redraw blocks of labels from their table."""
    columns, table, rates = state.bridge.target.space.labels, state.settings.label_table, []
    count = round(columns.size / state.settings.label_block)
    for block in np.array_split(rng.permutation(columns.size), count)[: SETTINGS.most_proposals]:
        moved = state.particles.positions.copy()
        old, new = moved[:, columns[block]].astype(int), draw_labels(table[block], len(moved), rng)
        moved[:, columns[block]] = new
        hastings = np.log(table[block, old] / table[block, new]).sum(axis=1)
        state, rate = _metropolis(state, state.bridge.evaluate(moved), rng, hastings)
        rates.append(rate)
    return state, float(np.mean(rates))


def _metropolis(
    state: State, new: Particles, rng: np.random.Generator, correction: NDArray | float = 0.0
) -> tuple[State, float]:
    log_ratio = new.log_density(state.beta) - state.particles.log_density(state.beta) + correction
    accepted = -rng.standard_exponential(len(new)) < log_ratio
    return replace(state, particles=state.particles.where(accepted, new)), float(accepted.mean())


def _jitter(count: int, rng: np.random.Generator) -> NDArray:
    """A random factor on each particle's step."""
    tiny = rng.random(count) < SETTINGS.tiny_steps
    return np.exp(rng.uniform(np.where(tiny, -4.0, -0.3), 0.3))[:, None]
