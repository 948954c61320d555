"""Tune the moves on the particles that they move. A tuned run's evidence is biased."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.sampler import moves
from pymc_lupi.sampler.bridge import Bridge, Particles
from pymc_lupi.sampler.covariance import refit_factor, winsorise
from pymc_lupi.sampler.labels import fit_table
from pymc_lupi.sampler.moves import Move, MoveSettings, State
from pymc_lupi.sampler.settings import SETTINGS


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
