"""The table methods. A method is imported on first use, so that ``--help`` stays quick."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from pymc_lupi.errors import LupiError

if TYPE_CHECKING:
    from pymc_lupi.methods.base import Method
    from pymc_lupi.methods.forecasts import DrawForecaster
    from pymc_lupi.results.record import Arrays
    from pymc_lupi.results.table import TableRecord

# Each is defined in the module of this package that has its name. The first is the default.
METHODS = (
    "marginalize",
    "noise",
    "drop",
    "gp_regression",
    "gp_classification",
    "svm_plus",
    "heteroscedastic_dropout",
    "distillation",
    "tram",
    "surrogate",
    "finer",
    "precision",
)
# These share a module, since they share their models.
_FAMILIES = {
    "marginalize": "linear",
    "noise": "linear",
    "drop": "linear",
    "gp_regression": "gaussian_process",
    "gp_classification": "gaussian_process",
}


def _defined(name: str) -> Method:
    if name in _FAMILIES:
        return getattr(import_module(f"pymc_lupi.methods.{_FAMILIES[name]}"), name.upper())
    return import_module(f"pymc_lupi.methods.{name}").METHOD


def all_methods() -> list[Method]:
    """Every method, in the order of ``METHODS``."""
    return [_defined(name) for name in METHODS]


def method_named(name: str) -> Method:
    """The method with this name or synonym, in any letter case."""
    key = str(name).strip().lower().replace("-", "_")
    for method in all_methods():
        if key in (method.name, *method.synonyms):
            return method
    raise LupiError(f"There is no method {name!r} for tables. Use {', '.join(METHODS)}.")


def restore(table: TableRecord, draws: Arrays, *, deployed: bool) -> DrawForecaster:
    """A table run's deployed model, or its baseline, from that model's draws."""
    if table.recipe is None:
        raise LupiError(
            "This run's models were edited, so its file cannot build them again. In Python, "
            "pass the pair: lupi.load(path).predict(rows, model=pair)."
        )
    return method_named(table.method).restore(table, draws, deployed=deployed)
