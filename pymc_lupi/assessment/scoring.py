"""The fast way to score PyMC models on rows that they did not see.

Refitting a model without each row in turn would take as many fits as there are rows. Instead its
one posterior is reweighted, and only the rows for which that fails are refitted, in a few folds.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np

from pymc_lupi.assessment.left_out import LeftOut, Metric, Truth, sample_rows
from pymc_lupi.assessment.scores import Design, Scores
from pymc_lupi.execution.memory import chunks, fitting
from pymc_lupi.execution.options import child_seed
from pymc_lupi.execution.workers import Workers
from pymc_lupi.results.record import Arrays, Mask, RowSelection
from pymc_lupi.smc.draws import Draws, blocks, take
from pymc_lupi.tables.dataset import (
    FEWEST_UNITS,
    FOLDS,
    RepeatedFolds,
    Units,
    periods,
)
from pymc_lupi.wrapping.predictive import Predictive

_FEW_DRAWS = 4

type BothDraws = tuple[Draws, Draws]
"""The baseline's and the oracle's."""


@dataclass(frozen=True)
class Rows:
    """The rows of a pair of models, which hold the data themselves: their units and their PI."""

    units: Units
    privileged: Arrays = field(default_factory=dict)
    permute: Callable[[np.random.Generator], Arrays] | None = None
    """Gives the placebo's PI, if one was asked for."""

    @property
    def everything(self) -> Mask:
        """The mask that keeps every row."""
        return np.ones(len(self.units.labels), dtype=bool)

    def placebo(self, rng: np.random.Generator) -> "Rows":
        """The same rows, with PI that says nothing more than the ordinary inputs do."""
        assert self.permute is not None
        return replace(self, privileged=self.privileged | self.permute(rng))


type Refit = Callable[[], tuple[Draws, tuple[str, ...]]]
"""A fit that a worker can run. It gives draws, and the diagnostics that failed."""


class PosteriorModel(Protocol):
    """A model that has draws, and a likelihood for each row by which they can be weighted."""

    @property
    def predictor(self) -> Predictive:
        """Reads rows at the draws."""

    @property
    def truth(self) -> Truth:
        """What the predictor is scored against."""

    def prepared(self, rows: Rows, train: Mask, rng: np.random.Generator) -> Self:
        """The model of these rows, with its first stage, if any, learned from ``train``."""

    def fit(self, train: Mask, count: int, seed: int, near: Draws | None, fits: int) -> Refit:
        """The task that draws from the masked rows' posterior, which may start from ``near``.

        It is one of so many ``fits`` of this model, which together may repay compiling.
        """

    def log_likelihood(self, values: Arrays) -> np.ndarray:
        """Each training row's, as (draws, rows)."""


class Deployment(Protocol):
    """A map T. It is handed ``always``, the oracle's own predictor."""

    @property
    def averages(self) -> bool:
        """Whether it averages the oracle over the PI, and does not use the baseline's."""

    def deploy(self, always: Any, train: Mask) -> Predictive:
        """What predicts without PI, with whatever T learns taken from the masked rows."""

    def out_of_sample(self, always: Any, units: Units, rng: np.random.Generator) -> Predictive:
        """The same for the training rows, having learned nothing from the row that it reads."""


@dataclass(frozen=True)
class ScoringPlan:
    """How the gain is measured, or why a part of it cannot be."""

    metric: Metric
    design: Design
    rows: Rows
    holdout: RowSelection | None = None
    no_gain: str | None = None
    no_deployed: str | None = None
    no_oracle: str | None = None
    placebo_note: str | None = None
    warnings: tuple[str, ...] = ()
    scope: tuple[str, str] = ("", "")
    """Whether the result, and the certificates alone, are for known groups or new ones."""
    width: int = 1
    """The most numbers that one draw predicts for one row."""
    time: np.ndarray | None = None
    """What orders the rows, if they are scored forward."""

    @property
    def scored(self) -> Mask:
        """The training rows that are left out and scored."""
        return self.rows.everything if self.design.sample is None else self.design.sample

    def within_budget(
        self, draws: int, rough: Callable[[], np.ndarray], rng: np.random.Generator
    ) -> "ScoringPlan":
        """Score a sample of the rows, if their likelihoods and weights would not fit.

        ``rough`` gives each model's in-sample score of each row. A sampled row's whole group is
        still left out, and every row still trains the models.
        """
        rows, most = len(self.rows.units.labels), fitting(draws, 2)
        if self.no_gain or self.design.method in ("holdout", "forward") or rows <= most:
            return self
        sample, weights = sample_rows(rough(), most, rng)
        units = self.rows.units.among(sample)[0]
        if units.count < FEWEST_UNITS:  # A few huge groups, whose weights take no room.
            return self
        design = replace(self.design, units=units, sample=sample, weights=weights)
        return replace(self, design=design)


@dataclass(frozen=True)
class Contender:
    """A fitted learner. It is scored under its own ``name``, and as deployed under ``deployed``."""

    learner: PosteriorModel
    rows: Rows
    draws: Draws
    name: str | None
    deployed: str | None = None


