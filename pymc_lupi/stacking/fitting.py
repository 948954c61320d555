"""Fit a stack, and score it by outer folds that repeat every choice, its shares included.

A stack that is trained on some folds takes its out-of-fold predictions from members trained on
those folds less one. So each member is fitted once for each subset of the folds, and the same fits
serve every outer fold, every stack, and the learning curve.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pymc_lupi.assessment.scores import Design, Scores
from pymc_lupi.execution.options import child_seed
from pymc_lupi.execution.workers import Workers
from pymc_lupi.results.assessment import LOG_SCORE
from pymc_lupi.results.record import Arrays
from pymc_lupi.results.table import TableRecord
from pymc_lupi.solvers.forecasts import forecasts
from pymc_lupi.stacking.members import Member, Trained, baseline_members
from pymc_lupi.stacking.noise import Noise
from pymc_lupi.stacking.stack import Blend, Scored, Stack, best_variant
from pymc_lupi.tables.dataset import (
    EVERYTHING,
    STACK_FOLDS,
    Dataset,
    RepeatedFolds,
    Subset,
    Units,
    subsets,
)

CURVE = (STACK_FOLDS - 3, STACK_FOLDS - 2, STACK_FOLDS - 1)
"""The numbers of folds that train the stacks of a learning curve."""


@dataclass(frozen=True)
class Findings:
    """What a method learned of the PI, besides its predictions. Evidences are in nats."""

    delta_z: float | None = None
    transfer_evidence: float | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Plan:
    """A method's members of the stack."""

    members: Sequence[Member]
    findings: Callable[[TableRecord], Findings]
    odds: float
    weights: np.ndarray | None = None
    """How many rows each labelled row stands for, if they are no plain sample."""
    twin: str | None = None
    """The baseline's member that these equal if the PI is useless. The odds come out of its own,
    or the stack would gain by holding that member twice."""


class StackMethod(ABC):
    """A way of using the PI that adds members to a stack."""

    name: str

    @abstractmethod
    def plan(self, data: Dataset, splits: RepeatedFolds, seed: int, workers: Workers) -> Plan:
        """Learn whatever the folds can share."""

    @abstractmethod
    def placebo(self, data: Dataset, rng: np.random.Generator) -> Dataset:
        """The same rows, with PI from which this method can learn nothing."""


@dataclass(frozen=True, eq=False)
class Fits:
    """One member, trained on all the rows, and what it predicts when trained on fewer."""

    name: str
    prior_weight: float
    final: Trained
    held_out: dict[Subset, np.ndarray]


@dataclass(frozen=True, eq=False)
class Entry:
    """One method's members, fitted."""

    method: StackMethod
    plan: Plan
    fits: list[Fits]


