"""Model evidences for PyMC, and whether privileged information is worth using."""

from importlib import import_module
from importlib.metadata import version
from typing import Any

from pymc_lupi.errors import LupiError

# Imported on first use, so that `pymc-lupi --help` does not wait for PyMC.
_HOMES = {
    "Comparison": "api.comparison",
    "Estimate": "records.estimate",
    "FirstLook": "api.first_look",
    "Fit": "api.fit",
    "Pair": "api.pair",
    "Ranking": "api.ranking",
    "Risk": "adapter.risk",
    "Screening": "api.screening",
    "compare": "api.compare",
    "evidence": "api.evidence",
    "first_look": "api.first_look",
    "from_table": "api.from_table",
    "load": "api.loading",
    "marginalize": "adapter.marginalization",
    "rank": "api.ranking",
    "report": "api.report",
    "screen": "api.screening",
}
_MODULES = ("bounds", "losses", "models", "plots", "solvers")

__all__ = ["LupiError"]
__all__ += [*_HOMES, *_MODULES]
__version__ = version("pymc-lupi")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
