"""The small tanh network that distillation, TRAM and SVM+ share, and their first stages.

A first stage is a point estimate: the network's posterior mode, found by L-BFGS. Its weights are
then held fixed in a PyMC model's containers. It has seen the targets, so it is fitted again without
the rows of each fold, and again on the placebo's PI.

References
----------
Lopez-Paz et al. (2016), "Unifying distillation and privileged information".
Collier et al. (2022), "Transfer and marginalize: explaining away label noise with privileged
information".
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize, special

from pymc_lupi.assessment.placebo import permute_residuals
from pymc_lupi.comparison.pair import FirstStage
from pymc_lupi.methods.building.rows import BuilderRows
from pymc_lupi.methods.building.terms import Tensor
from pymc_lupi.results.record import Arrays

type StageFit = Callable[[BuilderRows], Arrays]
"""From some rows, to the containers that a first stage learns from them."""

HEAD_SD = 0.5
INTERCEPT_SD = 2.5
_STARTS = 3
_UNCERTIFIED = (
    "The first stage was fitted on the same rows, so no certificate holds. Pass split= to the "
    "builder to fit it on rows of its own."
)


@dataclass(frozen=True, eq=False)
class Network:
    """score = bias + direct @ weights + tanh(inputs @ hidden_weights + hidden_bias) @ head."""

    bias: np.ndarray
    weights: np.ndarray
    hidden_weights: np.ndarray
    hidden_bias: np.ndarray
    head: np.ndarray

    def features(self, inputs: np.ndarray) -> np.ndarray:
        """The hidden layer, of shape (rows, hidden)."""
        return np.tanh(inputs @ self.hidden_weights + self.hidden_bias)

    def score(self, direct: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """The outputs, of shape (rows, outputs)."""
        return self.bias + direct @ self.weights + self.features(inputs) @ self.head


def head_centre(hidden: int, outputs: int) -> np.ndarray:
    """The prior mean of the head: 1 from each hidden unit to one output, taken in turn.

    A prior centred on 0 would give each unit a mirror image, and the posterior as many modes.
    """
    return np.eye(outputs)[np.arange(hidden) % outputs]


def fit_network(
    direct: np.ndarray,
    inputs: np.ndarray,
    y: np.ndarray,
    *,
    classes: int,
    hidden: int,
    prior_sd: float,
    seed: int,
) -> Network:
    """The posterior mode under normal priors: the best of a few starts.

    With ``classes`` of 0, ``y`` is a number with noise of its own standard deviation. Otherwise it
    holds class codes, and there is one logit for each class but the first.
    """
    outputs = max(classes - 1, 1)
    shapes = [(outputs,), (direct.shape[1], outputs), (inputs.shape[1], hidden), (hidden,)]
    centres = [*map(np.zeros, shapes), head_centre(hidden, outputs)]
    sizes = [centre.size for centre in centres]
    # A wider prior on many inputs would let the units memorise the rows.
    hidden_sd = prior_sd / inputs.shape[1] ** 0.5
    scales = np.repeat([INTERCEPT_SD, prior_sd, hidden_sd, prior_sd, HEAD_SD], sizes)

    def network(white: np.ndarray) -> Network:
        parts = np.split(white * scales, np.cumsum(sizes)[:-1])
        return Network(*(c + part.reshape(c.shape) for c, part in zip(centres, parts, strict=True)))

    def objective(white: np.ndarray) -> tuple[float, np.ndarray]:
        net = network(white)
        features = net.features(inputs)
        loss, slope = _loss(net.score(direct, inputs), y, classes)
        back = slope @ net.head.T * (1 - features**2)
        parts = [slope.sum(0), direct.T @ slope, inputs.T @ back, back.sum(0), features.T @ slope]
        gradient = np.concatenate([part.ravel() for part in parts])
        return loss + white @ white / 2, gradient * scales + white

    starts = 0.1 * np.random.default_rng(seed).normal(size=(_STARTS if hidden else 1, sum(sizes)))
    fits = [optimize.minimize(objective, start, jac=True, method="L-BFGS-B") for start in starts]
    return network(min(fits, key=lambda fit: fit.fun).x)


def _loss(score: np.ndarray, y: np.ndarray, classes: int) -> tuple[float, np.ndarray]:
    """The negative log likelihood, up to a constant, and its slope in each score."""
    if not classes:
        error, variance = score - y[:, None], y.var() or 1.0
        return (error**2).sum() / (2 * variance), error / variance
    log_p = special.log_softmax(np.column_stack([np.zeros(len(y)), score]), axis=1)
    labels = np.eye(classes)[y]
    return -(labels * log_p).sum(), (np.exp(log_p) - labels)[:, 1:]


def hidden_layer(x: Tensor, prior_sd: float) -> Tensor:
    """Add a tanh layer to the current model, and return its features.

    The prior shrinks with the number of inputs, so that the units do not start saturated.
    """
    import pymc as pm
    import pytensor.tensor as pt

    sd = prior_sd / len(pm.modelcontext(None).coords["feature"]) ** 0.5
    weights = pm.Normal("hidden_weights", 0, sd, dims=("feature", "unit"))
    return pt.tanh(x @ weights + pm.Normal("hidden_bias", 0, 0.5, dims="unit"))


def head(features: Tensor, dims: tuple[str, ...]) -> Tensor:
    """Add the weights from the hidden units to the current model, and return their score."""
    import pymc as pm

    coords = pm.modelcontext(None).coords
    centre = head_centre(len(coords["unit"]), len(coords[dims[0]]) if dims else 1)
    centre = centre if dims else centre[:, 0]
    return features @ pm.Normal("head", centre, HEAD_SD, dims=("unit", *dims))


@dataclass(frozen=True, eq=False)
class Stages:
    """How each model's containers are learned from ``source``, which may be the models' rows."""

    rows: BuilderRows
    source: BuilderRows
    always: StageFit
    never: StageFit | None = None

    def fields(self) -> dict[str, Any]:
        """What a pair needs to refit the stages in its folds and its placebo."""
        if self.source is not self.rows:
            return {"permute": self._placebo}
        never = self._refit_never if self.never else None
        stage = FirstStage({"x_star": self.rows.x_star}, self._refit_always, never)
        return {"first_stage": stage, "uncertified": _UNCERTIFIED}

    def _refit_always(
        self, privileged: Arrays, train: np.ndarray, rng: np.random.Generator
    ) -> Arrays:
        return self.always(replace(self.rows, x_star=privileged["x_star"]).take(train))

    def _refit_never(self, train: np.ndarray, rng: np.random.Generator) -> Arrays:
        return self.never(self.rows.take(train)) if self.never else {}

    def _placebo(self, rng: np.random.Generator) -> Arrays:
        """The PI is permuted in the rows that were set aside too, and the stage learned again."""
        rows, source = (
            replace(part, x_star=permute_residuals(part.x_star, part.x, rng))
            for part in (self.rows, self.source)
        )
        return {"x_star": rows.x_star} | self.always(source)
