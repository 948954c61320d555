"""Read a model's prediction of its target, for draws of its variables and a choice of rows.

A model's graph was written for its training rows. To predict other rows, they are put in the
training rows' places in its containers. That is right only if each row's outputs are computed from
that row alone, which :meth:`ModelPredictor.row_inputs` tests by resampling the rows and seeing
whether the outputs follow.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from pymc_lupi.errors import LupiError
from pymc_lupi.results.record import Arrays, RowSelection
from pymc_lupi.smc.draws import (
    count_draws,
    counted,
    even_slices,
    is_large,
    side_by_side,
    take,
)
from pymc_lupi.wrapping.formulas import PASS_THE_MODEL, ROWS, is_backend
from pymc_lupi.wrapping.model.compiled import CompiledModel
from pymc_lupi.wrapping.model.programs import remembered
from pymc_lupi.wrapping.predictive import DRAW, TERM
from pymc_lupi.wrapping.rows.groups import (
    NEW_GROUP,
    GroupIndex,
    by_row,
    find_indices,
    with_new_groups,
)
from pymc_lupi.wrapping.rows.outcome import (
    Outcome,
    RowSchema,
    containers_read,
    data_names,
    describe_baked,
    term_inputs,
)

GIVEN = "given prediction"
_CHUNK = 500_000
"""Draws times rows in one evaluation."""
BLOCK_SIZES = (16, 64, 256, 1024)
"""The numbers of rows that a model is shrunk to. Each has its own graph, so there are few."""


@dataclass(frozen=True)
class ModelPredictor:
    """A model that predicts with its own variables.

    New rows are put in the training rows' places, a block at a time, so a raw ``observed=`` array
    cannot fall out of line. For a few new rows, the model is first shrunk if its graph allows.
    """

    compiled: CompiledModel
    target: Outcome
    changes: Arrays = field(default_factory=dict)
    """Containers whose values differ from the compiled model's."""
    memo: dict[str, Any] = field(default_factory=dict, repr=False)
    """What has been worked out from the graph, which other values of the data share."""
    whole: "ModelPredictor | None" = field(default=None, repr=False)
    """The model that this one was shrunk from."""

    @cached_property
    def data(self) -> Arrays:
        """The training values of all containers and observed variables."""
        return self.compiled.data | self.compiled.observed | self.changes

    @property
    def size(self) -> int:
        """The number of training rows."""
        return self.target.rows or 1

    @property
    def training(self) -> RowSelection:
        """All the training rows."""
        return RowSelection(np.arange(self.size))

    @property
    @remembered
    def width(self) -> int:
        """The most numbers that one draw predicts for one row, such as the number of classes."""
        names = [name for name in ("p", "mean") if name in self.target.parameters]
        if not names or self.size == 1:
            return 1
        found = self.evaluate(names, self.probe(1), {}, np.random.default_rng(0))
        return max(1, *(array.size // self.size for array in found.values()))

    @cached_property
    def schema(self) -> RowSchema:
        """What has one entry for each row."""
        return self.whole.schema if self.whole else RowSchema.of(self.compiled, self.target.rows)

    @property
    @remembered
    def indices(self) -> list[GroupIndex]:
        """What says which group each row is in, for each set of varying effects."""
        if self.whole:
            return self.whole.indices
        return find_indices(self.compiled, self.target.name, self.probe())

    @cached_property
    def row_data(self) -> Arrays:
        """The containers and observed variables that have one entry for each row."""
        return {name: self.data[name] for name in self.schema.data}

    def with_data(self, changes: Arrays) -> "ModelPredictor":
        """The same model with other values in some containers."""
        return replace(self, changes=self.changes | changes) if changes else self

    def shrunk(self, count: int) -> "ModelPredictor":
        """The model with room for ``count`` rows and not many more, or else as it is."""
        rows = next((size for size in BLOCK_SIZES if size >= count), self.size)
        if 2 * rows > self.size or self.whole:
            return self
        small = self._shrink(rows)
        return self if small is None else replace(small, changes=self.changes | small.changes)

    def pieces(self, selection: RowSelection) -> list[RowSelection]:
        """The rows as new ones, in pieces that a large model can shrink to; none if it cannot.

        A block of rows then costs its own size, and not that of all the training rows.
        """
        most = max((size for size in BLOCK_SIZES if 2 * size <= self.size), default=0)
        if self.whole or not (most and is_large(self.size) and len(selection.index)):
            return []
        if selection.new and len(selection.index) <= most:
            return []
        small = self._shrink(most)
        if small is None:
            return []
        new = selection.new or {name: self.data[name] for name in small.changes}
        parts = even_slices(len(selection.index), most)
        return [RowSelection(selection.index[part], new) for part in parts]

    @remembered
    def _shrink(self, rows: int) -> "ModelPredictor | None":
        """The model on its first rows alone, if it then still gives them the same outputs."""
        names = self.row_inputs([TERM])
        if names is None:
            return None
        outputs = [TERM, *self.target.parameters]
        values = self.probe()
        rng = np.random.default_rng(0)
        first = {name: self.data[name][:rows] for name in names}
        expected = self.evaluate(outputs, values, {}, rng, slice(rows))
        if self.target.alias and self.target.name in first:
            first[self.target.alias] = first[self.target.name]
        try:
            target = self.target.resized(self.compiled, rows)
            small = ModelPredictor(self.compiled, target, first, whole=self)
            found = small.evaluate(outputs, values, self.changes | first, rng)
            same = all(np.allclose(found[n], expected[n], 1e-9, equal_nan=True) for n in outputs)
        except Exception:  # A graph can hold its number of rows in many ways.
            return None
        return small if same else None

    def outcomes(self, selection: RowSelection) -> np.ndarray:
        """The target's values in those rows."""
        return (selection.new or self.data)[str(self.target.outcome)][selection.index]

    @property
    def classes(self) -> int:
        """How many the target has; 0 unless it is categorical."""
        if not self.target.categorical:
            return 0
        p = self.read(["p"], self.probe(1), self.training, np.random.default_rng(0))["p"][0]
        return 2 if p.ndim == self.outcomes(self.training).ndim else p.shape[-1]

    def column_labels(self, name: str) -> tuple[Any, ...] | None:
        """The coords that name the columns of a container, if it is a matrix that has any."""
        model = self.compiled.model
        dims = model.named_vars_to_dims.get(name) or []
        return model.coords.get(dims[-1]) if len(dims) == 2 else None

    def check_classes(self, selection: RowSelection, whose: str) -> None:
        """Refuse new outcomes that are not among a categorical target's classes."""
        if not (self.target.categorical and self.target.outcome in (selection.new or ())):
            return
        classes = self.classes
        unknown = np.setdiff1d(self.outcomes(selection), np.arange(classes))
        if unknown.size:
            raise LupiError(
                f"{whose} {self.target.outcome!r} must hold the classes 0 to {classes - 1}, "
                f"coded as in training, but it has {unknown[0]}."
            )

    def read(
        self,
        names: Sequence[str],
        values: Arrays,
        selection: RowSelection,
        rng: np.random.Generator,
        *,
        precise: bool = False,
    ) -> Arrays:
        """See :class:`Predictive`."""
        count = len(selection.index)
        pieces = self.pieces(selection) if GIVEN not in values and 2 * count <= self.size else []
        if pieces:
            return side_by_side((self.read(names, values, each, rng) for each in pieces), count)
        if selection.new is None:
            return self.evaluate(names, values, {}, rng, selection.index)
        model = self if GIVEN in values else self.shrunk(count)
        rows = {name: array for name, array in selection.new.items() if self.takes(name)}
        slots = take(rows, np.resize(selection.index, model.size))
        return model.evaluate(names, values, slots, rng, slice(count))

    def forecast(
        self, names: Sequence[str], values: Arrays, selection: RowSelection, seed: int
    ) -> Arrays:
        """The outputs for new rows, by random numbers that depend on the seed alone."""
        return self.read(names, values, selection, np.random.default_rng(seed))

    def takes(self, name: str) -> bool:
        """Whether new rows can bring an array of this name."""
        return name in self.row_data or name in map(by_row, self.data)

    def evaluate(
        self,
        names: Sequence[str],
        values: Arrays,
        data: Arrays,
        rng: np.random.Generator,
        columns: slice | np.ndarray = slice(None),
    ) -> Arrays:
        """The named outputs, with ``data`` in the containers.

        ``values`` may hold containers too, which then have their own rows at each draw, and under
        ``GIVEN`` the prediction that a Risk is to score.
        """
        data = self.changes | data
        marked = {n for n in data if n in self.row_data and (data[n] == NEW_GROUP).any()}
        new = [x for x in self.indices if x.effects and x.name in marked] if marked else []
        if new:
            found = with_new_groups(new, partial(self.evaluate, names), values, data, rng)
            return {name: array[:, columns] for name, array in found.items()}
        data = {name: array for name, array in data.items() if name in self.data}
        if self.target.alias and self.target.name in data:
            data[self.target.alias] = data[self.target.name]
        varying = tuple(name for name in values if name in self.data)
        function = self._function(tuple(names), varying, GIVEN in values)
        parts: dict[str, list[np.ndarray]] = {name: [] for name in names}
        for chunk in self.chunks(values):
            for name, part in zip(names, function(chunk, data, rng), strict=True):
                whole = np.fmax(part, -np.inf) if name == "logp" else part  # NaN is impossible.
                whole = row_sums(whole) if name == TERM else whole
                kept = whole[:, columns]
                # A view of a few rows would keep them all in memory.
                few = isinstance(columns, slice) and 2 * kept.size <= whole.size
                parts[name].append(kept.copy() if few else kept)
        return {name: p[0] if len(p) == 1 else np.concatenate(p) for name, p in parts.items()}

    @remembered
    def _function(self, names: tuple[str, ...], varying: tuple[str, ...], given: bool) -> Callable:
        term = self.compiled.target.graph.terms[self.target.name]
        if self.whole:  # The model's own term has the training rows' shape.
            term = self.target.parameters.get("logp", term)
        outputs = self.target.outputs | {TERM: term}
        cut = {GIVEN: self.target.scored} if given else {}
        return self.compiled.function([outputs[name] for name in names], varying, cut)

    def chunks(self, values: Arrays) -> Iterator[Arrays]:
        """The draws, few enough at a time to evaluate on all the rows."""
        step = max(1, _CHUNK // self.size)
        for start in range(0, count_draws(values), step):
            yield take(values, slice(start, start + step))

    def log_likelihood(self, values: Arrays) -> np.ndarray:
        """The sum of all the likelihood's terms, for each draw."""
        terms = (self.compiled.pointwise(chunk, self.changes) for chunk in self.chunks(values))
        return np.concatenate([sum(row_sums(t).sum(axis=1) for t in c.values()) for c in terms])

    def probe(self, count: int = 4) -> Arrays:
        """A few unremarkable values of the free variables; prior draws can overflow."""
        rng = np.random.default_rng(0)
        positions = self.compiled.target.draw(count, rng).copy()
        for variable in self.compiled.variables:
            if not variable.discrete:
                block = positions[:, variable.columns]
                block[:] = 0.3 * rng.normal(size=block.shape)
        return counted(self.compiled.to_values(positions), count)

    def term_data(self, term: str) -> list[str]:
        """The containers and observed variables that a likelihood term reads."""
        return data_names(self.compiled.model, term_inputs(self.compiled.model, term))

    def reads(self, names: Sequence[str]) -> list[str]:
        """The row-wise containers and observed variables that those outputs are computed from."""
        model = self.compiled.model
        found = containers_read(model, [self.target.outputs[n] for n in names if n != TERM])
        if TERM in names:
            found += self.term_data(self.target.name)
        found = [self.target.name if name == self.target.alias else name for name in found]
        return [name for name in dict.fromkeys(found) if name in self.row_data]

    def row_inputs(self, names: Sequence[str]) -> list[str] | None:
        """The containers to swap so that the outputs are of other rows; None if there are none.

        Rows are resampled in the containers, and the outputs must follow. They do not when data
        are baked into the graph, when a row has its own latent variable, or when the graph takes a
        summary of a container, as ``x / x.max()`` does. A container that only happens to be as long
        as the rows, such as a Gaussian process's anchors, is left alone.
        """
        if self.target.name not in self.schema.terms:
            return None
        candidates = self.reads(names)
        dims = self.compiled.model.named_vars_to_dims
        axis = {name: (dims.get(name) or (None,))[0] for name in candidates}
        choices = [candidates]
        choices += [[n for n in candidates if axis[n] != other] for other in axis.values()]
        choices += [[n for n in candidates if n != other] for other in candidates]
        names = [name for name in names if name != DRAW]
        rising = {name: _rising(self.data[name]) for name in candidates}
        for choice in choices:
            if self._follow(names, choice) and not self._mix(names, choice, rising):
                return choice
        return None

    def _follow(self, names: Sequence[str], inputs: list[str]) -> bool:
        """Whether the outputs follow a resampling of those containers' rows."""
        values = self.probe()
        rng = np.random.default_rng(0)
        index = rng.integers(self.size, size=self.size)
        expected = self.evaluate(names, values, {}, rng, index)
        moved = self.evaluate(names, values, {n: self.data[n][index] for n in inputs}, rng)
        return all(np.allclose(moved[n], expected[n], 1e-6, 1e-9, equal_nan=True) for n in names)

    def _mix(self, names: Sequence[str], inputs: list[str], data: Arrays) -> bool:
        """Whether a row's outputs change when it is the only row that those containers hold.

        A resampling often keeps a column's extremes, and never changes a constant one. Here the
        ``data`` rise from the first row to the last, so those two cannot both keep them.
        """
        values = self.probe(1)
        rng = np.random.default_rng(0)
        with suppress(Exception):  # A made-up value may be no index of the model's.
            expected = self.evaluate(names, values, data, rng)
            for row in (0, -1):
                alone = {name: data[name][np.full(self.size, row)] for name in inputs}
                found = self.evaluate(names, values, data | alone, rng)
                for name in names:
                    own = expected[name][:, [row]]
                    if np.isfinite(own).all() and not np.allclose(found[name], own, 1e-6, 1e-9):
                        return True
        return False


def _rising(array: np.ndarray) -> np.ndarray:
    """The array's rows in order of size. If they are all the same, the last is changed a little."""
    sizes = np.nan_to_num(array, posinf=0, neginf=0).reshape(len(array), -1).sum(axis=1)
    rising = array[np.argsort(sizes)]
    if (array == array[0]).all():
        rising[-1] = 0.9 * array[0] + 0.0123 if array.dtype.kind == "f" else array[0] + 1
    return rising


def row_sums(term: np.ndarray) -> np.ndarray:
    """A term's log densities as (draws, rows). Where they are undefined, they are impossible."""
    rows = term.shape[1] if term.ndim > 1 else 1
    sums = term if term.ndim == 2 else term.reshape(len(term), rows, -1).sum(axis=2)
    return np.where(np.isnan(sums), -np.inf, sums) if np.isnan(sums).any() else sums


def needs_containers(feature: str, model: str, predictor: ModelPredictor) -> LupiError:
    """The error for a feature that must swap a model's data."""
    if is_backend(predictor.compiled.model):
        return LupiError(f"{feature} needs Bambi's formulas. {PASS_THE_MODEL}")
    if ROWS in predictor.compiled.model.coords:
        return LupiError(
            f"{feature} needs each term of the {model}'s formula to be computed from its row "
            "alone, and Bambi bakes the rows into weighted(...) and hsgp(...)."
        )
    needs = f"{feature} needs the {model} to read its rows from pm.Data containers, but"
    baked = describe_baked(predictor.compiled.model, predictor.target.name, predictor.size)
    if baked:
        return LupiError(
            f"{needs} some data are baked in: {'; '.join(baked)}. Wrap each of these, as in "
            'x = pm.Data("x", x), and use the container in its place.'
        )
    return LupiError(
        f"{needs} a row's prediction depends on other rows or on a latent variable of its own. "
        "Take any mean or maximum from the array, and not from its pm.Data."
    )
