"""Describes the public interface. Run under a release, it writes that release's ``.json`` here."""

import dataclasses
import inspect
import json
import re
import typing
from pathlib import Path

import typer.main

import pymc_lupi as lupi
from pymc_lupi.cli.app import app

FOLDER = Path(__file__).parent
RESULTS = (lupi.Comparison, lupi.Training, lupi.Fit, lupi.Ranking, lupi.Screening, lupi.FirstLook)


def arguments(function):
    """Each argument's default, and its place if it can be given by position."""
    found = {}
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        default = "required" if each.default is each.empty else repr(each.default)
        found[each.name] = default if each.kind is each.KEYWORD_ONLY else f"{place}: {default}"
    return found


def described(value):
    if inspect.ismodule(value):
        names = getattr(value, "__all__", None) or [
            name
            for name, member in vars(value).items()
            if getattr(member, "__module__", None) == value.__name__ and name[0] != "_"
        ]
        return {name: described(getattr(value, name)) for name in sorted(names)}
    if inspect.isclass(value):
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        members = {
            name: described(inspect.getattr_static(value, name, None))
            for name in sorted({*dir(value), *(field.name for field in fields)})
            if name[0] != "_" and not hasattr(Exception, name)
        }
        return members | ({"()": arguments(value)} if fields or value is lupi.Risk else {})
    return {"()": arguments(value)} if inspect.isfunction(value) else {}


def attributes(kind, path):
    """Each chain of attributes below a record, such as ``Comparison.gain.lower``.

    Users reach records by such chains, so the names of their classes are free to change.
    """
    if dataclasses.is_dataclass(kind) and kind is not lupi.Estimate:
        hints = typing.get_type_hints(kind)
        for name in described(kind).keys() - {"()"}:
            yield f"{path}.{name}"
            yield from attributes(hints.get(name), f"{path}.{name}")
    for part in typing.get_args(kind):
        yield from attributes(part, path)


def documented(chains):
    """The chains whose every name is code in the manual, the API's docstrings or an example."""
    root = FOLDER.parents[1]
    prose = [root / "README.md", *root.glob("docs/*.md"), *root.glob("pymc_lupi/api/*.py")]
    scripts = [root / "pymc_lupi/methods/script.py", *root.glob("examples/**/*.py")]
    code = []
    for paths, pattern in ((prose, r"(?s:```.*?```)|``?[^`]+``?|>>> .*"), (scripts, r"\.\w+")):
        for path in paths:
            code += re.findall(pattern, path.read_text(encoding="utf-8"))
    words = set(re.findall(r"\w+", " ".join(code)))
    return {chain: {} for chain in sorted(chains) if words.issuperset(chain.split(".")[1:])}


def commands():
    return {
        name: {
            flag: "required" if each.required else repr(each.default)
            for each in command.params
            for flag in (*each.opts, *each.secondary_opts)
        }
        for name, command in typer.main.get_command(app).commands.items()
    }


def interface():
    chains = {}
    for result in RESULTS:
        [record] = typing.get_args(result.__orig_bases__[-1])
        chains |= {chain: {} for chain in attributes(record, result.__name__)}
    return {"python": described(lupi), "records": chains, "commands": commands()}


if __name__ == "__main__":
    release = interface()
    release["records"] = documented(release["records"])
    (FOLDER / f"{lupi.__version__}.json").write_text(json.dumps(release, indent=1) + "\n")
