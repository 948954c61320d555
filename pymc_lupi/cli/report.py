"""``pymc-lupi report``."""

from pathlib import Path
from typing import Annotated

import typer

import pymc_lupi as lupi
from pymc_lupi.cli.running import check_outputs, exit_if_unreliable


def report(
    saved: Annotated[Path, typer.Argument(metavar="RUN.nc", help="A file written by --out.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The report. Default: RUN.html.")
    ] = None,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="The page's heading.")] = None,
) -> None:
    """Turn a saved result into one HTML file that works offline."""
    result = lupi.load(saved)
    out = out or saved.with_suffix(".html")
    check_outputs([out], [saved])
    lupi.report(result, out, title=title)
    typer.echo(f"Report: {out}")
    exit_if_unreliable(result)
