"""Tune the moves on the particles that they move. A tuned run's evidence is biased."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.sampler.covariance import refit_factor, tame
from pymc_lupi.sampler.labels import fit_table
from pymc_lupi.sampler.moves import Acceptance, Kernel, sweep
from pymc_lupi.sampler.paths import Particles, Path
from pymc_lupi.sampler.target import Space

MEMORY = 0.55
"""Moves go on until the ranks of the particles' densities correlate less than this."""
STUCK = 0.05
"""A sweep that accepts less than this does not count."""


def initial_kernel(space: Space, positions: NDArray) -> Kernel:
    """A first guess, from each column's spread."""
    spread = tame(positions).std(axis=0)
    spread = np.where(spread > 0, spread, 1e-3 * (1 + np.abs(positions[0])))
    return Kernel(
        factor=np.diag(spread[space.continuous]),
        step=max(space.continuous.size, 2) ** -0.25,
        walk_factor=np.diag(spread[space.real]),
        walk_step=2.0 / np.sqrt(max(space.real.size, 1)),
        count_scales=spread[space.counts],
        label_table=np.empty((0, 0)),
        label_block=1.0,
    )


def mix(
    path: Path,
    particles: Particles,
    beta: float,
    kernel: Kernel,
    rng: np.random.Generator,
    most_sweeps: int,
) -> tuple[Particles, Kernel, int, float]:
    """Move the particles until they forget where they were.

    Returns them with the tuned kernel, the sweeps that it took and the last acceptance rate.
    """
    if path.target.differentiable:
        particles = path.evaluate(particles.positions, beta)
    kernel = _reshape(kernel, path.target.space, particles)
    before, sweeps = _ranks(particles, beta), 0
    for _ in range(most_sweeps + 8):
        particles, acceptance = sweep(path, particles, beta, kernel, rng)
        kernel = _rescale(kernel, acceptance)
        sweeps += acceptance.main > STUCK
        if sweeps >= most_sweeps or (sweeps and before @ _ranks(particles, beta) < MEMORY):
            break
    return particles, kernel, max(sweeps, 1), acceptance.main


def _ranks(particles: Particles, beta: float) -> NDArray:
    """Centred ranks of unit length, so that a dot product is a correlation."""
    ranks = np.argsort(np.argsort(particles.rise if beta else particles.base)).astype(float)
    ranks -= ranks.mean()
    return ranks / np.linalg.norm(ranks)


def _reshape(kernel: Kernel, space: Space, particles: Particles) -> Kernel:
    positions = particles.positions
    if particles.gradient is not None:
        factor = refit_factor(kernel.factor, positions[:, space.continuous], particles.gradient)
        kernel = replace(kernel, factor=factor)
    if particles.gradient is None or space.counts.size:
        factor = refit_factor(kernel.walk_factor, positions[:, space.real], None)
        scales = tame(positions[:, space.counts]).std(axis=0).clip(min=0.7)
        kernel = replace(kernel, walk_factor=factor, count_scales=scales)
    if space.labels.size:
        weights = np.full(len(positions), 1 / len(positions))
        table = fit_table(positions[:, space.labels], space.levels, weights, 0.1)
        kernel = replace(kernel, label_table=table)
    return kernel


def _rescale(kernel: Kernel, acceptance: Acceptance) -> Kernel:
    def change(rate: float | None, aim: float) -> float:
        return (
            1.0 if rate is None else 0.25 if rate < 0.12 * aim / 0.7 else np.exp(1.2 * (rate - aim))
        )

    block = kernel.label_block * change(acceptance.label, 0.5) ** 1.5
    return replace(
        kernel,
        step=float(np.clip(kernel.step * change(acceptance.hamiltonian, 0.72), 1e-12, 1.2)),
        walk_step=float(np.clip(kernel.walk_step * change(acceptance.walk, 0.3), 1e-12, 3.0)),
        label_block=float(np.clip(block, 1, max(len(kernel.label_table), 1))),
    )
