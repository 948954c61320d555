"""A trace's parameters, one scalar at a time, without those that could give rows away."""

import itertools
from collections.abc import Collection

import numpy as np
import xarray as xr


def scalar_draws(
    trace: xr.DataTree | None, *, rows: int | None, var_names: Collection[str] | None = None
) -> dict[str, np.ndarray]:
    """Each scalar's ``(chain, draw)`` array, under a label such as ``beta[age]``.

    Unless ``var_names`` asks for them, variables that have a value per row, are imputed, or are
    computed from the data are left out: their draws can be the privileged rows themselves.
    """
    if trace is None or "posterior" not in trace.children:
        return {}
    scalars = {}
    for name, variable in trace["posterior"].data_vars.items():
        if _is_shareable(variable, rows) if var_names is None else name in var_names:
            values = variable.transpose("chain", "draw", ...)
            columns = values.to_numpy().reshape(*values.shape[:2], -1).astype(float, copy=False)
            for column, labels in enumerate(_labels(values)):
                label = f"{name}[{', '.join(labels)}]" if labels else str(name)
                # Coordinates can repeat, and no scalar may hide another.
                scalars[f"{label} #{column}" if label in scalars else label] = columns[..., column]
    return scalars


def _is_shareable(variable: xr.DataArray, rows: int | None) -> bool:
    sizes = [size for dim, size in variable.sizes.items() if dim not in ("chain", "draw")]
    imputed = str(variable.name).endswith("_unobserved")
    per_row = rows is not None and (rows in sizes or variable.attrs.get("per_row"))
    return not (variable.attrs.get("private") or imputed or per_row)


def _labels(values: xr.DataArray) -> "itertools.product[tuple[str, ...]]":
    return itertools.product(*(map(str, values[dim].to_numpy()) for dim in values.dims[2:]))
