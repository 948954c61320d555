"""scikit-learn estimators that train with privileged columns, and predict without them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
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
from pymc_lupi.tables.cells import MIN_ROWS, tidy
from pymc_lupi.tables.frames import as_pandas
from pymc_lupi.tables.suspects import coded_gaps
from pymc_lupi.tables.table import Table, as_names
from pymc_lupi.tables.values import column_kind

__all__ = ["LupiClassifier", "LupiRegressor"]

_TARGET, _UNREAD, _WEIGHT = "(target)", "(none)", "(sample_weight)"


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
        if -1 not in list(getattr(self, "classes_", [-1])):
            known &= ~_is_minus_one(values)
        if getattr(self, "outliers", None) == "drop" and not hasattr(self, "classes_"):
            known &= ~coded_gaps(pd.Series(values).to_numpy(float, na_value=np.nan))
        parent: Any = super()
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        return parent.score(_as_frame(X)[known], np.array(values[known].tolist()), weights)


class _Lupi(BaseEstimator):
    n_features_in_: int
    # An estimator that 0.1.0 pickled has none of its own.
    outliers: str | None = None
    time: str | int | None = None
    independent: bool = False
    learners: Any = None

    def __init__(
        self,
        privileged: Any = None,
        *,
        methods: Any = None,
        learners: Any = None,
        event: str | int | None = None,
        groups: str | int | None = None,
        time: str | int | None = None,
        independent: bool = False,
        labelled: str | None = None,
        categorical: Any = None,
        outliers: str | None = None,
        random_state: Any = None,
    ) -> None:
        self.privileged = privileged
        self.methods = methods
        self.learners = learners
        self.event = event
        self.groups = groups
        self.time = time
        self.independent = independent
        self.labelled = labelled
        self.categorical = categorical
        self.outliers = outliers
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @_as_value_errors()
    def _train(self, X: Any, y: np.ndarray, kind: str, sample_weight: Any) -> Self:
        frame = _as_frame(X)
        validate_data(self, frame, skip_check_array=True)
        check_consistent_length(frame, y)
        count = np.count_nonzero(~np.isnan(y))
        if count < MIN_ROWS:
            raise _BadInput(
                f"Too few rows have a target: n_samples={count}, and it takes {MIN_ROWS}."
            )
        names = self._names
        hidden, event, groups, time = map(
            self._named, (self.privileged, self.event, self.groups, self.time)
        )
        self._features = [name for name in names if name not in (*hidden, *event, *groups, *time)]
        table = frame.set_axis(names, axis="columns").assign(**{_TARGET: y})
        # A column of X is a feature by default, which is not asking for a date to be one.
        coded = self._named(self.categorical)
        dates = [
            name
            for name in self._features
            if name not in coded and column_kind(Table(table), name) == "date"
        ]
        if sample_weight is not None:
            table[_WEIGHT] = _checked_weights(sample_weight, y, classes=kind == "classes")
        if not hidden:  # A table needs a privileged column, though no method will read this one.
            table[_UNREAD] = np.random.default_rng(0).normal(size=len(table))
        self.result_ = train(
            table,
            target=_TARGET,
            privileged=hidden or _UNREAD,
            methods=self.methods if hidden else (),
            learners=self.learners,
            event=next(iter(event), None),
            groups=next(iter(groups), None),
            time=next(iter(time), None),
            independent=self.independent,
            labelled=self.labelled,
            weights=None if sample_weight is None else _WEIGHT,
            features=[name for name in self._features if name not in dates],
            ignore=dates,
            categorical=coded,
            outliers=self.outliers,
            kind=kind,
            assess=False,
            cores=1,
            random_seed=self._seed(),
            progressbar=False,
        )
        self._warn(table)
        return self

    def _named(self, columns: Any) -> list[Any]:
        """The names of the columns that are given by name, by position or by a Boolean mask."""
        chosen, names = as_names(as_pandas(columns)), self._names
        if np.asarray(chosen).dtype == bool:
            if len(chosen) != len(names):
                raise _BadInput(f"X has {len(names)} feature(s), but a mask has {len(chosen)}.")
            return list(compress(names, chosen))
        places = [int(c) for c in chosen if isinstance(c, Integral)]
        if any(not -len(names) <= place < len(names) for place in places):
            raise _BadInput(f"X has {len(names)} feature(s), so it has no column {columns!r}.")
        return [names[int(c)] if isinstance(c, Integral) else c for c in chosen]

    def _warn(self, table: pd.DataFrame) -> None:
        """An estimator prints no summary, so it warns of what a training's summary would say."""
        record = self.result_.table
        unused = {tidy(name) for name in self._features if table[name].nunique() > 1}
        lost = [each for each in record.left_out_columns if each.name in unused]
        sentences = [f"Left out column {each.name!r}: {each.reason}." for each in lost]
        for sentence in (*self.result_.warnings, *sentences, *record.notes):
            warnings.warn(sentence, stacklevel=2)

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
    X = as_pandas(X)
    if isinstance(X, pd.DataFrame):
        return X
    _refuse_times(X, "X")
    return pd.DataFrame(check_array(X, dtype=float, ensure_all_finite="allow-nan"))


