"""The terms of a formula in other rows than those that Bambi built them from.

A term is a product of components, and a component is a column or a call.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from pymc_lupi.adapter.formulas.expressions import Expression, matching_rows, same_cells, unwrapped
from pymc_lupi.errors import LupiError

type Read = Callable[[Any, pd.DataFrame], Any]
"""Gives the cells that a component's call returns in the rows of a frame."""


@dataclass(frozen=True, eq=False)
class AsInTraining:
    """A :data:`Read` for new rows, none of which may depend on another."""

    training: pd.DataFrame
    _expressions: dict[str, Expression] = field(default_factory=dict)

    def expression(self, component: Any) -> Expression:
        """The component's call. Refuses one that no longer gives what Bambi built the model of."""
        if component.name not in self._expressions:
            found = Expression(component.call, component.env, self.training)
            if not same_cells(found.value, _training_cells(component)):
                raise LupiError(
                    f"{component.name} no longer gives the values that the model was built from. "
                    "It is random, or something that it reads has changed. Make it a column of "
                    "the model's frame."
                )
            self._expressions[component.name] = found
        return self._expressions[component.name]

    def is_learned(self, component: Any) -> bool:
        """Whether a row's value may owe something to the other training rows."""
        try:
            return is_call(component) and self.expression(component).is_learned
        except Exception:  # What cannot be computed again cannot be vouched for.
            return True

    def __call__(self, component: Any, frame: pd.DataFrame) -> Any:
        return self.expression(component).of(frame)


def as_a_whole(component: Any, frame: pd.DataFrame) -> Any:
    """A :data:`Read` for rows that take the training rows' place, as a placebo's do."""
    return unwrapped(component.call.eval(frame, component.env))


def is_call(component: Any) -> bool:
    """Whether it is a call, and not a column."""
    return hasattr(component, "call")


def term_values(term: Any, frame: pd.DataFrame, read: Read) -> np.ndarray:
    """A term's columns of the design matrix, with the contrasts of the training rows."""
    from formulae.terms.call_resolver import LazyValue

    term = copy(term)
    components = term.components
    term.components = [copy(component) for component in components]
    for component, computed in zip(components, term.components, strict=True):
        if is_call(component):
            computed.call = LazyValue(read(component, frame), None)
    return term.eval_new_data(frame)


def offset_values(term: Any, frame: pd.DataFrame, read: Read) -> np.ndarray:
    """An offset, which may be one number for all rows."""
    return np.broadcast_to(read(term.components[0], frame), len(frame))


def group_codes(term: Any, frame: pd.DataFrame, read: Read) -> np.ndarray:
    """Each row's group in a varying effect, or −1 for one that the training rows did not have."""
    components = term.term.factor.components
    new = [read(each, frame) if is_call(each) else frame[each.name] for each in components]
    positions = matching_rows([_training_cells(each) for each in components], new)
    return np.where(positions < 0, -1, term.group_index[positions])


def _training_cells(component: Any) -> Any:
    return unwrapped(component._intermediate_data)
