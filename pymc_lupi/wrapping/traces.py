"""Draws to and from the traces of ArviZ and PyMC, under the user's names, dims and coords.

A trace that is written marks each variable that could give away a row of the data, so that a shared
file can leave it out. A trace that is read is first checked to be of this model and these data.
"""

import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from pytensor.compile import SharedVariable
from pytensor.tensor.sharedvar import TensorSharedVariable
from pytensor.tensor.variable import TensorConstant

from pymc_lupi.errors import LupiError
from pymc_lupi.execution.memory import BUDGET, chunks
from pymc_lupi.results.record import Arrays, Estimate
from pymc_lupi.smc.draws import count_draws, take
from pymc_lupi.smc.importance import resample
from pymc_lupi.smc.job import Run
from pymc_lupi.wrapping import internals
from pymc_lupi.wrapping.formulas import PASS_THE_MODEL, is_backend
from pymc_lupi.wrapping.formulas.translation import design_of, free_draws
from pymc_lupi.wrapping.model.compiled import CompiledModel
from pymc_lupi.wrapping.model.density import Variable
from pymc_lupi.wrapping.rows.outcome import direct_inputs
from pymc_lupi.wrapping.rows.predictor import row_sums

MOST_CELLS = 3 * BUDGET // 4
"""The numbers that the log likelihood may hold, and each Deterministic: 25 million. All the
Deterministics together may hold twice as many."""
MOST_DRAWS = 1024
_PROBES = 5
"""How many of a variable's entries are moved, to see which rows follow."""
_WAY_OUT = "Pass a trace of this model and these data, or none."


