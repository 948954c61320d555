"""The checked training rows that every builder starts from, and the reading of new ones.

A user's arrays and frames are encoded here: text becomes indicators, and numbers stay as they are.
A table's columns are encoded already, so they come as ``EncodedColumns`` and pass straight through.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pymc_lupi.comparison.pair import Deploy, Pair
from pymc_lupi.errors import LupiError
from pymc_lupi.methods.building.scaling import StandIn
from pymc_lupi.methods.building.terms import CLASSES, Likelihood, PymcModel
from pymc_lupi.results.record import Arrays
from pymc_lupi.results.table import Column
from pymc_lupi.solvers import checks
from pymc_lupi.tables.dataset import Dataset
from pymc_lupi.tables.encoding import encode_column
from pymc_lupi.tables.fingerprints import is_standardised, standardised_on_these_rows
from pymc_lupi.tables.frames import as_pandas

type Blanks = Literal["refuse", "keep", "zero", "flag"]

MIN_ROWS = 4
_NUMBERS = ("floating", "integer", "mixed-integer-float", "boolean", "decimal", "empty")


@dataclass(frozen=True)
class Columns:
    """The columns of ``x`` or ``x_star``. ``named`` says whether the labels are the user's own."""

    block: str
    columns: dict[Any, Column]
    named: bool

    @classmethod
    def learn(cls, values: Any, block: str) -> "Columns":
        """Note the labels and the levels of the training rows."""
        frame = _as_frame(values, block)
        _check_distinct(frame.columns, block)
        named = _is_named(frame)
        columns = {k: _column(frame[k], str(k) if named else f"{block}{k}", block) for k in frame}
        return cls(block, columns, named)

    @property
    def names(self) -> list[str]:
        """One name for each column of numbers."""
        return [label for column in self.columns.values() for label in column.labels]

    def read(self, values: Any) -> np.ndarray:
        """The rows as floats, with NaN where a value is missing."""
        frame = _as_frame(values, self.block)
        if self.named and _is_named(frame):
            missing = [label for label in self.columns if label not in frame.columns]
            if missing:
                raise LupiError(f"The new rows lack these columns of `{self.block}`: {missing}.")
            frame = frame[list(self.columns)]
        if frame.shape[1] != len(self.columns):
            raise LupiError(
                f"`{self.block}` had {len(self.columns)} columns in training, but the new rows "
                f"have {frame.shape[1]}. Give them as (rows, {len(self.columns)})."
            )
        blocks = [self._encode(frame.iloc[:, i], label) for i, label in enumerate(self.columns)]
        return np.hstack([np.empty((len(frame), 0)), *blocks])

    def complete(self, values: Any) -> np.ndarray:
        """The rows as floats, with nothing missing."""
        return checks.finite(self.read(values), self.block)

    def _encode(self, cells: pd.Series, label: Any) -> np.ndarray:
        column, where = self.columns[label], f"Column {label!r} of `{self.block}`"
        levels = column.levels
        if levels:
            codes = np.select([cells.isin([level]) for level in levels], range(len(levels)), -1)
            new = cells[cells.notna() & (codes < 0)]
            if len(new):
                raise LupiError(f"{where} has the new level {new.iloc[0]!r}; use one of {levels}.")
            return encode_column(column, codes)
        try:
            return encode_column(column, pd.to_numeric(cells).to_numpy(float, na_value=np.nan))
        except (TypeError, ValueError) as error:
            raise LupiError(f"{where} must hold numbers: {error}.") from None


class _TableColumns(Columns):
    """Columns whose rows always arrive encoded, by the table's own encoder."""

    def read(self, values: Any) -> np.ndarray:
        return values


class EncodedColumns(NamedTuple):
    """The training rows of ``x`` or ``x_star`` as numbers, and how to read new ones."""

    columns: Columns
    values: np.ndarray


def encoded(data: Dataset) -> tuple[Any, Any]:
    """A table's ``x`` and ``x_star``, in the form that a builder takes without encoding again."""

    def block(name: str, columns: tuple[Column, ...], values: np.ndarray) -> EncodedColumns:
        labels = [label for column in columns for label in column.labels]
        _check_distinct(pd.Index(labels), name)
        numbers = {label: _number(label) for label in labels}
        return EncodedColumns(_TableColumns(name, numbers, named=False), values)

    record = data.record
    return block("x", record.features, data.x), block("x_star", record.privileged, data.x_star)


