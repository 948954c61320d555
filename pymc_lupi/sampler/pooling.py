"""Pool blocks of replicates, and doubt the result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.inference.importance import effective_size, log_sum_exp, normalise, pareto_k
from pymc_lupi.records.estimate import Estimate
from pymc_lupi.records.fit import SamplerHealth, Schedule
from pymc_lupi.sampler.measuring import Block
from pymc_lupi.sampler.planning import Plan
from pymc_lupi.sampler.run import Run
from pymc_lupi.sampler.settings import SETTINGS
from pymc_lupi.sampler.tempering import schedule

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

    def as_run(self, explorations: tuple[Schedule, ...]) -> Run:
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
