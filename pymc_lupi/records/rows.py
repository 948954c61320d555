"""Arrays by name, and a choice of their rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

type Arrays = dict[str, np.ndarray]
type Mask = np.ndarray
"""One Boolean for each training row."""


@dataclass(frozen=True)
class RowSelection:
    """Rows to read: ``index`` into the training rows, or into ``new`` ones."""

    index: np.ndarray
    new: Arrays | None = None

    def blocks(self, size: int) -> Iterator["RowSelection"]:
        """The same rows, at most ``size`` at a time."""
        for start in range(0, len(self.index), size):
            yield RowSelection(self.index[start : start + size], self.new)
