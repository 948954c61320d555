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

# The first is the default.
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
# A method is defined in the file that has its name, unless it shares its models with others.
_FILES = {
    "marginalize": "linear",
    "noise": "linear",
    "drop": "linear",
    "gp_regression": "gaussian_process",
    "gp_classification": "gaussian_process",
}


def all_methods() -> list[Method]:
    """Every method, in the order of ``METHODS``."""
    return [method_named(name) for name in METHODS]


def method_named(name: str) -> Method:
    """The method with this name, in any letter case."""
    from pymc_lupi.methods.base import Method

    key = str(name).strip().lower().replace("-", "_")
    if key not in METHODS:
        raise LupiError(f"There is no method {name!r} for tables. Use {', '.join(METHODS)}.")
    module = import_module(f"pymc_lupi.methods.{_FILES.get(key, key)}")
    defined = {each.name: each for each in vars(module).values() if isinstance(each, Method)}
    return defined[key]


def restore(table: TableRecord, draws: Arrays, *, deployed: bool) -> DrawForecaster:
    """A table run's deployed model, or its baseline, from that model's draws."""
    if table.recipe is None:
        raise LupiError(
            "This run's models were edited, so its file cannot build them again. In Python, "
            "pass the pair: lupi.load(path).predict(rows, model=pair)."
        )
    # Projected draws are of the baseline's parameters, whatever the method would deploy.
    deployed = deployed and "projected" not in table.recipe
    return method_named(table.method).restore(table, draws, deployed=deployed)
