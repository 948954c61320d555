"""Which new rows the gain and the certificates speak of, where a model has varying effects."""

from pymc_lupi.adapter.rows.groups import NEW_GROUP, GroupIndex
from pymc_lupi.comparing.holdout import FEWEST_UNITS
from pymc_lupi.inference.units import Units
from pymc_lupi.learners.problem import Problem
from pymc_lupi.records.rows import RowSelection


def left_out_whole(problem: Problem, units: Units) -> tuple[GroupIndex, ...]:
    """The baseline's indices whose groups are new when a unit is left out."""
    indices = problem.never.predictor.indices if units.grouped else []
    return tuple(index for index in indices if index.lies_within(units) and not index.obstacle)


def new_in(problem: Problem, holdout: RowSelection) -> dict[str, int]:
    """For each index that the holdout has, how many of its rows are of new groups."""
    rows = holdout.new or {}
    names = {index.name: _name(problem, index) for index in _indices(problem)}
    return {
        names[n]: int((a[holdout.index] == NEW_GROUP).sum()) for n, a in rows.items() if n in names
    }


def _indices(problem: Problem) -> list[GroupIndex]:
    return [*problem.never.predictor.indices, *problem.always.predictor.indices]


def describe_scope(problem: Problem, units: Units, holdout: RowSelection | None) -> tuple[str, str]:
    """Sentences for the gain and the certificates together, and for the certificates alone."""
    named = {
        _name(problem, index): index for index in _indices(problem) if index.count >= FEWEST_UNITS
    }
    if not named:
        return "", ""
    new = [name for name, index in named.items() if units.grouped and index.lies_within(units)]
    known = [name for name in named if name not in new]
    parts = [f"new groups{_of(new)}"] * bool(new)
    parts += [f"new rows of the known groups{_of(known)}"] * bool(known)
    how = "For new rows of known groups, leave groups= out."
    if known:
        how = f'For new groups, pass groups="{known[0]}".'
        how = how if known[0] else "For new groups, pass groups= with each row's group."
    rows = " and for ".join(parts)
    bounds = f"The certificates are for {rows}. {how}"
    if holdout is None:
        return f"The gain and any certificates are for {rows}. {how}", bounds
    whose = ""
    if counts := new_in(problem, holdout).values():
        share = {0: "None", len(holdout.index): "All"}.get(max(counts), f"{max(counts):,}")
        whose = f"{share} of the holdout's rows, which give the gain, are of new groups. "
    return f"{whose}Any certificates are for {rows}. {how}", bounds


def _name(problem: Problem, index: GroupIndex) -> str:
    name = index.name or ""
    return name.removesuffix("_index") if problem.formulas else name


def _of(names: list[str]) -> str:
    return f" of {' and '.join(filter(None, names))}" if any(names) else ""
