"""Histogram boosting by scikit-learn, kept as plain arrays that predict without it.

References
----------
Lucchese and others (2015), "QuickScorer: a fast algorithm to rank documents with additive
ensembles of regression trees".
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from threadpoolctl import ThreadpoolController

type BoostingLoss = Literal["squared_error", "log_loss", "poisson", "gamma"]

_CELLS = 2**16


@dataclass(frozen=True, eq=False)
class Trees:
    """A sum of trees, which is a log odds for ``log_loss``, and the log of a positive mean.

    Each array is (trees, nodes), and a leaf is both of its own children. The nodes are in
    depth-first order, so the leaves run from left to right.
    """

    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    value: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Each row's score."""
        return self.staged(x, [len(self.value)])[0]

    def first(self, rounds: int) -> "Trees":
        """The sum of that many of them."""
        return Trees(**{name: array[:rounds] for name, array in vars(self).items()})

    def staged(self, x: np.ndarray, rounds: Sequence[int]) -> np.ndarray:
        """(rounds, rows): the scores after each of these numbers of trees.

        No row walks down a tree. Each split that it would pass on the right rules out the leaves
        on its left, and the row ends in the first leaf that remains. A leaf is a bit, so one
        look-up for each feature does that in all the trees at once.
        """
        count, width = self.value.shape
        is_leaf = self.left == np.arange(width)
        leaves = np.take_along_axis(self.value, np.argsort(~is_leaf, stable=True), axis=1)
        bits = (1 << is_leaf.cumsum(axis=1) - is_leaf).astype(np.min_scalar_type(2 ** (width // 2)))
        trees = np.arange(count)[:, None]
        on_left = bits[trees, self.right] - bits[trees, self.left]
        tables = []
        for feature in np.unique(self.feature[on_left > 0]):
            splits = np.nonzero((self.feature == feature) & (on_left > 0))
            thresholds, places = np.unique(self.threshold[splits], return_inverse=True)
            table = np.zeros((len(thresholds) + 1, count), bits.dtype)
            np.bitwise_or.at(table, (places + 1, splits[0]), on_left[splits])
            passed = np.searchsorted(thresholds, x[:, feature]).astype(np.int16)
            tables.append((np.bitwise_or.accumulate(table), passed))
        scores, step = np.empty((len(x), len(rounds))), 1 + _CELLS // count
        # One more bit is counted than there are leaves before the row's own.
        starts, included = width * trees.T - 1, 1.0 * (trees < rounds)
        for start in range(0, len(x), step):
            block = slice(start, start + step)
            gone = np.zeros((len(scores[block]), count), bits.dtype)
            for table, passed in tables:
                gone |= table.take(passed[block], axis=0)
            scores[block] = leaves.take(starts + np.bitwise_count(gone ^ gone + 1)) @ included
        return scores.T


def boost(
    x: np.ndarray,
    y: np.ndarray,
    loss: BoostingLoss,
    rounds: int,
    seed: int,
    *,
    leaves: int,
    leaf_rows: int,
    rate: float = 0.1,
    validation: tuple[np.ndarray, np.ndarray] | None = None,
    row_weights: np.ndarray | None = None,
) -> Trees:
    """Grow that many trees, or as many as give the ``validation`` rows their least loss."""
    from sklearn import ensemble  # It is slow to import, and predicting does not need it.

    kind = "Classifier" if loss == "log_loss" else "Regressor"
    model = getattr(ensemble, f"HistGradientBoosting{kind}")(
        loss=loss,
        learning_rate=rate,
        max_iter=rounds,
        max_leaf_nodes=leaves,
        min_samples_leaf=leaf_rows,
        l2_regularization=1.0,
        max_features=0.5,
        early_stopping=validation is not None,
        validation_fraction=None,
        random_state=seed % 2**32,
    )
    more = dict(zip(("X_val", "y_val"), validation, strict=True)) if validation else {}
    if row_weights is not None and np.ptp(row_weights):  # Equal ones would only slow it.
        more["sample_weight"] = row_weights
    # Threads would change the rounding, and cost more than they save on small tables.
    with _openmp().limit(limits=1):
        model.fit(x, y, **more)
    if validation:
        rounds = 1 + int(np.argmax(model.validation_score_[1:]))
    # scikit-learn has no public way to read the trees.
    trees = [tree.nodes for (tree,) in model._predictors[:rounds]]
    nodes = np.zeros((len(trees), max(map(len, trees))), trees[0].dtype)
    for row, tree in zip(nodes, trees, strict=True):
        row[: len(tree)] = tree
    leaf, own = nodes["is_leaf"] == 1, np.arange(nodes.shape[1])
    value = np.where(leaf, nodes["value"], 0.0)
    value[0] += model._baseline_prediction.item()
    left, right = (np.where(leaf, own, nodes[s]).astype(np.int16) for s in ("left", "right"))
    feature = nodes["feature_idx"].astype(np.int16)
    return Trees(feature, nodes["num_threshold"].copy(), left, right, value)


def stump(score: float) -> Trees:
    """One leaf, for a target that does not vary."""
    leaf = np.zeros((1, 1), dtype=np.int16)
    return Trees(leaf, leaf + 0.0, leaf, leaf, leaf + score)


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
