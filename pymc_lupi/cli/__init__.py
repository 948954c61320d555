"""The command line: parse, call, print.

Its modules import the rest of the package inside functions, so that ``--help`` is instant.
"""

import io
import sys

from pymc_lupi.cli.app import app


def main() -> None:
    """Run ``pymc-lupi``."""
    for stream in (sys.stdout, sys.stderr):
        # A console or pipe that lacks Δ must not cost the user a finished run.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    app(prog_name="pymc-lupi")
