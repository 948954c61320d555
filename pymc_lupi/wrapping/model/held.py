"""A density with its hyperparameters held, so that what depends on them alone is computed once.

The latent route asks for hundreds of gradients at each value of the hyperparameters. In a Gaussian
process nearly all the work of each is a Cholesky factor that they share. Here the hyperparameters
are data to the program, which computes that factor when it is bound to them.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.execution.memory import fitting
from pymc_lupi.wrapping.graphs.program import BoundProgram

if TYPE_CHECKING:
    from pymc_lupi.wrapping.model.density import ModelTarget


@dataclass(eq=False)
class HeldTarget:
    """See ``smc.target.Target.holding``."""

    target: "ModelTarget"
    columns: NDArray
    recent: dict[bytes, BoundProgram] = field(default_factory=dict)

    @cached_property
    def moving(self) -> tuple[int, ...]:
        """The places of the variables that are not held."""
        variables = enumerate(self.target.variables)
        return tuple(at for at, each in variables if each.columns.start not in self.columns)

    @cached_property
    def cost(self) -> float:
        """The work of one more evaluation at the same hyperparameters."""
        example = self.target.example
        return self._bound(example).footprint(self._arrays(example, 1.0)).cost

    def gradient(self, positions: NDArray, beta: float) -> tuple[NDArray, NDArray, NDArray]:
        """As the target's, but zero in the held columns."""
        held = positions[:, self.columns]
        groups = np.split(positions, 1 + np.flatnonzero((held[1:] != held[:-1]).any(axis=1)))
        self.target.workload.count(len(groups))
        found = [self._bound(rows)(len(rows), self._arrays(rows, beta)) for rows in groups]
        prior, likelihood, *parts = map(np.concatenate, zip(*found, strict=True))
        gradient = np.zeros(positions.shape)
        for at, part in zip(self.moving, parts, strict=True):
            gradient[:, self.target.variables[at].columns] = part.reshape(len(part), -1)
        return prior, likelihood, gradient

    def _arrays(self, positions: NDArray, beta: float) -> list[NDArray]:
        arrays = self.target.split(positions)
        return [*(arrays[at] for at in self.moving), np.full(len(positions), beta)]

    def _bound(self, rows: NDArray) -> BoundProgram:
        target, key = self.target, rows[0, self.columns].tobytes()
        if key not in self.recent:
            if len(self.recent) >= fitting(target.footprint.largest, 8):
                del self.recent[next(iter(self.recent))]
            values = (each[0, ...] for each in target.split(rows[:1].copy()))
            held = dict(zip(target.programs.roots, values, strict=True))
            program = target.programs.gradient("numpy", self.moving)
            self.recent[key] = program.bind(target.all_inputs | held)
        return self.recent[key]