@dataclass(frozen=True, eq=False)
class SharedFits:
    """The folds and the baseline, which every method, placebo and candidate column shares."""

    data: Dataset
    seed: int
    splits: RepeatedFolds
    subsets: list[Subset]
    baseline: list[Fits]
    holdout: Arrays | None

    @classmethod
    def begin(
        cls,
        data: Dataset,
        seed: int,
        workers: Workers,
        *,
        assess: bool = True,
        curve: bool = False,
        holdout: Arrays | None = None,
        repeats: int | None = None,
    ) -> "SharedFits":
        """Make the folds, at most ``repeats`` times, and fit the members that use no PI."""
        splits = RepeatedFolds(data.folds(seed).folds[:repeats])
        # The shares need fits without one fold, and scoring a stack by folds those without two.
        sizes = [STACK_FOLDS - 1]
        if assess and holdout is None:
            sizes.append(STACK_FOLDS - 2)
        needed = [s for size in sizes for k in range(len(splits)) for s in subsets(k, size)]
        if curve:
            needed += [s for size in (CURVE[0] - 1, *CURVE) for s in subsets(0, size)]
        needed = list(dict.fromkeys(needed))
        members = baseline_members(data, splits, child_seed(seed, "baseline"))
        baseline = _fit_members(members, needed, workers, "Training the baseline")
        return cls(data, seed, splits, needed, baseline, holdout)

    @classmethod
    def for_snapshot(cls, data: Dataset, seed: int) -> "SharedFits":
        """The fewest fits that give a stack."""
        return cls.begin(data, seed, Workers.inline(), assess=False, repeats=1)

    @property
    def design(self) -> Design:
        """Which rows score a stack, and how."""
        data = self.data
        plain: Any = "error_rate" if data.classes else "rmse"
        design = Design(LOG_SCORE, "kfold", data.units, plain, data.record.target.scale)
        if self.holdout is None:
            return design
        return replace(design, method="holdout", units=Units(np.arange(len(self.holdout["y"]))))

    def enter(self, method: StackMethod, workers: Workers) -> Entry:
        """Fit a method's members."""
        plan = method.plan(self.data, self.splits, child_seed(self.seed, method.name), workers)
        needed = [] if self.data.by_privileged else self.subsets
        fits = _fit_members(plan.members, needed, workers, f"Training {method.name}")
        return Entry(method, plan, fits)

    def fitter(self, entries: Sequence[Entry] = (), *, alone: bool = False) -> "StackFitter":
        """That of the baseline's members and the entries'.

        Rows that the PI selected would judge the members wrongly, so then only the entries count.
        """
        baseline = [] if entries and (alone or self.data.by_privileged) else self.baseline
        odds = _shared_out(1.0, baseline)
        for entry in entries:
            odds |= _shared_out(entry.plan.odds, entry.fits)
            for member in baseline:
                if member.name == entry.plan.twin:
                    odds[member] -= entry.plan.odds
        prior, weights = np.array([*odds.values()]), _row_weights(entries)
        if weights is None:
            weights = np.ones(self.data.n)
        splits = self.splits.first(self.data.n)
        return StackFitter(self.data, splits, [*odds], prior / prior.sum(), weights)

    def stack(self, entries: Sequence[Entry] = (), *, alone: bool = False) -> Stack:
        """What is shipped."""
        fitter = self.fitter(entries, alone=alone)
        return fitter.unchecked_stack() if entries and self.data.by_privileged else fitter.stack()

    def scores(self, entries: Sequence[Entry] = ()) -> Scores:
        """A stack's scores on rows that it did not see."""
        if self.holdout is None:
            return self.fitter(entries).scores()
        blocks = forecasts(self.stack(entries), self.holdout, self.seed)
        return Scores.joined([Scores.of(*block) for block in blocks])


@dataclass(frozen=True, eq=False)
class StackValidation:
    """A ``Validation`` of the stack with some entries, against the baseline's."""

    fits: SharedFits
    entries: Sequence[Entry]
    workers: Workers
    baseline: Scores

    @property
    def design(self) -> Design:
        if self.fits.holdout is None:
            return replace(self.fits.design, weights=_row_weights(self.entries))
        return self.fits.design

    def scores(self) -> dict[str, Scores]:
        return {"never": self.baseline, "lupi": self.fits.scores(self.entries)}

    def placebo(self) -> Scores:
        fakes = []
        for entry in self.entries:
            rng = np.random.default_rng(child_seed(self.fits.seed, "placebo", entry.method.name))
            data = entry.method.placebo(self.fits.data, rng)
            fake = replace(self.fits, data=data).enter(entry.method, self.workers)
            fakes.append(replace(fake, plan=replace(fake.plan, weights=entry.plan.weights)))
        return self.fits.scores(fakes)

    def outcomes(self) -> tuple[np.ndarray, np.ndarray]:
        y, holdout = self.fits.data.y, self.fits.holdout
        return y if holdout is None else holdout["y"], y


