"""A record as strict JSON, in which a number that is not finite is null."""

import dataclasses
import json
from functools import cache
from typing import Any, ClassVar

from pydantic import TypeAdapter

_adapter: Any = cache(TypeAdapter)


def as_json(value: Any) -> Any:
    """Dataclasses as objects, tuples as arrays, and NumPy's scalars as Python's."""
    text = _adapter(type(value)).dump_json(value, warnings=False, fallback=lambda x: x.item())
    return json.loads(text)


class JsonRecord:
    """A dataclass whose JSON has its fields, less ``_omitted``, and the properties ``_derived``."""

    _omitted: ClassVar[tuple[str, ...]] = ()
    _derived: ClassVar[tuple[str, ...]] = ()

    def to_dict(self) -> dict[str, Any]:
        """The record as JSON."""
        names = [field.name for field in dataclasses.fields(self)]  # type: ignore[arg-type]
        shown = [name for name in (*names, *self._derived) if name not in self._omitted]
        return as_json({name: getattr(self, name) for name in shown})
