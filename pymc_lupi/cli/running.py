"""The course of a command that computes: check the paths, compute, print, save, exit."""

import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import typer

import pymc_lupi as lupi
from pymc_lupi.cli.command import ExitCode, tell
from pymc_lupi.cli.options import Output, Running
from pymc_lupi.errors import LupiError
from pymc_lupi.files import as_path, check_report_name, check_writable
from pymc_lupi.reporting.wording import worded

_STDOUT, _STDERR = 1, 2


def run(
    compute: Callable[[dict[str, Any]], Any],
    running: Running,
    output: Output,
    *,
    inputs: Iterable[Path | None] = (),
) -> Any:
    """Call ``compute`` with the keywords of ``running``, and deliver the result that it returns.

    ``inputs`` are the files that the command reads, which no output may overwrite.
    """
    if output.share and output.include_data:
        raise LupiError("--share leaves out the rows that --include-data keeps. Give one of them.")
    if (output.share is not None or output.include_data) and output.out is None:
        flag = {True: "--share", False: "--no-share", None: "--include-data"}[output.share]
        raise LupiError(f"{flag} is about the saved file. Add --out FILE, or leave it out.")
    if output.report is not None:
        check_report_name(output.report)
    elif output.title is not None:
        raise LupiError("--title is the report's heading. Add --report FILE, or leave it out.")
    check_outputs([output.out, output.report], inputs)
    with _kill_as_interrupt(), _stdout_to_stderr(), running.keywords() as keywords:
        result = compute(keywords)
    try:
        typer.echo(_json_text(result) if output.as_json else str(result))
    finally:  # A closed pipe or a full disk must not cost the files.
        with _kill_as_interrupt():
            _write_files(result, output)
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
        if as_path(path).resolve() in taken:
            raise LupiError(
                f"Cannot write '{path}': this command also reads or writes that file. "
                "Choose another path."
            )
        taken.add(as_path(path).resolve())


def exit_if_unreliable(result: Any) -> None:
    """End with the code that tells a script not to use the result."""
    if not result.record.reliable:
        raise typer.Exit(ExitCode.UNRELIABLE)


def _write_files(result: Any, output: Output) -> None:
    """Write each file that can be written, and only then fail for the others."""
    save = partial(result.save, include_data=output.include_data, share=output.share)
    # Looking up `lupi.report` imports the plots, so that waits until a report is wanted.
    files = (
        ("Saved", output.out, save),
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
