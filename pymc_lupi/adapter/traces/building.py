"""Equally weighted draws as a DataTree, with the user's names, dims and coords."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.variable import TensorConstant

from pymc_lupi.adapter.formulas.translation import design_of
from pymc_lupi.adapter.model.compiled import CompiledModel, Values
from pymc_lupi.adapter.traces.row_variables import row_variables
from pymc_lupi.inference.draws import take
from pymc_lupi.inference.importance import resample
from pymc_lupi.inference.memory import BUDGET, chunks
from pymc_lupi.records.estimate import Estimate
from pymc_lupi.records.rows import Arrays
from pymc_lupi.sampler.run import Run

MOST_CELLS = 3 * BUDGET // 4
"""The numbers that the log likelihood may hold, and each Deterministic: 25 million. All the
Deterministics together may hold twice as many."""


def build_trace(
    compiled: CompiledModel,
    run: Run,
    log_z: Estimate,
    draws: int,
    chains: int,
    rng: np.random.Generator,
) -> tuple[xr.DataTree, list[str]]:
    """The trace, and a sentence on each part that was cut to fit in memory."""
    chosen = _by_chain(run, draws, chains, rng)
    values = _in_chunks(
        lambda part: compiled.to_values(run.positions[chosen.flat[part]]), chosen.size, compiled.dim
    )
    derived, warnings = _deterministics(compiled, compiled.model.deterministics, values, {}, rng)
    posterior = _dataset(compiled.model, values | derived, (chains, draws))
    _mark_private(compiled, posterior)
    per_row = row_variables(compiled, values, derived)
    for name, variable in posterior.items():
        variable.attrs["per_row"] = int(name in per_row)
    for name in derived:
        posterior[name].attrs["deterministic"] = 1

    observed = compiled.observed
    names = [name for name, shape in compiled.terms.items() if shape or name in observed]
    cells = sum(np.prod(shape, dtype=int) for shape in compiled.terms.values())
    kept = int(np.clip(MOST_CELLS // max(cells * chains, 1), 1, draws))
    if kept < draws:
        warnings.append(
            f"To save memory, the trace's log_likelihood holds only the first {kept} draws of "
            "each chain. The evidence is not affected."
        )
    first = np.tile(np.arange(draws) < kept, chains)
    # Precision goes before draws do, since its loss is far below their Monte Carlo error.
    dtype = np.float32 if 2 * cells * chains * draws > MOST_CELLS else np.float64
    terms = _pointwise(
        compiled, take(values, first), names or [*compiled.terms], chains * kept, dtype
    )
    log_prior, log_likelihood = run.log_prior[chosen.ravel()], run.log_likelihood[chosen.ravel()]
    stats = {"lp": log_prior + log_likelihood, "total_log_likelihood": log_likelihood}
    groups = {
        "posterior": posterior,
        "log_likelihood": _dataset(compiled.model, terms, (chains, kept)),
        "sample_stats": _dataset(compiled.model, stats, (chains, draws)).assign_attrs(
            log_marginal_likelihood=log_z.value, log_marginal_likelihood_mcse=log_z.mcse
        ),
        "observed_data": _dataset(compiled.model, observed, ()),
    }
    if data := {name: x for name, x in compiled.data.items() if isinstance(x, np.ndarray)}:
        groups["constant_data"] = _dataset(compiled.model, data, ())
    return xr.DataTree.from_dict(groups), warnings


def posterior_dataset(
    compiled: CompiledModel, values: Values, chains: int, wanted: Sequence[Any], data: Values
) -> xr.Dataset:
    """Draws of the model's variables, cut into chains, and those Deterministics on ``data``."""
    count = len(next(iter(values.values()))) if values else chains
    derived = _deterministics(compiled, wanted, values, data, np.random.default_rng(0))[0]
    posterior = _dataset(compiled.model, {**values, **derived}, (chains, count // chains))
    _mark_private(compiled, posterior)
    for name in derived:
        posterior[name].attrs["deterministic"] = 1
    return posterior


def _pointwise(
    compiled: CompiledModel, values: Arrays, names: Sequence[str], count: int, dtype: type
) -> dict[str, NDArray]:
    @np.errstate(over="ignore")
    def terms(part: slice) -> Values:
        found = compiled.pointwise(take(values, part))
        return {name: np.asarray(found[name], dtype) for name in names}

    return _in_chunks(terms, count, sum(math.prod(shape) for shape in compiled.terms.values()))


def _in_chunks(compute: Callable[[slice], Values], count: int, width: int) -> dict[str, NDArray]:
    """A few draws of ``width`` numbers at a time, so that the whole is never held twice."""
    whole: dict[str, NDArray] = {}
    for part in chunks(count, width, 8):
        for name, array in compute(part).items():
            if name not in whole:
                whole[name] = np.empty((count, *array.shape[1:]), array.dtype)
            whole[name][part] = array
    return whole


def _mark_private(compiled: CompiledModel, posterior: xr.Dataset) -> None:
    for each in compiled.model.deterministics:
        if each.name in posterior and _reads_data(compiled, each):
            posterior[each.name].attrs["private"] = 1


def _by_chain(run: Run, draws: int, chains: int, rng: np.random.Generator) -> NDArray:
    """Each chain draws from its own replicates, so that R-hat compares independent runs."""
    rows = []
    for chain in range(chains):
        own = np.flatnonzero(run.replicate % chains == chain)
        own = own if own.size else np.arange(len(run.replicate))
        rows.append(rng.permutation(own[resample(run.log_weights[own], draws, rng)]))
    return np.array(rows)


def _deterministics(
    compiled: CompiledModel,
    wanted: Sequence[Any],
    values: Values,
    data: Values,
    rng: np.random.Generator,
) -> tuple[dict[str, NDArray], list[str]]:
    if not wanted or not values:
        return {}, []
    count = len(next(iter(values.values())))
    one = compiled.function(wanted)({name: x[:1] for name, x in values.items()}, data, rng)
    places, room = [], 2 * MOST_CELLS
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


def _reads_data(compiled: CompiledModel, variable: Any) -> bool:
    """Whether a Deterministic could give away a row of the data."""
    model = compiled.model
    rows = {shape[0] for shape in compiled.terms.values() if shape and shape[0] > 1}
    return any(
        root in model.observed_RVs
        or (isinstance(root, SharedVariable) and root.ndim > 0)
        or (isinstance(root, TensorConstant) and not rows.isdisjoint(root.data.shape))
        for root in ancestors([variable], blockers=model.basic_RVs)
        if hasattr(root, "ndim")
    )


def _dataset(model: pm.Model, arrays: Mapping[str, NDArray], sample: tuple[int, ...]) -> xr.Dataset:
    leading = ("chain", "draw")[: len(sample)]
    coords: dict[str, Any] = dict(zip(leading, map(np.arange, sample), strict=True))
    variables = {}
    for name, array in arrays.items():
        shape = array.shape[1:] if sample else array.shape or (1,)
        declared = iter(model.named_vars_to_dims.get(name) or ())
        dims: list[str] = []
        for axis, length in enumerate(shape):
            dim = next(declared, None)
            if (
                dim is None
                or dim in (*dims, *leading)
                or len(coords.get(dim, range(length))) != length
            ):
                dim = f"{name}_dim_{axis}"
            labels = model.coords.get(dim)
            coords[dim] = _index(labels) if labels and len(labels) == length else np.arange(length)
            dims.append(dim)
        variables[name] = (*leading, *dims), array.reshape(*sample, *shape)
    attrs = {"inference_library": "pymc-lupi", "sample_dims": list(leading)} if sample else {}
    if sample and (design := design_of(model)):
        attrs["formula_digest"] = design.digest
    return xr.Dataset(variables, coords, attrs)


def _index(labels: tuple[Any, ...]) -> NDArray:
    index = pd.Index(labels, tupleize_cols=False)
    return index.to_numpy() if index.dtype.kind in "biufmM" else np.array(list(map(str, labels)))
