"""Writing a file so that a failure leaves the old one whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pymc_lupi.errors import LupiError

type PathLike = str | os.PathLike[str]

TABLE_SUFFIXES = (".csv", ".md", ".tex")


def as_path(path: PathLike) -> Path:
    """The path with ``~`` expanded."""
    if not isinstance(path, str | os.PathLike):
        raise LupiError(f"Expected a file name, but got {type(path).__name__}. Pass a path.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises on "~name.nc")


def check_writable(path: PathLike) -> None:
    """Refuse a path that cannot be written, so that no work is done for nothing."""
    with _scratch(path):
        pass


def check_report_name(path: PathLike, tables: str = "its to_frame()") -> None:
    """Refuse to write a report's HTML under a name that promises something else."""
    suffix = as_path(path).suffix.lower()
    if suffix == ".nc":
        raise LupiError(f"'{path}' is the name of a saved result. End the report's name in .html.")
    if suffix in (*TABLE_SUFFIXES, ".pdf"):
        raise LupiError(
            f"A report is HTML, so it cannot be '{path}'. End its name in .html. A ranking's table "
            f"comes from {tables}."
        )


def check_table_name(path: PathLike) -> None:
    """Refuse a name that chooses no format for a table."""
    if as_path(path).suffix.lower() not in TABLE_SUFFIXES:
        raise LupiError(
            f"Cannot tell which kind of table '{path}' is. End its name in .csv, .md or .tex."
        )


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Give a scratch file to write, which takes the place of ``path`` if nothing goes wrong."""
    with _scratch(path) as (scratch, target):
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)


@contextmanager
def _scratch(path: PathLike) -> Iterator[tuple[Path, Path]]:
    """An empty file beside the target, on the same disk so that renaming it is atomic."""
    try:
        target = as_path(path).resolve()
        _check_target(target, path)
        scratch = target.with_name(f".pymc-lupi-{secrets.token_hex(6)}.tmp")
        try:
            scratch.touch(exist_ok=False)
            yield scratch, target
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise LupiError(f"Cannot write '{path}': {cause}. Choose another path.") from error


def _check_target(target: Path, path: PathLike) -> None:
    if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        problem = "it is a folder. Give the name of a file"
    elif not target.parent.is_dir():
        problem = f"there is no folder '{target.parent}'. Create it, or choose another path"
    elif target.exists() and not target.is_file():
        problem = "it is not an ordinary file. Give the name of a file"
    elif target.exists() and not os.access(target, os.W_OK):
        problem = "it is read-only. Choose another path"
    else:
        return
    raise LupiError(f"Cannot write '{path}': {problem}.")
