"""``pymc-lupi train`` and ``pymc-lupi screen``."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import pymc_lupi as lupi
from pymc_lupi.cli.command import Output, Running, Sampling, comma_separated, run
from pymc_lupi.cli.tables import (
    ColumnOptions,
    LabelOptions,
    WriteModels,
    check_script,
    listed,
    write_script,
)

_checks = partial(typer.Option, rich_help_panel="Methods and gain", show_default=False)


def train(
    table: Annotated[Path, typer.Argument(help="A CSV, TSV, Excel or Parquet file.")],
    *,
    target: Annotated[
        str, typer.Option(metavar="NAME", help="The column to predict. It may have empty cells.")
    ],
    privileged: Annotated[
        str, typer.Option(metavar="NAMES", help="The columns that predictions will not have.")
    ],
    groups: Annotated[
        str | None, typer.Option(metavar="NAME", help="A column that marks repeated measures.")
    ] = None,
    methods: Annotated[
        str | None, _checks(metavar="NAMES", help="The methods to try. Default: all that suit.")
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
    arguments = {"target": target, "privileged": listed(privileged), **columns.keywords()}
    arguments |= {"groups": groups} if groups else {}

    def compute(keywords: dict[str, Any]) -> Any:
        check_script(write_models, [table, holdout, output.out, output.report])
        return lupi.train(
            table,
            methods=None if methods is None else comma_separated(methods),
            holdout=holdout and columns.read(holdout, [target]),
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
        write_script(result.pair, table, arguments, write_models)


def screen(
    table: Annotated[Path, typer.Argument(help="A CSV, TSV, Excel or Parquet file.")],
    *,
    target: Annotated[str, typer.Option(metavar="NAME", help="The column to predict.")],
    privileged: Annotated[
        str, typer.Option(metavar="NAMES", help="The candidates. a,b+c tries b and c as one.")
    ],
    groups: Annotated[
        str | None, typer.Option(metavar="NAME", help="A column that marks repeated measures.")
    ] = None,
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
        keywords |= columns.keywords() | {"methods": listed(methods)}
        return lupi.screen(
            table, target=target, privileged=listed(privileged), groups=groups, **keywords
        )

    run(compute, sampling, output, inputs=[table])
