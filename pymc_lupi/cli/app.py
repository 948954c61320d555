"""The commands of ``pymc-lupi``."""

from typing import Annotated

import typer

import pymc_lupi as lupi
from pymc_lupi.cli.command import command
from pymc_lupi.cli.compare import compare, first_look
from pymc_lupi.cli.demo import demo
from pymc_lupi.cli.evidence import evidence
from pymc_lupi.cli.predict import predict
from pymc_lupi.cli.report import report
from pymc_lupi.cli.screen import screen
from pymc_lupi.cli.train import train

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit codes: 0 on success, 2 on bad input, 3 when the result is unreliable.",
)
for function in (demo, train, compare, screen, evidence, first_look, predict, report):
    app.command()(command(function))


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"pymc-lupi {lupi.__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool,
        typer.Option(
            "--version", metavar="", callback=_show_version, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    """Is privileged information, which only the training rows have, worth using?"""
