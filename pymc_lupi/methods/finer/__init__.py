"""The PI as the finer measurement of which a binary target is a threshold."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import stats
from scipy.special import log_ndtr

from pymc_lupi.comparison.pair import Pair
from pymc_lupi.execution.workers import Workers
from pymc_lupi.methods.base import Tags, frames
from pymc_lupi.methods.forecasts import DrawForecaster, Score, linear, on_grids
from pymc_lupi.methods.script import model_script
from pymc_lupi.methods.trainable import DRIFT, STRONG, Trainable, with_blanks
from pymc_lupi.reporting.formats import count
from pymc_lupi.results.record import Arrays
from pymc_lupi.results.table import TableRecord
from pymc_lupi.solvers import thresholds
from pymc_lupi.solvers.boosting import Booster
from pymc_lupi.stacking.fitting import Findings, Plan
from pymc_lupi.stacking.members import Boosting, Form, Member, Trained, respond, schedule
from pymc_lupi.tables.all_rows import column_owners
from pymc_lupi.tables.dataset import Dataset, RepeatedFolds, Subset

_MOST_ROWS = 5_000
_FEWEST_TO_BOOST = 80
_CLEAR = 5e-4


@dataclass(frozen=True, eq=False)
class _Ranked:
    """The rows that have the measurement or the target; those with a target come first."""

    name: str
    x: np.ndarray
    z: np.ndarray
    observed: np.ndarray
    above: np.ndarray
    """Whether each labelled row is in the class of the large values."""
    sign: float
    """1 if that is the class 1, and otherwise −1."""
    splits: RepeatedFolds
    used: np.ndarray
    prior_weight = 1.0

    def intervals(self, subset: Subset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The training rows and their normal scores, and the held-out rows' features."""
        train, n = self.splits.mask(subset), len(self.above)
        above = thresholds.sides(self.z, self.above, self.observed, train)
        rows = train & self.used
        ends = thresholds.normal_scores(self.z[rows], above[rows], self.observed[rows])
        return rows, ends, self.x[:n][~train[:n]]

    def fit(self, subset: Subset) -> Trained:
        rows, ends, held_out = self.intervals(subset)
        fit = thresholds.fit_ranks(self.x[rows], ends)
        weights, sharpness = fit.mean[:-1].copy(), fit.mean[-1]
        weights[0] -= sharpness * thresholds.threshold_score(
            self.z[rows], ends, self.observed[rows]
        )
        form = Form("probit", self.sign * weights[None], fit.covariance[None, :-1, :-1])
        return Trained.of(form, held_out)


@dataclass(frozen=True, eq=False)
class _Boosted:
    """Trees for the normal score. The scores have variance 1, so the rest of it is noise."""

    name: str
    rows: _Ranked
    seed: int
    prior_weight = Boosting.prior_weight

    def fit(self, subset: Subset) -> Trained:
        rows, ends, held_out = self.rows.intervals(subset)
        x = self.rows.x[rows]
        rounds, rate = schedule(len(self.rows.above))
        booster = Booster.fit(
            x, thresholds.mean_scores(ends), "squared_error", rounds[-1], self.seed, rate=rate
        )
        scores = booster.scores(np.vstack([x, held_out]), rounds)
        slopes = self.rows.sign / np.sqrt(np.maximum(1 - scores[:, : len(x)].var(axis=1), 0.05))
        last = np.eye(1, x.shape[1] + 2, x.shape[1] + 1)
        return Trained(
            respond("probit", (slopes[:, None] * scores[:, len(x) :])[..., None]),
            lambda k: Form("probit", slopes[k] * last, None, (booster.trees(rounds[k]),)),
        )


