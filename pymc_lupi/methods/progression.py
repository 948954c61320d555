"""A table's progressive certificate. Each snapshot learns its own encoding, priors and model."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from pymc_lupi.assessment.criterion import Criterion, UncertifiedError, check_suits
from pymc_lupi.assessment.progressive import Block, Schedule
from pymc_lupi.comparison.pair import Pair
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.options import child_seed
from pymc_lupi.execution.workers import Workers
from pymc_lupi.losses import Loss, brier, crps, only_certifies, resolve_loss
from pymc_lupi.methods.base import Method
from pymc_lupi.methods.certified import Restored, blocks_of
from pymc_lupi.methods.linear import Regression
from pymc_lupi.methods.registry import method_named
from pymc_lupi.methods.stacks import Stacks
from pymc_lupi.methods.trainable import Trainable, trainable
from pymc_lupi.results.certificates import Certificates, Snapshot
from pymc_lupi.results.record import Arrays
from pymc_lupi.solvers.linear_kernel import LinearKernel, leverage, with_intercept
from pymc_lupi.solvers.regression import draw_glm
from pymc_lupi.stacking.members import RIDGE
from pymc_lupi.stacking.stack import Stack
from pymc_lupi.tables.dataset import Dataset, Units
from pymc_lupi.tables.encoding import encode_features, encode_privileged
from pymc_lupi.tables.grouping import FEWEST_UNITS, with_units
from pymc_lupi.tables.preparation import learned_from

_DRAWS = 200


@dataclass(frozen=True, eq=False)
class Snapshots:
    """Each model after the same rows."""

    never: Snapshot
    lupi: Snapshot
    always: Snapshot | None = None
    filled: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    """From x and x* with its gaps, to the PI that the oracle reads."""


type Learner = Callable[[Dataset, int], Snapshots]


def constant(rows: Dataset) -> Snapshots:
    """For rows that are too few, or too alike, for the learner."""
    target = rows.record.target
    stack = Stack.constant(rows.y, len(target.levels), counted=target.kind == "count")
    bare = _stacked(replace(rows, record=replace(rows.record, features=())), stack)
    return Snapshots(bare, bare, bare, lambda x, x_star: x[:, :0])


def by_stacking(names: Sequence[object] | None, rows: Dataset, seed: int) -> Snapshots:
    """``train``'s baseline and recommended stack, with those of the methods that suit the rows."""
    data, workers = rows, Workers.inline()
    stacks = Stacks.begin(data, seed, workers, assess=False, curve=False, splits=1)
    entries = [
        stacks.enter(method, workers)
        for method in trainable(names)
        if data.x_star.size and not method.why_not(data, asked=names is not None)
    ]
    return Snapshots(_stacked(rows, stacks.stack()), _stacked(rows, stacks.stack(entries)))


def learner_of(method: Method, overruled: dict[str, Any]) -> tuple[Learner, str]:
    """The quickest way to fit a method's pair, and its name. A Gibbs posterior has only one."""
    if isinstance(method, Trainable) and not overruled:
        return partial(_by_closed_forms, method), "its closed forms"
    if isinstance(method, Regression) and method.tags.role == "covariate" and not overruled:
        return partial(_by_laplace, method), "Laplace's method"
    return partial(_by_smc, overruled), "a short SMC run"


def _by_closed_forms(method: Trainable, rows: Dataset, seed: int) -> Snapshots:
    data, workers = rows, Workers.inline()
    if reason := method.why_not(data, asked=True):
        raise LupiError(reason)
    stacks = Stacks.begin(data, seed, workers, assess=False, curve=False, splits=1)
    entry = stacks.enter(method, workers)
    own = [fits for fits in stacks.plain if fits.name == (entry.plan.twin or RIDGE)]
    never, lupi = replace(stacks, plain=own).stack(), stacks.stack([entry], alone=True)
    return Snapshots(_stacked(rows, never), _stacked(rows, lupi))


def _by_laplace(method: Regression, rows: Dataset, seed: int) -> Snapshots:
    target, rng, width = rows.record.target, np.random.default_rng(seed), rows.x.shape[1]
    priors = method.priors(rows.record, rows.y if rows.y.any() else rows.y + 1)
    kernel = LinearKernel.fit(
        rows.x, rows.x_star, known=~np.isnan(rows.x_star), prior_sd=priors["prior_sd"]
    )

    def filled(x: np.ndarray, x_star: np.ndarray) -> np.ndarray:
        if method.name == "drop":
            return np.nan_to_num(x_star)
        return kernel.fill(x, x_star, ~np.isnan(x_star))[0]

    design = with_intercept(np.hstack([rows.x, filled(rows.x, rows.x_star)]))
    names = "intercept_prior_sd", "prior_sd", "privileged_prior_sd"
    sd = np.repeat([priors[name] for name in names], [1, width, rows.x_star.shape[1]])
    never, always = (
        draw_glm(target.kind, design[:, :k], rows.y, len(target.levels), sd[:k], _DRAWS, rng)
        for k in (1 + width, len(sd))
    )
    lupi = always[0][:, : 1 + width], always[1]
    if method.name != "drop":
        stretch = 1 + leverage(design[:, : 1 + width], kernel.uncertainty).mean()
        lupi = _marginalised(target.kind, *always, replace(kernel, cov=stretch * kernel.cov), rng)
    return Snapshots(_linear(rows, *never), _linear(rows, *lupi), _linear(rows, *always), filled)


