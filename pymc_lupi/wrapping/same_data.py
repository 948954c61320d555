"""A Bayes factor compares two densities of the same values, so find out whether they are."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pymc_lupi.errors import LupiError
from pymc_lupi.wrapping.fitted import Fitted
from pymc_lupi.wrapping.fitting import digest
from pymc_lupi.wrapping.model.compiled import CompiledModel
from pymc_lupi.wrapping.model.potentials import values_in


@dataclass(frozen=True)
class _Data:
    """What one evidence is of."""

    digests: list[str]
    """Of the observed variables. A shared file has nothing else."""
    observed: list[NDArray]
    masses: dict[str, int | None]
    """For each likelihood term, as in ``FitRecord.point_masses``."""
    outcomes: list[NDArray] = field(default_factory=list)
    """What the likelihood's Potentials may be densities of."""
    held: list[NDArray] = field(default_factory=list)
    """All that they read."""
    hidden: bool = False
    """Whether it has Potentials that cannot be read, as a loaded fit's cannot."""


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
        masses = {name: _total(data[name].masses) for name in (first, second)}
        check_same_masses(masses, " If the units are the ones that you mean, pass same_data=True.")


def check_same_masses(masses: Mapping[str, int | None], way_out: str = "") -> None:
    """Refuse to set a probability against a density, whose ratio depends on the data's units."""
    if len(set(masses.values()) - {None}) > 1:
        raise LupiError(
            "The models give a probability, and not a density, to different numbers of values "
            f"({masses}), so which is better depends on the data's units. Give both the same "
            f"censoring points and hurdles, or both a distribution of whole numbers.{way_out}"
        )


def _total(masses: dict[str, int | None]) -> int | None:
    counts = list(masses.values())
    return None if None in counts or not counts else sum(filter(None, counts))


def _data(model: CompiledModel | Fitted) -> _Data:
    if isinstance(model, Fitted):
        if model.live:
            return _data(model.live.compiled)
        record = model.record
        saved: Any = record.trace.children.get("observed_data", {})
        observed = [saved[name].to_numpy() for name in record.observed if name in saved]
        hidden = bool(record.point_masses.keys() - record.observed.keys())
        return _Data(sorted(record.observed.values()), observed, record.point_masses, hidden=hidden)
    observed = list(model.observed.values())
    found = [values_in(model.target, name) for name in model.terms if name not in model.observed]
    outcomes = [array for arrays, _ in found for array in arrays]
    held = [array for _, arrays in found for array in arrays]
    return _Data(sorted(map(digest, observed)), observed, model.point_masses, outcomes, held)


def _agree(ours: _Data, theirs: _Data) -> bool:
    if ours.hidden or theirs.hidden:
        return False
    if bool(ours.digests) != bool(theirs.digests):
        plain, other = (ours, theirs) if ours.digests else (theirs, ours)
        return any(_same_values(plain.observed, [array]) for array in other.held)
    both = ours.observed, theirs.observed
    if not (ours.digests == theirs.digests or _same_values(*both) or _same_classes(*both)):
        return False
    # One model's feature, such as an exposure, may look like an outcome in the other.
    covered = all(_among(ours.outcomes, theirs.held) + _among(theirs.outcomes, ours.held))
    return covered and (not ours.outcomes or any(_among(ours.outcomes, theirs.outcomes)))


def _among(arrays: list[NDArray], others: list[NDArray]) -> list[bool]:
    return [any(_same_values([array], [other]) for other in others) for array in arrays]


def _same_classes(ours: list[NDArray], theirs: list[NDArray]) -> bool:
    """Whether two variables of labels group the rows alike. No code changes a probability."""
    both = ours + theirs
    if not len(ours) == len(theirs) == 1 or any(array.dtype.kind == "f" for array in both):
        return False
    a, b = (pd.factorize(array.ravel())[0] for array in both)
    # Any two columns group the rows alike if their values hardly repeat.
    return np.array_equal(a, b) and bool(a.max() < len(a) / 2)


def _same_values(ours: list[NDArray], theirs: list[NDArray]) -> bool:
    """In any order or precision, and however they are split among variables."""
    if not (ours and theirs):
        return False
    a, b = (np.sort(np.concatenate(arrays, axis=None)) for arrays in (ours, theirs))
    return a.size == b.size and np.allclose(a, b, rtol=1e-7, atol=0, equal_nan=True)
