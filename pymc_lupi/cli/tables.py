"""``pymc-lupi train`` and ``screen``, and how any command reads a table."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import pymc_lupi as lupi
from pymc_lupi.cli.command import (
    Output,
    Running,
    Sampling,
    check_outputs,
    comma_separated,
    given,
    run,
)
from pymc_lupi.errors import LupiError
from pymc_lupi.methods.registry import METHODS
from pymc_lupi.results.files import replacing

_tables = partial(typer.Option, rich_help_panel="Tables", show_default=False)
_checks = partial(typer.Option, rich_help_panel="Methods and gain", show_default=False)
_LISTS = ("privileged", "names", "features", "ignore", "categorical", "positive")

TableFile = Annotated[Path, typer.Argument(help="A CSV, TSV, Excel or Parquet file.")]
Groups = Annotated[
    str | None, typer.Option(metavar="NAME", help="A column that marks repeated measures.")
]
WriteModels = Annotated[
    Path | None, _tables(metavar="FILE.py", help="Also write the PyMC models, for you to edit.")
]


@dataclass(frozen=True)
class FileOptions:
    """How to read the file."""

    names: Annotated[
        str | None,
        _tables("--names", metavar="NAMES", help="All the columns, if there is no header."),
    ] = None
    sheet: Annotated[str | None, _tables(metavar="NAME", help="The workbook's sheet.")] = None
    decimal: Annotated[
        str | None, _tables(metavar="MARK", help="The decimal mark, . or , if it is ambiguous.")
    ] = None
    encoding: Annotated[
        str | None, _tables(metavar="NAME", help="The text encoding, such as cp1251, if unusual.")
    ] = None

    def read(self, path: Path, expected: list[str], *, every_row: bool = False) -> Any:
        """The table in a file, whose header should have the ``expected`` names."""
        from pymc_lupi.tables.reading import read_table

        names = None if self.names is None else comma_separated(self.names)
        return read_table(
            path,
            names=names,
            sheet=self.sheet,
            decimal=self.decimal,
            encoding=self.encoding,
            expected=expected,
            every_row=every_row,
        )


@dataclass(frozen=True)
class ColumnOptions(FileOptions):
    """What the columns are."""

    features: Annotated[
        str | None, _tables(metavar="NAMES", help="The ordinary columns. Default: all the others.")
    ] = None
    ignore: Annotated[str | None, _tables(metavar="NAMES", help="Columns to leave out.")] = None
    categorical: Annotated[
        str | None, _tables(metavar="NAMES", help="Columns whose numbers are codes.")
    ] = None
    kind: Annotated[
        Literal["number", "amount", "count", "binary", "classes"] | None,
        _tables(
            "--kind",
            metavar="KIND",
            help="number, amount, count, binary or classes. Default: inferred.",
        ),
    ] = None
    positive: Annotated[
        str | None, _tables(metavar="VALUES", help="Make the target 1 at these values, else 0.")
    ] = None
    outliers: Annotated[
        Literal["drop", "keep"] | None,
        _tables(metavar="HOW", help="drop or keep cells that are far from all the others."),
    ] = None
    time: Annotated[
        str | None, _tables("--time", metavar="NAME", help="The column that orders the rows.")
    ] = None
    independent: Annotated[
        bool | None, _tables("--independent", help="Group and order no rows unasked.")
    ] = None
    labelled: Annotated[
        Literal["at_random", "by_privileged"] | None,
        _tables(metavar="HOW", help="at_random, or by_privileged if the PI chose the rows."),
    ] = None

    def arguments(self, target: str, privileged: str, groups: str | None) -> dict[str, Any]:
        """The library's keywords for the table and its columns."""
        arguments = {"target": target, "privileged": privileged} | given(self)
        if groups:
            arguments["groups"] = groups
        return {
            name: comma_separated(value) if name in _LISTS else value
            for name, value in arguments.items()
        }


@dataclass(frozen=True)
class LabelOptions(ColumnOptions):
    """Why some values are not known."""

    event: Annotated[
        str | None, _tables(metavar="NAME", help="A column: 0 if the privileged time is censored.")
    ] = None


@dataclass(frozen=True)
class TableOptions(LabelOptions):
    """What to build from the columns."""

    method: Annotated[
        str | None, _tables(metavar="NAME", help=f"{', '.join(METHODS)}. Default: the first.")
    ] = None
    write_models: WriteModels = None


