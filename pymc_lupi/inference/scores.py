"""Scores on unseen rows, and the gain of one set of scores over another."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import stats

from pymc_lupi.bounds import paired_lower_bound
from pymc_lupi.inference.units import Units
from pymc_lupi.records.gain import LOG_SCORE, Gain, PlainScore

type Method = Literal["loo", "leave_group_out", "kfold", "holdout"]

_LEVEL = 0.95
_INFLUENCE_UNITS = 400


@dataclass(frozen=True)
class Scores:
    """One model's scores, each from a fit that did not see the row. Higher is better."""

    values: np.ndarray
    errors: np.ndarray | None
    """Each row's squared error, or whether its class was missed."""
    noise: float = 0.0
    """The Monte Carlo variance of the scores' sum, from sharing one set of draws."""
    influence: np.ndarray | None = None
    """See :func:`influence`."""
    refitted: int = 0

    @classmethod
    def joined(cls, blocks: list["Scores"]) -> "Scores":
        """Blocks of rows that the same draws scored, whose Monte Carlo errors may all add up."""
        errors = [block.errors for block in blocks if block.errors is not None]
        return cls(
            np.concatenate([block.values for block in blocks]),
            np.concatenate(errors) if errors else None,
            sum(math.sqrt(block.noise) for block in blocks) ** 2,
        )

    def with_refit(self, rows: np.ndarray, refit: "Scores") -> "Scores":
        """These scores, with those of the masked rows replaced."""
        values, errors = self.values.copy(), None
        values[rows] = refit.values
        if self.errors is not None:
            errors = self.errors.copy()
            errors[rows] = refit.errors
        return replace(
            self,
            values=values,
            errors=errors,
            noise=self.noise + refit.noise,
            refitted=self.refitted + int(rows.sum()),
        )


@dataclass(frozen=True)
class RowScores:
    """Each unseen row's score under each model. Higher is better, so a loss is negated."""

    never: np.ndarray
    lupi: np.ndarray | None = None
    always: np.ndarray | None = None
    placebo: np.ndarray | None = None


@dataclass(frozen=True)
class Design:
    """How rows were scored, which decides the interval of a gain."""

    metric: str
    method: Method
    units: Units
    plain: Literal["error_rate", "rmse"] | None = None
    scale: float = 1.0
    """The target's unit, by which the RMSE is multiplied."""


def influence(sensitivity: np.ndarray, log_likelihood: np.ndarray) -> np.ndarray:
    """How far training on unit j moves unit i's score, for a spread of the units.

    Both arguments are (draws, units). ``sensitivity`` is the derivative of each score by each
    draw's log weight. The two halves of the draws give one estimate each, so that a product of
    the two is free of their Monte Carlo variance.
    """
    units = sensitivity.shape[1]
    chosen = np.linspace(0, units - 1, min(units, _INFLUENCE_UNITS)).astype(int)
    effect, cause = sensitivity[:, chosen], log_likelihood[:, chosen]
    halves = [(effect[k::2], cause[k::2]) for k in range(2)]
    return np.stack([2 * a.T @ (b - b.mean(axis=0)) for a, b in halves])


def paired_gain(model: Scores, baseline: Scores, design: Design) -> Gain:
    """The mean of the row-by-row differences, with its 95% interval."""
    differences = model.values - baseline.values
    value = float(differences.mean())
    se = _standard_error(differences, model, baseline, design)
    guaranteed = design.method == "holdout" and design.metric != LOG_SCORE
    if guaranteed:
        bounded, delta = differences.clip(-1, 1), (1 - _LEVEL) / 2
        lower = paired_lower_bound(bounded, delta=delta)
        upper = -paired_lower_bound(-bounded, delta=delta)
    else:
        reach = se * float(stats.t.ppf((1 + _LEVEL) / 2, design.units.count - 1))
        lower, upper = value - reach, value + reach
    return Gain(
        value=value,
        lower=lower,
        upper=upper,
        se=se,
        metric=design.metric,
        method=design.method,
        plain=_plain(model, baseline, design),
        rows=len(differences),
        refitted=max(model.refitted, baseline.refitted),
        guaranteed=guaranteed,
    )


def _standard_error(
    differences: np.ndarray, model: Scores, baseline: Scores, design: Design
) -> float:
    count = design.units.count
    spread = float((design.units.total(differences - differences.mean()) ** 2).sum())
    independent = spread * count / (count - 1)
    shared = _covariance(model.influence, baseline.influence, count)
    if design.method == "kfold":
        # A first stage links the rows in ways that the draws do not show. Assume the worst case
        # for two stable learners, in which the covariances equal the variances.
        shared = max(shared, independent)
    return math.sqrt(independent + shared + model.noise + baseline.noise) / len(differences)


def _covariance(first: np.ndarray | None, second: np.ndarray | None, count: int) -> float:
    """The summed covariance of the differences: each row also trains the fits that score others.

    It is what the plain standard error misses when two models are nearly the same.
    """
    if first is None or second is None:
        return 0.0
    one, other = first - second
    products = one * other.T
    size = len(products)
    total = (products.sum() - np.trace(products)) * count * (count - 1) / (size * (size - 1))
    return max(float(total), 0.0)


def _plain(model: Scores, baseline: Scores, design: Design) -> PlainScore | None:
    if design.plain is None or model.errors is None or baseline.errors is None:
        return None
    means = np.array([baseline.errors.mean(), model.errors.mean()])
    if design.plain == "rmse":
        means = design.scale * np.sqrt(means)
    return PlainScore(design.plain, *means.tolist())
