"""The PI as a surrogate: a second outcome z, which shares the target's dependence on x.

Rows with no target can still have z. The first stage, in ``stages.py``, learns ẑ(x) from them. The
second regresses the target on x, z and ẑ, and is deployed with z averaged around ẑ. So a few labels
need only say how the target depends on z, and the many other rows give the shape in x.

``surrogate_model`` is the second stage in PyMC, and ``SecondStage`` fits it with the same priors
for ``train``. They differ in three ways, because the pair needs an evidence and a stack does not.

- The pair's ẑ has seen no labelled row, or its evidence would count those rows twice. The fast fit
  also learns ẑ from the labelled rows of the other folds.
- The pair has one softmax likelihood. The fast fit takes each class against the rest, which is
  quicker, and so it reports no ΔZ for several classes.
- The pair averages over a Gaussian z, a kernel that D_T and κ_T can be computed for. That misses
  the mean rate or count if z is skewed, so the fast fit then moves its intercept to match it.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from pymc_lupi.comparison.pair import Pair, marginalize
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.options import child_seed
from pymc_lupi.execution.workers import Workers
from pymc_lupi.methods.base import FAMILIES, Recipe, Tags
from pymc_lupi.methods.building.rows import Encoder, encoded, observed_times, read_with_gaps
from pymc_lupi.methods.building.scaling import StandIn
from pymc_lupi.methods.building.terms import PymcModel, all_logits, grid_priors, shrunk
from pymc_lupi.methods.forecasts import (
    DrawForecaster,
    Score,
    Scoring,
    averaged,
    dot,
    linear,
    on_grids,
    sampled,
)
from pymc_lupi.methods.script import spelled_out
from pymc_lupi.methods.surrogate.findings import findings
from pymc_lupi.methods.surrogate.flexible import flexible_members
from pymc_lupi.methods.surrogate.second_stage import SecondStage
from pymc_lupi.methods.surrogate.stages import (
    EXPECTED_SCALES,
    OWN_SCALES,
    SurrogateModel,
    SurrogateStage,
    residual_kernel,
)
from pymc_lupi.methods.trainable import WEAK, Trainable, with_blanks
from pymc_lupi.results.record import Arrays
from pymc_lupi.results.table import TableRecord
from pymc_lupi.solvers import checks, regression
from pymc_lupi.solvers.linear_kernel import LinearKernel
from pymc_lupi.solvers.regression import DISPERSIONS, SWITCHABLE
from pymc_lupi.stacking.fitting import Plan, SharedFits
from pymc_lupi.stacking.members import Member
from pymc_lupi.tables.all_rows import ordering_of
from pymc_lupi.tables.dataset import Dataset
from pymc_lupi.tables.table import LABELLED

_KINDS = {family: kind for kind, family in FAMILIES.items()}
_NOISE = stats.invgamma(regression.NOISE_SHAPE, scale=regression.NOISE_RATE).logpdf
_SELECTED = (
    "The PI chose the labelled rows, so they are unlike new rows, and leaving them out in turn "
    "cannot see the gain. Pass a holdout of rows that were labelled at random."
)
_LEARNED = (
    "The surrogate's prediction or its gaps were learned from these rows, so no certificate holds."
)


def surrogate(
    x: ArrayLike,
    x_star: ArrayLike,
    y: ArrayLike,
    *,
    family: str | None = None,
    groups: ArrayLike | None = None,
    event: ArrayLike | None = None,
    labelled: str = "at_random",
    random_seed: int = 0,
) -> Pair:
    """A regression on x, a surrogate x*, and the x* that rows with no target lead one to expect.

    Those rows train a ridge and boosting to predict x* from x. The result is held fixed in the
    container ``x_star_hat``. Deployment averages over x* around it. Each block of weights has a
    learned scale, which can switch it off. The priors suit standardised columns.

    Parameters
    ----------
    x, x_star : array or DataFrame of shape (rows, columns)
        ``x_star`` may have gaps. More than six columns are reduced to principal components.
    y : array of shape (rows,)
        NaN or None where a row has no target.
    family : {"normal", "bernoulli", "categorical", "negative_binomial"}, optional
        By default, text and a few codes are classes, and other numbers are normal.
    groups : array of shape (rows,), optional
        Labels of repeated measures. No row is predicted from its own group's PI.
    event : array of shape (rows,), optional
        1 where the privileged time was observed, and 0 where it was censored.
    labelled : {"at_random", "by_privileged"}
        Whether the PI decided which rows got a target.
    random_seed : int
        Of the boosting.

    Returns
    -------
    Pair

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_lupi as lupi
    >>> x, noise, error = np.random.default_rng(1).normal(size=(3, 300))
    >>> y = np.where(np.arange(300) < 40, x + noise + error, np.nan)
    >>> lupi.models.surrogate(x, x + noise, y).always["x_star_hat"].get_value().shape
    (40, 1)
    """
    checks.one_of("labelled", labelled, LABELLED)
    checks.whole(0, random_seed=random_seed)
    selected = labelled == "by_privileged"
    pair = _pair(x, x_star, y, family, groups, event, selected, random_seed)
    return replace(pair, notes=(_SELECTED,)) if selected else pair


def _pair(
    x: Any,
    x_star: Any,
    y: ArrayLike,
    family: str | None,
    groups: ArrayLike | None,
    event: ArrayLike | None,
    selected: bool,
    random_seed: int,
    time: np.ndarray | None = None,
) -> Pair:
    everything, has_target = read_with_gaps(x, x_star, y, family, tuple(_KINDS))
    order = np.argsort(~has_target, kind="stable")
    labels = np.arange(len(order)) if groups is None else np.asarray(groups, dtype=object)
    if labels.shape != order.shape or pd.isna(labels).any():
        raise LupiError(f"`groups` must hold one label for each of the {len(order)} rows.")
    rows, observed = everything.take(has_target), observed_times(event, len(order))
    kind = _KINDS[rows.outcome.family]
    data = Dataset.of_arrays(
        kind,
        len(rows.outcome.classes or ()),
        everything.x[order],
        everything.x_star[order],
        rows.y,
        groups=labels[order],
        event=None if observed is None else observed[order],
        selected=selected,
        time=None if time is None else time[order],
    )
    first_stage, containers = _learn(data, random_seed)
    width = containers["x_star"].shape[1]
    names = rows.encoder.privileged.names
    if event is not None:
        names.append("(event)")
    if len(names) != width:
        names = [f"component {k + 1}" for k in range(width)]
    priors = surrogate_priors(kind)
    never = surrogate_model(rows.coords, kind, priors, rows.x, rows.y)
    coords = rows.coords | {"privileged": names}
    always = surrogate_model(coords, kind, priors, rows.x, rows.y, **containers)
    shared = np.isin(data.group_codes[data.n :], data.group_codes[: data.n]).any()
    learned = shared or selected or np.isnan(rows.x_star).any()
    return rows.pair(
        never,
        always,
        marginalize(Around(first_stage.kernel)) if selected else marginalize(fit=_fit_kernel),
        stand_in=StandIn(priors.intercept_sd, max(priors.weights[0]), _NOISE, relative=True),
        encode=SurrogateEncoder(rows.encoder, first_stage),
        permute=partial(_placebo, data, random_seed),
        groups=None if groups is None else labels[has_target],
        uncertified=_LEARNED if learned else rows.uncertified,
    )


def surrogate_priors(kind: str) -> Any:
    """The priors of the fast fit, as plain numbers for the PyMC model."""
    priors = grid_priors(
        intercept_sd=regression.INTERCEPT_SD["binary" if kind == "classes" else kind],
        weights=SWITCHABLE,
        privileged_weights=OWN_SCALES,
        expected_weights=EXPECTED_SCALES,
    )
    if kind == "number":
        priors.noise = regression.NOISE_SHAPE, regression.NOISE_RATE
    elif kind == "count":
        priors.noise = DISPERSIONS
    return priors


# --write-models prints this function and those that it calls.
def surrogate_model(
    coords: Any, kind: str, priors: Any, x: Any, y: Any, x_star: Any = None, x_star_hat: Any = None
) -> PymcModel:
    """The regression on x, and if they are given, on the surrogate and its prediction from x."""
    import pymc as pm
    import pytensor.tensor as pt

    with pm.Model(coords=coords) as model:
        unit = pt.sqrt(pm.InverseGamma("variance", *priors.noise)) if kind == "number" else 1.0
        dims = "class" if "class" in coords else None  # One logit for each class but the first.
        score = pm.Normal("intercept", 0, priors.intercept_sd * unit, dims=dims)
        score = score + shrunk("weights", pm.Data("x", x), "feature", priors.weights, unit)
        if x_star is not None:
            own = pm.Data("x_star", x_star)
            score += shrunk(
                "privileged_weights", own, "privileged", priors.privileged_weights, unit
            )
        if x_star_hat is not None:
            hat = pm.Data("x_star_hat", x_star_hat)
            score += shrunk("expected_weights", hat, "privileged", priors.expected_weights, unit)
        if kind == "number":
            pm.Normal("y", score, unit, observed=y)
        elif kind == "count":
            step = pm.Categorical("dispersion_step", np.ones(len(priors.noise)) / len(priors.noise))
            alpha = 1 / pt.as_tensor(np.array(priors.noise))[step]
            pm.NegativeBinomial("y", mu=pt.exp(score), alpha=alpha, observed=y)
        elif kind == "binary":
            pm.Bernoulli("y", logit_p=score, observed=y)
        else:
            pm.Categorical("y", logit_p=all_logits(score), observed=y)
    return model


@dataclass(frozen=True, eq=False)
class Around:
    """The kernel: what was expected of x*, and a linear-Gaussian residual."""

    kernel: LinearKernel

    def __call__(self, rows: Arrays, rng: np.random.Generator) -> Arrays:
        return {"x_star": rows.get("x_star_hat", 0.0) + self.kernel(rows, rng)["x_star"]}


@dataclass(frozen=True, eq=False)
class SurrogateEncoder:
    """Reads new rows, and adds what is expected of their PI."""

    inner: Encoder
    first_stage: SurrogateModel

    def __call__(self, new_rows: Any) -> Arrays:
        rows = self.inner(new_rows)
        z = rows.pop("x_star", None)
        # New rows have no event, so a censored time gives them no PI.
        usable = z is not None and z.shape[1] == len(self.first_stage.components)
        return rows | self.first_stage.containers(rows["x"], z if usable else None)


def _learn(data: Dataset, seed: int) -> tuple[SurrogateModel, Arrays]:
    splits, stream = data.folds(seed), child_seed(seed, "surrogate")
    return SurrogateModel.of(SurrogateStage.learn(data, splits, stream, Workers.inline()))


def _fit_kernel(rows: Arrays, train: np.ndarray) -> Around:
    residual = rows["x_star"] - rows.get("x_star_hat", 0.0)
    return Around(residual_kernel(rows["x"][train], residual[train]))


def _placebo(data: Dataset, seed: int, rng: np.random.Generator) -> Arrays:
    """Permuted residuals would keep what x says of the surrogate, which is all that it brings."""
    return _learn(METHOD.placebo(data, rng), seed)[1]


class Surrogate(Trainable):
    """Its prior odds rise with the logarithm of the number of rows for each labelled one."""

    def obstacle(self, data: Dataset, *, asked: bool) -> str | None:
        if not data.x.shape[1]:
            return "there is no feature from which to predict the privileged columns"
        if asked or data.kind != "binary" or data.observed[data.n :].any():
            return None
        if ordering_of(data):
            return "a privileged column all but gives the class, so only its ranks could say more"
        return None

    def plan(self, fits: SharedFits, seed: int, workers: Workers) -> Plan:
        data, splits = fits.data, fits.splits
        stage = SurrogateStage.learn(data, splits, seed, workers)
        rows = data.family, data.outcomes, data.row_weights, stage, data.unrepresented
        members: list[Member] = [SecondStage("surrogate", *rows, True)]
        if data.n_unlabelled and not data.unrepresented:
            members.append(SecondStage("surrogate's prediction alone", *rows, False))
            members += flexible_members(data, stage, fits.users, seed)
        odds = WEAK + float(np.log(len(data.x) / data.n))
        return Plan(members, partial(findings, data, stage), odds)

    def pair(self, rows: Dataset) -> Pair:
        x, x_star = encoded(rows)
        y, family = with_blanks(rows), FAMILIES[rows.kind]
        return _pair(
            x, x_star, y, family, rows.groups, rows.event, rows.selected, rows.seed, rows.time
        )

    def state(self, rows: Dataset, pair: Pair) -> Recipe:
        encoder: Any = pair.encode
        return encoder.first_stage.state()

    def restore(self, table: TableRecord, draws: Arrays, *, deployed: bool) -> DrawForecaster:
        unit = np.sqrt(draws.get("variance", 1.0))
        grids = {"privileged_weights": OWN_SCALES, "expected_weights": EXPECTED_SCALES}
        draws = on_grids(draws, unit, weights=SWITCHABLE, **grids)
        if table.target.modelled == "number":
            draws["sigma"] = unit
        elif table.target.modelled == "count":
            dispersion = np.take(DISPERSIONS, draws["dispersion_step"].astype(int))
            draws["sigma"] = np.sqrt(dispersion - 1e-6)  # The forecaster adds that much back.
        if not deployed:
            return DrawForecaster(table.target, draws, linear)
        first_stage = SurrogateModel.from_state(self.stored(table))
        exact = partial(_score, first_stage, partial(averaged, first_stage.kernel))
        return DrawForecaster(table.target, draws, exact, partial(_sampled, first_stage))

    def script(self, table: TableRecord, y: np.ndarray) -> str:
        kind = table.target.modelled
        priors = vars(surrogate_priors(kind))
        return spelled_out(self.summary, priors, surrogate_model, surrogate_model, first=repr(kind))


def _score(first_stage: SurrogateModel, rest: Scoring, x: np.ndarray, draws: Arrays) -> Score:
    score, variance = rest(x, draws)
    weights = draws["privileged_weights"] + draws.get("expected_weights", 0.0)
    return score + dot(first_stage.expected(x), weights), variance


def _sampled(first_stage: SurrogateModel, rng: np.random.Generator) -> Scoring:
    return partial(_score, first_stage, sampled(first_stage.kernel, rng))


METHOD = Surrogate(
    "surrogate",
    "A second outcome, predicted from the features on every row that has it",
    Tags(gaps=True, unlabelled=True),
)
