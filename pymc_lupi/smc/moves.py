"""Markov moves of all the particles at once, their tuning, and the chains that they make.

Resampling leaves copies of the same particle, and these moves spread the copies out again. Each is
a Metropolis-Hastings step, so it leaves the density at its temperature unchanged. A sweep makes
each move that the target needs: a Hamiltonian trajectory where there is a gradient, a random walk
where there is none, and steps of their own for counts and labels.

``mix`` also fits the moves to the particles, which biases an evidence. A frozen run therefore
calls only ``sweep``, with a tuning that was learned on other particles.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.smc import settings
from pymc_lupi.smc.bridge import Bridge, Particles
from pymc_lupi.smc.reference import draw_labels, fit_table, refit_factor, winsorise
from pymc_lupi.smc.target import Target


@dataclass(frozen=True)
class MoveTuning:
    """What tuning learns for the moves. A factor is a lower one, of the columns' covariance."""

    factor: NDArray
    step: float
    walk_factor: NDArray
    walk_step: float
    count_scales: NDArray
    label_table: NDArray  # For each label, the probabilities from which a new value is proposed.
    label_block: float  # How many labels one proposal redraws.


@dataclass(frozen=True)
class Population:
    """Particles at one temperature of a bridge, and the tuning of their moves."""

    bridge: Bridge
    particles: Particles
    beta: float
    tuning: MoveTuning


@dataclass(frozen=True)
class Mixing:
    """The sweeps that it took, and the main move's last acceptance rate."""

    sweeps: int
    acceptance: float


type Move = Callable[[Population, np.random.Generator], tuple[Population, float]]
"""Gives the new state, and the share of its proposals that were accepted."""


def run_chains(
    state: Population, rng: np.random.Generator, warm_up: int | None = None, most_sweeps: int = 3
) -> Iterator[Population]:
    """Run each particle as a Markov chain at one temperature, until the caller stops asking.

    After ``warm_up`` rounds of tuning the moves are frozen, and each state is one sweep after the
    last. With no ``warm_up`` the tuning never ends, and each state is one round after the last.
    """
    while warm_up is None:
        state, _ = mix(state, rng, most_sweeps)
        yield state
    for _ in range(warm_up):
        state, _ = mix(state, rng, most_sweeps)
    while True:
        state, _ = sweep(state, rng)
        yield state


def initial_state(bridge: Bridge, particles: Particles, beta: float) -> Population:
    """The particles with a first guess at the tuning, from each column's spread."""
    space, spread = bridge.target.space, winsorise(particles.positions).std(axis=0)
    spread = np.where(spread > 0, spread, 1e-3 * (1 + np.abs(particles.positions[0])))
    tuning = MoveTuning(
        factor=np.diag(spread[space.continuous]),
        step=max(space.continuous.size, 2) ** -0.25,
        walk_factor=np.diag(spread[space.real]),
        walk_step=2.0 / np.sqrt(max(space.real.size, 1)),
        count_scales=spread[space.counts],
        label_table=np.empty((0, 0)),
        label_block=1.0,
    )
    return Population(bridge, particles, beta, tuning)


def mix(
    state: Population, rng: np.random.Generator, most_sweeps: int = 3
) -> tuple[Population, Mixing]:
    """Tune and move until the ranks of the particles' densities have lost their correlation."""
    state = _refit(state)
    before, sweeps = _ranks(state), 0
    for _ in range(most_sweeps + 8):
        state, rates = sweep(state, rng)
        state = replace(state, tuning=_rescale(state.tuning, rates))
        acceptance = next(reversed(rates.values()), 1.0)
        if acceptance > settings.STUCK_ACCEPTANCE:
            sweeps += 1
        if sweeps >= most_sweeps or (sweeps and before @ _ranks(state) < settings.RANK_CORRELATION):
            break
    return state, Mixing(max(sweeps, 1), acceptance)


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


def sweep(state: Population, rng: np.random.Generator) -> tuple[Population, dict[Move, float]]:
    """Make each move once. Also gives their acceptance rates, in order."""
    rates = {}
    for move in moves_for(state.bridge.target):
        state, rates[move] = move(state, rng)
    return state, rates


def hamiltonian(state: Population, rng: np.random.Generator) -> tuple[Population, float]:
    """One leapfrog trajectory in the continuous columns."""
    bridge, factor, size = state.bridge, state.tuning.factor, state.tuning.step
    if state.particles.gradient is None:
        state = replace(state, particles=bridge.evaluate(state.particles.positions, state.beta))
    space, moved = bridge.target.space, state.particles
    columns = slice(None) if space.continuous.size == space.dim else space.continuous
    step = size * _jitter(len(moved), rng)
    momentum = start = rng.standard_normal((len(moved), len(factor)))
    leaps = np.clip(round(settings.TRAJECTORY / size), 2, settings.MOST_LEAPFROGS)
    bridge.count_products(leaps * len(moved))
    for leap in range(leaps):
        momentum = momentum + (step if leap else step / 2) * (moved.gradient @ factor)
        moved = bridge.evaluate(moved.shifted(columns, step * (momentum @ factor.T)), state.beta)
    momentum = momentum + step / 2 * (moved.gradient @ factor)
    kinetic = (np.square(start).sum(axis=1) - np.square(momentum).sum(axis=1)) / 2
    return _metropolis(state, moved, rng, kinetic)


