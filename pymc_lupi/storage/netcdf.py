"""One result in one netCDF file. Reading it runs no code."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import PurePosixPath
from typing import Any

import xarray as xr

from pymc_lupi.errors import LupiError
from pymc_lupi.records.estimate import SCHEMA
from pymc_lupi.storage.encoding import decode, encode
from pymc_lupi.storage.files import PathLike, as_path, replacing
from pymc_lupi.storage.traces import storable_groups

_FORMAT = "pymc-lupi"
_HEADER = ("format", "schema", "kind", "written_by", "record")
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_WAY_OUT = "Give a file written by `save` or `--out`."


def write_record(record: Any, path: PathLike, *, include_data: bool) -> None:
    """Write the record, with its traces as groups and the rest as one JSON attribute."""
    text, traces = encode(record, include_data=include_data)
    groups = {
        str(PurePosixPath(home, inner)): dataset
        for home, trace in traces.items()
        for inner, dataset in storable_groups(trace, include_data=include_data).items()
    }
    tree = xr.DataTree.from_dict(groups)
    header = (_FORMAT, SCHEMA, record.to_dict()["kind"], version("pymc-lupi"), text)
    tree.attrs |= dict(zip(_HEADER, header, strict=True))
    with replacing(path) as scratch:
        # Built in memory: HDF5 crashes when it has to close a file on a full disk.
        scratch.write_bytes(tree.to_netcdf(engine="h5netcdf"))


def read_record(path: PathLike, record_types: Mapping[str, type]) -> Any:
    """The record in a saved file, as the one of ``record_types`` that its kind names."""
    tree = _read_tree(path)
    header = {name: tree.attrs.pop(name, None) for name in _HEADER}
    _check_header(header, path)
    kind = str(header["kind"])
    if kind not in record_types:
        raise LupiError(
            f"'{path}' holds a result of kind '{kind}', which this version of pymc-lupi does "
            "not know. Upgrade pymc-lupi to open it."
        )
    try:
        return decode(header["record"], record_types[kind], lambda group: _detach(tree, group))
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise _damaged(path) from error


def _read_tree(path: PathLike) -> xr.DataTree:
    try:
        with as_path(path).open("rb") as file:
            start = file.read(len(_HDF5_SIGNATURE))
    except OSError as error:
        raise LupiError(f"Cannot read '{path}': {error.strerror}. {_WAY_OUT}") from error
    if not start:
        raise LupiError(f"'{path}' is empty. {_WAY_OUT}")
    if not _HDF5_SIGNATURE.startswith(start):
        raise LupiError(f"'{path}' is not a result saved by pymc-lupi. {_WAY_OUT}")
    try:
        return xr.load_datatree(as_path(path), engine="h5netcdf", phony_dims="access")
    except MemoryError:
        raise
    except Exception as error:  # HDF5 raises nearly every built-in type on a damaged file.
        raise _damaged(path) from error


def _check_header(header: dict[str, Any], path: PathLike) -> None:
    if str(header["format"]) != _FORMAT:
        raise LupiError(
            f"'{path}' is a netCDF file, but not a result saved by pymc-lupi. {_WAY_OUT}"
        )
    if not str(header["schema"]).isdecimal():
        raise _damaged(path)
    if int(header["schema"]) > SCHEMA:
        raise LupiError(
            f"'{path}' has format version {header['schema']}, and this version of pymc-lupi "
            f"reads up to {SCHEMA}. Upgrade pymc-lupi to open it."
        )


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
