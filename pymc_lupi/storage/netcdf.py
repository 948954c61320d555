"""One result in one netCDF file. Reading it runs no code."""

import logging
import mmap
import struct
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import PurePosixPath
from typing import Any, BinaryIO

import h5py
import numpy as np
import xarray as xr

from pymc_lupi.errors import LupiError
from pymc_lupi.files import PathLike, as_path, replacing
from pymc_lupi.records.estimate import SCHEMA
from pymc_lupi.storage.encoding import decode, encode
from pymc_lupi.storage.sharing import has_training_features
from pymc_lupi.storage.traces import storable_groups

_FORMAT = "pymc-lupi"
_HEADER = ("format", "schema", "kind", "written_by", "record", "record_crc32")
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_HEAP_SIGNATURE = b"GCOL\x01\0\0\0"
_HEAP_ENTRY = struct.Struct("<H6xQ")
_WAY_OUT = "Give a file written by `save` or `--out`."

_log = logging.getLogger(__name__)


def write_record(record: Any, path: PathLike, *, include_data: bool) -> None:
    """Write the record, with its traces as groups and the rest as one JSON attribute."""
    text, traces = encode(record)
    groups = {
        str(PurePosixPath(home, inner)): dataset
        for home, trace in traces.items()
        for inner, dataset in storable_groups(trace, include_data=include_data).items()
    }
    tree = xr.DataTree.from_dict(groups)
    header = (
        _FORMAT,
        SCHEMA,
        record.to_dict()["kind"],
        version("pymc-lupi"),
        text,
        _checksum(text),
    )
    tree.attrs |= dict(zip(_HEADER, header, strict=True))
    # Built in memory: HDF5 crashes when it has to close a file on a full disk. And released, since
    # Python crashes when it collects a view of a BytesIO that an error's traceback has kept.
    with (
        replacing(path) as scratch,
        memoryview(tree.to_netcdf(engine="h5netcdf")) as view,
        scratch.open("wb") as file,
    ):
        file.write(view)
    if disclosed := _disclosure(record, {PurePosixPath(name).name for name in groups}):
        # Logged, since a Python warning would stop a program that runs with warnings as errors.
        _log.warning("'%s' holds %s. To pass it on, save with share=True.", path, disclosed)


def _disclosure(record: Any, groups: Collection[str]) -> str | None:
    """What a file with these groups gives away about single rows."""
    if "constant_data" in groups:
        return "every row of the data, privileged values included"
    holders = (record, *getattr(record, "snapshots", ()))
    features = any(has_training_features(getattr(each, "table", None)) for each in holders)
    if "log_likelihood" not in groups:
        return "each training row's features" if features else None
    return (
        f"each row's {'features, ' * features}target and log likelihood, from which the other "
        "data can be computed, privileged values included"
    )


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