class LupiRegressor(_Scored, RegressorMixin, _Lupi):
    """The recommended predictor of :func:`~pymc_lupi.train`, for a number.

    The privileged information travels as columns of ``X``, which ``predict`` ignores and does not
    need. ``y`` is NaN where a row has no target. If it is skewed and never negative, it is fitted
    as an amount.

    Parameters
    ----------
    privileged : list of str, int or bool, optional
        The names or positions of the privileged columns, or a mask. With none, only the baseline
        is trained.
    methods, learners, independent, labelled, outliers
        As in :func:`~pymc_lupi.train`.
    event, groups, time, categorical
        As in :func:`~pymc_lupi.train`: columns of ``X``, given as ``privileged`` is.
    random_state : int or RandomState, optional

    Attributes
    ----------
    result_ : Training
        The training, with its members. ``fit`` raises its warnings as Python warnings.

    Examples
    --------
    >>> import numpy as np
    >>> from pymc_lupi.estimators import LupiRegressor
    >>> X = np.random.default_rng(1).normal(size=(60, 3))
    >>> y = X[:, 0] + X[:, 2] + np.random.default_rng(2).normal(size=len(X))
    >>> LupiRegressor(privileged=[2]).fit(X, y).predict(X[:5, :2]).shape
    (5,)
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on every column of ``X``. ``sample_weight`` is as ``weights`` in ``train``."""
        values = pd.to_numeric(pd.Series(_target(self, y))).to_numpy(float, na_value=np.nan)
        known = pd.Series(values).dropna()
        skewed = known.min() >= 0 and known.skew() > 1 and known.nunique() > MIN_ROWS
        return self._train(X, values, "amount" if skewed else "number", sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's expected target."""
        return self._forecast(X)["mean"].to_numpy(copy=True)


class LupiClassifier(_Scored, ClassifierMixin, _Lupi):
    """The same as :class:`LupiRegressor`, for classes. ``y`` is NaN or None where it is not known.

    If no label is blank, −1 beside two or more other classes, none of them negative, marks a row
    that has no label, as in ``sklearn.semi_supervised``.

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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on every column of ``X``. ``sample_weight`` is as ``weights`` in ``train``."""
        values = _target(self, y)
        known, codes = ~_unlabelled(values), np.full(len(values), np.nan)
        labels = values[known] if known.all() else np.array(values[known].tolist())
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
        self.classes_, codes[known] = np.unique(labels, return_inverse=True)
        if len(self.classes_) == 1:
            raise _BadInput(
                f"y has one class only ({self.classes_[0]}), so there is nothing to predict."
            )
        if labels.dtype.kind in "if" and self.outliers != "keep":
            _refuse_coded_gaps(labels)
        return self._train(X, codes, "classes", sample_weight)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probability of each class."""
        return self._forecast(X).to_numpy(copy=True)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's most probable class."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


def _checked_weights(given: Any, y: np.ndarray, *, classes: bool) -> np.ndarray:
    weights = check_array(given, ensure_2d=False, ensure_all_finite=False)
    if weights.shape != y.shape:
        raise _BadInput(f"sample_weight needs one number for each of the {len(y)} rows.")
    if classes and (pd.Series(weights).groupby(y).max() == 0).any():
        raise _BadInput("One class has only weights of zero. Leave its rows out.")
    return weights


def _unlabelled(values: np.ndarray) -> np.ndarray:
    """The rows with no class: the blank ones, or else those that −1 marks."""
    blank, marked = pd.isna(values), _is_minus_one(values)
    others = set(values[~(blank | marked)].tolist())
    signed = any(isinstance(label, Real) and label < 0 for label in others)
    if blank.any() or not marked.any() or len(others) < 2 or signed:
        return blank
    warnings.warn(
        f"The {marked.sum()} rows whose y is -1 are taken to have no label, as in "
        "sklearn.semi_supervised. To make -1 a class, give the labels as text.",
        stacklevel=2,
    )
    return marked


def _refuse_coded_gaps(labels: np.ndarray) -> None:
    coded = labels[coded_gaps(labels)]
    if coded.size:
        raise _BadInput(
            f"y has the value {coded[0]:g}, which looks like a code for a missing label. If it "
            "is, write NaN in its place. If it is a class, pass outliers='keep'."
        )


def _is_minus_one(values: np.ndarray) -> np.ndarray:
    return pd.Series(values).isin([-1]).to_numpy()


def _refuse_times(values: Any, name: str) -> None:
    """As numbers, they would be in an unknown unit, with a huge one for each gap."""
    if isinstance(values, np.ndarray) and infer_dtype(values).startswith(("date", "time")):
        raise _BadInput(f"{name} holds dates or durations. Turn them into numbers, such as days.")


def _target(estimator: _Lupi, y: Any) -> np.ndarray:
    if y is None:
        name = type(estimator).__name__
        raise _BadInput(f"{name} requires y to be passed, but the target y is None.")
    values = column_or_1d(_with_blanks(y), warn=True)
    _refuse_times(values, "y")
    return values


def _with_blanks(y: Any) -> Any:
    """NumPy would turn a NaN or a −1 in a list of text into a word."""
    if isinstance(y, list | tuple) and len({isinstance(label, str) for label in y}) > 1:
        return np.array(y, dtype=object)
    return as_pandas(y)
