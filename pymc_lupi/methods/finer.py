"""The PI as the finer measurement of which a binary target is a threshold.

A class says only on which side of the threshold a row lies, and the measurement says how far. Its
scale is unknown, so only its ranks are used: each rank is an interval of normal scores, measured
from the threshold. The model is a probit whose latent score must fall in the row's interval, and
not merely on the right side of 0. The same score gives the class, so it is deployed as it is.

``finer_model`` is that model in PyMC, and ``thresholds.fit_ranks`` fits it by Laplace's method for
``train``. They have the same priors and intervals, and differ in one way. The fast fit also ranks
the rows that have no target, and the pair leaves them out: its two evidences must be of the same
rows, and the baseline can read nothing in those.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from scipy.special import log_ndtr

from pymc_lupi.comparison.pair import FirstStage, Pair
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.workers import Workers
from pymc_lupi.methods.base import Tags
from pymc_lupi.methods.building.rows import encoded, observed_times, read_with_gaps
from pymc_lupi.methods.building.scaling import StandIn
from pymc_lupi.methods.building.terms import PymcModel, grid_priors, shrunk
from pymc_lupi.methods.forecasts import DrawForecaster, Score, linear, on_grids
from pymc_lupi.methods.script import spelled_out
from pymc_lupi.methods.trainable import DRIFT, STRONG, Trainable, with_blanks
from pymc_lupi.reporting.formats import count
from pymc_lupi.results.comparison import PotentialNote
from pymc_lupi.results.record import Arrays
from pymc_lupi.results.table import TableRecord, column_owners
from pymc_lupi.solvers import thresholds
from pymc_lupi.stacking.fitting import Findings, Plan, SharedFits
from pymc_lupi.stacking.forms import Form, respond
from pymc_lupi.stacking.members import Adapter, Examples, Member, Trained, flexible
from pymc_lupi.tables.all_rows import measurements_of, ordering_of
from pymc_lupi.tables.dataset import Dataset, RepeatedFolds, Subset, shuffle_within

PRIORS = grid_priors(
    intercept_sd=thresholds.INTERCEPT_SD,
    weights=thresholds.PROBIT_SCALES,
    sharpness=(thresholds.SHARPNESS_MEAN, thresholds.SHARPNESS_SD),
)
_NOTE = PotentialNote(
    "ΔZ says how much better x explains the ranks within each class than chance does. The oracle "
    "predicts as the deployed model does, since the measurement would give the target away."
)
_RANKED = "The ranks were computed from these same rows, so no certificate holds."
_MOST_ROWS = 5_000
_FEWEST_TO_BEND = 80
_CLEAR_DRIFT = 5e-4
"""The p-value below which the labelled rows clearly differ from the others."""


def finer(x: ArrayLike, x_star: ArrayLike, y: ArrayLike, *, event: ArrayLike | None = None) -> Pair:
    """A probit regression that also learns from the ranks of the measurement behind its classes.

    A row's rank is an interval of normal scores, by Kaplan and Meier's estimate. The same score
    that gives the class must fall in it. Deployment drops the one extra parameter, ``sharpness``.

    Parameters
    ----------
    x, x_star : array or DataFrame of shape (rows, columns)
        One column of ``x_star`` must all but order the classes. It may have gaps.
    y : array of shape (rows,)
        Two labels. Rows with NaN or None are left out; :func:`~pymc_lupi.train` uses them too.
    event : array of shape (rows,), optional
        1 where the measurement was observed, and 0 where it is only a lower bound.

    Returns
    -------
    Pair

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_lupi as lupi
    >>> x, noise = np.random.default_rng(1).normal(size=(2, 50))
    >>> [term.name for term in lupi.models.finer(x, x + noise, x + noise > 1).always.potentials]
    ['rank']
    """
    everything, labelled = read_with_gaps(x, x_star, y, "bernoulli", ("bernoulli",))
    rows, observed = everything.take(labelled), observed_times(event, len(labelled))
    observed = (labelled if observed is None else observed)[labelled]
    found = thresholds.measurements(rows.x, rows.x_star, rows.y, observed)
    if not found:
        raise LupiError(
            "The method finer needs a privileged column of which the target is a threshold, and "
            "none orders the two classes without a break between them. Use the method surrogate."
        )
    place, upper = found[0]
    stage = _Ranking(rows.y, upper, {"value": rows.x_star[:, place], "observed": observed})
    containers = stage.containers()
    unused = f"{(~labelled).sum()} rows have no target. train uses them, and these models do not."
    return rows.pair(
        finer_model(rows.coords, PRIORS, rows.x, rows.y),
        finer_model(rows.coords, PRIORS, rows.x, rows.y, **containers),
        stand_in=StandIn(PRIORS.intercept_sd, max(PRIORS.weights[0]), privileged=False),
        privileged=tuple(containers),
        first_stage=FirstStage(stage.measured, stage),
        permute=stage.placebo,
        uncertified=_RANKED,
        notes=(_NOTE,) if labelled.all() else (_NOTE, unused),
    )


# --write-models prints these functions and those that they call.
def finer_model(
    coords: Any, priors: Any, x: Any, y: Any, ranks: Any = None, rank_chance: Any = None
) -> PymcModel:
    """A probit. `ranks` has each row's interval of normal scores, larger in class 1."""
    import pymc as pm

    with pm.Model(coords=coords) as model:
        score = pm.Normal("intercept", 0, priors.intercept_sd)
        score = score + shrunk("weights", pm.Data("x", x), "feature", priors.weights)
        label = pm.Bernoulli("y", logit_p=log_phi(score) - log_phi(-score), observed=y)
        if ranks is not None:
            ends = pm.Data("ranks", ranks)
            sharpness = pm.TruncatedNormal("sharpness", *priors.sharpness, lower=0)
            inside = log_between(sharpness * ends[:, 0] - score, sharpness * ends[:, 1] - score)
            in_class = log_phi((2 * label - 1) * score)
            # The rank's probability given x and the class, over that given the class alone.
            pm.Potential("rank", inside - in_class - pm.Data("rank_chance", rank_chance))
    return model


