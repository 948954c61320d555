"""What is needed to repeat a result."""

import platform
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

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
