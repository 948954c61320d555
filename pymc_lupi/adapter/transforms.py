"""Coordinates that suit the sampler better than PyMC's own, for the same distribution."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import CholeskyCovPacked, Interval
from pymc.logprob.transforms import CircularTransform, Transform
from pytensor.graph import Variable


def better_transform(transform: Transform | None) -> Transform | None:
    """The transform to sample in."""
    if isinstance(transform, CircularTransform):
        # That one repeats the density for ever.
        return Interval(-np.pi, np.pi)
    if isinstance(transform, CholeskyCovPacked):
        return ScaleAndDirection(len(pt.as_tensor(transform.diag_idxs).eval(mode="FAST_COMPILE")))
    return transform


class ScaleAndDirection(Transform):
    """A packed Cholesky factor as each row's log length, and its entries over its diagonal.

    In PyMC's coordinates each row is a funnel, since its entries shrink with its length.
    """

    name = "scale-and-direction"

    def __init__(self, size: int) -> None:
        self.row, column = np.tril_indices(size)
        self.on_diagonal = self.row == column
        self.diagonal = np.flatnonzero(self.on_diagonal)
        self.by_row = np.eye(size)[self.row]

    def forward(self, value: Variable, *inputs: Any) -> Variable:
        log_length = pt.log(pt.sqr(value) @ self.by_row) / 2
        slopes = value / value[..., self.diagonal[self.row]]
        return pt.where(self.on_diagonal, log_length[..., self.row], slopes)

    def backward(self, value: Variable, *inputs: Any) -> Variable:
        return (
            pt.where(self.on_diagonal, 1, value) * pt.exp(self._log_diagonal(value))[..., self.row]
        )

    def log_jac_det(self, value: Variable, *inputs: Any) -> Variable:
        return self._log_diagonal(value) @ np.arange(1.0, len(self.diagonal) + 1)

    def _log_diagonal(self, value: Variable) -> Variable:
        squares = pt.where(self.on_diagonal, 1, pt.sqr(value)) @ self.by_row
        return value[..., self.diagonal] - pt.log(squares) / 2
