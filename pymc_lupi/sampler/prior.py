"""Draw from the prior, also where PyMC's own draws do not follow its density."""

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.errors import LupiError
from pymc_lupi.sampler.paths import Particles, Path
from pymc_lupi.sampler.target import Target
from pymc_lupi.sampler.tuning import initial_kernel, mix


def draw_limit(target: Target) -> int:
    """How many prior draws to try before giving up on finding possible ones."""
    return int(np.clip(2e9 / target.cost, 2**10, 2**22))


def draw_possible(path: Path, count: int, rng: np.random.Generator) -> Particles:
    """Prior draws whose likelihood is above zero, repeated if too few can be found."""
    target, size = path.target, count
    found: list[Particles] = []
    limit = path.evaluations + max(draw_limit(target), 4 * count)
    while sum(map(len, found)) < count and path.evaluations < limit:
        particles = path.evaluate(target.space.spread_counts(target.draw(size, rng), rng))
        found.append(
            particles[np.isfinite(particles.rise) & np.isfinite(particles.positions).all(axis=1)]
        )
        size = min(2 * size, 2**16)
    particles = Particles.concatenate(found)
    if not len(particles):
        raise LupiError(
            "Almost no draw from the prior makes the data possible. "
            "Soften the likelihood's hard limits, or move the prior to where they hold."
        )
    particles = particles[np.arange(count) % len(particles)]
    return particles if target.draws_exactly else _settle(path, particles, rng)


def draw_prior(target: Target, count: int, rng: np.random.Generator) -> NDArray:
    """Natural positions from the prior, for a target whose likelihood rules nothing out."""
    with np.errstate(all="ignore"):
        return draw_possible(Path(target), max(count, 256), rng).positions[:count]


def _settle(path: Path, particles: Particles, rng: np.random.Generator) -> Particles:
    """Run MCMC on the prior until the cloud stops changing."""
    kernel = initial_kernel(path.target.space, particles.positions)
    history = []
    for _ in range(80):
        particles, kernel, _, _ = mix(path, particles, 0.0, kernel, rng, most_sweeps=2)
        history.append((np.median(particles.base), np.log(np.diag(kernel.factor)).sum()))
        noise = 0.3 * np.sqrt(path.target.space.dim)
        if len(history) >= 6 and np.abs(np.subtract(history[-1], history[-5])).max() < noise:
            break
    return particles
