"""A number with its Monte Carlo error."""

import math
from dataclasses import dataclass

from pymc_lupi.records.strict_json import JsonRecord

SCHEMA = 1
"""The format version of every result's JSON and saved file."""


@dataclass(frozen=True)
class Estimate(JsonRecord):
    """A Monte Carlo estimate.

    Attributes
    ----------
    value : float
        The estimate.
    mcse : float
        Its Monte Carlo standard error; 0 for an exact value.
    """

    value: float
    mcse: float

    def minus(self, other: "Estimate") -> "Estimate":
        """The difference of two independent estimates."""
        return Estimate(self.value - other.value, math.hypot(self.mcse, other.mcse))

    def scaled(self, factor: float) -> "Estimate":
        """The estimate times an exact number."""
        return Estimate(factor * self.value, abs(factor) * self.mcse)

    def is_below(self, limit: float) -> bool:
        """Whether it is below the limit by more than Monte Carlo error or rounding explain."""
        return self.value < limit - 0.1 - 5 * self.mcse
