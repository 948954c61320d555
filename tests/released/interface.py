"""Describes the public interface. Run under a release, it writes that release's ``.json`` here."""

import dataclasses
import inspect
import json
import typing
from pathlib import Path

import typer.main

import pymc_lupi as lupi
from pymc_lupi.cli.app import app

FOLDER = Path(__file__).parent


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


# A record's fields are public and stored, but its class's name is neither.
RENAMED = {"TargetColumn": "Target"}


def records(kind, found):
    """The classes that a result's attributes lead to."""
    if dataclasses.is_dataclass(kind) and (key := RENAMED.get(kind.__name__, kind.__name__)):
        found[key] = {name: {} for name in described(kind) if name != "()"}
        for hint in typing.get_type_hints(kind).values():
            records(hint, found)
    for part in typing.get_args(kind):
        records(part, found)
    return found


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
    held = {}
    for result in (lupi.Comparison, lupi.Fit, lupi.Ranking, lupi.Screening, lupi.FirstLook):
        for record in typing.get_args(result.__orig_bases__[-1]):
            records(record, held)
    return {"python": described(lupi), "records": held, "commands": commands()}


if __name__ == "__main__":
    (FOLDER / f"{lupi.__version__}.json").write_text(json.dumps(interface(), indent=1) + "\n")
