"""The progressive certificate, for any learner: nothing is fitted on the rows that it scores.

The units are shuffled and cut into a warm-up and some blocks. A *snapshot* is the whole learner
run on the units before a block, which it then scores. Each block is fresh to its snapshot, so the
losses differ from their expectations as a martingale does, and a concentration inequality bounds
the snapshots' average risk. That holds however well or badly they were fitted.

References
----------
Blum, Kalai and Langford (1999), "Beating the hold-out: bounds for K-fold and progressive
cross-validation".
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pymc_lupi.assessment.criterion import Criterion, UncertifiedError
from pymc_lupi.assessment.learner import Learner
from pymc_lupi.bounds import paired_lower_bound, progressive_bound
from pymc_lupi.execution.options import child_seed
from pymc_lupi.execution.workers import Workers
from pymc_lupi.losses import Loss
from pymc_lupi.results.certificates import Certificates, Snapshot
from pymc_lupi.results.record import Arrays, Mask
from pymc_lupi.solvers.forecasts import forecasts
from pymc_lupi.tables.dataset import Block, Dataset, Units

_INDEPENDENT = (
    "The {}s are independent draws from one population, and new ones come from it too. What "
    "to fit, and the loss, were chosen without them."
)
_SCHEMA = (
    "Which columns are used, the kind of each, and the target's classes are taken as known "
    "beforehand. All else was learned again for each snapshot."
)
_AT_RANDOM = "Which rows have a target is a matter of chance."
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


@dataclass(frozen=True, eq=False)
class Schedule:
    """The blocks, which depend on the seed and the number of units alone."""

    units: Units
    blocks: list[Block]

    @classmethod
    def of(cls, units: Units, seed: int) -> "Schedule":
        """The same seed gives the same blocks to every model of the rows."""
        return cls(units, units.blocks(np.random.default_rng(child_seed(seed, "schedule"))))

    @property
    def warm_up(self) -> Mask:
        """The rows that no bound scores."""
        return self.blocks[0].train

    @property
    def scored(self) -> int:
        """How many units the bounds rest on."""
        return self.units.among(~self.warm_up)[0].count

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
        uppers, gains = {}, {}
        for role, each in found.items():
            upper = progressive_bound(each, epsilon=epsilon, variance=criterion.variance)
            uppers[role] = min(upper + criterion.excess, 1.0)
            gains[role] = (
                paired_lower_bound(found["never"] - each, delta=epsilon) - criterion.excess
            )
        unit = self.units.kind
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
        low, high = (self.units.among(self.blocks[k].train)[0].count for k in (0, -1))
        fits = f"{len(self.blocks)} snapshots of {model}, trained on {low:,} to {high:,}"
        how = "the average of" if convex else "one drawn at random for each prediction, of"
        return (
            f"The certified predictor is {how} {fits} of the {self.units.count:,} "
            f"{self.units.kind}s. The fit to all of them usually does "
            "a little better, but has no bound."
        )


@dataclass(frozen=True, eq=False)
class Progression:
    """The progressive certificate of a learner on a table's rows."""

    data: Dataset
    loss: Loss
    learner: Learner
    notes: tuple[str, ...] = ()

    @property
    def convex(self) -> bool:
        """Whether the loss is convex in the prediction."""
        return Criterion(self.loss).is_convex(self.data.classes, counted=self.data.kind == "count")

    def certify(self, units: Units, epsilon: float, seed: int, workers: Workers) -> Certificates:
        """``units`` are those of the labelled rows. Raises ``UncertifiedError`` if none holds."""
        data, y = self.data, self.data.raw_y
        if data.record.sampling.no_certificate:
            raise UncertifiedError(data.record.sampling.no_certificate)
        if not units.grouped:
            units = data.units
        elif data.groups is None:
            unlabelled = units.count + np.arange(data.n_unlabelled)
            data = replace(data, groups=np.r_[units.labels, unlabelled])
        schedule = Schedule.of(units, seed)
        criterion = Criterion.settle(self.loss, y, schedule.warm_up, schedule.scored)
        if data.kind == "number":
            criterion = criterion.standardised(y[schedule.warm_up])
        jobs = [(block, child_seed(seed, "snapshot", k)) for k, block in enumerate(schedule.blocks)]
        work = partial(_snapshot, self.learner, data, units, criterion)
        # The largest go first, so that workers finish together.
        snapshots, losses = zip(*workers.map(work, jobs[::-1], "Certifying")[::-1], strict=True)
        assumptions = [_SCHEMA]
        if data.n_unlabelled or data.record.left_out_rows:
            assumptions.append(_AT_RANDOM)
        convex = self.convex
        return schedule.certificates(
            criterion,
            losses,
            epsilon,
            assumptions=(*assumptions, *self.notes),
            snapshots=snapshots,
            trivial=criterion.trivial(y, data.classes, units),
            convex=convex,
            subject=schedule.describe(self.learner.description, convex=convex),
        )


def _snapshot(
    learner: Learner, data: Dataset, units: Units, criterion: Criterion, job: tuple[Block, int]
) -> tuple[Snapshot, Arrays]:
    """The deployed snapshot, and each model's loss on each row of its block."""
    block, seed = job
    models = learner.fit(data, block.train, seed)
    rows, losses = data.raw_rows(block.scored), {}
    for role, model in models.forecasters.items():
        # The same random numbers for each model keep noise out of their differences.
        rng = np.random.default_rng(child_seed(seed, "outcomes"))
        losses[role] = np.concatenate(
            [
                criterion.of_forecast(forecast, y, rng)
                for forecast, y in forecasts(model, rows, seed)
            ]
        )
    groups = units.among(block.scored)[0].count if units.grouped else None
    return replace(models.snapshot, weight=block.weight, groups=groups), losses
