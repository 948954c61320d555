"""A stack's effects. It has no posterior, so a linear model of the same rows lends its own."""

from collections.abc import Mapping

import numpy as np

from pymc_lupi.assessment.effects import changes, chosen_rows, in_batches, table_contrasts
from pymc_lupi.assessment.scores import LEVEL, t_quantile
from pymc_lupi.results.assessment import Effect, Effects
from pymc_lupi.results.table import TableRecord
from pymc_lupi.stacking.members import ridge
from pymc_lupi.stacking.stack import Stack
from pymc_lupi.tables.dataset import Dataset

_ROWS = 8000


def stack_effects(
    stacks: Mapping[str, Stack], sample: Dataset, table: TableRecord
) -> dict[str, Effects]:
    """An interval is that of a ridge's coefficient, widened by how far the members disagree."""
    x, scale = sample.x[: sample.n], table.target.scale
    covariances = [ridge(sample.family, x, y).covariance[1:, 1:] for y in sample.outcomes]
    # Rows that come in groups may be worth no more than the groups.
    inflation, t = (
        sample.n / sample.units.count,
        t_quantile(LEVEL, max(sample.units.count, 2)),
    )
    rows = chosen_rows(len(sample.x), x.shape[1], _ROWS)
    found: dict[str, list[Effect]] = {name: [] for name in stacks}
    for batch, low, high in in_batches(table_contrasts(table.features, sample.x, rows)):
        moves = [((c.high["x"] - c.low["x"]) / np.reshape(c.step, (-1, 1))).mean(0) for c in batch]
        variances = np.stack([((moves @ c) * moves).sum(axis=1) for c in covariances], axis=1)
        for name, stack in stacks.items():
            members, shares = (
                [stack.by_member(side["x"]) for side in (low, high)],
                stack.blend.shares,
            )
            blended = [np.tensordot(shares, side, axes=1) for side in members]
            values = changes(batch, *blended)
            apart = shares @ (changes(batch, *members) - values[:, None]) ** 2
            # A count's coefficients are of its log rate.
            slope = blended[0].mean() if sample.kind == "count" else 1.0
            reach = t * np.sqrt(inflation * slope**2 * variances + apart)
            for contrast, value, own in zip(batch, scale * values, scale * reach, strict=True):
                found[name] += contrast.effects(value, value - own, value + own)
    return {name: Effects(tuple(own), bool(sample.classes)) for name, own in found.items()}
