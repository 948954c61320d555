"""The PyMC models of linear and generalised linear regression with PI."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from pymc_lupi.comparison.pair import FirstStage, Pair, marginalize
from pymc_lupi.methods.building.noise import average_noise
from pymc_lupi.methods.building.outcomes import CLASSES, COUNTS, Likelihood
from pymc_lupi.methods.building.rows import Encoder, Training
from pymc_lupi.methods.building.scores import Priors, linear_score, noise_scale
from pymc_lupi.results.record import Arrays
from pymc_lupi.solvers import checks
from pymc_lupi.solvers.linear_kernel import LinearKernel, leverage, residual_freedom, with_intercept

# Past this, one covariance for each row outgrows memory, and folds lose nothing by comparison.
_MOST_ENTRIES = 5_000_000


class LeaveOneOutKernel:
    """A kernel fitted on all the rows, which can also draw each row's PI as if it had not been."""

    def __init__(self, kernel: LinearKernel, x: np.ndarray, x_star: np.ndarray) -> None:
        self.kernel = kernel
        design = with_intercept(x)
        leverages = leverage(design, kernel.uncertainty)
        stretch, freedom = 1 / (1 - leverages), residual_freedom(leverages)
        # What each row adds to the degrees of freedom, by the Sherman-Morrison formula.
        spread = leverage(design, kernel.uncertainty @ design.T @ design @ kernel.uncertainty)
        remaining = freedom - 1 + leverages - stretch * (spread - leverages**2)
        residual = x_star - design @ kernel.coefficients
        own = stretch[:, None, None] * residual[:, :, None] * residual[:, None, :]
        self._mean = x_star - stretch[:, None] * residual
        self._root = np.linalg.cholesky(
            (stretch / remaining)[:, None, None] * (freedom * kernel.cov - own)
        )

    def __call__(self, rows: Arrays, rng: np.random.Generator) -> Arrays:
        return self.kernel(rows, rng)

    def leave_one_out(self, index: np.ndarray, rng: np.random.Generator) -> Arrays:
        """One draw for each of the training rows ``index``."""
        # Indexing copies short rows several times more slowly than ``take``.
        mean, root = self._mean.take(index, axis=0), self._root.take(index, axis=0)
        return {"x_star": mean + np.einsum("ijk,ik->ij", root, rng.standard_normal(mean.shape))}


def fit_kernel(
    rows: Arrays, train: np.ndarray, *, prior_sd: float
) -> LinearKernel | LeaveOneOutKernel:
    """The kernel of the rows where ``train`` is true."""
    x, x_star = rows["x"][train], rows["x_star"][train]
    kernel = LinearKernel.fit(x, x_star, prior_sd=prior_sd)
    small = len(x) * kernel.cov.size <= _MOST_ENTRIES
    return LeaveOneOutKernel(kernel, x, x_star) if train.all() and small else kernel


@dataclass(frozen=True, eq=False)
class Imputation:
    """The containers of a model whose PI is known on some rows only.

    ``x_star`` holds each unknown entry's conditional mean, and ``x_star_cov`` their covariance.
    """

    kernel: LinearKernel

    def containers(self, x: np.ndarray, x_star: np.ndarray) -> Arrays:
        """For rows whose ``x_star`` is NaN where it is not known."""
        filled, cov = self.kernel.fill(x, x_star, ~np.isnan(x_star))
        return {"x_star": filled, "x_star_cov": cov}

    def __call__(self, rows: Arrays, rng: np.random.Generator) -> Arrays:
        """As a kernel: a drawn row is wholly known."""
        cov = np.zeros((len(rows["x"]), *self.kernel.cov.shape))
        return self.kernel(rows, rng) | {"x_star_cov": cov}

    def encode(self, encoder: Encoder, new_rows: object) -> Arrays:
        """New rows, with their unknown PI filled."""
        rows = encoder(new_rows)
        return rows | self.containers(rows["x"], rows["x_star"]) if "x_star" in rows else rows


@dataclass(frozen=True, eq=False)
class PartlyKnown:
    """Refits an imputation for a fold or a placebo. It reads only the entries that are known."""

    x: np.ndarray
    x_star: np.ndarray
    prior_sd: float

    def fit(self, rows: Arrays, train: np.ndarray) -> Imputation:
        """The imputation learned from the rows where ``train`` is true."""
        known, x_star = ~np.isnan(self.x_star[train]), rows["x_star"][train]
        return Imputation(
            LinearKernel.fit(self.x[train], x_star, known=known, prior_sd=self.prior_sd)
        )

    def first_stage(
        self, privileged: Arrays, train: np.ndarray, rng: np.random.Generator
    ) -> Arrays:
        """Every row's containers under that imputation."""
        x_star = np.where(np.isnan(self.x_star), np.nan, privileged["x_star"])
        return self.fit(privileged, train).containers(self.x, x_star)


