"""Recognise a variable whose position has a location and a scale."""

from collections.abc import Callable
from dataclasses import dataclass

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pytensor.graph import Op, Variable

# By distribution: the law of the position less its location, from the parameters.
_CENTRED: dict[type, Callable[..., Variable]] = {
    pm.Normal.rv_type: lambda _, scale: pm.Normal.dist(0, scale),
    pm.LogNormal.rv_type: lambda _, scale: pm.Normal.dist(0, scale),
    pm.Cauchy.rv_type: lambda _, scale: pm.Cauchy.dist(0, scale),
    pm.Laplace.rv_type: lambda _, scale: pm.Laplace.dist(0, scale),
    pm.Logistic.rv_type: lambda _, scale: pm.Logistic.dist(0, scale),
    pm.StudentT.rv_type: lambda nu, _, scale: pm.StudentT.dist(nu, sigma=scale),
}


@dataclass(frozen=True)
class Hierarchy:
    """The location and scale of a position, and its density written on their difference.

    Deep in a funnel, location + deviation rounds to the location. A density that then subtracts
    the two is flat, and has infinite mass.
    """

    location: Variable
    scale: Variable
    deviation: Variable
    log_density: Variable


def find_hierarchy(
    op: Op, transform: object, parameters: list[Variable], position: Variable, log_density: Variable
) -> Hierarchy | None:
    """The variable's location and scale, if its distribution has them."""
    family = type(op)
    if family is pm.ZeroSumNormal.rv_type and isinstance(transform, transforms.ZeroSumTransform):
        return Hierarchy(pt.zeros(()), parameters[0], position, log_density)
    own = transforms.log if family is pm.LogNormal.rv_type else None
    if family not in _CENTRED or type(transform) is not type(own):
        return None
    deviation = position.type()
    centred = pm.logp(_CENTRED[family](*parameters), deviation, warn_rvs=False)
    return Hierarchy(parameters[-2], parameters[-1], deviation, centred.sum())
