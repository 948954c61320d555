"""The PI as each target's known precision, which says how far to trust its row."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from pymc_lupi.comparison.pair import Pair
from pymc_lupi.execution.workers import Workers
from pymc_lupi.methods.base import Tags, frames
from pymc_lupi.methods.forecasts import DrawForecaster, linear, on_grids
from pymc_lupi.methods.script import model_script
from pymc_lupi.methods.surrogate.stages import residual_kernel
from pymc_lupi.methods.trainable import WEAK, Trainable, with_blanks
from pymc_lupi.results.record import Arrays
from pymc_lupi.results.table import TableRecord, listing
from pymc_lupi.solvers.regression import (
    HALF_CAUCHY,
    OFF,
    ROBUST_DEGREES,
    Posterior,
    Scales,
    fit_robust,
)
from pymc_lupi.stacking.fitting import Findings, Plan
from pymc_lupi.stacking.members import ROBUST, Form, Trained, design, noise_variance
from pymc_lupi.tables.all_rows import column_owners
from pymc_lupi.tables.dataset import Dataset, RepeatedFolds, Subset

SHIFT_SCALES = Scales.even(OFF, 0.5)
"""The prior scales of the precision's effect on the mean."""
SLOPE_SD, BEND_SD = 0.5, 0.1
"""Those of its linear and its quadratic effect on the noise's log scale."""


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


def fit_weighted(x: np.ndarray, u: np.ndarray, y: np.ndarray) -> Posterior:
    """The intercept, the weights of x and of u, the log scale, and its slopes and bends in u."""
    sds = np.repeat([SLOPE_SD, BEND_SD], u.shape[1]) / np.sqrt(u.shape[1])
    return fit_robust([(x, HALF_CAUCHY), (u, SHIFT_SCALES)], y, np.c_[u, u**2 - 1], sds)


_TRACKS = 0.5
"""Past this rank correlation with the target, a column would act as a covariate, which loses."""


@dataclass(frozen=True, eq=False)
class _Weighted:
    name: str
    x: np.ndarray
    u: np.ndarray
    y: np.ndarray
    splits: RepeatedFolds
    prior_weight = 1.0

    def fit(self, subset: Subset) -> Trained:
        train, width = self.splits.mask(subset), self.u.shape[1]
        x, u = self.x[train], self.u[train]
        ends = np.cumsum([1 + x.shape[1] + width, 1, width])
        fit, expected = fit_weighted(x, u, self.y[train]), residual_kernel(x, u).coefficients
        mean, _, slope, _ = np.split(fit.mean, ends)
        deploy = np.hstack([np.eye(len(expected)), expected])
        weights, covariance = (
            deploy @ mean,
            deploy @ fit.covariance[: ends[0], : ends[0]] @ deploy.T,
        )
        covariance[0, 0] += noise_variance(design(x, ()), self.y[train], weights, covariance)
        form = Form("identity", np.array([weights, expected @ slope]), covariance[None])
        return Trained.of(form, self.x[~train])


class Precision(Trainable):
    def obstacle(self, data: Dataset, *, asked: bool) -> str | None:
        if asked:
            return None
        z = data.x_star[: data.n]
        columns = pd.DataFrame(z[:, wide(z - data.zeros)])
        if columns.empty:
            return "no privileged column is positive and varies as a standard error would"
        if (columns.corrwith(pd.Series(data.y), method="spearman").abs() > _TRACKS).all():
            return "the privileged values follow the target itself, as a second outcome does"
        return None

    def plan(self, data: Dataset, splits: RepeatedFolds, seed: int, workers: Workers) -> Plan:
        n, z = data.n, data.x_star[: data.n]
        columns = NoiseColumns.learn(z, data.zeros)
        member = _Weighted("weighted by precision", data.x[:n], columns(z), data.y, splits.first(n))
        return Plan([member], partial(_findings, member, columns), WEAK, twin=ROBUST)

    def placebo(self, data: Dataset, rng: np.random.Generator) -> Dataset:
        return data.shuffled(rng, np.arange(len(data.x)) < data.n)

    def pair(self, rows: Dataset) -> Pair:
        from pymc_lupi.methods.building.scores import read_with_gaps
        from pymc_lupi.methods.precision.model import precision_pair

        everything, labelled = read_with_gaps(
            *frames(rows), with_blanks(rows), "normal", ("normal",)
        )
        return precision_pair(everything.take(labelled), rows.zeros)

    def restore(self, table: TableRecord, draws: Arrays, *, deployed: bool) -> DrawForecaster:
        draws = on_grids(draws, weights=HALF_CAUCHY) | {"sigma": np.exp(draws["log_sigma"])}
        return DrawForecaster(table.target, draws, linear, degrees=ROBUST_DEGREES)

    def script(self, table: TableRecord, y: np.ndarray) -> str:
        from pymc_lupi.methods.precision.model import PRIORS, precision_model

        return model_script(precision_model, PRIORS, "x_star")


def _findings(member: _Weighted, columns: NoiseColumns, table: TableRecord) -> Findings:
    plain = fit_robust([(member.x, HALF_CAUCHY)], member.y, member.u[:, :0], np.empty(0))
    used = np.array(column_owners(table))[columns.logged | ~columns.logged.any()]
    note = f"The precision method let each row's noise depend on {listing(dict.fromkeys(used))}."
    return Findings(fit_weighted(member.x, member.u, member.y).log_z - plain.log_z, None, (note,))


METHOD = Precision(
    "precision",
    "Each target's standard error, variance or sample size, which sets its noise",
    Tags(("number",), gaps=True),
)
