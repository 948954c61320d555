"""Recognise a variable whose position has a location and a scale."""

from collections.abc import Callable
from dataclasses import dataclass

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

# By distribution and transform: the law of the position less its location, from the parameters.
_CENTRED: dict[tuple[str, str | None], Callable[..., Variable]] = {
    ("normal", None): lambda _, scale: pm.Normal.dist(0, scale),
    ("lognormal", "log"): lambda _, scale: pm.Normal.dist(0, scale),
    ("cauchy", None): lambda _, scale: pm.Cauchy.dist(0, scale),
    ("laplace", None): lambda _, scale: pm.Laplace.dist(0, scale),
    ("logistic", None): lambda _, scale: pm.Logistic.dist(0, scale),
    ("t", None): lambda nu, _, scale: pm.StudentT.dist(nu, sigma=scale),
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
    family: str,
    transform: str | None,
    parameters: list[Variable],
    position: Variable,
    log_density: Variable,
) -> Hierarchy | None:
    """The variable's location and scale, if its distribution has them."""
    if (family, transform) == ("ZeroSumNormal", "zerosum"):
        return Hierarchy(pt.zeros(()), parameters[0], position, log_density)
    if (family, transform) not in _CENTRED:
        return None
    deviation = position.type()
    centred = pm.logp(_CENTRED[family, transform](*parameters), deviation, warn_rvs=False)
    return Hierarchy(parameters[-2], parameters[-1], deviation, centred.sum())
