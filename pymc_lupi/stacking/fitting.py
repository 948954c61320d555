"""Fit a stack, and score it by outer folds that repeat every choice, its shares included.

A stack that is trained on some folds takes its out-of-fold predictions from members trained on
those folds less one. So each member is fitted once for each subset of the folds, and the same fits
serve every outer fold, every stack, and the learning curve.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pymc_lupi.assessment.holdout import Holdout
from pymc_lupi.assessment.scores import Design, Scores
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.options import child_seed
from pymc_lupi.execution.workers import Workers
from pymc_lupi.results.assessment import LOG_SCORE
from pymc_lupi.results.table import TableRecord
from pymc_lupi.solvers.forecasts import forecasts
from pymc_lupi.stacking.members import Member, Regressor, Trained, baseline_members
from pymc_lupi.stacking.noise import Noise
from pymc_lupi.stacking.stack import Blend, Scored, Stack, best_variant
from pymc_lupi.stacking.users import UsersRegressor
from pymc_lupi.tables.dataset import (
    EVERYTHING,
    STACK_FOLDS,
    Dataset,
    RepeatedFolds,
    Subset,
)

CURVE = (STACK_FOLDS - 3, STACK_FOLDS - 2, STACK_FOLDS - 1)
"""The numbers of folds that train the stacks of a learning curve."""
_PRIOR_SWAY = 1.0
"""Further members also shift the prior between lines, trees and kernels. Even with useless PI that
gains or loses about so many nats over the labelled rows, so a gain's error includes it. A large
holdout would otherwise detect it, and credit it to the PI."""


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
    twin: str | None = None
    """The baseline's member that these equal if the PI is useless. The odds come out of its own,
    or the stack would gain by holding that member twice."""


class StackMethod(ABC):
    """A way of using the PI that adds members to a stack."""

    name: str

    @abstractmethod
    def plan(self, fits: "SharedFits", seed: int, workers: Workers) -> Plan:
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


def scoring_design(data: Dataset, holdout: Holdout | None) -> Design:
    """A stack is scored on the holdout, or else on later rows, or else by folds."""
    plain: Any = "error_rate" if data.classes else "rmse"
    design = partial(Design, LOG_SCORE, plain=plain, scale=data.record.target.scale)
    if holdout:
        return design(
            "holdout", holdout.units, weights=holdout.weights, training_weights=data.weights
        )
    by_folds, time = design("kfold", data.units, weights=data.weights), data.labelled.time
    return by_folds if time is None else by_folds.forward(time)


@dataclass(frozen=True, eq=False)
class SharedFits:
    """The folds and the baseline, which every method, placebo and candidate column shares."""

    data: Dataset
    seed: int
    splits: RepeatedFolds
    subsets: list[Subset]
    baseline: list[Fits]
    holdout: Holdout | None
    users: Sequence[Regressor]
    """The user's own learners, which are among the baseline's members."""

    @classmethod
    def begin(
        cls,
        data: Dataset,
        seed: int,
        workers: Workers,
        *,
        assess: bool = True,
        curve: bool = False,
        holdout: Holdout | None = None,
        repeats: int | None = None,
        learners: Sequence[UsersRegressor] = (),
    ) -> "SharedFits":
        """Make the folds, ``repeats`` times if given, and fit the members that use no PI."""
        splits = data.folds(seed, repeats)
        stacked = splits.wholes()
        if assess and holdout is None:
            stacked += splits.subsets()
        if curve:
            stacked += [s for size in CURVE for s in splits.subsets(size, repeats=1)]
        # A stack's shares need its members' predictions of each of its folds.
        inner = (splits.predicting(s, fold) for s in stacked for fold in sorted(s.folds))
        needed = list(dict.fromkeys(inner))
        users = [each.of(data, child_seed(seed, "learners")) for each in learners if data.x.size]
        members = baseline_members(data, splits, child_seed(seed, "baseline"), users)
        _check_names(members)
        baseline = _fit_members(members, needed, workers, "Training the baseline")
        return cls(data, seed, splits, needed, baseline, holdout, users)

    @classmethod
    def for_snapshot(
        cls, data: Dataset, seed: int, learners: Sequence[UsersRegressor] = ()
    ) -> "SharedFits":
        """The fewest fits that give a stack."""
        return cls.begin(data, seed, Workers.inline(), assess=False, repeats=1, learners=learners)

    @property
    def design(self) -> Design:
        """Which rows score a stack, and how."""
        return scoring_design(self.data, self.holdout)

    def enter(self, method: StackMethod, workers: Workers) -> Entry:
        """Fit a method's members."""
        plan = method.plan(self, child_seed(self.seed, method.name), workers)
        needed = [] if self.data.unrepresented else self.subsets
        _check_names([*self.baseline, *plan.members])
        fits = _fit_members(plan.members, needed, workers, f"Training {method.name}")
        return Entry(method, plan, fits)

    def fitter(self, entries: Sequence[Entry] = (), *, alone: bool = False) -> "StackFitter":
        """That of the baseline's members and the entries'.

        Rows that no weights make a sample would judge wrongly, so then only the entries count.
        """
        baseline = [] if entries and (alone or self.data.unrepresented) else self.baseline
        odds = _shared_out(1.0, baseline)
        for entry in entries:
            odds |= _shared_out(entry.plan.odds, entry.fits)
            for member in baseline:
                if member.name == entry.plan.twin:
                    odds[member] -= entry.plan.odds
        prior, splits = np.array([*odds.values()]), self.splits.first(self.data.n)
        return StackFitter(self.data.labelled, splits, [*odds], prior / prior.sum())

    def stack(self, entries: Sequence[Entry] = (), *, alone: bool = False) -> Stack:
        """What is shipped."""
        fitter = self.fitter(entries, alone=alone)
        return fitter.unchecked_stack() if entries and self.data.unrepresented else fitter.stack()

    def scores(self, entries: Sequence[Entry] = ()) -> Scores:
        """A stack's scores on rows that it did not see."""
        if self.holdout is None:
            found = self.fitter(entries).scores()
        else:
            blocks = forecasts(self.stack(entries), self.holdout.rows, self.seed)
            own = self.data.record.target.scored
            found = Scores.joined([Scores.of(each, own(y)) for each, y in blocks])
        sway = _PRIOR_SWAY * len(found.values) / self.data.n
        return replace(found, noise=sway**2) if entries else found


