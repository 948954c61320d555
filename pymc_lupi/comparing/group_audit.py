"""Find data of whole groups, which stay in a model when a group's rows are left out."""

from collections.abc import Sequence

import numpy as np

from pymc_lupi.adapter.rows.dependence import arrays_behind
from pymc_lupi.adapter.rows.predictor import ModelPredictor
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
    ordinary = [array for _, array in arrays_behind(never, list(never.compiled.terms))]
    for name in _read_by(deployment.draw_map) if deployment.draw_map else [problem.target]:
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


def observed_by_group(problem: Problem, units: Units) -> str | None:
    """Why no group can be left out of a model, if it observes something of each."""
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


def _read_by(draw_map: DrawMap) -> Sequence[str]:
    """The always-PI variables on which T depends."""
    if isinstance(draw_map.function, CopyMap):
        return list(draw_map.function.sources.values())
    probe = draw_map.always.probe()
    expected = draw_map(probe)

    def matters(name: str) -> bool:
        found = draw_map(probe | {name: probe[name][::-1]})
        return not all(np.array_equal(found[n], expected[n], equal_nan=True) for n in expected)

    free = [variable.name for variable in draw_map.always.compiled.variables]
    return [*filter(matters, free), *draw_map.deterministics]
