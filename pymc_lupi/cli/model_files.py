"""Find the models, pairs and traces that a command's arguments name."""

import re
import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import typer

import pymc_lupi as lupi
from pymc_lupi.cli.command import comma_separated
from pymc_lupi.errors import LupiError

_REFERENCE = re.compile(r"(?P<path>.+\.py)(:(?P<name>[^:]*))?", re.IGNORECASE | re.DOTALL)
model_option = partial(typer.Option, rich_help_panel="Models", show_default=False)
_OBJECT = "FILE.py:NAME"
PRIOR_POTENTIALS = "Potentials that are part of the prior, or none if all are likelihood."


class ObjectPath(NamedTuple):
    """``file.py:name``, or a whole ``file.py``."""

    path: Path
    name: str = ""

    @classmethod
    def parse(cls, text: str | None, default_name: str = "") -> Self | None:
        """The reference, or None if the text does not name a Python file."""
        match = _REFERENCE.fullmatch(text or "")
        return cls(Path(match["path"]), match["name"] or default_name) if match else None


def path_of(text: str | None) -> Path | None:
    """The file that an argument names, with or without a ``:name``."""
    reference = ObjectPath.parse(text)
    if reference:
        return reference.path
    return Path(text) if text else None


class ModelFiles:
    """Runs each file once, so that the objects taken from it share their data."""

    def __init__(self) -> None:
        self._namespaces: dict[Path, dict[str, Any]] = {}

    def namespace(self, path: Path) -> dict[str, Any]:
        """Everything that the file defines."""
        key = path.resolve()
        if key not in self._namespaces:
            self._namespaces[key] = _execute(path)
        return self._namespaces[key]

    def value(self, path: Path, name: str) -> Any:
        """The object of that name; dots reach its attributes, as in ``pair.never``."""
        first, *attributes = name.split(".")
        try:
            return reduce(getattr, attributes, self.namespace(path)[first])
        except (KeyError, AttributeError):
            found = ", ".join(self.models(path)) or "none"
            raise LupiError(
                f"'{path}' does not define `{name}` (its models: {found}). Define it at the top "
                'level, outside `if __name__ == "__main__":`, or name another as FILE.py:NAME.'
            ) from None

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

    from pymc_lupi.wrapping.formulas import is_bambi

    return isinstance(value, pm.Model) or is_bambi(value)


def _check_exists(path: Path) -> None:
    if not path.is_file():
        raise LupiError(f"There is no file '{path}'. Check its name and folder.")


def _execute(path: Path) -> dict[str, Any]:
    _check_exists(path)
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


Source = Annotated[
    str | None,
    typer.Argument(
        metavar="FILE",
        help="A .py file that defines `never` and `always`, or else a table.",
        show_default=False,
    ),
]


@dataclass(frozen=True)
class PairOptions:
    """Which models to compare, and how one becomes the other."""

    never: Annotated[
        str | None,
        model_option(metavar=_OBJECT, help="The baseline, or a function that returns it."),
    ] = None
    always: Annotated[
        str | None,
        model_option(metavar=_OBJECT, help="The model that reads privileged information."),
    ] = None
    target: Annotated[
        str | None, model_option(metavar="NAME", help="The column or variable to predict.")
    ] = None
    deploy: Annotated[
        str | None,
        model_option(
            metavar="MAP", help=f"project, NEVER=ALWAYS,... or {_OBJECT}. Default: inferred."
        ),
    ] = None
    loss: Annotated[
        str | None,
        model_option(
            metavar="LOSS", help=f"Such as brier, crps or clipped_squared:4; or {_OBJECT}."
        ),
    ] = None
    posterior: Annotated[
        Literal["bayes", "gibbs"] | None,
        model_option(help="gibbs replaces the likelihoods with the loss. Default: bayes."),
    ] = None
    lam: Annotated[float | None, model_option(help="The inverse temperature, lambda.")] = None
    prior_potentials: Annotated[
        str | None, model_option(metavar="NAMES", help=PRIOR_POTENTIALS)
    ] = None

    def paths(self) -> list[Path | None]:
        """The files that these options name."""
        texts = (self.never, self.always, self.deploy, self.loss)
        return [path_of(text) for text in texts if ObjectPath.parse(text)]

    def keywords(self, files: ModelFiles) -> dict[str, Any]:
        """The library's keywords for how the models are scored and deployed."""
        loss = ObjectPath.parse(self.loss, "loss")
        keywords = {
            "deploy": self.deploy and _deploy(self.deploy, files),
            "loss": files.value(*loss) if loss else self.loss,
            "posterior": self.posterior,
            "lam": self.lam,
            "prior_potentials": named_potentials(self.prior_potentials),
        }
        return {name: value for name, value in keywords.items() if value is not None}