def build_trace(
    compiled: CompiledModel,
    run: Run,
    log_z: Estimate,
    draws: int,
    chains: int,
    rng: np.random.Generator,
) -> tuple[xr.DataTree, list[str]]:
    """The trace, and a sentence on each part that was cut to fit in memory."""
    model, observed = compiled.model, compiled.observed
    chosen = _by_chain(run, draws, chains, rng)
    values = in_chunks(
        lambda part: compiled.to_values(run.positions[chosen[part]]), chosen.size, compiled.dim
    )
    derived, warnings = _deterministics(compiled, model.deterministics, values, {}, rng)
    posterior = _marked_posterior(compiled, values, derived, (chains, draws))
    per_row = row_variables(compiled, values, derived)
    for name, variable in posterior.items():
        variable.attrs["per_row"] = int(name in per_row)

    cells = sum(map(math.prod, compiled.terms.values()))
    kept = int(np.clip(MOST_CELLS // max(cells * chains, 1), 1, draws))
    if kept < draws:
        warnings.append(
            f"To save memory, the trace's log_likelihood holds only the first {kept} draws of "
            "each chain. The evidence is not affected."
        )
    places = np.flatnonzero(np.tile(np.arange(draws) < kept, chains))
    scored = chosen[places]
    names = [name for name, shape in compiled.terms.items() if shape or name in observed]
    # Precision goes before draws do, since its loss is far below their Monte Carlo error.
    dtype = np.float32 if 2 * cells * chains * draws > MOST_CELLS else np.float64

    @np.errstate(over="ignore")
    def pointwise(part: slice) -> Arrays:
        # A costly model's trace holds many copies of each particle.
        _, once, copies = np.unique(scored[part], return_index=True, return_inverse=True)
        found = compiled.pointwise(take(values, places[part][once]))
        return {name: np.asarray(found[name], dtype)[copies] for name in names or found}

    terms = in_chunks(pointwise, chains * kept, cells)
    log_likelihood = run.log_likelihood[chosen]
    stats = {"lp": run.log_prior[chosen] + log_likelihood, "total_log_likelihood": log_likelihood}
    groups = {
        "posterior": posterior,
        "log_likelihood": labelled(model, terms, (chains, kept)),
        "sample_stats": labelled(model, stats, (chains, draws)).assign_attrs(
            log_marginal_likelihood=log_z.value, log_marginal_likelihood_mcse=log_z.mcse
        ),
        "observed_data": labelled(model, observed, ()),
    }
    data = {name: x for name, x in compiled.data.items() if isinstance(x, np.ndarray)}
    if data:
        # PyMC compares these with the containers, and fails if a scalar has gained an axis.
        scalars = {name: ((), x) for name, x in data.items() if not x.ndim}
        arrays = {name: x for name, x in data.items() if x.ndim}
        groups["constant_data"] = labelled(model, arrays, ()).assign(scalars)
    return xr.DataTree.from_dict(groups), warnings


def posterior_dataset(
    compiled: CompiledModel, values: Arrays, chains: int, wanted: Sequence[Any], data: Arrays
) -> xr.Dataset:
    """Draws of the model's variables, cut into chains, and those Deterministics on ``data``."""
    count = count_draws(values) if values else chains
    derived, _ = _deterministics(compiled, wanted, values, data, np.random.default_rng(0))
    return _marked_posterior(compiled, values, derived, (chains, count // chains))


def _by_chain(run: Run, draws: int, chains: int, rng: np.random.Generator) -> NDArray:
    """The particles, chain by chain. Each has its own replicates, so that R-hat means something."""
    rows = []
    for chain in range(chains):
        own = np.flatnonzero(run.replicate % chains == chain)
        own = own if own.size else np.arange(len(run.replicate))
        rows.append(rng.permutation(own[resample(run.log_weights[own], draws, rng)]))
    return np.concatenate(rows)


def in_chunks(compute: Callable[[slice], Arrays], count: int, width: int) -> Arrays:
    """A few draws of ``width`` numbers at a time, so that the whole is never held twice."""
    whole: Arrays = {}
    for part in chunks(count, width, 8):
        for name, array in compute(part).items():
            if name not in whole:
                whole[name] = np.empty((count, *array.shape[1:]), array.dtype)
            whole[name][part] = array
    return whole


def _deterministics(
    compiled: CompiledModel,
    wanted: Sequence[Any],
    values: Arrays,
    data: Arrays,
    rng: np.random.Generator,
) -> tuple[Arrays, list[str]]:
    if not wanted or not values:
        return {}, []
    count = count_draws(values)
    one = compiled.function(wanted)(take(values, slice(1)), data, rng)
    places = []
    room = 2 * MOST_CELLS
    for size, at in sorted((x.size * count, at) for at, x in enumerate(one)):
        if size <= min(MOST_CELLS, room):
            places.append(at)
            room -= size
    small = [wanted[at] for at in sorted(places)]
    arrays = compiled.function(small)(values, data, rng) if small else []
    warnings = [
        f"To save memory, the trace leaves out {each.name!r}; pm.compute_deterministics gives it."
        for each in wanted
        if each not in small
    ]
    return {each.name: x for each, x in zip(small, arrays, strict=True)}, warnings


def labelled(model: pm.Model, arrays: Arrays, sample: tuple[int, ...]) -> xr.Dataset:
    """The arrays under the model's dims and coords, with their draws cut into ``sample``."""
    leading = ("chain", "draw")[: len(sample)]
    coords: dict[str, Any] = dict(zip(leading, map(np.arange, sample), strict=True))
    variables = {}
    for name, array in arrays.items():
        shape = array.shape[1:] if sample else array.shape or (1,)
        declared = iter(model.named_vars_to_dims.get(name) or ())
        dims: list[str] = []
        for axis, length in enumerate(shape):
            dim = next(declared, None)
            taken = dim in (*dims, *leading)
            if dim is None or taken or len(coords.get(dim, range(length))) != length:
                dim = f"{name}_dim_{axis}"
            labels = model.coords.get(dim)
            coords[dim] = _index(labels) if labels and len(labels) == length else np.arange(length)
            dims.append(dim)
        variables[name] = (*leading, *dims), array.reshape(*sample, *shape)
    attrs = {"inference_library": "pymc-lupi", "sample_dims": list(leading)} if sample else {}
    design = design_of(model)
    if sample and design:
        attrs["formula_digest"] = design.digest
    return xr.Dataset(variables, coords, attrs)


def _index(labels: tuple[Any, ...]) -> NDArray:
    index = pd.Index(labels, tupleize_cols=False)
    return index.to_numpy() if index.dtype.kind in "biufmM" else np.array(list(map(str, labels)))


def _marked_posterior(
    compiled: CompiledModel, values: Arrays, derived: Arrays, sample: tuple[int, int]
) -> xr.Dataset:
    posterior = labelled(compiled.model, {**values, **derived}, sample)
    for each in compiled.model.deterministics:
        if each.name in posterior and _reads_data(compiled, each):
            posterior[each.name].attrs["private"] = 1
    for name in derived:
        posterior[name].attrs["deterministic"] = 1
    return posterior


def _reads_data(compiled: CompiledModel, variable: Any) -> bool:
    """Whether a Deterministic could give away a row of the data."""
    model = compiled.model
    rows = {shape[0] for shape in compiled.terms.values() if shape and shape[0] > 1}
    return any(
        root in model.observed_RVs
        or (isinstance(root, SharedVariable) and root.ndim > 0)
        or (isinstance(root, TensorConstant) and not rows.isdisjoint(root.data.shape))
        for root in direct_inputs(model, [variable])
        if hasattr(root, "ndim")
    )


def row_variables(compiled: CompiledModel, values: Arrays, derived: Arrays) -> set[str]:
    """The free variables and Deterministics that may have an entry for each row."""
    lengths = _row_lengths(compiled)
    names = {
        name
        for name, draws in {**values, **derived}.items()
        if name.endswith(internals.UNOBSERVED) or not lengths.isdisjoint(draws.shape[1:])
    }
    names |= {name for name in values.keys() - names if _moves_single_rows(compiled, values, name)}
    widths = {length for name in values.keys() - names for length in values[name].shape[1:]}
    # In a model that is written row by row, any scalar constant may be a row's value.
    row_by_row = sum(x.size == 1 for x in compiled.observed.values()) > 1
    model = compiled.model
    for name in derived:
        inputs = direct_inputs(model, [model[name]])
        reads_rows = any(each in model.free_RVs and each.name in names for each in inputs)
        if row_by_row or reads_rows or any(x.shape[0] not in widths for x in _data(inputs)):
            names.add(name)
    return names


def _row_lengths(compiled: CompiledModel) -> set[int]:
    """The lengths that an axis of rows may have."""
    model, observed = compiled.model, compiled.observed
    shapes = [*compiled.terms.values(), *(x.shape for x in observed.values())]
    lengths = {length for shape in shapes if shape for length in (shape[0], max(shape))}
    for name, shape in compiled.terms.items():
        if not shape and name not in observed:  # A Potential that sums over its rows.
            arrays = _data(direct_inputs(model, [model[name]]))
            lengths.add(max((max(x.shape) for x in arrays), default=0))
    # A random walk has one step fewer than it has rows.
    return {length for length in (*lengths, max(lengths, default=0) - 1) if length > 1}


def _moves_single_rows(compiled: CompiledModel, values: Arrays, name: str) -> bool:
    """Whether most of the variable's entries bear on one row each, as imputed values do."""
    draws = values[name].reshape(len(values[name]), -1)
    entries = np.unique(np.linspace(0, draws.shape[1] - 1, min(_PROBES, draws.shape[1]), dtype=int))
    count = 1 + len(entries)
    probes = {other: np.repeat(x[:1], count, axis=0) for other, x in values.items()}
    moved = np.repeat(draws[:1], count, axis=0)
    others = np.argmax(draws[:, entries] != draws[:1, entries], axis=0)
    moved[np.arange(1, count), entries] = draws[others, entries]
    terms = compiled.pointwise(probes | {name: moved.reshape(probes[name].shape)})

    longest = max((term.shape[1] for term in terms.values() if term.ndim > 1), default=0)
    changed = np.zeros((count, longest), bool)
    singles = []
    for term_name, term in terms.items():
        differs = ~np.isclose(term, term[:1], rtol=1e-12, atol=0, equal_nan=True)
        if term.ndim > 1:
            changed[:, : term.shape[1]] |= differs.any(axis=tuple(range(2, term.ndim)))
        else:
            one_value = term_name in compiled.observed and compiled.observed[term_name].size == 1
            # A term that sums over its rows counts as several of them.
            singles += [differs] if one_value else [differs, differs]
    changed = np.column_stack([changed, *singles])
    rows = changed.sum(axis=1)
    return bool(changed.shape[1] > 1 and (rows == 1).sum() > (rows > 1).sum())


def _data(inputs: Iterable[Any]) -> list[NDArray]:
    """The arrays among a graph's inputs, but for those that may be shapes."""
    found = []
    for each in inputs:
        if isinstance(each, TensorConstant):
            may_be_shape = each.dtype == "int64" and each.data.size < 8
            if each.data.size > 1 and not may_be_shape:
                found.append(each.data)
        elif isinstance(each, TensorSharedVariable) and each.ndim:
            found.append(each.get_value(borrow=True))
    return found


def trace_positions(compiled: CompiledModel, trace: Any) -> NDArray:
    """Some of the trace's draws, evenly spaced, as positions."""
    trace = trace if isinstance(trace, xr.DataTree | xr.Dataset) else getattr(trace, "trace", trace)
    posterior = _posterior(trace)
    design = design_of(compiled.model)
    if design:
        posterior = free_draws(compiled.model, design, posterior)
    missing = [each.name for each in compiled.variables if each.name not in posterior]
    if missing:
        if is_backend(compiled.model) and missing[0].endswith("_offset"):
            raise LupiError(f"Bambi's fit leaves {missing[0]!r} out of its trace. {PASS_THE_MODEL}")
        raise LupiError(
            f"The trace is not of this model: it has no draws of {missing[0]!r}. {_WAY_OUT}"
        )
    for name in posterior.data_vars:
        if name not in compiled.model.named_vars and not str(name).endswith("__"):
            raise LupiError(
                f"The trace is not of this model, which has no variable {name!r}. {_WAY_OUT} "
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
    sizes = trace.sizes if isinstance(trace, xr.Dataset) else {}
    if not (sizes.get("chain") and sizes.get("draw")):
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
        labels = compiled.model.coords.get(dim)
        if labels and dim in draws.coords and isinstance(labels[0], str):
            ours = list(map(str, labels))
            theirs = draws[dim].astype(str)
            if sorted(theirs.values) != sorted(ours):
                raise LupiError(
                    f"The trace is not of this model: its {dim!r} has other labels. {_WAY_OUT}"
                )
            if len(set(labels)) == len(labels):
                draws = draws.assign_coords({dim: theirs}).sel({dim: ours})
    flat = draws.values.reshape(-1, *variable.shape)
    return flat[np.linspace(0, len(flat) - 1, min(len(flat), MOST_DRAWS)).astype(int)]
