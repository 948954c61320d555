"""Find data of whole groups, which stay in a model when a group's rows are left out."""

from collections.abc import Sequence

import numpy as np

from pymc_lupi.adapter.rows.dependence import arrays_behind
from pymc_lupi.adapter.rows.predictor import ModelPredictor
from pymc_lupi.comparing.scope import left_out_whole
from pymc_lupi.deployment.mapping import CopyMap, DrawMap
from pymc_lupi.inference.units import Units
from pymc_lupi.learners.problem import Problem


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