def random_walk(state: Population, rng: np.random.Generator) -> tuple[Population, float]:
    """Gaussian steps in all the real columns together."""
    target, tuning, count = state.bridge.target, state.tuning, len(state.particles)
    columns = target.space.real
    rates = np.empty(2 if target.differentiable else min(2 + columns.size, settings.MOST_PROPOSALS))
    for at in range(len(rates)):
        noise = rng.standard_normal((count, columns.size)) @ tuning.walk_factor.T
        moved = state.particles.shifted(columns, tuning.walk_step * _jitter(count, rng) * noise)
        state, rates[at] = _metropolis(state, state.bridge.evaluate(moved), rng)
    return state, float(rates.mean())


def shift_counts(state: Population, rng: np.random.Generator) -> tuple[Population, float]:
    """Gaussian steps in one count at a time."""
    columns, count = state.bridge.target.space.counts, len(state.particles)
    rates = np.full(columns.size, np.nan)
    for at in rng.permutation(columns.size)[: settings.MOST_PROPOSALS]:
        scale = state.tuning.count_scales[at] * np.exp(rng.uniform(-1, 1, count))
        moved = state.particles.shifted(columns[at], scale * rng.standard_normal(count))
        state, rates[at] = _metropolis(state, state.bridge.evaluate(moved), rng)
    return state, float(np.nanmean(rates))


def relabel(state: Population, rng: np.random.Generator) -> tuple[Population, float]:
    """Redraw blocks of labels from their table."""
    columns, table, rates = state.bridge.target.space.labels, state.tuning.label_table, []
    count = round(columns.size / state.tuning.label_block)
    for block in np.array_split(rng.permutation(columns.size), count)[: settings.MOST_PROPOSALS]:
        moved = state.particles.positions.copy()
        old, new = moved[:, columns[block]].astype(int), draw_labels(table[block], len(moved), rng)
        moved[:, columns[block]] = new
        hastings = np.log(table[block, old] / table[block, new]).sum(axis=1)
        state, rate = _metropolis(state, state.bridge.evaluate(moved), rng, hastings)
        rates.append(rate)
    return state, float(np.mean(rates))


def _metropolis(
    state: Population, new: Particles, rng: np.random.Generator, correction: NDArray | float = 0.0
) -> tuple[Population, float]:
    log_ratio = new.log_density(state.beta) - state.particles.log_density(state.beta) + correction
    accepted = -rng.standard_exponential(len(new)) < log_ratio
    return replace(state, particles=state.particles.where(accepted, new)), float(accepted.mean())


def _jitter(count: int, rng: np.random.Generator) -> NDArray:
    """A random factor on each particle's step."""
    tiny = rng.random(count) < settings.TINY_STEPS
    return np.exp(rng.uniform(np.where(tiny, -4.0, -0.3), 0.3))[:, None]


def _ranks(state: Population) -> NDArray:
    """Centred ranks of unit length, so that a dot product is a correlation."""
    density = state.particles.log_ratio if state.beta else state.particles.log_base
    ranks = np.argsort(np.argsort(density)) - (len(density) - 1) / 2
    return ranks / np.linalg.norm(ranks)


def _refit(state: Population) -> Population:
    """Fit the moves' shapes to the particles, whose gradients are taken at this temperature."""
    target, tuning, particles = state.bridge.target, state.tuning, state.particles
    space, positions = target.space, particles.positions
    state.bridge.count_factorisations(3)
    if target.differentiable:
        particles = state.bridge.evaluate(positions, state.beta)
        factor = refit_factor(tuning.factor, positions[:, space.continuous], particles.gradient)
        tuning = replace(tuning, factor=factor)
    if space.counts.size or not target.differentiable:
        factor = refit_factor(tuning.walk_factor, positions[:, space.real], None)
        scales = winsorise(positions[:, space.counts]).std(axis=0).clip(min=0.7)
        tuning = replace(tuning, walk_factor=factor, count_scales=scales)
    weights = np.full(len(positions), 1 / len(positions))
    table = fit_table(positions[:, space.labels], space.levels, weights, pseudo_count=0.1)
    return replace(state, particles=particles, tuning=replace(tuning, label_table=table))


def _rescale(tuning: MoveTuning, rates: dict[Move, float]) -> MoveTuning:
    def change(move: Move, aim: float) -> float:
        rate = rates.get(move, aim)
        return 0.25 if rate < 0.12 * aim / 0.7 else np.exp(1.2 * (rate - aim))

    step = tuning.step * change(hamiltonian, settings.HAMILTONIAN_ACCEPTANCE)
    walk_step = tuning.walk_step * change(random_walk, settings.WALK_ACCEPTANCE)
    block = tuning.label_block * change(relabel, settings.LABEL_ACCEPTANCE) ** 1.5
    return replace(
        tuning,
        step=float(np.clip(step, 1e-12, 1.2)),
        walk_step=float(np.clip(walk_step, 1e-12, 3.0)),
        label_block=float(np.clip(block, 1, max(len(tuning.label_table), 1))),
    )
