"""Runs in each tutorial's kernel before its first cell; see docs/conf.py."""

import subprocess

from IPython.core.magic import register_cell_magic


@register_cell_magic
def bash(line, cell):
    """Run a cell as IPython's own %%bash would, but print its output in one piece.

    IPython's sends pieces that end in mid-line, and MyST-NB starts a new line for each.
    """
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", cell],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    if done.returncode:
        raise RuntimeError(f"The command exited with code {done.returncode}:\n{done.stdout}")
    print(done.stdout, end="")
