"""The PI as each target's known precision, which says how far to trust its row."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from pymc_lupi.execution.workers import Workers
from pymc_lupi.learners.pair import Pair
from pymc_lupi.learners.stacking.baseline import ROBUST
from pymc_lupi.learners.stacking.member import Form, Trained, design, noise_variance
from pymc_lupi.learners.stacking.precisions import NoiseColumns, fit_weighted, wide
from pymc_lupi.learners.stacking.sample import Deals, Sample, Subset
from pymc_lupi.learners.stacking.taught import residual_kernel
from pymc_lupi.methods.all_rows import column_owners, sample_of
from pymc_lupi.methods.base import Tags, frames
from pymc_lupi.methods.forecasts import DrawForecaster, linear, on_grids
from pymc_lupi.methods.script import model_script
from pymc_lupi.methods.trainable import WEAK, Findings, Plan, Trainable, with_blanks
from pymc_lupi.records.rows import Arrays
from pymc_lupi.records.table import TableRecord, listing
from pymc_lupi.solvers.ridge import HALF_CAUCHY
from pymc_lupi.solvers.student import ROBUST_DEGREES, fit_robust
from pymc_lupi.tables.preparation import Prepared

_TRACKS = 0.5
"""Past this rank correlation with the target, a column would act as a covariate, which loses."""


@dataclass(frozen=True, eq=False)
class _Weighted:
    name: str
    x: np.ndarray
    u: np.ndarray
    y: np.ndarray
    deals: Deals
    promise = 1.0

    def fit(self, subset: Subset) -> Trained:
        train, width = self.deals.mask(subset), self.u.shape[1]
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
    def obstacle(self, sample: Sample, *, asked: bool) -> str | None:
        if asked:
            return None
        z = sample.z[: sample.n]
        columns = pd.DataFrame(z[:, wide(z - sample.zeros)])
        if columns.empty:
            return "no privileged column is positive and varies as a standard error would"
        if (columns.corrwith(pd.Series(sample.y), method="spearman").abs() > _TRACKS).all():
            return "the privileged values follow the target itself, as a second outcome does"
        return None

    def plan(self, sample: Sample, deals: Deals, seed: int, workers: Workers) -> Plan:
        n, z = sample.n, sample.z[: sample.n]
        columns = NoiseColumns.learn(z, sample.zeros)
        member = _Weighted(
            "weighted by precision", sample.x[:n], columns(z), sample.y, deals.first(n)
        )
        return Plan([member], partial(_findings, member, columns), WEAK, twin=ROBUST)

    def placebo(self, sample: Sample, rng: np.random.Generator) -> Sample:
        return sample.shuffled(rng, np.arange(len(sample.x)) < sample.n)

    def pair(self, rows: Prepared) -> Pair:
        from pymc_lupi.models.known_precision import precision_pair
        from pymc_lupi.models.learned_scales import read_with_gaps

        everything, labelled = read_with_gaps(
            *frames(rows), with_blanks(rows), "normal", ("normal",)
        )
        return precision_pair(everything.take(labelled), sample_of(rows).zeros)

    def restore(self, table: TableRecord, draws: Arrays, *, deployed: bool) -> DrawForecaster:
        draws = on_grids(draws, weights=HALF_CAUCHY) | {"sigma": np.exp(draws["log_sigma"])}
        return DrawForecaster(table.target, draws, linear, degrees=ROBUST_DEGREES)

    def script(self, table: TableRecord, y: np.ndarray) -> str:
        from pymc_lupi.models.known_precision import PRIORS, precision_model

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
