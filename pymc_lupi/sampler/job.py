"""What one estimate may spend, its seeds, and where its tasks run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_lupi.sampler.bridge import Bridge
from pymc_lupi.sampler.settings import SETTINGS
from pymc_lupi.sampler.target import Target, dense_cost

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


class Job:
    """``bridge`` leads from the prior, in natural coordinates. Its tally includes the tasks'."""

    def __init__(self, target: Target, effort: Effort, seed: int, host: Host) -> None:
        self.bridge, self.effort, self.host = Bridge(target, None), effort, host
        cost, dim = dense_cost(target), target.space.dim
        for_columns = min(SETTINGS.budget_per_column * dim, 10 * SETTINGS.budget.work / cost)
        wanted = SETTINGS.budget.at(cost), for_columns
        self.budget = effort.budget or int(min(max(wanted), SETTINGS.budget.most))
        self.seeds = np.random.SeedSequence(seed)
        self.rng = np.random.default_rng(self.seeds.spawn(1)[0])

    @property
    def left(self) -> float:
        """The evaluations that remain."""
        return max(self.budget - self.bridge.evaluations, 0)

    def foresee(self, evaluations: float) -> None:
        """Announce that about so many more evaluations are certain."""
        self.host.expect(self.bridge.evaluations + min(evaluations, self.left))

    def run_tasks[T](self, task: Callable[[Any], T], count: int, label: str) -> list[T]:
        """Run a task once for each of ``count`` new seeds."""
        results = self.host.mapper(task, self.seeds.spawn(count), label)
        self.bridge.tally.evaluations += sum(each.evaluations for each in results)
        return results
