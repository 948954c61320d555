"""Coordinates for a map that drops some variables and multiplies others by a factor."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from pymc_lupi.deployment.mapping import DrawMap
from pymc_lupi.inference.charts import spread_of
from pymc_lupi.records.rows import Arrays


@runtime_checkable
class Rescaler(Protocol):
    """A map that can be undone, given the variables that it drops."""

    def scaled_variables(self, names: Collection[str]) -> list[str]:
        """Those of the variables that it multiplies."""

    def undo_scaling(self, deployed: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """The factor t that restores them, and 1 + d log t / d log r when they grow r times."""


@dataclass(frozen=True)
class Rescaling:
    """A :class:`~pymc_lupi.inference.charts.Chart` for a :class:`Rescaler`."""

    draw_map: DrawMap
    rescaler: Rescaler
    dropped: np.ndarray
    scaled: list[str]
    stretched: int
    """How many columns the factor multiplies. Those on the log scale it only shifts."""

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, draw_map: DrawMap, positions: np.ndarray) -> "Rescaling | None":
        """The chart, if the map is a rescaler and does undo itself at these positions."""
        rescaler, always = draw_map.function, draw_map.always.compiled
        shapes = {variable.name: variable.shape for variable in draw_map.never.variables}
        if not isinstance(rescaler, Rescaler):
            return None
        values, scaled = always.to_values(positions), rescaler.scaled_variables(shapes)
        if any(n not in values or values[n].shape[1:] != shape for n, shape in shapes.items()):
            return None
        dropped, stretched = np.zeros(always.dim, dtype=bool), 0
        for variable in always.variables:
            dropped[variable.columns] = variable.name not in shapes
            if variable.discrete and variable.name not in shapes:
                return None
            if variable.name in scaled:
                own = values[variable.name].reshape(len(positions), -1)
                columns = positions[:, variable.columns]
                if np.array_equal(own, columns):
                    stretched += own.shape[1]
                elif own.shape != columns.shape or not np.allclose(own, np.exp(columns)):
                    return None
        chart = cls(draw_map, rescaler, dropped, scaled, stretched)
        miss = np.abs(chart.positions(chart.points(positions))[0] - positions)
        return chart if (miss < 0.01 * spread_of(positions)).all(axis=1).mean() > 0.99 else None

    def points(self, positions: np.ndarray) -> np.ndarray:
        """See :class:`~pymc_lupi.inference.charts.Chart`."""
        always = self.draw_map.always.compiled
        values = always.to_values(positions)
        return always.to_positions(values | self.draw_map(values))

    def positions(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See :class:`~pymc_lupi.inference.charts.Chart`."""
        always = self.draw_map.always.compiled
        values = always.to_values(points)
        factor, elasticity = self.rescaler.undo_scaling(values)
        values |= {name: (values[name].T * factor).T for name in self.scaled}
        return always.to_positions(values), self.stretched * np.log(factor) + np.log(elasticity)