@dataclass(frozen=True, eq=False)
class StackFitter:
    """Some members' fits, and the shares that are expected of them."""

    data: Dataset
    splits: RepeatedFolds
    """Of the labelled rows."""
    fits: Sequence[Fits]
    prior: np.ndarray
    weights: np.ndarray
    """How many rows each labelled row stands for."""

    def stack(self) -> Stack:
        """The stack of all the rows, whose shares come from every repeat."""
        whole = [replace(EVERYTHING, repeat=repeat) for repeat in range(len(self.splits))]
        variants, blend = self._blend(whole)
        return self._shipped(variants, blend)

    def unchecked_stack(self) -> Stack:
        """The stack at its prior shares, for labelled rows that cannot judge it."""
        finals, noise = [fits.final for fits in self.fits], None
        if not self.data.classes:
            dispersion = float(self.prior @ [final.dispersion for final in finals])
            counted, columns = self.data.kind == "count", self.data.x.shape[1] + len(finals)
            noise = Noise.stated(dispersion if counted else None, columns)
        return self._shipped([0] * len(finals), Blend(self.prior, noise))

    def _shipped(self, variants: Sequence[int], blend: Blend) -> Stack:
        forms = (fits.final.form(k) for fits, k in zip(self.fits, variants, strict=True))
        return Stack([form.hiding_rows(self.data.x[: self.data.n]) for form in forms], blend)

    def scores(self, size: int = STACK_FOLDS - 1, repeats: int | None = None) -> Scores:
        """Each row's mean log score and error, by the stacks of that many other folds."""
        x, y = self.data.x[: self.data.n], self.data.y
        total, count, parts_of_first = np.zeros((2, len(y))), np.zeros(len(y)), []
        for subset in (
            s for repeat in range(repeats or len(self.splits)) for s in subsets(repeat, size)
        ):
            variants, blend = self._blend([subset])
            chosen = zip(self.fits, variants, strict=True)
            parts = np.array([fits.held_out[subset][variant] for fits, variant in chosen])
            held = ~self.splits.mask(subset)
            found = Scores.of(blend.forecast(parts, x[held]), y[held])
            total[:, held] += np.array([found.values, found.errors])
            count += held
            if subset.repeat == 0:
                parts_of_first.append((np.flatnonzero(held), found))
        # One prediction of each row, since an average over the repeats would be a better model.
        places, blocks = zip(*parts_of_first, strict=True)
        first = Scores.joined([*blocks]).taken(np.unique(np.concatenate(places), True)[1])
        return replace(first, values=total[0] / count, errors=total[1] / count, refitted=len(y))

    def _blend(self, trains: Sequence[Subset]) -> tuple[list[int], Blend]:
        places, inner = [], []
        for subset in trains:
            folds = self.splits.folds[subset.repeat]
            for fold in sorted(subset.folds):
                places.append(np.flatnonzero(folds == fold))
                rest = subset.without(fold)
                inner.append((rest, folds[~self.splits.mask(rest)] == fold))
        index, kind = np.concatenate(places), self.data.kind
        rows = Scored(self.data.x[index], self.data.y[index], self.weights[index] / len(trains))
        joined = [
            np.concatenate([fits.held_out[rest][:, own] for rest, own in inner], axis=1)
            for fits in self.fits
        ]
        variants = [best_variant(kind, each, rows) for each in joined]
        parts = np.array([each[v] for each, v in zip(joined, variants, strict=True)])
        return variants, Blend.fit(kind, parts, rows, self.prior)


def _fit_members(
    members: Sequence[Member], chosen: Sequence[Subset], workers: Workers, label: str
) -> list[Fits]:
    """Each member on all the rows, and on each subset."""
    finals, *rest = workers.map(partial(_fit, members), [EVERYTHING, *chosen], label=label)
    return [
        Fits(
            member.name,
            member.prior_weight,
            finals[k],
            {s: fits[k] for s, fits in zip(chosen, rest, strict=True)},
        )
        for k, member in enumerate(members)
    ]


def _fit(members: Sequence[Member], subset: Subset) -> list[Trained] | list[np.ndarray]:
    fits = [member.fit(subset) for member in members]
    return fits if subset == EVERYTHING else [fit.held_out for fit in fits]


def _row_weights(entries: Sequence[Entry]) -> np.ndarray | None:
    """How many rows each labelled row stands for, if they are no plain sample."""
    return next((entry.plan.weights for entry in entries if entry.plan.weights is not None), None)


def _shared_out(odds: float, members: Sequence[Fits]) -> dict[Fits, float]:
    total = sum(member.prior_weight for member in members)
    return {member: odds * member.prior_weight / total for member in members}
