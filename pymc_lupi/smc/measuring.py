"""The frozen run, which measures the evidence and its error.

A replicate draws particles from the reference, and carries them through fixed temperatures with
fixed moves. The product of its steps' mean weights estimates the evidence. Nothing adapts, so that
estimate is unbiased. Replicates are independent, so their mean is unbiased too, and their spread
gives its standard error. They are added in blocks until that error meets the tolerance.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.errors import LupiError
from pymc_lupi.execution import memory
from pymc_lupi.results.evidence import RouteName, SamplerHealth, TemperingPath
from pymc_lupi.results.record import Estimate
from pymc_lupi.smc import settings
from pymc_lupi.smc.importance import (
    effective_size,
    log_sum_exp,
    normalise,
    pareto_k,
    resample,
    resample_groups,
)
from pymc_lupi.smc.job import Effort, Job, Run
from pymc_lupi.smc.moves import Population, sweep
from pymc_lupi.smc.planning import FrozenSampler
from pymc_lupi.smc.tempering import schedule

NOTHING_FINITE = (
    "The model's density is zero or NaN at nearly every draw near the posterior. "
    "Standardise the data, narrow very wide priors, and soften any hard limits."
)
WHAT_TO_TRY = (
    "Raise budget=, pass draws from pm.sample as trace=, or write the model with tighter "
    "priors or fewer latent variables."
)


@dataclass(frozen=True)
class Replicates:
    """Some replicates, one after another. Each one's weights sum to its own evidence."""

    positions: NDArray
    log_weights: NDArray
    log_prior: NDArray
    log_likelihood: NDArray
    log_ratio: NDArray
    nan_count: int  # Draws from the reference with a prior above zero and a NaN likelihood.
    evaluations: int


@np.errstate(all="ignore")
def measure(sampler: FrozenSampler, seed: np.random.SeedSequence) -> Replicates:
    """Run one block of independent replicates, as a single batch."""
    rng, bridge = np.random.default_rng(seed), sampler.bridge.with_own_tally()
    count, size = settings.BLOCK_SIZE, sampler.size
    if bridge.reference is None:
        bridge = replace(bridge, target=bridge.target.recentred(None))
    particles = bridge.draw(count * size, rng)
    nan_count = int(np.isnan(particles.log_likelihood).sum())
    beta, log_z = 0.0, np.zeros((count, 1))
    for stage in sampler.stages[:-1]:
        log_weights = ((stage.beta - beta) * particles.log_ratio).reshape(count, size)
        log_z += log_sum_exp(log_weights)[:, None] - np.log(size)
        # The gradients belong to the last temperature.
        particles = replace(particles[resample_groups(log_weights, rng)], gradient=None)
        if stage.target is not bridge.target:
            # On the way from the prior, a hierarchical target's coordinates follow the temperature.
            natural, _ = bridge.target.to_natural(particles.positions)
            bridge = replace(bridge, target=stage.target)
            particles = bridge.evaluate(stage.target.from_natural(natural))
        state = Population(bridge, particles, stage.beta, stage.tuning)
        for _ in range(stage.mixing.sweeps):
            state, _ = sweep(state, rng)
        particles, beta = state.particles, state.beta
    log_weights = log_z + ((1 - beta) * particles.log_ratio).reshape(count, size)
    natural, log_prior = bridge.natural(particles)
    return Replicates(
        positions=natural,
        log_weights=log_weights.ravel() - np.log(size),
        log_prior=log_prior,
        log_likelihood=particles.log_likelihood,
        log_ratio=particles.log_ratio,
        nan_count=nan_count,
        evaluations=bridge.evaluations,
    )


