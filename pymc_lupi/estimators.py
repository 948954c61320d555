"""scikit-learn estimators that train with privileged columns, and predict without them."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import assert_all_finite, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from pymc_lupi.api.train import train
from pymc_lupi.errors import LupiError
from pymc_lupi.tables.limits import MIN_ROWS
from pymc_lupi.tables.roles import as_names

__all__ = ["LupiClassifier", "LupiRegressor"]

_TARGET, _UNREAD = "(target)", "(none)"


class _BadInput(LupiError, ValueError):
    """scikit-learn expects bad input to be a ValueError."""


@contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except LupiError as error:
        raise _BadInput(*error.args) from None


class _Scored:
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy or R², on the rows that have a target."""
        values = column_or_1d(_with_blanks(y))
        known = ~pd.isna(values)
        parent: Any = super()
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        return parent.score(_as_frame(X)[known], np.array(values[known].tolist()), weights)


class _Lupi(BaseEstimator):
    n_features_in_: int

    def __init__(
        self,
        privileged: Any = None,
        *,
        methods: Any = None,
        event: str | int | None = None,
        groups: str | int | None = None,
        labelled: str = "at_random",
        categorical: Any = None,
        random_state: Any = None,
    ) -> None:
        self.privileged = privileged
        self.methods = methods
        self.event = event
        self.groups = groups
        self.labelled = labelled
        self.categorical = categorical
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @_as_value_errors()
    def _train(self, X: Any, y: np.ndarray, kind: str) -> Self:
        frame = _as_frame(X)
        validate_data(self, frame, skip_check_array=True)
        check_consistent_length(frame, y)
        if (count := np.count_nonzero(~np.isnan(y))) < MIN_ROWS:
            raise _BadInput(
                f"Too few rows have a target: n_samples={count}, and it takes {MIN_ROWS}."
            )
        names = self._names

        def named(columns: Any) -> list[Any]:
            chosen = as_names(columns)
            places = [int(c) for c in chosen if isinstance(c, Integral)]
            if any(not -len(names) <= place < len(names) for place in places):
                raise _BadInput(f"X has {len(names)} feature(s), so it has no column {columns!r}.")
            return [names[int(c)] if isinstance(c, Integral) else c for c in chosen]

        hidden, event, groups = map(named, (self.privileged, self.event, self.groups))
        self._features = [name for name in names if name not in (*hidden, *event, *groups)]
        table = frame.set_axis(names, axis="columns").assign(**{_TARGET: y})
        if not hidden:  # A table needs a privileged column, though no method will read this one.
            table[_UNREAD] = np.cos(np.arange(len(table)))
        self.result_ = train(
            table,
            target=_TARGET,
            privileged=hidden or _UNREAD,
            methods=self.methods if hidden else (),
            event=next(iter(event), None),
            groups=next(iter(groups), None),
            labelled=self.labelled,
            features=self._features,
            categorical=named(self.categorical),
            kind=kind,
            assess=False,
            cores=1,
            random_seed=self._seed(),
            progressbar=False,
        )
        return self

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    @property
    def _names(self) -> list[str]:
        names = getattr(self, "feature_names_in_", None)
        return [f"x{k}" for k in range(self.n_features_in_)] if names is None else list(names)

    @_as_value_errors()
    def _forecast(self, X: Any) -> pd.DataFrame:
        """Named columns are found by name. Others are all of ``fit``'s, or its features alone."""
        check_is_fitted(self)
        frame = _as_frame(X)
        if not (hasattr(self, "feature_names_in_") and all(isinstance(c, str) for c in frame)):
            if frame.shape[1] not in (len(self._features), self.n_features_in_):
                validate_data(self, frame, reset=False, skip_check_array=True)
            whole = frame.shape[1] == self.n_features_in_
            frame = frame.set_axis(self._names if whole else self._features, axis="columns")
        return self.result_.predict(frame)


def _as_frame(X: Any) -> pd.DataFrame:
    if isinstance(X, pd.DataFrame):
        return X
    return pd.DataFrame(check_array(X, dtype=float, ensure_all_finite="allow-nan"))


class LupiRegressor(_Scored, RegressorMixin, _Lupi):
    """The recommended predictor of :func:`~pymc_lupi.train`, for a number.

    The privileged information travels as columns of ``X``, which ``predict`` ignores and does not
    need. ``y`` is NaN where a row has no target.

    Parameters
    ----------
    privileged : list of str or int, optional
        The names or positions of the privileged columns. With none, only the baseline is trained.
    methods, labelled
        As in :func:`~pymc_lupi.train`.
    event, groups, categorical
        As in :func:`~pymc_lupi.train`: columns of ``X``, by name or position.
    random_state : int or RandomState, optional

    Attributes
    ----------
    result_ : Training
        The training, with its members and warnings.

    Examples
    --------
    >>> import numpy as np
    >>> from pymc_lupi.estimators import LupiRegressor
    >>> X = np.random.default_rng(1).normal(size=(60, 3))
    >>> LupiRegressor(privileged=[2]).fit(X, X[:, 0] + X[:, 2]).predict(X[:5, :2]).shape
    (5,)
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Train on every column of ``X``."""
        values = pd.to_numeric(pd.Series(_target(self, y))).to_numpy(float, na_value=np.nan)
        return self._train(X, values, "number")

    def predict(self, X: Any) -> np.ndarray:
        """Each row's expected target."""
        return self._forecast(X)["mean"].to_numpy(copy=True)


class LupiClassifier(_Scored, ClassifierMixin, _Lupi):
    """The same as :class:`LupiRegressor`, for classes. ``y`` is NaN or None where it is not known.

    Attributes
    ----------
    classes_ : ndarray
        The labels, in the order of the columns of ``predict_proba``.
    result_ : Training
        The training, in which a class is its position in ``classes_``.

    Examples
    --------
    >>> import numpy as np
    >>> from pymc_lupi.estimators import LupiClassifier
    >>> X = np.random.default_rng(1).normal(size=(60, 3))
    >>> LupiClassifier(privileged=[2]).fit(X, X[:, 2] > 0).predict_proba(X[:5]).shape
    (5, 2)
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Train on every column of ``X``."""
        values = _target(self, y)
        known, codes = ~pd.isna(values), np.full(len(values), np.nan)
        labels = values[known] if known.all() else np.array(values[known].tolist())
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
        self.classes_, codes[known] = np.unique(labels, return_inverse=True)
        if len(self.classes_) == 1:
            raise _BadInput(
                f"y has one class only ({self.classes_[0]}), so there is nothing to predict."
            )
        return self._train(X, codes, "classes")

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probability of each class."""
        return self._forecast(X).to_numpy(copy=True)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's most probable class."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


def _target(estimator: _Lupi, y: Any) -> np.ndarray:
    if y is None:
        name = type(estimator).__name__
        raise _BadInput(f"{name} requires y to be passed, but the target y is None.")
    return column_or_1d(_with_blanks(y), warn=True)


def _with_blanks(y: Any) -> Any:
    """NumPy would turn a NaN in a list of text into the word."""
    return np.array(y, dtype=object) if isinstance(y, list | tuple) and pd.isna([*y]).any() else y
