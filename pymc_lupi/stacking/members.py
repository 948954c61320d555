"""The members of a stack, and the regressors that use no PI.

A *member* is fitted on a subset of the folds. Most are a *regressor* of the target on the features.
The baseline has three ridges, boosted trees and a Gaussian process, and a gain from the PI has to
beat the best blend of them. The PI methods run the same regressors on their own inputs or outcomes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from pymc_lupi.solvers.boosting import BoostingLoss, boost, stump
from pymc_lupi.solvers.linear_kernel import with_intercept
from pymc_lupi.solvers.regression import (
    HALF_CAUCHY,
    OFF,
    SWITCHABLE,
    Posterior,
    Scales,
    fit_ridge,
    fit_robust,
    smoothed_rate,
)
from pymc_lupi.solvers.smoothing import smooth
from pymc_lupi.stacking.forms import LINKS, Form, respond
from pymc_lupi.tables.dataset import Dataset, RepeatedFolds, Subset

RIDGE, ROBUST = "ridge", "robust ridge"
_LOSSES: dict[str, BoostingLoss] = {
    "number": "squared_error",
    "count": "poisson",
    "binary": "log_loss",
}
_LEADERS = 3
_FEWEST_TO_SMOOTH, _ENOUGH_TO_SMOOTH = 50, 300
_ANY_SLOPE = Scales.even(10.0)


@dataclass(frozen=True, eq=False)
class Trained:
    """A member's variants, such as numbers of trees, among which a stack chooses."""

    held_out: np.ndarray
    """(variants, rows, ...): the predictions of the labelled rows that it was not trained on."""
    form: Callable[[int], Form]
    shape: float = 1.0
    """A count's dispersion or a number's degrees of freedom, for a stack that cannot fit them."""

    @classmethod
    def of(cls, form: Form, x: np.ndarray) -> "Trained":
        """A member with one variant, given the held-out rows' features."""
        return cls(form(x)[None], lambda _: form)


class Member(Protocol):
    """A learner and its deployment in one, since it is trained with PI and predicts without."""

    @property
    def name(self) -> str:
        """What users see."""

    @property
    def prior_weight(self) -> float:
        """Its prior share, against the other members of its method."""

    def fit(self, subset: Subset) -> Trained:
        """Train on these folds. Nothing of the other folds may be read, PI included."""


@dataclass(frozen=True, eq=False)
class Examples:
    """Rows to learn from."""

    family: str
    x: np.ndarray
    outcomes: np.ndarray
    """(outputs, rows)."""
    row_weights: np.ndarray

    @classmethod
    def of(cls, data: Dataset) -> "Examples":
        """Those that have a target."""
        return cls(data.family, data.labelled.x, data.outcomes, data.row_weights)

    def take(self, rows: np.ndarray) -> "Examples":
        """Some of them."""
        return Examples(self.family, self.x[rows], self.outcomes[:, rows], self.row_weights[rows])


class Regressor(Protocol):
    """A way of learning some outcomes from some columns."""

    @property
    def name(self) -> str:
        """What users see."""

    @property
    def prior_weight(self) -> float:
        """As a member's."""

    def fit(self, rows: Examples, new: np.ndarray) -> Trained:
        """Learn from the rows, and predict the ``new`` ones."""


@dataclass(frozen=True, eq=False)
class Adapter:
    """A member that is made of a regressor, whose name it puts in its ``title``."""

    regressor: Regressor
    title = "{}"

    @property
    def name(self) -> str:
        return self.title.format(self.regressor.name)

    @property
    def prior_weight(self) -> float:
        return self.regressor.prior_weight


@dataclass(frozen=True, eq=False)
class OnFeatures(Adapter):
    """The regression of the target on the features."""

    rows: Examples
    splits: RepeatedFolds

    def fit(self, subset: Subset) -> Trained:
        train = self.splits.mask(subset)
        return self.regressor.fit(self.rows.take(train), self.rows.x[~train])


def baseline_members(
    data: Dataset, splits: RepeatedFolds, seed: int, users: Sequence[Regressor] = ()
) -> list[Member]:
    """Those that suit the target and the number of features, and the user's own."""
    regressors: list[Regressor] = [Linear(RIDGE, ridge)]
    if data.x.shape[1] > _LEADERS:
        regressors.append(Linear("ridge with one large weight", _with_leader))
    if data.kind == "number":
        regressors.append(Linear(ROBUST, _robust))
    regressors += flexible(data, seed)
    regressors += users
    return [OnFeatures(each, Examples.of(data), splits.first(data.n)) for each in regressors]


def flexible(data: Dataset, seed: int) -> Sequence[Regressor]:
    """The regressors that can bend."""
    if not data.x.shape[1]:
        return []
    # A rare class teaches as little of a curve as the few rows of a balanced table would.
    worth = data.n * (4 * data.outcomes.var(axis=1).max() if data.classes else 1)
    found: list[Regressor] = [Boosting(data.n, seed)]
    if worth >= _FEWEST_TO_SMOOTH:
        found.append(Smoothing(min(worth / _ENOUGH_TO_SMOOTH, 1), seed))
    return found


