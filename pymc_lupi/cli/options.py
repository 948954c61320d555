"""The groups of options that several commands take."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

_sampling = partial(typer.Option, rich_help_panel="Sampling", show_default=False)
_running = partial(typer.Option, rich_help_panel="Running", show_default=False)
_output = partial(typer.Option, rich_help_panel="Output")

Seed = Annotated[int | None, _running(help="The same seed gives the same result.")]
Backend = Annotated[
    Literal["numba", "numpy", "jax"] | None,
    _sampling(metavar="NAME", help="numba, numpy or jax. Default: numpy, until compiling pays."),
]


@dataclass(frozen=True)
class Running:
    """Where the work runs. What is not given keeps the library's default."""

    seed: Seed = None
    cores: Annotated[int | None, _running(help="Local processes. Default: all cores.")] = None
    scheduler: Annotated[
        str | None, _running(metavar="ADDRESS", help="Run on this Dask scheduler's cluster.")
    ] = None
    checkpoint: Annotated[
        Path | None, _running(metavar="DIR", help="Keep finished tasks here, and resume them.")
    ] = None
    progress: Annotated[bool, _running(help="Show progress on standard error.")] = True

    @contextmanager
    def keywords(self) -> Iterator[dict[str, Any]]:
        """The library's keyword arguments, connected to the cluster if there is one."""
        renamed = {"seed": "random_seed", "progress": "progressbar"}
        keywords = {renamed.get(name, name): value for name, value in given(self).items()}
        with ExitStack() as stack:
            if (address := keywords.pop("scheduler", None)) is not None:
                from pymc_lupi.execution.cluster import connect

                keywords["executor"] = stack.enter_context(connect(address))
            yield keywords


@dataclass(frozen=True)
class Sampling(Running):
    """How hard to sample, too."""

    draws: Annotated[int | None, _sampling(help="Draws kept per chain. Default: 1000.")] = None
    chains: Annotated[int | None, _sampling(help="Independent explorations. Default: 2.")] = None
    tolerance: Annotated[
        float | None, _sampling(help="Monte Carlo error to aim for, in nats. Default: 0.02.")
    ] = None
    budget: Annotated[
        int | None, _sampling(help="About how many evaluations of the density to allow one fit.")
    ] = None
    backend: Backend = None


@dataclass(frozen=True)
class Output:
    """Where the result goes."""

    as_json: Annotated[bool, _output("--json", help="Print JSON in place of the summary.")] = False
    out: Annotated[
        Path | None, _output(metavar="FILE", help="Save the result as netCDF (.nc).")
    ] = None
    report: Annotated[Path | None, _output(metavar="FILE", help="Write an HTML report.")] = None
    title: Annotated[str | None, _output(metavar="TEXT", help="The report's heading.")] = None
    include_data: Annotated[
        bool, _output("--include-data", help="Keep the privileged rows in the saved file.")
    ] = False
    share: Annotated[
        bool | None,
        _output(
            "--share/--no-share",
            metavar="",
            show_default=False,
            help="Save nothing from which a row can be recovered. Default, except for evidence.",
        ),
    ] = None


def given(group: Any) -> dict[str, Any]:
    """The options of a group that differ from their defaults."""
    values = {field: getattr(group, field.name) for field in fields(group)}
    return {field.name: value for field, value in values.items() if value != field.default}


def comma_separated(text: str | None) -> list[str]:
    """The names in ``a,b,c``."""
    return [name.strip() for name in (text or "").split(",") if name.strip()]
