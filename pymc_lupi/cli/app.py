"""The commands of ``pymc-lupi``."""

from dataclasses import replace
from typing import Annotated, Any

import typer

import pymc_lupi as lupi
from pymc_lupi.cli.command import Output, Sampling, command, run, tell
from pymc_lupi.cli.compare import compare, evidence, first_look
from pymc_lupi.cli.predict import predict, report
from pymc_lupi.cli.tables import screen, train

_ROWS, _FEATURES = 200, 15
_STORY = (
    f"Simulated data: {_ROWS} measurements, some careful and some sloppy. Each one's noise\n"
    "level is known in training, but not at prediction time. Is it worth training with?\n"
)


def demo(*, sampling: Sampling, output: Output) -> None:
    """Run one comparison on simulated data. It needs no files."""

    def compute(keywords: dict[str, Any]) -> Any:
        tell(_STORY)
        never, always = _models()
        return lupi.compare(never=never, always=always, loss="clipped_squared:4", **keywords)

    run(compute, replace(sampling, seed=1) if sampling.seed is None else sampling, output)


def _models() -> tuple[Any, Any]:
    """Two regressions that differ only in whether they know each row's noise level."""
    import numpy as np
    import pymc as pm

    rng = np.random.default_rng(0)
    x = rng.normal(size=(_ROWS, _FEATURES))
    noise_level = rng.choice([0.3, 3.0], size=_ROWS, p=[0.6, 0.4])
    y = x @ rng.normal(size=_FEATURES) + noise_level * rng.normal(size=_ROWS)

    def regression(*, privileged: bool) -> Any:
        with pm.Model() as model:
            mean = pm.Data("x", x) @ pm.Normal("beta", shape=_FEATURES)
            sigma = pm.Data("noise_level", noise_level) if privileged else 1.9
            pm.Normal("y", mean, sigma, observed=y)
        return model

    return regression(privileged=False), regression(privileged=True)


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