@dataclass(frozen=True)
class Scorer:
    """Scores contenders by the plan, and refits them where it must."""

    plan: ScoringPlan
    never: PosteriorModel
    always: PosteriorModel
    deployment: Deployment | None
    draws: int
    """How many draws score each row."""
    seed: int
    workers: Workers

    def rng(self, *path: str | int) -> np.random.Generator:
        """The stream of one named step."""
        return np.random.default_rng(child_seed(self.seed, *path))

    def contenders(self, never: Draws, always: Draws) -> tuple[Contender, Contender]:
        """The two learners with their own draws, under the names that the plan can score."""
        plan = self.plan
        names = None if plan.no_oracle else "always", None if plan.no_deployed else "lupi"
        return (
            Contender(self.never, plan.rows, never, "never"),
            Contender(self.always, plan.rows, always, *names),
        )

    def within_budget(self, draws: BothDraws) -> "Scorer":
        """The scorer of as many rows as fit."""
        rng, everything = self.rng("scored rows"), self.plan.rows.everything

        def rough() -> np.ndarray:
            rows = RowSelection(np.flatnonzero(everything))
            hasty = self.contenders(*(each.head(_FEW_DRAWS) for each in draws))
            views = [self._on(each, everything, rows, rng) for each in hasty]
            return np.array([scores.values for own in views for scores in own.values()])

        return replace(self, plan=self.plan.within_budget(self.draws, rough, rng))

    def score(
        self, contenders: Sequence[Contender], label: str
    ) -> tuple[dict[str, Scores], list[str]]:
        """Every contender's scores on the unseen rows, and a warning if refits are in doubt."""
        rng, everything = self.rng("score", label), self.plan.rows.everything
        contenders = [replace(c, draws=c.draws.head(self.draws)) for c in contenders]
        if self.plan.holdout is not None:
            scored = [self.on_unseen(contender, everything, rng) for contender in contenders]
            return {name: scores for views in scored for name, scores in views.items()}, []
        scores: dict[str, Scores] = {}
        failures = []
        for contender in contenders:
            views, failed = self._reweighted(contender, rng)
            scores |= views
            failures.append(failed)
        jobs = self._jobs(contenders, failures, rng)
        # A model of many groups has large draws, so only some refits are held at once.
        size, doubts = max(contender.draws.positions.size for contender in contenders), []
        for batch in chunks(len(jobs), size, 2):
            refits, more = self.refit(jobs[batch], label, first=batch.start)
            doubts += more
            for _, train in self.workers.steps(jobs[batch], "Scoring the refits"):
                fold, unseen = self.on_unseen(refits.pop(0), train, rng), ~train[self.plan.scored]
                scores |= {name: scores[name].with_refit(unseen, fold[name]) for name in fold}
        return scores, doubts

    def on_unseen(
        self, contender: Contender, train: Mask, rng: np.random.Generator
    ) -> dict[str, Scores]:
        """Score the holdout, or else the scored rows outside ``train``, on which it was fitted."""
        unseen = self.plan.holdout or RowSelection(np.flatnonzero(self.plan.scored & ~train))
        return self._on(contender, train, unseen, rng)

    def _on(
        self, contender: Contender, train: Mask, selection: RowSelection, rng: np.random.Generator
    ) -> dict[str, Scores]:
        plan, draws = self.plan, contender.draws
        parts = [
            RowSelection(rows.index[part], rows.new)
            for rows in selection.blocks(len(train))
            for part in blocks(len(rows.index), self.draws, plan.width)
        ]
        return {
            name: Scores.joined([
                plan.metric.score(*view, draws, part, rng)
                for part in self.workers.steps(parts, _scoring(name))
            ])
            for name, view in self._views(contender, train, rng).items()
        }  # fmt: skip

    def refit(
        self,
        jobs: Sequence[tuple[Contender, Mask]],
        label: str,
        *,
        nearby: bool = True,
        first: int = 0,
    ) -> tuple[list[Contender], list[str]]:
        """Fit each contender again on its masked rows, and warn if any fit is in doubt.

        The jobs' seeds are numbered from ``first``.
        """
        prepared, tasks = [], []
        for index, (contender, train) in enumerate(jobs, first):
            rng, near = self.rng("stage", label, index), contender.draws if nearby else None
            learner = contender.learner.prepared(contender.rows, train, rng)
            prepared.append(replace(contender, learner=learner))
            seed = child_seed(self.seed, "refit", label, index)
            fits = sum(other.learner is contender.learner for other, _ in jobs)
            tasks.append(learner.fit(train, self.draws, seed, near, fits))
        results = self.workers.map(operator.call, tasks, label=label) if tasks else []
        refits = [replace(c, draws=draws) for c, (draws, _) in zip(prepared, results, strict=True)]
        doubts = [own[0] for _, own in results if own]
        if not doubts:
            return refits, []
        return refits, [
            f"{label}: {len(doubts)} of {len(tasks)} fits are in doubt, and so are the scores "
            f"that they gave. {doubts[0]}"
        ]

    def _views(
        self, contender: Contender, train: Mask | None, rng: np.random.Generator
    ) -> dict[str, tuple[Predictive, Truth]]:
        """Without ``train``, a learned map reads each training row as if it had not seen it."""
        own, deployment, views = contender.learner.predictor, self.deployment, {}
        if contender.name:
            views[contender.name] = own, contender.learner.truth
        if contender.deployed and deployment:
            views[contender.deployed] = (
                deployment.out_of_sample(own, self.plan.rows.units, rng)
                if train is None
                else deployment.deploy(own, train),
                (self.always if deployment.averages else self.never).truth,
            )
        return views

    def _reweighted(
        self, contender: Contender, rng: np.random.Generator
    ) -> tuple[dict[str, Scores], np.ndarray]:
        """Scores by importance weights, and the units for which those cannot be trusted."""
        plan, draws = self.plan, contender.draws
        rows = np.flatnonzero(plan.scored)
        units, kept = plan.rows.units.among(rows)
        reweight = plan.design.method not in ("kfold", "forward")
        left_out = LeftOut.of(self._by_unit(contender, kept), rows, units, reweight=reweight)
        scores, parts = {}, blocks(len(rows), len(draws), plan.width)
        for name, view in self._views(contender, None, rng).items():
            shown = self.workers.steps(parts, _scoring(name))
            scores[name] = plan.metric.score_left_out(*view, draws, left_out, shown, rng)
        failed = np.full(plan.rows.units.count, not reweight)
        failed[kept] = left_out.failed
        return scores, failed

    def _by_unit(self, contender: Contender, kept: np.ndarray) -> np.ndarray:
        """Those units' log likelihoods, as (draws, units)."""
        units, draws = self.plan.rows.units, contender.draws
        found = np.empty((len(draws), len(kept)))
        for part in self.workers.steps(blocks(len(draws), len(units.labels)), "Leaving rows out"):
            by_row = contender.learner.log_likelihood(take(draws.values, part))
            found[part] = units.total(by_row).take(kept, axis=1)
        return found

    def folds(
        self, rng: np.random.Generator, chosen: np.ndarray | None = None, count: int = FOLDS
    ) -> list[Mask]:
        """Folds of the chosen units, or of all, without any fold that has no row to score."""
        dealt, scored = self.plan.rows.units.folds(rng, chosen, count), self.plan.scored
        return [fold for fold in dealt if scored[fold].any()]

    def _jobs(
        self, contenders: Sequence[Contender], failures: list[np.ndarray], rng: np.random.Generator
    ) -> list[tuple[Contender, Mask]]:
        """A fold of several units is refitted in every model, so that all lose the same rows."""
        if self.plan.time is not None:
            # Each fit scores all the later rows, and the next fit replaces all but one period's.
            splits = RepeatedFolds(periods(self.plan.time)[None], forward=True)
            return [(each, splits.mask(past)) for past in splits.subsets() for each in contenders]
        units, failed = self.plan.rows.units, np.any(failures, axis=0)
        return [
            (contender, ~fold)
            for fold in self.folds(rng, failed)
            for contender, own in zip(contenders, failures, strict=True)
            if len(np.unique(units.labels[fold])) > 1 or own[units.labels[fold][0]]
        ]


