"""The learners of a table's rows, and the progressive certificate that each one gets.

A certificate takes several fits, and its bound holds however rough they are. So a method's pair is
fitted in the quickest way that it allows: by its closed forms, by Laplace's method, or by a short
SMC run. ``train`` fits its whole stack again.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from pymc_lupi.assessment.criterion import check_suits
from pymc_lupi.assessment.learner import Models
from pymc_lupi.assessment.progressive import Progression
from pymc_lupi.comparison.pair import Pair
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.workers import Workers
from pymc_lupi.losses import Loss, brier, crps, only_certifies, resolve_loss
from pymc_lupi.methods.base import Method
from pymc_lupi.methods.linear import LinearMethod
from pymc_lupi.methods.registry import method_named
from pymc_lupi.methods.snapshots import SnapshotForecaster
from pymc_lupi.methods.trainable import Trainable, trainable
from pymc_lupi.results.certificates import Snapshot
from pymc_lupi.results.record import Arrays, Mask
from pymc_lupi.solvers.linear_kernel import LinearKernel, leverage, with_intercept
from pymc_lupi.solvers.regression import draw_glm
from pymc_lupi.stacking.fitting import SharedFits
from pymc_lupi.stacking.members import RIDGE
from pymc_lupi.stacking.stack import Stack
from pymc_lupi.stacking.users import UsersRegressor
from pymc_lupi.tables.dataset import FEWEST_UNITS, Dataset
from pymc_lupi.tables.encoding import encode_privileged
from pymc_lupi.tables.family import for_one_law
from pymc_lupi.tables.preparation import learned_from
from pymc_lupi.tables.table import Table

_DRAWS = 200


def training_progression(data: Dataset, loss: Any, learner: "StackLearner") -> Progression:
    """That of ``train``. Raises for a loss under which the snapshots' average has no bound."""
    found = Progression(data, _loss_of(data, loss), learner)
    if not found.convex:
        raise LupiError(
            f"The loss {found.loss.name} is not convex in the prediction, so no bound on it "
            "covers an average of models. Use brier for classes, and crps or squared for a "
            "number or a count."
        )
    return found


def pair_progression(pair: Pair) -> Progression | None:
    """That of ``compare``. None unless the pair is a table's, as its method built it."""
    source = getattr(pair, "_unedited", None)
    if not source:
        return None
    data, built = source
    asked, notes = None if pair.loss is built.loss else pair.loss, []
    try:
        loss = _loss_of(data, asked)
    except LupiError as error:
        if only_certifies(resolve_loss(asked)):
            raise
        loss = _loss_of(data, None)
        notes.append(f"The bounds are for the default loss. {error}")
    method = method_named(data.record.method)
    learner: TableLearner = SmcLearner(method, {})
    if "gibbs" in (pair.posterior, built.posterior):
        learner = SmcLearner(
            method, {"posterior": pair.posterior, "loss": pair.loss, "lam": pair.lam}
        )
    elif isinstance(method, Trainable):
        learner = ClosedFormLearner(method)
    elif isinstance(method, LinearMethod) and method.tags.role == "covariate":
        learner = LaplaceLearner(method)
    return Progression(data, loss, learner, tuple(notes))


class TableLearner(ABC):
    """A ``Learner`` that encodes its rows afresh, and falls back on a constant."""

    description: str
    role: str | None = None
    """What the PI is encoded for."""

    def fit(self, data: Dataset, train: Mask, seed: int) -> Models:
        rows = learned_from(data, train, self.role)
        if rows.units.count >= FEWEST_UNITS and np.ptp(rows.y):
            # Few rows can defeat a learner in many ways, and the constant has a true bound too.
            with suppress(LupiError, ArithmeticError, np.linalg.LinAlgError):
                return self.fit_encoded(rows, seed)
        stack = Stack.constant(rows.y, rows.classes, counted=rows.kind == "count")
        constant = _stacked(rows.with_record(features=()), stack)
        return _models(constant, constant, always=SnapshotForecaster(constant))

    @abstractmethod
    def fit_encoded(self, rows: Dataset, seed: int) -> Models:
        """Fit all of these rows, which are encoded by themselves."""


@dataclass(frozen=True)
class StackLearner(TableLearner):
    """``train``'s baseline and recommended stack, with those of the methods that suit the rows."""

    methods: Sequence[object] | None
    learners: Sequence[UsersRegressor] = ()
    description = "the stack"

    def fit_encoded(self, rows: Dataset, seed: int) -> Models:
        fits = SharedFits.for_snapshot(rows, seed, self.learners)
        entries = [
            fits.enter(method, Workers.inline())
            for method in trainable(self.methods)
            if rows.x_star.size and not method.why_not(rows, asked=self.methods is not None)
        ]
        return _models(_stacked(rows, fits.stack()), _stacked(rows, fits.stack(entries)))