def log_phi(value: Any) -> Any:
    """The log of the standard normal distribution function."""
    import pymc as pm

    return pm.logcdf(pm.Normal.dist(), value)


def log_between(lower: Any, upper: Any) -> Any:
    """log(Φ(upper) − Φ(lower)), taken in the tail that keeps its digits."""
    import pytensor.tensor as pt

    near, far = log_phi(pt.minimum(upper, -lower)), log_phi(pt.minimum(lower, -upper))
    return near + pt.log1mexp(far - near)


@dataclass(frozen=True, eq=False)
class _Ranking:
    """The pair's first stage, which ranks the training rows among themselves."""

    y: np.ndarray
    upper: int
    """The class of the large values."""
    measured: Arrays

    def __call__(self, privileged: Arrays, train: np.ndarray, rng: Any = None) -> Arrays:
        z, observed = privileged["value"][train], privileged["observed"][train]
        above = (self.y == self.upper) * 1.0
        ends = thresholds.class_intervals(above)
        ends[train] = thresholds.normal_scores(z, above[train], observed)
        chance = thresholds.log_chance(ends, 1 - above[train].mean())
        ends[train] -= thresholds.threshold_score(z, ends[train], observed)
        return {"ranks": ends if self.upper else -ends[:, ::-1], "rank_chance": chance}

    def containers(self) -> Arrays:
        """Those of all the rows."""
        return self(self.measured, np.ones(len(self.y), dtype=bool))

    def placebo(self, rng: np.random.Generator) -> Arrays:
        donor = shuffle_within(self.y, rng)
        return {name: values[donor] for name, values in self.measured.items()}


class Finer(Trainable):
    """The fast fit's members are the same probit, and flexible ones of the normal scores."""

    def obstacle(self, data: Dataset, *, asked: bool) -> str | None:
        if measurements_of(data):
            return None
        if ordering_of(data):
            return thresholds.BROKEN
        return "no privileged column orders the two classes"

    def plan(self, fits: SharedFits, seed: int, workers: Workers) -> Plan:
        data, splits = fits.data, fits.splits
        # A placebo's column still orders the classes, though it is no measurement.
        place, upper = (measurements_of(data) or ordering_of(data))[0]
        z, above = data.x_star[:, place], data.y == upper
        labelled, drift = data.is_labelled, _drift(data, z)
        # A user's weights say what the labelled rows stand for, and nothing of the others.
        alone = drift or (data.weights is not None and not data.selected)
        usable = labelled if alone else labelled | ~np.isnan(z)
        # Labelled rows are thinned alike, since they may be no sample of the others.
        share = max(data.n, _MOST_ROWS) / usable.sum()
        used = usable & (np.random.default_rng(seed).uniform(size=len(z)) < share)
        kept = np.flatnonzero(used | labelled)
        ranked = _Ranked(
            data.x[kept],
            z[kept],
            data.observed[kept],
            above,
            2.0 * upper - 1,
            splits.first(kept),
            used[kept] * 1.0,
        )
        weighted = replace(ranked, row_weights=np.pad(data.row_weights, (0, len(kept) - data.n)))
        members: list[Member] = [weighted if alone else ranked]
        if data.n >= _FEWEST_TO_BEND and not data.unrepresented:
            members += [_OfScores(each, weighted) for each in flexible(data, seed)]
        others = 0 if alone else int(usable.sum()) - data.n
        return Plan(members, partial(_findings, data, place, upper, others, drift), STRONG)

    def placebo(self, data: Dataset, rng: np.random.Generator) -> Dataset:
        return data.shuffled(rng, np.r_[data.y, np.full(data.n_unlabelled, -1)])

    def pair(self, rows: Dataset) -> Pair:
        x, x_star = encoded(rows)
        return finer(x, x_star, with_blanks(rows), event=rows.event)

    def restore(self, table: TableRecord, draws: Arrays, *, deployed: bool) -> DrawForecaster:
        draws = on_grids(draws, weights=thresholds.PROBIT_SCALES)
        return DrawForecaster(table.target, draws, _logit)

    def script(self, table: TableRecord, y: np.ndarray) -> str:
        return spelled_out(self.summary, vars(PRIORS), finer_model, finer_model)


