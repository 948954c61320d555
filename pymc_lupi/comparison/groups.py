"""Which new rows the results speak of where rows are grouped, and data of whole groups."""

from collections.abc import Sequence

import numpy as np

from pymc_lupi.comparison.deployment.mapping import CopyMap, DrawMap
from pymc_lupi.comparison.problem import Problem
from pymc_lupi.results.record import RowSelection
from pymc_lupi.tables.dataset import FEWEST_UNITS, Units
from pymc_lupi.wrapping.rows.dependence import arrays_behind
from pymc_lupi.wrapping.rows.groups import NEW_GROUP, GroupIndex
from pymc_lupi.wrapping.rows.predictor import ModelPredictor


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


def leaked_group_pi(problem: Problem, units: Units) -> str | None:
    """Why the deployed model would know the PI of a group that is left out, if it would."""
    deployment, never, always = (
        problem.deployment,
        problem.never.predictor,
        problem.always.predictor,
    )
    if deployment is None or not units.grouped:
        return None
    redrawn = [] if deployment.averages else left_out_whole(problem, units)
    ordinary = [array for _, array in arrays_behind(never, list(never.compiled.terms))]
    kept = [
        v.name for v in never.compiled.variables if not any(v.name in i.effects for i in redrawn)
    ]
    for name in _read_by(deployment.draw_map, kept) if deployment.draw_map else [problem.target]:
        for container, array in arrays_behind(always, [name]):
            known = any(np.array_equal(array.squeeze(), other.squeeze()) for other in ordinary)
            if _is_by_group(array, always, units) and not known:
                source = repr(container) if container else "an array"
                return (
                    f"The deployed model takes {name!r} from the always-PI model, where it is "
                    f"computed from {source}, which has each group's PI. So it would still know "
                    "the PI of a group that is left out. Give the PI a term of its own in the "
                    "mean, beside group effects that do not depend on it."
                )
    return None


def other_rows_in_groups(problem: Problem) -> str | None:
    """Why no group can be left out of a model, if it also observes rows with no target."""
    names = [
        name for side in (problem.never, problem.always) for name in side.terms.with_other_rows
    ]
    if not names:
        return None
    return (
        f"{names[0]!r} has entries of other rows, and nothing says which groups they are in, so "
        "they cannot be left out with their groups."
    )


def observed_by_group(problem: Problem, units: Units) -> str | None:
    """Why no group can be left out of a model, if it observes something of each."""
    if units.grouped and (others := other_rows_in_groups(problem)):
        return f"{others} So no certificate holds."
    for side in (problem.never, problem.always):
        for name, array in side.compiled.observed.items():
            if name not in side.terms.rows and _is_by_group(array, side.predictor, units):
                return (
                    f"{name!r} seems to hold data of each group, which cannot be left out with "
                    "the group's rows, so no certificate holds. Put it in a pm.Data instead."
                )
    return None


def _is_by_group(array: np.ndarray, predictor: ModelPredictor, units: Units) -> bool:
    """A model may have places for more groups than the rows fill."""
    long = any(units.count <= length != predictor.size for length in array.shape)
    return units.grouped and long and predictor.size not in array.shape and np.ptp(array * 1.0) != 0


def _read_by(draw_map: DrawMap, kept: Sequence[str]) -> Sequence[str]:
    """The always-PI variables on which those never-PI variables depend."""
    if isinstance(draw_map.function, CopyMap):
        return [draw_map.function.sources[name] for name in kept]
    probe = draw_map.always.probe()
    expected = draw_map(probe)

    def matters(name: str) -> bool:
        found = draw_map(probe | {name: probe[name][::-1]})
        return not all(np.array_equal(found[n], expected[n], equal_nan=True) for n in kept)

    free = [variable.name for variable in draw_map.always.compiled.variables]
    return [*filter(matters, free), *draw_map.deterministics]