def _encode_training(values: Any, block: str) -> EncodedColumns:
    if isinstance(values, EncodedColumns):
        return values
    columns = Columns.learn(values, block)
    return EncodedColumns(columns, columns.read(values))


def _check_distinct(labels: pd.Index, block: str) -> None:
    if labels.has_duplicates:
        label = labels[labels.duplicated()][0]
        raise LupiError(f"`{block}` has two columns named {label!r}. Rename or drop one.")


def _number(name: str) -> Column:
    return Column(name, "number", (0.0,), 1.0)


def _as_frame(values: Any, block: str) -> pd.DataFrame:
    """Rows as a DataFrame; a vector is one column."""
    values = as_pandas(values)
    if isinstance(values, pd.DataFrame | pd.Series):
        return pd.DataFrame(values).infer_objects()
    array = values if isinstance(values, np.ndarray) else np.array(values, dtype=object)
    if array.ndim not in (1, 2):
        raise LupiError(f"`{block}` must be an array or a DataFrame of shape (rows, columns).")
    return pd.DataFrame(array).infer_objects()


def _is_named(frame: pd.DataFrame) -> bool:
    return list(frame.columns) != list(range(frame.shape[1]))


def _column(column: pd.Series, name: str, block: str) -> Column:
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind in _NUMBERS:
        return _number(name)
    where = f"Column {column.name!r} of `{block}`"
    if kind not in ("string", "categorical"):
        raise LupiError(f"{where} must hold either real numbers or strings, one in each row.")
    ordered = kind == "categorical" and column.cat.ordered
    present = column.dropna().unique()
    levels = tuple(present.sort_values() if ordered else sorted(present, key=str))
    if len(levels) > checks.MAX_CLASSES:
        raise LupiError(
            f"{where} is text with {len(levels)} levels, and the limit is {checks.MAX_CLASSES}. "
            "Convert it to numbers, merge rare levels, or let `lupi.from_table` read it."
        )
    return Column(name, "category", (0.0,) * len(levels), 1.0, levels)


@dataclass(frozen=True)
class Encoder:
    """Reads new rows into the arrays ``x``, ``x_star`` and ``y``. It holds no training rows.

    Blanks in the PI are refused, kept as NaN, or set to zero. ``"flag"`` also adds a column that
    marks their rows, which can then have a noise level of their own.
    """

    features: Columns
    privileged: Columns
    outcome: Likelihood
    target_label: Any = "y"
    blanks: Blanks = "refuse"

    def __call__(self, rows: Any) -> Arrays:
        """``x`` is required. The PI and the target are left out unless they are complete.

        Arrays to predict often have blanks there. A holdout without its target is refused later.
        """
        rows = as_pandas(rows)
        if not isinstance(rows, Mapping | pd.DataFrame):
            rows = {"x": rows}
        x = self._find(rows, self.features)
        if x is None and not isinstance(rows, pd.DataFrame) and not self.features.named:
            raise LupiError('The new rows need the key "x", as in {"x": new_x, "y": new_y}.')
        encoded = {"x": self.features.complete(pd.DataFrame(rows) if x is None else x)}
        x_star = self._privileged(rows)
        if x_star is not None:
            encoded["x_star"] = x_star
        y = next((rows[key] for key in (self.target_label, "y") if key in rows), None)
        if y is not None and not np.any(pd.isna(y)):
            encoded["y"] = self.outcome.read(y)
        checks.same_rows(**encoded)
        return encoded

    def _privileged(self, rows: Any) -> np.ndarray | None:
        found = self._find(rows, self.privileged)
        if found is None:
            return None
        try:
            values = self.privileged.read(found)
        except LupiError:
            return None
        unusable = ~np.isfinite(values) if self.blanks == "refuse" else np.isinf(values)
        return None if unusable.any() else self.fill(values)

    def fill(self, x_star: np.ndarray) -> np.ndarray:
        """The PI with its blanks treated."""
        if self.blanks == "flag":
            x_star = np.column_stack([x_star, np.isnan(x_star).any(axis=1)])
        return x_star if self.blanks == "keep" else np.nan_to_num(x_star)

    @staticmethod
    def _find(rows: Any, columns: Columns) -> Any:
        if columns.named and all(label in rows for label in columns.columns):
            return pd.DataFrame({label: np.asarray(rows[label]) for label in columns.columns})
        return rows.get(columns.block)


