"""A large dense precision from a few gradients, by rescaling one that was measured in full.

Hyperparameters usually reach the likelihood as factors: a scale on an effect, a spectral density on
each basis function, a noise level on them all. The likelihood's precision is then S A S, for one
matrix A and a diagonal S that changes. The responses to a few fixed nudges show how long each row
of S A S is, and S follows from those lengths by matrix balancing. The prior adds its diagonal.

A template that does not suit the model is found out by a second full measurement, and is not used.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pymc_lupi.smc import settings


@dataclass(frozen=True)
class Template:
    """The likelihood's precision at one point, whole and as a layout's entries."""

    matrix: NDArray | sparse.csr_array
    entries: NDArray
    nudges: NDArray

    def scales(self, responses: NDArray) -> NDArray:
        """S, from the likelihood's responses to the nudges, as (batch, nudges, variables)."""
        wanted = np.linalg.norm(responses, axis=1).clip(min=1e-150)
        scales = np.ones(wanted.shape)
        # A row grows with its own scale and with its neighbours', so as a power from 1 to 2.
        for power in settings.BALANCING_POWERS * settings.BALANCING_ROUNDS:
            nudges = (scales[:, None] * self.nudges).reshape(-1, scales.shape[1])
            found = np.linalg.norm((nudges @ self.matrix).reshape(responses.shape), axis=1)
            ratios = wanted / (scales * found).clip(min=1e-150)
            scales *= ratios ** (1 / power)
            if np.abs(ratios - 1).max() < settings.BALANCED:
                break
        return scales
