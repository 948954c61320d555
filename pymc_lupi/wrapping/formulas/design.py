"""The arrays that a Bambi model computes from a frame, for both sides of its formula.

Bambi bakes its design matrices into the graph. Here each term's array is kept with the function
that computes it in other rows, so that the translated model can read it from a container.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from pymc_lupi.errors import LupiError, explained
from pymc_lupi.results.record import Arrays
from pymc_lupi.wrapping.formulas.terms import (
    AsInTraining,
    Read,
    group_codes,
    is_call,
    offset_values,
    term_values,
)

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
        return label(self.term)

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
        for part, place in self._given().items():
            argument = self.read.expression(self._component).arguments[place]
            missing = sorted(argument.columns - set(frame))
            if missing:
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

    @property
    def _component(self) -> Any:
        """The column or the call that the formula has on its left."""
        return self.term.term.components[0]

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
        if not (self.has_trials or self.is_truncated):
            return {}
        parts = ["trials"] if self.has_trials else ["lower", "upper"]
        call = self._component.call
        written = dict(enumerate(call.args)) | call.kwargs
        places = {place for place, argument in written.items() if str(argument) != "None"}
        return {part: place for part in parts for place in _PLACES[part] if place in places}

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
        part = self._component
        cells = self.read(part, frame) if is_call(part) else frame[part.name]
        return np.asarray(cells, float)

    def _codes(self, frame: pd.DataFrame) -> np.ndarray:
        term = self.term.term
        if term.levels is None:
            return (frame[self._component.name] == self.term.success).to_numpy(int)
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
            outcome = data
            others = {"trials": data.sum(axis=1)}
        return {self.name: outcome} | {container_name(self.name, k): x for k, x in others.items()}


@dataclass(frozen=True, eq=False)
class Container:
    """One container's values."""

    name: str
    columns: frozenset[str]
    """The frame's columns that it is computed from."""
    values: np.ndarray
    compute: Callable[[pd.DataFrame, Read], Any]

    def of(self, frame: pd.DataFrame, read: Read) -> np.ndarray:
        """Its values in other rows."""
        problem = f"The formula cannot be computed from {sorted(self.columns)} in the new rows"
        with explained(problem), np.errstate(all="ignore"):  # A formula can call any function.
            found = np.asarray(self.compute(frame, read)).astype(self.values.dtype)
        return found.reshape(len(frame), *self.values.shape[1:])


