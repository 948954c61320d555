"""What every command shares: groups of options, and errors that end as exit codes."""

import dataclasses
import errno
import functools
import inspect
import logging
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from typing import Any, cast, get_args

import typer

from pymc_lupi.errors import LupiError
from pymc_lupi.reporting.wording import naming_flags, worded

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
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
        if dataclasses.is_dataclass(parameter.annotation)
    }

    @functools.wraps(function)
    @naming_flags(_FLAGS)
    def run(**values: Any) -> None:
        logger, to_stderr = logging.getLogger("pymc_lupi"), logging.StreamHandler()
        to_stderr.setFormatter(_WithFlags())
        logger.addHandler(to_stderr)
        try:
            for name, group in groups.items():
                fields = dataclasses.fields(group)
                values[name] = group(**{field.name: values.pop(field.name) for field in fields})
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

    flat = [
        _as_option(member)
        for name, parameter in parameters.items()
        for member in (
            inspect.signature(groups[name]).parameters.values() if name in groups else [parameter]
        )
    ]
    for parameter in flat:
        flag = parameter.name.replace("_", "-")
        _FLAGS.add(f"--{flag}")
        if parameter.default is True or get_args(parameter.annotation)[:1] == (bool | None,):
            _FLAGS.add(f"--no-{flag}")
    cast(Any, run).__signature__ = inspect.Signature(flat)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run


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
