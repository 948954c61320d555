"""A binary target that is a threshold of a finer measurement, fitted on that measurement's ranks.

First, ``measurements`` finds the columns that the classes are cut from. A column that follows from
the classes orders them too, but something breaks at its cut: the values have a gap, or a feature
jumps.

Then ``normal_scores`` turns each rank into an interval of a standard normal score, by Kaplan and
Meier's estimate so that censored times count too. ``fit_ranks`` is a probit regression whose latent
score must fall in each row's interval. With only the classes' two intervals, it is a plain probit.

References
----------
Kaplan and Meier (1958), "Nonparametric estimation from incomplete observations".
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from pymc_lupi.solvers.regression import (
    HALF_CAUCHY,
    Expansion,
    Posterior,
    Scales,
    laplace,
    over_grid,
    weighted_gram,
)

# A probit's weights are a logit's over 1.7.
PROBIT_SCALES = Scales(HALF_CAUCHY.values / 1.7, HALF_CAUCHY.probabilities)
INTERCEPT_SD = math.sqrt(2.2)
SHARPNESS_MEAN, SHARPNESS_SD = 1.0, 2.0
FAR = 12.0
"""The normal score that stands for an open end."""
BROKEN = (
    "the privileged column that orders the two classes has a gap or a break between them, so it "
    "seems to follow from the target and is no finer measurement"
)
_MISPLACED = 0.1
"""The share of the rarer class that may lie on the wrong side of the threshold."""
_HEAP = 0.25
"""The share of the rows at one value, past which the measurement follows no smooth curve."""
_COPY = 0.9
"""The share of a column's variance that the classes explain, past which it only repeats them."""
_FEWEST_FOR_GAP, _GAP_BY_CHANCE = 4, 0.02
_JUMP_BY_CHANCE, _LARGE_JUMP = 0.002, 1.5
"""A large jump is so many of the feature's standard deviations."""


def best_cut(z: np.ndarray, above: np.ndarray, observed: np.ndarray) -> tuple[float, int]:
    """The threshold that misplaces the fewest rows, and how many it does. z has no gaps."""
    values, codes = np.unique(z, return_inverse=True)
    if len(values) < 2:
        return float(values.sum()), len(z)
    # A time that was censored below the threshold may still lie above it.
    early = np.bincount(codes, above & observed).cumsum()
    late = (~above).sum() - np.bincount(codes, ~above).cumsum()
    cut = int(np.argmin((early + late)[:-1]))
    return float(values[cut : cut + 2].mean()), int(early[cut] + late[cut])


def upper_class(z: np.ndarray, y: np.ndarray, observed: np.ndarray) -> int | None:
    """The class of the large values, if z all but orders the two and tells more than they do."""
    known = ~np.isnan(z)
    z, y, observed = z[known], y[known], observed[known]
    rarer = min(y.sum(), len(y) - y.sum())
    if rarer < 2 or len(y) < 10 or len(np.unique(z)) < 3 or np.corrcoef(z, y)[0, 1] ** 2 > _COPY:
        return None
    upper = int(np.corrcoef(stats.rankdata(z), y)[0, 1] > 0)
    cut, misplaced = best_cut(z, y == upper, observed)
    clear = (y[z > cut] == upper).mean() > 0.5 and observed[y != upper].any()
    return upper if clear and misplaced <= _MISPLACED * rarer else None


def ordering_columns(z: np.ndarray, y: np.ndarray, observed: np.ndarray) -> list[tuple[int, int]]:
    """The columns that order the classes, finest first, each with the class of its large values."""
    places = np.argsort([-len(np.unique(column)) for column in z.T], kind="stable").tolist()
    uppers = {place: upper_class(z[:, place], y, observed) for place in places}
    return [(place, upper) for place, upper in uppers.items() if upper is not None]


def measurements(
    x: np.ndarray, z: np.ndarray, y: np.ndarray, observed: np.ndarray
) -> list[tuple[int, int]]:
    """Those of the ordering columns that the classes are cut from.

    A threshold falls anywhere in a measurement, so nothing else happens there. A column that
    follows from the classes, such as a bill, breaks at the cut, and its order within a class says
    nothing of the classes.
    """
    found = []
    for place, upper in ordering_columns(z, y, observed):
        known = ~np.isnan(z[:, place])
        values = z[known, place]
        cut, _ = best_cut(values, y[known] == upper, observed[known])
        # Censoring also breaks there, since it takes the target from rows below the cut alone.
        if not observed.all() or not (_has_gap(values, cut) or _jumps(x[known], values, cut)):
            found.append((place, upper))
    return found