@dataclass(frozen=True, eq=False)
class FormulaDesign:
    """A built Bambi model's terms, as the containers that hold their rows."""

    model: Any

    @cached_property
    def response(self) -> Response:
        """The left side of the formula."""
        return Response(self.model.response_term, self.read)

    @cached_property
    def read(self) -> AsInTraining:
        """Computes the formulas' calls in new rows."""
        return AsInTraining(self.frame)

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
        data, outcomes = self.model.data, self.model.response_term.term.var_names
        return data.dropna(subset=[name for name in data if name in (*self.columns, *outcomes)])

    @cached_property
    def levels(self) -> dict[str, pd.Index]:
        """Those of each column that is used as a category or a group, or that holds no numbers."""
        named = {name for each in self._parts if _is_category(each) for name in each.var_names}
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
    def baked_columns(self) -> set[str]:
        """The columns of the Gaussian processes, whose arrays stay in Bambi's graph."""
        terms = [term for each in self.components for term in each.hsgp_terms.values()]
        return {name for term in terms for name in term.term.var_names}

    @property
    def groupings(self) -> list[np.ndarray]:
        """Each row's group, for each set of varying effects."""
        return [term.group_index for term in self._varying]

    @cached_property
    def blocks(self) -> dict[str, Container]:
        """The terms, then the columns themselves, which a kernel and a placebo need."""
        found = [block for component in self.components for block in self._blocks(component)]
        for name in self.columns:
            numbers = partial(self._numbers, name)
            found.append(
                Container(copy_name(name), frozenset([name]), numbers(self.frame), numbers)
            )
        return {block.name: block for block in found}

    def means(self, component: Any) -> list[tuple[Any, np.ndarray]]:
        """Each common term with what Bambi subtracts from it, if it centres them."""
        if not self.is_centred(component):
            return []
        return [(term, _matrix(term.data).mean(axis=0)) for term in component.common_terms.values()]

    def is_centred(self, component: Any) -> bool:
        """Whether the intercept that is sampled is that at the predictors' means."""
        return bool(self.model.center_predictors and component.intercept_term)

    def restored(self, copies: Arrays) -> dict[str, Any]:
        """The columns whose copies are among those containers, as the frame had them."""
        found = {
            name: copies[copy_name(name)] for name in self.columns if copy_name(name) in copies
        }
        for name in found.keys() & self._coded:
            found[name] = np.array([*self.levels[name], None], object)[found[name].astype(int)]
        return found

    @property
    def learned(self) -> str | None:
        """What was fitted to the rows, as a spline's knots are, or Bambi's own priors."""
        for part in self._both_sides:
            if self.read.is_learned(part):
                return f"term {part.name}"
        scaled = self.model.parameters[self.model.family.likelihood.parent].terms.values()
        for term in scaled if self.model.auto_scale else ():
            if getattr(term.prior, "auto_scale", False):
                return f"default prior of {term.name}"
        return None

    @cached_property
    def digest(self) -> str:
        """A hash of the levels, and of the columns that a term was fitted to, in any row order."""
        parts = self._both_sides
        digest = hashlib.sha256(repr([each.levels for each in parts]).encode())
        for part in filter(self.read.is_learned, parts):
            columns = [name for name in sorted(part.var_names) if name in self.frame]
            numbers = self.frame[columns].select_dtypes("number").astype("float32")
            cells = self.frame[columns].assign(**numbers)
            digest.update(np.sort(pd.util.hash_pandas_object(cells, index=False)).tobytes())
        return digest.hexdigest()[:16]

    def data_name(self, component: Any, term: Any) -> str:
        """The container of a common term. A pair shares it only if both models centre it alike."""
        return container_name(term.name, "centered_data" if self.is_centred(component) else "data")

    @cached_property
    def _coded(self) -> set[str]:
        """The columns whose copies hold codes. One that is a number too may take new values."""
        numbers = {name for x in self._parts if not _is_category(x) for name in x.var_names}
        return {n for n in self.levels if n not in numbers or self.frame[n].dtype.kind not in "iuf"}

    @property
    def _parts(self) -> list[Any]:
        """The components of all the terms on the right."""
        products = [term.term.factor for term in self._varying]
        products += [getattr(term.term, "expr", term.term) for term in self._terms]
        return [part for product in products for part in getattr(product, "components", ())]

    @property
    def _both_sides(self) -> list[Any]:
        return [*self.response.term.term.components, *self._parts]

    @property
    def _terms(self) -> list[Any]:
        return [term for component in self.components for term in component.terms.values()]

    @property
    def _varying(self) -> list[Any]:
        return [term for each in self.components for term in each.group_specific_terms.values()]

    def _blocks(self, component: Any) -> Iterator[Container]:
        means = dict(self.means(component))
        for term in component.common_terms.values():
            mean = means.get(term, 0.0)
            compute = partial(_centred, term.term, mean)
            values = _matrix(term.data) - mean
            yield Container(self.data_name(component, term), self._read(term.term), values, compute)
        for term in component.offset_terms.values():
            values = np.ravel(term.data).astype(float)
            compute = partial(offset_values, term.term)
            yield Container(container_name(term.name), self._read(term.term), values, compute)
        for term in component.group_specific_terms.values():
            factor, slope = term.term.factor, term.term.expr
            compute = partial(group_codes, term)
            yield Container(index_name(term), self._read(factor), term.group_index, compute)
            if term.kind != "intercept":
                values = _matrix(term.predictor)
                compute = partial(term_values, slope)
                values = values if len(term.coords) > 1 else values.ravel()
                yield Container(container_name(term.name), self._read(slope), values, compute)

    def _read(self, term: Any) -> frozenset[str]:
        return frozenset(term.var_names).intersection(self.columns)

    def _numbers(self, name: str, frame: pd.DataFrame, _: Read | None = None) -> np.ndarray:
        if name in self._coded:
            return pd.Index(list(self.levels[name])).get_indexer(list(frame[name])) * 1.0
        return frame[name].to_numpy(float)


def copy_name(column: str) -> str:
    """The container that holds a column itself. A coefficient already has the column's name."""
    return container_name(column, "column")


def label(term: Any) -> str:
    """The name of a term's variable in the model."""
    return str(term.alias or term.name)


def index_name(term: Any) -> str:
    """The container that holds each row's group in a varying effect."""
    return container_name(term.term.factor.name, "index")


def _matrix(values: Any) -> np.ndarray:
    return np.asarray(values, float).reshape(len(values), -1)


def _centred(term: Any, mean: np.ndarray | float, frame: pd.DataFrame, read: Read) -> np.ndarray:
    return _matrix(term_values(term, frame, read)) - mean


def _is_category(part: Any) -> bool:
    """Whether it takes a column's own cells for levels, with or without naming its contrasts."""
    if part.kind != "categoric":
        return False
    if not is_call(part):
        return True
    of_column = all(hasattr(argument, "name") for argument in part.call.args[:1])
    return part.call.callee in ("C", "S", "T") and of_column
