"""Families of densities that lead from an easy one to the posterior, and particles on them.

At temperature β, the log density is ``log_base + β · log_ratio``. The base is the prior or a
reference, and the ratio is the unnormalised posterior over the base. The base integrates to 1 and
the density at β = 1 to the evidence, so the evidence is the product of the mean importance weights
of the steps between them. The closer the base is to the posterior, the fewer steps it takes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.smc import settings
from pymc_lupi.smc.target import Target


class Reference(Protocol):
    """A normalised density that is close to the posterior, and easy to draw from."""

    def draw(self, count: int, rng: np.random.Generator) -> NDArray:
        """Independent positions."""

    def log_density(self, positions: NDArray) -> NDArray:
        """The log density at each position."""

    def gradient(self, positions: NDArray) -> tuple[NDArray, NDArray]:
        """The log density, and its gradient in the continuous columns."""


class Batch:
    """A base for dataclasses whose fields each hold one row for every member, or are shared."""

    def __len__(self) -> int:
        return len(self._fields[0])

    def __getitem__(self, index: NDArray | slice) -> Self:
        return type(self)(
            *(x[index] if isinstance(x, np.ndarray | Batch) else x for x in self._fields)
        )

    def __setitem__(self, index: NDArray, other: Self) -> None:
        for own, new in zip(self._fields, other._fields, strict=True):
            if isinstance(own, np.ndarray | Batch):
                own[index] = new

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """One batch from several."""
        fields = zip(*(part._fields for part in parts), strict=True)
        return cls(*(None if any(x is None for x in each) else np.concat(each) for each in fields))

    @property
    def _fields(self) -> list[Any]:
        return list(vars(self).values())


@dataclass(frozen=True)
class Particles(Batch):
    """Positions with their densities. An impossible particle has a ``log_ratio`` of −∞."""

    positions: NDArray
    log_base: NDArray
    log_ratio: NDArray
    log_likelihood: NDArray
    gradient: NDArray | None = None
    """In the continuous columns, at the temperature that they were evaluated for."""

    @property
    def possible(self) -> NDArray:
        """Which particles have a density above zero."""
        return self.log_ratio > -np.inf

    def without_impossible(self) -> "Particles":
        """The particles that have a density above zero."""
        return self[self.possible]

    def shifted(self, columns: NDArray | slice, offsets: NDArray) -> NDArray:
        """The positions with offsets added to some columns."""
        positions = self.positions.copy()
        positions[:, columns] += offsets
        return positions

    def log_density(self, beta: float) -> NDArray:
        """The density at a temperature, which is zero for impossible particles even at β = 0."""
        tempered = self.log_base + beta * self.log_ratio.clip(min=-1e308)
        return np.where(self.possible, tempered, -np.inf)

    def where(self, accepted: NDArray, other: "Particles") -> "Particles":
        """``other`` where accepted, and these particles elsewhere."""
        pairs = zip(self._fields, other._fields, strict=True)
        merged = (
            None if a is None or b is None else np.where(accepted, b.T, a.T).T for a, b in pairs
        )
        return Particles(*merged)  # type: ignore[arg-type]


@dataclass
class Tally:
    """Evaluations so far. Like a generator, it is shared by all the steps of one task."""

    evaluations: float = 0


@dataclass(frozen=True)
class Bridge[R: Reference | None]:
    """From the reference to the posterior; or from the prior, if there is no reference."""

    target: Target
    reference: R
    tally: Tally = field(default_factory=Tally)

    @property
    def evaluations(self) -> int:
        """The evaluations made on this bridge and on all that share its tally."""
        return math.ceil(self.tally.evaluations)

    def count_factorisations(self, count: int) -> None:
        """Charge for so many dense matrices, which outweigh the model in many dimensions."""
        self.charge(count * self.target.space.dim**3 * settings.FACTORISATION_WORK)

    def count_products(self, count: int) -> None:
        """Charge for moving or drawing so many positions by a dense matrix."""
        self.charge(count * self.target.space.dim**2 * settings.PRODUCT_WORK)

    def charge(self, work: float) -> None:
        """Count other work, in array elements, as the evaluations that it equals."""
        self.tally.evaluations += work / self.target.cost

    def starting_at[S: Reference](self, reference: S) -> "Bridge[S]":
        """The bridge from another reference, with the same tally."""
        return Bridge(self.target, reference, self.tally)

    def with_own_tally(self) -> Self:
        """The bridge for a task, which counts its own evaluations."""
        return replace(self, tally=Tally())

    def draw(self, count: int, rng: np.random.Generator) -> Particles:
        """Particles from the bridge's start. For the prior, the coordinates must be natural."""
        reference: Reference | None = self.reference
        if reference:
            return self.evaluate(reference.draw(count, rng))
        return self.evaluate(self.target.space.spread_counts(self.target.draw(count, rng), rng))

    def height(self, positions: NDArray) -> NDArray:
        """The unnormalised log posterior at these positions."""
        return self.evaluate(positions).log_density(1.0)

    def natural(self, particles: Particles) -> tuple[NDArray, NDArray]:
        """The particles' natural positions, and their log prior in those coordinates."""
        positions, log_jacobian = self.target.to_natural(particles.positions)
        return positions, particles.log_density(1.0) - particles.log_likelihood - log_jacobian

    def evaluate(self, positions: NDArray, beta: float | None = None) -> Particles:
        """The particles at these positions; with their gradients, if given a temperature."""
        self.tally.evaluations += len(positions)
        target, reference, gradient = self.target, self.reference, None
        self.count_products(len(positions) if reference else 0)
        if beta is None or not target.differentiable:
            prior, likelihood = target.log_density(positions)
        else:
            prior, likelihood, gradient = target.gradient(positions, 1.0 if reference else beta)
        if reference is None:
            log_base, log_ratio = prior, likelihood
        elif gradient is None or beta is None or beta == 1:
            log_base = reference.log_density(positions)
            log_ratio = prior + likelihood - log_base
        else:
            log_base, reference_gradient = reference.gradient(positions)
            log_ratio = prior + likelihood - log_base
            gradient = beta * gradient + (1 - beta) * reference_gradient
        # NaN and +∞ come from rounding at extreme values, and count as zero density.
        possible = np.isfinite(log_base + log_ratio)
        if gradient is not None:
            gradient = np.where(np.isfinite(gradient), gradient, 0.0)
        log_base = np.where(possible, log_base, 0.0)
        log_ratio = np.where(possible, log_ratio, -np.inf)
        return Particles(positions, log_base, log_ratio, likelihood, gradient)