def _has_gap(z: np.ndarray, cut: float) -> bool:
    """Whether the values thin out at the cut, as they are or as logarithms."""
    ordered, place = np.sort(z), int((z <= cut).sum())
    fewer = min(place, len(z) - place)
    if fewer < _FEWEST_FOR_GAP:
        return False
    # Rounding leaves gaps too, so equal values are spread evenly over the smallest step.
    first, end = (np.searchsorted(ordered, ordered, side) for side in ("left", "right"))
    step = np.diff(np.unique(z)).min()
    ordered = ordered + step * (np.arange(len(z)) - first) / (end - first)
    near = max(2, round(0.7 * math.sqrt(fewer)))
    for values in (ordered, np.log(ordered - z.min() + (cut - z.min()) / 20)):
        at_cut = (values[place + near - 1] - values[place - near]) / (2 * near - 1)
        usual = max(2 * stats.iqr(half) / (len(half) - 1) for half in np.split(values, [place]))
        # Neighbours are an exponential distance apart, so a ratio of mean distances has an F law.
        if at_cut > usual * stats.f.isf(_GAP_BY_CHANCE, 2 * (2 * near - 1), 2 * fewer):
            return True
    return False


def _jumps(x: np.ndarray, z: np.ndarray, cut: float) -> bool:
    """Whether a feature's ranks, as a smooth curve in those of z, take a large step at the cut."""
    design = np.column_stack([z > cut, np.vander(stats.rankdata(z) / len(z) - 0.5, 4)])
    ranks = stats.rankdata(x[:, np.ptp(x, axis=0) > 0], axis=0)
    if not ranks.size or np.linalg.matrix_rank(design) < design.shape[1]:
        return False
    inverse = np.linalg.pinv(design)
    contrast, freedom = inverse[0], len(z) - design.shape[1]
    squares = (ranks - design @ (inverse @ ranks)) ** 2
    variance = contrast @ contrast * squares.sum(axis=0) / freedom
    # A rare indicator's noise is far from normal, and a few of its rows beside the cut look like a
    # step. So its variance is at least the jackknife's, which sees that the step rests on them.
    slack = np.maximum(1 - (design * inverse.T).sum(axis=1), 1e-9)
    jackknife = (contrast / slack) ** 2 @ squares
    indicator = ((ranks == ranks.min(axis=0)) | (ranks == ranks.max(axis=0))).all(axis=0)
    variance = np.maximum(variance, jackknife * indicator)
    by_chance = stats.t.isf(_JUMP_BY_CHANCE / 2 / ranks.shape[1], freedom) * np.sqrt(variance)
    least = np.maximum(by_chance, _LARGE_JUMP * ranks.std(axis=0))
    return bool((np.abs(contrast @ ranks) > least).any())


def class_intervals(above: np.ndarray) -> np.ndarray:
    """(rows, 2): the normal scores that the classes alone allow."""
    return np.where(above[:, None] == 1, [0.0, FAR], [-FAR, 0.0])


def log_chance(ends: np.ndarray, below: float) -> np.ndarray:
    """Each interval's log probability given its class, when that share of the rows is below."""
    cut = special.ndtri(np.clip(below, 1e-6, 1 - 1e-6))
    in_class = special.log_ndtr(np.where(ends.sum(axis=1) > 0, -cut, cut))
    return log_between(*(ends + cut).T) - in_class


def survival(
    codes: np.ndarray, observed: np.ndarray, size: int, row_weights: np.ndarray
) -> np.ndarray:
    """Kaplan and Meier's share that outlives each of ``size`` ordered values, after a leading 1."""
    at_risk = np.bincount(codes, row_weights, size)[::-1].cumsum()[::-1]
    ending = np.bincount(codes, observed * row_weights, size)
    return np.r_[1.0, np.cumprod(1 - ending / np.maximum(at_risk, 1e-300))]


def normal_scores(
    z: np.ndarray, above: np.ndarray, observed: np.ndarray, row_weights: ArrayLike = 1.0
) -> np.ndarray:
    """(rows, 2): each row's interval of normal scores, measured from the threshold's.

    Rows are ranked by class first, so the interval refines the class whatever z is. ``above`` is 1
    or 0, or NaN for a row that was censored before it had a class. A gap in z gives its class's.
    """
    known, upper = ~np.isnan(z), above == 1
    row_weights = np.broadcast_to(row_weights, len(z))
    values, codes = np.unique(z[known], return_inverse=True)
    size = len(values)
    codes += size * upper[known]
    below = 1 - survival(codes, observed[known], 2 * size, row_weights[known])
    # Gaps may be commoner in one class, and a class with no rows still has a place.
    measured = len(z) * np.average(np.where(known, below[size], above == 0), weights=row_weights)
    share = float(np.clip(measured, 0.5, len(z) - 0.5) / len(z)) if len(z) > 1 else 0.5
    knots = np.clip(below[size], 1e-9, 1 - 1e-9)
    scores = special.ndtri(np.interp(below, [0, knots, 1], [0, share, 1])) - special.ndtri(share)
    scores = scores.clip(-FAR, FAR)
    ends = class_intervals(above)
    ends[np.isnan(above)] = -FAR, FAR
    exact = np.column_stack([scores[codes], scores[codes + 1]])
    censored = np.column_stack([scores[codes + 1], ends[known, 1]])
    found = np.where(observed[known, None], exact, censored)
    ends[known] = np.where(np.diff(found) > 1e-9, found, ends[known])
    return ends


