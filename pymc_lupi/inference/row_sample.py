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
    never: np.ndarray, always: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[Mask, np.ndarray]:
    """The sample, and its rows' weights, whose mean is 1. Given each row's two log likelihoods.

    A row is extreme if either model fits it badly, or if the two differ on it.
    """
    order, certain = rng.permutation(len(never)), int(_CERTAIN * count)
    surprises = np.nan_to_num([-never, -always, np.abs(always - never)], nan=np.inf)[:, order]
    ranks = np.argsort(-surprises, axis=1, kind="stable").argsort(axis=1).min(axis=0)
    extreme, others = np.split(order[np.argsort(ranks, kind="stable")], [certain])
    stands_for = np.zeros(len(never))
    stands_for[extreme] = 1
    stands_for[rng.permutation(others)[: count - certain]] = len(others) / (count - certain)
    sample = stands_for > 0
    return sample, stands_for[sample] * count / len(never)
