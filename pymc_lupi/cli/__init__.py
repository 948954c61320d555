"""The command line: parse, call, print.

Its modules import the rest of the package inside functions, so that ``--help`` is instant.
"""

import io
import os
import sys

from pymc_lupi.cli.app import app


def main() -> None:
    """Run ``pymc-lupi``."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Windows gives a pipe a code page that lacks most letters, so a pipe gets UTF-8 as a
            # file does. A terminal that lacks Δ must not cost the user a finished run.
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        app(prog_name="pymc-lupi")
    finally:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:  # Python would try again as it ends, and replace the exit code by 120.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
