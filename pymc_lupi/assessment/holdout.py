"""A holdout: whether its rows are fresh, and how they were sampled."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_lupi.assessment.scores import BATCHES
from pymc_lupi.errors import LupiError
from pymc_lupi.results.record import Arrays
from pymc_lupi.results.table import RowSampling
from pymc_lupi.smc.draws import take
from pymc_lupi.tables.dataset import FEWEST_UNITS, Dataset, Units, spells
from pymc_lupi.tables.fingerprints import as_columns, label_copies, overlap_with_training
from pymc_lupi.tables.new_rows import TableEncoder
from pymc_lupi.tables.preparation import read_groups
from pymc_lupi.tables.selection import read_weights
from pymc_lupi.tables.table import Table
from pymc_lupi.tables.timing import given_time

_MOST_EARLY = 0.1


@dataclass(frozen=True, eq=False)
class Holdout:
    """The rows on which a training is scored."""

    rows: Arrays
    units: Units
    weights: np.ndarray | None
    doubts: list[str]
    """Why they may not be fresh, independent rows."""

    @classmethod
    def read(cls, data: Dataset, given: Any) -> "Holdout":
        """A holdout is weighted if it has the column of weights too."""
        encoder, sampling = TableEncoder.of(data), data.record.sampling
        biased = data.event is not None or data.selected or bool(sampling.no_gain)
        table = encoder.scored(given, whole=biased)
        encoded = encoder.encoded(table)
        new = {name: encoded[name] for name in ("x", "y")}
        trained = data.labelled
        index, doubts = fresh_rows(new, encoder.trained | {"y": trained.y}, len(new["y"]))
        units, more = holdout_units(
            table, index, sampling, trained.time, grouped=data.groups is not None
        )
        if units.count < FEWEST_UNITS:
            raise LupiError(
                f"The holdout has {units.count} groups or moments, and a gain takes {FEWEST_UNITS}."
            )
        name = sampling.weights and table.lookup(sampling.weights)
        weights = read_weights(table, name)[index] if name else None
        return cls(
            take(new, index),
            units,
            None if weights is None else weights / weights.mean(),
            doubts + more,
        )


def holdout_units(
    table: Table,
    index: np.ndarray,
    sampling: RowSampling,
    trained: np.ndarray | None,
    *,
    grouped: bool,
) -> tuple[Units, list[str]]:
    """What the interval is taken over: batches in time, groups, or rows. And any doubt about it.

    ``trained`` has the times of the labelled training rows, if they are in time.
    """
    if sampling.time and trained is not None:
        name = table.lookup(sampling.time)
        # With no such column, the rows are taken to follow the table's, in their order.
        time = given_time(table, name)[index] if name else trained.max() + index
        if np.mean(time < trained.max()) > _MOST_EARLY:
            raise LupiError(
                f"The rows are in time, but the holdout's {name!r} is not later than the table's, "
                "so it cannot show the gain for later rows. Hold out the latest rows instead. If "
                "new rows will lie among the old ones, pass independent=True and no time=."
            )
        return Units(spells(time, BATCHES)), []
    name = sampling.groups and table.lookup(sampling.groups)
    if name:
        return Units(pd.factorize(read_groups(table, name)[index])[0]), []
    doubt = (
        "The holdout's interval treats its rows as independent. If they come in groups too, it is "
        "too narrow: name their column with groups=, and give the holdout that column."
    )
    return Units(np.arange(len(index))), [doubt] if grouped else []


def fresh_rows(rows: Arrays, training: Arrays, count: int) -> tuple[np.ndarray, list[str]]:
    """The positions of the rows to score, among ``count``, and the doubts about them."""
    index, warnings = np.arange(count), []
    shared, seen = overlap_with_training(rows, training)
    # Where rows also agree by chance, nothing says which ones to leave unscored.
    if shared > 0.5 or (shared > 0 and not seen.any()):
        raise LupiError(
            "The holdout is the training data, or partly so. Pass rows that neither model was "
            "fitted on, or leave holdout= out to score by leave-one-out."
        )
    if shared > 0:
        index = index[~seen]
        share = f"About {math.ceil(100 * shared - 1e-9)}%" if shared >= 0.01 else "Under 1%"
        warnings.append(
            f"{share} of the holdout's rows are training rows too, so they are not scored, and "
            "its interval is not guaranteed. Take them out."
        )
    copies = label_copies(as_columns([array[index] for array in rows.values()], len(index)))
    if copies is not None:
        index = index[np.unique(copies, return_index=True)[1]]
        warnings.append(
            f"In the holdout, {len(copies) - len(index)} rows are exact copies of others, so they "
            "are not scored, and its interval is not guaranteed. Take them out."
        )
    if len(index) < FEWEST_UNITS:
        raise LupiError(f"The holdout has {len(index)} rows; it needs {FEWEST_UNITS}.")
    return index, warnings
