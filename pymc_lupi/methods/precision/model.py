"""A number whose precision is known in training, with Student-t noise in both models."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import ArrayLike
from scipy import stats

from pymc_lupi.comparison.pair import Pair
from pymc_lupi.methods.building.rows import Encoder, Training
from pymc_lupi.methods.building.scaling import StandIn
from pymc_lupi.methods.building.scores import grid_priors, read_with_gaps, shrunk
from pymc_lupi.methods.precision import BEND_SD, SHIFT_SCALES, SLOPE_SD, NoiseColumns
from pymc_lupi.methods.surrogate.stages import residual_kernel
from pymc_lupi.results.record import Arrays
from pymc_lupi.solvers import regression
from pymc_lupi.solvers.regression import HALF_CAUCHY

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
_ROWS, _STEPS = 500, 12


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
    everything, labelled = read_with_gaps(x, x_star, y, "normal", ("normal",))
    return precision_pair(everything.take(labelled), 0.0)


def precision_pair(rows: Training, zeros: np.ndarray | float) -> Pair:
    """``zeros`` is the code of the value 0 in each privileged column."""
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
def precision_model(coords: Any, priors: Any, x: Any, y: Any, x_star: Any = None) -> pm.Model:
    """A Student-t regression. `x_star` is the standardised logarithm of each row's precision."""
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
        shift = self._weights(draws, "privileged_weights", PRIORS.privileged_weights)
        deployed = draws.drop_dims("privileged").drop_vars("privileged_weights_scale")
        deployed["intercept"] = draws["intercept"] + shift @ xr.DataArray(
            line[0], dims="privileged"
        )
        rows = np.random.default_rng(0).permutation(len(self.y))[:_ROWS]
        miss = xr.DataArray(self.y[rows], dims="row") - deployed["intercept"]
        if self.x.shape[1]:
            own = self._weights(draws, "weights", PRIORS.weights)
            weights = own + shift @ xr.DataArray(line[1:], dims=("feature", "privileged"))
            deployed["weights_raw"] = weights / self._unit(draws, "weights", PRIORS.weights)
            miss = miss - weights @ xr.DataArray(self.x[rows], dims=("row", "feature"))
        squares, nu = (
            miss.transpose(*draws["intercept"].dims, "row").to_numpy() ** 2,
            PRIORS.degrees,
        )
        variance = np.median(squares, axis=-1, keepdims=True)
        for _ in range(_STEPS):
            variance = (squares * (nu + 1) / (nu + squares / variance)).mean(axis=-1, keepdims=True)
        return deployed.assign(log_sigma=(draws["intercept"].dims, np.log(variance[..., 0]) / 2))

    def _weights(self, draws: xr.Dataset, name: str, grid: Any) -> xr.DataArray:
        return draws[f"{name}_raw"] * self._unit(draws, name, grid)

    @staticmethod
    def _unit(draws: xr.Dataset, name: str, grid: Any) -> xr.DataArray:
        step, width = draws[f"{name}_scale"], draws[f"{name}_raw"].shape[-1]
        return step.copy(data=np.array(grid[0])[step.to_numpy().astype(int)] / width**0.5)


def _encode(encoder: Encoder, columns: NoiseColumns, new_rows: Any) -> Arrays:
    rows = encoder(new_rows)
    return rows | {"x_star": columns(rows["x_star"])} if "x_star" in rows else rows
