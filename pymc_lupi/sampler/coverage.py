"""Ask whether different searches found the same posterior."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.sampler.paths import Path
from pymc_lupi.sampler.planning import Pilot
from pymc_lupi.sampler.reference_fit import fit_reference
from pymc_lupi.sampler.target import Target
from pymc_lupi.sampler.weights import normalise


def lone_share(pilot: Pilot, searches: Sequence[NDArray]) -> float:
    """The posterior mass in components that exactly one search reached.

    By Good and Turing's argument, about as much again lies where none of them did.
    """
    reference = pilot.reference
    size = len(reference.components)

    def reached(positions: NDArray) -> NDArray:
        parts = reference.by_component(positions)
        # Overlapping components share a draw, so that only a separate mode can be lone.
        return (parts > parts.max(axis=0) - 3).any(axis=1)

    sightings = np.sum([reached(each) for each in searches if len(each)], axis=0)
    owner = np.nan_to_num(reference.by_component(pilot.particles.positions)).argmax(axis=0)
    mass = np.bincount(owner, normalise(pilot.particles.rise), minlength=size)
    return float(mass[sightings == 1].sum())


def missed_share(target: Target, trace: NDArray, draws: NDArray, rng: np.random.Generator) -> float:
    """The share of posterior draws that lie where a trace has none. Both are natural positions."""
    space = target.space
    trace, draws = (target.from_natural(space.spread_counts(x, rng)) for x in (trace, draws))
    own = Path(target).evaluate(trace, 1.0)
    own = own[np.isfinite(own.rise)]
    if len(own) < 48:
        return 0.0
    held = np.arange(len(own)) // 8 % 4 == 0
    reference = fit_reference(space, own[~held], rng)
    edge = reference.log_density(own.positions[held]).min() - 1
    return float(np.mean(reference.log_density(draws) < edge))
