"""One result in one netCDF file. Reading it runs no code.

Each trace is a group of the file, so that xarray and ArviZ can open it. All else is one JSON
attribute, in which tuples are arrays and records are objects. What JSON lacks is an object with one
key that starts with ``$``; a ``$`` that starts an ordinary key is doubled.
"""

import json
import logging
import mmap
import struct
import zlib
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass, replace
from functools import cache, partial
from importlib.metadata import version
from pathlib import PurePosixPath
from typing import Any, BinaryIO

import h5py
import numpy as np
import xarray as xr
from pydantic import ConfigDict, TypeAdapter

from pymc_lupi.errors import LupiError
from pymc_lupi.results.files import PathLike, as_path, replacing
from pymc_lupi.results.record import LIVE, SCHEMA, ResultRecord
from pymc_lupi.results.sharing import has_training_features
from pymc_lupi.results.upgrade import with_potential_notes

_FORMAT = "pymc-lupi"
_HEADER = ("format", "schema", "kind", "written_by", "record", "record_crc32")
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_HEAP_SIGNATURE = b"GCOL\x01\0\0\0"
_HEAP_ENTRY = struct.Struct("<H6xQ")
_WAY_OUT = "Give a file written by `save` or `--out`."
_DATA_GROUPS = ("constant_data", "predictions_constant_data")
# Left out of a trace's group, so that it is "/never" and not "/never/trace".
_UNNAMED_FIELDS = ("fit", "trace")

_log = logging.getLogger(__name__)


def write_record(record: ResultRecord, path: PathLike, *, include_data: bool) -> None:
    """Write the record, with its traces as groups and the rest as one JSON attribute."""
    text, traces = encode(record if include_data else without_data(record))
    groups = {}
    for home, trace in traces.items():
        for inner, node in trace.subtree_with_keys:
            if node.data_vars or node.children or node is trace or node.name == "posterior":
                groups[str(PurePosixPath(home, inner))] = _storable(node.to_dataset())
    tree = xr.DataTree.from_dict(groups)
    header = (_FORMAT, SCHEMA, record.kind, version("pymc-lupi"), text, _checksum(text))
    tree.attrs |= dict(zip(_HEADER, header, strict=True))
    # Built in memory: HDF5 crashes when it has to close a file on a full disk. And released, since
    # Python crashes when it collects a view of a BytesIO that an error's traceback has kept.
    with (
        replacing(path) as scratch,
        memoryview(tree.to_netcdf(engine="h5netcdf")) as view,
        scratch.open("wb") as file,
    ):
        file.write(view)
    disclosed = _disclosure(record, {PurePosixPath(name).name for name in groups})
    if disclosed:
        # Logged, since a Python warning would stop a program that runs with warnings as errors.
        _log.warning("'%s' holds %s. To pass it on, save with share=True.", path, disclosed)


def holds_estimators(record: ResultRecord) -> bool:
    """Whether it has any of a user's ``learners``, which only a pickle can keep."""
    return any(LIVE in node.attrs for tree in encode(record)[1].values() for node in tree.subtree)


def _disclosure(record: Any, groups: Collection[str]) -> str | None:
    """What a file with these groups gives away about single rows."""
    if "constant_data" in groups:
        return "every row of the data, privileged values included"
    holders = (record, *getattr(record, "snapshots", ()))
    features = any(has_training_features(getattr(each, "table", None)) for each in holders)
    if "log_likelihood" not in groups:
        return "each training row's features" if features else None
    held = "features, target" if features else "target"
    return (
        f"each row's {held} and log likelihood, from which the other data can be computed, "
        "any privileged values included"
    )


def without_data(value: Any) -> Any:
    """A record whose traces have no data container, and nothing that is computed from one."""
    if isinstance(value, xr.DataTree):
        groups = {
            path: _without_private(node.to_dataset())
            for path, node in value.subtree_with_keys
            if node.name not in _DATA_GROUPS
        }
        return xr.DataTree.from_dict(groups)
    if isinstance(value, tuple):
        return tuple(map(without_data, value))
    if is_dataclass(value):
        parts = {name: without_data(part) for name, part in _fields(value).items()}
        return replace(value, **parts)  # type: ignore[type-var]
    return value


def _fields(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}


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


def read_record(path: PathLike, record_types: Mapping[str, type]) -> Any:
    """The record in a saved file, as the one of ``record_types`` that its kind names."""
    # Given a name and not an open file, HDF5 would lock it, which network disks often refuse.
    with _open(path) as file:
        with _blaming_damage(path):
            check_string_heaps(file)
            with h5py.File(file) as root:
                header = {name: _text(root.attrs.get(name)) for name in _HEADER}
        _check_header(header, record_types, path)
        with _blaming_damage(path):
            file.seek(0)
            tree = xr.load_datatree(file, engine="h5netcdf", phony_dims="access")
            tree.attrs = {name: value for name, value in tree.attrs.items() if name not in _HEADER}
            return decode(header["record"], record_types[header["kind"]], partial(_detach, tree))