def _marginalised(
    kind: str, weights: np.ndarray, sigma: Any, kernel: LinearKernel, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """A linear model whose draws stand for the average over the kernel."""
    own, privileged = np.split(weights, [len(kernel.coefficients)], axis=1)
    own = own + np.einsum("jk,dk...->dj...", kernel.coefficients, privileged)
    variance = np.einsum("dj...,jk,dk...->d...", privileged, kernel.cov, privileged)
    if kind == "number":
        return own, np.sqrt(sigma**2 + variance)
    if kind == "binary":
        return own / np.sqrt(1 + np.pi * variance[:, None] / 8), None
    # With no closed form, each draw takes one error of the kernel into its intercept.
    errors = rng.normal(size=privileged.shape[:2]) @ np.linalg.cholesky(kernel.cov).T
    own[:, 0] += np.einsum("dj,dj...->d...", errors, privileged)
    return own, sigma


def _by_smc(overruled: dict[str, Any], rows: Dataset, seed: int) -> Snapshots:
    from pymc_lupi.comparison.learners import rough_draws
    from pymc_lupi.comparison.problem import build_problem
    from pymc_lupi.methods.table_pair import table_pair

    pair = replace(table_pair(rows), **overruled)
    problem = build_problem(pair, "numpy")
    found = [rough_draws(s.compiled, _DRAWS, seed).values for s in (problem.never, problem.always)]
    assert problem.deployment is not None
    rows = replace(rows, record=pair.table)
    never, lupi = _drawn(rows, found[0]), _drawn(rows, problem.deployment.deployed_draws(found[1]))
    return Snapshots(replace(never, deployed=False), lupi)


def _stacked(rows: Dataset, stack: Stack) -> Snapshot:
    return Snapshot(1.0, replace(rows.record, privileged=()), True, stack.to_tree())


def _linear(rows: Dataset, weights: np.ndarray, sigma: np.ndarray | None) -> Snapshot:
    draws = {"intercept": weights[:, 0], "weights": weights[:, 1:]}
    # That method's draws are restored as a plain linear model.
    plain = replace(rows, record=replace(rows.record, method="drop", recipe={}))
    return _drawn(plain, draws if sigma is None else draws | {"sigma": sigma})


def _drawn(rows: Dataset, draws: Arrays) -> Snapshot:
    posterior = {
        name: (("chain", "draw", *(f"{name}_dim_{k}" for k in range(a.ndim - 1))), a[None])
        for name, a in draws.items()
    }
    trace = xr.DataTree.from_dict({"posterior": xr.Dataset(posterior)})
    return Snapshot(1.0, replace(rows.record, privileged=()), False, trace)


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
    """A :class:`~pymc_lupi.assessment.progressive.Progression` of a table's rows."""

    rows: Dataset
    loss: Loss
    learner: Learner
    model: str
    """What the learner trains, in words."""
    role: str | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def of_training(
        cls, rows: Dataset, loss: Any, methods: Sequence[object] | None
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
        rows, y, target = self.rows, self.rows.raw_y, self.rows.record.target
        if rows.by_privileged:
            raise UncertifiedError(_NO_SAMPLE.format("The privileged information"))
        if rows.event is not None and not rows.event[len(y) :].all():
            raise UncertifiedError(_NO_SAMPLE.format("Censoring"))
        if not units.grouped:
            units = rows.units
        elif rows.groups is None:
            rows = replace(
                rows, groups=np.r_[units.labels, units.count : units.count + len(rows.x) - rows.n]
            )
        schedule = Schedule.of(units, seed)
        criterion = Criterion.settle(self.loss, y, schedule.warm_up, schedule.scored)
        if target.kind == "number":
            criterion = criterion.standardised(y[schedule.warm_up])
        # The largest first, so that workers finish together.
        jobs = [(block, child_seed(seed, "snapshot", k)) for k, block in enumerate(schedule.blocks)]
        found = workers.map(
            partial(replace(self, rows=rows)._run, criterion, units), jobs[::-1], "Certifying"
        )[::-1]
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
        (block, seed), rows = job, self.rows
        earlier = learned_from(rows, block.train, self.role)
        fits = constant(earlier)
        if len(np.unique(units.labels[block.train])) >= FEWEST_UNITS and np.ptp(earlier.y):
            # Few rows can defeat a learner in many ways, and the constant has a true bound too.
            with suppress(LupiError, ArithmeticError, np.linalg.LinAlgError):
                fits = self.learner(earlier, seed)
        losses = self._score(criterion, fits, earlier, block, seed)
        groups = len(np.unique(units.labels[block.scored])) if units.grouped else None
        return replace(fits.lupi, weight=block.weight, groups=groups), losses

    def _score(
        self, criterion: Criterion, fits: Snapshots, earlier: Dataset, block: Block, seed: int
    ) -> Arrays:
        rows, record = self.rows, earlier.record
        assert rows.cells is not None
        scored = np.r_[block.scored, np.zeros(len(rows.x) - len(rows.y), dtype=bool)]
        y, losses = rows.raw_y[block.scored], {}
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


def _loss_of(rows: Dataset, given: Any) -> Loss:
    target = rows.record.target
    loss = (brier() if target.levels else crps()) if given is None else resolve_loss(given)
    check_suits(loss, len(target.levels), counted=target.kind == "count")
    return loss
