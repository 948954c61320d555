"""``pymc-lupi screen``."""

from pathlib import Path
from typing import Annotated, Any

import typer

import pymc_lupi as lupi
from pymc_lupi.cli.options import Output, Sampling
from pymc_lupi.cli.running import run
from pymc_lupi.cli.tables import ColumnOptions, listed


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
