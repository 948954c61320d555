"""A table whose cells are not yet interpreted, and the role of each of its columns."""

import difflib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pymc_lupi.errors import LupiError
from pymc_lupi.results.names import listing
from pymc_lupi.tables.cells import fold, marks_shown, tidy

UNNAMED = "Unnamed: "
"""How pandas, and so this package, starts the name of a column that has none."""
LABELLED = ("at_random", "by_privileged")
_UNUSED = {
    "ignored": "you asked to ignore it",
    "the groups": "it names the groups that are left out together",
    "the time": "it orders the rows; features= would use it too",
    "the weights": "it holds the rows' weights",
    "the event": "it says which privileged times were observed",
}

type Names = str | Iterable[object] | None
type Group = tuple[str, ...]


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

    def take(self, rows: np.ndarray | slice) -> "Table":
        """The rows where the mask is true, or those at a slice of the positions."""
        return replace(self, frame=self.frame[rows])

    def at(self, lines: pd.Index) -> "Table":
        """The rows with these labels, in their order."""
        return replace(self, frame=self.frame.loc[lines])

    def place(self, name: str, row: int) -> str:
        """Where a cell is, for a message."""
        where = f"{self.source}, line {row}" if self.source else f"Row {row}"
        return f"{where}, column {name!r}"

    def first_place(self, name: str, rows: np.ndarray) -> str:
        """The same for the first row where the mask is true."""
        return self.place(name, self.frame.index[rows.argmax()])

    def lookup(self, name: object) -> str | None:
        """The column of this name, whatever its spaces and letter case, or None."""
        if tidy(name) in self.frame.columns:
            return tidy(name)
        return next((column for column in self.frame.columns if fold(column) == fold(name)), None)

    def find(self, name: object) -> str:
        """The column of this name; an error suggests the nearest."""
        found = self.lookup(name)
        if found is not None:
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
    for index, name in enumerate(names):
        if not name:
            unnamed = f"{UNNAMED}{index}"
            # A frame that was saved twice with its index already has this name.
            names[index] = f"{unnamed}.1" if unnamed in names else unnamed
    # One-letter names are symbols, and t is not T.
    keys = [fold(name) if len(name) > 1 else name for name in names]
    repeated = next((key for key, count in Counter(keys).items() if count > 1), None)
    if repeated:
        places = [index for index, key in enumerate(keys) if key == repeated]
        raise LupiError(
            f"{title} has a duplicate column name: {names[places[0]]!r} is the name of columns "
            f"{listing(index + 1 for index in places)}. Give each column its own name."
        )
    return names


def as_names(names: object) -> tuple[object, ...]:
    """One name or several, as a tuple."""
    if names is None:
        return ()
    return tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)


def candidate_groups(table: Table, candidates: Names | Mapping[str, Names]) -> dict[str, Group]:
    """The columns of each candidate: a name, a list of names, ``a+b``, or a mapping's entry."""

    def columns(entry: object) -> Group:
        names = as_names(entry)
        if isinstance(entry, str) and table.lookup(entry) is None:
            names = tuple(entry.split("+"))
        if not names:
            raise LupiError("A group of candidate columns is empty. Name its columns.")
        return tuple(dict.fromkeys(map(table.find, names)))

    if isinstance(candidates, Mapping):
        return {str(name): columns(entry) for name, entry in candidates.items()}
    return {"+".join(group): group for group in map(columns, as_names(candidates))}


def mentioned(*names: Names | Mapping[str, Names]) -> list[str]:
    """Every column name in some arguments, by which to recognise a file's header."""
    entries = [e for n in names for e in (n.values() if isinstance(n, Mapping) else as_names(n))]
    return [str(name) for entry in entries for name in as_names(entry)]


@dataclass(frozen=True)
class Roles:
    """The table's own names for the columns in each role."""

    target: str
    privileged: tuple[str, ...]
    features: tuple[str, ...]
    chosen: bool
    """Whether the user listed the features."""
    categorical: tuple[str, ...]
    groups: str | None
    unused: Mapping[str, str]
    """Why each of the other columns has no role."""
    outliers: str | None = None
    """What the user said to do with gross cells."""
    time: str | None = None
    weights: str | None = None
    event: str | None = None
    labelled: str | None = None
    independent: bool = False
    """What the user said of how the rows were sampled."""


def assign_roles(
    table: Table,
    *,
    target: str,
    privileged: Names,
    features: Names = None,
    categorical: Names = None,
    ignore: Names = None,
    groups: str | None = None,
    outliers: str | None = None,
    time: str | None = None,
    weights: str | None = None,
    event: str | None = None,
    labelled: str | None = None,
    independent: bool = False,
) -> Roles:
    """Find each named column, and refuse one that was given two roles."""

    def find(names: Names) -> tuple[str, ...]:
        return tuple(dict.fromkeys(table.find(name) for name in as_names(names)))

    def find_one(name: object, argument: str) -> str | None:
        if len(as_names(name)) > 1:
            raise LupiError(f"{argument}= takes the name of one column of the table.")
        return next(iter(find(name)), None)  # type: ignore[arg-type]

    if len(as_names(target)) != 1:
        raise LupiError("Name one column to predict with target=.")
    if outliers not in (None, "drop", "keep"):
        raise LupiError(f"outliers must be 'drop' or 'keep', not {outliers!r}.")
    if labelled not in (None, *LABELLED):
        raise LupiError(f"labelled must be 'at_random' or 'by_privileged', not {labelled!r}.")
    groups, time = find_one(groups, "groups"), find_one(time, "time")
    weights, event = find_one(weights, "weights"), find_one(event, "event")
    hidden = find(privileged)
    named = {
        "the target": find(target),
        # The event is not known at prediction time, so it may be listed beside its time.
        "privileged": tuple(name for name in hidden if name != event) or hidden,
        "a feature": find(features),
        "ignored": tuple(name for name in find(ignore) if name != event),
        "the groups": find(groups),
        "the weights": find(weights),
        "the event": find(event),
    }
    # The time may also be a feature, or name the groups.
    if time not in (*named["a feature"], groups):
        named["the time"] = find(time)
    if not named["privileged"]:
        raise LupiError(
            "Name the columns that will be missing at prediction time with privileged=."
        )
    taken: dict[str, str] = {}
    for role, columns in named.items():
        for column in columns:
            if taken.setdefault(column, role) != role:
                raise LupiError(
                    f"Column {column!r} has two roles: it is both {taken[column]} and {role}. "
                    "Name it in only one."
                )
    rest = tuple(column for column in table.frame.columns if column not in taken)
    unused = {column: _UNUSED[role] for column, role in taken.items() if role in _UNUSED}
    if features is not None:
        unused |= dict.fromkeys(rest, "it is not among the features that you listed")
    return Roles(
        target=named["the target"][0],
        privileged=named["privileged"],
        features=rest if features is None else named["a feature"],
        chosen=features is not None,
        categorical=find(categorical),
        groups=groups,
        unused=unused,
        outliers=outliers,
        time=time,
        weights=weights,
        event=event,
        labelled=labelled,
        independent=bool(independent),
    )
