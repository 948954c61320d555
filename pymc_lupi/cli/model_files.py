"""Finding models and other objects in the user's Python files."""

import re
import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pymc_lupi.errors import LupiError

_REFERENCE = re.compile(r"(?P<path>.+\.py)(:(?P<name>[^:]*))?", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class ObjectPath:
    """``file.py:name``, or a whole ``file.py``."""

    path: Path
    name: str | None = None

    @classmethod
    def parse(cls, text: str | None) -> Self | None:
        """The reference, or None if the text does not name a Python file."""
        match = _REFERENCE.fullmatch(text or "")
        return cls(Path(match["path"]), match["name"] or None) if match else None

    def __str__(self) -> str:
        return f"{self.path}:{self.name}" if self.name else str(self.path)


def path_of(text: str | None) -> Path | None:
    """The file that an argument names, with or without a ``:name``."""
    if reference := ObjectPath.parse(text):
        return reference.path
    return Path(text) if text else None


class ModelFiles:
    """Runs each file once, so that the objects taken from it share their data."""

    def __init__(self) -> None:
        self._namespaces: dict[Path, dict[str, Any]] = {}

    def namespace(self, path: Path) -> dict[str, Any]:
        """Everything that the file defines."""
        if path.resolve() not in self._namespaces:
            self._namespaces[path.resolve()] = _execute(path)
        return self._namespaces[path.resolve()]

    def value(self, path: Path, name: str) -> Any:
        """The object of that name; dots reach its attributes, as in ``pair.never``."""
        first, *attributes = name.split(".")
        try:
            value = self.namespace(path)[first]
            for attribute in attributes:
                value = getattr(value, attribute)
        except (KeyError, AttributeError):
            found = ", ".join(self.models(path)) or "none"
            raise LupiError(
                f"'{path}' does not define `{name}` (its models: {found}). Define it at the top "
                'level, outside `if __name__ == "__main__":`, or name another as FILE.py:NAME.'
            ) from None
        return value

    def called(self, path: Path, name: str) -> Any:
        """The object of that name, or what it returns if it is a function."""
        value = self.value(path, name)
        if not callable(value) or _is_model(value):
            return value
        with _blamed_on(path, f"Calling `{name}()` of '{path}'"):
            return value()

    def model(self, path: Path, name: str) -> Any:
        """The model of that name, or the one that the function of that name returns."""
        value = self.called(path, name)
        if not _is_model(value):
            raise LupiError(
                f"`{name}` in '{path}' gives {type(value).__name__}, which is not a PyMC model. "
                "Name a pm.Model or a bambi.Model, or a function without arguments that "
                "returns one."
            )
        return value

    def models(self, path: Path) -> dict[str, Any]:
        """The models that the file has built, each under its first name."""
        found: dict[str, Any] = {}
        for name, value in self.namespace(path).items():
            if _is_model(value) and not any(value is other for other in found.values()):
                found[name] = value
        return found


def _is_model(value: Any) -> bool:
    import pymc as pm

    from pymc_lupi.adapter.formulas.recognition import is_bambi

    return isinstance(value, pm.Model) or is_bambi(value)


def _execute(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise LupiError(f"There is no file '{path}'. Check its name and folder.")
    # As under `python file.py`, the file can import its neighbours, now or when it is called.
    folder = str(path.resolve().parent)
    if folder not in sys.path:
        sys.path.insert(0, folder)
    arguments, sys.argv = sys.argv, [str(path)]
    try:
        with _blamed_on(path, f"Running '{path}'"):
            return runpy.run_path(str(path), run_name="__models__")
    finally:
        sys.argv = arguments


@contextmanager
def _blamed_on(path: Path, action: str) -> Iterator[None]:
    """Turn whatever the user's code raises into one message, with the line of their file."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        where = f" at line {lines[-1]}" if lines else ""
        raise LupiError(
            f"{action} raised {type(error).__name__}{where}: {str(error).strip().rstrip('.')}. "
            "Fix the file and try again."
        ) from error
