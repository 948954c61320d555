"""The commands that sample models: ``pymc-lupi compare``, ``first-look`` and ``evidence``."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import pymc_lupi as lupi
from pymc_lupi.cli.command import (
    Backend,
    Output,
    Sampling,
    Seed,
    Table,
    comma_separated,
    given,
    run,
)
from pymc_lupi.cli.model_files import (
    PRIOR_POTENTIALS,
    ModelFiles,
    ObjectPath,
    PairOptions,
    Source,
    model_option,
    models_from_files,
    named_potentials,
    path_of,
    read_trace,
)
from pymc_lupi.cli.tables import TableOptions, table_comparison
from pymc_lupi.errors import LupiError

_checks = partial(typer.Option, rich_help_panel="Gain and checks", show_default=False)


Privileged = Annotated[
    str | None, model_option(metavar="NAMES", help="The privileged columns, or pm.Data containers.")
]


@dataclass(frozen=True)
class FitOptions:
    """What ``evidence`` takes, for each of the two models."""

    never_trace: Annotated[
        Path | None, model_option(metavar="FILE", help="The baseline's draws, to start from.")
    ] = None
    always_trace: Annotated[
        Path | None, model_option(metavar="FILE", help="The oracle's draws, to start from.")
    ] = None
    cross_check: Annotated[
        bool, model_option("--cross-check", help="Also run pm.sample_smc, and show both.")
    ] = False

    def keywords(self) -> dict[str, Any]:
        """The library's keywords."""
        keywords = given(self)
        for name in keywords.keys() & {"never_trace", "always_trace"}:
            keywords[name] = read_trace(keywords[name])
        return keywords


@dataclass(frozen=True)
class Checks:
    """How the gain is measured, and what is checked."""

    holdout: Annotated[
        str | None, _checks(metavar="FILE", help="Unseen rows: a table, or FILE.py:NAME.")
    ] = None
    groups: Annotated[
        str | None,
        _checks(metavar="LABELS", help="Leave out whole groups: a column, or FILE.py:NAME."),
    ] = None
    placebo: Annotated[bool, _checks("--placebo", help="Rerun with shuffled PI.")] = False
    prior_scales: Annotated[
        str | None, _checks(metavar="SCALES", help="Rerun with priors this wide, such as 0.5,2.")
    ] = None
    learning_curve: Annotated[
        bool, _checks("--learning-curve", help="Count the ordinary rows that equal the gain.")
    ] = False
    epsilon: Annotated[
        float | None, _checks(help="The error rate of one certificate. Default: 0.025.")
    ] = None
    prior_split: Annotated[
        float | None,
        _checks(metavar="SHARE", help="Learn the certificates' prior from this share of the rows."),
    ] = None
    no_certify: Annotated[bool, _checks("--no-certify", help="Skip the certificates.")] = False

    def keywords(self) -> dict[str, Any]:
        """The library's keywords, but for those that are read from a file."""
        keywords = {k: v for k, v in given(self).items() if k not in ("holdout", "groups")}
        if keywords.pop("no_certify", False):
            keywords["certify"] = False
        if self.prior_scales is not None:
            keywords["prior_scales"] = _scales(self.prior_scales)
        return keywords


def _scales(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, comma_separated(text)))
    except ValueError:
        raise LupiError(
            f"Cannot read --prior-scales '{text}'. Write numbers, as in 0.5,2."
        ) from None


def compare(
    source: Source = None,
    *,
    privileged: Privileged = None,
    pair: PairOptions,
    fits: FitOptions,
    table: TableOptions,
    checks: Checks,
    sampling: Sampling,
    output: Output,
) -> None:
    """Say whether to deploy the model that was trained with privileged information (PI)."""

    def compute(keywords: dict[str, Any]) -> Any:
        keywords |= checks.keywords() | fits.keywords()
        keywords |= _subject(source, privileged, pair, table, checks)
        return lupi.compare(**keywords)

    named = [path_of(source), path_of(checks.holdout), fits.never_trace, fits.always_trace]
    run(compute, sampling, output, inputs=[*named, *pair.paths()])


def first_look(
    source: Source = None,
    *,
    privileged: Privileged = None,
    pair: PairOptions,
    table: TableOptions,
    seed: Seed = None,
    draws: Annotated[
        int | None, typer.Option(help="Prior draws. Default: 20000.", rich_help_panel="Sampling")
    ] = None,
    backend: Backend = None,
    output: Output,
) -> None:
    """Estimate the potential cheaply, from prior draws alone."""

    def compute(keywords: dict[str, Any]) -> Any:
        keywords |= _subject(source, privileged, pair, table, Checks())
        if "privileged" in keywords:  # The library's first look takes it only as part of a pair.
            from pymc_lupi.comparison.problem import as_pair

            parts = {name: keywords.pop(name, None) for name in ("never", "always", "privileged")}
            keywords["pair"] = as_pair(keywords.get("pair"), **parts)
        return lupi.first_look(**keywords)

    sampling = Sampling(seed=seed, draws=draws, backend=backend)
    run(compute, sampling, output, inputs=[path_of(source), *pair.paths()])