@dataclass(frozen=True, eq=False)
class BuilderRows:
    """BuilderRows rows as arrays. ``x_star`` is NaN where the PI was declared not known."""

    x: np.ndarray
    x_star: np.ndarray
    y: np.ndarray
    encoder: Encoder
    set_aside: int = 0
    uncertified: str | None = None

    @classmethod
    def read(
        cls,
        x: Any,
        x_star: Any,
        y: ArrayLike,
        family: str | None,
        allowed: tuple[str, ...] = ("normal", *CLASSES),
        known: ArrayLike | None = None,
        *,
        gaps: bool = False,
    ) -> "BuilderRows":
        """Check and encode a builder's arguments. With ``gaps``, any blank PI is not known."""
        x, x_star, y = as_pandas(x), as_pandas(x_star), as_pandas(y)
        outcome = Likelihood.learn(y, family, allowed)
        features, inputs = _encode_training(x, "x")
        privileged, extra = _encode_training(x_star, "x_star")
        inputs, target = checks.finite(inputs, "x"), outcome.read(y)
        checks.same_rows(x=inputs, x_star=extra, y=target)
        _check_aligned(x, x_star, y)
        if len(target) < MIN_ROWS:
            raise LupiError(f"There are {len(target)} rows, and a model needs {MIN_ROWS} or more.")
        if not extra.shape[1]:
            raise LupiError("`x_star` has no column that varies. Give the privileged columns.")
        measured = ~np.isnan(extra) if gaps else np.ones(extra.shape, dtype=bool)
        if known is not None:
            measured = _known_entries(known, privileged, len(extra))
        _check_measured(measured, privileged, extra)
        label = y.name if isinstance(y, pd.Series) and y.name is not None else "y"
        blanks: Blanks = "keep" if gaps or not measured.all() else "refuse"
        encoder = Encoder(features, privileged, outcome, label, blanks)
        rows = cls(inputs, np.where(measured, extra, np.nan), target, encoder)
        # Looked for here, because the part of the rows that a split leaves does not show it.
        return replace(rows, uncertified=rows._standardised_column())

    @property
    def outcome(self) -> Likelihood:
        """The target's family and classes."""
        return self.encoder.outcome

    @property
    def coords(self) -> dict[str, list[str]]:
        """The coords of a model that reads no PI."""
        names = self.encoder.features.names
        return self.outcome.coords | ({"feature": names} if names else {})

    @property
    def privileged_coords(self) -> dict[str, list[str]]:
        """The coords of a model that does."""
        flag = ["(not known)"] if self.encoder.blanks == "flag" else []
        return self.coords | {"privileged": self.encoder.privileged.names + flag}

    def with_blanks(self, blanks: Blanks) -> "BuilderRows":
        """The same rows, with unknown PI treated another way here and in new rows."""
        encoder = replace(self.encoder, blanks=blanks)
        return replace(self, x_star=encoder.fill(self.x_star), encoder=encoder)

    def take(self, rows: np.ndarray) -> "BuilderRows":
        """Some of the rows."""
        return replace(self, x=self.x[rows], x_star=self.x_star[rows], y=self.y[rows])

    def split(self, share: float, seed: int) -> tuple["BuilderRows", "BuilderRows"]:
        """The rows that the models see, and those that a kernel or a first stage learns from.

        With a share of 0 both are all the rows. The split ignores the data, as a certificate needs.
        """
        if not isinstance(share, Real) or not 0 <= share < 1:
            raise LupiError(f"`split` must be a share of the rows in [0, 1), not {share!r}.")
        checks.whole(0, random_seed=seed)
        if not share:
            return self, self
        aside = np.random.default_rng(seed).permutation(len(self.y)) < round(share * len(self.y))
        if min(aside.sum(), (~aside).sum()) < MIN_ROWS:
            raise LupiError(
                f"`split={share}` sets aside {aside.sum()} of {len(aside)} rows. "
                f"Choose a share that leaves each part {MIN_ROWS} or more."
            )
        return replace(self.take(~aside), set_aside=int(aside.sum())), self.take(aside)

    def need_features(self, method: str) -> None:
        """Refuse rows that have no ordinary column."""
        if not self.x.shape[1]:
            raise LupiError(f"{method} needs a column in `x`. With none, use `linear` or `glm`.")

    def pair(
        self,
        never: PymcModel,
        always: PymcModel,
        deploy: Deploy | None = None,
        *,
        stand_in: StandIn | None,
        **fields: Any,
    ) -> Pair:
        """Two models of these rows as a pair, which reads new rows and labels as they were read.

        ``stand_in`` describes the default priors, and is None if the user set their own.
        """
        if stand_in:
            self._check_scale(stand_in)
        usual: dict[str, Any] = {
            "target": "y",
            "privileged": ("x_star",),
            "classes": self.outcome.classes,
            "encode": self.encoder,
            "uncertified": self.uncertified,
        }
        if self.set_aside:
            fields["notes"] = (
                *fields.get("notes", ()),
                f"{self.set_aside} rows were set aside by split=, and the baseline's posterior "
                "does not see them. Part of a gain may come from that: judge it without a split.",
            )
        return Pair(never, always, deploy, **(usual | fields))

    def _standardised_column(self) -> str | None:
        """Why no certificate holds, if a column was standardised on these same rows."""
        for name, values in zip(self._names, [*self.x.T, *self.x_star.T, self.y], strict=True):
            if values.dtype == float and is_standardised(values):
                return standardised_on_these_rows(repr(name))
        return None

    @property
    def _names(self) -> list[str]:
        return [*self.encoder.features.names, *self.encoder.privileged.names, "y"]

    def _check_scale(self, stand_in: StandIn) -> None:
        """Refuse columns on whose scale the default priors would overrule the rows."""
        x_star = pd.DataFrame(self.x_star[:, : len(self.encoder.privileged.names)])
        filled = x_star.fillna(x_star.mean()).fillna(0).to_numpy()
        units = self.outcome.family == "normal"
        for target in self.outcome.as_scores(self.y):
            stand_in.check(self.x, filled, target, self._names, units=units)


