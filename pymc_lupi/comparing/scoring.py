"""Score fitted models on rows that they did not see."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pymc_lupi.adapter.model.compiled import CompiledModel
from pymc_lupi.adapter.rows.predictor import RowSelection
from pymc_lupi.comparing.metric import View
from pymc_lupi.comparing.plan import ScoringPlan
from pymc_lupi.deployment.declared import KernelDeployment
from pymc_lupi.execution.workers import Workers
from pymc_lupi.inference.importance import leave_out_weights
from pymc_lupi.inference.scores import Scores, influence
from pymc_lupi.learners.draws import Draws, affordable
from pymc_lupi.learners.options import Options, child_seed
from pymc_lupi.learners.problem import Problem
from pymc_lupi.learners.side import Side
from pymc_lupi.learners.smc import sample_compiled
from pymc_lupi.records.rows import Arrays

# A refit is only for its draws, so its evidence need not be sharp.
_REFIT_TOLERANCE = 0.05
_START_DRAWS = 1024


@dataclass(frozen=True)
class Contender:
    """A fitted model. It is scored under its own ``name``, and as deployed under ``deployed``."""

    side: Side
    draws: Draws
    name: str | None
    deployed: str | None = None
    changes: Arrays = field(default_factory=dict)
    stage: Callable[[np.ndarray, np.random.Generator], Arrays] | None = None
    """Gives the containers that a first stage learns from the masked rows."""


@dataclass(frozen=True)
class _Refit:
    """One independent task: sample a model, and send back only what scoring needs."""

    compiled: CompiledModel
    options: Options
    seed: int
    count: int
    start: np.ndarray | None

    def __call__(self) -> tuple[Draws, tuple[str, ...]]:
        run = sample_compiled(
            self.compiled, self.options, self.seed, Workers.inline(), start=self.start
        )
        return Draws.of(
            self.compiled, run, self.count, np.random.default_rng(self.seed)
        ), run.doubts


def _perform(task: _Refit) -> tuple[Draws, tuple[str, ...]]:
    return task()


@dataclass(frozen=True)
class Scorer:
    """Scores contenders by the plan, and refits them where it must."""

    problem: Problem
    plan: ScoringPlan
    options: Options
    seed: int
    workers: Workers
    warnings: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """The first doubt of each refit so far that failed its diagnostics."""

    @property
    def draws(self) -> int:
        """How many draws score each row: enough for PSIS, within about 64 MB an array."""
        rows = self.problem.n or 1
        if self.problem.gibbs_lam and isinstance(self.problem.deployment, KernelDeployment):
            return affordable(3e5, rows, 400, 2000)
        return affordable(6e6, rows, 500, 4000)

    def rng(self, *path: str | int) -> np.random.Generator:
        """The stream of one named step."""
        return np.random.default_rng(child_seed(self.seed, *path))

    def score(self, contenders: Sequence[Contender], label: str) -> dict[str, Scores]:
        """Every view of every contender on the unseen rows."""
        rng = self.rng("score", label)
        contenders = [replace(c, draws=c.draws.head(self.draws)) for c in contenders]
        if self.plan.holdout is not None:
            everything = np.ones(len(self.plan.units.labels), dtype=bool)
            scored = [self.on_rows(c, everything, self.plan.holdout, rng) for c in contenders]
            return {name: scores for views in scored for name, scores in views.items()}
        scores: dict[str, Scores] = {}
        failures = []
        for contender in contenders:
            views, failed = self._reweighted(contender, rng)
            scores |= views
            failures.append(failed)
        jobs = self._folds(contenders, failures, rng)
        for refit, (_, train) in zip(self.refit(jobs, label), jobs, strict=True):
            fold = self.on_rows(refit, train, RowSelection(np.flatnonzero(~train)), rng)
            scores |= {name: scores[name].with_refit(~train, fold[name]) for name in fold}
        return scores

    def on_rows(
        self,
        contender: Contender,
        train: np.ndarray,
        selection: RowSelection,
        rng: np.random.Generator,
    ) -> dict[str, Scores]:
        """Score rows that a contender, fitted on ``train``, has not seen."""
        scores = {}
        for name, view in self._views(contender, train, rng).items():
            blocks = [
                self.plan.metric.score(view, contender.draws, block, rng)[0]
                for block in selection.blocks(len(train))
            ]
            scores[name] = Scores.joined(blocks)
        return scores

    def refit(
        self, jobs: Sequence[tuple[Contender, np.ndarray]], label: str, *, nearby: bool = True
    ) -> list[Contender]:
        """Fit each contender again on its masked rows, with its first stage if it has one."""
        options = replace(self.options, tolerance=max(self.options.tolerance, _REFIT_TOLERANCE))
        staged, tasks = [], []
        for index, (contender, train) in enumerate(jobs):
            changes = contender.changes
            if contender.stage:
                changes = changes | contender.stage(train, self.rng("stage", label, index))
            staged.append(replace(contender, changes=changes))
            # A first stage can move the posterior anywhere, so its refits start from the prior.
            start = contender.draws.positions[:_START_DRAWS]
            tasks.append(
                _Refit(
                    contender.side.terms.fitted_on(train, changes),
                    options,
                    child_seed(self.seed, "refit", label, index),
                    self.draws,
                    start if nearby and not contender.stage else None,
                )
            )
        results = self.workers.map(_perform, tasks, label=label) if tasks else []
        if doubts := [doubt for _, doubts in results for doubt in doubts[:1]]:
            self.doubts.extend(doubts)
            self.warnings.append(
                f"{label}: {len(doubts)} of {len(tasks)} fits are in doubt, and so are the scores "
                f"that they gave. {doubts[0]}"
            )
        return [replace(c, draws=draws) for c, (draws, _) in zip(staged, results, strict=True)]

    def _views(
        self, contender: Contender, train: np.ndarray | None, rng: np.random.Generator
    ) -> dict[str, View]:
        """Without ``train``, a learned map reads each training row as if it had not seen it."""
        side, deployment, views = contender.side, self.problem.deployment, {}
        if contender.name:
            views[contender.name] = View(side, side.predictor.with_data(contender.changes))
        if contender.deployed and deployment:
            deployment = deployment.with_data(contender.changes)
            predictor = (
                deployment.out_of_sample(self.plan.units, rng)
                if train is None
                else deployment.trained_on(train)
            )
            views[contender.deployed] = View(self.problem.deployed, predictor)
        return views

    def _reweighted(
        self, contender: Contender, rng: np.random.Generator
    ) -> tuple[dict[str, Scores], np.ndarray]:
        """Scores by importance weights, and the units for which those cannot be trusted."""
        units, side = self.plan.units, contender.side
        by_row = side.terms.log_likelihood(contender.draws.values, contender.changes)
        by_unit = units.total(by_row)
        if self.plan.design.method == "kfold":
            weights, failed = None, np.ones(units.count, dtype=bool)
        else:
            weights, failed = leave_out_weights(by_unit)
            # Even weights keep the rows that will be refitted out of the Monte Carlo error.
            weights[:, failed] = 1 / len(weights)
            weights = weights[:, units.labels] if units.grouped else weights
        scores, rows = {}, side.predictor.training
        for name, view in self._views(contender, None, rng).items():
            found, sensitivity = self.plan.metric.score(view, contender.draws, rows, rng, weights)
            scores[name] = replace(found, influence=influence(units.total(sensitivity), by_unit))
        return scores, failed

    def _folds(
        self, contenders: Sequence[Contender], failures: list[np.ndarray], rng: np.random.Generator
    ) -> list[tuple[Contender, np.ndarray]]:
        """A fold of several units is refitted in every model, so that all lose the same rows."""
        units, failed = self.plan.units, np.any(failures, axis=0)
        return [
            (contender, ~fold)
            for fold in units.folds(rng, failed)
            for contender, own in zip(contenders, failures, strict=True)
            if len(np.unique(units.labels[fold])) > 1 or own[units.labels[fold][0]]
        ]
