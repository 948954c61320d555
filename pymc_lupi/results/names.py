"""Lists of names and values, as they stand in a sentence."""

from collections.abc import Iterable, Sequence

_LISTED = 8


def listing(items: Iterable[object]) -> str:
    """The first few items, and how many more. With no "and", they can be alternatives too."""
    names = [str(item) for item in items]
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more


def listed(names: Sequence[str], *, most: int = 12) -> str:
    """``a, b and c``; a long list is cut short."""
    shown = [*names[: most - 1], f"{len(names) - most + 1} more"] if len(names) > most else names
    return f"{', '.join(shown[:-1])} and {shown[-1]}" if len(shown) > 1 else "".join(shown)


def quoted(names: Iterable[object], *, most: int = 12) -> str:
    """The user's own names, which must not be read as words of the sentence."""
    return listed([f"'{name}'" for name in names], most=most)
