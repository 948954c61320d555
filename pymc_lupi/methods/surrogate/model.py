"""A surrogate: privileged columns that share the target's dependence on x."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from scipy import stats

from pymc_lupi.comparison.pair import Pair, marginalize
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.options import child_seed
from pymc_lupi.execution.workers import Workers
from pymc_lupi.methods.building.outcomes import all_logits
from pymc_lupi.methods.building.rows import Encoder
from pymc_lupi.methods.building.scaling import StandIn
from pymc_lupi.methods.building.scores import grid_priors, observed_times, read_with_gaps, shrunk
from pymc_lupi.methods.surrogate.stages import (
    EXPECTED_SCALES,
    OWN_SCALES,
    SurrogateModel,
    SurrogateStage,
    residual_kernel,
)
from pymc_lupi.results.record import Arrays
from pymc_lupi.solvers import checks, regression
from pymc_lupi.solvers.linear_kernel import LinearKernel
from pymc_lupi.tables.dataset import LABELLED, Dataset

_KINDS: dict[str, Any] = {
    "normal": "number",
    "bernoulli": "binary",
    "categorical": "classes",
    "negative_binomial": "count",
}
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
        by_privileged=labelled == "by_privileged",
    )
    taught, containers = _learn(data, random_seed)
    width = containers["x_star"].shape[1]
    names = rows.encoder.privileged.names + ["(event)"] * (event is not None)
    names = names if len(names) == width else [f"component {k + 1}" for k in range(width)]
    priors = surrogate_priors(kind)
    never = surrogate_model(rows.coords, kind, priors, rows.x, rows.y)
    coords = rows.coords | {"privileged": names}
    always = surrogate_model(coords, kind, priors, rows.x, rows.y, **containers)
    shared = np.isin(data.group_codes[data.n :], data.group_codes[: data.n]).any()
    learned = shared or data.by_privileged or np.isnan(rows.x_star).any()
    fixed = data.by_privileged
    return rows.pair(
        never,
        always,
        marginalize(Around(taught.kernel)) if fixed else marginalize(fit=_fit_kernel),
        stand_in=StandIn(priors.intercept_sd, max(priors.weights[0]), _NOISE, relative=True),
        encode=SurrogateEncoder(rows.encoder, taught),
        permute=partial(_placebo, data, random_seed),
        groups=None if groups is None else labels[has_target],
        uncertified=_LEARNED if learned else rows.uncertified,
        notes=(_SELECTED,) * fixed,
    )


def surrogate_priors(kind: str) -> Any:
    """Those of ``train``'s own fit."""
    noise = {
        "number": (regression.NOISE_SHAPE, regression.NOISE_RATE),
        "count": regression.DISPERSIONS,
    }
    return grid_priors(
        intercept_sd=regression.INTERCEPT_SD.get(kind, regression.INTERCEPT_SD["binary"]),
        weights=regression.SWITCHABLE,
        privileged_weights=OWN_SCALES,
        expected_weights=EXPECTED_SCALES,
        **({"noise": noise[kind]} if kind in noise else {}),
    )


# --write-models prints this function and those that it calls.
def surrogate_model(
    coords: Any, kind: str, priors: Any, x: Any, y: Any, x_star: Any = None, x_star_hat: Any = None
) -> pm.Model:
    """The regression on x, and if they are given, on the surrogate and its prediction from x."""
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
    taught: SurrogateModel

    def __call__(self, new_rows: Any) -> Arrays:
        rows = self.inner(new_rows)
        z = rows.pop("x_star", None)
        # New rows have no event, so a censored time gives them no PI.
        usable = z is not None and z.shape[1] == len(self.taught.components)
        return rows | self.taught.containers(rows["x"], z if usable else None)


def _learn(data: Dataset, seed: int) -> tuple[SurrogateModel, Arrays]:
    splits, stream = data.folds(seed), child_seed(seed, "surrogate")
    return SurrogateModel.of(SurrogateStage.learn(data, splits, stream, Workers.inline()))


def _fit_kernel(rows: Arrays, train: np.ndarray) -> Around:
    residual = rows["x_star"] - rows.get("x_star_hat", 0.0)
    return Around(residual_kernel(rows["x"][train], residual[train]))


def _placebo(data: Dataset, seed: int, rng: np.random.Generator) -> Arrays:
    """Permuted residuals would keep what x says of the surrogate, which is all that it brings."""
    return _learn(data.shuffled(rng, np.arange(len(data.x)) < data.n), seed)[1]