def _labelled(data: Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return data.x_star[: data.n], data.y, data.observed[: data.n]


def _measurements(data: Dataset) -> list[tuple[int, int]]:
    return thresholds.measurements(data.x[: data.n], *_labelled(data))


def _drift(data: Dataset, z: np.ndarray) -> str | None:
    """Whether z is clearly higher or lower in the labelled rows. Censoring would explain either."""
    labelled, others = (part[~np.isnan(part)] for part in np.split(z, [data.n]))
    if data.by_privileged or not data.observed.all() or not len(others):
        return None
    test = stats.mannwhitneyu(labelled, others, method="asymptotic")
    side = "higher" if test.statistic > len(labelled) * len(others) / 2 else "lower"
    return side if test.pvalue < _CLEAR else None


class Finer(Trainable):
    def obstacle(self, data: Dataset, *, asked: bool) -> str | None:
        if _measurements(data):
            return None
        if thresholds.ordering_columns(*_labelled(data)):
            return thresholds.BROKEN
        return "no privileged column orders the two classes"

    def plan(self, data: Dataset, splits: RepeatedFolds, seed: int, workers: Workers) -> Plan:
        # A placebo's column still orders the classes, though it is no measurement.
        place, upper = (_measurements(data) or thresholds.ordering_columns(*_labelled(data)))[0]
        n, z, rng = data.n, data.x_star[:, place], np.random.default_rng(seed)
        labelled = np.arange(len(z)) < n
        drift = _drift(data, z)
        usable = labelled | (~np.isnan(z) & (not drift))
        # Labelled rows are thinned alike, since they may be no sample of the others.
        used = usable & (rng.uniform(size=len(z)) < max(n, _MOST_ROWS) / usable.sum())
        kept = np.flatnonzero(used | labelled)
        arrays = data.x[kept], z[kept], data.observed[kept], data.y == upper
        rows = _Ranked(
            "ranks of the finer measurement",
            *arrays,
            2.0 * upper - 1,
            splits.first(kept),
            used[kept],
        )
        members: list[Member] = [rows]
        if n >= _FEWEST_TO_BOOST and data.x.shape[1] and not data.by_privileged:
            members.append(_Boosted("boosted ranks", replace(rows, used=labelled[kept]), seed))
        weights = thresholds.censoring_weights(z, data.y == upper, data.observed)
        findings = partial(_findings, data, place, upper, weights is not None, drift)
        return Plan(members, findings, STRONG, weights)

    def placebo(self, data: Dataset, rng: np.random.Generator) -> Dataset:
        return data.shuffled(rng, np.r_[data.y, np.full(len(data.x) - data.n, -1)])

    def pair(self, rows: Dataset) -> Pair:
        from pymc_lupi.methods.finer.model import finer

        return finer(*frames(rows), with_blanks(rows), event=rows.event)

    def restore(self, table: TableRecord, draws: Arrays, *, deployed: bool) -> DrawForecaster:
        return DrawForecaster(
            table.target, on_grids(draws, weights=thresholds.PROBIT_SCALES), _logit
        )

    def script(self, table: TableRecord, y: np.ndarray) -> str:
        from pymc_lupi.methods.finer.model import PRIORS, finer_model

        return model_script(finer_model, PRIORS, "ranks rank_chance")


def _logit(x: np.ndarray, draws: Arrays) -> Score:
    score = linear(x, draws)[0]
    return log_ndtr(score) - log_ndtr(-score), 0.0


def _findings(
    data: Dataset, place: int, upper: int, weighted: bool, drift: str | None, table: TableRecord
) -> Findings:
    """ΔZ is the pair's, which has the labelled rows alone."""
    n, name, above = data.n, column_owners(table)[place], (data.y == upper) * 1.0
    x, ends = (
        data.x[:n],
        thresholds.normal_scores(data.x_star[:n, place], above, data.observed[:n]),
    )
    chance = thresholds.log_chance(ends, 1 - above.mean()).sum()
    delta_z = float(
        thresholds.fit_ranks(x, ends).log_z - chance - thresholds.probit_log_z(x, above)
    )
    others = int(np.count_nonzero(~np.isnan(data.x_star[n:, place]))) * (not drift)
    notes = [
        f"{table.target.name} is a threshold of {name}, so {name} was used as a finer measurement. "
        "Predictions do not read it, so that is no leak. The finer method learned from its "
        f"ranks{f', with {count(others, "row")} that have no target' if others else ''}."
    ]
    if weighted:
        notes.append(
            "Censoring cost some rows their target, so the labelled rows have too many early "
            "events. Cross-validation, for the weights and the gain, counts each by its chance of "
            "being censored."
        )
    gap = (
        f"{name} is {drift} in the labelled rows than in the unlabelled, so the finer method left "
        f"the unlabelled out. {DRIFT}"
    )
    return Findings(delta_z, None, tuple(notes), (gap,) if drift else ())


METHOD = Finer(
    "finer",
    "The measurement of which a binary target is a threshold, used by its ranks",
    Tags(("binary",), gaps=True, unlabelled=True),
)