def partly_known(rows: Training, source: Training, prior_sd: float) -> tuple[Arrays, dict]:
    """The containers and the pair's fields when the PI has blanks, which a first stage fills."""
    stage = PartlyKnown(source.x, source.x_star, prior_sd)
    imputation = stage.fit({"x_star": source.x_star}, np.ones(len(source.x), dtype=bool))
    containers, learned = imputation.containers(rows.x, rows.x_star), source is rows
    return containers, {
        "deploy": marginalize(fit=stage.fit) if learned else marginalize(imputation),
        "first_stage": FirstStage(containers, stage.first_stage) if learned else None,
        "privileged": tuple(containers),
        "encode": partial(imputation.encode, rows.encoder),
        "permute": partial(permute_known, imputation, rows.x, rows.x_star),
    }


def permute_known(
    imputation: Imputation, x: np.ndarray, x_star: np.ndarray, rng: np.random.Generator
) -> Arrays:
    """The placebo's PI: residuals given x, permuted among rows with the same entries known."""
    fitted = with_intercept(x) @ imputation.kernel.coefficients
    pattern = np.unique(np.isnan(x_star), axis=0, return_inverse=True)[1].ravel()
    donor = np.empty(len(x), dtype=int)
    donor[np.argsort(pattern, kind="stable")] = np.lexsort((rng.random(len(x)), pattern))
    return imputation.containers(x, fitted + (x_star - fitted)[donor])


METHODS = ("marginalize", "noise", "drop")
_OVERDISPERSED = (
    "The baseline is a negative binomial, because the deployed counts are overdispersed too and "
    "would otherwise win with no help from the PI."
)


def linear(
    x: ArrayLike,
    x_star: ArrayLike,
    y: ArrayLike,
    *,
    method: str = "marginalize",
    known: ArrayLike | None = None,
    prior_sd: float = 1.0,
    privileged_prior_sd: float = 1.0,
    intercept_prior_sd: float = 2.5,
    noise_prior_sd: float = 1.0,
    split: float = 0.0,
    random_seed: int = 0,
) -> Pair:
    """Linear regression with privileged columns.

    Parameters
    ----------
    x, x_star : array or DataFrame of shape (rows, columns)
        The ordinary and the privileged columns. Text and categorical columns become indicators.
    y : array of shape (rows,)
    method : {"marginalize", "noise", "drop"}
        ``"marginalize"`` fits the PI as a covariate, and averages the prediction over a linear
        model of x* given x. ``"noise"`` scales each row's noise by ``exp(x* · noise_weights)``,
        and deploys the mean variance. ``"drop"`` fits it as a covariate and deploys with x* = 0.
    known : boolean array of shape (rows,) or (rows, columns), optional
        Where the PI was measured. The other entries are ignored and may be NaN; their rows count.
    prior_sd, privileged_prior_sd, intercept_prior_sd : float
        Scales of the normal priors on the weights of x, those of x*, and the intercept.
    noise_prior_sd : float
        Scale of the half-normal prior on ``sigma``.
    split : float
        The share of rows set aside to learn the deployment map, which makes the certificate about
        the deployed model itself. With 0 it is about a stand-in, ``result.certified``, and the map
        is learned again without each row that is scored.
    random_seed : int
        Chooses the rows of that split.

    Returns
    -------
    Pair

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_lupi as lupi
    >>> x, x_star, noise = np.random.default_rng(1).normal(size=(3, 50))
    >>> pair = lupi.models.linear(x, x_star, x + np.exp(x_star) * noise, method="noise")
    >>> [variable.name for variable in pair.always.free_RVs]
    ['intercept', 'weights', 'noise_weights', 'sigma']
    """
    training = Training.read(x, x_star, y, Likelihood.learn(y, "normal", ("normal",)), known)
    priors = Priors(prior_sd, privileged_prior_sd, intercept_prior_sd, noise_prior_sd)
    return _regression(training, priors, method, split, random_seed)


