"""Remember each model's graphs for as long as the model lives and stays the same."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any
from weakref import WeakKeyDictionary

import pymc as pm

from pymc_lupi.adapter.model.graph import ModelGraph
from pymc_lupi.adapter.model.programs import ModelPrograms
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.turns import in_turn

BACKENDS = ("numba", "numpy", "jax")

_known: WeakKeyDictionary[pm.Model, tuple[tuple[Any, ...], ModelPrograms]] = WeakKeyDictionary()


def resolve_backend(backend: str | None) -> str | None:
    """The back end to use: the one asked for, else ``PYMC_LUPI_BACKEND``, else None."""
    backend = backend or os.environ.get("PYMC_LUPI_BACKEND") or None
    if backend not in (*BACKENDS, None):
        raise LupiError(f"There is no back end {backend!r}. Use one of: {', '.join(BACKENDS)}.")
    if backend == "jax" and find_spec("jax") is None:
        raise LupiError(
            'The JAX back end needs JAX. Run pip install ".[jax]" in the folder of pymc-lupi.'
        )
    return backend


@in_turn()
def programs_for(
    model: pm.Model, backend: str | None, tilts: tuple[str, ...], replaced: Mapping[str, Any]
) -> ModelPrograms:
    """The model's programs, built again only if it has changed."""
    backend = resolve_backend(backend)
    parts = (*model.basic_RVs, *model.potentials, *model.rvs_to_transforms.values())
    state = (backend, tilts, *parts, *model.rvs_to_values.values())
    if not replaced and model in _known and _known[model][0] == state:
        return _known[model][1]
    graph = ModelGraph(model, replaced)
    terms = [name for name in graph.terms if name not in tilts]
    programs = ModelPrograms(graph, tilts=tilts, terms=terms, backend=backend)
    if not replaced:
        _known[model] = state, programs
    return programs
