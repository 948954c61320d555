"""A binary target, and the finer measurement of which it is a threshold."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from pymc_lupi.comparison.pair import FirstStage, Pair
from pymc_lupi.errors import LupiError
from pymc_lupi.methods.building.scaling import StandIn
from pymc_lupi.methods.building.scores import grid_priors, observed_times, read_with_gaps, shrunk
from pymc_lupi.results.comparison import PotentialNote
from pymc_lupi.results.record import Arrays
from pymc_lupi.solvers import thresholds
from pymc_lupi.tables.dataset import shuffle_within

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
    containers = stage(stage.measured, np.ones(len(rows.y), dtype=bool))
    unused = f"{(~labelled).sum()} rows have no target. train uses them, and these models do not."
    return rows.pair(
        finer_model(rows.coords, PRIORS, rows.x, rows.y),
        finer_model(rows.coords, PRIORS, rows.x, rows.y, **containers),
        stand_in=StandIn(PRIORS.intercept_sd, max(PRIORS.weights[0]), privileged=False),
        privileged=tuple(containers),
        first_stage=FirstStage(stage.measured, stage),
        permute=stage.placebo,
        uncertified=_RANKED,
        notes=(_NOTE, *[unused] * (not labelled.all())),
    )


# --write-models prints these functions and those that they call.
def finer_model(
    coords: Any, priors: Any, x: Any, y: Any, ranks: Any = None, rank_chance: Any = None
) -> pm.Model:
    """A probit. `ranks` has each row's interval of normal scores, which is above 0 in class 1."""
    with pm.Model(coords=coords) as model:
        score = pm.Normal("intercept", 0, priors.intercept_sd)
        score = score + shrunk("weights", pm.Data("x", x), "feature", priors.weights)
        pm.Bernoulli("y", logit_p=log_phi(score) - log_phi(-score), observed=y)
        if ranks is not None:
            ends = pm.Data("ranks", ranks)
            sharpness = pm.TruncatedNormal("sharpness", *priors.sharpness, lower=0)
            inside = log_between(sharpness * ends[:, 0] - score, sharpness * ends[:, 1] - score)
            in_class = log_phi(pt.sign(ends.sum(axis=1)) * score)
            # The rank's probability given x and the class, over that given the class alone.
            pm.Potential("rank", inside - in_class - pm.Data("rank_chance", rank_chance))
    return model


def log_phi(value: Any) -> Any:
    """The log of the standard normal distribution function."""
    return pm.logcdf(pm.Normal.dist(), value)


def log_between(lower: Any, upper: Any) -> Any:
    """log(Φ(upper) − Φ(lower)), taken in the tail that keeps its digits."""
    near, far = log_phi(pt.minimum(upper, -lower)), log_phi(pt.minimum(lower, -upper))
    return near + pt.log1mexp(far - near)


@dataclass(frozen=True, eq=False)
class _Ranking:
    """The first stage, which ranks the training rows among themselves."""

    y: np.ndarray
    upper: int
    measured: Arrays

    def __call__(self, privileged: Arrays, train: np.ndarray, rng: Any = None) -> Arrays:
        z = np.where(train, privileged["value"], np.nan)
        above = (self.y == self.upper) * 1.0
        ends = thresholds.class_intervals(above)
        ends[train] = thresholds.normal_scores(
            z[train], above[train], privileged["observed"][train]
        )
        chance = thresholds.log_chance(ends, 1 - above[train].mean())
        return {"ranks": ends if self.upper else -ends[:, ::-1], "rank_chance": chance}

    def placebo(self, rng: np.random.Generator) -> Arrays:
        donor = shuffle_within(self.y, rng)
        return {name: values[donor] for name, values in self.measured.items()}
