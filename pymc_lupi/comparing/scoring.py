"""Score any learners on rows that they did not see."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_lupi.comparing.metric import Metric
from pymc_lupi.deployment.base import Deployment
from pymc_lupi.execution.workers import Workers
from pymc_lupi.inference.draws import Draws
from pymc_lupi.inference.importance import leave_out_weights
from pymc_lupi.inference.predictive import Predictive
from pymc_lupi.inference.rows import Rows
from pymc_lupi.inference.scores import Design, Scores, influence
from pymc_lupi.learners.base import Learner, Truth
from pymc_lupi.learners.options import child_seed
from pymc_lupi.records.rows import Mask, RowSelection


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


@dataclass(frozen=True)
class Contender:
    """A fitted learner. It is scored under its own ``name``, and as deployed under ``deployed``."""

    learner: Learner
    rows: Rows
    draws: Draws
    name: str | None
    deployed: str | None = None


@dataclass(frozen=True)
class Scorer:
    """Scores contenders by the plan, and refits them where it must."""

    plan: ScoringPlan
    never: Learner
    always: Learner
    deployment: Deployment | None
    draws: int
    """How many draws score each row."""
    seed: int
    workers: Workers

    def rng(self, *path: str | int) -> np.random.Generator:
        """The stream of one named step."""
        return np.random.default_rng(child_seed(self.seed, *path))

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
        jobs = self._folds(contenders, failures, rng)
        refits, doubts = self.refit(jobs, label)
        for refit, (_, train) in zip(refits, jobs, strict=True):
            fold = self.on_unseen(refit, train, rng)
            scores |= {name: scores[name].with_refit(~train, fold[name]) for name in fold}
        return scores, doubts

    def on_unseen(
        self, contender: Contender, train: Mask, rng: np.random.Generator
    ) -> dict[str, Scores]:
        """Score the holdout, or else the rows outside ``train``, on which it was fitted."""
        unseen = self.plan.holdout or RowSelection(np.flatnonzero(~train))
        return {
            name: Scores.joined([
                self.plan.metric.score(*view, contender.draws, block, rng)[0]
                for block in unseen.blocks(len(train))
            ])
            for name, view in self._views(contender, train, rng).items()
        }  # fmt: skip

    def refit(
        self, jobs: Sequence[tuple[Contender, Mask]], label: str, *, nearby: bool = True
    ) -> tuple[list[Contender], list[str]]:
        """Fit each contender again on its masked rows, and warn if any fit is in doubt."""
        prepared, tasks = [], []
        for index, (contender, train) in enumerate(jobs):
            rng, near = self.rng("stage", label, index), contender.draws if nearby else None
            learner = contender.learner.prepared(contender.rows, train, rng)
            prepared.append(replace(contender, learner=learner))
            seed = child_seed(self.seed, "refit", label, index)
            tasks.append(learner.fit(train, self.draws, seed, near))
        results = self.workers.map(operator.call, tasks, label=label) if tasks else []
        refits = [replace(c, draws=draws) for c, (draws, _) in zip(prepared, results, strict=True)]
        if not (doubts := [doubt for _, doubts in results for doubt in doubts[:1]]):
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
        units, draws = self.plan.rows.units, contender.draws
        by_unit = units.total(contender.learner.log_likelihood(draws.values))
        if self.plan.design.method == "kfold":
            weights, failed = None, np.ones(units.count, dtype=bool)
        else:
            weights, failed = leave_out_weights(by_unit)
            # Even weights keep the rows that will be refitted out of the Monte Carlo error.
            weights[:, failed] = 1 / len(weights)
            weights = weights[:, units.labels] if units.grouped else weights
        scores, rows = {}, RowSelection(np.arange(len(units.labels)))
        for name, view in self._views(contender, None, rng).items():
            found, sensitivity = self.plan.metric.score(*view, draws, rows, rng, weights)
            scores[name] = replace(found, influence=influence(units.total(sensitivity), by_unit))
        return scores, failed

    def _folds(
        self, contenders: Sequence[Contender], failures: list[np.ndarray], rng: np.random.Generator
    ) -> list[tuple[Contender, Mask]]:
        """A fold of several units is refitted in every model, so that all lose the same rows."""
        units, failed = self.plan.rows.units, np.any(failures, axis=0)
        return [
            (contender, ~fold)
            for fold in units.folds(rng, failed)
            for contender, own in zip(contenders, failures, strict=True)
            if len(np.unique(units.labels[fold])) > 1 or own[units.labels[fold][0]]
        ]
