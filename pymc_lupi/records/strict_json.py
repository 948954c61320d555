"""A record as strict JSON, in which a number that is not finite is null."""

import json
from dataclasses import replace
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
        # An omitted field may hold what JSON cannot.
        shown = replace(self, **dict.fromkeys(self._omitted))  # type: ignore[type-var]
        fields = {name: x for name, x in as_json(shown).items() if name not in self._omitted}
        return fields | as_json({name: getattr(self, name) for name in self._derived})
