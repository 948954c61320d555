"""The frozen run. Nothing adapts, so each replicate's evidence is unbiased."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.errors import LupiError
from pymc_lupi.execution import memory
from pymc_lupi.results.evidence import SamplerHealth, TemperingPath
from pymc_lupi.results.record import Estimate
from pymc_lupi.smc.bridge import Bridge, Particles, Tally
from pymc_lupi.smc.importance import (
    effective_size,
    log_sum_exp,
    normalise,
    pareto_k,
    resample_groups,
)
from pymc_lupi.smc.job import Job, Run
from pymc_lupi.smc.moves import State, sweep
from pymc_lupi.smc.planning import Plan
from pymc_lupi.smc.settings import SETTINGS
from pymc_lupi.smc.target import Target
from pymc_lupi.smc.tempering import schedule


@dataclass(frozen=True)
class Block:
    """Some replicates, one after another. Each one's weights sum to its own evidence."""

    positions: NDArray
    log_weights: NDArray
    log_prior: NDArray
    log_likelihood: NDArray
    log_ratio: NDArray
    nan_count: int  # Draws from the reference with a prior above zero and a NaN likelihood.
    evaluations: int


@np.errstate(all="ignore")
def measure(plan: Plan, seed: np.random.SeedSequence) -> Block:
    """Run one block of independent replicates, as a single batch."""
    rng, bridge = np.random.default_rng(seed), replace(plan.bridge, tally=Tally())
    count, size = SETTINGS.block_size, plan.size
    if bridge.reference is None:
        bridge = replace(bridge, target=bridge.target.recentred(None))
        drawn = bridge.target.space.spread_counts(bridge.target.draw(count * size, rng), rng)
        particles = bridge.evaluate(drawn)
    else:
        particles = bridge.evaluate(bridge.reference.draw(count * size, rng))
    nan_count = int(np.isnan(particles.log_likelihood).sum())
    beta, log_z = 0.0, np.zeros((count, 1))
    for stage in plan.stages[:-1]:
        log_weights = ((stage.beta - beta) * particles.log_ratio).reshape(count, size)
        log_z += log_sum_exp(log_weights)[:, None] - np.log(size)
        # The gradients belong to the last temperature.
        particles = replace(particles[resample_groups(log_weights, rng)], gradient=None)
        bridge, particles = _in_coordinates_of(stage.target, bridge, particles)
        state = State(bridge, particles, stage.beta, stage.settings)
        for _ in range(stage.mixing.sweeps):
            state, _ = sweep(state, rng)
        particles, beta = state.particles, state.beta
    log_weights = log_z + ((1 - beta) * particles.log_ratio).reshape(count, size)
    natural, log_jacobian = bridge.target.to_natural(particles.positions)
    return Block(
        positions=natural,
        log_weights=log_weights.ravel() - np.log(size),
        log_prior=particles.log_density(1.0) - particles.log_likelihood - log_jacobian,
        log_likelihood=particles.log_likelihood,
        log_ratio=particles.log_ratio,
        nan_count=nan_count,
        evaluations=bridge.evaluations,
    )


def _in_coordinates_of(
    target: Target, bridge: Bridge, particles: Particles
) -> tuple[Bridge, Particles]:
    """On the way from the prior, a hierarchical target's coordinates follow the temperature."""
    if target is bridge.target:
        return bridge, particles
    natural, _ = bridge.target.to_natural(particles.positions)
    bridge = replace(bridge, target=target)
    return bridge, bridge.evaluate(target.from_natural(natural))


NOTHING_FINITE = (
    "The model's density is zero or NaN at nearly every draw near the posterior. "
    "Standardise the data, narrow very wide priors, and soften any hard limits."
)
WHAT_TO_TRY = (
    "Raise budget=, pass draws from pm.sample as trace=, or write the model with tighter "
    "priors or fewer latent variables."
)


