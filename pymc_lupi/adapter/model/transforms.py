"""Which transforms keep all of a prior, and which suit the sampler better than PyMC's own."""

import warnings
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.transforms import ChainedTransform, CholeskyCovPacked, Interval
from pymc.logprob.transforms import CircularTransform, IntervalTransform, Transform
from pytensor.graph import Variable
from pytensor.xtensor.type import XTensorType

from pymc_lupi.adapter.model.families import Law, family_of, fixed_value

# The image of each of PyMC's own transforms, by its name.
_IMAGES = {
    "log": (0, np.inf),
    "log_exp_m1": (0, np.inf),
    "logodds": (0, 1),
    "circular": (-np.pi, np.pi),
}


def keeps_mass(rv: Variable, law: Law, transform: Transform | None) -> bool:
    """Whether the transform is known to reach all of the variable's support."""
    if transform is None:
        return not law.surface
    if not type(transform).__module__.startswith("pymc."):
        return False
    if transform.name in _IMAGES:
        return _covers(law, *_IMAGES[transform.name])
    if not isinstance(rv.type, XTensorType):
        return _is_default(rv, transform)
    if transform.name == "interval":
        ends = fixed_value(transform.lower, np.inf), fixed_value(transform.upper, -np.inf)
        return _covers(law, *ends)
    own = {"dirichlet": "simplex", "ZeroSumNormal": "zerosum"}.get(family_of(rv)[0].name)
    return transform.name == own


def _covers(law: Law, low: Any, high: Any) -> bool:
    def within(inner: Any, outer: Any) -> bool:
        return np.array_equal(inner, outer) or np.max(inner) <= np.min(outer)

    return not law.surface and within(low, law.low) and within(law.high, high)


def _is_default(rv: Variable, transform: Transform) -> bool:
    op = rv.owner.op
    # PyMC checks that a mixture's components share their bounds only if they come as a list.
    if isinstance(transform, IntervalTransform) and type(op) is MixtureRV and rv.owner.nin == 3:
        return False
    with warnings.catch_warnings(action="ignore"):  # PyMC has already given them.
        default = transforms._default_transform(op, rv)

    def settings(each: Transform) -> object:
        bounds = getattr(getattr(each, "args_fn", None), "__code__", None)
        return type(each), bounds, getattr(each, "zerosum_axes", None)

    return settings(transform) == settings(default)


def better_transform(transform: Transform | None) -> Transform | None:
    """The transform to sample in."""
    if isinstance(transform, ChainedTransform):
        return ChainedTransform([better_transform(each) for each in transform.transform_list])
    # A circular one repeats the density for ever.
    if isinstance(transform, CircularTransform):
        return Interval(-np.pi, np.pi)
    if getattr(transform, "name", None) == "circular":
        # Importing pymc.dims changes PyMC, so that is left to the models that use it.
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