def train(
    table: TableFile,
    *,
    target: Annotated[
        str, typer.Option(metavar="NAME", help="The column to predict. It may have empty cells.")
    ],
    privileged: Annotated[
        str, typer.Option(metavar="NAMES", help="The columns that predictions will not have.")
    ],
    groups: Groups = None,
    methods: Annotated[
        str | None, _checks(metavar="NAMES", help="The methods to try. Default: all that suit.")
    ] = None,
    weights: Annotated[
        str | None, _tables(metavar="NAME", help="A column: how many rows each row stands for.")
    ] = None,
    holdout: Annotated[
        Path | None, _checks(metavar="FILE", help="Unseen rows on which to measure the gain.")
    ] = None,
    placebo: Annotated[bool, _checks("--placebo", help="Train again with shuffled PI.")] = False,
    assess: Annotated[bool, _checks(help="Measure the gain and certify, or only fit.")] = True,
    epsilon: Annotated[
        float, _checks(help="The error rate of one certificate. Default: 0.025.")
    ] = 0.025,
    loss: Annotated[
        str | None,
        _checks(
            metavar="LOSS", help="The certificate's loss: brier, crps, crps:0,20 or squared:M."
        ),
    ] = None,
    columns: LabelOptions,
    write_models: WriteModels = None,
    running: Running,
    output: Output,
) -> None:
    """Train a predictor with a table's privileged columns, and say what they bought."""
    arguments = columns.arguments(target, privileged, groups)

    def compute(keywords: dict[str, Any]) -> Any:
        _check_script(write_models, [table, holdout, output.out, output.report])
        if write_models and weights:
            raise LupiError("The PyMC models take no weights, so leave --write-models out.")
        return lupi.train(
            table,
            methods=None if methods is None else comma_separated(methods),
            holdout=holdout and columns.read(holdout, [target]),
            weights=weights,
            placebo=placebo,
            assess=assess,
            epsilon=epsilon,
            loss=loss,
            **arguments,
            **keywords,
        )

    result = run(compute, running, output, inputs=[table, holdout])
    if write_models:
        arguments["method"] = result.method
        _write_script(result.pair, table, arguments, write_models)


def screen(
    table: TableFile,
    *,
    target: Annotated[str, typer.Option(metavar="NAME", help="The column to predict.")],
    privileged: Annotated[
        str, typer.Option(metavar="NAMES", help="The candidates. a,b+c tries b and c as one.")
    ],
    groups: Groups = None,
    methods: Annotated[
        str | None,
        typer.Option(
            metavar="NAMES", help="Try each by these methods of `train`, as in surrogate."
        ),
    ] = None,
    columns: ColumnOptions,
    sampling: Sampling,
    output: Output,
) -> None:
    """Say which of several columns is worth collecting."""

    def compute(keywords: dict[str, Any]) -> Any:
        keywords |= columns.arguments(target, privileged, groups)
        return lupi.screen(table, methods=comma_separated(methods), **keywords)

    run(compute, sampling, output, inputs=[table])


def table_comparison(
    path: Path,
    *,
    target: str | None,
    privileged: str | None,
    groups: str | None,
    holdout: Path | None,
    options: TableOptions,
) -> tuple[Any, dict[str, Any]]:
    """The table's pair, and the other keywords of ``compare`` that come from tables."""
    if not (target and privileged):
        raise LupiError(
            f"'{path}' is read as a table, so name its columns: --target COLUMN to predict, and "
            "--privileged COLUMNS that will be missing at prediction time."
        )
    arguments = options.arguments(target, privileged, groups)
    script = arguments.pop("write_models", None)
    _check_script(script, [path, holdout])
    # Read before PyMC is imported, so that a bad file is refused at once.
    expected = [target, *arguments["privileged"]]
    table = options.read(path, expected)
    keywords = {"holdout": options.read(holdout, expected)} if holdout else {}
    reading: dict[str, Any] = dict.fromkeys(["names", "sheet", "decimal"])
    pair = lupi.from_table(table, **arguments | reading)
    if script:
        _write_script(pair, path, arguments, script)
    return pair, keywords


def _check_script(script: Path | None, inputs: list[Path | None]) -> None:
    """Refuse a bad name for ``--write-models``."""
    check_outputs([script], inputs)
    if script and script.suffix != ".py":
        raise LupiError(f"--write-models needs a name that ends in .py, not '{script}'.")


def _write_script(pair: Any, source: Path, arguments: dict[str, Any], script: Path) -> None:
    """Write the file that builds the pair, given ``from_table``'s arguments."""
    from pymc_lupi.methods.script import models_script

    text = models_script(pair, source, arguments, script).encode()
    if script.exists() and script.read_bytes() not in (text, b""):
        raise LupiError(f"'{script}' exists, and may hold your edits. Remove it, or name another.")
    with replacing(script) as scratch:
        scratch.write_bytes(text)
    typer.echo(f"Models: {script}", err=True)
