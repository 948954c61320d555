"""A category with too many levels for indicators is encoded by each level's mean target.

A row whose own target went into that mean would teach a model to trust it far too much. So the
units are put in an order, and a training row gets the mean of its level among the earlier ones. A
new row gets the mean of all. Each is shrunk by as much as its number of rows calls for.
What a ridge on the other columns explains is taken out first, since it would only blur the means.

References
----------
Prokhorenkova and others (2018), "CatBoost: unbiased boosting with categorical features".
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from pymc_lupi.results.table import Column, column_owners
from pymc_lupi.solvers.linear_kernel import spread_of, with_intercept
from pymc_lupi.solvers.regression import HALF_CAUCHY, fit_ridge
from pymc_lupi.tables.cells import MAX_LEVELS
from pymc_lupi.tables.dataset import Dataset, sum_by
from pymc_lupi.tables.encoding import encode_features, level_digests
from pymc_lupi.tables.values import read_labels

_FEWEST_IN_MEAN = 3
"""The mean of fewer rows would give their targets away."""


def with_level_means(data: Dataset) -> Dataset:
    """The rows, with further columns for each such feature."""
    features, x = list(data.record.features), data.x
    for place, column in enumerate(features):
        if column.pooled and data.cells is not None:
            digests = level_digests(read_labels(data.cells, column.name, as_written=True))
            if len(np.unique(digests)) > MAX_LEVELS:
                end = len(column_owners(features[: place + 1])) - column.marks_missing
                features[place], earlier = _learn(data, column, digests)
                x = np.c_[x[:, :end], earlier, x[:, end:]]
    return replace(data, x=x).with_record(features=tuple(features))


def as_new(data: Dataset) -> np.ndarray:
    """The features, as they would be encoded if the rows were new."""
    features = data.record.features
    if data.cells is None or not any(column.means for column in features):
        return data.x
    return encode_features(data.cells, [replace(each, dates=None) for each in features])[0]


def _learn(data: Dataset, column: Column, digests: np.ndarray) -> tuple[Column, np.ndarray]:
    """The column with its means, and each row's from the earlier units."""
    y = (np.log1p(data.outcomes) if data.kind == "count" else data.outcomes).T
    y = (y - y.mean(axis=0)) / spread_of(y)
    x = data.labelled.x
    lines = np.array([fit_ridge("number", [(x, HALF_CAUCHY)], each).mean for each in y.T])
    y = y - with_intercept(x) @ lines.T
    rows = np.zeros((len(digests), 1 + y.shape[1]))
    rows[: data.n] = np.c_[np.ones(data.n), y / spread_of(y)]
    levels, codes = np.unique(digests, return_inverse=True)
    totals = sum_by(codes, rows.T, len(levels)).T
    counts, sums = totals[:, :1], totals[:, 1:]
    # The share of the variance that lies between levels is the correlation of two rows in one.
    between = ((sums**2).sum(axis=0) - data.n) / max((counts * (counts - 1)).sum(), 1)
    prior_rows = 1 / between.clip(1e-3, 0.9) - 1
    shuffled = np.random.default_rng(0).permutation(len(digests))[data.group_codes]
    steps = pd.DataFrame(rows).groupby([codes, shuffled if data.time is None else data.time])
    own = steps.sum()
    earlier = (own.groupby(level=0).cumsum() - own).to_numpy()[steps.ngroup()]
    kept = counts[:, 0] >= _FEWEST_IN_MEAN
    means = (sums / (counts + prior_rows))[kept].round(3).T.tolist()
    learned = replace(column, digests=tuple(levels[kept].tolist()), means=tuple(map(tuple, means)))
    return learned, earlier[:, 1:] / (earlier[:, :1] + prior_rows)
