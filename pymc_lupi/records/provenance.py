"""What is needed to repeat a result."""

import platform
from dataclasses import asdict, dataclass
from functools import cache
from importlib.metadata import version
from typing import Any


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
    """The versions of Python and of the libraries that decide the numbers."""
    libraries = ("pymc-lupi", "pymc", "pytensor", "arviz", "numpy", "scipy", "numba")
    return {"python": platform.python_version()} | {name: version(name) for name in libraries}
