"""A record as one JSON text and the traces that it refers to.

Tuples are JSON arrays and records are objects. What JSON lacks is an object with one key that
starts with ``$``; a ``$`` that starts an ordinary key is doubled.
"""

import dataclasses
import json
from collections.abc import Callable, Hashable, Mapping
from functools import cache
from typing import Any, cast

import numpy as np
import xarray as xr
from pydantic import ConfigDict, TypeAdapter

# Left out of a trace's group, so that it is "/never" and not "/never/trace".
_UNNAMED_FIELDS = ("fit", "trace")


def encode(record: Any) -> tuple[str, dict[str, xr.DataTree]]:
    """The record's JSON, and its traces by the group that each belongs in."""
    trees: dict[str, xr.DataTree] = {}

    def plain(value: Any, group: str) -> Any:
        match value:
            case xr.DataTree():
                trees[group or "/"] = value
                return {"$tree": group or "/"}
            case np.generic():
                return value.item()
            case tuple():
                return [plain(item, f"{group}/{index}") for index, item in enumerate(value)]
            case list():
                return {"$list": plain(tuple(value), group)}
            case Mapping():
                items = plain(tuple(value.values()), group)
                return dict(zip(map(_escape, value), items, strict=True))
            case _ if dataclasses.is_dataclass(value):
                fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
                return {
                    name: plain(item, group if name in _UNNAMED_FIELDS else f"{group}/{name}")
                    for name, item in fields.items()
                }
        return value

    return json.dumps(plain(record, "")), trees


def decode[R](text: str, record_type: type[R], tree_at: Callable[[str], xr.DataTree]) -> R:
    """The record that `encode` took apart, checked against the types of its fields."""

    def rich(value: Any) -> Any:
        match value:
            case {"$tree": group}:
                return tree_at(group)
            case {"$list": items}:
                return list(rich(items))
            case dict():
                return {key.removeprefix("$"): rich(item) for key, item in value.items()}
            case list():
                return tuple(map(rich, value))
        return value

    validator = _validator(cast(Hashable, record_type))
    return validator.validate_python((rich(_upgraded(json.loads(text))),))[0]


def _upgraded(fields: dict[str, Any]) -> dict[str, Any]:
    """Version 0.1 did not mark a comparison's notes, and showed those that name ΔZ beside it."""
    places = [place for place, note in enumerate(fields.get("notes", ())) if "ΔZ" in note]
    return {"potential_notes": places} | fields if places else fields


def _escape(key: Any) -> str:
    return f"${key}" if str(key).startswith("$") else str(key)


@cache
def _validator(record_type: Any) -> TypeAdapter[Any]:
    # Pydantic takes no config for a bare dataclass, but hands a container's down to it.
    return TypeAdapter(tuple[record_type], config=ConfigDict(arbitrary_types_allowed=True))
