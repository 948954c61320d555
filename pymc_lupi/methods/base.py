"""What a table method declares and does. Only ``pair`` and ``script`` may import PyMC."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from pymc_lupi.comparison.pair import Pair
from pymc_lupi.methods.forecasts import DrawForecaster, linear
from pymc_lupi.results.record import Arrays
from pymc_lupi.results.screening import Role
from pymc_lupi.results.table import Column, TableRecord, TargetKind
from pymc_lupi.tables.dataset import Dataset

type State = dict[str, Any]

# Averaging over the PI overdisperses a count, so the baseline must be able to as well.
FAMILIES = {"binary": "bernoulli", "classes": "categorical", "count": "negative_binomial"}


@dataclass(frozen=True)
class Tags:
    """Which tables a method takes, and how they are prepared for it."""

    kinds: tuple[TargetKind, ...] = ("number", "binary", "classes", "count")
    gaps: bool = False
    """Whether it takes PI with gaps, which are NaN in ``x_star``."""
    role: Role | None = None
    """A covariate must not determine the target. A noise scale also gets the PI's logarithm."""
    screens: bool = False
    """Whether ``screen`` uses it for that role."""
    unlabelled: bool = False
    """Whether it also learns from rows that have PI and no target."""


@dataclass(frozen=True)
class Method(ABC):
    """One way of using a table's privileged columns."""

    name: str
    summary: str
    tags: Tags
    synonyms: tuple[str, ...] = ()

    @abstractmethod
    def pair(self, rows: Dataset) -> Pair:
        """The PyMC models of these rows, which name them ``x``, ``x_star`` and ``y``."""

    def state(self, rows: Dataset, pair: Pair) -> State:
        """What ``restore`` needs besides the draws: arrays, and dicts of arrays.

        A state with anything of single rows must have the key ``"x"``, so that it is not shared.
        """
        return {}

    @staticmethod
    def stored(table: TableRecord) -> State:
        """The state that a run holds."""
        return map_arrays(np.array, table.recipe)

    def restore(self, table: TableRecord, draws: Arrays, *, deployed: bool) -> DrawForecaster:
        """The deployed model or the baseline. By default, ``intercept + x @ weights``."""
        return DrawForecaster(table.target, draws, linear)

    def script(self, table: TableRecord, y: np.ndarray) -> str:
        """The lines of ``--write-models`` that make ``pair`` from ``table``."""
        return "pair = table.edited(never=table.never, always=table.always, deploy=table.deploy)\n"


class Builder(Method):
    """A method whose pair is made by a builder of ``lupi.models``, in its ``model.py``."""

    def call(self, table: TableRecord, y: np.ndarray) -> tuple[str, dict[str, Any]]:
        """The builder's name, and its options."""
        family = FAMILIES.get(table.target.kind, "normal")
        return self.name, {"family": family} if len(self.tags.kinds) > 1 else {}

    def pair(self, rows: Dataset) -> Pair:
        models = import_module(f"{type(self).__module__}.model")
        builder, options = self.call(rows.record, rows.y)
        if np.isnan(rows.x_star).any():
            options["known"] = ~np.isnan(rows.x_star)
        return getattr(models, builder)(*frames(rows), rows.y, **options)

    def script(self, table: TableRecord, y: np.ndarray) -> str:
        builder, options = self.call(table, y)
        listed = "".join(f", {name}={value!r}" for name, value in options.items())
        return (
            f"# help(lupi.models.{builder}) lists the priors and other options.\n"
            f"pair = table.edited(lupi.models.{builder}(table.x, table.x_star, table.y{listed}))\n"
            "never, always, deploy = pair.never, pair.always, pair.deploy\n"
        )


def map_arrays(function: Callable[[Any], Any], state: Any) -> Any:
    """The state with each array replaced by a function of it."""
    if isinstance(state, dict):
        return {name: map_arrays(function, part) for name, part in state.items()}
    return function(state)


@dataclass(frozen=True)
class _Label:
    """A column's name that a builder cannot mistake for its own keys ``x``, ``x_star`` or ``y``."""

    text: str

    def __str__(self) -> str:
        return self.text


def frames(rows: Dataset) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A builder's ``x`` and ``x_star``, under the table's names."""
    return _named(rows.x, rows.record.features), _named(rows.x_star, rows.record.privileged)


def _named(values: np.ndarray, columns: tuple[Column, ...]) -> pd.DataFrame:
    return pd.DataFrame(values, columns=[_Label(n) for column in columns for n in column.labels])
