"""Read a trace that the user already has, and check that it is of the model."""

import hashlib
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from pymc_lupi.adapter.formulas.recognition import PASS_THE_MODEL, is_backend
from pymc_lupi.adapter.formulas.translation import design_of, free_draws
from pymc_lupi.adapter.model.compiled import CompiledModel
from pymc_lupi.adapter.model.layout import Variable
from pymc_lupi.adapter.rows.predictor import row_sums
from pymc_lupi.errors import LupiError

MOST_DRAWS = 1024

_WAY_OUT = "Pass a trace of this model and these data, or none."


def trace_positions(compiled: CompiledModel, trace: Any) -> NDArray:
    """Some of the trace's draws, evenly spaced, as positions."""
    trace = trace if isinstance(trace, xr.DataTree | xr.Dataset) else getattr(trace, "trace", trace)
    posterior = _posterior(trace)
    if design := design_of(compiled.model):
        posterior = free_draws(compiled.model, design, posterior)
    if missing := [each.name for each in compiled.variables if each.name not in posterior]:
        if is_backend(compiled.model) and missing[0].endswith("_offset"):
            raise LupiError(f"Bambi's fit leaves {missing[0]!r} out of its trace. {PASS_THE_MODEL}")
        raise LupiError(
            f"The trace is not of this model: it has no draws of {missing[0]!r}. {_WAY_OUT}"
        )
    known = compiled.model.named_vars
    if extra := [
        name for name in posterior.data_vars if name not in known and not str(name).endswith("__")
    ]:
        raise LupiError(
            f"The trace is not of this model, which has no variable {extra[0]!r}. {_WAY_OUT} "
            "If you added that variable yourself, drop it from the trace."
        )
    _check_data(compiled, trace)
    values = {
        each.name: _draws(compiled, each, posterior[each.name]) for each in compiled.variables
    }
    positions = compiled.to_positions(values)
    with np.errstate(all="ignore"):
        possible = np.isfinite(np.add(*compiled.log_density(positions)))
    if possible.mean() < 0.5:
        raise LupiError(
            f"The trace is not of this model: {1 - possible.mean():.0%} of its draws are "
            f"impossible under it. {_WAY_OUT}"
        )
    return positions[possible]


def trace_digest(compiled: CompiledModel, trace: Any) -> str | None:
    """A hash of the draws that would be used."""
    if trace is None:
        return None
    return hashlib.sha256(trace_positions(compiled, trace).tobytes()).hexdigest()


def stored_terms(trace: xr.DataTree, name: str) -> NDArray:
    """One of a trace's log likelihoods, as (draws, rows)."""
    terms = trace["log_likelihood"][name].to_numpy()
    return row_sums(terms.reshape(-1, *terms.shape[2:]))


def _posterior(trace: Any) -> xr.Dataset:
    if isinstance(trace, xr.DataTree):
        trace = trace.children.get("posterior", trace).to_dataset()
    if not isinstance(trace, xr.Dataset) or not (
        trace.sizes.get("chain") and trace.sizes.get("draw")
    ):
        raise LupiError(
            "The trace has no posterior draws. Pass what pm.sample returned, or open a saved one "
            "with xarray.load_datatree."
        )
    return trace


def _check_data(compiled: CompiledModel, trace: Any) -> None:
    if not isinstance(trace, xr.DataTree) or "observed_data" not in trace.children:
        return
    for name, ours in compiled.observed.items():
        if name in trace["observed_data"].data_vars:
            theirs = np.asarray(trace["observed_data"][name])
            if theirs.dtype.kind in "biuf" and not (
                theirs.size == ours.size
                and np.allclose(theirs.ravel(), ours.ravel(), equal_nan=True)
            ):
                raise LupiError(f"The trace was fitted to other values of {name!r}. {_WAY_OUT}")


def _draws(compiled: CompiledModel, variable: Variable, draws: xr.DataArray) -> NDArray:
    draws = draws.transpose("chain", "draw", ...)
    if variable.dims and set(variable.dims) == set(draws.dims[2:]):
        draws = draws.transpose("chain", "draw", *variable.dims)
    if draws.shape[2:] != variable.shape:
        raise LupiError(
            f"The trace is not of this model: its {variable.name!r} has shape {draws.shape[2:]}, "
            f"and the model's has {variable.shape}. {_WAY_OUT}"
        )
    for dim in draws.dims[2:]:
        if (
            (labels := compiled.model.coords.get(dim))
            and dim in draws.coords
            and isinstance(labels[0], str)
        ):
            if sorted(map(str, draws[dim].values)) != sorted(map(str, labels)):
                raise LupiError(
                    f"The trace is not of this model: its {dim!r} has other labels. {_WAY_OUT}"
                )
            if len(set(labels)) == len(labels):
                draws = draws.assign_coords({dim: draws[dim].astype(str)}).sel(
                    {dim: list(map(str, labels))}
                )
    flat = draws.values.reshape(-1, *variable.shape)
    return flat[np.linspace(0, len(flat) - 1, min(len(flat), MOST_DRAWS)).astype(int)]
