"""Turning a command's arguments into the two models and what is said about them."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import pymc_lupi as lupi
from pymc_lupi.cli.model_files import ModelFiles, ObjectPath, path_of
from pymc_lupi.cli.options import comma_separated
from pymc_lupi.errors import LupiError

_models = partial(typer.Option, rich_help_panel="Models", show_default=False)
_OBJECT = "FILE.py:NAME"
PRIOR_POTENTIALS = "Potentials that are part of the prior, or none if all are likelihood."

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
        str | None, _models(metavar=_OBJECT, help="The baseline, or a function that returns it.")
    ] = None
    always: Annotated[
        str | None, _models(metavar=_OBJECT, help="The model that reads privileged information.")
    ] = None
    target: Annotated[
        str | None, _models(metavar="NAME", help="The column or variable to predict.")
    ] = None
    deploy: Annotated[
        str | None,
        _models(metavar="MAP", help=f"NEVER=ALWAYS,... or {_OBJECT}. Default: inferred."),
    ] = None
    loss: Annotated[
        str | None,
        _models(metavar="LOSS", help=f"Such as brier, crps or clipped_squared:4; or {_OBJECT}."),
    ] = None
    posterior: Annotated[
        Literal["bayes", "gibbs"] | None,
        _models(help="gibbs replaces the likelihoods with the loss. Default: bayes."),
    ] = None
    lam: Annotated[float | None, _models(help="The inverse temperature, lambda.")] = None
    prior_potentials: Annotated[str | None, _models(metavar="NAMES", help=PRIOR_POTENTIALS)] = None

    def paths(self) -> list[Path | None]:
        """The files that these options name."""
        texts = (self.never, self.always, self.deploy, self.loss)
        return [path_of(text) for text in texts if ObjectPath.parse(text)]

    def keywords(self, files: ModelFiles) -> dict[str, Any]:
        """The library's keywords for how the models are scored and deployed."""
        keywords = {
            "deploy": self.deploy and _deploy(self.deploy, files),
            "loss": self.loss and (_referred(self.loss, "loss", files) or self.loss),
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


def is_table(source: str | None) -> bool:
    """Whether the argument names a table and not a Python file."""
    return source is not None and ObjectPath.parse(source) is None


def models_from_files(
    source: str | None, options: PairOptions, files: ModelFiles
) -> dict[str, Any]:
    """The library's keywords for the models: ``pair``, or ``never`` and ``always``."""
    reference = ObjectPath.parse(source)
    keywords: dict[str, Any] = {} if options.target is None else {"target": options.target}
    if reference and (name := reference.name or _pair_name(reference.path, files)):
        if options.never or options.always:
            raise LupiError(f"'{source}' gives a whole pair. Leave out --never and --always.")
        return keywords | {"pair": _pair(reference.path, name, files)}
    home = reference.path if reference else None
    for side, text in (("never", options.never), ("always", options.always)):
        keywords[side] = files.model(*_locate(side, text, home))
    if home and files.namespace(home).get("deploy") is not None:
        keywords["deploy"] = files.value(home, "deploy")
    return keywords


def _pair_name(path: Path, files: ModelFiles) -> str | None:
    """``pair``, if the file defines it and any ``never`` and ``always`` there are its own."""
    names = files.namespace(path)
    if "pair" not in names:
        return None
    sides = [side for side in ("never", "always") if side in names]
    own = all(names[side] is getattr(names["pair"], side, None) for side in sides)
    return "pair" if own else None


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
    if reference := ObjectPath.parse(text):
        return reference.path, reference.name or side
    if home is None:
        problem = f"--{side} '{text}' does not name a Python file" if text else f"No `{side}` model"
        raise LupiError(
            f"{problem}. Give a .py file that defines `never` and `always`, or "
            f"--never {_OBJECT} --always {_OBJECT}, or a table with --target and --privileged."
        )
    return home, text or side


def _referred(text: str, default_name: str, files: ModelFiles) -> Any:
    """The object that ``FILE.py:NAME`` stands for, or None for any other text."""
    reference = ObjectPath.parse(text)
    return reference and files.value(reference.path, reference.name or default_name)


def _deploy(text: str, files: ModelFiles) -> Any:
    if ObjectPath.parse(text):
        return _referred(text, "deploy", files)
    renames = [[name.strip() for name in entry.split("=")] for entry in comma_separated(text)]
    if not renames or not all(len(rename) == 2 and all(rename) for rename in renames):
        raise LupiError(
            f"Cannot read --deploy '{text}'. Write never_name=always_name pairs with commas "
            f"between them, or {_OBJECT}."
        )
    return dict(renames)
