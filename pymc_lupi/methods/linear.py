"""Linear and generalised linear regression, with three ways to use the PI.

``marginalize`` fits the PI as a covariate. A new row has none, so its prediction is averaged over a
linear-Gaussian model of x* given x, the *kernel*. ``drop`` fits the same model and sets x* to 0.
``noise`` lets the PI scale each row's noise, so that precise rows count for more, and deploys the
average scale. The baseline is always the same regression on x alone.
"""

import math
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pymc_lupi.comparison.pair import FirstStage, Pair, marginalize
from pymc_lupi.methods.base import FAMILIES, Method, Recipe, Tags
from pymc_lupi.methods.building.noise import average_noise
from pymc_lupi.methods.building.rows import BuilderRows, Encoder, encoded
from pymc_lupi.methods.building.terms import (
    CLASSES,
    COUNTS,
    Likelihood,
    Priors,
    PymcModel,
    linear_score,
    noise_scale,
)
from pymc_lupi.methods.forecasts import DrawForecaster, averaged, sampled
from pymc_lupi.methods.script import spelled_out
from pymc_lupi.results.record import Arrays
from pymc_lupi.results.table import Column, TableRecord, column_owners
from pymc_lupi.solvers import checks
from pymc_lupi.solvers.linear_kernel import LinearKernel, leverage, residual_freedom, with_intercept
from pymc_lupi.tables.dataset import Dataset, shuffle_within

_OVERDISPERSED = (
    "The baseline is a negative binomial, because the deployed counts are overdispersed too and "
    "would otherwise win with no help from the PI."
)
# Past this, one covariance for each row outgrows memory, and folds lose nothing by comparison.
_MOST_ENTRIES = 5_000_000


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
    rows = BuilderRows.read(x, x_star, y, "normal", known=known)
    priors = Priors(prior_sd, privileged_prior_sd, intercept_prior_sd, noise_prior_sd)
    return _regression(rows, priors, method, split, random_seed)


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
    rows = BuilderRows.read(x, x_star, y, family, CLASSES + COUNTS, known)
    priors = Priors(prior_sd, privileged_prior_sd, intercept_prior_sd, noise_prior_sd)
    return _regression(rows, priors, method, split, random_seed)


def _regression(
    given: BuilderRows, priors: Priors, method: str, split: float = 0.0, seed: int = 0
) -> Pair:
    checks.one_of("method", method, ("marginalize", "noise", "drop"))
    plain = given.outcome
    fields: dict[str, Any] = {}
    if plain.family == "poisson" and method != "drop":
        plain, fields["notes"] = Likelihood("negative_binomial"), (_OVERDISPERSED,)
    if given.encoder.blanks == "keep" and method != "marginalize":
        given = given.with_blanks("flag" if method == "noise" else "zero")
    rows, source = given.split(split if method != "drop" else 0, seed)
    model, outcome, containers = covariate_model, rows.outcome, {"x_star": rows.x_star}
    if method == "noise":
        model, outcome = noise_model, plain  # type: ignore[assignment]
        variable = None if plain.family in CLASSES else "sigma"
        fields["deploy"] = average_noise(source, variable, learned=not split)
    elif given.encoder.blanks == "keep":
        containers, more = _partly_known(rows, source, priors.prior_sd)
        fields |= more
    elif method == "marginalize" and split:
        kernel = LinearKernel.fit(source.x, source.x_star, prior_sd=priors.prior_sd)
        fields["deploy"] = marginalize(kernel)
    elif method == "marginalize":
        fields["deploy"] = marginalize(fit=partial(fit_kernel, prior_sd=priors.prior_sd))
    always = model(rows.privileged_coords, outcome.observe, priors, rows.x, rows.y, **containers)
    never = baseline_model(rows.coords, plain.observe, priors, rows.x, rows.y)
    return rows.pair(never, always, stand_in=priors.stand_in(), **fields)


# --write-models prints these functions and those that they call.
def baseline_model(coords: Any, observe: Any, priors: Priors, x: Any, y: Any) -> PymcModel:
    """The regression on x alone, which never sees the privileged columns."""
    import pymc as pm

    with pm.Model(coords=coords) as model:
        observe(linear_score(pm.Data("x", x), priors), y, priors.noise_prior_sd)
    return model


def covariate_model(
    coords: Any, observe: Any, priors: Priors, x: Any, y: Any, x_star: Any, x_star_cov: Any = None
) -> PymcModel:
    """The regression on x and x*. Entries of x* that are only estimated add their variance."""
    import pymc as pm
    import pytensor.tensor as pt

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


