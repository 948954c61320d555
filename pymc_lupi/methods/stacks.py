"""Train the baseline's members and the methods' own, and stack them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_lupi.assessment.scores import Design, Scores, paired_gain, performance
from pymc_lupi.execution.options import child_seed
from pymc_lupi.execution.workers import Workers
from pymc_lupi.methods.trainable import Plan, Trainable
from pymc_lupi.results.assessment import LOG_SCORE, Gain, Performance
from pymc_lupi.results.record import Arrays
from pymc_lupi.stacking.members import baseline_members
from pymc_lupi.stacking.outer_folds import Contest, Fits, fit_members, needed
from pymc_lupi.stacking.stack import Stack
from pymc_lupi.tables.dataset import Dataset, RepeatedFolds, Subset, Units


@dataclass(frozen=True, eq=False)
class Entry:
    """One method's members, fitted."""

    method: Trainable
    plan: Plan
    fits: list[Fits]


@dataclass(frozen=True, eq=False)
class Stacks:
    """The folds and the baseline, which every method, placebo and candidate column shares."""

    data: Dataset
    splits: RepeatedFolds
    subsets: list[Subset]
    plain: list[Fits]
    holdout: Arrays | None
    seed: int

    @classmethod
    def begin(
        cls,
        data: Dataset,
        seed: int,
        workers: Workers,
        *,
        assess: bool,
        curve: bool,
        holdout: Arrays | None = None,
        splits: int | None = None,
    ) -> "Stacks":
        """Deal the folds, at most ``deals`` times, and fit the members that use no PI."""
        dealt = RepeatedFolds(data.folds(seed).folds[:splits])
        subsets = needed(len(dealt), assess=assess and holdout is None, curve=curve)
        members = baseline_members(data, dealt, child_seed(seed, "baseline"))
        plain = fit_members(members, subsets, workers, "Training the baseline")
        return cls(data, dealt, subsets, plain, holdout, seed)

    def enter(self, method: Trainable, workers: Workers, data: Dataset | None = None) -> Entry:
        """Fit a method's members, on other PI for the same rows if that is given."""
        plan = method.plan(
            data or self.data, self.splits, child_seed(self.seed, method.name), workers
        )
        subsets = [] if self.data.by_privileged else self.subsets
        return Entry(
            method, plan, fit_members(plan.members, subsets, workers, f"Training {method.name}")
        )

    def placebo(self, entry: Entry, workers: Workers, data: Dataset | None = None) -> Entry:
        """The same method, on PI from which it can learn nothing."""
        rng = np.random.default_rng(child_seed(self.seed, "placebo", entry.method.name))
        fake = self.enter(entry.method, workers, entry.method.placebo(data or self.data, rng))
        return replace(fake, plan=replace(fake.plan, weights=entry.plan.weights))

    def contest(self, entries: Sequence[Entry] = (), *, alone: bool = False) -> Contest:
        """The baseline's members and the entries'.

        Rows that the PI selected would judge the members wrongly, so then only the entries count.
        """
        plain = [] if entries and (alone or self.data.by_privileged) else self.plain
        odds = _shared_out(1.0, plain)
        for entry in entries:
            odds |= _shared_out(entry.plan.odds, entry.fits)
            for twin in (fits for fits in plain if fits.name == entry.plan.twin):
                odds[twin] -= entry.plan.odds
        prior, splits = np.array([*odds.values()]), self.splits.first(self.data.n)
        return Contest(self.data, splits, [*odds], prior / prior.sum(), self.weights(entries))

    def stack(self, entries: Sequence[Entry] = (), *, alone: bool = False) -> Stack:
        """What is shipped."""
        contest = self.contest(entries, alone=alone)
        return contest.unchecked_stack() if entries and self.data.by_privileged else contest.stack()

    def scores(self, entries: Sequence[Entry] = ()) -> Scores:
        """A stack's scores on rows that it did not see."""
        if self.holdout is None:
            return self.contest(entries).scores()
        return self.stack(entries).score(self.holdout["x"], self.holdout["y"])

    @cached_property
    def baseline_scores(self) -> Scores:
        """Those of the stack with no PI."""
        return self.scores()

    def weights(self, entries: Sequence[Entry]) -> np.ndarray:
        """How many rows each labelled row stands for."""
        found = (entry.plan.weights for entry in entries if entry.plan.weights is not None)
        return next(found, np.ones(self.data.n))

    def gain(self, model: Scores, rival: Scores, entries: Sequence[Entry], scale: float) -> Gain:
        """Of one set of scores over another, for a target whose unit is ``scale``."""
        weights = self.weights(entries)
        if self.holdout is None:
            model, rival = model.weighted(weights), rival.weighted(weights)
        return paired_gain(model, rival, self._design(scale))

    def performance(
        self, model: Scores, entries: Sequence[Entry], scale: float
    ) -> Performance | None:
        """That of a stack, beside the baseline's."""
        y, weights = (
            (self.holdout["y"], None) if self.holdout else (self.data.y, self.weights(entries))
        )
        return performance(
            model, self.baseline_scores, y, self.data.y, self._design(scale), weights
        )

    def _design(self, scale: float) -> Design:
        plain: Any = "error_rate" if self.data.classes else "rmse"
        if self.holdout is None:
            return Design(LOG_SCORE, "kfold", self.data.units, plain, scale)
        return Design(LOG_SCORE, "holdout", Units(np.arange(len(self.holdout["y"]))), plain, scale)


def _shared_out(odds: float, members: Sequence[Fits]) -> dict[Fits, float]:
    return {
        fits: odds * fits.prior_weight / sum(f.prior_weight for f in members) for fits in members
    }