@dataclass(frozen=True)
class ClosedFormLearner(TableLearner):
    """A method's own members, against the one regression that they are with no PI."""

    method: Trainable
    description = "the deployed model, fitted by its closed forms"

    def fit_encoded(self, rows: Dataset, seed: int) -> Models:
        reason = self.method.why_not(rows, asked=True)
        if reason:
            raise LupiError(reason)
        fits = SharedFits.for_snapshot(rows, seed)
        entry = fits.enter(self.method, Workers.inline())
        twin = [member for member in fits.baseline if member.name == (entry.plan.twin or RIDGE)]
        never, lupi = replace(fits, baseline=twin).stack(), fits.stack([entry], alone=True)
        return _models(_stacked(rows, never), _stacked(rows, lupi))


@dataclass(frozen=True)
class LaplaceLearner(TableLearner):
    """A regression whose PI is a covariate, by Gaussian approximations to its posteriors."""

    method: LinearMethod
    description = "the deployed model, fitted by Laplace's method"

    def fit_encoded(self, rows: Dataset, seed: int) -> Models:
        rows = for_one_law(rows)
        rng, width, drops = np.random.default_rng(seed), rows.x.shape[1], self.method.name == "drop"
        priors = self.method.priors(rows.record, rows.y if rows.y.any() else rows.y + 1)
        known = ~np.isnan(rows.x_star)
        kernel = LinearKernel.fit(rows.x, rows.x_star, known=known, prior_sd=priors["prior_sd"])

        def filled(x: np.ndarray, x_star: np.ndarray) -> np.ndarray:
            return np.nan_to_num(x_star) if drops else kernel.fill(x, x_star, ~np.isnan(x_star))[0]

        def privileged(cells: Table, x: np.ndarray) -> np.ndarray:
            return filled(x, encode_privileged(cells, rows.record.privileged))

        design = with_intercept(rows.x, filled(rows.x, rows.x_star))
        names = "intercept_prior_sd", "prior_sd", "privileged_prior_sd"
        sd = np.repeat([priors[name] for name in names], [1, width, rows.x_star.shape[1]])
        never, always = (
            draw_glm(rows.kind, design[:, :k], rows.y, rows.classes, sd[:k], _DRAWS, rng)
            for k in (1 + width, len(sd))
        )
        lupi = always[0][:, : 1 + width], always[1]
        if not drops:
            stretch = 1 + leverage(design[:, : 1 + width], kernel.uncertainty).mean()
            lupi = _marginalised(rows.kind, *always, replace(kernel, cov=stretch * kernel.cov), rng)
        oracle = SnapshotForecaster(_linear(rows, *always), privileged)
        return _models(_linear(rows, *never), _linear(rows, *lupi), always=oracle)


@dataclass
class SmcLearner(TableLearner):
    """Any method's PyMC models. A Gibbs posterior can be fitted in no other way."""

    method: Method
    changes: dict[str, Any]
    """The fields of the method's pair that the user replaced."""
    description = "the deployed model, fitted by a short SMC run"

    def __post_init__(self) -> None:
        self.role = self.method.tags.role

    def fit_encoded(self, rows: Dataset, seed: int) -> Models:
        from pymc_lupi.comparison.learners import rough_draws
        from pymc_lupi.comparison.problem import build_problem
        from pymc_lupi.methods.table_pair import table_pair

        pair = replace(table_pair(rows), **self.changes)
        problem = build_problem(pair, "numpy")
        never, always = (
            rough_draws(side.compiled, _DRAWS, seed).values
            for side in (problem.never, problem.always)
        )
        assert problem.deployment is not None
        rows = replace(rows, record=pair.table)
        baseline = replace(_drawn(rows, never), deployed=False)
        return _models(baseline, _drawn(rows, problem.deployment.deployed_draws(always)))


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


def _models(never: Snapshot, lupi: Snapshot, **oracle: SnapshotForecaster) -> Models:
    return Models(
        {"never": SnapshotForecaster(never), "lupi": SnapshotForecaster(lupi), **oracle}, lupi
    )


def _stacked(rows: Dataset, stack: Stack) -> Snapshot:
    return Snapshot(1.0, replace(rows.record, privileged=()), True, stack.to_tree())


def _linear(rows: Dataset, weights: np.ndarray, sigma: np.ndarray | None) -> Snapshot:
    draws = {"intercept": weights[:, 0], "weights": weights[:, 1:]}
    # That method's draws are restored as a plain linear model.
    plain = rows.with_record(method="drop", recipe={})
    return _drawn(plain, draws if sigma is None else draws | {"sigma": sigma})


def _drawn(rows: Dataset, draws: Arrays) -> Snapshot:
    posterior = {
        name: (("chain", "draw", *(f"{name}_dim_{k}" for k in range(a.ndim - 1))), a[None])
        for name, a in draws.items()
    }
    trace = xr.DataTree.from_dict({"posterior": xr.Dataset(posterior)})
    return Snapshot(1.0, replace(rows.record, privileged=()), False, trace)


def _loss_of(data: Dataset, given: Any) -> Loss:
    default = brier() if data.classes else crps()
    loss = default if given is None else resolve_loss(given)
    check_suits(loss, data.classes, counted=data.kind == "count")
    return loss