@dataclass(frozen=True, eq=False)
class _Ranked:
    """The probit of the ranks. Its rows have the measurement or the target, which come first."""

    x: np.ndarray
    z: np.ndarray
    observed: np.ndarray
    above: np.ndarray
    """Whether each labelled row is in the class of the large values."""
    sign: float
    """1 if that is the class 1, and otherwise −1."""
    splits: RepeatedFolds
    row_weights: np.ndarray
    """0 for a row that is not used."""
    name = "ranks of the finer measurement"
    prior_weight = 1.0

    def intervals(self, subset: Subset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The training rows and their normal scores, and the held-out rows' features."""
        train, n = self.splits.mask(subset), len(self.above)
        above = thresholds.sides(self.z, self.above, self.observed, train)
        rows = train & (self.row_weights > 0)
        ends = thresholds.normal_scores(
            self.z[rows], above[rows], self.observed[rows], self.row_weights[rows]
        )
        return rows, ends, self.x[:n][~train[:n]]

    def fit(self, subset: Subset) -> Trained:
        rows, ends, held_out = self.intervals(subset)
        row_weights = self.row_weights[rows]
        ends -= thresholds.threshold_score(self.z[rows], ends, self.observed[rows], row_weights)
        fit = thresholds.fit_ranks(self.x[rows], ends, row_weights)
        # The last unknown is the sharpness, which a prediction does not need.
        form = Form("probit", self.sign * fit.mean[None, :-1], fit.covariance[None, :-1, :-1])
        return Trained.of(form, held_out)


@dataclass(frozen=True, eq=False)
class _OfScores(Adapter):
    """A regressor of the normal score. The scores have variance 1, so the rest of it is noise."""

    rows: _Ranked
    title = "{} of the ranks"

    def fit(self, subset: Subset) -> Trained:
        rows, ends, held_out = self.rows.intervals(subset)
        x, row_weights = self.rows.x[rows], self.rows.row_weights[rows]
        scores = Examples("number", x, thresholds.mean_scores(ends, row_weights)[None], row_weights)
        trained = self.regressor.fit(scores, np.vstack([x, held_out]))
        fitted, unseen = np.hsplit(trained.held_out[..., 0], [len(x)])
        explained = np.diag(np.atleast_2d(np.cov(fitted, aweights=row_weights, bias=True)))
        slopes = self.rows.sign / np.sqrt(np.maximum(1 - explained, 0.05))

        def form(variant: int) -> Form:
            own = trained.form(variant)
            return replace(own, link="probit", weights=slopes[variant] * own.weights)

        return Trained(respond("probit", (slopes[:, None] * unseen)[..., None]), form)


def _drift(data: Dataset, z: np.ndarray) -> str | None:
    """Whether z is clearly higher or lower in the labelled rows. Censoring would explain either."""
    labelled, others = (part[~np.isnan(part)] for part in np.split(z, [data.n]))
    if data.weights is not None or data.selected or not data.observed.all() or not len(others):
        return None
    test = stats.mannwhitneyu(labelled, others, method="asymptotic")
    side = "higher" if test.statistic > len(labelled) * len(others) / 2 else "lower"
    return side if test.pvalue < _CLEAR_DRIFT else None


def _logit(x: np.ndarray, draws: Arrays) -> Score:
    score = linear(x, draws)[0]
    return log_ndtr(score) - log_ndtr(-score), 0.0


def _findings(
    data: Dataset, place: int, upper: int, others: int, drift: str | None, table: TableRecord
) -> Findings:
    """ΔZ is the pair's, which has the labelled rows alone."""
    rows, name = data.labelled, column_owners(table.privileged)[place]
    measured = {"value": rows.x_star[:, place], "observed": rows.observed}
    stage = _Ranking(rows.y, upper, measured).containers()
    always = thresholds.fit_ranks(rows.x, stage["ranks"]).log_z - stage["rank_chance"].sum()
    delta_z = float(always - thresholds.probit_log_z(rows.x, rows.y))
    more = f", with {count(others, 'row')} that have no target" if others else ""
    note = (
        f"{table.target.name!r} is a threshold of {name!r}, so {name!r} was used as a finer "
        "measurement. Predictions do not read it, so that is no leak. The finer method learned "
        f"from its ranks{more}."
    )
    gap = (
        f"{name!r} is {drift} in the labelled rows than in the unlabelled, so the finer method "
        f"left the unlabelled out. {DRIFT}"
    )
    return Findings(delta_z, None, (note,), (gap,) if drift else ())


METHOD = Finer(
    "finer",
    "The measurement of which a binary target is a threshold, used by its ranks",
    Tags(("binary",), gaps=True, unlabelled=True),
)
