"""Pool blocks of replicates, and doubt the result."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.records.estimate import Estimate
from pymc_lupi.records.fit import SamplerHealth, Schedule
from pymc_lupi.sampler.measuring import REPLICATE, Block
from pymc_lupi.sampler.planning import OUTWEIGHING, Plan
from pymc_lupi.sampler.run import Run
from pymc_lupi.sampler.target import Space
from pymc_lupi.sampler.tempering import schedule
from pymc_lupi.sampler.weights import effective_size, log_sum_exp, normalise, pareto_k

HEAVY_TAIL = 0.7
HEAVY_WEIGHT = 0.01
HEAVY_REPLICATE = 0.15
UNRELIABLE_ERROR = 0.1
UNRELIABLE_UNREACHED = 0.07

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

    @property
    def tempered(self) -> bool:
        """Whether the run is more than one importance step."""
        return len(self.plan.stages) > 1

    def column(self, name: str) -> NDArray:
        """One of the blocks' arrays, for all the particles."""
        return np.concatenate([getattr(block, name) for block in self.blocks])

    @cached_property
    def log_weights(self) -> NDArray:
        """All the weights; each replicate's sum to its evidence."""
        return self.column("log_weights")

    @cached_property
    def replicates(self) -> NDArray:
        """Each replicate's log evidence."""
        return log_sum_exp(self.log_weights.reshape(-1, REPLICATE))

    @cached_property
    def log_z(self) -> Estimate:
        """The log of the mean evidence, with the standard error of that mean."""
        count, shares = len(self.replicates), normalise(self.replicates)
        value = float(log_sum_exp(self.replicates) - np.log(count))
        return Estimate(value, float(shares.std(ddof=1) * np.sqrt(count)))

    @cached_property
    def ess(self) -> float:
        """The effective number of particles."""
        return effective_size(self.log_weights)

    @cached_property
    def pareto_k(self) -> float | None:
        """The tail of a single importance step. A tempered run's last step says nothing."""
        return None if self.tempered else pareto_k(self.log_weights)

    @property
    def lopsided(self) -> bool:
        """Whether the estimate rests on so few weights that its error means little."""
        if self.tempered:
            return bool(normalise(self.replicates).max() > HEAVY_REPLICATE)
        heavy = normalise(self.log_weights).max() > HEAVY_WEIGHT
        return bool(heavy and (self.pareto_k is None or self.pareto_k > HEAVY_TAIL))

    def doubts(self) -> list[str]:
        """Why the estimate cannot be trusted."""
        doubts = []
        if self.lopsided:
            doubts.append(
                "A few particles hold much of the weight, so the evidence may be too low and its "
                f"error too small. {WHAT_TO_TRY}"
            )
        if self.log_z.mcse > UNRELIABLE_ERROR:
            doubts.append(
                f"The Monte Carlo error is {self.log_z.mcse:.2g} nats, above {UNRELIABLE_ERROR}. "
                + WHAT_TO_TRY
            )
        if self.unreached > UNRELIABLE_UNREACHED:
            doubts.append(
                "The exploration found a region that the final run did not reach, so the evidence "
                f"may be too low. {WHAT_TO_TRY}"
            )
        return doubts

    def as_run(
        self, space: Space, explored: NDArray, evaluations: int, explorations: tuple[Schedule, ...]
    ) -> Run:
        """The result. A small region that was not reached is counted in its error."""
        log_weights = self.log_weights - log_sum_exp(self.log_weights)
        kept = np.flatnonzero(log_weights > -60)
        positions = self.column("positions")[kept]
        positions[:, space.counts] = positions[:, space.counts].round()
        unreached = self.unreached if self.unreached > OUTWEIGHING else 0.0
        health = SamplerHealth(
            method="tempered" if self.tempered else "importance",
            evaluations=int(evaluations),
            particles=len(log_weights),
            replicates=len(self.replicates),
            ess=self.ess,
            pareto_k=self.pareto_k,
            largest_weights=tuple(np.exp(np.sort(log_weights)[:-201:-1]).tolist()),
            explorations=explorations,
            bridge=schedule(self.plan.stages) if self.tempered else None,
        )
        return Run(
            positions=positions,
            log_weights=log_weights[kept],
            log_prior=self.column("log_prior")[kept],
            log_likelihood=self.column("log_likelihood")[kept],
            replicate=kept // REPLICATE,
            log_z=Estimate(self.log_z.value, float(np.hypot(self.log_z.mcse, unreached))),
            explored=explored,
            health=health,
            doubts=tuple(self.doubts()),
            warnings=(*self._not_numbers(), *_partly_reached(unreached)),
        )

    def _not_numbers(self) -> tuple[str, ...]:
        share = sum(block.not_numbers for block in self.blocks) / len(self.log_weights)
        warning = (
            f"The likelihood is NaN at {share:.0%} of the draws near the posterior, and was "
            "counted as zero there. Check for a root or logarithm of a negative number."
        )
        return (warning,) if share > 0.05 else ()


def _partly_reached(share: float) -> tuple[str, ...]:
    warning = (
        f"The error was widened by {share:.2g} nats for a small region that the exploration found "
        f"and the final run did not reach. {WHAT_TO_TRY}"
    )
    return (warning,) if 0 < share <= UNRELIABLE_UNREACHED else ()
