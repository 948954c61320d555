"""The terms from which the ready-made models are put together: priors, scores and likelihoods.

Each function adds variables to the current PyMC model. ``--write-models`` prints their source for
the user to edit, so they may use only each other, ``np``, ``pm`` and ``pt``.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from numbers import Real
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from pymc_lupi.errors import LupiError
from pymc_lupi.methods.building.scaling import StandIn
from pymc_lupi.solvers import checks
from pymc_lupi.solvers.regression import Scales

if TYPE_CHECKING:
    from pymc import Model
    from pytensor.tensor import TensorVariable

type PymcModel = Model
type Tensor = TensorVariable

CLASSES = ("bernoulli", "categorical")
COUNTS = ("poisson", "negative_binomial")
_OTHER_NAMES = {"logistic": "bernoulli", "multinomial": "categorical"}


@dataclass(frozen=True)
class Likelihood:
    """A target's family and, for a classifier, the user's labels in the order of their codes."""

    family: str
    classes: tuple[Any, ...] | None = None

    @classmethod
    def learn(cls, y: ArrayLike, family: str | None, allowed: tuple[str, ...]) -> "Likelihood":
        """Check the training target against a family, which is inferred if it is None."""
        family = _infer(y) if family is None else _OTHER_NAMES.get(str(family), family)
        checks.one_of("family", family, allowed)
        if family in CLASSES:
            read = checks.binary_labels if family == "bernoulli" else checks.class_labels
            classes = read(y, "y").classes
            return cls("bernoulli" if len(classes) == 2 else family, classes)
        if len(np.unique(cls(family).read(y))) < 2:
            raise LupiError("`y` has a single value, so there is nothing to predict.")
        return cls(family)

    def read(self, y: ArrayLike) -> np.ndarray:
        """Class codes, counts or floats."""
        if self.classes is not None:
            return checks.label_codes(y, self.classes, "y")
        values = checks.vector(y, "y")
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
        if self.family in CLASSES:
            return labels
        if self.family == "poisson":
            return _poisson
        return counts if self.family in COUNTS else normal


def _infer(y: ArrayLike) -> str:
    """Text, two values and the codes 0..k or 1..k of up to ten classes are labels."""
    values = set(checks.vector(y, "y"))
    if not all(isinstance(value, Real) for value in values):
        return "categorical"
    if not all(float(value).is_integer() for value in values):
        return "normal"
    codes = values - {0}
    consecutive = len(values) <= 10 and codes == set(range(1, len(codes) + 1))
    return "categorical" if consecutive or len(values) <= 2 else "normal"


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


def grid_priors(**priors: Scales | float | tuple[float, ...]) -> SimpleNamespace:
    """The priors as plain numbers. A grid is its scales and their probabilities."""
    plain = {
        name: (p.values.tolist(), p.probabilities.tolist()) if isinstance(p, Scales) else p
        for name, p in priors.items()
    }
    return SimpleNamespace(**plain)


def linear_score(x: Tensor, priors: Priors) -> Tensor:
    """Add `intercept` and `weights` to the current model, and return their score."""
    import pymc as pm
    import pytensor.tensor as pt

    coords = pm.modelcontext(None).coords
    dims = ("class",) if "class" in coords else ()  # One logit for each class but the first.
    intercept = pm.Normal("intercept", 0, priors.intercept_prior_sd, dims=dims or None)
    if "feature" not in coords:  # x has no columns, but counts the rows.
        return intercept + x @ pt.zeros((0, *(len(coords[dim]) for dim in dims)))
    return intercept + x @ pm.Normal("weights", 0, priors.prior_sd, dims=("feature", *dims))


def noise_scale(x_star: Tensor, prior_sd: float) -> Tensor:
    """Add `noise_weights` to the current model, and return each row's factor exp(x* · them)."""
    import pymc as pm
    import pytensor.tensor as pt

    return pt.exp(x_star @ pm.Normal("noise_weights", 0, prior_sd, dims="privileged"))


def shrunk(name: str, columns: Tensor, dim: str, grid: Any, unit: Any = 1.0) -> Tensor:
    """The score of k columns, whose weights are N(0, (unit · s)²/k) with s from the grid.

    The grid is the values of s, and then their probabilities.
    """
    import pymc as pm
    import pytensor.tensor as pt

    coords = pm.modelcontext(None).coords
    dims = (dim, "class") if "class" in coords else (dim,)
    if dim not in coords:  # There are no columns, but they count the rows.
        return columns @ pt.zeros((0, *(len(coords[each]) for each in dims[1:])))
    scale = pt.as_tensor(np.array(grid[0]))[pm.Categorical(f"{name}_scale", grid[1])]
    weights = unit * scale * pm.Normal(f"{name}_raw", dims=dims) / len(coords[dim]) ** 0.5
    return columns @ pm.Deterministic(name, weights, dims=dims)


def normal(score: Tensor, y: Any, noise_sd: float, scale: Any = None, variance: Any = None) -> None:
    """Observe numbers. `scale` multiplies each row's noise; `variance` is the score's own."""
    import pymc as pm
    import pytensor.tensor as pt

    sigma = pm.HalfNormal("sigma", noise_sd)
    sigma = sigma if scale is None else sigma * scale
    pm.Normal("y", score, sigma if variance is None else pt.sqrt(sigma**2 + variance), observed=y)


def labels(score: Tensor, y: Any, noise_sd: float, scale: Any = None, variance: Any = None) -> None:
    """Observe classes. `scale` divides each row's logits; `variance` is the score's own."""
    import pymc as pm
    import pytensor.tensor as pt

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
    import pymc as pm
    import pytensor.tensor as pt

    sigma = pm.HalfNormal("sigma", noise_sd) if noise_sd else 0.0
    # Below 1e-6 a negative binomial is a Poisson, and its log density loses its digits.
    dispersion = (sigma if scale is None else sigma * scale) ** 2 + 1e-6
    if variance is not None:  # Integrated out by matching moments.
        score, dispersion = score + variance / 2, (1 + dispersion) * pt.exp(variance) - 1
    pm.NegativeBinomial("y", mu=pt.exp(score), alpha=1 / dispersion, observed=y)


def _poisson(score: Tensor, y: Any, noise_sd: float, variance: Any = None) -> None:
    import pymc as pm
    import pytensor.tensor as pt

    if variance is not None:
        return counts(score, y, None, variance=variance)
    return pm.Poisson("y", pt.exp(score), observed=y)


def all_logits(score: Tensor) -> Tensor:
    """One logit for every class, with 0 for the first."""
    import pytensor.tensor as pt

    columns = score[:, None] if score.ndim == 1 else score
    return pt.concatenate([pt.zeros_like(columns[:, :1]), columns], axis=1)
