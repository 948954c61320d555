"""Scores on unseen rows, the gain of one set of scores over another, and the plain measures.

A gain is the mean of the row-by-row differences of two models' scores. In cross-validation those
differences are not independent, since each row also trains the fits that score the others. The
standard error therefore adds their covariance, as far as the draws show it, and the interval
allows for skew.

Rows in time resemble their neighbours, and so do their differences. The interval then comes from
the means of a few long batches of rows, which are nearly independent.

References
----------
Bengio and Grandvalet (2004), "No unbiased estimator of the variance of K-fold cross-validation".
Wilson (1927), "Probable inference, the law of succession, and statistical inference".
"""

import math
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from pymc_lupi.bounds import paired_lower_bound
from pymc_lupi.results.assessment import (
    LOG_SCORE,
    CalibrationBin,
    Gain,
    Measures,
    Performance,
    PlainMetric,
    PlainScore,
    Scheme,
)
from pymc_lupi.results.record import Mask, joined
from pymc_lupi.solvers.forecasts import ClosedForm, Probabilities
from pymc_lupi.tables.dataset import FIRST_SCORED, Units, periods, spells

LEVEL = 0.95
_TAIL = (1 - LEVEL) / 2
ENDS = _TAIL, (1 + LEVEL) / 2
"""The shares at the ends of such an interval."""
_MOST_BINS, _BIN_ROWS = 10, 25
_LEAST = 1e-12
_INFLUENCE_UNITS = 400
BATCHES = 6
_BY_ROW = ("values", "errors", "unsteady", "probabilities", "covered")


@dataclass(frozen=True)
class Scores:
    """One model's scores, each from a fit that did not see the row. Higher is better."""

    values: np.ndarray
    errors: np.ndarray | None = None
    """Each row's squared error, or whether its class was missed."""
    noise: float = 0.0
    """The Monte Carlo variance of the scores' sum, from sharing one set of draws."""
    influence: np.ndarray | None = None
    """See :func:`influence`."""
    refitted: int = 0
    unsteady: np.ndarray | None = None
    """The rows whose score is an average over PI that has not settled."""
    probabilities: np.ndarray | None = None
    """(rows, classes)."""
    covered: np.ndarray | None = None
    """Whether each row's outcome is in its 95% interval."""

    @classmethod
    def of(cls, forecast: ClosedForm, y: np.ndarray) -> "Scores":
        """A forecast's log scores, with what the plain measures need."""
        values, mean = forecast.log_density(y), forecast.mean
        if isinstance(forecast, Probabilities):
            return cls(values, mean.argmax(axis=1) != y, probabilities=mean)
        covered = is_covered(forecast.cdf(np.nextafter(y, -np.inf)), forecast.cdf(y))
        return cls(values, (y - mean) ** 2, covered=covered)

    @classmethod
    def joined(cls, blocks: list["Scores"]) -> "Scores":
        """Blocks of rows that the same draws scored, whose Monte Carlo errors may all add up."""
        by_row: dict[str, Any] = joined([block._by_row for block in blocks])
        return cls(**by_row, noise=sum(math.sqrt(block.noise) for block in blocks) ** 2)

    @property
    def _by_row(self) -> dict[str, Any]:
        """The arrays with an entry for each row, of those that it has."""
        return {name: getattr(self, name) for name in _BY_ROW if getattr(self, name) is not None}

    def taken(self, rows: np.ndarray) -> "Scores":
        """Those of some rows."""
        return replace(self, **{name: array[rows] for name, array in self._by_row.items()})

    def weighted(self, weights: np.ndarray) -> "Scores":
        """With each row counted as its weight. The weights' mean is 1."""
        errors = None if self.errors is None else self.errors * weights
        return replace(self, values=self.values * weights, errors=errors)

    def with_refit(self, rows: np.ndarray, refit: "Scores") -> "Scores":
        """These scores, with those of the masked rows replaced."""
        by_row = deepcopy(self._by_row)
        for name, array in by_row.items():
            array[rows] = getattr(refit, name)
        return replace(
            self,
            **by_row,
            noise=self.noise + refit.noise,
            # In time, a row is refitted again for each later period.
            refitted=min(self.refitted + int(rows.sum()), len(rows)),
        )


@dataclass(frozen=True)
class RowScores:
    """Each unseen row's score under each model. Higher is better, so a loss is negated.

    Where only a sample of the rows was scored, the others have NaN.
    """

    never: np.ndarray
    lupi: np.ndarray | None = None
    always: np.ndarray | None = None
    placebo: np.ndarray | None = None


