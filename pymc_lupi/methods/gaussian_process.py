"""Gaussian processes whose noise depends on the PI: regression, and the classifier GPC+.

The latent function is written in the eigenvectors of the training rows' kernel matrix, with
standard normal weights. What those leave unexplained at a new row is integrated out as extra
noise, so predictions are the exact process's.
"""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from pymc_lupi.comparison.pair import Pair
from pymc_lupi.errors import LupiError
from pymc_lupi.methods.base import Builder, Recipe, Tags
from pymc_lupi.methods.building.noise import average_noise
from pymc_lupi.methods.building.rows import BuilderRows
from pymc_lupi.methods.building.scaling import StandIn
from pymc_lupi.methods.building.terms import PymcModel, Tensor, noise_scale, normal
from pymc_lupi.methods.forecasts import DrawForecaster, Score, dot
from pymc_lupi.results.record import Arrays
from pymc_lupi.results.table import TableRecord
from pymc_lupi.results.upgrade import latent_basis
from pymc_lupi.solvers import checks
from pymc_lupi.solvers.gaussian_process import kernel_basis, squared_exponential
from pymc_lupi.tables.dataset import Dataset

MAX_ROWS = 200
# Directions with less of the prior variance than this join the noise, and need no sampling.
_CUTOFF = 1e-4
# Keeps a confidently wrong draw's likelihood above 0, where its gradient is defined.
_LEAST_PROBABILITY = 1e-12
# A draw fixes f at the training rows alone, and is scored there as if it fixed f everywhere.
_UNCERTIFIED = (
    "A Gaussian process's basis comes from the training rows, so no certificate holds. Pass "
    "holdout= with a loss for a guaranteed gain, or give `linear` or `glm` features that were "
    "fixed beforehand."
)


def gp_regression(
    x: ArrayLike,
    x_star: ArrayLike,
    y: ArrayLike,
    *,
    lengthscale: float | None = None,
    amplitude: float = 1.0,
    privileged_prior_sd: float = 1.0,
    noise_prior_sd: float = 1.0,
    split: float = 0.0,
    random_seed: int = 0,
) -> Pair:
    """Gaussian-process regression with privileged noise, on at most 200 rows.

    Row i has noise ``sigma · exp(x*_i · noise_weights)``. The deployed model has the mean variance.

    Parameters
    ----------
    x, x_star : array or DataFrame of shape (rows, columns)
    y : array of shape (rows,)
    lengthscale : float, optional
        Of the squared-exponential kernel; the square root of the number of columns by default.
    amplitude : float
        The prior standard deviation of the function, whose prior mean is 0.
    privileged_prior_sd, noise_prior_sd, split, random_seed
        As in :func:`linear`.

    Returns
    -------
    Pair

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_lupi as lupi
    >>> x, x_star, noise = np.random.default_rng(1).normal(size=(3, 40))
    >>> pair = lupi.models.gp_regression(x, x_star, np.sin(2 * x) + 0.3 * np.exp(x_star) * noise)
    >>> [variable.name for variable in pair.never.free_RVs]
    ['white', 'sigma']
    """
    import pymc as pm

    checks.positive(privileged_prior_sd=privileged_prior_sd, noise_prior_sd=noise_prior_sd)
    rows, source = BuilderRows.read(x, x_star, y, "normal").split(split, random_seed)
    basis = _basis(rows, lengthscale, amplitude)
    with pm.Model() as never:
        mean, variance = _latent(basis, rows)
        normal(mean, rows.y, noise_prior_sd, variance=variance)
    with pm.Model(coords={"privileged": rows.privileged_coords["privileged"]}) as always:
        mean, variance = _latent(basis, rows)
        scale = noise_scale(pm.Data("x_star", rows.x_star), privileged_prior_sd)
        normal(mean, rows.y, noise_prior_sd, scale, variance)
    untouched = (lengthscale, amplitude, noise_prior_sd) == (None, 1.0, 1.0)
    stand_in = _stand_in(amplitude, privileged_prior_sd == 1) if untouched else None
    deploy = average_noise(source, "sigma", learned=not split)
    return rows.pair(never, always, deploy, stand_in=stand_in, uncertified=_UNCERTIFIED)


def gp_classification(
    x: ArrayLike,
    x_star: ArrayLike,
    y: ArrayLike,
    *,
    lengthscale: float | None = None,
    amplitude: float = 3.0,
    sigma0: float = 20.0,
    tau: float = 1.0,
) -> Pair:
    """GPC+: probit classification with privileged label noise, on at most 200 rows.

    The likelihood is Φ(y f(x) / q) with q² = 1 + ``sigma0`` · exp(−‖x*‖ / ``tau``), so a label is
    doubted where x* is near 0. The baseline has q = 1, and T is the identity on f.

    Parameters
    ----------
    x, x_star : array or DataFrame of shape (rows, columns)
    y : array of shape (rows,)
        Labels: 0/1, ±1, booleans or two strings.
    lengthscale, amplitude : float
        As in :func:`gp_regression`.
    sigma0, tau : float
        The extra variance at x* = 0, and the distance over which it falls by a factor e.

    Returns
    -------
    Pair

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_lupi as lupi
    >>> x, confidence = np.random.default_rng(1).normal(size=(2, 40))
    >>> lupi.models.gp_classification(x, abs(confidence), x > 0).classes
    (False, True)
    """
    import pymc as pm
    import pytensor.tensor as pt

    checks.positive(sigma0=sigma0, tau=tau)
    rows = BuilderRows.read(x, x_star, y, "bernoulli")
    basis = _basis(rows, lengthscale, amplitude)

    def build(privileged: bool) -> PymcModel:
        with pm.Model() as model:
            mean, variance = _latent(basis, rows)
            if privileged:
                distance = pt.sqrt((pm.Data("x_star", rows.x_star) ** 2).sum(axis=1))
                variance = variance + sigma0 * pt.exp(-distance / tau)
            pm.Bernoulli("y", probit_probability(mean, variance, pt.sqrt, pt.erfc), observed=rows.y)
        return model

    stand_in = _stand_in(amplitude, True) if (lengthscale, tau) == (None, 1.0) else None
    return rows.pair(build(False), build(True), stand_in=stand_in, uncertified=_UNCERTIFIED)