@dataclass(frozen=True)
class Pool:
    """Every replicate so far of one frozen sampler."""

    plan: Plan
    blocks: Sequence[Block] = ()
    unreached: float = 0.0
    """The share of the explored draws that would outweigh every particle here."""
    drift: float = 0.0
    """The share of the posterior that chains or a funnel's profile found, and no particle."""

    @property
    def tempered(self) -> bool:
        """Whether the run is more than one importance step."""
        return len(self.plan.stages) > 1

    def column(self, name: str) -> NDArray:
        """One of the blocks' arrays, for all the particles."""
        return np.concatenate([getattr(block, name) for block in self.blocks])

    def positions(self, index: NDArray) -> NDArray:
        """Those of some particles, without a copy of all, which may be very large."""
        owner, own = np.divmod(index, len(self.blocks[0].positions))
        found = np.empty((len(index), self.plan.bridge.target.space.dim))
        for at, block in enumerate(self.blocks):
            found[owner == at] = block.positions[own[owner == at]]
        return found

    @cached_property
    def log_weights(self) -> NDArray:
        """All the weights; each replicate's sum to its evidence."""
        return self.column("log_weights")

    @cached_property
    def replicates(self) -> NDArray:
        """Each replicate's log evidence."""
        return log_sum_exp(self.log_weights.reshape(-1, self.plan.size))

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
            return bool(normalise(self.replicates).max() > SETTINGS.heavy_replicate)
        heavy = normalise(self.log_weights).max() > SETTINGS.heavy_weight
        return bool(heavy and (self.pareto_k is None or self.pareto_k > SETTINGS.most_pareto_k))

    def doubts(self) -> list[str]:
        """Why the estimate cannot be trusted."""
        doubts = []
        if self.degenerate:
            doubts.append(
                "A few particles hold much of the weight, so the evidence may be too low and its "
                f"error too small. {WHAT_TO_TRY}"
            )
        if (mcse := self.log_z.mcse) > (limit := SETTINGS.unreliable_error):
            doubts.append(f"The Monte Carlo error is {mcse:.2g} nats, above {limit}. {WHAT_TO_TRY}")
        if max(self.unreached, self.drift) > SETTINGS.unreliable_unreached:
            doubts.append(
                "The exploration found a region that the final run did not reach, so the evidence "
                f"may be too low. {WHAT_TO_TRY}"
            )
        share = sum(block.nan_count for block in self.blocks) / len(self.log_weights)
        if share > SETTINGS.notable_share:
            doubts.append(
                f"The likelihood is NaN at {share:.0%} of the draws near the posterior, so the "
                "evidence may be too low. Check for an overflow, or for a root or logarithm of a "
                "negative number. Where the likelihood is zero, make its logarithm -inf."
            )
        return doubts

    def as_run(self, explorations: tuple[TemperingPath, ...]) -> Run:
        """The result. A small region that was not reached is counted in its error."""
        bridge, counts = self.plan.bridge, self.plan.bridge.target.space.counts
        log_weights = self.log_weights - log_sum_exp(self.log_weights)
        kept = np.flatnonzero(log_weights > -60)
        positions = self.positions(kept)
        positions[:, counts] = positions[:, counts].round()
        unreached = self.unreached if self.unreached > SETTINGS.notable_unreached else 0.0
        unreached = max(unreached, self.drift)
        health = SamplerHealth(
            method="tempered" if self.tempered else "importance",
            evaluations=int(bridge.evaluations),
            particles=len(log_weights),
            replicates=len(self.replicates),
            ess=self.ess,
            pareto_k=self.pareto_k,
            largest_weights=tuple(np.exp(np.sort(log_weights)[:-201:-1]).tolist()),
            explorations=explorations,
            bridge=schedule(self.plan.stages) if self.tempered else None,
            route="latent" if self.plan.latent else "general",
            latent=self.plan.latent,
        )
        return Run(
            positions=positions,
            log_weights=log_weights[kept],
            log_prior=self.column("log_prior")[kept],
            log_likelihood=self.column("log_likelihood")[kept],
            replicate=kept // self.plan.size,
            log_z=Estimate(self.log_z.value, float(np.hypot(self.log_z.mcse, unreached))),
            health=health,
            doubts=tuple(self.doubts()),
            warnings=tuple(self._warnings(unreached)),
        )

    def _warnings(self, unreached: float) -> Iterator[str]:
        if SETTINGS.notable_unreached < unreached <= SETTINGS.unreliable_unreached:
            yield (
                f"The error was widened by {unreached:.2g} nats for a small region that the "
                f"exploration found and the final run did not reach. {WHAT_TO_TRY}"
            )


def add_replicates(
    job: Job, pool: Pool, task: Callable[[np.random.SeedSequence], Block], budget: float, most: int
) -> Pool:
    """The pool with more blocks from ``task``, up to ``most``; the same pool if it needs none."""
    plan, limit = pool.plan, job.bridge.evaluations + budget
    cells = SETTINGS.block_size * plan.size * plan.bridge.target.space.dim
    most = most * int(SETTINGS.replicate.most) // plan.size
    most = min(most, memory.BUDGET // cells + SETTINGS.fewest_blocks)
    while (count := _blocks_wanted(job, pool, limit, most)) > 0:
        job.foresee(count * pool.blocks[0].evaluations if pool.blocks else 0)
        pool = Pool(plan, [*pool.blocks, *job.run_tasks(task, count, "Measuring")])
    return pool


def conclude(job: Job, pool: Pool, schedules: tuple[TemperingPath, ...] = ()) -> Run:
    """The pool as a run, which warns if it stopped short of the aim."""
    if not np.isfinite(pool.log_z.value):
        raise LupiError(NOTHING_FINITE)
    run = pool.as_run(schedules)
    if not job.effort.tolerance < (error := pool.log_z.mcse) <= SETTINGS.unreliable_error:
        return run
    warning = (
        f"The run stopped with a Monte Carlo error of {error:.2g} nats, above the tolerance of "
        f"{job.effort.tolerance:g}, after {job.bridge.evaluations:,} of {job.budget:,} "
        "evaluations. Raise budget= or tolerance=."
    )
    return replace(run, warnings=(warning, *run.warnings))


def _blocks_wanted(job: Job, pool: Pool, limit: float, most: int) -> int:
    if not (done := len(pool.blocks)):
        return 2
    # Costly particles are taken for the evidence's sake, and only some for the trace's.
    draws = job.effort.effective_draws
    draws = np.clip(SETTINGS.trace_work / max(pool.plan.cost, 1), draws / 4, draws)
    shortfall = max(
        0 if job.effort.draws_only else SETTINGS.fewest_blocks / done,
        (pool.log_z.mcse / min(job.effort.tolerance, 0.7 * SETTINGS.unreliable_error)) ** 2,
        draws / max(pool.ess, 1),
        2 * pool.degenerate,
    )
    # An even number keeps two workers busy.
    wanted = np.ceil(done * (min(shortfall, 3) - 1) / 2) * 2
    affordable = (limit - job.bridge.evaluations) // pool.blocks[0].evaluations
    return int(min(wanted, affordable, most - done))
