"""What a table method declares and does. Only ``pair`` and ``script`` may import PyMC."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_lupi.comparison.pair import Pair
from pymc_lupi.methods.building.rows import encoded
from pymc_lupi.methods.forecasts import DrawForecaster, linear
from pymc_lupi.results.record import Arrays
from pymc_lupi.results.screening import Role
from pymc_lupi.results.table import TableRecord, TargetKind
from pymc_lupi.tables.dataset import Dataset

type Recipe = dict[str, Any]

# Averaging over the PI overdisperses a count, so the baseline must be able to as well.
FAMILIES: dict[TargetKind, str] = {
    "number": "normal",
    "binary": "bernoulli",
    "classes": "categorical",
    "count": "negative_binomial",
}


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

    @abstractmethod
    def pair(self, rows: Dataset) -> Pair:
        """The PyMC models of these rows, which name them ``x``, ``x_star`` and ``y``."""

    def state(self, rows: Dataset, pair: Pair) -> Recipe:
        """What ``restore`` needs besides the draws: arrays, and dicts of arrays.

        A state with anything of single rows must have the key ``"x"``, so that it is not shared.
        """
        return {}

    @staticmethod
    def stored(table: TableRecord) -> Recipe:
        """The state that a run holds."""
        return map_arrays(np.array, table.recipe)

    def restore(self, table: TableRecord, draws: Arrays, *, deployed: bool) -> DrawForecaster:
        """The deployed model or the baseline. By default, ``intercept + x @ weights``."""
        return DrawForecaster(table.target, draws, linear)

    def script(self, table: TableRecord, y: np.ndarray) -> str:
        """The lines of ``--write-models`` that make ``pair`` from ``table``."""
        return "pair = table.edited(never=table.never, always=table.always, deploy=table.deploy)\n"


@dataclass(frozen=True)
class Builder(Method):
    """A method whose pair is made by one call of a builder of ``lupi.models``."""

    builder: Callable[..., Pair]

    def options(self, table: TableRecord) -> dict[str, Any]:
        """The builder's keyword arguments for this table."""
        return {"family": FAMILIES[table.target.modelled]} if len(self.tags.kinds) > 1 else {}

    def pair(self, rows: Dataset) -> Pair:
        return self.builder(*encoded(rows), rows.y, **self.options(rows.record))

    def script(self, table: TableRecord, y: np.ndarray) -> str:
        builder = f"lupi.models.{self.builder.__name__}"
        options = "".join(f", {name}={value!r}" for name, value in self.options(table).items())
        return (
            f"# help({builder}) lists the priors and other options.\n"
            f"pair = table.edited({builder}(table.x, table.x_star, table.y{options}))\n"
            "never, always, deploy = pair.never, pair.always, pair.deploy\n"
        )


def map_arrays(function: Callable[[Any], Any], state: Any) -> Any:
    """The state with each array replaced by a function of it."""
    if isinstance(state, dict):
        return {name: map_arrays(function, part) for name, part in state.items()}
    return function(state)
