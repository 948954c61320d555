"""What records are made of: estimates, arrays by name, provenance and strict JSON."""

import json
import math
import platform
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any, ClassVar

import numpy as np
from pydantic import TypeAdapter

_adapter: Any = cache(TypeAdapter)


def as_json(value: Any) -> Any:
    """Dataclasses as objects, tuples as arrays, and NumPy's scalars as Python's."""
    text = _adapter(type(value)).dump_json(value, warnings=False, fallback=lambda x: x.item())
    return json.loads(text)


class JsonRecord:
    """A dataclass whose JSON has its fields, less ``_omitted``, and the properties ``_derived``."""

    _omitted: ClassVar[tuple[str, ...]] = ()
    _derived: ClassVar[tuple[str, ...]] = ()

    def to_dict(self) -> dict[str, Any]:
        """The record as JSON."""
        # An omitted field may hold what JSON cannot.
        shown = replace(self, **dict.fromkeys(self._omitted))  # type: ignore[type-var]
        fields = {name: x for name, x in as_json(shown).items() if name not in self._omitted}
        return fields | as_json({name: getattr(self, name) for name in self._derived})


SCHEMA = 1
"""The format version of every result's JSON and saved file."""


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


# By line: those that build and run models, that compute, that read tables, and that keep tasks.
_LIBRARIES = """
    pymc-lupi pymc pymc-extras pytensor bambi formulae numba llvmlite jax jaxlib
    numpy scipy scikit-learn arviz arviz-base arviz-stats xarray
    pandas narwhals polars pyarrow python-calamine clevercsv charset-normalizer
    cloudpickle
"""


@dataclass(frozen=True)
class Provenance:
    """The seed, the options that change the numbers, and the libraries' versions."""

    seed: int
    settings: dict[str, Any]
    versions: dict[str, str]

    def to_dict(self) -> dict[str, Any]:
        """The provenance as JSON."""
        return asdict(self)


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


@dataclass(frozen=True)
class RowSelection:
    """Rows to read: ``index`` into the training rows, or into ``new`` ones."""

    index: np.ndarray
    new: Arrays | None = None

    def blocks(self, size: int) -> Iterator["RowSelection"]:
        """The same rows, at most ``size`` at a time."""
        for start in range(0, len(self.index), size):
            yield RowSelection(self.index[start : start + size], self.new)