def recentre(bridge: Bridge, natural: NDArray, beta: float, rng: np.random.Generator) -> Bridge:
    """The bridge from the prior, in coordinates that suit these positions at this temperature.

    Each hierarchical column gets a Gaussian stand-in for its likelihood. The curvature comes
    from differences of the gradient along random signs (Hutchinson's estimator of a diagonal).
    """
    target, probes = bridge.target.recentred(None), settings.CURVATURE_PROBES
    columns = target.space.hierarchical
    if columns.size and target.differentiable:
        positions = natural[rng.choice(len(natural), probes)]
        values, nudged = positions[:, columns], positions.copy()
        width = np.median(np.abs(values - np.median(values, axis=0)), axis=0)
        nudge = 1e-2 * width.clip(min=1e-12) * rng.choice([-1.0, 1.0], values.shape)
        nudged[:, columns] += nudge
        # The likelihood's gradient is the tempered density's less the prior's.
        points, betas = np.vstack([positions, nudged] * 2), np.repeat([beta, 0.0], 2 * probes)
        bridge.tally.evaluations += len(points)
        among = np.searchsorted(target.space.continuous, columns)
        tempered, prior = np.split(target.gradient(points, betas)[2][:, among], 2)
        here, there = np.split(tempered - prior, 2)
        precision = _midmean((here - there) / nudge).clip(min=0.0)
        shift = _midmean(here + precision * values) * (precision > 0)
        target = target.recentred((precision, shift))
    return replace(bridge, target=target, reference=None)


def _midmean(samples: NDArray) -> NDArray:
    """Each column's mean without its outer quarters. ``scipy.stats`` is too slow to import."""
    ordered = np.sort(np.nan_to_num(samples, posinf=0.0, neginf=0.0), axis=0)
    quarter = len(ordered) // 4
    return ordered[quarter:-quarter].mean(axis=0)
