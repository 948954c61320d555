"""One model in a stack, and the plain form in which every such model is kept."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np
from scipy import optimize, special

from pymc_lupi.learners.stacking.sample import Subset
from pymc_lupi.solvers.boosting import Trees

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
    def promise(self) -> float:
        """Its prior share, against the other members of its method."""

    def fit(self, subset: Subset) -> Trained:
        """Train on these folds. Nothing of the other folds may be read, PI included."""