def log_between(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """log(Φ(upper) − Φ(lower)), taken in the tail that keeps its digits."""
    flipped = lower + upper > 0
    near = special.log_ndtr(np.where(flipped, -lower, upper))
    far = special.log_ndtr(np.where(flipped, -upper, lower))
    return near + np.log(-np.expm1(far - near))


def fit_ranks(x: np.ndarray, ends: np.ndarray, row_weights: np.ndarray | float = 1.0) -> Posterior:
    """The intercept, the weights and the sharpness h, where P(above) = Φ(η).

    A row's likelihood is Φ(h·upper − η) − Φ(h·lower − η).
    """
    solver = partial(_interval_probit, ends, row_weights, SHARPNESS_SD)
    fit = over_grid(solver, [(x, PROBIT_SCALES)], INTERCEPT_SD)
    # The prior of h is cut off at 0, which raises its density.
    return replace(fit, log_z=fit.log_z - special.log_ndtr(SHARPNESS_MEAN / SHARPNESS_SD))


def threshold_score(
    z: np.ndarray, ends: np.ndarray, observed: np.ndarray, row_weights: ArrayLike = 1.0
) -> float:
    """Where the threshold lies on a smooth curve of z against the normal scores.

    The scores put it at 0, by counting the rows on each side. With few rows that count is a large
    part of the error, and how far the near rows are from the threshold says more.
    """
    known = ~np.isnan(z)
    row_weights = np.broadcast_to(row_weights, len(z))[known]
    z, ends, observed = z[known], ends[known], observed[known]
    above, rows = ends[:, 0] >= 0, observed.sum()
    if rows < 10 or above.all() or not above.any():
        return 0.0
    if np.unique(z, return_counts=True)[1].max() > _HEAP * len(z):
        return 0.0
    scores = mean_scores(ends, row_weights)
    weights = observed * np.exp(-((scores / (1.8 * rows**-0.2)) ** 2) / 2)
    powers = scores[:, None] ** np.arange(3)
    gram = (powers.T * weights) @ powers + np.diag([1e-9, 1e-9, 1])
    level, slope, _ = np.linalg.solve(gram, weights * z @ powers)
    cut, _ = best_cut(z, above, observed)
    limit = 1.6 / math.sqrt(rows)  # About the count's own error.
    return float(np.clip((cut - level) / max(slope, 1e-9), -limit, limit))


def probit_log_z(x: np.ndarray, above: np.ndarray) -> float:
    """The evidence of the classes alone, under the same priors."""
    solver = partial(_interval_probit, class_intervals(above), 1.0, 1e-3)
    return over_grid(solver, [(x, PROBIT_SCALES)], INTERCEPT_SD).log_z


def _interval_probit(
    ends: np.ndarray,
    row_weights: np.ndarray | float,
    sd: float,
    design: np.ndarray,
    variances: np.ndarray,
    log_prior: np.ndarray,
) -> Posterior:
    """``sd`` is that of the sharpness h. A row's interval runs from a to b once it is scored."""
    low, high = ends.T

    def derivatives(theta: np.ndarray) -> Expansion:
        score, h = theta[:, :-1] @ design.T, theta[:, -1:]
        a, b = h * low - score, h * high - score
        value = log_between(a, b)
        da, db = (np.exp(-(t**2) / 2 - value) / math.sqrt(2 * math.pi) for t in (a, b))
        aa, ab, bb = da * (da - a), -da * db, db * (db + b)
        value, da, db, aa, ab, bb = (row_weights * each for each in (value, da, db, aa, ab, bb))
        curvature = np.empty((len(theta), theta.shape[1], theta.shape[1]))
        curvature[:, :-1, :-1] = weighted_gram(design, aa + 2 * ab + bb)
        across = -((aa + ab) * low + (ab + bb) * high) @ design
        curvature[:, -1, :-1] = curvature[:, :-1, -1] = across
        curvature[:, -1, -1] = aa @ low**2 + 2 * ab @ (low * high) + bb @ high**2
        return value.sum(axis=1), np.c_[(da - db) @ design, db @ high - da @ low], curvature

    centre = np.r_[np.zeros(design.shape[1]), SHARPNESS_MEAN]
    variances = np.c_[variances, np.full(len(variances), sd**2)]
    return laplace(derivatives, variances, log_prior, centre, centre)


def sides(z: np.ndarray, above: np.ndarray, observed: np.ndarray, train: np.ndarray) -> np.ndarray:
    """``above`` for the labelled rows, which come first, and then for the others by their z.

    The threshold is learned from the labelled rows of ``train``.
    """
    n = len(above)
    known = train[:n] & ~np.isnan(z[:n])
    cut, _ = best_cut(z[:n][known], above[known], observed[:n][known])
    return np.r_[above, np.where(z[n:] > cut, 1.0, np.where(observed[n:], 0.0, np.nan))]


def mean_scores(ends: np.ndarray, row_weights: np.ndarray | None = None) -> np.ndarray:
    """The mean of each row's normal score in its interval, measured from the threshold's."""
    cut = special.ndtri(np.clip(np.average(ends[:, 1] <= 0, weights=row_weights), 0.01, 0.99))
    lower, upper = (ends + cut).T
    return (stats.norm.pdf(lower) - stats.norm.pdf(upper)) / np.exp(log_between(lower, upper)) - cut
