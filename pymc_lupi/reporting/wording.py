"""Messages are written with Python's keywords. On the command line, they name the flags."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import fields, is_dataclass, replace
from typing import Any

_flags: ContextVar[Collection[str]] = ContextVar("flags", default=())
# A call stays as it is: it is Python that the user writes in a file of models.
_MENTION = re.compile(
    r"""\w\([^()]*\)|(?<![\w.=-])(?P<name>[a-z_]+)=(?P<value>True|False|\[\]|"[^"]*"|'[^']*'|(?![\w{\[(=-]))"""
    r"|\b(?:use|with) (?P<dot>\.)(?:baseline|deployed|certified)(?! in Python)"
    r"|(?P<details>\bdetails\(\))|(?P<command>\blupi\.train\b(?!\())"
)
_RENAMED = {"random_seed": "seed", "executor": "scheduler"}


@contextmanager
def naming_flags(flags: Collection[str]) -> Iterator[None]:
    """Within this, a keyword is written as whichever of these flags stands for it."""
    token = _flags.set(flags)
    try:
        yield
    finally:
        _flags.reset(token)


def worded(value: Any) -> Any:
    """A sentence, or all those of a summary, for the interface that is in use."""
    if not _flags.get():
        return value
    if isinstance(value, str):
        return _MENTION.sub(_flag, value)
    if isinstance(value, tuple | list):
        return type(value)(map(worded, value))
    if isinstance(value, dict):
        return {key: worded(each) for key, each in value.items()}
    if is_dataclass(value):
        # A table's cells are the user's names and numbers.
        names = [field.name for field in fields(value) if field.name != "table"]
        return replace(value, **{name: worded(getattr(value, name)) for name in names})  # type: ignore[type-var]
    return value


def _flag(match: re.Match[str]) -> str:
    if match["command"]:
        return "`pymc-lupi train`"
    if match["details"]:
        return "--details"
    if match["dot"]:
        return match[0].replace(".", "--use ")
    name, value = match["name"] or "", match["value"]
    prefix = "--no-" if value == "False" else "--"
    flag = prefix + _RENAMED.get(name, name).replace("_", "-")
    if flag not in _flags.get():
        return match[0]
    if value in ("", "True", "False"):
        return flag
    if value == "[]":
        return f"{flag} none"
    return f"{flag} {value[1:-1] if re.fullmatch(r'.[\w.:,-]+.', value) else value}"
