"""Errors that the user can fix."""

from collections.abc import Iterator
from contextlib import contextmanager


class LupiError(Exception):
    """Bad input. The message names the variable, column or file, and the way out."""


@contextmanager
def in_model(name: str) -> Iterator[None]:
    """Say which of several models a refusal is about."""
    try:
        yield
    except LupiError as error:
        raise LupiError(f"In the model {name!r}: {error}") from error


@contextmanager
def explained(before: str, after: str = "") -> Iterator[None]:
    """Report whatever the user's own code raises as bad input, between these two texts."""
    try:
        yield
    except LupiError:
        raise
    except Exception as error:
        raise LupiError(f"{before} ({type(error).__name__}: {error}){after}") from error