@dataclass(frozen=True)
class Pool:
    """Every replicate so far of one frozen sampler."""

    sampler: FrozenSampler
    blocks: Sequence[Replicates] = ()
    unreached: float = 0.0
    """The share of the explored draws that would outweigh every particle here."""
    drift: float = 0.0
    """The share of the posterior that chains or a funnel's profile found, and no particle."""

    @property
    def tempered(self) -> bool:
        """Whether the run is more than one importance step."""
        return len(self.sampler.stages) > 1

    def column(self, name: str) -> NDArray:
        """One of the blocks' arrays, for all the particles."""
        return np.concatenate([getattr(block, name) for block in self.blocks])

    def positions(self, index: NDArray) -> NDArray:
        """The positions of some particles, without a copy of all, which may be very large."""
        owner, own = np.divmod(index, len(self.blocks[0].positions))
        found = np.empty((len(index), self.sampler.bridge.target.space.dim))
        for at, block in enumerate(self.blocks):
            found[owner == at] = block.positions[own[owner == at]]
        return found

    def draws(self, count: int, rng: np.random.Generator) -> NDArray:
        """The positions of equally weighted draws."""
        return self.positions(resample(self.log_weights, count, rng))

    @cached_property
    def log_weights(self) -> NDArray:
        """All the weights; each replicate's sum to its evidence."""
        return self.column("log_weights")

    @cached_property
    def replicates(self) -> NDArray:
        """Each replicate's log evidence."""
        return log_sum_exp(self.log_weights.reshape(-1, self.sampler.size))

    @cached_property
    def log_z(self) -> Estimate:
        """The log of the mean evidence, with the standard error of that mean."""
        count, shares = len(self.replicates), normalise(self.replicates)
        value = float(log_sum_exp(self.replicates) - np.log(count))
        return Estimate(value, float(shares.std(ddof=1) * np.sqrt(count)))

    @cached_property
    def ess(self) -> float:
        """The effective number of particles."""
        return float(effective_size(self.log_weights))

    @cached_property
    def pareto_k(self) -> float | None:
        """The tail of a single importance step. A tempered run's last step says nothing."""
        return None if self.tempered else pareto_k(self.log_weights)

    @property
    def degenerate(self) -> bool:
        """Whether the estimate rests on so few weights that its error means little."""
        if self.tempered:
            return bool(normalise(self.replicates).max() > settings.HEAVY_REPLICATE)
        heavy = normalise(self.log_weights).max() > settings.HEAVY_WEIGHT
        return bool(heavy and (self.pareto_k is None or self.pareto_k > settings.MOST_PARETO_K))

    @property
    def missed(self) -> float:
        """The share of the posterior that the checks found, and no particle."""
        # A few explored draws outweigh every particle by chance.
        return max(self.drift, self.unreached if self.unreached > settings.NOTABLE_UNREACHED else 0)

    @property
    def error(self) -> float:
        """The error to report, which counts what was missed."""
        return float(np.hypot(self.log_z.mcse, self.missed))

    @property
    def missed_much(self) -> bool:
        """Whether the missed region is large, or notable in a run that is imprecise too."""
        imprecise = self.error > settings.UNRELIABLE_ERROR
        return self.missed > (
            settings.NOTABLE_UNREACHED if imprecise else settings.UNRELIABLE_UNREACHED
        )

    def doubts(self) -> list[str]:
        """Why the estimate cannot be trusted."""
        doubts = []
        if self.degenerate:
            doubts.append(
                "A few particles hold much of the weight, so the evidence may be too low and its "
                f"error too small. {WHAT_TO_TRY}"
            )
        mcse, limit = self.log_z.mcse, settings.UNRELIABLE_ERROR
        if mcse > limit:
            doubts.append(f"The Monte Carlo error is {mcse:.3g} nats, above {limit}. {WHAT_TO_TRY}")
        if self.missed_much:
            doubts.append(
                "The exploration found a region that the final run did not reach, so the evidence "
                f"may be too low. {WHAT_TO_TRY}"
            )
        share = sum(block.nan_count for block in self.blocks) / len(self.log_weights)
        if share > settings.NOTABLE_SHARE:
            doubts.append(
                f"The likelihood is NaN at {share:.0%} of the draws near the posterior, so the "
                "evidence may be too low. Check for an overflow, or for a root or logarithm of a "
                "negative number. Where the likelihood is zero, make its logarithm -inf."
            )
        return doubts


