"""Histogram boosting by scikit-learn, kept as plain arrays that predict without it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np
from threadpoolctl import ThreadpoolController

type BoostingLoss = Literal["squared_error", "log_loss", "poisson", "gamma"]

_CELLS = 250_000


@dataclass(frozen=True, eq=False)
class Trees:
    """A sum of trees. Each array is (trees, nodes), and a leaf is both of its own children."""

    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    value: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Each row's score."""
        count, width = self.value.shape
        roots = np.arange(count) * width
        feature, threshold = self.feature.ravel(), self.threshold.ravel()
        left, right = ((side + roots[:, None]).ravel() for side in (self.left, self.right))
        scores, step = np.empty(len(x)), max(1, _CELLS // count)
        for start in range(0, len(x), step):
            block = x[start : start + step]
            nodes = np.tile(roots, len(block))
            moving = np.flatnonzero(left[nodes] != nodes)
            while moving.size:
                at = nodes[moving]
                goes_left = block[moving // count, feature[at]] <= threshold[at]
                nodes[moving] = at = np.where(goes_left, left[at], right[at])
                moving = moving[left[at] != at]
            scores[start : start + step] = self.value.ravel()[nodes].reshape(-1, count).sum(axis=1)
        return scores


@dataclass(frozen=True, eq=False)
class Booster:
    """A fitted model. Its scores are log odds for ``log_loss``, and logs of positive means."""

    model: Any

    @classmethod
    def fit(
        cls,
        x: np.ndarray,
        y: np.ndarray,
        loss: BoostingLoss,
        rounds: int,
        seed: int,
        *,
        rate: float = 0.1,
        validation: tuple[np.ndarray, np.ndarray] | None = None,
        row_weights: np.ndarray | None = None,
    ) -> "Booster":
        """Grow trees that suit the number of rows, until the validation loss stops falling."""
        from sklearn import ensemble  # It is slow to import, and predicting does not need it.

        leaves = (4, 6, 8, 16)[int(np.searchsorted([300, 1000, 3000], len(y)))]
        binary = loss == "log_loss"
        model = getattr(ensemble, f"HistGradientBoosting{'Classifier' if binary else 'Regressor'}")(
            loss=loss,
            learning_rate=rate,
            max_iter=rounds,
            max_leaf_nodes=leaves,
            min_samples_leaf=int(np.clip(len(y) // 15, 3, 20)),
            l2_regularization=1.0,
            max_features=0.5,
            early_stopping=validation is not None,
            validation_fraction=None,
            random_state=seed % 2**32,
        )
        more = dict(zip(("X_val", "y_val"), validation, strict=True)) if validation else {}
        if row_weights is not None and np.ptp(row_weights):  # Equal ones would only slow it.
            more["sample_weight"] = row_weights
        with _one_thread():
            return cls(model.fit(x, y, **more))

    @property
    def best_round(self) -> int:
        """The number of trees with the least validation loss; at least one."""
        return 1 + int(np.argmax(self.model.validation_score_[1:]))

    def scores(self, x: np.ndarray, rounds: Sequence[int]) -> np.ndarray:
        """(rounds, rows): the scores after each of these increasing numbers of trees."""
        if not len(x):
            return np.empty((len(rounds), 0))
        staged = getattr(self.model, "staged_decision_function", self.model.staged_predict)
        with _one_thread():
            stages = enumerate(itertools.islice(staged(x), rounds[-1]), start=1)
            # The classifier updates one array in place.
            scores = np.array([stage.ravel().copy() for count, stage in stages if count in rounds])
        return np.log(scores) if self.model.loss in ("poisson", "gamma") else scores

    def trees(self, rounds: int) -> Trees:
        """The first trees. scikit-learn has no public way to read them."""
        trees = [tree.nodes for (tree,) in self.model._predictors[:rounds]]
        nodes = np.zeros((len(trees), max(map(len, trees))), trees[0].dtype)
        for row, tree in zip(nodes, trees, strict=True):
            row[: len(tree)] = tree
        leaf, own = nodes["is_leaf"] == 1, np.arange(nodes.shape[1])
        value = np.where(leaf, nodes["value"], 0.0)
        value[0] += self.model._baseline_prediction.item()
        left, right = (np.where(leaf, own, nodes[s]).astype(np.int16) for s in ("left", "right"))
        feature = nodes["feature_idx"].astype(np.int16)
        return Trees(feature, nodes["num_threshold"].copy(), left, right, value)


def _one_thread() -> Any:
    """Threads would change the rounding, and cost more than they save on small tables."""
    return _openmp().limit(limits=1)


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
