"""A result's attribute that its record holds."""

from typing import Any


class RecordField:
    """Reads the record's field of the same name, and carries its documentation."""

    def __init__(self, doc: str) -> None:
        self.__doc__ = doc

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, result: Any, owner: type) -> Any:
        return self if result is None else getattr(result.record, self._name)

    def __set__(self, result: Any, value: Any) -> None:
        raise AttributeError(f"{self._name} is read-only")
