"""The progressive certificate, for any learner: nothing is fitted on the rows that it scores.

The units are shuffled and cut into a warm-up and some blocks. A *snapshot* is the whole learner
run on the units before a block, which it then scores. The bounds are about the snapshots.

References
----------
Blum, Kalai and Langford (1999), "Beating the hold-out: bounds for K-fold and progressive
cross-validation".
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from pymc_lupi.assessment.criterion import Criterion
from pymc_lupi.bounds import paired_lower_bound, progressive_bound
from pymc_lupi.execution.options import child_seed
from pymc_lupi.execution.workers import Workers
from pymc_lupi.losses import Loss
from pymc_lupi.results.certificates import Certificates, Snapshot
from pymc_lupi.results.record import Arrays, Mask
from pymc_lupi.tables.dataset import Units

WARM_UP = 0.2
# Each block is a fit. Blocks that grow by one factor keep the snapshots nearly as well trained as
# twice as many of equal size would.
_BLOCKS = 5
_FEWEST_UNITS = 5
_INDEPENDENT = (
    "The {}s are independent draws from one population, and new ones come from it too. What "
    "to fit, and the loss, were chosen without them."
)
_NEED_A_KL = (
    "lambdas",
    "never_lower",
    "separated",
    "best_lambdas",
    "kls",
    "theorem_2",
    "theorem_3_sufficient",
    "corollary_1",
    "corollary_2",
    "curves",
)


class Progression(Protocol):
    """A route that runs its own learner on the blocks."""

    @property
    def loss(self) -> Loss:
        """The loss that is bounded."""

    def certify(self, units: Units, epsilon: float, seed: int, workers: Workers) -> Certificates:
        """Raises ``UncertifiedError`` if no certificate holds."""


@dataclass(frozen=True, eq=False)
class Block:
    """The rows that train a snapshot, and those that it scores."""

    train: Mask
    scored: Mask
    weight: float
    """Its share of the scored units."""


@dataclass(frozen=True, eq=False)
class Schedule:
    """The blocks, which depend on the seed and the number of units alone."""

    units: Units
    blocks: list[Block]

    @classmethod
    def of(cls, units: Units, seed: int) -> "Schedule":
        """Shuffle whole units."""
        count = units.count
        place = np.random.default_rng(child_seed(seed, "schedule")).permutation(count)[units.labels]
        first = max(round(WARM_UP * count), min(_FEWEST_UNITS, count // 2), 1)
        ends = np.unique(np.geomspace(first, count, _BLOCKS + 1).round().astype(int)).tolist()
        blocks = [
            Block(place < start, (start <= place) & (place < end), (end - start) / (count - first))
            for start, end in itertools.pairwise(ends)
        ]
        return cls(units, blocks)

    @property
    def warm_up(self) -> Mask:
        """The rows that no bound scores."""
        return self.blocks[0].train

    @property
    def scored(self) -> int:
        """How many units the bounds rest on."""
        return len(np.unique(self.units.labels[~self.warm_up]))

    def certificates(
        self,
        criterion: Criterion,
        losses: Sequence[Arrays],
        epsilon: float,
        *,
        assumptions: tuple[str, ...],
        snapshots: Sequence[Snapshot],
        **description: Any,
    ) -> Certificates:
        """From each block's row losses, under ``never`` and any of ``lupi`` and ``always``."""
        labels = np.concatenate([self.units.labels[block.scored] for block in self.blocks])
        units = Units(np.unique(labels, return_inverse=True)[1])
        found = {
            role: criterion.capped(np.concatenate([block[role] for block in losses]), units)
            for role in ("never", "always", "lupi")
            if all(role in block for block in losses)
        }
        uppers = {
            role: progressive_bound(each, epsilon=epsilon, variance=criterion.variance)
            for role, each in found.items()
        }
        uppers = {role: min(upper + criterion.excess, 1.0) for role, upper in uppers.items()}
        gains = {
            role: paired_lower_bound(found["never"] - each, delta=epsilon) - criterion.excess
            for role, each in found.items()
        }
        unit: Any = "group" if self.units.grouped else "row"
        bounds = Certificates(
            method="progressive",
            loss=criterion.loss.name,
            epsilon=float(epsilon),
            never_upper=uppers["never"],
            always_upper=uppers.get("always"),
            lupi_upper=uppers.get("lupi"),
            gain_lower=gains.get("lupi"),
            oracle_gain_lower=gains.get("always"),
            risks={role: float(each.mean()) for role, each in found.items()},
            assumptions=(_INDEPENDENT.format(unit), *assumptions, *criterion.assumptions),
            approximate=False,
            scale=criterion.scale,
            window=criterion.window,
            unit=unit,
            scored=units.count,
            snapshots=tuple(snapshots),
            **dict.fromkeys(_NEED_A_KL),  # type: ignore[arg-type]
            **description,
        )
        return criterion.vetted(bounds)

    def describe(self, model: str, *, convex: bool) -> str:
        """What the bounds are about, where ``model`` is what was fitted to all the rows."""
        low, high = (len(np.unique(self.units.labels[self.blocks[k].train])) for k in (0, -1))
        fits = f"{len(self.blocks)} snapshots of {model}, trained on {low:,} to {high:,}"
        how = "the average of" if convex else "one drawn at random for each prediction, of"
        return (
            f"The certified predictor is {how} {fits} of the {self.units.count:,} "
            f"{'groups' if self.units.grouped else 'rows'}. The fit to all of them usually does "
            "a little better, but has no bound."
        )
