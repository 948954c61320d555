"""A table's pair as a Python file for the user to edit.

Text from the table reaches the file only through ``repr``, so a name never becomes code.
"""

import inspect
import re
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
_MODELS = """
{functions}
priors = SimpleNamespace(
{priors})
shared = {first}priors, table.x, table.y
# The privileged containers, with any entries that were not measured filled in.
privileged = {{data.name: data.get_value() for data in table.always.data_vars if data.name != "x"}}

never = {never}(table.never.coords, *shared)
always = {always}(table.always.coords, *shared, **privileged)
deploy = table.deploy  # {summary}.

pair = table.edited(never=never, always=always, deploy=deploy)
"""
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


def spelled_out(
    summary: str,
    priors: Mapping[str, Any],
    never: Callable[..., Any],
    always: Callable[..., Any],
    *others: Callable[..., Any],
    first: str = "",
) -> str:
    """The body of a script that defines both models, and any ``others`` that they are passed.

    Each model takes its coords, the code ``first`` if there is any, the priors, x and y. The
    oracle also takes its other containers, by name.
    """
    return _MODELS.format(
        functions=_source_of(never, always, *others),
        priors="".join(f"    {name}={value!r},\n" for name, value in priors.items()),
        first=first and f"{first}, ",
        never=never.__name__,
        always=always.__name__,
        summary=summary,
    )


def _source_of(*functions: Callable[..., Any]) -> str:
    """The definitions of these functions and of those that they call, without annotations."""
    found, texts = list(dict.fromkeys(functions)), []
    for function in found:
        called = inspect.getclosurevars(function).globals.values()
        found += [each for each in called if inspect.isfunction(each) and each not in found]
        parameters = inspect.signature(function).parameters.values()
        bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
        body = inspect.getsource(function).partition(":\n")[2]
        body = re.sub(r"(?m)^    import .*\n+", "", body)  # The script imports them at its top.
        texts.append(f"def {function.__name__}{bare}:\n{body}\n")
    return "\n".join(texts)
