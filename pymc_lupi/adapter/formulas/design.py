"""The arrays that a Bambi model computes from a frame, for its training rows and for new ones."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from pymc_lupi.adapter.formulas.response import Response
from pymc_lupi.errors import LupiError
from pymc_lupi.records.rows import Arrays


@dataclass(frozen=True, eq=False)
class Block:
    """One container's values."""

    name: str
    columns: frozenset[str]
    """The frame's columns that it is computed from."""
    values: np.ndarray
    compute: Callable[[pd.DataFrame], Any]

    def of(self, frame: pd.DataFrame) -> np.ndarray:
        """Its values in other rows."""
        try:
            with np.errstate(all="ignore"):
                found = np.asarray(self.compute(frame)).astype(self.values.dtype)
        except Exception as error:  # A formula can call any function.
            raise LupiError(
                f"The formula cannot be computed from {sorted(self.columns)} in the new rows "
                f"({type(error).__name__}: {error})"
            ) from error
        return found.reshape(len(frame), *self.values.shape[1:])


@dataclass(frozen=True, eq=False)
class Design:
    """A built Bambi model's terms, as blocks."""

    model: Any

    @cached_property
    def response(self) -> Response:
        """The left side of the formula."""
        return Response(self.model.response_term)

    @property
    def components(self) -> list[Any]:
        """The parameters that have a formula."""
        return list(self.model.conditional_parameters.values())

    @cached_property
    def columns(self) -> list[str]:
        """What the right sides read, in the frame's order."""
        read = {name for term in self._terms for name in term.term.var_names}
        return [name for name in self.model.data if name in read]

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The training rows, without those that ``dropna`` left out."""
        data = self.model.data
        return data.dropna(subset=[n for n in data if n in (*self.columns, *self.response.columns)])

    @cached_property
    def levels(self) -> dict[str, pd.Index]:
        """Those of each column that is not used as a number."""
        parts = [term.term.factor for term in self._varying]
        parts += [getattr(term.term, "expr", term.term) for term in self._terms]
        named = {
            name
            for part in parts
            for each in getattr(part, "components", ())
            if each.kind == "categoric" and _is_plain(each)
            for name in each.var_names
        }
        return {
            name: pd.Index(self.frame[name].value_counts().loc[lambda counts: counts > 0].index)
            for name in self.columns
            if name in named or self.frame[name].dtype.kind not in "iuf"
        }

    @property
    def factors(self) -> set[str]:
        """The columns that say which group a row is in."""
        return {name for term in self._varying for name in term.term.factor.var_names}

    @property
    def groupings(self) -> list[np.ndarray]:
        """Each row's group, for each set of varying effects."""
        return [term.group_index for term in self._varying]

    @cached_property
    def blocks(self) -> dict[str, Block]:
        """The terms, then the columns themselves, which a kernel and a placebo need."""
        found = [block for component in self.components for block in self._blocks(component)]
        for name in self.columns:
            read = partial(self._numbers, name)
            found.append(Block(copy_name(name), frozenset([name]), read(self.frame), read))
        return {block.name: block for block in found}

    def common(self, component: Any) -> list[Block]:
        """The blocks that stand side by side in a component's design matrix."""
        return [self.blocks[self._name(component, term)] for term in self._common(component)]

    def means(self, component: Any) -> list[tuple[Any, np.ndarray]]:
        """Each common term with what Bambi subtracts from it, if it centres them."""
        if not self.is_centred(component):
            return []
        return [(term, _matrix(term.data).mean(axis=0)) for term in self._common(component)]

    def is_centred(self, component: Any) -> bool:
        """Whether the intercept that is sampled is that at the predictors' means."""
        return bool(self.model.center_predictors and component.intercept_term)

    def restored(self, copies: Arrays) -> dict[str, Any]:
        """The columns whose copies are among those containers, as the frame had them."""
        found = {
            name: copies[copy_name(name)] for name in self.columns if copy_name(name) in copies
        }
        for name in found.keys() & self.levels.keys():
            found[name] = np.array([*self.levels[name], None], object)[found[name].astype(int)]
        return found

    @property
    def learned_term(self) -> str | None:
        """A term whose transform was fitted to the rows, as a spline's knots are."""
        for term in self._terms:
            parts = getattr(getattr(term.term, "expr", term.term), "components", ())
            if any(_is_stateful(getattr(part, "call", None)) for part in parts):
                return str(term.name)
        return None

    @property
    def _terms(self) -> list[Any]:
        return [term for component in self.components for term in component.terms.values()]

    @property
    def _varying(self) -> list[Any]:
        return [term for each in self.components for term in each.group_specific_terms.values()]

    def _common(self, component: Any) -> list[Any]:
        return list(component.common_terms.values())

    def _name(self, component: Any, term: Any) -> str:
        """The two models of a pair share a container only if it has the same values in both."""
        return f"{term.name}_{'centered_' * self.is_centred(component)}data"

    def _blocks(self, component: Any) -> Iterator[Block]:
        means = dict(self.means(component))
        for term in self._common(component):
            mean = means.get(term, 0.0)
            compute = partial(_centred, term.term, mean)
            values = _matrix(term.data) - mean
            yield Block(self._name(component, term), self._read(term.term), values, compute)
        for term in component.offset_terms.values():
            values, compute = np.ravel(term.data) * 1.0, term.term.eval_new_data
            yield Block(f"{term.name}_data", self._read(term.term), values, compute)
        for term in component.group_specific_terms.values():
            factor, slope = term.term.factor, term.term.expr
            compute = partial(_codes, term, self.frame)
            yield Block(f"{factor.name}_index", self._read(factor), term.group_index, compute)
            if term.kind != "intercept":
                values = np.asarray(term.predictor, float)
                yield Block(f"{term.name}_data", self._read(slope), values, slope.eval_new_data)

    def _read(self, term: Any) -> frozenset[str]:
        return frozenset(term.var_names).intersection(self.columns)

    def _numbers(self, name: str, frame: pd.DataFrame) -> np.ndarray:
        if name in self.levels:
            return pd.Index(list(self.levels[name])).get_indexer(list(frame[name])) * 1.0
        return frame[name].to_numpy(float)


def copy_name(column: str) -> str:
    """The container that holds a column itself. A coefficient already has the column's name."""
    return f"{column}_column"


def _matrix(values: Any) -> np.ndarray:
    return np.asarray(values, float).reshape(len(values), -1)


def _centred(term: Any, mean: np.ndarray | float, frame: pd.DataFrame) -> np.ndarray:
    return _matrix(term.eval_new_data(frame)) - mean


def _codes(term: Any, training: pd.DataFrame, frame: pd.DataFrame) -> np.ndarray:
    """−1 for a group that the training rows did not have."""
    factor = term.term.factor
    if not all(map(_is_plain, factor.components)):
        return _matrix(factor.eval_new_data(frame)).argmax(axis=1)
    columns = [name for name in training if name in factor.var_names]
    old, new = (rows[columns].itertuples(index=False, name=None) for rows in (training, frame))
    known = dict(zip(old, term.group_index, strict=True))
    return np.array([known.get(group, -1) for group in new])


def _is_plain(component: Any) -> bool:
    """Whether it is a column, or one with its contrasts named, and not a function of a number."""
    call = getattr(component, "call", None)
    return call is None or call.callee in ("C", "S", "T")


def _is_stateful(call: Any) -> bool:
    arguments = [*getattr(call, "args", ()), *getattr(call, "kwargs", {}).values()]
    return bool(getattr(call, "stateful_transform", None)) or any(map(_is_stateful, arguments))
