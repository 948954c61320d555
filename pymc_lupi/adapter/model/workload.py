"""What one fit has evaluated, and what it is known to need."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass
class Workload:
    """Copies of a target share it."""

    expected: float = 0.0
    """Evaluations. It changes only between tasks, so it is the same wherever they run."""
    listener: Callable[[int], None] | None = None
    """Hears of each batch of evaluations in the process that made it."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"listener": None}

    def expect(self, evaluations: float) -> None:
        """Note that at least so many are needed."""
        self.expected = max(self.expected, evaluations)

    def count(self, evaluations: int) -> None:
        """Tell the listener."""
        if self.listener:
            self.listener(evaluations)
