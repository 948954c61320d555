"""A table whose columns have names and whose cells are not yet interpreted."""

import difflib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pymc_lupi.errors import LupiError
from pymc_lupi.records.table import listing
from pymc_lupi.tables.cells import fold, tidy
from pymc_lupi.tables.numerals import marks_shown

UNNAMED = "Unnamed: "
"""How pandas, and so this package, starts the name of a column that has none."""


@dataclass(frozen=True, eq=False)
class Table:
    """Cells as they were saved. The index holds a file's line numbers, or positions from 1."""

    frame: pd.DataFrame
    source: str | None = None
    notes: tuple[str, ...] = ()
    delimiter: str | None = None
    decimal: str | None = None
    """The decimal mark, if the user gave it."""

    @property
    def title(self) -> str:
        """What messages call the table."""
        return self.source or "The table"

    @cached_property
    def mark(self) -> str | None:
        """The decimal mark, if the table's first rows prove one and only one."""
        head = self.frame.head(200).select_dtypes(exclude="number")
        shown = set(marks_shown(map(tidy, head.to_numpy().ravel())))
        return shown.pop() if len(shown) == 1 else None

    def take(self, rows: np.ndarray) -> "Table":
        """The rows where the mask is true."""
        return replace(self, frame=self.frame[rows])

    def place(self, name: str, row: int) -> str:
        """Where a cell is, for a message."""
        where = f"{self.source}, line {row}" if self.source else f"Row {row}"
        return f"{where}, column {name!r}"

    def lookup(self, name: object) -> str | None:
        """The column of this name, whatever its spaces and letter case, or None."""
        if tidy(name) in self.frame.columns:
            return tidy(name)
        return next((column for column in self.frame.columns if fold(column) == fold(name)), None)

    def find(self, name: object) -> str:
        """The column of this name; an error suggests the nearest."""
        if (found := self.lookup(name)) is not None:
            return found
        folded = {fold(column): column for column in self.frame.columns}
        nearest = difflib.get_close_matches(fold(name), folded, n=1, cutoff=0.5)
        hint = f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
        raise LupiError(
            f"{self.title} has no column {name!r}.{hint} "
            f"Its columns are {listing(self.frame.columns)}."
        )


def column_names(cells: Sequence[object], title: str) -> list[str]:
    """Tidy names for the columns, refusing two that would be mistaken for each other."""
    names = [tidy(cell) for cell in cells]
    for index in (index for index, name in enumerate(names) if not name):
        # A frame that was saved twice with its index already has this name.
        names[index] = f"{UNNAMED}{index}" + (".1" if f"{UNNAMED}{index}" in names else "")
    # One-letter names are symbols, and t is not T.
    keys = [fold(name) if len(name) > 1 else name for name in names]
    if repeated := next((key for key, count in Counter(keys).items() if count > 1), None):
        places = [index for index, key in enumerate(keys) if key == repeated]
        raise LupiError(
            f"{title} has a duplicate column name: {names[places[0]]!r} is the name of columns "
            f"{listing(index + 1 for index in places)}. Give each column its own name."
        )
    return names