@dataclass(frozen=True)
class Design:
    """How rows were scored, which decides the interval of a gain."""

    metric: str
    method: Scheme
    units: Units
    plain: PlainMetric | None = None
    scale: float = 1.0
    """The target's unit, by which the RMSE is multiplied."""
    independent: bool = True
    """Whether a holdout's rows are fresh and independent, as far as can be seen."""
    sample: Mask | None = None
    """The training rows that are scored, if not all are. ``units`` are then the sample's, so the
    interval has the error of sampling twice: the rows, and some of those."""
    weights: np.ndarray | None = None
    """How many rows each scored row stands for, scaled to a mean of 1."""
    training_weights: np.ndarray | None = None
    """Those of the rows that make the trivial prediction, if they are not the scored ones."""

    @property
    def sampled_from(self) -> int | None:
        """The number of rows, if only a sample of them is scored."""
        return None if self.sample is None or self.method == "forward" else len(self.sample)

    def forward(self, time: np.ndarray) -> "Design":
        """The design in which the later periods are each scored by a fit to the earlier ones."""
        later = periods(time) >= FIRST_SCORED
        batches = Units(spells(time[later], BATCHES))
        design = replace(self, method="forward", units=batches, sample=later)
        if self.weights is None:
            return design
        weights = self.weights[later] / self.weights[later].mean()
        return replace(design, weights=weights, training_weights=self.weights[~later])


def influence(sensitivity: np.ndarray, log_likelihood: np.ndarray) -> np.ndarray:
    """How far training on unit j moves unit i's score, for a spread of the units.

    Both arguments are (draws, units). ``sensitivity`` is the derivative of each score by each
    draw's log weight. The two halves of the draws give one estimate each, so that a product of
    the two is free of their Monte Carlo variance.
    """
    chosen = measured_units(sensitivity.shape[1])
    effect, cause = sensitivity[:, chosen], log_likelihood[:, chosen]
    halves = [(effect[k::2], cause[k::2]) for k in range(2)]
    return np.stack([2 * a.T @ (b - b.mean(axis=0)) for a, b in halves])


def paired_gain(model: Scores, baseline: Scores, design: Design) -> Gain:
    """The mean of the row-by-row differences, with its 95% interval."""
    if design.weights is not None:
        model, baseline = model.weighted(design.weights), baseline.weighted(design.weights)
    if design.method == "forward":  # No row trains the fit that scores an earlier one.
        model = replace(model, influence=None)
    differences = model.values - baseline.values
    value = float(differences.mean())
    se = _standard_error(differences, model, baseline, design)
    bounded = design.method == "holdout" and design.metric != LOG_SCORE
    # The finite-sample bound is for independent rows.
    if bounded and not design.units.grouped and design.weights is None:
        clipped = differences.clip(-1, 1)
        lower = paired_lower_bound(clipped, delta=_TAIL)
        upper = -paired_lower_bound(-clipped, delta=_TAIL)
    else:
        t = t_quantile(LEVEL, design.units.count)
        down, up = _variance_slopes(differences, model, baseline, design.units)
        # A lower end above zero is the verdict's test, whose false alarms are already rare.
        lower = value - interval_radius(se, t, down if value <= t * se else 0.0)
        upper = value + interval_radius(se, t, up)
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
        guaranteed=bounded and design.independent,
        sampled_from=design.sampled_from,
    )


def t_quantile(level: float, units: int) -> float:
    """How many standard errors a symmetric interval reaches."""
    return float(stats.t.ppf((1 + level) / 2, units - 1))


def interval_radius(se: float, t: float, slope: float) -> float:
    """How far an end lies from the estimate: the root of r² = t² (se² + slope · r).

    As in Wilson's interval, an end is judged by the variance that it implies, not the estimate's.
    """
    half = t**2 * slope / 2
    return half + math.hypot(half, t * se)


def _variance_slopes(
    differences: np.ndarray, model: Scores, baseline: Scores, units: Units
) -> tuple[float, float]:
    """How fast the estimate's variance grows as the true gain falls, and as it rises.

    That is its covariance with the estimate, over the estimate's variance. One part is the rows'
    own skew. The other is larger: a sample that understates an effect gives two fits that differ
    less, and so a smaller standard error too. Neither part may narrow an end.
    """
    centred = units.total(differences - differences.mean())
    parts = [float((centred**3).sum())]
    if model.influence is not None and baseline.influence is not None:
        chosen = centred[measured_units(units.count)]
        effect = (model.influence - baseline.influence).mean(axis=0)
        parts.append(2 * _over_pairs(effect * np.outer(chosen, chosen), units.count))
    scale = float((centred**2).sum()) * len(differences) or math.inf
    return sum(max(-part, 0) for part in parts) / scale, sum(max(part, 0) for part in parts) / scale


def measured_units(units: int) -> np.ndarray:
    """The units whose influence on one another is measured."""
    return np.linspace(0, units - 1, min(units, _INFLUENCE_UNITS)).astype(int)


def _over_pairs(terms: np.ndarray, count: int) -> float:
    """The sum over all pairs of different units, from the terms of those that were measured."""
    size = len(terms)
    return float(terms.sum() - np.trace(terms)) * count * (count - 1) / (size * (size - 1))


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
    return max(_over_pairs(one * other.T, count), 0.0)


def _plain(model: Scores, baseline: Scores, design: Design) -> PlainScore | None:
    if design.plain is None or model.errors is None or baseline.errors is None:
        return None
    means = np.array([baseline.errors.mean(), model.errors.mean()])
    if design.plain == "rmse":
        means = design.scale * np.sqrt(means)
    return PlainScore(design.plain, *means.tolist())


