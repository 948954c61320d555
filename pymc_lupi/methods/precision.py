"""The PI as each target's known precision, which says how far to trust its row.

The model is a regression with t₄ noise. The logarithm of its scale is quadratic in u, the
standardised logarithm of the precision, and u may shift the mean too. A new row has no u, so
deployment puts the u that x leads one to expect into the mean, and gives all rows one scale.

``precision_model`` is that model in PyMC, and ``fit_weighted`` fits it with the same priors for
``train``. They differ only in the deployed noise. The pair's must be one t₄ scale, so that the
deployed model is one of the baseline's. A stack fits the noise itself, so the fast fit gives it the
mean squared residual and a hint at which rows are noisy.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy import stats

from pymc_lupi.comparison.pair import Pair
from pymc_lupi.execution.workers import Workers
from pymc_lupi.methods.base import Tags
from pymc_lupi.methods.building.rows import Encoder, encoded, read_with_gaps
from pymc_lupi.methods.building.scaling import StandIn
from pymc_lupi.methods.building.terms import PymcModel, grid_priors, shrunk
from pymc_lupi.methods.forecasts import DrawForecaster, linear, on_grids
from pymc_lupi.methods.script import spelled_out
from pymc_lupi.methods.surrogate.stages import residual_kernel
from pymc_lupi.methods.trainable import WEAK, Trainable, with_blanks
from pymc_lupi.results.names import quoted
from pymc_lupi.results.record import Arrays
from pymc_lupi.results.table import TableRecord, column_owners
from pymc_lupi.solvers import regression
from pymc_lupi.solvers.linear_kernel import with_intercept
from pymc_lupi.solvers.regression import HALF_CAUCHY, OFF, Posterior, Scales, fit_robust
from pymc_lupi.stacking.fitting import Findings, Plan, SharedFits
from pymc_lupi.stacking.forms import Form
from pymc_lupi.stacking.members import ROBUST, Trained
from pymc_lupi.tables.dataset import Dataset, RepeatedFolds, Subset

SHIFT_SCALES = Scales.even(OFF, 0.5)
"""The prior scales of the precision's effect on the mean."""
SLOPE_SD, BEND_SD = 0.5, 0.1
"""Those of its linear and its quadratic effect on the noise's log scale."""
PRIORS = grid_priors(
    intercept_sd=regression.STUDENT_INTERCEPT_SD,
    weights=HALF_CAUCHY,
    log_sigma_sd=regression.LOG_SCALE_SD,
    degrees=regression.ROBUST_DEGREES,
    privileged_weights=SHIFT_SCALES,
    slope_sd=SLOPE_SD,
    bend_sd=BEND_SD,
)
_STAND_IN = StandIn(
    PRIORS.intercept_sd,
    max(PRIORS.weights[0]),
    stats.lognorm(2 * PRIORS.log_sigma_sd).logpdf,
    privileged=False,
)
_SCALED = "The precisions were standardised on these same rows, so no certificate holds."
_TRACKS = 0.5
"""Past this rank correlation with the target, a column would act as a covariate, which loses."""
_SCALE_ROWS, _SCALE_STEPS = 500, 12
"""The most rows to which the deployed scale is fitted, and the steps of that fit."""


def precision(x: ArrayLike, x_star: ArrayLike, y: ArrayLike) -> Pair:
    """A regression with t₄ noise, whose scale and mean may depend on each row's known precision.

    The baseline has t₄ noise too, which by itself earns most of what weighting seems to gain.
    Deployment puts the expected precision into the mean, and fits one scale to all the rows.

    Parameters
    ----------
    x, x_star : array or DataFrame of shape (rows, columns)
        ``x_star`` has standard errors, variances or sample sizes, and may have gaps. Positive
        columns that range widely are taken as logarithms.
    y : array of shape (rows,)

    Returns
    -------
    Pair

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_lupi as lupi
    >>> x, level, noise = np.random.default_rng(1).normal(size=(3, 50))
    >>> pair = lupi.models.precision(x, np.exp(level), x + np.exp(level) * noise)
    >>> "noise_slopes" in pair.always.named_vars
    True
    """
    return _pair(x, x_star, y, 0.0)


def _pair(x: Any, x_star: Any, y: ArrayLike, zeros: np.ndarray | float) -> Pair:
    """``zeros`` is the code of the value 0 in each privileged column."""
    everything, labelled = read_with_gaps(x, x_star, y, "normal", ("normal",))
    rows = everything.take(labelled)
    columns = NoiseColumns.learn(rows.x_star, zeros)
    u, labels = columns(rows.x_star), np.array(rows.encoder.privileged.names)
    names = [f"log({name})" for name in labels[columns.logged]] or labels.tolist()
    return rows.pair(
        precision_model(rows.coords, PRIORS, rows.x, rows.y),
        precision_model(rows.coords | {"privileged": names}, PRIORS, rows.x, rows.y, u),
        OneScale(rows.x, u, rows.y),
        stand_in=_STAND_IN,
        encode=partial(_encode, rows.encoder, columns),
        permute=lambda rng: {"x_star": rng.permutation(u)},
        uncertified=_SCALED,
    )