def named_potentials(text: str | None) -> tuple[str, ...] | None:
    """The value of ``--prior-potentials``, in which ``none`` is an answer and no value is not."""
    if text is None:
        return None
    return () if text == "none" else tuple(comma_separated(text))


def models_from_files(
    source: str | None, options: PairOptions, files: ModelFiles
) -> dict[str, Any]:
    """The library's keywords for the models: ``pair``, or ``never`` and ``always``."""
    home, name = ObjectPath.parse(source) or (None, "")
    keywords: dict[str, Any] = {} if options.target is None else {"target": options.target}
    if home and (name or _gives_a_pair(files.namespace(home))):
        if options.never or options.always:
            raise LupiError(f"'{source}' gives a whole pair. Leave out --never and --always.")
        return keywords | {"pair": _pair(home, name or "pair", files)}
    for side, text in (("never", options.never), ("always", options.always)):
        keywords[side] = files.model(*_locate(side, text, home))
    if home and files.namespace(home).get("deploy") is not None:
        keywords["deploy"] = files.value(home, "deploy")
    return keywords


def _gives_a_pair(names: dict[str, Any]) -> bool:
    """Whether a file defines ``pair``, and any ``never`` and ``always`` there are its own."""
    if "pair" not in names:
        return False
    sides = names.keys() & {"never", "always"}
    return all(names[side] is getattr(names["pair"], side, None) for side in sides)


def _pair(path: Path, name: str, files: ModelFiles) -> Any:
    pair = files.called(path, name)
    if not isinstance(pair, lupi.Pair):
        raise LupiError(
            f"`{name}` in '{path}' gives {type(pair).__name__}, not a lupi.Pair. "
            f"To name two models, use --never {_OBJECT} --always {_OBJECT}."
        )
    return pair


def _locate(side: str, text: str | None, home: Path | None) -> tuple[Path, str]:
    """The file and the name of one side's model; either may be left to its default."""
    reference = ObjectPath.parse(text, side)
    if reference:
        return reference
    if home is None:
        problem = f"--{side} '{text}' does not name a Python file" if text else f"No `{side}` model"
        raise LupiError(
            f"{problem}. Give a .py file that defines `never` and `always`, or "
            f"--never {_OBJECT} --always {_OBJECT}, or a table with --target and --privileged."
        )
    return home, text or side


def _deploy(text: str, files: ModelFiles) -> Any:
    if text == "project":
        return text
    reference = ObjectPath.parse(text, "deploy")
    if reference:
        return files.value(*reference)
    renames = [[name.strip() for name in entry.split("=")] for entry in comma_separated(text)]
    if not renames or not all(len(rename) == 2 and all(rename) for rename in renames):
        raise LupiError(
            f"Cannot read --deploy '{text}'. Write project, never_name=always_name pairs with "
            f"commas between them, or {_OBJECT}."
        )
    return dict(renames)


def read_trace(path: Path | None) -> Any:
    """The DataTree in a netCDF file, or None if no file was given."""
    if path is None:
        return None
    _check_exists(path)
    import xarray as xr

    from pymc_lupi.results.netcdf import check_string_heaps

    way_out = "Save the draws with `idata.to_netcdf(path)`."
    try:
        with path.open("rb") as file:
            check_string_heaps(file)
        trace = xr.load_datatree(path, engine="h5netcdf", phony_dims="access")
    except Exception as error:  # HDF5 raises nearly every built-in type on a damaged file.
        raise LupiError(f"'{path}' is not a whole netCDF file. {way_out}") from error
    if "posterior" not in trace.children:
        raise LupiError(f"'{path}' has no `posterior` group, so it is not a trace. {way_out}")
    return trace
