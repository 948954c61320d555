"""A pair of Bambi models: its PI, its new rows, its placebo and its kernel, all by column.

A Bambi user thinks in a frame's columns, and the translated models hold *terms* that are computed
from them. The PI is the columns that only the oracle's formula reads. Whatever changes a column,
such as a placebo or a kernel, is followed here by computing its terms again.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pymc_lupi.assessment.placebo import permute_arrays
from pymc_lupi.comparison.pair import Kernel, Marginalization, Pair, named_privileged
from pymc_lupi.errors import LupiError
from pymc_lupi.results.record import Arrays
from pymc_lupi.tables.frames import as_pandas
from pymc_lupi.wrapping.fitted import Fitted
from pymc_lupi.wrapping.formulas import ROWS, is_bambi
from pymc_lupi.wrapping.formulas.design import Container, FormulaDesign, copy_name
from pymc_lupi.wrapping.formulas.terms import Read, as_a_whole
from pymc_lupi.wrapping.formulas.translation import design_of, translate
from pymc_lupi.wrapping.rows.new_rows import log_new_groups


def with_formulas(pair: Pair) -> Pair:
    """The pair with any Bambi model translated, and with what the two formulas imply."""
    never, always = (translate(x) if is_bambi(x) else x for x in (pair.never, pair.always))
    ours = _design(never)
    theirs = _design(always)
    if isinstance(pair.encode, Formulas) or not (ours or theirs):
        return pair
    if any(isinstance(side, Fitted) and not side.live for side in (never, always)):
        return replace(pair, never=never, always=always)
    if not (ours and theirs):
        raise LupiError(
            "One model is Bambi's and the other is not, so nothing says which of their data are "
            "the same. Write both in Bambi, or both in PyMC."
        )
    formulas = Formulas(ours, theirs)
    named = named_privileged(pair)
    if named is not None and set(named) != set(formulas.privileged):
        raise LupiError(
            f"privileged names {list(named)}, but the columns that only the oracle's formula "
            f"reads are {list(formulas.privileged)}. Leave privileged out, or change a formula."
        )
    deploy = pair.deploy
    if isinstance(deploy, Marginalization):
        deploy = replace(
            deploy,
            kernel=deploy.kernel and _ColumnKernel(formulas, deploy.kernel),
            fit=deploy.fit and partial(_fit_by_columns, formulas, deploy.fit),
        )
    learned = ours.learned or theirs.learned
    uncertified = learned and (
        f"The {learned} is fitted to these rows, so no certificate holds. Write it with numbers "
        "that were chosen beforehand."
    )
    return replace(
        pair,
        never=never,
        always=always,
        deploy=deploy,
        privileged=tuple(block.name for block in formulas.privileged_blocks),
        classes=pair.classes or ours.response.classes,
        encode=formulas,
        permute=pair.permute or (formulas.placebo if formulas.privileged else None),
        uncertified=pair.uncertified or uncertified,
    )


def _design(side: Any) -> FormulaDesign | None:
    return design_of(side.live.compiled.model if isinstance(side, Fitted) and side.live else side)


@dataclass(frozen=True, eq=False)
class Formulas:
    """A :attr:`Pair.encode` that takes rows as the frame had them."""

    never: FormulaDesign
    always: FormulaDesign

    @property
    def privileged(self) -> tuple[str, ...]:
        """The columns that only the oracle's formula reads."""
        return tuple(name for name in self.always.columns if name not in self.never.columns)

    @property
    def privileged_blocks(self) -> list[Container]:
        """The containers that are computed from them."""
        return [x for x in self.always.blocks.values() if not x.columns.isdisjoint(self.privileged)]

    def __call__(self, rows: Any) -> Arrays:
        """Encode rows to predict. No PI is read."""
        frame = self._frame(rows, self.never.columns, "The new rows lack")
        return self._encoded(frame, self.never.columns) | self.never.response.to_predict(frame)

    def holdout(self, rows: Any) -> Arrays:
        """Encode rows to score, with their PI if it can be read."""
        response = self.never.response
        outcomes = [name for name in self.never.frame if name in response.columns]
        frame = self._frame(rows, [*self.never.columns, *outcomes], "The rows to score lack")
        found = self._encoded(frame, self.never.columns) | response.scored(frame)
        known = [name for name in self.privileged if name in frame and frame[name].notna().all()]
        with suppress(LupiError):  # Only the oracle needs it.
            found |= self._encoded(frame, [*self.never.columns, *known])
        return found

    def groups(self, containers: Arrays) -> Arrays:
        """What ``groups=`` can name: any column, or a grouping such as ``site:ward``."""
        indices = {
            n.removesuffix("_index"): a for n, a in containers.items() if n.endswith("_index")
        }
        return indices | {name: cells.to_numpy() for name, cells in self.never.frame.items()}

    def check_placebo(self) -> None:
        """Refuse a placebo that would leave some of the PI as it is."""
        baked = sorted(self.always.baked_columns.intersection(self.privileged))
        if baked:
            raise LupiError(
                f"placebo=True cannot permute {baked}, which Bambi bakes into hsgp(...). Write "
                "that term as a spline with bs(...), or leave the placebo out."
            )

    def placebo(self, rng: np.random.Generator) -> Arrays:
        """The PI's terms, computed again from its permuted columns."""
        design = self.always
        copies = {name: block.values for name, block in design.blocks.items()}
        ordinary = [x.values for x in self.never.blocks.values() if x.name.endswith("data")]
        privileged = {name: copies[name] for name in map(copy_name, self.privileged)}
        permuted = permute_arrays(privileged, ordinary, self.never.groupings, rng)
        return self.terms(design.restored(copies | permuted), as_a_whole)

    def terms(self, columns: Mapping[str, Any], read: Read) -> Arrays:
        """The PI's containers, from ordinary and privileged columns."""
        frame = pd.DataFrame(columns)
        return {block.name: block.of(frame, read) for block in self.privileged_blocks}

    def _encoded(self, frame: pd.DataFrame, columns: list[str]) -> Arrays:
        readable = {
            name: (block, design.read)
            for design in (self.always, self.never)
            for name, block in design.blocks.items()
            if block.columns.issubset(columns)
        }
        found = {ROWS: np.zeros(len(frame))}  # Their number, where a formula reads no column.
        for name, (block, read) in readable.items():
            found[name] = block.of(frame, read)
            faults = np.argwhere(~np.isfinite(found[name]))
            if len(faults):
                raise LupiError(
                    f"A term of {sorted(block.columns)} is not finite in row {faults[0, 0]} of "
                    "the new rows. Check that value."
                )
        return found

    def _frame(self, rows: Any, needed: list[str], lack: str) -> pd.DataFrame:
        rows = as_pandas(rows)
        try:
            frame = pd.DataFrame(rows) if isinstance(rows, Mapping) else rows
        except ValueError as error:
            raise LupiError(f"The new rows do not make a table: {error}.") from None
        if not isinstance(frame, pd.DataFrame) or not len(frame):
            raise LupiError(f"New rows must be a DataFrame or a dict with rows of {needed}.")
        missing = [name for name in needed if name not in frame]
        if missing:
            raise LupiError(f"{lack} {missing}; they have {list(frame)}.")
        for name in needed:
            gaps = frame[name].isna()
            if gaps.any():
                raise LupiError(
                    f"{name!r} is missing in row {gaps.argmax()} of the new rows. Fill it in, or "
                    "drop the row."
                )
        frame = frame.assign(**{
            name: _as_levels(frame[name], levels)
            for name, levels in self.always.levels.items()
            if name in frame
        })  # fmt: skip
        for name in self.never.factors & self.never.levels.keys():
            log_new_groups(
                f"{name!r} in the new rows", set(frame[name]) - set(self.never.levels[name])
            )
        return frame