def check_string_heaps(file: BinaryIO) -> None:
    """Raise a ValueError for a damaged heap of strings, which HDF5 would walk for ever.

    A heap has a header with its size, and then objects. Each has a header with its number and its
    size, and is padded to eight bytes. Object 0 is the free space, whose size counts its header.
    """
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.find(_HEAP_SIGNATURE)
        while start >= 0:
            end = start + _HEAP_ENTRY.unpack_from(data, start)[1]
            place = start + _HEAP_ENTRY.size
            while place + _HEAP_ENTRY.size <= end:
                number, size = _HEAP_ENTRY.unpack_from(data, place)
                step = _HEAP_ENTRY.size + 8 * ((size + 7) // 8) if number else size
                if not 0 < step <= end - place:
                    raise ValueError("A heap of strings is damaged.")
                place += step
            start = data.find(_HEAP_SIGNATURE, place)


def _open(path: PathLike) -> BinaryIO:
    try:
        file = as_path(path).open("rb")
    except OSError as error:
        raise LupiError(f"Cannot read '{path}': {error.strerror}. {_WAY_OUT}") from error
    start = file.read(len(_HDF5_SIGNATURE))
    if start and _HDF5_SIGNATURE.startswith(start):
        return file
    file.close()
    problem = "not a result saved by pymc-lupi" if start else "empty"
    raise LupiError(f"'{path}' is {problem}. {_WAY_OUT}")


@contextmanager
def _blaming_damage(path: PathLike) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # HDF5 raises nearly every built-in type on a damaged file.
        raise _damaged(path) from error


def _text(attribute: Any) -> str:
    """Tools that copy netCDF files turn a scalar into an array of one, and text into bytes."""
    value = np.ravel(attribute)[0] if np.size(attribute) == 1 else attribute
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _check_header(header: dict[str, str], kinds: Collection[str], path: PathLike) -> None:
    if header["format"] != _FORMAT:
        raise LupiError(
            f"'{path}' is a netCDF file, but not a result saved by pymc-lupi. {_WAY_OUT}"
        )
    if not header["schema"].isdecimal():
        raise _damaged(path)
    if int(header["schema"]) > SCHEMA:
        raise LupiError(
            f"'{path}' has format version {header['schema']}, and this version of pymc-lupi "
            f"reads up to {SCHEMA}. Upgrade pymc-lupi to open it."
        )
    if header["kind"] not in kinds:
        raise LupiError(
            f"'{path}' holds a result of kind '{header['kind']}', which this version of "
            "pymc-lupi does not know. Upgrade pymc-lupi to open it."
        )
    if header["record_crc32"] != _checksum(header["record"]):
        raise _damaged(path)


def _checksum(text: str) -> str:
    """HDF5 checks arrays but not attributes, where one changed digit would go unseen."""
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"


def _detach(tree: xr.DataTree, group: str) -> xr.DataTree:
    node = tree[group]
    if not isinstance(node, xr.DataTree):
        raise KeyError(group)
    trace = node.copy()
    trace.name = None
    return trace


def _damaged(path: PathLike) -> LupiError:
    return LupiError(
        f"'{path}' is damaged or cut short. Copy it again, or repeat the run that wrote it."
    )


def encode(record: Any) -> tuple[str, dict[str, xr.DataTree]]:
    """The record's JSON, and its traces by the group that each belongs in."""
    trees: dict[str, xr.DataTree] = {}

    def plain(value: Any, group: str) -> Any:
        match value:
            case xr.DataTree():
                trees[group or "/"] = value
                return {"$tree": group or "/"}
            case np.generic():
                return value.item()
            case tuple():
                return [plain(item, f"{group}/{index}") for index, item in enumerate(value)]
            case list():
                return {"$list": plain(tuple(value), group)}
            case Mapping():
                items = plain(tuple(value.values()), group)
                return dict(zip(map(_escape, value), items, strict=True))
            case _ if is_dataclass(value):
                return {
                    name: plain(item, group if name in _UNNAMED_FIELDS else f"{group}/{name}")
                    for name, item in _fields(value).items()
                }
        return value

    return json.dumps(plain(record, "")), trees


def decode(text: str, record_type: Any, tree_at: Callable[[str], xr.DataTree]) -> Any:
    """The record that `encode` took apart, checked against the types of its fields."""

    def rich(value: Any) -> Any:
        match value:
            case {"$tree": group}:
                return tree_at(group)
            case {"$list": items}:
                return list(rich(items))
            case dict():
                return {key.removeprefix("$"): rich(item) for key, item in value.items()}
            case list():
                return tuple(map(rich, value))
        return value

    stored = with_potential_notes(json.loads(text))
    [record] = _validator(record_type).validate_python([rich(stored)])
    return record


def _escape(key: Any) -> str:
    return f"${key}" if str(key).startswith("$") else str(key)


@cache
def _validator(record_type: Any) -> TypeAdapter[Any]:
    # Pydantic takes no config for a bare dataclass, but hands a container's down to it.
    return TypeAdapter(tuple[record_type], config=ConfigDict(arbitrary_types_allowed=True))
