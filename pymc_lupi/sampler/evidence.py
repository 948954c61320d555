"""The whole method: explore, fit a reference, freeze a sampler, measure, doubt.

Every size is counted in evaluations and every task has its own seed, so the result does not
depend on the clock or on where the tasks run.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.errors import LupiError
from pymc_lupi.records.estimate import Estimate
from pymc_lupi.records.fit import SamplerHealth
from pymc_lupi.sampler import modes
from pymc_lupi.sampler.centring import recentre
from pymc_lupi.sampler.coverage import lone_share, missed_share
from pymc_lupi.sampler.exploration import Exploration, explore
from pymc_lupi.sampler.measuring import BLOCK, REPLICATE, measure
from pymc_lupi.sampler.paths import Particles, Path
from pymc_lupi.sampler.planning import OUTWEIGHING, Pilot, Plan, freeze, outweighing_share, refine
from pymc_lupi.sampler.pooling import UNRELIABLE_ERROR, WHAT_TO_TRY, Pool
from pymc_lupi.sampler.reference import Reference
from pymc_lupi.sampler.reference_fit import fit_reference
from pymc_lupi.sampler.run import Run
from pymc_lupi.sampler.target import Target
from pymc_lupi.sampler.tempering import schedule
from pymc_lupi.sampler.weights import log_sum_exp, normalise, resample

FEWEST_BLOCKS = 4
MOST_BLOCKS = 192
MOST_SEARCHES = 8
MOST_CHAINS = 16
UNSEEN = 0.04
"""A share of the posterior that only one search found, above which more may be hiding."""


class Mapper(Protocol):
    """Runs independent tasks, and returns their results in order."""

    def __call__(
        self, function: Callable[[Any], Any], items: Sequence[Any], label: str
    ) -> list[Any]: ...


@dataclass(frozen=True)
class Effort:
    """What to aim for, and how much to spend on it."""

    tolerance: float = 0.02
    effective_draws: int = 2000
    chains: int = 2
    budget: int | None = None


def default_budget(target: Target) -> int:
    """Evaluations that take a few minutes, unless the model is very cheap or very costly."""
    return int(min(max(3e10 / target.cost, 3e5, 1e4 * target.space.dim), 1e7))


def _in_turn(function: Callable[[Any], Any], items: Sequence[Any], label: str) -> list[Any]:
    return [function(item) for item in items]


@np.errstate(all="ignore")
def estimate_evidence(
    target: Target,
    effort: Effort,
    seed: int,
    mapper: Mapper = _in_turn,
    *,
    trace: NDArray | None = None,
    start: NDArray | None = None,
) -> Run:
    """Estimate the evidence, and draw from the posterior.

    ``trace`` holds the user's draws, which join the exploration's. ``start`` holds draws from a
    nearby posterior, which replace the exploration unless they turn out to be too far off.
    """
    if target.space.dim == 0:
        return _exact(target)
    budget = effort.budget or default_budget(target)
    seeds = np.random.SeedSequence(seed)
    sampler = _Sampler(
        Path(target), effort, budget, mapper, seeds, np.random.default_rng(seeds.spawn(1)[0])
    )
    if start is not None:
        run = sampler.finish(sampler.resume(start))
        return estimate_evidence(target, effort, seed, mapper) if run.doubts else run
    pilot = sampler.locate(trace)
    return sampler.finish(pilot, trace)


@dataclass
class _Sampler:
    """One estimate in progress. ``path`` counts the evaluations, the tasks' included."""

    path: Path
    effort: Effort
    budget: int
    mapper: Mapper
    seeds: np.random.SeedSequence
    rng: np.random.Generator
    chains: list[Exploration] = field(default_factory=list)
    explored: NDArray = field(init=False)
    """Natural positions."""
    doubts: list[str] = field(default_factory=list)

    @property
    def left(self) -> float:
        return max(self.budget - self.path.evaluations, 0)

    def run_tasks(self, task: Callable[[Any], Any], count: int, label: str) -> list[Any]:
        results = self.mapper(task, self.seeds.spawn(count), label)
        self.path.evaluations += sum(each.evaluations for each in results)
        return results

    def resume(self, start: NDArray) -> Pilot:
        start = start[:: max(1, len(start) // max(1024, 8 * start.shape[1]))]
        draws = self.adopt(self.path.target.space.spread_counts(start, self.rng))
        reference = fit_reference(self.path.target.space, draws, self.rng)
        return refine(self.path, reference, draws.positions, self.left / 3, self.rng)

    def locate(self, trace: NDArray | None) -> Pilot:
        """Explore, with more chains for as long as they find different modes."""
        natural, space = self.path.target, self.path.target.space
        given = [] if trace is None else [space.spread_counts(trace, self.rng)]
        count = max(self.effort.chains, 2)
        while True:
            task = partial(explore, natural, self.left / (3 * count))
            self.chains += self.run_tasks(task, count, "Exploring")
            draws = self.adopt(np.concatenate([*(each.positions for each in self.chains), *given]))
            reference, peaks, doubts = self.search(fit_reference(space, draws, self.rng), draws)
            pilot = refine(self.path, reference, draws.positions, self.left / 3, self.rng)
            groups = [each.positions for each in self.chains] + given
            lone = lone_share(pilot, [*map(self.path.target.from_natural, groups), peaks, peaks])
            count = len(self.chains)
            if lone < UNSEEN or count >= MOST_CHAINS or self.left < 0.7 * self.budget:
                break
        if lone > 2.5 * UNSEEN:
            doubts.append(_MANY_MODES)
        if not all(each.finished for each in self.chains):
            doubts.append(f"The budget ran out before the posterior was found. {WHAT_TO_TRY}")
        self.doubts += doubts
        return pilot

    def adopt(self, natural: NDArray) -> Particles:
        """Take these draws as the explored ones, and choose coordinates that suit them."""
        self.path.target, self.path.reference = recentre(self.path, natural, 1.0, self.rng), None
        draws = self.path.evaluate(self.path.target.from_natural(natural), 1.0)
        possible = np.isfinite(draws.rise)
        if possible.sum() < 24:
            raise LupiError(
                "The model's density is zero or NaN at nearly every explored draw. " + _RESCALE
            )
        self.explored = natural[possible]
        return draws[possible]

    def search(
        self, reference: Reference, draws: Particles
    ) -> tuple[Reference, NDArray, list[str]]:
        """Add the modes that climbing finds, until a search finds little that is new."""
        target, found = self.path.target, [draws.positions[:0]]
        if not modes.can_climb(target) or self.left < 20 * modes.start_count(target):
            return reference, found[0], []
        log_z = float(np.median(draws.log_density(1.0) - reference.log_density(draws.positions)))
        for _ in range(MOST_SEARCHES):
            (peaks,) = self.run_tasks(partial(modes.climb, target), 1, "Looking for modes")
            reference, log_z, new = modes.cover(self.path, reference, log_z, peaks)
            found.append(peaks.positions)
            if new < UNSEEN / 2:
                break
        return reference, np.concatenate(found), [_MANY_MODES] if new > UNSEEN else []

    def finish(self, pilot: Pilot, trace: NDArray | None = None) -> Run:
        """Measure; and if that is doubted, learn from it and measure once more, carefully."""
        plan = freeze(self.path, pilot, self.left / 8, self.rng, careful=False)
        pool, doubts = self.measure(plan, self.left / 2)
        retry = bool(doubts) and self.left > self.budget / 4 and np.isfinite(pool.log_z.value)
        if retry:
            explored, positions = self.explored, np.concatenate([b.positions for b in pool.blocks])
            chosen = resample(pool.log_weights / 2, max(1024, len(explored)), self.rng)
            draws = self.adopt(np.concatenate([explored, positions[chosen]]))
            self.explored = explored
            reference = fit_reference(self.path.target.space, draws, self.rng)
            pilot = refine(self.path, reference, draws.positions, self.left / 6, self.rng)
            plan = freeze(self.path, pilot, self.left / 8, self.rng, careful=True)
            pool, doubts = self.measure(plan, self.left)
        elif not doubts:
            pool, doubts = self.measure(plan, self.left, pool)
        return self.conclude(plan, pool, doubts, trace, unbiased=not retry)

    def measure(
        self, plan: Plan, budget: float, pool: Pool | None = None
    ) -> tuple[Pool, list[str]]:
        """Add replicates until the aim is met or the budget is spent."""
        task, limit = partial(measure, self.path.target, plan), self.path.evaluations + budget
        tempered, most = (
            len(plan.stages) > 1,
            min(MOST_BLOCKS, 20_000 // self.path.target.space.dim + 8),
        )
        pool = pool or Pool(self.run_tasks(task, 2, "Measuring"), tempered)
        while (shortfall := self.shortfall(pool)) > 1:
            done = len(pool.blocks)
            affordable = (limit - self.path.evaluations) // pool.blocks[0].evaluations
            wanted = np.ceil(done * (min(shortfall, 3) - 1) / 2) * 2
            if (count := int(min(wanted, affordable, most - done))) < 1:
                break
            pool = Pool([*pool.blocks, *self.run_tasks(task, count, "Measuring")], tempered)
        self.path.reference = plan.reference
        known = self.path.target.from_natural(self.explored[:: 1 + len(self.explored) // 512])
        largest = np.array([block.largest_rise for block in pool.blocks])
        doubts = pool.doubts()
        if outweighing_share(self.path, known, largest) > OUTWEIGHING:
            doubts.append(
                "The exploration found a region that the final run did not reach, so the evidence "
                f"may be too low. {WHAT_TO_TRY}"
            )
        return pool, doubts

    def shortfall(self, pool: Pool) -> float:
        """How many times more replicates the aim seems to need."""
        aim = min(self.effort.tolerance, 0.8 * UNRELIABLE_ERROR)
        return max(
            FEWEST_BLOCKS / len(pool.blocks),
            (pool.log_z.mcse / aim) ** 2,
            self.effort.effective_draws / max(pool.ess, 1),
            2 * pool.lopsided,
        )

    def conclude(
        self, plan: Plan, pool: Pool, doubts: list[str], trace: NDArray | None, *, unbiased: bool
    ) -> Run:
        if not np.isfinite(pool.log_z.value):
            raise LupiError(f"No particle of the final run had a density above zero. {_RESCALE}")
        log_weights = pool.log_weights - log_sum_exp(pool.log_weights)
        kept = np.flatnonzero(log_weights > -60)
        positions, log_prior, log_likelihood = (
            np.concatenate([getattr(block, name) for block in pool.blocks])[kept]
            for name in ("positions", "log_prior", "log_likelihood")
        )
        counts = self.path.target.space.counts
        positions[:, counts] = positions[:, counts].round()
        health = SamplerHealth(
            method="tempered" if pool.tempered else "importance",
            evaluations=int(self.path.evaluations),
            particles=len(log_weights),
            replicates=BLOCK * len(pool.blocks),
            ess=pool.ess,
            pareto_k=pool.pareto_k,
            largest_weights=tuple(np.sort(normalise(log_weights))[:-201:-1].tolist()),
            explorations=tuple(each.schedule for each in self.chains),
            bridge=schedule(plan.stages) if pool.tempered else None,
        )
        return Run(
            positions=positions,
            log_weights=log_weights[kept],
            log_prior=log_prior,
            log_likelihood=log_likelihood,
            replicate=kept // REPLICATE,
            log_z=pool.log_z,
            explored=self.explored,
            health=health,
            doubts=(*self.doubts, *doubts),
            warnings=tuple(self.warnings(pool, positions, log_weights[kept], trace)),
            unbiased=unbiased,
        )

    def warnings(
        self, pool: Pool, positions: NDArray, log_weights: NDArray, trace: NDArray | None
    ) -> list[str]:
        warnings = []
        if self.effort.tolerance < pool.log_z.mcse <= UNRELIABLE_ERROR:
            warnings.append(
                f"The run stopped with a Monte Carlo error of {pool.log_z.mcse:.2g} nats, above the "
                f"tolerance of {self.effort.tolerance:g}, after {self.path.evaluations:,} of "
                f"{self.budget:,} evaluations. Raise budget= or tolerance=."
            )
        if (share := sum(b.not_numbers for b in pool.blocks) / len(pool.log_weights)) > 0.05:
            warnings.append(
                f"The likelihood is NaN at {share:.0%} of the draws near the posterior, and was "
                "counted as zero there. Check for a root or logarithm of a negative number."
            )
        if trace is not None:
            draws = positions[resample(log_weights, 2000, self.rng)]
            if (share := missed_share(self.path, trace, draws, self.rng)) > 0.05:
                warnings.append(
                    f"The trace that you passed missed about {share:.0%} of the posterior, which "
                    "exploration found. The evidence includes it; use fit.trace instead of yours."
                )
        return warnings


_MANY_MODES = (
    "The posterior has more modes than the search could count, so the evidence may be too low. "
    "Break the model's symmetry, for example with an ordered transform, or raise chains=."
)
_RESCALE = "Standardise the data, narrow very wide priors, and soften any hard limits."


def _exact(target: Target) -> Run:
    """With no free variables, the evidence is the likelihood."""
    positions = np.empty((1, 0))
    log_prior, log_likelihood = target.log_density(positions)
    return Run(
        positions=positions,
        log_weights=np.zeros(1),
        log_prior=log_prior,
        log_likelihood=log_likelihood,
        replicate=np.zeros(1, int),
        log_z=Estimate(float(log_prior[0] + log_likelihood[0]), 0.0),
        explored=positions,
        health=SamplerHealth("exact", 1, 1, 1, 1.0, None, (), (), None),
    )
