"""Which transforms keep all of a prior, and which suit the sampler better than PyMC's own."""

import warnings
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms as own
from pymc.distributions.transforms import ChainedTransform, CholeskyCovPacked, Interval, Transform
from pytensor.graph import Variable
from pytensor.xtensor.type import XTensorType

from pymc_lupi.adapter import internals
from pymc_lupi.adapter.model.families import Law, family_of, fixed_value

_IMAGES = {
    own.LogTransform: (0, np.inf),
    own.LogExpM1: (0, np.inf),
    own.LogOddsTransform: (0, 1),
    own.CircularTransform: (-np.pi, np.pi),
}
_ONTO = {pm.Dirichlet.rv_type: type(own.simplex), pm.ZeroSumNormal.rv_type: own.ZeroSumTransform}


def keeps_mass(rv: Variable, law: Law, transform: Transform | None) -> bool:
    """Whether the transform is known to reach all of the variable's support."""
    if transform is None:
        return not law.surface
    if (kind := internals.transform_kind(transform, rv)) in _IMAGES:
        return _covers(law, *_IMAGES[kind])
    if not isinstance(rv.type, XTensorType):
        return _is_default(rv, transform)
    if kind is own.IntervalTransform:
        ends = fixed_value(transform.lower, np.inf), fixed_value(transform.upper, -np.inf)
        return _covers(law, *ends)
    return kind is _ONTO.get(type(family_of(rv)[0]))


def _covers(law: Law, low: Any, high: Any) -> bool:
    ends = (low, law.low), (law.high, high)
    return not law.surface and all(np.array_equal(a, b) or np.max(a) <= np.min(b) for a, b in ends)


def _is_default(rv: Variable, transform: Transform) -> bool:
    batched = type(rv.owner.op) is internals.MixtureRV and rv.owner.nin == 3
    # PyMC checks that a mixture's components share their bounds only if they come as a list.
    if isinstance(transform, own.IntervalTransform) and batched:
        return False
    with warnings.catch_warnings(action="ignore"):  # PyMC has already given them.
        default = internals.default_transform(rv.owner.op, rv)
    return internals.settings(transform) == internals.settings(default)


def better_transform(transform: Transform | None, rv: Variable) -> Transform | None:
    """The transform to sample in."""
    if isinstance(transform, ChainedTransform):
        return ChainedTransform([better_transform(each, rv) for each in transform.transform_list])
    # A circular one repeats the density for ever.
    if isinstance(transform, own.CircularTransform):
        return Interval(-np.pi, np.pi)
    if internals.transform_kind(transform, rv) is own.CircularTransform:
        from pymc.dims.distributions.transforms import IntervalTransform as DimsInterval

        return DimsInterval(-np.pi, np.pi)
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