def is_covered(below: np.ndarray, at_most: np.ndarray) -> np.ndarray:
    """Whether an outcome is in the central 95%, from the chances of less and of no more."""
    return (at_most >= _TAIL) & (below < 1 - _TAIL)


def performance(
    model: Scores | None,
    baseline: Scores,
    y: np.ndarray,
    training: np.ndarray,
    design: Design,
) -> Performance | None:
    """The plain measures, beside those of a constant. ``y`` holds the scored rows' outcomes."""
    weights = np.ones(len(y)) if design.weights is None else design.weights
    own = design.training_weights if design.method in ("holdout", "forward") else design.weights
    p = baseline.probabilities
    if p is not None:
        counts = np.bincount(training.astype(int), own, p.shape[1])
        return _for_classes(model, baseline, y.astype(int), counts, design, weights)
    if design.plain == "error_rate":
        return None
    mean = np.average(training, 0, own)
    errors, variance = (y - mean).reshape(len(y), -1), np.average((training - mean) ** 2, 0, own)
    reach = t_quantile(LEVEL, max(len(training), 2)) * np.sqrt(variance).ravel()
    constant = Scores(
        y,
        None if baseline.errors is None else (errors**2).mean(axis=1),
        covered=None if baseline.covered is None else (np.abs(errors) <= reach).mean(axis=1),
    )
    measure = partial(_of_numbers, scale=design.scale, weights=weights)
    return Performance(
        measure(model) if model else None, measure(baseline), measure(constant), len(y)
    )


def _for_classes(
    model: Scores | None,
    baseline: Scores,
    y: np.ndarray,
    counts: np.ndarray,
    design: Design,
    weights: np.ndarray,
) -> Performance:
    def measures(scores: Any) -> Measures:
        """A stack's scores and errors are means over its repeats, and the gain goes by those."""
        found = _of_classes(scores.probabilities, y, weights)
        if design.metric == LOG_SCORE:
            logs = scores.values.clip(math.log(_LEAST))
            found = replace(found, log_score=float(np.average(logs, weights=weights)))
        return replace(found, error_rate=float(np.average(scores.errors, weights=weights)))

    trivial = _of_classes(np.tile(counts / counts.sum(), (len(y), 1)), y, weights)
    gain, p = None, model.probabilities if model else None
    if p is not None and design.method == "holdout" and design.metric != LOG_SCORE:
        ours, theirs = (Scores(_log_scores(each, y)) for each in (p, baseline.probabilities))
        gain = paired_gain(ours, theirs, replace(design, metric=LOG_SCORE))
    return Performance(
        None if p is None else measures(model),
        measures(baseline),
        replace(trivial, calibration=()),
        len(y),
        tuple(map(round, counts if design.sampled_from else np.bincount(y, None, len(counts)))),
        gain,
    )


def _of_numbers(scores: Scores, scale: float, weights: np.ndarray) -> Measures:
    squared, covered = (
        None if each is None else float(np.average(each, weights=weights))
        for each in (scores.errors, scores.covered)
    )
    return Measures(rmse=None if squared is None else scale * squared**0.5, coverage=covered)


def _of_classes(p: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Measures:
    happened, binary = y[:, None] == np.arange(p.shape[1]), p.shape[1] == 2
    met = [k for k in range(binary, p.shape[1]) if 0 < happened[:, k].sum() < len(y)]
    areas = [area_under_curve(p[:, k], happened[:, k], weights) for k in met]
    chosen = np.ones(len(y), int) if binary else p.argmax(axis=1)
    return Measures(
        auc=float(np.mean(areas)) if areas else None,
        brier=float(np.average(((p - happened) ** 2).sum(axis=1) / 2, weights=weights)),
        error_rate=float(np.average(p.argmax(axis=1) != y, weights=weights)),
        log_score=float(np.average(_log_scores(p, y), weights=weights)),
        calibration=_calibration(p[np.arange(len(y)), chosen], y == chosen, weights),
    )


def _log_scores(p: Any, y: np.ndarray) -> np.ndarray:
    return np.log(p[np.arange(len(y)), y].clip(_LEAST))


def area_under_curve(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> float:
    """The chance that a positive row outranks a negative one. A tie counts as a half."""
    ranks = np.unique(scores, return_inverse=True)[1]
    hits, misses = (np.bincount(ranks, weights * side) for side in (positive, ~positive))
    return float(hits @ (np.cumsum(misses) - misses / 2) / (hits.sum() * misses.sum()))


def _calibration(p: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[CalibrationBin, ...]:
    """Equal bins. Ties are shuffled, since rows are often sorted by their outcome."""
    order = np.lexsort([np.random.default_rng(0).permutation(len(p)), p])
    bins = np.array_split(order, np.clip(len(p) // _BIN_ROWS, 1, _MOST_BINS))
    means = [np.average([p[rows], y[rows]], 1, weights[rows]).tolist() for rows in bins]
    return tuple(CalibrationBin(a, b, len(rows)) for (a, b), rows in zip(means, bins, strict=True))