@dataclass(frozen=True, eq=False)
class Linear:
    """A regression with a posterior."""

    name: str
    regression: Callable[[str, np.ndarray, np.ndarray, np.ndarray], Posterior]
    """From a family, x, y and the rows' weights, to the coefficients' posterior."""
    prior_weight = 1.0

    def fit(self, rows: Examples, new: np.ndarray) -> Trained:
        family, outcomes, row_weights = rows.family, rows.outcomes, rows.row_weights
        fits = [self.regression(family, rows.x, y, row_weights) for y in outcomes]
        weights, design = np.array([fit.mean for fit in fits]), with_intercept(rows.x)
        covariance = np.array([fit.covariance for fit in fits])
        if family == "number":
            covariance[0, 0, 0] += fits[0].noise_variance(design, outcomes[0], row_weights)
        form = Form(LINKS[family], weights, None if family == "count" else covariance)
        if family == "binary":
            # Laplace's method overstates a rare class's chance. The surrogate's members are
            # levelled, and would gain by that alone if these were not.
            form = form.levelled(design, smoothed_rate(outcomes, row_weights), row_weights)
        return Trained.of(form, new)


def ridge(family: str, x: np.ndarray, y: np.ndarray, row_weights: np.ndarray) -> Posterior:
    """The plain ridge, which is the baseline of the pairs."""
    return fit_ridge(family, [(x, HALF_CAUCHY)], y, row_weights)


def _with_leader(family: str, x: np.ndarray, y: np.ndarray, row_weights: np.ndarray) -> Posterior:
    """One of the features that are most correlated with the target may have a large weight."""
    centred = x - np.average(x, axis=0, weights=row_weights)
    strength = np.abs(row_weights * y @ centred) / (np.sqrt(row_weights @ centred**2) + 1e-9)
    leaders = np.argsort(-strength, kind="stable")[: min(_LEADERS, len(y))]
    one = Scales.even(*np.maximum(1.5 * math.sqrt(len(leaders)) * np.eye(len(leaders)), OFF))
    fit = fit_ridge(family, [(x, SWITCHABLE), (x[:, leaders], one)], y, row_weights)
    own = np.eye(1 + x.shape[1])
    return fit.mapped(np.hstack([own, own[:, 1 + leaders]]))


def _robust(family: str, x: np.ndarray, y: np.ndarray, row_weights: np.ndarray) -> Posterior:
    return fit_robust([(x, HALF_CAUCHY)], y, row_weights=row_weights).mapped(np.eye(1 + x.shape[1]))


@dataclass(frozen=True)
class Boosting:
    """Trees, whose number the stack chooses."""

    labels: int
    """How many rows have a target. That sets the trees' size and number alike in every fold."""
    seed: int
    name = "boosting"
    prior_weight = 0.5

    def fit(self, rows: Examples, new: np.ndarray) -> Trained:
        link, outputs = LINKS[rows.family], len(rows.outcomes)
        size = np.searchsorted([100, 200, 1000], self.labels)
        most, leaves = ((60, 4), (100, 6), (150, 8), (300, 16))[size]
        haste = min(outputs**0.5, 3.0)  # Many classes share the work.
        rounds = np.unique(np.geomspace(4, most / haste, 8).round().astype(int)).tolist()
        leaf_rows = min(3 + (self.labels + 250) // 500, 20)
        grow = partial(
            boost,
            leaves=leaves,
            leaf_rows=leaf_rows,
            rate=0.1 * haste,
            row_weights=rows.row_weights,
        )
        sums = [
            grow(rows.x, y, _LOSSES[rows.family], rounds[-1], self.seed)
            if np.ptp(y)
            else stump(ridge(rows.family, rows.x[:, :0], y, rows.row_weights).mean[0])
            for y in rows.outcomes
        ]

        def form(variant: int) -> Form:
            firsts = (trees.first(rounds[variant]) for trees in sums)
            return Form.of_terms(link, new.shape[1], outputs, *firsts)

        scores = np.stack([trees.staged(new, rounds) for trees in sums], axis=-1)
        return Trained(respond(link, scores), form)


@dataclass(frozen=True)
class Smoothing:
    """A Gaussian process. It fits classes, and the logarithms of counts, by least squares.

    What it predicts of each row without that row then goes through a regression of the target's
    own family, which takes one factorisation where Laplace's method would take dozens.
    """

    prior_weight: float
    seed: int
    tuning: int = 400
    name = "Gaussian process"

    def fit(self, rows: Examples, new: np.ndarray) -> Trained:
        family, outputs = rows.family, len(rows.outcomes)
        outcomes = np.log(rows.outcomes + 0.5) if family == "count" else rows.outcomes
        bumps, used, left_out = smooth(rows.x, outcomes, rows.row_weights, self.seed, self.tuning)
        form = Form.of_terms(LINKS[family], new.shape[1], outputs, bumps)
        for k in range(outputs if family != "number" else 0):
            own = rows.take(used)
            line = fit_ridge(
                family, [(left_out[k, :, None], _ANY_SLOPE)], own.outcomes[k], own.row_weights
            )
            form.weights[k, [0, k - outputs]] = line.mean
        return Trained.of(form, new)