@dataclass(frozen=True, eq=False)
class StackValidation:
    """A ``Validation`` of the stack with some entries, against the baseline's."""

    fits: SharedFits
    entries: Sequence[Entry]
    workers: Workers
    baseline: Scores

    @property
    def design(self) -> Design:
        return self.fits.design

    def scores(self) -> dict[str, Scores]:
        return {"never": self.baseline, "lupi": self.fits.scores(self.entries)}

    def placebo(self) -> Scores:
        fakes = []
        for entry in self.entries:
            rng = np.random.default_rng(child_seed(self.fits.seed, "placebo", entry.method.name))
            data = entry.method.placebo(self.fits.data, rng)
            fakes.append(replace(self.fits, data=data).enter(entry.method, self.workers))
        return self.fits.scores(fakes)

    def outcomes(self) -> tuple[np.ndarray, np.ndarray]:
        target = self.fits.data.record.target
        y, sample = target.scored(self.fits.data.y), self.design.sample
        if self.fits.holdout:
            return target.scored(self.fits.holdout.rows["y"]), y
        return (y, y) if sample is None else (y[sample], y[~sample])


@dataclass(frozen=True, eq=False)
class StackFitter:
    """Some members' fits, and the shares that are expected of them."""

    data: Dataset
    splits: RepeatedFolds
    """Both are of the labelled rows alone."""
    fits: Sequence[Fits]
    prior: np.ndarray

    def stack(self) -> Stack:
        """The stack of all the rows, whose shares come from every repeat."""
        return self._shipped(*self._blend(self.splits.wholes()))

    def unchecked_stack(self) -> Stack:
        """The stack at its prior shares, for labelled rows that cannot judge it."""
        finals, noise = [fits.final for fits in self.fits], None
        if not self.data.classes:
            shape = float(self.prior @ [final.shape for final in finals])
            counted, columns = self.data.kind == "count", self.data.x.shape[1] + len(finals)
            noise = Noise.stated(shape, columns, counted=counted)
        blend = Blend(self.prior, noise, power=self.data.record.target.power)
        return self._shipped([0] * len(finals), blend)

    def _shipped(self, variants: Sequence[int], blend: Blend) -> Stack:
        forms = (fits.final.form(k) for fits, k in zip(self.fits, variants, strict=True))
        return Stack([form.hiding_rows(self.data.x) for form in forms], blend)

    def scores(self, size: int = STACK_FOLDS - 1, repeats: int | None = None) -> Scores:
        """Each row's mean log score and error, by the stacks of that many other folds."""
        x, y = self.data.x, self.data.record.target.scored(self.data.y)
        total, count = np.zeros((2, len(y))), np.zeros(len(y))
        places, blocks = [], []
        for subset in self.splits.subsets(size, repeats):
            variants, blend = self._blend([subset])
            chosen = zip(self.fits, variants, strict=True)
            held = self.splits.scored(subset)
            own = held[~self.splits.mask(subset)]
            parts = np.array([fits.held_out[subset][variant][own] for fits, variant in chosen])
            found = Scores.of(blend.forecast(parts, x[held]), y[held])
            total[:, held] += np.array([found.values, found.errors])
            count += held
            if subset.repeat == 0:
                places.append(np.flatnonzero(held))
                blocks.append(found)
        # One prediction of each row, since an average over the repeats would be a better model.
        first = Scores.joined(blocks).taken(np.argsort(np.concatenate(places)))
        values, errors = total[:, count > 0] / count[count > 0]
        return replace(first, values=values, errors=errors, refitted=len(values))

    def _blend(self, trains: Sequence[Subset]) -> tuple[list[int], Blend]:
        places, inner = [], []
        for subset in trains:
            folds = self.splits.folds[subset.repeat]
            for fold in sorted(subset.folds):
                places.append(np.flatnonzero(folds == fold))
                rest = self.splits.predicting(subset, fold)
                inner.append((rest, folds[~self.splits.mask(rest)] == fold))
        index, kind = np.concatenate(places), self.data.kind
        weights = self.data.row_weights[index] / len(trains)
        rows = Scored(self.data.x[index], self.data.y[index], weights)
        joined = [
            np.concatenate([fits.held_out[rest][:, own] for rest, own in inner], axis=1)
            for fits in self.fits
        ]
        variants = [best_variant(kind, each, rows) for each in joined]
        parts = np.array([each[v] for each, v in zip(joined, variants, strict=True)])
        return variants, Blend.fit(kind, parts, rows, self.prior, self.data.record.target.power)


def _check_names(members: Sequence[Member | Fits]) -> None:
    for name, count in Counter(member.name for member in members).most_common(1):
        if count > 1:
            raise LupiError(f"The stack has a member {name!r} already. Rename your learner.")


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


def _shared_out(odds: float, members: Sequence[Fits]) -> dict[Fits, float]:
    total = sum(member.prior_weight for member in members)
    return {member: odds * member.prior_weight / total for member in members}
