"""The transform under which an amount is fitted.

References
----------
Box and Cox (1964), "An analysis of transformations".
"""

from dataclasses import dataclass

import numpy as np
from scipy import special


@dataclass(frozen=True)
class Power:
    """A standardised Box-Cox power of ``1 + amount / shift``, which is straight past the knee.

    Without the knee, Student-t noise in a logarithm would give the amount an infinite mean.
    """

    exponent: float
    shift: float
    knee: float
    center: float = 0.0
    scale: float = 1.0
    zero: float = 0.0
    """What the models are shown for an amount of 0."""
    spread: float = 1.0
    """The standard deviation that a ridge leaves of the transformed amounts."""

    def __call__(self, amounts: np.ndarray | float) -> np.ndarray:
        """It increases, and is smooth."""
        bent = np.minimum(amounts, self.knee)
        straight = (amounts - bent) * self.slope(self.knee)
        power = special.boxcox1p(bent / self.shift, self.exponent)
        return (power - self.center) / self.scale + straight

    def slope(self, amounts: np.ndarray | float) -> np.ndarray:
        """Its derivative."""
        base = 1 + np.minimum(amounts, self.knee) / self.shift
        return base ** (self.exponent - 1) / (self.shift * self.scale)

    def inverse(self, values: np.ndarray) -> np.ndarray:
        """The amounts, which are 0 wherever the values are too low for any."""
        bent = np.minimum(values, self(self.knee))
        power = np.maximum(self.center + self.scale * bent, 0)
        straight = (values - bent) / self.slope(self.knee)
        return self.shift * special.inv_boxcox1p(power, self.exponent) + straight

    def encoded(self, amounts: np.ndarray) -> np.ndarray:
        """What the models are shown."""
        return np.where(amounts > 0, self(amounts), self.zero)

    def decoded(self, y: np.ndarray) -> np.ndarray:
        """The inverse of :meth:`encoded`."""
        return np.where(y == self.zero, 0.0, self.inverse(y))