def _as_levels(cells: pd.Series, levels: pd.Index) -> list[Any]:
    """The training levels that the cells spell: a file may give "308" as the number 308."""
    known = {str(level): level for level in levels}
    equal = {level: level for level in levels}  # As 1 is to True.
    return [equal.get(cell, known.get(str(cell), cell)) for cell in cells]


@dataclass(frozen=True, eq=False)
class _ColumnKernel:
    """Shows the user's kernel the ordinary columns, and turns the PI that it draws into terms."""

    formulas: Formulas
    kernel: Kernel
    reads_copies = True

    def __call__(self, rows: Arrays, rng: np.random.Generator) -> Arrays:
        formulas = self.formulas
        columns = formulas.never.restored(rows)
        try:
            drawn = self.kernel(dict(columns), rng)
        except KeyError as error:
            raise LupiError(
                f"The kernel asked for {error}, but its rows hold only {list(columns)}: the "
                "columns of the baseline's formula."
            ) from error
        if not isinstance(drawn, Mapping) or set(formulas.privileged) - set(drawn):
            raise LupiError(f"The kernel must return a dict of {list(formulas.privileged)}.")
        columns |= {name: drawn[name] for name in formulas.privileged}
        return formulas.terms(columns, formulas.always.read)


def _fit_by_columns(formulas: Formulas, fit: Any, rows: Arrays, train: np.ndarray) -> Any:
    kernel = fit(formulas.never.restored(rows) | formulas.always.restored(rows), train)
    return _ColumnKernel(formulas, kernel) if callable(kernel) else None
