"""Keep finished tasks in a folder, so that a killed run can go on."""

import hashlib
import json
import logging
import os
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle

from pymc_lupi.errors import LupiError
from pymc_lupi.results.files import replacing
from pymc_lupi.results.record import installed_versions

MANIFEST = "checkpoint.json"
TASKS = "4"
"""Changes whenever a run's batches, or what their tasks return, do."""

_log = logging.getLogger(__name__)

type Folder = str | os.PathLike[str]


def remembered_seed(folder: Folder, fresh: int) -> int:
    """The seed of the run that this folder belongs to; ``fresh`` if it is the first."""
    return int(_settle(Path(folder), "seed", fresh))


class Checkpoint:
    """One file per finished task, named by the batch's number and the task's."""

    def __init__(self, folder: Folder, identity: object) -> None:
        self.folder, self._warned = Path(folder), False
        digest = hashlib.sha256(repr(identity).encode()).hexdigest()
        versions = installed_versions() | {"tasks": TASKS}
        for key, value, other in (
            ("versions", versions, "other versions of the libraries"),
            ("run", digest, "other data, models, settings or seed"),
        ):
            if _settle(self.folder, key, value) != value:
                raise LupiError(
                    f"The checkpoint {self.folder} is of a run with {other}. "
                    "Repeat that run exactly, or choose another folder."
                )

    def load(self, batch: int, count: int) -> dict[int, Any]:
        """The batch's finished tasks. A damaged file counts as unfinished."""
        results = {}
        for index in range(count):
            try:
                content = self._file(batch, index).read_bytes()
            except OSError:
                continue
            if hashlib.sha256(content[32:]).digest() == content[:32]:
                results[index] = pickle.loads(content[32:])
        return results

    def keep(self, batch: int, index: int, result: Any) -> None:
        """Store one task's result, if there is room. The run does not need the file to finish."""
        content = cloudpickle.dumps(result)
        try:
            _write(self._file(batch, index), hashlib.sha256(content).digest() + content)
        except LupiError as error:
            if not self._warned:
                _log.warning("%s This run goes on, and keeps only the tasks that fit.", error)
            self._warned = True

    def _file(self, batch: int, index: int) -> Path:
        return self.folder / f"task-{batch:04d}-{index:04d}.pickle"


def _settle(folder: Path, key: str, value: Any) -> Any:
    """The manifest's entry, which is set to ``value`` if it has none."""
    path = folder / MANIFEST
    try:
        manifest = dict(json.loads(path.read_text())) if path.exists() else {}
    except (OSError, TypeError, ValueError) as error:
        raise LupiError(f"{path} cannot be read as a checkpoint. Choose another folder.") from error
    if key not in manifest:
        manifest[key] = value
        _write(path, json.dumps(manifest).encode())
    return manifest[key]


def _write(path: Path, content: bytes) -> None:
    with suppress(OSError):  # Writing then says that the folder is missing.
        path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        scratch.write_bytes(content)
