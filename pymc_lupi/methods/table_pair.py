"""The pair of a table's rows."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from pymc_lupi.comparison.pair import Pair
from pymc_lupi.comparison.problem import model_of
from pymc_lupi.errors import LupiError
from pymc_lupi.methods.base import Method, map_arrays
from pymc_lupi.methods.registry import all_methods, method_named
from pymc_lupi.results.names import listing, quoted
from pymc_lupi.results.table import TableRecord
from pymc_lupi.tables.dataset import Dataset
from pymc_lupi.tables.family import for_one_law
from pymc_lupi.tables.new_rows import TableEncoder, with_limits
from pymc_lupi.tables.selection import unweighted
from pymc_lupi.tables.suspects import determines

_UNCERTIFIED = (
    "The columns were scaled using these same rows, and edited models cannot be built again on "
    "fewer, so no certificate holds. For one, build your models on columns that are scaled by "
    "constants fixed beforehand."
)
_GROSS = " A value that is far from all the others counts as a gap, unless outliers='keep'."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TablePair(Pair):
    """A :class:`Pair` with the encoded rows that it was built from.

    Attributes
    ----------
    x, x_star, y : ndarray
        The features, the privileged columns with NaN where they were not measured, and the target.
    """

    table: TableRecord
    x: np.ndarray
    x_star: np.ndarray
    y: np.ndarray
    _built: tuple[Any, ...] = ()
    _source: tuple[Dataset, Pair] | None = None
    """The rows, and what the method made of them."""

    def __post_init__(self) -> None:
        """The recipe predicts as the models that were built do, so it goes if one is replaced."""
        parts = model_of(self.never, "never"), model_of(self.always, "always"), self.deploy
        object.__setattr__(self, "_built", self._built or parts)
        never, always, deploy = (a is b for a, b in zip(parts, self._built, strict=True))
        recipe = self.table.recipe if never and always else None
        if recipe is not None and self.deploy == "project":
            recipe = recipe | {"projected": True}
        elif not deploy or "projected" in (recipe or {}):
            recipe = None
        object.__setattr__(self, "table", replace(self.table, recipe=recipe))

    def edited(self, pair: Pair | None = None, **changes: Any) -> Pair:
        """Other models of the same encoded rows, which still take new rows as a table.

        Parameters
        ----------
        pair : Pair, optional
            What a builder made of ``x``, ``x_star`` and ``y``. By default, this pair.
        **changes
            Fields to replace, such as ``never``, ``always`` and ``deploy``.
        """
        # Without its recipe, a saved run cannot be mistaken for one of the unedited models.
        record = replace(self.table, method="your own models", recipe=None)
        kept = _fields(self) if pair is None else _tabular(pair, record, self.groups, self.time)
        return replace(Pair(**kept), table=record, **changes)

    @property
    def _unedited(self) -> tuple[Dataset, Pair] | None:
        """Its source, if the method would still build these models from it."""
        return None if self.table.recipe is None else self._source

    def __repr__(self) -> str:
        return "\n".join(
            [
                super().__repr__(),
                *self.table.sentences(),
                self.table.sampling.assumed,
                *self.table.warnings,
            ]
        )


def table_pair(data: Dataset) -> TablePair:
    """The pair of a table's rows, by the method that their record names."""
    method, data = method_named(data.record.method), for_one_law(data)
    _check_tags(method, data.record)
    if data.record.target.modelled == "number":
        _check_noisy(method, data)
    pair = method.pair(data)
    recipe = map_arrays(lambda array: np.asarray(array).tolist(), method.state(data, pair))
    rows = data.labelled
    record = with_limits(replace(data.record, recipe=recipe, sampling=unweighted(data)), data)
    kept = _tabular(pair, record, rows.groups, rows.time)
    kept["encode"] = TableEncoder.of(replace(data, record=record), pair.encode)
    return TablePair(**kept, x=rows.x, x_star=rows.x_star, y=rows.y, _source=(data, pair))


def _check_tags(method: Method, record: TableRecord) -> None:
    kind = record.target.modelled
    if kind not in method.tags.kinds:
        suitable = ", ".join(other.name for other in all_methods() if kind in other.tags.kinds)
        raise LupiError(
            f"The method {method.name} cannot predict {record.target.name!r}, whose kind is "
            f"{record.target.kind}. Use {suitable}, or change the kind with kind= or positive=."
        )
    gaps = [repr(column.name) for column in record.privileged if column.missing]
    if gaps and not method.tags.gaps:
        suitable = ", ".join(other.name for other in all_methods() if other.tags.gaps)
        gross = _GROSS if any(column.gross for column in record.privileged) else ""
        raise LupiError(
            f"The method {method.name} needs privileged values on every row, and {listing(gaps)} "
            f"has gaps. Use {suitable}, which keep such rows.{gross}"
        )


def _check_noisy(method: Method, data: Dataset) -> None:
    """With no noise left to explain, the likelihood is unbounded and the evidence infinite."""
    record, blocks = data.record, {"the features": data.labelled.x}
    if method.tags.role == "covariate":
        names = quoted(column.name for column in record.privileged)
        blocks[f"{names} and the features"] = np.hstack([data.x, data.x_star])
    for culprit, columns in blocks.items():
        if determines(columns, data.y):
            raise LupiError(
                f"The target {record.target.name!r} can be computed exactly from {culprit}, so "
                "a column leaks it and the evidence is infinite. Leave that column out."
            )


def _fields(pair: Pair) -> dict[str, Any]:
    return {field.name: getattr(pair, field.name) for field in fields(Pair)}


def _tabular(
    pair: Pair, record: TableRecord, groups: np.ndarray | None, time: np.ndarray | None
) -> dict[str, Any]:
    """The fields of a builder's pair, changed to speak in the table's terms."""
    return _fields(pair) | {
        "table": record,
        "encode": TableEncoder(record, pair.encode),
        "classes": record.target.classes,
        "groups": groups,
        "time": time,
        "uncertified": record.sampling.no_certificate or _UNCERTIFIED,
    }
