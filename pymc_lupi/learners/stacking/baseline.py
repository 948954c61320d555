"""The members that use no PI. A gain over a weak baseline would be none."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pymc_lupi.learners.stacking.member import (
    LINKS,
    Form,
    Member,
    Trained,
    design,
    noise_variance,
    respond,
    smoothed_rate,
)
from pymc_lupi.learners.stacking.sample import Deals, Sample, Subset
from pymc_lupi.solvers.boosting import Booster, Loss, Trees
from pymc_lupi.solvers.laplace import Posterior
from pymc_lupi.solvers.ridge import HALF_CAUCHY, OFF, SWITCHABLE, Scales, fit_ridge
from pymc_lupi.solvers.student import fit_robust

RIDGE, ROBUST = "ridge", "robust ridge"
_LOSSES: dict[str, Loss] = {"number": "squared_error", "count": "poisson", "binary": "log_loss"}
_LEADERS = 3

type Regression = Callable[[str, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From a family, x and y, to the mean and covariance of the intercept and the weights."""


def baseline_members(sample: Sample, deals: Deals, seed: int) -> list[Member]:
    """Those that suit the target and the number of features."""
    x, width = sample.x[: sample.n], sample.x.shape[1]
    rows = sample.family, x, sample.outcomes, deals.first(sample.n)
    members: list[Member] = [Linear(RIDGE, *rows, _ridge)]
    if width > _LEADERS:
        members.append(Linear("ridge with one large weight", *rows, _with_leader))
    if sample.kind == "number":
        members.append(Linear(ROBUST, *rows, _robust))
    return [*members, Boosting("boosting", *rows, seed)] if width else members


@dataclass(frozen=True, eq=False)
class _Plain:
    name: str
    family: str
    x: np.ndarray
    outcomes: np.ndarray
    deals: Deals


@dataclass(frozen=True, eq=False)
class Linear(_Plain):
    """A regression on the features."""

    regression: Regression
    promise = 1.0

    def fit(self, subset: Subset) -> Trained:
        train = self.deals.mask(subset)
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
    promise = 0.5  # The prior counts only where rows are few, and trees need many.

    def fit(self, subset: Subset) -> Trained:
        train, link = self.deals.mask(subset), LINKS[self.family]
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