def add_replicates(
    job: Job,
    pool: Pool,
    task: Callable[[np.random.SeedSequence], Replicates],
    budget: float,
    most: int,
) -> Pool:
    """The pool with more blocks from ``task``, up to ``most``; the same pool if it needs none."""
    sampler, limit = pool.sampler, job.bridge.evaluations + budget
    cells = settings.BLOCK_SIZE * sampler.size * sampler.bridge.target.space.dim
    most = most * int(settings.REPLICATE.most) // sampler.size
    most = min(most, memory.BUDGET // cells + settings.FEWEST_BLOCKS)
    while (count := _blocks_wanted(job, pool, limit, most)) > 0:
        job.foresee(count * pool.blocks[0].evaluations if pool.blocks else 0)
        pool = Pool(sampler, [*pool.blocks, *job.run_tasks(task, count, "Measuring")])
    return pool


def _blocks_wanted(job: Job, pool: Pool, limit: float, most: int) -> int:
    """How many more blocks the aims call for, and the budget allows."""
    done = len(pool.blocks)
    if not done:
        return 2
    # Costly particles are taken for the evidence's sake, and only some for the trace's.
    draws = job.effort.effective_draws
    draws = np.clip(settings.TRACE_WORK / max(pool.sampler.cost, 1), draws / 4, draws)
    mcse, tolerance = pool.log_z.mcse, job.effort.tolerance
    per_block = pool.blocks[0].evaluations
    needed = max(
        0 if job.effort.draws_only else settings.FEWEST_BLOCKS / done,
        (mcse / min(settings.LENIENCE * tolerance, 0.7 * settings.UNRELIABLE_ERROR)) ** 2,
        draws / settings.LENIENCE / max(pool.ess, 1),
        2 if pool.degenerate else 0,
    )
    aimed = max((mcse / tolerance) ** 2, draws / max(pool.ess, 1))
    if not job.effort.budget:
        # The last of the precision is not worth a long wait, unless the user asked for it.
        work = settings.MEASURING_WORK * max(1, Effort.tolerance / tolerance) ** 2
        aimed = min(aimed, max(work / job.target.cost // per_block // 2 * 2, 1) / done)
    # An even number keeps two workers busy.
    wanted = np.ceil(done * (min(max(needed, aimed), 3) - 1) / 2 - 1e-9) * 2
    affordable = (limit - job.bridge.evaluations) // per_block
    return int(min(wanted, affordable, most - done))


def conclude(
    job: Job, pool: Pool, route: RouteName, explorations: tuple[TemperingPath, ...] = ()
) -> Run:
    """The pool as a run. A small region that it did not reach is counted in its error."""
    if not np.isfinite(pool.log_z.value):
        raise LupiError(NOTHING_FINITE)
    log_weights = pool.log_weights - log_sum_exp(pool.log_weights)
    kept = np.flatnonzero(log_weights > -60)
    positions, counts = pool.positions(kept), job.target.space.counts
    positions[:, counts] = positions[:, counts].round()
    error, warnings = pool.log_z.mcse, []
    if job.effort.tolerance < error <= settings.UNRELIABLE_ERROR:
        warnings.append(
            f"The run stopped with a Monte Carlo error of {error:.2g} nats, above the tolerance of "
            f"{job.effort.tolerance:g}, after {job.bridge.evaluations:,} of {job.budget:,} "
            "evaluations. Raise budget= or tolerance=."
        )
    if pool.missed > settings.NOTABLE_UNREACHED and not pool.missed_much:
        warnings.append(
            f"The error was widened by {pool.missed:.2g} nats for a small region that the "
            f"exploration found and the final run did not reach. {WHAT_TO_TRY}"
        )
    health = SamplerHealth(
        method="tempered" if pool.tempered else "importance",
        evaluations=int(job.bridge.evaluations),
        particles=len(log_weights),
        replicates=len(pool.replicates),
        ess=pool.ess,
        pareto_k=pool.pareto_k,
        largest_weights=tuple(np.exp(np.sort(log_weights)[:-201:-1]).tolist()),
        explorations=explorations,
        bridge=schedule(pool.sampler.stages) if pool.tempered else None,
        route=route,
        latent=pool.sampler.latent,
        climbs=job.climbs,
    )
    return Run(
        positions=positions,
        log_weights=log_weights[kept],
        log_prior=pool.column("log_prior")[kept],
        log_likelihood=pool.column("log_likelihood")[kept],
        replicate=kept // pool.sampler.size,
        log_z=Estimate(pool.log_z.value, pool.error),
        health=health,
        doubts=tuple(pool.doubts()),
        warnings=tuple(warnings),
    )
