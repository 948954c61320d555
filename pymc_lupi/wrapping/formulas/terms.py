"""A formula's terms and calls in new rows, computed as they were in training.

A formula can call any function, and the function is handed whole columns. Called on new rows,
``np.mean(x)`` or ``binary(arm)`` would make a row's prediction depend on the rest of the batch. So
each part of a call is read in one of three ways:

1. A part with no entry for each row, such as a mean or a set of knots, keeps its training value.
2. A function of one row at a time is called. The training rows go along, and must get their own
   values back, which shows up a function that only seemed to read one row.
3. Any other function is known only at the arguments that it had in training. A new row with such
   arguments gets that value, and any other row is refused.

A term is a product of components, and a component is a column or a call.
"""

import warnings
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pymc_lupi.errors import LupiError

_TRIED_ALONE = 8
"""How many training rows a function is called on, one by one."""


@dataclass(frozen=True, eq=False)
class Expression:
    """A node of the tree that the ``formulae`` package parses a call into."""

    node: Any
    namespace: Any
    training: pd.DataFrame

    @cached_property
    def value(self) -> Any:
        """What it is in the training rows."""
        return _cells(self.node.eval(self.training, self.namespace), len(self.training))

    @cached_property
    def arguments(self) -> dict[int | str, "Expression"]:
        """By position, and then by keyword."""
        nodes = dict(enumerate(getattr(self.node, "args", ()))) | getattr(self.node, "kwargs", {})
        return {key: Expression(node, self.namespace, self.training) for key, node in nodes.items()}

    @property
    def columns(self) -> set[str]:
        """The frame's columns that it reads."""
        if self.is_column:
            return {self.node.name}
        return {name for argument in self.arguments.values() for name in argument.columns}

    @property
    def is_column(self) -> bool:
        """Whether it only names a column."""
        return getattr(self.node, "name", None) in self.training

    @property
    def has_rows(self) -> bool:
        """Whether it has an entry for each row."""
        return getattr(self.value, "shape", ())[:1] == (len(self.training),)

    @property
    def is_learned(self) -> bool:
        """Whether a row's value owes anything to the other training rows."""
        if self.is_column or not self.columns:
            return False
        if not self.has_rows or getattr(self.node, "stateful_transform", None):
            return True
        return not self._reads_one_row or any(x.is_learned for x in self.arguments.values())

    def of(self, frame: pd.DataFrame) -> Any:
        """What it is in new rows."""
        if self.is_column:
            return frame[self.node.name]
        if not self.has_rows:
            return self.value
        new = {key: each.of(frame) for key, each in self.arguments.items() if each.has_rows}
        if not new:
            raise LupiError(
                f"The formula takes {self.node} from the training rows, and not from a column "
                "that new rows could bring. Make it a column of the model's frame."
            )
        if self._reads_one_row:
            count = len(self.training)
            found = self._call({key: _joined(old, new[key]) for key, old in self._rows.items()})
            if same_cells(_take(found, slice(count)), self.value):
                return _take(found, slice(count, None))
        return self._looked_up(new)

    @property
    def _rows(self) -> dict[int | str, Any]:
        """The training values of the arguments that have an entry for each row."""
        return {key: each.value for key, each in self.arguments.items() if each.has_rows}

    def _call(self, rows: dict[int | str, Any]) -> Any:
        """The function's result, with those arguments replaced."""
        from formulae.terms.call_resolver import LazyValue

        given = {key: LazyValue(rows.get(key, x.value), None) for key, x in self.arguments.items()}
        node = copy(self.node)
        node.args = [value for key, value in given.items() if isinstance(key, int)]
        node.kwargs = {key: value for key, value in given.items() if isinstance(key, str)}
        return _cells(node.eval(None, self.namespace), len(next(iter(rows.values()))))

    @cached_property
    def _reads_one_row(self) -> bool:
        count = len(self.training)
        alone = np.linspace(0, count - 1, _TRIED_ALONE).astype(int)[:, None]
        halves = np.array_split(np.arange(count)[::-1], 2)
        return not any(self._changes_in(subset) for subset in [*alone, *halves])

    def _changes_in(self, subset: np.ndarray) -> bool:
        """Whether those training rows get other values when the function sees only them."""
        # A failure shows nothing: binary(arm, "a") only insists on a row of that arm.
        with (
            suppress(Exception),
            np.errstate(all="ignore"),
            warnings.catch_warnings(action="ignore"),
        ):
            found = self._call({key: _take(old, subset) for key, old in self._rows.items()})
            return not same_cells(found, _take(self.value, subset))
        return False

    def _looked_up(self, new: dict[int | str, Any]) -> Any:
        """The values of the training rows that had the same arguments."""
        positions = matching_rows(list(self._rows.values()), list(new.values()))
        # A lag or a running sum goes by a row's place, so equal arguments say nothing.
        if self._changes_in(np.roll(np.arange(len(self.training)), 1)):
            positions[:] = -1
        if (positions < 0).any():
            raise LupiError(
                f"{self.node} computes each row from the other rows too, so the training rows do "
                f"not say what it is in row {positions.argmin()} of the new rows. Compute it "
                "beforehand as a column, or write its summaries in the formula, as in "
                "I(x / np.max(x)), where they keep their training values."
            )
        return _take(self.value, positions)


def unwrapped(value: Any) -> Any:
    """The cells inside what ``C``, ``offset`` and ``p`` return; any other value as it is."""
    from formulae.categorical import CategoricalBox
    from formulae.transforms import Offset, Proportion

    match value:
        case CategoricalBox():
            return value.data
        case Offset():
            return value.x
        case Proportion():
            return value.eval()
    return value


def matching_rows(old: list[Any], new: list[Any]) -> np.ndarray:
    """For each new row, an old one with the same cells in all of those arrays, or else −1."""
    known = {cells: position for position, cells in enumerate(_tuples(old))}
    return np.array([known.get(cells, -1) for cells in _tuples(new)])


def same_cells(found: Any, expected: Any) -> bool:
    """Numbers may differ by the rounding of a column in single precision."""
    found = np.asarray(found)
    expected = np.asarray(expected)
    if found.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(found, expected)
    size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(found.astype(float), expected, 0, 1e-6 * size, equal_nan=True)


def _tuples(arrays: list[Any]) -> list[tuple[Any, ...]]:
    table = np.column_stack([np.asarray(array, object) for array in arrays])
    return [tuple(row) for row in table]


def _cells(value: Any, rows: int) -> Any:
    """A call's result as plain cells. A term keeps the levels and contrasts that it was given."""
    return np.asarray(value) if isinstance(value, list) and len(value) == rows else unwrapped(value)


def _take(values: Any, index: slice | np.ndarray) -> Any:
    return getattr(values, "iloc", values)[index]


def _joined(old: Any, new: Any) -> Any:
    """Of the type that the function was given in training. Categories keep their order."""
    if isinstance(old, np.ndarray):
        return np.concatenate([old, new])
    if isinstance(old, pd.DataFrame):
        return pd.concat([old, new], ignore_index=True)
    old = pd.Series(old)
    new = pd.Series(new)
    if old.dtype == "category" and new.isin(old.cat.categories).all():
        new = new.astype(old.dtype)
    return pd.concat([old, new], ignore_index=True)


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
