"""The kinds of target, and the likelihood that each gives to a score."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from pymc_lupi.errors import LupiError
from pymc_lupi.solvers import checks
from pymc_lupi.solvers.checks import binary_labels, class_labels, label_codes, vector

CLASSES = ("bernoulli", "categorical")
COUNTS = ("poisson", "negative_binomial")
_SYNONYMS = {"gaussian": "normal", "logistic": "bernoulli", "multinomial": "categorical"}

type Tensor = pt.TensorVariable


@dataclass(frozen=True)
class Likelihood:
    """A target's family and, for a classifier, the user's labels in the order of their codes."""

    family: str
    classes: tuple[Any, ...] | None = None

    @classmethod
    def learn(cls, y: ArrayLike, family: str | None, allowed: tuple[str, ...]) -> "Likelihood":
        """Check the training target against a family, which is inferred if it is None."""
        family = _infer(y) if family is None else _SYNONYMS.get(str(family), family)
        checks.one_of("family", family, allowed)
        if family in CLASSES:
            classes = (binary_labels if family == "bernoulli" else class_labels)(y, "y").classes
            return cls("bernoulli" if len(classes) == 2 else family, classes)
        if len(np.unique(cls(family).read(y))) < 2:
            raise LupiError("`y` has a single value, so there is nothing to predict.")
        return cls(family)

    def read(self, y: ArrayLike) -> np.ndarray:
        """Class codes, counts or floats."""
        if self.classes is not None:
            return label_codes(y, self.classes, "y")
        values = vector(y, "y")
        if not all(isinstance(value, Real) for value in values):
            raise LupiError("`y` must hold numbers. For class labels, use `lupi.models.glm`.")
        numbers = checks.finite(values, "y")
        if self.family not in COUNTS:
            return numbers
        if ((numbers < 0) | (numbers % 1 != 0)).any():
            raise LupiError(
                f"`y` must hold counts (0, 1, 2, ...) for the family {self.family!r}. "
                "For other numbers, use `lupi.models.linear`."
            )
        return numbers.astype(np.int64)

    def as_scores(self, y: np.ndarray) -> list[np.ndarray]:
        """Numbers that a linear model fits with about the weights that this family would have."""
        if self.classes is None:
            return [np.log(y + 0.5) if self.family in COUNTS else y]
        # The logistic curve's slope at 0 is 1/4.
        return [4.0 * (y == code) - 2 for code in range(1, len(self.classes))]

    @property
    def dims(self) -> tuple[str, ...]:
        """The dims of one row's score: with several classes, one logit for each but the first."""
        return ("class",) if self.family == "categorical" else ()

    @property
    def coords(self) -> dict[str, list[str]]:
        """The coords of those dims."""
        return {dim: [str(label) for label in (self.classes or ())[1:]] for dim in self.dims}

    @property
    def observe(self) -> Callable[..., None]:
        """``observe(score, y, noise_sd, scale, variance)`` adds the target to the current model."""
        return OBSERVERS[self.family]


# --write-models prints these functions, so they use only each other, np, pm and pt.
def normal(score: Tensor, y: Any, noise_sd: float, scale: Any = None, variance: Any = None) -> None:
    """Observe numbers. `scale` multiplies each row's noise; `variance` is the score's own."""
    sigma = pm.HalfNormal("sigma", noise_sd)
    sigma = sigma if scale is None else sigma * scale
    pm.Normal("y", score, sigma if variance is None else pt.sqrt(sigma**2 + variance), observed=y)


def labels(score: Tensor, y: Any, noise_sd: float, scale: Any = None, variance: Any = None) -> None:
    """Observe classes. `scale` divides each row's logits; `variance` is the score's own."""
    if scale is not None:
        score = score / (scale if score.ndim == 1 else scale[:, None])
    if variance is not None:  # Integrated out by the probit approximation.
        score = score / pt.sqrt(1 + np.pi * variance / 8)
    if score.ndim == 1:
        pm.Bernoulli("y", logit_p=score, observed=y)
    else:
        pm.Categorical("y", logit_p=all_logits(score), observed=y)


def counts(score: Tensor, y: Any, noise_sd: Any, scale: Any = None, variance: Any = None) -> None:
    """Observe counts. `scale` multiplies each row's noise; `variance` is the score's own."""
    sigma = pm.HalfNormal("sigma", noise_sd) if noise_sd else 0.0
    # Below 1e-6 a negative binomial is a Poisson, and its log density loses its digits.
    dispersion = (sigma if scale is None else sigma * scale) ** 2 + 1e-6
    if variance is not None:  # Integrated out by matching moments.
        score, dispersion = score + variance / 2, (1 + dispersion) * pt.exp(variance) - 1
    pm.NegativeBinomial("y", mu=pt.exp(score), alpha=1 / dispersion, observed=y)


def _poisson(score: Tensor, y: Any, noise_sd: float, variance: Any = None) -> None:
    if variance is not None:
        return counts(score, y, None, variance=variance)
    return pm.Poisson("y", pt.exp(score), observed=y)


OBSERVERS: dict[str, Callable[..., None]] = dict.fromkeys(CLASSES, labels)
OBSERVERS |= {"normal": normal, "poisson": _poisson, "negative_binomial": counts}


def all_logits(score: Tensor) -> Tensor:
    """One logit for every class, with 0 for the first."""
    columns = score[:, None] if score.ndim == 1 else score
    return pt.concatenate([pt.zeros_like(columns[:, :1]), columns], axis=1)


def _infer(y: ArrayLike) -> str:
    """Text, two values and the codes 0..k or 1..k of up to ten classes are labels."""
    values = set(vector(y, "y"))
    if not all(isinstance(value, Real) for value in values):
        return "categorical"
    whole = all(float(value).is_integer() for value in values)
    codes = whole and len(values) <= 10 and values - {0} == set(range(1, len(values - {0}) + 1))
    return "categorical" if codes or (whole and len(values) <= 2) else "normal"
