"""AUC, Brier score, calibration, RMSE and coverage, from predictions of unseen rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from pymc_lupi.inference.scores import LEVEL, Design, Scores, paired_gain, t_quantile
from pymc_lupi.records.gain import LOG_SCORE
from pymc_lupi.records.performance import CalibrationBin, Measures, Performance

_TAIL = (1 - LEVEL) / 2
_MOST_BINS, _BIN_ROWS = 10, 25
_LEAST = 1e-12


def is_covered(below: np.ndarray, at_most: np.ndarray) -> np.ndarray:
    """Whether an outcome is in the central 95%, from the chances of less and of no more."""
    return (at_most >= _TAIL) & (below < 1 - _TAIL)


def performance(
    model: Scores | None,
    baseline: Scores,
    y: np.ndarray,
    training: np.ndarray,
    design: Design,
    weights: np.ndarray | None = None,
) -> Performance | None:
    """``y`` holds the scored rows' outcomes. Each row counts as its weight."""
    weights = np.ones(len(y)) if weights is None else weights
    # Training rows that are scored have the same weights when they make the trivial prediction.
    own = None if design.method == "holdout" else weights
    if (p := baseline.probabilities) is not None:
        counts = np.bincount(training.astype(int), own, p.shape[1])
        return _for_classes(model, p, y.astype(int), counts, design, weights)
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
    baseline: np.ndarray,
    y: np.ndarray,
    counts: np.ndarray,
    design: Design,
    weights: np.ndarray,
) -> Performance:
    classes, p = baseline.shape[1], model.probabilities if model else None
    trivial = _of_classes(np.tile(counts / counts.sum(), (len(y), 1)), y, weights)
    gain = None
    if p is not None and design.method == "holdout" and design.metric != LOG_SCORE:
        ours, theirs = (Scores(_log_scores(each, y), None) for each in (p, baseline))
        gain = paired_gain(ours, theirs, replace(design, metric=LOG_SCORE))
    return Performance(
        None if p is None else _of_classes(p, y, weights),
        _of_classes(baseline, y, weights),
        replace(trivial, calibration=()),
        len(y),
        tuple(map(round, counts if design.sampled_from else np.bincount(y, minlength=classes))),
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


def _log_scores(p: np.ndarray, y: np.ndarray) -> np.ndarray:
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
