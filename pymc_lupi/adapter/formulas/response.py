"""The left side of a Bambi formula: the outcome, and any trials or bounds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_lupi.errors import LupiError
from pymc_lupi.records.rows import Arrays


@dataclass(frozen=True, eq=False)
class Response:
    """Its arrays are keyed by the observed variable's name, with a suffix for all but the first."""

    term: Any

    @property
    def name(self) -> str:
        """That of the observed variable."""
        return str(self.term.alias or self.term.name)

    @property
    def columns(self) -> set[str]:
        """What it reads."""
        return set(self.term.term.var_names)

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
        try:
            values = self._codes(frame) if self.classes else self.term.evaluate_new_data(frame)
        except (ValueError, TypeError, AssertionError) as error:
            raise LupiError(
                f"{self.term.name!r} cannot be read in the new rows: {error}"
            ) from error
        return self._split(np.reshape(values, (len(frame), *np.shape(self.term.data)[1:])))

    def to_predict(self, frame: pd.DataFrame) -> Arrays:
        """What the outcome's distribution needs. A censored one is predicted uncensored."""
        needed = self.training.keys() - {self.name}
        if not needed or self.term.is_censored:
            return {}
        if self.has_trials:
            call = self.term.term.components[0]
            try:
                trials = call.call.args[1].eval(frame, call.env)
            except KeyError:
                raise LupiError(f"The new rows lack the trials of {self.term.name!r}.") from None
            return dict.fromkeys(needed, np.broadcast_to(trials, len(frame)))
        if self.columns <= set(frame):
            return self.scored(frame)
        bounds = {name: self.training[name] for name in needed}
        if all((array == array[0]).all() for array in bounds.values()):
            return {name: np.resize(array, len(frame)) for name, array in bounds.items()}
        raise LupiError(
            f"The new rows need all the columns of {self.term.name!r}, which give each row's "
            "bounds or total."
        )

    @property
    def has_trials(self) -> bool:
        """Whether it counts successes, as ``p(hits, trials)`` does."""
        return self.term.term.kind == "proportion"

    def _codes(self, frame: pd.DataFrame) -> np.ndarray:
        term = self.term.term
        if term.levels is None:
            return (frame[term.components[0].name] == self.term.success).to_numpy(int)
        chosen = np.asarray(term.eval_new_data(frame)).argmax(axis=1)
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
        elif term.is_truncated or term.is_constrained:
            others = {"lower": second, "upper": data[:, 2]}
        elif self.has_trials:
            others = {"trials": second}
        elif not term.is_weighted:
            outcome, others = data, {"trials": data.sum(axis=1)}
        return {self.name: outcome} | {f"{self.name}_{part}": x for part, x in others.items()}