# --write-models prints this function and those that it calls.
def precision_model(coords: Any, priors: Any, x: Any, y: Any, x_star: Any = None) -> PymcModel:
    """A Student-t regression. `x_star` is the standardised logarithm of each row's precision."""
    import pymc as pm
    import pytensor.tensor as pt

    with pm.Model(coords=coords) as model:
        mean = pm.Normal("intercept", 0, priors.intercept_sd)
        mean = mean + shrunk("weights", pm.Data("x", x), "feature", priors.weights)
        log_sigma = pm.Normal("log_sigma", 0, priors.log_sigma_sd)
        if x_star is not None:
            u, root = pm.Data("x_star", x_star), len(coords["privileged"]) ** 0.5
            mean += shrunk("privileged_weights", u, "privileged", priors.privileged_weights)
            slopes = pm.Normal("noise_slopes", 0, priors.slope_sd / root, dims="privileged")
            bends = pm.Normal("noise_bends", 0, priors.bend_sd / root, dims="privileged")
            log_sigma = log_sigma + u @ slopes + (u**2 - 1) @ bends
        pm.StudentT("y", priors.degrees, mu=mean, sigma=pt.exp(log_sigma), observed=y)
    return model


def fit_weighted(
    x: np.ndarray, u: np.ndarray, y: np.ndarray, row_weights: ArrayLike = 1.0
) -> Posterior:
    """The intercept, the weights of x and of u, the log scale, and its slopes and bends in u."""
    sds = np.repeat([SLOPE_SD, BEND_SD], u.shape[1]) / np.sqrt(u.shape[1])
    blocks = [(x, HALF_CAUCHY), (u, SHIFT_SCALES)]
    return fit_robust(blocks, y, np.c_[u, u**2 - 1], sds, row_weights)


def wide(values: np.ndarray) -> np.ndarray:
    """Which columns are positive and range as widely as standard errors or sample sizes do."""
    known = np.ma.masked_invalid(values)
    least, most = known.min(axis=0).filled(0), known.max(axis=0).filled(0)
    return (least > 1e-9 * most) & (most > 2 * least) & (known.count(axis=0) >= 10)


@dataclass(frozen=True, eq=False)
class NoiseColumns:
    """The standardised logarithms of the wide columns, or else all the columns as they are.

    On that scale a variance, a standard error and a sample size are one and the same.
    """

    zeros: np.ndarray | float
    logged: np.ndarray
    centre: np.ndarray | float = 0.0
    spread: np.ndarray | float = 1.0

    @classmethod
    def learn(cls, z: np.ndarray, zeros: np.ndarray | float) -> "NoiseColumns":
        """``zeros`` is the code of the value 0 in each column."""
        raw = cls(zeros, wide(z - zeros))
        u = np.ma.masked_invalid(raw._raw(z))
        return cls(zeros, raw.logged, u.mean(axis=0).filled(0), u.std(axis=0).filled(1).clip(1e-9))

    def __call__(self, z: np.ndarray) -> np.ndarray:
        """A gap gets the average."""
        return np.nan_to_num((self._raw(z) - self.centre) / self.spread)

    def _raw(self, z: np.ndarray) -> np.ndarray:
        values = (z - self.zeros)[:, self.logged]
        return np.log(np.where(values > 0, values, np.nan)) if self.logged.any() else z


def _encode(encoder: Encoder, columns: NoiseColumns, new_rows: Any) -> Arrays:
    rows = encoder(new_rows)
    return rows | {"x_star": columns(rows["x_star"])} if "x_star" in rows else rows


@dataclass(frozen=True, eq=False)
class OneScale:
    """T: the baseline with the precision's expected effect, and the scale that suits its misses."""

    x: np.ndarray
    u: np.ndarray
    y: np.ndarray

    def refit(self, rows: Arrays, train: np.ndarray) -> "OneScale":
        """The map that is learned from the rows where ``train`` is true."""
        return OneScale(self.x[train], rows["x_star"][train], self.y[train])

    def __call__(self, draws: xr.Dataset) -> xr.Dataset:
        line = residual_kernel(self.x, self.u).coefficients
        unit = _unit(draws, "privileged_weights", SHIFT_SCALES)
        shift = draws["privileged_weights_raw"] * unit
        intercept = draws["intercept"] + shift @ xr.DataArray(line[0], dims="privileged")
        deployed = draws.drop_dims("privileged").drop_vars("privileged_weights_scale")
        rows = np.random.default_rng(0).permutation(len(self.y))[:_SCALE_ROWS]
        miss = xr.DataArray(self.y[rows], dims="row") - intercept
        if self.x.shape[1]:
            unit = _unit(draws, "weights", HALF_CAUCHY)
            slopes = xr.DataArray(line[1:], dims=("feature", "privileged"))
            weights = draws["weights_raw"] * unit + shift @ slopes
            deployed["weights_raw"] = weights / unit
            miss = miss - weights @ xr.DataArray(self.x[rows], dims=("row", "feature"))
        log_sigma = _student_log_scale(miss.transpose(*intercept.dims, "row").to_numpy())
        return deployed.assign(intercept=intercept, log_sigma=(intercept.dims, log_sigma))