@dataclass(frozen=True, eq=False)
class LatentBasis:
    """A Gaussian process in the eigenvectors of its training rows' kernel matrix."""

    centre: np.ndarray
    anchors: np.ndarray
    basis: np.ndarray
    lengthscale: float
    amplitude: float

    @classmethod
    def fit(cls, x: np.ndarray, lengthscale: float | None, amplitude: float) -> "LatentBasis":
        """By default, the lengthscale is the square root of the number of columns."""
        length = x.shape[1] ** 0.5 if lengthscale is None else lengthscale
        centre = x.mean(axis=0)
        gram = squared_exponential(x, x, lengthscale=length, amplitude=amplitude)
        basis = kernel_basis(gram, cutoff=_CUTOFF)
        return cls(centre, (x - centre) / length, basis, length, amplitude)

    def features(self, x: Any, xp: Any) -> tuple[Any, Any]:
        """Each row's features, and the variance that they leave. ``xp`` is NumPy or PyTensor."""
        x, anchors = (x - self.centre) / self.lengthscale, self.anchors
        distance = (x**2).sum(axis=1)[:, None] - 2 * x @ anchors.T + (anchors**2).sum(axis=1)
        features = self.amplitude**2 * xp.exp(-distance / 2) @ self.basis
        return features, xp.maximum(self.amplitude**2 - (features**2).sum(axis=1), 0)


def probit_probability(mean: Any, variance: Any, sqrt: Any, erfc: Any) -> Any:
    """The mean of Φ(f) over a normal f, for arrays or for tensors."""
    p = erfc(-mean / sqrt(2 * (1 + variance))) / 2
    return _LEAST_PROBABILITY + (1 - 2 * _LEAST_PROBABILITY) * p


def _basis(rows: BuilderRows, lengthscale: float | None, amplitude: float) -> LatentBasis:
    if len(rows.y) > MAX_ROWS:
        raise LupiError(
            f"A Gaussian process takes at most {MAX_ROWS} rows, and there are {len(rows.y)}: it "
            "has a parameter for each. Pass a random subset and score the rest with `holdout=`, "
            'or use `linear` or `glm` with method="noise".'
        )
    rows.need_features("A Gaussian process")
    return LatentBasis.fit(rows.x, lengthscale, amplitude)


def _stand_in(amplitude: float, privileged: bool) -> StandIn:
    def basis(x: np.ndarray) -> np.ndarray:
        return LatentBasis.fit(x, None, amplitude).features(x, np)[0]

    return StandIn(intercept_sd=0, basis=basis, privileged=privileged)


def _latent(basis: LatentBasis, rows: BuilderRows) -> tuple[Tensor, Tensor]:
    """Add f to the current model, and return its mean and variance given ``white``."""
    import pymc as pm
    import pytensor.tensor as pt

    features, unexplained = basis.features(pm.Data("x", rows.x), pt)
    return features @ pm.Normal("white", shape=basis.basis.shape[1]), unexplained


@dataclass(frozen=True)
class GaussianProcess(Builder):
    """It predicts from the basis of its training rows, so its file holds those rows."""

    amplitude: float

    def options(self, table: TableRecord) -> dict[str, Any]:
        return {"amplitude": self.amplitude}

    def state(self, rows: Dataset, pair: Pair) -> Recipe:
        # The basis is stored too, since another machine may give an eigenvector the other sign.
        return {"x": rows.x, "latent": asdict(LatentBasis.fit(rows.x, None, self.amplitude))}

    def restore(self, table: TableRecord, draws: Arrays, *, deployed: bool) -> DrawForecaster:
        refit = partial(LatentBasis.fit, lengthscale=None, amplitude=self.amplitude)
        latent = LatentBasis(**latent_basis(self.stored(table), refit))
        score = partial(_score, latent, probit=table.target.modelled == "binary")
        return DrawForecaster(table.target, draws, score)


def _score(latent: LatentBasis, x: np.ndarray, draws: Arrays, *, probit: bool) -> Score:
    features, unexplained = latent.features(x, np)
    mean, variance = dot(features, draws["white"]), unexplained[:, None]
    if probit:
        return special.logit(probit_probability(mean, variance, np.sqrt, special.erfc)), 0.0
    return mean, variance


REGRESSION = GaussianProcess(
    "gp_regression",
    "The noise scale of a Gaussian process",
    Tags(("number",), role="noise"),
    gp_regression,
    amplitude=1.0,
)
CLASSIFICATION = GaussianProcess(
    "gp_classification",
    "The label noise of a Gaussian process",
    Tags(("binary",)),
    gp_classification,
    amplitude=3.0,
)