@dataclass
class PosteriorValidation:
    """A ``Validation`` of a pair's two posteriors. It collects the doubts about its refits."""

    scorer: Scorer
    never: Contender
    always: Contender
    warnings: list[str] = field(default_factory=list)

    @property
    def design(self) -> Design:
        return self.scorer.plan.design

    def scores(self) -> dict[str, Scores]:
        scores, self.warnings = self.scorer.score([self.never, self.always], "Refitting")
        return scores

    def placebo(self) -> Scores:
        scorer = self.scorer
        rows = self.always.rows.placebo(scorer.rng("placebo"))
        fake = replace(self.always, rows=rows, name=None, deployed="placebo")
        fitted, doubts = scorer.refit(
            [(fake, rows.everything)], "Fitting the placebo", nearby=False
        )
        scores, more = scorer.score(fitted, "Refitting the placebo")
        self.warnings += doubts + more
        return scores["placebo"]

    def outcomes(self) -> tuple[np.ndarray, np.ndarray]:
        plan, truth = self.scorer.plan, self.never.learner.truth
        scored = RowSelection(np.flatnonzero(plan.scored))
        earlier = RowSelection(np.flatnonzero(~plan.scored))
        training = earlier if plan.design.method == "forward" else scored
        decoded = plan.metric.power.decoded if plan.metric.power else np.asarray
        return decoded(truth.outcomes(plan.holdout or scored)), decoded(truth.outcomes(training))


def _scoring(name: str) -> str:
    models = {"never": "baseline", "always": "oracle", "lupi": "deployed model"}
    return f"Scoring the {models.get(name, name)}"
