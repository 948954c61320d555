"""Independent categorical distributions, one row of a table per label."""

import numpy as np
from numpy.typing import NDArray


def fit_table(labels: NDArray, levels: NDArray, weights: NDArray, pseudo_count: float) -> NDArray:
    """Each label's frequencies, with a little given to every value that it can take."""
    values = np.arange(levels.max(initial=0))
    allowed = values < levels[:, None]
    table = pseudo_count * allowed / levels[:, None]
    for value in values:
        table[:, value] += weights @ (labels == value)
    return table / table.sum(axis=1, keepdims=True)


def draw_labels(table: NDArray, count: int, rng: np.random.Generator) -> NDArray:
    """``count`` draws of every label."""
    edges = table.cumsum(axis=1)
    points = rng.random((count, len(table), 1)) * edges[:, -1:]
    return (points >= edges).sum(axis=-1)


def log_probability(table: NDArray, labels: NDArray) -> NDArray:
    """The log probability of each row of labels."""
    rows, values = np.arange(len(table)), labels.astype(int)
    return np.log(table.clip(min=1e-300))[rows, values].sum(axis=1)
