"""A table's progressive certificate. Each snapshot learns its own encoding, priors and model."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pymc_lupi.comparing.criterion import Criterion, UncertifiedError, check_suits
from pymc_lupi.comparing.holdout import FEWEST_UNITS
from pymc_lupi.comparing.progressive import Block, Schedule
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.workers import Workers
from pymc_lupi.inference.units import Units
from pymc_lupi.learners.options import child_seed
from pymc_lupi.learners.pair import Pair
from pymc_lupi.losses import Loss, brier, crps, only_certifies, resolve_loss
from pymc_lupi.methods.certified import Restored, blocks_of
from pymc_lupi.methods.grouping import with_units
from pymc_lupi.methods.registry import method_named
from pymc_lupi.methods.snapshots import Learner, Snapshots, by_stacking, constant, learner_of
from pymc_lupi.records.certificates import Certificates, Snapshot
from pymc_lupi.records.rows import Arrays
from pymc_lupi.tables.encoding import encode_features, encode_privileged
from pymc_lupi.tables.preparation import Prepared
from pymc_lupi.tables.subsets import in_own_units, learned_from

_SCHEMA = (
    "Which columns are used, the kind of each, and the target's classes are taken as known "
    "beforehand. All else was learned again for each snapshot."
)
_AT_RANDOM = "Which rows have a target is a matter of chance."
_NO_SAMPLE = (
    "{} decided which rows have a target, so they are no sample of new rows and no certificate "
    "holds."
)


@dataclass(frozen=True, eq=False)
class TableProgression:
    """A :class:`~pymc_lupi.comparing.progressive.Progression` of a table's rows."""

    rows: Prepared
    loss: Loss
    learner: Learner
    model: str
    """What the learner trains, in words."""
    role: str | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def of_training(
        cls, rows: Prepared, loss: Any, methods: Sequence[object] | None
    ) -> "TableProgression":
        """Raise for a loss under which the snapshots' average has no bound."""
        found = cls(rows, _loss_of(rows, loss), partial(by_stacking, methods), "the stack")
        if not found.convex:
            raise LupiError(
                f"The loss {found.loss.name} is not convex in the prediction, so no bound on it "
                "covers an average of models. Use brier for classes, and crps or squared for a "
                "number or a count."
            )
        return found

    @classmethod
    def of_pair(cls, pair: Pair) -> "TableProgression | None":
        """None unless the pair is a table's, as its method built it."""
        if not (source := getattr(pair, "_unedited", None)):
            return None
        rows, built = source
        loss, gibbs = None if pair.loss is built.loss else pair.loss, {}
        if "gibbs" in (pair.posterior, built.posterior):
            gibbs = {"posterior": pair.posterior, "loss": pair.loss, "lam": pair.lam}
        method, notes = method_named(rows.record.method), []
        try:
            chosen = _loss_of(rows, loss)
        except LupiError as error:
            if only_certifies(resolve_loss(loss)):
                raise
            chosen = _loss_of(rows, None)
            notes.append(f"The bounds are for the default loss. {error}")
        if rows.groups is None and len(rows.y) < len(rows.x):
            rows = with_units(rows)[0]
        learner, how = learner_of(method, gibbs)
        model = f"the deployed model, fitted by {how}"
        return cls(rows, chosen, learner, model, method.tags.role, tuple(notes))

    @property
    def convex(self) -> bool:
        """Whether the loss is convex in the prediction."""
        target = self.rows.record.target
        return Criterion(self.loss).is_convex(len(target.levels), counted=target.kind == "count")

    def certify(self, units: Units, epsilon: float, seed: int, workers: Workers) -> Certificates:
        """``units`` are those of the rows that have a target."""
        rows, y, target = self.rows, in_own_units(self.rows), self.rows.record.target
        if rows.by_privileged:
            raise UncertifiedError(_NO_SAMPLE.format("The privileged information"))
        if rows.event is not None and not rows.event[len(y) :].all():
            raise UncertifiedError(_NO_SAMPLE.format("Censoring"))
        if rows.groups is not None and not units.grouped:
            units = Units(pd.factorize(rows.groups[: len(y)])[0])
        schedule = Schedule.of(units, seed)
        criterion = Criterion.settle(self.loss, y, schedule.warm_up, schedule.scored)
        if target.kind == "number":
            criterion = criterion.standardised(y[schedule.warm_up])
        # The largest first, so that workers finish together.
        jobs = [(block, child_seed(seed, "snapshot", k)) for k, block in enumerate(schedule.blocks)]
        found = workers.map(partial(self._run, criterion, units), jobs[::-1], "Certifying")[::-1]
        missing = len(y) < len(rows.x) or bool(rows.record.left_out_rows)
        convex = self.convex
        return schedule.certificates(
            criterion,
            [losses for _, losses in found],
            epsilon,
            assumptions=(_SCHEMA, *[_AT_RANDOM] * missing, *self.notes),
            snapshots=[snapshot for snapshot, _ in found],
            trivial=criterion.trivial(y, len(target.levels), units),
            convex=convex,
            subject=schedule.describe(self.model, convex=convex),
        )

    def _run(
        self, criterion: Criterion, units: Units, job: tuple[Block, int]
    ) -> tuple[Snapshot, Arrays]:
        """The deployed snapshot, and each model's loss on each row of its block."""
        (block, seed), rows, n = job, self.rows, len(self.rows.y)
        # A row with no target may teach, unless its group is yet to be scored.
        free = np.ones(len(rows.x) - n, dtype=bool)
        if rows.groups is not None:
            free = ~np.isin(rows.groups[n:], rows.groups[:n][~block.train])
        earlier = learned_from(rows, np.r_[block.train, free], self.role)
        if units.grouped and rows.groups is None:
            own = np.r_[units.labels[block.train], units.count + np.arange(free.sum())]
            earlier = replace(earlier, groups=own)
        fits = constant(earlier)
        if len(np.unique(units.labels[block.train])) >= FEWEST_UNITS and np.ptp(earlier.y):
            # Few rows can defeat a learner in many ways, and the constant has a true bound too.
            with suppress(LupiError, ArithmeticError, np.linalg.LinAlgError):
                fits = self.learner(earlier, seed)
        losses = self._score(criterion, fits, earlier, block, seed)
        groups = len(np.unique(units.labels[block.scored])) if units.grouped else None
        return replace(fits.lupi, weight=block.weight, groups=groups), losses

    def _score(
        self, criterion: Criterion, fits: Snapshots, earlier: Prepared, block: Block, seed: int
    ) -> Arrays:
        rows, record = self.rows, earlier.record
        assert rows.cells is not None
        scored = np.r_[block.scored, np.zeros(len(rows.x) - len(rows.y), dtype=bool)]
        y, losses = in_own_units(rows)[block.scored], {}
        for role in ("never", "lupi", "always"):
            if (snapshot := getattr(fits, role)) is None:
                continue
            # The same random numbers for each model keep noise out of their differences.
            model, rng = Restored(snapshot), np.random.default_rng(child_seed(seed, "outcomes"))
            parts: list[np.ndarray] = []
            for cells in blocks_of(rows.cells.take(scored)):
                x_star, start = None, sum(map(len, parts))
                if role == "always" and fits.filled:
                    x = encode_features(cells, record.features)[0]
                    x_star = fits.filled(x, encode_privileged(cells, record.privileged))
                own = y[start : start + len(cells.frame)]
                parts.append(criterion.of_forecast(model.forecast(cells, x_star), own, rng))
            losses[role] = np.concatenate(parts)
        return losses


def _loss_of(rows: Prepared, given: Any) -> Loss:
    target = rows.record.target
    loss = (brier() if target.levels else crps()) if given is None else resolve_loss(given)
    check_suits(loss, len(target.levels), counted=target.kind == "count")
    return loss
