"""What records are made of: estimates, arrays by name, provenance and strict JSON."""

import math
import platform
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any, ClassVar

import numpy as np

SCHEMA = 2
"""The format version of every result's JSON and saved file."""
LIVE = "estimator"
"""The attribute in which a group of a stack holds a user's fitted estimator."""

# By line: those that build and run models, that compute, that read tables, and that keep tasks.
_LIBRARIES = """
    pymc-lupi pymc pymc-extras pytensor bambi formulae numba llvmlite jax jaxlib
    numpy scipy scikit-learn arviz arviz-base arviz-stats xarray
    pandas narwhals polars pyarrow python-calamine clevercsv charset-normalizer
    cloudpickle
"""


class JsonRecord:
    """A dataclass that can become strict JSON.

    By default the JSON has its fields, less ``_omitted``, and the properties ``_derived``.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    _omitted: ClassVar[tuple[str, ...]] = ()
    _derived: ClassVar[tuple[str, ...]] = ()

    def to_dict(self) -> dict[str, Any]:
        """The record as JSON."""
        names = [each.name for each in fields(self) if each.name not in self._omitted]
        return self._json(*names, *self._derived)

    def _json(self, *names: str, **others: Any) -> dict[str, Any]:
        """An object with the attributes of these names, and the other values under their keys."""
        values = {name: getattr(self, name) for name in names}
        for each in fields(self):
            # A key's type in the JSON must not depend on how its number was computed.
            if each.type in (float, float | None) and values.get(each.name) is not None:
                values[each.name] = float(values[each.name])
        return _as_json(values | others)


class ResultRecord(JsonRecord):
    """The record of a whole result, which a file can hold."""

    kind: ClassVar[str]
    schema = SCHEMA


def _as_json(value: Any) -> Any:
    match value:
        case JsonRecord():
            return value.to_dict()
        case dict():
            return {key: _as_json(item) for key, item in value.items()}
        case tuple() | list():
            return [_as_json(item) for item in value]
        case np.generic():
            return _as_json(value.item())
        case float() if not math.isfinite(value):
            return None
    return value


@dataclass(frozen=True)
class Estimate(JsonRecord):
    """A Monte Carlo estimate.

    Attributes
    ----------
    value : float
        The estimate.
    mcse : float
        Its Monte Carlo standard error; 0 for an exact value.
    """

    value: float
    mcse: float

    def minus(self, other: "Estimate") -> "Estimate":
        """The difference of two independent estimates."""
        return Estimate(self.value - other.value, math.hypot(self.mcse, other.mcse))

    def scaled(self, factor: float) -> "Estimate":
        """The estimate times an exact number."""
        return Estimate(factor * self.value, abs(factor) * self.mcse)

    def is_below(self, limit: float) -> bool:
        """Whether it is below the limit by more than Monte Carlo error or rounding explain."""
        return self.value < limit - 0.1 - 5 * self.mcse


@dataclass(frozen=True)
class Provenance(JsonRecord):
    """The seed, the options that change the numbers, and the libraries' versions."""

    seed: int
    settings: dict[str, Any]
    versions: dict[str, str]


@cache
def installed_versions() -> dict[str, str]:
    """The versions of Python and of the installed libraries that can change a result."""
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES.split():
        with suppress(PackageNotFoundError):  # Some are optional.
            versions[name] = version(name)
    return versions


type Arrays = dict[str, np.ndarray]
type Mask = np.ndarray
"""One Boolean for each training row."""


def joined(parts: Sequence[Arrays]) -> Arrays:
    """Each name's arrays, one after another along their first axis."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@dataclass(frozen=True)
class RowSelection:
    """Rows to read: ``index`` into the training rows, or into ``new`` ones."""

    index: np.ndarray
    new: Arrays | None = None

    def blocks(self, size: int) -> Iterator["RowSelection"]:
        """The same rows, at most ``size`` at a time."""
        for start in range(0, len(self.index), size):
            yield RowSelection(self.index[start : start + size], self.new)
