"""Preparing a trace for a file: no rows of privileged data, and only what netCDF can hold."""

from collections.abc import Hashable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

_DATA_GROUPS = ("constant_data", "predictions_constant_data")


def storable_groups(trace: xr.DataTree, *, include_data: bool) -> dict[str, xr.Dataset]:
    """The trace's groups, by their paths inside it, ready to be written."""
    groups = {}
    for path, node in trace.subtree_with_keys:
        dataset = node.to_dataset()
        if not include_data:
            if node.name in _DATA_GROUPS:
                continue
            dataset = _without_private(dataset)
        if dataset.data_vars or node.children or node is trace or node.name == "posterior":
            groups[path] = _storable(dataset)
    return groups


def without_data(value: Any) -> Any:
    """A record whose traces hold only what a file does by default."""
    if isinstance(value, xr.DataTree):
        nodes = [
            (path, node) for path, node in value.subtree_with_keys if node.name not in _DATA_GROUPS
        ]
        return xr.DataTree.from_dict(
            {path: _without_private(node.to_dataset()) for path, node in nodes}
        )
    if isinstance(value, tuple):
        return tuple(map(without_data, value))
    if is_dataclass(value) and not isinstance(value, type):
        return replace(
            value, **{f.name: without_data(getattr(value, f.name)) for f in fields(value)}
        )
    return value


def _without_private(dataset: xr.Dataset) -> xr.Dataset:
    kept = [name for name, values in dataset.data_vars.items() if not values.attrs.get("private")]
    # Selecting also drops the coordinates that only the private variables used.
    return dataset if len(kept) == len(dataset.data_vars) else dataset[kept]


def _storable(dataset: xr.Dataset) -> xr.Dataset:
    variables = {name: _storable_variable(values) for name, values in dataset.variables.items()}
    return xr.Dataset(
        {name: variables[name] for name in dataset.data_vars},
        coords={name: variables[name] for name in dataset.coords},
        attrs=_storable_attributes(dataset.attrs),
    )


def _storable_variable(variable: xr.Variable) -> xr.Variable:
    values = np.asarray(variable.values)
    if values.dtype.kind == "O":
        values = _storable_labels(values)
    # With a checksum, a damaged file is refused instead of giving other numbers.
    summed = values.dtype.kind in "biuf" and values.ndim > 0 and values.size > 0
    encoding = {"fletcher32": True} if summed else {}
    return xr.Variable(variable.dims, values, _storable_attributes(variable.attrs), encoding)


def _storable_labels(labels: np.ndarray) -> np.ndarray:
    """Numbers stay numbers; tuples, periods and mixed labels become their text."""
    if all(isinstance(label, int | float | np.number) for label in labels.flat):
        numbers = np.array(labels.tolist())
        if numbers.dtype.kind != "O":
            return numbers
    return np.array([str(label) for label in labels.flat], dtype=str).reshape(labels.shape)


def _storable_attributes(attributes: Mapping[Hashable, Any]) -> dict[str, Any]:
    def storable(value: Any) -> Any:
        if isinstance(value, bool | np.bool_):
            return int(value)
        if isinstance(value, int | float | np.number) and np.asarray(value).dtype.kind in "iuf":
            return value
        if isinstance(value, list | tuple) and value and all(isinstance(v, str) for v in value):
            return list(value)
        return str(value)

    return {str(name): storable(value) for name, value in attributes.items()}
