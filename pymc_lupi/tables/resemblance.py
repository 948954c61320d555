"""Whether rows that share a label, or that lie close together, are more alike than chance allows.

Dependence between rows matters where it reaches the outcomes, since a model is then scored on rows
that it has all but seen. One statistic tests that for any way of putting the rows into sets: the
mean product of two rows' standardised outcomes within a set, which is the intraclass correlation.
Its variance is taken from the rows themselves, so a rare class or a heavy tail does not mislead.

Near copies have no label, and are found by distances. If rows are independent, then around any row
the volumes out to its first, second and later neighbours grow as a Poisson process does. So with
distances d, each j · log(d[j+1] / d[j]) is exponential, with one mean for all j. A cluster of j + 1
rows shows as one such term that is far too large.
"""

import itertools
import math

import numpy as np
import pandas as pd
from scipy import sparse, spatial, special, stats

from pymc_lupi.tables.dataset import Dataset, sum_by
from pymc_lupi.tables.suspects import residuals

FEW_LEVELS = 12
_MOST_CLASSES, _MOST_PRIVILEGED = 4, 3
_NEGLIGIBLE = 0.03
"""The correlation below which dependence is let pass, however many rows prove it."""
_PROBES, _NEIGHBOURS, _LINKS = 200, 100, 8
_WIDE_GAPS = 4.5 + 1.5 * np.log(np.arange(1, _NEIGHBOURS))
"""For each j, in means of the exponential law. One independent row in 40 has a term beyond them."""
_CLUSTERED_SHARE = 0.1


def outcomes_of(rows: Dataset, known: np.ndarray) -> np.ndarray:
    """(outcomes, rows): the target, and what the features leave of it. NaN where it is missing.

    The effects of the ``known`` columns of x are taken out of both. The PI joins the target if it
    has more rows to show.
    """
    unlabelled, found = rows.n_unlabelled, [np.empty((0, len(rows.x)))]
    columns = [np.r_[y, np.full(unlabelled, np.nan)] for y in rows.outcomes[:_MOST_CLASSES]]
    if unlabelled:
        columns += [*rows.x_star.T[:_MOST_PRIVILEGED]]
    for column, x in itertools.product(columns, (rows.x[:, known], rows.x)):
        present, left = ~np.isnan(column), column.copy()
        if present.sum() > 2 * x.shape[1] + 2:
            scores = special.ndtri(stats.rankdata(column[present]) / (present.sum() + 1))
            left[present] = residuals(x[present], scores)
            if np.nanstd(left) > 1e-6:
                found.append(left / np.nanstd(left))
    return np.vstack(found)


def resemblance(
    outcomes: np.ndarray, labels: np.ndarray, *, spared: int = 0, ordered: bool = False
) -> float:
    """How clearly rows with one label have like outcomes, as a normal score; 0 if they do not.

    The ``spared`` sets that resemble most are not counted, so that a special value such as 0 makes
    no case. If the labels are ``ordered``, a smooth curve in them makes none either: rows of one
    set must be twice as alike as rows of neighbouring sets.
    """
    values, count = np.nan_to_num(outcomes), labels.max() + 1
    sizes, sums, squares, fourths = (
        sum_by(labels, each, count)
        for each in (~np.isnan(outcomes) * 1.0, values, values**2, values**4)
    )
    shares = (sizes > 1) / sizes.clip(1)
    products = shares * (sums**2 - squares)
    if spared:
        np.put_along_axis(shares, np.argsort(products)[:, -spared:], 0.0, axis=1)
        products *= shares > 0
    pairs, excess = (shares * sizes * (sizes - 1)).sum(axis=1), products.sum(axis=1)
    if ordered:
        means = sums / np.sqrt(sizes.clip(1))
        across = np.sqrt(sizes[:, 1:] * sizes[:, :-1]).sum(axis=1).clip(1)
        excess -= 2 * pairs * (means[:, 1:] * means[:, :-1]).sum(axis=1).clip(0) / across
    material = excess > _NEGLIGIBLE * pairs
    expected = (shares * squares).sum(axis=1)[material]
    variance = 2 * (shares**2 * (squares**2 - fourths)).sum(axis=1)[material]
    # The sum of squares between the sets is nearly a chi-square, whose cube root is nearly normal.
    spread = np.sqrt(variance.clip(1e-12)) / (3 * expected)
    scores = (np.cbrt(1 + excess[material] / expected) - 1) / spread + spread
    return float(scores.max(initial=0.0))


def effective_levels(labels: np.ndarray) -> float:
    """How many equally common labels would be shared by two rows as often as these are."""
    return float(1 / ((np.bincount(labels) / len(labels)) ** 2).sum())


def design_effect(values: np.ndarray, labels: np.ndarray) -> float:
    """How many times less sure the mean of the values is, for their coming in those sets."""
    centred = values - values.mean()
    return max(float((np.bincount(labels, centred) ** 2).sum() / (centred @ centred + 1e-12)), 1.0)


def near_copies(table: np.ndarray) -> np.ndarray | None:
    """One label for each tight cluster of rows, if many of the rows are in one."""
    points, rng = _normal_scores(table), np.random.default_rng(0)
    neighbours = min(_NEIGHBOURS, len(points) // 4)
    if points.shape[1] < 2 or neighbours < 5:
        return None
    probes, squares = rng.permutation(len(points))[:_PROBES], (points**2).sum(axis=1)
    distances = points[probes] @ (-2 * points.T)
    distances += squares
    distances.partition(neighbours, axis=1)
    nearest = np.sort(distances[:, : neighbours + 1])[:, 1:] + squares[probes, None]
    logs = np.log(nearest.clip(1e-12)) / 2
    terms = np.diff(logs) * np.arange(1, neighbours)
    beyond = terms - np.median(terms) / math.log(2) * _WIDE_GAPS[: neighbours - 1]
    clustered = np.flatnonzero(beyond.max(axis=1) > 0)
    if len(clustered) < max(_CLUSTERED_SHARE * len(probes), 6):
        return None
    gaps = beyond[clustered].argmax(axis=1)
    radius = np.exp(np.median(logs[clustered, gaps] + logs[clustered, gaps + 1]) / 2)
    found = spatial.KDTree(points).query(points, _LINKS, distance_upper_bound=radius)[1]
    linked = found < len(points)
    links = np.ones(linked.sum()), (linked.nonzero()[0], found[linked])
    labels = sparse.csgraph.connected_components(sparse.csr_array(links, (len(points),) * 2))[1]
    # Rows along a curve chain into a few large clumps, which are no copies.
    return labels if effective_levels(labels) > FEW_LEVELS else None


def _normal_scores(table: np.ndarray) -> np.ndarray:
    """Those of the finely measured columns. Ties are broken, or rounding would leave gaps."""
    rng, columns = np.random.default_rng(0), [np.empty((len(table), 0))]
    scores = special.ndtri((np.arange(len(table)) + 0.5) / len(table))
    for column in np.nan_to_num(table).T:
        sizes = np.bincount(pd.factorize(column)[0])
        if len(sizes) > FEW_LEVELS and sizes.max() < len(table) / 4:
            shuffle = rng.permutation(len(table))
            order = shuffle[np.argsort(column[shuffle])]
            columns.append(scores[np.argsort(order), None])
    return np.hstack(columns)
