"""A stack's effects. It has no posterior, so a linear model of the same rows lends its own."""

from collections.abc import Mapping

import numpy as np

from pymc_lupi.assessment.effects import chosen_rows, in_batches, table_contrasts
from pymc_lupi.assessment.scores import LEVEL, t_quantile
from pymc_lupi.results.assessment import Effect, Effects
from pymc_lupi.results.table import TableRecord
from pymc_lupi.stacking.members import ridge
from pymc_lupi.stacking.stack import Stack
from pymc_lupi.tables.dataset import Dataset
from pymc_lupi.tables.timing import effective_rows

_ROWS = 8000


def stack_effects(
    stacks: Mapping[str, Stack], sample: Dataset, table: TableRecord
) -> dict[str, Effects]:
    """An interval is that of a ridge's coefficient, widened by how far the members disagree."""
    x = sample.labelled.x
    fits = [ridge(sample.family, x, y, sample.row_weights) for y in sample.outcomes]
    covariances = [fit.covariance[1:, 1:] for fit in fits]
    # Rows that come in groups may be worth no more than the groups.
    worth = sample.units.count if sample.time is None else effective_rows(sample)
    inflation, t = sample.n / worth, t_quantile(LEVEL, max(worth, 2))
    rows = chosen_rows(len(sample.x), x.shape[1], _ROWS)
    found: dict[str, list[Effect]] = {name: [] for name in stacks}
    for batch in in_batches(table_contrasts(table.features, sample.x, rows)):
        low, high = batch.rows
        moves = batch.per_unit(high["x"] - low["x"])
        variances = np.column_stack([np.vecdot(moves @ each, moves) for each in covariances])
        for name, stack in stacks.items():
            shares = stack.blend.shares
            changes = batch.changes(lambda rows: stack.by_member(rows["x"]), shares)  # noqa: B023
            apart = shares @ (changes.by_member - changes.average[:, None]) ** 2
            # A count's coefficients are of its log rate.
            slope = changes.level if sample.kind == "count" else 1.0
            slope = 1 / table.target.power.slope(changes.level) if table.target.power else slope
            reach = t * np.sqrt(inflation * slope**2 * variances + apart)
            found[name] += batch.effects(changes.average, reach, reach, table.target.scale)
    return {name: Effects(tuple(own), bool(sample.classes)) for name, own in found.items()}
