"""A Bayes factor compares two densities of the same values, so find out whether they are."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.adapter.model.compiled import CompiledModel
from pymc_lupi.adapter.model.measures import point_masses
from pymc_lupi.adapter.model.potentials import data_in
from pymc_lupi.errors import LupiError
from pymc_lupi.learners.fitted import Fitted
from pymc_lupi.learners.fitting import digest


@dataclass(frozen=True)
class _Data:
    """What one evidence is of."""

    digests: list[str]
    """Of the observed variables. A shared file has nothing else."""
    observed: list[NDArray]
    held: list[NDArray]
    """What the likelihood's Potentials read, features included."""
    masses: int | None = None
    """How many real values have a probability and not a density, if that is known."""


def check_same_data(models: Mapping[str, CompiledModel | Fitted]) -> None:
    """Refuse models whose data cannot be shown to be the same."""
    data = {name: _data(model) for name, model in models.items()}
    for first, second in combinations(data, 2):
        if not _agree(data[first], data[second]):
            raise LupiError(
                f"{first!r} and {second!r} seem to observe different data, and then their Bayes "
                "factor means nothing. Fit both to the same values on the same scale: for a model "
                "of log(y), observe y under pm.LogNormal. If both are densities of the same data, "
                "as when a Potential holds some of them or a Jacobian, pass same_data=True."
            )
        check_same_masses({name: data[name].masses for name in (first, second)})


def check_same_masses(masses: Mapping[str, int | None]) -> None:
    """Refuse to set a probability against a density, whose ratio depends on the data's units."""
    if len(set(masses.values()) - {None}) > 1:
        raise LupiError(
            "The models give a probability, and not a density, to different numbers of values "
            f"({masses}), so which is better depends on the data's units. Give both the same "
            "censoring points and hurdles."
        )


def _data(model: CompiledModel | Fitted) -> _Data:
    if isinstance(model, Fitted):
        if model.live:
            return _data(model.live.compiled)
        saved: Any = model.record.trace.children.get("observed_data", {})
        observed = [saved[name].to_numpy() for name in model.record.observed if name in saved]
        return _Data(sorted(model.record.observed.values()), observed, [])
    observed = list(model.observed.values())
    potentials = [name for name in model.terms if name not in model.observed]
    held = [array for name in potentials for array in data_in(model.target, name)]
    masses = [point_masses(model.target, name) for name in model.terms]
    total = None if None in masses else sum(filter(None, masses))
    return _Data(sorted(map(digest, observed)), observed, held, total)


def _agree(ours: _Data, theirs: _Data) -> bool:
    if bool(ours.digests) != bool(theirs.digests):
        plain, other = (ours, theirs) if ours.digests else (theirs, ours)
        return any(_same_values(plain.observed, [array]) for array in other.held)
    if ours.digests != theirs.digests and not _same_values(ours.observed, theirs.observed):
        return False
    shared = any(_same_values([a], [b]) for a in ours.held for b in theirs.held)
    return shared or not (ours.held or theirs.held)


def _same_values(ours: list[NDArray], theirs: list[NDArray]) -> bool:
    """In any order or precision, and however they are split among variables."""
    if not (ours and theirs):
        return False
    a, b = (np.sort(np.concatenate(arrays, axis=None)) for arrays in (ours, theirs))
    return a.size == b.size and np.allclose(a, b, rtol=1e-7, atol=0)