def noise_model(
    coords: Any, observe: Any, priors: Priors, x: Any, y: Any, x_star: Any
) -> PymcModel:
    """The regression on x, with noise that depends on x*."""
    import pymc as pm

    with pm.Model(coords=coords) as model:
        score = linear_score(pm.Data("x", x), priors)
        scale = noise_scale(pm.Data("x_star", x_star), priors.privileged_prior_sd)
        observe(score, y, priors.noise_prior_sd, scale=scale)
    return model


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


def _partly_known(rows: BuilderRows, source: BuilderRows, prior_sd: float) -> tuple[Arrays, dict]:
    """The containers and the pair's fields when the PI has blanks, which a first stage fills."""
    stage = PartlyKnown(source.x, source.x_star, prior_sd)
    imputation = stage.fit({"x_star": source.x_star}, np.ones(len(source.x), dtype=bool))
    containers, learned = imputation.containers(rows.x, rows.x_star), source is rows
    return containers, {
        "deploy": marginalize(fit=stage.fit) if learned else marginalize(imputation),
        "first_stage": FirstStage(containers, stage.first_stage) if learned else None,
        "privileged": tuple(containers),
        "encode": partial(imputation.encode, rows.encoder),
        "permute": partial(_permute_known, imputation, rows.x, rows.x_star),
    }


def _permute_known(
    imputation: Imputation, x: np.ndarray, x_star: np.ndarray, rng: np.random.Generator
) -> Arrays:
    """The placebo's PI: residuals given x, permuted among rows with the same entries known."""
    fitted = with_intercept(x) @ imputation.kernel.coefficients
    pattern = np.unique(np.isnan(x_star), axis=0, return_inverse=True)[1].ravel()
    donor = shuffle_within(pattern, rng)
    return imputation.containers(x, fitted + (x_star - fitted)[donor])


class LinearMethod(Method):
    """A ``method=`` of :func:`linear` and :func:`glm`, with priors that suit the table's width."""

    def priors(self, table: TableRecord, y: np.ndarray) -> dict[str, Any]:
        """Wide enough for one strong column, and narrower as many share the same variance."""

        def width(columns: tuple[Column, ...], logits: bool) -> float:
            count = len(column_owners(columns))
            return round((2.0 if logits else 1.0) * min(1.0, 3 / math.sqrt(count or 1)), 2)

        logits, counts = bool(table.target.levels), table.target.modelled == "count"
        return {
            "prior_sd": width(table.features, logits),
            "privileged_prior_sd": width(table.privileged, logits and self.tags.role != "noise"),
            "intercept_prior_sd": max(2.5, round(abs(math.log(y.mean())), 1) if counts else 0),
            "noise_prior_sd": 1.0,
        }

    def pair(self, rows: Dataset) -> Pair:
        family, known = FAMILIES[rows.kind], ~np.isnan(rows.x_star)
        checked = BuilderRows.read(*encoded(rows), rows.y, family, (family,), known)
        return _regression(checked, Priors(**self.priors(rows.record, rows.y)), self.name)

    def script(self, table: TableRecord, y: np.ndarray) -> str:
        observe = Likelihood(FAMILIES[table.target.modelled]).observe
        always = noise_model if self.tags.role == "noise" else covariate_model
        priors = self.priors(table, y)
        return spelled_out(
            self.summary, priors, baseline_model, always, observe, first=observe.__name__
        )


class Marginalize(LinearMethod):
    """Its deployed model needs the kernel too, so that is saved."""

    def state(self, rows: Dataset, pair: Pair) -> Recipe:
        sd, known = self.priors(rows.record, rows.y)["prior_sd"], ~np.isnan(rows.x_star)
        kernel = LinearKernel.fit(rows.x, rows.x_star, known=known, prior_sd=sd)
        alone = any(_singles_out_a_row(rows.x[measured]) for measured in known.T)
        return {"kernel": asdict(kernel), "singles_out_a_row": alone}

    def restore(self, table: TableRecord, draws: Arrays, *, deployed: bool) -> DrawForecaster:
        if not deployed:
            return super().restore(table, draws, deployed=False)
        kernel = LinearKernel(**self.stored(table)["kernel"])
        return DrawForecaster(
            table.target, draws, partial(averaged, kernel), partial(sampled, kernel)
        )


def _singles_out_a_row(x: np.ndarray) -> bool:
    """Whether a row has a leverage of 1, so that sums over the rows can be solved for it."""
    design = with_intercept(x)
    return bool(leverage(design, np.linalg.pinv(design.T @ design)).max() > 1 - 1e-6)


MARGINALIZE = Marginalize(
    "marginalize",
    "Covariates, averaged over at deployment",
    Tags(gaps=True, role="covariate", screens=True),
)
NOISE = LinearMethod(
    "noise",
    "A noise scale for each row, averaged at deployment",
    Tags(gaps=True, role="noise", screens=True),
)
DROP = LinearMethod(
    "drop", "Covariates, set to their average at deployment", Tags(gaps=True, role="covariate")
)
