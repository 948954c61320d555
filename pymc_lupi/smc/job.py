"""What one estimate may spend, and the run that it gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.results.evidence import SamplerHealth
from pymc_lupi.results.record import Estimate
from pymc_lupi.smc import settings
from pymc_lupi.smc.bridge import Bridge
from pymc_lupi.smc.importance import resample
from pymc_lupi.smc.target import Target, is_smooth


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

    @classmethod
    def equally_weighted(
        cls,
        positions: NDArray,
        log_prior: NDArray,
        log_likelihood: NDArray,
        log_z: Estimate,
        health: SamplerHealth,
    ) -> "Run":
        """A run of plain draws, which belong to the replicates in turn."""
        count = len(positions)
        log_weights = np.full(count, -np.log(count))
        replicate = np.arange(count) % health.replicates
        return cls(positions, log_weights, log_prior, log_likelihood, replicate, log_z, health)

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

    def draws(self, count: int, rng: np.random.Generator) -> NDArray:
        """The positions of equally weighted draws, in random order."""
        return self.positions[self.resample(count, rng)]


type Mapper = Callable[[Callable[[Any], Any], Sequence[Any], str], list[Any]]
"""Given a task, its arguments and a label, returns the results in order."""


def _in_turn(function: Callable[[Any], Any], items: Sequence[Any], label: str) -> list[Any]:
    return [function(item) for item in items]


@dataclass(frozen=True)
class Host:
    """What runs a job."""

    mapper: Mapper = _in_turn
    expect: Callable[[float], None] = lambda evaluations: None
    """Hears between tasks how many evaluations the job needs at least, and may then compile."""


@dataclass(frozen=True)
class Effort:
    """What to aim for, and how much to spend on it."""

    tolerance: float = 0.02
    effective_draws: int = 2000
    chains: int = 2
    budget: int | None = None
    draws_only: bool = False
    """The evidence will not be used, so its error need not be known well, and it may be NaN."""


@dataclass(frozen=True)
class Peaks:
    """Where the best climbs ended, highest first."""

    positions: NDArray
    heights: NDArray
    scale: NDArray
    evaluations: int
    starts: int


def chain_size(target: Target) -> int:
    """The particles in one exploration. Moves without a gradient need more."""
    wanted = settings.CHAIN.at(target.cost) * (1 if is_smooth(target) else 2)
    return int(max(wanted, min(2 * target.space.dim, 512)))


@dataclass(eq=False)
class Job:
    """One estimate's task, with its budget and its random numbers."""

    target: Target
    effort: Effort
    seed: int
    host: Host
    trace: NDArray | None = None
    """The user's own draws from this posterior."""
    start: NDArray | None = None
    """Draws from a nearby posterior."""
    rugged: Peaks | None = None
    """The outcome of a long search for modes, as natural positions, once one has been needed."""

    def __post_init__(self) -> None:
        # From the prior, in natural coordinates. Its tally includes the tasks'.
        self.bridge = Bridge(self.target, None)
        # Many rows are a reason to wait longer, and a slow density is not.
        patience = np.clip(self.target.space.rows / settings.USUAL_ROWS, 1, settings.MOST_PATIENCE)
        self.budget = self.effort.budget or int(settings.BUDGET.at(self.target.cost / patience))
        self.climbs = 0
        self.chains = max(self.effort.chains, 2)
        self.seeds = np.random.SeedSequence(self.seed)
        self.rng = np.random.default_rng(self.seeds.spawn(1)[0])

    @property
    def left(self) -> float:
        """The evaluations that remain."""
        return max(self.budget - self.bridge.evaluations, 0)

    @property
    def exploring(self) -> float:
        """About the evaluations that one exploration from the prior takes."""
        size = self.target.space.continuous.size
        dense = 1 + settings.PRODUCT_WORK * size**2 / self.target.cost
        return chain_size(self.target) * (200 + 4 * size) * dense

    @property
    def is_costly(self) -> bool:
        """Whether exploring takes so long that other ways come first."""
        return self.chains * self.exploring * self.target.cost > settings.COSTLY_EXPLORING

    @property
    def can_explore(self) -> bool:
        """Whether the explorations have a fair chance to end within the budget."""
        return not self.is_costly or self.chains * self.exploring < settings.HOPE * self.left

    def foresee(self, evaluations: float) -> None:
        """Announce that about so many more evaluations are certain."""
        self.host.expect(self.bridge.evaluations + min(evaluations, self.left))

    def run_tasks[T](self, task: Callable[[Any], T], count: int, label: str) -> list[T]:
        """Run a task once for each of ``count`` new seeds."""
        results = self.host.mapper(task, self.seeds.spawn(count), label)
        self.bridge.tally.evaluations += sum(each.evaluations for each in results)
        return results
