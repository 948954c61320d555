"""A category with too many levels for indicators is encoded by each level's mean target.

A row whose own target went into that mean would teach a model to trust it far too much. So the
units, or in time the periods, are put in an order, and a training row gets the mean of its level
among the earlier ones. A new row gets the mean of all. Each is shrunk by as much as its number of
rows calls for. What a ridge on the other columns explains is taken out first.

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
from pymc_lupi.tables.dataset import Dataset, periods, sum_by
from pymc_lupi.tables.encoding import encode_features, level_digests
from pymc_lupi.tables.values import read_labels

_FEWEST_IN_MEAN = 3
"""The mean of fewer units would give their targets away. Training rows do without it too."""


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
    levels, codes = np.unique(digests, return_inverse=True)
    order = np.random.default_rng(0).permutation(len(codes))[data.group_codes]
    order = order if data.time is None else periods(data.time, data.n)
    units = pd.DataFrame({"level": codes, "unit": data.group_codes, "order": order})[: data.n]
    first = ~units.sort_values("order").duplicated(["level", "unit"]).sort_index()
    rows = np.zeros((len(codes), 2 + y.shape[1]))
    rows[: data.n] = np.c_[first, np.ones(data.n), y / spread_of(y)]
    totals = sum_by(codes, rows.T, len(levels)).T
    counts, sums = totals[:, 1:2], totals[:, 2:]
    # The share of the variance that lies between levels is the correlation of two rows in one.
    between = ((sums**2).sum(axis=0) - data.n) / max((counts * (counts - 1)).sum(), 1)
    prior_rows = 1 / between.clip(1e-3, 0.9) - 1

    def shrunk(totals: np.ndarray) -> np.ndarray:
        return (totals[:, :1] >= _FEWEST_IN_MEAN) * totals[:, 2:] / (totals[:, 1:2] + prior_rows)

    steps = pd.DataFrame(rows).groupby([codes, order])
    own = steps.sum()
    earlier = (own.groupby(level=0).cumsum() - own).to_numpy()[steps.ngroup()]
    kept = totals[:, 0] >= _FEWEST_IN_MEAN
    means = tuple(map(tuple, shrunk(totals[kept]).round(3).T.tolist()))
    return replace(column, digests=tuple(levels[kept].tolist()), means=means), shrunk(earlier)
