"""Which column is the target, which are privileged, and which are features."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pymc_lupi.errors import LupiError
from pymc_lupi.tables.table import Table

type Names = str | Iterable[object] | None
type Group = tuple[str, ...]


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
) -> Roles:
    """Find each named column, and refuse one that was given two roles."""

    def find(names: Names) -> tuple[str, ...]:
        return tuple(dict.fromkeys(table.find(name) for name in as_names(names)))

    if len(as_names(target)) != 1:
        raise LupiError("Name one column to predict with target=.")
    if outliers not in (None, "drop", "keep"):
        raise LupiError(f"outliers must be 'drop' or 'keep', not {outliers!r}.")
    named = {
        "the target": find(target),
        "privileged": find(privileged),
        "a feature": find(features),
        "ignored": find(ignore),
        "the groups": find(groups),
    }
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
    unused = dict.fromkeys(named["ignored"], "you asked to ignore it")
    unused |= dict.fromkeys(named["the groups"], "it names the groups that are left out together")
    if features is not None:
        unused |= dict.fromkeys(rest, "it is not among the features that you listed")
    return Roles(
        target=named["the target"][0],
        privileged=named["privileged"],
        features=rest if features is None else named["a feature"],
        chosen=features is not None,
        categorical=find(categorical),
        groups=next(iter(named["the groups"]), None),
        unused=unused,
        outliers=outliers,
    )
