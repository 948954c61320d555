"""A table's pair as a Python file for the user to edit.

Text from the table reaches the file only through ``repr``, so a name never becomes code.
"""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pymc_lupi.methods.registry import method_named

_SCRIPT = '''\
"""A pair of models for a table. Edit them, then run `pymc-lupi compare` on this file.

Keep the baseline as flexible as the deployed model: a change to one usually belongs in both.
"""

from pathlib import Path
{imports}
import pymc_lupi as lupi

# Reads and encodes the table: numbers are standardised, and categories become indicators.
table = lupi.from_table(
    {path},
{arguments})

{body}'''
_IMPORTS = {
    "SimpleNamespace(": "from types import SimpleNamespace\n\n",
    "np.": "import numpy as np\n",
    "pm.": "import pymc as pm\n",
    "pt.": "import pytensor.tensor as pt\n",
}


def models_script(pair: Any, source: Path, arguments: Mapping[str, Any], destination: Path) -> str:
    """The text of a file that builds the same pair, given ``from_table``'s arguments."""
    body = method_named(pair.table.method).script(pair.table, pair.y)
    source, folder = source.resolve(), destination.resolve().parent
    path = f"Path({str(source)!r})"
    if source.is_relative_to(folder):  # The two can then move together.
        path = f"Path(__file__).parent / {source.relative_to(folder).as_posix()!r}"
    return _SCRIPT.format(
        imports="".join(line for use, line in _IMPORTS.items() if use in body),
        path=path,
        arguments="".join(f"    {name}={value!r},\n" for name, value in arguments.items()),
        body=body,
    )


def source_of(*functions: Callable[..., Any]) -> str:
    """The definitions of these functions and of those that they call, without annotations."""
    found, texts = list(functions), []
    for function in found:
        called = inspect.getclosurevars(function).globals.values()
        found += [each for each in called if inspect.isfunction(each) and each not in found]
        parameters = inspect.signature(function).parameters.values()
        bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
        body = inspect.getsource(function).partition(":\n")[2]
        texts.append(f"def {function.__name__}{bare}:\n{body}\n")
    return "\n".join(texts)


def model_script(model: Callable[..., Any], priors: Any, containers: str, *first: object) -> str:
    """The lines that make a pair of one function, whose always-PI model has more containers."""
    shared = "".join(f"{each!r}, " for each in first) + "priors, table.x, table.y"
    lines = (f"    {name}={value!r},\n" for name, value in vars(priors).items())
    return (
        f"\n{source_of(model)}\n# A grid is its scales, and then their probabilities.\n"
        f"priors = SimpleNamespace(\n{''.join(lines)})\n"
        f"names = [name for name in {containers.split()} if name in table.always]\n"
        "privileged = {name: table.always[name].get_value() for name in names}\n\n"
        f"never = {model.__name__}(table.never.coords, {shared})\n"
        f"always = {model.__name__}(table.always.coords, {shared}, **privileged)\n"
        "deploy = table.deploy\n\n"
        "pair = table.edited(never=never, always=always, deploy=deploy)\n"
    )
