"""Families of densities, base + β · rise, that lead to the posterior at β = 1."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.sampler.reference import Reference
from pymc_lupi.sampler.target import Target


@dataclass(frozen=True)
class Particles:
    """Positions with their densities. An impossible particle has a ``rise`` of −∞."""

    positions: NDArray
    base: NDArray
    rise: NDArray
    log_likelihood: NDArray
    gradient: NDArray | None = None
    """In the continuous columns, at the temperature that they were evaluated for."""

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: NDArray | slice) -> "Particles":
        return Particles(*(None if x is None else x[index] for x in vars(self).values()))  # type: ignore[arg-type]

    def log_density(self, beta: float) -> NDArray:
        """The density at a temperature, which is zero for impossible particles even at β = 0."""
        return np.where(self.rise > -np.inf, self.base + beta * self.rise.clip(min=-1e308), -np.inf)

    def where(self, accepted: NDArray, other: "Particles") -> "Particles":
        """``other`` where accepted, and these particles elsewhere."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        merged = (
            None if a is None or b is None else np.where(accepted, b.T, a.T).T for a, b in pairs
        )
        return Particles(*merged)  # type: ignore[arg-type]

    @staticmethod
    def concatenate(groups: list["Particles"]) -> "Particles":
        """One population from several."""
        fields = zip(*(vars(group).values() for group in groups), strict=True)
        joined = (None if any(x is None for x in each) else np.concatenate(each) for each in fields)
        return Particles(*joined)  # type: ignore[arg-type]


@dataclass
class Path:
    """From the reference to the posterior; or from the prior, if there is no reference."""

    target: Target
    reference: Reference | None = None
    evaluations: int = 0

    def evaluate(self, positions: NDArray, beta: float | None = None) -> Particles:
        """The particles at these positions; with their gradients, if given a temperature."""
        self.evaluations += len(positions)
        target, reference, gradient = self.target, self.reference, None
        if beta is None or not target.differentiable:
            prior, likelihood = target.log_density(positions)
        else:
            prior, likelihood, gradient = target.gradient(positions, 1.0 if reference else beta)
        if reference is None:
            base, rise = prior, likelihood
        elif gradient is None or beta is None or beta == 1:
            base = reference.log_density(positions)
            rise = prior + likelihood - base
        else:
            base, pull = reference.gradient(positions)
            rise = prior + likelihood - base
            gradient = beta * gradient + (1 - beta) * pull
        # NaN and +∞ come from rounding at extreme values, and count as zero density.
        possible = np.isfinite(base + rise)
        if gradient is not None:
            gradient = np.where(np.isfinite(gradient), gradient, 0.0)
        base, rise = np.where(possible, base, 0.0), np.where(possible, rise, -np.inf)
        return Particles(positions, base, rise, likelihood, gradient)
