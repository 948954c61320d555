"""A user's scikit-learn estimators, as members of a stack.

Such a member is kept as the fitted object, since nothing is known of its insides. So a stack that
has one can be pickled, but not saved, and what it holds of the rows is up to the estimator.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np

from pymc_lupi.errors import LupiError
from pymc_lupi.stacking.forms import LINKS, Foreign, Form
from pymc_lupi.stacking.members import Examples, Trained
from pymc_lupi.tables.dataset import Dataset


def checked_learners(learners: Any, data: Dataset) -> dict[str, Any]:
    """Unfitted copies of the estimators, each of which must suit the target."""
    if learners is None:
        return {}
    from sklearn.base import clone, is_classifier, is_regressor
    from sklearn.calibration import CalibratedClassifierCV

    if not (isinstance(learners, Mapping) and all(isinstance(name, str) for name in learners)):
        raise LupiError('learners= takes estimators by name, as in {"forest": estimator}.')
    wanted, suits = ("classifier", is_classifier) if data.classes else ("regressor", is_regressor)
    found = {}
    for name, given in learners.items():
        if isinstance(given, type) or not (hasattr(given, "__sklearn_tags__") and suits(given)):
            raise LupiError(
                f"The learner {name!r} is {given!r}, and the target {data.record.target.name!r} "
                f"takes an instance of a scikit-learn {wanted}. Pass one, or change kind=."
            )
        unsure = data.classes and not hasattr(given, "predict_proba")
        found[name] = CalibratedClassifierCV(clone(given), cv=3) if unsure else clone(given)
    return found


def digest_of(estimator: Any) -> str:
    """By which a checkpoint knows it. Its ``repr`` is cut short, and hides any code of its own."""
    return hashlib.sha256(cloudpickle.dumps(estimator)).hexdigest()


@dataclass(frozen=True, eq=False)
class UsersRegressor:
    """It sees a number in its own units, and a transformed amount as positive, as some need."""

    name: str
    estimator: Any
    center: float
    scale: float
    seed: int
    prior_weight = 1.0

    @classmethod
    def all_of(
        cls, learners: Mapping[str, Any], data: Dataset, seed: int
    ) -> list["UsersRegressor"]:
        """With no feature there is nothing for them to read."""
        target = data.record.target
        center, scale = (1 - data.y.min(), 1.0) if target.power else (target.center, target.scale)
        return [cls(name, learners[name], center, scale, seed) for name in learners if data.x.size]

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
            return Trained.of(form, new)
        except Exception as error:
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
        step = f"{model.steps[-1][0]}__" if isinstance(model, Pipeline) else ""
        weights = {f"{step}sample_weight": rows.row_weights} if np.ptp(rows.row_weights) else {}
        model.fit(rows.x, y, **weights)
        return model
