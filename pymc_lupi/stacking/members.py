"""The members of a stack, the plain form in which they are kept, and those that use no PI."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np
from scipy import optimize, special

from pymc_lupi.solvers.boosting import Booster, Loss, Trees
from pymc_lupi.solvers.regression import (
    HALF_CAUCHY,
    OFF,
    SWITCHABLE,
    Posterior,
    Scales,
    fit_ridge,
    fit_robust,
)
from pymc_lupi.tables.dataset import Dataset, RepeatedFolds, Subset

type Link = Literal["identity", "log", "logit", "probit"]

LINKS: dict[str, Link] = {"number": "identity", "count": "log", "binary": "logit"}
_LEAST_PROBABILITY = 1e-9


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
        if self.covariance is None:
            return respond(self.link, columns @ self.weights.T)
        return respond(self.link, columns @ self.weights.T, _variance(columns, self.covariance))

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

    def levelled(self, columns: np.ndarray, means: np.ndarray) -> "Form":
        """A log or logit form, shifted so that each output has that mean over these rows."""
        scores, weights = columns @ self.weights.T, self.weights.copy()
        if self.covariance is None:
            weights[:, 0] += np.log(means * len(scores)) - special.logsumexp(scores, axis=0)
            return replace(self, weights=weights)
        widths = np.sqrt(1 + np.pi * _variance(columns, self.covariance) / 8)

        def excess(shift: float, k: int) -> float:
            return special.expit((scores[:, k] + shift) / widths[:, k]).mean() - means[k]

        reach = np.abs(scores).max() + 40 * widths.max()
        weights[:, 0] += [optimize.brentq(excess, -reach, reach, (k,)) for k in range(len(means))]
        return replace(self, weights=weights)


def smoothed_rate(outcomes: np.ndarray) -> np.ndarray:
    """The mean along the last axis, with half an event added so that it is never 0 or 1."""
    return (outcomes.sum(axis=-1) + 0.5) / (outcomes.shape[-1] + 1)


def _variance(columns: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    return np.stack([((columns @ c) * columns).sum(axis=1) for c in covariances], 1).clip(min=0)


def design(x: np.ndarray, trees: tuple[Trees, ...]) -> np.ndarray:
    """A constant, the features, and each sum of trees."""
    return np.column_stack([np.ones(len(x)), x, *(each(x) for each in trees)])


def noise_variance(
    columns: np.ndarray, y: np.ndarray, mean: np.ndarray, covariance: np.ndarray
) -> float:
    """The mean squared residual of a regression, averaged over its weights."""
    return (
        float(((y - columns @ mean) ** 2 + ((columns @ covariance) * columns).sum(axis=1)).mean())
        + 1e-9
    )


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


@dataclass(frozen=True, eq=False)
class Trained:
    """A member's variants, such as numbers of trees, among which a stack chooses."""

    held_out: np.ndarray
    """(variants, rows, ...): the predictions of the labelled rows that it was not trained on."""
    form: Callable[[int], Form]
    dispersion: float = 1.0
    """A count's, where the model has its own."""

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


RIDGE, ROBUST = "ridge", "robust ridge"
_LOSSES: dict[str, Loss] = {"number": "squared_error", "count": "poisson", "binary": "log_loss"}
_LEADERS = 3

type Regression = Callable[[str, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From a family, x and y, to the mean and covariance of the intercept and the weights."""


def baseline_members(data: Dataset, splits: RepeatedFolds, seed: int) -> list[Member]:
    """Those that suit the target and the number of features."""
    x, width = data.x[: data.n], data.x.shape[1]
    rows = data.family, x, data.outcomes, splits.first(data.n)
    members: list[Member] = [Linear(RIDGE, *rows, _ridge)]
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
    splits: RepeatedFolds


@dataclass(frozen=True, eq=False)
class Linear(_Plain):
    """A regression on the features."""

    regression: Regression
    prior_weight = 1.0

    def fit(self, subset: Subset) -> Trained:
        train = self.splits.mask(subset)
        fits = [self.regression(self.family, self.x[train], y[train]) for y in self.outcomes]
        weights, covariance = map(np.array, zip(*fits, strict=True))
        if self.family == "number":
            rows = design(self.x[train], ()), self.outcomes[0, train]
            covariance[0, 0, 0] += noise_variance(*rows, weights[0], covariance[0])
        form = Form(LINKS[self.family], weights, None if self.family == "count" else covariance)
        if self.family == "binary":
            # Laplace's method overstates a rare class's chance. The surrogate's members are
            # levelled, and would gain by that alone if these were not.
            form = form.levelled(design(self.x[train], ()), smoothed_rate(self.outcomes[:, train]))
        return Trained.of(form, self.x[~train])


def ridge(family: str, x: np.ndarray, y: np.ndarray) -> Posterior:
    """The plain ridge, which is the never-PI model of the pairs."""
    return fit_ridge(family, [(x, HALF_CAUCHY)], y)


def _ridge(family: str, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    fit = ridge(family, x, y)
    return fit.mean, fit.covariance


def _with_leader(family: str, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One of the features that are most correlated with the target may have a large weight."""
    centred = x - x.mean(axis=0)
    strength = np.abs(y @ centred) / (np.linalg.norm(centred, axis=0) + 1e-9)
    leaders = np.argsort(-strength, kind="stable")[: min(_LEADERS, len(y))]
    one = Scales.even(*np.maximum(1.5 * math.sqrt(len(leaders)) * np.eye(len(leaders)), OFF))
    fit = fit_ridge(family, [(x, SWITCHABLE), (x[:, leaders], one)], y)
    own = np.eye(1 + x.shape[1])
    joined = np.hstack([own, own[:, 1 + leaders]])
    return joined @ fit.mean, joined @ fit.covariance @ joined.T


def _robust(family: str, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    fit = fit_robust([(x, HALF_CAUCHY)], y, np.empty((len(y), 0)), np.empty(0))
    return fit.mean[:-1], fit.covariance[:-1, :-1]


@dataclass(frozen=True, eq=False)
class Boosting(_Plain):
    """Trees, whose number the stack chooses."""

    seed: int
    prior_weight = 0.5  # The prior counts only where rows are few, and trees need many.

    def fit(self, subset: Subset) -> Trained:
        train, link = self.splits.mask(subset), LINKS[self.family]
        rounds, rate = schedule(len(train), len(self.outcomes))
        x, loss = self.x[train], _LOSSES[self.family]
        models = [
            Booster.fit(x, y, loss, rounds[-1], self.seed, rate=rate)
            if np.ptp(y)
            else _level(self.family, y)
            for y in self.outcomes[:, train]
        ]
        scores = np.stack([model.scores(self.x[~train], rounds) for model in models], axis=-1)
        weights = np.eye(len(models), 1 + x.shape[1] + len(models), 1 + x.shape[1])
        return Trained(
            respond(link, scores),
            lambda variant: Form(
                link, weights, None, (*(m.trees(rounds[variant]) for m in models),)
            ),
        )


def schedule(rows: int, outputs: int = 1) -> tuple[list[int], float]:
    """The numbers of trees to choose from, and the learning rate. Many classes share the work."""
    most, haste = (60, 100, 200, 300)[int(np.searchsorted([100, 500, 3000], rows))], outputs**0.5
    haste = min(haste, 3.0)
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


def _level(family: str, y: np.ndarray) -> _Level:
    return _Level(float(fit_ridge(family, [(np.empty((len(y), 0)), HALF_CAUCHY)], y).mean[0]))