def _subject(
    source: str | None,
    privileged: str | None,
    pair: PairOptions,
    table: TableOptions,
    checks: Checks,
) -> dict[str, Any]:
    """The keywords that hold models or data, from a table or from Python files."""
    files = ModelFiles()
    if source is not None and not ObjectPath.parse(source):
        if pair.never or pair.always:
            raise LupiError(f"'{source}' is read as a table, so leave out --never and --always.")
        models, keywords = table_comparison(
            Path(source),
            target=pair.target,
            privileged=privileged,
            groups=checks.groups,
            holdout=Path(checks.holdout) if checks.holdout else None,
            options=table,
        )
        return {"pair": models, **keywords, **pair.keywords(files)}
    misplaced = [name for name in given(table) if name != "encoding" or not checks.holdout]
    if misplaced:
        flag = misplaced[0].replace("_", "-")
        raise LupiError(f"--{flag} is for tables. Leave it out when the models come from a file.")
    keywords = models_from_files(source, pair, files) | pair.keywords(files)
    if privileged is not None:
        keywords["privileged"] = tuple(comma_separated(privileged))
    if checks.holdout is not None:
        keywords["holdout"] = _holdout(checks.holdout, files, keywords.get("pair"), table.encoding)
    if checks.groups is not None:
        keywords["groups"] = _groups(checks.groups, source, files)
    return keywords


def _holdout(text: str, files: ModelFiles, pair: Any, encoding: str | None) -> Any:
    reference = ObjectPath.parse(text, "holdout")
    if reference:
        return files.called(*reference)
    from pymc_lupi.tables.reading import read_table
    from pymc_lupi.tables.values import typed_frame

    record = getattr(pair, "table", None)
    if record:
        # A table's pair knows which columns are codes, so it takes the cells as written.
        encoding = encoding or record.encoding
        return read_table(text, encoding=encoding, expected=[record.target.name])
    return typed_frame(read_table(text, encoding=encoding))


def _groups(text: str, source: str | None, files: ModelFiles) -> Any:
    reference = ObjectPath.parse(text, "groups")
    if reference:
        return files.called(*reference)
    home = path_of(source)
    # Any other name is that of a pm.Data container, which the library finds.
    return files.called(home, text) if home and text in files.namespace(home) else text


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
    prior: Annotated[
        str | None,
        typer.Option(metavar="WEIGHTS", help="Prior model probabilities, such as small=3,large=1."),
    ] = None,
    reference: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model that Bayes factors are against.")
    ] = None,
    prior_scales: Annotated[
        str | None,
        typer.Option(metavar="SCALES", help="Rerun with priors this wide, such as 0.5,2."),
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
    table: Table = None,
) -> None:
    """Give one model's log evidence, or rank several by their Bayes factors."""

    def compute(keywords: dict[str, Any]) -> Any:
        named = _named_models(models)
        keywords["prior_potentials"] = named_potentials(prior_potentials)
        keywords["cross_check"] = cross_check
        if prior_scales is not None:
            keywords["prior_scales"] = _scales(prior_scales)
        if len(named) > 1:
            if trace is not None:
                raise LupiError(
                    "--trace is for one model. Run each with its --trace and --out, then rank "
                    "the saved fits: pymc-lupi evidence a.nc b.nc"
                )
            weights = None if prior is None else _weights(prior)
            return lupi.rank(
                named, prior=weights, reference=reference, same_data=same_data, **keywords
            )
        for flag, value in (("--prior", prior), ("--reference", reference), ("--table", table)):
            if value is not None:
                raise LupiError(f"{flag} is for a ranking. Give two or more models, or omit it.")
        [model] = named.values()
        if not isinstance(model, lupi.Fit):
            return lupi.evidence(model, trace=read_trace(trace), **keywords)
        if prior_scales is not None:
            raise LupiError("A saved fit holds no model, so --prior-scales needs FILE.py:NAME.")
        return model

    run(compute, sampling, output, inputs=[trace, *map(path_of, models)], table=table)


def _weights(text: str) -> dict[str, float]:
    weights = {}
    for entry in comma_separated(text):
        name, _, weight = map(str.strip, entry.rpartition("="))
        if name in weights:
            raise LupiError(f"--prior gives {name!r} twice. Give each model one weight.")
        try:
            weights[name] = float(weight if name else "")
        except ValueError:
            raise LupiError(
                f"Cannot read '{entry}' in --prior. Write NAME=WEIGHT, as in small=3,large=1."
            ) from None
    return weights


def _named_models(arguments: list[str]) -> dict[str, Any]:
    """Each model under its own name, or with its file's if two have the same."""
    files = ModelFiles()
    found = [entry for argument in arguments for entry in _models_in(argument, files)]
    short = Counter(name for name, _, _ in found)
    for long, times in Counter(long for _, long, _ in found).items():
        if times > 1:
            raise LupiError(f"'{long}' is given twice. Name each model once.")
    return {name if short[name] == 1 else long: model for name, long, model in found}


def _models_in(argument: str, files: ModelFiles) -> list[tuple[str, str, Any]]:
    """The short name, the full name and the model, for each one that the argument stands for."""
    reference = ObjectPath.parse(argument)
    if reference is None:
        return [(Path(argument).stem, argument, _saved_fit(argument))]
    path, name = reference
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
