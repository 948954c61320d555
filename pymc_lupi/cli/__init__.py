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
        # A console or pipe that lacks Δ must not cost the user a finished run.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="pymc-lupi")
    finally:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:  # Python would try again as it ends, and replace the exit code by 120.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
