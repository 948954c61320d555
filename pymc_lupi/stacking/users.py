"""A user's scikit-learn estimators, as members of a stack.

Such a member is kept as the fitted object, since nothing is known of its insides. So a stack that
has one can be pickled, but not saved, and what it holds of the rows is up to the estimator.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import numpy as np

from pymc_lupi.errors import LupiError
from pymc_lupi.stacking.forms import LINKS, Foreign, Form
from pymc_lupi.stacking.members import Examples, Linear, Trained, ridge
from pymc_lupi.tables.dataset import Dataset

_CALIBRATION_FOLDS = 3


@dataclass(frozen=True, eq=False)
class UsersRegressor:
    """It sees a number in its own units, and a transformed amount as positive, as some need."""

    name: str
    estimator: Any
    enough: int
    """On fewer rows, as in a snapshot or a learning curve, it may fail and give way to a ridge."""
    center: float = 0.0
    scale: float = 1.0
    seed: int = 0
    prior_weight = 1.0

    @property
    def digest(self) -> str:
        """By which a checkpoint knows it. A ``repr`` is cut short, and hides any code."""
        return hashlib.sha256(cloudpickle.dumps(self.estimator)).hexdigest()

    def of(self, data: Dataset, seed: int) -> "UsersRegressor":
        """For rows that are encoded as these are."""
        target = data.record.target
        center = 1 - data.y.min() if target.power else target.center
        return replace(self, center=center, scale=target.scale, seed=seed)

    def fit(self, rows: Examples, new: np.ndarray) -> Trained:
        outputs, link = len(rows.outcomes), LINKS[rows.family]
        y = self.center + self.scale * rows.outcomes[0]
        if rows.family == "binary":
            y = rows.outcomes.argmax(axis=0) if outputs > 1 else y.astype(int)
        try:
            term = Foreign(self._fitted(rows, y), link, outputs)
            form = Form.of_terms(link, new.shape[1], outputs, term)
            form.weights[:, 0] -= self.center
            form.weights[:] /= self.scale
            form(rows.x[:1])  # Some fail only when they predict.
            return Trained.of(form, new)
        except Exception as error:
            rare = link == "logit" and np.bincount(y, minlength=2).min() < _CALIBRATION_FOLDS
            if len(y) < self.enough or (rare and len(new)):
                return Linear(self.name, ridge).fit(rows, new)
            raise LupiError(
                f"The learner {self.name!r} failed on {len(y)} rows of encoded features "
                f"({type(error).__name__}: {error}). Change its settings, or leave it out."
            ) from error

    def _fitted(self, rows: Examples, y: np.ndarray) -> Any:
        from sklearn.base import clone
        from sklearn.pipeline import Pipeline

        model = clone(self.estimator)
        unseeded = [
            name
            for name, value in model.get_params().items()
            if name.endswith("random_state") and value is None
        ]
        model.set_params(**dict.fromkeys(unseeded, self.seed % 2**31))
        step, last = "", model
        while isinstance(last, Pipeline):
            name, last = last.steps[-1]
            step += f"{name}__"
        weights = {f"{step}sample_weight": rows.row_weights} if np.ptp(rows.row_weights) else {}
        model.fit(rows.x.copy(), y, **weights)
        return model


def users_regressors(learners: Any, data: Dataset) -> list[UsersRegressor]:
    """Those of ``learners=``, each of which must suit the target."""
    if learners is None:
        return []
    from sklearn.base import clone, is_classifier, is_regressor
    from sklearn.calibration import CalibratedClassifierCV

    if not (isinstance(learners, Mapping) and all(isinstance(name, str) for name in learners)):
        raise LupiError('learners= takes estimators by name, as in {"forest": estimator}.')
    wanted, suits = ("classifier", is_classifier) if data.classes else ("regressor", is_regressor)
    found = []
    for name, given in learners.items():
        if isinstance(given, type) or not (hasattr(given, "__sklearn_tags__") and suits(given)):
            raise LupiError(
                f"The learner {name!r} is {given!r}, and the target {data.record.target.name!r} "
                f"takes an instance of a scikit-learn {wanted}. Pass one, or change kind=."
            )
        unsure = data.classes and not hasattr(given, "predict_proba")
        estimator = (
            CalibratedClassifierCV(clone(given), cv=_CALIBRATION_FOLDS) if unsure else clone(given)
        )
        found.append(UsersRegressor(name, estimator, data.n * 3 // 4))
    return found
