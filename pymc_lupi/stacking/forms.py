"""The plain form in which a stack's members are kept.

Whatever a member is, its fit is a ``Form``: scores that are linear in the features and in some
*terms*, such as a sum of trees. So a stack is saved as arrays, and predicts without the code that
trained it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import cloudpickle
import numpy as np
from scipy import optimize, special

from pymc_lupi.errors import LupiError
from pymc_lupi.solvers.linear_kernel import leverage, with_intercept

type Link = Literal["identity", "log", "logit", "probit"]
type Term = Callable[[np.ndarray], np.ndarray]
"""From the features to one or more columns."""
type Known = dict[Term, np.ndarray]
"""The columns of the terms that have read some rows already. Members share a first stage's."""

LINKS: dict[str, Link] = {"number": "identity", "count": "log", "binary": "logit"}
LEAST_PROBABILITY = 1e-9
_SUREST = 1e-4
"""A forest gives no chance at all to what it has not seen, and no log score survives that."""


@dataclass(frozen=True, eq=False)
class Form:
    """Scores that are linear in a constant, the features and some terms.

    A prediction is (rows, classes) of probabilities. For a number or a count it is (rows, 3): the
    mean, a hint at how noisy the row is (the form's second output), and the outcome's variance.
    The last two are 0 where the form has none.
    """

    link: Link
    weights: np.ndarray
    """(outputs, columns)."""
    covariance: np.ndarray | None = None
    """(outputs, columns, columns). A number's has its noise too, as the constant's variance."""
    terms: tuple[Term, ...] = ()
    given: "Form | None" = None
    """An earlier stage, whose scores join the features."""

    @classmethod
    def of_terms(cls, link: Link, features: int, outputs: int, *terms: Term) -> "Form":
        """The form whose scores are those terms' columns."""
        return cls(link, np.eye(outputs, 1 + features + outputs, 1 + features), None, terms)

    def __call__(self, x: np.ndarray, known: Known | None = None) -> np.ndarray:
        return self.at(self.columns(x, known))

    def columns(self, x: np.ndarray, known: Known | None = None) -> np.ndarray:
        """What the weights multiply."""
        known = {} if known is None else known
        if self.given:
            x = np.c_[x, self.given.columns(x, known) @ self.given.weights.T]
        known |= {term: term(x) for term in self.terms if term not in known}
        return with_intercept(x, *(known[term] for term in self.terms))

    def at(self, columns: np.ndarray) -> np.ndarray:
        """The prediction, given the columns that the weights multiply."""
        variance = 0.0 if self.covariance is None else _variance(columns, self.covariance)
        return respond(self.link, columns @ self.weights.T, variance)

    def doubt(self, x: np.ndarray) -> np.ndarray | None:
        """The standard deviation of each row's log odds, as (rows, outputs), if that is known."""
        if self.covariance is None:
            return None
        sd = np.sqrt(_variance(self.columns(x), self.covariance))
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


@dataclass(frozen=True, eq=False)
class Foreign:
    """The term of a fitted scikit-learn estimator: its prediction, through the link."""

    estimator: Any
    link: Link
    outputs: int

    def __reduce__(self) -> tuple[Callable[..., "Foreign"], tuple[bytes]]:
        """Plain pickle refuses a pipeline that holds a lambda."""
        return _unpickled, (cloudpickle.dumps(vars(self)),)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        x = x.copy()  # An estimator may work in place.
        if not len(x):
            return np.empty((0, self.outputs))
        if self.link == "logit":
            said = np.zeros((len(x), max(self.outputs, 2)))
            said[:, self.estimator.classes_] = self.estimator.predict_proba(x)
        else:
            said = np.reshape(self.estimator.predict(x), (len(x), 1)).astype(float)
        if not np.isfinite(said).all():
            raise LupiError(f"{self.estimator!r} predicts values that are not finite.")
        if self.link == "logit":
            return special.logit(said[:, -self.outputs :].clip(_SUREST, 1 - _SUREST))
        return np.log(said.clip(min=_SUREST)) if self.link == "log" else said


def _unpickled(fields: bytes) -> Foreign:
    return Foreign(**cloudpickle.loads(fields))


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
    p = np.maximum(p, LEAST_PROBABILITY)
    return p / p.sum(axis=-1, keepdims=True)


def _variance(columns: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    return np.stack([leverage(columns, c) for c in covariances], 1).clip(min=0)
