"""The left side of a Bambi formula: the outcome, and any trials or bounds."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_lupi.adapter.formulas.expressions import Expression
from pymc_lupi.adapter.formulas.terms import AsInTraining, is_call, term_values
from pymc_lupi.errors import LupiError
from pymc_lupi.records.rows import Arrays

_PLACES = {"trials": (1, "trials"), "lower": (1, "lb"), "upper": (2, "ub")}
"""The position and the keyword of each argument, in ``p(...)`` and in ``truncated(...)``."""


def container_name(owner: str, part: str = "data") -> str:
    """PyMC allows no slash in a name, and a term may hold a division."""
    return f"{owner.replace('/', '÷')}_{part}"


@dataclass(frozen=True, eq=False)
class Response:
    """Its arrays are keyed by the observed variable's name, with a suffix for all but the first."""

    term: Any
    read: AsInTraining

    @property
    def name(self) -> str:
        """That of the observed variable."""
        return str(self.term.alias or self.term.name)

    @property
    def columns(self) -> set[str]:
        """What it reads."""
        return set(self.term.term.var_names).intersection(self.read.training)

    @property
    def training(self) -> Arrays:
        """The arrays of the training rows."""
        return self._split(np.asarray(self.term.data))

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The labels of the classes 0, 1, ..., if the outcome has labels."""
        if not self.term.categorical:
            return None
        levels, success = self.term.levels, self.term.success
        if success is not None:
            others = [level for level in levels or () if level != success]
            levels = [others[0] if len(others) == 1 else f"not {success}", success]
        return tuple(x.item() if isinstance(x, np.generic) else x for x in levels)

    def scored(self, frame: pd.DataFrame) -> Arrays:
        """All the arrays of new rows that have their outcome."""
        if self.term.is_weighted:
            raise LupiError("Bambi bakes the rows into weighted(...), so no others can be scored.")
        with self._reading():
            values = self._codes(frame) if self.classes else self._cells(frame)
            return self._split(np.reshape(values, (len(frame), *np.shape(self.term.data)[1:])))

    def to_predict(self, frame: pd.DataFrame) -> Arrays:
        """What the outcome's distribution needs. A censored one is predicted uncensored."""
        total = container_name(self.name, "trials")
        if total in self.training and not self.has_trials:
            return {total: self._totals(frame, self.training[total])}
        found = {}
        for part, argument in self._arguments().items():
            if missing := sorted(argument.columns - set(frame)):
                raise LupiError(f"The new rows lack {missing}, which {self.term.name!r} reads.")
            with self._reading():
                values = np.broadcast_to(argument.of(frame), len(frame))
            found[container_name(self.name, part)] = values
        return found

    @property
    def has_trials(self) -> bool:
        """Whether it counts successes, as ``p(hits, trials)`` does."""
        return self.term.term.kind == "proportion"

    @property
    def is_truncated(self) -> bool:
        """Whether its distribution is cut off at bounds."""
        return bool(self.term.is_truncated or self.term.is_constrained)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):
                yield
        except LupiError:
            raise
        except Exception as error:  # A formula can call any function.
            raise LupiError(
                f"{self.term.name!r} cannot be read in the new rows: {error}"
            ) from error

    def _given(self) -> dict[str, int | str]:
        """Where the formula writes the trials or the bounds, of those that it has."""
        parts = ["trials"] if self.has_trials else ["lower", "upper"] if self.is_truncated else []
        if not parts:
            return {}
        call = self.term.term.components[0].call
        written = dict(enumerate(call.args)) | call.kwargs
        places = {place for place, argument in written.items() if str(argument) != "None"}
        return {part: place for part in parts for place in _PLACES[part] if place in places}

    def _arguments(self) -> dict[str, Expression]:
        component = self.term.term.components[0]
        return {
            part: self.read.expression(component).arguments[place]
            for part, place in self._given().items()
        }

    def _totals(self, frame: pd.DataFrame, training: np.ndarray) -> np.ndarray:
        """A multinomial's total has no column of its own, so rows to predict may well lack it."""
        if self.columns <= set(frame):
            with self._reading():
                return self._cells(frame).sum(axis=1)
        if (training != training[0]).any():
            raise LupiError(
                f"The new rows need all the columns of {self.term.name!r}, which give each row's "
                "total."
            )
        return np.full(len(frame), training[0])

    def _cells(self, frame: pd.DataFrame) -> np.ndarray:
        part = self.term.term.components[0]
        cells = self.read(part, frame) if is_call(part) else frame[part.name]
        return np.asarray(cells, float)

    def _codes(self, frame: pd.DataFrame) -> np.ndarray:
        term = self.term.term
        if term.levels is None:
            return (frame[term.components[0].name] == self.term.success).to_numpy(int)
        chosen = np.asarray(term_values(term, frame, self.read)).argmax(axis=1)
        return (
            chosen if self.term.success is None else chosen == term.levels.index(self.term.success)
        )

    def _split(self, data: np.ndarray) -> Arrays:
        term, others = self.term, {}
        if data.ndim == 1 or data.shape[1] == 1:
            return {self.name: data.ravel()}
        outcome, second = data[:, 0], data[:, 1]
        if term.is_censored:
            others["lower"] = np.where(second == -1, outcome, -np.inf)
            others["upper"] = np.where(second == 1, outcome, np.inf)
        elif self.is_truncated or self.has_trials:
            others = {part: data[:, _PLACES[part][0]] for part in self._given()}
        elif not term.is_weighted:
            outcome, others = data, {"trials": data.sum(axis=1)}
        return {self.name: outcome} | {container_name(self.name, k): x for k, x in others.items()}
