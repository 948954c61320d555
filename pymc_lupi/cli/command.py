"""What every command shares: groups of options, its course, and errors that the user can read."""

import csv
import errno
import inspect
import json
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, fields, is_dataclass
from enum import IntEnum
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any, Literal, cast, get_args

import typer

import pymc_lupi as lupi
from pymc_lupi.errors import LupiError
from pymc_lupi.reporting.wording import naming_flags, worded
from pymc_lupi.results.files import (
    as_path,
    check_report_name,
    check_table_name,
    check_writable,
    replacing,
)

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_STDOUT, _STDERR = 1, 2
_FLAGS: set[str] = set()
"""Those of every command, since a saved result speaks of the command that made it."""


class ExitCode(IntEnum):
    """How a command that did not succeed ends."""

    BAD_INPUT = 2
    UNRELIABLE = 3
    INTERRUPTED = 130


class _WithFlags(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return worded(super().format(record))


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Prepare a function for Typer.

    A parameter whose type is a dataclass stands for that class's fields, so that commands can
    share a group of options. Bad input ends as one message, with no traceback.
    """
    parameters = inspect.signature(function).parameters
    groups: dict[str, Any] = {
        name: parameter.annotation
        for name, parameter in parameters.items()
        if is_dataclass(parameter.annotation)
    }

    @wraps(function)
    @naming_flags(_FLAGS)
    def wrapper(**values: Any) -> None:
        logger, to_stderr = logging.getLogger("pymc_lupi"), logging.StreamHandler()
        to_stderr.setFormatter(_WithFlags())
        logger.addHandler(to_stderr)
        try:
            for name, group in groups.items():
                options = {field.name: values.pop(field.name) for field in fields(group)}
                values[name] = group(**options)
            function(**values)
        except LupiError as error:
            tell(f"Error: {error}")
            raise typer.Exit(ExitCode.BAD_INPUT) from error
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            place = f"'{error.filename}'" if error.filename else "the output"
            tell(f"Error: Cannot write {place}: {error.strerror}. Make room on the disk.")
            raise typer.Exit(ExitCode.BAD_INPUT) from error
        except KeyboardInterrupt as error:
            tell("Interrupted.")
            raise typer.Exit(ExitCode.INTERRUPTED) from error
        finally:
            logger.removeHandler(to_stderr)

    flat: list[inspect.Parameter] = []
    for name, parameter in parameters.items():
        members = (
            inspect.signature(groups[name]).parameters if name in groups else {name: parameter}
        )
        flat += map(_as_option, members.values())
    for parameter in flat:
        flag = parameter.name.replace("_", "-")
        _FLAGS.add(f"--{flag}")
        if parameter.default is True or get_args(parameter.annotation)[:1] == (bool | None,):
            _FLAGS.add(f"--no-{flag}")
    cast(Any, wrapper).__signature__ = inspect.Signature(flat)
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return wrapper


def tell(line: str) -> None:
    """Write to standard error, which may itself be a file on a full disk."""
    with suppress(OSError):
        typer.echo(worded(line), err=True)


def _as_option(parameter: inspect.Parameter) -> inspect.Parameter:
    kind, *details = get_args(parameter.annotation) or (None,)
    if kind is bool:
        # Typer's help would put "<bool>" after a switch, as if it took a value.
        details[0].metavar = ""
    return parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)


_sampling = partial(typer.Option, rich_help_panel="Sampling", show_default=False)
_running = partial(typer.Option, rich_help_panel="Running", show_default=False)
_output = partial(typer.Option, rich_help_panel="Output")

Seed = Annotated[int | None, _running(help="The same seed gives the same result.")]
Details = Annotated[bool, _output("--details", help="Print the whole account of the result.")]
Table = Annotated[
    Path | None, _output(metavar="FILE", help="Write a ranking's table: .csv, .md or .tex.")
]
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
            address = keywords.pop("scheduler", None)
            if address is not None:
                from pymc_lupi.execution.workers import connect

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

    details: Details = False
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
    """The names in ``a,b,c``. One that holds a comma goes in double quotes, as in a CSV."""
    if text and '"' in text:
        return [name.strip() for name in next(csv.reader([text], skipinitialspace=True))]
    return [name.strip() for name in (text or "").split(",") if name.strip()]


def run(
    compute: Callable[[dict[str, Any]], Any],
    running: Running,
    output: Output,
    *,
    inputs: Iterable[Path | None] = (),
    table: Path | None = None,
) -> Any:
    """Call ``compute`` with the keywords of ``running``, and deliver the result that it returns.

    ``inputs`` are the files that the command reads, which no output may overwrite. ``table`` is
    where a ranking's table goes.
    """
    if output.details and output.as_json:
        raise LupiError("--json is printed in place of the text of --details. Give one of them.")
    if output.share and output.include_data:
        raise LupiError("--share leaves out the rows that --include-data keeps. Give one of them.")
    if (output.share is not None or output.include_data) and output.out is None:
        flag = {True: "--share", False: "--no-share", None: "--include-data"}[output.share]
        raise LupiError(f"{flag} is about the saved file. Add --out FILE, or leave it out.")
    if output.report is not None:
        check_report_name(output.report, "--table FILE")
    elif output.title is not None:
        raise LupiError("--title is the report's heading. Add --report FILE, or leave it out.")
    if table is not None:
        check_table_name(table)
    check_outputs([output.out, output.report, table], inputs)
    with _kill_as_interrupt(), _stdout_to_stderr(), running.keywords() as keywords:
        result = compute(keywords)
    try:
        if output.as_json:
            typer.echo(_json_text(result))
        else:
            typer.echo(result.details() if output.details else str(result))
    finally:  # A closed pipe or a full disk must not cost the files.
        with _kill_as_interrupt():
            _write_files(result, output, table)
    exit_if_unreliable(result)
    return result


def _json_text(result: Any) -> str:
    found = result.to_dict()
    sentences = {key: worded(found[key]) for key in ("warnings", "notes", "absent") if key in found}
    return json.dumps(found | sentences, indent=2)


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse an output that cannot be written, or that is another of the command's files."""
    taken = {as_path(path).resolve() for path in inputs if path is not None}
    for path in filter(None, outputs):
        check_writable(path)
        resolved = as_path(path).resolve()
        if resolved in taken:
            raise LupiError(
                f"Cannot write '{path}': this command also reads or writes that file. "
                "Choose another path."
            )
        taken.add(resolved)


def exit_if_unreliable(result: Any) -> None:
    """End with the code that tells a script not to use the result."""
    if not result.record.reliable:
        raise typer.Exit(ExitCode.UNRELIABLE)


def write_table(result: Any, path: Path) -> None:
    """Write a ranking's table, in the format that the name's suffix chooses."""
    from pymc_lupi.reporting.exports import table_text

    text = table_text(result.record, path.suffix.lower())
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="replace")


def _write_files(result: Any, output: Output, table: Path | None) -> None:
    """Write each file that can be written, and only then fail for the others."""
    save = partial(result.save, include_data=output.include_data, share=output.share)
    # Looking up `lupi.report` imports the plots, so that waits until a report is wanted.
    files = (
        ("Saved", output.out, save),
        ("Table", table, partial(write_table, result)),
        ("Report", output.report, lambda path: lupi.report(result, path, title=output.title)),
    )
    failures = []
    for label, path, write in files:
        if path is None:
            continue
        try:
            write(path)
        except LupiError as error:
            failures.append(str(error))
        else:
            tell(f"{label}: {path}")
    if failures:
        raise LupiError("\n".join(failures))


@contextmanager
def _kill_as_interrupt() -> Iterator[None]:
    """Treat ``kill`` as Ctrl-C, which ends the workers and removes scratch files."""
    with ExitStack() as restoring:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            restoring.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
        yield


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keep standard output for the result, whatever a model file or a worker prints."""
    sys.stdout.flush()
    kept = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, _STDOUT)
        os.close(kept)
