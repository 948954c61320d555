"""The pooled replicates of one frozen sampler."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.inference.importance import resample
from pymc_lupi.records.estimate import Estimate
from pymc_lupi.records.fit import SamplerHealth


@dataclass(frozen=True)
class Run:
    """Weighted posterior draws and the evidence, both from the same raw weights.

    Particles of no weight are left out, so every density here is finite.
    """

    positions: NDArray
    log_weights: NDArray
    """Pooled over the replicates, and summing to one."""
    log_prior: NDArray
    log_likelihood: NDArray
    replicate: NDArray
    log_z: Estimate
    health: SamplerHealth
    doubts: tuple[str, ...] = ()
    """Why the run cannot be trusted."""
    warnings: tuple[str, ...] = ()
    unbiased: bool = True
    """False if an earlier frozen run was doubted and thrown away."""
    backend: str = "numpy"
    """What ran the density in the end."""

    def mean(self, values: NDArray, *, log_z: float = 0.0) -> Estimate:
        """The posterior mean of ``values`` plus ``log_z`` times log Z, with its error.

        The error is the delta method's over the replicates, so it allows for the two terms
        coming from the same particles.
        """
        weights, count = np.exp(self.log_weights), self.health.replicates
        mean = float(weights @ values)
        parts = np.bincount(self.replicate, weights * (values - mean + log_z), minlength=count)
        error = float(parts.std(ddof=1) * np.sqrt(count)) if count > 1 else 0.0
        return Estimate(mean + log_z * self.log_z.value, error)

    def resample(self, count: int, rng: np.random.Generator) -> NDArray:
        """The indices of equally weighted draws, in random order."""
        return rng.permutation(resample(self.log_weights, count, rng))