def glm(
    x: ArrayLike,
    x_star: ArrayLike,
    y: ArrayLike,
    *,
    family: str = "bernoulli",
    method: str = "marginalize",
    known: ArrayLike | None = None,
    prior_sd: float = 1.0,
    privileged_prior_sd: float = 1.0,
    intercept_prior_sd: float = 2.5,
    noise_prior_sd: float = 1.0,
    split: float = 0.0,
    random_seed: int = 0,
) -> Pair:
    """Logistic, multinomial or count regression with privileged columns.

    Parameters
    ----------
    x, x_star : array or DataFrame of shape (rows, columns)
    y : array of shape (rows,)
        Labels or counts. Binary labels may be 0/1, ±1, booleans or two strings.
    family : {"bernoulli", "categorical", "poisson", "negative_binomial"}
        ``"logistic"`` and ``"multinomial"`` also name the first two. A Poisson model that is
        averaged over its PI is overdispersed, so its baseline is a negative binomial.
    method : {"marginalize", "noise", "drop"}
        As in :func:`linear`. A noise scale divides the logits, or multiplies a count's ``sigma``,
        the coefficient of variation of its rate.
    known, prior_sd, privileged_prior_sd, intercept_prior_sd, noise_prior_sd, split, random_seed
        As in :func:`linear`.

    Returns
    -------
    Pair

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_lupi as lupi
    >>> x, x_star = np.random.default_rng(1).normal(size=(2, 50))
    >>> lupi.models.glm(x, x_star, np.where(x + x_star > 0, "ill", "well")).classes
    ('ill', 'well')
    """
    outcome = Likelihood.learn(y, family, CLASSES + COUNTS)
    priors = Priors(prior_sd, privileged_prior_sd, intercept_prior_sd, noise_prior_sd)
    training = Training.read(x, x_star, y, outcome, known)
    return _regression(training, priors, method, split, random_seed)


# --write-models prints these functions and those that they call.
def baseline_model(coords: Any, observe: Any, priors: Priors, x: Any, y: Any) -> pm.Model:
    """The regression on x alone, which never sees the privileged columns."""
    with pm.Model(coords=coords) as model:
        observe(linear_score(pm.Data("x", x), priors), y, priors.noise_prior_sd)
    return model


def covariate_model(
    coords: Any, observe: Any, priors: Priors, x: Any, y: Any, x_star: Any, x_star_cov: Any = None
) -> pm.Model:
    """The regression on x and x*. Entries of x* that are only estimated add their variance."""
    dims = ("privileged", "class") if "class" in coords else ("privileged",)
    with pm.Model(coords=coords) as model:
        score, variance = linear_score(pm.Data("x", x), priors), None
        weights = pm.Normal("privileged_weights", 0, priors.privileged_prior_sd, dims=dims)
        score = score + pm.Data("x_star", x_star) @ weights
        if x_star_cov is not None:
            cov = pm.Data("x_star_cov", x_star_cov)
            variance = pt.maximum((pt.dot(cov, weights) * weights).sum(axis=1), 0)
        observe(score, y, priors.noise_prior_sd, variance=variance)
    return model


def noise_model(coords: Any, observe: Any, priors: Priors, x: Any, y: Any, x_star: Any) -> pm.Model:
    """The regression on x, with noise that depends on x*."""
    with pm.Model(coords=coords) as model:
        score = linear_score(pm.Data("x", x), priors)
        scale = noise_scale(pm.Data("x_star", x_star), priors.privileged_prior_sd)
        observe(score, y, priors.noise_prior_sd, scale=scale)
    return model


def _regression(training: Training, priors: Priors, method: str, split: float, seed: int) -> Pair:
    checks.one_of("method", method, METHODS)
    plain = training.outcome
    fields: dict[str, Any] = {}
    if plain.family == "poisson" and method != "drop":
        plain, fields["notes"] = Likelihood("negative_binomial"), (_OVERDISPERSED,)
    if training.encoder.blanks == "keep" and method != "marginalize":
        training = training.with_blanks("flag" if method == "noise" else "zero")
    rows, source = training.split(split if method != "drop" else 0, seed)
    model, outcome, containers = covariate_model, rows.outcome, {"x_star": rows.x_star}
    if method == "noise":
        model, outcome = noise_model, plain  # type: ignore[assignment]
        variable = None if plain.family in CLASSES else "sigma"
        fields["deploy"] = average_noise(source, variable, learned=not split)
    elif training.encoder.blanks == "keep":
        containers, more = partly_known(rows, source, priors.prior_sd)
        fields |= more
    elif method == "marginalize":
        fields["deploy"] = (
            marginalize(LinearKernel.fit(source.x, source.x_star, prior_sd=priors.prior_sd))
            if split
            else marginalize(fit=partial(fit_kernel, prior_sd=priors.prior_sd))
        )
    always = model(rows.privileged_coords, outcome.observe, priors, rows.x, rows.y, **containers)
    never = baseline_model(rows.coords, plain.observe, priors, rows.x, rows.y)
    return rows.pair(never, always, stand_in=priors.stand_in(), **fields)