def read_with_gaps(
    x: Any, x_star: Any, y: ArrayLike, family: str | None, allowed: tuple[str, ...]
) -> tuple[BuilderRows, np.ndarray]:
    """Every row, and which have a target. The others get a stand-in, which no model may read."""
    y = as_pandas(y)
    values = np.asarray(y, dtype=object)
    if values.ndim != 1:
        raise LupiError(f"`y` must hold one value for each row, but has the shape {values.shape}.")
    labelled = ~pd.isna(values)
    if labelled.sum() < MIN_ROWS:
        raise LupiError(f"{labelled.sum()} rows have a value of `y`, and a model needs {MIN_ROWS}.")
    filled = np.where(labelled, values, values[labelled][0]).tolist()
    target = pd.Series(filled, y.index, name=y.name) if isinstance(y, pd.Series) else filled
    return BuilderRows.read(x, x_star, target, family, allowed, gaps=True), labelled


def observed_times(event: ArrayLike | None, rows: int) -> np.ndarray | None:
    """``event`` as Booleans."""
    if event is not None and not (np.shape(event) == (rows,) and np.isin(event, (0, 1)).all()):
        raise LupiError(
            f"`event` must be 1 (observed) or 0 (censored) for each of the {rows} rows."
        )
    return None if event is None else np.asarray(event) == 1


def _check_aligned(*blocks: Any) -> None:
    """Rows are matched by position, so the same labels in another order are a mistake."""
    indexes = [block.index for block in blocks if isinstance(block, pd.DataFrame | pd.Series)]
    for index in indexes[1:]:
        if not index.equals(indexes[0]) and index.isin(indexes[0]).all():
            raise LupiError(
                "`x`, `x_star` and `y` have the same index in different orders. Sort them alike, "
                "or pass arrays to match rows by position."
            )


def _known_entries(known: ArrayLike, columns: Columns, rows: int) -> np.ndarray:
    """``known``, with an entry for each encoded column."""
    mask, width = np.asarray(known), len(columns.columns)
    if mask.dtype != bool or mask.shape not in ((rows,), (rows, width)):
        raise LupiError(f"`known` must be booleans of shape ({rows},) or ({rows}, {width}).")
    counts = [len(column.labels) for column in columns.columns.values()]
    return np.broadcast_to(mask.reshape(rows, -1), (rows, width)).repeat(counts, axis=1)


def _check_measured(measured: np.ndarray, columns: Columns, x_star: np.ndarray) -> None:
    blank = np.argwhere(measured & ~np.isfinite(x_star))
    if len(blank):
        raise LupiError(
            f"`x_star` holds NaN or infinity, first in row {blank[0, 0]}. Remove those rows. If "
            "the PI was measured on some rows only, `linear` and `glm` take `known=`."
        )
    counts = measured.sum(axis=0)
    if counts.min() < MIN_ROWS:
        name = columns.names[counts.argmin()]
        raise LupiError(f"The privileged column {name!r} is known on under {MIN_ROWS} rows.")
