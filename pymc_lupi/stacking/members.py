"""The members of a stack, the plain form in which they are kept, and those that use no PI.

A member is fitted on a subset of the folds. Whatever it is, the result is a ``Form``: scores that
are linear in the features and in sums of trees. So a stack is saved as arrays, and predicts
without the code that trained it.

The baseline's members are a ridge, a ridge that lets one strong feature escape the shrinkage, a
ridge with t₄ noise, and boosted trees. A gain from the PI has to beat the best blend of them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Protocol

import numpy as np
from scipy import optimize, special

from pymc_lupi.solvers.boosting import Booster, BoostingLoss, Trees
from pymc_lupi.solvers.linear_kernel import leverage, with_intercept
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
from pymc_lupi.tables.dataset import Dataset, RepeatedFolds, Subset

type Link = Literal["identity", "log", "logit", "probit"]

RIDGE, ROBUST = "ridge", "robust ridge"
LINKS: dict[str, Link] = {"number": "identity", "count": "log", "binary": "logit"}
_LOSSES: dict[str, BoostingLoss] = {
    "number": "squared_error",
    "count": "poisson",
    "binary": "log_loss",
}
_LEAST_PROBABILITY = 1e-9
_LEADERS = 3


@dataclass(frozen=True, eq=False)
class Form:
    """Scores that are linear in a constant, the features and the sums of some trees.

    A prediction is (rows, classes) of probabilities. For a number or a count it is (rows, 3): the
    mean, a hint at how noisy the row is (the form's second output), and the outcome's variance.
    The last two are 0 where the form has none.
    """

    link: Link
    weights: np.ndarray
    """(outputs, columns)."""
    covariance: np.ndarray | None = None
    """(outputs, columns, columns). A number's has its noise too, as the constant's variance."""
    trees: tuple[Trees, ...] = ()

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.at(design(x, self.trees))

    def at(self, columns: np.ndarray) -> np.ndarray:
        """The prediction, given the columns that the weights multiply."""
        variance = 0.0 if self.covariance is None else _variance(columns, self.covariance)
        return respond(self.link, columns @ self.weights.T, variance)

    def doubt(self, x: np.ndarray) -> np.ndarray | None:
        """The standard deviation of each row's log odds, as (rows, outputs), if that is known."""
        if self.covariance is None:
            return None
        sd = np.sqrt(_variance(design(x, self.trees), self.covariance))
        return sd * np.sqrt(8 / np.pi) if self.link == "probit" else sd

    def hiding_rows(self, x: np.ndarray) -> "Form":
        """The form, without the covariances from which one of these training rows can be read.

        If only one row differs in a column, that column's entries in the inverse covariance are
        the row's features. Its weight is made independent, and the others are given that weight.
        """
        differing = np.minimum((x != x[0]).sum(axis=0), (x != x[1]).sum(axis=0))
        lone = 1 + np.flatnonzero(differing == 1)
        if self.covariance is None or not lone.size:
            return self
        across = self.covariance[:, :, lone]
        own = across[:, lone]
        covariance = self.covariance - across @ np.linalg.pinv(own) @ across.swapaxes(1, 2)
        covariance[:, lone, lone] = np.diagonal(own, axis1=1, axis2=2)
        return replace(self, covariance=covariance)

    def levelled(self, columns: np.ndarray, means: np.ndarray, row_weights: np.ndarray) -> "Form":
        """A log or logit form, shifted so that each output has that mean over these rows."""
        scores, weights = columns @ self.weights.T, self.weights.copy()
        shares = row_weights / row_weights.sum()
        if self.covariance is None:
            weights[:, 0] += np.log(means) - special.logsumexp(scores, axis=0, b=shares[:, None])
            return replace(self, weights=weights)
        widths = np.sqrt(1 + np.pi * _variance(columns, self.covariance) / 8)

        def excess(shift: float, k: int) -> float:
            return special.expit((scores[:, k] + shift) / widths[:, k]) @ shares - means[k]

        reach = np.abs(scores).max() + 40 * widths.max()
        weights[:, 0] += [optimize.brentq(excess, -reach, reach, (k,)) for k in range(len(means))]
        return replace(self, weights=weights)


def design(x: np.ndarray, trees: tuple[Trees, ...]) -> np.ndarray:
    """A constant, the features, and each sum of trees."""
    return with_intercept(x, *(each(x) for each in trees))


def respond(link: Link, scores: np.ndarray, variance: np.ndarray | float = 0.0) -> np.ndarray:
    """The prediction of (..., outputs) scores."""
    if link in ("identity", "log"):
        mean = scores[..., 0] if link == "identity" else np.exp(scores[..., 0].clip(-30, 100))
        unsure = np.broadcast_to(variance, scores.shape)[..., 0]
        return np.stack([mean, scores[..., 1:].sum(axis=-1), unsure], axis=-1)
    if link == "probit":
        p = special.ndtr(scores / np.sqrt(1 + variance))
    else:
        p = special.expit(scores / np.sqrt(1 + np.pi * variance / 8))
    p = np.concatenate([1 - p, p], axis=-1) if p.shape[-1] == 1 else p
    p = np.maximum(p, _LEAST_PROBABILITY)
    return p / p.sum(axis=-1, keepdims=True)


def _variance(columns: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    return np.stack([leverage(columns, c) for c in covariances], 1).clip(min=0)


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


def baseline_members(data: Dataset, splits: RepeatedFolds, seed: int) -> list[Member]:
    """Those that suit the target and the number of features."""
    x, width = data.labelled.x, data.x.shape[1]
    rows = data.family, x, data.outcomes, data.row_weights, splits.first(data.n)
    members: list[Member] = [Linear(RIDGE, *rows, ridge)]
    if width > _LEADERS:
        members.append(Linear("ridge with one large weight", *rows, _with_leader))
    if data.kind == "number":
        members.append(Linear(ROBUST, *rows, _robust))
    return [*members, Boosting("boosting", *rows, seed)] if width else members


@dataclass(frozen=True, eq=False)
class _Plain:
    name: str
    family: str
    x: np.ndarray
    outcomes: np.ndarray
    row_weights: np.ndarray
    splits: RepeatedFolds


@dataclass(frozen=True, eq=False)
class Linear(_Plain):
    """A regression on the features."""

    regression: Callable[[str, np.ndarray, np.ndarray, np.ndarray], Posterior]
    """From a family, x, y and the rows' weights, to the coefficients' posterior."""
    prior_weight = 1.0

    def fit(self, subset: Subset) -> Trained:
        train = self.splits.mask(subset)
        x, outcomes, row_weights = self.x[train], self.outcomes[:, train], self.row_weights[train]
        fits = [self.regression(self.family, x, y, row_weights) for y in outcomes]
        weights = np.array([fit.mean for fit in fits])
        covariance = np.array([fit.covariance for fit in fits])
        if self.family == "number":
            covariance[0, 0, 0] += fits[0].noise_variance(
                with_intercept(x), outcomes[0], row_weights
            )
        form = Form(LINKS[self.family], weights, None if self.family == "count" else covariance)
        if self.family == "binary":
            # Laplace's method overstates a rare class's chance. The surrogate's members are
            # levelled, and would gain by that alone if these were not.
            rates = smoothed_rate(outcomes, row_weights)
            form = form.levelled(with_intercept(x), rates, row_weights)
        return Trained.of(form, self.x[~train])


def ridge(family: str, x: np.ndarray, y: np.ndarray, row_weights: np.ndarray) -> Posterior:
    """The plain ridge, which is the never-PI model of the pairs."""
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


@dataclass(frozen=True, eq=False)
class Boosting(_Plain):
    """Trees, whose number the stack chooses."""

    seed: int
    prior_weight = 0.5  # The prior counts only where rows are few, and trees need many.

    def fit(self, subset: Subset) -> Trained:
        train, link = self.splits.mask(subset), LINKS[self.family]
        rounds, rate = schedule(len(train), len(self.outcomes))
        x, row_weights = self.x[train], self.row_weights[train]
        grow = partial(Booster.fit, rate=rate, row_weights=row_weights)
        models: list[Booster | _Level] = []
        for y in self.outcomes[:, train]:
            if np.ptp(y):
                models.append(grow(x, y, _LOSSES[self.family], rounds[-1], self.seed))
            else:
                models.append(_Level(ridge(self.family, x[:, :0], y, row_weights).mean[0]))
        scores = np.stack([model.scores(self.x[~train], rounds) for model in models], axis=-1)
        weights = np.eye(len(models), 1 + x.shape[1] + len(models), 1 + x.shape[1])

        def form(variant: int) -> Form:
            trees = tuple(model.trees(rounds[variant]) for model in models)
            return Form(link, weights, None, trees)

        return Trained(respond(link, scores), form)


def schedule(rows: int, outputs: int = 1) -> tuple[list[int], float]:
    """The numbers of trees to choose from, and the learning rate. Many classes share the work."""
    most = (60, 100, 200, 300)[int(np.searchsorted([100, 500, 3000], rows))]
    haste = min(outputs**0.5, 3.0)
    return np.unique(np.geomspace(4, most / haste, 8).round().astype(int)).tolist(), 0.1 * haste


@dataclass(frozen=True)
class _Level:
    """Stands in for a booster where the target does not vary."""

    score: float

    def scores(self, x: np.ndarray, rounds: Sequence[int]) -> np.ndarray:
        return np.full((len(rounds), len(x)), self.score)

    def trees(self, rounds: int) -> Trees:
        leaf = np.zeros((1, 1), dtype=np.int16)
        return Trees(leaf, leaf + 0.0, leaf, leaf, leaf + self.score)
