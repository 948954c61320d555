"""Pool blocks of replicates, and doubt the result."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.records.estimate import Estimate
from pymc_lupi.sampler.measuring import REPLICATE, Block
from pymc_lupi.sampler.weights import effective_size, log_sum_exp, normalise, pareto_k

HEAVY_TAIL = 0.7
HEAVY_WEIGHT = 0.01
HEAVY_REPLICATE = 0.15
UNRELIABLE_ERROR = 0.1

WHAT_TO_TRY = (
    "Raise budget=, pass draws from pm.sample as trace=, or write the model with tighter "
    "priors or fewer latent variables."
)


@dataclass(frozen=True)
class Pool:
    """Every replicate so far of one frozen sampler."""

    blocks: Sequence[Block]
    tempered: bool

    @cached_property
    def log_weights(self) -> NDArray:
        """All the weights; each replicate's sum to its evidence."""
        return np.concatenate([block.log_weights for block in self.blocks])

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
        return doubts
