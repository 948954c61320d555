"""The state of one estimate in progress: its budget, its seeds and where its tasks run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.errors import LupiError
from pymc_lupi.sampler.centring import recentre
from pymc_lupi.sampler.paths import Particles, Path
from pymc_lupi.sampler.target import Target

type Mapper = Callable[[Callable[[Any], Any], Sequence[Any], str], list[Any]]
"""Given a task, its arguments and a label, returns the results in order."""

NOTHING_FINITE = (
    "The model's density is zero or NaN at nearly every draw near the posterior. "
    "Standardise the data, narrow very wide priors, and soften any hard limits."
)


@dataclass(frozen=True)
class Effort:
    """What to aim for, and how much to spend on it."""

    tolerance: float = 0.02
    effective_draws: int = 2000
    chains: int = 2
    budget: int | None = None


def default_budget(target: Target) -> int:
    """Evaluations that take a minute or two, unless the model is very cheap or very costly."""
    return int(min(max(3e10 / target.cost, 3e5, 1e4 * target.space.dim), 1e7))


class Job:
    """``path`` holds the coordinates in use, and counts all evaluations, the tasks' included."""

    def __init__(self, target: Target, effort: Effort, seed: int, mapper: Mapper) -> None:
        self.path, self.effort, self.mapper = Path(target), effort, mapper
        self.budget = effort.budget or default_budget(target)
        self.seeds = np.random.SeedSequence(seed)
        self.rng = np.random.default_rng(self.seeds.spawn(1)[0])

    @property
    def left(self) -> float:
        """The evaluations that remain."""
        return max(self.budget - self.path.evaluations, 0)

    def run_tasks(self, task: Callable[[Any], Any], count: int, label: str) -> list[Any]:
        """Run a task once for each of ``count`` new seeds."""
        results = self.mapper(task, self.seeds.spawn(count), label)
        self.path.evaluations += sum(each.evaluations for each in results)
        return results

    def adopt(self, natural: NDArray) -> Particles:
        """Change to coordinates that suit these posterior draws, and evaluate them there."""
        self.path.target = recentre(self.path, natural, 1.0, self.rng)
        draws = self.evaluate(natural)
        if np.isfinite(draws.rise).sum() < 24:
            raise LupiError(NOTHING_FINITE)
        return draws[np.isfinite(draws.rise)]

    def evaluate(self, natural: NDArray) -> Particles:
        """Natural positions as particles at β = 1, in the coordinates in use."""
        self.path.reference = None
        return self.path.evaluate(self.path.target.from_natural(natural), 1.0)
