"""The priors and the linear pieces that the ready-made models share."""

from dataclasses import asdict, dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from pymc_lupi.errors import LupiError
from pymc_lupi.methods.building.network import HEAD_SD, head_centre
from pymc_lupi.methods.building.outcomes import Likelihood, Tensor
from pymc_lupi.methods.building.rows import MIN_ROWS, Training, as_frame
from pymc_lupi.methods.building.scaling import StandIn
from pymc_lupi.solvers import checks
from pymc_lupi.solvers.regression import Scales
from pymc_lupi.tables.frames import as_pandas


@dataclass(frozen=True)
class Priors:
    """Scales of the zero-centred priors, under the names of the builders' arguments."""

    prior_sd: float = 1.0
    privileged_prior_sd: float = 1.0
    intercept_prior_sd: float = 2.5
    noise_prior_sd: float = 1.0

    def __post_init__(self) -> None:
        checks.positive(**asdict(self))

    def stand_in(self, usual: float = 1.0) -> StandIn | None:
        """None if the user set the baseline's priors. ``usual`` is the default of the PI's."""
        if self != Priors(privileged_prior_sd=self.privileged_prior_sd):
            return None
        return StandIn(privileged=self.privileged_prior_sd == usual)


def linear_score(x: Tensor, priors: Priors) -> Tensor:
    """Add `intercept` and `weights` to the current model, and return their score."""
    coords = pm.modelcontext(None).coords
    dims = ("class",) if "class" in coords else ()  # One logit for each class but the first.
    intercept = pm.Normal("intercept", 0, priors.intercept_prior_sd, dims=dims or None)
    if "feature" not in coords:  # x has no columns, but counts the rows.
        return intercept + x @ pt.zeros((0, *(len(coords[dim]) for dim in dims)))
    return intercept + x @ pm.Normal("weights", 0, priors.prior_sd, dims=("feature", *dims))


def noise_scale(x_star: Tensor, prior_sd: float) -> Tensor:
    """Add `noise_weights` to the current model, and return each row's factor exp(x* · them)."""
    return pt.exp(x_star @ pm.Normal("noise_weights", 0, prior_sd, dims="privileged"))


def hidden_layer(x: Tensor, prior_sd: float) -> Tensor:
    """Add a tanh layer to the current model, and return its features.

    The prior shrinks with the number of inputs, so that the units do not start saturated.
    """
    sd = prior_sd / len(pm.modelcontext(None).coords["feature"]) ** 0.5
    weights = pm.Normal("hidden_weights", 0, sd, dims=("feature", "unit"))
    return pt.tanh(x @ weights + pm.Normal("hidden_bias", 0, 0.5, dims="unit"))


def head(features: Tensor, dims: tuple[str, ...]) -> Tensor:
    """Add the weights from the hidden units to the current model, and return their score."""
    coords = pm.modelcontext(None).coords
    centre = head_centre(len(coords["unit"]), len(coords[dims[0]]) if dims else 1)
    centre = centre if dims else centre[:, 0]
    return features @ pm.Normal("head", centre, HEAD_SD, dims=("unit", *dims))


def grid_priors(**priors: Scales | float | tuple[float, ...]) -> SimpleNamespace:
    """The priors as plain numbers. A grid is its scales and their probabilities."""
    return SimpleNamespace(**{
        name: (p.values.tolist(), p.probabilities.tolist()) if isinstance(p, Scales) else p
        for name, p in priors.items()
    })  # fmt: skip


# --write-models prints these functions, so they use only each other, np, pm and pt.
def shrunk(name: str, columns: Tensor, dim: str, grid: Any, unit: Any = 1.0) -> Tensor:
    """The score of k columns, whose weights are N(0, (unit · s)²/k) with s from the grid."""
    coords = pm.modelcontext(None).coords
    dims = (dim, "class") if "class" in coords else (dim,)
    if dim not in coords:  # There are no columns, but they count the rows.
        return columns @ pt.zeros((0, *(len(coords[each]) for each in dims[1:])))
    scale = pt.as_tensor(np.array(grid[0]))[pm.Categorical(f"{name}_scale", grid[1])]
    weights = unit * scale * pm.Normal(f"{name}_raw", dims=dims) / len(coords[dim]) ** 0.5
    return columns @ pm.Deterministic(name, weights, dims=dims)


def read_with_gaps(
    x: Any, x_star: Any, y: ArrayLike, family: str | None, allowed: tuple[str, ...]
) -> tuple[Training, np.ndarray]:
    """Every row, and which have a target. The others get a stand-in, which no model may read."""
    y = as_pandas(y)
    if (values := np.asarray(y, dtype=object)).ndim != 1:
        raise LupiError(f"`y` must hold one value for each row, but has the shape {values.shape}.")
    labelled = ~pd.isna(values)
    if labelled.sum() < MIN_ROWS:
        raise LupiError(f"{labelled.sum()} rows have a value of `y`, and a model needs {MIN_ROWS}.")
    outcome = Likelihood.learn(values[labelled].tolist(), family, allowed)
    filled = np.where(labelled, values, values[labelled][0]).tolist()
    target = pd.Series(filled, y.index, name=y.name) if isinstance(y, pd.Series) else filled
    known = as_frame(x_star, "x_star").notna().to_numpy()
    checks.same_rows(x_star=known, y=labelled)
    rows = Training.read(x, x_star, target, outcome, known)
    return replace(rows, encoder=replace(rows.encoder, blanks="keep")), labelled


def observed_times(event: ArrayLike | None, rows: int) -> np.ndarray | None:
    """``event`` as Booleans."""
    if event is not None and not (np.shape(event) == (rows,) and np.isin(event, (0, 1)).all()):
        raise LupiError(
            f"`event` must be 1 (observed) or 0 (censored) for each of the {rows} rows."
        )
    return None if event is None else np.asarray(event) == 1