def _unit(draws: xr.Dataset, name: str, grid: Scales) -> xr.DataArray:
    """What each draw multiplies the raw weights of a ``shrunk`` block by."""
    step, width = draws[f"{name}_scale"], draws[f"{name}_raw"].shape[-1]
    return step.copy(data=grid.values[step.to_numpy().astype(int)] / width**0.5)


def _student_log_scale(residuals: np.ndarray) -> np.ndarray:
    """The likeliest t₄ scale along the last axis, by expectation-maximisation."""
    squares, nu = residuals**2, PRIORS.degrees
    variance = np.median(squares, axis=-1, keepdims=True)
    for _ in range(_SCALE_STEPS):
        variance = (squares * (nu + 1) / (nu + squares / variance)).mean(axis=-1, keepdims=True)
    return np.log(variance[..., 0]) / 2


class Precision(Trainable):
    """Its one member equals the baseline's robust ridge if the PI is useless."""

    def obstacle(self, data: Dataset, *, asked: bool) -> str | None:
        if asked:
            return None
        z = data.labelled.x_star
        columns = pd.DataFrame(z[:, wide(z - data.zeros)])
        if columns.empty:
            return "no privileged column is positive and varies as a standard error would"
        if (columns.corrwith(pd.Series(data.y), method="spearman").abs() > _TRACKS).all():
            return "the privileged values follow the target itself, as a second outcome does"
        return None

    def plan(self, fits: SharedFits, seed: int, workers: Workers) -> Plan:
        data, splits = fits.data, fits.splits
        rows = data.labelled
        columns = NoiseColumns.learn(rows.x_star, rows.zeros)
        u = columns(rows.x_star)
        member = _Weighted(rows.x, u, rows.y, rows.row_weights, splits.first(rows.n))
        return Plan([member], partial(_findings, member, columns), WEAK, twin=ROBUST)

    def pair(self, rows: Dataset) -> Pair:
        return _pair(*encoded(rows), with_blanks(rows), rows.zeros)

    def restore(self, table: TableRecord, draws: Arrays, *, deployed: bool) -> DrawForecaster:
        draws = on_grids(draws, weights=HALF_CAUCHY) | {"sigma": np.exp(draws["log_sigma"])}
        return DrawForecaster(table.target, draws, linear, degrees=PRIORS.degrees)

    def script(self, table: TableRecord, y: np.ndarray) -> str:
        return spelled_out(self.summary, vars(PRIORS), precision_model, precision_model)


@dataclass(frozen=True, eq=False)
class _Weighted:
    """The fast fit, deployed with the u that a ridge on x expects."""

    x: np.ndarray
    u: np.ndarray
    y: np.ndarray
    row_weights: np.ndarray
    splits: RepeatedFolds
    name = "weighted by precision"
    prior_weight = 1.0

    def fit(self, subset: Subset) -> Trained:
        train = self.splits.mask(subset)
        x, u, y = self.x[train], self.u[train], self.y[train]
        row_weights = self.row_weights[train]
        fit = fit_weighted(x, u, y, row_weights)
        expected = residual_kernel(x, u, row_weights).coefficients
        deployed = fit.mapped(np.hstack([np.eye(len(expected)), expected]))
        covariance = deployed.covariance
        covariance[0, 0] += deployed.noise_variance(with_intercept(x), y, row_weights)
        slopes = fit.mean[-2 * u.shape[1] : -u.shape[1]]
        form = Form("identity", np.array([deployed.mean, expected @ slopes]), covariance[None])
        return Trained.of(form, self.x[~train])


def _findings(member: _Weighted, columns: NoiseColumns, table: TableRecord) -> Findings:
    plain = fit_robust([(member.x, HALF_CAUCHY)], member.y)
    used = np.array(column_owners(table.privileged))[columns.logged | ~columns.logged.any()]
    names = quoted(dict.fromkeys(used))
    note = f"The precision method let each row's noise depend on {names}."
    return Findings(fit_weighted(member.x, member.u, member.y).log_z - plain.log_z, None, (note,))


METHOD = Precision(
    "precision",
    "Each target's standard error, variance or sample size, which sets its noise",
    Tags(("number",), gaps=True),
)
