"""The priors and the linear pieces that the ready-made models share."""

from dataclasses import asdict, dataclass

import pymc as pm
import pytensor.tensor as pt

from pymc_lupi.models.outcomes import Tensor
from pymc_lupi.models.scaling import StandIn
from pymc_lupi.solvers import checks
from pymc_lupi.solvers.network import HEAD_SD, head_centre


@dataclass(frozen=True)
class Priors:
    """Scales of the zero-centred priors, under the names of the builders' arguments."""

    prior_sd: float = 1.0
    privileged_prior_sd: float = 1.0
    intercept_prior_sd: float = 2.5
    noise_prior_sd: float = 1.0

    def __post_init__(self) -> None:
        checks.positive(**asdict(self))

    def stand_in(self, usual: float = 1.0) -> StandIn | None:
        """None if the user set the baseline's priors. ``usual`` is the default of the PI's."""
        if self != Priors(privileged_prior_sd=self.privileged_prior_sd):
            return None
        return StandIn(privileged=self.privileged_prior_sd == usual)


def linear_score(x: Tensor, priors: Priors) -> Tensor:
    """Add `intercept` and `weights` to the current model, and return their score."""
    coords = pm.modelcontext(None).coords
    dims = ("class",) if "class" in coords else ()  # One logit for each class but the first.
    intercept = pm.Normal("intercept", 0, priors.intercept_prior_sd, dims=dims or None)
    if "feature" not in coords:  # x has no columns, but counts the rows.
        return intercept + x @ pt.zeros((0, *(len(coords[dim]) for dim in dims)))
    return intercept + x @ pm.Normal("weights", 0, priors.prior_sd, dims=("feature", *dims))


def noise_scale(x_star: Tensor, prior_sd: float) -> Tensor:
    """Add `noise_weights` to the current model, and return each row's factor exp(x* · them)."""
    return pt.exp(x_star @ pm.Normal("noise_weights", 0, prior_sd, dims="privileged"))


def hidden_layer(x: Tensor, prior_sd: float) -> Tensor:
    """Add a tanh layer to the current model, and return its features.

    The prior shrinks with the number of inputs, so that the units do not start saturated.
    """
    sd = prior_sd / len(pm.modelcontext(None).coords["feature"]) ** 0.5
    weights = pm.Normal("hidden_weights", 0, sd, dims=("feature", "unit"))
    return pt.tanh(x @ weights + pm.Normal("hidden_bias", 0, 0.5, dims="unit"))


def head(features: Tensor, dims: tuple[str, ...]) -> Tensor:
    """Add the weights from the hidden units to the current model, and return their score."""
    coords = pm.modelcontext(None).coords
    centre = head_centre(len(coords["unit"]), len(coords[dims[0]]) if dims else 1)
    centre = centre if dims else centre[:, 0]
    return features @ pm.Normal("head", centre, HEAD_SD, dims=("unit", *dims))
