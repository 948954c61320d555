"""``pymc-lupi evidence``."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

import pymc_lupi as lupi
from pymc_lupi.cli.command import Output, Sampling, run
from pymc_lupi.cli.model_files import (
    PRIOR_POTENTIALS,
    ModelFiles,
    ObjectPath,
    named_potentials,
    path_of,
    read_trace,
)
from pymc_lupi.errors import LupiError


def evidence(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL",
            help="FILE.py:NAME, a FILE.py for all of its models, or a saved fit.",
        ),
    ],
    *,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draws to start from, for one model.")
    ] = None,
    prior_potentials: Annotated[
        str | None, typer.Option(metavar="NAMES", help=PRIOR_POTENTIALS)
    ] = None,
    same_data: Annotated[
        bool, typer.Option("--same-data", help="Vouch that ranked models are of the same data.")
    ] = False,
    cross_check: Annotated[
        bool, typer.Option("--cross-check", help="Also run pm.sample_smc, and show both.")
    ] = False,
    sampling: Sampling,
    output: Output,
) -> None:
    """Give one model's log evidence, or rank several by their Bayes factors."""

    def compute(keywords: dict[str, Any]) -> Any:
        named = _named_models(models)
        keywords["prior_potentials"] = named_potentials(prior_potentials)
        keywords["cross_check"] = cross_check
        if len(named) > 1:
            if trace is not None:
                raise LupiError(
                    "--trace is for one model. Run each with its --trace and --out, then rank "
                    "the saved fits: pymc-lupi evidence a.nc b.nc"
                )
            return lupi.rank(named, same_data=same_data, **keywords)
        [model] = named.values()
        if isinstance(model, lupi.Fit):
            return model
        return lupi.evidence(model, trace=read_trace(trace), **keywords)

    run(compute, sampling, output, inputs=[trace, *map(path_of, models)])


def _named_models(arguments: list[str]) -> dict[str, Any]:
    """Each model under its own name, or with its file's if two have the same."""
    files = ModelFiles()
    found = [entry for argument in arguments for entry in _models_in(argument, files)]
    short, full = Counter(name for name, _, _ in found), Counter(name for _, name, _ in found)
    if twice := [name for name, times in full.items() if times > 1]:
        raise LupiError(f"'{twice[0]}' is given twice. Name each model once.")
    return {name if short[name] == 1 else long: model for name, long, model in found}


def _models_in(argument: str, files: ModelFiles) -> list[tuple[str, str, Any]]:
    """The short name, the full name and the model, for each one that the argument stands for."""
    reference = ObjectPath.parse(argument)
    if reference is None:
        return [(Path(argument).stem, argument, _saved_fit(argument))]
    path, name = reference.path, reference.name
    models = {name: files.model(path, name)} if name else files.models(path)
    if not models:
        raise LupiError(
            f"'{path}' builds no PyMC model at its top level. If a function returns the model, "
            f"name it: {path}:NAME"
        )
    return [(name, f"{path}:{name}", model) for name, model in models.items()]


def _saved_fit(argument: str) -> Any:
    if not argument.lower().endswith(".nc"):
        raise LupiError(
            f"'{argument}' is not a model. Give FILE.py:NAME, FILE.py, or a fit saved as FILE.nc."
        )
    fit = lupi.load(argument)
    if not isinstance(fit, lupi.Fit):
        raise LupiError(
            f"'{argument}' holds a {fit.to_dict()['kind']}, not one model's fit. "
            "Save a fit with `pymc-lupi evidence FILE.py:NAME --out FILE.nc`."
        )
    return fit
