"""Which rows to score when not all can be.

A uniform sample can miss every rare event, and its spread then says nothing of what it missed. So
the most extreme rows are all taken, and weights undo that.

References
----------
Horvitz and Thompson (1952), "A generalization of sampling without replacement from a finite
universe".
"""

import numpy as np

from pymc_lupi.records.rows import Mask

_CERTAIN = 0.125
"""The share of the sample that the extreme rows take."""


def sample_rows(
    scores: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[Mask, np.ndarray]:
    """The sample, and its rows' weights, whose mean is 1.

    ``scores`` are rough ones, as (models, rows) with the baseline first. A row is extreme if a
    model fits it badly, or differs from the baseline on it.
    """
    rows, certain, scores = scores.shape[1], int(_CERTAIN * count), scores.clip(min=-1e300)
    order = rng.permutation(rows)
    surprises = np.vstack([-scores, np.abs(scores[1:] - scores[0])])[:, order]
    ranks = np.argsort(-surprises, axis=1, kind="stable").argsort(axis=1).min(axis=0)
    extreme, others = np.split(order[np.argsort(ranks, kind="stable")], [certain])
    stands_for = np.zeros(rows)
    stands_for[extreme] = 1
    stands_for[rng.permutation(others)[: count - certain]] = len(others) / (count - certain)
    sample = stands_for > 0
    return sample, stands_for[sample] * count / rows
