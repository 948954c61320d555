"""Markov moves of all the particles at once, and their tuning."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.smc import moves
from pymc_lupi.smc.bridge import Bridge, Particles
from pymc_lupi.smc.reference import draw_labels, fit_table, refit_factor, winsorise
from pymc_lupi.smc.settings import SETTINGS
from pymc_lupi.smc.target import Target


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


@dataclass(frozen=True)
class Mixing:
    """The sweeps that it took, and the main move's last acceptance rate."""

    sweeps: int
    acceptance: float


def initial_state(bridge: Bridge, particles: Particles, beta: float) -> State:
    """The particles with a first guess at the settings, from each column's spread."""
    space, spread = bridge.target.space, winsorise(particles.positions).std(axis=0)
    spread = np.where(spread > 0, spread, 1e-3 * (1 + np.abs(particles.positions[0])))
    settings = MoveSettings(
        factor=np.diag(spread[space.continuous]),
        step=max(space.continuous.size, 2) ** -0.25,
        walk_factor=np.diag(spread[space.real]),
        walk_step=2.0 / np.sqrt(max(space.real.size, 1)),
        count_scales=spread[space.counts],
        label_table=np.empty((0, 0)),
        label_block=1.0,
    )
    return State(bridge, particles, beta, settings)


def mix(state: State, rng: np.random.Generator, most_sweeps: int = 3) -> tuple[State, Mixing]:
    """Tune and move until the ranks of the particles' densities have lost their correlation."""
    state = _refit(state)
    before, sweeps = _ranks(state), 0
    for _ in range(most_sweeps + 8):
        state, rates = moves.sweep(state, rng)
        state = replace(state, settings=_rescale(state.settings, rates))
        acceptance = next(reversed(rates.values()), 1.0)
        sweeps += acceptance > SETTINGS.stuck_acceptance
        if sweeps >= most_sweeps or (sweeps and before @ _ranks(state) < SETTINGS.rank_correlation):
            break
    return state, Mixing(max(sweeps, 1), acceptance)


def _ranks(state: State) -> NDArray:
    """Centred ranks of unit length, so that a dot product is a correlation."""
    density = state.particles.log_ratio if state.beta else state.particles.log_base
    ranks = np.argsort(np.argsort(density)) - (len(density) - 1) / 2
    return ranks / np.linalg.norm(ranks)


def _refit(state: State) -> State:
    """Fit the moves' shapes to the particles, whose gradients are taken at this temperature."""
    target, settings, particles = state.bridge.target, state.settings, state.particles
    space, positions = target.space, particles.positions
    state.bridge.count_factorisations(3)
    if target.differentiable:
        particles = state.bridge.evaluate(positions, state.beta)
        factor = refit_factor(settings.factor, positions[:, space.continuous], particles.gradient)
        settings = replace(settings, factor=factor)
    if space.counts.size or not target.differentiable:
        factor = refit_factor(settings.walk_factor, positions[:, space.real], None)
        scales = winsorise(positions[:, space.counts]).std(axis=0).clip(min=0.7)
        settings = replace(settings, walk_factor=factor, count_scales=scales)
    weights = np.full(len(positions), 1 / len(positions))
    table = fit_table(positions[:, space.labels], space.levels, weights, pseudo_count=0.1)
    return replace(state, particles=particles, settings=replace(settings, label_table=table))


def _rescale(settings: MoveSettings, rates: dict[Move, float]) -> MoveSettings:
    def change(move: Move, aim: float) -> float:
        rate = rates.get(move, aim)
        return 0.25 if rate < 0.12 * aim / 0.7 else np.exp(1.2 * (rate - aim))

    step = settings.step * change(moves.hamiltonian, SETTINGS.hamiltonian_acceptance)
    walk_step = settings.walk_step * change(moves.random_walk, SETTINGS.walk_acceptance)
    block = settings.label_block * change(moves.relabel, SETTINGS.label_acceptance) ** 1.5
    return replace(
        settings,
        step=float(np.clip(step, 1e-12, 1.2)),
        walk_step=float(np.clip(walk_step, 1e-12, 3.0)),
        label_block=float(np.clip(block, 1, max(len(settings.label_table), 1))),
    )
