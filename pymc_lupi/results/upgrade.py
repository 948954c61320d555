"""What older files of format 1 lack, and what stands in for it; and where older pickles look.

Several releases were numbered 0.1.0, so a file's ``written_by`` cannot tell them apart. Each
function here looks at what the file holds instead. A field that was added to a record needs
nothing here, since its default stands in.
"""

import sys
from collections.abc import Callable
from dataclasses import asdict
from importlib import import_module
from types import ModuleType
from typing import Any

from pymc_lupi.errors import LupiError

# A pickle names the module of each class. These are the modules of 0.1.0, by where they went.
_MOVED = {
    "api.compare": "api.comparison api.first_look",
    "api.evidence": "api.fit api.ranking",
    "api.train": "api.training",
    "results.assessment": "records.checks records.effects records.gain records.performance",
    "results.certificates": "records.certificates",
    "results.comparison": "records.comparison records.first_look",
    "results.evidence": "records.fit records.ranking",
    "results.predictor": "records.predictor",
    "results.record": "records records.estimate records.provenance",
    "results.screening": "records.screening",
    "results.table": "records.table",
    "results.training": "records.training",
}
_RENAMED = {"Schedule": "TemperingPath"}


class _MovedModule(ModuleType):
    """Finds a class where it now is. Nothing is imported until a pickle asks."""

    def __init__(self, old: str, new: str) -> None:
        super().__init__(old)
        self._new = new

    def __getattr__(self, name: str) -> Any:
        if not name[0].isupper():  # Tools probe every loaded module for attributes.
            raise AttributeError(name)
        return getattr(import_module(self._new), _RENAMED.get(name, name))


def accept_old_pickles() -> None:
    """Let ``pickle.load`` find the results and records that 0.1.0 pickled."""
    for new, olds in _MOVED.items():
        for old in olds.split():
            sys.modules[f"pymc_lupi.{old}"] = _MovedModule(f"pymc_lupi.{old}", f"pymc_lupi.{new}")


def with_potential_notes(fields: dict[str, Any]) -> dict[str, Any]:
    """A record's JSON. Where its notes have no marks, those that name ΔZ are shown beside it."""
    places = [place for place, note in enumerate(fields.get("notes", ())) if "ΔZ" in note]
    return {"potential_notes": places} | fields if places else fields


def may_be_per_row(name: str, shape: list[int], row_counts: set[int]) -> bool:
    """Whether a variable that has no ``per_row`` mark may hold a value for each row.

    Where the file shows no rows, any axis may be theirs.
    """
    as_long = not row_counts.isdisjoint(shape) if row_counts else bool(shape)
    return as_long or name.endswith("_unobserved")


def latent_basis(state: dict[str, Any], fit: Callable[..., Any]) -> dict[str, Any]:
    """A Gaussian process's basis. The first release stored only the rows, which ``fit`` takes."""
    return state["latent"] if "latent" in state else asdict(fit(state["x"]))


def tram_layer(state: dict[str, Any], *, deployed: bool) -> dict[str, Any]:
    """The frozen features of a TRAM run's deployed model or of its baseline."""
    layer = state.get("carried" if deployed else "baseline")
    if not layer:
        raise LupiError(
            "This run was saved by the first release, which did not store the features of a "
            "TRAM baseline. For that, compare again, or else predict with .deployed."
        )
    return layer
